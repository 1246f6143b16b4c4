"""The fine-tune queue: frames that wait on disk to be learned from. It needs no torch."""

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
    frame_overview,
    read_truth,
    signature_of,
    thumbnail_of,
)

# The default limits of a queue.
_MAX_BYTES, _MAX_FRAMES = 2**30, 200
# A file adds no more than this many frames, taken at even intervals.
_MAX_FRAMES_OF_A_FILE = 32
_SUFFIXES = ".frame", ".stack", ".scope"
_LOCK_TIMEOUT_S = 60

_log = logging.getLogger(__name__)


def tuning_folder(folder: str | Path | None = None) -> Path:
    """Return the folder of the queue and its models: the given one, or else the user's own."""
    return data_folder() / "finetune" if folder is None else Path(folder)


class TuningQueue:
    """The queue keeps frames for fine-tuning, each in a file of its own, with their scopes.

    Any thread or process may call any method, and `entries` never waits for the others. When the
    queue is full, it drops its oldest frame that the user neither added nor gave a true stack.
    """

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        max_bytes: int = _MAX_BYTES,
        max_frames: int = _MAX_FRAMES,
    ) -> None:
        self.folder = tuning_folder(folder) / "queue"
        self.max_bytes, self.max_frames = max_bytes, max_frames
        self._known: dict[tuple[Path, bool], QueueEntry] = {}

    def entries(self, scope: Scope | None = None) -> list[QueueEntry]:
        """Return the entries of the scope's microscope and the damaged ones, oldest first.

        Without a scope, return all. An entry that has not changed is the same object as last time.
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
        """The size of the queue's files, for all microscopes together."""
        return _total_bytes(self._files())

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
        """Add a raw frame, and return its entry, or None if the queue does not take it.

        A frame that is not added `by_hand` is taken only if its `verdict` calls for fine-tuning,
        the queue has no near-duplicate of it, and there is room. One that is added by hand may
        replace its near-duplicates (see `QueueEntry.is_replaced_by`), and lack of room is an error.

        A ZYX `volume` gives a better thumbnail. `truth` is a true stack from `read_truth`.
        """
        if not by_hand and not (verdict and verdict.calls_for_fine_tuning):
            return None
        scope.view_shape((check_frame(frame).shape[0], frame.shape[1]))
        picture = frame_overview(frame, scope)
        signature = signature_of(picture)
        with self._locked():
            duplicates = [entry for entry in self.entries(scope) if entry.resembles(signature)]
            if duplicates and not by_hand:
                return None
            encoded, with_truth = scope.encode(), truth is not None
            scope_path = self.folder / f"{hashlib.sha256(encoded).hexdigest()[:16]}.scope"
            if not all(
                e.is_replaced_by(frame, scope_path.name, with_truth=with_truth) for e in duplicates
            ):
                return None
            arrays = {
                "frame": frame.astype(frame.dtype.newbyteorder("="), copy=False),
                "thumbnail": thumbnail_of(picture if volume is None else np.max(volume, 0)),
                "likeness": signature,
            }
            metadata = {
                "microscope": OpticsFingerprint.at_any_depths(scope).key,
                "scope_name": scope.name,
                "scope_file": scope_path.name,
                "added": time.time(),
                "by_hand": by_hand,
                "verdict": verdict and asdict(verdict),
            }
            path = self.folder / f"{time.time_ns() // 1000:x}-{uuid.uuid4().hex[:4]}.frame"
            files = {scope_path: encoded, path: FRAME_FORMAT.encode(arrays, metadata)}
            if truth is not None:
                files[QueueEntry(path).truth_path] = STACK_FORMAT.encode({"stack": truth}, {})
            replaced = [
                file for duplicate in duplicates for file in (duplicate.path, duplicate.truth_path)
            ]
            if not self._store(files, replaced, spared=duplicates):
                if by_hand:
                    raise InputError(self._no_room_message)
                return None
            for duplicate in duplicates:
                self._remove(duplicate)
            return replace(QueueEntry.read(path), has_truth=with_truth)

    def remove(self, entry: QueueEntry) -> None:
        """Remove a frame with its true stack, and its scope unless another frame needs that."""
        with self._locked():
            self._remove(entry)

    def attach_truth(self, entry: QueueEntry, stack: str | Path) -> None:
        """Keep a copy of the frame's true ZYX stack, from a TIFF. It replaces any earlier one."""
        height, width = entry.frame().shape
        data = read_truth(Path(stack), entry.scope(), (height, width))
        files = {entry.truth_path: STACK_FORMAT.encode({"stack": data}, {})}
        with self._locked():
            if not entry.path.exists():
                raise InputError(f"{stack}: its frame has left the queue meanwhile")
            if not self._store(files, [], spared=[entry]):
                raise InputError(f"{stack}: {self._no_room_message}")

    @property
    def _no_room_message(self) -> str:
        return (
            f"the fine-tune queue has no room: it holds up to {self.max_frames} frames and "
            f"{self.max_bytes / 2**20:.0f} MB. Remove some frames"
        )

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep all other threads and processes from changing the queue during the block."""
        from filelock import FileLock  # It is slow to load, and the window starts without it.

        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder.with_name(".queue.lock"), timeout=_LOCK_TIMEOUT_S):
                yield

    def _store(
        self, files: dict[Path, bytes], replaced: list[Path], spared: Sequence[QueueEntry]
    ) -> bool:
        """Write the `files` if room can be made for them, and return whether it could.

        The `replaced` files take no room, as the caller removes them afterwards. To make room, the
        oldest entries are dropped that were not added by hand, have no true stack and are not
        `spared`. None is dropped unless that makes enough.
        """
        entries, dropped, spared_paths = self.entries(), [], {entry.path for entry in spared}
        others = set(self._files()) - {*files, *replaced}
        excess_bytes = _total_bytes(others) + sum(map(len, files.values())) - self.max_bytes
        excess_frames = sum(path.suffix == ".frame" for path in (*others, *files)) - self.max_frames
        for entry in entries:
            kept = entry.by_hand or entry.has_truth or entry.problem or entry.path in spared_paths
            if not kept and (excess_bytes > 0 or excess_frames > 0):
                dropped.append(entry)
                excess_bytes, excess_frames = (
                    excess_bytes - _total_bytes([entry.path]),
                    excess_frames - 1,
                )
        if excess_bytes > 0 or excess_frames > 0:
            return False
        for entry in dropped:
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


def enqueue(
    queue: TuningQueue,
    scope: Scope,
    frames: Sequence[Frame | str | Path],
    stacks: Sequence[str | Path] = (),
) -> int:
    """Add the user's arrays and files to the queue, and return how many frames it took.

    If there are `stacks`, they are the true stacks of the frames, one each. A long series gives
    frames at even intervals. Bad input is refused before anything is added.
    """
    if isinstance(frames, np.ndarray) and frames.ndim == 3 and len(frames) == scope.cut_views:
        is_stacked = frames.shape[1:] == scope.frame_shape
        frames = frames if is_stacked else [frames]
    shapes = []
    for name, frame in _named_frames(frames, scope):
        with prefix_errors(name):
            shapes.append((check_frame(frame).shape[0], frame.shape[1]))
            scope.view_shape(shapes[-1])
    if stacks and len(stacks) != len(shapes):
        raise InputError(f"there are {len(shapes)} frames, but {len(stacks)} true stacks")
    for stack, shape in zip(stacks, shapes, strict=False):
        read_truth(Path(stack), scope, shape)
    added = 0
    for index, (_, frame) in enumerate(_named_frames(frames, scope)):
        truth = read_truth(Path(stacks[index]), scope, shapes[index]) if stacks else None
        if queue.add(frame, scope, by_hand=True, truth=truth):
            added += 1
        elif stacks:
            _log.warning("Left out: %s, as a frame like its own has a true stack", stacks[index])
    return added


def _named_frames(
    frames: Sequence[Frame | str | Path], scope: Scope
) -> Iterator[tuple[object, Frame]]:
    """Yield (name, frame) for the frames of the arrays and files, with a name for messages."""
    for given in frames:
        if isinstance(given, str | Path):
            with FrameFile(
                given, scope.cut_views, scope.frame_shape, colour=scope.takes_colour
            ) as file:
                count = min(len(file), _MAX_FRAMES_OF_A_FILE)
                for index in np.linspace(0, len(file) - 1, count).round().astype(int).tolist():
                    yield given, file[index]
        else:
            array = np.asarray(given)
            is_cut = array.ndim == 3 and len(array) == scope.cut_views
            yield "the given array", np.concatenate(array) if is_cut else array


def _total_bytes(paths: Iterable[Path]) -> int:
    """Return the bytes in those of the files that still exist."""
    total = 0
    for path in paths:
        with suppress(OSError):
            total += path.stat().st_size
    return total
