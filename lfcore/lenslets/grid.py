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

    def to_pixels(self, column: ArrayLike, row: ArrayLike) -> Floats:
        """The (..., 2) pixel positions (x, y) of lenslet coordinates, which broadcast."""
        column, row = np.broadcast_arrays(column, row)
        return np.moveaxis(np.polynomial.polynomial.polyval2d(column, row, self.coefficients), 0, -1)
