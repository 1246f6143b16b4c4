"""The scope, which is a calibrated microscope, and how it is stored in a file or a recording."""

import math
import tempfile
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.arrays import ArrayFormat, NamedArrays
from lfcore.io.atomic import atomic_write
from lfcore.io.damage import header_values, reading
from lfcore.io.images import IMAGE_SUFFIXES, check_frame_size, size_text
from lfcore.io.output_checks import check_output
from lfcore.io.recordings import stored_scope
from lfcore.io.tiff_pages import is_tiff
from lfcore.lenslets.grid import LensletGrid, LensletLayout, check_grid
from lfcore.optics.aberrations import IDEAL, Aberrations
from lfcore.optics.given_psf import GivenPsf
from lfcore.optics.lenslet_pupils import LensletPupils
from lfcore.optics.parameters import AnyOptics, FourierOptics, Optics
from lfcore.optics.views import Rows, ViewPsf, Views, view_slopes

from .optics_file import optics_from_settings
from .sensor import SensorRegion

# Version 2 adds a lenslet scope's aberrations and a PSF with no symmetry, and version 3 the Fourier
# scope. A scope is written in the lowest version that holds it, so it keeps the bytes by whose
# checksum unfinished jobs know it.
_FORMAT = ArrayFormat("scope", 3)
# These describe the camera or its files, and leave the PSF as it is.
_NOT_OPTICAL = "pixel_size_um", "dark_level", "saturation_level", "cut_views"


