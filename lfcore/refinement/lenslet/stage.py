"""Following a stage sweep behind a lenslet grid.

One frame is deconvolved, and its volume is moved plane by plane and projected again.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from lfcore.calibration.scope import LensletScope
from lfcore.common.filters import hann_taper
from lfcore.common.progress import check_cancelled
from lfcore.geometry.base import Measurement
from lfcore.lenslets.grid import Doubles
from lfcore.optics.aberrations import BOUNDS, Aberrations
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.weights import PixelWeights

from ..result import Refinement
from ..stage import TOO_FEW_FRAMES, Sweep, follow_stage, with_sweep
from .crops import pick_crops
from .model import CropModel, as_cells, as_planes
from .observations import Observations

_ITERATIONS = 30


def with_depth_scale(
    result: Refinement[LensletScope], seen: Observations, model: CropModel, step_um: float
) -> Refinement[LensletScope]:
    """Return a refinement with the depth scale that its frames show, if they are a stage sweep."""
    start = result.scope.aberrations

    def corrected(sweep: Sweep) -> tuple[LensletScope, Sweep, dict[str, float]]:
        found, errors = start, {}
        # A sensor that is further off widens the pupil's image and makes depths seem smaller. As
        # far as both are seen, that is taken to be the cause.
        if (further := sorted([1, found.pupil_size, 1 / sweep.scale])[1]) != 1:
            moved = found.scaled(sensor_distance=further, pupil_size=1 / further)
            if isinstance(again := _measure(seen, model, moved, step_um), Sweep):
                found, sweep = moved, again
                errors["sensor_distance"] = moved.sensor_distance * sweep.error
        found = found.scaled(depth_scale=sweep.scale, spherical_nm_per_um=sweep.scale)
        return replace(result.scope, aberrations=found), sweep, errors

    return with_sweep(result, _measure(seen, model, start, step_um), start.depth_scale, corrected)


def _measure(
    seen: Observations, model: CropModel, aberrations: Aberrations, stage_step_um: float
) -> Sweep | str:
    """Follow the middle frame's best crop through the others, or return why that fails."""
    count = len(seen.frames)
    if count < 2 or not (best := pick_crops([seen.measurements[count // 2]], seen.kept)):
        return TOO_FEW_FRAMES
    crops = seen.batch([best[0]._replace(frame=frame) for frame in range(count)])
    travel_um = abs(stage_step_um) * (seen.indices[-1] - seen.indices[0])
    moves, correlations = _correlations(model.near(aberrations), aberrations, crops, travel_um)
    return follow_stage(moves, correlations, model.optics.z_step_um, seen.indices, stage_step_um)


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
