"""A light field's disparity, by either method."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ..errors import InputError, check_choice
from ..memory import explaining_full_gpu, reusing_memory
from ..progress import Progress
from .btas import MAKING
from .choices import DISPARITY_METHODS
from .depth_map import DepthMap, Upsampling
from .learned import Report, Span, learned_disparity
from .light_field import LightField, Map, Views, eight_bits
from .second_opinion import denser, hedged, vouched_for
from .spo import spo_disparity
from .survey import find_span
from .view_models import ViewModel

MAX_DISPARITY = 100
_SOLVERS: dict[str, Callable[[Views, Span, torch.device, Report], tuple[Tensor, Tensor]]] = {
    "learned": learned_disparity,
    "spo": spo_disparity,
}


def check_method(method: str, span: Span | None) -> None:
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
    check_method(method, span)
    progress.report(0, "Finding the range of depths")
    span = span or find_span(field.views, device)
    disparity, confidence = _SOLVERS[method](field.views, span, device, _stage(progress, 0.1, 1))
    colour = eight_bits(field.centre).copy()
    return DepthMap(_map(disparity), _map(confidence), colour, field.geometry, span)


@explaining_full_gpu()
@reusing_memory()
def revised_by_new_views(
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
    making = _stage(progress, 0, 0.75, MAKING)
    dense, views = denser(field, model, None if all_views else method, span, making)
    finer = span[0] / factor, span[1] / factor
    second, sure = _SOLVERS[method](views, finer, device, _stage(progress, 0.75, 0.95))
    second = factor * second
    disparity, confidence = (
        torch.tensor(values, device=device) for values in (first.disparity, first.confidence)
    )
    if method == "spo":
        witness = learned_disparity(field.views, span, device, _stage(progress, 0.95, 1))
        taken = vouched_for(disparity, second, *witness)
        disparity, confidence = second.where(taken, disparity), sure.where(taken, confidence)
    else:
        disparity = hedged(disparity, confidence, second)
    record = Upsampling(dense.grid, first.disparity, _map(second), dense if all_views else None)
    return replace(first, disparity=_map(disparity), confidence=_map(confidence), upsampling=record)


def _stage(
    progress: Progress, start: float, end: float, text: str = "Estimating disparity"
) -> Report:
    return lambda share: progress.report(start + (end - start) * share, text)


def _map(values: Tensor) -> Map:
    return values.cpu().numpy().copy()
