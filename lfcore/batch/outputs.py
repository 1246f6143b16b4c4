"""From a run's float32 volumes to the files that were asked for, in one pass."""

import math
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from lfcore.common.errors import check_choice
from lfcore.common.progress import Progress
from lfcore.io.movies import write_movie
from lfcore.io.output_checks import check_path_length
from lfcore.io.volumes.metadata import SeriesShape, channel_colours, interval_s
from lfcore.io.volumes.volume import Floats, VolumeWriter, is_zarr_name, writer_type

from .journal import Run

# JOINED:
# The pictures of a preview movie: the view from above, with the side views beside and below it.


_LONGEST_SIDE, _GAP = 720, 4
_GAMMA = 0.7


class PreviewMovie:
    """Lengths are true, and each channel has one contrast for the whole series."""

    def __init__(self, facts: Mapping[str, Any]) -> None:
        self._channels = channels = facts["shape"][1]
        extents = np.multiply(facts["shape"][2:], facts["voxel_size_um"])
        pixels = extents * _LONGEST_SIDE / (extents[0] + extents[1:].max())
        self._sides = [max(2 * round(side / 2), 2) for side in pixels]
        depth, height, width = self._sides
        self._size = width + _GAP + depth, height + _GAP + depth
        peaks = np.reshape([record["peak"] for record in facts["volumes"]], (-1, channels))
        self._whites = np.maximum(np.percentile(peaks, 99, axis=0), 1e-30)
        self._colours = [f"#{colour}" for colour in channel_colours(channels)]

    def pictures(self, projections: Iterator[list[Floats]]) -> Iterator[NDArray[np.uint8]]:
        """From the xy, xz and yz projections of each volume, with C fastest."""
        for time_point in zip(*[projections] * self._channels, strict=True):
            picture = Image.new("RGB", self._size)
            for views, white, colour in zip(time_point, self._whites, self._colours, strict=True):
                layer = Image.new("RGB", self._size)
                layer.paste(colour, mask=self._panel(views, white))
                picture = ImageChops.add(picture, layer)
            yield np.asarray(picture)

    def _panel(self, views: list[Floats], white: float) -> Image.Image:
        (depth, height, width), (xy, xz, yz) = self._sides, views
        panel = Image.new("L", self._size, 32)
        for view, size, corner in (
            (xy, (width, height), (0, 0)),
            (xz, (width, depth), (0, height + _GAP)),
            (yz.T, (depth, height), (width + _GAP, 0)),
        ):
            levels = 255 * np.minimum(np.fmax(view, 0) / white, 1) ** _GAMMA
            grey = Image.fromarray(levels.astype(np.uint8))
            panel.paste(grey.resize(size, Image.Resampling.BILINEAR), corner)
        return panel


# The axis of a ZYX volume along which each projection looks.
_VIEWS = {"xy": 0, "xz": 1, "yz": 2}
_BYTES_PER_PLANE = 400


@dataclass(frozen=True)
class OutputFiles:
    """The volumes' file, and those that go beside it."""

    path: Path
    dtype: str = "float32"
    projections: bool = False
    movie: bool = False

    def __post_init__(self) -> None:
        is_zarr_name(self.path)
        check_path_length(self.path)
        check_choice("type of value", self.dtype, ("float32", "uint16"))

    @property
    def beside(self) -> dict[str, Path]:
        stem, ending = re.split(r"(?i)((?:\.ome)?\.\w+)$", self.path.name)[:2]
        names = {view: f"{stem}.max-{view}{ending}" for view in _VIEWS if self.projections}
        names |= {"movie": f"{stem}.preview.mp4"} if self.movie else {}
        return {what: self.path.with_name(name) for what, name in names.items()}

    def nbytes(self, shape: SeriesShape) -> int:
        """Of the finished files, before any compression."""
        shapes = [shape, *(_projected(shape, axis) for axis in _VIEWS.values() if self.projections)]
        size = np.dtype(self.dtype).itemsize
        return sum(math.prod(s[:3]) * (size * math.prod(s[3:]) + _BYTES_PER_PLANE) for s in shapes)

    def bytes_at_work(self, shape: SeriesShape) -> int:
        """The scale of uint16 is known only at the end, so until then the volumes are float32."""
        return self.nbytes(shape) + 4 * math.prod(shape) * (self.dtype != "float32")


def finish(
    run: Run, outputs: OutputFiles, folder: Path, watcher: Progress
) -> tuple[dict[Path, Path], dict[str, Any]]:
    """Make the files in `folder`. Gives the name that each is to have, the volumes' last, and the
    volumes' facts."""
    facts = run.metadata | {"job": run.metadata["job"] | {"beside": sorted(outputs.beside)}}
    shape = tuple(facts["shape"])
    if outputs.dtype == "uint16":
        facts["scale"] = max(record["peak"] for record in facts["volumes"]) / 65535 or 1.0
    names = outputs.beside | ({"volumes": outputs.path} if "scale" in facts else {})
    made = {what: folder / path.name for what, path in names.items()}
    kinds = {view: _projection_facts(facts, view) for view in _VIEWS if view in made}
    kinds |= {"volumes": facts} if "volumes" in made else {}
    with ExitStack() as files:
        stores: dict[str, VolumeWriter] = {}
        for what, own in kinds.items():
            store = writer_type(outputs.path)(made[what], tuple(own["shape"]), outputs.dtype)
            stores[what] = files.enter_context(closing(store))

        def convert() -> Iterator[list[Floats]]:
            for index in range(count := shape[0] * shape[1] if made else 0):
                watcher.report(1.0, f"Finishing, {index / count:.0%}")
                volume = run.read(index)
                views = [volume.max(axis) for axis in _VIEWS.values() if outputs.beside]
                for what, store in stores.items():
                    data = volume if what == "volumes" else views[_VIEWS[what]][None]
                    store.write(index, _scaled(data, facts.get("scale")))
                yield views

        if outputs.movie:
            per_second = np.clip(1 / (interval_s(facts) or 0.1), 2, 60)
            write_movie(made["movie"], PreviewMovie(facts).pictures(convert()), float(per_second))
        else:
            deque(convert(), maxlen=0)
        for what, store in stores.items():
            store.finish(kinds[what])
    moves = {made[what]: names[what] for what in made}
    if "volumes" not in made:
        run.store.finish(facts)
        moves[run.path] = outputs.path
    return moves, facts


def _scaled(data: Floats, scale: float | None) -> NDArray[Any]:
    """Volumes are never negative, and the scale is that of their largest value: nothing clips."""
    if scale is None:
        return data
    counts = np.fmax(data, 0)  # A missing frame's NaN becomes 0.
    counts /= np.float32(scale)
    return np.rint(counts, out=counts).astype(np.uint16)


def _projected(shape: SeriesShape, axis: int) -> SeriesShape:
    height, width = (size for i, size in enumerate(shape[2:]) if i != axis)
    return shape[0], shape[1], 1, height, width


def _projection_facts(facts: Mapping[str, Any], view: str) -> dict[str, Any]:
    """Its one plane is as thick as all that it looks through."""
    axis, sizes = _VIEWS[view], list(facts["voxel_size_um"])
    thickness = sizes.pop(axis) * facts["shape"][2 + axis]
    shape = _projected(tuple(facts["shape"]), axis)
    own = {"projection": view, "shape": list(shape), "voxel_size_um": [thickness, *sizes]}
    return {key: value for key, value in facts.items() if key != "job"} | own
