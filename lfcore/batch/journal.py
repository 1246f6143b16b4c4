"""The folder OUT.unfinished, which holds a job's work until the output is whole.

    lock                 held by the process that runs the job
    run-NNNN/job.json    the job's state at its start; without it, the run counts for nothing
    run-NNNN/volumes     float32 volumes, at their final places in a file of the output's format
    run-NNNN/journal     a line of JSON for each batch of volumes that has been written
    made/                the files that are being made from those volumes
    ready.json           the names that the finished files are about to get

A process may be killed between any two steps here, and no finished volume is lost.

There is one run. When a job's inputs change, a new run is filled from the old one, and takes its
place. Version 1 of the format kept all its runs, so a folder of that version may have several.
"""

import json
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from lfcore.common.errors import InputError, check_version, prefix_errors
from lfcore.common.units import format_bytes
from lfcore.io.atomic import (
    atomic_write,
    existing_folder,
    flush_to_disk,
    put_in_place,
    remove,
    replacing,
    work_path,
    writing,
)
from lfcore.io.images import array_checksum
from lfcore.io.volumes import metadata
from lfcore.io.volumes.ome_tiff import TiffVolumes
from lfcore.io.volumes.volume import Floats, VolumeWriter, is_zarr_name, writer_type

from .state import JobState, VolumeRecord

VERSION = 2

# In version 1, the voxels of a TIFF started at this byte.
_VERSION_1_DATA_OFFSET = 16
# A system writes its buffers out within this time. Later volumes may be lost in a power cut.
_BUFFERED_S = 120


@dataclass(frozen=True)
class _Entry:
    """One line of a journal, which lists a batch of consecutive volumes.

    `records` are by volume index, and `crc32` is the checksum of their voxels. `clock_s` is when
    they were written, in seconds since 1970. `length` is the line's size in bytes.
    """

    records: dict[int, VolumeRecord]
    crc32: int
    clock_s: float
    length: int


class Journal:
    """A journal stores a job's volumes in a run's folder, and lists those that are safely there.

    Opening it adds the listed volumes' records to `state`, up to the first batch that a kill or a
    power cut left incomplete. `volumes` reads and writes the voxels at `volumes_path`. Nothing may
    be added to a journal of an older format `version`.
    """

    def __init__(self, folder: Path, output: Path, state: JobState, version: int = VERSION) -> None:
        self.folder, self.state, self.version = folder, state, version
        self.volumes_path = path = folder / "volumes"
        self.volumes: VolumeWriter
        if version == 1 and not is_zarr_name(output):
            self.volumes = TiffVolumes(path, state.shape, "float32", _VERSION_1_DATA_OFFSET)
        else:
            self.volumes = writer_type(output)(path, state.shape, "float32")
        self._file = (folder / "journal").open("ab")
        entries, intact_bytes = _read_entries(folder), 0
        for entry in entries:
            if entry.clock_s > entries[-1].clock_s - _BUFFERED_S and not self._is_intact(entry):
                break
            state.volumes.update(entry.records)
            intact_bytes += entry.length
        self._file.truncate(intact_bytes)

    def add(self, index: int, volumes: Sequence[Floats], records: Sequence[VolumeRecord]) -> None:
        """Write consecutive ZYX volumes from `index` on, and then list them in the journal."""
        self.volumes.write(index, *volumes)
        entry = {
            "index": index,
            "volumes": [record.to_json() for record in records],
            "crc32": array_checksum(volumes),
            "clock": time.time(),
        }
        self._file.write(json.dumps(entry).encode() + b"\n")
        self._file.flush()
        self.state.volumes.update(enumerate(records, index))

    def close(self) -> None:
        """Close the run's files."""
        for part in (self.volumes, self._file):
            with suppress(OSError):  # What a full disk refused is not in the journal.
                part.close()

    def _is_intact(self, entry: _Entry) -> bool:
        with suppress(ValueError):  # A torn chunk does not decode.
            return array_checksum(map(self.volumes.read, entry.records)) == entry.crc32
        return False


