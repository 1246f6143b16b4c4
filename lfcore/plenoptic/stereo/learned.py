"""The default disparity method: a plane sweep, read by a small network, in tiles."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d, pad

from lfcore.common.devices import network_dtype, reduced_precision, take_cores
from lfcore.common.gpu_memory import shrinking_to_fit

from ..light_field import Span, ViewArray
from ..pixels import views_at_offsets
from ..tiles import overlapping_tiles, rounded_up, split_into_windows
from ..views.models import shipped_network
from .network import EVIDENCE, LABEL_MULTIPLE, PIXEL_MULTIPLE
from .sweep import CHANNELS, Offset, PlaneSweep, Window, distinct_offsets, ray_offsets

# JOINED:
# Jobs whose steps are too small for torch to share among the cores, one on each core instead.


Job = TypeVar("Job")

# More would only wait for the interpreter.
_MOST_WORKERS = 4


def side_by_side(
    work: Callable[[Job], None],
    jobs: Sequence[Job],
    device: torch.device,
    report: Callable[[float], None],
) -> None:
    """`report` is called on this thread. If it raises, the jobs that have not begun never do."""
    cores = torch.get_num_threads()
    if device.type != "cpu" or min(cores, len(jobs)) == 1:
        for index, job in enumerate(jobs):
            report(index / len(jobs))
            work(job)
        return
    futures = [_workers(cores).submit(work, job) for job in jobs]
    try:
        for index, future in enumerate(futures):
            report(index / len(jobs))
            future.result()
    finally:
        wait([future for future in futures if not future.cancel()])


@cache
def _workers(cores: int) -> ThreadPoolExecutor:
    count = min(cores, _MOST_WORKERS)
    pool, all_started = ThreadPoolExecutor(count, "window"), threading.Barrier(count)

    def start(_: int) -> None:
        take_cores(cores // count)
        all_started.wait()

    list(pool.map(start, range(count)))
    torch.set_num_threads(cores)  # For the threads that start later.
    return pool


ProgressCallback = Callable[[float], None]

# Beyond this many labels, fewer views are used: they cover the same span with fewer labels.
_LABELS_WANTED = 96
_FEWEST_LABELS = 12
_SPARE_LABELS = 2
_TILE_VOXELS = 20_000_000
_OVERLAP_PX = 32
_SMALLEST_TILE_PX = 4 * _OVERLAP_PX
_WINDOW_VOXELS = 250_000
_DIMMEST, _GAIN_SAMPLES = 0.4, 1000


def learned_disparity(
    views: ViewArray,
    span: Span,
    device: torch.device,
    report: ProgressCallback = lambda share: None,
) -> tuple[Tensor, Tensor]:
    """The centre view's (height, width) disparity, sought within `span`, and its confidence."""
    return solve_sweep(sweep_for_span(views, span, device), views.shape[2:4], report)


def reach_for(grid: tuple[int, int], span: Span) -> int:
    """How far from the centre the views in use lie."""
    return int(min(max(grid) // 2, max(1, _LABELS_WANTED / 2 / (span[1] - span[0] + 1e-6))))


def sweep_for_span(
    views: ViewArray, span: Span, device: torch.device, gain: float | None = None
) -> PlaneSweep:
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
    """What lets dark views, such as ten bits kept in sixteen, count as bright ones do."""
    step = 1 + math.isqrt(views[0, 0].size) // _GAIN_SAMPLES
    return _brightening(views_at_offsets(views[:, :, ::step, ::step], [(0, 0)], device)[0])


def _brightening(view: Tensor) -> float:
    top = float(view.amax(0).flatten()[::7].quantile(0.995))
    return _DIMMEST / top if 0 < top < _DIMMEST else 1.0


def padded_sweep(
    views: Tensor, rays: list[list[Offset]], labels: range, gain: float | None = None
) -> PlaneSweep:
    """Of (N, 3, height, width) views, made bright enough and padded as the network needs."""
    if (gain := gain or _brightening(views[0])) != 1:
        views = views * gain
    below, right = (-size % PIXEL_MULTIPLE for size in views.shape[2:])
    if below or right:
        views = pad(views, (0, right, 0, below), mode="replicate")
    return PlaneSweep.of(views, rays, labels)


def solve_sweep(
    sweep: PlaneSweep, shape: tuple[int, ...], report: ProgressCallback = lambda share: None
) -> tuple[Tensor, Tensor]:
    """Disparity and confidence for views of this shape, in tiles that bound the memory."""
    result = sweep.views[0, 0].new_empty(2, *sweep.shape)

    def in_tiles(side: int) -> None:
        tiles = overlapping_tiles(sweep.shape, side, _OVERLAP_PX)
        for index, tile in enumerate(tiles):
            part = partial(_report_part, report, index, len(tiles))
            result[:, *tile.core] = solve_tile(sweep, tile.window, part)[:, *tile.kept]

    largest = min(max(sweep.shape), math.isqrt(_TILE_VOXELS // len(sweep.labels)))
    shrinking_to_fit(in_tiles, max(_SMALLEST_TILE_PX, largest), _SMALLEST_TILE_PX)
    return result[0, : shape[0], : shape[1]], result[1, : shape[0], : shape[1]]


@torch.inference_mode()
def solve_tile(
    sweep: PlaneSweep, tile: Window, report: ProgressCallback = lambda share: None
) -> Tensor:
    """(2, height, width): disparity and confidence."""
    centre, count = sweep.centre(tile), len(sweep.labels)
    network, dtype = shipped_network(centre.device), network_dtype(centre.device)
    height, width = tile[2:]
    evidence = centre.new_empty(count // 2, height // 2, width // 2, 8 * EVIDENCE, dtype=dtype)
    evidence, lowest = evidence.movedim(-1, 1), evidence.new_empty(CHANNELS, height, width)
    # A processor wants windows that fit its cache, and a graphics card as few as possible.
    voxels = _WINDOW_VOXELS if centre.device.type == "cpu" else _TILE_VOXELS // 2
    windows = split_into_windows((height, width), math.isqrt(voxels // count))
    own = threading.local()

    @torch.inference_mode()
    def condense(window: Window) -> None:
        y, x, rows, columns = window
        memory = vars(own).setdefault("memory", evidence.new_empty(0))
        costs = sweep.costs((tile[0] + y, tile[1] + x, rows, columns), memory)
        with reduced_precision(centre.device):
            blocks, least = network.condense(costs, sweep.labels)
        evidence[..., y // 2 : (y + rows) // 2, x // 2 : (x + columns) // 2] = blocks
        lowest[:, y : y + rows, x : x + columns] = least

    side_by_side(condense, windows, centre.device, lambda share: report(0.6 * share))
    report(0.6)
    with reduced_precision(centre.device):
        estimate = network(evidence, lowest, centre, sweep.labels)
    disparity = (estimate.best() + sweep.labels.start) / sweep.labels_per_px
    return torch.stack([disparity, estimate.confidence.sigmoid() * _textured(centre[3:])])


def _textured(detail: Tensor) -> Tensor:
    """0 well inside what is blank, such as a burnt-out sky, where the network can only guess."""
    near = max_pool2d(max_pool2d(detail.abs(), 8), 5, 1, 2)
    share: Tensor = interpolate((255 * near).clamp(max=1)[None], scale_factor=8, mode="bilinear")
    return share[0, 0]


def _report_part(report: ProgressCallback, index: int, count: int, share: float) -> None:
    report((index + share) / count)
