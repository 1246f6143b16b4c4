"""Where each lenslet lies on the sensor."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
