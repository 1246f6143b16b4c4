"""The light in boxes of the volume over time, as ΔF/F."""

import csv
import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lfcore.common.errors import InputError
from lfcore.io.atomic import atomic_write
from lfcore.live.reconstructors import PreviewResult

from .regions import Region, Values

MOST_SAMPLES = 500_000
BASELINE_PERCENTILE = 20
# A baseline is read from about this many samples, spread over its whole segment.
_BASELINE_SAMPLES = 4000


@dataclass(frozen=True)
class Trace:
    """One segment of a region's samples, in the order of the frames.

    Within a segment, nothing changed that would change the light for another reason than the
    specimen's own. `change` is (F − F₀) / F₀, and `time_s` is NaN where the source has no clock.
    `title` is the region's name. For an earlier segment, it also says how that differs.
    """

    region: Region
    title: str
    segment: int
    frame: Values
    time_s: Values
    light: Values
    change: Values


class TraceStore:
    """The samples of each region. One thread adds volumes, while another moves regions and reads.

    Another box, channel, scope or setting begins a new segment, and the earlier ones are kept.
    `revision` rises with every change.
    """

    def __init__(self) -> None:
        self.regions: tuple[Region, ...] = ()
        self.revision = 0
        self._lock = threading.Lock()
        self._histories: dict[int, _History] = {}
        self._last: PreviewResult | None = None
        self._exported_revision = 0

    @property
    def nearly_full(self) -> bool:
        """Whether a trace will soon begin to drop its oldest samples."""
        with self._lock:
            return any(one.present.count > 0.9 * MOST_SAMPLES for one in self._histories.values())

    def set_regions(self, regions: Sequence[Region]) -> None:
        """A box that is new or has moved is traced in the last volume at once."""
        with self._lock:
            boxes = {region.key: region.box for region in self.regions}
            self.regions, self.revision = tuple(regions), self.revision + 1
            self._histories = {r.key: self._histories.get(r.key) or _History() for r in regions}
            for region in (region for region in regions if region.box != boxes.get(region.key)):
                history = self._histories[region.key]
                history.leave_box(self._last)
                if self._last is not None:
                    history.add(self._last, region, region.sample(self._last), self.revision)

    def clear(self) -> None:
        """Forget all samples, and keep the regions."""
        with self._lock:
            self._histories = {region.key: _History() for region in self.regions}
            self._last, self.revision = None, self.revision + 1

    def add(self, shown: PreviewResult, wanted: Callable[[], bool] = lambda: True) -> None:
        """A frame that its segment holds already is replaced.

        `wanted` is asked at the last moment, so that no volume of an old source follows `clear`.
        """
        lights = {region: region.sample(shown) for region in self.regions}
        with self._lock:
            if not wanted():
                return
            self._last, self.revision = shown, self.revision + 1
            for region in self.regions:
                if region not in lights:  # It was placed or moved just now.
                    lights[region] = region.sample(shown)
                self._histories[region.key].add(shown, region, lights[region], self.revision)

    def read(self, newest: int = 2 * MOST_SAMPLES, *, earlier: int | None = 0) -> list[Trace]:
        """The `newest` samples of each region's present segment, in the order of the regions.

        Then follow those of each region's last `earlier` segments, or with None, of all of them.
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

    def unexported(self, regions: Sequence[Region] | None = None) -> bool:
        """Whether these regions, or any, have samples that no export holds."""
        with self._lock:
            return any(
                segment.grown_at > self._exported_revision
                for region in (self.regions if regions is None else regions)
                for segment in self._histories[region.key].segments
            )

    def export(self, path: Path) -> None:
        """Write every segment as CSV."""
        revision = self.revision
        write_csv(path, self.read(earlier=None))
        self._exported_revision = revision


def check_samples(traces: Sequence[Trace]) -> None:
    """Raises InputError if there is nothing to export."""
    if not any(len(trace.frame) for trace in traces):
        raise InputError(
            "There are no traces to export yet. Place a region inside the volume, and play the "
            "frames with reconstruction switched on. A rejected frame gives no sample."
        )


def write_csv(path: Path, traces: Sequence[Trace]) -> None:
    """Write a row for each frame, and three columns for each trace."""
    check_samples(traces)
    frames = np.unique(np.concatenate([trace.frame for trace in traces]))
    table = np.full((len(frames), 2 + 3 * len(traces)), np.nan)
    table[:, 0], header = frames, ["frame", "time_s"]
    # The present segments come first. Channels may differ in their times, and theirs count.
    for trace in reversed(traces):
        table[np.searchsorted(frames, trace.frame), 1] = trace.time_s
    for trace in traces:
        rows, first = np.searchsorted(frames, trace.frame), len(header)
        for column, values in enumerate((trace.change, trace.light, trace.segment), first):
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
    """Rows of frame, time and light, by frame. Past the limit, the oldest go.

    `cause` is all that its samples have in common, and `words` say it for the user. `grown_at`
    is the revision that last brought a new frame.
    """

    def __init__(self, cause: object = None, words: Sequence[str] = ()) -> None:
        self.cause, self.words = cause, words
        self._rows, self.count, self.grown_at = np.empty((256, 3)), 0, 0

    @property
    def rows(self) -> Values:
        return self._rows[: self.count]

    def add(self, frame: int, time_s: float, light: float, revision: int) -> None:
        if self.count == len(self._rows):
            kept = self._rows[-MOST_SAMPLES:]
            self._rows, self.count = np.resize(kept, (2 * len(kept), 3)), len(kept)
        rows, count = self._rows, self.count
        at = bisect_left(rows[:count, 0], frame)
        if at == count or rows[at, 0] != frame:
            rows[at + 1 : count + 1] = rows[at:count]
            self.count, self.grown_at = count + 1, revision
        rows[at] = frame, time_s, light


class _History:
    """The segments of one region, oldest first. `present` is the one that its name stands for."""

    def __init__(self) -> None:
        self.segments: list[_Segment] = []
        self.present = _Segment()
        self._series: object = None

    def earlier(self, most: int | None) -> list[_Segment]:
        others = [segment for segment in self.segments if segment is not self.present]
        return others if most is None else others[max(0, len(others) - most) :]

    def leave_box(self, last: PreviewResult | None) -> None:
        """A box that has seen only the frame on show was still being placed, and leaves nothing."""
        if last is not None and self.present.rows[:, 0].tolist() == [last.capture.number]:
            self.segments.remove(self.present)
        self.present, self._series = _Segment(), None

    def add(self, shown: PreviewResult, region: Region, light: float | None, revision: int) -> None:
        if light is None:
            if self.present.count:
                self.present, self._series = _Segment(), None
            return
        cause = shown.series, shown.capture.series, shown.handling, region.box
        segment = next((one for one in reversed(self.segments) if one.cause == cause), None)
        if segment is None:
            self.segments.append(segment := _Segment(cause, _words(shown, region)))
        # A flagged frame that Richardson-Lucy stands in for does not end the trace of the others.
        if shown.handling == "keep" or shown.series != self._series:
            self.present, self._series = segment, shown.series
        time_s = shown.capture.time_s
        segment.add(shown.capture.number, math.nan if time_s is None else time_s, light, revision)

    def trace(self, region: Region, segment: _Segment, newest: int) -> Trace:
        frame, time_s, light = segment.rows[-newest:].T.copy()
        change = np.full_like(light, np.nan)
        spread = segment.rows[:: segment.count // _BASELINE_SAMPLES + 1, 2]
        if segment.count and (baseline := np.percentile(spread, BASELINE_PERCENTILE)) > 0:
            change = light / baseline - 1
        number = 1 + (self.segments.index(segment) if segment.count else len(self.segments))
        title = region.name
        if segment is not self.present:
            differences = (words for words in segment.words if words not in self.present.words)
            title += f" ({'; '.join([f'segment {number}', *differences])})"
        return Trace(region, title, number, frame, time_s, light, change)


def _words(shown: PreviewResult, region: Region) -> list[str]:
    """How a sample was made, in phrases that tell one segment from another."""
    info, scope, position = shown.volume.info, shown.capture.scope, shown.capture.stage_position
    sides = zip("zyx", region.low_um, region.high_um, strict=True)
    z_max_um = info.z_min_um + (len(shown.volume.data) - 1) * info.voxel_size_um[0]
    phrases = (
        "box at "
        + " ".join(f"{axis} {low:.1f} to {high:.1f}" for axis, low, high in sides)
        + " µm",
        shown.capture.channel,
        "" if position is None else f"position {position}",
        f"{scope.name} at {scope.optics.wavelength_nm:g} nm" if scope else "",
        info.provenance.get("method", ""),
        info.provenance.get("model", ""),
        f"planes from {info.z_min_um:g} to {z_max_um:g} µm",
        f"voxels of {info.voxel_size_um[2]:.3g} µm",
    )
    return [phrase for phrase in phrases if phrase]
