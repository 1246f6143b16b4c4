"""How far each pixel of a frame is trusted, and what follows from that."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from lfcore.operators.lenslet.symmetric import SymmetricOperator

# Voxels that send the sensor less than this share of their light change slowly, not wildly.
_DAMPING = 0.01


@dataclass(frozen=True)
class PixelWeights:
    """`weight` is 0 on the unmeasured pixels of a frame in cells, and up to 1 on the rest.

    `sensitivity` is the share of each voxel's light that reaches them: Aᵀ·weight.
    """

    weight: Tensor
    sensitivity: Tensor

    @classmethod
    def of(cls, projector: SymmetricOperator, weight: Tensor) -> Self:
        return cls(weight, projector.backproject(weight).clamp_(min=0))

    @cached_property
    def measured(self) -> Tensor:
        """The sum of the weights."""
        return per_frame(self.weight)

    @cached_property
    def seen(self) -> Tensor:
        """The sum of the sensitivities."""
        return per_frame(self.sensitivity)

    @cached_property
    def normaliser(self) -> Tensor:
        """What makes a backprojection a mean over the measured pixels."""
        return (self.sensitivity + _DAMPING).reciprocal_()

    @torch.no_grad()
    def view_gains(self, weighted_frame: Tensor, prediction: Tensor) -> Tensor:
        """(batch, P): how much brighter each view is than the model makes it.

        A real pupil is never filled quite as modelled, and the difference repeats under every
        lenslet, so it would print the lenslet grid on the volume. Where only a few lenslets
        are lit, the difference may be the specimen's own, and the gains stay near 1.
        """
        expected = prediction * self.weight
        seen, model = weighted_frame.sum((0, 1)).clamp(min=0), expected.sum((0, 1)).clamp(min=0)
        lit_lenslets = model.square() / expected.square_().sum((0, 1)).clamp(min=1e-20)
        model = model * seen.sum(1, keepdim=True) / model.sum(1, keepdim=True).clamp(min=1e-20)
        trust = lit_lenslets / (lit_lenslets + 20)
        return ((seen + 1e-6) / (model + 1e-6)).clamp(0.2, 5) ** trust


def per_frame(cells: Tensor) -> Tensor:
    """(1, 1, batch, 1): the sum of each frame or volume of a batch in cells."""
    return cells.sum((0, 1, 3), keepdim=True)
