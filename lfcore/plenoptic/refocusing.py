"""Pictures through a virtual lens. All are (height, width, 3) of 8 bits."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.common.errors import check_range

from .light_field import FloatMap, LightField, to_uint8
from .pixels import views_at_offsets, warp_to_centre

_CPU = torch.device("cpu")
_VIEWS_AT_ONCE = 4
_SHARP_REACH = 2


@torch.inference_mode()
def refocus(
    field: LightField,
    disparity: float = 0,
    aperture: float = 1,
    viewpoint: tuple[float, float] = (0, 0),
) -> NDArray[np.uint8]:
    """Focused at `disparity`, from a `viewpoint` (row, column) in steps from the centre view.

    `aperture` runs from 0, a pinhole, to 1, which takes in the whole grid. What is in focus stays
    in place as the viewpoint moves.
    """
    check_range("the aperture", aperture, 0, 1)
    check_range("the disparity", disparity, -1000, 1000)
    steps = [torch.arange(count) - count // 2 for count in field.grid]
    offsets = torch.cartesian_prod(*steps)
    eye = torch.tensor(viewpoint).float().nan_to_num().clamp(offsets[0], offsets[-1])
    radius = aperture * float(offsets.float().norm(dim=1).max())
    weights = (radius + 1 - (offsets - eye).norm(dim=1)).clamp(0, 1)
    offsets, weights = offsets[weights > 0.01], weights[weights > 0.01]
    total = torch.zeros(*field.shape, 3)
    scale = float(weights.sum()) * float(np.iinfo(field.views.dtype).max) ** 2
    row, column = (count // 2 for count in field.grid)
    for (r, c), weight in zip(offsets.tolist(), weights.tolist(), strict=True):
        # Squares are close to linear light, in which highlights spread as through a real lens.
        light = torch.from_numpy(np.square(field.views[row + r, column + c], dtype=np.float32))
        light = _shifted(_shifted(light, 0, disparity * r), 1, disparity * c)
        total.add_(light, alpha=weight / scale)
    return _bytes(total.sqrt_())


@torch.inference_mode()
def all_in_focus(field: LightField, disparity: FloatMap) -> NDArray[np.uint8]:
    """The centre view with less noise: each pixel is the mean of the views that see it."""
    near = field.central(2 * _SHARP_REACH + 1)
    offsets = torch.cartesian_prod(*(torch.arange(count) - count // 2 for count in near.grid))
    centre = views_at_offsets(near.views, [(0, 0)], _CPU)[0]
    total, weight = torch.zeros_like(centre), torch.zeros_like(centre[:1])
    for some in torch.split(offsets, _VIEWS_AT_ONCE):
        seen = warp_to_centre(
            views_at_offsets(near.views, some.tolist(), _CPU), some, torch.tensor(disparity)
        )
        # A view that differs by far more than noise sees something else there.
        trust = (1 + ((seen - centre) / 0.05).square().mean(1, keepdim=True)) ** -2
        total += (trust * seen).sum(0)
        weight += trust.sum(0)
    return _bytes((total / weight).movedim(0, -1))


def epipolar_images(field: LightField, y: int, x: int) -> tuple[NDArray[np.uint8], ...]:
    """Through a pixel: its row in the central row of views, (columns, width, 3), and its column
    in the central column of views, (height, rows, 3)."""
    row, column = (count // 2 for count in field.grid)
    across, down = field.views[row, :, y], field.views[:, column, :, x].swapaxes(0, 1)
    return to_uint8(across), to_uint8(down)


def _shifted(image: Tensor, axis: int, shift: float) -> Tensor:
    if not shift:
        return image
    whole, part = divmod(-shift, 1)
    size = image.shape[axis]
    start = int(min(max(whole, -size), size))
    before, after = max(0, -start), max(0, start + 1)
    first, last = image.narrow(axis, 0, 1), image.narrow(axis, size - 1, 1)
    wide = torch.cat(
        [first.repeat_interleave(before, axis), image, last.repeat_interleave(after, axis)], axis
    )
    start += before
    return torch.lerp(wide.narrow(axis, start, size), wide.narrow(axis, start + 1, size), part)


def _bytes(picture: Tensor) -> NDArray[np.uint8]:
    return picture.mul(255).round_().clamp_(0, 255).byte().contiguous().numpy()
