"""A job's progress while it runs, its report when it is done, and a dry run's estimate."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tqdm import tqdm

from lfcore.common.progress import Progress
from lfcore.common.units import format_duration
from lfcore.io.frames.linked_files import ABSENT
from lfcore.reconstruction.quality.verdict import Verdict

from .engine import VolumeBatch
from .job import Job
from .outputs import OutputFiles
from .state import JobState, VolumeRecord

# The share of saturated pixels beyond which a volume has holes worth telling of.
_OVEREXPOSED_SHARE = 0.05
# This stands for the verdict on a frame that could not be read.
NO_VERDICT = {"score": None, "threshold": None, "flagged": True, "cause": "missing"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobReport:
    """A report describes a finished job. Its fields are the keys of `--json`; see docs/batch.md.

    Lists of frames count the output's time points from 0. `z_um` is the z of the first and of the
    last plane, and the step.
    """

    frames: int
    shape: tuple[int, ...]
    voxel_size_um: tuple[float, float, float]
    z_um: tuple[float, float, float]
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
    """An estimate tells what a job would take. Its fields are the keys of `--dry-run --json`.

    `bytes` is the size of the finished files, and `bytes_at_work` the room needed until then.
    `z_um` is as in a `JobReport`.
    """

    frames: int
    shape: tuple[int, ...]
    bytes: int
    bytes_at_work: int
    seconds: float
    failed: list[dict[str, str]]
    notes: list[str]
    z_um: tuple[float, float, float]


class ProgressMeter:
    """A meter shows a job's progress and the time left, to a watcher and on the terminal.

    It also warns of each bad file, and of the first overexposed frame, as soon as they are known.
    """

    def __init__(self, job: Job, frames_done: int, watcher: Progress) -> None:
        self._job, self._watcher = job, watcher
        self._resumed = self._done = frames_done
        self._start_s = time.perf_counter()
        self._warned_files, self._warned_of_exposure = set[str](), False
        hidden = not job.options.get("progress")
        # The bar shows at once, because a large first frame can take a minute.
        self._bar = tqdm(
            total=job.shape[0], initial=frames_done, unit="frame", leave=False, disable=hidden
        )
        self._show()

    def add(self, batch: VolumeBatch) -> None:
        """Count a batch as done. Raise `Cancelled` if the watcher has cancelled the job."""
        for problem in batch.problems:
            if (file := problem.partition(": ")[0]) not in self._warned_files:
                self._warned_files.add(file)
                _log.warning("Going on without frames of %s", problem)
        for index, record in enumerate(batch.records):
            if not self._warned_of_exposure and _is_overexposed(record) and record.source:
                self._warned_of_exposure = True
                _log.warning(
                    "%s: %.0f%% of frame %d is saturated or not a number, and is left out",
                    self._job.series.inputs[record.source[0]],
                    100 * record.saturated_share,
                    batch.times[index // self._job.shape[1]],
                )
        self._done += len(batch.times)
        self._bar.update(len(batch.times))
        self._show()

    def close(self) -> None:
        """Take the progress bar off the terminal."""
        self._bar.close()

    def _show(self) -> None:
        done, total = self._done, self._job.shape[0]
        text = f"{done:,} of {total:,} frames"
        if done > self._resumed:
            frame_s = (time.perf_counter() - self._start_s) / (done - self._resumed)
            text += f", {format_duration(frame_s * (total - done))} left"
        self._watcher.report(done / total, text)


def job_report(
    job: Job,
    outputs: OutputFiles,
    state: JobState,
    scale: float | None,
    setup_s: float,
    work_s: float,
    resumed_frames: int,
    notes: Sequence[str] = (),
) -> JobReport:
    """Return the report of a finished job, which took `work_s` for the frames that it computed.

    `scale` is the light that one count of a uint16 output stands for. In the report, `notes` come
    after the notes on the inputs.
    """
    frames, channels = job.shape[:2]
    points = [[state.volumes[t * channels + c] for c in range(channels)] for t in range(frames)]

    def frames_where(test: Callable[[VolumeRecord], bool]) -> list[int]:
        return [t for t, point in enumerate(points) if any(map(test, point))]

    icd = [dict(_worst([record.icd for record in point if record.icd])) for point in points]
    return JobReport(
        frames=frames,
        shape=job.result_shape,
        voxel_size_um=tuple(state.description["voxel_size_um"]),
        z_um=job.z_um,
        setup_seconds=setup_s,
        seconds_per_frame=work_s / max(frames - resumed_frames, 1),
        overexposed_frames=frames_where(_is_overexposed),
        icd=icd,
        flagged_frames=[t for t, one in enumerate(icd) if one["flagged"] and one != NO_VERDICT],
        resumed_frames=resumed_frames,
        missing_frames=frames_where(lambda record: record.missing),
        failed=failures(job, state),
        scale=scale,
        bytes=outputs.nbytes(job.shape),
        notes=[*job.series.timeline.notes, *notes],
    )


def flagged_lines(icd: Sequence[dict[str, Any]], flagged_frames: Sequence[int]) -> list[str]:
    """Return a line for each cause of a report's flagged frames, with the commonest first.

    Each has the count, the finding of the frame with the highest score, and the remedy.
    """
    by_cause: dict[str, list[dict[str, Any]]] = {}
    for frame in flagged_frames:
        by_cause.setdefault(icd[frame]["cause"], []).append(icd[frame])
    lines = []
    for verdicts in sorted(by_cause.values(), key=len, reverse=True):
        worst = Verdict(**_worst(verdicts))
        if len(verdicts) > 1 and worst.finding:
            worst = replace(worst, finding=f"in one of them, {worst.finding}")
        count = f"{len(verdicts):,} of {len(icd):,} frames flagged."
        lines.append(f"{count} {worst.summary} {worst.remedy}")
    return lines


def failures(job: Job, state: JobState) -> list[dict[str, str]]:
    """Return each bad `file`, with a `message` on what is wrong and what became of its frames."""
    inputs, channels = job.series.inputs, job.shape[1]
    missing_by_input: dict[int, list[int]] = {}
    for index, record in sorted(state.volumes.items()):
        if record.missing and record.source:
            missing_by_input.setdefault(record.source[0], []).append(index)
    found = []
    for index in sorted(state.failed_inputs()):
        if missing := missing_by_input.get(index):
            problem = job.read(*divmod(missing[0], channels)).problem
            problem = problem or f"{inputs[index]}: could not be read for a while"
            fate = f"empty time points: {len({volume // channels for volume in missing})}"
        else:
            problem = inputs[index].problem
            has_gaps = (job.series.timeline.table == ABSENT).any()
            fate = "its time points stay empty" if has_gaps else "it is left out"
        found.append({"file": str(inputs[index]), "message": f"{problem}; {fate}"})
    return found


def _worst(verdicts: list[dict[str, Any]]) -> dict[str, Any]:
    return max(verdicts, key=lambda one: one["score"] / one["threshold"], default=NO_VERDICT)


def _is_overexposed(record: VolumeRecord) -> bool:
    return record.saturated_share > _OVEREXPOSED_SHARE
