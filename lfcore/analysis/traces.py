"""The light in regions of interest over time, as ΔF/F, and its export as CSV.

Another box, channel, scope or method changes a region's light although the specimen has not
changed. So a region's samples are kept in *segments*, within which all of those are constant, and
each segment has its own baseline F₀.
"""

import csv
import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.atomic import atomic_write
from lfcore.io.volumes.volume import Volume

from .regions import Region

# A segment keeps at least this many samples, and at most twice as many, which bounds its memory.
MAX_SAMPLES = 500_000
# F₀ is this percentile of a segment's light, so that activity does not raise it.
BASELINE_PERCENTILE = 20
# F₀ is read from about this many samples, spread over the segment, so that long ones stay quick.
_BASELINE_SAMPLES = 4000
# The share of `MAX_SAMPLES` at which there is still time to export before samples are dropped.
_NEARLY_FULL = 0.9

_Values = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class TimePoint:
    """A time point is the ZYX `volume` of frame number `frame`, with what a trace needs to know.

    Time points with an equal `series` were taken and reconstructed alike, so their light can be
    compared. `time_s` is None where the source has no clock. `corner_um` is the (y, x) of the
    volume's first corner on the lenslet array. `is_fallback` marks a volume that Richardson-Lucy
    made in place of the series' own method. `labels` say where the frame came from, such as its
    channel, and go into the titles of earlier segments.
    """

    volume: Volume
    frame: int
    series: object
    time_s: float | None = None
    corner_um: tuple[float, float] = 0.0, 0.0
    is_fallback: bool = False
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Trace:
    """A trace is one segment of a region's samples, as (samples,) arrays in the order of `frame`.

    `light` is F, in the camera's counts. `dff` is (F − F₀) / F₀, and NaN unless F₀ is positive.
    `time_s` is NaN where the source has no clock. `segment` counts from 1. `title` is the region's
    name, followed for an earlier segment by how that differs from the present one.
    """

    region: Region
    title: str
    segment: int
    frame: _Values
    time_s: _Values
    light: _Values
    dff: _Values


