"""The two TIFF formats of Micro-Manager and Pycro-Manager: image stacks and NDTiff.

Both split an acquisition over several files, and keep an index of each image's coordinates. An
image stack has one in each file, and NDTiff one for all, in NDTiff.index. Where the index is lost,
the images' own metadata may take its place.
"""

import glob
import json
import math
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from lfcore.common.errors import InputError

from ..damage import header_values
from ..folders import size_and_time
from ..images import Channel, Frame, check_frame_size
from ..tiff_pages import check_all_pages_present, missing_pages_error, open_tiff
from .stack import FileLinks, FrameStack, Indices

# The TIFF tag in which both formats keep an image's metadata, as JSON.
_METADATA_TAG = "MicroManagerMetadata"

# The columns of an image stack's index, as its summary and as each image's metadata name them.
_SUMMARY_AXES = "Channels", "Slices", "Frames", "Positions"
_IMAGE_AXES = "ChannelIndex", "SliceIndex", "FrameIndex", "PositionIndex"
# A row of that index is those four numbers and the page's offset, of 4 bytes each.
_INDEX_ROW_BYTES = 20

NDTIFF_INDEX_NAME = "NDTiff.index"

# From version 2 on, this number follows the TIFF header in each file of an NDTiff acquisition.
_NDTIFF_MARK = struct.pack("<I", 483729)
# The letters of NDTiff's usual axes, and the order of axes in the grid. Q is one of the user's own.
_NDTIFF_AXES = {"time": "T", "channel": "C", "z": "Z", "position": "P", "row": "P", "column": "P"}
_NDTIFF_AXIS_ORDER = "TQPZC"
# The index's kinds of pixel, with their types and colour samples. All others take 16 bits.
_EIGHT_BIT_KINDS = {0: ("u1", ()), 2: ("u1", (3,))}


class _NdTiffImage(NamedTuple):
    """An entry of NDTiff's index gives an image's coordinates, and its byte offsets in a file."""

    axes: Mapping[str, Any]
    file: str
    pixels_offset: int
    shape: tuple[int, ...]
    dtype: str
    metadata_offset: int
    metadata_bytes: int


@dataclass(frozen=True)
class _NdTiffIndex:
    """An NDTiff index places all of an acquisition's images in one grid of `axes` and `sizes`.

    `files` maps a file's name to its images, each with its flat index in that grid. The index is -1
    for an image that was taken again later.
    """

    axes: str
    sizes: tuple[int, ...]
    channels: dict[int, Channel]
    files: dict[str, list[tuple[_NdTiffImage, int]]]


def image_metadata(page: tifffile.TiffPage) -> dict[str, Any]:
    """Return what Micro-Manager has noted about a page's image, which is empty in other TIFFs."""
    metadata = page.tags.valueof(_METADATA_TAG)
    return metadata if isinstance(metadata, dict) else {}


@header_values()
def elapsed_s(metadata: Mapping[str, Any]) -> float | None:
    """Return the time since the acquisition began, if an image's metadata have it."""
    elapsed = metadata.get("ElapsedTime-ms")
    return None if elapsed is None else round(float(elapsed) / 1000, 6)


def as_micromanager_stack(
    tiff: tifffile.TiffFile, path: Path, pages: FrameStack
) -> FrameStack | None:
    """Give the `pages` of a Micro-Manager image stack their coordinates in the whole acquisition.

    Return None for any other TIFF. If neither the index nor the pages' metadata give coordinates,
    also return None where the OME-XML may give them, or where there is only one channel and stage
    position. Otherwise the pages are returned with an `ambiguity`.
    """
    if not tiff.is_micromanager:
        return None
    keys = {"Summary", "IndexMap"} if _has_room_for_its_index(tiff.filehandle) else {"Summary"}
    header = tifffile.read_micromanager_metadata(tiff.filehandle, keys)
    if "IndexMap" in header and "Summary" in header:
        index = header["IndexMap"].astype(np.int64)
        index = index[index[:, 4] > 0]  # An acquisition that broke off leaves empty rows.
        if len(index) > len(tiff.pages):
            raise missing_pages_error()
        if len(index) + 1 < len(tiff.pages):
            return _stack_from_page_metadata(tiff, path, pages, header["Summary"])
        return _stack_from_coordinates(
            path, pages, index[index[:, 4].argsort(), :4], header["Summary"]
        )
    # One of Micro-Manager's "separate image files" is placed by its name.
    if pages.sizes == (1,) and "Summary" not in header:
        return pages
    return _stack_from_page_metadata(tiff, path, pages, header.get("Summary", {}))


