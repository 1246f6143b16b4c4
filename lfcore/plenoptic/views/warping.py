"""Warping the views of a 2×2 block to the five new views between them, for the slim model.

The four input views are the block's *corners*. A *place* is a (row, column) in steps between input
views, from the top left corner. Each corner is warped by two disparity maps, or *layers*: that of
the nearest surface around each pixel, and that of the farthest.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from lfcore.common.devices import network_dtype

from ..light_field import Span, ViewArray
from ..pixels import local_max, luma, views_at
from ..stereo.learned import solve_sweep, sweep_for_span

_Place = tuple[float, float]

# A block's four input views, and the five new views between them.
_CORNERS = (0, 0), (0, 1), (1, 0), (1, 1)
_BETWEEN = (0, 0.5), (0.5, 0), (0.5, 0.5), (0.5, 1), (1, 0.5)
# The numbers of alternatives and of features that a WarpedBlock holds for each new view.
ALTERNATIVE_COUNT, FEATURE_CHANNELS = 11, 20
# The Lanczos kernel's lobes on each side, and the size below which a tap is not worth its time.
_LOBES, _LEAST_TAP = 4, 1e-3
# The least step in disparity that is an edge, and the least by which the far layer lies behind.
_EDGE_PX, _BEHIND_PX = 0.35, 0.5
# A corner's weight falls to its floor once it shows a surface this much nearer than the layer.
_HIDDEN_PX, _HIDDEN_WEIGHT = 1.5, 0.01
# This is added to each corner's bilinear weight, so that a distant one can fill in for hidden ones.
_DISTANT_WEIGHT = 0.06
# A view's border gets this disparity, so that all that lies outside the view counts as hidden.
_OUTSIDE_PX = 1e4


@dataclass(frozen=True)
class WarpedBlock:
    """A warped block holds a first guess at each of five new views, and what could improve on it.

    `guess` is (batch, 5, 3, height, width).

    `alternatives` is (batch, 5, ALTERNATIVE_COUNT, 3, height, width). The first nine are other
    images less the guess: the four corners warped by the near layer, the four warped by the far
    layer, and the interpolation of the unwarped corners. The last two are what blurring adds to the
    guess and to that interpolation.

    `features` is the model's input, (batch, 5, FEATURE_CHANNELS, height, width): the luma of the
    first ten alternatives, each corner's weight in each layer, the difference in disparity between
    the layers, and the luma of the guess.
    """

    guess: Tensor
    alternatives: Tensor
    features: Tensor


def anchor_index(start: int, count: int) -> int:
    """Return the index of a block's *anchor*, the view by whose disparity the block is warped.

    Along one axis of `count` views, the block holds the views `start` and `start` + 1. The anchor
    is the one with the odd index, so that two adjacent blocks share it. If that one is the last of
    more than two views, the anchor is the other, which has a neighbour on each side.
    """
    return min(start | 1, max(1, count - 2))


class BlockWarper:
    """A block warper estimates the disparity of a grid's 2×2 blocks, and warps their corners by it.

    `span` is the views' range of disparities, and the results are `gain` times as bright as the
    views. Only the latest disparity map is cached, so warp the blocks that have the same
    `anchor_index` one after another.
    """

    def __init__(self, views: ViewArray, span: Span, gain: float, device: torch.device) -> None:
        self._views, self._gain, self._device = views, gain, device
        self._disparity: Callable[[int, int], Tensor] = lru_cache(maxsize=1)(
            partial(_anchor_disparity, views, span, gain, device)
        )
        self._oversampled: Callable[[int, int], Tensor] = lru_cache(maxsize=7)(
            lambda *at: _oversample(views_at(views, [at], device)[0].mul_(gain))
        )

    def warp(self, top: int, left: int) -> WarpedBlock:
        """Warp the block whose first corner is the view (top, left), as a batch of one."""
        rows, columns = self._views.shape[:2]
        anchor = anchor_index(top, rows), anchor_index(left, columns)
        corners = [(top + row, left + column) for row, column in _CORNERS]
        disparity = self._disparity(*anchor)
        return _warp_block(
            views_at(self._views, corners, self._device).mul_(self._gain),
            [self._oversampled(*corner) for corner in corners],
            disparity,
            (anchor[0] - top, anchor[1] - left),
            network_dtype(self._device),
        )


def _anchor_disparity(
    views: ViewArray, span: Span, gain: float, device: torch.device, row: int, column: int
) -> Tensor:
    """Return the (height, width) disparity of one view, from the 3×3 views around it."""
    around = views[row - 1 : row + 2, column - 1 : column + 2]
    return solve_sweep(sweep_for_span(around, span, device, gain), views.shape[2:4])[0]


def _oversample(view: Tensor) -> Tensor:
    """Resample a (3, height, width) view at every half pixel, to twice its height and width.

    Bilinear interpolation of the result is nearly as exact as Lanczos interpolation of the view.
    Bicubic sampling is both slower and less exact.
    """
    result = pad(view, (_LOBES,) * 4, mode="replicate")
    for axis in (2, 1):
        size = view.shape[axis]
        phases = []
        for taps in _half_pixel_taps():
            phase = result.narrow(axis, _LOBES, size) * taps[_LOBES]
            for start, tap in enumerate(taps):
                if start != _LOBES and abs(tap) > _LEAST_TAP:
                    phase.add_(result.narrow(axis, start, size), alpha=tap)
            phases.append(phase)
        result = torch.stack(phases, axis + 1).flatten(axis, axis + 1)
    return result


@lru_cache(maxsize=1)
def _half_pixel_taps() -> list[list[float]]:
    """Return the two filters that give the samples at whole and at half pixels."""
    x = np.arange(-2 * _LOBES, 2 * _LOBES + 2) / 2
    lanczos = np.sinc(x) * np.sinc(x / _LOBES) * (np.abs(x) < _LOBES)
    # This sharpens by as much as bilinear interpolation blurs, on average.
    taps = np.convolve(lanczos, [-1 / 12, 7 / 6, -1 / 12], "same")
    phases = taps[::2], np.roll(taps[1::2], 1)
    kept = [phase * (np.abs(phase) > _LEAST_TAP) for phase in phases]
    return [(phase / phase.sum()).tolist() for phase in kept]


def reproject_disparity(disparity: Tensor, step: _Place) -> Tensor:
    """Return a (height, width) disparity map as seen from the (row, column) offset `step`.

    The nearer surface wins where two overlap. Pixels that come into sight get the disparity of the
    background beside them.
    """
    if not any(step):
        return disparity
    height, width = disparity.shape
    y, x = (torch.arange(size, device=disparity.device) for size in disparity.shape)
    y = (y[:, None] + 1 - step[0] * disparity).round_().clamp_(0, height + 1)
    x = (x + 1 - step[1] * disparity).round_().clamp_(0, width + 1)
    seen = disparity.new_full(((height + 2) * (width + 2),), -torch.inf)
    seen.scatter_reduce_(0, y.mul_(width + 2).add_(x).long().flatten(), disparity.flatten(), "amax")
    seen = seen.view(height + 2, width + 2)[1:-1, 1:-1]
    for distance in (1, 2, 4, 8, 16):
        down, right = (distance * int(np.sign(part)) for part in step)
        beyond = pad(seen, (-right, right, -down, down), value=-torch.inf)
        seen = seen.where(seen > -torch.inf, beyond)
    return seen.where(seen > -torch.inf, disparity)


def _warp_block(
    corners: Tensor,
    oversampled: list[Tensor],
    disparity: Tensor,
    anchor: _Place,
    dtype: torch.dtype,
) -> WarpedBlock:
    """Warp a block's (4, 3, height, width) corners to each of its new views.

    `disparity` is that of the corner at `anchor`. The alternatives and features get this `dtype`.
    """
    height, width = disparity.shape

    def seen_from(place: _Place) -> Tensor:
        return reproject_disparity(disparity, (place[0] - anchor[0], place[1] - anchor[1]))

    sources = corners.new_empty(4, 4, 2 * height, 2 * width)
    for source, colours, corner in zip(sources, oversampled, _CORNERS, strict=True):
        source[:3] = colours
        front = local_max(seen_from(corner), 1).repeat_interleave(2, 1)
        source[3].view(height, 2, -1).copy_(front[:, None])
    sources[:, 3, :, -1] = sources[:, 3, -1] = _OUTSIDE_PX
    sources[:, 3, :, 0] = sources[:, 3, 0] = _OUTSIDE_PX
    y, x = ((torch.arange(n, device=corners.device) + 0.25) * 2 / n - 1 for n in (height, width))
    at = corners.new_empty(4, 2, 2, height, width)

    result = WarpedBlock(
        corners.new_empty(len(_BETWEEN), 3, height, width),
        corners.new_empty(len(_BETWEEN), ALTERNATIVE_COUNT, 3, height, width, dtype=dtype),
        corners.new_empty(len(_BETWEEN), FEATURE_CHANNELS, height, width, dtype=dtype),
    )
    for place, guess, alternatives, features in zip(_BETWEEN, *vars(result).values(), strict=True):
        own = seen_from(place)
        # A pixel on an outline is partly of the nearer surface, and moves with it.
        near = local_max(own, 1)
        near = near.where(near > own + _EDGE_PX, own)
        layers = torch.stack([near, (-local_max(-own, 2)).minimum(near - _BEHIND_PX)])
        steps = [(row - place[0], column - place[1]) for row, column in _CORNERS]
        for (down, right), out in zip(steps, at, strict=True):
            torch.add(x, layers, alpha=-2 * right / width, out=out[0])
            torch.add(y[:, None], layers, alpha=-2 * down / height, out=out[1])
        grid = at.flatten(2, 3).movedim(1, -1)
        seen = grid_sample(sources, grid, padding_mode="border", align_corners=False)
        seen = torch.unflatten(seen, 2, (2, height)).permute(2, 0, 1, 3, 4)
        shares = corners.new_tensor([(1 - abs(down)) * (1 - abs(right)) for down, right in steps])
        _blend_corners(seen, layers, corners, shares, guess, alternatives, features)
    return WarpedBlock(*(part[None] for part in vars(result).values()))


def _blend_corners(
    seen: Tensor,
    layers: Tensor,
    corners: Tensor,
    shares: Tensor,
    guess: Tensor,
    alternatives: Tensor,
    features: Tensor,
) -> None:
    """Write one new view's `guess`, `alternatives` and `features` in place.

    `seen` holds the warped corners as (2 layers, 4 corners, RGB and disparity, height, width),
    `layers` the layers' disparities, and `shares` the corners' bilinear weights.
    """
    weights = (layers[:, None] + _HIDDEN_PX - seen[:, :, 3]).clamp_(_HIDDEN_WEIGHT, 1)
    weights *= (shares + _DISTANT_WEIGHT)[:, None, None]
    torch.mul(weights.flatten(0, 1), 3, out=features[10:18])
    weights = weights[0] / weights[0].sum(0)
    guess.zero_()
    for colours, weight in zip(seen[0, :, :3], weights, strict=True):
        guess.addcmul_(colours, weight)
    plain = (shares @ corners.flatten(1)).view_as(guess)
    torch.sub(seen[:, :, :3], guess, out=alternatives[:8].view(2, 4, *guess.shape))
    alternatives[8] = plain - guess
    alternatives[9], alternatives[10] = _blur_residual(guess), _blur_residual(plain)
    bright = luma(alternatives[:10]).mul_(128)
    features[:10] = bright.div_(bright.abs().add_(1).sqrt_())
    features[18] = (layers[0] - layers[1] - _BEHIND_PX).sqrt_().nan_to_num_()
    features[19] = 2 * luma(guess) - 1


def _blur_residual(image: Tensor) -> Tensor:
    """Return the image blurred by a 3×3 binomial filter, less the image itself."""
    wide = pad(image, (1,) * 4, mode="replicate")
    wide = (wide[:, :-2] + wide[:, 2:]).add_(wide[:, 1:-1], alpha=2)
    return (wide[..., :-2] + wide[..., 2:]).add_(wide[..., 1:-1], alpha=2).div_(16).sub_(image)
