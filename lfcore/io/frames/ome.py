"""Where OME-XML says that a TIFF's pages belong. tifffile would open every linked file for it."""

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
from .stack import FrameStack, check_frame_count

_SECONDS = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}
_NANOMETRES = {"nm": 1.0, "µm": 1e3, "Å": 0.1, "m": 1e9}
_POSITION = re.compile(r"(?i)(?<![a-z])(?:position|pos|xy|scene)[ _#-]*(\d+)")
_File = tuple[str, str]  # Its UUID and its name


@dataclass
class _Image:
    """`runs` has, for each file, its (first page, first cell, count or 0)."""

    axes: str
    sizes: tuple[int, ...]
    channels: dict[int, Channel]
    interval_s: float | None
    label: tuple[str | None, ...]
    stage: tuple[str | None, ...]
    runs: dict[_File, list[tuple[int, int, int]]] = field(default_factory=dict)
    times_s: dict[int, float] = field(default_factory=dict)


class _Ome:
    """`elsewhere` is the file that describes this one, if it does not do so itself. `files` has
    the numbers of each file's images, and `called` the files by their UUIDs and by their names."""

    @header_values()
    def __init__(self, xml: str | bytes) -> None:
        root = ElementTree.fromstring(xml)
        self.uuid, link = root.get("UUID", ""), root.find("{*}BinaryOnly")
        self.elsewhere = None if link is None else link.get("MetadataFile")
        self.images = [
            _image(image, pixels)
            for image in root.iterfind("{*}Image")
            for pixels in image.iterfind("{*}Pixels")
        ]
        self.are_positions = _are_positions(self.images)
        self.is_more_than_time = self.are_positions or any(
            sum(size > 1 for size in image.sizes) > 1 or len(image.channels) > 1
            for image in self.images
        )
        self.files: dict[_File, list[int]] = {}
        self.called: dict[str, list[_File]] = {}
        for index, image in enumerate(self.images):
            for file in image.runs:
                self.files.setdefault(file, []).append(index)
        for uuid, name in self.files:
            for key in {uuid or name, name}:
                self.called.setdefault(key, []).append((uuid, name))
        self.names = tuple(Path(name).name for _, name in self.files if name)


# All files of a series may share one long description, in each of them or in one file.
_parse = lru_cache(maxsize=1)(_Ome)


@lru_cache(maxsize=1)
def _parse_file(path: Path, size: int, changed_ns: int) -> _Ome:
    if path.suffix.lower() in (".ome", ".xml"):
        return _Ome(path.read_bytes())
    with tifffile.TiffFile(path) as tiff:
        return _Ome(tiff.pages.first.description)


def as_ome_stack(tiff: tifffile.TiffFile, path: Path, pages: FrameStack) -> FrameStack | None:
    """None for any other TIFF, and where the XML does not fit pages that can only be time."""
    if not tiff.is_ome:
        return None
    try:
        uuid = (ome := _parse(tiff.pages.first.description)).uuid
        if ome.elsewhere:
            if not (master := path.parent / Path(ome.elsewhere).name).is_file():
                return replace(pages, doubt=f"{master.name}, which describes it, is missing")
            ome = _parse_file(master.absolute(), *size_and_time(master))
    except ElementTree.ParseError:
        return replace(pages, doubt="its OME description is damaged")
    images, files = ome.images, ome.files
    doubt = "its OME description has several axes, and does not fit it"
    unfitting = replace(pages, doubt=doubt) if ome.is_more_than_time else None
    own = ome.called.get(uuid) or ome.called.get("") or ome.called.get(path.name)
    own = own or (list(files) if len(files) == 1 else [])
    mine = sorted({index for file in own for index in files[file]})
    if not mine:
        return unfitting
    image, count = images[mine[0]], math.prod(images[mine[0]].sizes)
    if any(images[i].sizes != image.sizes for i in mine):
        return unfitting
    cells = np.full(len(tiff.pages), -1)
    for i in mine:
        for page, cell, run in (run for file in own for run in images[i].runs.get(file, ())):
            run = run or count - cell
            if not 0 <= cell < cell + run <= count:  # ImageJ leaves such XML when it crops.
                return unfitting
            run = min(run, max(len(cells) - page, 0))  # A run may have been stopped early.
            cells[page : page + run] = i * count + cell + np.arange(run)
    apart = ome.are_positions
    axes, sizes = ("P" if apart else "I") + image.axes, (len(images), *image.sizes)
    long = [axis for axis, size in zip(image.axes, image.sizes, strict=True) if size > 1]
    if not apart and long and (long[0] != "C" or not image.channels):
        at = image.axes.index(long[0])
        axes, sizes = image.axes[at:], (len(images) * image.sizes[at], *image.sizes[at + 1 :])

    def time_s(page: int) -> float | None:
        which, cell = divmod(int(cells[page]), count)
        own = images[which].times_s.get(cell)
        return pages.time_s(page) if own is None else own

    return replace(
        pages,
        axes=axes,
        sizes=sizes,
        cells=cells,
        channels=image.channels,
        time_s=time_s,
        interval_s=image.interval_s,
        link=tuple(islice(files, 2)) if len(files) > 1 else None,
        members=ome.names if len(files) > 1 else (),
    )


def _are_positions(images: list[_Image]) -> bool:
    """Several images are places on the stage if they say so, or if they were taken side by side.
    Else they follow each other in time. Images of one plane may note a stage that drifts."""
    if all(math.prod(image.sizes) == 1 for image in images):
        return len({image.label for image in images}) > 1
    spans = [(min(i.times_s.values()), max(i.times_s.values())) for i in images if i.times_s]
    overlap = any(begun < later < ended for (begun, ended), (later, _) in pairwise(spans))
    return overlap or len({(image.label, image.stage) for image in images}) > 1


def _image(element: ElementTree.Element, pixels: ElementTree.Element) -> _Image:
    told = pixels.findall("{*}Channel")
    samples = int(told[0].get("SamplesPerPixel", 1)) if told else 1
    axes = pixels.attrib["DimensionOrder"][:1:-1]
    sizes = [int(pixels.attrib[f"Size{axis}"]) // (samples if axis == "C" else 1) for axis in axes]
    check_frame_count(math.prod(sizes))
    channels = {
        i: Channel(one.get("Name", ""), _quantity(one, "EmissionWavelength", _NANOMETRES))
        for i, one in enumerate(told)
    }
    labels = element.findall("{*}StageLabel")
    marks = labels + pixels.findall("{*}Plane")[:1]
    image = _Image(
        axes,
        tuple(sizes),
        {i: channel for i, channel in channels.items() if channel != Channel()},
        _quantity(pixels, "TimeIncrement", _SECONDS),
        (*(label.get("Name") for label in labels), *_POSITION.findall(element.get("Name", ""))),
        tuple(mark.get(key) for mark in marks for key in ("X", "Y", "PositionX", "PositionY")),
    )

    def cell(of: ElementTree.Element, prefix: str) -> int:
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
    """In the first of the `units`."""
    value, unit = element.get(name), element.get(f"{name}Unit", next(iter(units)))
    return None if value is None or unit not in units else round(float(value) * units[unit], 9)
