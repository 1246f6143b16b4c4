"""BTAS, block traversal angular super-resolution (Shi and Zhou).

A model for a small block of views goes over a grid of any size. Blocks share their outer views,
and a new view that two of them make is their mean.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lfcore.common.errors import InputError
from lfcore.common.gpu_memory import explaining_full_gpu, reusing_memory, shrinking_to_fit
from lfcore.common.progress import Progress

from ..light_field import LightField, Span, ViewArray, check_size
from ..pixels import views_at
from ..stereo.disparity_range import coarse_disparity
from ..stereo.learned import ProgressCallback, brightness_gain
from ..stereo.network import PIXEL_MULTIPLE
from ..stereo.sweep import Offset
from ..tiles import Tile, overlapping_tiles
from .ddasr import Gates
from .guide import BlockWarper, anchor_of
from .models import SlimModel, ViewModel

UPSAMPLING_STAGE = "Making new views"
_SMALLEST_TILE_PX = 96
# A card's tile is as large as one of a processor's for each such share of its memory.
_CARD_SHARE_BYTES, _MOST_SHARES = 2**31, 8


def dense_grid(field: LightField, model: ViewModel) -> tuple[int, int]:
    """The grid that the model makes of this one, if it can."""
    side, (rows, columns) = model.config.inputs, field.grid
    if min(rows, columns) < side:
        raise InputError(f"has {columns}×{rows} views, but this model needs {side}×{side} or more")
    grid = (rows - 1) * model.factor + 1, (columns - 1) * model.factor + 1
    try:
        check_size(grid, field.shape)
    except InputError as error:
        raise InputError(f"with the new views, it {error}. Use fewer of its views") from error
    return grid


@reusing_memory()
def with_new_views(field: LightField, model: ViewModel, progress: Progress) -> LightField:
    """`upsampled`, with a note that says which views are new."""
    dense = upsample_views(field, model, lambda share: progress.report(share, UPSAMPLING_STAGE))
    rows, columns = field.grid
    kept = ", ".join(str(model.factor * step) for step in range(3))
    return dense.with_note(
        f"The {columns}×{rows} views of the input are those whose row and column are both among "
        f"{kept}… The others are new."
    )


@explaining_full_gpu()
@torch.inference_mode()
def upsample_views(
    field: LightField,
    model: ViewModel,
    report: ProgressCallback = lambda share: None,
    *,
    span: Span | None = None,
    wanted: Callable[[Offset], bool] = lambda place: True,
    tile_px: int | None = None,
) -> LightField:
    """The light field with new views between its own, which stay exactly as they are.

    `span` holds its disparities, if they are known. New views that are not `wanted`, by their
    place in the new grid, stay black. It works on the model's device.
    """
    grid, factor, device = dense_grid(field, model), model.factor, model.device
    dense = np.zeros((*grid, *field.shape, 3), field.views.dtype)
    dense[::factor, ::factor] = field.views
    made = {
        block: [(factor * block[0] + row, factor * block[1] + column) for row, column in model.new]
        for block in _blocks(field.grid, model.config.inputs)
    }
    made = {block: places for block, places in made.items() if any(map(wanted, places))}
    makers = Counter(place for places in made.values() for place in places if wanted(place))

    margin, gain = model.margin, 1.0
    if isinstance(model, SlimModel):
        span = span or coarse_disparity(field.central(5).views, device).span()
        margin += math.ceil(max(map(abs, span)))
        gain = brightness_gain(field.views, device)

    def in_tiles(side: int) -> None:
        tiles = _tiles(field.shape, model, margin, side)
        # The central tile comes first, and its channel attention serves the others.
        gates: dict[Offset, Gates] = defaultdict(dict)
        for count, tile in enumerate(tiles):
            views = field.views[:, :, *tile.outer]
            given: Callable[[int, int], object]
            given = partial(_corners, views, model.config.inputs, device)
            if span and isinstance(model, SlimModel):
                given = BlockWarper(views, span, gain, device).warped
            means = _Means(dense[:, :, *tile.core], makers, gain)
            for index, (block, places) in enumerate(made.items()):
                report((count + index / len(made)) / len(tiles))
                means.add(places, model(given(*block), gates[block])[0, :, :, *tile.kept])

    shrinking_to_fit(in_tiles, tile_px or _tile_side(field.shape, model, margin), _SMALLEST_TILE_PX)
    geometry = field.geometry and replace(field.geometry, baseline=field.geometry.baseline / factor)
    return replace(field, views=dense, geometry=geometry)


def _blocks(grid: tuple[int, int], side: int) -> list[Offset]:
    """Their first corners. Those that share a first disparity follow each other."""
    tops, lefts = ({*range(0, count - side, side - 1), count - side} for count in grid)
    blocks = itertools.product(tops, lefts)
    return sorted(blocks, key=lambda block: (*map(anchor_of, block, grid), *block))


def _tile_side(shape: tuple[int, int], model: ViewModel, margin: int) -> int:
    pixels = model.tile_pixels
    if model.device.type == "cuda":
        shares = torch.cuda.get_device_properties(model.device).total_memory // _CARD_SHARE_BYTES
        pixels *= max(1, min(shares, _MOST_SHARES))
    if shape[0] * shape[1] <= pixels:
        return max(shape)
    return max(_SMALLEST_TILE_PX, math.isqrt(pixels) - 2 * margin)


def _tiles(shape: tuple[int, int], model: ViewModel, margin: int, side: int) -> list[Tile]:
    multiple = PIXEL_MULTIPLE if isinstance(model, SlimModel) else model.config.inputs
    tiles = overlapping_tiles(shape, side, margin, multiple)

    def off_centre(tile: Tile) -> float:
        return math.dist([part.start + part.stop for part in tile.core], shape)

    return sorted(tiles, key=off_centre)


def _corners(views: ViewArray, side: int, device: torch.device, top: int, left: int) -> Tensor:
    places = ((top + row, left + column) for row in range(side) for column in range(side))
    return torch.unflatten(views_at(views, places, device), 0, (1, side, side))


class _Means:
    """Writes each new view as soon as all its `makers` have given theirs."""

    def __init__(self, dense: ViewArray, makers: Counter[Offset], gain: float) -> None:
        self._dense, self._makers, self._left = dense, makers, makers.copy()
        self._top, self._gain = np.iinfo(dense.dtype).max, gain
        self._sums: dict[Offset, Tensor] = {}

    def add(self, places: list[Offset], views: Tensor) -> None:
        for place, view in zip(places, views, strict=True):
            if not self._makers[place]:
                continue
            total = self._sums.pop(place, None)
            total = view.clone() if total is None else total.add_(view)
            self._left[place] -= 1
            if self._left[place]:
                self._sums[place] = total
                continue
            total *= self._top / self._gain / self._makers[place]
            levels = total.nan_to_num_().round_().clamp_(0, self._top)
            dtype = torch.uint8 if self._top == 255 else torch.uint16
            self._dense[place] = torch.stack(levels.unbind(), -1).to(dtype).cpu().numpy()
