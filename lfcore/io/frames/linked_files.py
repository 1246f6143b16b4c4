"""The files that one acquisition links, and where its own index puts their planes."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lfcore.common.errors import InputError

from ..images import Channel
from .inputs import FrameInput, missing_input
from .stack import FrameStack, Indices, PlaneCoordinates, check_frame_count

ABSENT = -1
_FIRST_STEP = np.zeros(1, np.int64)


class AcquisitionLayout(NamedTuple):
    """`table` has, for each time point and channel, the index of a source and its plane, or NOWHERE
    twice. `steps` numbers the time points from 0, as the acquisition did. `planned_steps` is how
    many there were to be, or 0 if the files were never meant to be all of them."""

    channels: list[Channel]
    table: Indices
    steps: Indices
    planned_steps: int


@dataclass(eq=False)
class Acquisition:
    """One file, or all the files that are linked, with those of them that are lost."""

    inputs: list[FrameInput]

    @property
    def path(self) -> Path | None:
        return self.inputs[0].path

    @property
    def opens(self) -> bool:
        return any(source.stack for source in self.inputs)

    @property
    def first(self) -> FrameInput:
        """The first source that opens."""
        return next(source for source in self.inputs if source.stack)

    @property
    def stack(self) -> FrameStack:
        return next(source.stack for source in self.inputs if source.stack)

    @property
    def positions(self) -> set[int]:
        found = (one.positions for one in self._places if one.positions is not None)
        return {position for some in found for position in np.unique(some).tolist()}

    @property
    def _places(self) -> list[PlaneCoordinates]:
        return [source.places for source in self.inputs if source.places]

    def layout(self, position: int, indices: Mapping[FrameInput, int]) -> AcquisitionLayout:
        """Lay out the planes of one stage position. `indices` numbers the sources."""
        if (stack := self.stack).cells is None and math.prod(stack.sizes) == 1:
            # A folder may have 100,000 such files of one frame, which need none of the work below.
            table = np.array([[[indices[self.first], 0]]])
            return AcquisitionLayout([stack.channels.get(0, Channel())], table, _FIRST_STEP, 1)
        seen: dict[tuple[int, Channel], int] = {}
        found = [_planes(source, indices[source], position, seen) for source in self.inputs]
        source, plane, step, column = np.concatenate(found, 1)
        if not len(step):
            raise InputError(f"{self.first}: holds no image")
        has_losses = any(one.problem for one in self.inputs)
        is_part = not has_losses and self._is_part()
        steps = np.unique(step)
        # A time point that is absent keeps its place, unless the user has chosen every n-th file.
        if not is_part or len(set(np.diff(steps))) > 1:
            start = 0 if has_losses else steps[0]
            check_frame_count(steps[-1] + 1 - start)
            steps = np.arange(start, steps[-1] + 1)
        table = np.full((len(steps), len(seen), 2), ABSENT)
        table[np.searchsorted(steps, step), column] = np.stack([source, plane], 1)
        if is_part:  # A file of a longer series may begin or end between two channels.
            whole = np.flatnonzero((table[..., 0] != ABSENT).all(1))
            if not len(whole):
                raise InputError(
                    f"{self.first}: its time points lack a channel; give all its files"
                )
            table, steps = table[whole[0] : whole[-1] + 1], steps[whole[0] : whole[-1] + 1]
        columns = sorted(seen, key=lambda key: (key[0], key[1].name))
        return AcquisitionLayout(
            [channel for _, channel in columns],
            table[:, [seen[key] for key in columns]],
            steps - steps[0],
            0 if is_part or has_losses else self._places[0].planned_steps - int(steps[0]),
        )

    def add_missing_files(self, position: int) -> None:
        """Files that only a description names may have been renamed, or one may have been copied
        out. So those count as missing only where the others leave holes."""
        if not self.opens or not self.stack.members:
            return
        given, absent = self._left_out()
        if absent := [path for path in absent if not path.exists()]:
            is_certain = self.stack.all_members_existed and not self._is_part()
            if is_certain or (
                len(given) > 1 and given <= {*self.stack.members} and self._has_holes(position)
            ):
                self.inputs += map(missing_input, absent)

    def _left_out(self) -> tuple[set[str], list[Path]]:
        """The names of the files that were given, and the paths of the acquisition's others."""
        given, path = {source.path.name for source in self.inputs if source.path}, self.first.path
        return given, [path.with_name(n) for n in self.stack.members if path and n not in given]

    def _is_part(self) -> bool:
        """Whether the user has left out some of its files."""
        return any(path.exists() for path in self._left_out()[1])

    def _has_holes(self, position: int) -> bool:
        steps = np.concatenate([_planes(source, 0, position, {})[2] for source in self.inputs])
        found, counts = np.unique(steps, return_counts=True)
        return bool(len(found) and (found[-1] >= len(found) or (counts[:-1] < counts.max()).any()))


def group_acquisitions(sources: Sequence[FrameInput]) -> list[Acquisition]:
    """Gather the sources by their links, in the order in which each acquisition first comes."""
    links: dict[FrameInput, Hashable] = {}
    owners: dict[Path | None, Hashable] = {}
    for source in sources:
        if source.path and source.stack and source.stack.link is not None:
            links[source] = link = source.path.parent, source.stack.link
            if source.path not in owners:
                owners |= {source.path.with_name(name): link for name in source.stack.members}
                owners[source.path] = link
    found: dict[Hashable, Acquisition] = {}
    for source in sources:
        # A file that does not open cannot tell its link, but the others name it.
        key = owners.get(source.path, source) if source.problem else links.get(source, source)
        found.setdefault(key, Acquisition([])).inputs.append(source)
    return list(found.values())


def _planes(
    source: FrameInput, index: int, position: int, seen: dict[tuple[int, Channel], int]
) -> Indices:
    """Four rows: the source, plane, time point and column of each plane at this stage position.
    `seen` numbers the columns, and gains the channels that are new."""
    if source.stack is None or source.places is None:
        return np.empty((4, 0), np.int64)
    planes, steps, channels, positions, _ = source.places
    if positions is not None:
        own = positions == position
        planes, steps, channels = planes[own], steps[own], channels[own]
    numbers, which = np.unique(channels, return_inverse=True)
    keys = [(n, source.stack.channels.get(n, Channel())) for n in numbers.tolist()]
    columns = np.array([seen.setdefault(key, len(seen)) for key in keys], np.int64)
    return np.stack([np.full_like(planes, index), planes, steps, columns[which]])
