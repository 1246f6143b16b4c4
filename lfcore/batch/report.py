"""What a job tells of itself, while it runs and when it is done."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

from lfcore.common.progress import Progress
from lfcore.common.units import format_duration
from lfcore.io.frames.linked_files import ABSENT

from .earlier import failed_inputs
from .job import Job
from .outputs import OutputFiles
from .stream import VolumeBatch

# The share of saturated pixels beyond which a volume has holes worth telling of.
_OVEREXPOSED = 0.05
NO_VERDICT = {"score": None, "threshold": None, "flagged": True, "cause": "missing"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobReport:
    """The keys of `--json`; see docs/batch.md. Lists of frames count the output's time points."""

    frames: int
    shape: tuple[int, ...]
    voxel_size_um: tuple[float, float, float]
    setup_seconds: float
    seconds_per_frame: float
    overexposed_frames: list[int]
    icd: list[dict[str, Any]]
    flagged_frames: list[int]
    resumed_frames: int
    missing_frames: list[int]
    failed: list[dict[str, str]]
    scale: float | None
    bytes: int
    notes: list[str]


@dataclass(frozen=True)
class JobEstimate:
    """The keys of `--dry-run --json`."""

    frames: int
    shape: tuple[int, ...]
    bytes: int
    bytes_at_work: int
    seconds: float
    failed: list[dict[str, str]]
    notes: list[str]


class ProgressMeter:
    """Shows progress with the time left, and tells of each bad file as soon as it is known."""

    def __init__(self, job: Job, done: int, watcher: Progress) -> None:
        self._job, self._watcher, self._first, self._done = job, watcher, done, done
        self._start, self._told, self._overexposed = time.perf_counter(), set[str](), False
        hidden = not job.options.get("progress")
        # At once, because a large first frame can take a minute.
        self._bar = tqdm(
            total=job.shape[0], initial=done, unit="frame", leave=False, disable=hidden
        )
        self._show()

    def add(self, batch: VolumeBatch) -> None:
        for problem in batch.problems:
            if (file := problem.partition(": ")[0]) not in self._told:
                self._told.add(file)
                _log.warning("Going on without frames of %s", problem)
        for index, record in enumerate(batch.records):
            if not self._overexposed and _saturated_share(record) > _OVEREXPOSED:
                self._overexposed = True
                _log.warning(
                    "%s: %.0f%% of frame %d is saturated or not a number, and is left out",
                    self._job.series.inputs[record["source"][0]],
                    100 * _saturated_share(record),
                    self._done + index // self._job.shape[1],
                )
        self._done += (frames := len(batch.records) // self._job.shape[1])
        self._bar.update(frames)
        self._show()

    def close(self) -> None:
        self._bar.close()

    def _show(self) -> None:
        done, total = self._done, self._job.shape[0]
        text = f"{done:,} of {total:,} frames"
        if done > self._first:
            pace = (time.perf_counter() - self._start) / (done - self._first)
            text += f", {format_duration(pace * (total - done))} left"
        self._watcher.report(done / total, text)


def _saturated_share(record: Mapping[str, Any]) -> float:
    """The masked pixels that are no padding."""
    return float(record.get("masked_share", 0) - record.get("padding_share", 0))


def report_of(
    job: Job,
    outputs: OutputFiles,
    facts: Mapping[str, Any],
    setup_s: float,
    work_s: float,
    resumed: int,
) -> JobReport:
    frames, channels = job.shape[:2]
    points = [facts["volumes"][t * channels : (t + 1) * channels] for t in range(frames)]

    def verdict(point: list[dict[str, Any]]) -> dict[str, Any]:
        """That of the channel which is nearest its threshold, or furthest past it."""
        verdicts: list[dict[str, Any]] = [record["icd"] for record in point if record.get("icd")]
        return max(verdicts, key=lambda one: one["score"] / one["threshold"], default=NO_VERDICT)

    def having(found: Callable[[dict[str, Any]], object]) -> list[int]:
        return [t for t, point in enumerate(points) if any(map(found, point))]

    icd = [dict(verdict(point)) for point in points]
    return JobReport(
        frames,
        shown_shape(job),
        tuple(facts["voxel_size_um"]),
        setup_s,
        work_s / max(frames - resumed, 1),
        having(lambda record: _saturated_share(record) > _OVEREXPOSED),
        icd,
        [t for t, one in enumerate(icd) if one["flagged"] and one != NO_VERDICT],
        resumed,
        having(lambda record: record.get("missing")),
        failures(job, facts),
        facts.get("scale"),
        outputs.nbytes(job.shape),
        job.series.timeline.notes,
    )


def shown_shape(job: Job) -> tuple[int, ...]:
    """ZYX, TZYX or TCZYX. An array of frames is a series, however short."""
    array = job.series.inputs[0].array
    if job.shape[1] > 1:
        return job.shape
    is_series = job.shape[0] > 1 or (array is not None and array.ndim > 2)
    return job.shape[:1] * is_series + job.shape[2:]


def failures(job: Job, facts: Mapping[str, Any]) -> list[dict[str, str]]:
    """Each bad file, with a `message` that says what is wrong and what became of its frames."""
    sources, lost = job.series.inputs, dict[int, list[int]]()
    for index, record in enumerate(facts.get("volumes", ())):
        if record.get("missing") and record["source"]:
            lost.setdefault(record["source"][0], []).append(index)
    found = []
    for index in sorted(failed_inputs(facts)):
        if index in lost:
            problem = job.read(*divmod(lost[index][0], job.shape[1])).problem
            problem = problem or f"{sources[index]}: could not be read for a while"
            fate = f"empty time points: {len({i // job.shape[1] for i in lost[index]})}"
        else:
            problem = sources[index].problem
            has_gaps = (job.series.timeline.table == ABSENT).any()
            fate = "its time points stay empty" if has_gaps else "it is left out"
        found.append({"file": str(sources[index]), "message": f"{problem}; {fate}"})
    return found
