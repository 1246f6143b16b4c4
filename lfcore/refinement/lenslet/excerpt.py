"""Cutting the frames of a refinement down to the part that it looks at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import ndimage

from lfcore.calibration.derived_scopes import with_binning, with_region
from lfcore.calibration.scope import LensletScope
from lfcore.calibration.sensor import SensorRegion, bin_frame, sum_blocks
from lfcore.calibration.white_fit import WhiteCells
from lfcore.io.images import Frame
from lfcore.lenslets.grid import Doubles
from lfcore.lenslets.resample import Resampler

# No more than these are looked at, so that any frame takes about the same time: lenslets along each
# side of it, and pixels across a lenslet.
_MOST_LENSLETS, _MOST_PIXELS = 72, 21


@dataclass(frozen=True)
class Excerpt:
    """A few `frames` of a series, cut to their most varied part and binned, and their `scope`.

    `indices` has each frame's place in the series. `pupil` is the (N, N) image of the pupil at the
    sensor's own resolution: the white frame's mean lenslet, or else that of the frames.
    """

    scope: LensletScope
    frames: list[Frame]
    indices: list[int]
    pupil: Doubles

    @classmethod
    def of(cls, frames: list[Frame], indices: list[int], scope: LensletScope) -> Self:
        """Cut down the frames that have these places in their series."""
        height, width = frames[0].shape
        scope.layout((height, width))
        white = WhiteCells.of(scope)
        window = _most_varied_window(frames, scope.pixels)
        scope = with_region(scope, SensorRegion(0, 0, width, height), window)
        box = np.s_[window.y : window.y + window.height, window.x : window.x + window.width]
        frames = [frame[box] for frame in frames]
        if white is None or (pupil := white.pupil()) is None:
            pupil = _mean_lenslet(frames, scope)
        if (bins := math.ceil(scope.pixels / _MOST_PIXELS)) > 1:
            frames = [bin_frame(frame, bins, scope.optics.saturation_level) for frame in frames]
            scope = with_binning(scope, window.frame_shape, bins)
        return cls(scope, frames, indices, pupil)


def _most_varied_window(frames: Sequence[Frame], pixels: int) -> SensorRegion:
    """Return the region of up to `_MOST_LENSLETS` each way in which the light varies most."""
    contrast = np.abs(ndimage.gaussian_laplace(sum_blocks(_summed(frames), pixels), 1.5))
    # A smooth weight puts a small specimen in the middle of the window, and not at its edge.
    scores = ndimage.gaussian_filter(contrast, _MOST_LENSLETS / 4, mode="constant")
    middle = np.multiply(np.unravel_index(scores.argmax(), scores.shape), pixels)
    shape = np.array(frames[0].shape)
    sides = np.minimum(shape, _MOST_LENSLETS * pixels)
    (top, left), (height, width) = (
        (middle - sides // 2).clip(0, shape - sides).tolist(),
        sides.tolist(),
    )
    return SensorRegion(left, top, width, height)


def _mean_lenslet(frames: Sequence[Frame], scope: LensletScope) -> Doubles:
    """Return the (N, N) mean of all the frames' lenslets.

    Every emitter sends the same light in all directions, so this is the image of the pupil.
    """
    layout, n = scope.layout((frames[0].shape[0], frames[0].shape[1])), scope.pixels
    cells = Resampler.of(layout, torch.ones(n, n, dtype=torch.bool))(
        torch.from_numpy(_summed(frames))
    )
    inner = torch.from_numpy(ndimage.binary_erosion(layout.on_frame))
    return cells[inner].mean(0).view(n, n).double().numpy()


def _summed(frames: Sequence[Frame]) -> Frame:
    """Return the sum of the frames, with 0 for pixels that are not numbers."""
    total = np.zeros(frames[0].shape, np.float32)
    for frame in frames:
        total += np.nan_to_num(frame, posinf=0, neginf=0)
    return total
