"""From a colour sensor's counts to linear RGB, and from that to sRGB.

*Planes* are (4, height / 2, width / 2): the four pixels of each 2×2 block, in row order.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import conv2d, pad, pixel_shuffle

from ..io.lytro_metadata import LytroMetadata

# A pixel is faulty if it lies beyond its neighbours of the same colour by this factor and margin.
_FAULT_FACTOR, _FAULT_MARGIN = 1.5, 0.03


def split_planes(frame: NDArray[Any], device: torch.device) -> Tensor:
    blocks = frame.reshape(len(frame) // 2, 2, -1, 2).transpose(1, 3, 0, 2)
    return torch.from_numpy(blocks.astype(np.float32, order="C")).to(device).flatten(0, 1)


def normalised_planes(
    counts: NDArray[np.uint16], metadata: LytroMetadata, device: torch.device
) -> Tensor:
    """Planes from 0 at the black level to 1 at the white level, without hot and dead pixels."""
    planes = split_planes(counts, device)
    black, white = (planes.new_tensor(v)[:, None, None] for v in (metadata.black, metadata.white))
    planes.sub_(black).div_(white - black)
    wide = pad(planes, (1,) * 4, mode="reflect")
    up, down, left, right = (
        wide[:, :-2, 1:-1],
        wide[:, 2:, 1:-1],
        wide[:, 1:-1, :-2],
        wide[:, 1:-1, 2:],
    )
    most = up.maximum(down).clamp_(min=left).clamp_(min=right)
    least = up.minimum(down).clamp_(max=left).clamp_(max=right)
    hot = planes > most.mul_(_FAULT_FACTOR).add_(_FAULT_MARGIN)
    # The gaps between lenslets are dark too, but never as dark as a dead pixel.
    dead = (least > 2 * _FAULT_MARGIN) & (planes < least.mul_(0.1))
    at = (hot | dead).nonzero(as_tuple=True)
    planes[at] = (up[at] + down[at] + left[at] + right[at]) / 4
    return planes


def demosaic(planes: Tensor, mosaic: tuple[str, ...]) -> Tensor:
    """(3, height, width), by the gradient-corrected interpolation of Malvar, He and Cutler."""
    kernels = _kernels(mosaic).to(planes.device)
    return pixel_shuffle(conv2d(pad(planes, (1,) * 4, mode="replicate")[None], kernels), 2)[0]


def to_srgb(light: Tensor, gamma: float) -> Tensor:
    """sRGB's curve, with the camera's own exponent."""
    light = light.clamp(0, 1)
    curve = light.clamp(min=0.0031308).log_().mul_(gamma).exp_().mul_(1.055).sub_(0.055)
    return curve.clamp_(max=light.mul_(12.92))


@lru_cache(maxsize=4)
def _kernels(mosaic: tuple[str, ...]) -> Tensor:
    """(12, 4, 3, 3): each colour at each pixel of a block, from the planes around it."""

    def symmetric(*quarter: list[float]) -> Tensor:
        mirror = [2, 1, 0, 1, 2]
        return torch.tensor(quarter)[mirror][:, mirror] / 8

    own = symmetric([8.0, 0, 0], [0, 0, 0], [0, 0, 0])
    green = symmetric([4.0, 2, -1], [2, 0, 0], [-1, 0, 0])
    beside = symmetric([5, 4, -1], [0, -1, 0], [0.5, 0, 0])
    diagonal = symmetric([6, 0, -1.5], [0, 2, 0], [-1.5, 0, 0])
    filters = {
        "r": (own, green, diagonal),
        "gr": (beside, own, beside.T),
        "gb": (beside.T, own, beside),
        "b": (diagonal, green, own),
    }
    kernels = torch.zeros(3, 4, 6, 6)
    for place, name in enumerate(mosaic):
        y, x = divmod(place, 2)
        kernels[:, place, y : y + 5, x : x + 5] = torch.stack(filters[name])
    return kernels.view(12, 3, 2, 3, 2).permute(0, 2, 4, 1, 3).reshape(12, 4, 3, 3)
