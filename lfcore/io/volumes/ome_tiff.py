"""Writing volumes to OME-TIFF, so that a job that was killed can resume with the same file.

The voxels are written first, each volume at a fixed offset. At the end, tifffile adds the header,
the pages' directories and the OME-XML around them. Until then the file is no TIFF at all.
"""

import io
import json
import math
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from ..damage import header_values
from .metadata import SeriesShape, interval_s, times_s

# The voxels start here, which leaves room for the header and the first page's directory.
_DATA_OFFSET = 4096
# Readers hold every <Plane> in memory. Past this many, only the first time point lists them all.
_MAX_LISTED_PLANES = 50_000
# More programs open a classic TIFF than a BigTIFF, but its offsets have 32 bits.
_CLASSIC_BYTES = 2**32
# An upper bound on the size of a page's directory in a classic TIFF.
_DIRECTORY_BYTES = 200


class TiffVolumes:
    """An OME-TIFF under construction, whose ZYX volumes are written and read back in any order.

    `shape` is TCZYX, and the volume of time point t and channel c has the index t·C + c. An
    existing file keeps its volumes. `data_offset` is the byte at which the voxels start. `finish`
    needs the default; another value serves to read the unfinished file of an earlier release.
    """

    def __init__(
        self, path: Path, shape: SeriesShape, dtype: str, data_offset: int = _DATA_OFFSET
    ) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype).newbyteorder("<")
        self._volume_bytes = math.prod(shape[2:]) * self._dtype.itemsize
        self._path, self._data_offset = path, data_offset
        path.touch()
        self._file = path.open("rb+")

    def write(self, index: int, *volumes: NDArray[Any]) -> None:
        """Write consecutive ZYX volumes from `index` on. They then survive a killed process."""
        self._file.seek(self._offset(index))
        self._file.writelines(np.ascontiguousarray(one, self._dtype).data for one in volumes)
        self._file.flush()

    def read(self, index: int) -> NDArray[Any]:
        """Return the ZYX volume at `index`, with zeros where nothing has been written."""
        volume = np.zeros(self._shape[2:], self._dtype)
        self._file.seek(self._offset(index))
        self._file.readinto(volume.data)
        return volume

    def finish(self, metadata: Mapping[str, Any]) -> None:
        """Make the file an OME-TIFF with this metadata. It may be interrupted and called again."""
        xml = _ome_xml(self._shape, self._dtype, metadata)
        pages, end = math.prod(self._shape[:3]), self._offset(math.prod(self._shape[:2]))
        is_big = end + len(xml) + _DIRECTORY_BYTES * pages >= _CLASSIC_BYTES
        # In pixels per centimetre, as fractions, for programs that know nothing of OME.
        y, x = ((10**9, round(size * 10**5)) for size in metadata["voxel_size_um"][1:])
        self._file.truncate(end)
        with (
            _ProtectedRangeFile(self._path, range(self._data_offset, end)) as file,
            tifffile.TiffWriter(file, bigtiff=is_big, byteorder="<", ome=False) as tiff,
        ):
            # Given no data, tifffile leaves a gap for the pixels, exactly where the voxels lie.
            gap = tiff.write(
                shape=(pages, *self._shape[3:]),
                dtype=self._dtype,
                align=_DATA_OFFSET,
                returnoffset=True,
                photometric="minisblack",
                resolution=(x, y),
                resolutionunit="centimeter",
                # tifffile cannot overwrite a description that is short enough to lie in its tag.
                description="To be replaced",
                software=False,
                metadata=None,
            )
            if gap is None or gap[0] != self._data_offset:
                raise RuntimeError(f"tifffile expects the voxels at {gap}")
            tiff.overwrite_description(xml)  # type: ignore[arg-type]  # As a str it must be ASCII.
        os.fsync(self._file.fileno())

    def close(self) -> None:
        """Close the file, finished or not."""
        self._file.close()

    def _offset(self, index: int) -> int:
        return self._data_offset + index * self._volume_bytes


