"""The frames that wait on disk to be fine-tuned on. It needs no torch."""

import hashlib
import logging
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.atomic import atomic_write, writing
from lfcore.io.frames.series import FrameFile
from lfcore.io.images import Frame, check_frame
from lfcore.io.places import data_folder
from lfcore.io.volumes.volume import Floats
from lfcore.reconstruction.quality.verdict import Verdict

from .entries import (
    FRAME_FORMAT,
    STACK_FORMAT,
    QueueEntry,
    lenslet_picture,
    likeness_of,
    read_truth,
    thumbnail_of,
)

MOST_BYTES, MOST_FRAMES = 2**30, 200
_SUFFIXES = ".frame", ".stack", ".scope"
_PATIENCE_S = 60


def tuning_folder(folder: str | Path | None = None) -> Path:
    """It holds the queue, and the models that came of it."""
    return data_folder() / "finetune" if folder is None else Path(folder)


class TuningQueue:
    """One file to a frame, each whole or absent, with the scope that it was taken with.

    Any thread or process may call any method, and `entries` never waits for the others. When the
    queue is full, the oldest frame that came by itself and has no true stack makes room.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        most_bytes: int = MOST_BYTES,
        most_frames: int = MOST_FRAMES,
    ) -> None:
        self.folder = tuning_folder(folder) / "queue"
        self.most_bytes, self.most_frames = most_bytes, most_frames
        self._known: dict[tuple[Path, bool], QueueEntry] = {}

    def entries(self, scope: Scope | None = None) -> list[QueueEntry]:
        """Oldest first: those of the scope's microscope and the damaged ones, or else all.

        An entry that has not changed is the same object as last time.
        """
        files, known = set(self._files()), {}
        for path in sorted(path for path in files if path.suffix == ".frame"):
            key = path, path.with_suffix(".stack") in files
            entry = self._known.get(key)
            if entry is None or entry.problem:  # Another program may have had it open.
                read = replace(QueueEntry.read(path), has_truth=key[1])
                entry = entry if entry and entry.problem == read.problem else read
            if not entry.problem or path.exists():
                known[key] = entry
        self._known, microscope = known, scope and OpticsFingerprint.at_any_depths(scope).key
        return [e for e in known.values() if e.problem or microscope in (None, e.microscope)]

    @property
    def nbytes(self) -> int:
        return _size(self._files())

    def add(
        self,
        frame: Frame,
        scope: Scope,
        verdict: Verdict | None = None,
        *,
        volume: Floats | None = None,
        by_hand: bool = False,
        truth: Floats | None = None,
    ) -> QueueEntry | None:
        """The new entry, or None if the frame is not wanted.

        Unless it is added `by_hand`, only a frame whose verdict calls for fine-tuning is. Neither
        is a near-duplicate of one that does not give way, nor one that there is no room for; by
        hand, the latter is an error. A ZYX `volume` gives a better thumbnail. A `truth` comes from
        `read_truth`.
        """
        if not by_hand and not (verdict and verdict.calls_for_fine_tuning):
            return None
        scope.layout((check_frame(frame).shape[0], frame.shape[1]))
        picture = lenslet_picture(frame, scope)
        likeness = likeness_of(picture)
        with self._changing():
            twins = [entry for entry in self.entries(scope) if entry.resembles(likeness)]
            if twins and not by_hand:
                return None
            encoded, with_truth = scope.encode(), truth is not None
            scope_path = self.folder / f"{hashlib.sha256(encoded).hexdigest()[:16]}.scope"
            if not all(
                e.gives_way_to(frame, scope_path.name, with_truth=with_truth) for e in twins
            ):
                return None
            arrays = {
                "frame": frame.astype(frame.dtype.newbyteorder("="), copy=False),
                "thumbnail": thumbnail_of(picture if volume is None else np.max(volume, 0)),
                "likeness": likeness,
            }
            told = {
                "microscope": OpticsFingerprint.at_any_depths(scope).key,
                "scope_name": scope.name,
                "scope_file": scope_path.name,
                "added": time.time(),
                "by_hand": by_hand,
                "verdict": verdict and asdict(verdict),
            }
            path = self.folder / f"{time.time_ns() // 1000:x}-{uuid.uuid4().hex[:4]}.frame"
            files = {scope_path: encoded, path: FRAME_FORMAT.encode(arrays, told)}
            if truth is not None:
                files[QueueEntry(path).truth_path] = STACK_FORMAT.encode({"stack": truth}, {})
            replaced = [file for twin in twins for file in (twin.path, twin.truth_path)]
            if not self._store(files, replaced, spared=twins):
                if by_hand:
                    raise InputError(self._full)
                return None
            for twin in twins:
                self._remove(twin)
            return replace(QueueEntry.read(path), has_truth=with_truth)

    def remove(self, entry: QueueEntry) -> None:
        """With its true stack, and its scope unless another frame needs that."""
        with self._changing():
            self._remove(entry)

    def attach_truth(self, entry: QueueEntry, stack: str | Path) -> None:
        """Keep a copy of the frame's true ZYX stack, from a TIFF. It replaces any earlier one."""
        height, width = entry.frame().shape
        data = read_truth(Path(stack), entry.scope(), (height, width))
        files = {entry.truth_path: STACK_FORMAT.encode({"stack": data}, {})}
        with self._changing():
            if not entry.path.exists():
                raise InputError(f"{stack}: its frame has left the queue meanwhile")
            if not self._store(files, [], spared=[entry]):
                raise InputError(f"{stack}: {self._full}")

    @property
    def _full(self) -> str:
        return (
            f"the fine-tune queue has no room: it holds up to {self.most_frames} frames and "
            f"{self.most_bytes / 2**20:.0f} MB. Remove some frames"
        )

    @contextmanager
    def _changing(self) -> Iterator[None]:
        from filelock import FileLock  # It is slow to load, and the window starts without it.

        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder.with_name(".queue.lock"), timeout=_PATIENCE_S):
                yield

    def _store(
        self, files: dict[Path, bytes], replaced: list[Path], spared: Sequence[QueueEntry]
    ) -> bool:
        """Write the files, if there is room once the caller has removed the `replaced` ones.
        Nothing is removed unless that makes enough."""
        entries, leaving, safe = self.entries(), [], {entry.path for entry in spared}
        others = set(self._files()) - {*files, *replaced}
        excess = _size(others) + sum(map(len, files.values())) - self.most_bytes
        extra = sum(path.suffix == ".frame" for path in (*others, *files)) - self.most_frames
        for entry in entries:
            kept = entry.by_hand or entry.has_truth or entry.problem or entry.path in safe
            if not kept and (excess > 0 or extra > 0):
                leaving.append(entry)
                excess, extra = excess - _size([entry.path]), extra - 1
        if excess > 0 or extra > 0:
            return False
        for entry in leaving:
            self._remove(entry)
        for path, data in files.items():
            if not (path.exists() and path.read_bytes() == data):
                with atomic_write(path) as partial:
                    partial.write_bytes(data)
        return True

    def _remove(self, entry: QueueEntry) -> None:
        try:
            for path in (entry.truth_path, entry.path):
                path.unlink(missing_ok=True)
            left = self.entries()
            if not any(other.problem for other in left):
                for path in set(self.folder.glob("*.scope")):
                    if all(other.scope_file != path.name for other in left):
                        path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"{entry.path}: cannot be removed: {error.strerror}") from error

    def _files(self) -> list[Path]:
        return [path for path in self.folder.glob("[!.]*") if path.suffix in _SUFFIXES]


