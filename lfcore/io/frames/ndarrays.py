"""The frames of an array with any number of axes: in memory, in HDF5 or in Zarr."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from lfcore.common.errors import InputError

from ..damage import header_values
from ..folders import is_zarr, natural_key
from ..images import Channel, Frame, check_block_size
from .numbering import UnclearNames, find_counter
from .own_results import zarr_result_metadata
from .stack import FrameStack, HoldsVolumes, InputOptions, ambiguous_axes_error

# Where chunks span several frames, as many as fit in this are decoded at once.
_BLOCK_BYTES = 2**27
_LEAST_SIDE = 9
_AXES = {"T": "t|time.*|frames?", "C": "c|ch|channels?", "P": "p|pos.*", "S": "s|rgb", "Z": "z"}
_AXES |= {"Y": "y|rows?|height", "X": "x|col(umn)?s?|width"}
_SECONDS = {"second": 1.0, "millisecond": 1e-3, "microsecond": 1e-6, "minute": 60.0}
_SECONDS |= {"nanosecond": 1e-9, "centisecond": 0.01, "hour": 3600.0, "day": 86400.0}


def array_stack(array: Any, names: Sequence[object], selection: InputOptions) -> FrameStack:
    """`names` are the file's own for the axes, if it has any."""
    if array.dtype.kind not in "uif":
        raise InputError(f"frames must be numbers, not {array.dtype}")
    axes, shape = _axes(array.shape, names, selection), tuple(array.shape)
    stacked = [i for i, axis in enumerate(axes) if axis not in "YXS"]
    sizes, kept = tuple(shape[i] for i in stacked), [axis for axis in axes if axis in "YXS"]
    order = [kept.index(axis) for axis in "YXS" if axis in kept]
    chunks = getattr(array, "chunks", None) or (1,) * len(shape)
    check_block_size(chunks)
    deepest = max(stacked, key=lambda i: chunks[i], default=None)
    frame_bytes = array.dtype.itemsize * math.prod(shape) // max(math.prod(sizes), 1)
    depth = 1 if deepest is None else max(min(chunks[deepest], _BLOCK_BYTES // frame_bytes), 1)

    @lru_cache(maxsize=min(math.prod(shape[i] for i in stacked if i != deepest), 4))
    def block(*starts: int) -> Frame:
        box = [slice(None)] * len(shape)
        for i, start in zip(stacked, starts, strict=True):
            box[i] = slice(start, start + (depth if i == deepest else 1))
        return np.asarray(array[tuple(box)])

    def read(plane: int) -> Frame:
        at = dict(zip(stacked, map(int, np.unravel_index(plane, sizes)), strict=True))
        within = {i: at[i] % depth if i == deepest else 0 for i in stacked}
        found = block(*(at[i] - within[i] for i in stacked))
        pixels = found[tuple(within.get(i, slice(None)) for i in range(len(shape)))]
        return np.ascontiguousarray(pixels.transpose(order), array.dtype.newbyteorder("="))

    size = shape[axes.index("Y")], shape[axes.index("X")]
    channels = {0: Channel()} if "C" in axes else {}
    return FrameStack(size, read, "".join(axes[i] for i in stacked), sizes, channels=channels)


@header_values()
def hdf5_stack(path: Path, selection: InputOptions, files: ExitStack) -> FrameStack:
    import h5py

    arrays: dict[str, Any] = {}
    file = files.enter_context(h5py.File(path, "r", locking=False))
    file.visititems(lambda name, item: arrays.update({name: item} if hasattr(item, "dims") else {}))

    def one(name: str) -> FrameStack:
        array = arrays[name]
        names = array.attrs.get("axes", [axis.label for axis in array.dims])
        if "MATLAB_class" in array.attrs:  # Its (y, x, ...) arrays are seen reversed.
            names = "Q" * (array.ndim - 2) + "XY"
        return array_stack(array, names.decode() if isinstance(names, bytes) else names, selection)

    names = _chosen(arrays, selection)
    if len(names) == 1:
        return one(names[0])
    steps = _time_points(names, selection)
    shape, sizes = one(names[0]).shape, (steps[-1] + 1,)
    return FrameStack(shape, lambda plane: one(names[plane]).read(0), "T", sizes, np.array(steps))


def _time_points(names: list[str], selection: InputOptions) -> list[int]:
    """Numbered arrays keep their time points where a number is skipped."""
    try:
        count = None if selection.in_order else find_counter(names)
        skipped = (count and count.skipped()) or {}
    except UnclearNames as error:
        raise InputError(
            f"holds arrays, and {error}; choose a group with --dataset (dataset=), or pass "
            "--in-order (in_order=True) to take them all as time points"
        ) from None
    return [*accumulate((1 + len(skipped.get(name, ())) for name in names[1:]), initial=0)]


@header_values()
def zarr_stack(path: Path, selection: InputOptions) -> FrameStack:
    if zarr_result_metadata(path) is not None:
        raise HoldsVolumes
    arrays: dict[str, Any] = {}
    omes: dict[str, Any] = {}
    _find_zarr_arrays(path, "", arrays, omes)
    name, *others = _chosen(arrays, selection)
    if others:
        raise _undecided([name, *others])
    array, ome = arrays[name], omes.get(name)
    if "pickle" in repr(array.metadata.to_dict() | {"attributes": None}).lower():
        raise InputError("is stored as a Python pickle, which could run code, so it is not opened")
    if ome is None:
        names = getattr(array.metadata, "dimension_names", None)
        return array_stack(array, names or array.attrs.get("_ARRAY_DIMENSIONS", ()), selection)
    scales = ome["multiscales"][0]
    axes = [{"name": one} if isinstance(one, str) else one for one in scales.get("axes", "tczyx")]
    stack = array_stack(array, [axis["name"] for axis in axes], selection)
    for i, one in enumerate(ome.get("omero", {}).get("channels", ())):
        stack.channels = {**stack.channels, i: Channel(str(one.get("label", "")))}
    steps = [
        step["scale"][0]
        for level in (scales["datasets"][0], scales)
        for step in level.get("coordinateTransformations", ())
        if "scale" in step
    ]
    return replace(stack, interval_s=math.prod(steps) * _SECONDS.get(axes[0].get("unit", ""), 0))


def _find_zarr_arrays(path: Path, name: str, arrays: dict[str, Any], omes: dict[str, Any]) -> None:
    """Of an OME image, only the finest level."""
    import zarr

    node = zarr.open(path, mode="r")
    ome: Any = node.attrs.get("ome", node.attrs)
    if isinstance(node, zarr.Array):
        arrays[name] = node
    elif "multiscales" in ome:
        arrays[name], omes[name] = node[ome["multiscales"][0]["datasets"][0]["path"]], ome
    else:
        for child in filter(is_zarr, path.iterdir()):
            _find_zarr_arrays(child, f"{name}/{child.name}".lstrip("/"), arrays, omes)


def _chosen(arrays: Mapping[str, Any], selection: InputOptions) -> list[str]:
    """One array, or numbered ones that hold a frame each."""
    wanted = (selection.dataset or "").strip("/")
    if wanted in arrays:
        return [wanted]
    images = [
        name
        for name, array in arrays.items()
        if array.dtype.kind in "uif" and sum(n >= _LEAST_SIDE for n in array.shape or ()) > 1
    ]
    images.sort(key=lambda name: natural_key(Path(name.replace("/", " "))))
    names = [name for name in images if not wanted or name.startswith(f"{wanted}/")]
    if not images:
        raise InputError("holds no image")
    kinds = {(re.sub(r"\d+", "0", name), arrays[name].shape) for name in names}
    if len(names) != 1 and (len(kinds) != 1 or arrays[names[0]].ndim > 2):
        raise _undecided(images)
    return names


def _undecided(names: list[str]) -> InputError:
    listed = ", ".join(names[:8]) + ", …" * (len(names) > 8)
    return InputError(f"holds the arrays {listed}; choose one with --dataset (dataset=)")


def _axes(shape: tuple[int, ...], names: Sequence[object], selection: InputOptions) -> str:
    """A letter for each axis. Those of stacked axes that the user names are left to `FrameStack`."""
    long, text = [size for size in shape if size > 1], "×".join(map(str, shape))
    if told := selection.axes:
        axes = re.sub("[^YXS]", "Q", told)
        if len(axes) not in (len(shape), len(long)):
            axes = axes.lstrip("Q").rjust(len(long), "Q")
    else:
        axes = "".join(
            next((a for a, words in _AXES.items() if re.fullmatch(words, str(name).lower())), "Q")
            for name in names
        )
        if len(axes) != len(shape) or axes.count("Y") != 1 or axes.count("X") != 1:
            axes = ("YXS" if len(long) > 2 and long[-1] in (3, 4) else "YX").rjust(len(long), "Q")
            if axes == "QYX" and (2 * long[2] < min(long[:2]) or long[0] == long[1] != long[2]):
                raise ambiguous_axes_error(text, "TYX or YXT")
    if len(axes) == len(shape):
        return axes
    if len(axes) != len(long):
        raise InputError(f"holds {text} values, which the axes {told or 'YX'} do not fit")
    letters = iter(axes)
    return "".join(next(letters) if size > 1 else "Q" for size in shape)
