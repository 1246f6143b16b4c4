"""The plane sweep: how much the other views differ from the centre view, at each disparity.

A *ray* is a line of views from the centre of the grid, along a row, a column or a diagonal. Only
the views on these eight rays take part, and each ray keeps its own costs. What hides a point on one
ray seldom does so on the opposite one, so occlusions show as a pattern. The candidate disparities
are *labels*: label j shifts the outermost view by j/2 pixels, whatever the grid.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..pixels import ViewOffset, box_mean, cubic_taps
from ..tiles import Rect

# The eight directions (down, right) from the centre view. Opposite ones are four apart.
_DIRECTIONS = (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)
# Each ray has three costs: colour in its inner views, colour in its outer views, and fine detail.
COST_CHANNELS = 3 * len(_DIRECTIONS)
# A cost is log((floor + squared difference) / typical²), for values from 0 to 1. The floor is the
# square of the rounding error of 8 bits, and the typical difference centres the costs on 0.
_COST_FLOOR, _TYPICAL_DIFFERENCE = (0.3 / 255) ** 2, 0.03

# For each of the eight directions, the offsets of the views in use, from the centre outwards.
Rays = list[list[ViewOffset]]


def ray_offsets(grid: tuple[int, int], reach: int) -> Rays:
    """Choose the views of a (rows, columns) grid that a sweep compares with the centre view.

    A straight ray gets up to four views and a diagonal one up to two, spread evenly over at most
    `reach` steps from the centre.
    """
    rays = []
    for ray in _DIRECTIONS:
        room = [(size - (step > 0)) // 2 for size, step in zip(grid, ray, strict=True) if step]
        length = min(reach, *room)
        count = 2 if all(ray) else 4
        steps = sorted({math.ceil(length * (i + 1) / count) for i in range(count)} - {0})
        rays.append([(k * ray[0], k * ray[1]) for k in steps])
    # The centre of a grid two views wide lies on its edge, so other rays stand in.
    return [ray or rays[i - 4] or max(rays, key=len) for i, ray in enumerate(rays)]


def distinct_offsets(rays: Rays) -> list[ViewOffset]:
    """Return the offset of the centre view, followed by that of each view on the rays, once."""
    return [(0, 0), *sorted({offset for ray in rays for offset in ray})]


@dataclass(frozen=True)
class PlaneSweep:
    """A plane sweep holds the views on the rays, and computes their matching costs on demand.

    Label j stands for a disparity of j / `labels_per_px`. Each view is padded by `margin` pixels,
    which covers its shift at every label.
    """

    rays: Rays
    labels: range
    views: dict[ViewOffset, Tensor]  # (4, height, width) with a margin: colour and fine detail
    margin: int

    @classmethod
    def of(cls, views: Tensor, rays: Rays, labels: range) -> Self:
        """Return the sweep of (N, 3, height, width) views.

        Their values run from 0 to 1, and their order is that of `distinct_offsets(rays)`.
        """
        margin = max(-labels.start, labels.stop) // 2 + 4
        padded = {}
        for offset, view in zip(distinct_offsets(rays), views, strict=True):
            view = pad(view, (margin + 3,) * 4, mode="replicate")
            # Gloss and vignetting change a surface's brightness from view to view, but not this.
            grey = view.sum(0, keepdim=True)
            smooth = torch.lerp(grey[:, 3:-3, 3:-3], box_mean(grey[:, 2:-2, 2:-2], 3), 0.7)
            padded[offset] = torch.cat([view[:, 3:-3, 3:-3], smooth - box_mean(grey, 7)])
        return cls(rays, labels, padded, margin)

    @cached_property
    def labels_per_px(self) -> int:
        """Return the number of labels in one pixel of disparity."""
        return 2 * max(abs(step) for offset in self.views for step in offset)

    @property
    def shape(self) -> tuple[int, int]:
        """Return the (height, width) of the views, without their margin."""
        _, height, width = self.views[0, 0].shape
        return height - 2 * self.margin, width - 2 * self.margin

    def centre(self, window: Rect) -> Tensor:
        """Return a window of the centre view as (4, height, width): RGB, and band-passed grey."""
        return self._crop((0, 0), *window)

    def costs(self, window: Rect, buffer: Tensor) -> Tensor:
        """Return a window's costs as (COST_CHANNELS, labels, height, width).

        A cost is the logarithm of the mean squared difference between the centre view and a ray's
        shifted views. The result lies in `buffer`, which is resized as needed, because allocating
        it anew would take longer than computing it.
        """
        centre = self.centre(window).contiguous()
        costs = buffer.resize_(len(_DIRECTIONS), 3, len(self.labels), *window[2:])
        sums = centre.new_empty(costs.shape[1:])
        for ray, out in zip(self.rays, costs, strict=True):
            # Strides cannot be negative, so on half of the rays the labels run backwards.
            backwards = ray[0] > (0, 0)
            labels = self.labels[::-1] if backwards else self.labels
            halves = ray[: max(1, len(ray) // 2)], ray[len(ray) // 2 :]
            sums.fill_(_COST_FLOOR / _TYPICAL_DIFFERENCE**2)
            for half, colour in zip(halves, sums, strict=False):
                for offset in half:
                    weight = 1 / len(half) / _TYPICAL_DIFFERENCE**2
                    self._add_squares(colour, sums[2], centre, offset, labels, window, weight)
            out.copy_(sums.flip(1) if backwards else sums).log_()
        return costs.flatten(0, 1)

    def _add_squares(
        self,
        colour: Tensor,
        detail: Tensor,
        centre: Tensor,
        offset: ViewOffset,
        labels: range,
        window: Rect,
        weight: float,
    ) -> None:
        """Add one view's weighted squared differences from `centre` to `colour` and `detail`.

        The view lies at `offset`, and both sums are (labels, height, width). Labels that shift it
        by the same fraction of a pixel share one interpolated image, and read that through strides.
        """
        scale = self.labels_per_px
        period = scale // math.gcd(scale, *offset)
        top, left, height, width = window
        ends = [[-label * step // scale for label in (labels[0], labels[-1])] for step in offset]
        (up, down), (back, ahead) = (sorted(pair) for pair in ends)
        size = height + down - up, width + ahead - back
        source = self._crop(offset, top + up - 1, left + back - 1, size[0] + 3, size[1] + 3)
        for first, label in enumerate(labels[:period]):
            (y, y_part), (x, x_part) = (divmod(-label * step, scale) for step in offset)
            shifted, noise = source, 1.0
            for axis, part in ((1, y_part), (2, x_part)):
                shifted, gain = _shift_by_fraction(shifted, axis, part / scale)
                noise *= gain
            target = colour[first::period]
            dy, dx = (-labels.step * period * step // scale for step in offset)
            strides = shifted.stride(0), dy * shifted.stride(1) + dx, *shifted.stride()[1:]
            start = shifted.storage_offset() + (y - up) * shifted.stride(1) + x - back
            seen = shifted.as_strided((len(centre), *target.shape), strides, start)
            differences = torch.sub(seen, centre[:, None], out=seen.new_empty(seen.shape))
            totals = target, target, target, detail[first::period]
            for total, difference in zip(totals, differences, strict=True):
                # Interpolation averages noise away, which would favour shifts between pixels.
                total.addcmul_(difference, difference, value=2 * weight / (1 + noise))

    def _crop(self, offset: ViewOffset, top: int, left: int, height: int, width: int) -> Tensor:
        view = self.views[offset]
        return view.narrow(1, top + self.margin, height).narrow(2, left + self.margin, width)


def _shift_by_fraction(image: Tensor, axis: int, part: float) -> tuple[Tensor, float]:
    """Return an image sampled `1 + part` pixels further along `axis`, for 0 ≤ part < 1.

    That axis shrinks by three pixels. Also return the share of white noise's power that the cubic
    interpolation keeps.
    """
    size = image.shape[axis] - 3
    if not part:
        return image.narrow(axis, 1, size), 1.0
    taps = cubic_taps(part)
    result = image.narrow(axis, 0, size) * taps[0]
    for start in (1, 2, 3):
        result.add_(image.narrow(axis, start, size), alpha=taps[start])
    return result, sum(tap * tap for tap in taps)
