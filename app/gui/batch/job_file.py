"""The Batch tab's jobs, and their list on the disk, which all windows share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lfcore.io.places import data_folder

from ..preferences import Preferences

# The keys of an estimate that are stored, and their types.
_ESTIMATE_KEYS = {"frames": int, "bytes": int, "seconds": float}

# A job as jobs.json holds it.
_Entry = dict[str, Any]


class JobStatus(Enum):
    """A job's status says where it stands. Each value is the text that the table shows."""

    WAITING = "Waiting"
    RUNNING = "Running"
    PAUSED = "Paused"
    DONE = "Done"
    INCOMPLETE = "Done, without some files"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


@dataclass(eq=False)
class QueuedJob:
    """A queued job is one `reconstruct` command in the Batch tab's list, with these `arguments`.

    `estimate` is the result of its dry run. `share` is its progress from 0 to 1, and None until it
    has begun its frames. `text` is its latest line of progress, and `notes` are what went wrong or
    is worth knowing in its latest run. `kept_notes` name the files in which any of its runs kept
    earlier volumes.

    A job that another window is running is `elsewhere`. Its `state` here is PAUSED, which is the
    truth if that window closes.
    """

    arguments: list[str]
    output: Path
    state: JobStatus = JobStatus.WAITING
    estimate: dict[str, Any] | None = None
    share: float | None = None
    text: str = ""
    notes: str = ""
    kept_notes: tuple[str, ...] = ()
    elsewhere: bool = False

    @property
    def inputs(self) -> list[str]:
        """The files and folders that the job reads."""
        return self.arguments[: self.arguments.index("-o")]

    @property
    def all_notes(self) -> str:
        """The `notes` and then the `kept_notes`, a line each and none twice."""
        kept = (note for note in self.kept_notes if note not in self.notes)
        return "\n".join([self.notes, *kept]).strip()


class JobFile:
    """The job file, jobs.json, keeps the list of jobs and lets several windows edit it.

    A job is known by its output, and each window writes only the jobs that it has changed itself.
    One window at a time has the turn to run a job. The turn is a file lock, which the system takes
    back from a window that crashes.
    """

    def __init__(self) -> None:
        self._file = Preferences("jobs.json")
        self._turn = FileLock(data_folder() / ".jobs.turn.lock", timeout=0)
        self._merged: dict[Path, _Entry] = {}

    @property
    def problem(self) -> str:
        """A message for the user on why the list cannot be stored, or "" if it can."""
        return self._file.problem

    def locked(self) -> AbstractContextManager[None]:
        """Return a context in which no other window changes the list, or takes the turn."""
        return self._file.locked()

    def take_turn(self) -> bool:
        """Try to take the turn to run a job, until `end_turn`. Return whether that worked."""
        try:
            self._turn.acquire()
        except Timeout:
            return False
        except OSError:  # Where no file can be made, there is no shared list to take turns on.
            pass
        return True

    def end_turn(self) -> None:
        """Give up the turn, so that any window may run a job."""
        self._turn.release(force=True)

    def merge(self, jobs: Sequence[QueuedJob], running: QueuedJob | None) -> list[QueuedJob]:
        """Store what has changed in `jobs` since the last call, and return all windows' list.

        `running` is the job that this window runs. A job that is still listed with the same
        arguments stays the same object.
        """
        own = {job.output: job for job in jobs}
        entries = {job.output: _to_entry(job, running=job is running) for job in jobs}
        changed = {key: new for key, new in entries.items() if new != self._merged.get(key)}
        removed = self._merged.keys() - entries.keys()

        def edit(stored: list[Any]) -> list[Any]:
            listed = _by_output(stored)
            if running is not None:  # Any other that is marked was left by a window that crashed.
                listed = {
                    key: entry | {"running": key == running.output} for key, entry in listed.items()
                }
            return [entry for key, entry in (listed | changed).items() if key not in removed]

        with self.locked():
            if changed or removed:
                self._file.change("jobs", list[Any](), edit)
            else:
                self._file.sync()
            another_runs = self._other_window_has_turn()
        merged = []
        for output, entry in _by_output(self._file.get("jobs", list[Any]())).items():
            job, stored = own.get(output), _from_entry(entry)
            if job is None or job.arguments != stored.arguments:
                job = stored
            elif job is not running and _to_entry(stored) != _to_entry(job):
                vars(job).update(vars(stored))
            job.elsewhere = another_runs and bool(entry.get("running"))
            merged.append(job)
        self._merged = {job.output: _to_entry(job, running=job is running) for job in merged}
        return merged

    def _other_window_has_turn(self) -> bool:
        if self._turn.is_locked:
            return False
        free = self.take_turn()
        self.end_turn()
        return not free


def _by_output(stored: list[Any]) -> dict[Path, _Entry]:
    """Return the stored entries by their outputs, leaving out any that are damaged."""
    entries = {}
    for entry in stored:
        with suppress(LookupError, TypeError, ValueError):
            entries[_from_entry(entry).output] = entry
    return entries


def _to_entry(job: QueuedJob, *, running: bool = False) -> _Entry:
    """Return a job's entry. A running job is stored as paused, in case the window crashes."""
    under_way = job.state in (JobStatus.RUNNING, JobStatus.PAUSED)
    return {
        "arguments": job.arguments,
        "state": (JobStatus.PAUSED if under_way else job.state).name.lower(),
        "estimate": job.estimate and {key: job.estimate[key] for key in _ESTIMATE_KEYS},
        "begun": job.share is not None,
        "text": "" if under_way else job.text,
        "notes": job.notes,
        "kept": list(job.kept_notes),
        "running": running,
    }


def _from_entry(entry: _Entry) -> QueuedJob:
    arguments, estimate = [str(word) for word in entry["arguments"]], entry["estimate"]
    return QueuedJob(
        arguments,
        Path(arguments[arguments.index("-o") + 1]),
        JobStatus[str(entry["state"]).upper()],
        estimate and {key: kind(estimate[key]) for key, kind in _ESTIMATE_KEYS.items()},
        0.0 if entry["begun"] else None,
        str(entry["text"]),
        str(entry["notes"]),
        tuple(map(str, entry.get("kept", ()))),
    )
