"""Linear maps of cells, which training can take gradients through."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from .lenslet.spectrum import RealFourierTransform
from .products import BatchedProduct

Linear = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class LinearMap:
    forward: Linear
    adjoint: Linear

    @classmethod
    def between(
        cls,
        source: RealFourierTransform,
        target: RealFourierTransform,
        forth: BatchedProduct,
        back: BatchedProduct,
    ) -> Self:
        return cls(
            lambda cells: target.synthesise(forth(source.analyse(cells))),
            lambda cells: source.synthesise(back(target.analyse(cells))),
        )

    def __call__(self, cells: Tensor) -> Tensor:
        if not cells.requires_grad:
            return self.forward(cells)
        return _with_adjoint(self.forward, self.adjoint, cells)

    @property
    def T(self) -> Self:
        return type(self)(self.adjoint, self.forward)


class _WithAdjoint(torch.autograd.Function):
    """A linear map's gradient is its adjoint, so training need keep none of its intermediates."""

    @staticmethod
    def forward(ctx: Any, operator: Linear, adjoint: Linear, data: Tensor) -> Tensor:
        ctx.adjoint = adjoint
        return operator(data).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.adjoint(gradients[0])


_with_adjoint: Callable[[Linear, Linear, Tensor], Tensor] = _WithAdjoint.apply
