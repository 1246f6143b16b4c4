"""From what was measured of a frame and its volume to a verdict."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from lfcore.geometry.base import Health

from .icd import InterClassDetector
from .verdict import (
    BRIGHT_FIELD,
    CALIBRATION,
    DARK,
    LEVELS,
    PSF,
    RANGE,
    SATURATION,
    UNFAMILIAR,
    Verdict,
)


@dataclass(frozen=True)
class VerdictLimits:
    """The values at which a frame's `Health` and a method's `Diagnostics` flag the frame."""

    saturated_share: float = 0.05
    clipped_share: float = 0.1
    cut_share: float = 0.03
    # Half of the light is negative in noise alone, and all of it in an inverted frame.
    negative_share: float = 0.85
    # Noise alone reads up to 0.25, and the dimmest frames of the shipped model's training over 0.4.
    signal_to_noise: float = 0.35
    # A specimen within the range reads up to 0.1, where it touches the last plane or the PSF is
    # flawed. From here on, the share is measured to within about 0.05.
    beyond_share: float = 0.2
    # A flawed PSF leaves up to 0.12, and a grid that is turned by 1.5° about 0.25.
    broad_misfit: float = 0.2
    # A typed value that is this far off gives the volume a scale that is as far off.
    typed_growth: float = 0.07
    # This holds for a method that has no `Diagnostics.misfit_limit`.
    misfit: float = 0.35
    # A failed check scores at most this many times the threshold.
    excess: float = 5.0
    # A specimen's own shading can move or resize the pupils this much, so less is not mentioned.
    told_shift_px: float = 0.7
    told_growth: float = 0.05
    # Wavefronts that cost 4 dB move the views by about 0.03, and leave 0.02 or more unexplained. A
    # few beads can read as much through an exact PSF, so this is only mentioned, and flags nothing.
    told_misfit: float = 0.015
    told_view_shift: float = 0.026


LIMITS = VerdictLimits()
_UNKNOWN_STOP = (
    "the views end at a field stop that the scope lacks; calibrate with a white frame or with "
    "field_diameter_um"
)


@dataclass(frozen=True)
class Diagnostics:
    """What a method measured of one volume for its verdict. A value that it cannot tell is None.

    `features` are those of `icd_features`. `misfit` is the share of the frame that the volume
    leaves unexplained, from `Misfit.shares`. Beyond the method's `misfit_limit`, the PSF is to
    blame for it. `broad_misfit` is the lowest of `Misfit.broad_shares` among the method's volumes,
    a deconvolution included. A deconvolution assumes nothing of the specimen, so a high value
    points to the calibration. `beyond_share` is the share of the frame's light that comes from
    beyond the z range. `residual` is (rows, columns): the amplitude that stays unexplained at each
    view pixel, as a share of the light around it. `view_shift` is the rms distance of the views
    from where the PSF has them, in view pixels.
    """

    features: Tensor | None = None
    misfit: Tensor | None = None
    broad_misfit: Tensor | None = None
    beyond_share: Tensor | None = None
    residual: Tensor | None = None
    misfit_limit: float | None = None
    view_shift: Tensor | None = None


class _Check(NamedTuple):
    """One check's `excess`, which is over 1 where it fails, and what it found, in words."""

    excess: float
    finding: str


# Causes in the order in which they are tried, each with the checks that find it.
_Checks = list[tuple[str, list[_Check]]]


def judge(
    health: Health,
    diagnostics: Diagnostics | None = None,
    detector: InterClassDetector | None = None,
    percentile: float | None = None,
) -> Verdict:
    """Check a frame and its volume, and name the cause and its figure if a check fails.

    Each fault spoils the later checks, so the first that fails is the cause. `percentile` sets the
    detector's threshold. Without `diagnostics`, only the raw frame is judged.
    """
    found = diagnostics or Diagnostics()
    misfit, beyond = (None if x is None else float(x) for x in (found.misfit, found.beyond_share))
    distance, threshold = None, 1.0
    if detector and found.features is not None:
        distance = detector.distance(found.features.cpu().numpy())
        threshold = detector.threshold(percentile)
    strangeness = (distance or 0) / threshold
    checks = [*_frame_checks(health), *_volume_checks(health, found, strangeness)]
    worst = [(max(some), cause) for cause, some in checks]
    failed = (one for one in worst if one[0].excess > 1)
    (excess, finding), cause = next(failed, (max(worst)[0], ""))
    score = threshold * min(excess, LIMITS.excess)
    if distance is not None:
        score = max(score, distance) if cause and excess > strangeness else distance
    if not cause:
        finding = "" if misfit is None else _unexplained(misfit)
        shift = 0.0 if found.view_shift is None else float(found.view_shift)
        if shift > LIMITS.told_view_shift and (misfit or 0) > LIMITS.told_misfit:
            finding += f"; the views are {shift:.2f} view pixels off, so refining should help"
    verdict = Verdict(
        score, threshold, bool(cause), cause, distance, misfit, finding=finding, beyond_share=beyond
    )
    if cause in (CALIBRATION, PSF) and max(health.pupil_error, health.aperture_error) > 1:
        return replace(
            verdict, pupil_shift_px=health.pupil_shift_px, pupil_growth=health.pupil_growth
        )
    return verdict


