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

from ..folders import natural_key, natural_path_key
from ..images import Channel
from .listing import acquired_files
from .numbering import NameCounter, SeveralCounters, UnclearNames, find_counter
from .stack import MAX_CHANNELS, InputOptions, ViewsMissing
from .vendors import read_metamorph_plan

# The ways in which names tell of channels. The first that fits the names is used.
_CHANNEL_PATTERNS = (
    # MetaMorph's run_w1GFP_s1_t1, Micro-Manager 1.4's img_000000000_GFP_000, and most others.
    re.compile(r"(?i)(?<=_)w(?P<number>\d)(?P<name>(?:(?!_w\d)[^/])*?)(?=(?:_s\d+)?(?:_t\d+)?$)"),
    re.compile(r"(?<=img_\d{9}_)(?P<number>)(?P<name>[^/]*)(?=_\d{3}$)"),
    re.compile(r"(?i)(?<![a-z])(?:c|ch|chan|channel)[ _-]?(?P<number>\d{1,3})(?P<name>)(?!\d)"),
)
# Each cut view may have a file of its own. The second pattern is too weak for files of many pages.
_VIEW_PATTERNS = tuple(
    re.compile(rf"(?i){label}[ _-]?(?P<number>\d{{1,3}})(?!\d)")
    for label in ("(?:view|(?<![a-z])(?:lens(?:let)?|cam(?:era)?))", "(?<![a-z])[vz]")
)
_POSITION_PATTERN = re.compile(
    r"(?i)(?P<label>xy|(?<![a-z])(?:position|pos|p|s))[ _-]?(?P<number>\d+)"
)
# MetaMorph and NIS-Elements count their positions from 1.
_COUNTED_FROM_ONE = "s", "xy"
# These replace a name's channel and position, so that what varies in the rest counts time.
_CHANNEL_MARK, _POSITION_MARK = "\0", "\1"
# MetaMorph ends a name with its time point, counted from 1.
_METAMORPH_TIME_POINT = re.compile(r"_t(\d+)$")
_IN_ORDER = "--in-order (in_order=True)"


@dataclass(frozen=True)
class Arrangement:
    """An arrangement is a table of a series' files, whose rows follow each other in time.

    A row has a file for each of the `channels`, or one file if the names have no channels. `notes`
    are remarks for the user.
    """

    # A path may be that of a file that is missing. None stands where no file was taken or given.
    rows: list[list[Path | None]]
    channels: list[Channel] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _Label(NamedTuple):
    """A label is a channel or a stage position in a file's name.

    The `text` "w2GFP" gives the `number` 2 and the `name` "GFP".
    """

    number: int
    name: str
    text: str


