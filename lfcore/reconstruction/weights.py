"""How far each pixel of a measurement is trusted, and what follows from that for the voxels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from torch import Tensor

from lfcore.operators.base import ForwardModel, item_sums

# Voxels that send the sensor less than this share of their light change slowly, not wildly.
_DAMPING = 0.01


@dataclass(frozen=True)
class PixelWeights:
    """The weights of a batch of measurements, or one set of weights that the whole batch shares.

    `weight` is 0 on unmeasured pixels, and up to 1 on the rest. The volume `sensitivity` is
    Aᵀ·weight: the share of each voxel's light that reaches measured pixels.
    """

    weight: Tensor
    sensitivity: Tensor

    @classmethod
    def of(cls, operator: ForwardModel, weight: Tensor) -> Self:
        """Backproject the pixels' weights to find the voxels' sensitivity."""
        return cls(weight, operator.adjoint(weight).clamp_(min=0))

    @cached_property
    def total_weight(self) -> Tensor:
        """The (batch, 1, 1, 1) sum of the weights."""
        return item_sums(self.weight)

    @cached_property
    def total_sensitivity(self) -> Tensor:
        """The (batch, 1, 1, 1) sum of the sensitivities."""
        return item_sums(self.sensitivity)

    @cached_property
    def normaliser(self) -> Tensor:
        """The volume 1/Aᵀ·weight, damped, which turns a backprojection into a weighted mean."""
        return (self.sensitivity + _DAMPING).reciprocal_()
