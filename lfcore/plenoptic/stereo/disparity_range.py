"""Finding the span of disparities that a scene holds, at a fraction of the cost of solving it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..light_field import FloatMap, Span, ViewArray
from ..pixels import views_at_offsets
from .learned import brightness_gain, padded_sweep, solve_sweep, solve_tile, sweep_for_span
from .sweep import distinct_offsets, ray_offsets

_SIDE, _LABELS = 128, 48
_SURE = 0.7
_FEWEST = 6  # pixels that make a surface
_PATCH, _MOST_PATCHES, _SPARE_PX = 48, 5, 8


@dataclass(frozen=True)
class CoarseDisparity:
    """Maps that are smaller than the views by `factor`. Disparities are the views' own, and
    `label_px` is the step between those that were tried."""

    disparity: FloatMap
    confidence: FloatMap
    factor: int
    label_px: float

    def sure(self) -> NDArray[np.bool_]:
        sure: NDArray[np.bool_] = self.confidence >= min(_SURE, float(np.median(self.confidence)))
        if min(sure.shape) > 32:  # At the border, views are compared with their padding.
            sure = np.pad(sure[2:-2, 2:-2], 2)
        return sure if sure.sum() > _FEWEST else np.ones_like(sure)

    def span(self) -> Span:
        values = np.sort(self.disparity[self.sure()])
        return self.widened(float(values[_FEWEST]), float(values[-_FEWEST]))

    def widened(self, low: float, high: float) -> Span:
        spare = 0.03 * abs(high - low) + 0.3 * self.label_px
        return min(low, high) - spare, max(low, high) + spare


def coarse_disparity(views: ViewArray, device: torch.device) -> CoarseDisparity:
    """A look at small views, over a span that widens for as long as that explains more."""
    grid = views.shape[0], views.shape[1]
    factor = max(1, round(math.sqrt(views.shape[2] * views.shape[3]) / _SIDE))
    reach, count = min(4, max(grid) // 2), _LABELS
    found: list[CoarseDisparity] = []
    while count <= 2 * _LABELS:
        rays = ray_offsets(grid, reach)
        shrunk = (
            avg_pool2d(views_at_offsets(views, [o], device), factor, ceil_mode=True)
            for o in distinct_offsets(rays)
        )
        small = torch.cat(list(shrunk))
        sweep = padded_sweep(small, rays, range(-count // 2, count // 2))
        disparity, confidence = (map.cpu().numpy() for map in solve_sweep(sweep, small.shape[2:]))
        at_ends = np.abs(disparity) * sweep.labels_per_px > count / 2 - 2
        confidence = confidence * ~at_ends
        if found and confidence.mean() < found[-1].confidence.mean() + 0.03:
            break
        found.append(
            CoarseDisparity(disparity * factor, confidence, factor, factor / sweep.labels_per_px)
        )
        if confidence.mean() > _SURE and at_ends.mean() < 0.005:
            break
        reach, count = (reach // 2, count) if reach > 1 else (1, 2 * count)
    return found[-1]


def find_disparity_range(views: ViewArray, device: torch.device) -> Span:
    """Shrinking averages a surface's texture away, and leaves the reflections in it, which seem to
    lie far behind. So each end of the survey's span is checked on patches at full size."""
    seen = coarse_disparity(views, device)
    if seen.factor == 1:
        return seen.span()
    patch = partial(_sure_in_patch, views, seen.span(), brightness_gain(views, device), device)
    return seen.widened(-_checked_end(seen, patch, -1), _checked_end(seen, patch, 1))


def _checked_end(
    seen: CoarseDisparity, patch: Callable[[NDArray[np.intp]], Tensor], sign: int
) -> float:
    """The largest of `sign` × disparity."""
    values, left, proven = sign * seen.disparity, seen.sure(), -math.inf
    tolerance = 1.5 * seen.label_px
    for turn in range(_MOST_PATCHES + 1):
        if left.sum() <= _FEWEST:
            break
        end = float(np.sort(values[left])[-_FEWEST])
        if end < proven + tolerance or turn == _MOST_PATCHES:
            return max(end, proven)
        extreme = left & (values >= end)
        crowd = ndimage.uniform_filter(extreme.astype(np.float32), 5) * extreme
        place = np.unravel_index(crowd.argmax(), crowd.shape)
        sure = (sign * patch(np.multiply(place, seen.factor))).sort().values
        there = float(sure[-3 * _FEWEST] if len(sure) > 3 * _FEWEST else np.median(values))
        if there > end - tolerance:
            return max(end, there, proven)
        # The whole region that lies beyond what the patch holds was an illusion.
        regions, _ = ndimage.label(values > there + tolerance)
        left = left & (regions != regions[place])
        proven = max(proven, there)
    return proven


def _sure_in_patch(
    views: ViewArray, span: Span, gain: float, device: torch.device, centre: NDArray[np.intp]
) -> Tensor:
    """The disparities about this pixel of which the network is sure."""
    shape = np.array(views.shape[2:4])
    corner = np.clip(centre - _PATCH // 2, 0, np.maximum(0, shape - _PATCH))
    margin = math.ceil(max(map(abs, span)) * (max(views.shape[:2]) // 2)) + _SPARE_PX
    (top, left), (bottom, right) = np.maximum(0, corner - margin), corner + _PATCH + margin
    sweep = sweep_for_span(views[:, :, top:bottom, left:right], span, device, gain)
    rows, columns = (min(_PATCH, size) for size in sweep.shape)
    window = int(corner[0] - top), int(corner[1] - left), rows, columns
    disparity, confidence = solve_tile(sweep, window)
    sure: Tensor = disparity[confidence > _SURE]
    return sure
