"""Where each lenslet lies on the sensor."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyvander
from numpy.typing import ArrayLike, NDArray

from lfcore.common.errors import InputError

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class LensletGrid:
    """A smooth map from lenslet coordinates to pixel coordinates.

    Lenslet centres lie at whole (column, row), and pixel centres at whole 0-based (x, y).
    `coefficients[i, j]` is the (x, y) that multiplies column**i * row**j. Columns run along
    the lattice direction nearest to +x, and rows along the one nearest to +y.
    """

    coefficients: Floats

    @classmethod
    def regular(cls, centre_px: ArrayLike, right_px: ArrayLike, down_px: ArrayLike) -> Self:
        """A grid without distortion, from one centre and the steps to its neighbours."""
        return cls(np.array([[centre_px, down_px], [right_px, (0, 0)]], dtype=np.float64))

    @property
    def steps_px(self) -> Floats:
        """The steps (dx, dy) to the right and down at lenslet (0, 0), as rows."""
        return self.coefficients[[1, 0], [0, 1]]

    @property
    def pitch_px(self) -> float:
        return float(np.hypot(*self.steps_px[0]))

    def to_pixels(self, column: ArrayLike, row: ArrayLike) -> Floats:
        """The (..., 2) pixel positions (x, y) of lenslet coordinates, which broadcast."""
        column, row = np.broadcast_arrays(column, row)
        xy: Floats = np.polynomial.polynomial.polyval2d(column, row, self.coefficients)
        return np.moveaxis(xy, 0, -1)

    def to_lenslets(self, x: ArrayLike, y: ArrayLike) -> Floats:
        """The (..., 2) lenslet coordinates (column, row) of pixel positions, which broadcast."""
        target = np.stack(np.broadcast_arrays(x, y), -1)
        inverse = np.linalg.inv(self.steps_px)
        position: Floats = (target - self.coefficients[0, 0]) @ inverse
        # Distortion is small, so the undistorted grid corrects the rest in a few rounds.
        for _ in range(20):
            miss = target - self.to_pixels(position[..., 0], position[..., 1])
            if np.abs(miss).max() < 0.01:
                break
            position += miss @ inverse
        return position


# JOINED: The block of whole lenslets that a frame holds.


MIN_LENSLETS = 3
MIN_PIXELS_PER_LENSLET, MAX_PIXELS_PER_LENSLET = 3, 64


def check_grid(grid: LensletGrid) -> None:
    """Refuse a grid that frames cannot be resampled onto."""
    if not np.isfinite(grid.coefficients).all():
        raise InputError("the lenslet grid holds NaN or infinite values")
    if not MIN_PIXELS_PER_LENSLET <= round(grid.pitch_px) <= MAX_PIXELS_PER_LENSLET:
        raise InputError(
            f"lenslets are {grid.pitch_px:.3g} px wide, and must be {MIN_PIXELS_PER_LENSLET} to {MAX_PIXELS_PER_LENSLET}"
        )
    (x, y), down = grid.steps_px
    if x < abs(y) - 0.1 or np.hypot(*(down - (-y, x))) > 0.25 * grid.pitch_px:
        raise InputError(
            "the steps to the next lenslets must point right and down, and make a square grid; "
            "hexagonal grids are not supported"
        )


@dataclass(frozen=True)
class LensletLayout:
    """The smallest block of (rows, columns) that holds every whole lenslet of a frame.

    `first` is the (row, column) of its corner in the grid. Where the grid is turned, the block's
    corners lie off the frame, and `on_frame` is False for the lenslets centred there.
    """

    grid: LensletGrid
    frame_shape: tuple[int, int]
    first: tuple[int, int]
    on_frame: NDArray[np.bool_]
    pixels: int

    @classmethod
    def of(cls, grid: LensletGrid, frame_shape: tuple[int, int]) -> Self:
        height, width = frame_shape
        pitch = grid.pitch_px
        corners = grid.to_lenslets(np.array([0, width])[:, None], np.array([0, height]))
        low, high = np.floor(corners.min((0, 1))) - 2, np.ceil(corners.max((0, 1))) + 2
        columns, rows = np.arange(low[0], high[0] + 1), np.arange(low[1], high[1] + 1)
        centres = grid.to_pixels(columns, rows[:, None])
        to_edge = np.minimum(centres + 0.5, (width - 0.5, height - 0.5) - centres).min(-1)
        # The slack keeps a lenslet that ends on the frame's edge, whatever the fit's rounding.
        whole = to_edge >= pitch / 2 - 0.3
        kept_rows, kept_columns = np.flatnonzero(whole.any(1)), np.flatnonzero(whole.any(0))
        if min(len(kept_rows), len(kept_columns)) < MIN_LENSLETS:
            raise InputError(
                f"a frame of {width}×{height} pixels holds fewer than {MIN_LENSLETS}×"
                f"{MIN_LENSLETS} whole lenslets of {pitch:.3g} pixels"
            )
        first = int(rows[kept_rows[0]]), int(columns[kept_columns[0]])
        return cls(
            grid, frame_shape, first, to_edge[np.ix_(kept_rows, kept_columns)] > 0, round(pitch)
        )

    @property
    def lenslets(self) -> tuple[int, int]:
        return self.on_frame.shape[0], self.on_frame.shape[1]

    @property
    def pixel_area(self) -> float:
        """The sensor pixels that one resampled pixel stands for."""
        return float(np.linalg.det(self.grid.steps_px)) / self.pixels**2

    def steps_px(self) -> tuple[Floats, Floats]:
        """The mean (dx, dy) to the next lenslet on the right, and to the next one down."""
        rows, columns = np.indices(self.lenslets)
        rows, columns = rows[self.on_frame] + self.first[0], columns[self.on_frame] + self.first[1]
        design = np.stack([columns, rows, np.ones_like(rows)], 1)
        right, down, _ = np.linalg.lstsq(design, self.grid.to_pixels(columns, rows))[0]
        return right, down

    def pixel_positions(self) -> NDArray[np.float32]:
        """(rows·N, columns·N, 2): the sensor's (x, y) at each pixel of the rectified image."""
        n, coefficients = self.pixels, self.grid.coefficients
        down, across = (
            polyvander(first + (np.arange(count * n) + 0.5) / n - 0.5, len(coefficients) - 1)
            for first, count in zip(self.first, self.lenslets, strict=True)
        )
        along_rows = np.einsum("xi,ijc->jxc", across, coefficients).reshape(len(coefficients), -1)
        return np.asarray(down @ along_rows, np.float32).reshape(len(down), -1, 2)
