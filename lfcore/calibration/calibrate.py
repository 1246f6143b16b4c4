"""Making a scope from optics and a white frame, an ordinary frame, a PSF or another tool's file."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.frames.series import FrameFile, read_mean_frame
from lfcore.io.images import IMAGE_SUFFIXES, Frame, check_frame, size_text
from lfcore.io.settings import read_small_file
from lfcore.lenslets.fit import PITCH_TOLERANCE, fit_grid
from lfcore.lenslets.grid import MAX_PIXELS_PER_LENSLET, LensletGrid
from lfcore.optics.aberrations import IDEAL, is_usual
from lfcore.optics.parameters import MAX_VIEWS, MIN_VIEWS, AnyOptics, FourierOptics, Optics

from .fourier.calibrate import CalibrationFrame, fourier_scope
from .fourier.field_stops import find_stops
from .optics_file import FOURIER_HINT, optics_from_settings, read_optics
from .other_tools import (
    NapariCalibration,
    napari_frame_path,
    parse_lfdisplay,
    parse_napari_metadata,
    read_lfc,
)
from .scope import LensletScope, Scope
from .sensor import MOST_SATURATED_IN_WHITE, saturated_share

FrameLike = Frame | str | Path
OpticsLike = AnyOptics | Mapping[str, Any] | str | Path

# A dark frame shows no light if the range of its middle 90% is within this share of its median,
# or within so many counts: a camera's own pattern is small beside its offset.
_MAX_DARK_SPREAD, _MAX_DARK_SPREAD_COUNTS = 0.8, 4
# A frame or a field that is under so many lenslets wide holds no grid of them.
_FEW_LENSLETS = 5

_FOR_A_BEAD_STACK = "For a Fourier microscope's bead stack, add geometry: fourier to the optics"

_log = logging.getLogger(__name__)


def calibrate(
    optics: OpticsLike,
    *,
    white: FrameLike | None = None,
    dark: FrameLike | None = None,
    sample: FrameLike | None = None,
    rectified: int | None = None,
    imported: str | Path | None = None,
    psf: FrameLike | None = None,
) -> Scope:
    """Calibrate a microscope, and return its scope.

    Frames are files or (height, width) arrays, and `optics` may be a file or a dictionary of its
    keys. `dark` is a frame without light. A grid of lenslets comes from exactly one of:

    - `white`, a frame of an evenly bright field;
    - `sample`, an ordinary frame;
    - `rectified`, the exact number of pixels per lenslet of frames that are already rectified;
    - `imported`, an LFDisplay grid, or napari-LF's .lfc or metadata.txt.

    `psf` is then a Prevedel or VCD-Net .mat file, whose depths replace those of the optics. The
    pupil is fitted to a white frame, whether given or imported. `white_report` compares what that
    frame shows with the typed optics.

    A Fourier microscope needs `white`, `sample` or `psf`, which is a bead's stack with a page for
    each depth. A frame that is given with the stack shows the field stop. With `cut_views`, an
    array may be (views, height, width). What had to be assumed is logged as warnings, and
    `views_report` tells what was found.
    """
    scope, notes = calibrate_with_notes(
        optics,
        white=white,
        dark=dark,
        sample=sample,
        rectified=rectified,
        imported=imported,
        psf=psf,
    )
    for note in notes:
        _log.warning("%s", note)
    return scope


def calibrate_with_notes(
    optics: OpticsLike,
    *,
    white: FrameLike | None = None,
    dark: FrameLike | None = None,
    sample: FrameLike | None = None,
    rectified: int | None = None,
    imported: str | Path | None = None,
    psf: FrameLike | None = None,
) -> tuple[Scope, list[str]]:
    """Do as `calibrate` does, but return a Fourier microscope's notes in place of logging them."""
    if not isinstance(optics, Optics | FourierOptics):
        optics = (
            optics_from_settings(optics) if isinstance(optics, Mapping) else read_optics(optics)
        )
    if isinstance(optics, FourierOptics):
        if rectified is not None or imported is not None:
            raise InputError(
                f"{'imported' if rectified is None else 'rectified'} is for lenslets in the image "
                "plane; with geometry: fourier, give psf, white or sample"
            )
        return _calibrate_fourier(optics, white, sample, dark, psf)
    if psf is not None and (not isinstance(psf, str | Path) or _is_image(psf)):
        raise InputError(f"{_source_name(psf)}: is no .mat file of a PSF. {_FOR_A_BEAD_STACK}")
    if (count := sum(given is not None for given in (white, sample, rectified, imported))) != 1:
        hint = f". {_FOR_A_BEAD_STACK}" if psf and not count else ""
        raise InputError(f"give exactly one of white, sample, rectified and imported{hint}")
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
        return with_psf(scope, Path(psf)), []
    return scope if scope.white is None else _fit_pupil(scope), []