def _size(paths: Iterable[Path]) -> int:
    total = 0
    for path in paths:
        with suppress(OSError):
            total += path.stat().st_size
    return total


# JOINED: Putting the user's own files and arrays into the fine-tune queue. It needs no torch.


FRAMES_OF_A_FILE = 32

_log = logging.getLogger(__name__)


def enqueue(
    queue: TuningQueue,
    scope: Scope,
    frames: Sequence[Frame | str | Path],
    stacks: Sequence[str | Path] = (),
) -> int:
    """Add frames by hand, each with its true stack if there are any, and count those taken.

    A long series gives frames at even intervals. Bad input is found before anything is added.
    """
    shapes = []
    for name, frame in _each(frames):
        with prefix_errors(name):
            shapes.append((check_frame(frame).shape[0], frame.shape[1]))
            scope.layout(shapes[-1])
    if stacks and len(stacks) != len(shapes):
        raise InputError(f"there are {len(shapes)} frames, but {len(stacks)} true stacks")
    for stack, shape in zip(stacks, shapes, strict=False):
        read_truth(Path(stack), scope, shape)
    added = 0
    for index, (_, frame) in enumerate(_each(frames)):
        truth = read_truth(Path(stacks[index]), scope, shapes[index]) if stacks else None
        if queue.add(frame, scope, by_hand=True, truth=truth):
            added += 1
        elif stacks:
            _log.warning("Left out: %s, as a frame like its own has a true stack", stacks[index])
    return added


def _each(frames: Sequence[Frame | str | Path]) -> Iterator[tuple[object, Frame]]:
    for given in frames:
        if isinstance(given, str | Path):
            with FrameFile(given) as file:
                count = min(len(file), FRAMES_OF_A_FILE)
                for index in np.linspace(0, len(file) - 1, count).round().astype(int).tolist():
                    yield given, file[index]
        else:
            yield "the given array", np.asarray(given)
