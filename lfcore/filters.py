"""Smoothing shared by the simulator and the reconstructions."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor


def blur(data: Tensor, sigmas: Sequence[float]) -> Tensor:
    """A Gaussian blur of the last axes, with one width each. It keeps a constant constant."""
    for axis, sigma in enumerate(sigmas, -len(sigmas)):
        if sigma > 0.2:
            weights = _gaussian(data.shape[axis], sigma, data.device)
            data = (data.transpose(axis, -1) @ weights).transpose(axis, -1)
    return data


@lru_cache(maxsize=64)
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    x = torch.arange(size, device=device)
    spread = ((x[:, None] - x) / sigma).square()
    # Cutting the tails keeps denormal numbers, which are slow, out of the product.
    weights = (-0.5 * spread.clamp(max=25)).exp() * (spread < 25)
    return weights / weights.sum(0)
