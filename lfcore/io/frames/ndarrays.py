"""Finding the frames of an array with any number of axes: in memory, in HDF5 or in Zarr."""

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
# The latest blocks are kept, so that channels which take turns are each decoded once.
_MAX_CACHED_BLOCKS = 4
# An array is an image if two of its axes are this long. Others are tables, such as of times.
_MIN_IMAGE_SIDE = 9
_MAX_LISTED_ARRAYS = 8
# The names by which files call each axis.
_AXIS_NAMES = {
    "T": "t|time.*|frames?",
    "C": "c|ch|channels?",
    "P": "p|pos.*",
    "V": "v|views?",
    "S": "s|rgb",
    "Z": "z",
    "Y": "y|rows?|height",
    "X": "x|col(umn)?s?|width",
}
# The seconds in each of OME-Zarr's units of time.
_SECONDS_PER_UNIT = {"second": 1.0, "millisecond": 1e-3, "microsecond": 1e-6, "minute": 60.0}
_SECONDS_PER_UNIT |= {"nanosecond": 1e-9, "centisecond": 0.01, "hour": 3600.0, "day": 86400.0}


def array_stack(array: Any, names: Sequence[object], options: InputOptions) -> FrameStack:
    """Return the frames of a NumPy, h5py or Zarr array, which is read only where it is needed.

    `names` are the file's own names for the axes, and may be empty.
    """
    if array.dtype.kind not in "uif":
        raise InputError(f"frames must be numbers, not {array.dtype}")
    axes, shape = _axis_letters(array.shape, names, options), tuple(array.shape)
    stacked = [i for i, axis in enumerate(axes) if axis not in "YXS"]
    sizes, frame_axes = tuple(shape[i] for i in stacked), [axis for axis in axes if axis in "YXS"]
    order = [frame_axes.index(axis) for axis in "YXS" if axis in frame_axes]
    chunks = getattr(array, "chunks", None) or (1,) * len(shape)
    check_block_size(chunks)
    # A block is `depth` frames along the axis in which the chunks reach furthest.
    deepest = max(stacked, key=lambda i: chunks[i], default=None)
    frame_bytes = array.dtype.itemsize * math.prod(shape) // max(math.prod(sizes), 1)
    depth = 1 if deepest is None else max(min(chunks[deepest], _BLOCK_BYTES // frame_bytes), 1)
    blocks_side_by_side = math.prod(shape[i] for i in stacked if i != deepest)

    @lru_cache(maxsize=min(blocks_side_by_side, _MAX_CACHED_BLOCKS))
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
def hdf5_stack(path: Path, options: InputOptions, files: ExitStack) -> FrameStack:
    """Return the frames of an HDF5 or MATLAB 7.3 file.

    They lie in one array, or in numbered arrays of a frame each. The file stays open until `files`
    is closed.
    """
    import h5py

    arrays: dict[str, Any] = {}
    file = files.enter_context(h5py.File(path, "r", locking=False))
    file.visititems(lambda name, item: arrays.update({name: item} if hasattr(item, "dims") else {}))

    def stack_of(name: str) -> FrameStack:
        array = arrays[name]
        names = array.attrs.get("axes", [axis.label for axis in array.dims])
        if "MATLAB_class" in array.attrs:  # Its (y, x, ...) arrays are seen reversed.
            names = "Q" * (array.ndim - 2) + "XY"
        return array_stack(array, names.decode() if isinstance(names, bytes) else names, options)

    names = _choose_arrays(arrays, options)
    if len(names) == 1:
        return stack_of(names[0])

    def read(plane: int) -> Frame:
        return stack_of(names[plane]).read_plane(0)

    steps = _time_points(names, options)
    return FrameStack(stack_of(names[0]).shape, read, "T", (steps[-1] + 1,), np.array(steps))


def _time_points(names: list[str], options: InputOptions) -> list[int]:
    """Return the time point of each numbered array. A number that is skipped leaves a gap."""
    try:
        counter = None if options.in_order else find_counter(names)
        skipped = (counter and counter.skipped()) or {}
    except UnclearNames as error:
        raise InputError(
            f"holds arrays, and {error}; choose a group with --dataset (dataset=), or pass "
            "--in-order (in_order=True) to take them all as time points"
        ) from None
    return [*accumulate((1 + len(skipped.get(name, ())) for name in names[1:]), initial=0)]


@header_values()
def zarr_stack(path: Path, options: InputOptions) -> FrameStack:
    """Return the frames of a Zarr store's array, with any OME-Zarr channels and times."""
    if zarr_result_metadata(path) is not None:
        raise HoldsVolumes
    arrays: dict[str, Any] = {}
    ome_metadata: dict[str, Any] = {}
    _find_zarr_arrays(path, "", arrays, ome_metadata)
    name, *others = _choose_arrays(arrays, options)
    if others:
        raise _several_arrays_error([name, *others])
    array, ome = arrays[name], ome_metadata.get(name)
    if "pickle" in repr(array.metadata.to_dict() | {"attributes": None}).lower():
        raise InputError("is stored as a Python pickle, which could run code, so it is not opened")
    if ome is None:
        names = getattr(array.metadata, "dimension_names", None)
        return array_stack(array, names or array.attrs.get("_ARRAY_DIMENSIONS", ()), options)
    scales = ome["multiscales"][0]
    axes = [{"name": one} if isinstance(one, str) else one for one in scales.get("axes", "tczyx")]
    stack = array_stack(array, [axis["name"] for axis in axes], options)
    labels = (str(one.get("label", "")) for one in ome.get("omero", {}).get("channels", ()))
    channels = {**stack.channels, **dict(enumerate(map(Channel, labels)))}
    time_scales = [
        step["scale"][0]
        for level in (scales["datasets"][0], scales)
        for step in level.get("coordinateTransformations", ())
        if "scale" in step
    ]
    interval_s = math.prod(time_scales) * _SECONDS_PER_UNIT.get(axes[0].get("unit", ""), 0)
    return replace(stack, channels=channels, interval_s=interval_s)


def _find_zarr_arrays(
    path: Path, name: str, arrays: dict[str, Any], ome_metadata: dict[str, Any]
) -> None:
    """Add the arrays under `path` to `arrays`, by their names.

    An OME image adds only its finest level, and its attributes go into `ome_metadata`.
    """
    import zarr

    node = zarr.open(path, mode="r")
    ome: Any = node.attrs.get("ome", node.attrs)
    if isinstance(node, zarr.Array):
        arrays[name] = node
    elif "multiscales" in ome:
        arrays[name], ome_metadata[name] = node[ome["multiscales"][0]["datasets"][0]["path"]], ome
    else:
        for child in filter(is_zarr, path.iterdir()):
            _find_zarr_arrays(child, f"{name}/{child.name}".lstrip("/"), arrays, ome_metadata)


def _choose_arrays(arrays: Mapping[str, Any], options: InputOptions) -> list[str]:
    """Return the name of the one array to read, or the names of numbered arrays of a frame each."""
    wanted = (options.dataset or "").strip("/")
    if wanted in arrays:
        return [wanted]
    images = [
        name
        for name, array in arrays.items()
        if array.dtype.kind in "uif" and sum(n >= _MIN_IMAGE_SIDE for n in array.shape or ()) > 1
    ]
    images.sort(key=lambda name: natural_key(Path(name.replace("/", " "))))
    names = [name for name in images if not wanted or name.startswith(f"{wanted}/")]
    if not images:
        raise InputError("holds no image")
    kinds = {(re.sub(r"\d+", "0", name), arrays[name].shape) for name in names}
    if len(names) != 1 and (len(kinds) != 1 or arrays[names[0]].ndim > 2):
        raise _several_arrays_error(images)
    return names


def _several_arrays_error(names: list[str]) -> InputError:
    listed = ", ".join(names[:_MAX_LISTED_ARRAYS]) + ", …" * (len(names) > _MAX_LISTED_ARRAYS)
    return InputError(f"holds the arrays {listed}; choose one with --dataset (dataset=)")


def _axis_letters(shape: tuple[int, ...], names: Sequence[object], options: InputOptions) -> str:
    """Return a letter for each axis, from `options.axes`, the file's axis `names` or the shape.

    Q is an axis of unknown meaning, and S holds colour samples. Of `options.axes`, only Y, X and S
    are applied here. `FrameStack.coordinates` applies the others.
    """
    long_sizes, text = [size for size in shape if size > 1], "×".join(map(str, shape))
    if given := options.axes:
        axes = re.sub("[^YXS]", "Q", given)
        if len(axes) not in (len(shape), len(long_sizes)):
            axes = axes.lstrip("Q").rjust(len(long_sizes), "Q")
    else:
        axes = "".join(map(_axis_letter, names))
        if len(axes) != len(shape) or axes.count("Y") != 1 or axes.count("X") != 1:
            if (guessed := _guess_axes(long_sizes)) is None:
                raise ambiguous_axes_error(text, "TYX or YXT")
            axes = guessed
    if len(axes) == len(shape):
        return axes
    if len(axes) != len(long_sizes):
        raise InputError(f"holds {text} values, which the axes {given or 'YX'} do not fit")
    letters = iter(axes)
    return "".join(next(letters) if size > 1 else "Q" for size in shape)


def _axis_letter(name: object) -> str:
    """Return the letter for an axis of this name, or Q if the name is not known."""
    known = (a for a, words in _AXIS_NAMES.items() if re.fullmatch(words, str(name).lower()))
    return next(known, "Q")


def _guess_axes(sizes: list[int]) -> str | None:
    """Return the usual axes for these sizes: YX or YXS, after a Q for each further axis.

    Return None for three sizes that may as well be YXT as TYX.
    """
    has_samples = len(sizes) > 2 and sizes[-1] in (3, 4)
    axes = ("YXS" if has_samples else "YX").rjust(len(sizes), "Q")
    if axes == "QYX" and (2 * sizes[2] < min(sizes[:2]) or sizes[0] == sizes[1] != sizes[2]):
        return None
    return axes
