"""Writing volumes to OME-Zarr 0.5, so that a job that was killed can resume with the same store.

The group's metadata are written last, so no reader takes an unfinished store for an image.
"""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..atomic import retry_while_locked
from .metadata import SeriesShape, channel_colours, interval_s, median_interval_s

# A larger volume is split along z into chunks of about this size.
_CHUNK_BYTES = 2**24


class ZarrVolumes:
    """An OME-Zarr under construction, whose ZYX volumes are written and read back in any order.

    `shape` is TCZYX, and the volume of time point t and channel c has the index t·C + c. The stored
    array leaves out T and C where they are 1. An existing store keeps its volumes.
    """

    def __init__(self, path: Path, shape: SeriesShape, dtype: str) -> None:
        import zarr
        from zarr.codecs import BloscCodec

        self._path, self._shape = path, shape
        self._axes = "t" * (shape[0] > 1) + "c" * (shape[1] > 1) + "zyx"
        self._outer_shape = tuple(size for size in shape[:2] if size > 1)
        pieces = math.ceil(np.dtype(dtype).itemsize * math.prod(shape[2:]) / _CHUNK_BYTES)
        if not (path / "0" / "zarr.json").exists():
            floats = dtype == "float32"
            create = partial(
                zarr.create_array,
                path / "0",
                shape=self._outer_shape + shape[2:],
                chunks=(*(1 for _ in self._outer_shape), math.ceil(shape[2] / pieces), *shape[3:]),
                dtype=dtype,
                # So a chunk that is lost in copying does not read as darkness.
                fill_value=math.nan if floats else 0,
                # Noisy floats hardly shrink, and the attempt takes longer than writing them.
                compressors=None if floats else BloscCodec(cname="lz4", shuffle="shuffle"),
                dimension_names=list(self._axes),
            )
            # zarr renames each new file, which a virus scanner may have open.
            retry_while_locked(create)
        array = zarr.open_array(path / "0", mode="r+")
        self._array = array.with_config({"write_empty_chunks": True})

    def write(self, index: int, *volumes: NDArray[Any]) -> None:
        """Write consecutive ZYX volumes from `index` on. They then survive a killed process."""
        for at, volume in enumerate(volumes, index):
            if self._array.compressors:
                retry_while_locked(partial(self._array.__setitem__, self._place(at), volume))
            else:
                self._write_raw_chunks(self._place(at), volume)

    def read(self, index: int) -> NDArray[Any]:
        """Return the ZYX volume at `index`. What was never written is NaN, or 0 in uint16."""
        return np.asarray(self._array[self._place(index)])

    def finish(self, metadata: Mapping[str, Any]) -> None:
        """Make the store an image with this metadata. It may be interrupted and called again."""
        import zarr

        for torn in self._path.rglob("*.partial"):  # Chunks that a killed writer had begun.
            torn.unlink()
        attributes = {"ome": self._ome_attributes(metadata), "plenoscope": dict(metadata)}
        group = partial(zarr.open_group, self._path, mode="a", zarr_format=3)
        retry_while_locked(lambda: group().update_attributes(attributes))

    def close(self) -> None:
        """Do nothing, as a store keeps no file open."""

    def _write_raw_chunks(self, place: tuple[int, ...], volume: NDArray[Any]) -> None:
        """Write a float32 volume's uncompressed chunk files, at the T and C indices `place`.

        zarr would write the same bytes, but takes 2 to 4 times the CPU time. Even with one call for
        a whole batch, that makes a job with the method `refocus` about 6% slower.
        """
        depth = self._array.chunks[-3]
        for piece, top in enumerate(range(0, len(volume), depth)):
            values = np.ascontiguousarray(volume[top : top + depth], "<f4")
            key = self._array.metadata.encode_chunk_key((*place, piece, 0, 0))
            (path := self._path / "0" / key).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                file.write(values.data)
                file.write(
                    np.full((depth - len(values), *volume.shape[1:]), np.nan, "<f4").tobytes()
                )

    def _place(self, index: int) -> tuple[int, ...]:
        """Return a volume's T and C indices in the stored array, which lacks axes of length 1."""
        return tuple(map(int, np.unravel_index(index, self._outer_shape)))

    def _ome_attributes(self, metadata: Mapping[str, Any]) -> dict[str, Any]:
        # OME-Zarr can state only one step in time, however uneven the pace.
        interval = interval_s(metadata) or median_interval_s(metadata)
        kinds = {axis: {"type": "space", "unit": "micrometer"} for axis in "zyx"}
        kinds["t"] = {"type": "time"} | ({"unit": "second"} if interval else {})
        kinds["c"] = {"type": "channel"}
        steps = dict(zip("tczyx", (interval or 1.0, 1.0, *metadata["voxel_size_um"]), strict=True))
        origin = [metadata["z_min_um"] if axis == "z" else 0.0 for axis in self._axes]
        transformations = [
            {"type": "scale", "scale": [steps[axis] for axis in self._axes]},
            {"type": "translation", "translation": origin},
        ]
        image = {
            "name": "volumes",
            "axes": [{"name": axis, **kinds[axis]} for axis in self._axes],
            "datasets": [{"path": "0", "coordinateTransformations": transformations}],
        }
        channels = []
        for index, channel in enumerate(metadata["channels"]):
            peaks = (one["peak"] for one in metadata.get("volumes", [])[index :: self._shape[1]])
            top = max(peaks, default=0) / metadata.get("scale", 1) or 1.0
            channels.append(
                {
                    "label": channel["name"] or f"Channel {index}",
                    "color": channel_colours(self._shape[1])[index],
                    "window": {"min": 0.0, "max": top, "start": 0.0, "end": top},
                    "active": True,
                }
            )
        # Viewers take their contrast from these, so they are left out where it is not known.
        display = {"omero": {"channels": channels}} if "volumes" in metadata else {}
        return {"version": "0.5", "multiscales": [image], **display}