def _frame_checks(health: Health) -> _Checks:
    """Return the checks for faults of the raw frame."""
    grid = [
        _Check(health.pupil_error, _pupil_change(health)),
        _Check(health.flipped, "the lenslets fit better when the frame is flipped or turned"),
        _Check(health.misaligned, f"the views are {health.misaligned_px:.1f} px out of line"),
        _Check(health.unknown_stop, _UNKNOWN_STOP),
    ]
    if health.wrong_grid:
        told = max(grid).finding if max(grid).excess > 1 else "the pupils lie on the scope's gaps"
        grid = [_Check(LIMITS.excess, told)]
    saturated, clipped, cut = health.saturated_share, health.clipped_share, health.cut_share
    contrast, negative = health.signal_to_noise, health.negative_share
    # Light also turns negative where the pupils lie on the scope's gaps.
    inverted = (negative - 0.5) / (LIMITS.negative_share - 0.5) * (max(grid).excess <= 1)
    too_bright = [
        _Check(saturated / LIMITS.saturated_share, f"{saturated:.0%} of the frame's pixels"),
        _Check(clipped / LIMITS.clipped_share, f"{clipped:.0%} of the specimen's pixels"),
    ]
    faintness = LIMITS.signal_to_noise / max(contrast, 1e-9)
    levels = [
        _Check(cut / LIMITS.cut_share, f"up to {cut / (1 + cut):.0%} of the light is cut off"),
        _Check(health.off_dark, "the frame is not at the scope's dark level"),
        _Check(inverted, f"{negative:.0%} of the light lies below the dark level"),
    ]
    return [
        (SATURATION, too_bright),
        (DARK, [_Check(faintness, f"the best contrast is {contrast:.2f} times the noise")]),
        (LEVELS, levels),
        (CALIBRATION, grid),
        (BRIGHT_FIELD, [_Check(health.bright_field, "")]),
    ]


def _volume_checks(health: Health, found: Diagnostics, strangeness: float) -> _Checks:
    """Return the checks on the reconstruction. `strangeness` is ICD's distance over its limit."""
    misfit, broad, beyond = (
        0.0 if x is None else float(x)
        for x in (found.misfit, found.broad_misfit, found.beyond_share)
    )
    missing = _Check(
        beyond / LIMITS.beyond_share, f"{beyond:.0%} of the light lies beyond the range"
    )
    inconsistent = _Check(broad / LIMITS.broad_misfit, f"{_unexplained(broad)} by any volume")
    mistyped = (
        f"the white frame's pupil is {_width(health.typed_growth)} than the typed optics give"
    )
    psf = [
        _Check(health.aperture_error, _pupil_change(health)),
        _Check(abs(health.typed_growth) / LIMITS.typed_growth, mistyped),
    ]
    unfamiliar = [_Check(strangeness, f"ICD's distance is {strangeness:.2f} times its threshold")]
    if found.misfit_limit is None:
        unfamiliar.append(_Check(misfit / LIMITS.misfit, _unexplained(misfit)))
    elif strangeness <= 1:  # An unfamiliar specimen can be missed even through an exact PSF.
        # In a frame that is mostly read noise, the noise above 0 passes for unexplained light.
        limit = found.misfit_limit * (1 + max(health.signal_to_noise, 1e-9) ** -2)
        psf.append(_Check(misfit / limit, _unexplained(misfit)))
    return [(CALIBRATION, [inconsistent]), (RANGE, [missing]), (PSF, psf), (UNFAMILIAR, unfamiliar)]


def _unexplained(misfit: float) -> str:
    return f"{misfit:.0%} of the frame is unexplained"


def _width(growth: float) -> str:
    return f"{abs(growth):.0%} {'wider' if growth > 0 else 'narrower'}"


def _pupil_change(health: Health) -> str:
    """Return words for the pupils' shift or their change of width, or both if both are large."""
    shift_px, growth = health.pupil_shift_px, health.pupil_growth
    moved = f"have moved by {shift_px:.1f} px"
    resized = f"are {_width(growth)} than the scope's"
    if abs(growth) < LIMITS.told_growth:
        return f"the pupils {moved}"
    return f"the pupils {resized}" + f", and {moved}" * (shift_px >= LIMITS.told_shift_px)
