"""A light field's disparity, by either method."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from lfcore.common.errors import InputError, check_choice
from lfcore.common.gpu_memory import explaining_full_gpu, reusing_memory
from lfcore.common.progress import Progress

from ..choices import DISPARITY_METHODS
from ..light_field import MAX_VALUES, FloatMap, LightField, Span, ViewArray, to_uint8
from ..pixels import local_max
from ..stereo.disparity_range import find_disparity_range
from ..stereo.learned import ProgressCallback, learned_disparity, reach_for
from ..stereo.sweep import distinct_offsets, ray_offsets
from ..views.btas import UPSAMPLING_STAGE, dense_grid, upsample_views
from ..views.models import ViewModel
from .depth_map import DepthMap, UpsamplingRecord
from .spo import spo_disparity

# JOINED:
# Disparity from a grid with new views, and how far it may change that of the measured ones.
#
# New views hold nothing that the measured ones lack, and they repeat the errors of the first
# disparity that made them. So the map from the measured views stands, and changes only at pixels
# where those views themselves speak for the change.


SPARSE_SIDE = 5
_DOUBTFUL, _SURE = 0.3, 0.7
# In pixels of disparity.
_LEAST_STEP, _CLOSER = 0.15, 0.06
_SHARE_OF_ERRORS, _SHARE_OF_SQUARES = 0.015, 0.005
_AROUND_PX, _BORDER_PX = 2, 16


def wants_new_views(field: LightField, asked: bool | None) -> bool:
    """By default a sparse one does, if with them it stays within the limit of size."""
    sparse = max(field.grid) <= SPARSE_SIDE and 4 * field.views.size <= MAX_VALUES
    return sparse if asked is None else asked


def upsample_for_depth(
    field: LightField, model: ViewModel, method: str | None, span: Span, report: ProgressCallback
) -> tuple[LightField, ViewArray]:
    """The central views with new ones between them, and as many of those as lie about the same
    centre. Given a `method`, only the new views that it will look at are made."""
    field = field.central(SPARSE_SIDE)
    grid = dense_grid(field, model)
    # Of an even number of views, the centre is the later of the middle two.
    top, left = ((model.factor - 1) * (1 - count % 2) for count in field.grid)
    about = grid[0] - top, grid[1] - left
    row, column = top + about[0] // 2, left + about[1] // 2
    rays = ray_offsets(about, reach_for(about, (span[0] / model.factor, span[1] / model.factor)))
    used = {(row + down, column + right) for down, right in distinct_offsets(rays)}

    def wanted(place: tuple[int, int]) -> bool:
        if method == "spo":
            return place[0] == row or place[1] == column
        return method is None or place in used

    dense = upsample_views(field, model, report, span=span, wanted=wanted)
    return replace(dense, notes=()), dense.views[top:, left:]


def blend_uncertain_pixels(first: Tensor, confidence: Tensor, second: Tensor) -> Tensor:
    """For the learned method, whose `confidence` is the chance of being right.

    The most doubtful pixels go half way to the `second` map, and never beyond the surfaces around
    them. They stop at a budget, for both their number and the sum of their squared steps: a small
    share of what the first map's errors are expected to come to. So the scores hold even if every
    pixel that changes was right.
    """
    low, high = -local_max(-first, _AROUND_PX), local_max(first, _AROUND_PX)
    step = (second.clamp(low, high) - first) / 2
    # A wrong pixel is taken to belong to another surface near it, and half as far off on average.
    errors = (1 - confidence) * ((high - low) / 2).square()
    # At the border, errors are many, and nobody scores them.
    inner = [slice(min(_BORDER_PX, n // 4), -min(_BORDER_PX, n // 4)) for n in first.shape]
    most_pixels = int(_SHARE_OF_ERRORS * (1 - confidence[*inner]).sum())
    eligible = (confidence < _DOUBTFUL) & (step.abs() > _LEAST_STEP)
    doubts = confidence.where(eligible, 1).flatten()
    chosen = doubts.topk(min(int(eligible.sum()), most_pixels), largest=False).indices
    steps = step.flatten()[chosen]
    steps *= steps.square().cumsum(0) <= _SHARE_OF_SQUARES * errors[*inner].sum()
    return first.flatten().index_add(0, chosen, steps).view_as(first)


def confirmed_pixels(first: Tensor, second: Tensor, witness: Tensor, confidence: Tensor) -> Tensor:
    """Where the `second` map may replace the first: the learned map of the measured views is
    sure, and lies clearly closer to it."""
    return (confidence > _SURE) & ((second - witness).abs() + _CLOSER < (first - witness).abs())


MAX_DISPARITY = 100
_SOLVERS: dict[
    str, Callable[[ViewArray, Span, torch.device, ProgressCallback], tuple[Tensor, Tensor]]
] = {
    "learned": learned_disparity,
    "spo": spo_disparity,
}


def check_disparity_method(method: str, span: Span | None) -> None:
    check_choice("method", method, DISPARITY_METHODS)
    if span is not None and not -MAX_DISPARITY <= span[0] < span[1] <= MAX_DISPARITY:
        raise InputError(
            f"the search range is {span[0]:g} to {span[1]:g}, but must rise, and lie within "
            f"±{MAX_DISPARITY} pixels"
        )


@explaining_full_gpu()
@reusing_memory()
def estimate_disparity(
    field: LightField, method: str, span: Span | None, device: torch.device, progress: Progress
) -> DepthMap:
    """Without a `span` of disparities to search, it finds its own."""
    check_disparity_method(method, span)
    progress.report(0, "Finding the range of depths")
    span = span or find_disparity_range(field.views, device)
    disparity, confidence = _SOLVERS[method](field.views, span, device, _stage(progress, 0.1, 1))
    colour = to_uint8(field.centre).copy()
    return DepthMap(_map(disparity), _map(confidence), colour, field.geometry, span)


@explaining_full_gpu()
@reusing_memory()
def revise_with_new_views(
    first: DepthMap,
    field: LightField,
    method: str,
    model: ViewModel,
    progress: Progress,
    *,
    all_views: bool = False,
) -> DepthMap:
    """`first` is the method's map of this light field. Only the new views that the method looks at
    are made, unless the result is to hold `all_views`."""
    factor, span, device = model.factor, first.span, model.device
    making = _stage(progress, 0, 0.75, UPSAMPLING_STAGE)
    dense, views = upsample_for_depth(field, model, None if all_views else method, span, making)
    finer = span[0] / factor, span[1] / factor
    second, sure = _SOLVERS[method](views, finer, device, _stage(progress, 0.75, 0.95))
    second = factor * second
    disparity, confidence = (
        torch.tensor(values, device=device) for values in (first.disparity, first.confidence)
    )
    if method == "spo":
        witness = learned_disparity(field.views, span, device, _stage(progress, 0.95, 1))
        taken = confirmed_pixels(disparity, second, *witness)
        disparity, confidence = second.where(taken, disparity), sure.where(taken, confidence)
    else:
        disparity = blend_uncertain_pixels(disparity, confidence, second)
    record = UpsamplingRecord(
        dense.grid, first.disparity, _map(second), dense if all_views else None
    )
    return replace(first, disparity=_map(disparity), confidence=_map(confidence), upsampling=record)


def _stage(
    progress: Progress, start: float, end: float, text: str = "Estimating disparity"
) -> ProgressCallback:
    return lambda share: progress.report(start + (end - start) * share, text)


def _map(values: Tensor) -> FloatMap:
    return values.cpu().numpy().copy()
