"""The optical parameters of a light-field microscope, checked for sense."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from lfcore.common.choices import VOXELS_PER_LENSLET
from lfcore.common.errors import InputError, check_choice, check_count, check_range

MAX_PLANES = 501
# The fewest and the most views of a Fourier microscope.
MIN_VIEWS, MAX_VIEWS = 2, 128
# A Fourier microscope's view pixel is a square of this many camera pixels to a side. So by default
# a voxel is as wide as a camera pixel.
BLOCK_PX = VOXELS_PER_LENSLET
# A pupil's image that is narrower or wider than this, in lenslets, points to a mistyped value.
_MIN_PUPIL_FILL, _MAX_PUPIL_FILL = 0.1, 3

# The lowest value, the highest and the unit of each field. The ranges are wide enough for any real
# instrument, and narrow enough to catch a value in the wrong unit.
_RANGES = {
    "magnification": (0.5, 300, ""),
    "numerical_aperture": (0.01, 1.8, ""),
    "medium_index": (1, 2, ""),
    "wavelength_nm": (200, 2000, "nanometres"),
    "lenslet_pitch_um": (10, 2000, "micrometres"),
    "lenslet_focal_length_um": (50, 100_000, "micrometres"),
    "pixel_size_um": (0.5, 100, "micrometres"),
    "z_min_um": (-10_000, 10_000, "micrometres"),
    "z_max_um": (-10_000, 10_000, "micrometres"),
    "z_step_um": (0.01, 1000, "micrometres"),
    "sensor_distance_um": (50, 100_000, "micrometres"),
    "lenslet_fill_factor": (0.2, 1, ""),
    "dark_level": (0, 2**32, "counts"),
    "saturation_level": (1, 2**32, "counts"),
}
# Lenslets in the pupil plane are far larger, and usually shrink the objective's image.
_FOURIER_RANGES = _RANGES | {
    "magnification": (0.05, 500, ""),
    "lenslet_pitch_um": (50, 50_000, "micrometres"),
    "lenslet_diameter_um": (50, 50_000, "micrometres"),
    "lenslet_focal_length_um": (1000, 2_000_000, "micrometres"),
    "field_diameter_um": (1, 100_000, "micrometres"),
}
# What a Fourier microscope's PSF is computed from, where none was measured.
_COMPUTED_PSF_KEYS = (
    "numerical_aperture",
    "medium_index",
    "wavelength_nm",
    "lenslet_pitch_um",
    "lenslet_focal_length_um",
)


class _SharedOptics(ABC):
    """What the parameters of every kind of microscope have: a pitch, planes and a voxel size."""

    lenslet_pitch_um: float | None
    pixel_size_um: float
    z_min_um: float
    z_max_um: float
    z_step_um: float

    @property
    @abstractmethod
    def view_pixel_um(self) -> float:
        """The width of one pixel of a view, as seen in the sample."""

    @property
    def pitch_px(self) -> float:
        """The nominal distance between lenslets in sensor pixels, or 0 if none is given."""
        return (self.lenslet_pitch_um or 0) / self.pixel_size_um

    @property
    def planes(self) -> int:
        """The number of planes from `z_min_um` up to `z_max_um`."""
        return math.floor((self.z_max_um - self.z_min_um) / self.z_step_um + 1e-6) + 1

    @property
    def depths_um(self) -> list[float]:
        """The z of each plane, in ascending order."""
        return [round(self.z_min_um + i * self.z_step_um, 9) for i in range(self.planes)]

    def voxel_size_um(self, voxels: int) -> tuple[float, float, float]:
        """Return the (z, y, x) size of a voxel, with this many of them across a view pixel."""
        lateral = self.view_pixel_um / voxels
        return self.z_step_um, lateral, lateral

    def _check_ranges(self, ranges: Mapping[str, tuple[float, float, str]]) -> None:
        if self.z_step_um < 0:
            raise InputError(
                f"z_step_um is {self.z_step_um:g}, but must be positive: the depths rise from "
                "z_min_um to z_max_um, whichever way a stage moved"
            )
        for key, (low, high, unit) in ranges.items():
            if (value := getattr(self, key, None)) is not None:
                check_range(key, value, low, high, unit and f" {unit}; is it in another unit?")

    def _check_planes(self) -> None:
        if self.z_max_um < self.z_min_um:
            raise InputError(f"z_max_um ({self.z_max_um:g}) is below z_min_um ({self.z_min_um:g})")
        if self.planes > MAX_PLANES:
            raise InputError(
                f"z_min_um, z_max_um and z_step_um give {self.planes} planes; "
                f"the limit is {MAX_PLANES}"
            )


@dataclass(frozen=True)
class Optics(_SharedOptics):
    """The parameters of a microscope with a square lenslet array in its image plane.

    The field names are the keys of an optics file, which docs/calibration.md explains. The `z_`
    fields give the planes to reconstruct: z is in the sample, 0 at the native focal plane and
    positive away from the objective. Values that no real microscope has raise `InputError`.
    """

    magnification: float
    numerical_aperture: float
    medium_index: float
    wavelength_nm: float
    lenslet_pitch_um: float
    lenslet_focal_length_um: float
    pixel_size_um: float
    z_min_um: float
    z_max_um: float
    z_step_um: float
    sensor_distance_um: float | None = None
    lenslet_shape: str = "square"
    lenslet_grid: str = "square"
    lenslet_fill_factor: float = 1.0
    dark_level: float | None = None
    saturation_level: float | None = None

    def __post_init__(self) -> None:
        self._check_ranges(_RANGES)
        _check_aperture(self.numerical_aperture, self.medium_index)
        if self.lenslet_grid.startswith("hex"):
            raise InputError(
                "hexagonal lenslet grids are not supported in the image plane, only square ones; "
                "for lenslets in the pupil plane, give geometry: fourier"
            )
        if self.lenslet_grid != "square":
            raise InputError(f"lenslet_grid is {self.lenslet_grid!r}, but must be 'square'")
        _check_shape(self.lenslet_shape)
        self._check_planes()
        if not _MIN_PUPIL_FILL <= self.pupil_fill <= _MAX_PUPIL_FILL:
            raise InputError(
                f"the objective's pupil would span {self.pupil_fill:.2g} lenslets on the sensor, "
                "and it must be near 1: check magnification, numerical_aperture, "
                "lenslet_pitch_um, lenslet_focal_length_um and sensor_distance_um"
            )

    @property
    def wavelength_um(self) -> float:
        """The emission wavelength in micrometres."""
        return self.wavelength_nm / 1000

    @property
    def view_pixel_um(self) -> float:
        """The width of one lenslet, as seen in the sample."""
        return self.lenslet_pitch_um / self.magnification

    @property
    def sensor_gap_um(self) -> float:
        """The distance from the lenslets to the sensor, which by default is their focal length."""
        return self.sensor_distance_um or self.lenslet_focal_length_um

    @property
    def pupil_fill(self) -> float:
        """The diameter of the pupil's image under a lenslet, in lenslet pitches.

        It is 2·(NA/M)·gap/pitch, which is 1 where the objective's and lenslets' f-numbers match.
        """
        slope = self.numerical_aperture / self.magnification
        return 2 * slope * self.sensor_gap_um / self.lenslet_pitch_um

    @property
    def parallax_lenslets_per_um(self) -> float:
        """The distance in lenslets that the outermost ray moves for each µm of defocus."""
        return self.ray_lenslets_per_um(self.numerical_aperture / self.medium_index)

    def ray_lenslets_per_um(self, sine: float) -> float:
        """Return the distance in lenslets that a ray of this sine moves in a µm of defocus."""
        return math.tan(math.asin(sine)) / self.view_pixel_um

    @property
    def cycles_per_lenslet(self) -> float:
        """The objective's cutoff frequency, 2·NA/λ, in cycles per lenslet."""
        return 2 * self.numerical_aperture * self.view_pixel_um / self.wavelength_um

    @property
    def lens_cycles(self) -> float:
        """The number of a lenslet's own diffraction spots that fit across it: pitch²/(λ·f)."""
        return self.lenslet_pitch_um**2 / (self.wavelength_um * self.lenslet_focal_length_um)


