"""The light in boxes of the volume over time, as ΔF/F."""

import csv
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...io.atomic import whole_or_absent
from ...io.volumes import Volume

MOST_SAMPLES = 500_000
BASELINE_PERCENTILE = 20

Point = tuple[float, float, float]
Values = NDArray[np.float64]


@dataclass(frozen=True)
class Region:
    """A box between two (z, y, x) corners in µm. x and y count from the volume's corner."""

    key: int
    name: str
    low_um: Point
    high_um: Point

    def light(self, volume: Volume) -> float:
        """The sum of its voxels. One that the box cuts counts by the part inside."""
        sizes, data = volume.info.voxel_size_um, volume.data
        starts = volume.info.z_min_um - sizes[0] / 2, 0, 0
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
    """One thread adds volumes, while another moves the regions and reads."""

    def __init__(self) -> None:
        self.regions: tuple[Region, ...] = ()
        self.revision = 0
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

    def add(self, volume: Volume, frame: int, time_s: float | None, settings: object) -> None:
        """`settings` stands for all that shaped the volume besides the specimen."""
        lights = [(region, region.light(volume)) for region in self.regions]
        with self._lock:
            for region, light in lights:
                if samples := self._samples.get(region.key):
                    cause = settings, region.low_um, region.high_um
                    samples.add(frame, math.nan if time_s is None else time_s, light, cause)
            self.revision += 1

    def read(self, newest: int = MOST_SAMPLES) -> list[Trace]:
        """Each region's last samples. Of a frame that was shown twice, the later counts."""
        with self._lock:
            rows = [(region, self._samples[region.key].last(newest)) for region in self.regions]
        return [_trace(region, samples) for region, samples in rows]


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
    """Rows of frame, time, segment and light. Past the limit, the oldest go."""

    def __init__(self) -> None:
        self._rows, self._count = np.empty((256, 4)), 0
        self._segments: dict[object, int] = {}

    def add(self, frame: int, time_s: float, light: float, cause: object) -> None:
        segment = self._segments.setdefault(cause, len(self._segments) + 1)
        if self._count == len(self._rows):
            kept = self.last(MOST_SAMPLES)
            self._rows, self._count = np.resize(kept, (2 * len(kept), 4)), len(kept)
        self._rows[self._count] = frame, time_s, segment, light
        self._count += 1

    def last(self, count: int) -> Values:
        return self._rows[max(0, self._count - count) : self._count].copy()


def _trace(region: Region, samples: Values) -> Trace:
    _, later = np.unique(samples[::-1, 0], return_index=True)
    frame, time_s, segment, light = samples[::-1][later].T
    change = np.full_like(light, np.nan)
    for number in np.unique(segment):
        part = segment == number
        if (baseline := np.percentile(light[part], BASELINE_PERCENTILE)) > 0:
            change[part] = light[part] / baseline - 1
    return Trace(region, frame, time_s, segment, light, change)
