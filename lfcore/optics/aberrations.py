"""How a real microscope departs from the ideal one that its typed optics describe."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from lfcore.common.errors import InputError, check_range

from .parameters import Optics

# The radial order n and the azimuthal order m of each Zernike term. A positive m stands for
# cos(mφ) and a negative one for sin(|m|φ), where φ turns from the sensor's x towards its y.
ZERNIKE_ORDERS = {
    "astigmatism_0_nm": (2, 2),
    "astigmatism_45_nm": (2, -2),
    "coma_x_nm": (3, 1),
    "coma_y_nm": (3, -1),
    "trefoil_0_nm": (3, 3),
    "trefoil_30_nm": (3, -3),
    "spherical_nm": (4, 0),
    "second_astigmatism_0_nm": (4, 2),
    "second_astigmatism_45_nm": (4, -2),
    "tetrafoil_0_nm": (4, 4),
    "tetrafoil_22_nm": (4, -4),
    "second_spherical_nm": (6, 0),
}
_OFFSETS = "pupil_x", "pupil_y", "axis_x", "axis_y"
_ASYMMETRIC = *(name for name, (_, m) in ZERNIKE_ORDERS.items() if m), *_OFFSETS

# These are fitted to a white frame.
WIDTH_AND_EDGE = "pupil_size", "edge_transmission", "relay_blur_lenslets"
# A pupil between these factors of the typed width is as typed.
_AS_TYPED = 0.96, 1.03
# A real objective's pupil is up to this much smaller, but then its rim is also at least this dim.
_LEAST_USUAL_SIZE, _DIM_EDGE = 0.85, 0.9

# The lowest and the highest value of each field. Beyond them, the typed optics must be wrong.
BOUNDS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(ZERNIKE_ORDERS, (-1000, 1000)),
    **dict.fromkeys(_OFFSETS, (-0.4, 0.4)),
    "spherical_nm_per_um": (-200, 200),
    "pupil_size": (0.4, 1.6),
    "edge_transmission": (0.02, 3),
    "sensor_distance": (0.7, 1.4),
    "lenslet_fill": (0.6, 1),
    "relay_blur_lenslets": (0, 0.25),
    "depth_scale": (0.5, 2),
}


@dataclass(frozen=True)
class Aberrations:
    """A microscope's departures from its typed `Optics`. The defaults are those of an ideal one.

    Places in the pupil are in units of its radius, along the sensor's x and y as its image under a
    lenslet shows them. Factors multiply the typed value.
    """

    # The wavefront, as the rms path difference of each of the `ZERNIKE_ORDERS`.
    astigmatism_0_nm: float = 0.0
    astigmatism_45_nm: float = 0.0
    coma_x_nm: float = 0.0
    coma_y_nm: float = 0.0
    trefoil_0_nm: float = 0.0
    trefoil_30_nm: float = 0.0
    spherical_nm: float = 0.0
    second_astigmatism_0_nm: float = 0.0
    second_astigmatism_45_nm: float = 0.0
    tetrafoil_0_nm: float = 0.0
    tetrafoil_22_nm: float = 0.0
    second_spherical_nm: float = 0.0
    # The spherical aberration that each µm of z adds, as it does in a medium of another index.
    spherical_nm_per_um: float = 0.0
    # The factor on the numerical aperture, and the centre of the pupil's image on the grid.
    pupil_size: float = 1.0
    pupil_x: float = 0.0
    pupil_y: float = 0.0
    # Where the objective's axis meets the grid. A grid that was fitted to the pupils' images has
    # them at its centre, so there a decentred pupil shows as a decentred axis.
    axis_x: float = 0.0
    axis_y: float = 0.0
    # At the pupil radius r, the light is multiplied by this value to the power of r².
    edge_transmission: float = 1.0
    # The factors on the distance from the lenslets to the sensor, and on a lenslet's clear width.
    sensor_distance: float = 1.0
    lenslet_fill: float = 1.0
    # The σ of the Gaussian blur between the lenslets' image and the measured pixels.
    relay_blur_lenslets: float = 0.0
    # A point at the depth z is as far out of focus as the typed optics have it at z·depth_scale.
    depth_scale: float = 1.0

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Return the aberrations that a file stores, or raise `InputError` for a bad value."""
        for name, value in settings.items():
            if name not in BOUNDS:
                raise InputError(f"has the unknown aberration {name!r}")
            check_range(name, value, *BOUNDS[name])
        return cls(**settings)

    @property
    def symmetric(self) -> bool:
        """Whether the optics keep their rotational symmetry about the centre of the grid."""
        return self == self.symmetric_part()

    def changed(self, **values: float) -> Self:
        """Return the aberrations with these values, each held within its `BOUNDS`."""
        bounded = {k: float(min(max(v, BOUNDS[k][0]), BOUNDS[k][1])) for k, v in values.items()}
        return replace(self, **bounded)

    def scaled(self, **factors: float) -> Self:
        """Return the aberrations with the named values multiplied by these factors."""
        return self.changed(**{name: getattr(self, name) * by for name, by in factors.items()})

    def pupil_fill(self, optics: Optics) -> float:
        """Return the diameter of the real pupil's image under a lenslet, in lenslet pitches."""
        return optics.pupil_fill * self.pupil_size * self.sensor_distance

    def symmetric_part(self) -> Self:
        """Return the aberrations without those that break the rotational symmetry."""
        return replace(self, **dict.fromkeys(_ASYMMETRIC, 0.0))

    @property
    def wavefront_rms_nm(self) -> float:
        """The rms path difference of all the Zernike terms together."""
        return float(sum(getattr(self, name) ** 2 for name in ZERNIKE_ORDERS) ** 0.5)


IDEAL = Aberrations()
NAMES = tuple(field.name for field in fields(Aberrations))


def is_as_typed(pupil: Aberrations) -> bool:
    """Return whether a fitted pupil has the width that the typed optics give."""
    return _AS_TYPED[0] <= pupil.pupil_size <= _AS_TYPED[1]


def is_usual(pupil: Aberrations) -> bool:
    """Return whether a real objective with the typed optics could have this fitted pupil."""
    vignetted = _LEAST_USUAL_SIZE <= pupil.pupil_size < 1 and pupil.edge_transmission < _DIM_EDGE
    return vignetted or is_as_typed(pupil)
