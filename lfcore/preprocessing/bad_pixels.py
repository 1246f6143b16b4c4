"""Finding the pixels that did not measure light: hot, saturated, set to 0 or not numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.calibration.sensor import Mask
from lfcore.io.images import Frame

# Photon counts start 1, 2, 3. Values that start this many steps above 0 stand apart from it,
# unless they start below this share of the brightest.
_STEPS_APART, _FAINTEST = 2.5, 1e-3
# Zeros on no more than this share of a frame are dead pixels.
_MOST_DEAD = 0.01
# Padding that is not straight leaves each row in one piece, or in two around a hole, and leaves
# most of the frame. A threshold cuts rows at every lenslet.
_MOST_PIECES, _MOST_PADDING = 2.5, 0.5
# No noise leaves this share of a frame at its very lowest value.
_LEAST_AT_A_FLOOR = 0.1
# A rectifier blends the frame with its padding over this many pixels.
_BLENDED_PX = 2


def hot_pixels(dark: NDArray[np.float32]) -> Mask:
    """Pixels far outside the scatter of a dark frame, which in 8 bits may be under one count."""
    low, middle, high = np.percentile(dark[::3, ::3], (2.3, 50, 97.7))
    return np.asarray(dark > middle + 2 * max(high - low, 2))


@dataclass(frozen=True)
class ZeroedPixels:
    """Pixels that software has set to 0. `padding` was never measured. What is `cut` was measured,
    and lay below a `threshold`."""

    padding: Mask | None = None
    cut: Mask | None = None
    threshold: float = 0.0


def find_zeroed_pixels(frame: Frame) -> ZeroedPixels:
    """Zeros from which the other values rise without a gap are measurements like any other."""
    zeros: Mask = frame == 0
    share = np.count_nonzero(zeros) / zeros.size
    if share in (0, 1):
        return ZeroedPixels()
    lines = zeros.all(0) | zeros.all(1, keepdims=True)  # A straight border, or dead lines.
    is_straight = np.count_nonzero(zeros & ~lines) <= _MOST_DEAD * np.count_nonzero(~lines)
    if is_straight or (share <= _MOST_PADDING and _pieces_in_a_row(~zeros) <= _MOST_PIECES):
        rim = dilate(zeros, _BLENDED_PX)
        lowest = _lowest_apart_from_zero(frame[~rim])
        return ZeroedPixels(padding=rim & (frame < lowest)) if lowest else ZeroedPixels()
    # A sample is enough to recognise photon counts, which most frames with many zeros are.
    sample = frame[::3, ::3]
    lowest = _lowest_apart_from_zero(sample[sample != 0]) and _lowest_apart_from_zero(frame[~zeros])
    return ZeroedPixels(cut=zeros, threshold=lowest) if lowest else ZeroedPixels()


def count_floored_pixels(frame: Frame, above: float) -> int:
    """How many pixels were raised to the frame's lowest value, if that lies `above` a level. Noise
    leaves few pixels at the lowest value, and far more at the next ones."""
    floor = np.fmin.reduce(frame, axis=None)
    count = np.count_nonzero(frame == floor) if floor > above else 0
    return int(count) if count > _LEAST_AT_A_FLOOR * frame.size else 0


def _pieces_in_a_row(kept: Mask) -> float:
    starts = np.count_nonzero(kept[:, 1:] > kept[:, :-1]) + np.count_nonzero(kept[:, 0])
    return float(starts / np.count_nonzero(kept.any(1)))


def dilate(mask: Mask, pixels: int) -> Mask:
    """The mask, with all that lies within so many pixels of it along both axes."""
    wide = mask.copy()
    for lines in (wide, wide.T) * pixels:
        lines[1:] |= lines[:-1]
        lines[:-1] |= lines[1:]
    return wide


def _lowest_apart_from_zero(values: NDArray[Any]) -> float:
    """The lowest of the values if a gap lies between it and 0, and otherwise 0."""
    lowest = np.fmin.reduce(values) if values.size else 0
    if not lowest > 0 or not (higher := values[(values > lowest) & (values < np.inf)]).size:
        return 0.0
    apart = lowest > max(_STEPS_APART * float(higher.min() - lowest), _FAINTEST * higher.max())
    return float(lowest) if apart else 0.0
