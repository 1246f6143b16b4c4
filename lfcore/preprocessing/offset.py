"""Reading a camera's offset from the gaps between the lenslets' pupils."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur
from lfcore.lenslets.grid import LensletLayout
from lfcore.lenslets.resample import Resampler
from lfcore.operators.lenslet.kernel import Kernel

# Where pupils overlap so far that the gaps get this share of the light, they tell nothing.
_MOST_SPILL = 0.8
# From this share on, they tell that an offset has changed, but only roughly by how much.
_ROUGH_SPILL = 0.5
# A gap lies between four lenslets, so its light is compared with a mean over about this many.
_NEIGHBOURHOOD = 0.8
# How far the gaps' share of the light can be off on a real microscope: as the optics predict it,
# and as a white frame shows it.
_MODELLED_ERROR, _MEASURED_ERROR = 0.08, 0.03
_STANDARD_ERRORS = 3
# A longer exposure raises the dark current's part of the pattern, but seldom all of it this much.
_MOST_PATTERN = 1.7


@dataclass(frozen=True)
class Offset:
    """A `level` in the frame's counts, and the `error` that it can have."""

    level: float
    error: float

    @property
    def certainty(self) -> float:
        """That the level is not 0. It rises from 0 at half its error to 1 at twice its error.
        The rise is gentle, so that a frame that brightens does not seem to gain further light."""
        odds = min(abs(self.level) / max(self.error, 1e-30), 3) ** 4
        # At half and at twice the error, the share below is 1/17 and 16/17.
        return min(max((odds / (1 + odds) - 1 / 17) * 17 / 15, 0), 1)


class OffsetMeter:
    """An offset is not light. Left in, it breaks proportionality and prints the lenslet grid.

    Each method takes a frame on the sensor, with NaN on its bad pixels, and the same in cells,
    with its weights.
    """

    def __init__(self, layout: LensletLayout, kernel: Kernel, device: torch.device) -> None:
        self._resample = Resampler.of(layout, kernel.gaps.to(device))
        ones = torch.ones(layout.frame_shape, device=device)
        self._inside = self._resample(ones).amin(-1) > 0.98
        self._spill, self._spill_error = kernel.spill, _MODELLED_ERROR

    @property
    def is_rough(self) -> bool:
        return self._spill > _ROUGH_SPILL

    def learn_spill(self, white: Tensor, cells: Tensor, weight: Tensor) -> None:
        """Take the gaps' share of the light from a white frame, in place of the model's."""
        gaps, lit = self._levels(white, cells, weight)
        self._spill = float((gaps.sum() / lit.sum()).nan_to_num(self._spill))
        self._spill_error = _MEASURED_ERROR

    def __call__(self, image: Tensor, cells: Tensor, weight: Tensor) -> Offset:
        """The level that the dimmest quarter of the lenslets would have without any light.

        Without gaps it is known only to be no higher than those lenslets. It is then read as 0,
        unless they are below that.
        """
        gaps, lit = self._levels(image, cells, weight)
        dimmest = lit.argsort()[: len(lit) // 4 + 1]
        gaps, lit = gaps[dimmest], lit[dimmest]
        if len(lit) < 2:
            return Offset(0, 0)
        if self._spill > _MOST_SPILL:
            return Offset(min(float(lit.mean()), 0), _STANDARD_ERRORS * float(gaps.std()))
        levels = (gaps - self._spill * lit) / (1 - self._spill)
        level, scatter, dim = torch.stack([levels.mean(), levels.std(), lit.mean()]).tolist()
        # Light in the gaps that the spill does not account for reads as an offset, as does noise.
        # The further pupils overlap, the more of it there is, and the more it counts.
        stray = self._spill_error * abs(dim - level) / (1 - self._spill) ** 2
        return Offset(level, stray + _STANDARD_ERRORS * scatter / len(levels) ** 0.5)

    def _levels(self, image: Tensor, cells: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """For each lenslet that is mostly measured: the mean of its gaps, and of the pupils
        around them."""
        measured = weight > 0
        count, gaps = measured.sum(-1), self._resample(image).mean(-1)
        whole = count > 0.7 * count.max()
        sums = torch.stack([(cells * measured).sum(-1), count]) * whole
        light, pixels = gaussian_blur(sums, (_NEIGHBOURHOOD, _NEIGHBOURHOOD))
        usable = self._inside & ~gaps.isnan() & whole
        return gaps[usable], (light / pixels)[usable]


def dark_pattern_scale(frame: Tensor, dark: Tensor, excess: float) -> float:
    """The multiple of a `dark` frame that is in a frame whose offset is `excess` above it.

    If the camera's offset has drifted, the dark frame's pattern is still there in full. If the
    frame was scaled, or had a dark frame taken off, the pattern has changed as the offset has.
    Between the two, least squares on the steps from pixel to pixel decides.
    """
    scale = 1 + excess / max(float(dark.mean()), 1e-30)
    # The excess is too coarse to tell a very small scale, so from a half down any is allowed.
    least, most = min(max(2 * scale - 1, 0), 1), max(scale, 1)
    return min(max(_fitted_share(frame, dark)[0], least), most)


def magnified_pattern_score(frame: Tensor, dark: Tensor) -> float:
    """Over 1 where a frame surely holds its `dark` frame's pattern magnified, so was scaled up."""
    share, error = _fitted_share(frame, dark)
    return (share - 2 * _STANDARD_ERRORS * error) / _MOST_PATTERN


def _fitted_share(frame: Tensor, dark: Tensor) -> tuple[float, float]:
    """The multiple of the dark frame's steps that fits the frame's best, and its standard error."""
    steps, own = (image[1:, 1:] - image[:-1, :-1] for image in (frame, dark))
    products, power = steps * own, (own.square() * ~steps.isnan()).sum().clamp(min=1e-30)
    share, error = (torch.stack([products.nansum(), products.nan_to_num().norm()]) / power).tolist()
    return share, error
