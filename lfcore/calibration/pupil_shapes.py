"""The shape of the pupil's image, and how it changes over the field.

Towards the corners of a wide field, the mounts of the lenses cut the pupil into an egg or a cat's
eye. No one PSF holds that, so the flat field corrects it. Here it is measured, by fitting an
ellipse to the mean cell of each region.
"""

from dataclasses import dataclass
from itertools import pairwise, product
from typing import Self

import numpy as np
from scipy import optimize, special

from lfcore.lenslets.grid import Doubles

from .sensor import MOST_SATURATED_IN_WHITE
from .white_fit import WhiteCells, robust_mean

# The field is cut into regions at these shares of its width and height. The outer ones are narrow,
# because vignetting sets in quickly there.
_CUTS = 0, 0.12, 0.37, 0.63, 0.88, 1
# A region is measured if it has this many lit lenslets.
_LEAST_LENSLETS = 4
# A cell is thinned out to no more than about this many pixels each way.
_MOST_PIXELS = 20
# The first guess at the width of the rim, in pupil radii.
_START_SOFTNESS = 0.08
_NEIGHBOURS = np.indices((3, 3)).reshape(2, -1, 1) - 1


@dataclass(frozen=True)
class PupilShape:
    """The ellipse that is most like a pupil's image. Pairs are (x, y), in pupil radii.

    `width_lenslets` is the diameter of a circle of the same area, and `centre` counts from the
    grid's. `ellipticity` is 1 less the short axis over the long one. `tilt` is the share by which
    the light rises from the centre to the rim.
    """

    width_lenslets: float
    centre: tuple[float, float]
    ellipticity: float
    tilt: tuple[float, float]

    @classmethod
    def of(cls, cell: Doubles, width_lenslets: float) -> Self:
        """Fit an (N, N) cell, starting from a circle of this width."""
        stride = -(-len(cell) // _MOST_PIXELS)
        places = (np.indices(cell.shape)[::-1, ::stride, ::stride] + 0.5) / len(cell) - 0.5
        places = places.reshape(2, 1, -1) + _NEIGHBOURS
        seen = (cell[::stride, ::stride].ravel() - cell.mean()) / cell.std()

        def solve(unknowns: Doubles) -> tuple[Doubles, Doubles]:
            """Return the residual, and the factors of the terms that are linear."""
            scale, softness = np.exp(unknowns[:2].clip(-3, 2))
            centre_x, centre_y, stretch, shear = unknowns[2:]
            x, y = places / (scale * width_lenslets / 2)
            x, y = x - centre_x, y - centre_y
            # This form has a determinant of 1, so it keeps the area.
            even = np.sqrt(1 + stretch**2 + shear**2)
            squared = (even + stretch) * x * x + (even - stretch) * y * y + 2 * shear * x * y
            disc = special.expit((1 - np.sqrt(squared)) / (softness * _START_SOFTNESS))
            terms = np.stack([disc, disc * x, disc * y, disc * squared.clip(max=1)]).sum(1)
            terms -= terms.mean(1, keepdims=True)
            factors = np.linalg.solve(terms @ terms.T + 1e-9 * np.eye(4), terms @ seen)
            return seen - seen.mean() - factors @ terms, factors

        found = optimize.least_squares(
            lambda unknowns: solve(unknowns)[0], np.zeros(6), ftol=1e-3, max_nfev=15
        ).x
        light, tilt_x, tilt_y, _ = solve(found)[1].tolist()
        return cls(
            width_lenslets=width_lenslets * float(np.exp(found[0].clip(-3, 2))),
            centre=(float(found[2]), float(found[3])),
            ellipticity=float(1 - np.exp(-np.arcsinh(np.hypot(*found[4:])))),
            tilt=(tilt_x / light, tilt_y / light),
        )


@dataclass(frozen=True)
class RegionShape:
    """The `shape` in the region about a `place` (x, y), which runs from 0 to 1 over the field."""

    place: tuple[float, float]
    shape: PupilShape

    @property
    def name(self) -> str:
        """The part of the field in words, such as "top left"."""
        x, y = (int(3 * share) for share in self.place)
        return f"{('top', '', 'bottom')[y]} {('left', '', 'right')[x]}".strip() or "middle"


def shapes_by_region(white: WhiteCells, width_lenslets: float) -> list[RegionShape]:
    """Return the pupil's shape in each lit, unsaturated region. Pupils have about this width."""
    (rows, columns), regions = white.lit.shape, []
    for (top, bottom), (left, right) in product(pairwise(_CUTS), repeat=2):
        box = np.s_[
            round(top * rows) : round(bottom * rows), round(left * columns) : round(right * columns)
        ]
        lit = white.lit[box]
        if lit.sum() < _LEAST_LENSLETS or white.clipped[box].mean() > MOST_SATURATED_IN_WHITE:
            continue
        shape = PupilShape.of(robust_mean(white.cells[box][lit]), width_lenslets)
        regions.append(RegionShape(((left + right) / 2, (top + bottom) / 2), shape))
    return regions
