"""Writing every frame of a source to disk, or stopping with the reason."""

import itertools
import re
import shutil
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, error_message
from lfcore.io.atomic import existing_folder
from lfcore.io.images import Frame
from lfcore.io.recordings import RecordingWriter

from .sources import CapturedFrame

# The frames that may wait for the disk, and the room that is left on it for other programs.
QUEUE_BYTES = 2**30
RESERVE_BYTES = 2**28


@dataclass(frozen=True)
class RecordingStatus:
    """`frames` are acknowledged: they are in the file, and outlive the process. `backlog` is the
    share of the queue that is in use. A `problem` is why the recording stopped by itself."""

    path: Path
    frames: int = 0
    seconds: float = 0.0
    nbytes: int = 0
    backlog: float = 0.0
    free_bytes: int = 0
    finished: bool = False
    problem: str = ""

    @property
    def seconds_left(self) -> float:
        """Until the disk is full."""
        return self.free_bytes * self.seconds / max(self.nbytes, 1)

    @property
    def summary(self) -> str:
        kept = f"{self.frames:,} frames are in {self.path}" if self.frames else "No frame was saved"
        return f"The recording stopped: {self.problem}. {kept}." if self.problem else f"{kept}."


def free_bytes(folder: Path) -> int:
    """What a recording may take in this folder, which need not exist yet."""
    return max(0, shutil.disk_usage(existing_folder(folder / "recording")).free - RESERVE_BYTES)


class Recorder:
    """Makes a new file in `folder`, named by `name` and the time. It ends after `most_frames`.

    It never leaves a gap. What would make one ends the recording, with all earlier frames saved.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        scope: Scope | None,
        facts: Mapping[str, Any],
        most_frames: int | None = None,
    ) -> None:
        now = datetime.now().astimezone()
        facts = {"plenoscope": version("plenoscope"), "started": now.isoformat(), **facts}
        self._writer = _new_file(folder, f"{_checked(name)}_{now:%Y-%m-%d_%H%M%S}", scope, facts)
        self.status = RecordingStatus(self._writer.path)
        self._queue: SimpleQueue[tuple[Frame, float, int] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._most_frames, self._first, self._taken = most_frames, (0, 0.0), 0
        self._waiting_bytes, self._problem = 0, ""
        self.accepting = True
        self._thread = threading.Thread(target=self._write_all, name="recorder")
        self._thread.start()

    def add(self, capture: CapturedFrame) -> None:
        """It never waits for the disk."""
        assert capture.pixels is not None and capture.time_s is not None
        if not self._taken:
            self._first = capture.number, capture.time_s
        if lost := capture.number - self._first[0] - self._taken:
            self.stop(f"the camera lost {lost} {'frame' if lost == 1 else 'frames'}")
        elif self._waiting_bytes + capture.pixels.nbytes > QUEUE_BYTES:
            self.stop("the disk is too slow; use a faster one, a smaller region or a lower rate")
        with self._lock:
            if not self.accepting:
                return
            self._waiting_bytes += capture.pixels.nbytes
            self._queue.put((capture.pixels, capture.time_s - self._first[1], self._taken))
            self._taken += 1
        if self._taken == self._most_frames:
            self.stop()

    def stop(self, problem: str = "") -> None:
        """Take no more frames. Those that wait are still written."""
        with self._lock:
            if self.accepting:
                self.accepting, self._problem = False, problem
                self._queue.put(None)

    def wait(self, timeout_s: float | None = None) -> RecordingStatus:
        self._thread.join(timeout_s)
        return self.status

    def _write_all(self) -> None:
        for step in (self._write_queue, self._writer.close):
            try:
                step()
            except Exception as error:
                self.stop()
                self._problem = _cause(error)
        self._queue = SimpleQueue()  # Lets go of frames that could not be written.
        self.status = replace(self.status, backlog=0, finished=True, problem=self._problem)

    def _write_queue(self) -> None:
        writer = self._writer
        for pixels, time_s, number in iter(self._queue.get, None):
            writer.write(pixels, time_s, number)
            with self._lock:
                self._waiting_bytes -= pixels.nbytes
            backlog, free = self._waiting_bytes / QUEUE_BYTES, free_bytes(writer.path.parent)
            sizes = writer.frames, time_s, writer.nbytes, backlog, free
            self.status = RecordingStatus(writer.path, *sizes)
            if free <= self._waiting_bytes:
                self.stop("the disk is full")


def _cause(error: Exception) -> str:
    if not isinstance(error, OSError):
        return error_message(error)
    # NumPy tells only of a short write, and not why.
    return f"the disk took no more ({error.strerror or 'it is full, or limits the size of files'})"


def _checked(name: str) -> str:
    if found := re.search(r'[<>:"/\\|?*\x00-\x1f]', name):
        raise InputError(f"a recording's name cannot hold {found[0]!r}")
    return name.strip().lstrip(".") or "recording"


def _new_file(
    folder: Path, stem: str, scope: Scope | None, facts: Mapping[str, Any]
) -> RecordingWriter:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not free_bytes(folder):
            raise InputError(f"{folder}: cannot record there: the disk is full")
        content = scope.encode() if scope else None
        for count in itertools.count(1):
            try:
                suffix = f"_{count}" if count > 1 else ""
                return RecordingWriter(folder / f"{stem}{suffix}.tif", content, facts)
            except FileExistsError:
                continue
    except OSError as error:
        raise InputError(f"{folder}: cannot record there: {error.strerror}") from error
    raise AssertionError
