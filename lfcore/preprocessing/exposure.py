"""Whether a frame has too much light, or too little. Neither needs the camera's gain.

An `image` here is a frame less its median, with 0 on its bad pixels, scaled to within ±1.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from lfcore.lenslets.grid import LensletLayout

_PATCH_PIXELS = 36
_FEWEST_PILED_UP = 10


def clipped_share(frame: Tensor, saturated: int, image: Tensor) -> float:
    """The share of the specimen's pixels that are `saturated`, or else piled up at the frame's
    maximum, as those of a camera with an unknown full scale are.

    A sparse specimen can be burnt out while it covers little of the sensor, so the other pixels
    count as many as would hold its light at its typical brightness.
    """
    clipped = saturated
    if not saturated:
        top = frame.amax()
        clipped = int((frame == top).count_nonzero())
        # In a dim frame many pixels share the top count too, but more have the one below.
        if clipped < _FEWEST_PILED_UP or clipped == frame.numel():
            return 0.0
        if (
            clipped
            < 3 * (frame == frame.masked_fill(frame == top, -torch.inf).amax()).count_nonzero()
        ):
            return 0.0
    light = image.abs()
    return clipped / (clipped + float(light.sum() ** 2 / light.square().sum().clamp(min=1e-30)))


def signal_to_noise(image: Tensor, layout: LensletLayout, even_light: float) -> float:
    """The contrast of the brightest patch, with any `even_light`, over a typical patch's noise.

    Light is what pixels share with their diagonal neighbours, or with those a lenslet further. A
    sensor's noise is not shared so, nor are its rows and columns.
    """
    signals, noises, (height, width) = [], [], image.shape
    for dx, dy in ((1, 1), np.abs(np.rint(layout.grid.steps_px.sum(0))).astype(int).tolist()):
        first, second = image[dy:, dx:], image[: height - dy, : width - dx]
        patches = max(1, height // _PATCH_PIXELS), max(1, width // _PATCH_PIXELS)
        # The smaller of the two, so that a hot pixel counts for nothing.
        shared = torch.minimum(first.abs(), second.abs()).square_().copysign_(first * second)
        signals.append(float(adaptive_avg_pool2d(shared[None], patches).max()))
        differences = (first - second).square_()
        noises.append(float(adaptive_avg_pool2d(differences[None], patches).median()) / 2)
    return float(((max(*signals, 0) + even_light**2) / max(min(noises), 1e-10)) ** 0.5)
