"""Where Micro-Manager's image stacks say that their pages belong."""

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
from .stack import FrameStack, Indices

# The axes in the order of the index's columns, as the summary and as each image name them.
_PLANNED = "Channels", "Slices", "Frames", "Positions"
_PLACE = "ChannelIndex", "SliceIndex", "FrameIndex", "PositionIndex"


def image_metadata(page: tifffile.TiffPage) -> dict[str, Any]:
    """What Micro-Manager has noted about one image."""
    facts = page.tags.valueof("MicroManagerMetadata")
    return facts if isinstance(facts, dict) else {}


@header_values()
def elapsed_s(facts: Mapping[str, Any]) -> float | None:
    elapsed = facts.get("ElapsedTime-ms")
    return None if elapsed is None else round(float(elapsed) / 1000, 6)


def as_micromanager_stack(
    tiff: tifffile.TiffFile, path: Path, pages: FrameStack
) -> FrameStack | None:
    """One file of an "image stack", whose index gives each page's place in the whole."""
    if not tiff.is_micromanager:
        return None
    keys = {"Summary", "IndexMap"} if _has_room_for_its_index(tiff.filehandle) else {"Summary"}
    told = tifffile.read_micromanager_metadata(tiff.filehandle, keys)
    if "IndexMap" in told and "Summary" in told:
        index = told["IndexMap"].astype(np.int64)
        index = index[index[:, 4] > 0]  # An acquisition that broke off leaves empty rows.
        if len(index) > len(tiff.pages):
            raise missing_pages_error()
        if len(index) + 1 < len(tiff.pages):
            return _placed_by_pages(tiff, path, pages, told["Summary"])
        return _placed(path, pages, index[index[:, 4].argsort(), :4], told["Summary"])
    if pages.sizes == (1,) and "Summary" not in told:  # A "separate image file" is placed by name.
        return pages
    return _placed_by_pages(tiff, path, pages, told.get("Summary", {}))


def _has_room_for_its_index(file: tifffile.FileHandle) -> bool:
    """tifffile would ask for as much memory as a damaged header claims, at 20 bytes an image."""
    file.seek(12)
    file.seek(int.from_bytes(file.read(4), "little") + 4)
    return 20 * int.from_bytes(file.read(4), "little") < file.size


def _placed_by_pages(
    tiff: tifffile.TiffFile, path: Path, pages: FrameStack, summary: Mapping[str, Any]
) -> FrameStack | None:
    """Where the index is lost, each image may still tell its own place."""
    check_all_pages_present(tiff)
    places = []
    for page in range(len(tiff.pages)):
        facts = image_metadata(tiff.pages[page].aspage())
        places.append([facts.get(key, facts.get(key.removesuffix("Index"))) for key in _PLACE])
        if not all(isinstance(number, int) for number in places[-1]):
            break
    else:
        return _placed(path, pages, np.array(places), summary)
    if not tiff.is_ome and any(summary.get(key, 1) != 1 for key in ("Channels", "Positions")):
        return replace(pages, doubt="its index of channels and stage positions is lost")
    return None


@header_values()
def _placed(
    path: Path, pages: FrameStack, places: Indices, summary: Mapping[str, Any]
) -> FrameStack:
    along = dict(zip(_PLANNED[::-1], places.T[::-1], strict=True))
    sizes = tuple(max(int(summary.get(key, 1)), int(at.max()) + 1) for key, at in along.items())
    prefix, found, _ = path.name.partition("_MMStack")
    others = path.parent.glob(f"{glob.escape(prefix)}_MMStack*.tif") if found else [path]
    beside = sorted(other.name for other in others)
    # The files of all stage positions are one acquisition.
    members = {part: None for name in beside for part in (name, *_earlier_parts(name))}
    return replace(
        pages,
        axes="PTZC",
        sizes=sizes,
        cells=np.ravel_multi_index(tuple(along.values()), sizes),
        channels={i: Channel(str(name)) for i, name in enumerate(summary.get("ChNames") or ())},
        link=(prefix if found else path.name, summary.get("UUID"), summary.get("StartTime")),
        members=tuple(members),
        sequels=_sequels(path),
    )