def _has_room_for_its_index(file: tifffile.FileHandle) -> bool:
    """Return whether the index that an image stack's header claims fits in the file.

    Without this check, tifffile would ask for as much memory as a damaged header claims.
    """
    file.seek(12)
    file.seek(int.from_bytes(file.read(4), "little") + 4)
    return _INDEX_ROW_BYTES * int.from_bytes(file.read(4), "little") < file.size


def _stack_from_page_metadata(
    tiff: tifffile.TiffFile, path: Path, pages: FrameStack, summary: Mapping[str, Any]
) -> FrameStack | None:
    """Place the pages by their own metadata, for an image stack that has lost its index.

    If a page lacks its coordinates, the result is as `as_micromanager_stack` describes.
    """
    check_all_pages_present(tiff)
    coordinates = []
    for page in range(len(tiff.pages)):
        metadata = image_metadata(tiff.pages[page].aspage())
        coordinates.append(
            [metadata.get(key, metadata.get(key.removesuffix("Index"))) for key in _IMAGE_AXES]
        )
        if not all(isinstance(number, int) for number in coordinates[-1]):
            break
    else:
        return _stack_from_coordinates(path, pages, np.array(coordinates), summary)
    if not tiff.is_ome and any(summary.get(key, 1) != 1 for key in ("Channels", "Positions")):
        return replace(pages, ambiguity="its index of channels and stage positions is lost")
    return None


@header_values()
def _stack_from_coordinates(
    path: Path, pages: FrameStack, coordinates: Indices, summary: Mapping[str, Any]
) -> FrameStack:
    """Place the pages by their (N, 4) `coordinates`: channel, slice, frame and stage position."""
    along = dict(zip(_SUMMARY_AXES[::-1], coordinates.T[::-1], strict=True))
    sizes = tuple(max(int(summary.get(key, 1)), int(at.max()) + 1) for key, at in along.items())
    prefix, found, _ = path.name.partition("_MMStack")
    others = path.parent.glob(f"{glob.escape(prefix)}_MMStack*.tif") if found else [path]
    beside = sorted(other.name for other in others)
    # The files of all stage positions are one acquisition.
    names = dict.fromkeys(part for name in beside for part in (name, *_earlier_parts(name)))
    key = prefix if found else path.name, summary.get("UUID"), summary.get("StartTime")
    return replace(
        pages,
        axes="PTZC",
        sizes=sizes,
        cells=np.ravel_multi_index(tuple(along.values()), sizes),
        channels={i: Channel(str(name)) for i, name in enumerate(summary.get("ChNames") or ())},
        links=FileLinks(key, tuple(names), continuations=_later_parts(path)),
    )


def _earlier_parts(name: str) -> list[str]:
    """Return the names of the files before this one, if it is a later part of a split stack."""
    part = re.fullmatch(r"(.*_MMStack.*?)_(\d{1,4})(\.ome\..*)", name)
    # Positions in a grid have names such as Pos_001_002, whose numbers are padded.
    if part is None or part[2].startswith("0"):
        return []
    return [f"{part[1]}{f'_{n}' if n else ''}{part[3]}" for n in range(int(part[2]))]