class WorkFolder:
    """A context manager that gives one process the folder OUT.unfinished of an output.

    After `recover`, `journals` are those that earlier processes left, the oldest first. `published`
    is true if the last process had finished the output, and `recover` has moved it into place. A
    folder that holds no volumes is removed at the end.
    """

    def __init__(self, output: Path) -> None:
        self.output, self.folder = output, unfinished_folder(output)
        self.journals: list[Journal] = []
        self.published = False
        self._lock = FileLock(self.folder / "lock", timeout=0)
        self._ready = self.folder / "ready.json"

    def __enter__(self) -> Self:
        with writing(self.output):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise InputError(f"{self.output}: another job is writing it") from None
        return self

    def __exit__(self, *error: object) -> None:
        self._close_journals()
        with suppress(OSError):
            sizes = ((run / "journal").stat().st_size for run in _runs_in(self.folder))
            if not self._ready.exists() and not any(sizes):
                self.clear()
        self._lock.release()
        with suppress(OSError):
            if not _runs_in(self.folder) and not self._ready.exists():
                (self.folder / "lock").unlink(missing_ok=True)
                self.folder.rmdir()

    def recover(self) -> None:
        """Complete a `publish` that was interrupted, and open the journals that are left."""
        if self._ready.exists():
            self._move_ready_files()
            self.clear()
            self.published = True
        runs = _read_runs(self.folder)
        _remove_runs(run for run in sorted(self.folder.glob("run-*")) if run not in runs)
        for run, (state, version) in runs.items():
            self.journals.append(Journal(run, self.output, state, version))

    @contextmanager
    def new_journal(self, state: JobState) -> Iterator[Journal]:
        """Yield an empty journal, which replaces all older journals if the `with` block succeeds.

        The block may copy volumes from the older journals. Until it ends, a kill leaves those
        whole.
        """
        numbers = (int(run.name.removeprefix("run-")) for run in _runs_in(self.folder))
        folder = self.folder / f"run-{max(numbers, default=-1) + 1:04}"
        remove(folder)
        folder.mkdir()
        older, stored = self.journals, state.to_metadata() | {"version": VERSION}
        journal = Journal(folder, self.output, replace(state, volumes={}))
        self.journals = [*older, journal]
        try:
            yield journal
            if older:  # Their volumes are safe from a power cut, so the copies must be too.
                flush_to_disk(folder)
        except BaseException:
            with suppress(OSError):  # The copies are of no use, and may have filled the disk.
                self.discard(journal)
            raise
        with atomic_write(folder / "job.json") as partial:
            partial.write_text(json.dumps(stored))
        for old in older:
            self.discard(old)

    def discard(self, journal: Journal) -> None:
        """Delete a journal with its volumes."""
        journal.close()
        self.journals.remove(journal)
        _remove_runs([journal.folder])

    def empty_scratch_folder(self) -> Path:
        """Return an empty folder, in which files can be made before they get their names."""
        remove(folder := self.folder / "made")
        folder.mkdir()
        return folder

    def publish(self, files: Mapping[Path, Path]) -> None:
        """Move each of the `files` from this folder to its final path, and delete all the rest.

        The final paths lie beside the output, and the moves are made in order.
        """
        self._close_journals()
        moves = {made.relative_to(self.folder).as_posix(): to.name for made, to in files.items()}
        with atomic_write(self._ready) as partial:
            partial.write_text(json.dumps(moves))
        self._move_ready_files()
        with suppress(OSError):  # The job has succeeded, and the next one clears what is left.
            self.clear()

    def clear(self) -> None:
        """Delete all the work in the folder."""
        self._close_journals()
        _remove_runs(sorted(self.folder.glob("run-*")))
        for pattern in ("made", "replaced-*", ".*.partial", self._ready.name):
            for path in self.folder.glob(pattern):
                remove(path)

    def _move_ready_files(self) -> None:
        """Move the files that ready.json lists. One that cannot be moved waits for the next job."""
        for index, (made, name) in enumerate(json.loads(self._ready.read_bytes()).items()):
            if (self.folder / made).exists():
                with replacing(path := self.output.with_name(name)):
                    put_in_place(self.folder / made, path, self.folder / f"replaced-{index}")

    def _close_journals(self) -> None:
        while self.journals:
            self.journals.pop().close()


