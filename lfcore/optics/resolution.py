"""What a set of optics can be expected to resolve, from closed formulas."""

from dataclasses import dataclass
from typing import Self

from .parameters import Optics

# The pupil's image over the lenslet, beyond which the user is told.
_MATCHED = 0.8, 1.1


@dataclass(frozen=True)
class Resolution:
    """In µm in the sample. Lateral figures are the period of the finest grating that shows.

    `native_um` holds at z = 0, where each lenslet is one sample. `best_um` holds a little to
    either side, where the views sample between one another, and `edge_um` at the far end of the
    z range, where diffraction at one lenslet's share of the pupil sets it. `axial_um` is the
    depth of field of a refocused plane.
    """

    native_um: float
    best_um: float
    edge_um: float
    axial_um: float

    @classmethod
    def of(cls, optics: Optics) -> Self:
        pitch, wave, aperture = (
            optics.sample_pitch_um,
            optics.wavelength_um,
            optics.numerical_aperture,
        )
        best = max(0.47 * pitch, wave / (2 * aperture))
        far = max(abs(optics.z_min_um), abs(optics.z_max_um))
        spots = pitch * aperture / (0.47 * wave)
        return cls(
            2 * pitch,
            best,
            max(best, 0.94 * wave * far / (optics.medium_index * pitch)),
            (2 + spots) * wave * optics.medium_index / (2 * aperture**2),
        )


def field_of_view_um(optics: Optics, frame_shape: tuple[int, ...]) -> tuple[float, float]:
    """The width and height that a frame shows of the sample."""
    scale = optics.pixel_size_um / optics.magnification
    return frame_shape[1] * scale, frame_shape[0] * scale


def f_number_mismatch(optics: Optics) -> str:
    """What follows from f-numbers that do not match, or "" if they do."""
    objective = optics.magnification / (2 * optics.numerical_aperture)
    lenslets = optics.sensor_gap_um / optics.lenslet_pitch_um
    both = f"The objective works at f/{objective:.3g} and the lenslets at f/{lenslets:.3g}."
    if optics.pupil_fill > _MATCHED[1]:
        return (
            f"{both} Neighbouring pupils overlap on the sensor, which blurs depth. Stop the "
            "objective down, or use lenslets of a shorter focal length."
        )
    if optics.pupil_fill < _MATCHED[0]:
        return (
            f"{both} Each pupil spans only {optics.pupil_fill:.0%} of its lenslet, so pixels go "
            "unused. Lenslets of a longer focal length would give more views."
        )
    return ""
