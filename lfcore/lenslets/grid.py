"""Where each lenslet lies on the sensor, and the block of whole lenslets that a frame holds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyvander
from numpy.typing import ArrayLike, NDArray

from lfcore.common.errors import InputError

Doubles = NDArray[np.float64]

# The pitches, in whole pixels, to which frames can be resampled.
MIN_PIXELS_PER_LENSLET, MAX_PIXELS_PER_LENSLET = 3, 64
# A frame must hold this many whole lenslets each way.
_MIN_LENSLETS_ACROSS = 3
# In a square grid, the step down is the step to the right, turned, to within this many pitches.
_MOST_SKEW = 0.25
# A lenslet that overhangs the frame by this much still counts as whole, so that one which ends on
# the frame's edge is kept whatever the fit's rounding.
_OVERHANG_PX = 0.3


@dataclass(frozen=True)
class LensletGrid:
    """A lenslet grid is a polynomial map from lenslet coordinates to pixel coordinates.

    Lenslet centres lie at whole (column, row), and pixel centres at whole 0-based (x, y).
    `coefficients[i, j]` is the (x, y) that multiplies column**i * row**j. Columns run along the
    lattice direction nearest to +x, and rows along the one nearest to +y.
    """

    coefficients: Doubles

    @classmethod
    def regular(cls, centre_px: ArrayLike, right_px: ArrayLike, down_px: ArrayLike) -> Self:
        """Return an undistorted grid, from one (x, y) centre and the steps to its neighbours."""
        return cls(np.array([[centre_px, down_px], [right_px, (0, 0)]], dtype=np.float64))

    @property
    def steps_px(self) -> Doubles:
        """Return the (2, 2) steps (dx, dy) from lenslet (0, 0): first to the right, then down."""
        return self.coefficients[[1, 0], [0, 1]]

    @property
    def pitch_px(self) -> float:
        """Return the distance from lenslet (0, 0) to the next one in its row."""
        return float(np.hypot(*self.steps_px[0]))

    def to_pixels(self, column: ArrayLike, row: ArrayLike) -> Doubles:
        """Return the (..., 2) pixel positions (x, y) of lenslet coordinates, which broadcast."""
        column, row = np.broadcast_arrays(column, row)
        xy: Doubles = np.polynomial.polynomial.polyval2d(column, row, self.coefficients)
        return np.moveaxis(xy, 0, -1)

    def to_lenslets(self, x: ArrayLike, y: ArrayLike) -> Doubles:
        """Return the (..., 2) coordinates (column, row) of pixel positions, which broadcast."""
        target = np.stack(np.broadcast_arrays(x, y), -1)
        inverse = np.linalg.inv(self.steps_px)
        position: Doubles = (target - self.coefficients[0, 0]) @ inverse
        # Distortion is small, so the undistorted grid corrects the rest in a few rounds.
        for _ in range(20):
            miss = target - self.to_pixels(position[..., 0], position[..., 1])
            if np.abs(miss).max() < 0.01:
                break
            position += miss @ inverse
        return position


def check_grid(grid: LensletGrid) -> None:
    """Refuse a grid that frames cannot be resampled onto."""
    if not np.isfinite(grid.coefficients).all():
        raise InputError("the lenslet grid holds NaN or infinite values")
    if not MIN_PIXELS_PER_LENSLET <= round(grid.pitch_px) <= MAX_PIXELS_PER_LENSLET:
        raise InputError(
            f"lenslets are {grid.pitch_px:.3g} px wide, and must be "
            f"{MIN_PIXELS_PER_LENSLET} to {MAX_PIXELS_PER_LENSLET}"
        )
    (x, y), down = grid.steps_px
    if x < abs(y) - 0.1 or np.hypot(*(down - (-y, x))) > _MOST_SKEW * grid.pitch_px:
        raise InputError(
            "the steps to the next lenslets must point right and down, and make a square grid; "
            "hexagonal grids are not supported"
        )


@dataclass(frozen=True)
class LensletLayout:
    """A layout is the smallest block of rows and columns that holds every whole lenslet of a frame.

    `first` is the (row, column) of the block's top left lenslet in the grid. Where the grid is
    rotated, the block's corners lie off the frame, and the (rows, columns) mask `on_frame` is False
    for the lenslets centred there. The *rectified image* is the frame resampled to this block, with
    `pixels`×`pixels` for each lenslet.
    """

    grid: LensletGrid
    frame_shape: tuple[int, int]
    first: tuple[int, int]
    on_frame: NDArray[np.bool_]
    pixels: int

    @classmethod
    def of(cls, grid: LensletGrid, frame_shape: tuple[int, int]) -> Self:
        """Return the layout of a (height, width) frame, or raise InputError if it is too small."""
        height, width = frame_shape
        pitch = grid.pitch_px
        corners = grid.to_lenslets(np.array([0, width])[:, None], np.array([0, height]))
        low, high = np.floor(corners.min((0, 1))) - 2, np.ceil(corners.max((0, 1))) + 2
        columns, rows = np.arange(low[0], high[0] + 1), np.arange(low[1], high[1] + 1)
        centres = grid.to_pixels(columns, rows[:, None])
        to_edge = np.minimum(centres + 0.5, (width - 0.5, height - 0.5) - centres).min(-1)
        whole = to_edge >= pitch / 2 - _OVERHANG_PX
        kept_rows, kept_columns = np.flatnonzero(whole.any(1)), np.flatnonzero(whole.any(0))
        if min(len(kept_rows), len(kept_columns)) < _MIN_LENSLETS_ACROSS:
            raise InputError(
                f"a frame of {width}×{height} pixels holds fewer than {_MIN_LENSLETS_ACROSS}×"
                f"{_MIN_LENSLETS_ACROSS} whole lenslets of {pitch:.3g} pixels"
            )
        first = int(rows[kept_rows[0]]), int(columns[kept_columns[0]])
        return cls(
            grid, frame_shape, first, to_edge[np.ix_(kept_rows, kept_columns)] > 0, round(pitch)
        )

    @property
    def lenslets(self) -> tuple[int, int]:
        """Return the block's numbers of lenslets, as (rows, columns)."""
        return self.on_frame.shape[0], self.on_frame.shape[1]

    @property
    def pixel_area(self) -> float:
        """Return the area of one pixel of the rectified image, in sensor pixels."""
        return float(np.linalg.det(self.grid.steps_px)) / self.pixels**2

    def steps_px(self) -> tuple[Doubles, Doubles]:
        """Return the mean (dx, dy) to the next lenslet on the right, and to the next one down."""
        rows, columns = np.indices(self.lenslets)
        rows, columns = rows[self.on_frame] + self.first[0], columns[self.on_frame] + self.first[1]
        design = np.stack([columns, rows, np.ones_like(rows)], 1)
        right, down, _ = np.linalg.lstsq(design, self.grid.to_pixels(columns, rows))[0]
        return right, down

    def pixel_positions(
        self, rows: Doubles | None = None, columns: Doubles | None = None
    ) -> NDArray[np.float32]:
        """Return the sensor position (x, y), in pixels, of each pixel of the rectified image.

        The result is (rows × pixels, columns × pixels, 2). It covers the whole block, or only the
        given `rows` and `columns` of it.
        """
        n, coefficients = self.pixels, self.grid.coefficients
        within = (np.arange(n) + 0.5) / n - 0.5
        chosen = (
            first + (np.arange(count) if given is None else given)
            for first, count, given in zip(self.first, self.lenslets, (rows, columns), strict=True)
        )
        down, across = (
            polyvander(np.add.outer(lenslets, within).ravel(), len(coefficients) - 1)
            for lenslets in chosen
        )
        along_rows = np.einsum("xi,ijc->jxc", across, coefficients).reshape(len(coefficients), -1)
        return np.asarray(down @ along_rows, np.float32).reshape(len(down), -1, 2)