def unfinished_folder(output: Path) -> Path:
    """Return the path of the folder OUT.unfinished, which need not exist."""
    return work_path(output, ".unfinished")


def unfinished_states(output: Path) -> list[JobState]:
    """Return the state of each journal in an output's OUT.unfinished, the oldest first.

    This locks and changes nothing, and checks no voxels, so it may be called while a job runs.
    """
    states = []
    with suppress(OSError):
        for run, (state, _) in _read_runs(unfinished_folder(output)).items():
            for entry in _read_entries(run):
                state.volumes.update(entry.records)
            states.append(state)
    return states


def scratch_bytes(output: Path) -> int:
    """Return the size of the half-made files in OUT.unfinished, which the next job deletes."""
    total = 0
    with suppress(OSError):
        for path in (unfinished_folder(output) / "made").rglob("*"):
            total += path.stat().st_size
    return total


def discard_unfinished(output: Path) -> None:
    """Delete the unfinished work towards an output, unless a job is running on it."""
    if unfinished_folder(output).is_dir():
        with WorkFolder(output) as work, writing(output):
            work.clear()


def check_space(
    output: Path,
    needed_bytes: int,
    advice: str = "choose another disk, fewer frames or a smaller region",
) -> None:
    """Raise InputError, with this advice, unless the output's disk has so many bytes free."""
    with writing(output):
        free = shutil.disk_usage(existing_folder(output)).free
    if needed_bytes > free:
        raise InputError(
            f"{output}: needs {format_bytes(needed_bytes)}, and its disk has "
            f"{format_bytes(free)} free; make room, or {advice}"
        )


def _runs_in(folder: Path) -> list[Path]:
    return sorted(job.parent for job in folder.glob("run-*/job.json"))


def _read_runs(folder: Path) -> dict[Path, tuple[JobState, int]]:
    """Return the starting state and the format version of each run, the oldest first.

    Runs without a job.json are left out, and so are those that a later run has replaced.
    """
    runs: dict[Path, tuple[JobState, int]] = {}
    for run in _runs_in(folder):
        with prefix_errors(folder):
            try:
                stored = dict(json.loads((run / "job.json").read_bytes()))
                check_version(version := int(stored["version"]), VERSION)
                state = JobState.from_metadata(stored | {"version": metadata.VERSION})
            except InputError:
                raise
            except (KeyError, TypeError, ValueError) as error:
                raise InputError("is damaged; delete it to start afresh") from error
        if version > 1:  # It has taken the place of those before it, which a kill has left.
            runs.clear()
        runs[run] = state, version
    return runs


def _remove_runs(runs: Iterable[Path]) -> None:
    for run in runs:
        remove(run / "job.json")  # First, so that no half-deleted run is taken for a whole one.
        remove(run)


def _read_entries(run: Path) -> list[_Entry]:
    """Return a journal's entries up to the first line that is incomplete or damaged."""
    entries, end = [], 0
    with suppress(KeyError, TypeError, ValueError):
        for line in (run / "journal").read_bytes().split(b"\n")[:-1]:
            stored = json.loads(line)
            start = stored.get("index", end)  # In version 1, each batch follows the last.
            records = dict(enumerate(map(VolumeRecord.from_json, stored["volumes"]), start))
            entries.append(_Entry(records, stored["crc32"], stored["clock"], len(line) + 1))
            end = start + len(records)
    return entries
