"""Finding the range of disparities that a scene holds, at a fraction of the cost of a full map."""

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

# Views are shrunk to about this side, and swept at this many labels or at twice as many.
_COARSE_SIDE_PX, _LABELS = 128, 48
# The first sweep takes views up to this many steps from the centre. Fewer widen its span.
_FIRST_REACH = 4
# The confidence above which a pixel's disparity is believed.
_CONFIDENT = 0.7
# A disparity within this many labels of the sweep's ends may really lie beyond them.
_END_LABELS = 2
# A confident sweep is wide enough if less than this share of its pixels lies at its ends.
_MOST_AT_ENDS = 0.005
# A wider sweep is coarser, so it is taken only if it raises the mean confidence by this much.
_LEAST_GAIN = 0.03
# So many pixels make a surface, in the coarse map and in a full-size patch. Fewer, at an end of
# the range, are taken for outliers.
_SURFACE_PIXELS, _PATCH_SURFACE_PIXELS = 6, 18
# The range is widened at each end by this share of its width, and by this share of a label.
_SPARE_SHARE, _SPARE_LABELS = 0.03, 0.3
# The full-size patches that check an end: their side, their number, and their spare margin.
_PATCH_PX, _MOST_PATCHES, _SPARE_PX = 48, 5, 8
# A patch confirms an end if it comes within this many coarse labels of it.
_TOLERANCE_LABELS = 1.5


@dataclass(frozen=True)
class CoarseDisparity:
    """A coarse disparity holds the disparity and confidence of views shrunk by `factor` each way.

    Both maps have the shrunken views' (height, width). `disparity` is in pixels of the full-size
    views, and so is `label_px`, the step between the disparities that were tried.
    """

    disparity: FloatMap
    confidence: FloatMap
    factor: int
    label_px: float

    def confident(self) -> NDArray[np.bool_]:
        """Return the mask of the confident pixels, or of the better half if that is more."""
        least = min(_CONFIDENT, float(np.median(self.confidence)))
        confident: NDArray[np.bool_] = self.confidence >= least
        if min(confident.shape) > 32:  # At the border, views are compared with their padding.
            confident = np.pad(confident[2:-2, 2:-2], 2)
        return confident if confident.sum() > _SURFACE_PIXELS else np.ones_like(confident)

    def span(self) -> Span:
        """Return the range of the confident pixels' disparities, without outliers, and widened."""
        values = np.sort(self.disparity[self.confident()])
        return self.widened(float(values[_SURFACE_PIXELS]), float(values[-_SURFACE_PIXELS]))

    def widened(self, low: float, high: float) -> Span:
        """Return the range between two disparities, with room at each end for the map's errors."""
        spare = _SPARE_SHARE * abs(high - low) + _SPARE_LABELS * self.label_px
        return min(low, high) - spare, max(low, high) + spare


def coarse_disparity(views: ViewArray, device: torch.device) -> CoarseDisparity:
    """Estimate the disparity of shrunken views, without being told its range.

    The sweep is repeated over ever wider ranges, for as long as that raises the confidence.
    """
    grid = views.shape[0], views.shape[1]
    factor = max(1, round(math.sqrt(views.shape[2] * views.shape[3]) / _COARSE_SIDE_PX))
    reach, count = min(_FIRST_REACH, max(grid) // 2), _LABELS
    found: list[CoarseDisparity] = []
    while count <= 2 * _LABELS:
        rays = ray_offsets(grid, reach)
        shrunk = (
            avg_pool2d(views_at_offsets(views, [o], device), factor, ceil_mode=True)
            for o in distinct_offsets(rays)
        )
        small = torch.cat(list(shrunk))
        sweep = padded_sweep(small, rays, range(-count // 2, count // 2))
        disparity, confidence = (one.cpu().numpy() for one in solve_sweep(sweep, small.shape[2:]))
        at_ends = np.abs(disparity) * sweep.labels_per_px > count / 2 - _END_LABELS
        confidence = confidence * ~at_ends
        if found and confidence.mean() < found[-1].confidence.mean() + _LEAST_GAIN:
            break
        found.append(
            CoarseDisparity(disparity * factor, confidence, factor, factor / sweep.labels_per_px)
        )
        if confidence.mean() > _CONFIDENT and at_ends.mean() < _MOST_AT_ENDS:
            break
        reach, count = (reach // 2, count) if reach > 1 else (1, 2 * count)
    return found[-1]


def find_disparity_range(views: ViewArray, device: torch.device) -> Span:
    """Return the lowest and highest disparity to search, in pixels per step between views.

    Shrinking averages a surface's texture away and leaves the reflections in it, which seem to lie
    far behind. So each end of the coarse map's range is checked on patches at full size.
    """
    coarse = coarse_disparity(views, device)
    if coarse.factor == 1:
        return coarse.span()
    patch = partial(
        _confident_in_patch, views, coarse.span(), brightness_gain(views, device), device
    )
    return coarse.widened(-_checked_end(coarse, patch, -1), _checked_end(coarse, patch, 1))


def _checked_end(
    coarse: CoarseDisparity, patch: Callable[[NDArray[np.intp]], Tensor], sign: int
) -> float:
    """Return the largest `sign` × disparity of the coarse map that full-size patches confirm.

    `sign` is 1 for the near end of the range, and -1 for the far end. `patch` gives the confident
    disparities around a (y, x) pixel of the full-size views.
    """
    values, remaining, confirmed = sign * coarse.disparity, coarse.confident(), -math.inf
    tolerance = _TOLERANCE_LABELS * coarse.label_px
    for turn in range(_MOST_PATCHES + 1):
        if remaining.sum() <= _SURFACE_PIXELS:
            break
        end = float(np.sort(values[remaining])[-_SURFACE_PIXELS])
        if end < confirmed + tolerance or turn == _MOST_PATCHES:
            return max(end, confirmed)
        extreme = remaining & (values >= end)
        crowd = ndimage.uniform_filter(extreme.astype(np.float32), 5) * extreme
        place = np.unravel_index(crowd.argmax(), crowd.shape)
        confident = (sign * patch(np.multiply(place, coarse.factor))).sort().values
        enough = len(confident) > _PATCH_SURFACE_PIXELS
        patch_end = float(confident[-_PATCH_SURFACE_PIXELS] if enough else np.median(values))
        if patch_end > end - tolerance:
            return max(end, patch_end, confirmed)
        # The whole region that lies beyond what the patch holds was an illusion.
        regions, _ = ndimage.label(values > patch_end + tolerance)
        remaining = remaining & (regions != regions[place])
        confirmed = max(confirmed, patch_end)
    return confirmed


def _confident_in_patch(
    views: ViewArray, span: Span, gain: float, device: torch.device, centre: NDArray[np.intp]
) -> Tensor:
    """Return the disparities of the confident pixels in a patch about the (y, x) `centre`."""
    shape = np.array(views.shape[2:4])
    corner = np.clip(centre - _PATCH_PX // 2, 0, np.maximum(0, shape - _PATCH_PX))
    margin = math.ceil(max(map(abs, span)) * (max(views.shape[:2]) // 2)) + _SPARE_PX
    (top, left), (bottom, right) = np.maximum(0, corner - margin), corner + _PATCH_PX + margin
    sweep = sweep_for_span(views[:, :, top:bottom, left:right], span, device, gain)
    rows, columns = (min(_PATCH_PX, size) for size in sweep.shape)
    window = int(corner[0] - top), int(corner[1] - left), rows, columns
    disparity, confidence = solve_tile(sweep, window)
    confident: Tensor = disparity[confidence > _CONFIDENT]
    return confident
