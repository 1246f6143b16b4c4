"""Fitting a scope of either kind to the calibration dialog's entries, and describing the fit."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.io.images import Frame
from lfcore.optics.parameters import AnyOptics, FourierOptics, Optics

from .fourier_builder import build_fourier_scope, is_refined, with_cut_views, with_refined_views
from .scope_builder import PickedFrame, build_scope, lenslet_centres, shares_aberrations

# A fit is called good if the measured centres lie no further than this from the grid.
_GOOD_FIT_PITCHES = 0.03
# The arms of a cross reach this share of a lenslet's pitch, or of a view's field.
_LENSLET_ARM, _VIEW_ARM = 0.2, 0.05
_CIRCLE_SIDES = 64


@dataclass(frozen=True, eq=False)
class Entries:
    """The dialog's entries are the `optics`, the frames, and the source of a measured PSF.

    `kind` says what a new `white` frame shows: "white", "sample" or "rectified". `base` is the
    scope that they began as, if that is of their geometry.
    """

    optics: AnyOptics
    kind: str
    white: PickedFrame | None
    dark: PickedFrame | None
    stack: Path | FourierScope | None
    base: Scope | None


@dataclass(frozen=True, eq=False)
class Fit:
    """A fit is a `scope`, with a `picture` to show it on, and what there is to say of it.

    `marks` are the (2n, 2) x and y of the ends of n lines on the picture, in pixels. `outcome` and
    `about_psf` are sentences, and `report` is lines, which may say that the fit `doubts_optics`.
    """

    scope: Scope
    picture: Frame | None
    marks: Frame
    outcome: str
    about_psf: str
    report: list[str]
    doubts_optics: bool = False


def fit_scope(entries: Entries, frame: Frame | None) -> Fit:
    """Build the entries' scope, to be shown on `frame` unless they have a better picture."""
    if isinstance(entries.optics, FourierOptics):
        return _fit_views(entries.optics, entries, frame)
    return _fit_grid(entries.optics, entries, frame)


def can_refine(scope: Scope) -> bool:
    """Return whether a scope has anything to refine. A grid with a PSF from a file has not."""
    return scope.psf is None or isinstance(scope, FourierScope)


def with_refinement(scope: Scope, refined: Scope) -> Scope | None:
    """Return a scope with what was refined for another, or None if that does not hold for it."""
    if isinstance(scope, LensletScope) and isinstance(refined, LensletScope):
        if shares_aberrations(scope, refined):
            return replace(scope, grid=refined.grid, aberrations=refined.aberrations)
    elif isinstance(scope, FourierScope) and isinstance(refined, FourierScope):
        return with_refined_views(scope, refined)
    return None


def _fit_grid(optics: Optics, entries: Entries, frame: Frame | None) -> Fit:
    from lfcore.calibration.white_report import white_report

    base = entries.base
    assert isinstance(base, LensletScope | None)
    scope = build_scope(optics, entries.kind, entries.white, entries.dark, base)
    centres = np.empty((0, 2)) if frame is None else lenslet_centres(scope, frame.shape)
    report = white_report(scope)
    is_doubted = report is not None and report.doubts_optics
    return Fit(
        scope,
        frame,
        _crosses(centres, _LENSLET_ARM * scope.grid.pitch_px),
        _describe_grid(scope, len(centres), is_doubted),
        _describe_grid_psf(scope, base),
        report.lines() if report else [],
        is_doubted,
    )


