"""SPO, the spinning parallelogram operator (Zhang, Sheng, Li, Zhang and Xiong, 2016).

An epipolar image stacks one line of pixels from each view in a row or column of the grid. A point
of the scene draws a line in it, whose slope is its disparity, and which parts two regions of
different colours. Each candidate disparity, or *label*, scores the χ² distance between the weighted
histograms on the two sides of its line.
"""

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ..light_field import Span, ViewArray
from ..pixels import box_mean, views_at_offsets
from ..stereo.learned import ProgressCallback

# The authors' settings: the candidate disparities, the histograms' bins, the scale of the weights
# beside a line in pixels, and the scale of the confidence that fuses the two directions.
_LABELS, _BINS, _ALPHA, _SIGMA = 64, 64, 0.8, 0.26
# The authors' settings of the guided filter: its radius and its regularisation.
_RADIUS_PX, _EPSILON = 7, 1e-4
# With one sample to a pixel, a line's score would depend on where it falls between pixels.
_SAMPLES_PER_PX = 2
# The number of pixels that are scored at a time, on a CPU and on a GPU.
_PIXELS_AT_ONCE, _GPU_PIXELS_AT_ONCE = 512, 16_384


@torch.inference_mode()
def spo_disparity(
    views: ViewArray,
    span: Span,
    device: torch.device,
    report: ProgressCallback,
) -> tuple[Tensor, Tensor]:
    """Return the centre view's disparity, as one of 64 values over `span`, and its confidence.

    Both are (height, width). Only the central row and column of views are used. The confidence runs
    from 0 to 1, and only ranks the pixels by how clear their best score is.
    """
    labels = torch.linspace(*span, _LABELS, device=device)
    rows, columns = ([i - count // 2 for i in range(count)] for count in views.shape[:2])
    centre = views_at_offsets(views, [(0, 0)], device)[0]
    # The histograms of a dark scene would have few bins in use.
    scale = _BINS / (float(centre.max()) + 1e-3)
    across = _histogram_bins(views_at_offsets(views, [(0, c) for c in columns], device) * scale)
    down = _histogram_bins(views_at_offsets(views, [(r, 0) for r in rows], device).mT * scale)
    both = (
        _line_scores(across, columns, labels, lambda share: report(0.45 * share)),
        _line_scores(down, rows, labels, lambda share: report(0.45 + 0.45 * share)).mT,
    )
    weights = [_confidence(scores) for scores in both]
    fused = (both[0].mul_(weights[0]) + both[1].mul_(weights[1])) / (weights[0] + weights[1])
    smooth = _guided_filter(fused, centre, lambda share: report(0.9 + 0.1 * share))
    peak, label = smooth.max(0)
    return labels[label], (2 * (peak - smooth.mean(0)) / (peak + 0.5)).clamp(0, 1)


def _histogram_bins(images: Tensor) -> Tensor:
    """Return the histogram bin of each sample of (views, 3, lines, length) images, as uint8.

    The values must be scaled to 0 to `_BINS`. Each line is resampled `_SAMPLES_PER_PX` times finer.
    """
    size = images.shape[2], _SAMPLES_PER_PX * (images.shape[3] - 1) + 1
    finer: Tensor = interpolate(images, size, mode="bilinear", align_corners=True)
    return finer.clamp_(max=_BINS - 1).byte()


def _line_scores(
    bins: Tensor, steps: list[int], labels: Tensor, report: ProgressCallback
) -> Tensor:
    """Return the (labels, lines, length) χ² scores of (views, 3, lines, samples) histogram bins.

    `steps` are the views' offsets from the centre, and `labels` the candidate disparities. The
    score is Σ (g − h)² / (g + h) over the bins of the histograms g and h on a candidate line's two
    sides. The samples around a pixel fall in few bins, so only those bins are summed, for all
    labels in one matrix product.
    """
    reach = _SAMPLES_PER_PX * int(labels.abs().max() * max(map(abs, steps)) + 3 * _ALPHA + 1)
    taps = torch.arange(-reach, reach + 1, device=bins.device)
    distance = taps[:, None] / _SAMPLES_PER_PX + labels.new_tensor(steps)[:, None, None] * labels
    weights = distance * (-distance.square() / (2 * _ALPHA**2)).clamp(min=-20).exp()
    weights = weights * (distance.abs() <= 3 * _ALPHA)
    view, tap = weights.any(-1).nonzero(as_tuple=True)
    weights = weights[view, tap]
    # With g and h on the two sides, these give g − h and g + h.
    difference, total = weights, weights.abs()

    padded = pad(bins, (reach, reach, 0, 0), mode="replicate")
    windows = padded.unfold(3, len(taps), _SAMPLES_PER_PX).permute(2, 3, 1, 0, 4)
    lines, length = windows.shape[:2]
    scores = labels.new_zeros(lines, length, _LABELS)
    count = max(
        1, (_PIXELS_AT_ONCE if bins.device.type == "cpu" else _GPU_PIXELS_AT_ONCE) // length
    )
    for start in range(0, lines, count):
        report(start / lines)
        held = windows[start : start + count][..., view, tap].flatten(0, 2)
        present = held.new_zeros(len(held), _BINS).scatter_(1, held.long(), 1)
        window, which = present.nonzero(as_tuple=True)
        hits = held.index_select(0, window).eq_(which.byte()[:, None]).float()
        terms = (hits @ difference).square_().div_((hits @ total).add_(1e-9))
        scores[start : start + count].view(-1, _LABELS).index_add_(0, window // 3, terms)
    return scores.permute(2, 0, 1)


def _confidence(scores: Tensor) -> Tensor:
    """Return (height, width) weights by which the horizontal and the vertical scores are fused.

    A pixel's weight is exp(−mean / max / 2σ²) of its (labels, height, width) `scores`.
    """
    return (-scores.mean(0) / (scores.amax(0) + 1e-9) / (2 * _SIGMA**2)).exp()


def _guided_filter(maps: Tensor, guide: Tensor, report: ProgressCallback) -> Tensor:
    """Smooth each of the (N, height, width) maps, keeping the edges of a (3, height, width) guide.

    This is the guided filter of He, Sun and Tang. Contiguous maps are overwritten.
    """

    def mean(images: Tensor) -> Tensor:
        return box_mean(pad(images, (_RADIUS_PX,) * 4, mode="replicate"), 2 * _RADIUS_PX + 1)

    guide = guide - guide.mean((1, 2), keepdim=True)
    level = mean(guide)
    spread = mean(guide[:, None] * guide) - level[:, None] * level
    spread = spread.movedim((0, 1), (2, 3)) + _EPSILON * torch.eye(3, device=guide.device)
    inverse = torch.linalg.inv(spread).movedim((2, 3), (0, 1)).contiguous()
    smooth = maps.contiguous()
    for index, one in enumerate(smooth[:, None]):
        report(index / len(maps))
        own = mean(one)
        slope = (inverse * (mean(guide * one) - level * own)).sum(1)
        offset = own - (slope * level).sum(0)
        smooth[index] = (mean(slope) * guide).sum(0) + mean(offset)[0]
    return smooth