def _earlier_parts(name: str) -> list[str]:
    """The names that the files before this one have, if it is a later part of a stack."""
    part = re.fullmatch(r"(.*_MMStack.*?)_(\d{1,4})(\.ome\..*)", name)
    # Positions in a grid have names such as Pos_001_002, whose numbers are padded.
    if part is None or part[2].startswith("0"):
        return []
    return [f"{part[1]}{f'_{n}' if n else ''}{part[3]}" for n in range(int(part[2]))]


def _sequels(first: Path) -> tuple[str, ...]:
    """NAME.ome.tif goes on at 4 GB in NAME_1.ome.tif, and so on."""
    stem, dot, ending = first.name.rpartition(".ome.")
    later = first.parent.glob(f"{glob.escape(stem)}_[1-9]*.ome.{ending}") if dot else ()
    numbers = (path.name.removeprefix(f"{stem}_").partition(".")[0] for path in later)
    return tuple(
        f"{stem}_{n}.ome.{ending}" for n in sorted(map(int, filter(str.isdecimal, numbers)))
    )


# JOINED:
# Where the index of an NDTiff acquisition, from Pycro-Manager or Micro-Manager, puts images.


NDTIFF_INDEX_NAME = "NDTiff.index"

# The number that follows the TIFF header from version 2 on, in each file of an acquisition.
_MARK = struct.pack("<I", 483729)
_ROLES = {"time": "T", "channel": "C", "z": "Z", "position": "P", "row": "P", "column": "P"}
_ORDER = "TQPZC"
# The index's kinds of pixel, with their types and colour samples. All others take 16 bits.
_EIGHT_BIT_KINDS = {0: ("u1", ()), 2: ("u1", (3,))}
_METADATA_TAG = "MicroManagerMetadata"


class _Image(NamedTuple):
    """An entry of the index. The metadata are JSON."""

    axes: Mapping[str, Any]
    file: str
    pixels_offset: int
    shape: tuple[int, ...]
    dtype: str
    metadata_offset: int
    metadata_bytes: int


@dataclass(frozen=True)
class _Index:
    """`files` has each file's images, with their flat indices in the grid of `sizes`."""

    axes: str
    sizes: tuple[int, ...]
    channels: dict[int, Channel]
    files: dict[str, list[tuple[_Image, int]]]


def is_ndtiff(tiff: tifffile.TiffFile) -> bool:
    tiff.filehandle.seek(8)
    return tiff.filehandle.read(4) == _MARK


def ndtiff_stack(tiff: tifffile.TiffFile, path: Path) -> FrameStack | None:
    """The images of one file, or None if neither the index nor the pages say where they belong."""
    index, note = _indexed(*_states([path.with_name(NDTIFF_INDEX_NAME)])), ""
    if index is None or not any(map(Path.exists, map(path.with_name, index.files))):
        parts = sorted(path.parent.glob("*NDTiffStack*.tif"), key=lambda p: (len(p.name), p.name))
        index = _told_by_pages(*_states(parts if path in parts else [path]))
        if index is None or path.name not in index.files:
            return None
    # The index is written after the images, so it lags while a run goes on, or once it is killed.
    elif later := [*_pages_of(tiff, path.name, len(index.files.get(path.name, ())))]:
        if all(image.axes for image in later):
            index = _arranged(
                [*(image for own in index.files.values() for image, _ in own), *later]
            )
        else:
            note = (
                f"its last {len(later):,} images are not in {NDTIFF_INDEX_NAME}, and are left out"
            )
    if not (own := index.files.get(path.name)):
        raise InputError(f"is not listed in the {NDTIFF_INDEX_NAME} beside it")
    file, names = tiff.filehandle, tuple(index.files)

    def read(plane: int) -> Frame:
        image = own[plane][0]
        check_frame_size(image.shape[:2])
        file.seek(image.pixels_offset)
        return file.read_array(image.dtype, math.prod(image.shape)).reshape(image.shape)

    def time_s(plane: int) -> float | None:
        image = own[plane][0]
        file.seek(image.metadata_offset)
        return elapsed_s(json.loads(file.read(image.metadata_bytes).rstrip(b"\0") or "{}"))

    return FrameStack(
        (own[0][0].shape[0], own[0][0].shape[1]),
        read,
        index.axes,
        index.sizes,
        np.array([cell for _, cell in own]),
        index.channels,
        time_s,
        link=("NDTiff", names[0]),
        members=names,
        sequels=names[1:] if path.name == names[0] else (),
        all_members_existed=True,
        note=note,
    )


