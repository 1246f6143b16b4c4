"""Holding a network's volume to a deconvolution, where the deconvolution is the surer one."""

import torch
from torch import Tensor

from ..filters import blur


def anchored(volume: Tensor, deconvolved: Tensor, voxels_per_lenslet: int) -> Tensor:
    """Both are (batch, z, y, x). Changes `volume` in place."""
    # The frame fixes the light over each lenslet, summed over depth, and deconvolution keeps it.
    sigmas = [voxels_per_lenslet / 2] * 2
    wanted, found = (blur(v.sum(1, keepdim=True), sigmas) for v in (deconvolved, volume))
    floor = 0.05 * wanted.mean((2, 3), keepdim=True) + 1e-30
    volume *= (wanted + floor) / (found + floor)
    # In the outermost voxels the network sees its own padding.
    rows, columns = (torch.arange(n, device=volume.device) for n in volume.shape[2:])
    to_edge = torch.minimum(rows.minimum(rows.flip(0))[:, None], columns.minimum(columns.flip(0)))
    return volume.lerp_(deconvolved, 0.5 * (-to_edge.clamp(max=30)).exp())
