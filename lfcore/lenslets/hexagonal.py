"""Hexagonal grids, as in light-field cameras.

They are `LensletGrid`s whose step down also goes half a lenslet to the right. Their arrays are
fixed to the sensor, so they have no distortion.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from .grid import Floats, LensletGrid
from .lattice import Image, even_contrast, trace_grid

ROW_STEP = math.sqrt(3) / 2
_NEIGHBOUR_WAVES = np.array([[1, 0], [0, 1], [1, 1]])
_MIN_CONTRAST = 0.04
NO_GRID = "no lenslets can be seen in it; it may be far too dark or too bright"


def fit_hexagonal_grid(image: Image, pitch_px: float) -> LensletGrid:
    """The grid of a white image or of any photograph, with rows roughly along x.

    `pitch_px` is a first guess, good to a few per cent.
    """
    if min(image.shape) < 10 * pitch_px:
        raise InputError("the frame is less than 10 lenslets across")
    pattern = even_contrast(image, pitch_px)
    if not pattern.any():
        raise InputError(NO_GRID)
    grid = trace_grid(pattern, pitch_px * np.array([[1, 0], [0.5, ROW_STEP]]), max_degree=1)
    # The fit follows two of the lattice's three waves, so the third is an independent witness.
    chance = 4 / math.sqrt(pattern.size)
    if not wave_amplitudes(pattern, grid, _NEIGHBOUR_WAVES).min() > max(_MIN_CONTRAST, chance):
        raise InputError(NO_GRID)
    return grid


def wave_amplitudes(image: Image, grid: LensletGrid, orders: NDArray[np.intp]) -> Floats:
    """The mean of the image times cos 2π(m·column + n·row), for each of the (K, 2) orders."""
    down, across = _waves(grid, orders, np.arange(image.shape[0]), image.shape[1])
    return np.asarray((down * (image @ across)).sum(0).reshape(2, -1).sum(0) / image.size)


@dataclass(frozen=True)
class MeanLenslet:
    """The mean picture behind a lenslet, as a Fourier series. It stands in for a white image."""

    orders: NDArray[np.intp]
    amplitudes: Floats

    @classmethod
    def of(cls, image: Image, grid: LensletGrid) -> Self:
        """Scaled to 1 at a lenslet's centre."""
        orders = np.mgrid[-7:8, -7:8].reshape(2, -1).T[:113]  # one of each opposite pair, and 0
        cycles = np.hypot(*np.linalg.solve(grid.steps_px, orders.T))
        # Lenslets fall anywhere between pixels, so waves finer than the pixels can be told too.
        orders = orders[cycles < 7 / grid.pitch_px]
        amplitudes = wave_amplitudes(image, grid, orders) * (1 + orders.any(axis=1))
        return cls(orders, amplitudes / amplitudes.sum())

    def draw(self, grid: LensletGrid, rows: range, width: int) -> Image:
        """These rows of a frame that has this grid."""
        down, across = _waves(grid, self.orders, np.array(rows), width)
        return np.asarray(down * np.tile(self.amplitudes, 2).astype(np.float32) @ across.T)


@dataclass(frozen=True)
class HexagonalBlock:
    """The largest rectangle of whole lenslets in a frame. `left` and `right` bound it, in pitches
    along the rows, where lenslet (column, row) lies at column + row / 2."""

    grid: LensletGrid
    rows: range
    left: float
    right: float

    @classmethod
    def of(cls, grid: LensletGrid, frame_shape: tuple[int, int]) -> Self:
        inset = grid.pitch_px / 2
        y, x = (np.array([inset, size - 1 - inset]) for size in frame_shape)
        column, row = np.moveaxis(grid.to_lenslets(x, y[:, None]), -1, 0)
        along = column + row / 2
        rows = range(math.ceil(row[0].max()), math.floor(row[1].min()) + 1)
        return cls(grid, rows, float(along[:, 0].max()), float(along[:, 1].min()))

    def along(self, row: int) -> Floats:
        """Where a row's lenslets lie along it. All rows have equally many."""
        first = math.ceil(self.left - row / 2) + row / 2
        return first + np.arange(math.floor(self.right - self.left), dtype=np.float64)

    def centres_px(self, row: int) -> Floats:
        return self.grid.to_pixels(self.along(row) - row / 2, row)

    def square_columns(self) -> Floats:
        """Places along the rows that lie as far apart as the rows do."""
        right, down = self.grid.steps_px
        step = float(np.hypot(*(down - right / 2))) / self.grid.pitch_px
        even, odd = self.along(0), self.along(1)
        return np.arange(max(even[0], odd[0]), min(even[-1], odd[-1]), step, dtype=np.float64)


def _waves(
    grid: LensletGrid, orders: NDArray[np.intp], y: NDArray[np.intp], width: int
) -> tuple[Image, Image]:
    """(rows, 2K) and (width, 2K) factors: cos(a + b) = cos a · cos b − sin a · sin b."""
    x_cycles, y_cycles = np.linalg.solve(grid.steps_px, orders.T)
    x0, y0 = grid.coefficients[0, 0]
    a, b = (
        2 * np.pi * np.outer(y - y0, y_cycles),
        2 * np.pi * np.outer(np.arange(width) - x0, x_cycles),
    )
    return np.hstack([np.cos(a), -np.sin(a)], dtype="f4"), np.hstack(
        [np.cos(b), np.sin(b)], dtype="f4"
    )
