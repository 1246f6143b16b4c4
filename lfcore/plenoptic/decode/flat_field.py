"""Where a capture's lenslets lie and how they shade it, from a white image or from itself."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lfcore.common.errors import InputError
from lfcore.lenslets.grid import LensletGrid
from lfcore.lenslets.hexagonal import MeanLenslet, fit_hexagonal_grid

from ..io.lytro import RawCapture
from .bayer import normalised_planes, split_planes

_DARKEST = 0.08
_MOST_MISFIT = 0.15  # in pitches
_WITHOUT_WHITE = "Decoded without calibration files: the lenslets were found in the capture itself."


@dataclass(frozen=True)
class FlatField:
    """`gains` balance the planes' white. With a white image, `white_gains` take out its own
    colour and exposure, so that colours are the same with and without it."""

    grid: LensletGrid
    gains: Tensor
    white: RawCapture | None
    white_gains: Tensor | None
    mean_lenslet: MeanLenslet | None
    notes: tuple[str, ...]

    @classmethod
    def of(cls, capture: RawCapture, white: RawCapture | None, device: torch.device) -> Self:
        gains = _balance(capture, device)
        notes: tuple[str, ...] = (_WITHOUT_WHITE,)
        if white is not None:
            if (grid := _white_grid(capture, white)) is not None:
                planes = normalised_planes(white.counts[_middle(white, 4)], white.metadata, device)
                levels = planes.mean((1, 2), keepdim=True)
                top = (planes / levels).flatten()[::7].quantile(0.98)
                return cls(grid, gains, white, 1 / (levels * top), None, white.notes)
            notes = "The white image does not fit this capture's lenslets.", *notes
        grid, (rows, columns) = find_grid(capture), _middle(capture, 2)
        middle = capture.counts[rows, columns] - np.float32(np.mean(capture.metadata.black))
        shifted = LensletGrid.regular(
            grid.to_pixels(0, 0) - (columns.start, rows.start), *grid.steps_px
        )
        return cls(grid, gains, None, None, MeanLenslet.of(middle, shifted), notes)

    def correct(self, planes: Tensor, rows: range) -> Tensor:
        """The planes of these sensor rows, balanced and evenly lit."""
        if self.white is not None and self.white_gains is not None:
            counts = self.white.counts[rows.start : rows.stop]
            shade = normalised_planes(counts, self.white.metadata, planes.device).mul_(
                self.white_gains
            )
        else:
            assert self.mean_lenslet is not None
            drawn = self.mean_lenslet.draw(self.grid, rows, 2 * planes.shape[2])
            shade = split_planes(drawn, planes.device)
        # All colours clip where the first does, or highlights would turn pink.
        return planes.mul_(self.gains).clamp_(max=1).div_(shade.clamp_(min=_DARKEST)).clamp_(max=1)


def find_grid(capture: RawCapture) -> LensletGrid:
    """The fit sees the two green pixels of each 2×2 block, whose middle is the block's own, so
    that the scene's colours cannot move the lenslets."""
    first, second = (
        capture.counts[place // 2 :: 2, place % 2 :: 2]
        for place, colour in enumerate(capture.metadata.mosaic)
        if colour.startswith("g")
    )
    green = np.add(first, second, dtype=np.float32)
    half = fit_hexagonal_grid(green, capture.metadata.pitch_px / 2)
    return LensletGrid.regular(2 * half.to_pixels(0, 0) + 0.5, *(2 * half.steps_px))


def _white_grid(capture: RawCapture, white: RawCapture) -> LensletGrid | None:
    """The white image's grid, unless it is plainly another camera's."""
    try:
        grid = find_grid(white)
    except InputError:
        return None
    if capture.metadata.serial and white.metadata.serial:
        return grid
    try:
        own = find_grid(capture)
    except InputError:
        return grid
    y, x = (np.array([0.2, 0.8]) * size for size in capture.metadata.shape)
    apart = grid.to_lenslets(x, y[:, None]) - own.to_lenslets(x, y[:, None])
    return grid if np.abs(apart - apart.round()).max() < _MOST_MISFIT else None


def _balance(capture: RawCapture, device: torch.device) -> Tensor:
    """The camera's white balance, or without one, gains that make the scene grey on average."""
    if capture.metadata.gains is None:
        planes = normalised_planes(capture.counts[_middle(capture, 1.25)], capture.metadata, device)
        gains = 1 / planes.mean((1, 2)).clamp(min=1e-4)
    else:
        gains = torch.tensor(capture.metadata.gains, device=device)
    return (gains / gains.min())[:, None, None]


def _middle(capture: RawCapture, fraction: float) -> tuple[slice, slice]:
    """The middle 1 / `fraction` of each side, in whole 2×2 blocks."""
    height, width = capture.metadata.shape
    top, left = (2 * int(size * (1 - 1 / fraction) / 4) for size in (height, width))
    return slice(top, height - top), slice(left, width - left)
