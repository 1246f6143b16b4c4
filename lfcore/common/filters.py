"""Smoothing and resizing, shared by the simulator and the reconstructions."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

# A blur is a product with a banded matrix, taken in blocks of about this size.
_BLOCK = 64


def gaussian_blur(data: Tensor, sigmas: Sequence[float], *, sparse: bool = False) -> Tensor:
    """A Gaussian blur of the last axes, with one width each. It keeps a constant constant.

    A `sparse` result has only a sample for about each width, which is enough to take sums over.
    """
    for axis, sigma in enumerate(sigmas, -len(sigmas)):
        if sigma > 0.2:
            size = data.shape[axis]
            lines = data.reshape(-1, size, math.prod(data.shape[axis:]) // size)
            parts = [
                lines[:, span, 0] @ weights
                if axis == -1
                else batched_matmul(weights.T, lines[:, span])
                for span, weights in _gaussian(
                    size, sigma, max(1, int(sigma * sparse)), data.device
                )
            ]
            shape = [*data.shape]
            shape[axis] = -1
            data = (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).view(shape)
    return data


def resize_laterally(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """(batch, z, y, x) on another lateral grid, with the same light."""
    if volume.shape[2:] == tuple(shape):
        return volume
    share = volume.shape[2] / shape[0]
    if share.is_integer() and volume.shape[3] == share * shape[1]:
        return avg_pool2d(volume, int(share), divisor_override=1)
    if share < 1:
        finer: Tensor = interpolate(volume, tuple(shape), mode="bicubic")
        return finer.clamp_(min=0).mul_(share**2)
    rows, columns = (
        overlap_matrix(*sizes, volume.device) for sizes in zip(volume.shape[2:], shape, strict=True)
    )
    return rows @ volume @ columns.T


def overlap_matrix(old: int, new: int, device: torch.device | None = None) -> Tensor:
    """(new, old): the share of each of `old` equal parts of a line that lies in each of `new`."""
    edges, cuts = torch.arange(old + 1.0, device=device), torch.arange(new + 1, device=device)
    cuts = cuts[:, None] * old / new
    return (edges[1:].minimum(cuts[1:]) - edges[:-1].maximum(cuts[:-1])).clamp(min=0)


def hann_taper(size: int, device: torch.device | None = None) -> Tensor:
    """A Hann window that is small at its ends, and nowhere 0."""
    return torch.hann_window(size + 2, periodic=False, device=device)[1:-1]


def batched_matmul(matrix: Tensor, stack: Tensor) -> Tensor:
    """`matrix @ stack`, which would fold the stack into one matrix by way of a transposed copy."""
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)


@lru_cache(maxsize=256)
def _gaussian(
    size: int, sigma: float, stride: int, device: torch.device
) -> list[tuple[slice, Tensor]]:
    """The band of a blur's matrix, as (inputs, outputs) blocks, each with its span of inputs."""
    x, blocks = torch.arange(size), []
    centres = torch.arange(-(-size // stride)) * stride
    centres = centres + (size - 1 - centres[-1]) / 2
    for part in centres.tensor_split(max(1, round(size / max(_BLOCK, 10 * sigma)))):
        spread = ((x[:, None] - part) / sigma).square()
        # Cutting the tails keeps denormal numbers, which are slow, out of the product.
        weights = (-0.5 * spread.clamp(max=25)).exp() * (spread < 25)
        first, last = weights.any(1).nonzero()[[0, -1], 0].tolist()
        span = slice(first, last + 1)
        blocks.append((span, (weights[span] / weights.sum(0)).to(device)))
    return blocks
