"""The queue of batch jobs, which are timed when they are added and run one after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PySide6.QtCore import QObject, QTimer, Signal

from lfcore.calibration.derived_scopes import describe_planes
from lfcore.common.errors import InputError

from .job_file import JobFile, JobStatus, QueuedJob
from .process import ReconstructProcess

# How often the list is read for what other windows have done to it.
_POLL_MS = 1000
_ENDED = JobStatus.DONE, JobStatus.INCOMPLETE


class JobQueue(QObject):
    """The job queue runs its jobs in turn, and a dry run of each new one for its estimate.

    All windows show the same list, `all`, and only one of them runs a job at any moment. `running`
    says that this window is working through the list. `changed` follows any change, and `abandoned`
    carries the output of a cancelled job that has left work on the disk.
    """

    changed = Signal()
    abandoned = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.file = JobFile()
        self.all = self.file.merge([], None)
        self.running = self._closed = False
        self._current: QueuedJob | None = None
        self._estimating: QueuedJob | None = None
        self._estimate_cancelled = False
        self._runner, self._estimator = ReconstructProcess(self), ReconstructProcess(self)
        self._runner.progressed.connect(self._progressed)
        self._runner.kept.connect(self._kept)
        self._runner.ended.connect(self._run_ended)
        self._estimator.ended.connect(self._estimate_ended)
        self._poller = QTimer(self, interval=_POLL_MS)
        self._poller.timeout.connect(self.look)
        self._poller.start()

    def look(self) -> None:
        """Read other windows' changes to the list, and start a job that waited for the turn."""
        with self._editing():
            if self.running:
                self._start_next()

    def add(self, job: QueuedJob) -> None:
        """Add a job at the end, or in the place of the listed job with the same output.

        Raise InputError if the listed job is running, or has other inputs and is waiting or paused.
        """
        with self._editing():
            old = next((other for other in self.all if other.output == job.output), None)
            if old is None:
                self.all.append(job)
            elif old.state is JobStatus.RUNNING or old.elsewhere:
                raise InputError(f"{job.output}: a running job writes it; choose another name")
            elif old.state in (JobStatus.WAITING, JobStatus.PAUSED) and old.inputs != job.inputs:
                raise InputError(
                    f"{job.output}: a job with other inputs will write it; choose another name, or "
                    "remove that job"
                )
            else:
                self.all[self.all.index(old)] = job
                self._stop_estimating(old)
            self._start_next()

    def run(self) -> None:
        """Start to run the jobs that are waiting or paused."""
        with self._editing():
            self.running = True
            self._start_next()

    def pause(self) -> None:
        """Stop the running job at once, and start no other. It can be resumed."""
        with self._editing():
            self.running = False
            if self._current is not None and self._current.state is JobStatus.RUNNING:
                self._current.state = JobStatus.PAUSED
                self._runner.kill()

    def cancel(self, job: QueuedJob) -> None:
        """Stop a job and abandon its work, unless it has ended meanwhile."""
        with self._editing():
            if not self._may_change(job) or job.state in _ENDED:
                return
            job.state, job.text = JobStatus.CANCELLED, ""
            self._stop_estimating(job)
            if job is self._current:
                self._runner.kill()
            else:
                self._abandon(job)

    def retry(self, job: QueuedJob) -> None:
        """Let a job that failed, was cancelled or lacks some files wait for another run."""
        with self._editing():
            if self._may_change(job) and job.state is not JobStatus.DONE:
                job.state, job.notes, job.text = JobStatus.WAITING, "", ""
                self._start_next()

    def remove(self, job: QueuedJob) -> None:
        """Take a job off the list, and leave its files."""
        with self._editing():
            if self._may_change(job):
                self.all.remove(job)
                self._stop_estimating(job)

    def shut_down(self) -> None:
        """End this window's processes for good, and leave the list as it is."""
        self._poller.stop()
        self.pause()
        self._closed = self._estimate_cancelled = True
        self._runner.kill(wait=True)
        self._estimator.kill(wait=True)
        self.file.end_turn()

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """Let the block edit the list as all windows have left it, and store its changes."""
        try:
            with self.file.locked():
                self.all = self.file.merge(self.all, self._current)
                yield
                self.all = self.file.merge(self.all, self._current)
        finally:
            self.changed.emit()

    def _may_change(self, job: QueuedJob) -> bool:
        """Return whether the job is still listed, and no other window is running it."""
        return job in self.all and not job.elsewhere

    def _start_next(self) -> None:
        """Start the next job if this window may, and the next dry run if none is under way."""
        due = [job for job in self.all if job.state in (JobStatus.WAITING, JobStatus.PAUSED)]
        if self.running and self._current is None:
            self.running = bool(due)
            if due and self.file.take_turn():
                self._current = job = due.pop(0)
                job.state, job.text, job.notes = JobStatus.RUNNING, "Setting up", ""
                self._stop_estimating(job)
                self._runner.start(job.arguments)
        untimed = [job for job in due if job.state is JobStatus.WAITING and job.estimate is None]
        if self._estimating is None and untimed and not self._closed:
            self._estimating, self._estimate_cancelled = untimed[0], False
            self._estimator.start([*untimed[0].arguments, "--dry-run"])

    def _stop_estimating(self, job: QueuedJob) -> None:
        if job is self._estimating:
            self._estimate_cancelled = True
            self._estimator.kill()

    def _estimate_ended(self, result: dict[str, Any] | None, why: str) -> None:
        with self._editing():
            job, self._estimating = self._estimating, None
            if job is not None and job.state is JobStatus.WAITING and not self._estimate_cancelled:
                job.estimate, job.notes = result, why or _notes(job, result)
                job.state = JobStatus.WAITING if result else JobStatus.FAILED
            self._start_next()

    def _progressed(self, share: float | None, text: str) -> None:
        if (job := self._current) is not None:
            begins = (job.share is None) != (share is None)
            job.share, job.text = share, text
            if begins:  # The rest of its progress is not stored.
                self.look()
            else:
                self.changed.emit()

    def _kept(self, note: str) -> None:
        with self._editing():
            if (job := self._current) is not None and note not in job.kept_notes:
                job.kept_notes += (note,)

    def _run_ended(self, result: dict[str, Any] | None, why: str) -> None:
        with self._editing():
            job, self._current = self._current, None
            assert job is not None
            self.file.end_turn()
            if result is not None:  # It may have ended just before it was stopped.
                job.state = JobStatus.INCOMPLETE if result["failed"] else JobStatus.DONE
                job.share, job.notes = None, _notes(job, result)
                flagged = len(result["flagged_frames"])
                job.text = f"{flagged:,} of {result['frames']:,} frames flagged" * bool(flagged)
                job.estimate = {key: result[key] for key in ("frames", "bytes")}
                job.estimate["seconds"] = result["frames"] * result["seconds_per_frame"]
            elif job.state is JobStatus.RUNNING:
                job.state, job.notes, job.text = JobStatus.FAILED, why, ""
            elif job.state is JobStatus.CANCELLED:
                self._abandon(job)
            self._start_next()

    def _abandon(self, job: QueuedJob) -> None:
        """Ask for a cancelled job's unfinished work to be deleted, if it has begun its frames."""
        # Until a job has begun its frames, the work beside its output may be another's.
        if job.share is not None:
            job.share = None
            self.abandoned.emit(job.output)


def _notes(job: QueuedJob, result: dict[str, Any] | None) -> str:
    """Return the messages on bad files in a job's JSON result and its notes, a line each.

    Then come the causes of flagged frames, and the planes if the job chose them.
    """
    from lfcore.batch.report import flagged_lines  # It would delay the window's first paint.

    if result is None:
        return ""
    planes = [describe_planes(result["z_um"])] if "--z" in job.arguments else []
    failures = [one["message"] for one in result["failed"]]
    flagged = flagged_lines(result["icd"], result["flagged_frames"]) if "icd" in result else []
    return "\n".join([*failures, *result["notes"], *flagged, *planes])
