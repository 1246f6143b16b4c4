"""The files that a job makes from its journal: the volumes, their projections and a movie."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from lfcore.common.errors import check_choice
from lfcore.common.progress import Progress
from lfcore.io.atomic import split_ending
from lfcore.io.movies import write_movie
from lfcore.io.output_checks import check_output, check_path_length
from lfcore.io.volumes.metadata import SeriesShape, channel_colours, interval_s
from lfcore.io.volumes.volume import Floats, VolumeWriter, is_zarr_name, writer_type

from .journal import Journal

# The axis of a ZYX volume along which each projection looks.
_PROJECTION_AXES = {"xy": 0, "xz": 1, "yz": 2}
# About the room that a plane's directory and metadata take.
_OVERHEAD_BYTES_PER_PLANE = 400

# A movie plays in real time within these frames a second, and at the default without even times.
_MOVIE_RATES_HZ, _MOVIE_DEFAULT_RATE_HZ = (2, 60), 10
_MOVIE_LONGEST_SIDE_PX, _MOVIE_GAP_PX = 720, 4
# White is this percentile of the volumes' peaks, so that a few flashes do not darken the rest.
_MOVIE_WHITE_PERCENTILE = 99
# A gamma below 1 shows dim structure, and a grey above 0 sets the three views apart.
_MOVIE_GAMMA, _MOVIE_BACKGROUND_GREY = 0.7, 32


@dataclass(frozen=True)
class OutputFiles:
    """A job's outputs are its volumes at `path`, and the projections and the movie beside them."""

    path: Path
    dtype: str = "float32"
    projections: bool = False
    movie: bool = False

    def __post_init__(self) -> None:
        is_zarr_name(self.path)  # This refuses any ending but TIFF's and Zarr's.
        check_path_length(self.path)
        check_choice("type of value", self.dtype, ("float32", "uint16"))

    @property
    def beside(self) -> dict[str, Path]:
        """The paths of the files beside the volumes, under the keys xy, xz, yz and movie."""
        stem, ending = split_ending(self.path.name)
        views = _PROJECTION_AXES if self.projections else ()
        names = {view: f"{stem}.max-{view}{ending}" for view in views}
        names |= {"movie": f"{stem}.preview.mp4"} if self.movie else {}
        return {kind: self.path.with_name(name) for kind, name in names.items()}

    def nbytes(self, shape: SeriesShape) -> int:
        """Return about the size of the uncompressed files, for volumes of this TCZYX shape."""
        axes = _PROJECTION_AXES.values() if self.projections else ()
        voxel_bytes = np.dtype(self.dtype).itemsize
        return sum(
            math.prod(one[:3]) * (voxel_bytes * math.prod(one[3:]) + _OVERHEAD_BYTES_PER_PLANE)
            for one in (shape, *(_projected_shape(shape, axis) for axis in axes))
        )

    def bytes_at_work(self, shape: SeriesShape) -> int:
        """Return the most room that the job needs on the disk while it runs.

        The scale of uint16 is known only at the end, so until then the volumes are float32.
        """
        return self.nbytes(shape) + 4 * math.prod(shape) * (self.dtype != "float32")

    def check_writable(self, overwrite: bool, inputs: Iterable[object] = ()) -> None:
        """Raise InputError unless every one of the files may be written; see `check_output`."""
        for path in (self.path, *self.beside.values()):
            check_output(path, inputs, overwrite=overwrite, folder=path.suffix.lower() == ".zarr")


def write_outputs(
    journal: Journal, outputs: OutputFiles, folder: Path, watcher: Progress
) -> tuple[dict[Path, Path], float | None]:
    """Make a job's files in `folder`, in one pass over the volumes of its complete journal.

    Return a mapping from each file that was made to its final path, with the volumes last, and the
    light that one count of uint16 volumes stands for, or None for float32. Float32 volumes are not
    copied: the journal's own file becomes the output.
    """
    metadata, shape, scale = journal.state.to_metadata(), journal.state.shape, None
    metadata["job"]["beside"] = sorted(outputs.beside)
    paths = outputs.beside
    if outputs.dtype == "uint16":
        peak = max(record.peak for record in journal.state.volumes.values())
        metadata["scale"] = scale = peak / np.iinfo(np.uint16).max or 1.0
        paths["volumes"] = outputs.path
    made = {kind: folder / path.name for kind, path in paths.items()}
    descriptions = {
        kind: metadata if kind == "volumes" else _projection_metadata(metadata, kind)
        for kind in made
        if kind != "movie"
    }
    with ExitStack() as files:
        writers: dict[str, VolumeWriter] = {}
        for kind, own in descriptions.items():
            writer = writer_type(outputs.path)(made[kind], tuple(own["shape"]), outputs.dtype)
            writers[kind] = files.enter_context(closing(writer))

        def convert() -> Iterator[list[Floats]]:
            """Write each volume to the files, and yield its projections for the movie."""
            axes = _PROJECTION_AXES.values() if outputs.beside else ()
            for index in range(count := shape[0] * shape[1] if made else 0):
                watcher.report(1.0, f"Finishing, {index / count:.0%}")
                volume = journal.volumes.read(index)
                views = [volume.max(axis) for axis in axes]
                for kind, writer in writers.items():
                    data = volume if kind == "volumes" else views[_PROJECTION_AXES[kind]][None]
                    writer.write(index, data if scale is None else _to_uint16(data, scale))
                yield views

        if outputs.movie:
            step_s = interval_s(metadata) or 1 / _MOVIE_DEFAULT_RATE_HZ
            rate_hz = float(np.clip(1 / step_s, *_MOVIE_RATES_HZ))
            write_movie(made["movie"], _PreviewMovie(metadata).pictures(convert()), rate_hz)
        else:
            deque(convert(), maxlen=0)
        for kind, writer in writers.items():
            writer.finish(descriptions[kind])
    moves = {made[kind]: paths[kind] for kind in made}
    if "volumes" not in made:
        journal.volumes.finish(metadata)
        moves[journal.volumes_path] = outputs.path
    return moves, scale