@dataclass(frozen=True)
class FourierOptics(_SharedOptics):
    """The parameters of a microscope with its lenslets in the pupil plane, each giving one view.

    The field names are the keys of an optics file, which docs/fourier.md explains. `magnification`
    is from the sample to the sensor. A measured PSF needs only the fields without a default, and a
    computed one those that `check_computable` asks for. In `lenslet_angles_deg`, None is a lenslet
    on the axis.
    """

    magnification: float
    pixel_size_um: float
    z_min_um: float
    z_max_um: float
    z_step_um: float
    numerical_aperture: float | None = None
    medium_index: float | None = None
    wavelength_nm: float | None = None
    lenslet_pitch_um: float | None = None
    lenslet_focal_length_um: float | None = None
    lenslet_diameter_um: float | None = None
    lenslet_shape: str = "round"
    field_diameter_um: float | None = None
    cut_views: int | None = None
    lenslet_angles_deg: tuple[float | None, ...] | None = None
    dark_level: float | None = None
    saturation_level: float | None = None
    geometry: str = "fourier"

    def __post_init__(self) -> None:
        check_choice("geometry", self.geometry, ["fourier"])
        self._check_ranges(_FOURIER_RANGES)
        if self.numerical_aperture and self.medium_index:
            _check_aperture(self.numerical_aperture, self.medium_index)
        _check_shape(self.lenslet_shape)
        self._check_planes()
        if self.cut_views is not None:
            check_count("cut_views", self.cut_views, MIN_VIEWS, MAX_VIEWS)
        if self.lenslet_angles_deg and len(self.lenslet_angles_deg) != self.cut_views:
            raise InputError("lenslet_angles_deg must have one angle for each of the cut_views")

    @property
    def sample_pixel_um(self) -> float:
        """The width of one camera pixel, as seen in the sample."""
        return self.pixel_size_um / self.magnification

    @property
    def view_pixel_um(self) -> float:
        """The width of a block of `BLOCK_PX` camera pixels, as seen in the sample."""
        return BLOCK_PX * self.sample_pixel_um

    def check_computable(self) -> None:
        """Raise `InputError` unless all the keys that a computed PSF needs are given."""
        if missing := [key for key in _COMPUTED_PSF_KEYS if getattr(self, key) is None]:
            raise InputError(
                f"without a measured PSF, the optics must also give {', '.join(missing)}"
            )


AnyOptics = Optics | FourierOptics


def _check_aperture(numerical_aperture: float, medium_index: float) -> None:
    if numerical_aperture >= medium_index:
        raise InputError(
            f"numerical_aperture ({numerical_aperture:g}) must be below medium_index "
            f"({medium_index:g}): 1 for air, 1.33 for water, 1.52 for oil"
        )


def _check_shape(lenslet_shape: str) -> None:
    if lenslet_shape not in ("square", "round"):
        raise InputError(f"lenslet_shape is {lenslet_shape!r}, but must be 'square' or 'round'")
