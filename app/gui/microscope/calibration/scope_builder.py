"""Building a lenslet scope from the calibration dialog's entries, and the frames of any scope.

It uses no Qt, and runs on a thread.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from lfcore.calibration.derived_scopes import with_grid_on_pixels
from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.calibration.sensor import SensorRegion
from lfcore.common.errors import InputError
from lfcore.io.images import Frame
from lfcore.optics.aberrations import IDEAL
from lfcore.optics.parameters import AnyOptics, Optics

_Scope = TypeVar("_Scope", LensletScope, FourierScope)


@dataclass(frozen=True, eq=False)
class PickedFrame:
    """A picked frame is a white or a dark frame, (height, width), in the camera's own counts.

    `path` is its file and `region` its part of the sensor, where those are known. `in_scope` marks
    a frame that was taken out of an existing scope. With `cut_views`, it is that many of its file's
    pages, one below the other.
    """

    name: str
    pixels: Frame
    path: Path | None = None
    region: SensorRegion | None = None
    in_scope: bool = False
    cut_views: int | None = None


def stored_frames(scope: Scope) -> tuple[PickedFrame | None, PickedFrame | None]:
    """Return the white and the dark frame that a scope was made with, or None for one it lacks."""

    def stored(kind: str, pixels: Frame) -> PickedFrame:
        return PickedFrame(f"The {kind} frame of {scope.name}", pixels, None, scope.region, True)

    offset = _camera_offset(scope.optics, scope.dark)
    return (
        None if scope.white is None else stored("white", scope.white + offset),
        None if scope.dark is None else stored("dark", scope.dark),
    )


def shared_region(white: PickedFrame | None, dark: PickedFrame | None) -> SensorRegion | None:
    """Return the part of the sensor that these frames show, if known, and refuse two of them."""
    regions = {one.region for one in (white, dark) if one and one.region}
    if len(regions) > 1:
        raise InputError("the white and the dark frame show different regions of the sensor")
    return next(iter(regions), None)


def with_frames(
    base: _Scope, optics: AnyOptics, white: PickedFrame | None, dark: PickedFrame | None
) -> _Scope:
    """Return `base` with the frames that are picked, for the camera's levels in `optics`.

    `white` is its own, or None to drop that. The caller must put in the optics themselves.
    """
    from lfcore.calibration.calibrate import load_dark

    scope = replace(base, dark=base.dark if dark else None)
    if dark is not None and not dark.in_scope:
        if dark.region and base.region and dark.region != base.region:
            raise InputError(f"the dark frame and {base.name} show different regions of the sensor")
        checked = load_dark(dark.pixels, base.frame_shape)
        shape = len(dark.pixels), dark.pixels.shape[1]
        scope = replace(scope, dark=checked, frame_shape=shape, region=base.region or dark.region)
    if white is None or base.white is None:
        return replace(scope, white=None)
    # A scope's white frame has the camera's offset taken off, and that may be another now.
    change = _camera_offset(base.optics, base.dark) - _camera_offset(optics, scope.dark)
    return replace(scope, white=base.white + change)


def build_scope(
    optics: Optics,
    kind: str,
    white: PickedFrame | None,
    dark: PickedFrame | None,
    base: LensletScope | None,
) -> LensletScope:
    """Return the scope for these optics and frames, keeping what still holds of the scope `base`.

    The grid is fitted to `white` if that frame is new, and is otherwise that of `base`. `kind` says
    what a new frame shows: "white", "sample" or "rectified". A PSF that `base` has from a file is
    kept, unless the optics that shape it have changed. Its aberrations are kept as long as
    `shares_aberrations` holds, and otherwise the white frame's pupil is all that is known of them.
    """
    from lfcore.calibration.white_fit import with_fitted_pupil

    shared_region(white, dark)
    is_new = white is not None and not white.in_scope
    if white is not None and is_new:
        scope = _fit_new_grid(optics, kind, white, dark)
    else:
        assert base is not None
        scope = _keep_grid(base, optics, white, dark)
    if base is None:
        return scope
    if base.psf is not None and replace(base, psf=None).psf_traits == scope.psf_traits:
        return replace(scope, psf=base.psf, aberrations=IDEAL)
    if base.aberrations != IDEAL and shares_aberrations(scope, base):
        return replace(scope, grid=base.grid, aberrations=base.aberrations)
    return scope if is_new else with_fitted_pupil(scope)


def shares_aberrations(scope: LensletScope, fitted: LensletScope) -> bool:
    """Return whether the aberrations that were fitted for one scope hold for another too.

    They are departures from the typed optics, measured about the centres of the grid. So they hold
    at other depths and wavelengths, and with other camera levels, but not with other lenses. A
    refinement may have moved the grid onto the pixels, so the grid must be taken along with them.
    """
    own, other = (
        OpticsFingerprint.at_any_depths(one).traits | {"wavelength_nm": None}
        for one in (scope, fitted)
    )
    grids = [with_grid_on_pixels(one).grid.coefficients for one in (scope, fitted)]
    same_grid = np.array_equal(grids[0], grids[1])
    return scope.psf is None and own == other and same_grid


def lenslet_centres(scope: LensletScope, frame_shape: tuple[int, ...]) -> Frame:
    """Return the centres of the lenslets on a frame of this shape, as (n, 2) x and y in pixels."""
    layout = scope.layout((frame_shape[0], frame_shape[1]))
    rows, columns = np.nonzero(layout.on_frame)
    return scope.grid.to_pixels(columns + layout.first[1], rows + layout.first[0])


def _fit_new_grid(
    optics: Optics, kind: str, white: PickedFrame, dark: PickedFrame | None
) -> LensletScope:
    from lfcore.calibration.calibrate import calibrate

    scope = calibrate(
        optics,
        white=white.pixels if kind == "white" else None,
        sample=white.pixels if kind == "sample" else None,
        rectified=round(optics.pitch_px) if kind == "rectified" else None,
        dark=dark.pixels if dark else None,
    )
    assert isinstance(scope, LensletScope)
    return replace(scope, region=white.region)


def _keep_grid(
    base: LensletScope, optics: Optics, white: PickedFrame | None, dark: PickedFrame | None
) -> LensletScope:
    """Return `base` with other optics or another dark frame, its own grid, and an ideal PSF."""
    from lfcore.lenslets.fit import PITCH_TOLERANCE

    if not 1 / PITCH_TOLERANCE < optics.pitch_px / base.optics.pitch_px < PITCH_TOLERANCE:
        raise InputError(
            f"these optics imply a pitch of {optics.pitch_px:.1f} px, and the grid of {base.name} "
            f"has {base.grid.pitch_px:.1f} px; give a white frame to fit a new grid to"
        )
    scope = with_frames(base, optics, white, dark)
    return replace(scope, optics=optics, psf=None, aberrations=IDEAL)


def _camera_offset(optics: AnyOptics, dark: Frame | None) -> Frame | np.float32:
    """Return the counts that the camera gives without light: the dark frame, or else one level."""
    return np.float32(optics.dark_level or 0) if dark is None else dark
