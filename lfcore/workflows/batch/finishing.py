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

from ...errors import check_choice
from ...io.atomic import check_name
from ...io.movies import write_movie
from ...io.result_facts import Shape, interval_s
from ...io.unfinished import Run
from ...io.volumes import Floats, Store, is_zarr_name, store_type
from ...progress import Progress
from .preview import Preview

# The axis of a ZYX volume along which each projection looks.
_VIEWS = {"xy": 0, "xz": 1, "yz": 2}
_BYTES_PER_PLANE = 400


@dataclass(frozen=True)
class Outputs:
    """The volumes' file, and those that go beside it."""

    path: Path
    dtype: str = "float32"
    projections: bool = False
    movie: bool = False

    def __post_init__(self) -> None:
        is_zarr_name(self.path)
        check_name(self.path)
        check_choice("type of value", self.dtype, ("float32", "uint16"))

    @property
    def beside(self) -> dict[str, Path]:
        stem, ending = re.split(r"(?i)((?:\.ome)?\.\w+)$", self.path.name)[:2]
        names = {view: f"{stem}.max-{view}{ending}" for view in _VIEWS if self.projections}
        names |= {"movie": f"{stem}.preview.mp4"} if self.movie else {}
        return {what: self.path.with_name(name) for what, name in names.items()}

    def nbytes(self, shape: Shape) -> int:
        """Of the finished files, before any compression."""
        shapes = [shape, *(_projected(shape, axis) for axis in _VIEWS.values() if self.projections)]
        size = np.dtype(self.dtype).itemsize
        return sum(math.prod(s[:3]) * (size * math.prod(s[3:]) + _BYTES_PER_PLANE) for s in shapes)

    def bytes_at_work(self, shape: Shape) -> int:
        """The scale of uint16 is known only at the end, so until then the volumes are float32."""
        return self.nbytes(shape) + 4 * math.prod(shape) * (self.dtype != "float32")


def finish(
    run: Run, outputs: Outputs, folder: Path, watcher: Progress
) -> tuple[dict[Path, Path], dict[str, Any]]:
    """Make the files in `folder`. Gives the name that each is to have, the volumes' last, and the
    volumes' facts."""
    facts = run.facts | {"job": run.facts["job"] | {"beside": sorted(outputs.beside)}}
    shape = tuple(facts["shape"])
    if outputs.dtype == "uint16":
        facts["scale"] = max(record["peak"] for record in facts["volumes"]) / 65535 or 1.0
    names = outputs.beside | ({"volumes": outputs.path} if "scale" in facts else {})
    made = {what: folder / path.name for what, path in names.items()}
    kinds = {view: _projection_facts(facts, view) for view in _VIEWS if view in made}
    kinds |= {"volumes": facts} if "volumes" in made else {}
    with ExitStack() as files:
        stores: dict[str, Store] = {}
        for what, own in kinds.items():
            store = store_type(outputs.path)(made[what], tuple(own["shape"]), outputs.dtype)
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
            write_movie(made["movie"], Preview(facts).pictures(convert()), float(per_second))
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


def _projected(shape: Shape, axis: int) -> Shape:
    height, width = (size for i, size in enumerate(shape[2:]) if i != axis)
    return shape[0], shape[1], 1, height, width


def _projection_facts(facts: Mapping[str, Any], view: str) -> dict[str, Any]:
    """Its one plane is as thick as all that it looks through."""
    axis, sizes = _VIEWS[view], list(facts["voxel_size_um"])
    thickness = sizes.pop(axis) * facts["shape"][2 + axis]
    shape = _projected(tuple(facts["shape"]), axis)
    own = {"projection": view, "shape": list(shape), "voxel_size_um": [thickness, *sizes]}
    return {key: value for key, value in facts.items() if key != "job"} | own