def _states(paths: list[Path]) -> list[tuple[Path, int, int]]:
    """The files that exist, each with its size and time, so that a cache sees them change."""
    return [(path.absolute(), *size_and_time(path)) for path in paths if path.is_file()]


@lru_cache(maxsize=1)
def _indexed(*states: tuple[Path, int, int]) -> _Index | None:
    images = []
    for entry in (entry for path, *_ in states for entry in tifffile.read_ndtiff_index(path)):
        axes, name, offset, width, height, kind, _, metadata_offset, metadata_bytes, _ = entry
        # The pages' own tags are not to be trusted: some writers call every image 16-bit.
        dtype, samples = _EIGHT_BIT_KINDS.get(kind, ("<u2", ()))
        where = Path(name).name, offset, (height, width, *samples), dtype
        images.append(_Image(axes, *where, metadata_offset, metadata_bytes))
    return _arranged(images) if images else None


@lru_cache(maxsize=1)
def _told_by_pages(*states: tuple[Path, int, int]) -> _Index | None:
    images: list[_Image] = []
    for path, *_ in states:
        with open_tiff(path) as tiff:
            images += _pages_of(tiff, path.name, 0)
    return _arranged(images) if images and all(image.axes for image in images) else None


def _pages_of(tiff: tifffile.TiffFile, name: str, start: int) -> Iterator[_Image]:
    """A file that was never closed ends in a page that is empty, or is only begun."""
    for number in range(start, len(tiff.pages)):
        page = tiff.pages[number].aspage()
        if page.dataoffsets and (tag := page.tags.get(_METADATA_TAG)):
            is_narrow = page.databytecounts[0] == page.size
            pixels = page.dataoffsets[0], page.shape, "u1" if is_narrow else "<u2"
            yield _Image(
                image_metadata(page).get("Axes", {}), name, *pixels, tag.valueoffset, tag.count
            )


@header_values()
def _arranged(images: list[_Image]) -> _Index:
    columns, channels = [], {}
    for name in sorted({name for image in images for name in image.axes}) or ["time"]:
        values = [image.axes.get(name) for image in images]
        numbers = [value for value in values if isinstance(value, int)]
        are_numbers = not any(isinstance(value, str | float) for value in values)
        # An axis of the user's own counts like time if it has numbers, and else tells places apart.
        role = _ROLES.get(name, "Q" if are_numbers else "P")
        if are_numbers and (len(numbers) == len(values) or role not in "CP"):
            start = min(numbers, default=0)  # An image that lacks the axis lies at its start.
            indices = _counted(np.array([start if v is None else v for v in values]), role)
        else:
            order = {value: index for index, value in enumerate(dict.fromkeys(values))}
            indices = np.array([*map(order.get, values)])
        columns.append((role, indices))
        if role == "C":
            labels = dict(zip(indices.tolist(), values, strict=True))
            channels = {c: Channel("" if are_numbers else str(v or "")) for c, v in labels.items()}
    roles, along = zip(*sorted(columns, key=lambda one: _ORDER.index(one[0])), strict=True)
    sizes = tuple(int(indices.max()) + 1 for indices in along)
    cells = np.ravel_multi_index(along, sizes).tolist()
    latest = {cell: index for index, cell in enumerate(cells)}  # An image may be taken again.
    files: dict[str, list[tuple[_Image, int]]] = {}
    for index, (image, cell) in enumerate(zip(images, cells, strict=True)):
        files.setdefault(image.file, []).append((image, cell if latest[cell] == index else -1))
    return _Index("".join(roles), sizes, channels, files)


def _counted(values: Indices, role: str) -> Indices:
    """An axis may start anywhere, and go in any step. Stage positions keep their own numbers."""
    if role == "P" and values.min() >= 0:
        return values
    values = values - values.min()
    return np.asarray(values // (np.gcd.reduce(values) or 1))