class _ProtectedRangeFile(io.BufferedRandom):
    """An existing file that ignores any write which starts within the `protected` bytes.

    `TiffVolumes.finish` has tifffile write an image without data over the voxels that are already
    in the file. tifffile reserves the pixels' space by writing a zero to its last byte, which would
    damage the last voxel.
    """

    def __init__(self, path: Path, protected: range) -> None:
        super().__init__(io.FileIO(os.fspath(path), "r+"))
        self._protected = protected

    def write(self, data: Any, /) -> int:
        if self.tell() not in self._protected:
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


@header_values()
def parse_result_xml(description: str) -> dict[str, Any]:
    """Return the metadata in the OME-XML of one of Plenoscope's volume files.

    `shape` and `voxel_size_um` are taken from OME's own attributes, which every release wrote.
    """
    root = ElementTree.fromstring(description)
    pixels = root.findall("{*}Image/{*}Pixels")[0].attrib
    return {
        **json.loads(root.findtext("{*}Image/{*}Description", "")),
        "shape": [int(pixels[f"Size{axis}"]) for axis in "TCZYX"],
        "voxel_size_um": [float(pixels[f"PhysicalSize{axis}"]) for axis in "ZYX"],
    }


def _ome_xml(shape: SeriesShape, dtype: np.dtype[Any], metadata: Mapping[str, Any]) -> bytes:
    # `is_result_xml` knows Plenoscope's files by the first key.
    description = json.dumps({"z_min_um": metadata["z_min_um"], **metadata})
    voxel_size: dict[str, Any] = {}
    for axis, size_um in zip("ZYX", metadata["voxel_size_um"], strict=True):
        voxel_size |= {f"PhysicalSize{axis}": size_um, f"PhysicalSize{axis}Unit": "µm"}
    channels = [
        {
            "Name": "".join(filter(str.isprintable, channel["name"])) or None,
            "EmissionWavelength": channel["wavelength_nm"],
        }
        for channel in metadata["channels"]
    ]
    # With a random UUID, a resumed job would not give the bytes of an unbroken one.
    name = uuid.uuid5(uuid.NAMESPACE_OID, description)
    ome = tifffile.OmeXml(Creator="Plenoscope", UUID=str(name))
    ome.addimage(
        dtype,
        shape,
        (math.prod(shape[:3]), 1, 1, *shape[3:], 1),
        axes="TCZYX",
        Name=None,  # Viewers then show the file's name.
        Description=description,
        TimeIncrement=interval_s(metadata),
        Channel=channels,
        **voxel_size,
    )
    planes = "".join(_plane_elements(shape, metadata))
    return ome.tostring(declaration=True).replace("</Pixels>", f"{planes}</Pixels>").encode()


def _plane_elements(shape: SeriesShape, metadata: Mapping[str, Any]) -> Iterator[str]:
    """Yield the <Plane> elements, which give each plane's time and depth.

    Past `_MAX_LISTED_PLANES`, time points after the first list only each volume's first plane.
    tifffile cannot do that, as it lists either every plane or none.
    """
    z_min_um, z_step_um = metadata["z_min_um"], metadata["voxel_size_um"][0]
    depths_um = [round(z_min_um + z * z_step_um, 9) for z in range(shape[2])]
    lists_all = math.prod(shape[:3]) <= _MAX_LISTED_PLANES
    for index, time_s in enumerate(times_s(metadata)):
        t, c = divmod(index, shape[1])
        when = "" if time_s is None else f' DeltaT="{time_s}"'
        for z, depth in enumerate(depths_um if lists_all or not t else depths_um[:1]):
            where = "" if "projection" in metadata else f' PositionZ="{depth}" PositionZUnit="µm"'
            yield f'<Plane TheZ="{z}" TheT="{t}" TheC="{c}"{when}{where}/>'
