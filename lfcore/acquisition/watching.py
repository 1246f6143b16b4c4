"""Following the files that another program is writing."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from lfcore.common.errors import InputError
from lfcore.io.damage import reading
from lfcore.io.folders import in_numeric_order, size_and_time
from lfcore.io.frames.inputs import FrameInput, scan_file
from lfcore.io.frames.stack import InputOptions
from lfcore.io.frames.timeline import require_same_size

# A file is read once it has kept its size for the first time, or has grown for the second.
_SETTLED_S, _GROWING_S = 0.2, 1.5
# A file that stays unreadable for this long is passed over, until it changes again.
_GIVE_UP_S = 5.0
# This many of the latest files may still grow, as those of several channels or positions do.
_GROWING_FILES = 16

_Stamp = tuple[int, int]


class FileWatcher:
    """Looks at the files that appear in `listing`, and again at the latest ones when they grow.

    After each change, `use` is called with all sources: in the order of their numbers where their
    names are alike, and else in the order in which they came.
    """

    def __init__(
        self,
        sources: Sequence[FrameInput],
        listing: Callable[[], list[Path]],
        use: Callable[[list[FrameInput]], None],
        tell: Callable[[str], None],
    ) -> None:
        self._listing, self._use, self._tell = listing, use, tell
        self._sources = {source.path: source for source in sources if source.path}
        self._read: dict[Path, _Stamp] = {}
        # Of each file that waits: its stamp, and since when it has that stamp and has waited.
        self._waiting: dict[Path, tuple[_Stamp, float, float]] = {}
        self._next = 0.0

    def look(self) -> bool:
        """Whether the series has gained frames."""
        if (start := time.monotonic()) < self._next:
            return False
        sources = self._sources
        unread = [p for p in self._listing() if p not in sources or sources[p].problem]
        paths, gained = [*dict.fromkeys([*sources][-_GROWING_FILES:] + unread)], False
        self._next = start + max(0.1, 10 * (time.monotonic() - start))
        for index, path in enumerate(paths):
            with suppress(OSError):  # It was renamed or removed meanwhile.
                if self._read.get(path) == (stamp := size_and_time(path)):
                    continue
                # While one is being written, those after it wait their turn.
                if not self._ready(path, stamp, start) or (took := self._take(path)) is None:
                    for later in paths[index + 1 :]:
                        self._note(later, start)
                    break
                gained |= took
        if gained:
            begun = time.monotonic()
            self._use([sources[path] for path in in_numeric_order([*sources])])
            self._next += 2 * (time.monotonic() - begun)  # A long series takes a while to lay out.
        return gained

    def _note(self, path: Path, now: float) -> None:
        with suppress(OSError):
            if self._read.get(path) != (stamp := size_and_time(path)):
                self._ready(path, stamp, now)

    def _ready(self, path: Path, stamp: _Stamp, now: float) -> bool:
        old, steady_since, since = self._waiting.get(path, (stamp, now, now))
        steady_since = steady_since if old == stamp else now
        self._waiting[path] = stamp, steady_since, since
        return now - steady_since >= _SETTLED_S or now - since >= _GROWING_S

    def _take(self, path: Path) -> bool | None:
        """None if the file is not whole yet, and False if it brings no new frames."""
        (stamp, steady_since, _), old = self._waiting[path], self._sources.get(path)
        source = old if old and not old.problem and not old.has_changed() else self._looked(path)
        if source and source.problem:
            if time.monotonic() - steady_since < _GIVE_UP_S:
                return None
            self._tell(f"Passed over {source.problem}")
        if source and not (source.problem and old and not old.problem):
            self._sources[path] = source
        self._read[path] = stamp
        del self._waiting[path]
        return bool(source and source is not old and not source.problem)

    def _looked(self, path: Path) -> FrameInput | None:
        """A file whose last frame cannot be read yet has that as its problem."""
        source = FrameInput(path, "")
        try:
            if (found := scan_file(path, InputOptions())) is None:
                return None
            first = next((one for one in self._sources.values() if one.stack), found)
            if (source := require_same_size(found, first)).places and len(source.places.planes):
                with ExitStack() as files:
                    stack = source.open(InputOptions(), files)
                    with reading(path):
                        stack.frame(int(source.places.planes.max()))
        except InputError as error:
            return source.with_problem(str(error))
        return source
