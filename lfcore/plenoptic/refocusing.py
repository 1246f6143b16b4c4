"""Render photographs and epipolar images from a light field, on the CPU."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.common.errors import check_range

from .light_field import FloatMap, LightField, to_uint8
from .pixels import views_at_offsets, warp_to_centre

_CPU = torch.device("cpu")
# Views at the rim of the aperture are left out if their weight is at most this.
_MIN_VIEW_WEIGHT = 0.01
# An all-in-focus picture averages this many central views each way.
_ALL_IN_FOCUS_SIDE = 5
# A view that differs from the centre by far more than this, of 0 to 1, sees something else there.
_NOISE_LEVEL = 0.05
# This many views are warped together, which bounds the memory.
_VIEWS_AT_ONCE = 4


@torch.inference_mode()
def refocus(
    field: LightField,
    disparity: float = 0,
    aperture: float = 1,
    viewpoint: tuple[float, float] = (0, 0),
) -> NDArray[np.uint8]:
    """Return a (height, width, 3) 8-bit photograph that is focused at `disparity`, in pixels.

    The views within the aperture are shifted by that disparity and averaged. `aperture` runs from
    0, a pinhole, to 1, which takes in the whole grid. `viewpoint` is the aperture's centre, as
    (row, column) in steps from the centre view. What is in focus stays in place as the viewpoint
    moves.
    """
    check_range("the aperture", aperture, 0, 1)
    check_range("the disparity", disparity, -1000, 1000)
    offsets = _view_offsets(field)
    eye = torch.tensor(viewpoint).float().nan_to_num().clamp(offsets[0], offsets[-1])
    radius = aperture * float(offsets.float().norm(dim=1).max())
    weights = (radius + 1 - (offsets - eye).norm(dim=1)).clamp(0, 1)
    used = weights > _MIN_VIEW_WEIGHT
    offsets, weights = offsets[used], weights[used]
    total = torch.zeros(*field.shape, 3)
    scale = float(weights.sum()) * float(np.iinfo(field.views.dtype).max) ** 2
    row, column = (count // 2 for count in field.grid)
    for (r, c), weight in zip(offsets.tolist(), weights.tolist(), strict=True):
        # Squares are close to linear light, in which highlights spread as through a real lens.
        light = torch.from_numpy(np.square(field.views[row + r, column + c], dtype=np.float32))
        light = _shifted(_shifted(light, 0, disparity * r), 1, disparity * c)
        total.add_(light, alpha=weight / scale)
    return _to_picture(total.sqrt_())


@torch.inference_mode()
def all_in_focus(field: LightField, disparity: FloatMap) -> NDArray[np.uint8]:
    """Return a (height, width, 3) 8-bit photograph that is sharp at every depth.

    It is the centre view with less noise: each pixel is the mean of the nearby views that see it.
    `disparity` is the centre view's (height, width) map, in pixels.
    """
    near = field.central(_ALL_IN_FOCUS_SIDE)
    centre = views_at_offsets(near.views, [(0, 0)], _CPU)[0]
    total, weight = torch.zeros_like(centre), torch.zeros_like(centre[:1])
    for batch in torch.split(_view_offsets(near), _VIEWS_AT_ONCE):
        warped = warp_to_centre(
            views_at_offsets(near.views, batch.tolist(), _CPU), batch, torch.tensor(disparity)
        )
        similarity = (1 + ((warped - centre) / _NOISE_LEVEL).square().mean(1, keepdim=True)) ** -2
        total += (similarity * warped).sum(0)
        weight += similarity.sum(0)
    return _to_picture((total / weight).movedim(0, -1))


def epipolar_images(field: LightField, y: int, x: int) -> tuple[NDArray[np.uint8], ...]:
    """Return the horizontal and the vertical epipolar image through pixel (y, x), in 8 bits.

    The first is image row y in the central row of views, as (columns, width, 3). The second is
    image column x in the central column of views, as (height, rows, 3).
    """
    row, column = (count // 2 for count in field.grid)
    across, down = field.views[row, :, y], field.views[:, column, :, x].swapaxes(0, 1)
    return to_uint8(across), to_uint8(down)


def _view_offsets(field: LightField) -> Tensor:
    """Return the (row, column) of every view from the centre view, as (views, 2) in row order."""
    return torch.cartesian_prod(*(torch.arange(count) - count // 2 for count in field.grid))


def _shifted(image: Tensor, axis: int, shift: float) -> Tensor:
    """Move an image by `shift` pixels along an axis, interpolating and repeating its edges."""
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


def _to_picture(picture: Tensor) -> NDArray[np.uint8]:
    """Convert values from 0 to 1 to an 8-bit array."""
    return picture.mul(255).round_().clamp_(0, 255).byte().contiguous().numpy()
