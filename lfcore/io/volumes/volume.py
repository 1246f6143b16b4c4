"""Volumes in memory with their voxel size, and writing and reading them as whole files."""

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from ..atomic import atomic_write
from ..damage import header_values, reading
from ..images import Channel
from ..output_checks import check_output
from ..tiff_pages import (
    check_all_pages_present,
    has_lost_its_description,
    missing_pages_error,
    open_tiff,
    page_shape,
)
from .metadata import VERSION, SeriesShape
from .ome_tiff import TiffVolumes
from .ome_zarr import ZarrVolumes

Floats = NDArray[np.float32]
VolumeWriter = TiffVolumes | ZarrVolumes

TIFF_SUFFIXES = ".tif", ".tiff"
MAX_VOXELS = 1_000_000_000

# The length of each unit that OME and ImageJ files may name.
_UNITS_UM = {"µm": 1.0, "um": 1.0, "micron": 1.0, "\\u00B5m": 1.0, "nm": 1e-3, "mm": 1e3}


@dataclass(frozen=True)
class VolumeInfo:
    """A volume's place in the sample, and how it was made.

    `voxel_size_um` is (z, y, x), and `z_min_um` is the depth of the first plane. `provenance` holds
    the method and its settings as JSON values.
    """

    voxel_size_um: tuple[float, float, float]
    z_min_um: float
    provenance: Mapping[str, Any] = field(default_factory=dict)
    channels: tuple[Channel, ...] = ()


@dataclass(frozen=True)
class Volume:
    """A volume holds float32 voxels: ZYX, TZYX for a series, or TCZYX for several channels."""

    data: Floats
    info: VolumeInfo

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write OME-TIFF, or OME-Zarr if the name ends in .zarr."""
        folder = is_zarr_name(Path(path))
        check_output(Path(path), (), overwrite=overwrite, folder=folder, finished=True)
        volumes = self.data.reshape(-1, *self.data.shape[-3:])
        write_volumes(Path(path), volumes, self.data.shape, self.info)


def check_volume_size(shape: tuple[int, ...], hint: str = "") -> None:
    """Raise InputError if `shape` has too many voxels. `hint` is added to the message."""
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"a volume of {shape} is past the limit of {MAX_VOXELS:,} voxels{hint}")


def check_tiff_name(path: Path) -> None:
    """Raise InputError unless an output's name ends in .tif or .tiff."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        raise InputError(f"{path}: the output is a TIFF, so its name must end in .tif or .tiff")


def is_zarr_name(path: Path) -> bool:
    """Return whether an output's name asks for OME-Zarr and not for OME-TIFF.

    A name that asks for neither is an InputError.
    """
    if path.suffix.lower() not in (*TIFF_SUFFIXES, ".zarr"):
        raise InputError(f"{path}: the output's name must end in .tif, .tiff or .zarr")
    return path.suffix.lower() == ".zarr"


def writer_type(path: Path) -> type[VolumeWriter]:
    """Return the class that writes volumes in the format which this name asks for."""
    return ZarrVolumes if is_zarr_name(path) else TiffVolumes


def file_metadata(shape: SeriesShape, info: VolumeInfo) -> dict[str, Any]:
    """Return the metadata that every volume file has, for volumes of this TCZYX shape."""
    return {
        **info.provenance,
        "version": VERSION,
        "shape": list(shape),
        "voxel_size_um": list(info.voxel_size_um),
        "z_min_um": info.z_min_um,
        "channels": [asdict(channel) for channel in info.channels or [Channel()] * shape[1]],
    }


def write_volumes(
    path: Path, volumes: Iterable[Floats], shape: tuple[int, ...], info: VolumeInfo
) -> None:
    """Write ZYX volumes, as they come, to one file of this ZYX, TZYX or TCZYX shape."""
    frames, channels, *_ = *shape[:-3], 1, 1
    tczyx = frames, channels, shape[-3], shape[-2], shape[-1]
    with (
        atomic_write(path, folder=is_zarr_name(path)) as partial,
        closing(writer_type(path)(partial, tczyx, "float32")) as writer,
    ):
        for index, volume in enumerate(volumes):
            writer.write(index, volume)
        writer.finish(file_metadata(tczyx, info))


def write_frame(path: Path, frame: NDArray[Any]) -> None:
    """Write a YX frame as a plain TIFF, atomically."""
    check_tiff_name(path)
    with atomic_write(path) as partial:
        tifffile.imwrite(partial, frame)


def read_volume(path: Path) -> tuple[Floats, tuple[float, float, float] | None]:
    """Read a ZYX stack from any program's TIFF, as float32.

    Also return its (z, y, x) voxel size in µm, or None unless OME or ImageJ metadata give it.
    """
    with reading(path), open_tiff(path) as tiff:
        if not tiff.pages:
            raise InputError("holds no image")
        check_all_pages_present(tiff)
        page_shape(tiff.pages.first)
        series = tiff.series[0]
        stated_size = (tiff.imagej_metadata or {}).get("images", 1) * series.keyframe.size
        if has_lost_its_description(tiff) or series.size < stated_size or None in series.pages:
            raise missing_pages_error()
        check_volume_size(series.shape)
        if series.ndim > 3 or series.axes.endswith("S"):
            raise InputError(f"has the axes {series.axes}, but must be one grey ZYX stack")
        data = series.asarray().astype(np.float32, copy=False)
        return data.reshape(-1, *data.shape[-2:]), stated_voxel_size_um(tiff)


@header_values()
def stated_voxel_size_um(tiff: tifffile.TiffFile) -> tuple[float, float, float] | None:
    """Return the (z, y, x) voxel size in OME or ImageJ metadata, or None if they lack any."""
    sizes = [0.0] * 3
    if tiff.ome_metadata:
        pixels = next(ElementTree.fromstring(tiff.ome_metadata).iterfind(".//{*}Pixels"))
        sizes = [
            float(pixels.get(f"PhysicalSize{axis}", 0))
            * _UNITS_UM.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 0)
            for axis in "ZYX"
        ]
    elif imagej := tiff.imagej_metadata:
        unit = _UNITS_UM.get(imagej.get("unit", ""), 0)
        x, y = tiff.pages.first.resolution
        sizes = [imagej.get("spacing", 1) * unit, unit / y, unit / x]
    return (sizes[0], sizes[1], sizes[2]) if min(sizes) > 0 else None
