"""The frames of a job, by time point and channel, across all its files."""

from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError, concerning
from .frames import reading
from .inputs import Inputs, Source, survey
from .stacks import (
    Channel,
    Frame,
    Indices,
    Places,
    Selection,
    Stack,
    check_frame_count,
    check_one_position,
    size_text,
)

_NOWHERE = -1


class Taken(NamedTuple):
    """A frame from a plane of a source, or the `problem` with it. Of a frame that only holds the
    place of an unreadable file, `origin` is None."""

    origin: tuple[int, int] | None
    frame: Frame | None = None
    time_s: float | None = None
    problem: str = ""


class Timeline:
    """`table` has, for each time point and channel: a source and its plane.

    A file that cannot be opened keeps its time points where they are known: among files of one
    frame each, and in a linked series. Then it `has_gaps`. Else the later frames move up.
    `files` are those of the sources, and those of other stage positions.
    It reads for one thread at a time, and keeps few files open.
    """

    def __init__(self, inputs: Inputs, selection: Selection) -> None:
        self.sources: list[Source] = []
        self.files: list[Path] = []
        self.shape = 0, 0
        self._selection = selection
        self._open: dict[int, tuple[Stack, ExitStack]] = {}
        groups = self._groups(inputs)
        if not groups:
            problems = [source.problem for source in self.sources if source.problem]
            wanted = "" if selection.position is None else f" of position {selection.position}"
            raise InputError(problems[0] if problems else f"the inputs hold no frames{wanted}")
        unreadable = [i for i, source in enumerate(self.sources) if source.problem]
        tables = {group.first: self._table(group, bool(unreadable)) for group in groups}
        self.channels = [channel for _, channel in groups[0].columns]
        single = all(len(tables[group.first]) == 1 and not group.linked for group in groups)
        for group in groups:
            self._check_channels(group, self.sources[groups[0].first])
        gap = np.full((1, len(self.channels), 2), _NOWHERE)
        tables |= dict.fromkeys(unreadable if single else (), gap)
        self.table: Indices = np.concatenate([tables[first] for first in sorted(tables)])
        check_frame_count(len(self.table))
        self.has_gaps = bool((self.table == _NOWHERE).any())
        starts = [source.started for source in self.sources if source.started]
        self._origin_s = min(starts, default=0.0)

    def read(self, t: int, channel: int) -> Taken:
        index, plane = self.table[t, channel].tolist()
        if index == _NOWHERE:
            return Taken(None)
        source = self.sources[index]
        try:
            stack = self._stack(index)
            with reading(source):
                frame, time_s = stack.frame(plane), stack.time_of(plane, t)
                if frame.shape != self.shape:
                    raise InputError("has changed since the job began")
        except InputError as error:
            return Taken((index, plane), problem=str(error))
        if time_s is not None and source.started:  # Several recordings share one clock.
            time_s = round(time_s + (source.started - self._origin_s), 6)
        return Taken((index, plane), frame, time_s)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][1].close()

    def _check_channels(self, group: "_Group", first: Source) -> None:
        source, own = self.sources[group.first], [channel for _, channel in group.columns]
        if len(own) != len(self.channels):
            raise InputError(
                f"{source}: has {len(own)} channels, but {first} has {len(self.channels)}"
            )
        pairs = zip(own, self.channels, strict=True)
        if len(own) > 1 and any(a != b and Channel() not in (a, b) for a, b in pairs):
            raise InputError(
                f"{source}: has other channels than {first}, or has them in another order; "
                "reconstruct them apart"
            )

    def _stack(self, index: int) -> Stack:
        if index not in self._open:
            if len(self._open) > self.table.shape[1]:
                self._open.pop(next(iter(self._open)))[1].close()
            with ExitStack() as files:
                stack = self.sources[index].open(self._selection, files)
                self._open[index] = stack, files.pop_all()
        return self._open[index][0]

    def _groups(self, inputs: Inputs) -> list["_Group"]:
        groups: dict[Hashable, _Group] = {}
        positions: set[int] = set()
        for source, stack, places in survey(inputs, self._selection):
            self.files += [source.path] if source.path else []
            if places is not None and not len(places.planes):  # It is of another position.
                continue
            index = len(self.sources)
            self.sources.append(source)
            if stack is None or places is None:
                continue
            if groups and stack.shape != self.shape:
                raise InputError(
                    f"{source}: has {size_text(stack.shape)}, but "
                    f"{self.sources[next(iter(groups.values())).first]} has "
                    f"{size_text(self.shape)}; frames of one series must have one size"
                )
            self.shape, positions = stack.shape, positions | places.positions
            with concerning(source.path.parent if source.path and groups else source):
                check_one_position(positions)
            linked = stack.link is not None
            key = (source.path.parent, stack.link) if source.path and linked else index
            groups.setdefault(key, _Group(index, linked)).add(index, stack, places)
        return list(groups.values())

    def _table(self, group: "_Group", some_are_unreadable: bool) -> Indices:
        rows = np.concatenate(group.rows)
        steps = np.unique(rows[:, 2])
        if some_are_unreadable and group.linked:
            check_frame_count(steps[-1] + 1 - steps[0])
            steps = np.arange(steps[0], steps[-1] + 1)
        table = np.full((len(steps), len(group.seen), 2), _NOWHERE)
        table[np.searchsorted(steps, rows[:, 2]), rows[:, 3]] = rows[:, :2]
        table = table[:, [group.seen[column] for column in group.columns]]
        if some_are_unreadable:
            return table
        # An acquisition may begin a file, or break off, between the channels of a time point.
        whole = np.flatnonzero((table[..., 0] != _NOWHERE).all(1))
        if not len(whole) or whole[-1] + 1 - whole[0] > len(whole):
            raise InputError(
                f"{self.sources[group.first]}: some time points of its series lack a channel; "
                "give all its files"
            )
        return table[whole[0] : whole[-1] + 1]


@dataclass
class _Group:
    """One file, or all that are linked. `rows` are (source, plane, time point, column)."""

    first: int
    linked: bool
    rows: list[Indices] = field(default_factory=list)
    seen: dict[tuple[int, Channel], int] = field(default_factory=dict)

    @property
    def columns(self) -> list[tuple[int, Channel]]:
        return sorted(self.seen, key=lambda column: (column[0], column[1].name))

    def add(self, index: int, stack: Stack, places: Places) -> None:
        numbers, which = np.unique(places.channels, return_inverse=True)
        keys = [(number, stack.channels.get(number, Channel())) for number in numbers.tolist()]
        columns = np.array([self.seen.setdefault(key, len(self.seen)) for key in keys])
        source = np.full_like(places.planes, index)
        self.rows.append(np.stack([source, places.planes, places.steps, columns[which]], 1))
