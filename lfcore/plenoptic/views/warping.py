"""Carrying the corners of a 2×2 block of views to the five views between them.

Places are (row, column) in steps between the input views, from the block's first corner.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from ..pixels import local_max, luma

Place = tuple[float, float]

CORNERS = (0, 0), (0, 1), (1, 0), (1, 1)
BETWEEN = (0, 0.5), (0.5, 0), (0.5, 0.5), (0.5, 1), (1, 0.5)
CHANGES, CLUES = 11, 20
_LOBES = 4
# In pixels of disparity: the least step that is an edge, and how far behind the second guess lies.
_EDGE, _BEHIND = 0.35, 0.5
_OUTSIDE = 1e4


@dataclass(frozen=True)
class WarpedBlock:
    """Each new view's first `guess`, (batch, 5, 3, height, width), and what could replace it.

    `changes`, (batch, 5, CHANGES, 3, height, width), lead from the guess to each corner at the
    nearest surface about the pixel, to each at the farthest, and to the plain mean of the
    neighbours. The last two blur the guess and that mean. `clues`, (batch, 5, CLUES, height,
    width), are the changes' brightness, and whether each corner sees each surface.
    """

    guess: Tensor
    changes: Tensor
    clues: Tensor


def oversample(view: Tensor) -> Tensor:
    """(3, height, width) with a sample at every half pixel, from which bilinear interpolation is
    nearly as exact as Lanczos's. Bicubic sampling is both slower and less exact."""
    result = pad(view, (_LOBES,) * 4, mode="replicate")
    for axis in (2, 1):
        size = view.shape[axis]
        phases = []
        for taps in _taps():
            phase = result.narrow(axis, _LOBES, size) * taps[_LOBES]
            for start, tap in enumerate(taps):
                if start != _LOBES and abs(tap) > 1e-3:
                    phase.add_(result.narrow(axis, start, size), alpha=tap)
            phases.append(phase)
        result = torch.stack(phases, axis + 1).flatten(axis, axis + 1)
    return result


@lru_cache(maxsize=1)
def _taps() -> list[list[float]]:
    x = np.arange(-2 * _LOBES, 2 * _LOBES + 2) / 2
    lanczos = np.sinc(x) * np.sinc(x / _LOBES) * (np.abs(x) < _LOBES)
    # This sharpens by as much as bilinear interpolation blurs, on average.
    taps = np.convolve(lanczos, [-1 / 12, 7 / 6, -1 / 12], "same")
    phases = taps[::2], np.roll(taps[1::2], 1)
    kept = [phase * (np.abs(phase) > 1e-3) for phase in phases]
    return [(phase / phase.sum()).tolist() for phase in kept]


def reproject_disparity(disparity: Tensor, step: Place) -> Tensor:
    """A (height, width) disparity map as the view at this offset has it. What comes into sight
    there is taken to continue the background."""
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


def warp_block(
    corners: Tensor, fine: list[Tensor], disparity: Tensor, anchor: Place, dtype: torch.dtype
) -> WarpedBlock:
    """`corners` is (4, 3, height, width), `fine` holds their `finer` copies, and `disparity` is
    that of the corner at `anchor`."""
    height, width = disparity.shape

    def seen_from(place: Place) -> Tensor:
        return reproject_disparity(disparity, (place[0] - anchor[0], place[1] - anchor[1]))

    sources = corners.new_empty(4, 4, 2 * height, 2 * width)
    for source, colours, corner in zip(sources, fine, CORNERS, strict=True):
        source[:3] = colours
        front = local_max(seen_from(corner), 1).repeat_interleave(2, 1)
        source[3].view(height, 2, -1).copy_(front[:, None])
    sources[:, 3, :, -1] = sources[:, 3, -1] = _OUTSIDE
    sources[:, 3, :, 0] = sources[:, 3, 0] = _OUTSIDE
    y, x = ((torch.arange(n, device=corners.device) + 0.25) * 2 / n - 1 for n in (height, width))
    at = corners.new_empty(4, 2, 2, height, width)

    result = WarpedBlock(
        corners.new_empty(len(BETWEEN), 3, height, width),
        corners.new_empty(len(BETWEEN), CHANGES, 3, height, width, dtype=dtype),
        corners.new_empty(len(BETWEEN), CLUES, height, width, dtype=dtype),
    )
    for place, guess, changes, clues in zip(BETWEEN, *vars(result).values(), strict=True):
        own = seen_from(place)
        # A pixel on an outline is partly of the nearer surface, and moves with it.
        near = local_max(own, 1)
        near = near.where(near > own + _EDGE, own)
        layers = torch.stack([near, (-local_max(-own, 2)).minimum(near - _BEHIND)])
        steps = [(row - place[0], column - place[1]) for row, column in CORNERS]
        for (down, right), out in zip(steps, at, strict=True):
            torch.add(x, layers, alpha=-2 * right / width, out=out[0])
            torch.add(y[:, None], layers, alpha=-2 * down / height, out=out[1])
        grid = at.flatten(2, 3).movedim(1, -1)
        seen = grid_sample(sources, grid, padding_mode="border", align_corners=False)
        seen = torch.unflatten(seen, 2, (2, height)).permute(2, 0, 1, 3, 4)
        shares = corners.new_tensor([(1 - abs(down)) * (1 - abs(right)) for down, right in steps])
        _compare(seen, layers, corners, shares, guess, changes, clues)
    return WarpedBlock(*(part[None] for part in vars(result).values()))


def _compare(
    seen: Tensor,
    layers: Tensor,
    corners: Tensor,
    shares: Tensor,
    guess: Tensor,
    changes: Tensor,
    clues: Tensor,
) -> None:
    """Fills the last three from `seen`, (layers, corners, colour and disparity, height, width)."""
    weights = (layers[:, None] + 1.5 - seen[:, :, 3]).clamp_(0.01, 1)
    weights *= (shares + 0.06)[:, None, None]
    torch.mul(weights.flatten(0, 1), 3, out=clues[10:18])
    weights = weights[0] / weights[0].sum(0)
    guess.zero_()
    for colours, weight in zip(seen[0, :, :3], weights, strict=True):
        guess.addcmul_(colours, weight)
    plain = (shares @ corners.flatten(1)).view_as(guess)
    torch.sub(seen[:, :, :3], guess, out=changes[:8].view(2, 4, *guess.shape))
    changes[8], changes[9], changes[10] = plain - guess, _blurring(guess), _blurring(plain)
    bright = luma(changes[:10]).mul_(128)
    clues[:10] = bright.div_(bright.abs().add_(1).sqrt_())
    clues[18] = (layers[0] - layers[1] - _BEHIND).sqrt_().nan_to_num_()
    clues[19] = 2 * luma(guess) - 1


def _blurring(image: Tensor) -> Tensor:
    """What a 3×3 binomial filter adds."""
    wide = pad(image, (1,) * 4, mode="replicate")
    wide = (wide[:, :-2] + wide[:, 2:]).add_(wide[:, 1:-1], alpha=2)
    return (wide[..., :-2] + wide[..., 2:]).add_(wide[..., 1:-1], alpha=2).div_(16).sub_(image)