class TraceStore:
    """A trace store samples its `regions` in each volume that it is given, and keeps the samples.

    One thread may add volumes while another moves regions and reads. `revision` rises with every
    change.
    """

    def __init__(self) -> None:
        self.regions: tuple[Region, ...] = ()
        self.revision = 0
        self._lock = threading.Lock()
        self._histories: dict[int, _History] = {}
        self._last: TimePoint | None = None
        self._exported_revision = 0

    @property
    def nearly_full(self) -> bool:
        """Return whether a trace will soon begin to drop its oldest samples."""
        with self._lock:
            counts = (history.present.count for history in self._histories.values())
            return any(count > _NEARLY_FULL * MAX_SAMPLES for count in counts)

    def set_regions(self, regions: Sequence[Region]) -> None:
        """Replace the regions. Those whose key remains keep their samples.

        A box that is new or has moved begins a segment, and is sampled in the last volume at once.
        """
        with self._lock:
            boxes, last = {region.key: region.box for region in self.regions}, self._last
            self.regions, self.revision = tuple(regions), self.revision + 1
            self._histories = {r.key: self._histories.get(r.key) or _History() for r in regions}
            for region in (region for region in regions if region.box != boxes.get(region.key)):
                history = self._histories[region.key]
                history.leave_box(last)
                if last is not None:
                    light = region.light(last.volume, last.corner_um)
                    history.add(last, region, light, self.revision)

    def clear(self) -> None:
        """Forget all samples, and keep the regions."""
        with self._lock:
            self._histories = {region.key: _History() for region in self.regions}
            self._last, self.revision = None, self.revision + 1

    def add(self, point: TimePoint, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Sample every region in a volume. A frame that its segment holds already is replaced.

        `is_wanted` is asked at the last moment, so that no volume of an old source follows `clear`.
        """
        lights = {region: region.light(point.volume, point.corner_um) for region in self.regions}
        with self._lock:
            if not is_wanted():
                return
            self._last, self.revision = point, self.revision + 1
            for region in self.regions:
                if region not in lights:  # It was placed or moved just now.
                    lights[region] = region.light(point.volume, point.corner_um)
                self._histories[region.key].add(point, region, lights[region], self.revision)

    def read(self, newest: int = 2 * MAX_SAMPLES, *, earlier: int | None = 0) -> list[Trace]:
        """Return each region's present segment, in the order of the regions, and then older ones.

        `earlier` is how many older segments each region gives, or None for all of them. Every trace
        is cut to its `newest` samples.
        """
        with self._lock:
            histories = [(region, self._histories[region.key]) for region in self.regions]
            return [
                history.trace(region, history.present, newest) for region, history in histories
            ] + [
                history.trace(region, segment, newest)
                for region, history in histories
                for segment in history.earlier(earlier)
            ]

    def has_unexported(self, regions: Sequence[Region] | None = None) -> bool:
        """Return whether these `regions`, by default all, have frames that no export holds."""
        with self._lock:
            return any(
                segment.grown_at > self._exported_revision
                for region in (self.regions if regions is None else regions)
                for segment in self._histories[region.key].segments
            )

    def export(self, path: Path) -> None:
        """Write every segment of every region as CSV, and note that they are exported."""
        revision = self.revision
        write_csv(path, self.read(earlier=None))
        self._exported_revision = revision


def check_samples(traces: Sequence[Trace]) -> None:
    """Raise InputError if none of the traces has a sample to export."""
    if not any(len(trace.frame) for trace in traces):
        raise InputError(
            "There are no traces to export yet. Place a region inside the volume, and play the "
            "frames with reconstruction switched on. A rejected frame gives no sample."
        )


def write_csv(path: Path, traces: Sequence[Trace]) -> None:
    """Write a row for each frame: its number and time, and each trace's ΔF/F, light and segment."""
    check_samples(traces)
    frames = np.unique(np.concatenate([trace.frame for trace in traces]))
    table = np.full((len(frames), 2 + 3 * len(traces)), np.nan)
    table[:, 0], header = frames, ["frame", "time_s"]
    # Channels may differ in their times. The present segments come first, so their times win.
    for trace in reversed(traces):
        table[np.searchsorted(frames, trace.frame), 1] = trace.time_s
    for trace in traces:
        rows, first = np.searchsorted(frames, trace.frame), len(header)
        for column, values in enumerate((trace.dff, trace.light, trace.segment), first):
            table[rows, column] = values
        title, twin = trace.title, 1
        while f"light {title}" in header:  # A program would read only one of two equal names.
            title = f"{trace.title} ({(twin := twin + 1)})"
        # With the name last, a spreadsheet cannot take it for a formula.
        header += [f"{column} {title}" for column in ("dF/F", "light", "segment")]
    with atomic_write(path) as partial, partial.open("w", newline="", encoding="utf-8-sig") as f:
        writer = csv.writer(f)
        writer.writerow(header)
        writer.writerows(["" if v != v else f"{v:.11g}" for v in row.tolist()] for row in table)


class _Segment:
    """A segment holds rows of (frame, time, light), sorted by frame, and drops the oldest if full.

    `conditions` is all that its samples have in common, and `labels` say that for the user.
    `grown_at` is the store's revision when it last gained a frame.
    """

    def __init__(self, conditions: object = None, labels: Sequence[str] = ()) -> None:
        self.conditions, self.labels = conditions, labels
        self._rows, self.count, self.grown_at = np.empty((256, 3)), 0, 0

    @property
    def rows(self) -> _Values:
        return self._rows[: self.count]

    def add(self, frame: int, time_s: float, light: float, revision: int) -> None:
        if self.count == len(self._rows):
            kept = self._rows[-MAX_SAMPLES:]
            self._rows, self.count = np.resize(kept, (2 * len(kept), 3)), len(kept)
        rows, count = self._rows, self.count
        at = bisect_left(rows[:count, 0], frame)
        if at == count or rows[at, 0] != frame:
            rows[at + 1 : count + 1] = rows[at:count]
            self.count, self.grown_at = count + 1, revision
        rows[at] = frame, time_s, light


class _History:
    """A history holds one region's segments, oldest first.

    `present` is the segment that goes by the region's plain name. While it is empty, it is not
    among the `segments`.
    """

    def __init__(self) -> None:
        self.segments: list[_Segment] = []
        self.present = _Segment()
        self._series: object = None

    def earlier(self, count: int | None) -> list[_Segment]:
        """Return the last `count` segments other than the present one, or all of them for None."""
        others = [segment for segment in self.segments if segment is not self.present]
        return others if count is None else others[max(0, len(others) - count) :]

    def leave_box(self, last: TimePoint | None) -> None:
        """End the present segment, because the box has moved.

        A box that has seen only the `last` frame was still being placed, and leaves no segment.
        """
        if last is not None and self.present.rows[:, 0].tolist() == [last.frame]:
            self.segments.remove(self.present)
        self.present, self._series = _Segment(), None

    def add(self, point: TimePoint, region: Region, light: float | None, revision: int) -> None:
        """Add a sample to the segment of its conditions. A `light` of None ends the present one."""
        if light is None:
            if self.present.count:
                self.present, self._series = _Segment(), None
            return
        conditions = point.series, point.is_fallback, region.box
        segment = next((s for s in reversed(self.segments) if s.conditions == conditions), None)
        if segment is None:
            self.segments.append(segment := _Segment(conditions, _labels(point, region)))
        # A flagged frame that Richardson-Lucy stands in for does not end the trace of the others.
        if not point.is_fallback or point.series != self._series:
            self.present, self._series = segment, point.series
        time_s = math.nan if point.time_s is None else point.time_s
        segment.add(point.frame, time_s, light, revision)

    def trace(self, region: Region, segment: _Segment, newest: int) -> Trace:
        """Return a segment's `newest` samples, with ΔF/F against the baseline of all of them."""
        frame, time_s, light = segment.rows[-newest:].T.copy()
        dff = np.full_like(light, np.nan)
        spread = segment.rows[:: segment.count // _BASELINE_SAMPLES + 1, 2]
        if segment.count and (baseline := np.percentile(spread, BASELINE_PERCENTILE)) > 0:
            dff = light / baseline - 1
        number = 1 + (self.segments.index(segment) if segment.count else len(self.segments))
        title = region.name
        if segment is not self.present:
            differences = (label for label in segment.labels if label not in self.present.labels)
            title += f" ({'; '.join([f'segment {number}', *differences])})"
        return Trace(region, title, number, frame, time_s, light, dff)


def _labels(point: TimePoint, region: Region) -> list[str]:
    """Return phrases that say how a sample was made, to tell one segment from another."""
    info = point.volume.info
    sides = zip("zyx", region.low_um, region.high_um, strict=True)
    box = " ".join(f"{axis} {low:.1f} to {high:.1f}" for axis, low, high in sides)
    z_max_um = info.z_min_um + (len(point.volume.data) - 1) * info.voxel_size_um[0]
    labels = (
        f"box at {box} µm",
        *point.labels,
        info.provenance.get("method", ""),
        info.provenance.get("model", ""),
        f"planes from {info.z_min_um:g} to {z_max_um:g} µm",
        f"voxels of {info.voxel_size_um[2]:.3g} µm",
    )
    return [label for label in labels if label]
