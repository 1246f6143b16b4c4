"""The folder beside an output that holds its job's work until that is whole."""

import json
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from lfcore.common.errors import InputError, check_version, prefix_errors
from lfcore.common.units import format_bytes
from lfcore.io.atomic import (
    atomic_write,
    existing_folder,
    put_in_place,
    remove,
    replacing,
    work_path,
    writing,
)
from lfcore.io.images import checksum_of
from lfcore.io.volumes.metadata import VERSION
from lfcore.io.volumes.volume import Floats, VolumeWriter, writer_type

# A system writes its buffers out within this time. Later volumes may be lost in a power cut.
_BUFFERED_S = 120


class Run:
    """The float32 volumes of one list of inputs, and a journal with a line for each batch of them.

    `facts` are those of the output to be. Their `volumes` hold a record for each that is done.
    """

    def __init__(self, folder: Path, output: Path) -> None:
        self.folder, self.path = folder, folder / "volumes"
        self.metadata = _read_job(folder)
        self.store: VolumeWriter = writer_type(output)(
            self.path, tuple(self.metadata["shape"]), "float32"
        )
        self.read = self.store.read
        self._journal = (folder / "journal").open("ab")
        self._journal.truncate(self._take_up((folder / "journal").read_bytes()))

    def add(self, volumes: Sequence[Floats], records: list[Any]) -> None:
        """Write the next volumes, and then their records to the journal."""
        self.store.write(len(self.metadata["volumes"]), *volumes)
        checksum = checksum_of(volumes)
        entry = {"volumes": records, "crc32": checksum, "clock": time.time()}
        self._journal.write(json.dumps(entry).encode() + b"\n")
        self._journal.flush()
        self.metadata["volumes"] += records

    def close(self) -> None:
        for part in (self.store, self._journal):
            with suppress(OSError):  # What a full disk refused is not in the journal.
                part.close()

    def _take_up(self, journal: bytes) -> int:
        """Note the batches up to the first that is torn, and give the length of their lines."""
        entries, kept = _entries(journal), 0
        for entry, length in entries:
            if entry["clock"] > entries[-1][0]["clock"] - _BUFFERED_S and not self._holds(entry):
                break
            self.metadata["volumes"] += entry["volumes"]
            kept += length
        return kept

    def _holds(self, entry: Mapping[str, Any]) -> bool:
        start = len(self.metadata["volumes"])
        with suppress(ValueError):  # A torn chunk does not decode.
            volumes = map(self.read, range(start, start + len(entry["volumes"])))
            return bool(checksum_of(volumes) == entry["crc32"])
        return False


class Unfinished:
    """NAME.unfinished, for one process at a time. Any step may be the last before a kill.

    `runs` are the oldest first. There are several where files were mended or added meanwhile.
    `published` tells that the output has just got its name, which the last process did not reach.
    """

    def __init__(self, output: Path) -> None:
        self.output, self.folder = output, unfinished_folder(output)
        self.runs: list[Run] = []
        self.published = False
        self._lock = FileLock(self.folder / "lock", timeout=0)
        self._ready, self._made = self.folder / "ready.json", self.folder / "made"

    def __enter__(self) -> Self:
        with writing(self.output):
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
            except Timeout:
                raise InputError(f"{self.output}: another job is writing it") from None
        return self

    def __exit__(self, *error: object) -> None:
        self._close_runs()
        with suppress(OSError):
            if not self._ready.exists() and not any(p.stat().st_size for p in self._in("journal")):
                self.clear()
        self._lock.release()
        with suppress(OSError):
            if not self._in("job.json") and not self._ready.exists():
                (self.folder / "lock").unlink(missing_ok=True)
                self.folder.rmdir()

    def take_up(self) -> None:
        if self._ready.exists():
            self._move()
            self.clear()
            self.published = True
        for job in self._in("job.json"):
            self.runs.append(Run(job.parent, self.output))

    def begin(self, facts: Mapping[str, Any]) -> Run:
        folder = self.folder / f"run-{len(self.runs):04}"
        remove(folder)
        with atomic_write(folder / "job.json") as partial:
            partial.write_text(json.dumps(facts))
        self.runs.append(Run(folder, self.output))
        return self.runs[-1]

    def empty_folder(self) -> Path:
        """For the files that are made from a finished run."""
        remove(self._made)
        self._made.mkdir()
        return self._made

    def publish(self, files: Mapping[Path, Path]) -> None:
        """Give these files their names, in this order, and remove all else."""
        self._close_runs()
        moves = {made.relative_to(self.folder).as_posix(): to.name for made, to in files.items()}
        with atomic_write(self._ready) as partial:
            partial.write_text(json.dumps(moves))
        self._move()
        with suppress(OSError):  # The job has succeeded, and the next one clears what is left.
            self.clear()

    def clear(self) -> None:
        self._close_runs()
        for job in reversed(self._in("job.json")):  # Without it, the rest of a run is rubbish.
            remove(job)
        for pattern in ("run-*", "made", "replaced-*", ".*.partial", self._ready.name):
            for path in self.folder.glob(pattern):
                remove(path)

    def _move(self) -> None:
        """A file that cannot have its name yet stays here, for the next run to move."""
        for index, (made, name) in enumerate(json.loads(self._ready.read_bytes()).items()):
            if (self.folder / made).exists():
                with replacing(path := self.output.with_name(name)):
                    put_in_place(self.folder / made, path, self.folder / f"replaced-{index}")

    def _in(self, name: str) -> list[Path]:
        return sorted(self.folder.glob(f"run-*/{name}"))

    def _close_runs(self) -> None:
        while self.runs:
            self.runs.pop().close()


def unfinished_folder(output: Path) -> Path:
    return work_path(output, ".unfinished")


def begun_facts(output: Path) -> dict[str, Any] | None:
    """Those of the latest run. Nothing is locked or changed, so a job may be at work on it."""
    with suppress(OSError):
        if job := max(unfinished_folder(output).glob("run-*/job.json"), default=None):
            facts, entries = _read_job(job.parent), _entries(job.with_name("journal").read_bytes())
            return facts | {"volumes": [one for entry, _ in entries for one in entry["volumes"]]}
    return None


def _read_job(run: Path) -> dict[str, Any]:
    with prefix_errors(run.parent):
        try:
            facts = dict(json.loads((run / "job.json").read_bytes()))
            version = int(facts["version"])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError("is damaged; delete it to start afresh") from error
        check_version(version, VERSION)
    return facts


def _entries(journal: bytes) -> list[tuple[dict[str, Any], int]]:
    """Those before the first torn line, and the lengths of their lines."""
    entries = []
    with suppress(ValueError):
        for line in journal.split(b"\n")[:-1]:
            entries.append((json.loads(line), len(line) + 1))
    return entries


def discard_unfinished(output: Path) -> None:
    if unfinished_folder(output).is_dir():
        with Unfinished(output) as work, writing(output):
            work.clear()


def check_space(output: Path, needed: int) -> None:
    with writing(output):
        free = shutil.disk_usage(existing_folder(output)).free
    if needed > free:
        raise InputError(
            f"{output}: needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free; "
            "make room, or choose another disk, fewer frames or a smaller region"
        )
