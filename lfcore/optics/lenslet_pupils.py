"""The parts of the objective's pupil that a Fourier microscope's lenslets cover, and their rays.

A place u in the pupil is counted as n·sin α, for the angle α of its ray in the specimen. By the
sine condition, a place r on the lenslet array has u = r·M/f, for the magnification M and the
lenslets' focal length f. A point further from the objective moves every view towards the axis.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from .parameters import FourierOptics
from .views import Rows, Views

# The rays are traced on this many places across a lenslet.
RAY_PLACES = 48
# The rays' spread is taken without this share of the light, since the last may graze the plane.
_STRAY_SHARE = 0.005
# A lenslet that gets less than this share of its light lies outside the objective's pupil.
_LEAST_LIT_SHARE = 0.05
# A point's image is followed this many Airy radii beyond its rays, which leaves out 2% of it.
_AIRY_RADII = 8


@dataclass(frozen=True, eq=False)
class LensletPupils:
    """The parts of the objective's pupil that V lenslets cover, with the microscope's constants.

    `centres` is (V, 2): the (x, y) of each lenslet in the pupil, and `radius` is half its width.
    """

    centres: Rows
    radius: float
    square: bool
    aperture: float
    index: float
    wavelength_um: float

    @classmethod
    def of(cls, optics: FourierOptics, views: Views) -> Self:
        """Return the pupils of these views, or raise `InputError` unless the optics light all."""
        optics.check_computable()
        if views.lenslets_um is None:
            raise InputError("a computed PSF needs the lenslets' places in the pupil")
        per_um = optics.magnification / (optics.lenslet_focal_length_um or 0)
        pupils = cls(
            views.lenslets_um * per_um,
            (optics.lenslet_diameter_um or optics.lenslet_pitch_um or 0) * per_um / 2,
            optics.lenslet_shape == "square",
            optics.numerical_aperture or 0,
            optics.medium_index or 0,
            (optics.wavelength_nm or 0) / 1000,
        )
        if (np.square(pupils.sampled(RAY_PLACES)[2]).mean((1, 2)) < _LEAST_LIT_SHARE).any():
            raise InputError(
                "the outermost lenslet needs a numerical aperture of "
                f"{np.hypot(*pupils.centres.T).max():.2f}, and the objective has "
                f"{pupils.aperture:g}; check numerical_aperture, lenslet_focal_length_um, and that "
                "magnification is from the sample to the sensor"
            )
        return pupils

    def sampled(self, count: int) -> tuple[NDArray[np.float32], ...]:
        """Return each lenslet's part of the pupil on a square of `count` places to a side.

        The results are the (count,) places along a side, in radii from the lenslet's centre, then
        n·cos α and the amplitude 1/√(cos α), both as (V, count, count).
        """
        along = np.linspace(1 / count - 1, 1 - 1 / count, count, dtype=np.float32)
        x, y = self._places(along)
        off_axis = np.sqrt(x * x + y * y)
        # The rims fade over one step, so that the grid samples them evenly.
        clear = (0.5 + (self.aperture - off_axis) * (count / (2 * self.radius))).clip(0, 1)
        if not self.square:
            clear *= (0.5 + (1 - np.hypot(along[:, None], along)) * count / 2).clip(0, 1)
        axial = np.sqrt(self.index**2 - np.square(off_axis.clip(max=self.aperture)))
        return along, axial, clear * np.sqrt(self.index / axial)

    @property
    def slopes(self) -> Rows:
        """The (V, 2) µm by which the centre of each view's light moves for a µm of z."""
        return self._rays[0]

    @property
    def spread(self) -> float:
        """The µm by which a point's rays spread to any side of that centre, for a µm of z."""
        return self._rays[1]

    @property
    def cutoff_per_um(self) -> float:
        """The highest frequency that a lenslet passes."""
        return 2 * min(self.radius, self.aperture) / self.wavelength_um

    @property
    def tail_um(self) -> float:
        """How far a point's image is followed beyond its rays."""
        return _AIRY_RADII * 1.22 / self.cutoff_per_um

    @cached_property
    def _rays(self) -> tuple[Rows, float]:
        along, axial, amplitude = self.sampled(RAY_PLACES)
        slopes = np.stack([-u / axial for u in self._places(along)], 1).reshape(len(axial), 2, -1)
        light = np.square(amplitude, dtype=float).reshape(len(axial), -1)
        light /= light.sum(1, keepdims=True)
        means = (slopes * light[:, None]).sum(2)
        spreads = np.abs(slopes - means[..., None]).max(1)
        widest = np.quantile(spreads, 1 - _STRAY_SHARE, 1, weights=light, method="inverted_cdf")
        return means, float(widest.max())

    def _places(self, along: NDArray[np.float32]) -> tuple[NDArray[np.float32], ...]:
        """Return the x and the y in the pupil of each lenslet's (V, count, count) places."""
        x, y = self.centres.T.astype(np.float32)[..., None] + np.float32(self.radius) * along
        return x[:, None], y[:, :, None]
