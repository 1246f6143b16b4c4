"""Cutting an image into parts that fit the memory or the cache."""

import itertools
import math
from dataclasses import dataclass

Rect = tuple[int, int, int, int]  # top, left, height, width, in pixels
Slices = tuple[slice, slice]


@dataclass(frozen=True)
class Tile:
    """A tile is a part of an image that is processed by itself, with a margin around it.

    `window` is the whole tile, margin included. `core` slices the part without the margin from the
    image, and `kept` slices the same pixels from the tile's own result.
    """

    window: Rect
    core: Slices
    kept: Slices

    @property
    def outer(self) -> Slices:
        """Return the slices that cut the whole `window` from the image."""
        return _slices(*self.window)


def overlapping_tiles(shape: tuple[int, int], side: int, margin: int, multiple: int) -> list[Tile]:
    """Cover an image with tiles whose cores are about `side` pixels wide at most.

    Each tile has at least `margin` pixels around its core, where the image has them. Windows start
    at multiples of `multiple`, so that strided layers group the pixels as in the whole image.
    """
    tiles, margin = [], rounded_up(margin, multiple)
    for y, x, rows, columns in split_into_windows(shape, side, multiple):
        up, left = min(y, margin), min(x, margin)
        bottom, right = min(shape[0], y + rows + margin), min(shape[1], x + columns + margin)
        window = y - up, x - left, bottom - y + up, right - x + left
        tiles.append(Tile(window, _slices(y, x, rows, columns), _slices(up, left, rows, columns)))
    return tiles


def split_into_windows(shape: tuple[int, int], side: int, multiple: int) -> list[Rect]:
    """Split an image into nearly equal rectangles that start at multiples of `multiple`.

    Their sides are at most `side`, rounded up to such a multiple.
    """
    cuts = []
    for size in shape:
        step = rounded_up(size / math.ceil(size / side), multiple)
        cuts.append([(start, min(step, size - start)) for start in range(0, size, step)])
    return [(y, x, rows, columns) for (y, rows), (x, columns) in itertools.product(*cuts)]


def rounded_up(value: float, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is not below the value."""
    return multiple * math.ceil(value / multiple)


def _slices(top: int, left: int, height: int, width: int) -> Slices:
    return slice(top, top + height), slice(left, left + width)
