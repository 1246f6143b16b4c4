"""Light fields as arrays: in memory, and in .npy, .mat and .h5 files."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.damage import reading
from lfcore.io.matlab import matlab_arrays

from ..light_field import (
    MAX_GRID_SIDE,
    MAX_VALUES,
    CameraGeometry,
    FloatMap,
    LightField,
    ViewArray,
    check_size,
)
from .layouts import split_tiles

_CHANNELS = 1, 3, 4
# BasicLFSR's and DistgASR's mosaics of luma, the fuller ones first.
_MOSAICS = "Hr_SAI_y", "label", "Lr_SAI_y", "data"
_FROM_YCBCR = np.array([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]], "f4")


def read_array_file(path: Path) -> LightField:
    with reading(path):
        path.stat()
        if path.suffix.lower() == ".npy":
            try:
                array = np.load(path, mmap_mode="r", allow_pickle=False)
            except ValueError as error:
                raise InputError("is not a .npy array of numbers, or is cut short") from error
            return LightField(to_view_array(array))
        if not h5py.is_hdf5(path):
            if path.suffix.lower() != ".mat":
                raise InputError("is not an HDF5 file")
            name = _largest({name: shape for name, shape, _ in scipy.io.whosmat(path)})
            with matlab_arrays(path, [name]) as arrays:
                return LightField(to_view_array(arrays[name].T))
        with h5py.File(path, "r") as file:
            return _read_hdf5(file, from_matlab=path.suffix.lower() == ".mat")


def read_true_disparity(path: Path) -> FloatMap | None:
    """The centre view's true disparity, which the HCI files of 2013 hold as depth."""
    with reading(path):
        if not h5py.is_hdf5(path):
            return None
        with h5py.File(path, "r") as file:
            if "GT_DEPTH" not in file or (camera := _hci_camera(file)) is None:
                return None
            rows, columns, height, width = file["GT_DEPTH"].shape
            check_size((rows, columns), (height, width))
            depth = file["GT_DEPTH"][rows // 2, columns // 2].astype(np.float32)
            depth[depth <= 0] = np.nan
            if "GT_DEPTH_MASK" in file:
                mask = file["GT_DEPTH_MASK"]
                if mask.ndim not in (2, 4) or mask.shape[-2:] != depth.shape:
                    raise InputError("its GT_DEPTH_MASK does not fit its GT_DEPTH")
                depth[(mask[rows // 2, columns // 2] if mask.ndim == 4 else mask[()]) == 0] = np.nan
            return np.asarray(camera[0] * camera[1] / depth - camera[2], np.float32)


def to_view_array(array: Any, *, reversed_axes: bool = False) -> ViewArray:
    """Views from an array of 3 to 5 axes. The grid's two axes are told by being the short ones.

    The array may be on disk; it is read only once its shape is known to be sound.
    """
    shape = tuple(array.shape[::-1] if reversed_axes else array.shape)
    if len(shape) not in (3, 4, 5) or array.dtype.kind not in "uif":
        raise InputError(
            f"holds {array.dtype} {shape}, and not numbers as (rows, columns, height, width, 3)"
        )
    axes, channel = list(range(len(shape))), None
    if len(shape) == 5 or (len(shape) == 4 and shape[3] in _CHANNELS and shape[1] > MAX_GRID_SIDE):
        channel = next((a for a in (len(shape) - 1, 2, 0) if shape[a] in _CHANNELS), None)
        if channel is None:
            raise InputError(f"holds {shape}, which has no axis of 1, 3 or 4 colours")
        axes.remove(channel)
    elif len(shape) == 4 and shape[1] in (1, 3) and math.isqrt(shape[0]) ** 2 == shape[0]:
        channel = axes.pop(1)  # A list of views, as torch keeps pictures.
    if len(axes) == 4 and max(shape[a] for a in axes[:2]) > max(shape[a] for a in axes[2:]):
        axes = axes[2:] + axes[:2]
    grid = tuple(shape[axis] for axis in axes[:-2])
    if len(grid) == 1:
        if math.isqrt(grid[0]) ** 2 != grid[0]:
            raise InputError(f"holds {grid[0]} pictures, which make no square grid of views")
        grid = (math.isqrt(grid[0]),) * 2
    size = tuple(shape[axis] for axis in axes[-2:])
    check_size(grid, size)
    values = np.asarray(array).T if reversed_axes else np.asarray(array)
    values = (
        values.transpose(axes)[..., None] if channel is None else values.transpose(*axes, channel)
    )
    return to_rgb(values).reshape(*grid, *size, 3)


def to_rgb(values: NDArray[Any]) -> NDArray[Any]:
    """A copy as (..., 3) of 8 or 16 bits. Other numbers run to 1, to 255, or to their largest,
    and from 0 unless they are centred on it."""
    values = values[..., :3] if values.shape[-1] > 2 else values[..., :1]
    colour_shape = *values.shape[:-1], 3
    if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
        return np.broadcast_to(values, colour_shape).astype(f"u{values.dtype.itemsize}", order="C")
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(high - low):
        raise InputError("holds NaN or infinite values")
    top = 1 if high <= 1.5 else 255 if 64 < high <= 255 else high
    bottom = min(low, -top) if low < -abs(high) / 2 else 0
    scale = np.float32(65535 / (top - bottom))
    colour = np.empty(colour_shape, np.uint16)
    for part, source in zip(colour, values, strict=True):
        part[...] = ((source.astype(np.float32) - bottom) * scale + 0.5).clip(0, 65535)
    return colour


def _read_hdf5(file: Any, *, from_matlab: bool) -> LightField:
    shapes: dict[str, tuple[int, ...]] = {}
    file.visititems(lambda name, item: shapes.update({name: getattr(item, "shape", None) or ()}))
    mosaic = next(
        (name for name in _MOSAICS if sum(n > 1 for n in shapes.get(name, ())) == 2), None
    )
    has_views = any(sum(n > 1 for n in shape) > 3 for shape in shapes.values())
    if mosaic is not None and "LF" not in shapes and not has_views:
        if math.prod(shapes[mosaic]) > MAX_VALUES // 3:
            raise InputError(f"claims {shapes[mosaic]} values in {mosaic}")
        picture = np.squeeze(file[mosaic]).T[..., None]
        if shapes.get("Sr_SAI_cbcr") == (2, *picture.shape[1::-1]):
            ycbcr = np.concatenate([picture, file["Sr_SAI_cbcr"][()].T], -1)
            picture = ((ycbcr - np.array([16, 128, 128], "f4") / 255) @ _FROM_YCBCR.T).clip(0, 1)
        if (views := split_tiles(to_rgb(picture))) is None:
            raise InputError(f"its {mosaic} is not a mosaic of views")
        return LightField(views)
    array = file[_largest(shapes)]
    # MATLAB writes the axes in reverse, also into files that it calls .h5.
    from_matlab |= (
        array.ndim == 5 and array.shape[0] in _CHANNELS and array.shape[1] > MAX_GRID_SIDE
    )
    views = to_view_array(array, reversed_axes=from_matlab)
    if (camera := _hci_camera(file)) is None:
        return LightField(views)
    baseline, focal_px, shift = camera
    focus = baseline * focal_px / shift if shift else math.inf
    geometry = CameraGeometry(focal_px, baseline, focus, "scene units")
    return LightField(np.ascontiguousarray(views[:, ::-1]), geometry)


def _hci_camera(file: Any) -> list[float] | None:
    names = "dH", "focalLength", "shift"
    if not all(name in file.attrs for name in names):
        return None
    camera = [float(np.ravel(file.attrs[name])[0]) for name in names]
    return camera if camera[0] * camera[1] > 0 else None


def _largest(shapes: dict[str, tuple[int, ...]]) -> str:
    names = [name for name, shape in shapes.items() if len(shape) in (3, 4, 5)]
    if not names:
        raise InputError("holds no light field, such as an array LF of (9, 9, height, width, 3)")
    return max(names, key=lambda name: (name == "LF", len(shapes[name]), math.prod(shapes[name])))
