"""Giving a TIFF's pages their axes, channels and times from its OME-XML.

tifffile can do this too, but it opens every linked file to do so.
"""

import math
import re
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice, pairwise
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile

from ..damage import header_values
from ..folders import size_and_time
from ..images import Channel
from .stack import FileLinks, FrameStack, check_frame_count

# OME's units of time in seconds, and of wavelength in nm. The first of each is its default.
_SECONDS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}
_NANOMETRES = {"nm": 1.0, "µm": 1e3, "Å": 0.1, "m": 1e9}
# An image whose name holds this is a stage position.
_POSITION = re.compile(r"(?i)(?<![a-z])(?:position|pos|xy|scene)[ _#-]*(\d+)")

# The XML refers to a file by its UUID and its name, either of which may be empty.
_File = tuple[str, str]


@dataclass(frozen=True)
class _OmeImage:
    """An Image element of the XML is a grid of planes, with `axes` T, C and Z in some order."""

    axes: str
    sizes: tuple[int, ...]
    channels: dict[int, Channel]
    interval_s: float | None
    # The names and the coordinates of its stage position, which are only compared.
    label: tuple[str | None, ...]
    stage: tuple[str | None, ...]
    # Each file's runs of pages, as (first page, first cell, count). A count of 0 means the rest.
    runs: dict[_File, list[tuple[int, int, int]]] = field(default_factory=dict)
    # The planes' times, by their cell.
    times_s: dict[int, float] = field(default_factory=dict)


class _OmeDescription:
    """An OME description is a parsed OME-XML document, which may describe many files."""

    @header_values()
    def __init__(self, xml: str | bytes) -> None:
        root = ElementTree.fromstring(xml)
        self.uuid, link = root.get("UUID", ""), root.find("{*}BinaryOnly")
        # The name of the file that describes this one, if it does not do so itself.
        self.metadata_file = None if link is None else link.get("MetadataFile")
        self.images = [
            _parse_image(image, pixels)
            for image in root.iterfind("{*}Image")
            for pixels in image.iterfind("{*}Pixels")
        ]
        self.are_positions = _are_positions(self.images)
        self.is_more_than_time = self.are_positions or any(
            sum(size > 1 for size in image.sizes) > 1 or len(image.channels) > 1
            for image in self.images
        )
        # The indices of each file's images, and the files by their UUIDs and by their names.
        self.files: dict[_File, list[int]] = {}
        self.files_by_id: dict[str, list[_File]] = {}
        for index, image in enumerate(self.images):
            for file in image.runs:
                self.files.setdefault(file, []).append(index)
        for uuid, name in self.files:
            for key in {uuid or name, name}:
                self.files_by_id.setdefault(key, []).append((uuid, name))
        self.file_names = tuple(Path(name).name for _, name in self.files if name)


# All the files of a series may share one long description, so the latest one is cached.
_parse = lru_cache(maxsize=1)(_OmeDescription)


