"""What the names of a series' files say about their time points, channels and stage positions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .folders import natural_key
from .metamorph import plan_of
from .numbering import TwoFields, count_of
from .stacks import MAX_CHANNELS, Channel, Selection

_CHANNELS = (
    # MetaMorph's run_w1GFP_s1_t1, Micro-Manager 1.4's img_000000000_GFP_000, and most others.
    re.compile(r"(?i)(?<=_)w(?P<number>\d)(?P<name>[^/]*?)(?=(?:_s\d+)?(?:_t\d+)?$)"),
    re.compile(r"(?<=img_\d{9}_)(?P<number>)(?P<name>[^/]*)(?=_\d{3}$)"),
    re.compile(r"(?i)(?<![a-z])(?:c|ch|chan|channel)[ _-]?(?P<number>\d+)(?P<name>)"),
)
_POSITION = re.compile(r"(?i)(?P<label>xy|(?<![a-z])(?:position|pos|p|s))[ _-]?(?P<number>\d+)")
# MetaMorph and NIS-Elements count their positions from 1.
_COUNTED_FROM_ONE = "s", "xy"
# These stand in a name for its channel and its position.
_CHANNEL_MARK, _POSITION_MARK = "\0", "\1"
_IN_ORDER = "--in-order (in_order=True)"


@dataclass
class Arrangement:
    """`rows` follow each other in time, and hold a file for each of the `channels`, or one file if
    the names tell of no channels. A row has the path of a file that should be there and is
    missing, and None where no file was taken."""

    rows: list[list[Path | None]]
    channels: list[Channel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Label(NamedTuple):
    number: int
    name: str
    text: str


class FileNames:
    """Finds the channels and stage positions that the names of some files tell apart.

    `parts` gives each file the number of the folder or pattern by which the user named it.
    `positions` has each file's stage position, counted from 0, and is empty if there are none.
    """

    def __init__(self, parts: Mapping[Path, int], selection: Selection) -> None:
        self._parts, self._selection = parts, selection
        first = next(iter(parts))
        self._plan = plan_of(first)
        levels = zip(*{path.parts[:-1] for path in parts}, strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        self._root = Path(*shared)
        self._names = {path: _stem("/".join(path.parts[len(shared) :])) for path in parts}
        self._channels = self._take_channels()
        self._positions = self._take_positions()
        self.positions = {path: label.number for path, label in self._positions.items()}

    def arranged(self, paths: Sequence[Path], *, numbered: bool) -> Arrangement:
        """Lay out some of the files, which are of one stage position and may come more than once.

        The order stays as it is given, unless the names have channels. Where the files are
        `numbered` by time, a number that is skipped is a file that is lost.
        """
        columns = sorted({self._channels[path] for path in paths} if self._channels else ())
        names = [self._names[path] for path in paths]
        if columns:
            names = sorted(set(names), key=lambda name: natural_key(Path(f"{name}._")))
        result = Arrangement([], [Channel(column.name) for column in columns])
        skipped = self._skipped(paths, names, result.notes) if numbered else {}
        files = {(self._names[path], self._channels.get(path)): path for path in paths}
        if columns and len(files) < len(paths):
            raise InputError(f"{paths[0].parent}: holds two files of one channel and time point")
        stems = cache(lambda folder: {*map(_spelling, folder.glob("*"))})

        def absent(name: str, column: _Label | None, like: Path) -> Path | None:
            """The file that should be there, unless it exists and the user has left it out."""
            position = self._positions.get(like)
            name = name.replace(_POSITION_MARK, position.text if position else "")
            name = name.replace(_CHANNEL_MARK, column.text if column else "")
            path = self._root / f"{name}{like.name.removeprefix(_stem(like.name))}"
            is_there = _spelling(path) in stems(path.parent)
            return None if is_there or not self._was_taken(name, column) else path

        for path, name in zip(paths, names, strict=False):
            for gap in skipped.pop(name, ()):
                row = [absent(gap, one, path) for one in columns] or [absent(gap, None, path)]
                result.rows += [row] if any(row) else []
            own = [files.get((name, one)) or absent(name, one, path) for one in columns]
            result.rows.append(own or [path])
        self._check_losses(result, paths)
        return result

    def _take_channels(self) -> dict[Path, _Label]:
        for pattern in _CHANNELS:
            found = self._last_matches(pattern)
            labels = {p: _Label(int(m["number"] or 0), m["name"], m[0]) for p, m in found.items()}
            kinds = {label[:2]: label for label in labels.values()}
            numbers = {match["number"] for match in found.values()}
            # Where one number comes with two names, the pattern has taken in another field.
            if 1 < len(kinds) <= MAX_CHANNELS and (numbers == {""} or len(numbers) == len(kinds)):
                self._mark(found, _CHANNEL_MARK, "channel")
                return {path: kinds[label[:2]] for path, label in labels.items()}
        return {}

    def _take_positions(self) -> dict[Path, _Label]:
        found = self._last_matches(_POSITION)
        numbers = {int(match["number"]) for match in found.values()}
        labels = {match["label"].lower() for match in found.values()}
        start = int(labels <= {*_COUNTED_FROM_ONE} and 0 not in numbers)
        if len(labels) != 1 or (
            len(numbers) == 1 and numbers != {(self._selection.position or 0) + start}
        ):
            return {}
        # A single letter may stand for anything. If nothing else varies, it counts the frames.
        others = {m.string[: m.start()] + m.string[m.end() :] for m in found.values()}
        is_sure = labels.isdisjoint("sp") or (self._plan is not None and self._plan.has_stages)
        if not is_sure and (len(others) < 2 or len(numbers) == len(found)):
            return {}
        if len(numbers) == 1 and len(found) < len(self._names):
            return {}
        self._mark(found, _POSITION_MARK, "stage position")
        return {path: _Label(int(m["number"]) - start, "", m[0]) for path, m in found.items()}

    def _last_matches(self, pattern: re.Pattern[str]) -> dict[Path, re.Match[str]]:
        """Where the pattern finds several fields in each name, it takes the last that varies."""
        found = {p: some for p, name in self._names.items() if (some := [*pattern.finditer(name)])}
        back = range(-1, -1 - min(map(len, found.values()), default=0), -1)
        at = next((i for i in back if len({some[i][0] for some in found.values()}) > 1), -1)
        return {path: some[at] for path, some in found.items()}

    def _mark(self, found: Mapping[Path, re.Match[str]], mark: str, what: str) -> None:
        for path, name in self._names.items():
            if path not in found:
                raise InputError(
                    f"{path}: names no {what}, as {next(iter(found)).name} does; give the files "
                    f"of one series, or pass {_IN_ORDER} to take them all as time points"
                )
            self._names[path] = name[: found[path].start()] + mark + name[found[path].end() :]

    def _skipped(
        self, paths: Sequence[Path], names: list[str], notes: list[str]
    ) -> dict[str, list[str]]:
        """The names that the count skips before each of these. Folders and patterns that were
        given one by one may each have a count of their own."""
        try:
            return self._skipped_in(names, paths[0].parent, notes)
        except TwoFields as error:
            parts: dict[int, list[Path]] = {}
            for path in paths:
                parts.setdefault(0 if self._channels else self._parts[path], []).append(path)
            if len(parts) == 1:
                raise InputError(
                    f"{self._root}: {_shown(str(error))}, so some may be channels or stage "
                    "positions; choose one series with a pattern, or pass "
                    f"{_IN_ORDER} to take them all as time points"
                ) from None
        notes.append("The folders and patterns follow each other in time, in the order given")
        found = (
            self._skipped(some, [self._names[p] for p in some], notes) for some in parts.values()
        )
        return {name: before for skipped in found for name, before in skipped.items()}

    def _skipped_in(self, names: list[str], folder: Path, notes: list[str]) -> dict[str, list[str]]:
        if (count := count_of(set(names))) is None:
            return {}
        counted = set(count.names)
        start = count.names[0]  # A first file may have no number, as run.tif before run_1.tif.
        if odd := [name for name in names if name not in counted and not start.startswith(name)]:
            listed = _shown(", ".join(odd[:3]))
            notes.append(f"Not numbered like the others, but read as frames too: {listed}")
        if [name for name in names if name in counted] != count.names:
            return {}  # The order is the user's own.
        skipped = count.skipped(1 if self._plan and self._plan.time_points else None)
        if skipped is None and self._selection.lost_frames != 0:
            raise InputError(
                f"{folder}: the numbers in its files' names jump, so the frames' time points are "
                f"not known; pass {_IN_ORDER} to take the files one after another"
            )
        return skipped or {}

    def _was_taken(self, name: str, column: _Label | None) -> bool:
        """A MetaMorph series may take a wavelength at some of its time points only."""
        points = self._plan.taken_at.get(column.number) if self._plan and column else None
        time = re.search(r"_t(\d+)$", name)
        return points is None or time is None or int(time[1]) in points

    def _check_losses(self, result: Arrangement, paths: Sequence[Path]) -> None:
        given, plan = set(paths), self._plan
        rows = result.rows
        if plan and plan.slices > 1 and len(rows) > 1 and not self._selection.axes:
            raise InputError(
                f"{paths[0].parent}: has {plan.slices} slices at each time point; if both count "
                "time, pass --axes TYX (axes=)"
            )
        last = re.search(r"_t(\d+)$", self._names[next(p for p in rows[-1] if p in given)])
        reached = int(last[1]) if last else 0
        if plan and 0 < reached < plan.time_points and not self._has_later_files(paths[0], reached):
            result.notes.append(stopped_early(paths[0].parent, reached, plan.time_points))
        # A run may have been stopped between the channels of its last time point.
        if len(rows) > 1 and not (plan and reached >= plan.time_points):
            rows[-1] = [path if path in given else None for path in rows[-1]]
        lost = [row for row in rows if given.isdisjoint(row)]
        if len(lost) > len(rows) / 2 and not plan and self._selection.lost_frames is None:
            raise InputError(
                f"{next(filter(None, lost[0]))}: is missing, with {len(lost) - 1:,} more of "
                f"{len(rows):,} numbered files; pass --lost-frames N (lost_frames=) if each held "
                f"N time points, or {_IN_ORDER} if the numbers do not count time points"
            )

    @staticmethod
    def _has_later_files(image: Path, reached: int) -> bool:
        return any(image.parent.glob(f"*_t{reached + 1}.*"))


def stopped_early(name: object, count: int, planned: int) -> str:
    return f"{name}: holds {count:,} of {planned:,} planned time points, as if it was stopped early"


def _stem(name: str) -> str:
    return re.sub(r"(?i)(\.ome)?\.[a-z]\w*$", "", name)


def _spelling(path: Path) -> tuple[object, ...]:
    """It is the same for names that differ only in their case, their ending or their padding."""
    return tuple(natural_key(path)[0])


def _shown(text: str) -> str:
    return text.replace(_CHANNEL_MARK, "*").replace(_POSITION_MARK, "*")
