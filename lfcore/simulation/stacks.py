"""Resampling users' 3D stacks to the voxels of a microscope's volume."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn.functional import interpolate

from lfcore.common.errors import InputError
from lfcore.io.volumes.volume import check_volume_size


def check_stack(stack: Tensor) -> None:
    """Raise `InputError` unless this is one ZYX stack of finite values."""
    if stack.ndim != 3 or not stack.numel():
        raise InputError(f"must be one ZYX stack, not of shape {tuple(stack.shape)}")
    if not stack.isfinite().all():
        raise InputError("holds NaN or infinite values")


def shape_at_voxel_size(
    shape: Sequence[int], size_um: Sequence[float], wanted_um: Sequence[float]
) -> tuple[int, ...]:
    """Return the ZYX shape that a stack with voxels of `size_um` has in voxels of `wanted_um`."""
    return tuple(max(1, round(count)) for count in np.divide(size_um, wanted_um) * shape)


def resample_stack(stack: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resample a ZYX stack to another shape, with antialiasing, keeping its total light."""
    check_volume_size(shape)
    light = stack.sum()
    # Only the last two axes can be resized with antialiasing, so z takes its turn there.
    stack = interpolate(stack[None], shape[1:], mode="bilinear", antialias=True).transpose(1, 2)
    stack = interpolate(stack, (shape[0], shape[2]), mode="bilinear", antialias=True)
    return stack[0].transpose(0, 1) * (light / stack.sum()).nan_to_num()
