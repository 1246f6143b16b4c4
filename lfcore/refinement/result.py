"""What a refinement found."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lfcore.analysis.beads import BeadRow
from lfcore.calibration.scope import LensletScope


@dataclass(frozen=True)
class Refinement:
    """The outcome of fitting a scope's PSF to frames.

    `scope` is the one to use from now on. It has the new PSF if that is `accepted`, and else the
    PSF of the scope `before`. `message` says which, and why. `uncertainties` has the standard error
    of each of the `Aberrations` that was fitted, by name.

    `error_before` and `error_after` are the shares of the amplitude by which the two PSFs miss
    pixels that were hidden from the fit, and `noise_floor` is the share that noise alone accounts
    for. They are None if the frames showed too little to try.

    `depths_um` is the lowest and the highest z at which the frames have light. `stage_depths_um`
    is the specimen's measured z in the `stage_frames` of a sweep, from the first one's. Those count
    from 0, and are the frames that were looked at and in which the specimen was found.

    `beads` has the beads' widths against depth, and is empty for any other specimen.
    """

    scope: LensletScope
    before: LensletScope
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
