"""The default disparity method: a plane sweep, read by a small network, in tiles."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d, pad

from lfcore.common.devices import network_dtype, reduced_precision, take_cores
from lfcore.common.gpu_memory import shrinking_to_fit

from ..light_field import Span, ViewArray
from ..pixels import views_at_offsets
from ..tiles import Rect, overlapping_tiles, rounded_up, split_into_windows
from .network import EVIDENCE_CHANNELS, LABEL_MULTIPLE, PIXEL_MULTIPLE, shipped_network
from .sweep import COST_CHANNELS, PlaneSweep, Rays, distinct_offsets, ray_offsets

# Slow work calls this with the share of it that is done, from 0 to 1. It may raise to cancel.
ProgressCallback = Callable[[float], None]

# Beyond this many labels, fewer views are used: they cover the same span with fewer labels.
_LABELS_WANTED = 96
# The network was trained on sweeps of at least this many labels.
_FEWEST_LABELS = 12
# Labels beyond each end of the span, so that a peak at an end has both its flanks.
_SPARE_LABELS = 2
# A tile's pixels times its labels, which bounds the memory. Tiles overlap so that no seams show.
_TILE_VOXELS, _OVERLAP_PX = 20_000_000, 32
_SMALLEST_TILE_PX = 4 * _OVERLAP_PX
# The costs of a window of this many voxels stay in a processor's cache.
_WINDOW_VOXELS = 250_000
# The share of a tile's time that its costs take, for the progress bar.
_COSTS_SHARE = 0.6
# Further threads would only wait for the interpreter's lock.
_MOST_WORKERS = 4
# Views are brightened until this quantile of their pixels reaches this level, of 1.
_HIGHLIGHT_QUANTILE, _LEAST_HIGHLIGHT = 0.995, 0.4
# That level is measured on a view that is thinned to at most the square of this many values.
_GAIN_SAMPLES = 1000


def learned_disparity(
    views: ViewArray,
    span: Span,
    device: torch.device,
    report: ProgressCallback = lambda share: None,
) -> tuple[Tensor, Tensor]:
    """Return the centre view's disparity, searched within `span`, and its confidence from 0 to 1.

    Both are (height, width). The confidence estimates the chance that the disparity's error, times
    the steps to the outermost view in use, is below 0.28 pixels. With 9×9 views, that is an error
    of 0.07 pixels.
    """
    return solve_sweep(sweep_for_span(views, span, device), views.shape[2:4], report)


def reach_for(grid: tuple[int, int], span: Span) -> int:
    """Return how many steps from the centre view a sweep over this span should take its views.

    A wide span gets a shorter reach, which keeps its labels to about `_LABELS_WANTED`.
    """
    return int(min(max(grid) // 2, max(1, _LABELS_WANTED / 2 / (span[1] - span[0] + 1e-6))))


def sweep_for_span(
    views: ViewArray, span: Span, device: torch.device, gain: float | None = None
) -> PlaneSweep:
    """Choose the views and the labels that cover a span of disparities, and return their sweep.

    The views are multiplied by `gain`, or without one are brightened as far as they need.
    """
    grid = views.shape[0], views.shape[1]
    reach = reach_for(grid, span)
    rays = ray_offsets(grid, reach)
    first = math.floor(2 * reach * span[0]) - _SPARE_LABELS
    needed = math.ceil(2 * reach * span[1]) + _SPARE_LABELS + 1 - first
    count = max(_FEWEST_LABELS, rounded_up(needed, LABEL_MULTIPLE))
    first -= (count - needed) // 2
    labels = range(first, first + count)
    return padded_sweep(views_at_offsets(views, distinct_offsets(rays), device), rays, labels, gain)


def brightness_gain(views: ViewArray, device: torch.device) -> float:
    """Return the factor, 1 or more, that brings dark views up to the level that networks expect.

    Views of 10 bits that are stored in 16 without scaling need such a gain, for example.
    """
    step = 1 + math.isqrt(views[0, 0].size) // _GAIN_SAMPLES
    return _gain_for(views_at_offsets(views[:, :, ::step, ::step], [(0, 0)], device)[0])


def _gain_for(view: Tensor) -> float:
    """Return the factor, 1 or more, that brightens a dark (3, height, width) view from 0 to 1."""
    top = float(view.amax(0).flatten()[::7].quantile(_HIGHLIGHT_QUANTILE))
    return _LEAST_HIGHLIGHT / top if 0 < top < _LEAST_HIGHLIGHT else 1.0


def padded_sweep(views: Tensor, rays: Rays, labels: range, gain: float | None = None) -> PlaneSweep:
    """Return the sweep of (N, 3, height, width) views, brightened and padded for the network.

    The views are in `distinct_offsets` order. Without a `gain`, the centre view decides it.
    """
    if (gain := gain or _gain_for(views[0])) != 1:
        views = views * gain
    below, right = (-size % PIXEL_MULTIPLE for size in views.shape[2:])
    if below or right:
        views = pad(views, (0, right, 0, below), mode="replicate")
    return PlaneSweep.of(views, rays, labels)


def solve_sweep(
    sweep: PlaneSweep, shape: tuple[int, ...], report: ProgressCallback = lambda share: None
) -> tuple[Tensor, Tensor]:
    """Return a sweep's disparity and confidence, cropped to the views' (height, width) `shape`.

    The work goes in tiles that bound the memory, and in smaller ones if a GPU runs out of it.
    """
    result = sweep.views[0, 0].new_empty(2, *sweep.shape)

    def in_tiles(side: int) -> None:
        tiles = overlapping_tiles(sweep.shape, side, _OVERLAP_PX, PIXEL_MULTIPLE)
        for index, tile in enumerate(tiles):
            part = partial(_report_part, report, index, len(tiles))
            result[:, *tile.core] = solve_tile(sweep, tile.window, part)[:, *tile.kept]

    largest = min(max(sweep.shape), math.isqrt(_TILE_VOXELS // len(sweep.labels)))
    shrinking_to_fit(in_tiles, max(_SMALLEST_TILE_PX, largest), _SMALLEST_TILE_PX)
    return result[0, : shape[0], : shape[1]], result[1, : shape[0], : shape[1]]


@torch.inference_mode()
def solve_tile(
    sweep: PlaneSweep, tile: Rect, report: ProgressCallback = lambda share: None
) -> Tensor:
    """Return the disparity and confidence of one tile of a sweep, stacked as (2, height, width).

    The tile's sides must be multiples of PIXEL_MULTIPLE.
    """
    centre, count = sweep.centre(tile), len(sweep.labels)
    network, dtype = shipped_network(centre.device), network_dtype(centre.device)
    height, width = tile[2:]
    evidence = centre.new_empty(
        count // 2, height // 2, width // 2, 8 * EVIDENCE_CHANNELS, dtype=dtype
    )
    evidence, lowest = evidence.movedim(-1, 1), evidence.new_empty(COST_CHANNELS, height, width)
    # A processor wants windows that fit its cache, and a graphics card as few as possible.
    voxels = _WINDOW_VOXELS if centre.device.type == "cpu" else _TILE_VOXELS // 2
    windows = split_into_windows((height, width), math.isqrt(voxels // count), PIXEL_MULTIPLE)
    per_thread = threading.local()

    @torch.inference_mode()
    def condense(window: Rect) -> None:
        y, x, rows, columns = window
        buffer = vars(per_thread).setdefault("buffer", evidence.new_empty(0))
        costs = sweep.costs((tile[0] + y, tile[1] + x, rows, columns), buffer)
        with reduced_precision(centre.device):
            blocks, least = network.condense(costs, sweep.labels)
        evidence[..., y // 2 : (y + rows) // 2, x // 2 : (x + columns) // 2] = blocks
        lowest[:, y : y + rows, x : x + columns] = least

    _run_in_parallel(condense, windows, centre.device, lambda share: report(_COSTS_SHARE * share))
    report(_COSTS_SHARE)
    with reduced_precision(centre.device):
        estimate = network(evidence, lowest, centre, sweep.labels)
    disparity = (estimate.best() + sweep.labels.start) / sweep.labels_per_px
    return torch.stack([disparity, estimate.confidence.sigmoid() * _texture_mask(centre[3:])])


def _texture_mask(detail: Tensor) -> Tensor:
    """Return (height, width) weights from the centre view's (1, height, width) fine `detail`.

    They are 1 near any texture, and fall to 0 well inside a blank area such as a burnt-out sky,
    where the network can only guess.
    """
    near = max_pool2d(max_pool2d(detail.abs(), 8), 5, 1, 2)
    share: Tensor = interpolate((255 * near).clamp(max=1)[None], scale_factor=8, mode="bilinear")
    return share[0, 0]


def _report_part(report: ProgressCallback, index: int, count: int, share: float) -> None:
    """Report that this `share` of part `index`, of `count` equal parts, is done."""
    report((index + share) / count)


def _run_in_parallel(
    work: Callable[[Rect], None],
    windows: Sequence[Rect],
    device: torch.device,
    report: ProgressCallback,
) -> None:
    """Call `work` for each window, which is a rectangle of a tile, on several threads of a CPU.

    One window is too small to share among the cores. `report` is called on this thread. If it
    raises, the windows that have not begun are cancelled.
    """
    cores = torch.get_num_threads()
    if device.type != "cpu" or min(cores, len(windows)) == 1:
        for index, window in enumerate(windows):
            report(index / len(windows))
            work(window)
        return
    futures = [_thread_pool(cores).submit(work, window) for window in windows]
    try:
        for index, future in enumerate(futures):
            report(index / len(windows))
            future.result()
    finally:
        wait([future for future in futures if not future.cancel()])


@cache
def _thread_pool(cores: int) -> ThreadPoolExecutor:
    """Return a pool of threads, among which this many cores are divided."""
    count = min(cores, _MOST_WORKERS)
    return ThreadPoolExecutor(count, "window", initializer=take_cores, initargs=(cores // count,))
