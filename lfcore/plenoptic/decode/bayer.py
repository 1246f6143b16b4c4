"""Turn the counts of a Bayer sensor into linear RGB, and linear RGB into sRGB.

*Planes* are (4, height / 2, width / 2): one image for each pixel of the 2×2 block, in row order.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import conv2d, pad, pixel_shuffle

from ..io.lytro_metadata import LytroMetadata

# A pixel is hot if it exceeds its brightest neighbour of the same colour by this factor and margin.
_HOT_FACTOR, _HOT_MARGIN = 1.5, 0.03
# A pixel is dead if it is below this fraction of its darkest neighbour, and that one is lit to this
# level. The gaps between lenslets are dark too, but never as dark as a dead pixel.
_DEAD_FRACTION, _LIT_LEVEL = 0.1, 0.06


def split_planes(frame: NDArray[Any], device: torch.device) -> Tensor:
    """Split a (height, width) Bayer frame into its four planes, as float32 on the device."""
    blocks = frame.reshape(len(frame) // 2, 2, -1, 2).transpose(1, 3, 0, 2)
    return torch.from_numpy(blocks.astype(np.float32, order="C")).to(device).flatten(0, 1)


def normalised_planes(
    counts: NDArray[np.uint16], metadata: LytroMetadata, device: torch.device
) -> Tensor:
    """Return the planes of (height, width) counts, with hot and dead pixels repaired.

    They are scaled to 0 at the camera's black level and 1 at its white level.
    """
    planes = split_planes(counts, device)
    black, white = (planes.new_tensor(v)[:, None, None] for v in (metadata.black, metadata.white))
    planes.sub_(black).div_(white - black)
    _repair_bad_pixels(planes)
    return planes


def demosaic(planes: Tensor, mosaic: tuple[str, ...]) -> Tensor:
    """Return the (3, height, width) RGB image of four planes, whose colours `mosaic` names.

    This is the gradient-corrected linear interpolation of Malvar, He and Cutler.
    """
    kernels = _demosaic_kernels(mosaic).to(planes.device)
    return pixel_shuffle(conv2d(pad(planes, (1,) * 4, mode="replicate")[None], kernels), 2)[0]


def to_srgb(light: Tensor, gamma: float) -> Tensor:
    """Encode linear light, clipped to 0 to 1, with sRGB's curve and `gamma` in place of 1 / 2.4."""
    light = light.clamp(0, 1)
    curve = light.clamp(min=0.0031308).log_().mul_(gamma).exp_().mul_(1.055).sub_(0.055)
    return curve.clamp_(max=light.mul_(12.92))


def _repair_bad_pixels(planes: Tensor) -> None:
    """Replace hot and dead pixels, in place, by the mean of their four neighbours in the plane."""
    padded = pad(planes, (1,) * 4, mode="reflect")
    up, down, left, right = (
        padded[:, :-2, 1:-1],
        padded[:, 2:, 1:-1],
        padded[:, 1:-1, :-2],
        padded[:, 1:-1, 2:],
    )
    brightest = up.maximum(down).clamp_(min=left).clamp_(min=right)
    darkest = up.minimum(down).clamp_(max=left).clamp_(max=right)
    hot = planes > brightest.mul_(_HOT_FACTOR).add_(_HOT_MARGIN)
    dead = (darkest > _LIT_LEVEL) & (planes < darkest.mul_(_DEAD_FRACTION))
    at = (hot | dead).nonzero(as_tuple=True)
    planes[at] = (up[at] + down[at] + left[at] + right[at]) / 4


@lru_cache(maxsize=4)
def _demosaic_kernels(mosaic: tuple[str, ...]) -> Tensor:
    """Return (12, 4, 3, 3) kernels from the 4 planes to 3 colours at each of the 4 positions."""

    def symmetric(*quarter: list[float]) -> Tensor:
        """Mirror the quarter of a 5×5 filter that starts at its centre, given in eighths."""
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