@dataclass(frozen=True, eq=False)
class Scope(ABC):
    """A calibrated microscope: all that reconstruction needs to know of it.

    Each kind of microscope has a subclass. They all have these:

    - `frame_shape` is the (height, width) of its frames, or None if they may have any size.
    - `dark` and `white` are frames of that shape, in counts. `white` has `dark` taken off already.
    - `psf` takes the place of the computed PSF.
    - `name` is for messages, and is not saved.
    - `region` is the part of the sensor that the frames show, if a camera reported it.
    """

    optics: AnyOptics
    _: KW_ONLY
    frame_shape: tuple[int, int] | None = None
    dark: NDArray[np.float32] | None = None
    white: NDArray[np.float32] | None = None
    psf: GivenPsf | ViewPsf | None = None
    name: str = "the given scope"
    region: SensorRegion | None = None

    def __post_init__(self) -> None:
        for name, frame in (("dark", self.dark), ("white", self.white)):
            if frame is not None and frame.shape != self.frame_shape:
                raise InputError(f"the {name} frame does not have the scope's frame size")
            if frame is not None and not np.isfinite(frame).all():
                raise InputError(f"the {name} frame holds NaN or infinite values")
        if self.psf is not None and len(self.psf.planes) != self.optics.planes:
            raise InputError("the PSF does not have the planes that the optics give")

    @abstractmethod
    def view_shape(self, frame_shape: tuple[int, int]) -> tuple[int, int]:
        """Return the (rows, columns) of view pixels in each view of a (height, width) frame.

        A frame size that the scope was not calibrated for is an `InputError`.
        """

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Return where the lenslets' images lie on a frame, as lists of (x, y) in pixels."""

    @abstractmethod
    def moved(self, scale: float, offset_px: NDArray[np.float64]) -> Self:
        """Return the scope with each place p on its frames at scale·p + (x, y) `offset_px`.

        Its frames' size, its dark and white frames and its optics are left to the caller.
        """

    @property
    def cut_views(self) -> int | None:
        """The number of pictures that are one frame, if each view is saved as a picture."""
        return getattr(self.optics, "cut_views", None)

    @property
    def takes_colour(self) -> bool:
        """Whether a colour camera's frames serve. Under a grid, its mosaic mixes the views."""
        return isinstance(self.optics, FourierOptics)

    @property
    def psf_traits(self) -> dict[str, Any]:
        """The values that determine the PSF, by name, apart from what was fitted.

        They key the cache, and model files store them, so the names must not change.
        """
        traits = {
            key: float(value) if type(value) is int else value
            for key, value in asdict(self.optics).items()
            if key not in _NOT_OPTICAL and not isinstance(value, tuple)
        }
        source = "computed" if self.psf is None else f"file {self.psf.checksum}"
        return traits | self._sampling_traits() | {"the PSF": source}

    def provenance(self) -> dict[str, Any]:
        """Return the name, optics and calibration, as a file of volumes records them."""
        optics = asdict(self.optics)
        return {"name": self.name, "optics": optics, **self._fitted(), **self.summary()}

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the scope's file atomically. An existing file is replaced only with `overwrite`."""
        check_scope_name(Path(path))
        check_output(Path(path), (), overwrite=overwrite, finished=True)
        with atomic_write(Path(path)) as partial:
            partial.write_bytes(self.encode())

    @abstractmethod
    def encode(self) -> bytes:
        """Return the bytes of the scope's file."""

    @staticmethod
    def load(path: str | Path) -> "Scope":
        """Read a scope's file. A missing, damaged or newer one raises `InputError`."""
        with _FORMAT.open(Path(path)) as (arrays, settings):
            with header_values():
                shape, optics_settings = settings["frame_shape"], dict(settings["optics"])
                shared = {
                    "frame_shape": shape and (int(shape[0]), int(shape[1])),
                    "dark": arrays.get("dark"),
                    "white": arrays.get("white"),
                    "name": Path(path).name,
                    "region": SensorRegion(**r) if (r := settings.get("region")) else None,
                }
            optics = optics_from_settings(optics_settings)
            if isinstance(optics, FourierOptics):
                return _load_fourier(optics, arrays, settings, shared)
            return _load_lenslet(optics, arrays, settings, shared)

    @abstractmethod
    def _sampling_traits(self) -> dict[str, Any]:
        """Return the `psf_traits` that tell how the camera samples the light field."""

    @abstractmethod
    def _fitted(self) -> dict[str, Any]:
        """Return the fitted departures from the typed optics, for `provenance`."""

    def _check_frame_shape(self, frame_shape: tuple[int, int]) -> None:
        if self.frame_shape not in (None, frame_shape):
            raise InputError(
                f"the frame has {size_text(frame_shape)}, but the scope was calibrated for "
                f"{size_text(self.frame_shape or ())}; calibrate with the same sensor region "
                "and binning"
            )

    def _encode(self, version: int, arrays: NamedArrays, settings: dict[str, Any]) -> bytes:
        """Return a file's bytes, with what every scope has ahead of a subclass's `settings`."""
        frames = {"dark": self.dark, "white": self.white}
        return replace(_FORMAT, version=version).encode(
            arrays | {name: frame for name, frame in frames.items() if frame is not None},
            {"optics": asdict(self.optics), "frame_shape": self.frame_shape, **settings},
        )


