"""Read light fields from arrays, in memory or in .npy, .mat and .h5 files."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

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
    to_rgb,
)
from .layouts import split_tiles

_CHANNELS = 1, 3, 4
# BasicLFSR and DistgASR tile the views' luma in arrays of these names, the denser grids first.
_MOSAIC_NAMES = "Hr_SAI_y", "label", "Lr_SAI_y", "data"
# Their colours are those of ITU-R BT.601, at studio range.
_YCBCR_BLACK = np.array([16, 128, 128], "f4") / 255
_YCBCR_TO_RGB = np.array([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]], "f4")


def read_array_file(path: Path) -> LightField:
    """Read the light field in a .npy, .mat or HDF5 file, with its geometry if it has one."""
    with reading(path):
        path.stat()  # A missing file is reported as such, and not as one of the wrong format.
        if path.suffix.lower() == ".npy":
            try:
                array = np.load(path, mmap_mode="r", allow_pickle=False)
            except ValueError as error:
                raise InputError("is not a .npy array of numbers, or is cut short") from error
            return LightField(to_view_array(array))
        if not h5py.is_hdf5(path):
            if path.suffix.lower() != ".mat":
                raise InputError("is not an HDF5 file")
            name = _choose_array({name: shape for name, shape, _ in scipy.io.whosmat(path)})
            with matlab_arrays(path, [name]) as arrays:
                return LightField(to_view_array(arrays[name].T))
        with h5py.File(path, "r") as file:
            return _read_hdf5(file, from_matlab=path.suffix.lower() == ".mat")


def read_true_disparity(path: Path) -> FloatMap | None:
    """Return the centre view's true disparity from an HDF5 file of the HCI benchmark of 2013.

    It is (height, width) in pixels, and NaN where the file gives no depth. Other files give None.
    """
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
            baseline, focal_length_px, shift_px = camera
            return np.asarray(baseline * focal_length_px / depth - shift_px, np.float32)


def to_view_array(array: Any, *, reversed_axes: bool = False) -> ViewArray:
    """Convert an array of 3 to 5 axes, in any usual layout, to (rows, columns, height, width, 3).

    The layout is found from the shape. `reversed_axes` is for arrays that MATLAB wrote. The array
    may be on disk, and is read only once its shape is known to be within the limits.
    """
    shape = tuple(array.shape[::-1] if reversed_axes else array.shape)
    if len(shape) not in (3, 4, 5) or array.dtype.kind not in "uif":
        raise InputError(
            f"holds {array.dtype} {shape}, and not numbers as (rows, columns, height, width, 3)"
        )
    axes, colour = _find_axes(shape)
    grid = tuple(shape[axis] for axis in axes[:-2])
    if len(grid) == 1:
        if math.isqrt(grid[0]) ** 2 != grid[0]:
            raise InputError(f"holds {grid[0]} pictures, which make no square grid of views")
        grid = (math.isqrt(grid[0]),) * 2
    size = tuple(shape[axis] for axis in axes[-2:])
    check_size(grid, size)
    values = np.asarray(array).T if reversed_axes else np.asarray(array)
    values = (
        values.transpose(axes)[..., None] if colour is None else values.transpose(*axes, colour)
    )
    return to_rgb(values).reshape(*grid, *size, 3)


def _find_axes(shape: tuple[int, ...]) -> tuple[list[int], int | None]:
    """Return an array's axes in the order (grid..., height, width), and its colour axis if any.

    The grid has two axes, which are the shorter ones, or one axis for a list of views.
    """
    axes, colour = list(range(len(shape))), None
    if len(shape) == 5 or (len(shape) == 4 and shape[3] in _CHANNELS and shape[1] > MAX_GRID_SIDE):
        colour = next((a for a in (len(shape) - 1, 2, 0) if shape[a] in _CHANNELS), None)
        if colour is None:
            raise InputError(f"holds {shape}, which has no axis of 1, 3 or 4 colours")
        axes.remove(colour)
    elif len(shape) == 4 and shape[1] in (1, 3) and math.isqrt(shape[0]) ** 2 == shape[0]:
        colour = axes.pop(1)  # A list of views, as torch keeps pictures.
    if len(axes) == 4 and max(shape[a] for a in axes[:2]) > max(shape[a] for a in axes[2:]):
        axes = axes[2:] + axes[:2]
    return axes, colour


def _read_hdf5(file: Any, *, from_matlab: bool) -> LightField:
    """Read the light field in an open HDF5 file: an array of views, or else a mosaic of them."""
    shapes: dict[str, tuple[int, ...]] = {}
    file.visititems(lambda name, item: shapes.update({name: getattr(item, "shape", None) or ()}))
    long_axes = {name: sum(size > 1 for size in shape) for name, shape in shapes.items()}
    mosaic = next((name for name in _MOSAIC_NAMES if long_axes.get(name) == 2), None)
    if mosaic is not None and "LF" not in shapes and max(long_axes.values()) <= 3:
        return LightField(_read_mosaic(file, mosaic, shapes))
    array = file[_choose_array(shapes)]
    # MATLAB writes the axes in reverse, also into files that it calls .h5.
    shape = array.shape
    from_matlab |= len(shape) == 5 and shape[0] in _CHANNELS and shape[1] > MAX_GRID_SIDE
    views = to_view_array(array, reversed_axes=from_matlab)
    if (camera := _hci_camera(file)) is None:
        return LightField(views)
    baseline, focal_length_px, shift_px = camera
    focus = baseline * focal_length_px / shift_px if shift_px else math.inf
    geometry = CameraGeometry(focal_length_px, baseline, focus, "scene units")
    # These files store the columns of views from right to left.
    return LightField(np.ascontiguousarray(views[:, ::-1]), geometry)


def _read_mosaic(file: Any, name: str, shapes: dict[str, tuple[int, ...]]) -> ViewArray:
    """Read views that are tiled in one picture of luma, in colour if the file has their chroma."""
    if math.prod(shapes[name]) > MAX_VALUES // 3:
        raise InputError(f"claims {shapes[name]} values in {name}")
    picture = np.squeeze(file[name]).T[..., None]
    if shapes.get("Sr_SAI_cbcr") == (2, *picture.shape[1::-1]):
        ycbcr = np.concatenate([picture, file["Sr_SAI_cbcr"][()].T], -1)
        picture = ((ycbcr - _YCBCR_BLACK) @ _YCBCR_TO_RGB.T).clip(0, 1)
    if (views := split_tiles(to_rgb(picture))) is None:
        raise InputError(f"its {name} is not a mosaic of views")
    return views


def _hci_camera(file: Any) -> tuple[float, float, float] | None:
    """Return an HCI file's baseline, focal length in pixels and shift in pixels, if it has them.

    Its disparity is baseline · focal length / depth − shift.
    """
    names = "dH", "focalLength", "shift"
    if not all(name in file.attrs for name in names):
        return None
    baseline, focal_length_px, shift_px = (float(np.ravel(file.attrs[name])[0]) for name in names)
    return (baseline, focal_length_px, shift_px) if baseline * focal_length_px > 0 else None


def _choose_array(shapes: dict[str, tuple[int, ...]]) -> str:
    """Return the name of the array that holds the views.

    That is LF, or else the largest of the arrays with the most axes, from 3 to 5.
    """
    names = [name for name, shape in shapes.items() if len(shape) in (3, 4, 5)]
    if not names:
        raise InputError("holds no light field, such as an array LF of (9, 9, height, width, 3)")
    return max(names, key=lambda name: (name == "LF", len(shapes[name]), math.prod(shapes[name])))
