"""The limit on detail near the native plane, where a lenslet cannot resolve within its width.

Solving for finer detail there prints the lenslet grid on the volume. So deconvolution solves for
x = Bc, with a blur B that fades as the views' parallax fills the gaps. B is folded into the
kernel, so it costs nothing in an iteration, and it is applied to c once at the end.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..filters import blur
from .kernel import Kernel
from .optics import Optics
from .psf import mix_quarter


def smoothed_kernel(kernel: Kernel) -> Kernel:
    """The kernel of AB."""
    n, s = kernel.pixels, kernel.voxels
    quarters = list(kernel.quarters)
    for plane, sigma in native_widths(kernel.optics, s).items():
        # The blur reaches one lenslet further, and no more.
        offsets = torch.arange(-2 * s, 2 * s + 1)
        gaussian = (-0.5 * (offsets / sigma).square().clamp(max=25)).exp() * (offsets.abs() <= s)
        table = gaussian / gaussian.sum()
        weights = table[2 * s + torch.arange(-s, 2 * s) - torch.arange((s + 1) // 2)[:, None]]
        quarters[plane] = mix_quarter(quarters[plane], weights, n)
    return replace(
        kernel, quarters=quarters, cache_key=kernel.cache_key and f"B {kernel.cache_key}"
    )


def smooth_native_planes(volume: Tensor, optics: Optics, voxels: int) -> Tensor:
    """Apply B to a (..., z, y, x) volume, in place."""
    for plane, sigma in native_widths(optics, voxels).items():
        volume[..., plane, :, :] = blur(volume[..., plane, :, :], (sigma, sigma))
    return volume


def native_widths(optics: Optics, voxels: int) -> dict[int, float]:
    """The σ in voxels of each plane that has one worth applying."""
    sigmas = (0.4 * voxels * math.exp(-abs(z) * optics.spread_per_um / 3) for z in optics.depths_um)
    return {plane: sigma for plane, sigma in enumerate(sigmas) if sigma > 0.4}
