"""A light field's disparity, by either method."""

import torch

from ..errors import InputError, check_choice
from ..progress import Progress
from .choices import DISPARITY_METHODS
from .depth_map import DepthMap
from .learned import Span, learned_disparity
from .light_field import LightField, eight_bits
from .spo import spo_disparity
from .survey import find_span

MAX_DISPARITY = 100


def check_method(method: str, span: Span | None) -> None:
    check_choice("method", method, DISPARITY_METHODS)
    if span is not None and not -MAX_DISPARITY <= span[0] < span[1] <= MAX_DISPARITY:
        raise InputError(
            f"the search range is {span[0]:g} to {span[1]:g}, but must rise, and lie within "
            f"±{MAX_DISPARITY} pixels"
        )


def estimate_disparity(
    field: LightField, method: str, span: Span | None, device: torch.device, progress: Progress
) -> DepthMap:
    """Without a `span` of disparities to search, it finds its own."""
    check_method(method, span)
    progress.report(0, "Finding the range of depths")
    sought = span or find_span(field.views, device)

    def report(share: float) -> None:
        progress.report(0.1 + 0.9 * share, "Estimating disparity")

    solve = spo_disparity if method == "spo" else learned_disparity
    disparity, confidence = solve(field.views, sought, device, report)
    return DepthMap(
        disparity.cpu().numpy().copy(),
        confidence.cpu().numpy().copy(),
        eight_bits(field.centre).copy(),
        field.geometry,
        sought,
    )
