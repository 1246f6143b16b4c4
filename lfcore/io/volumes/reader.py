"""Reading Plenoscope's own volume files, one volume at a time. It needs no torch."""

import threading
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import tifffile

from lfcore.common.errors import InputError, check_version

from ..damage import header_values, reading
from ..folders import is_zarr
from ..frames.own_results import is_result_xml, zarr_result_metadata
from ..images import Channel
from ..tiff_pages import is_tiff, read_page
from .metadata import STRUCTURE_KEYS, VERSION
from .ome_tiff import parse_result_xml
from .volume import Floats, Volume, VolumeInfo, check_volume_size


class VolumeFile:
    """An open OME-TIFF or OME-Zarr of Plenoscope's volumes, as a sequence of time points.

    `shape` is one volume's, ZYX. `channels` is the number of channels, and `channel` selects the
    one that indexing and the methods with a time point `t` refer to. Any thread may read.
    """

    @header_values()
    def __init__(
        self, path: Path, metadata: dict[str, Any], tiff: tifffile.TiffFile | None
    ) -> None:
        check_version(metadata.get("version", VERSION), VERSION)
        self.path, self.metadata, self.channel = path, metadata, 0
        self._frames: int = metadata["shape"][0]
        self.channels: int = metadata["shape"][1]
        self.shape: tuple[int, ...] = tuple(metadata["shape"][2:])
        check_volume_size(self.shape)
        provenance = {key: value for key, value in metadata.items() if key not in STRUCTURE_KEYS}
        self._info = VolumeInfo(tuple(metadata["voxel_size_um"]), metadata["z_min_um"], provenance)
        self._channels = tuple(Channel(**one) for one in metadata.get("channels", ()))
        self.channel_names = tuple(one.name for one in self._channels)
        self._tiff, self._lock = tiff, threading.Lock()
        if tiff is None:
            import zarr

            self._array = zarr.open_array(path / "0", mode="r")

    def __len__(self) -> int:
        return self._frames

    def __getitem__(self, t: int) -> Volume:
        """Return time point `t` in the camera's counts, or zeros if its frame was missing."""
        index = self._index(t)
        data = np.zeros(self.shape, np.float32) if self.missing(t) else self.read(index)
        return Volume(data, replace(self._info, channels=self._channels[self.channel :][:1]))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def time_s(self, t: int) -> float | None:
        """Return the time of time point `t`, or None if it is not known."""
        return self._record(t).get("time_s")

    def verdict(self, t: int) -> dict[str, Any] | None:
        """Return the verdict on time point `t`, as JSON values, or None if none is stored.

        A verdict is the result of the quality check that was made when it was reconstructed.
        """
        saved = self.metadata.get("icd", ())  # By `Volume.save`, which keeps no records.
        if len(saved) == len(self) * self.channels:
            return dict(saved[self._index(t)])
        return self._record(t).get("icd")

    def missing(self, t: int) -> bool:
        """Return whether the frame of time point `t` could not be read, so it has no volume."""
        return bool(self._record(t).get("missing"))

    def read(self, index: int) -> Floats:
        """Return the ZYX volume with the index t·C + c as float32, in the camera's counts."""
        with self._lock, reading(self.path):
            if self._tiff is None:
                place = map(int, np.unravel_index(index, self._array.shape[:-3]))
                data = np.asarray(self._array[tuple(place)], np.float32)
            else:
                data = np.empty(self.shape, np.float32)
                for z, plane in enumerate(data, index * len(data)):
                    if (pixels := read_page(self._tiff.pages, z)).shape != plane.shape:
                        raise InputError(f"is damaged: its page {z + 1} has another size")
                    plane[...] = pixels
        if "scale" in self.metadata:
            data *= np.float32(self.metadata["scale"])
        return data

    def close(self) -> None:
        """Close the file, once any read in another thread has ended."""
        if self._tiff is not None:
            with self._lock:
                self._tiff.close()

    def _index(self, t: int) -> int:
        return range(len(self))[t] * self.channels + range(self.channels)[self.channel]

    def _record(self, t: int) -> dict[str, Any]:
        """Return the entry of time point `t` and the current channel in `metadata["volumes"]`."""
        index = self._index(t)
        return dict(self.metadata["volumes"][index]) if "volumes" in self.metadata else {}


def open_result(path: Path) -> VolumeFile | None:
    """Open a file of Plenoscope's volumes, or return None for any other file or folder."""
    with reading(path), ExitStack() as files:
        if path.is_dir():
            metadata = zarr_result_metadata(path) if is_zarr(path) else None
            return None if metadata is None else VolumeFile(path, metadata, None)
        if not is_tiff(path):
            return None
        tiff = files.enter_context(tifffile.TiffFile(path))
        if not tiff.pages or not is_result_xml(description := tiff.pages.first.description):
            return None
        result = VolumeFile(path, parse_result_xml(description), tiff)
        files.pop_all()
        return result
