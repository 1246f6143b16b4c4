"""Judging a PSF by how well it predicts pixels that it was not shown."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.geometry.base import Measurement
from lfcore.lenslets.grid import Doubles
from lfcore.operators.base import ITEM_AXES, ForwardModel
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.weights import PixelWeights

_HIDDEN_SHARE, _ITERATIONS = 0.1, 28
# Two PSFs are compared on blocks of so many lenslets.
_BLOCK_LENSLETS = 3


@dataclass(frozen=True)
class HeldOut:
    """A batch of crops, whose pixels are split at random into the `shown` and the `hidden` ones.

    `hidden` holds the weights of the hidden pixels.
    """

    shown: Measurement
    hidden: Tensor

    @classmethod
    def of(cls, crops: Measurement) -> Self:
        """Hide a tenth of the pixels, and the same ones in every run."""
        values, weight = crops
        chance = torch.rand(values.shape, generator=torch.Generator().manual_seed(0))
        hidden = (chance < _HIDDEN_SHARE).to(values.device)
        return cls(Measurement(values, weight * ~hidden), weight * hidden)

    def misses(self, operator: ForwardModel) -> Tensor:
        """Deconvolve the shown pixels, and return the `powers` by which that misses the others."""
        values, weight = self.shown
        volumes = RichardsonLucy(operator, values, PixelWeights.of(operator, weight)).after(
            _ITERATIONS
        )
        prediction, unit = operator.forward(volumes), values.mean(ITEM_AXES, keepdim=True)
        prediction *= operator.view_gains(values * weight / unit, prediction / unit, weight)
        return self.powers(prediction - values)

    def powers(self, errors: Tensor) -> Tensor:
        """Return the (batch, rows, columns) power of errors on each lenslet's hidden pixels.

        Every crop counts alike, and the sum is the share of the hidden pixels' own power.
        """
        own = (self.shown.values * self.hidden).square().sum(ITEM_AXES, keepdim=True)
        return ((errors * self.hidden).square() / own).sum(3) / len(own)


def block_powers(powers: Tensor) -> Doubles:
    """Return the sums of `HeldOut.powers` over blocks of lenslets."""
    blocks = avg_pool2d(powers, _BLOCK_LENSLETS, ceil_mode=True, divisor_override=1)
    return blocks.double().cpu().numpy()
