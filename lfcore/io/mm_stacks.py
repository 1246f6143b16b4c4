"""Where Micro-Manager's image stacks say that their pages belong."""

import glob
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from .damage import header_values
from .stacks import Channel, Indices, Stack
from .tiff_pages import check_whole, cut_short

# The axes in the order of the index's columns, as the summary and as each image name them.
_PLANNED = "Channels", "Slices", "Frames", "Positions"
_PLACE = "ChannelIndex", "SliceIndex", "FrameIndex", "PositionIndex"


def image_facts(page: tifffile.TiffPage) -> dict[str, Any]:
    """What Micro-Manager has noted about one image."""
    facts = page.tags.valueof("MicroManagerMetadata")
    return facts if isinstance(facts, dict) else {}


@header_values()
def elapsed_s(facts: Mapping[str, Any]) -> float | None:
    elapsed = facts.get("ElapsedTime-ms")
    return None if elapsed is None else round(float(elapsed) / 1000, 6)


def as_micromanager_stack(tiff: tifffile.TiffFile, path: Path, pages: Stack) -> Stack | None:
    """One file of an "image stack", whose index gives each page's place in the whole."""
    if not tiff.is_micromanager:
        return None
    keys = {"Summary", "IndexMap"} if _has_room_for_its_index(tiff.filehandle) else {"Summary"}
    told = tifffile.read_micromanager_metadata(tiff.filehandle, keys)
    if "IndexMap" in told and "Summary" in told:
        index = told["IndexMap"].astype(np.int64)
        index = index[index[:, 4] > 0]  # An acquisition that broke off leaves empty rows.
        if len(index) > len(tiff.pages):
            raise cut_short()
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
    tiff: tifffile.TiffFile, path: Path, pages: Stack, summary: Mapping[str, Any]
) -> Stack | None:
    """Where the index is lost, each image may still tell its own place."""
    check_whole(tiff)
    places = []
    for page in range(len(tiff.pages)):
        facts = image_facts(tiff.pages[page].aspage())
        places.append([facts.get(key, facts.get(key.removesuffix("Index"))) for key in _PLACE])
        if not all(isinstance(number, int) for number in places[-1]):
            break
    else:
        return _placed(path, pages, np.array(places), summary)
    if not tiff.is_ome and any(summary.get(key, 1) != 1 for key in ("Channels", "Positions")):
        return replace(pages, doubt="its index of channels and stage positions is lost")
    return None


@header_values()
def _placed(path: Path, pages: Stack, places: Indices, summary: Mapping[str, Any]) -> Stack:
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
