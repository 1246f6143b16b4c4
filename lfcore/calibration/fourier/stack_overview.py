"""A first reading of a bead stack: its offset and noise, and its pages binned to a small size."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.common.errors import InputError
from lfcore.common.progress import check_cancelled
from lfcore.io.images import Frame, size_text

from ..sensor import sum_blocks
from .stack_pages import PageReader

Images = NDArray[np.float32]

# Pages are binned to about this many pixels to a side.
_OVERVIEW_PX = 512
# A page's floor is taken from about this many pixels.
_SAMPLE_PIXELS = 60_000
# A pixel is hot if its eight neighbours together have less than this share of its light. Even an
# Airy disc that is half a pixel wide gives them more.
_LONE_SHARE = 0.1
# A stack that was thresholded shows no noise, and is taken to have this share of its peak.
_LEAST_NOISE = 1e-5
# Two pages do not belong together if each correlates with a distant page by at least this much, and
# by so many times as much as with the other.
_ALIKE, _FAR_MORE_ALIKE = 0.3, 2


@dataclass(frozen=True, eq=False)
class StackOverview:
    """The (pages, y, x) means of each `bins`² pixels of a stack, less its floor and hot pixels.

    The floor is each page's entry of `offsets`, plus the camera's fixed `pattern` if that is known.
    `noise` is the deviation of a frame's pixel without light.
    """

    frame_shape: tuple[int, int]
    pages: Images
    bins: int
    offsets: NDArray[np.float64]
    pattern: Images | None
    noise: float

    @classmethod
    def of(cls, read: PageReader, count: int, dark: Images | None) -> Self:
        """Read `count` pages. `dark` is a frame without light, if there is one."""
        height, width = (first := read(0)).shape
        pattern = None if dark is None else _pattern_in(first, dark)
        bins = min(max(round(math.sqrt(first.size) / _OVERVIEW_PX), 1), height, width)
        pages, floors = np.empty((count, height // bins, width // bins), np.float32), []
        for index in range(count):
            check_cancelled()
            page = read(index).astype(np.float32)
            if not np.isfinite(page).all():
                raise InputError(f"page {index + 1} holds NaN or infinite values")
            if pattern is not None:
                page -= pattern
            offset, noise = _floor(page)
            page -= offset
            _remove_lone_pixels(page, noise)
            pages[index] = sum_blocks(page, bins) / bins**2
            floors.append((offset, noise))
        offsets, noises = np.array(floors).T
        noise = float(max(np.median(noises), _LEAST_NOISE * pages.max(), 1e-15))
        return cls((height, width), pages, bins, offsets, pattern, noise)

    def check_order(self) -> None:
        """Raise `InputError` if two pages in a row are much less alike than distant ones are."""
        light = ndimage.uniform_filter(self.pages, (0, 5, 5)).reshape(len(self.pages), -1)
        np.maximum(light - self.noise / self.bins, 0, out=light)
        light /= np.linalg.norm(light, axis=1, keepdims=True).clip(1e-30)
        alike = light @ light.T
        distant = (np.triu(alike, 2) + np.tril(alike, -2)).max(1)
        least = np.maximum(_ALIKE, _FAR_MORE_ALIKE * np.diagonal(alike, 1))
        if len(jumps := np.flatnonzero(np.minimum(distant[:-1], distant[1:]) > least)):
            raise InputError(
                f"the bead jumps from page {jumps[0] + 1} to page {jumps[0] + 2}, so the pages are "
                "not in the order of their depths, or the stage slipped. Files that are sorted as "
                "text put 10 before 2"
            )

    def offsets_away_from(self, places_px: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each page's offset in the third of it that is furthest from (N, 2) places.

        Faint defocused light raises the `offsets`, which come from whole pages.
        """
        clear = np.ones(self.pages.shape[1:], bool)
        x, y = (places_px // self.bins).astype(int).clip(0, np.array(clear.shape[::-1]) - 1).T
        clear[y, x] = False
        distances = ndimage.distance_transform_edt(clear)
        far = distances >= np.quantile(distances, 2 / 3)
        return np.asarray(self.offsets + [_floor(page[far])[0] for page in self.pages])


def _floor(values: Frame) -> tuple[float, float]:
    """Return the mean and the deviation of the values that have no light, which must be most.

    A median would not do, as that of whole counts is up to half a count off.
    """
    sample = values.ravel()[:: values.size // _SAMPLE_PIXELS | 1].astype(float)
    middle, high = np.quantile(sample, (0.5, 0.9))
    # Whole counts with little noise may be the same at both.
    step = 1.0 if high == middle != 0 and middle % 1 == 0 else high - middle
    kept = sample[abs(sample - middle) <= 4 * step]
    return float(kept.mean()), float(kept.std())


def _pattern_in(page: Frame, dark: Images) -> Images:
    """Return as much of a dark frame's pattern as a page has in it.

    A cleaned stack has none, and most of a single exposure's is its own noise.
    """
    if dark.shape != page.shape:
        raise InputError(
            f"has frames of {size_text(page.shape)}, and the dark frame {size_text(dark.shape)}"
        )
    (offset, noise), (level, spread) = _floor(np.nan_to_num(page)), _floor(dark)
    pattern = dark - np.float32(level)
    usual = (abs(page - offset) <= 4 * noise) & (abs(pattern) <= 4 * spread)
    share = np.mean(pattern[usual] * (page[usual] - offset)) / spread**2 if spread else 0
    return pattern * np.float32(max(share, 0))


def _remove_lone_pixels(page: Images, noise: float) -> None:
    """Give each hot pixel of a page without its offset the mean of its neighbours."""
    y, x = np.divmod(np.flatnonzero(page > 6 * noise), page.shape[1])
    rows, columns = (
        (at[:, None] + [-1, 0, 1]).clip(0, size - 1)
        for at, size in zip((y, x), page.shape, strict=True)
    )
    own = (rows == y[:, None])[:, :, None] & (columns == x[:, None])[:, None]
    around = (page[rows[:, :, None], columns[:, None]] * ~own).sum((1, 2))
    lone = around < _LONE_SHARE * page[y, x] + 6 * noise
    page[y[lone], x[lone]] = around[lone] / 8
