"""Finding the pixels that did not measure light: hot ones, and those that software overwrote."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.calibration.sensor import Mask
from lfcore.io.images import Frame


@dataclass(frozen=True)
class BadPixelSettings:
    """The tuned constants that tell hot, padded and thresholded pixels from measured ones."""

    # A hot pixel lies above a dark frame's median by this many times the range of its middle 95%,
    # which is 8 standard deviations of its noise. In 8 bits that range may be under one count, so
    # it is taken to be at least `min_dark_range_counts`.
    hot_ranges: float = 2
    min_dark_range_counts: float = 2
    # Photon counts start 1, 2, 3. Values that start this many of their steps above 0 stand apart
    # from it, unless they start below `min_gap_share` of the brightest.
    min_gap_steps: float = 2.5
    min_gap_share: float = 1e-3
    # Zeros on no more than this share of a frame are dead pixels.
    max_dead_share: float = 0.01
    # Padding that is not straight leaves each row in one piece, or in two around a hole, and leaves
    # most of the frame. A threshold cuts rows at every lenslet.
    max_pieces_per_row: float = 2.5
    max_padding_share: float = 0.5
    # A rectifier blends the frame with its padding over this many pixels.
    blended_px: int = 2
    # No noise leaves this share of a frame at its very lowest value.
    min_floored_share: float = 0.1


_SETTINGS = BadPixelSettings()


def hot_pixels(dark: NDArray[np.float32]) -> Mask:
    """Return the mask of the pixels that lie far above the scatter of a dark frame."""
    low, middle, high = np.percentile(dark[::3, ::3], (2.3, 50, 97.7))
    spread = max(high - low, _SETTINGS.min_dark_range_counts)
    return np.asarray(dark > middle + _SETTINGS.hot_ranges * spread)


@dataclass(frozen=True)
class ZeroedPixels:
    """The masks of a frame's pixels that software has set to 0. Each is None if there are none.

    `padding` marks pixels that were never measured. `cut` marks pixels that were measured, and lay
    below a `threshold` in counts.
    """

    padding: Mask | None = None
    cut: Mask | None = None
    threshold: float = 0.0


def find_zeroed_pixels(frame: Frame) -> ZeroedPixels:
    """Find a frame's zeros that are padding or dead pixels, or that a threshold has left.

    Zeros from which the other values rise without a gap are measurements, and are not reported.
    """
    zeros: Mask = frame == 0
    share = np.count_nonzero(zeros) / zeros.size
    if share in (0, 1):
        return ZeroedPixels()
    lines = zeros.all(0) | zeros.all(1, keepdims=True)  # A straight border, or dead lines.
    scattered = np.count_nonzero(zeros & ~lines)
    is_straight = scattered <= _SETTINGS.max_dead_share * np.count_nonzero(~lines)
    if is_straight or (
        share <= _SETTINGS.max_padding_share
        and _pieces_per_row(~zeros) <= _SETTINGS.max_pieces_per_row
    ):
        rim = dilate(zeros, _SETTINGS.blended_px)
        lowest = _lowest_apart_from_zero(frame[~rim])
        return ZeroedPixels(padding=rim & (frame < lowest)) if lowest else ZeroedPixels()
    # A sample is enough to recognise photon counts, which most frames with many zeros are.
    sample = frame[::3, ::3]
    lowest = _lowest_apart_from_zero(sample[sample != 0]) and _lowest_apart_from_zero(frame[~zeros])
    return ZeroedPixels(cut=zeros, threshold=lowest) if lowest else ZeroedPixels()


def count_floored_pixels(frame: Frame, above: float) -> int:
    """Count the pixels that were raised to the frame's minimum, if that lies `above` a level.

    Noise leaves few pixels at the lowest value, so the count is 0 unless many are there.
    """
    floor = np.fmin.reduce(frame, axis=None)
    count = np.count_nonzero(frame == floor) if floor > above else 0
    return int(count) if count > _SETTINGS.min_floored_share * frame.size else 0


def dilate(mask: Mask, pixels: int) -> Mask:
    """Return a 2D mask grown by this many pixels along both axes."""
    wide = mask.copy()
    for lines in (wide, wide.T) * pixels:
        lines[1:] |= lines[:-1]
        lines[:-1] |= lines[1:]
    return wide


def _pieces_per_row(kept: Mask) -> float:
    """Return the mean number of unbroken runs in the rows of a mask that have any."""
    starts = np.count_nonzero(kept[:, 1:] > kept[:, :-1]) + np.count_nonzero(kept[:, 0])
    return float(starts / np.count_nonzero(kept.any(1)))


def _lowest_apart_from_zero(values: NDArray[Any]) -> float:
    """Return the lowest of the values if a gap lies between it and 0, and otherwise 0."""
    lowest = np.fmin.reduce(values) if values.size else 0
    if not lowest > 0 or not (higher := values[(values > lowest) & (values < np.inf)]).size:
        return 0.0
    step = float(higher.min() - lowest)
    apart = lowest > max(_SETTINGS.min_gap_steps * step, _SETTINGS.min_gap_share * higher.max())
    return float(lowest) if apart else 0.0
