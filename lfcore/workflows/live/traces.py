"""The light in boxes of the volume over time, as ΔF/F."""

import csv
import math
import threading
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...io.atomic import whole_or_absent
from ...io.volumes import Volume
from .shown import Shown

MOST_SAMPLES = 500_000
BASELINE_PERCENTILE = 20
# A baseline is read from about this many samples, spread over its whole segment.
_BASELINE_SAMPLES = 4000

Point = tuple[float, float, float]
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Region:
    """A box between two (z, y, x) corners in µm. x and y are on the lenslet array."""

    key: int
    name: str
    low_um: Point
    high_um: Point

    def light(self, volume: Volume, corner_um: tuple[float, float] = (0, 0)) -> float:
        """The sum of its voxels. One that the box cuts counts by the part inside."""
        sizes, data = volume.info.voxel_size_um, volume.data
        starts = volume.info.z_min_um - sizes[0] / 2, *corner_um
        for start, size, low, high in zip(starts, sizes, self.low_um, self.high_um, strict=True):
            edges = start + size * np.arange(len(data) + 1)
            shares = np.diff(edges.clip(low, high)) / size
            inside = np.flatnonzero(shares)
            data = np.einsum("i,i...", shares[inside].astype(np.float32), data[inside])
        return float(data)


@dataclass(frozen=True)
class Trace:
    """In the order of the frames. `time_s` is NaN where the source has no clock.

    Within a `segment`, nothing changed that would change the light for another reason than the
    specimen's own. Each has its own baseline F₀, and `change` is (F − F₀) / F₀.
    """

    region: Region
    frame: Values
    time_s: Values
    segment: Values
    light: Values
    change: Values


class Traces:
    """One thread adds volumes, while another moves the regions and reads.

    `added` counts the volumes that have been traced, ever.
    """

    def __init__(self) -> None:
        self.regions: tuple[Region, ...] = ()
        self.revision = self.added = 0
        self._lock = threading.Lock()
        self._samples: dict[int, _Samples] = {}

    def set_regions(self, regions: Sequence[Region]) -> None:
        with self._lock:
            self.regions = tuple(regions)
            self._samples = {r.key: self._samples.get(r.key) or _Samples() for r in regions}
            self.revision += 1

    def clear(self) -> None:
        with self._lock:
            self._samples = {region.key: _Samples() for region in self.regions}
            self.revision += 1

    def add(self, shown: Shown) -> None:
        """A frame that was traced before is replaced."""
        lights = [(region, region.light(shown.volume, shown.corner_um)) for region in self.regions]
        frame, time_s = shown.capture.number, shown.capture.time_s
        with self._lock:
            for region, light in lights:
                if samples := self._samples.get(region.key):
                    cause = shown.series, shown.handling, region.low_um, region.high_um
                    samples.add(frame, math.nan if time_s is None else time_s, light, cause)
            self.revision += 1
            self.added += bool(lights)

    def read(self, newest: int = 2 * MOST_SAMPLES) -> list[Trace]:
        """Each region's last samples."""
        with self._lock:
            return [self._samples[region.key].trace(region, newest) for region in self.regions]


def write_csv(path: Path, traces: Sequence[Trace]) -> None:
    """A row for each frame, and three columns for each region."""
    frames = np.unique(np.concatenate([trace.frame for trace in traces]))
    table = np.full((len(frames), 2 + 3 * len(traces)), np.nan)
    table[:, 0], header = frames, ["frame", "time_s"]
    for trace in traces:
        rows, first = np.searchsorted(frames, trace.frame), len(header)
        table[rows, 1] = trace.time_s
        table[rows, first : first + 3] = np.stack([trace.change, trace.light, trace.segment], 1)
        # With the name last, a spreadsheet cannot take it for a formula.
        header += [f"{column} {trace.region.name}" for column in ("dF/F", "light", "segment")]
    with whole_or_absent(path) as partial, partial.open("w", newline="", encoding="utf-8-sig") as f:
        writer = csv.writer(f)
        writer.writerow(header)
        writer.writerows(["" if v != v else f"{v:.11g}" for v in row.tolist()] for row in table)


class _Samples:
    """Rows of frame, time, segment and light, by frame. Past the limit, the oldest go."""

    def __init__(self) -> None:
        self._rows, self._count = np.empty((256, 4)), 0
        self._segments: dict[object, int] = {}

    def add(self, frame: int, time_s: float, light: float, cause: object) -> None:
        if self._count == len(self._rows):
            kept = self._rows[-MOST_SAMPLES:]
            self._rows, self._count = np.resize(kept, (2 * len(kept), 4)), len(kept)
        rows, count = self._rows, self._count
        at = bisect_left(rows[:count, 0], frame)
        if at == count or rows[at, 0] != frame:
            rows[at + 1 : count + 1] = rows[at:count]
            self._count += 1
        rows[at] = frame, time_s, self._segments.setdefault(cause, len(self._segments) + 1), light

    def trace(self, region: Region, newest: int) -> Trace:
        rows = self._rows[: self._count]
        frame, time_s, segment, light = rows[-newest:].T.copy()
        change = np.full_like(light, np.nan)
        for number in np.unique(segment):
            whole = np.flatnonzero(rows[:, 2] == number)
            spread = rows[whole[:: len(whole) // _BASELINE_SAMPLES + 1], 3]
            if (baseline := np.percentile(spread, BASELINE_PERCENTILE)) > 0:
                change[segment == number] = light[segment == number] / baseline - 1
        return Trace(region, frame, time_s, segment, light, change)
