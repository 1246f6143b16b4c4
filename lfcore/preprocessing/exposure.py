"""Measuring whether a frame has too much light or too little, without knowing the camera's gain.

Every argument called `image` is the (height, width) `image` of a `ScaledImage`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d


@dataclass(frozen=True)
class ExposureSettings:
    """The tuned constants of the measures of clipping and of the signal-to-noise ratio."""

    # Signal and noise are averaged over square patches of about this width.
    patch_px: int = 36
    # A frame's maximum is taken for a full scale if this many pixels have it, and `pile_up_ratio`
    # times as many as have the next value. In a dim frame, more pixels have the next value.
    min_piled_up_pixels: int = 10
    pile_up_ratio: int = 3


_SETTINGS = ExposureSettings()


@dataclass(frozen=True)
class ScaledImage:
    """A (height, width) frame less its median, with 0 on its bad pixels, scaled to within ±1.

    `median` is the level that was taken off, on the same scale.
    """

    image: Tensor
    median: float

    @classmethod
    def of(cls, counts: Tensor) -> Self:
        """Scale a frame that has NaN on its bad pixels."""
        level = counts[::5, ::5].nanmedian().nan_to_num()
        image = (counts - level).nan_to_num_(0, 0, 0)
        scale = max(*torch.stack([image.amax(), -image.amin(), level.abs()]).tolist(), 1e-30)
        return cls(image.div_(scale), float(level) / scale)


def clipped_share(frame: Tensor, saturated: int, image: Tensor) -> float:
    """Return the share of the specimen's pixels that are clipped in a raw `frame`.

    `saturated` counts the pixels that are known to be clipped. If it is 0, any pixels piled up at
    the frame's maximum count instead, as the camera's full scale may be unknown. A sparse specimen
    can be burnt out while it covers little of the sensor, so its area is taken as (Σ|image|)² /
    Σimage².
    """
    clipped = saturated or _count_piled_up(frame)
    if not clipped:
        return 0.0
    light = image.abs()
    return clipped / (clipped + float(light.sum() ** 2 / light.square().sum().clamp(min=1e-30)))


def negative_share(light: Tensor) -> float:
    """Return the share of the `light`, taken without its sign, that lies below 0."""
    return float(light.clamp(max=0).sum().abs() / light.abs().sum().clamp(min=1e-30))


def signal_to_noise(image: Tensor, lags_px: Sequence[tuple[int, int]], even_light: float) -> float:
    """Return the contrast of the brightest patch over the noise of a typical patch.

    Signal is the part of a pixel's value that correlates with the pixel at a diagonal offset (dx,
    dy) of `lags_px`. A sensor's noise does not, nor does the pattern of its rows and columns.
    `even_light` is a uniform level, on the image's scale, that counts as signal too.
    """
    signals, noises, (height, width) = [], [], image.shape
    for dx, dy in lags_px:
        first, second = image[dy:, dx:], image[: height - dy, : width - dx]
        patches = max(1, height // _SETTINGS.patch_px), max(1, width // _SETTINGS.patch_px)
        # The smaller of the two, so that a hot pixel counts for nothing.
        shared = torch.minimum(first.abs(), second.abs()).square_().copysign_(first * second)
        signals.append(float(adaptive_avg_pool2d(shared[None], patches).max()))
        differences = (first - second).square_()
        noises.append(float(adaptive_avg_pool2d(differences[None], patches).median()) / 2)
    return float(((max(*signals, 0) + even_light**2) / max(min(noises), 1e-10)) ** 0.5)


def _count_piled_up(frame: Tensor) -> int:
    """Count the pixels at the frame's maximum if they are piled up there, and else return 0."""
    at_top = frame == frame.amax()
    count = int(at_top.count_nonzero())
    if count < _SETTINGS.min_piled_up_pixels or count == frame.numel():
        return 0
    next_value = frame.masked_fill(at_top, -torch.inf).amax()
    return 0 if count < _SETTINGS.pile_up_ratio * (frame == next_value).count_nonzero() else count
