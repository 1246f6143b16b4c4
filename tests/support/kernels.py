"""A PSF with no symmetry, and projection by direct convolution, with no code of the operators."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from scipy import signal


def lopsided(kernel):
    """The kernel with each image moved by whole pixels, and brighter towards one corner."""
    planes = []
    for depth, images in enumerate(kernel.unfolded().planes):
        ramp = torch.linspace(-1, 1, images.shape[-1])
        moved = images.roll((1, -1 - depth % 2), (2, 3)) * (1 + 0.5 * ramp[:, None] + 0.3 * ramp)
        planes.append(moved * images.sum((2, 3), keepdim=True) / moved.sum((2, 3), keepdim=True))
    return replace(kernel.unfolded(), planes=planes)


def convolve(kernel, volume):
    """One image-sized convolution for each plane and each position in the cell."""
    n, s = kernel.pixels, kernel.voxels
    frame = np.zeros((volume.shape[1] // s * n, volume.shape[2] // s * n))
    for plane, y, x in itertools.product(range(len(volume)), range(s), range(s)):
        if kernel.symmetric:
            image = kernel.planes[plane][min(y, s - 1 - y), min(x, s - 1 - x)].numpy()
            image = image[:: 1 if 2 * y < s else -1, :: 1 if 2 * x < s else -1]
        else:
            image = kernel.planes[plane][y, x].numpy()
        points = np.zeros_like(frame)
        points[::n, ::n] = volume[plane, y::s, x::s]
        margin = (len(image) - n) // 2
        frame += signal.convolve(points, image)[margin:, margin:][: len(frame), : frame.shape[1]]
    return frame
