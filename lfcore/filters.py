"""Smoothing and resizing, shared by the simulator and the reconstructions."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def blur(data: Tensor, sigmas: Sequence[float]) -> Tensor:
    """A Gaussian blur of the last axes, with one width each. It keeps a constant constant."""
    for axis, sigma in enumerate(sigmas, -len(sigmas)):
        if sigma > 0.2:
            weights = _gaussian(data.shape[axis], sigma, data.device)
            data = (data.transpose(axis, -1) @ weights).transpose(axis, -1)
    return data


def resized(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """(batch, z, y, x) on another lateral grid, with the same light."""
    if volume.shape[2:] == tuple(shape):
        return volume
    share = volume.shape[2] / shape[0]
    if share < 1:
        finer: Tensor = interpolate(volume, tuple(shape), mode="bicubic")
        return finer.clamp_(min=0).mul_(share**2)
    rows, columns = (overlaps(*sizes) for sizes in zip(volume.shape[2:], shape, strict=True))
    return rows.to(volume) @ volume @ columns.to(volume).T


def overlaps(old: int, new: int) -> Tensor:
    """(new, old): the share of each of `old` equal parts of a line that lies in each of `new`."""
    edges, cuts = torch.arange(old + 1.0), torch.arange(new + 1)[:, None] * old / new
    return (edges[1:].minimum(cuts[1:]) - edges[:-1].maximum(cuts[:-1])).clamp(min=0)


def taper(size: int) -> Tensor:
    """A Hann window that is small at its ends, and nowhere 0."""
    return torch.hann_window(size + 2, periodic=False)[1:-1]


@lru_cache(maxsize=64)
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    x = torch.arange(size, device=device)
    spread = ((x[:, None] - x) / sigma).square()
    # Cutting the tails keeps denormal numbers, which are slow, out of the product.
    weights = (-0.5 * spread.clamp(max=25)).exp() * (spread < 25)
    return weights / weights.sum(0)
