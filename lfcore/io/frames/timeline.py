"""Where each frame of a series lies: its time point and channel, across all the files."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lfcore.common.errors import InputError

from ..images import Channel, size_text
from .file_names import FileNames, stopped_early_note
from .inputs import FrameInput, missing_input
from .linked_files import ABSENT, Acquisition, AcquisitionLayout, group_acquisitions
from .numbering import UnclearNames
from .stack import Indices, InputOptions, check_frame_count

# The acquisitions that were taken side by side, one for each channel that the names tell of.
_Row = list[Acquisition | None]
_MOST_NOTES = 5


class Timeline:
    """`table` has, for each time point and channel, the index of a source and its plane, or
    NOWHERE twice where there is no frame. `steps` numbers the time points as the acquisition did,
    and is NOWHERE after a loss of unknown length.

    An acquisition's own index places its files, and else their names do. A file that is missing
    or does not open is one of the `sources`, with its problem, and keeps its time points.
    `positions` are all the stage positions that were found. `notes` are for the user.

    For a viewer, which cannot be given options, a `lenient` timeline takes the first of several
    positions, closes up a loss of unknown length, and takes files with unclear names in order.
    """

    def __init__(
        self, sources: Sequence[FrameInput], selection: InputOptions, *, lenient: bool = False
    ) -> None:
        self._selection, self._lenient = selection, lenient
        self.shape = _checked_shape(sources, selection)
        found, self.is_named_clearly = group_acquisitions(sources), True
        try:
            rows, named = self._rows(found, by_name=not selection.in_order)
        except UnclearNames as error:
            if not lenient:
                raise
            rows, named = self._rows(found, by_name=False)
            self.is_named_clearly = False
            cause = str(error).rpartition("; ")[0]
            self.notes.append(f"{cause}. The files play one after another, whatever they show")
        found = [one for row in rows for one in row if one]
        for one in found:
            one.add_missing_files(self.position)
        self.inputs = [source for one in found for source in one.inputs]
        indices = {source: index for index, source in enumerate(self.inputs)}
        self._layouts = {one: one.layout(self.position, indices) for one in found if one.opens}
        self._first = next(one for one in found if one.opens)
        self.channels = self._channels(rows, named)
        self.table, self.steps = self._joined(rows)
        self._note_what_is_absent(rows[-1])

    def _of_one_position(
        self, found: list[Acquisition], named: dict[Path, int]
    ) -> list[Acquisition]:
        places = {one: one.positions or {named.get(one.path or Path(), ABSENT)} for one in found}
        self.positions = sorted(set().union(*places.values()) - {ABSENT})
        chosen, first = self._selection.position, found[0].inputs[0]
        if chosen is None and len(self.positions) > 1 and not self._lenient:
            is_alone = len(found) == len(found[0].inputs) == 1
            raise InputError(
                f"{first if is_alone or not first.path else first.path.parent}: holds "
                f"{len(self.positions)} stage positions, from {self.positions[0]} to "
                f"{self.positions[-1]}; choose one with --position (position=)"
            )
        self.position = min(self.positions, default=0) if chosen is None else chosen
        # A file that tells of no position is of position 0. One that does not open may be of any.
        kept = [
            one
            for one, own in places.items()
            if self.position in own or (own == {ABSENT} and not (chosen and one.opens))
        ]
        if not any(one.opens for one in kept):
            problems = (source.problem for one in kept for source in one.inputs)
            raise InputError(next(problems, f"the inputs hold no frames of position {chosen}"))
        return kept

    def _rows(self, found: list[Acquisition], *, by_name: bool) -> tuple[list[_Row], list[Channel]]:
        """The acquisitions in the order of time, and the channels that their names tell of."""
        self.notes: list[str] = []
        # Recordings carry the time of day, and their names need not say anything.
        by_name &= not all(one.stack.is_recording for one in found if one.opens)
        parts = {one.path: one.inputs[0].part for one in found if one.path and by_name}
        are_stacks = any(math.prod(one.stack.sizes) > 1 for one in found if one.opens)
        names = FileNames(parts, self._selection, are_stacks=are_stacks) if parts else None
        found = self._of_one_position(found, names.positions if names else {})
        if names is None:
            return [[one] for one in found], []
        arranged = names.arranged([one.path for one in found if one.path])
        self.notes += arranged.notes
        waiting: dict[Path | None, list[Acquisition]] = {}  # A file may be given more than once.
        for one in found:
            waiting.setdefault(one.path, []).append(one)

        def at(path: Path | None) -> Acquisition | None:
            if path is None:
                return None
            return waiting[path].pop(0) if path in waiting else Acquisition([missing_input(path)])

        return [[*map(at, row)] for row in arranged.rows], arranged.channels

    def _channels(self, rows: list[_Row], named: list[Channel]) -> list[Channel]:
        first, usual = self._first.first, self._layouts[self._first].channels
        for one, (own, *_) in self._layouts.items():
            if len(own) != len(usual):
                raise InputError(
                    f"{one.first}: has {len(own)} channels, but {first} has {len(usual)}"
                )
            pairs = zip(own, usual, strict=True)
            if len(own) > 1 and any(a != b and Channel() not in (a, b) for a, b in pairs):
                raise InputError(
                    f"{one.first}: has other channels than {first}, or has them in another order; "
                    "reconstruct them apart"
                )
        if named and len(usual) > 1:
            raise InputError(
                f"{first}: has several channels, and its name tells of more; give the files whose "
                "names have one channel"
            )
        # A file of one channel may tell its wavelength, or a name that the file's own name lacks.
        channels = []
        for channel, column in zip(named, zip(*rows, strict=True), strict=False):
            told = next(
                (self._layouts[one].channels[0] for one in column if one and one.opens), channel
            )
            channels.append(replace(told, name=channel.name or told.name))
        return channels or usual

    def _joined(self, rows: list[_Row]) -> tuple[Indices, Indices]:
        layouts = [[self._layouts.get(one) if one else None for one in row] for row in rows]
        longest = [max(filter(None, row), key=_length, default=None) for row in layouts]
        known = sorted({_length(layout) for layout in longest if layout})
        last = max(index for index, layout in enumerate(longest) if layout)
        tables, steps, next_step, count, is_known = [], [], 0, 0, True
        for index, (row, full) in enumerate(zip(rows, longest, strict=True)):
            own_steps = full.steps if full else np.arange(self._lost(row, known, index > last))
            check_frame_count(max(count := count + len(own_steps), 1))
            tables.append(table := np.full((len(own_steps), len(self.channels), 2), ABSENT))
            for column, (one, layout) in enumerate(zip(row, layouts[index], strict=True)):
                if one and layout:
                    if _length(layout) < len(table) and index < last:
                        raise InputError(
                            f"{one.first}: has {_length(layout)} time points, but another "
                            f"channel's file has {len(table)}; reconstruct the channels apart"
                        )
                    table[: _length(layout), column : column + len(layout.channels)] = layout.table
            if not len(own_steps) and self._selection.lost_frames is None:
                is_known = False
            steps.append(own_steps + next_step if is_known else np.full(len(own_steps), ABSENT))
            next_step += int(own_steps.max(initial=-1)) + 1
        return np.concatenate(tables), np.concatenate(steps)

    def _lost(self, row: _Row, known: list[int], is_last: bool) -> int:
        """The number of time points in files that are lost, given the `known` lengths of others."""
        told, stack = self._selection.lost_frames, self._first.stack
        if told is not None:
            return told
        if known == [1] and stack.link is None:
            return 1
        if is_last or stack.is_recording or self._lenient:
            return 0
        others = f"{known[0]:,}" + (f" to {known[-1]:,}" if len(known) > 1 else "")
        raise InputError(
            f"{next(one.inputs[0].problem for one in row if one)}, so the time points of the "
            "frames after it are not known; mend it, or say how many it held with --lost-frames N "
            f"(lost_frames=). The other files hold {others}, and 0 leaves no gap"
        )

    def _note_what_is_absent(self, last_row: _Row) -> None:
        """A run may break off between the channels of its last time point, which is then dropped.
        Other holes stay, and are noted unless a file with a problem explains them."""
        for one, layout in self._layouts.items():
            self.notes += [f"{s}: {s.stack.note}" for s in one.inputs if s.stack and s.stack.note]
            if layout.steps[-1] + 1 < layout.planned_steps:
                self.notes.append(
                    stopped_early_note(one.first, _length(layout), layout.planned_steps)
                )
        whole = (self.table[..., 0] != ABSENT).all(1)
        is_lost = any(source.problem for one in last_row if one for source in one.inputs)
        if len(whole) > 1 and whole[:-1].all() and not whole[-1] and not is_lost:
            self.notes.append("The last time point lacks a channel, and is left out")
            self.table, self.steps, whole = self.table[:-1], self.steps[:-1], whole[:-1]
        if not whole.all() and not any(source.problem for source in self.inputs):
            holes = np.count_nonzero(~whole)
            self.notes.insert(0, f"Time points that lack a frame, whose volume is empty: {holes:,}")
        if len(self.notes) > _MOST_NOTES:
            self.notes[_MOST_NOTES:] = [f"There are {len(self.notes) - _MOST_NOTES:,} more notes"]


def require_same_size(source: FrameInput, first: FrameInput) -> FrameInput:
    """The source, with a problem if its frames have another size than those of the first."""
    if not source.stack or not first.stack or source.stack.shape == first.stack.shape:
        return source
    return source.with_problem(
        f"{source}: has {size_text(source.stack.shape)}, but {first} has "
        f"{size_text(first.stack.shape)}; frames of one series must have one size"
    )


def _checked_shape(sources: Sequence[FrameInput], selection: InputOptions) -> tuple[int, int]:
    """The frames' height and width, once every file is known to be what it seems."""
    opened = [(source, source.stack) for source in sources if source.stack]
    if not opened:
        raise InputError(sources[0].problem if sources else "the inputs hold no frames")
    planes = sum(len(source.places.planes) for source in sources if source.places)
    for source, stack in opened:
        if problem := require_same_size(source, opened[0][0]).problem:
            raise InputError(problem)
        if stack.doubt and planes > 1 and not selection.axes:
            raise InputError(
                f"{source}: {stack.doubt}, so its pages may be more than time points; if you know "
                "their axes, name them with --axes (axes=), such as TYX"
            )
    return opened[0][1].shape


def _length(layout: AcquisitionLayout) -> int:
    return len(layout.table)
