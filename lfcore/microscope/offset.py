"""Reading a camera's offset from the gaps between the lenslets' pupils."""

import torch
from torch import Tensor

from ..lenslets.layout import Layout
from ..lenslets.resample import Resampler
from .kernel import Kernel


class OffsetMeter:
    """An offset is not light. Left in, it breaks proportionality and prints the lenslet grid."""

    def __init__(
        self, layout: Layout, kernel: Kernel, weight: Tensor, white: tuple[Tensor, Tensor] | None
    ) -> None:
        """`white` is the white frame, on the sensor and in cells, where there is one."""
        model = kernel.white
        gaps = model <= model.min() + 0.02 * model.max()
        self._resample = Resampler.of(layout, gaps.to(weight.device))
        inside = self._resample(weight.new_ones(layout.frame_shape)).amin(-1) > 0.98
        self._whole = inside & (weight > 0).any(-1)
        self._weight = weight[self._whole] > 0
        # The share of a lenslet's light that spills into the gaps.
        spill = model[gaps].mean() / model[kernel.lit].mean()
        if white is not None:
            dim, lit = self._levels(*white)
            spill = dim.sum() / lit.sum()
        self._spill = float(spill.nan_to_num().clamp(0, 0.5))

    def __call__(self, image: Tensor, cells: Tensor, *, dark_known: bool) -> Tensor:
        """The level that the dimmest quarter of the lenslets would have without any light."""
        gaps, lit = self._levels(image, cells)
        dimmest = lit.argsort()[: len(lit) // 4 + 1]
        gap = gaps[dimmest].mean()
        offset = ((gap - self._spill * lit[dimmest].mean()) / (1 - self._spill)).nan_to_num()
        if not dark_known:
            return offset.clamp(min=0)
        # A dark frame is trusted unless it leaves negative light, as it does when the camera's
        # software has taken it off already.
        return torch.maximum(offset, 3 * gap.nan_to_num()).clamp(max=0)

    def _levels(self, image: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
        lit = (cells[self._whole] * self._weight).sum(-1) / self._weight.sum(-1)
        return self._resample(image).mean(-1)[self._whole], lit
