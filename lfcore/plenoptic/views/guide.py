"""A first estimate of disparity for each 2×2 block of views, and the views warped by it."""

from collections.abc import Callable
from functools import lru_cache, partial

import torch
from torch import Tensor

from lfcore.common.devices import network_dtype

from ..light_field import Span, ViewArray
from ..pixels import views_at
from ..stereo.learned import solve_sweep, sweep_for_span
from .warping import CORNERS, WarpedBlock, oversample, warp_block


def anchor_of(start: int, count: int) -> int:
    """Along an axis of `count` views, the one whose disparity serves the block from `start`.

    It is one of the block's own, it has a neighbour on each side if any has, and it serves two
    blocks.
    """
    return min(start | 1, max(1, count - 2))


class BlockWarper:
    """Its views are `gain` times as bright as those given. It keeps what four blocks share."""

    def __init__(self, views: ViewArray, span: Span, gain: float, device: torch.device) -> None:
        self._views, self._gain, self._device = views, gain, device
        self._disparity: Callable[[int, int], Tensor] = lru_cache(maxsize=1)(
            partial(_disparity, views, span, gain, device)
        )
        self._finer: Callable[[int, int], Tensor] = lru_cache(maxsize=7)(
            lambda *at: oversample(views_at(views, [at], device)[0].mul_(gain))
        )

    def warped(self, top: int, left: int) -> WarpedBlock:
        """A batch of one: the block whose first corner is this view."""
        rows, columns = self._views.shape[:2]
        anchor = anchor_of(top, rows), anchor_of(left, columns)
        corners = [(top + row, left + column) for row, column in CORNERS]
        disparity = self._disparity(*anchor)
        return warp_block(
            views_at(self._views, corners, self._device).mul_(self._gain),
            [self._finer(*corner) for corner in corners],
            disparity,
            (anchor[0] - top, anchor[1] - left),
            network_dtype(self._device),
        )


def _disparity(
    views: ViewArray, span: Span, gain: float, device: torch.device, row: int, column: int
) -> Tensor:
    around = views[row - 1 : row + 2, column - 1 : column + 2]
    return solve_sweep(sweep_for_span(around, span, device, gain), views.shape[2:4])[0]
