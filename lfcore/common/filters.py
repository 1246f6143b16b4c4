"""Smoothing and resizing, shared by the simulator and the reconstructions."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

# A blur is a product with a banded matrix, taken in blocks of about this size.
_BLOCK_SIZE = 64
# A Gaussian that is narrower than this many samples changes nothing that matters.
_MIN_SIGMA = 0.2
# A Gaussian is cut off at this many σ, which keeps slow denormal numbers out of the products.
CUT_SIGMAS = 5


def gaussian_weights(offsets: Tensor, sigma: Tensor | float) -> Tensor:
    """Return exp(−offsets²/2σ²), which is not normalised, and is 0 from `CUT_SIGMAS` on."""
    spread = (offsets / sigma).square()
    return (-0.5 * spread.clamp(max=CUT_SIGMAS**2)).exp() * (spread < CUT_SIGMAS**2)


def gaussian_blur(data: Tensor, sigmas: Sequence[float], *, sparse: bool = False) -> Tensor:
    """Blur the last `len(sigmas)` axes with a Gaussian, whose σ for each is given in samples.

    The weights are normalised at the edges, so a constant stays constant. A `sparse` result keeps
    only about one sample for each σ, which is enough to take sums over.
    """
    for axis, sigma in enumerate(sigmas, -len(sigmas)):
        if sigma > _MIN_SIGMA:
            size = data.shape[axis]
            lines = data.reshape(-1, size, math.prod(data.shape[axis:]) // size)
            stride = max(1, int(sigma * sparse))
            parts = [
                lines[:, span, 0] @ weights
                if axis == -1
                else batched_matmul(weights.T, lines[:, span])
                for span, weights in _gaussian_blocks(size, sigma, stride, data.device)
            ]
            shape = [*data.shape]
            shape[axis] = -1
            data = (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).view(shape)
    return data


def resize_laterally(volume: Tensor, shape: Sequence[int]) -> Tensor:
    """Resample (batch, z, y, x) volumes to the (y, x) `shape`, keeping their total light."""
    if volume.shape[2:] == tuple(shape):
        return volume
    ratio = volume.shape[2] / shape[0]
    if ratio.is_integer() and volume.shape[3] == ratio * shape[1]:
        return avg_pool2d(volume, int(ratio), divisor_override=1)
    if ratio < 1:
        finer: Tensor = interpolate(volume, tuple(shape), mode="bicubic")
        return finer.clamp_(min=0).mul_(ratio**2)
    rows, columns = (
        overlap_matrix(*sizes, volume.device) for sizes in zip(volume.shape[2:], shape, strict=True)
    )
    return rows @ volume @ columns.T


def overlap_matrix(old: int, new: int, device: torch.device | None = None) -> Tensor:
    """Return the (new, old) matrix that rebins a line from `old` equal bins to `new` ones.

    Each entry is the share of an old bin that lies in a new one, so the total is kept.
    """
    edges, cuts = torch.arange(old + 1.0, device=device), torch.arange(new + 1, device=device)
    cuts = cuts[:, None] * old / new
    return (edges[1:].minimum(cuts[1:]) - edges[:-1].maximum(cuts[:-1])).clamp(min=0)


def hann_taper(size: int, device: torch.device | None = None) -> Tensor:
    """Return a Hann window of `size` samples, without the zeros at its two ends."""
    return torch.hann_window(size + 2, periodic=False, device=device)[1:-1]


def batched_matmul(matrix: Tensor, stack: Tensor) -> Tensor:
    """Multiply an (m, k) matrix by each of a (batch, k, n) stack, giving (batch, m, n).

    It equals `matrix @ stack`, but spares the transposed copy of the stack that `@` makes.
    """
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)


@lru_cache(maxsize=256)
def _gaussian_blocks(
    size: int, sigma: float, stride: int, device: torch.device
) -> list[tuple[slice, Tensor]]:
    """Return a blur's banded matrix as (inputs, outputs) blocks, each with its inputs' span."""
    x, blocks = torch.arange(size), []
    centres = torch.arange(-(-size // stride)) * stride
    centres = centres + (size - 1 - centres[-1]) / 2
    for part in centres.tensor_split(max(1, round(size / max(_BLOCK_SIZE, 10 * sigma)))):
        weights = gaussian_weights(x[:, None] - part, sigma)
        first, last = weights.any(1).nonzero()[[0, -1], 0].tolist()
        span = slice(first, last + 1)
        blocks.append((span, (weights[span] / weights.sum(0)).to(device)))
    return blocks
