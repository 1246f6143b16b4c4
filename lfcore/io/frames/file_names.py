"""What the names of a series' files say about their time points, channels and stage positions."""

import glob
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from lfcore.common.errors import InputError

from ..folders import folder_files, natural_key
from ..images import Channel
from .formats import FRAME_SUFFIXES
from .numbering import NameCounter, SeveralCounters, UnclearNames, find_counter
from .stack import MAX_CHANNELS, InputOptions
from .vendors import read_metamorph_plan

_CHANNELS = (
    # MetaMorph's run_w1GFP_s1_t1, Micro-Manager 1.4's img_000000000_GFP_000, and most others.
    re.compile(r"(?i)(?<=_)w(?P<number>\d)(?P<name>(?:(?!_w\d)[^/])*?)(?=(?:_s\d+)?(?:_t\d+)?$)"),
    re.compile(r"(?<=img_\d{9}_)(?P<number>)(?P<name>[^/]*)(?=_\d{3}$)"),
    re.compile(r"(?i)(?<![a-z])(?:c|ch|chan|channel)[ _-]?(?P<number>\d{1,3})(?P<name>)(?!\d)"),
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
    `are_stacks` tells that some of the files hold several frames.
    `positions` has each file's stage position, counted from 0, and is empty if there are none.
    """

    def __init__(
        self, parts: Mapping[Path, int], selection: InputOptions, *, are_stacks: bool
    ) -> None:
        self._parts, self._selection, self._are_stacks = parts, selection, are_stacks
        first = next(iter(parts))
        self._plan = read_metamorph_plan(first)
        levels = zip(*{path.parts[:-1] for path in parts}, strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        self._root = Path(*shared)
        self._names = {path: _stem("/".join(path.parts[len(shared) :])) for path in parts}
        self._channels = self._take_channels()
        self._positions = self._take_positions()
        self.positions = {path: label.number for path, label in self._positions.items()}

    def arranged(self, paths: Sequence[Path]) -> Arrangement:
        """Lay out some of the files, which are of one stage position and may come more than once.

        The order stays as it is given, unless the names have channels. A number that is skipped is
        a file that is lost.
        """
        columns = sorted({self._channels[path] for path in paths} if self._channels else ())
        names = [self._names[path] for path in paths]
        if columns:
            names = sorted(set(names), key=lambda name: natural_key(Path(f"{name}._")))
        result = Arrangement([], [Channel(column.name) for column in columns])
        files = {(self._names[path], self._channels.get(path)): path for path in paths}
        if columns and len(files) < len(paths):
            raise self._unclear("two files are of the same channel and time point")
        if len(columns) > 1 and len(names) == len(files):
            raise self._unclear("the names tell of channels, but no two share a time point")
        skipped = self._skipped(paths, names, result.notes)
        stems = cache(lambda folder: {*map(_spelling, folder_files(folder, FRAME_SUFFIXES))})

        def absent(name: str, column: _Label | None, like: Path) -> Path | None:
            """The file that should be there, unless it exists and the user has left it out."""
            position = self._positions.get(like)
            name = name.replace(_POSITION_MARK, position.text if position else "")
            name = name.replace(_CHANNEL_MARK, column.text if column else "")
            path = self._root / (name + (ending := like.name.removeprefix(_stem(like.name))))
            is_there = _spelling(path) in stems(path.parent)
            if "*" in name:
                is_there = any(self._root.glob(glob.escape(name + ending).replace("[*]", "*")))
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
        # A single letter may stand for anything. If nothing else varies, it counts the frames,
        # except where the files are MetaMorph's, or hold a series each.
        others = {m.string[: m.start()] + m.string[m.end() :] for m in found.values()}
        is_stage = bool(
            self._channels or self._are_stacks or (self._plan and self._plan.has_stages)
        )
        is_sure = labels.isdisjoint("sp") or (labels == {"s"} and is_stage)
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
                raise UnclearNames(
                    f"{path}: names no {what}, as {next(iter(found)).name} does; give the files "
                    f"of one series, or pass {_IN_ORDER} to take them all as time points"
                )
            self._names[path] = name[: found[path].start()] + mark + name[found[path].end() :]

    def _skipped(
        self, paths: Sequence[Path], names: list[str], notes: list[str]
    ) -> dict[str, list[str]]:
        """The names that the count skips before each of these. Folders and patterns that were
        given one by one may each have a count of their own, and then `names` takes their order."""
        parts = {self._names[path]: self._parts[path] for path in paths}
        try:
            try:
                return self._skipped_in(names, notes)
            except SeveralCounters:
                if len(set(parts.values())) == 1:
                    raise
            if self._channels:
                names.sort(key=parts.__getitem__)
            notes.append("The folders and patterns follow each other in time, in the order given")
            own = [[n for n in names if parts[n] == part] for part in set(parts.values())]
            return {n: gap for some in own for n, gap in self._skipped_in(some, notes).items()}
        except UnclearNames as error:
            raise self._unclear(str(error)) from None

    def _skipped_in(self, names: list[str], notes: list[str]) -> dict[str, list[str]]:
        if (count := find_counter(set(names))) is None:
            if self._are_stacks and len(set(names)) > 1:
                notes.append(f"{_shown(names[0])} and the other stacks follow each other in time")
            return {}
        counted, start = set(count.names), count.names[0]
        others = [name for name in names if name not in counted]
        if odd := [name for name in others if not start.startswith(name)]:
            listed = _shown(", ".join(odd[:3]))
            notes.append(f"Not numbered like the others, but read as frames too: {listed}")
        is_own_order = [name for name in names if name in counted] != count.names
        if is_own_order or self._selection.lost_frames == 0:
            return {}
        if self._plan and self._plan.time_points:
            return count.skipped(first=1) or {}
        skipped = count.skipped(_first_number(count) if len(odd) < len(others) else None)
        if skipped is None:
            notes.append("The numbers in the names are uneven, so each file just follows the last")
        return skipped or {}

    def _unclear(self, cause: str) -> UnclearNames:
        return UnclearNames(
            f"{self._root}: {_shown(cause)}; choose one series with a pattern, or pass {_IN_ORDER} "
            "to take all the files as time points"
        )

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
            result.notes.append(stopped_early_note(paths[0].parent, reached, plan.time_points))
        # A run may have been stopped between the channels of its last time point.
        if len(rows) > 1 and not (plan and reached >= plan.time_points):
            rows[-1] = [path if path in given else None for path in rows[-1]]
        lost = [row for row in rows if given.isdisjoint(row)]
        if len(lost) > len(rows) / 2 and not plan and self._selection.lost_frames is None:
            raise UnclearNames(
                f"{next(filter(None, lost[0]))}: is missing, with {len(lost) - 1:,} more of "
                f"{len(rows):,} numbered files; pass --lost-frames N (lost_frames=) if each held "
                f"N time points, or {_IN_ORDER} if the numbers do not count time points"
            )

    @staticmethod
    def _has_later_files(image: Path, reached: int) -> bool:
        return any(image.parent.glob(f"*_t{reached + 1}.*"))


def _first_number(count: NameCounter) -> int | None:
    """Where a count begins after a first file with no number: run, run_1; but run, run (2), and
    Andor's run, run_X2. None if it begins too far from there to be such a count."""
    field = count.fields[0]
    first = 2 if field.string[: field.start()].endswith(("X", "(", " ")) else 1
    return first if field[0].isdecimal() and first <= int(field[0]) <= first + 2 else None


def stopped_early_note(name: object, count: int, planned: int) -> str:
    return f"{name}: holds {count:,} of {planned:,} planned time points, as if it was stopped early"


def _stem(name: str) -> str:
    return re.sub(r"(?i)(\.ome)?\.[a-z]\w*$", "", name)


def _spelling(path: Path) -> tuple[object, ...]:
    """It is the same for names that differ only in their case, their ending or their padding."""
    return tuple(natural_key(path)[0])


def _shown(text: str) -> str:
    return text.replace(_CHANNEL_MARK, "*").replace(_POSITION_MARK, "*")