@dataclass(frozen=True, eq=False)
class LensletScope(Scope):
    """The scope of a microscope with a square grid of lenslets in its image plane.

    `grid` places the lenslets on the sensor. Where it was fitted, `grid_error_px` is the scatter of
    the measured centres about it. `aberrations` are the fitted departures from the `optics`, which
    stay as they were typed.
    """

    optics: Optics
    grid: LensletGrid
    _: KW_ONLY
    psf: GivenPsf | None = None
    grid_error_px: float | None = None
    aberrations: Aberrations = IDEAL

    def __post_init__(self) -> None:
        check_grid(self.grid)
        super().__post_init__()
        if self.psf is not None and self.aberrations != IDEAL:
            raise InputError("a PSF from a file cannot have fitted aberrations as well")

    @classmethod
    def rectified(cls, optics: Optics, pixels: int) -> Self:
        """Return a scope for frames with exactly this many pixels per lenslet, from (0, 0) on."""
        centre = (pixels - 1) / 2
        return cls(optics, LensletGrid.regular((centre, centre), (pixels, 0), (0, pixels)))

    @property
    def pixels(self) -> int:
        """The number of pixels across a lenslet, once a frame is resampled."""
        return round(self.grid.pitch_px)

    def layout(self, frame_shape: tuple[int, int]) -> LensletLayout:
        """Return the block of lenslets in a (height, width) frame, refusing one of a wrong size."""
        self._check_frame_shape(frame_shape)
        return LensletLayout.of(self.grid, frame_shape)

    def view_shape(self, frame_shape: tuple[int, int]) -> tuple[int, int]:
        """Return the (rows, columns) of lenslets in a (height, width) frame."""
        return self.layout(frame_shape).lenslets

    def summary(self) -> dict[str, Any]:
        """Return the mean steps (dx, dy) to the next lenslets, and one centre (x, y), in pixels."""
        centre, (right, down) = self.grid.coefficients[0, 0], self.grid.steps_px
        if self.frame_shape:
            right, down = self.layout(self.frame_shape).steps_px()
        return {"right_px": right.tolist(), "down_px": down.tolist(), "centre_px": centre.tolist()}

    def moved(self, scale: float, offset_px: NDArray[np.float64]) -> Self:
        """Return the scope with its grid scaled and then shifted on the frames."""
        coefficients = self.grid.coefficients * scale
        coefficients[0, 0] += offset_px
        error_px = self.grid_error_px and self.grid_error_px * scale
        return replace(self, grid=LensletGrid(coefficients), grid_error_px=error_px)

    def encode(self) -> bytes:
        """Return the bytes of the scope's file."""
        arrays: NamedArrays = {"grid": self.grid.coefficients}
        settings: dict[str, Any] = {
            "grid_error_px": self.grid_error_px,
            "region": self.region and asdict(self.region),
        }
        if self.psf is not None:
            arrays |= _named_planes(self.psf)
            settings["psf_pixels"] = self.psf.pixels
        if self.aberrations != IDEAL:
            settings["aberrations"] = {k: float(v) for k, v in asdict(self.aberrations).items()}
        plain = self.aberrations == IDEAL and (self.psf is None or self.psf.symmetric)
        return self._encode(1 if plain else 2, arrays, settings)

    def _sampling_traits(self) -> dict[str, Any]:
        return {"pixels per lenslet": self.pixels}

    def _fitted(self) -> dict[str, Any]:
        return {} if self.aberrations == IDEAL else {"aberrations": asdict(self.aberrations)}


@dataclass(frozen=True, eq=False)
class FourierScope(Scope):
    """The scope of a microscope with its lenslets in the pupil plane, which gives the `views`.

    Its frames have one size. If the optics have `cut_views`, a frame is that many pictures, one
    below the other.
    """

    optics: FourierOptics
    views: Views
    _: KW_ONLY
    frame_shape: tuple[int, int]
    psf: ViewPsf | None = None

    def __post_init__(self) -> None:
        check_frame_size(self.frame_shape)
        super().__post_init__()
        if self.psf is None:
            _ = self.pupils  # They refuse optics that give no PSF.
        elif self.psf.corners_um.shape[1] != len(self.views):
            raise InputError("the PSF does not have the scope's views")

    @cached_property
    def pupils(self) -> LensletPupils:
        """The lenslets' parts of the objective's pupil, for a scope whose PSF is computed."""
        return LensletPupils.of(self.optics, self.views)

    @property
    def psf_slopes(self) -> Rows:
        """The (V, 2) µm by which the PSF moves each view for a µm of z, without fitted tilts."""
        if self.psf is None:
            return self.pupils.slopes
        return view_slopes(self.psf.centroids_um, self.optics.depths_um)

    def view_shape(self, frame_shape: tuple[int, int]) -> tuple[int, int]:
        """Return the (rows, columns) of view pixels that span the views' field."""
        self._check_frame_shape(frame_shape)
        rows, columns = (
            math.ceil(um / self.optics.view_pixel_um - 1e-6) for um in self.views.field_um
        )
        return rows, columns

    def summary(self) -> dict[str, Any]:
        """Return the (x, y) centre of each view, and the (width, height) of their field."""
        field_px = np.divide(self.views.field_um[::-1], self.optics.sample_pixel_um)
        return {"centres_px": self.views.centres_px.tolist(), "field_px": field_px.tolist()}

    def moved(self, scale: float, offset_px: NDArray[np.float64]) -> Self:
        """Return the scope with its views' centres scaled and then shifted on the frames."""
        centres_px = self.views.centres_px * scale + offset_px
        return replace(self, views=replace(self.views, centres_px=centres_px))

    def encode(self) -> bytes:
        """Return the bytes of the scope's file."""
        arrays = self.views.arrays()
        settings: dict[str, Any] = {
            "region": self.region and asdict(self.region),
            "field_um": [float(um) for um in self.views.field_um],
            "stop": self.views.stop,
        }
        if self.psf is not None:
            arrays |= _named_planes(self.psf) | {"psf corners": self.psf.corners_um}
            settings["psf_pixel_um"] = self.psf.pixel_um
        return self._encode(3, arrays, settings)

    def _sampling_traits(self) -> dict[str, Any]:
        return {"pixel_size_um": float(self.optics.pixel_size_um), "views": len(self.views)}

    def _fitted(self) -> dict[str, Any]:
        return {k: v.tolist() for k, v in self.views.arrays().items() if k != "centres_px"}


