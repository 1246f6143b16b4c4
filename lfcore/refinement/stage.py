"""Measuring the depth scale, from frames of one specimen that the stage moved along z.

A frame cannot tell how many micrometres a given parallax stands for. So one frame is deconvolved,
and its volume is moved plane by plane and projected again. The move that best predicts another
frame is how far the PSF has that frame's specimen from the first one's.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor
from torch.nn.functional import normalize, pad

from lfcore.common.filters import hann_taper
from lfcore.common.progress import check_cancelled
from lfcore.geometry.base import Measurement
from lfcore.lenslets.grid import Doubles
from lfcore.optics.aberrations import BOUNDS, Aberrations
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.weights import PixelWeights

from .crops import pick_crops
from .model import CropModel, as_cells, as_planes
from .observations import Observations
from .result import Refinement

# A frame is found if its detail correlates this well with the moved volume's.
_LEAST_CORRELATION = 0.3
# The depths may miss a straight line by this share of their whole travel, in rms.
_MOST_SCATTER = 0.06
# The scale is known no better than this share, and than this share of a plane over the travel.
_LEAST_ERROR, _ERROR_PLANES = 0.005, 0.03
# A scale with a larger relative error than this is of no use.
_MOST_ERROR = 0.05
# A depth scale is changed if the sweep misses it by this many standard errors.
_STANDARD_ERRORS = 2
_ONLY_DEPTHS = "No other pupil or wavefront predicts the hidden pixels clearly better."
_ITERATIONS, _INTERPOLATED_STEPS = 30, 100


@dataclass(frozen=True)
class _Sweep:
    """How far the PSF has the specimen move for each µm of the stage, as a `scale`.

    `error` is its standard error, as a share of it. `depths_um` is the specimen's z in the
    `frames`, from the first one's, by that PSF.
    """

    scale: float
    error: float
    depths_um: tuple[float, ...]
    frames: tuple[int, ...]


def with_depth_scale(
    result: Refinement, seen: Observations, model: CropModel, step_um: float
) -> Refinement:
    """Return a refinement with the depth scale that its frames show, if they are a stage sweep."""
    found = result.scope.aberrations
    if isinstance(sweep := _measure(seen, model, found, step_um), str):
        return replace(
            result, message=f"{result.message} The depth scale was not measured: {sweep}."
        )
    errors = dict(result.uncertainties) if result.accepted else {}
    errors["depth_scale"] = found.depth_scale * sweep.error
    if abs((scale := sweep.scale) - 1) < _STANDARD_ERRORS * sweep.error:
        message = f"{result.message} The stage confirms the depth scale."
        return replace(
            result,
            message=message,
            uncertainties=errors,
            stage_depths_um=sweep.depths_um,
            stage_frames=sweep.frames,
        )

    # A sensor that is further off widens the pupil's image and makes depths seem smaller. As far as
    # both are seen, that is taken to be the cause.
    if (further := sorted([1, found.pupil_size, 1 / scale])[1]) != 1:
        moved = found.scaled(sensor_distance=further, pupil_size=1 / further)
        if isinstance(again := _measure(seen, model, moved, step_um), _Sweep):
            found, sweep = moved, again
            errors["sensor_distance"] = moved.sensor_distance * sweep.error
    found = found.scaled(depth_scale=sweep.scale, spherical_nm_per_um=sweep.scale)
    news = f"The stage shows that depths were {scale:.3g} times the true ones, which is corrected."
    return replace(
        result,
        scope=replace(result.scope, aberrations=found),
        accepted=True,
        message=f"{result.message if result.accepted else _ONLY_DEPTHS} {news}",
        error_after=result.error_after if result.accepted else None,
        stage_frames=sweep.frames,
        uncertainties=errors,
        depths_um=result.depths_um and (result.depths_um[0] / scale, result.depths_um[1] / scale),
        stage_depths_um=tuple(z / sweep.scale for z in sweep.depths_um),
    )


def _measure(
    seen: Observations, model: CropModel, aberrations: Aberrations, stage_step_um: float
) -> _Sweep | str:
    """Follow the middle frame's best crop through the others, or return why that fails."""
    count = len(seen.frames)
    if count < 2 or not (best := pick_crops([seen.measurements[count // 2]], seen.kept)):
        return "too few of the frames show the specimen"
    crops = seen.batch([best[0]._replace(frame=frame) for frame in range(count)])
    stage_um, step_um = np.multiply(seen.indices, stage_step_um), model.optics.z_step_um
    model = model.near(aberrations)
    moves, correlations = _correlations(model, aberrations, crops, float(np.ptp(stage_um)))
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
    return _Sweep(
        abs(float(slope)),
        float(error),
        tuple((depths_um - depths_um[0]).tolist()),
        tuple(np.asarray(seen.indices)[found].tolist()),
    )


def _correlations(
    model: CropModel, aberrations: Aberrations, crops: Measurement, travel_um: float
) -> tuple[Doubles, Doubles]:
    """Return moves of the middle crop's volume, in planes, and how well each predicts each crop."""
    operator, middle = model.operator(model.kernel(aberrations)), len(crops.values) // 2
    values, weight = (one[middle : middle + 1] for one in crops)
    volume = RichardsonLucy(operator, values, PixelWeights.of(operator, weight)).after(_ITERATIONS)
    # Whole planes are too coarse to interpolate between, so a second model has its planes midway.
    optics, step_um = model.optics, model.optics.z_step_um
    shifted = replace(
        optics, z_min_um=optics.z_min_um + step_um / 2, z_max_um=optics.z_max_um + step_um / 2
    )
    midway = model.operator(replace(model, optics=shifted).kernel(aberrations))

    count, measured = optics.planes, _detail(crops.values, crops.weight)
    most = min(math.ceil(BOUNDS["depth_scale"][1] * travel_um / step_um) + 1, count)
    padded = pad(as_planes(volume), (0, 0, 0, 0, most, most))
    correlations = []
    for move in range(-most, most):
        check_cancelled()
        moved = as_cells(padded.narrow(1, most - move, count))
        for one in (operator, midway):
            correlations.append((_detail(one.forward(moved), crops.weight) * measured).sum(1))
    return np.arange(-most, most, 0.5), torch.stack(correlations).double().cpu().numpy()


def _detail(measurements: Tensor, weight: Tensor) -> Tensor:
    """Return the views' slopes as a row of length 1 for each weight, fading at the edge."""
    taper = torch.outer(*(hann_taper(count - 1, weight.device) for count in weight.shape[1:3]))
    corner, measured = measurements[:, 1:, 1:], weight[:, 1:, 1:] * taper.sqrt()[..., None]
    down = (corner - measurements[:, :-1, 1:]) * weight[:, :-1, 1:] * measured
    across = (corner - measurements[:, 1:, :-1]) * weight[:, 1:, :-1] * measured
    return normalize(torch.cat([down, across], 1).flatten(1), eps=1e-30)