def _fit_views(optics: FourierOptics, entries: Entries, frame: Frame | None) -> Fit:
    from lfcore.calibration.fourier.report import views_report

    base, stack = entries.base, entries.stack
    assert isinstance(base, FourierScope | None)
    white, dark = (with_cut_views(one, optics.cut_views) for one in (entries.white, entries.dark))
    scope, notes = build_fourier_scope(optics, entries.kind, white, dark, stack, base)
    if white is not None:
        frame = white.pixels
    elif frame is None or frame.shape != scope.frame_shape or isinstance(stack, Path):
        frame = _psf_picture(scope)
    views, lines = scope.views, views_report(scope).lines()
    field_px = np.divide(views.field_um[::-1], optics.sample_pixel_um)
    crosses = _crosses(views.centres_px, _VIEW_ARM * field_px.min())
    outlines = (views.centres_px[:, None] + _outline(views.stop) * field_px / 2).reshape(-1, 2)
    # Each view has a line of its own, which is indented.
    details = [line.strip() for line in lines if line.startswith(" ")]
    return Fit(
        scope,
        frame,
        np.concatenate([crosses, outlines]),
        "".join(f"{line} " for line in lines if not line.startswith(" ")),
        _describe_views_psf(scope, base),
        [*notes, *(f"View {line}" for line in details)],
    )


def _crosses(centres_px: Frame, arm_px: float) -> Frame:
    """Return the (4n, 2) ends of the lines of a cross at each of the (n, 2) centres."""
    arms = arm_px * np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
    return np.asarray((centres_px[:, None] + arms).reshape(-1, 2))


def _outline(stop: str) -> Frame:
    """Return the (2n, 2) ends of the lines around a field that reaches from -1 to 1."""
    corners = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
    if stop == "round":
        corners = np.exp(2j * np.pi * np.arange(_CIRCLE_SIDES) / _CIRCLE_SIDES)
    ends = np.roll(corners.repeat(2), 1)
    return np.stack([ends.real, ends.imag], 1)


def _psf_picture(scope: FourierScope) -> Frame | None:
    """Return the maximum over z of a measured PSF as a frame shows it, or None without one."""
    if scope.psf is None:
        return None
    picture, pixel_um = np.zeros(scope.frame_shape, np.float32), scope.optics.sample_pixel_um
    for plane, corners_um in zip(scope.psf.planes, scope.psf.corners_um, strict=True):
        places_um = (
            corners_um[:, None, None] + scope.psf.pixel_um * np.indices(plane.shape[:0:-1]).T
        )
        x, y = np.moveaxis(scope.views.centres_px[:, None, None] + places_um / pixel_um, -1, 0)
        rows, columns = (
            np.floor(at + 0.5).astype(int).clip(0, size - 1)
            for at, size in zip((y, x), scope.frame_shape, strict=True)
        )
        np.maximum.at(picture, (rows, columns), plane)
    return picture


def _describe_views_psf(scope: FourierScope, base: FourierScope | None) -> str:
    """Return a sentence on what has become of the refinement of `base`, or "" for none."""
    if base is None or not is_refined(base):
        return ""
    if is_refined(scope):
        return f"The refinement of {base.name} is kept."
    return f"The refinement of {base.name} is dropped: it is for other optics or other views."


def _describe_grid(scope: LensletScope, lenslets: int, is_doubted: bool) -> str:
    pitch, right = scope.grid.pitch_px, scope.grid.steps_px[0]
    count = f"{lenslets:,}" if lenslets else "The"
    text = (
        f"{count} lenslets lie {pitch:.3f} px apart, turned by "
        f"{np.degrees(np.arctan2(right[1], right[0])):.2f}°. "
    )
    if (error := scope.grid_error_px) is not None:
        text += f"The measured centres lie {error:.2f} px from the grid"
        if error > _GOOD_FIT_PITCHES * pitch:
            text += ": the fit is rough; an even, brighter field would give a better one. "
        else:
            text += ". " if is_doubted else ": the fit is good. "
    return text + "The pupils do not fit the optics that you typed. " * is_doubted


def _describe_grid_psf(scope: LensletScope, base: LensletScope | None) -> str:
    """Return a sentence on what has become of the PSF of the scope `base`, or "" for none."""
    if scope.psf is not None:
        return "The PSF is from a file."
    if base is not None and base.psf is not None:
        return f"The PSF is computed, because that of {base.name} is for other optics."
    if base is None or not base.aberrations.wavefront_rms_nm:  # A white frame shows no wavefront.
        return ""
    if scope.aberrations == base.aberrations:
        return f"The refined PSF of {base.name} is kept."
    return f"The refined PSF of {base.name} is dropped: it is for other optics or another grid."
