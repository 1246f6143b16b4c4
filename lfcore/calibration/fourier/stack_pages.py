"""Opening a bead stack as a frame for each depth, without reading more of it than a frame."""

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.damage import reading
from lfcore.io.frames.ndarrays import array_stack
from lfcore.io.frames.series import FrameFile
from lfcore.io.frames.stack import InputOptions
from lfcore.io.images import Frame, check_block_size
from lfcore.io.matlab import matlab_arrays
from lfcore.io.tiff_pages import open_tiff
from lfcore.io.volumes.volume import stated_voxel_size_um
from lfcore.optics.parameters import FourierOptics

# Returns the (height, width) frame of a depth, by its index in the file's own order.
PageReader = Callable[[int], Frame]


def open_pages(
    stack: str | Path | NDArray[Any], optics: FourierOptics, files: ExitStack, notes: list[str]
) -> PageReader:
    """Open a file or an array, and refuse it unless it has a frame for each of the optics' depths.

    The file stays open until `files` is closed. Cut views come one below the other. Remarks for the
    user are added to the `notes`.
    """
    if not isinstance(stack, str | Path):
        return _array_pages(np.asarray(stack), optics, "YX")
    path = Path(stack)
    if path.suffix.lower() == ".mat":
        if not (arrays := files.enter_context(matlab_arrays(path, None))):
            raise InputError("holds no 3D array; save the stack as one variable, as (y, x, z)")
        return _array_pages(_only_stack(arrays, optics), optics, "XY", path)
    with reading(path):
        arrays = _hdf5_stacks(path, files) if h5py.is_hdf5(path) else {}
    if arrays:
        array = _only_stack(arrays, optics)
        return _array_pages(array, optics, "XY" if "MATLAB_class" in array.attrs else "YX", path)
    if path.suffix.lower() in (".tif", ".tiff") and path.is_file():
        with reading(path), open_tiff(path) as tiff:
            notes += _step_notes(stated_voxel_size_um(tiff), optics)
            axes = _depth_axes(shape := tiff.series[0].shape, optics) if tiff.series else []
            # A series of frames has the depths first, and then any views.
            if axes and (axes != sorted(axes) or len(shape) - 1 in axes):
                check_block_size(shape)
                return _array_pages(tiff.series[0].asarray(), optics, "YX", path)
    frames = files.enter_context(FrameFile(path, optics.cut_views))
    if len(frames) != optics.planes:
        each = f" of {optics.cut_views} views each" if optics.cut_views else ""
        raise _count_error(f"{len(frames)} page{'s' * (len(frames) != 1)}{each}", optics)
    return frames.__getitem__


def _step_notes(voxel_um: tuple[float, float, float] | None, optics: FourierOptics) -> list[str]:
    """Return a note if the (z, y, x) voxel size that a file states has another step in z."""
    if voxel_um is None or math.isclose(voxel_um[0], optics.z_step_um, rel_tol=0.02):
        return []
    return [
        f"z_step_um is used as typed, {optics.z_step_um:g}, but the stack's file states a step of "
        f"{voxel_um[0]:.4g} µm."
    ]


def _hdf5_stacks(path: Path, files: ExitStack) -> dict[str, Any]:
    """Return an HDF5 file's arrays of three axes or more, by name."""
    file, names = files.enter_context(h5py.File(path, "r", locking=False)), list[str]()
    file.visit(names.append)
    return {name: file[name] for name in names if getattr(file[name], "ndim", 0) > 2}


def _only_stack(arrays: Mapping[str, Any], optics: FourierOptics) -> Any:
    """Return the one array, or the one that fits the depths, or else the one that is called PSF."""
    fitting = [name for name in arrays if _depth_axes(arrays[name].shape, optics)]
    for names in (list(arrays), fitting, [name for name in fitting if name.lower() == "psf"]):
        if len(names) == 1:
            return arrays[names[0]]
    raise InputError(f"holds the 3D arrays {', '.join(arrays)}; save the bead stack alone")


def _depth_axes(shape: tuple[int, ...], optics: FourierOptics) -> list[int]:
    """Return the axes that count the depths and any cut views: the first ones, or the last.

    The result is empty if neither fit the optics.
    """
    long = [axis for axis, size in enumerate(shape) if size > 1]
    planes, views = optics.planes, optics.cut_views or 1
    for axes in (long[:-2], long[2:]):
        sizes = [shape[axis] for axis in axes]
        if sizes in ([planes], [planes * views], [planes, views]):
            return axes
        if sizes == [views, planes]:
            return axes[::-1]
    return []


def _array_pages(
    array: Any, optics: FourierOptics, image_axes: str, path: Path | None = None
) -> PageReader:
    """Return the frames of a NumPy or h5py array, whose pictures have the `image_axes`."""
    if not (axes := _depth_axes(array.shape, optics)):
        size = "×".join(map(str, array.shape[:: 1 if image_axes == "YX" else -1]))
        raise _count_error(f"{size} values", optics)
    letters = iter(image_axes)
    names = ["Q" if i in axes or n == 1 else next(letters) for i, n in enumerate(array.shape)]
    with reading(path or "the given array"):
        # Each picture would be strewn over the whole file.
        is_strewn = array.ndim - 1 in axes and not getattr(array, "chunks", None)
        if is_strewn:
            check_block_size(array.shape)
        stack = array_stack(array[()] if is_strewn else array, names, InputOptions())
    sizes = [array.shape[axis] for axis in sorted(axes)]
    pictures = np.arange(math.prod(sizes)).reshape(sizes)
    pictures = (pictures if axes == sorted(axes) else pictures.T).reshape(optics.planes, -1)
    if pictures.shape[1] != (
        needed := stack.pictures_per_frame(InputOptions(cut_views=optics.cut_views))
    ):
        raise _count_error(f"{pictures.size} pages, with {needed} for each depth", optics)

    def read(page: int) -> Frame:
        with reading(path or "the given array"):
            return np.concatenate([stack.frame(picture) for picture in pictures[page]])

    return read


def _count_error(found: str, optics: FourierOptics) -> InputError:
    return InputError(
        f"has {found}, but z_min_um, z_max_um and z_step_um give {optics.planes} depths "
        f"({optics.z_min_um:g} to {optics.depths_um[-1]:g} µm in steps of {optics.z_step_um:g}); "
        "they must be the depths of the bead stack's pages"
    )
