"""Reading a camera's offset from the gaps between the lenslets' pupils.

An offset is not light. Left in, it breaks proportionality and prints the lenslet grid on the
volume. The gaps get only a known share of their pupils' light, the spill, so

    offset = (gaps − spill · pupils) / (1 − spill)
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur
from lfcore.lenslets.grid import LensletLayout
from lfcore.lenslets.resample import Resampler
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.preprocessing.offset import Offset


@dataclass(frozen=True)
class OffsetSettings:
    """The tuned constants with which an offset is read from the gaps, and its error judged."""

    # Where pupils overlap so far that the gaps get this share of the light, they tell nothing.
    max_spill: float = 0.8
    # From this share on, they tell that an offset has changed, but only roughly by how much.
    rough_spill: float = 0.5
    # A gap lies between four lenslets, so its light is compared with the pupils' after a blur with
    # this σ.
    neighbourhood_lenslets: float = 0.8
    # How far the spill can be off on a real microscope: as the optics predict it, and as a white
    # frame shows it.
    modelled_spill_error: float = 0.08
    measured_spill_error: float = 0.03
    # Noise is allowed for by this many standard errors.
    standard_errors: float = 3
    # A lenslet is read if this share of each of its gaps lies on the frame, and if it has the
    # second share of the good pixels of the best lenslet.
    min_on_frame: float = 0.98
    min_measured_share: float = 0.7


_SETTINGS = OffsetSettings()


class OffsetMeter:
    """A meter that reads the camera's offset from the frames of one layout.

    Its methods take a (height, width) frame with NaN on its bad pixels, and the same frame as
    (rows, columns, P) `cells` with their `weight`, for P lit pixels under each lenslet.
    """

    def __init__(self, layout: LensletLayout, kernel: Kernel, device: torch.device) -> None:
        self._resample = Resampler.of(layout, kernel.gaps.to(device))
        ones = torch.ones(layout.frame_shape, device=device)
        self._inside = self._resample(ones).amin(-1) > _SETTINGS.min_on_frame
        self._spill, self._spill_error = kernel.spill, _SETTINGS.modelled_spill_error

    @property
    def is_rough(self) -> bool:
        """Whether the pupils overlap so far that an offset can be read only roughly."""
        return self._spill > _SETTINGS.rough_spill

    def learn_spill(self, white: Tensor, cells: Tensor, weight: Tensor) -> None:
        """Measure the gaps' light over the pupils' in a white frame, and use that from now on.

        Until then, the meter uses the share that the PSF predicts.
        """
        gaps, lit = self._gap_and_pupil_levels(white, cells, weight)
        self._spill = float((gaps.sum() / lit.sum()).nan_to_num(self._spill))
        self._spill_error = _SETTINGS.measured_spill_error

    def __call__(self, image: Tensor, cells: Tensor, weight: Tensor) -> Offset:
        """Measure the offset, as the level that the dimmest quarter of the lenslets has unlit.

        Where the pupils overlap so far that they leave no gaps, the offset is only known to be no
        higher than those lenslets. It is then read as 0, or as their mean if that is negative.
        """
        gaps, lit = self._gap_and_pupil_levels(image, cells, weight)
        dimmest = lit.argsort()[: len(lit) // 4 + 1]
        gaps, lit = gaps[dimmest], lit[dimmest]
        if len(lit) < 2:
            return Offset(0, 0)
        if self._spill > _SETTINGS.max_spill:
            return Offset(min(float(lit.mean()), 0), _SETTINGS.standard_errors * float(gaps.std()))
        levels = (gaps - self._spill * lit) / (1 - self._spill)
        level, scatter, dim = torch.stack([levels.mean(), levels.std(), lit.mean()]).tolist()
        # Light in the gaps that the spill does not account for reads as an offset, as does noise.
        # The further pupils overlap, the more of it there is, and the more it counts.
        stray = self._spill_error * abs(dim - level) / (1 - self._spill) ** 2
        return Offset(level, stray + _SETTINGS.standard_errors * scatter / len(levels) ** 0.5)

    def _gap_and_pupil_levels(
        self, image: Tensor, cells: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the mean of each usable lenslet's gaps, and that of the pupils around them."""
        measured = weight > 0
        count, gaps = measured.sum(-1), self._resample(image).mean(-1)
        whole = count > _SETTINGS.min_measured_share * count.max()
        sums = torch.stack([(cells * measured).sum(-1), count]) * whole
        light, pixels = gaussian_blur(sums, (_SETTINGS.neighbourhood_lenslets,) * 2)
        usable = self._inside & ~gaps.isnan() & whole
        return gaps[usable], (light / pixels)[usable]