class FileNames:
    """This class reads channels, stage positions and the order in time from the names of files.

    `groups` maps each file to the number of the folder or pattern by which the user named it.
    `are_stacks` says that some of the files hold several frames. The attribute `positions` maps
    each file to its stage position, counted from 0, or is empty if the names have none.

    If a frame has several `views` and the names count them, `have_views` is true, and they take the
    place of the channels.
    """

    def __init__(
        self, groups: Mapping[Path, int], options: InputOptions, views: int, *, are_stacks: bool
    ) -> None:
        self._groups, self._options, self._are_stacks = groups, options, are_stacks
        first = next(iter(groups))
        self._plan = read_metamorph_plan(first)
        levels = zip(*{path.parts[:-1] for path in groups}, strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        self._root = Path(*shared)
        # Each file's path below the root, without its suffix, and with marks once they are found.
        self._names = {path: _stem("/".join(path.parts[len(shared) :])) for path in groups}
        named_views = self._extract_views(views) if views > 1 else {}
        self._channels = named_views or self._extract_channels()
        are_like_views = len({*self._channels.values()}) == views and not are_stacks
        self.have_views = bool(named_views) or are_like_views
        self._positions = self._extract_positions()
        self.positions = {path: label.number for path, label in self._positions.items()}

    def arrange(self, paths: Sequence[Path]) -> Arrangement:
        """Arrange the files of one stage position by time and channel.

        Names with channels are sorted. Otherwise the given order is kept, and a file may come
        twice. A gap in the numbering becomes a row of lost files. Raise UnclearNames if the names
        make no single series.
        """
        columns = sorted({self._channels[path] for path in paths} if self._channels else ())
        names = [self._names[path] for path in paths]
        if columns:
            names = sorted(set(names), key=_time_order)
        result = Arrangement([], [Channel(column.name) for column in columns])
        files = {(self._names[path], self._channels.get(path)): path for path in paths}
        if columns and len(files) < len(paths):
            raise self._unclear_error("two files are of the same channel and time point")
        if len(columns) > 1 and len(names) == len(files):
            raise self._unclear_error("the names tell of channels, but no two share a time point")
        skipped = self._skipped(paths, names, result.notes)
        spellings = cache(lambda folder: {*map(_spelling, acquired_files(folder))})

        def lost_file(name: str, column: _Label | None, sibling: Path) -> Path | None:
            """Return the path of the file `name` in the channel `column`, if that file is lost.

            The given file `sibling` supplies the stage position and the suffix. Return None if the
            file exists and the user has left it out, or if it was never to be taken.
            """
            position = self._positions.get(sibling)
            name = name.replace(_POSITION_MARK, position.text if position else "")
            name = name.replace(_CHANNEL_MARK, column.text if column else "")
            path = self._root / (name + (ending := sibling.name.removeprefix(_stem(sibling.name))))
            exists = _spelling(path) in spellings(path.parent)
            if "*" in name:
                exists = any(self._root.glob(glob.escape(name + ending).replace("[*]", "*")))
            return None if exists or not self._was_taken(name, column) else path

        for path, name in zip(paths, names, strict=False):
            for gap in skipped.pop(name, ()):
                row = [lost_file(gap, one, path) for one in columns] or [lost_file(gap, None, path)]
                if any(row):
                    result.rows.append(row)
            own = [files.get((name, one)) or lost_file(name, one, path) for one in columns]
            result.rows.append(own or [path])
        self._check_losses(result, paths)
        return result

    def _extract_views(self, count: int) -> dict[Path, _Label]:
        """Return each file's view, if names have any, and put `_CHANNEL_MARK` in its place."""
        for pattern in _VIEW_PATTERNS[: 1 if self._are_stacks else None]:
            found = self._last_matches(pattern)
            kinds = {int(m["number"]): _Label(int(m["number"]), "", m[0]) for m in found.values()}
            if len(kinds) == count:
                self._mark(found, _CHANNEL_MARK, "view")
                return {path: kinds[int(match["number"])] for path, match in found.items()}
            if len(kinds) > 1 or any("view" in one.text.lower() for one in kinds.values()):
                raise ViewsMissing(
                    f"{self._root}: the names tell of {len(kinds)} of the scope's {count} views; "
                    f"give a file for each view, or pass {_IN_ORDER} if the names mean nothing"
                )
        return {}

    def _extract_channels(self) -> dict[Path, _Label]:
        """Return each file's channel, if names have any, and put `_CHANNEL_MARK` in its place."""
        for pattern in _CHANNEL_PATTERNS:
            found = self._last_matches(pattern)
            labels = {p: _Label(int(m["number"] or 0), m["name"], m[0]) for p, m in found.items()}
            kinds = {label[:2]: label for label in labels.values()}
            numbers = {match["number"] for match in found.values()}
            # Where one number comes with two names, the pattern has taken in another field.
            if 1 < len(kinds) <= MAX_CHANNELS and (numbers == {""} or len(numbers) == len(kinds)):
                self._mark(found, _CHANNEL_MARK, "channel")
                return {path: kinds[label[:2]] for path, label in labels.items()}
        return {}

    def _extract_positions(self) -> dict[Path, _Label]:
        """Return each file's stage position, if any, and put `_POSITION_MARK` in its place."""
        found = self._last_matches(_POSITION_PATTERN)
        numbers = {int(match["number"]) for match in found.values()}
        labels = {match["label"].lower() for match in found.values()}
        start = int(labels <= {*_COUNTED_FROM_ONE} and 0 not in numbers)
        if len(labels) != 1 or (
            len(numbers) == 1 and numbers != {(self._options.position or 0) + start}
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
        """Return the pattern's match in each name that has one.

        Where names have several matches, take the last that differs among the names.
        """
        found = {p: some for p, name in self._names.items() if (some := [*pattern.finditer(name)])}
        back = range(-1, -1 - min(map(len, found.values()), default=0), -1)
        at = next((i for i in back if len({some[i][0] for some in found.values()}) > 1), -1)
        return {path: some[at] for path, some in found.items()}

    def _mark(self, found: Mapping[Path, re.Match[str]], mark: str, what: str) -> None:
        """Replace each name's match by the mark. A name without a match raises UnclearNames."""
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
        """Map each of the `names` that follows a gap in the numbering to the names in that gap.

        Remarks for the user are appended to `notes`. If no single counter runs through all the
        names, each folder or pattern may have its own. Names with channels are then sorted in
        place, into the order of those folders and patterns.
        """
        groups = {self._names[path]: self._groups[path] for path in paths}
        try:
            try:
                return self._skipped_in(names, notes)
            except SeveralCounters:
                if len(set(groups.values())) == 1:
                    raise
            if self._channels:
                names.sort(key=groups.__getitem__)
            notes.append("The folders and patterns follow each other in time, in the order given")
            own = [[n for n in names if groups[n] == group] for group in set(groups.values())]
            return {n: gap for some in own for n, gap in self._skipped_in(some, notes).items()}
        except UnclearNames as error:
            raise self._unclear_error(str(error)) from None

    def _skipped_in(self, names: list[str], notes: list[str]) -> dict[str, list[str]]:
        """Map each name that follows a gap in one counter to the names in that gap.

        There are no gaps if the user gave the files in another order, or said that none is lost.
        """
        if (counter := find_counter(set(names))) is None:
            if self._are_stacks and len(set(names)) > 1:
                notes.append(
                    f"{_for_message(names[0])} and the other stacks follow each other in time"
                )
            return {}
        counted, start = set(counter.names), counter.names[0]
        others = [name for name in names if name not in counted]
        if odd := [name for name in others if not start.startswith(name)]:
            listed = _for_message(", ".join(odd[:3]))
            notes.append(f"Not numbered like the others, but read as frames too: {listed}")
        is_own_order = [name for name in names if name in counted] != counter.names
        if is_own_order or self._options.lost_frames == 0:
            return {}
        if self._plan and self._plan.time_points:
            return counter.skipped(first=1) or {}
        skipped = counter.skipped(_first_number(counter) if len(odd) < len(others) else None)
        if skipped is None:
            notes.append("The numbers in the names are uneven, so each file just follows the last")
        return skipped or {}

    def _unclear_error(self, cause: str) -> UnclearNames:
        return UnclearNames(
            f"{self._root}: {_for_message(cause)}; choose one series with a pattern, or pass "
            f"{_IN_ORDER} to take all the files as time points"
        )

    def _was_taken(self, name: str, column: _Label | None) -> bool:
        """Return whether a file was planned. MetaMorph may skip a wavelength at some times."""
        points = self._plan.taken_at.get(column.number) if self._plan and column else None
        time = _METAMORPH_TIME_POINT.search(name)
        return points is None or time is None or int(time[1]) in points

    def _check_losses(self, result: Arrangement, paths: Sequence[Path]) -> None:
        """Refuse a series that is mostly missing, or whose MetaMorph .nd file plans z-stacks.

        `result` is changed in place. It gets a note if the run stopped before the planned end.
        Files that its last row lacks no longer count as lost, unless the run reached that end.
        """
        given, plan = set(paths), self._plan
        rows = result.rows
        if plan and plan.slices > 1 and len(rows) > 1 and not self._options.axes:
            raise InputError(
                f"{paths[0].parent}: has {plan.slices} slices at each time point; if both count "
                "time, pass --axes TYX (axes=)"
            )
        last = _METAMORPH_TIME_POINT.search(self._names[next(p for p in rows[-1] if p in given)])
        reached = int(last[1]) if last else 0
        if plan and 0 < reached < plan.time_points and not self._has_later_files(paths[0], reached):
            result.notes.append(stopped_early_note(paths[0].parent, reached, plan.time_points))
        # A run may have been stopped between the channels of its last time point.
        if len(rows) > 1 and not (plan and reached >= plan.time_points):
            rows[-1] = [path if path in given else None for path in rows[-1]]
        lost = [row for row in rows if given.isdisjoint(row)]
        if len(lost) > len(rows) / 2 and not plan and self._options.lost_frames is None:
            raise UnclearNames(
                f"{next(filter(None, lost[0]))}: is missing, with {len(lost) - 1:,} more of "
                f"{len(rows):,} numbered files; pass --lost-frames N (lost_frames=) if each held "
                f"N time points, or {_IN_ORDER} if the numbers do not count time points"
            )

    @staticmethod
    def _has_later_files(image: Path, reached: int) -> bool:
        """Return whether the folder has a file of the MetaMorph time point after `reached`."""
        return any(image.parent.glob(f"*_t{reached + 1}.*"))


def _first_number(counter: NameCounter) -> int | None:
    """Return the number at which a counter starts after a first file that has no number.

    It is 1 for run, run_1; but 2 for run, run (2) and for Andor's run, run_X2. Return None if the
    counter starts too far from there to be of this kind.
    """
    field = counter.fields[0]
    first = 2 if field.string[: field.start()].endswith(("X", "(", " ")) else 1
    return first if field[0].isdecimal() and first <= int(field[0]) <= first + 2 else None


def stopped_early_note(name: object, count: int, planned: int) -> str:
    """Return the remark that a run has `count` time points of the `planned` ones."""
    return f"{name}: holds {count:,} of {planned:,} planned time points, as if it was stopped early"


def _stem(name: str) -> str:
    """Return a name without its suffix, or without both suffixes of .ome.tif."""
    return re.sub(r"(?i)(\.ome)?\.[a-z]\w*$", "", name)


def _time_order(name: str) -> tuple[object, ...]:
    """Return a key that sorts names without a suffix: by the file, and then by its folders."""
    path = Path(f"{name}._")
    return natural_key(path), natural_path_key(path)


def _spelling(path: Path) -> tuple[object, ...]:
    """Return a key that is equal for names that differ only in case, suffix or leading zeros."""
    return tuple(natural_key(path)[0])


def _for_message(text: str) -> str:
    """Return the text with * in place of the marks for a channel and a stage position."""
    return text.replace(_CHANNEL_MARK, "*").replace(_POSITION_MARK, "*")
