"""What a refinement found, and whether its PSF is better than the old one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

import numpy as np

from lfcore.analysis.beads import BeadRow
from lfcore.calibration.scope import Scope
from lfcore.lenslets.grid import Doubles
from lfcore.reconstruction.quality.verdict import Verdict

ScopeT = TypeVar("ScopeT", bound=Scope)
# It is told the share of the work that is done, and the name of the present step.
Reporter = Callable[[float, str], None]

# One PSF is better than another if the blocks of hidden pixels agree on that, by this many standard
# errors.
_STANDARD_ERRORS = 2
_UNCHANGED = "The scope is unchanged: "
TOO_LITTLE = (
    "the frames show too little structure to fit a PSF to. Use a specimen with fine, bright detail "
    "at several depths, such as beads in a gel."
)


@dataclass(frozen=True)
class Refinement(Generic[ScopeT]):
    """The outcome of fitting a scope's PSF to frames.

    `scope` is the one to use from now on. It has the new PSF if that is `accepted`, and else the
    PSF of the scope `before`. `message` says which, and why. `uncertainties` has the standard error
    of each of the `Aberrations` that was fitted, by name. For a Fourier microscope it has that of
    one number in each fitted array of the `Views`, and of the `depth_scale`.

    `error_before` and `error_after` are the shares of the amplitude by which the two PSFs miss
    pixels that were hidden from the fit, and `noise_floor` is the share that noise alone accounts
    for. They are None if the frames showed too little to try.

    `depths_um` is the lowest and the highest z at which the frames have light. `stage_depths_um`
    is the specimen's measured z in the `stage_frames` of a sweep, from the first one's. Those count
    from 0, and are the frames that were looked at and in which the specimen was found.

    `beads` has the beads' widths against depth, and is empty for any other specimen.
    """

    scope: ScopeT
    before: ScopeT
    accepted: bool
    message: str
    uncertainties: Mapping[str, float] = field(default_factory=dict)
    error_before: float | None = None
    error_after: float | None = None
    noise_floor: float | None = None
    depths_um: tuple[float, float] | None = None
    stage_depths_um: tuple[float, ...] = ()
    stage_frames: tuple[int, ...] = ()
    beads: tuple[BeadRow, ...] = ()

    @classmethod
    def unchanged(cls, scope: ScopeT, reason: str) -> Self:
        """Return the outcome for frames to which nothing could be fitted, for this `reason`."""
        return cls(scope, scope, False, _UNCHANGED + reason)

    @classmethod
    def of_fault(cls, scope: ScopeT, verdict: Verdict) -> Self:
        """Return the outcome for frames that are unfit for use, as their `verdict` says."""
        return cls.unchanged(scope, f'the frames\' verdict is "{verdict.state}". {verdict.remedy}')

    @classmethod
    def judged(
        cls,
        before: ScopeT,
        fitted: ScopeT,
        uncertainties: Mapping[str, float],
        old: Doubles,
        new: Doubles,
        noise: Doubles,
    ) -> Self:
        """Return the outcome that has the `fitted` scope if that is clearly the better one.

        `old`, `new` and `noise` are the powers by which the two PSFs and noise alone miss each
        block of hidden pixels. Each sums to a share of those pixels' own power.
        """
        error_before, error_after, floor = (float(one.sum()) ** 0.5 for one in (old, new, noise))
        # As ratios, so that a few bright beads do not decide alone.
        gains = (old - new) / (old + new + old.mean())
        is_clear = bool(gains.sum() > _STANDARD_ERRORS * np.linalg.norm(gains))
        if accepted := is_clear and error_after < error_before:
            message = "The new PSF predicts the hidden pixels better, and the scope now has it."
        else:
            message = f"{_UNCHANGED}no other PSF predicts the hidden pixels clearly better."
        # Where the optics are sharper than the pixels, some of the specimen passes for noise.
        errors = error_before, error_after, min(floor, error_before, error_after)
        return cls(
            fitted if accepted else before, before, accepted, message, uncertainties, *errors
        )