def _to_uint16(data: Floats, scale: float) -> NDArray[np.uint16]:
    """Return data / scale, rounded. Nothing clips, as the scale is that of the largest voxel."""
    counts = np.fmax(data, 0)  # A missing frame's NaN becomes 0.
    counts /= np.float32(scale)
    return np.rint(counts, out=counts).astype(np.uint16)


def _projected_shape(shape: SeriesShape, axis: int) -> SeriesShape:
    height, width = (size for i, size in enumerate(shape[2:]) if i != axis)
    return shape[0], shape[1], 1, height, width


def _projection_metadata(metadata: Mapping[str, Any], view: str) -> dict[str, Any]:
    """Return a projection's metadata, in which its one plane is as thick as the volume."""
    axis, sizes_um = _PROJECTION_AXES[view], list(metadata["voxel_size_um"])
    thickness_um = sizes_um.pop(axis) * metadata["shape"][2 + axis]
    shape = _projected_shape(tuple(metadata["shape"]), axis)
    own = {"projection": view, "shape": list(shape), "voxel_size_um": [thickness_um, *sizes_um]}
    return {key: value for key, value in metadata.items() if key != "job"} | own


class _PreviewMovie:
    """A preview movie shows the view from above, with the side views beside and below it.

    Lengths are in true proportion, and each channel has one contrast for the whole series.
    """

    def __init__(self, metadata: Mapping[str, Any]) -> None:
        self._channels = channels = metadata["shape"][1]
        extents_um = np.multiply(metadata["shape"][2:], metadata["voxel_size_um"])
        extents_px = extents_um * _MOVIE_LONGEST_SIDE_PX / (extents_um[0] + extents_um[1:].max())
        self._sides_px = [max(2 * round(side / 2), 2) for side in extents_px]
        depth, height, width = self._sides_px
        self._size = width + _MOVIE_GAP_PX + depth, height + _MOVIE_GAP_PX + depth
        peaks = np.reshape([record["peak"] for record in metadata["volumes"]], (-1, channels))
        self._whites = np.maximum(np.percentile(peaks, _MOVIE_WHITE_PERCENTILE, axis=0), 1e-30)
        self._colours = [f"#{colour}" for colour in channel_colours(channels)]

    def pictures(self, projections: Iterator[list[Floats]]) -> Iterator[NDArray[np.uint8]]:
        """Yield a (height, width, 3) RGB picture for each time point.

        `projections` gives the xy, xz and yz views of each volume, with the channel fastest.
        """
        for time_point in zip(*[projections] * self._channels, strict=True):
            picture = Image.new("RGB", self._size)
            for views, white, colour in zip(time_point, self._whites, self._colours, strict=True):
                layer = Image.new("RGB", self._size)
                layer.paste(colour, mask=self._grey_panel(views, white))
                picture = ImageChops.add(picture, layer)
            yield np.asarray(picture)

    def _grey_panel(self, views: list[Floats], white: float) -> Image.Image:
        (depth, height, width), (xy, xz, yz) = self._sides_px, views
        panel = Image.new("L", self._size, _MOVIE_BACKGROUND_GREY)
        for view, size, corner in (
            (xy, (width, height), (0, 0)),
            (xz, (width, depth), (0, height + _MOVIE_GAP_PX)),
            (yz.T, (depth, height), (width + _MOVIE_GAP_PX, 0)),
        ):
            levels = 255 * np.minimum(np.fmax(view, 0) / white, 1) ** _MOVIE_GAMMA
            grey = Image.fromarray(levels.astype(np.uint8))
            panel.paste(grey.resize(size, Image.Resampling.BILINEAR), corner)
        return panel
