"""What a set of optics can be expected to resolve, from closed formulas."""

from dataclasses import dataclass
from typing import Self

from .parameters import Optics

# The f-numbers count as matched while the pupil's image spans this share of a lenslet.
_MIN_MATCHED_FILL, _MAX_MATCHED_FILL = 0.8, 1.1
# By the Sparrow criterion, two points are resolved when they are 0.47·λ/NA apart.
_SPARROW = 0.47


@dataclass(frozen=True)
class Resolution:
    """The resolution that a microscope can reach, in µm in the sample.

    The three lateral figures are the period of the finest grating that shows.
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
        """Estimate the resolution of these optics over their range of depths."""
        pitch_um, wavelength_um = optics.view_pixel_um, optics.wavelength_um
        aperture, index = optics.numerical_aperture, optics.medium_index
        best_um = max(_SPARROW * pitch_um, wavelength_um / (2 * aperture))
        farthest_um = max(abs(optics.z_min_um), abs(optics.z_max_um))
        spots_per_lenslet = pitch_um * aperture / (_SPARROW * wavelength_um)
        return cls(
            native_um=2 * pitch_um,
            best_um=best_um,
            edge_um=max(best_um, 2 * _SPARROW * wavelength_um * farthest_um / (index * pitch_um)),
            axial_um=(2 + spots_per_lenslet) * wavelength_um * index / (2 * aperture**2),
        )


def field_of_view_um(optics: Optics, frame_shape: tuple[int, ...]) -> tuple[float, float]:
    """Return the (width, height) in the sample of a frame of (height, width) pixels."""
    scale = optics.pixel_size_um / optics.magnification
    return frame_shape[1] * scale, frame_shape[0] * scale


def f_number_mismatch(optics: Optics, pupil_size: float = 1) -> str:
    """Return advice if the objective's and the lenslets' f-numbers do not match, and else "".

    `pupil_size` is the measured width of the pupil over the typed one.
    """
    fill = optics.pupil_fill * pupil_size
    objective = optics.magnification / (2 * optics.numerical_aperture * pupil_size)
    lenslets = optics.sensor_gap_um / optics.lenslet_pitch_um
    both = f"The objective works at f/{objective:.3g} and the lenslets at f/{lenslets:.3g}."
    if fill > _MAX_MATCHED_FILL:
        return (
            f"{both} Neighbouring pupils overlap on the sensor, which blurs depth. Stop the "
            "objective down, or use lenslets of a shorter focal length."
        )
    if fill < _MIN_MATCHED_FILL:
        return (
            f"{both} Each pupil spans only {fill:.0%} of its lenslet, so pixels go "
            "unused. Lenslets of a longer focal length would give more views."
        )
    return ""
