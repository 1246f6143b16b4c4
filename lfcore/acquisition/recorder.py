"""The recorder, which writes every frame of a source to disk, or stops and says why."""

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

# The frames that wait for the disk may take this much memory.
QUEUE_BYTES = 2**30
# This much room is left on the disk for other programs.
RESERVE_BYTES = 2**28


@dataclass(frozen=True)
class RecordingStatus:
    """This is the state of a recording. The frames that it counts survive a crash."""

    path: Path
    # The frames that are safely in the file, the time of the last one, and the file's size.
    frames: int = 0
    seconds: float = 0.0
    nbytes: int = 0
    # The share of the queue that is in use, from 0 to 1.
    backlog: float = 0.0
    # The room that is left for the recording on its disk.
    free_bytes: int = 0
    finished: bool = False
    # Why the recording stopped by itself, if it did.
    problem: str = ""

    @property
    def seconds_left(self) -> float:
        """Return how long the recording can go on at its mean data rate until the disk is full."""
        return self.free_bytes * self.seconds / max(self.nbytes, 1)

    @property
    def summary(self) -> str:
        """Return a message that tells what was saved, and why the recording failed if it did."""
        kept = f"{self.frames:,} frames are in {self.path}" if self.frames else "No frame was saved"
        return f"The recording stopped: {self.problem}. {kept}." if self.problem else f"{kept}."


def free_bytes(folder: Path) -> int:
    """Return how many bytes a recording may take in this folder, which need not exist yet."""
    return max(0, shutil.disk_usage(existing_folder(folder / "recording")).free - RESERVE_BYTES)


class Recorder:
    """A recorder writes frames to a new TIFF in `folder`, on a thread of its own.

    The file is named by `name` and the time, and carries the `scope` and the `metadata`. The
    recording ends on `stop`, or after `most_frames`. It never has a gap: a lost frame, a slow disk
    or a full one ends it, with all earlier frames saved. Any thread may read `status`, and
    `accepting`, which tells whether it still takes frames.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        scope: Scope | None,
        metadata: Mapping[str, Any],
        most_frames: int | None = None,
    ) -> None:
        now = datetime.now().astimezone()
        metadata = {"plenoscope": version("plenoscope"), "started": now.isoformat(), **metadata}
        stem = f"{_file_name(name)}_{now:%Y-%m-%d_%H%M%S}"
        self._writer = _new_file(folder, stem, scope, metadata)
        self.status = RecordingStatus(self._writer.path)
        # It holds each frame with its time and number, and None after the last.
        self._queue: SimpleQueue[tuple[Frame, float, int] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._most_frames, self._accepted = most_frames, 0
        self._first_number, self._first_time_s = 0, 0.0
        self._waiting_bytes, self._problem = 0, ""
        self.accepting = True
        self._thread = threading.Thread(target=self._write_all, name="recorder")
        self._thread.start()

    def add(self, capture: CapturedFrame) -> None:
        """Queue a frame for writing, without waiting for the disk. After `stop`, do nothing."""
        assert capture.pixels is not None and capture.time_s is not None
        if not self._accepted:
            self._first_number, self._first_time_s = capture.number, capture.time_s
        if lost := capture.number - self._first_number - self._accepted:
            self.stop(f"the camera lost {lost} {'frame' if lost == 1 else 'frames'}")
        elif self._waiting_bytes + capture.pixels.nbytes > QUEUE_BYTES:
            self.stop("the disk is too slow; use a faster one, a smaller region or a lower rate")
        with self._lock:
            if not self.accepting:
                return
            self._waiting_bytes += capture.pixels.nbytes
            self._queue.put((capture.pixels, capture.time_s - self._first_time_s, self._accepted))
            self._accepted += 1
        if self._accepted == self._most_frames:
            self.stop()

    def stop(self, problem: str = "") -> None:
        """Take no more frames, because of `problem` if given. Queued ones are still written."""
        with self._lock:
            if self.accepting:
                self.accepting, self._problem = False, problem
                self._queue.put(None)

    def wait(self, timeout_s: float | None = None) -> RecordingStatus:
        """Wait until the file is closed or the time is up, and return the status."""
        self._thread.join(timeout_s)
        return self.status

    def _write_all(self) -> None:
        for step in (self._write_queue, self._writer.close):
            try:
                step()
            except Exception as error:
                self.stop()
                self._problem = _write_problem(error)
        self._queue = SimpleQueue()  # Lets go of frames that could not be written.
        self.status = replace(self.status, backlog=0, finished=True, problem=self._problem)

    def _write_queue(self) -> None:
        writer = self._writer
        for pixels, time_s, number in iter(self._queue.get, None):
            writer.write(pixels, time_s, number)
            with self._lock:
                self._waiting_bytes -= pixels.nbytes
            self.status = RecordingStatus(
                writer.path,
                frames=writer.frames,
                seconds=time_s,
                nbytes=writer.nbytes,
                backlog=self._waiting_bytes / QUEUE_BYTES,
                free_bytes=free_bytes(writer.path.parent),
            )
            if self.status.free_bytes <= self._waiting_bytes:
                self.stop("the disk is full")


def _write_problem(error: Exception) -> str:
    """Return the reason to give the user for an error in writing."""
    if not isinstance(error, OSError):
        return error_message(error)
    # NumPy tells only of a short write, and not why.
    return f"the disk took no more ({error.strerror or 'it is full, or limits the size of files'})"


def _file_name(name: str) -> str:
    """Return the name as a visible file may begin, or raise InputError for a bad character."""
    if found := re.search(r'[<>:"/\\|?*\x00-\x1f]', name):
        raise InputError(f"a recording's name cannot hold {found[0]!r}")
    return name.strip().lstrip(".") or "recording"


def _new_file(
    folder: Path, stem: str, scope: Scope | None, metadata: Mapping[str, Any]
) -> RecordingWriter:
    """Create the folder and the recording's file, with a number after a `stem` that is taken."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not free_bytes(folder):
            raise InputError(f"{folder}: cannot record there: the disk is full")
        content = scope.encode() if scope else None
        path, numbers = folder / f"{stem}.tif", itertools.count(2)
        while True:
            try:
                return RecordingWriter(path, content, metadata)
            except FileExistsError:
                path = folder / f"{stem}_{next(numbers)}.tif"
    except OSError as error:
        raise InputError(f"{folder}: cannot record there: {error.strerror}") from error
