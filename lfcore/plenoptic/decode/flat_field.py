"""Find a capture's lenslets and their shading, from a white image or from the capture itself."""

from collections.abc import Callable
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

# No pixel is divided by a darker shading than this, or the gaps between lenslets would be noise.
_MIN_SHADING = 0.08
# A white image is another camera's if its grid lies this far from the capture's own.
_MAX_GRID_OFFSET_PITCHES = 0.15
# This quantile of a white image, which lies at the lenslets' centres, stands for full light.
_WHITE_QUANTILE = 0.98
# Statistics come from the middle of a frame, which is vignetted least. These are fractions of its
# sides: for a white image's levels, for the mean lenslet, and for the grey-world white balance.
_WHITE_CROP, _MEAN_LENSLET_CROP, _GREY_WORLD_CROP = 1 / 4, 1 / 2, 1 / 1.25

_WITHOUT_WHITE = "Decoded without calibration files: the lenslets were found in the capture itself."

# A shading gives the (4, rows / 2, width / 2) planes that a white scene would leave on these sensor
# rows, with about 1 at the lenslets' centres.
Shading = Callable[[range], Tensor]


@dataclass(frozen=True)
class FlatField:
    """A flat field holds a capture's lenslet grid, and undoes its colour cast and its shading.

    `gains` is the white balance of the four Bayer planes, as (4, 1, 1). `notes` tell the user
    where the grid and the shading came from.
    """

    grid: LensletGrid
    gains: Tensor
    shading: Shading
    from_white_image: bool
    notes: tuple[str, ...]

    @classmethod
    def estimate(cls, capture: RawCapture, white: RawCapture | None, device: torch.device) -> Self:
        """Measure the flat field on the `white` image if it fits, and otherwise on the capture."""
        gains = _white_balance(capture, device)
        notes: tuple[str, ...] = (_WITHOUT_WHITE,)
        if white is not None:
            if (grid := _white_grid(capture, white)) is not None:
                shading = _white_image_shading(white, device)
                return cls(grid, gains, shading, from_white_image=True, notes=white.notes)
            notes = "The white image does not fit this capture's lenslets.", *notes
        grid = find_grid(capture)
        shading = _mean_lenslet_shading(capture, grid, device)
        return cls(grid, gains, shading, from_white_image=False, notes=notes)

    def correct(self, planes: Tensor, rows: range) -> Tensor:
        """White-balance Bayer planes and divide out their shading, in place, and return them.

        `planes` are those of the sensor's `rows`, as (4, len(rows) / 2, width / 2).
        """
        shading = self.shading(rows).clamp_(min=_MIN_SHADING)
        # All colours clip where the first does, or highlights would turn pink.
        return planes.mul_(self.gains).clamp_(max=1).div_(shading).clamp_(max=1)


def find_grid(capture: RawCapture) -> LensletGrid:
    """Fit the hexagonal lenslet grid of a capture or a white image, in sensor pixels.

    The fit uses the sum of the two green pixels of each 2×2 Bayer block. Those are centred on the
    block, so the scene's colours cannot shift the fitted centres.
    """
    first, second = (
        capture.counts[place // 2 :: 2, place % 2 :: 2]
        for place, colour in enumerate(capture.metadata.mosaic)
        if colour.startswith("g")
    )
    green = np.add(first, second, dtype=np.float32)
    half = fit_hexagonal_grid(green, capture.metadata.pitch_px / 2)
    return LensletGrid.regular(2 * half.to_pixels(0, 0) + 0.5, *(2 * half.steps_px))


def _white_grid(capture: RawCapture, white: RawCapture) -> LensletGrid | None:
    """Return the white image's grid, or None if it shows none or is plainly another camera's.

    Serial numbers were compared when the image was chosen. If either file lacks one, the grid is
    compared with the capture's own.
    """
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
    return grid if np.abs(apart - apart.round()).max() < _MAX_GRID_OFFSET_PITCHES else None


def _white_image_shading(white: RawCapture, device: torch.device) -> Shading:
    """Return the shading that a white image shows.

    The white image's own colour and exposure are divided out, so that a capture gets the same
    colours with and without it.
    """
    middle = white.counts[_central_crop(white, _WHITE_CROP)]
    planes = normalised_planes(middle, white.metadata, device)
    levels = planes.mean((1, 2), keepdim=True)
    gains = 1 / (levels * (planes / levels).flatten()[::7].quantile(_WHITE_QUANTILE))

    def shading(rows: range) -> Tensor:
        counts = white.counts[rows.start : rows.stop]
        return normalised_planes(counts, white.metadata, device).mul_(gains)

    return shading


def _mean_lenslet_shading(capture: RawCapture, grid: LensletGrid, device: torch.device) -> Shading:
    """Return the shading that repeats the capture's own mean lenslet over its grid."""
    rows, columns = _central_crop(capture, _MEAN_LENSLET_CROP)
    middle = capture.counts[rows, columns] - np.float32(np.mean(capture.metadata.black))
    origin = grid.to_pixels(0, 0) - (columns.start, rows.start)
    lenslet = MeanLenslet.of(middle, LensletGrid.regular(origin, *grid.steps_px))
    width = capture.metadata.shape[1]
    return lambda rows: split_planes(lenslet.draw(grid, rows, width), device)


def _white_balance(capture: RawCapture, device: torch.device) -> Tensor:
    """Return the camera's (4, 1, 1) gains, or else those that make the scene grey on average."""
    if capture.metadata.gains is None:
        planes = normalised_planes(
            capture.counts[_central_crop(capture, _GREY_WORLD_CROP)], capture.metadata, device
        )
        gains = 1 / planes.mean((1, 2)).clamp(min=1e-4)
    else:
        gains = torch.tensor(capture.metadata.gains, device=device)
    return (gains / gains.min())[:, None, None]


def _central_crop(capture: RawCapture, fraction: float) -> tuple[slice, slice]:
    """Return the (rows, columns) of the middle `fraction` of each side, in whole 2×2 blocks."""
    height, width = capture.metadata.shape
    top, left = (2 * int(size * (1 - fraction) / 4) for size in (height, width))
    return slice(top, height - top), slice(left, width - left)
