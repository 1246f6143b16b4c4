"""How the methods smooth a volume: by diffusion, plane by plane, and along its ridges."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d, grid_sample, pad

from lfcore.common.filters import CUT_SIGMAS, gaussian_blur, gaussian_weights
from lfcore.operators.base import ForwardModel, Sampling

# Diffusion's share is stated for the first number of voxels across a view pixel. To keep it stable,
# the share is at most the second, and the flow in z over the lateral one at most the third.
_USUAL_VOXELS, _MOST_SHARE, _MOST_Z_RATIO = 4, 0.4, 1.5
# A ridge's direction is read from slopes after the first blur, and averaged over the second. Both
# are a σ in view pixels.
_SLOPE_SIGMA, _DIRECTION_SIGMA = 0.25, 0.8
# Slopes with the first of these coherences are no ridge, and those with the second are a clear one.
_RIDGE_COHERENCES = 0.3, 0.6
# The distance to each side along a ridge, in units of `blur_voxels`, and the weight of each tap of
# its blur. The centre has the rest.
_RIDGE_TAPS = (0.68, 0.225), (1.36, 0.16)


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


def smooth_ridges(volumes: Tensor, sampling: Sampling, strength: Tensor | None = None) -> Tensor:
    """Blur walls and fibres along their length, in the planes of `Sampling.blur_voxels`.

    There the views sample a ridge only once in each view pixel, which turns it into a string of
    beads. It stays as thin as it is, and round things stay as they are. The blur is in place, on
    (batch, z, y, x) volumes, and about as wide as each plane's `blur_voxels` times the (batch,)
    `strength`, by default 1.
    """
    if not (widths := sampling.blur_voxels):
        return volumes
    planes = volumes[:, min(widths) : max(widths) + 1]
    height, width = planes.shape[2:]
    soft = gaussian_blur(
        planes / planes.amax((1, 2, 3), keepdim=True).clamp(min=1e-30),
        (_SLOPE_SIGMA * sampling.voxels,) * 2,
    )
    soft = pad(soft, (1, 1, 1, 1), "replicate")
    dy, dx = soft[..., 2:, 1:-1] - soft[..., :-2, 1:-1], soft[..., 1:-1, 2:] - soft[..., 1:-1, :-2]
    # The structure tensor: its trace, and the cosine and sine parts at twice the slopes' angle.
    tensor = torch.stack([dx * dx + dy * dy, dx * dx - dy * dy, 2 * dx * dy])
    power, cosine, sine = gaussian_blur(tensor, (_DIRECTION_SIGMA * sampling.voxels,) * 2)
    low, high = _RIDGE_COHERENCES
    ridge = ((torch.hypot(cosine, sine) / (power + 1e-12) - low) / (high - low)).clamp_(0, 1)
    if strength is not None:
        ridge *= strength.view(-1, 1, 1, 1)
    for plane, sigma in enumerate(widths.values()):
        ridge[:, plane].mul_(sigma)
    angle = torch.atan2(sine, cosine) / 2
    along = torch.stack([angle.sin() * (-2 / width), angle.cos() * (2 / height)], -1)
    along = along.mul_(ridge[..., None]).flatten(0, 1)
    y, x = ((2 * torch.arange(n, device=volumes.device) + 1) / n - 1 for n in (height, width))
    places = torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)
    images = planes.reshape(-1, 1, height, width)
    smoothed = images * (1 - 2 * sum(weight for _, weight in _RIDGE_TAPS))
    for distance, weight in _RIDGE_TAPS:
        for signed in (distance, -distance):
            moved = grid_sample(
                images, places.add(along, alpha=signed), padding_mode="border", align_corners=False
            )
            smoothed.add_(moved, alpha=weight)
    planes.copy_(smoothed.view_as(planes))
    return volumes
