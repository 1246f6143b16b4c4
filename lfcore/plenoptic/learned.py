"""The default disparity method: a plane sweep, read by a small network, in tiles."""

import math
import threading
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d, pad

from ..devices import network_dtype, reduced_precision
from ..memory import shrinking_to_fit
from .light_field import Views
from .network import EVIDENCE, LABEL_MULTIPLE, PIXEL_MULTIPLE
from .pixels import pick
from .sweep import CHANNELS, Offset, Sweep, Window, offsets_of, star
from .tiles import cut_up, rounded_up, tiles_of
from .weights import shipped_network
from .workers import side_by_side

Span = tuple[float, float]
Report = Callable[[float], None]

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
    views: Views, span: Span, device: torch.device, report: Report = lambda share: None
) -> tuple[Tensor, Tensor]:
    """The centre view's (height, width) disparity, sought within `span`, and its confidence."""
    return solve(sweep_over(views, span, device), views.shape[2:4], report)


def reach_for(grid: tuple[int, int], span: Span) -> int:
    """How far from the centre the views in use lie."""
    return int(min(max(grid) // 2, max(1, _LABELS_WANTED / 2 / (span[1] - span[0] + 1e-6))))


def sweep_over(views: Views, span: Span, device: torch.device, gain: float | None = None) -> Sweep:
    grid = views.shape[0], views.shape[1]
    reach = reach_for(grid, span)
    rays = star(grid, reach)
    first = math.floor(2 * reach * span[0]) - _SPARE_LABELS
    needed = math.ceil(2 * reach * span[1]) + _SPARE_LABELS + 1 - first
    count = max(_FEWEST_LABELS, rounded_up(needed, LABEL_MULTIPLE))
    first -= (count - needed) // 2
    labels = range(first, first + count)
    return sweep_of(pick(views, offsets_of(rays), device), rays, labels, gain)


def gain_of(views: Views, device: torch.device) -> float:
    """What lets dark views, such as ten bits kept in sixteen, count as bright ones do."""
    step = 1 + math.isqrt(views[0, 0].size) // _GAIN_SAMPLES
    return _brightening(pick(views[:, :, ::step, ::step], [(0, 0)], device)[0])


def _brightening(view: Tensor) -> float:
    top = float(view.amax(0).flatten()[::7].quantile(0.995))
    return _DIMMEST / top if 0 < top < _DIMMEST else 1.0


def sweep_of(
    views: Tensor, rays: list[list[Offset]], labels: range, gain: float | None = None
) -> Sweep:
    """Of (N, 3, height, width) views, made bright enough and padded as the network needs."""
    if (gain := gain or _brightening(views[0])) != 1:
        views = views * gain
    below, right = (-size % PIXEL_MULTIPLE for size in views.shape[2:])
    if below or right:
        views = pad(views, (0, right, 0, below), mode="replicate")
    return Sweep.of(views, rays, labels)


def solve(
    sweep: Sweep, shape: tuple[int, ...], report: Report = lambda share: None
) -> tuple[Tensor, Tensor]:
    """Disparity and confidence for views of this shape, in tiles that bound the memory."""
    result = sweep.views[0, 0].new_empty(2, *sweep.shape)

    def in_tiles(side: int) -> None:
        tiles = tiles_of(sweep.shape, side, _OVERLAP_PX)
        for index, tile in enumerate(tiles):
            part = partial(_report_part, report, index, len(tiles))
            result[:, *tile.core] = solve_tile(sweep, tile.window, part)[:, *tile.kept]

    largest = min(max(sweep.shape), math.isqrt(_TILE_VOXELS // len(sweep.labels)))
    shrinking_to_fit(in_tiles, max(_SMALLEST_TILE_PX, largest), _SMALLEST_TILE_PX)
    return result[0, : shape[0], : shape[1]], result[1, : shape[0], : shape[1]]


@torch.inference_mode()
def solve_tile(sweep: Sweep, tile: Window, report: Report = lambda share: None) -> Tensor:
    """(2, height, width): disparity and confidence."""
    centre, count = sweep.centre(tile), len(sweep.labels)
    network, dtype = shipped_network(centre.device), network_dtype(centre.device)
    height, width = tile[2:]
    evidence = centre.new_empty(count // 2, height // 2, width // 2, 8 * EVIDENCE, dtype=dtype)
    evidence, lowest = evidence.movedim(-1, 1), evidence.new_empty(CHANNELS, height, width)
    # A processor wants windows that fit its cache, and a graphics card as few as possible.
    voxels = _WINDOW_VOXELS if centre.device.type == "cpu" else _TILE_VOXELS // 2
    windows = cut_up((height, width), math.isqrt(voxels // count))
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


def _report_part(report: Report, index: int, count: int, share: float) -> None:
    report((index + share) / count)
