"""Picking the crops of the frames that tell most about the PSF, and measuring their noise."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.geometry.base import Measurement
from lfcore.io.images import Frame
from lfcore.operators.lenslet.cells import RESAMPLING_REACH_PX

# A crop has up to this many lenslets along each side. All crops together have up to the second
# number of lenslets, and are no more than the third number.
_SIDE, _MOST_LENSLETS, _MOST_CROPS = 22, 1500, 6
# A crop after the first is worth its time if it has this share of the first one's detail.
_LEAST_DETAIL_SHARE = 0.05
# A crop shows a specimen if its detail is this many standard errors above that of noise.
_STANDARD_ERRORS = 3.5
# Noise beyond this many times the lit pixels' median is taken to come from a hot pixel.
_HOT_MEDIANS = 8


class Crop(NamedTuple):
    """A crop is a block of lenslets in the frame with the index `frame`."""

    frame: int
    rows: slice
    columns: slice

    @property
    def lenslets(self) -> tuple[int, int]:
        """The crop's numbers of lenslets, as (rows, columns)."""
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start


def pick_crops(measurements: Sequence[Measurement], kept: Tensor) -> list[Crop]:
    """Return crops of one size that hold the most detail, best first, or none if there is none.

    `kept` is the (N, N) mask of the measurements' pixels under a lenslet.
    """
    details = torch.stack([_detail(one, kept) for one in measurements]).cpu()
    rows, columns = (min(count, _SIDE) for count in details.shape[1:])
    scores, squares = (
        avg_pool2d(one, (rows, columns), 1, divisor_override=1) for one in (details, details**2)
    )
    scores = scores.where(scores > _STANDARD_ERRORS * squares.sqrt(), 0)
    least = _LEAST_DETAIL_SHARE * float(scores.max())
    crops: list[Crop] = []
    while (
        len(crops) < min(_MOST_LENSLETS // (rows * columns), _MOST_CROPS) and scores.max() > least
    ):
        index, top, left = map(int, np.unravel_index(int(scores.argmax()), scores.shape))
        crops.append(Crop(index, slice(top, top + rows), slice(left, left + columns)))
        scores[
            index, max(top - rows + 1, 0) : top + rows, max(left - columns + 1, 0) : left + columns
        ] = 0
    return crops


def cut(measurements: Sequence[Measurement], crops: Sequence[Crop]) -> Measurement:
    """Return the crops of the frames' measurements as one batch."""
    parts = [
        [tensor[:, crop.rows, crop.columns] for tensor in measurements[crop.frame]]
        for crop in crops
    ]
    return Measurement(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))


def noise_of(frame: Frame, correct: Callable[[Frame], Tensor]) -> Tensor:
    """Return a sample of the noise in the values that `correct` makes of a frame.

    The optics draw next to nothing at the sensor's highest frequency in both y and x, so what the
    frame has there is noise. That is given random signs, and corrected as the frame was.
    """
    counts = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
    taps, noise = np.array([1, -4, 6, -4, 1]) / 70**0.5, counts
    for axis in (0, 1):
        noise = ndimage.correlate1d(noise, taps, axis)
    noise *= np.random.default_rng(0).choice([-1, 1], noise.shape)
    # A tenth of it is added, which leaves the frame's offset and its masks as they are.
    plain, noisy = (correct(one) for one in (counts, counts + noise / 10))
    sample, light = 10 * (noisy - plain), plain.clamp(min=0)
    usual = (light + light.mean()).sqrt()
    bound = _HOT_MEDIANS * (sample / usual).abs()[light >= light.mean()].median() * usual
    return sample.clamp(-bound, bound)


def _detail(measurement: Measurement, kept: Tensor) -> Tensor:
    """Return the (rows, columns) power of the views' slopes, in units of their photon noise.

    Each slope is multiplied by that of a nearby view, so that noise averages to 0.
    """
    values, weight = (one.new_zeros(*one.shape[1:3], *kept.shape) for one in measurement)
    values[..., kept], weight[..., kept] = measurement.values[0], measurement.weight[0]
    light = (values * weight).clamp(min=0).mean((2, 3))
    total, lag = torch.zeros_like(light), RESAMPLING_REACH_PX
    for axis in (0, 1):
        count = values.shape[axis] - 1
        slope = (
            values.diff(dim=axis) * weight.narrow(axis, 0, count) * weight.narrow(axis, 1, count)
        )
        shared = (slope[:, :, lag:] * slope[:, :, :-lag]).sum((2, 3))
        shared += (slope[..., lag:] * slope[..., :-lag]).sum((2, 3))
        shared /= light.narrow(axis, 0, count) + light.narrow(axis, 1, count) + light.mean() + 1e-30
        total.narrow(axis, 0, count).add_(shared)
    return total
