"""The plane sweep: how unlike the centre view the others are, at each candidate disparity.

Only the views on eight rays from the centre take part, and each ray keeps its own costs. What
hides a point on one ray seldom does so on the opposite one, so occlusions show as a pattern.
Candidates are *labels*: label j shifts the outermost view by j/2 pixels, whatever the grid.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..pixels import box_mean, cubic_taps

RAYS = (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)
# For each ray: colour in its inner views, colour in its outer views, and fine detail in both.
CHANNELS = 3 * len(RAYS)
_FLOOR, _TYPICAL = (0.3 / 255) ** 2, 0.03

Offset = tuple[int, int]
Window = tuple[int, int, int, int]  # top, left, height, width


def ray_offsets(grid: tuple[int, int], reach: int) -> list[list[Offset]]:
    """For each ray, the offsets of up to four views that lie within `reach` of the centre."""
    rays = []
    for ray in RAYS:
        room = [(size - (step > 0)) // 2 for size, step in zip(grid, ray, strict=True) if step]
        length = min(reach, *room)
        count = 2 if all(ray) else 4
        steps = sorted({math.ceil(length * (i + 1) / count) for i in range(count)} - {0})
        rays.append([(k * ray[0], k * ray[1]) for k in steps])
    # The centre of a grid two views wide lies on its edge, so other rays stand in.
    return [ray or rays[i - 4] or max(rays, key=len) for i, ray in enumerate(rays)]


def distinct_offsets(rays: list[list[Offset]]) -> list[Offset]:
    """Each view once, and the centre first."""
    return [(0, 0), *sorted({offset for ray in rays for offset in ray})]


@dataclass(frozen=True)
class PlaneSweep:
    rays: list[list[Offset]]
    labels: range
    views: dict[Offset, Tensor]  # (4, height, width) with a margin: colour and fine detail
    margin: int

    @classmethod
    def of(cls, views: Tensor, rays: list[list[Offset]], labels: range) -> Self:
        """`views` is (N, 3, height, width) from 0 to 1, in the order of `offsets_of`."""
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
        """Labels to one pixel of disparity."""
        return 2 * max(abs(step) for offset in self.views for step in offset)

    @property
    def shape(self) -> tuple[int, int]:
        _, height, width = self.views[0, 0].shape
        return height - 2 * self.margin, width - 2 * self.margin

    def centre(self, window: Window) -> Tensor:
        return self._cut((0, 0), *window)

    def costs(self, window: Window, memory: Tensor) -> Tensor:
        """(CHANNELS, labels, height, width): logarithms of squared differences, around 0.

        They are written to `memory`, which grows as needed. Fresh memory costs more than they do.
        """
        centre = self.centre(window).contiguous()
        costs = memory.resize_(len(RAYS), 3, len(self.labels), *window[2:])
        sums = centre.new_empty(costs.shape[1:])
        for ray, out in zip(self.rays, costs, strict=True):
            # Strides cannot be negative, so on half of the rays the labels run backwards.
            backwards = ray[0] > (0, 0)
            labels = self.labels[::-1] if backwards else self.labels
            halves = ray[: max(1, len(ray) // 2)], ray[len(ray) // 2 :]
            sums.fill_(_FLOOR / _TYPICAL**2)
            for half, colour in zip(halves, sums, strict=False):
                for offset in half:
                    weight = 1 / len(half) / _TYPICAL**2
                    self._add_squares(colour, sums[2], centre, offset, labels, window, weight)
            out.copy_(sums.flip(1) if backwards else sums).log_()
        return costs.flatten(0, 1)

    def _add_squares(
        self,
        colour: Tensor,
        detail: Tensor,
        centre: Tensor,
        offset: Offset,
        labels: range,
        window: Window,
        weight: float,
    ) -> None:
        """Labels a whole period apart share their interpolation, and differ by whole pixels."""
        scale = self.labels_per_px
        period = scale // math.gcd(scale, *offset)
        top, left, height, width = window
        ends = [[-label * step // scale for label in (labels[0], labels[-1])] for step in offset]
        (up, down), (back, ahead) = (sorted(pair) for pair in ends)
        size = height + down - up, width + ahead - back
        source = self._cut(offset, top + up - 1, left + back - 1, size[0] + 3, size[1] + 3)
        for first, label in enumerate(labels[:period]):
            (y, y_part), (x, x_part) = (divmod(-label * step, scale) for step in offset)
            shifted, noise = source, 1.0
            for axis, part in ((1, y_part), (2, x_part)):
                shifted, gain = _interpolated(shifted, axis, part / scale)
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

    def _cut(self, offset: Offset, top: int, left: int, height: int, width: int) -> Tensor:
        view = self.views[offset]
        return view.narrow(1, top + self.margin, height).narrow(2, left + self.margin, width)


def _interpolated(image: Tensor, axis: int, part: float) -> tuple[Tensor, float]:
    """Samples `1 + part` further along an axis, and the share of white noise's power they keep."""
    size = image.shape[axis] - 3
    if not part:
        return image.narrow(axis, 1, size), 1.0
    taps = cubic_taps(part)
    result = image.narrow(axis, 0, size) * taps[0]
    for start in (1, 2, 3):
        result.add_(image.narrow(axis, start, size), alpha=taps[start])
    return result, sum(tap * tap for tap in taps)
