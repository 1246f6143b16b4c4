"""Judging a PSF by how well it predicts pixels that it was not shown."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from lfcore.geometry.base import Measurement
from lfcore.operators.base import ITEM_AXES, ForwardModel
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.weights import PixelWeights

_HIDDEN_SHARE, _ITERATIONS = 0.1, 28
# One PSF is better than another if blocks of so many lenslets agree on that, by this many standard
# errors.
_BLOCK_LENSLETS, _STANDARD_ERRORS = 3, 2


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


def is_better(misses: Tensor, than: Tensor) -> bool:
    """Return whether one result of `HeldOut.misses` is clearly less than another."""
    before, after = (avg_pool2d(one, _BLOCK_LENSLETS, ceil_mode=True) for one in (than, misses))
    # As ratios, so that a few bright beads do not decide alone.
    gains = (before - after) / (before + after + before.mean())
    return bool(misses.sum() < than.sum() and gains.sum() > _STANDARD_ERRORS * gains.norm())
