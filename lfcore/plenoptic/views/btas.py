"""BTAS, block traversal angular super-resolution (Shi and Zhou).

A model for a small block of views is applied, block by block, to a grid of any size. Adjacent
blocks share their outer views. Where several blocks make the same new view, the results are
averaged.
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
from lfcore.common.gpu_memory import explaining_full_gpu, shrinking_to_fit
from lfcore.common.progress import Progress

from ..light_field import LightField, Span, ViewArray, check_size
from ..pixels import views_at
from ..stereo.disparity_range import coarse_disparity
from ..stereo.learned import ProgressCallback, brightness_gain
from ..stereo.network import PIXEL_MULTIPLE
from ..tiles import Tile, overlapping_tiles
from .ddasr import AttentionWeights
from .models import SlimModel, UpsamplingModel
from .warping import BlockWarper, anchor_index

# A view's (row, column) in a grid, from its first corner.
_Place = tuple[int, int]

# What the progress bar says meanwhile.
UPSAMPLING_STAGE = "Making new views"
# A smaller tile would be mostly margin.
_SMALLEST_TILE_PX = 96
# A GPU's tile has a CPU tile's pixels for each so many bytes of its memory, up to so many times.
_CARD_SHARE_BYTES, _MOST_SHARES = 2**31, 8


def dense_grid(field: LightField, model: UpsamplingModel) -> tuple[int, int]:
    """Return the (rows, columns) of the light field once the model has added its views.

    Raise InputError if it has too few views for the model, or would become too large.
    """
    side, (rows, columns) = model.config.inputs, field.grid
    if min(rows, columns) < side:
        raise InputError(f"has {columns}×{rows} views, but this model needs {side}×{side} or more")
    grid = (rows - 1) * model.factor + 1, (columns - 1) * model.factor + 1
    try:
        check_size(grid, field.shape)
    except InputError as error:
        raise InputError(f"with the new views, it {error}. Use fewer of its views") from error
    return grid


def with_new_views(field: LightField, model: UpsamplingModel, progress: Progress) -> LightField:
    """Return the light field with all its new views, and a note that says which they are."""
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
    model: UpsamplingModel,
    report: ProgressCallback = lambda share: None,
    *,
    span: Span | None = None,
    wanted: Callable[[_Place], bool] = lambda place: True,
    tile_px: int | None = None,
) -> LightField:
    """Return the light field with new views between its own, which stay exactly as they are.

    `span` is the light field's range of disparities, if that is known. `wanted` says whether to
    make the new view at a (row, column) of the dense grid, and the others stay black. The work is
    done on the model's device, in tiles of `tile_px` or of a size that suits the device.
    """
    grid, factor, device = dense_grid(field, model), model.factor, model.device
    dense = np.zeros((*grid, *field.shape, 3), field.views.dtype)
    dense[::factor, ::factor] = field.views
    new_places = {
        block: [
            (factor * block[0] + row, factor * block[1] + column)
            for row, column in model.new_places
        ]
        for block in _blocks(field.grid, model.config.inputs)
    }
    new_places = {block: places for block, places in new_places.items() if any(map(wanted, places))}
    block_counts = Counter(
        place for places in new_places.values() for place in places if wanted(place)
    )

    margin, gain = model.margin_px, 1.0
    if isinstance(model, SlimModel):
        span = span or coarse_disparity(field.central(5).views, device).span()
        margin += math.ceil(max(map(abs, span)))
        gain = brightness_gain(field.views, device)

    def in_tiles(side: int) -> None:
        tiles = _tiles(field.shape, model, margin, side)
        # The central tile comes first, and its channel attention serves the others.
        attention: dict[_Place, AttentionWeights] = defaultdict(dict)
        for count, tile in enumerate(tiles):
            views = field.views[:, :, *tile.outer]
            block_input: Callable[[int, int], object]
            block_input = partial(_input_views, views, model.config.inputs, device)
            if span and isinstance(model, SlimModel):
                block_input = BlockWarper(views, span, gain, device).warp
            means = _ViewAccumulator(dense[:, :, *tile.core], block_counts, gain)
            for index, (block, places) in enumerate(new_places.items()):
                report((count + index / len(new_places)) / len(tiles))
                means.add(places, model(block_input(*block), attention[block])[0, :, :, *tile.kept])

    shrinking_to_fit(in_tiles, tile_px or _tile_side(field.shape, model, margin), _SMALLEST_TILE_PX)
    geometry = field.geometry and replace(field.geometry, baseline=field.geometry.baseline / factor)
    return replace(field, views=dense, geometry=geometry)


def _blocks(grid: tuple[int, int], side: int) -> list[_Place]:
    """Return the (row, column) of the top left view of each `side`×`side` block in a grid.

    Blocks that are warped by the same view's disparity (see `anchor_index`) follow each other.
    """
    tops, lefts = ({*range(0, count - side, side - 1), count - side} for count in grid)
    blocks = itertools.product(tops, lefts)
    return sorted(blocks, key=lambda block: (*map(anchor_index, block, grid), *block))


def _tile_side(shape: tuple[int, int], model: UpsamplingModel, margin: int) -> int:
    """Return the side in pixels, less the margin, of a tile that suits the model's device."""
    pixels = model.tile_pixels
    if model.device.type == "cuda":
        shares = torch.cuda.get_device_properties(model.device).total_memory // _CARD_SHARE_BYTES
        pixels *= max(1, min(shares, _MOST_SHARES))
    if shape[0] * shape[1] <= pixels:
        return max(shape)
    return max(_SMALLEST_TILE_PX, math.isqrt(pixels) - 2 * margin)


