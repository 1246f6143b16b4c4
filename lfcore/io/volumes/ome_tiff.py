"""Volumes in OME-TIFF: all the voxels first, and the pages that point at them last.

Until it is finished the file is no TIFF at all, and a killed writer can go on with it. TIFF
libraries write a page's directory along with its pixels, and cannot take a file up again.
"""

import json
import math
import os
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from ..damage import header_values
from .metadata import SeriesShape, interval_s, times_s

_START = 16
_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
# Readers hold every <Plane> in memory. Past this many, only the first volume lists all of its.
_MOST_PLANES = 50_000
# More programs open a classic TIFF, but its offsets have 32 bits.
_CLASSIC_BYTES = 2**32


class TiffVolumes:
    """Reads and writes the ZYX volumes of a TCZYX shape, which are counted with C fastest."""

    def __init__(self, path: Path, shape: SeriesShape, dtype: str) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype).newbyteorder("<")
        self._bytes = math.prod(shape[2:]) * self._dtype.itemsize
        path.touch()
        self._file = path.open("rb+")

    def write(self, index: int, *volumes: NDArray[Any]) -> None:
        self._file.seek(_START + index * self._bytes)
        self._file.writelines(np.ascontiguousarray(one, self._dtype).data for one in volumes)
        self._file.flush()

    def read(self, index: int) -> NDArray[Any]:
        volume = np.zeros(self._shape[2:], self._dtype)
        self._file.seek(_START + index * self._bytes)
        self._file.readinto(volume.data)
        return volume

    def finish(self, facts: Mapping[str, Any]) -> None:
        """It may be broken off and called again."""
        text = _xml(self._shape, self._dtype, facts).encode() + b"\0\0"
        text = text[: len(text) // 2 * 2]
        pages, end = math.prod(self._shape[:3]), _START + math.prod(self._shape[:2]) * self._bytes
        big = end + len(text) + 200 * pages >= _CLASSIC_BYTES
        # In pixels per centimetre, for programs that know nothing of OME.
        steps = [(10**9, round(size * 10**5)) for size in facts["voxel_size_um"][:0:-1]]
        self._file.truncate(end)
        self._file.seek(end)
        self._file.write(struct.pack("<4I", *steps[0], *steps[1]) + text)
        first = self._file.tell()
        resolutions = [low | high << 32 for low, high in steps] if big else [end, end + 8]
        description = len(text.rstrip(b"\0")) + 1, end + 16
        self._file.writelines(self._directories(first, big, description, resolutions))
        self._file.seek(0)
        header = ("<HHHQ", 43, 8, 0) if big else ("<HI", 42)
        self._file.write(b"II" + struct.pack(*header, first))
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _directories(
        self, at: int, big: bool, description: tuple[int, int], resolutions: list[int]
    ) -> Iterator[bytes]:
        count, entry, link = (
            struct.Struct(form)
            for form in (("<Q", "<HHQQ", "<Q") if big else ("<H", "<HHII", "<I"))
        )
        text, short, long, ratio, offset = 2, 3, 4, 5, 16 if big else 4
        pages, (height, width) = math.prod(self._shape[:3]), self._shape[3:]
        size = height * width * self._dtype.itemsize
        before = entry.pack(256, long, 1, width) + entry.pack(257, long, 1, height)
        # The bits, no compression, and black is 0.
        for tag, value in ((258, 8 * self._dtype.itemsize), (259, 1), (262, 1)):
            before += entry.pack(tag, short, 1, value)
        after = b"".join(
            entry.pack(tag, kind, 1, value)
            for tag, kind, value in (
                (277, short, 1),
                (278, long, height),
                (279, offset, size),
                (282, ratio, resolutions[0]),
                (283, ratio, resolutions[1]),
                (296, short, 3),
                (339, short, 3 if self._dtype.kind == "f" else 1),
            )
        )
        for page in range(pages):
            own = b"" if page else entry.pack(270, text, *description)
            tags = before + own + entry.pack(273, offset, 1, _START + page * size) + after
            at += count.size + len(tags) + link.size
            yield count.pack(len(tags) // entry.size) + tags + link.pack(at * (page + 1 < pages))


@header_values()
def parse_result_xml(description: str) -> dict[str, Any]:
    """The facts of a result, with its `shape` and `voxel_size_um`."""
    root = ElementTree.fromstring(description)
    pixels = root.findall("{*}Image/{*}Pixels")[0].attrib
    return {
        **json.loads(root.findtext("{*}Image/{*}Description", "")),
        "shape": [int(pixels[f"Size{axis}"]) for axis in "TCZYX"],
        "voxel_size_um": [float(pixels[f"PhysicalSize{axis}"]) for axis in "ZYX"],
    }


def _xml(shape: SeriesShape, dtype: np.dtype[Any], facts: Mapping[str, Any]) -> str:
    def add(parent: ElementTree.Element, tag: str, **values: object) -> ElementTree.Element:
        known = {key: str(value) for key, value in values.items() if value is not None}
        return ElementTree.SubElement(parent, tag, known)

    root = ElementTree.Element("OME", xmlns=_NAMESPACE, Creator="Plenoscope")
    image = add(root, "Image", ID="Image:0")
    add(image, "Description").text = json.dumps({"z_min_um": facts["z_min_um"], **facts})
    sizes: dict[str, object] = {f"Size{axis}": n for axis, n in zip("TCZYX", shape, strict=True)}
    for axis, size in zip("ZYX", facts["voxel_size_um"], strict=True):
        sizes |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": "µm"}
    sizes |= {"Type": "float" if dtype.kind == "f" else "uint16", "BigEndian": "false"}
    sizes |= {"DimensionOrder": "XYZCT", "TimeIncrement": interval_s(facts)}
    pixels = add(image, "Pixels", ID="Pixels:0", **sizes)
    for index, channel in enumerate(facts["channels"]):
        name = "".join(filter(str.isprintable, channel["name"])) or None
        told = {"Name": name, "EmissionWavelength": channel["wavelength_nm"]}
        add(pixels, "Channel", ID=f"Channel:0:{index}", SamplesPerPixel=1, **told)
    add(pixels, "TiffData", IFD=0, PlaneCount=math.prod(shape[:3]))
    opening = ElementTree.tostring(root, "unicode").removesuffix("</Pixels></Image></OME>")
    planes = "".join(_planes(shape, facts))
    return f'<?xml version="1.0" encoding="UTF-8"?>{opening}{planes}</Pixels></Image></OME>'


def _planes(shape: SeriesShape, facts: Mapping[str, Any]) -> Iterator[str]:
    depths = [round(facts["z_min_um"] + z * facts["voxel_size_um"][0], 9) for z in range(shape[2])]
    every = math.prod(shape[:3]) <= _MOST_PLANES
    for index, time_s in enumerate(times_s(facts)):
        t, c = divmod(index, shape[1])
        when = "" if time_s is None else f' DeltaT="{time_s}"'
        for z, depth in enumerate(depths if every or not t else depths[:1]):
            where = "" if "projection" in facts else f' PositionZ="{depth}" PositionZUnit="µm"'
            yield f'<Plane TheZ="{z}" TheT="{t}" TheC="{c}"{when}{where}/>'
