"""Muon for the convolutions and Adam for the rest, on one schedule."""

import torch
from torch import Tensor, nn


class Optimiser:
    """The rate rises over the first 2% of training, and then falls linearly to nearly nothing."""

    def __init__(self, model: nn.Module, rate: float) -> None:
        self._rate, self._model = rate, model
        self._kernels = [
            p for name, p in model.named_parameters() if p.ndim == 5 and "head" not in name
        ]
        others = [p for p in model.parameters() if all(p is not k for k in self._kernels)]
        # Muon takes matrices only, so it gets views of the kernels' own memory.
        self._matrices = [_matrix(kernel.detach()) for kernel in self._kernels]
        self._parts = [
            torch.optim.Muon(self._matrices, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
            torch.optim.Adam(others, betas=(0.9, 0.99), fused=True),
        ]

    def step(self, progress: float) -> None:
        """Apply and clear the gradients, at this share of the way through training."""
        nn.utils.clip_grad_norm_(self._model.parameters(), 1.0, error_if_nonfinite=True)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _matrix(kernel.grad)
        for part in self._parts:
            part.param_groups[0]["lr"] = self._rate * min(0.05 + progress / 0.02, 1.01 - progress)
            part.step()
        self._model.zero_grad()


def _matrix(kernel: Tensor) -> Tensor:
    return kernel.movedim(1, -1).view(len(kernel), -1)