@lru_cache(maxsize=1)
def _parse_file(path: Path, size: int, changed_ns: int) -> _OmeDescription:
    """Parse the OME-XML that another file refers to, in a companion file or in a master TIFF.

    `size` and `changed_ns` serve only as the cache's key.
    """
    if path.suffix.lower() in (".ome", ".xml"):
        return _OmeDescription(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        return _OmeDescription(tiff.pages.first.description)


def as_ome_stack(tiff: tifffile.TiffFile, path: Path, pages: FrameStack) -> FrameStack | None:
    """Give the `pages` of an OME-TIFF the axes, channels, times and links that its XML describes.

    Return None for any other TIFF. If the XML does not fit the pages, return None where they can
    only be time points, and otherwise mark them as ambiguous.
    """
    if not tiff.is_ome:
        return None
    try:
        uuid = (ome := _parse(tiff.pages.first.description)).uuid
        if ome.metadata_file:
            if not (master := path.parent / Path(ome.metadata_file).name).is_file():
                return replace(pages, ambiguity=f"{master.name}, which describes it, is missing")
            ome = _parse_file(master.absolute(), *size_and_time(master))
    except ElementTree.ParseError:
        return replace(pages, ambiguity="its OME description is damaged")
    images, files = ome.images, ome.files
    ambiguity = "its OME description has several axes, and does not fit it"
    mismatch = replace(pages, ambiguity=ambiguity) if ome.is_more_than_time else None
    # The XML's entries for this file. A lone entry counts even if the file has been renamed.
    own = ome.files_by_id.get(uuid) or ome.files_by_id.get("") or ome.files_by_id.get(path.name)
    own = own or (list(files) if len(files) == 1 else [])
    own_images = sorted({index for file in own for index in files[file]})
    if not own_images:
        return mismatch
    image, count = images[own_images[0]], math.prod(images[own_images[0]].sizes)
    if any(images[i].sizes != image.sizes for i in own_images):
        return mismatch
    cells = np.full(len(tiff.pages), -1)
    for i in own_images:
        for page, cell, run in (run for file in own for run in images[i].runs.get(file, ())):
            run = run or count - cell
            if not 0 <= cell < cell + run <= count:  # ImageJ leaves such XML when it crops.
                return mismatch
            run = min(run, max(len(cells) - page, 0))  # A run may have been stopped early.
            cells[page : page + run] = i * count + cell + np.arange(run)
    # Several images make one more axis. Unless they are positions, it continues their first one.
    are_positions = ome.are_positions
    axes, sizes = ("P" if are_positions else "I") + image.axes, (len(images), *image.sizes)
    long_axes = [axis for axis, size in zip(image.axes, image.sizes, strict=True) if size > 1]
    if not are_positions and long_axes and (long_axes[0] != "C" or not image.channels):
        at = image.axes.index(long_axes[0])
        axes, sizes = image.axes[at:], (len(images) * image.sizes[at], *image.sizes[at + 1 :])

    def time_s(page: int) -> float | None:
        which, cell = divmod(int(cells[page]), count)
        stored_s = images[which].times_s.get(cell)
        return pages.plane_time_s(page) if stored_s is None else stored_s

    return replace(
        pages,
        axes=axes,
        sizes=sizes,
        cells=cells,
        channels=image.channels,
        plane_time_s=time_s,
        interval_s=image.interval_s,
        links=FileLinks(tuple(islice(files, 2)), ome.file_names) if len(files) > 1 else None,
    )


def _are_positions(images: list[_OmeImage]) -> bool:
    """Return whether the OME images are stage positions, and do not follow each other in time.

    They are positions if their labels or stage coordinates differ, or if their times overlap. For
    images of one plane only the labels count, as the coordinates may be those of a drifting stage.
    """
    if all(math.prod(image.sizes) == 1 for image in images):
        return len({image.label for image in images}) > 1
    spans = [(min(i.times_s.values()), max(i.times_s.values())) for i in images if i.times_s]
    overlap = any(begun < later < ended for (begun, ended), (later, _) in pairwise(spans))
    return overlap or len({(image.label, image.stage) for image in images}) > 1


def _parse_image(element: ElementTree.Element, pixels: ElementTree.Element) -> _OmeImage:
    channel_elements = pixels.findall("{*}Channel")
    samples = int(channel_elements[0].get("SamplesPerPixel", 1)) if channel_elements else 1
    axes = pixels.attrib["DimensionOrder"][:1:-1]
    sizes = [int(pixels.attrib[f"Size{axis}"]) // (samples if axis == "C" else 1) for axis in axes]
    check_frame_count(math.prod(sizes))
    channels = {
        i: Channel(one.get("Name", ""), _quantity(one, "EmissionWavelength", _NANOMETRES))
        for i, one in enumerate(channel_elements)
    }
    labels = element.findall("{*}StageLabel")
    marks = labels + pixels.findall("{*}Plane")[:1]
    image = _OmeImage(
        axes,
        tuple(sizes),
        {i: channel for i, channel in channels.items() if channel != Channel()},
        _quantity(pixels, "TimeIncrement", _SECONDS),
        (*(label.get("Name") for label in labels), *_POSITION.findall(element.get("Name", ""))),
        tuple(mark.get(key) for mark in marks for key in ("X", "Y", "PositionX", "PositionY")),
    )

    def cell(of: ElementTree.Element, prefix: str) -> int:
        """Return the flat index that attributes such as FirstT or TheT give, by their `prefix`."""
        first, second, third = (int(of.get(prefix + axis, 0)) for axis in axes)
        return (first * sizes[1] + second) * sizes[2] + third

    for data in pixels.iterfind("{*}TiffData"):
        link = data.find("{*}UUID")
        file = ("", "") if link is None else (link.text or "", link.get("FileName", ""))
        run = data.get("PlaneCount", data.get("NumPlanes", "1" if "IFD" in data.attrib else "0"))
        entry = int(data.get("IFD", 0)), cell(data, "First"), int(run)
        image.runs.setdefault(file, []).append(entry)
    for plane in pixels.iterfind("{*}Plane"):
        if (time_s := _quantity(plane, "DeltaT", _SECONDS)) is not None:
            image.times_s[cell(plane, "The")] = time_s
    return image


def _quantity(element: ElementTree.Element, name: str, units: dict[str, float]) -> float | None:
    """Return the attribute `name`, converted to the first of the `units`.

    Return None if it is absent, or its unit is not among them.
    """
    value, unit = element.get(name), element.get(f"{name}Unit", next(iter(units)))
    return None if value is None or unit not in units else round(float(value) * units[unit], 9)
