"""The list of jobs, which are timed when they are added and run one after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from lfcore.common.errors import InputError

from .job_file import JobFile, JobState, QueuedJob
from .process import ReconstructProcess

# How often the list is read for what other windows have done to it.
_LOOK_MS = 1000
_ENDED = JobState.DONE, JobState.INCOMPLETE


class JobQueue(QObject):
    """All windows show the same list, and only one of them runs a job at any moment.

    `abandoned` carries the output of a cancelled job that has left work on the disk.
    """

    changed = Signal()
    abandoned = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.file = JobFile()
        self.all = self.file.merge([], None)
        self.running = self._closed = False
        self._current: QueuedJob | None = None
        self._timed: QueuedJob | None = None
        self._timing_broken_off = False
        self._runner, self._timer = ReconstructProcess(self), ReconstructProcess(self)
        self._runner.progressed.connect(self._progressed)
        self._runner.ended.connect(self._run_ended)
        self._timer.ended.connect(self._timing_ended)
        self._looking = QTimer(self, interval=_LOOK_MS)
        self._looking.timeout.connect(self.look)
        self._looking.start()

    def look(self) -> None:
        """Take in what other windows have done, and go on if this one was waiting for its turn."""
        with self._editing():
            if self.running:
                self._go_on()

    def add(self, job: QueuedJob) -> None:
        """It takes the place of a job with the same output, as when its settings are put right."""
        with self._editing():
            old = next((other for other in self.all if other.output == job.output), None)
            if old is None:
                self.all.append(job)
            elif old.state is JobState.RUNNING or old.elsewhere:
                raise InputError(f"{job.output}: a running job writes it; choose another name")
            elif old.state in (JobState.WAITING, JobState.PAUSED) and old.inputs != job.inputs:
                raise InputError(
                    f"{job.output}: a job with other inputs will write it; choose another name, or "
                    "remove that job"
                )
            else:
                self.all[self.all.index(old)] = job
                self._stop_timing(old)
            self._go_on()

    def run(self) -> None:
        with self._editing():
            self.running = True
            self._go_on()

    def pause(self) -> None:
        with self._editing():
            self.running = False
            if self._current is not None and self._current.state is JobState.RUNNING:
                self._current.state = JobState.PAUSED
                self._runner.kill()

    def cancel(self, job: QueuedJob) -> None:
        """A job that has ended meanwhile is left as it is."""
        with self._editing():
            if not self._may_change(job) or job.state in _ENDED:
                return
            job.state, job.text = JobState.CANCELLED, ""
            self._stop_timing(job)
            if job is self._current:
                self._runner.kill()
            else:
                self._abandon(job)

    def retry(self, job: QueuedJob) -> None:
        with self._editing():
            if self._may_change(job) and job.state is not JobState.DONE:
                job.state, job.notes, job.text = JobState.WAITING, "", ""
                self._go_on()

    def remove(self, job: QueuedJob) -> None:
        with self._editing():
            if self._may_change(job):
                self.all.remove(job)
                self._stop_timing(job)

    def shut_down(self) -> None:
        """The list stays as it is, and nothing more starts."""
        self._looking.stop()
        self.pause()
        self._closed = self._timing_broken_off = True
        self._runner.kill(wait=True)
        self._timer.kill(wait=True)
        self.file.end_turn()

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """The block works on the list as all windows have left it, and its changes are stored."""
        try:
            with self.file.locked():
                self.all = self.file.merge(self.all, self._current)
                yield
                self.all = self.file.merge(self.all, self._current)
        finally:
            self.changed.emit()

    def _may_change(self, job: QueuedJob) -> bool:
        """Another window may have begun, replaced or removed the job since it was chosen."""
        return job in self.all and not job.elsewhere

    def _go_on(self) -> None:
        due = [job for job in self.all if job.state in (JobState.WAITING, JobState.PAUSED)]
        if self.running and self._current is None:
            self.running = bool(due)
            if due and self.file.take_turn():
                self._current = job = due.pop(0)
                job.state, job.text, job.notes = JobState.RUNNING, "Setting up", ""
                self._stop_timing(job)
                self._runner.start(job.arguments)
        untimed = [job for job in due if job.state is JobState.WAITING and job.estimate is None]
        if self._timed is None and untimed and not self._closed:
            self._timed, self._timing_broken_off = untimed[0], False
            self._timer.start([*untimed[0].arguments, "--dry-run"])

    def _stop_timing(self, job: QueuedJob) -> None:
        if job is self._timed:
            self._timing_broken_off = True
            self._timer.kill()

    def _timing_ended(self, result: dict[str, Any] | None, why: str) -> None:
        with self._editing():
            job, self._timed = self._timed, None
            if job is not None and job.state is JobState.WAITING and not self._timing_broken_off:
                job.estimate, job.notes = result, why or _notes(result)
                job.state = JobState.WAITING if result else JobState.FAILED
            self._go_on()

    def _progressed(self, share: float | None, text: str) -> None:
        if (job := self._current) is not None:
            begins = (job.share is None) != (share is None)
            job.share, job.text = share, text
            if begins:  # The rest of its progress is not stored.
                self.look()
            else:
                self.changed.emit()

    def _run_ended(self, result: dict[str, Any] | None, why: str) -> None:
        with self._editing():
            job, self._current = self._current, None
            assert job is not None
            self.file.end_turn()
            if result is not None:  # It may have ended just before it was stopped.
                job.state = JobState.INCOMPLETE if result["failed"] else JobState.DONE
                job.share, job.notes = None, _notes(result)
                flagged = len(result["flagged_frames"])
                job.text = f"{flagged:,} of {result['frames']:,} frames flagged" * bool(flagged)
                job.estimate = {key: result[key] for key in ("frames", "bytes")}
                job.estimate["seconds"] = result["frames"] * result["seconds_per_frame"]
            elif job.state is JobState.RUNNING:
                job.state, job.notes, job.text = JobState.FAILED, why, ""
            elif job.state is JobState.CANCELLED:
                self._abandon(job)
            self._go_on()

    def _abandon(self, job: QueuedJob) -> None:
        # Until a job has begun its frames, the work beside its output may be another's.
        if job.share is not None:
            job.share = None
            self.abandoned.emit(job.output)


def _notes(result: dict[str, Any] | None) -> str:
    """What the command has said about bad files, and then about the series."""
    if result is None:
        return ""
    return "\n".join([*(one["message"] for one in result["failed"]), *result["notes"]])
