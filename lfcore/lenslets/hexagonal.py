"""Hexagonal lenslet grids, as in light-field cameras.

Such a grid is a `LensletGrid` whose step down also goes half a lenslet to the right. A camera's
lenslet array is fixed to its sensor, so the grid has no distortion.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from .grid import Doubles, LensletGrid
from .lattice import Image, even_contrast, trace_grid

# The distance between rows, in pitches.
_ROW_STEP = math.sqrt(3) / 2
# The orders of the lattice's three fundamental waves.
_NEIGHBOUR_WAVES = np.array([[1, 0], [0, 1], [1, 1]])
# Each must have this amplitude in an image of unit local spread, and stand this many standard
# deviations above what noise would give.
_MIN_CONTRAST, _MIN_DEVIATIONS = 0.04, 4
# A frame must be this many lenslets across.
_MIN_LENSLETS_ACROSS = 10
_NO_GRID = "no lenslets can be seen in it; it may be far too dark or too bright"


def fit_hexagonal_grid(image: Image, pitch_px: float) -> LensletGrid:
    """Fit the grid to a (height, width) white image or photograph, with rows roughly along x.

    `pitch_px` is a first guess, good to a few per cent. Raise InputError if no lenslets show.
    """
    if min(image.shape) < _MIN_LENSLETS_ACROSS * pitch_px:
        raise InputError(f"the frame is less than {_MIN_LENSLETS_ACROSS} lenslets across")
    pattern = even_contrast(image, pitch_px)
    if not pattern.any():
        raise InputError(_NO_GRID)
    grid = trace_grid(pattern, pitch_px * np.array([[1, 0], [0.5, _ROW_STEP]]), max_degree=1)
    # The fit follows two of the lattice's three waves, so the third checks it independently.
    chance = _MIN_DEVIATIONS / math.sqrt(pattern.size)
    if not _wave_amplitudes(pattern, grid, _NEIGHBOUR_WAVES).min() > max(_MIN_CONTRAST, chance):
        raise InputError(_NO_GRID)
    return grid


def _wave_amplitudes(image: Image, grid: LensletGrid, orders: NDArray[np.intp]) -> Doubles:
    """Return the mean of the image times cos 2π(m·column + n·row), for (K, 2) orders (m, n)."""
    down, across = _waves(grid, orders, np.arange(image.shape[0]), image.shape[1])
    return np.asarray((down * (image @ across)).sum(0).reshape(2, -1).sum(0) / image.size)


@dataclass(frozen=True)
class MeanLenslet:
    """The mean picture behind a lenslet stands in for a white image where there is none.

    It is the series Σ a·cos 2π(m·column + n·row), with (K, 2) `orders` and (K,) `amplitudes`.
    """

    orders: NDArray[np.intp]
    amplitudes: Doubles

    @classmethod
    def of(cls, image: Image, grid: LensletGrid) -> Self:
        """Average the lenslets of an image, and scale the result to 1 at a lenslet's centre."""
        orders = np.mgrid[-7:8, -7:8].reshape(2, -1).T[:113]  # one of each opposite pair, and 0
        cycles = np.hypot(*np.linalg.solve(grid.steps_px, orders.T))
        # Lenslets fall anywhere between pixels, so waves finer than the pixels can be told too.
        orders = orders[cycles < 7 / grid.pitch_px]
        amplitudes = _wave_amplitudes(image, grid, orders) * (1 + orders.any(axis=1))
        return cls(orders, amplitudes / amplitudes.sum())

    def draw(self, grid: LensletGrid, rows: range, width: int) -> Image:
        """Return these rows of a frame with the mean lenslet at every centre, as (rows, width)."""
        down, across = _waves(grid, self.orders, np.array(rows), width)
        return np.asarray(down * np.tile(self.amplitudes, 2).astype(np.float32) @ across.T)


@dataclass(frozen=True)
class HexagonalBlock:
    """A hexagonal block is the largest rectangle of whole lenslets in a frame.

    `left` and `right` bound it, in pitches along the rows, where lenslet (column, row) lies at
    column + row / 2.
    """

    grid: LensletGrid
    rows: range
    left: float
    right: float

    @classmethod
    def of(cls, grid: LensletGrid, frame_shape: tuple[int, int]) -> Self:
        """Return the block that a (height, width) frame holds."""
        inset = grid.pitch_px / 2
        y, x = (np.array([inset, size - 1 - inset]) for size in frame_shape)
        column, row = np.moveaxis(grid.to_lenslets(x, y[:, None]), -1, 0)
        along = column + row / 2
        rows = range(math.ceil(row[0].max()), math.floor(row[1].min()) + 1)
        return cls(grid, rows, float(along[:, 0].max()), float(along[:, 1].min()))

    def along(self, row: int) -> Doubles:
        """Return the (N,) positions of a row's lenslets, in pitches along the row.

        N is the same for all rows.
        """
        first = math.ceil(self.left - row / 2) + row / 2
        return first + np.arange(math.floor(self.right - self.left), dtype=np.float64)

    def centres_px(self, row: int) -> Doubles:
        """Return the (N, 2) pixel positions (x, y) of a row's lenslets."""
        return self.grid.to_pixels(self.along(row) - row / 2, row)

    def square_columns(self) -> Doubles:
        """Return positions along the rows, in pitches, that lie as far apart as the rows do.

        A view that is resampled to these positions has square pixels.
        """
        right, down = self.grid.steps_px
        step = float(np.hypot(*(down - right / 2))) / self.grid.pitch_px
        even, odd = self.along(0), self.along(1)
        return np.arange(max(even[0], odd[0]), min(even[-1], odd[-1]), step, dtype=np.float64)


def _waves(
    grid: LensletGrid, orders: NDArray[np.intp], y: NDArray[np.intp], width: int
) -> tuple[Image, Image]:
    """Return factors `down`, (len(y), 2K), and `across`, (width, 2K), of the waves of K `orders`.

    A wave is cos 2π(m·column + n·row) on the pixel rows `y`, and `down @ across.T` is the waves'
    sum. The factors follow from cos(a + b) = cos a · cos b − sin a · sin b.
    """
    x_cycles, y_cycles = np.linalg.solve(grid.steps_px, orders.T)
    x0, y0 = grid.coefficients[0, 0]
    a = 2 * np.pi * np.outer(y - y0, y_cycles)
    b = 2 * np.pi * np.outer(np.arange(width) - x0, x_cycles)
    down = np.hstack([np.cos(a), -np.sin(a)], dtype="f4")
    across = np.hstack([np.cos(b), np.sin(b)], dtype="f4")
    return down, across
