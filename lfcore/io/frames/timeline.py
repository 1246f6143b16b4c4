"""The table that gives each time point and channel of a series its file and plane."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lfcore.common.errors import InputError

from ..images import Channel, check_frame_size, size_text
from .file_names import FileNames, stopped_early_note
from .inputs import FrameInput, missing_input
from .linked_files import ABSENT, Acquisition, AcquisitionLayout, group_acquisitions
from .numbering import UnclearNames
from .stack import Indices, InputOptions, ViewsMissing, check_frame_count

# The acquisitions that were taken side by side, one for each channel that the file names tell of.
_Row = list[Acquisition | None]
# A series of many files may have a note for each. The user is shown only so many.
_MAX_NOTES = 5


class Timeline:
    """A timeline places the planes of all the inputs by time point and channel.

    Linked files are placed by their metadata, and others by their names. A file that is missing or
    does not open keeps its time points. If the inputs make no single series, an InputError names
    the option that would settle it.

    Cut views are first laid out as if they were time points, or as channels where each has a file
    of its own, and are then gathered into frames.

    The window cannot be given such options, so it asks for a `lenient` timeline. That takes the
    first of several stage positions, leaves no gap for a lost file of unknown length, and takes
    files with unclear names in the given order.
    """

    # Shape (T, C, 2): an index into `inputs` and a plane of that input, or ABSENT twice.
    table: Indices
    # Shape (T, C, V, 2): the same for each of a frame's V pictures. `table` has the first.
    pictures: Indices
    # Shape (T,): the acquisition's count of time points, or ABSENT after a loss of unknown size.
    steps: Indices
    # The inputs of the chosen stage position. Those that are lost are included, with their problem.
    inputs: list[FrameInput]
    channels: list[Channel]
    # The (height, width) of every frame.
    shape: tuple[int, int]
    # The stage position that is laid out, and all those that were found.
    position: int
    positions: list[int]
    # It is false where a lenient timeline has ignored the names. The first note then says why.
    has_clear_names: bool
    # Remarks for the user, such as that a run was stopped early.
    notes: list[str]

    def __init__(
        self, inputs: Sequence[FrameInput], options: InputOptions, *, lenient: bool = False
    ) -> None:
        self._options, self._lenient = options, lenient
        (height, width), views = _common_shape(inputs, options, lenient=lenient)
        self.shape = height * views, width
        check_frame_size(self.shape)
        # How many of the acquisitions' time points are one frame. It is 1 if names count the views.
        self._views_in_turn = views
        self.notes, self.has_clear_names = [], True
        acquisitions = group_acquisitions(inputs)
        try:
            rows, named_channels = self._arrange(acquisitions, by_name=not options.in_order)
        except UnclearNames as error:
            if not lenient:
                raise
            rows, named_channels = self._arrange(acquisitions, by_name=False)
            self.has_clear_names = False
            cause = str(error).rpartition("; ")[0]  # Without the advice on options.
            self.notes.append(f"{cause}. The files play one after another, whatever they show")
        acquisitions = [one for row in rows for one in row if one]
        for acquisition in acquisitions:
            acquisition.add_missing_files(self.position)
        self.inputs = [file for one in acquisitions for file in one.inputs]
        indices = {file: index for index, file in enumerate(self.inputs)}
        readable = [one for one in acquisitions if one.is_readable]
        self._layouts = {one: one.layout(self.position, indices) for one in readable}
        self._first = readable[0]
        self.channels = self._common_channels(rows, named_channels)
        self._check_whole_frames(rows)
        self._gather_views(*self._join_layouts(rows), views)
        self._note_acquisitions()
        self._drop_broken_end(rows[-1])
        self._note_holes()
        if len(self.notes) > _MAX_NOTES:
            self.notes[_MAX_NOTES:] = [f"There are {len(self.notes) - _MAX_NOTES:,} more notes"]

    def _arrange(
        self, acquisitions: list[Acquisition], *, by_name: bool
    ) -> tuple[list[_Row], list[Channel]]:
        """Return the chosen stage position's rows in time order, and the channels in the names.

        A row has one acquisition for each of those channels. Without `by_name`, the file names are
        ignored, and each acquisition is a row.
        """
        stacks = [one.stack for one in acquisitions if one.is_readable]
        # Recordings carry the time of day, and their names need not say anything.
        by_name &= not all(stack.is_recording for stack in stacks)
        groups = {one.path: one.inputs[0].group for one in acquisitions if one.path and by_name}
        if not groups:
            return [[one] for one in self._choose_position(acquisitions, {})], []
        are_stacks = any(stack.grid_size > 1 for stack in stacks)
        names = FileNames(groups, self._options, self._views_in_turn, are_stacks=are_stacks)
        acquisitions = self._choose_position(acquisitions, names.positions)
        arrangement = names.arrange([one.path for one in acquisitions if one.path])
        self.notes += arrangement.notes
        if names.have_views:
            self._views_in_turn = 1
        unplaced: dict[Path | None, list[Acquisition]] = {}  # A file may be given more than once.
        for one in acquisitions:
            unplaced.setdefault(one.path, []).append(one)

        def take(path: Path | None) -> Acquisition | None:
            if path is None:
                return None
            return unplaced[path].pop(0) if path in unplaced else Acquisition([missing_input(path)])

        return [[*map(take, row)] for row in arrangement.rows], arrangement.channels

    def _choose_position(
        self, acquisitions: list[Acquisition], named_positions: dict[Path, int]
    ) -> list[Acquisition]:
        """Set `positions` and `position`, and return the acquisitions that are of that position."""
        positions = {
            one: one.positions or {named_positions.get(one.path or Path(), ABSENT)}
            for one in acquisitions
        }
        self.positions = sorted(set().union(*positions.values()) - {ABSENT})
        chosen, first = self._options.position, acquisitions[0].inputs[0]
        if chosen is None and len(self.positions) > 1 and not self._lenient:
            is_alone = len(acquisitions) == len(acquisitions[0].inputs) == 1
            raise InputError(
                f"{first if is_alone or not first.path else first.path.parent}: holds "
                f"{len(self.positions)} stage positions, from {self.positions[0]} to "
                f"{self.positions[-1]}; choose one with --position (position=)"
            )
        self.position = min(self.positions, default=0) if chosen is None else chosen
        # A file that tells of no position is of position 0. One that does not open may be of any.
        kept = [
            one
            for one, own in positions.items()
            if self.position in own or (own == {ABSENT} and not (chosen and one.is_readable))
        ]
        if not any(one.is_readable for one in kept):
            problems = (file.problem for one in kept for file in one.inputs)
            raise InputError(next(problems, f"the inputs hold no frames of position {chosen}"))
        return kept

    def _common_channels(self, rows: list[_Row], named_channels: list[Channel]) -> list[Channel]:
        """Return the series' channels, from the file names or else from the files' metadata."""
        first, usual = self._first.first_readable, self._layouts[self._first].channels
        for one, layout in self._layouts.items():
            own = layout.channels
            if len(own) != len(usual):
                raise InputError(
                    f"{one.first_readable}: has {len(own)} channels, but {first} has {len(usual)}"
                )
            pairs = zip(own, usual, strict=True)
            if len(own) > 1 and any(a != b and Channel() not in (a, b) for a, b in pairs):
                raise InputError(
                    f"{one.first_readable}: has other channels than {first}, or has them in "
                    "another order; reconstruct them apart"
                )
        if named_channels and len(usual) > 1:
            raise InputError(
                f"{first}: has several channels, and its name tells of more; give the files whose "
                "names have one channel"
            )
        # A file of one channel may tell its wavelength, or a name that the file's own name lacks.
        channels = []
        for named, column in zip(named_channels, zip(*rows, strict=True), strict=False):
            layouts = (self._layouts[one] for one in column if one and one.is_readable)
            stored = next((layout.channels[0] for layout in layouts), named)
            channels.append(replace(stored, name=named.name or stored.name))
        return channels or usual

    def _join_layouts(self, rows: list[_Row]) -> tuple[Indices, Indices]:
        """Return a `table` and `steps` of single pictures, from the acquisitions' layouts.

        Those of one row fill the channels of the same time points, and rows follow each other.
        """
        layouts = [[self._layouts.get(one) if one else None for one in row] for row in rows]
        longest = [_longest(row) for row in layouts]
        lengths = sorted({layout.time_points for layout in longest if layout})
        last_readable = max(index for index, layout in enumerate(longest) if layout)
        tables, steps, next_step, total, steps_are_known = [], [], 0, 0, True
        for index, (row, full) in enumerate(zip(rows, longest, strict=True)):
            if full:
                row_steps = full.steps
            else:
                row_steps = np.arange(self._lost_time_points(row, lengths, index > last_readable))
            total += len(row_steps)
            check_frame_count(max(total, 1))
            table = np.full((len(row_steps), len(self.channels), 2), ABSENT)
            for column, (one, layout) in enumerate(zip(row, layouts[index], strict=True)):
                if one and layout:
                    count = layout.time_points
                    if count < len(table) and index < last_readable:
                        raise InputError(
                            f"{one.first_readable}: has {count} time points, but another "
                            f"channel's file has {len(table)}; reconstruct the channels apart"
                        )
                    table[:count, column : column + len(layout.channels)] = layout.table
            if not len(row_steps) and self._options.lost_frames is None:
                steps_are_known = False
            tables.append(table)
            steps.append(row_steps + next_step if steps_are_known else np.full(len(table), ABSENT))
            next_step += int(row_steps.max(initial=-1)) + 1
        return np.concatenate(tables), np.concatenate(steps)

    def _check_whole_frames(self, rows: list[_Row]) -> None:
        """Raise ViewsMissing where it is not sure which pictures are the views of one frame."""
        views, layouts = self._views_in_turn, self._layouts
        are_single = all(layout.time_points == 1 for layout in layouts.values())
        if self._options.in_order or (are_single and (len(rows) <= views or self._lenient)):
            return
        for one, layout in layouts.items():
            if layout.time_points % views and one not in rows[-1]:
                raise ViewsMissing(
                    f"{one.first_readable}: {_no_whole_frames(layout.time_points, views)}; name a "
                    "file for each view like t1_view1.tif, or pass --in-order (in_order=True) if "
                    "the views of a frame go on in the next file"
                )

    def _gather_views(self, table: Indices, steps: Indices, views: int) -> None:
        """Set `pictures`, `table` and `steps` from those of single pictures.

        A frame that lacks one of its `views` is absent. Pictures that are left over at the end are
        an error, unless the run is known to have been stopped or may still go on.
        """
        in_turn, (last, layout) = self._views_in_turn, [*self._layouts.items()][-1]
        count, rest = divmod(len(table), in_turn)
        was_stopped = layout.planned_steps > layout.time_points and not layout.planned_steps % views
        if not count or (rest and not (was_stopped or self._lenient)):
            pictures = layout.time_points if layout.time_points > 1 else len(table)
            raise ViewsMissing(f"{last.first_readable}: {_no_whole_frames(pictures, views)}")
        if rest:
            self.notes.append("The last time point lacks a view, and is left out")
        if in_turn < views:
            self.pictures, self.channels = table[:, None], [Channel()]
        else:
            self.pictures = table[: count * views].reshape(count, views, -1, 2).swapaxes(1, 2)
        is_whole = (self.pictures != ABSENT).all(2)
        self.table = np.where(is_whole, self.pictures[:, :, 0], ABSENT)
        self.steps = steps[: count * in_turn : in_turn] // in_turn  # ABSENT stays as it is.

    def _lost_time_points(self, row: _Row, lengths: list[int], is_at_end: bool) -> int:
        """Return how many time points a row of lost files held, given the other rows' `lengths`.

        Where that is not known, raise InputError. Return 0 instead if no readable row follows, if
        the files are recordings, which carry their own times, or if the timeline is lenient.
        """
        stack = self._first.stack
        views = 1 if lengths[0] % self._views_in_turn else self._views_in_turn
        lengths = [length // views for length in lengths]
        if self._options.lost_frames is not None:
            return self._options.lost_frames * views
        if lengths == [1] and stack.links is None:
            return views
        if is_at_end or stack.is_recording or self._lenient:
            return 0
        others = f"{lengths[0]:,}" + (f" to {lengths[-1]:,}" if len(lengths) > 1 else "")
        raise InputError(
            f"{next(one.inputs[0].problem for one in row if one)}, so the time points of the "
            "frames after it are not known; mend it, or say how many it held with --lost-frames N "
            f"(lost_frames=). The other files hold {others}, and 0 leaves no gap"
        )

    def _note_acquisitions(self) -> None:
        """Pass on the readers' notes, and note each acquisition that was stopped early."""
        for one, layout in self._layouts.items():
            self.notes += [f"{f}: {f.stack.note}" for f in one.inputs if f.stack and f.stack.note]
            if layout.steps[-1] + 1 < layout.planned_steps:
                counts = layout.time_points, layout.planned_steps
                whole = (count // self._views_in_turn for count in counts)
                self.notes.append(stopped_early_note(one.first_readable, *whole))

    def _drop_broken_end(self, last_row: _Row) -> None:
        """Drop the last time point if it alone lacks a channel, and no lost file explains that."""
        is_whole = (self.table[..., 0] != ABSENT).all(1)
        is_lost = any(file.problem for one in last_row if one for file in one.inputs)
        if len(is_whole) > 1 and is_whole[:-1].all() and not is_whole[-1] and not is_lost:
            lacks = "a channel" if len(self.channels) > 1 else "a view"
            self.notes.append(f"The last time point lacks {lacks}, and is left out")
            self.table, self.steps = self.table[:-1], self.steps[:-1]
            self.pictures = self.pictures[:-1]

    def _note_holes(self) -> None:
        """Note the time points that lack a frame, unless a file with a problem explains them."""
        holes = np.count_nonzero((self.table[..., 0] == ABSENT).any(1))
        if holes and not any(file.problem for file in self.inputs):
            self.notes.insert(0, f"Time points that lack a frame, whose volume is empty: {holes:,}")


def require_same_size(file: FrameInput, first: FrameInput) -> FrameInput:
    """Return the input, marked with a problem if its frames differ in size from the first's."""
    if not file.stack or not first.stack or file.stack.shape == first.stack.shape:
        return file
    return file.with_problem(
        f"{file}: has {size_text(file.stack.shape)}, but {first} has "
        f"{size_text(first.stack.shape)}; frames of one series must have one size"
    )


def _common_shape(
    inputs: Sequence[FrameInput], options: InputOptions, *, lenient: bool
) -> tuple[tuple[int, int], int]:
    """Return the planes' (height, width) and how many are one frame, after checking each input."""
    readable = [(file, file.stack) for file in inputs if file.stack]
    if not readable:
        raise InputError(inputs[0].problem if inputs else "the inputs hold no frames")
    first, first_stack = readable[0]
    planes = sum(len(file.coordinates.planes) for file in inputs if file.coordinates)
    for file, stack in readable:
        if problem := require_same_size(file, first).problem:
            raise InputError(problem)
        if stack.ambiguity and planes > 1 and not options.axes:
            raise InputError(
                f"{file}: {stack.ambiguity}, so its pages may be more than time points; if you "
                "know their axes, name them with --axes (axes=), such as TYX"
            )
    views, cut, whole = (
        first_stack.pictures_per_frame(options),
        options.cut_views,
        options.frame_shape,
    )
    if cut and whole and views == 1 and first_stack.shape != whole and not lenient:
        raise InputError(
            f"{first}: has pictures of {size_text(first_stack.shape)}, but the scope was "
            f"calibrated for {cut} views of {size_text((whole[0] // cut, whole[1]))}"
        )
    return first_stack.shape, views


def _no_whole_frames(pictures: int, views: int) -> str:
    count = "1 picture" if pictures == 1 else f"{pictures:,} pictures"
    return f"has {count}, but each frame is cut into {views} views"


def _longest(layouts: list[AcquisitionLayout | None]) -> AcquisitionLayout | None:
    return max(filter(None, layouts), key=lambda layout: layout.time_points, default=None)
