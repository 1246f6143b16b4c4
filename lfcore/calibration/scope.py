"""The scope, which is a calibrated microscope, and how it is stored in a file or a recording."""

import tempfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.arrays import ArrayFormat
from lfcore.io.atomic import atomic_write
from lfcore.io.damage import header_values, reading
from lfcore.io.images import IMAGE_SUFFIXES, size_text
from lfcore.io.output_checks import check_output
from lfcore.io.recordings import stored_scope
from lfcore.io.tiff_pages import is_tiff
from lfcore.lenslets.grid import LensletGrid, LensletLayout, check_grid
from lfcore.optics.aberrations import IDEAL, Aberrations
from lfcore.optics.given_psf import GivenPsf
from lfcore.optics.parameters import Optics

from .optics_file import optics_from_settings
from .sensor import SensorRegion

_FORMAT = ArrayFormat("scope", 2)
# These describe the camera, and leave the PSF as it is.
_NOT_OPTICAL = "pixel_size_um", "dark_level", "saturation_level"


@dataclass(frozen=True, eq=False)
class Scope:
    """A calibrated microscope: all that reconstruction needs to know of it.

    - `grid` places the lenslets on the sensor. Where it was fitted, `grid_error_px` is the scatter
      of the measured centres about it.
    - `frame_shape` is the (height, width) of its frames, or None if they may have any size.
    - `dark` and `white` are frames of that shape, in counts. `white` has `dark` taken off already.
    - `psf` takes the place of the computed PSF.
    - `name` is for messages, and is not saved.
    - `region` is the part of the sensor that the frames show, if a camera reported it.
    - `aberrations` are the fitted departures from the `optics`, which stay as they were typed.
    """

    optics: Optics
    grid: LensletGrid
    frame_shape: tuple[int, int] | None = None
    dark: NDArray[np.float32] | None = None
    white: NDArray[np.float32] | None = None
    grid_error_px: float | None = None
    psf: GivenPsf | None = None
    name: str = "the given scope"
    region: SensorRegion | None = None
    aberrations: Aberrations = IDEAL

    def __post_init__(self) -> None:
        check_grid(self.grid)
        for name, frame in (("dark", self.dark), ("white", self.white)):
            if frame is not None and frame.shape != self.frame_shape:
                raise InputError(f"the {name} frame does not have the scope's frame size")
            if frame is not None and not np.isfinite(frame).all():
                raise InputError(f"the {name} frame holds NaN or infinite values")
        if self.psf is not None and len(self.psf.planes) != self.optics.planes:
            raise InputError("the PSF does not have the planes that the optics give")
        if self.psf is not None and self.aberrations != IDEAL:
            raise InputError("a PSF from a file cannot have fitted aberrations as well")

    @property
    def pixels(self) -> int:
        """The number of pixels across a lenslet, once a frame is resampled."""
        return round(self.grid.pitch_px)

    @property
    def psf_traits(self) -> dict[str, Any]:
        """The values that determine the PSF, by name, apart from the fitted `aberrations`.

        They key the cache, and model files store them, so the names must not change.
        """
        traits = {
            key: float(value) if type(value) is int else value
            for key, value in asdict(self.optics).items()
            if key not in _NOT_OPTICAL
        }
        source = "computed" if self.psf is None else f"file {self.psf.checksum}"
        return traits | {"pixels per lenslet": self.pixels, "the PSF": source}

    @classmethod
    def rectified(cls, optics: Optics, pixels: int) -> Self:
        """Return a scope for frames with exactly this many pixels per lenslet, from (0, 0) on."""
        centre = (pixels - 1) / 2
        return cls(optics, LensletGrid.regular((centre, centre), (pixels, 0), (0, pixels)))

    def layout(self, frame_shape: tuple[int, int]) -> LensletLayout:
        """Return the block of lenslets in a (height, width) frame, refusing one of a wrong size."""
        if self.frame_shape not in (None, frame_shape):
            raise InputError(
                f"the frame has {size_text(frame_shape)}, but the scope was calibrated for "
                f"{size_text(self.frame_shape or ())}; calibrate with the same sensor region "
                "and binning"
            )
        return LensletLayout.of(self.grid, frame_shape)

    def summary(self) -> dict[str, list[float]]:
        """Return the mean steps (dx, dy) to the next lenslets, and one centre (x, y), in pixels."""
        centre, (right, down) = self.grid.coefficients[0, 0], self.grid.steps_px
        if self.frame_shape:
            right, down = self.layout(self.frame_shape).steps_px()
        return {"right_px": right.tolist(), "down_px": down.tolist(), "centre_px": centre.tolist()}

    def provenance(self) -> dict[str, Any]:
        """Return the name, optics, aberrations and grid, as a file of volumes records them."""
        fitted = {} if self.aberrations == IDEAL else {"aberrations": asdict(self.aberrations)}
        return {"name": self.name, "optics": asdict(self.optics), **fitted, **self.summary()}

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the scope's file atomically. An existing file is replaced only with `overwrite`."""
        check_scope_name(Path(path))
        check_output(Path(path), (), overwrite=overwrite, finished=True)
        with atomic_write(Path(path)) as partial:
            partial.write_bytes(self.encode())

    def encode(self) -> bytes:
        """Return the bytes of the scope's file."""
        arrays = {"grid": self.grid.coefficients, "dark": self.dark, "white": self.white}
        settings: dict[str, Any] = {
            "optics": asdict(self.optics),
            "frame_shape": self.frame_shape,
            "grid_error_px": self.grid_error_px,
            "region": self.region and asdict(self.region),
        }
        if self.psf is not None:
            arrays |= {f"psf {i}": plane for i, plane in enumerate(self.psf.planes)}
            settings["psf_pixels"] = self.psf.pixels
        # Version 2 adds the aberrations, and a PSF with no symmetry. Any other scope keeps the
        # bytes of version 1, by whose checksum unfinished jobs know it.
        plain = self.aberrations == IDEAL and (self.psf is None or self.psf.symmetric)
        file_format = replace(_FORMAT, version=1) if plain else _FORMAT
        if self.aberrations != IDEAL:
            settings["aberrations"] = {k: float(v) for k, v in asdict(self.aberrations).items()}
        return file_format.encode({k: v for k, v in arrays.items() if v is not None}, settings)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a scope's file. A missing, damaged or newer one raises `InputError`."""
        with _FORMAT.open(Path(path)) as (arrays, settings):
            with header_values():
                shape, optics_settings = settings["frame_shape"], dict(settings["optics"])
                shape = shape and (int(shape[0]), int(shape[1]))
                psf_pixels, region = int(settings.get("psf_pixels") or 0), settings.get("region")
                region = SensorRegion(**region) if region else None
                aberrations = Aberrations.from_settings(settings.get("aberrations", {}))
            optics, psf = optics_from_settings(optics_settings), None
            if psf_pixels:
                psf = GivenPsf(psf_pixels, [arrays[f"psf {i}"] for i in range(optics.planes)])
            return cls(
                optics=optics,
                grid=LensletGrid(arrays["grid"]),
                frame_shape=shape,
                dark=arrays.get("dark"),
                white=arrays.get("white"),
                grid_error_px=settings["grid_error_px"],
                psf=psf,
                name=Path(path).name,
                region=region,
                aberrations=aberrations,
            )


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
