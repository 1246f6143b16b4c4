"""Cutting an image into parts that fit the memory or the cache."""

import itertools
import math
from dataclasses import dataclass

from .stereo.network import PIXEL_MULTIPLE
from .stereo.sweep import Window

Slices = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """`window` is worked on, and its `kept` part is the image's `core`."""

    window: Window
    core: Slices
    kept: Slices

    @property
    def outer(self) -> Slices:
        return _slices(*self.window)


def overlapping_tiles(
    shape: tuple[int, int], side: int, margin: int, multiple: int = PIXEL_MULTIPLE
) -> list[Tile]:
    """Their windows start at multiples, so that strided layers see all pixels as in the whole."""
    tiles, margin = [], rounded_up(margin, multiple)
    for y, x, rows, columns in split_into_windows(shape, side, multiple):
        up, left = min(y, margin), min(x, margin)
        bottom, right = min(shape[0], y + rows + margin), min(shape[1], x + columns + margin)
        window = y - up, x - left, bottom - y + up, right - x + left
        tiles.append(Tile(window, _slices(y, x, rows, columns), _slices(up, left, rows, columns)))
    return tiles


def split_into_windows(
    shape: tuple[int, int], side: int, multiple: int = PIXEL_MULTIPLE
) -> list[Window]:
    """Nearly equal parts, of about this side at most."""
    cuts = []
    for size in shape:
        step = rounded_up(size / math.ceil(size / side), multiple)
        cuts.append([(start, min(step, size - start)) for start in range(0, size, step)])
    return [(y, x, rows, columns) for (y, rows), (x, columns) in itertools.product(*cuts)]


def rounded_up(value: float, multiple: int) -> int:
    return multiple * math.ceil(value / multiple)


def _slices(top: int, left: int, height: int, width: int) -> Slices:
    return slice(top, top + height), slice(left, left + width)