def _tiles(shape: tuple[int, int], model: UpsamplingModel, margin: int, side: int) -> list[Tile]:
    """Return the tiles that cover a view, from its centre outwards."""
    multiple = PIXEL_MULTIPLE if isinstance(model, SlimModel) else model.config.inputs
    tiles = overlapping_tiles(shape, side, margin, multiple)

    def off_centre(tile: Tile) -> float:
        return math.dist([part.start + part.stop for part in tile.core], shape)

    return sorted(tiles, key=off_centre)


def _input_views(views: ViewArray, side: int, device: torch.device, top: int, left: int) -> Tensor:
    """Return a block's views as (1, side, side, 3, height, width), from 0 to 1."""
    places = ((top + row, left + column) for row in range(side) for column in range(side))
    return torch.unflatten(views_at(views, places, device), 0, (1, side, side))


class _ViewAccumulator:
    """An accumulator averages each new view over the blocks that make it.

    It writes a view to `dense` once the last of those blocks is added. `block_counts` gives their
    number for each view's (row, column), and is 0 for a view that is not wanted.
    """

    def __init__(self, dense: ViewArray, block_counts: Counter[_Place], gain: float) -> None:
        self._dense, self._block_counts, self._pending = dense, block_counts, block_counts.copy()
        self._full_scale, self._gain = np.iinfo(dense.dtype).max, gain
        self._sums: dict[_Place, Tensor] = {}

    def add(self, places: list[_Place], views: Tensor) -> None:
        """Add one block's (N, 3, height, width) views, which lie at `places` in the dense grid.

        They were brightened by `gain`, which is undone when they are written.
        """
        for place, view in zip(places, views, strict=True):
            if not self._block_counts[place]:
                continue
            total = self._sums.pop(place, None)
            total = view.clone() if total is None else total.add_(view)
            self._pending[place] -= 1
            if self._pending[place]:
                self._sums[place] = total
                continue
            total *= self._full_scale / self._gain / self._block_counts[place]
            levels = total.nan_to_num_().round_().clamp_(0, self._full_scale)
            dtype = torch.uint8 if self._full_scale == 255 else torch.uint16
            self._dense[place] = torch.stack(levels.unbind(), -1).to(dtype).cpu().numpy()
