"""Measuring the depth scale, from frames of one specimen that the stage moved along z.

A frame cannot tell how many micrometres a given parallax stands for. So each geometry moves one
frame's specimen along z as its PSF has it. The move that best predicts another frame is how far the
PSF has that frame's specimen from the first one's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline

from lfcore.lenslets.grid import Doubles
from lfcore.optics.aberrations import BOUNDS

from .result import Refinement, ScopeT

TOO_FEW_FRAMES = "too few of the frames show the specimen"
# A frame is found if its detail correlates this well with the moved specimen's.
_LEAST_CORRELATION = 0.3
# The depths may miss a straight line by this share of their whole travel, in rms.
_MOST_SCATTER = 0.06
# The scale is known no better than this share, and than this share of a plane over the travel.
_LEAST_ERROR, _ERROR_PLANES = 0.005, 0.03
# A scale with a larger relative error than this is of no use.
_MOST_ERROR = 0.05
# A depth scale is changed if the sweep misses it by this many standard errors.
_STANDARD_ERRORS = 2
_ONLY_DEPTHS = "No other PSF predicts the hidden pixels clearly better."
_INTERPOLATED_STEPS = 100


@dataclass(frozen=True)
class Sweep:
    """How far the PSF has the specimen move for each µm of the stage, as a `scale`.

    `error` is its standard error, as a share of it. `depths_um` is the specimen's z in the
    `frames`, from the first one's, by that PSF.
    """

    scale: float
    error: float
    depths_um: tuple[float, ...]
    frames: tuple[int, ...]


def with_sweep(
    result: Refinement[ScopeT],
    sweep: Sweep | str,
    depth_scale: float,
    corrected: Callable[[Sweep], tuple[ScopeT, Sweep, dict[str, float]]],
) -> Refinement[ScopeT]:
    """Return a refinement with what `follow_stage` found for its scope, which has a `depth_scale`.

    If the scale is off, `corrected` gives the scope that agrees with the stage, the sweep from
    which that has its scale, and the standard errors of any other values that it changed.
    """
    if isinstance(sweep, str):
        return replace(
            result, message=f"{result.message} The depth scale was not measured: {sweep}."
        )
    errors = dict(result.uncertainties) if result.accepted else {}
    errors["depth_scale"] = depth_scale * sweep.error
    if abs((scale := sweep.scale) - 1) < _STANDARD_ERRORS * sweep.error:
        message = f"{result.message} The stage confirms the depth scale."
        return replace(
            result,
            message=message,
            uncertainties=errors,
            stage_depths_um=sweep.depths_um,
            stage_frames=sweep.frames,
        )

    scope, sweep, other_errors = corrected(sweep)
    news = f"The stage shows that depths were {scale:.3g} times the true ones, which is corrected."
    return replace(
        result,
        scope=scope,
        accepted=True,
        message=f"{result.message if result.accepted else _ONLY_DEPTHS} {news}",
        error_after=result.error_after if result.accepted else None,
        stage_frames=sweep.frames,
        uncertainties=errors | other_errors,
        depths_um=result.depths_um and (result.depths_um[0] / scale, result.depths_um[1] / scale),
        stage_depths_um=tuple(z / sweep.scale for z in sweep.depths_um),
    )


def follow_stage(
    moves: Doubles,
    correlations: Doubles,
    step_um: float,
    indices: Sequence[int],
    stage_step_um: float,
) -> Sweep | str:
    """Return the sweep that frames show, or why they are none.

    `correlations` is (moves, frames): how well each of the `moves` of one frame's specimen, in
    planes of `step_um`, predicts each frame. `indices` are the frames' places in their series.
    """
    stage_um = np.multiply(indices, stage_step_um)
    finer = np.linspace(moves[0], moves[-1], len(moves) * _INTERPOLATED_STEPS)
    curves = CubicSpline(moves, correlations)(finer)
    found = curves.max(0) > _LEAST_CORRELATION
    if found.sum() < max(2, len(found) / 2):
        return "the frames do not show one specimen at the same place"

    depths_um, stage = finer[curves.argmax(0)][found] * step_um, stage_um[found]
    slope, offset = np.polyfit(stage, depths_um, 1)
    scatter_um, travel_um = np.std(depths_um - slope * stage - offset), np.ptp(depths_um)
    if travel_um < _ERROR_PLANES * step_um / _MOST_ERROR:
        return f"the specimen moves by only {travel_um:.2g} um in all; take longer steps"
    if scatter_um > _MOST_SCATTER * travel_um:
        return "the specimen does not move by even steps; give the frames in their order"
    if not BOUNDS["depth_scale"][0] <= abs(slope) <= BOUNDS["depth_scale"][1]:
        return f"the specimen moves {abs(slope):.2g} times as far as the stage did"
    by_scatter = scatter_um / (np.std(depths_um) * max(len(stage) - 2, 1) ** 0.5)
    error = max(by_scatter, _LEAST_ERROR, _ERROR_PLANES * step_um / travel_um)
    return Sweep(
        abs(float(slope)),
        float(error),
        tuple((depths_um - depths_um[0]).tolist()),
        tuple(np.asarray(indices)[found].tolist()),
    )