def _later_parts(first: Path) -> tuple[str, ...]:
    """Return the names of the files that continue NAME.ome.tif past 4 GB: NAME_1.ome.tif, etc."""
    stem, dot, ending = first.name.rpartition(".ome.")
    later = first.parent.glob(f"{glob.escape(stem)}_[1-9]*.ome.{ending}") if dot else ()
    numbers = (path.name.removeprefix(f"{stem}_").partition(".")[0] for path in later)
    return tuple(
        f"{stem}_{n}.ome.{ending}" for n in sorted(map(int, filter(str.isdecimal, numbers)))
    )


def is_ndtiff(tiff: tifffile.TiffFile) -> bool:
    """Return whether the TIFF is a file of an NDTiff acquisition."""
    tiff.filehandle.seek(8)
    return tiff.filehandle.read(4) == _NDTIFF_MARK


def ndtiff_stack(tiff: tifffile.TiffFile, path: Path) -> FrameStack | None:
    """Return the images of one NDTiff file, with their coordinates in the whole acquisition.

    Return None if NDTiff.index is lost and the pages' own metadata give no coordinates.
    """
    index, note = _read_ndtiff_index(*_file_versions([path.with_name(NDTIFF_INDEX_NAME)])), ""
    if index is None or not any(map(Path.exists, map(path.with_name, index.files))):
        parts = sorted(path.parent.glob("*NDTiffStack*.tif"), key=lambda p: (len(p.name), p.name))
        index = _rebuild_ndtiff_index(*_file_versions(parts if path in parts else [path]))
        if index is None or path.name not in index.files:
            return None
    # The index is written after the images, so it lags while a run goes on, or once it is killed.
    elif unlisted := [*_images_on_pages(tiff, path.name, len(index.files.get(path.name, ())))]:
        if all(image.axes for image in unlisted):
            listed = [image for own in index.files.values() for image, _ in own]
            index = _build_ndtiff_index(listed + unlisted)
        else:
            count = len(unlisted)
            note = f"its last {count:,} images are not in {NDTIFF_INDEX_NAME}, and are left out"
    if not (own := index.files.get(path.name)):
        raise InputError(f"is not listed in the {NDTIFF_INDEX_NAME} beside it")
    images, cells = zip(*own, strict=True)
    file, names = tiff.filehandle, tuple(index.files)

    def read(plane: int) -> Frame:
        image = images[plane]
        check_frame_size(image.shape[:2])
        file.seek(image.pixels_offset)
        return file.read_array(image.dtype, math.prod(image.shape)).reshape(image.shape)

    def time_s(plane: int) -> float | None:
        image = images[plane]
        file.seek(image.metadata_offset)
        return elapsed_s(json.loads(file.read(image.metadata_bytes).rstrip(b"\0") or "{}"))

    height, width = images[0].shape[:2]
    later = names[1:] if path.name == names[0] else ()
    return FrameStack(
        (height, width),
        read,
        index.axes,
        index.sizes,
        cells=np.array(cells),
        channels=index.channels,
        plane_time_s=time_s,
        links=FileLinks(("NDTiff", names[0]), names, names_are_certain=True, continuations=later),
        note=note,
    )


def _file_versions(paths: list[Path]) -> list[tuple[Path, int, int]]:
    """Return (path, size, modification time) of each file that exists.

    As a cache key, this changes whenever one of the files does.
    """
    return [(path.absolute(), *size_and_time(path)) for path in paths if path.is_file()]


@lru_cache(maxsize=1)
def _read_ndtiff_index(*versions: tuple[Path, int, int]) -> _NdTiffIndex | None:
    """Read NDTiff.index, given as `_file_versions` lists it. Return None if empty or absent."""
    images = []
    for entry in (entry for path, *_ in versions for entry in tifffile.read_ndtiff_index(path)):
        axes, name, offset, width, height, kind, _, metadata_offset, metadata_bytes, _ = entry
        # The pages' own tags are not to be trusted: some writers call every image 16-bit.
        dtype, samples = _EIGHT_BIT_KINDS.get(kind, ("<u2", ()))
        where = Path(name).name, offset, (height, width, *samples), dtype
        images.append(_NdTiffImage(axes, *where, metadata_offset, metadata_bytes))
    return _build_ndtiff_index(images) if images else None