def _named_planes(psf: GivenPsf | ViewPsf) -> NamedArrays:
    return {f"psf {i}": plane for i, plane in enumerate(psf.planes)}


def _stored_planes(arrays: NamedArrays, optics: AnyOptics) -> list[NDArray[np.float32]]:
    return [arrays[f"psf {i}"] for i in range(optics.planes)]


def _load_lenslet(
    optics: Optics, arrays: NamedArrays, settings: dict[str, Any], shared: dict[str, Any]
) -> LensletScope:
    """Return the lenslet scope of a file, given the fields that are `shared` by every scope."""
    with header_values():
        psf_pixels = int(settings.get("psf_pixels") or 0)
        aberrations = Aberrations.from_settings(settings.get("aberrations", {}))
    return LensletScope(
        optics,
        LensletGrid(arrays["grid"]),
        psf=GivenPsf(psf_pixels, _stored_planes(arrays, optics)) if psf_pixels else None,
        grid_error_px=settings["grid_error_px"],
        aberrations=aberrations,
        **shared,
    )


def _load_fourier(
    optics: FourierOptics, arrays: NamedArrays, settings: dict[str, Any], shared: dict[str, Any]
) -> FourierScope:
    """Return the Fourier scope of a file, given the fields that are `shared` by every scope."""
    with header_values():
        height_um, width_um = map(float, settings["field_um"])
        views, psf = Views.from_arrays(arrays, (height_um, width_um), settings["stop"]), None
        if pixel_um := float(settings.get("psf_pixel_um") or 0):
            psf = ViewPsf(pixel_um, _stored_planes(arrays, optics), arrays["psf corners"])
        return FourierScope(optics, views, psf=psf, **shared)


def check_scope_name(path: Path) -> None:
    """Refuse to give a scope the name of an image."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{path}: a scope is no image; give it a name such as my.scope")


def as_scope(scope: Scope | str | Path) -> Scope:
    """Return a scope as it is, or load it if a path is given."""
    return scope if isinstance(scope, Scope) else Scope.load(scope)


def recorded_scope(path: Path) -> Scope | None:
    """Return the scope that is stored in a recording.

    The result is None for any other file, and for a recording that was made before calibrating.
    """
    with reading(path):
        if not is_tiff(path):
            return None
        with tifffile.TiffFile(path) as tiff:
            content = stored_scope(tiff)
        if content is None:
            return None
        # safetensors gives a file's settings only from a file.
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, "scope")).write_bytes(content)
            try:
                return replace(Scope.load(copy), name=path.name)
            except InputError as error:
                raise InputError(f"its scope {error.__cause__}") from error