def _calibrate_fourier(
    optics: FourierOptics,
    white: FrameLike | None,
    sample: FrameLike | None,
    dark: FrameLike | None,
    psf: FrameLike | None,
) -> tuple[Scope, list[str]]:
    """Load a Fourier microscope's frames and stack, and return its scope with the notes."""
    if white is not None and sample is not None:
        raise InputError("give either white or sample, and not both")
    source, frame, stack = sample if white is None else white, None, None
    if psf is None:
        if source is None:
            raise InputError("give psf, which is a bead's stack, or else white or sample")
        optics.check_computable()
    if source is not None:
        frame = CalibrationFrame(_load_frame(source, optics), white is not None)
    dark_frame = load_dark(dark, frame.counts.shape if frame else None, optics)
    if psf is not None:
        from .fourier.bead_stack import measure_psf  # Its readers are slow to load.

        stack = measure_psf(psf, optics, dark_frame)
        optics = stack.optics
    with prefix_errors(_source_name(psf if source is None else source)):
        try:
            return fourier_scope(optics, frame, dark_frame, stack)
        except InputError as error:
            if source is None or optics.cut_views or not (hint := _cut_views_hint(source)):
                raise
            raise InputError(f"{error}{hint}") from error


def _cut_views_hint(source: FrameLike) -> str:
    """Return advice to give `cut_views` if the source's pages could be views, and else ""."""
    if isinstance(source, str | Path):
        with FrameFile(source, colour=True) as frames:
            pages = len(frames)
    else:
        pages = len(source) if np.ndim(source) == 3 else 1
    if not MIN_VIEWS <= pages <= MAX_VIEWS:
        return ""
    return f". If each of its {pages} pages is one view, add cut_views: {pages} to the optics"


def _is_image(path: str | Path) -> bool:
    return Path(path).suffix.lower() in IMAGE_SUFFIXES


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
    if (
        white
        and (share := saturated_share(image, optics.saturation_level)) > MOST_SATURATED_IN_WHITE
    ):
        _log.warning(
            "%s: %.0f%% of it is saturated, which hides the pupil and the vignetting; expose it "
            "for less time",
            _source_name(source),
            100 * share,
        )
    dark_frame = load_dark(dark, image.shape)
    if dark_frame is not None:
        image = image - dark_frame
    elif optics.dark_level:
        image = image - np.float32(optics.dark_level)
    with prefix_errors(_source_name(source)):
        try:
            fit = fit_grid(image, optics.pitch_px, white=white)
        except InputError as error:
            if not _shows_views(image, optics.pitch_px):
                raise
            raise InputError(f"{error} {FOURIER_HINT}") from error
    return LensletScope(
        optics,
        fit.grid,
        frame_shape=image.shape,
        dark=dark_frame,
        white=image if white else None,
        grid_error_px=fit.error_px,
    )


def _shows_views(image: NDArray[np.float32], pitch_px: float) -> bool:
    """Return whether a frame has a Fourier microscope's few large fields."""
    if min(image.shape) < _FEW_LENSLETS * pitch_px:
        return pitch_px > MAX_PIXELS_PER_LENSLET
    try:
        stops = find_stops(np.nan_to_num(image), pitch_px)
    except InputError:
        return False
    return stops is not None and stops.size_px.min() > _FEW_LENSLETS * pitch_px


def _scope_with_grid(optics: Optics, grid: LensletGrid, dark: FrameLike | None) -> LensletScope:
    """Return a scope for a known grid. A dark frame fixes the size of its frames."""
    dark_frame = load_dark(dark, None)
    shape = None if dark_frame is None else dark_frame.shape
    return LensletScope(optics, grid, frame_shape=shape, dark=dark_frame)


def _import_scope(optics: Optics, path: Path, dark: FrameLike | None) -> LensletScope:
    """Return a scope from another tool's calibration file, whose pitch must fit the optics."""
    if lfc := read_lfc(path):
        scope = _scope_from_lfc(optics, lfc, dark)
    elif _is_image(path):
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


def _load_frame(source: FrameLike, optics: AnyOptics | None = None) -> NDArray[np.float32]:
    """Return a (height, width) frame. Fourier `optics` may have it in colour, or cut into views."""
    is_fourier, views = isinstance(optics, FourierOptics), getattr(optics, "cut_views", None)
    if isinstance(source, str | Path):
        return read_mean_frame(source, views, colour=is_fourier)
    frame = np.asarray(source)
    if frame.ndim == 3 and len(frame) == views:
        frame = frame.reshape(-1, frame.shape[2])
    elif is_fourier and not views and (hint := _cut_views_hint(frame)):
        raise InputError(f"a frame must be a 2D array, not {frame.shape}{hint}")
    if len(check_frame(frame)) % (views or 1):
        raise InputError(f"a frame of {size_text(frame.shape)} is not {views} views high")
    return frame.astype(np.float32)


def load_dark(
    source: FrameLike | None, shape: tuple[int, ...] | None, optics: AnyOptics | None = None
) -> NDArray[np.float32] | None:
    """Load a dark frame, if one is given, and refuse it if it has another shape or shows light."""
    if source is None:
        return None
    dark = _load_frame(source, optics)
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


def _source_name(source: FrameLike | None) -> object:
    return source if isinstance(source, str | Path) else "the given array"
