"""Following the files that another program is writing."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from lfcore.common.errors import InputError
from lfcore.io.damage import reading
from lfcore.io.folders import in_numeric_order, size_and_time
from lfcore.io.frames.inputs import FrameInput, scan_file
from lfcore.io.frames.stack import InputOptions, mean_of_colours
from lfcore.io.frames.timeline import require_same_size

# A file is scanned once it has not changed for this long.
_SETTLED_S = 0.2
# One that never stops growing, such as a recording, is scanned at this interval.
_GROWING_S = 1.5
# A file that stays unreadable for this long is passed over, until it changes again.
_GIVE_UP_S = 5.0
# This many of the latest files may still grow, as those of several channels or positions do.
_GROWING_FILES = 16
# The pause between polls is at least this long.
_MIN_PAUSE_S = 0.1
# Many files take long to list and to lay out, so the pause is also these multiples of those times.
_PAUSE_PER_LISTING, _PAUSE_PER_LAYOUT = 10, 2

# A file's size and modification time.
_Version = tuple[int, int]


@dataclass(frozen=True)
class _PendingFile:
    """A pending file is new or has changed, and waits to be scanned. Times are monotonic."""

    version: _Version
    unchanged_since_s: float
    pending_since_s: float

    def is_due(self, now_s: float) -> bool:
        """Return whether the file has settled, or has been growing for long enough."""
        is_settled = now_s - self.unchanged_since_s >= _SETTLED_S
        return is_settled or now_s - self.pending_since_s >= _GROWING_S


class _Outcome(Enum):
    NEW_FRAMES = auto()
    NOTHING_NEW = auto()
    STILL_WRITING = auto()


class FileWatcher:
    """A watcher scans the files that appear in a listing, and the latest ones again as they grow.

    It starts from the `inputs` that are known already. After each gain it calls `on_change` with
    all the inputs: in the order of their numbers where their names are alike, and otherwise in the
    order in which they came. `notify` is given a message for each file that is passed over.
    Files are scanned with the `options`.
    """

    def __init__(
        self,
        inputs: Sequence[FrameInput],
        options: InputOptions,
        list_files: Callable[[], list[Path]],
        on_change: Callable[[list[FrameInput]], None],
        notify: Callable[[str], None],
    ) -> None:
        self._list_files, self._on_change, self._notify = list_files, on_change, notify
        self._options = options
        self._inputs = {file.path: file for file in inputs if file.path}
        self._scanned: dict[Path, _Version] = {}
        self._pending: dict[Path, _PendingFile] = {}
        self._next_poll_s = 0.0

    def poll(self) -> bool:
        """Look for changes, if it is time to, and return whether the series has gained frames."""
        if (now_s := time.monotonic()) < self._next_poll_s:
            return False
        inputs = self._inputs
        unread = [path for path in self._list_files() if path not in inputs or inputs[path].problem]
        paths = dict.fromkeys([*inputs][-_GROWING_FILES:] + unread)
        listing_s = time.monotonic() - now_s
        self._next_poll_s = now_s + max(_MIN_PAUSE_S, _PAUSE_PER_LISTING * listing_s)
        has_gained = is_blocked = False
        for path in paths:
            with suppress(OSError):  # It was renamed or removed meanwhile.
                # While one file is being written, those after it only wait their turn.
                if (pending := self._track(path, now_s)) and not is_blocked:
                    is_due = pending.is_due(now_s)
                    outcome = self._take_in(path, pending) if is_due else _Outcome.STILL_WRITING
                    is_blocked = outcome is _Outcome.STILL_WRITING
                    has_gained |= outcome is _Outcome.NEW_FRAMES
        if has_gained:
            begun_s = time.monotonic()
            self._on_change([inputs[path] for path in in_numeric_order([*inputs])])
            self._next_poll_s += _PAUSE_PER_LAYOUT * (time.monotonic() - begun_s)
        return has_gained

    def _track(self, path: Path, now_s: float) -> _PendingFile | None:
        """Note the file's present version. Return None if that version has been scanned."""
        if self._scanned.get(path) == (version := size_and_time(path)):
            return None
        old = self._pending.get(path)
        if old is None or old.version != version:
            self._pending[path] = _PendingFile(
                version, now_s, old.pending_since_s if old else now_s
            )
        return self._pending[path]

    def _take_in(self, path: Path, pending: _PendingFile) -> _Outcome:
        """Scan a pending file and add it to the inputs, unless it is not whole yet."""
        old = self._inputs.get(path)
        was_readable = old is not None and not old.problem
        file = old if old and was_readable and not old.has_changed() else self._scan(path)
        if file and file.problem:
            if time.monotonic() - pending.unchanged_since_s < _GIVE_UP_S:
                return _Outcome.STILL_WRITING
            self._notify(f"Passed over {file.problem}")
        if file and not (file.problem and was_readable):
            self._inputs[path] = file
        self._scanned[path] = pending.version
        del self._pending[path]
        is_new = file and file is not old and not file.problem
        return _Outcome.NEW_FRAMES if is_new else _Outcome.NOTHING_NEW

    def _scan(self, path: Path) -> FrameInput | None:
        """Scan a file and try to read its last frame. If that fails, the file has a problem."""
        file = FrameInput(path, "")
        try:
            if (scanned := scan_file(path, self._options)) is None:
                return None
            first = next((one for one in self._inputs.values() if one.stack), scanned)
            file = require_same_size(scanned, first)
            if file.coordinates and len(planes := file.coordinates.planes):
                with ExitStack() as files:
                    stack = file.open(self._options, files)
                    with reading(path):
                        mix = mean_of_colours if self._options.colour else None
                        stack.frame(int(planes.max()), mix)
        except InputError as error:
            return file.with_problem(str(error))
        return file
