"""One job of the Batch tab."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lfcore.io.places import data_folder

from ..preferences import Preferences


class JobState(Enum):
    WAITING = "Waiting"
    RUNNING = "Running"
    PAUSED = "Paused"
    DONE = "Done"
    INCOMPLETE = "Done, without some files"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


@dataclass(eq=False)
class QueuedJob:
    """`arguments` are the command's. `estimate` is the result of its dry run. `share` is None
    until the job has begun its frames. `notes` are what went wrong, or is worth knowing.

    A job that another window is running is `elsewhere`. Its state in this window is paused, which
    is what it becomes if that window ends.
    """

    arguments: list[str]
    output: Path
    state: JobState = JobState.WAITING
    estimate: dict[str, Any] | None = None
    share: float | None = None
    text: str = ""
    notes: str = ""
    elsewhere: bool = False

    @property
    def inputs(self) -> list[str]:
        return self.arguments[: self.arguments.index("-o")]


# JOINED: The list of jobs on the disk, which outlives the window and which all windows share.


_FIGURES = {"frames": int, "bytes": int, "seconds": float}

_Entry = dict[str, Any]


class JobFile:
    """A job is known by its output. Each window writes only the jobs that it has changed itself.

    One window at a time has the turn to run a job. The turn is a file lock, which the system
    takes back from a window that crashes.
    """

    def __init__(self) -> None:
        self._file = Preferences("jobs.json")
        self._turn = FileLock(data_folder() / ".jobs.turn.lock", timeout=0)
        self._merged: dict[Path, _Entry] = {}

    @property
    def problem(self) -> str:
        """Why the list is not kept, for the user."""
        return self._file.problem

    def locked(self) -> AbstractContextManager[None]:
        """No other window changes the list, or takes the turn, within this block."""
        return self._file.locked()

    def take_turn(self) -> bool:
        """Whether this window may run a job now. If so, no other may until `end_turn`."""
        try:
            self._turn.acquire()
        except Timeout:
            return False
        except OSError:  # Where no file can be made, there is no shared list to take turns on.
            pass
        return True

    def end_turn(self) -> None:
        self._turn.release(force=True)

    def merge(self, jobs: Sequence[QueuedJob], running: QueuedJob | None) -> list[QueuedJob]:
        """Store what has changed in `jobs` since the last call, and give the list as it now is.

        `running` is the job that this window runs. A job that is still listed with the same
        arguments stays the same object.
        """
        own = {job.output: job for job in jobs}
        entries = {job.output: _entry(job, running=job is running) for job in jobs}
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
            another_runs = self._is_anothers_turn()
        merged = []
        for output, entry in _by_output(self._file.get("jobs", list[Any]())).items():
            job, stored = own.get(output), _job(entry)
            if job is None or job.arguments != stored.arguments:
                job = stored
            elif job is not running and _entry(stored) != _entry(job):
                vars(job).update(vars(stored))
            job.elsewhere = another_runs and bool(entry.get("running"))
            merged.append(job)
        self._merged = {job.output: _entry(job, running=job is running) for job in merged}
        return merged

    def _is_anothers_turn(self) -> bool:
        if self._turn.is_locked:
            return False
        free = self.take_turn()
        self.end_turn()
        return not free


def _by_output(stored: list[Any]) -> dict[Path, _Entry]:
    """A damaged entry is left out, and the others are kept."""
    entries = {}
    for entry in stored:
        with suppress(LookupError, TypeError, ValueError):
            entries[_job(entry).output] = entry
    return entries


def _entry(job: QueuedJob, *, running: bool = False) -> _Entry:
    """A running job is kept as paused, which it is if the window ends without warning."""
    under_way = job.state in (JobState.RUNNING, JobState.PAUSED)
    return {
        "arguments": job.arguments,
        "state": (JobState.PAUSED if under_way else job.state).name.lower(),
        "estimate": job.estimate and {key: job.estimate[key] for key in _FIGURES},
        "begun": job.share is not None,
        "text": "" if under_way else job.text,
        "notes": job.notes,
        "running": running,
    }


def _job(entry: _Entry) -> QueuedJob:
    arguments, estimate = [str(word) for word in entry["arguments"]], entry["estimate"]
    return QueuedJob(
        arguments,
        Path(arguments[arguments.index("-o") + 1]),
        JobState[str(entry["state"]).upper()],
        estimate and {key: kind(estimate[key]) for key, kind in _FIGURES.items()},
        0.0 if entry["begun"] else None,
        str(entry["text"]),
        str(entry["notes"]),
    )
