"""Building a Fourier scope from the calibration dialog's entries. It uses no Qt."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from lfcore.calibration.derived_scopes import with_planes
from lfcore.calibration.scope import FourierScope
from lfcore.common.errors import InputError
from lfcore.io.frames.series import read_mean_frame
from lfcore.optics.parameters import FourierOptics

from .scope_builder import PickedFrame, shared_region, with_frames

# A measured PSF is stored in the sample's µm, so it holds only while these keys do.
_STACK_KEYS = {"magnification", "pixel_size_um", "cut_views"}
# The views' places and fields, and all that a refinement fits, hold at any value of these keys.
_FREE_KEYS = {
    "z_min_um",
    "z_max_um",
    "z_step_um",
    "wavelength_nm",
    "dark_level",
    "saturation_level",
}
# Views that were found again are the same ones if they lie within this many pixels.
_SAME_CENTRE_PX = 0.05


def build_fourier_scope(
    optics: FourierOptics,
    kind: str,
    white: PickedFrame | None,
    dark: PickedFrame | None,
    stack: Path | FourierScope | None,
    base: FourierScope | None,
) -> tuple[FourierScope, list[str]]:
    """Return the scope for these entries, keeping what still holds of `base`, and notes on it.

    `stack` is a bead stack's file, or `base` for its measured PSF, or None for a computed PSF.
    `kind` says whether a new frame is "white" or a "sample". The views are those of `base`, unless
    there is a new stack or frame, or the optics that they depend on have changed.
    """
    region = shared_region(white, dark)
    if isinstance(stack, FourierScope):
        base = stack = _with_measured_planes(stack, optics)
    is_new = isinstance(stack, Path) or (white is not None and not white.in_scope)
    has_same_source = base is not None and (base.psf is None) == (stack is None)
    if base and has_same_source and not is_new and not _changed_view_keys(base, optics):
        return replace(with_frames(base, optics, white, dark), optics=optics), []
    if white is None and stack is None:
        raise InputError("give a white or an ordinary frame, to find the views for these optics in")
    is_white = white is not None and (white.in_scope or kind == "white")
    scope, notes = _calibrated(optics, white, is_white, dark, stack)
    scope = replace(scope, region=region)
    if base is not None and is_refined(base):
        scope = with_refined_views(scope, base) or scope
    return scope, notes


def is_refined(scope: FourierScope) -> bool:
    """Return whether a scope's views have been fitted to frames of a specimen."""
    fitted = scope.views.arrays().keys() & {"shifts_um", "tilts", "wavefronts_nm"}
    if scope.cut_views and scope.white is None and scope.psf is None:
        fitted -= {"shifts_um"}  # Calibrating from a specimen gives cut views their shifts.
    return bool(fitted)


def with_refined_views(scope: FourierScope, refined: FourierScope) -> FourierScope | None:
    """Return a scope with another's refined views in its own fields, if they hold for it."""
    if not _shares_views(scope, refined):
        return None
    own = scope.views
    views = replace(refined.views, centres_px=own.centres_px, field_um=own.field_um, stop=own.stop)
    return replace(scope, views=views)


def with_cut_views(frame: PickedFrame | None, cut_views: int | None) -> PickedFrame | None:
    """Return a picked frame as it is read for optics that have `cut_views`, or have none."""
    if frame is None or frame.in_scope or frame.cut_views == cut_views:
        return frame
    if frame.path is None:
        raise InputError(f"{frame.name} is one picture; with cut views, open a file that has all")
    pixels = read_mean_frame(frame.path, cut_views, colour=True)
    return replace(frame, pixels=pixels, cut_views=cut_views)


def _shares_views(scope: FourierScope, fitted: FourierScope) -> bool:
    """Return whether what was refined for one scope's views holds for another's too.

    It does for the same lenses and centres, and for the same PSF in the planes that both have.
    """
    own, other = scope.views.centres_px, fitted.views.centres_px
    if own.shape != other.shape or np.abs(own - other).max() > _SAME_CENTRE_PX:
        return False
    if _changed_view_keys(fitted, scope.optics) - {"field_diameter_um"}:
        return False
    if scope.psf is None or fitted.psf is None:
        return scope.psf is fitted.psf
    planes = dict(zip(fitted.optics.depths_um, fitted.psf.planes, strict=True))
    shared = zip(scope.optics.depths_um, scope.psf.planes, strict=True)
    same = [np.array_equal(plane, planes[z_um]) for z_um, plane in shared if z_um in planes]
    return bool(same) and all(same)


def _changed_view_keys(scope: FourierScope, optics: FourierOptics) -> set[str]:
    """Return the keys that a scope's views depend on, and that other optics have changed."""
    changed = {key for key, value in asdict(optics).items() if getattr(scope.optics, key) != value}
    if scope.psf is None:
        return changed - _FREE_KEYS
    return changed & {*_STACK_KEYS, "field_diameter_um"}


def _with_measured_planes(scope: FourierScope, optics: FourierOptics) -> FourierScope:
    """Return a scope with those planes of its measured PSF that the optics ask for."""
    if changed := sorted(_changed_view_keys(scope, optics) & _STACK_KEYS):
        raise InputError(
            f"the PSF of {scope.name} was measured with another {changed[0]}; open its bead stack "
            "again"
        )
    try:
        return with_planes(scope, (optics.z_min_um, optics.depths_um[-1], optics.z_step_um))
    except InputError as error:
        raise InputError(f"{error}; for others, open its bead stack again") from error


def _calibrated(
    optics: FourierOptics,
    frame: PickedFrame | None,
    is_white: bool,
    dark: PickedFrame | None,
    stack: Path | FourierScope | None,
) -> tuple[FourierScope, list[str]]:
    """Find the views anew, and return their scope with the notes on what was assumed."""
    from lfcore.calibration.calibrate import calibrate_with_notes, load_dark
    from lfcore.calibration.fourier.bead_stack import BeadStack
    from lfcore.calibration.fourier.calibrate import CalibrationFrame, fourier_scope

    counts, dark_counts = (one.pixels if one else None for one in (frame, dark))
    if isinstance(stack, FourierScope):
        assert stack.psf is not None
        measured = BeadStack(
            optics=optics,
            centres_px=stack.views.centres_px,
            psf=stack.psf,
            frame_shape=stack.frame_shape,
            notes=[],
        )
        given = None if counts is None else CalibrationFrame(counts.astype(np.float32), is_white)
        return fourier_scope(optics, given, load_dark(dark_counts, stack.frame_shape), measured)
    white, sample = (counts, None) if is_white else (None, counts)
    scope, notes = calibrate_with_notes(
        optics, white=white, sample=sample, dark=dark_counts, psf=stack
    )
    assert isinstance(scope, FourierScope)
    return scope, notes
