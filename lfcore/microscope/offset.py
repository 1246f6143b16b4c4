"""Reading a camera's offset from the gaps between the lenslets' pupils."""

import torch
from torch import Tensor

from ..lenslets.layout import Layout
from ..lenslets.resample import Resampler
from .kernel import Kernel

# Where pupils overlap so far that the gaps get this share of the light, they tell nothing.
_MOST_SPILL = 0.8


class OffsetMeter:
    """An offset is not light. Left in, it breaks proportionality and prints the lenslet grid.

    Each method takes a frame on the sensor, with NaN on its bad pixels, and the same in cells,
    with its weights.
    """

    def __init__(self, layout: Layout, kernel: Kernel, device: torch.device) -> None:
        self._resample = Resampler.of(layout, kernel.gaps.to(device))
        ones = torch.ones(layout.frame_shape, device=device)
        self._inside = self._resample(ones).amin(-1) > 0.98
        self._spill = kernel.spill

    def learn_spill(self, white: Tensor, cells: Tensor, weight: Tensor) -> None:
        """Take the gaps' share of the light from a white frame, in place of the model's."""
        gaps, lit = self._levels(white, cells, weight)
        self._spill = float((gaps.sum() / lit.sum()).nan_to_num(self._spill))

    def __call__(self, image: Tensor, cells: Tensor, weight: Tensor, *, dark_known: bool) -> Tensor:
        """The level that the dimmest quarter of the lenslets would have without any light."""
        if self._spill > _MOST_SPILL:
            return cells.new_zeros(())
        gaps, lit = self._levels(image, cells, weight)
        dimmest = lit.argsort()[: len(lit) // 4 + 1]
        gap = gaps[dimmest].mean().nan_to_num()
        offset = ((gap - self._spill * lit[dimmest].mean()) / (1 - self._spill)).nan_to_num()
        if not dark_known:
            return offset.clamp(min=0)
        # A dark frame is trusted unless it leaves negative light, as it does when the camera's
        # software has taken it off already.
        return torch.maximum(offset, 3 * gap).clamp(max=0)

    def _levels(self, image: Tensor, cells: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of the gaps and of the pupil, for each lenslet that is mostly measured."""
        measured = weight > 0
        count, gaps = measured.sum(-1), self._resample(image).mean(-1)
        usable = self._inside & ~gaps.isnan() & (count > 0.7 * count.max())
        return gaps[usable], ((cells * measured).sum(-1) / count)[usable]
