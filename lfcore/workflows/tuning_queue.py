"""The frames that wait on disk to be fine-tuned on. It needs no torch."""

import hashlib
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..io.atomic import whole_or_absent
from ..io.frames import Frame, check_frame
from ..io.places import data_folder
from ..io.volumes import Floats
from ..microscope.owner import Owner
from ..microscope.scope import Scope
from ..reconstruction.verdict import Verdict
from .queue_entries import (
    FRAME_FORMAT,
    STACK_FORMAT,
    Entry,
    lenslet_picture,
    likeness_of,
    read_truth,
    thumbnail_of,
)

MOST_BYTES, MOST_FRAMES = 2**30, 200
_SUFFIXES = ".frame", ".stack", ".scope"


def tuning_folder(folder: str | Path | None = None) -> Path:
    """It holds the queue, and the models that came of it."""
    return data_folder() / "finetune" if folder is None else Path(folder)


class TuningQueue:
    """One file to a frame, each whole or absent, with the scope that it was taken with.

    Any thread may call any method, and `entries` never waits for the others. When the queue is
    full, the oldest frame that came by itself and has no true stack makes room.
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
        self._known: dict[tuple[Path, bool], Entry] = {}
        self._changing = threading.RLock()

    def entries(self, scope: Scope | None = None) -> list[Entry]:
        """Oldest first: those of the scope's microscope and the damaged ones, or else all.

        An entry that has not changed is the same object as last time.
        """
        files, known = set(self._files()), {}
        for path in sorted(path for path in files if path.suffix == ".frame"):
            key = path, path.with_suffix(".stack") in files
            entry = self._known.get(key) or replace(Entry.read(path), has_truth=key[1])
            if not entry.problem or path.exists():
                known[key] = entry
        self._known, microscope = known, scope and Owner.at_any_depths(scope).key
        return [e for e in known.values() if e.problem or microscope in (None, e.microscope)]

    @property
    def nbytes(self) -> int:
        total = 0
        for path in self._files():
            with suppress(OSError):
                total += path.stat().st_size
        return total

    def add(
        self,
        frame: Frame,
        scope: Scope,
        verdict: Verdict | None = None,
        *,
        volume: Floats | None = None,
        by_hand: bool = False,
    ) -> Entry | None:
        """The new entry, or None if the frame is not wanted.

        Unless it is added `by_hand`, only a frame whose verdict calls for fine-tuning is. Neither
        is a near-duplicate, nor one that there is no room for; by hand, the latter is an error.
        A ZYX `volume` gives a better thumbnail.
        """
        if not by_hand and not (verdict and verdict.calls_for_fine_tuning):
            return None
        scope.layout((check_frame(frame).shape[0], frame.shape[1]))
        picture = lenslet_picture(frame, scope)
        likeness = likeness_of(picture)
        with self._changing:
            if self._twin(likeness, scope):
                return None
            encoded = scope.encode()
            scope_path = self.folder / f"{hashlib.sha256(encoded).hexdigest()[:16]}.scope"
            arrays = {
                "frame": frame.astype(frame.dtype.newbyteorder("="), copy=False),
                "thumbnail": thumbnail_of(picture if volume is None else np.max(volume, 0)),
                "likeness": likeness,
            }
            told = {
                "microscope": Owner.at_any_depths(scope).key,
                "scope_name": scope.name,
                "scope_file": scope_path.name,
                "added": time.time(),
                "by_hand": by_hand,
                "verdict": verdict and asdict(verdict),
            }
            content = FRAME_FORMAT.encode(arrays, told)
            if not self._make_room(len(content) + len(encoded), frames=1):
                if by_hand:
                    raise InputError(self._full)
                return None
            path = self.folder / f"{time.time_ns() // 1000:x}-{uuid.uuid4().hex[:4]}.frame"
            for target, data in ((scope_path, encoded), (path, content)):
                if not (target.exists() and target.read_bytes() == data):
                    with whole_or_absent(target) as partial:
                        partial.write_bytes(data)
            return Entry.read(path)

    def find(self, frame: Frame, scope: Scope) -> Entry | None:
        """The entry that this frame is a near-duplicate of."""
        return self._twin(likeness_of(lenslet_picture(frame, scope)), scope)

    def remove(self, entry: Entry) -> None:
        """With its true stack, and its scope unless another frame needs that."""
        with self._changing:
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

    def attach_truth(self, entry: Entry, stack: str | Path) -> None:
        """Keep a copy of the frame's true ZYX stack, from a TIFF. It replaces any earlier one."""
        height, width = entry.frame().shape
        data = read_truth(Path(stack), entry.scope(), (height, width))
        with self._changing:
            if not self._make_room(data.nbytes + 1024, frames=0, spared=entry.path):
                raise InputError(f"{stack}: {self._full}")
            STACK_FORMAT.write(entry.truth_path, {"stack": data}, {})

    @property
    def _full(self) -> str:
        return (
            f"the fine-tune queue has no room: it holds up to {self.most_frames} frames and "
            f"{self.most_bytes / 2**20:.0f} MB. Remove some frames"
        )

    def _twin(self, likeness: Floats, scope: Scope) -> Entry | None:
        return next((entry for entry in self.entries(scope) if entry.resembles(likeness)), None)

    def _make_room(self, size: int, *, frames: int, spared: Path | None = None) -> bool:
        """Nothing is removed unless that makes enough."""
        entries, leaving = self.entries(), []
        excess, extra = (
            self.nbytes + size - self.most_bytes,
            len(entries) + frames - self.most_frames,
        )
        for entry in entries:
            kept = entry.by_hand or entry.has_truth or entry.problem or entry.path == spared
            if not kept and (excess > 0 or extra > 0):
                leaving.append(entry)
                with suppress(OSError):
                    excess, extra = excess - entry.path.stat().st_size, extra - 1
        if excess > 0 or extra > 0:
            return False
        for entry in leaving:
            self.remove(entry)
        return True

    def _files(self) -> list[Path]:
        return [path for path in self.folder.glob("[!.]*") if path.suffix in _SUFFIXES]
