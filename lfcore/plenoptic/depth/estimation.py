"""Estimating a light field's depth map by either method, and revising it with new views.

New views hold nothing that the measured ones lack, and they repeat the errors of the disparity that
made them. So the map from the measured views is kept, except at a few pixels. The learned map
changes where it is least confident, and SPO's where the learned map confirms the change.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from lfcore.common.errors import InputError, check_choice
from lfcore.common.gpu_memory import explaining_full_gpu
from lfcore.common.progress import Progress

from ..choices import DISPARITY_METHODS
from ..light_field import MAX_VALUES, FloatMap, LightField, Span, ViewArray, to_uint8
from ..pixels import local_max
from ..stereo.disparity_range import find_disparity_range
from ..stereo.learned import ProgressCallback, learned_disparity, reach_for
from ..stereo.sweep import distinct_offsets, ray_offsets
from ..views.btas import UPSAMPLING_STAGE, dense_grid, upsample_views
from ..views.models import UpsamplingModel
from .depth_map import DepthMap, UpsamplingRecord
from .spo import spo_disparity

# The largest disparity that may be asked for, in pixels per step between views.
_MAX_DISPARITY_PX = 100
# A grid of up to this many views each way is sparse. Of a larger one, this many are upsampled.
_SPARSE_SIDE = 5

# The learned map changes only where its confidence is below this, and by a step above this.
_UNCERTAIN, _LEAST_STEP_PX = 0.3, 0.15
# The limits on those changes, as shares of the expected errors' number and summed squares.
_SHARE_OF_ERRORS, _SHARE_OF_SQUARES = 0.015, 0.005
# The disparities within this distance bound a pixel's change. The limits leave out this border.
_AROUND_PX, _BORDER_PX = 2, 16
# SPO's map changes only where the learned one has this confidence, and the change comes this much
# closer to it.
_CONFIDENT, _CLOSER_PX = 0.7, 0.06

_Method = Callable[[ViewArray, Span, torch.device, ProgressCallback], tuple[Tensor, Tensor]]
_METHODS: dict[str, _Method] = {"learned": learned_disparity, "spo": spo_disparity}


def check_disparity_method(method: str, span: Span | None) -> None:
    """Refuse an unknown method, or a search range that is empty or too wide."""
    check_choice("method", method, DISPARITY_METHODS)
    if span is not None and not -_MAX_DISPARITY_PX <= span[0] < span[1] <= _MAX_DISPARITY_PX:
        raise InputError(
            f"the search range is {span[0]:g} to {span[1]:g}, but must rise, and lie within "
            f"±{_MAX_DISPARITY_PX} pixels"
        )


@explaining_full_gpu()
def estimate_disparity(
    field: LightField, method: str, span: Span | None, device: torch.device, progress: Progress
) -> DepthMap:
    """Return the depth map of the measured views, by the method `learned` or `spo`.

    `span` is the lowest and highest disparity to search. Without one, the range is found first.
    """
    check_disparity_method(method, span)
    progress.report(0, "Finding the range of depths")
    span = span or find_disparity_range(field.views, device)
    disparity, confidence = _METHODS[method](field.views, span, device, _stage(progress, 0.1, 1))
    colour = to_uint8(field.centre).copy()
    return DepthMap(_to_numpy(disparity), _to_numpy(confidence), colour, field.geometry, span)


def wants_new_views(field: LightField, asked: bool | None) -> bool:
    """Return whether a depth map should be revised with new views.

    The answer is `asked`, unless that is None. Then it is yes for a grid of up to 5×5 views that
    would stay within the size limit with its new views.
    """
    sparse = max(field.grid) <= _SPARSE_SIDE and 4 * field.views.size <= MAX_VALUES
    return sparse if asked is None else asked


@explaining_full_gpu()
def revise_with_new_views(
    first: DepthMap,
    field: LightField,
    method: str,
    model: UpsamplingModel,
    progress: Progress,
    *,
    all_views: bool = False,
) -> DepthMap:
    """Estimate the disparity again with new views, and return `first` revised by that estimate.

    `first` is the same method's map of this light field. It changes only at the pixels that
    `blend_uncertain_pixels` or, for SPO, `confirmed_pixels` chooses. Only the new views that the
    method reads are made, unless the result is to hold `all_views`.
    """
    factor, span, device = model.factor, first.span, model.device
    making = _stage(progress, 0, 0.75, UPSAMPLING_STAGE)
    dense, views = upsample_for_depth(field, model, None if all_views else method, span, making)
    dense_span = span[0] / factor, span[1] / factor
    second, second_confidence = _METHODS[method](
        views, dense_span, device, _stage(progress, 0.75, 0.95)
    )
    second = factor * second
    disparity, confidence = (
        torch.tensor(values, device=device) for values in (first.disparity, first.confidence)
    )
    if method == "spo":
        learned = learned_disparity(field.views, span, device, _stage(progress, 0.95, 1))
        taken = confirmed_pixels(disparity, second, *learned)
        disparity = second.where(taken, disparity)
        confidence = second_confidence.where(taken, confidence)
    else:
        disparity = blend_uncertain_pixels(disparity, confidence, second)
    record = UpsamplingRecord(
        dense.grid, first.disparity, _to_numpy(second), dense if all_views else None
    )
    return replace(
        first, disparity=_to_numpy(disparity), confidence=_to_numpy(confidence), upsampling=record
    )


def upsample_for_depth(
    field: LightField,
    model: UpsamplingModel,
    method: str | None,
    span: Span,
    report: ProgressCallback,
) -> tuple[LightField, ViewArray]:
    """Add new views to the central 5×5 views of a light field, whose disparities lie in `span`.

    Return the dense light field, and its views cropped so that their centre view is the input's.
    Given a `method`, only the new views that it will read are made, and the others stay black.
    """
    field = field.central(_SPARSE_SIDE)
    grid = dense_grid(field, model)
    # Of an even number of views, the centre is the later of the middle two.
    top, left = ((model.factor - 1) * (1 - count % 2) for count in field.grid)
    centred_grid = grid[0] - top, grid[1] - left
    row, column = top + centred_grid[0] // 2, left + centred_grid[1] // 2
    reach = reach_for(centred_grid, (span[0] / model.factor, span[1] / model.factor))
    rays = ray_offsets(centred_grid, reach)
    used = {(row + down, column + right) for down, right in distinct_offsets(rays)}

    def wanted(place: tuple[int, int]) -> bool:
        if method == "spo":
            return place[0] == row or place[1] == column
        return method is None or place in used

    dense = upsample_views(field, model, report, span=span, wanted=wanted)
    return replace(dense, notes=()), dense.views[top:, left:]


def blend_uncertain_pixels(first: Tensor, confidence: Tensor, second: Tensor) -> Tensor:
    """Return the learned map `first`, with its least confident pixels moved half way to `second`.

    All maps are (height, width), and `confidence` is the chance that `first` is right. No pixel
    leaves the range of disparities around it. The changes are limited in number and in the sum of
    their squares, each to a small share of the errors that `first` is expected to have. So the
    map's BadPix and MSE scores hardly worsen even if every pixel that changes was right.
    """
    low, high = -local_max(-first, _AROUND_PX), local_max(first, _AROUND_PX)
    step = (second.clamp(low, high) - first) / 2
    # A wrong pixel is taken to belong to another surface near it, and half as far off on average.
    errors = (1 - confidence) * ((high - low) / 2).square()
    # At the border, errors are many, and nobody scores them.
    inner = [slice(min(_BORDER_PX, n // 4), -min(_BORDER_PX, n // 4)) for n in first.shape]
    most_pixels = int(_SHARE_OF_ERRORS * (1 - confidence[*inner]).sum())
    eligible = (confidence < _UNCERTAIN) & (step.abs() > _LEAST_STEP_PX)
    ranking = confidence.where(eligible, 1).flatten()
    chosen = ranking.topk(min(int(eligible.sum()), most_pixels), largest=False).indices
    steps = step.flatten()[chosen]
    steps *= steps.square().cumsum(0) <= _SHARE_OF_SQUARES * errors[*inner].sum()
    return first.flatten().index_add(0, chosen, steps).view_as(first)


def confirmed_pixels(first: Tensor, second: Tensor, learned: Tensor, confidence: Tensor) -> Tensor:
    """Return the (height, width) mask of the pixels at which SPO's `second` map replaces `first`.

    `first` is from the measured views, and `second` from the dense grid. A pixel is replaced where
    the `learned` map of the measured views has a high `confidence`, and is clearly closer to
    `second`.
    """
    closer = (second - learned).abs() + _CLOSER_PX < (first - learned).abs()
    return (confidence > _CONFIDENT) & closer


def _stage(
    progress: Progress, start: float, end: float, text: str = "Estimating disparity"
) -> ProgressCallback:
    """Return a callback for a stage that fills the progress from `start` to `end`."""
    return lambda share: progress.report(start + (end - start) * share, text)


def _to_numpy(values: Tensor) -> FloatMap:
    return values.cpu().numpy().copy()
