"""Making a scope from optics and a white frame, an ordinary frame or another tool's file."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.frames.series import read_mean_frame
from lfcore.io.images import IMAGE_SUFFIXES, Frame, check_frame, size_text
from lfcore.io.settings import read_small_file
from lfcore.lenslets.fit import PITCH_TOLERANCE, fit_grid
from lfcore.lenslets.grid import LensletGrid
from lfcore.optics.aberrations import IDEAL, is_usual
from lfcore.optics.parameters import Optics

from .optics_file import optics_from_settings, read_optics
from .other_tools import (
    NapariCalibration,
    napari_frame_path,
    parse_lfdisplay,
    parse_napari_metadata,
    read_lfc,
)
from .scope import LensletScope
from .sensor import MOST_SATURATED_IN_WHITE, saturated_pixels

FrameLike = Frame | str | Path

# A dark frame shows no light if the range of its middle 90% is within this share of its median,
# or within so many counts: a camera's own pattern is small beside its offset.
_MAX_DARK_SPREAD, _MAX_DARK_SPREAD_COUNTS = 0.8, 4

_log = logging.getLogger(__name__)


def calibrate(
    optics: Optics | Mapping[str, Any] | str | Path,
    *,
    white: FrameLike | None = None,
    dark: FrameLike | None = None,
    sample: FrameLike | None = None,
    rectified: int | None = None,
    imported: str | Path | None = None,
    psf: str | Path | None = None,
) -> LensletScope:
    """Calibrate a microscope, and return its scope. The grid comes from exactly one of:

    - `white`, a frame of an evenly bright field;
    - `sample`, an ordinary frame;
    - `rectified`, the exact number of pixels per lenslet of frames that are already rectified;
    - `imported`, an LFDisplay grid, or napari-LF's .lfc or metadata.txt.

    `dark`, a frame without light, goes with any of them. So does `psf`, a Prevedel or VCD-Net .mat
    file, whose depths replace those of the optics. Frames are files or (height, width) arrays, and
    `optics` may be a file or a dictionary of its keys.

    The pupil is fitted to a white frame, whether given or imported. `white_report` compares what
    that frame shows with the typed optics.
    """
    if sum(given is not None for given in (white, sample, rectified, imported)) != 1:
        raise InputError("give exactly one of white, sample, rectified and imported")
    if not isinstance(optics, Optics):
        optics = (
            optics_from_settings(optics) if isinstance(optics, Mapping) else read_optics(optics)
        )
    if white is not None:
        scope = _fit_scope(optics, white, dark, white=True)
    elif sample is not None:
        scope = _fit_scope(optics, sample, dark, white=False)
    elif rectified is not None:
        scope = _scope_with_grid(optics, LensletScope.rectified(optics, rectified).grid, dark)
    else:
        with prefix_errors(imported):
            scope = _import_scope(optics, Path(imported or ""), dark)
    if psf is not None:
        return with_psf(scope, Path(psf))
    return scope if scope.white is None else _fit_pupil(scope)


def with_psf(scope: LensletScope, path: Path) -> LensletScope:
    """Return the scope with the PSF and the depths of a Prevedel or VCD-Net .mat file."""
    from .psf_file import read_psf  # Its readers take a quarter of a second to load.

    given, optics = read_psf(path, scope.optics)
    return replace(scope, optics=optics, psf=given, aberrations=IDEAL)


def _fit_pupil(scope: LensletScope) -> LensletScope:
    """Return the scope with its white frame's pupil, and warn if the optics cannot give that."""
    from .white_fit import with_fitted_pupil  # It loads torch, which takes seconds.

    scope = with_fitted_pupil(scope)
    if not is_usual(scope.aberrations):
        _log.warning(
            "the white frame's pupil has %.0f%% of the width that the optics give; check "
            "numerical_aperture, lenslet_focal_length_um and magnification",
            100 * scope.aberrations.pupil_size,
        )
    return scope


def _fit_scope(
    optics: Optics, source: FrameLike, dark: FrameLike | None, *, white: bool
) -> LensletScope:
    """Fit the grid to a frame. A `white` frame is also kept, as the flat field."""
    image = _load_frame(source)
    if white and (share := _saturated_share(image, optics)) > MOST_SATURATED_IN_WHITE:
        _log.warning(
            "%s: %.0f%% of it is saturated, which hides the pupil and the vignetting; expose it "
            "for less time",
            _source_name(source),
            100 * share,
        )
    dark_frame = _load_dark(dark, image.shape)
    if dark_frame is not None:
        image = image - dark_frame
    elif optics.dark_level:
        image = image - np.float32(optics.dark_level)
    with prefix_errors(_source_name(source)):
        fit = fit_grid(image, optics.pitch_px, white=white)
    return LensletScope(
        optics,
        fit.grid,
        frame_shape=image.shape,
        dark=dark_frame,
        white=image if white else None,
        grid_error_px=fit.error_px,
    )


