"""Making a scope from optics and a white frame, an ordinary frame or another tool's file."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PureWindowsPath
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
from lfcore.optics.parameters import Optics

from .optics_file import optics_from_settings, read_optics
from .other_tools import NapariCalibration, parse_lfdisplay, parse_napari_metadata, read_lfc
from .scope import Scope
from .sensor import MOST_SATURATED_IN_WHITE, saturated_pixels

FrameLike = Frame | str | Path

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
) -> Scope:
    """Calibrate a microscope from exactly one of:

    - `white`, a frame of an evenly bright field;
    - `sample`, an ordinary frame;
    - `rectified`, the exact number of pixels per lenslet of frames that are already rectified;
    - `imported`, an LFDisplay grid, or napari-LF's .lfc or metadata.txt.

    `dark`, a frame without light, goes with any of them. Frames are files or arrays. So does
    `psf`, a Prevedel or VCD-Net .mat file, whose depths replace those of the optics.
    """
    if sum(given is not None for given in (white, sample, rectified, imported)) != 1:
        raise InputError("give exactly one of white, sample, rectified and imported")
    if not isinstance(optics, Optics):
        optics = (
            optics_from_settings(optics) if isinstance(optics, Mapping) else read_optics(optics)
        )
    if white is not None:
        scope = _fit(optics, white, dark, white=True)
    elif sample is not None:
        scope = _fit(optics, sample, dark, white=False)
    elif rectified is not None:
        scope = _assemble(optics, Scope.rectified(optics, rectified).grid, dark)
    else:
        with prefix_errors(imported):
            scope = _import(optics, Path(imported or ""), dark)
    return scope if psf is None else with_psf(scope, Path(psf))


def with_psf(scope: Scope, path: Path) -> Scope:
    """From a Prevedel or VCD-Net file, whose depths replace the scope's."""
    from .psf_file import read_psf  # Its readers take a quarter of a second to load.

    given, optics = read_psf(path, scope.optics)
    return replace(scope, optics=optics, psf=given)


def _fit(optics: Optics, source: FrameLike, dark: FrameLike | None, *, white: bool) -> Scope:
    image = _load(source)
    if white and (share := _clipped_share(image, optics)) > MOST_SATURATED_IN_WHITE:
        words = "%s: %.0f%% of it is saturated, and corrects no vignetting; expose it for less time"
        _log.warning(words, _name(source), 100 * share)
    dark_frame = _load_dark(dark, image.shape)
    if dark_frame is not None:
        image = image - dark_frame
    elif optics.dark_level:
        image = image - np.float32(optics.dark_level)
    with prefix_errors(_name(source)):
        fit = fit_grid(image, optics.pitch_px, white=white)
    return Scope(optics, fit.grid, image.shape, dark_frame, image if white else None, fit.error_px)


def _clipped_share(mean: NDArray[np.float32], optics: Optics) -> float:
    """The mean of a camera's frames no longer has their type, which tells its full scale."""
    counts = np.nan_to_num(mean).clip(0, 2**31)
    whole = counts.astype(np.min_scalar_type(int(counts.max())))
    return float(saturated_pixels(whole, optics.saturation_level).mean())


def _assemble(optics: Optics, grid: LensletGrid, dark: FrameLike | None) -> Scope:
    dark_frame = _load_dark(dark, None)
    return Scope(optics, grid, None if dark_frame is None else dark_frame.shape, dark_frame)


def _import(optics: Optics, path: Path, dark: FrameLike | None) -> Scope:
    if lfc := read_lfc(path):
        scope = _from_lfc(optics, lfc, dark)
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError("is an image, not a calibration; give it as the white frame or the sample")
    elif (steps := parse_lfdisplay(content := read_small_file(path))) is not None:
        scope = _assemble(optics, LensletGrid.regular(*steps), dark)
    elif (napari := parse_napari_metadata(content)) is not None:
        # It names its frames, which lie beside it, and holds no grid.
        white, own_dark = (
            path.parent / PureWindowsPath(str(napari[key])).name if napari.get(key) else None
            for key in ("radiometry_frame_file", "dark_frame_file")
        )
        if white is None:
            raise InputError("names no radiometry frame to fit the grid to")
        return _fit(optics, white, own_dark if dark is None else dark, white=True)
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


def _from_lfc(optics: Optics, lfc: NapariCalibration, dark: FrameLike | None) -> Scope:
    # napari-LF's terms are 1, x, y, x², xy, y², x³, x²y, xy², y³, and it puts the centres of both
    # lenslets and pixels at halves.
    coefficients = np.zeros((4, 4, 2))
    coefficients[[0, 1, 0, 2, 1, 0, 3, 2, 1, 0], [0, 0, 1, 0, 1, 2, 0, 1, 2, 3]] = lfc.warp.T
    coefficients[0, 0] -= 0.5
    half = np.polynomial.Polynomial([0.5, 1])
    shift = np.array([np.pad((half**n).coef, (0, 3 - n)) for n in range(4)])
    grid = LensletGrid(np.einsum("ijc,ik,jl->klc", coefficients, shift, shift))
    scope = _assemble(optics, grid, lfc.dark if dark is None else dark)
    if lfc.white is None or scope.frame_shape is None:
        return scope
    y, x = np.indices(scope.frame_shape, sparse=True)
    at = (np.moveaxis(grid.to_lenslets(x, y), -1, 0)[::-1] + 0.5) * lfc.pixels - 0.5
    white = ndimage.map_coordinates(lfc.white, at, order=1)
    return Scope(optics, grid, scope.frame_shape, scope.dark, white)


def _load(source: FrameLike) -> NDArray[np.float32]:
    if isinstance(source, str | Path):
        return read_mean_frame(source)
    return check_frame(np.asarray(source)).astype(np.float32)


def _load_dark(
    source: FrameLike | None, shape: tuple[int, ...] | None
) -> NDArray[np.float32] | None:
    if source is None:
        return None
    dark = _load(source)
    with prefix_errors(_name(source)):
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
    """A camera's own pattern is small beside its offset, or differs from pixel to pixel."""
    low, middle, high = np.percentile(dark[::3, ::3], (5, 50, 95))
    if high - low <= max(0.8 * middle, 4):
        return False
    # For noise alone, the squared step to a neighbour is twice the variance.
    steps = (np.square(np.diff(dark, axis=axis)).mean() for axis in (0, 1))
    return bool(max(steps) < dark.var())


def _name(source: FrameLike) -> object:
    return source if isinstance(source, str | Path) else "the given array"
