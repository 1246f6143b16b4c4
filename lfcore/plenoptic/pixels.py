"""Views as tensors, and the small image operations that the `plenoptic` package shares."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, pad

from .light_field import ViewArray

# A view's (row, column) from the centre of the grid, in steps between views.
ViewOffset = tuple[int, int]


def views_at_offsets(
    views: ViewArray, offsets: Iterable[ViewOffset], device: torch.device
) -> Tensor:
    """Return the views at these offsets from the centre, as (N, 3, height, width) from 0 to 1."""
    row, column = views.shape[0] // 2, views.shape[1] // 2
    return views_at(views, [(row + r, column + c) for r, c in offsets], device)


def views_at(views: ViewArray, places: Iterable[tuple[int, ...]], device: torch.device) -> Tensor:
    """Return the views at these (row, column) places, as (N, 3, height, width) from 0 to 1."""
    chosen = np.stack([views[place] for place in places])
    # Converting and reordering in one step is four times slower.
    floats = torch.from_numpy(chosen).to(device).float().movedim(-1, 1).contiguous()
    return floats.div_(np.iinfo(views.dtype).max)


def warp_to_centre(images: Tensor, offsets: Tensor, disparity: Tensor | float) -> Tensor:
    """Warp (N, channels, height, width) views, which lie at (N, 2) offsets, onto the centre view.

    The result at (y, x) is the view at offset (r, c), sampled bilinearly at (y − d·r, x − d·c). The
    disparity d is one number, or a (height, width) map of the centre view.
    """
    height, width = images.shape[2:]
    y, x = (torch.arange(size, device=images.device) + 0.5 for size in (height, width))
    down, across = (2 * step[:, None, None] * disparity for step in offsets.to(images).T)
    x, y = (2 * x - across) / width - 1, (2 * y[:, None] - down) / height - 1
    at = torch.stack([part.expand(len(images), height, width) for part in (x, y)], -1)
    return grid_sample(images, at, padding_mode="border", align_corners=False)


def box_mean(images: Tensor, side: int) -> Tensor:
    """Return the mean of each whole `side`×`side` square in the last two axes.

    There is no padding, so both axes shrink by `side` − 1.
    """
    if images.is_cuda:  # One launch. On a processor, pooling is far slower than these sums.
        return avg_pool2d(images, side, 1)
    for axis in (-2, -1):
        size = images.shape[axis] - side + 1
        total = images.narrow(axis, 0, size).clone()
        for start in range(1, side):
            total += images.narrow(axis, start, size)
        images = total
    return images.div_(side**2)


def luma(images: Tensor) -> Tensor:
    """Return the (..., height, width) luma of (..., 3, height, width) RGB: BT.601, full range."""
    red, green, blue = images.unbind(-3)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def local_max(values: Tensor, reach: int) -> Tensor:
    """Return the maximum within `reach` pixels each way of each pixel of a (height, width) map."""
    wide = pad(values, (reach,) * 4, value=-torch.inf)
    for _ in range(2 * reach):
        wide = wide[1:].maximum(wide[:-1])
        wide = wide[:, 1:].maximum(wide[:, :-1])
    return wide


@lru_cache(maxsize=256)
def cubic_taps(t: float) -> tuple[float, float, float, float]:
    """Return the Catmull-Rom weights of the samples at −1, 0, 1 and 2, for a position 0 ≤ t ≤ 1."""
    return (
        -t * (1 - t) ** 2 / 2,
        1 + t * t * (3 * t - 5) / 2,
        t * (1 + t * (4 - 3 * t)) / 2,
        -t * t * (1 - t) / 2,
    )
