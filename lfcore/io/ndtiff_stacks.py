"""Where the index of an NDTiff acquisition, from Pycro-Manager or Micro-Manager, puts images."""

import json
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from .damage import header_values
from .mm_stacks import elapsed_s, image_facts
from .stacks import Channel, Indices, Stack
from .tiff_pages import check_whole, open_tiff, page_shape, raw_reader

INDEX_NAME = "NDTiff.index"

# The number that follows the TIFF header from version 2 on, in each file of an acquisition.
_MARK = struct.pack("<I", 483729)
_ROLES = {"time": "T", "channel": "C", "z": "Z", "position": "P", "row": "P", "column": "P"}
_METADATA_TAG = "MicroManagerMetadata"


class _Image(NamedTuple):
    """An entry of the index. The metadata are JSON."""

    axes: Mapping[str, Any]
    file: str
    pixels_offset: int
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


def ndtiff_stack(tiff: tifffile.TiffFile, path: Path) -> Stack | None:
    """The images of one file, or None if neither the index nor the pages say where they belong."""
    run = _indexed(*_states([path.with_name(INDEX_NAME)]))
    # An image is written before its entry, so a run that was killed may have one page more.
    if (
        run is None
        or len(tiff.pages) > len(run.files.get(path.name, ())) + 1
        or path.name not in run.files
    ):
        check_whole(tiff)
        parts = sorted(path.parent.glob("*NDTiffStack*.tif"), key=lambda p: (len(p.name), p.name))
        run = _told_by_pages(*_states(parts if path in parts else [path]))
    if run is None or path.name not in run.files:
        return None
    own, file = run.files[path.name], tiff.filehandle

    def time_s(plane: int) -> float | None:
        image = own[plane][0]
        file.seek(image.metadata_offset)
        return elapsed_s(json.loads(file.read(image.metadata_bytes).rstrip(b"\0") or "{}"))

    return Stack(
        page_shape(tiff.pages.first),
        raw_reader(tiff.pages.first, lambda plane: own[plane][0].pixels_offset),
        run.axes,
        run.sizes,
        np.array([cell for _, cell in own]),
        run.channels,
        time_s,
        link=("NDTiff", next(iter(run.files))),
        members=tuple(run.files),
        sequels=tuple(run.files)[1:] if path.name == next(iter(run.files)) else (),
        all_members_existed=True,
    )


def _states(paths: list[Path]) -> list[tuple[Path, int, int]]:
    """The files that exist, each with its size and time, so that a cache sees them change."""
    stats = {path.absolute(): path.stat() for path in paths if path.is_file()}
    return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()]


@lru_cache(maxsize=1)
def _indexed(*states: tuple[Path, int, int]) -> _Index | None:
    entries = (entry for path, *_ in states for entry in tifffile.read_ndtiff_index(path))
    return _arranged([_Image(e[0], Path(e[1]).name, e[2], e[7], e[8]) for e in entries])


@lru_cache(maxsize=1)
def _told_by_pages(*states: tuple[Path, int, int]) -> _Index | None:
    images = [image for path, *_ in states for image in _pages_of(path)]
    return _arranged(images) if all(image.axes for image in images) else None


def _pages_of(path: Path) -> Iterator[_Image]:
    with open_tiff(path) as tiff:
        for index in range(len(tiff.pages)):
            page = tiff.pages[index].aspage()
            tag = page.tags.get(_METADATA_TAG)
            where = (tag.valueoffset, tag.count) if tag else (0, 0)
            yield _Image(image_facts(page).get("Axes", {}), path.name, page.dataoffsets[0], *where)


@header_values()
def _arranged(images: list[_Image]) -> _Index | None:
    if not images:
        return None
    names = sorted({name for image in images for name in image.axes}) or ["time"]
    axes, along, channels = "", [], {}
    for name in names:
        values = [image.axes.get(name) for image in images]
        are_numbers = all(isinstance(value, int) for value in values)
        # An axis of the user's own counts like time if it has numbers, and else tells places apart.
        axes += (role := _ROLES.get(name, "Q" if are_numbers else "P"))
        order = {value: index for index, value in enumerate(dict.fromkeys(values))}
        along.append(
            _counted(np.array(values), role) if are_numbers else np.array([*map(order.get, values)])
        )
        if role == "C":
            labels = dict(zip(along[-1].tolist(), values, strict=True))
            channels = {c: Channel("" if are_numbers else str(v or "")) for c, v in labels.items()}
    sizes = tuple(int(indices.max()) + 1 for indices in along)
    cells = np.ravel_multi_index(along, sizes).tolist()
    latest = {cell: index for index, cell in enumerate(cells)}  # An image may be taken again.
    files: dict[str, list[tuple[_Image, int]]] = {}
    for index, (image, cell) in enumerate(zip(images, cells, strict=True)):
        files.setdefault(image.file, []).append((image, cell if latest[cell] == index else -1))
    return _Index(axes, sizes, channels, files)


def _counted(values: Indices, role: str) -> Indices:
    """An axis may start anywhere, and go in any step. Stage positions keep their own numbers."""
    if role == "P" and values.min() >= 0:
        return values
    values = values - values.min()
    return np.asarray(values // (np.gcd.reduce(values) or 1))
