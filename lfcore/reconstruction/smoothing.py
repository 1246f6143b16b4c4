"""The two ways in which the methods smooth a volume: by diffusion, and plane by plane."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from lfcore.common.filters import CUT_SIGMAS, gaussian_weights
from lfcore.operators.base import ForwardModel, Sampling

# Diffusion's share is stated for the first number of voxels across a view pixel. To keep it stable,
# the share is at most the second, and the flow in z over the lateral one at most the third.
_USUAL_VOXELS, _MOST_SHARE, _MOST_Z_RATIO = 4, 0.4, 1.5


def diffuse(operator: ForwardModel, volume: Tensor, share: Tensor, *, onto: Tensor) -> None:
    """Add one step of diffusion of `volume` to the volume `onto`. It moves light, and loses none.

    At 4 voxels across a view pixel, about the (batch,) `share` of each voxel's light goes to its
    six neighbours. Other grids get the same spread in the specimen, as far as that is stable.
    """
    deep, lateral, _ = operator.sampling.voxel_size_um
    share = (share * (operator.sampling.voxels / _USUAL_VOXELS) ** 2).clamp(max=_MOST_SHARE)
    operator.add_laplacian(volume, share / 7, min(_MOST_Z_RATIO, (lateral / deep) ** 2), onto=onto)


def smooth_planes(
    volumes: Tensor,
    sampling: Sampling,
    strength: Tensor | None = None,
    reach_sigmas: float = CUT_SIGMAS,
) -> Tensor:
    """Blur the planes of `Sampling.blur_voxels` in (batch, z, y, x) volumes, and return them.

    The blur is lateral, and in place. Each plane's σ is its `blur_voxels` times its volume's
    (batch,) `strength`, by default 1. The Gaussians are cut off at `reach_sigmas` times the widest
    of the `blur_voxels`.
    """
    if not (widths := sampling.blur_voxels):
        return volumes
    strength = volumes.new_ones(len(volumes)) if strength is None else strength
    # The widths stay on the device, so this is a convolution with a kernel for each plane.
    sigmas = torch.stack([width * strength for width in widths.values()], 1)
    reach = math.ceil(reach_sigmas * max(widths.values()))
    offsets = torch.arange(-reach, reach + 1, device=volumes.device)
    taps = gaussian_weights(offsets, sigmas.view(-1, 1, 1, 1).clamp(min=0.01))
    coarse = volumes[:, min(widths) : max(widths) + 1]
    # With the planes as the innermost axis, a CPU convolves them three times as fast.
    planes = coarse.flatten(0, 1)[None].contiguous(memory_format=torch.channels_last)
    for kernel, line in ((taps, planes[:, :, :1]), (taps.mT, planes[:, :, :, :1])):
        ones = torch.ones_like(line, memory_format=torch.channels_last)
        planes, inside = (
            conv2d(one, kernel, padding="same", groups=len(taps)) for one in (planes, ones)
        )
        planes /= inside
    coarse.copy_(planes.view_as(coarse))
    return volumes
