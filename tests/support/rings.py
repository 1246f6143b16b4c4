"""Measuring a ring in an image."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage


@dataclass(frozen=True)
class Ring:
    """The size and evenness of a ring.

    `ripple` is the rms of the brightness along the ring on scales of a lenslet or two, and
    `border` the mean of the image's brightest edge. Both are shares of the ring's brightness.
    """

    diameter_um: float
    ripple: float
    border: float


def measure_ring(image, voxel_um, voxels_per_lenslet=4):
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    around = np.stack([np.sin(angles), np.cos(angles)])
    radii = np.arange(0.15, 0.42, 0.001) * min(image.shape)
    centre = np.array(image.shape) / 2
    for _ in range(3):
        polar = ndimage.map_coordinates(image, centre[:, None, None] + around[:, :, None] * radii)
        crest = radii[polar.argmax(1)]
        centre = centre + 2 * around @ crest / len(angles)
    # Summed across the ring, because a thin ring's peak depends on where the voxels fall.
    radius = np.median(crest)
    brightness = polar[:, np.abs(radii - radius) < voxels_per_lenslet].sum(1)
    lenslet = voxels_per_lenslet / radius * len(angles) / (2 * np.pi)
    ripple = brightness / ndimage.gaussian_filter1d(brightness, lenslet, mode="wrap") - 1
    edges = image[:2], image[-2:], image[:, :2], image[:, -2:]
    border = max(edge.mean() for edge in edges) / polar.max(1).mean()
    return Ring(2 * radius * voxel_um, float(ripple.std()), float(border))