@lru_cache(maxsize=1)
def _rebuild_ndtiff_index(*versions: tuple[Path, int, int]) -> _NdTiffIndex | None:
    """Make an index from the pages of these TIFFs, or return None if any lacks its coordinates."""
    images: list[_NdTiffImage] = []
    for path, *_ in versions:
        with open_tiff(path) as tiff:
            images += _images_on_pages(tiff, path.name, 0)
    return _build_ndtiff_index(images) if images and all(image.axes for image in images) else None


def _images_on_pages(tiff: tifffile.TiffFile, name: str, start: int) -> Iterator[_NdTiffImage]:
    """Yield an NDTiff index entry for each page of the file `name`, from page `start` on.

    A file that was never closed ends in a page that is empty or only begun, which is skipped.
    """
    for number in range(start, len(tiff.pages)):
        page = tiff.pages[number].aspage()
        if page.dataoffsets and (tag := page.tags.get(_METADATA_TAG)):
            is_8_bit = page.databytecounts[0] == page.size
            pixels = page.dataoffsets[0], page.shape, "u1" if is_8_bit else "<u2"
            yield _NdTiffImage(
                image_metadata(page).get("Axes", {}), name, *pixels, tag.valueoffset, tag.count
            )


@header_values()
def _build_ndtiff_index(images: list[_NdTiffImage]) -> _NdTiffIndex:
    """Lay the images out in a grid that has an axis for each name in their coordinates."""
    columns, channels = [], {}
    for name in sorted({name for image in images for name in image.axes}) or ["time"]:
        values = [image.axes.get(name) for image in images]
        numbers = [value for value in values if isinstance(value, int)]
        are_numbers = not any(isinstance(value, str | float) for value in values)
        # An axis of the user's own counts like time if it has numbers, and else tells places apart.
        role = _NDTIFF_AXES.get(name, "Q" if are_numbers else "P")
        if are_numbers and (len(numbers) == len(values) or role not in "CP"):
            start = min(numbers, default=0)  # An image that lacks the axis lies at its start.
            indices = _axis_indices(np.array([start if v is None else v for v in values]), role)
        else:
            order = {value: index for index, value in enumerate(dict.fromkeys(values))}
            indices = np.array([*map(order.get, values)])
        columns.append((role, indices))
        if role == "C":
            labels = dict(zip(indices.tolist(), values, strict=True))
            channels = {c: Channel("" if are_numbers else str(v or "")) for c, v in labels.items()}
    roles, along = zip(
        *sorted(columns, key=lambda one: _NDTIFF_AXIS_ORDER.index(one[0])), strict=True
    )
    sizes = tuple(int(indices.max()) + 1 for indices in along)
    cells = np.ravel_multi_index(along, sizes).tolist()
    latest = {cell: index for index, cell in enumerate(cells)}  # An image may be taken again.
    files: dict[str, list[tuple[_NdTiffImage, int]]] = {}
    for index, (image, cell) in enumerate(zip(images, cells, strict=True)):
        files.setdefault(image.file, []).append((image, cell if latest[cell] == index else -1))
    return _NdTiffIndex("".join(roles), sizes, channels, files)


def _axis_indices(values: Indices, role: str) -> Indices:
    """Turn an axis' values, which may start anywhere and go in any step, into indices from 0.

    `role` is the axis' letter. Stage positions, P, keep their own numbers unless one is negative.
    """
    if role == "P" and values.min() >= 0:
        return values
    values = values - values.min()
    return np.asarray(values // (np.gcd.reduce(values) or 1))