def _saturated_share(mean: NDArray[np.float32], optics: Optics) -> float:
    """Return the share of saturated pixels in the float mean of a camera's frames.

    `saturated_pixels` tells the full scale from an integer type, so the mean is first cast to the
    smallest one that holds it.
    """
    counts = np.nan_to_num(mean).clip(0, 2**31)
    whole = counts.astype(np.min_scalar_type(int(counts.max())))
    return float(saturated_pixels(whole, optics.saturation_level).mean())


def _scope_with_grid(optics: Optics, grid: LensletGrid, dark: FrameLike | None) -> LensletScope:
    """Return a scope for a known grid. A dark frame fixes the size of its frames."""
    dark_frame = _load_dark(dark, None)
    shape = None if dark_frame is None else dark_frame.shape
    return LensletScope(optics, grid, frame_shape=shape, dark=dark_frame)


def _import_scope(optics: Optics, path: Path, dark: FrameLike | None) -> LensletScope:
    """Return a scope from another tool's calibration file, whose pitch must fit the optics."""
    if lfc := read_lfc(path):
        scope = _scope_from_lfc(optics, lfc, dark)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError("is an image, not a calibration; give it as the white frame or the sample")
    elif (grid := parse_lfdisplay(content := read_small_file(path))) is not None:
        scope = _scope_with_grid(optics, grid, dark)
    elif (napari := parse_napari_metadata(content)) is not None:
        # It holds no grid, so one is fitted to the frames that it names.
        white = napari_frame_path(path, napari, "radiometry_frame_file")
        own_dark = napari_frame_path(path, napari, "dark_frame_file") if dark is None else None
        if white is None:
            raise InputError("names no radiometry frame to fit the grid to")
        return _fit_scope(optics, white, own_dark or dark, white=True)
    else:
        raise InputError(
            "is not an LFDisplay grid, a napari-LF .lfc or a napari-LF metadata.txt. A pyolaf "
            "YAML holds no grid: give it as the optics, with its white frame"
        )
    if not 1 / PITCH_TOLERANCE < scope.grid.pitch_px / optics.pitch_px < PITCH_TOLERANCE:
        raise InputError(
            f"has a pitch of {scope.grid.pitch_px:.1f} px, but the optics imply "
            f"{optics.pitch_px:.1f} px; check lenslet_pitch_um and pixel_size_um"
        )
    return scope


def _scope_from_lfc(optics: Optics, lfc: NapariCalibration, dark: FrameLike | None) -> LensletScope:
    """Return a scope from a .lfc file, with its rectified white frame warped onto the sensor."""
    grid = lfc.grid()
    scope = _scope_with_grid(optics, grid, lfc.dark if dark is None else dark)
    if lfc.white is None or scope.frame_shape is None:
        return scope
    y, x = np.indices(scope.frame_shape, sparse=True)
    at = (np.moveaxis(grid.to_lenslets(x, y), -1, 0)[::-1] + 0.5) * lfc.pixels - 0.5
    white = ndimage.map_coordinates(lfc.white, at, order=1)
    return replace(scope, white=white)


def _load_frame(source: FrameLike) -> NDArray[np.float32]:
    if isinstance(source, str | Path):
        return read_mean_frame(source)
    return check_frame(np.asarray(source)).astype(np.float32)


def _load_dark(
    source: FrameLike | None, shape: tuple[int, ...] | None
) -> NDArray[np.float32] | None:
    """Load a dark frame, if one is given, and refuse it if it has another shape or shows light."""
    if source is None:
        return None
    dark = _load_frame(source)
    with prefix_errors(_source_name(source)):
        if shape and dark.shape != shape:
            raise InputError(
                f"the dark frame has {size_text(dark.shape)}, and the other {size_text(shape)}"
            )
        if not np.isfinite(dark).all():
            raise InputError("the dark frame holds NaN or infinite values")
        if _shows_light(dark):
            raise InputError("shows light, so it is no dark frame; are two files swapped?")
    return dark


def _shows_light(dark: NDArray[np.float32]) -> bool:
    """Return whether a supposed dark frame has structure that is both strong and smooth."""
    low, middle, high = np.percentile(dark[::3, ::3], (5, 50, 95))
    if high - low <= max(_MAX_DARK_SPREAD * middle, _MAX_DARK_SPREAD_COUNTS):
        return False
    # For noise alone, the squared step to a neighbour is twice the variance.
    steps = (np.square(np.diff(dark, axis=axis)).mean() for axis in (0, 1))
    return bool(max(steps) < dark.var())


def _source_name(source: FrameLike) -> object:
    return source if isinstance(source, str | Path) else "the given array"
