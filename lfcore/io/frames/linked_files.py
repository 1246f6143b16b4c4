"""Joining the files that belong to one acquisition, and laying out their planes in time.

Such files are *linked*: their metadata name each other, as in a multi-file OME-TIFF.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lfcore.common.errors import InputError

from ..images import Channel
from .inputs import FrameInput, missing_input
from .stack import FrameStack, Indices, PlaneCoordinates, check_frame_count

# This takes the place of an index or a time point that does not exist, or is not known.
ABSENT = -1

_ONLY_STEP = np.zeros(1, np.int64)

# The column of the table for each channel, which is known by its index and its description.
_Columns = dict[tuple[int, Channel], int]


class AcquisitionLayout(NamedTuple):
    """A layout tells which plane of which input holds each frame of one acquisition."""

    channels: list[Channel]
    # Shape (T, C, 2): the index of an input and of its plane, or ABSENT twice.
    table: Indices
    # Shape (T,): the acquisition's own number of each time point, less that of the first.
    steps: Indices
    # How many time points there were to be, or 0 if files were left out or are lost.
    planned_steps: int

    @property
    def time_points(self) -> int:
        """Return the number of rows in the table, with those of frames that are absent."""
        return len(self.table)


@dataclass(eq=False)
class Acquisition:
    """An acquisition is one unlinked input, or all the files of a linked set, lost ones too."""

    inputs: list[FrameInput]

    @property
    def path(self) -> Path | None:
        """Return the path of the first input, whose name places the acquisition in a series."""
        return self.inputs[0].path

    @property
    def is_readable(self) -> bool:
        """Return whether at least one of the inputs opens."""
        return any(file.stack for file in self.inputs)

    @property
    def first_readable(self) -> FrameInput:
        """Return the first input that opens. There must be one."""
        return next(file for file in self.inputs if file.stack)

    @property
    def stack(self) -> FrameStack:
        """Return the stack of the first input that opens. All inputs have its axes and sizes."""
        return next(file.stack for file in self.inputs if file.stack)

    @property
    def positions(self) -> set[int]:
        """Return the stage positions that the metadata tell of, which may be none."""
        arrays = (one.positions for one in self._coordinates if one.positions is not None)
        return {position for array in arrays for position in np.unique(array).tolist()}

    def layout(self, position: int, indices: Mapping[FrameInput, int]) -> AcquisitionLayout:
        """Return the table of one stage position's planes, by time point and channel.

        `indices` maps each input to the number by which the table is to refer to it.
        """
        first, stack = self.first_readable, self.stack
        if stack.cells is None and stack.grid_size == 1:
            # A folder may have 100,000 such files of one frame, which need none of the work below.
            table = np.array([[[indices[first], 0]]])
            return AcquisitionLayout([stack.channels.get(0, Channel())], table, _ONLY_STEP, 1)
        columns: _Columns = {}
        planes = [_planes_at(position, file, indices[file], columns) for file in self.inputs]
        index, plane, step, column = np.concatenate(planes, 1)
        if not len(step):
            raise InputError(f"{first}: holds no image")
        has_losses = any(file.problem for file in self.inputs)
        is_subset = not has_losses and self._is_subset()
        steps = np.unique(step)
        # A time point that is absent keeps its place, unless the user has chosen every n-th file.
        if not is_subset or len(set(np.diff(steps))) > 1:
            start = 0 if has_losses else steps[0]
            check_frame_count(steps[-1] + 1 - start)
            steps = np.arange(start, steps[-1] + 1)
        table = np.full((len(steps), len(columns), 2), ABSENT)
        table[np.searchsorted(steps, step), column] = np.stack([index, plane], 1)
        if is_subset:  # A file of a longer series may begin or end between two channels.
            whole = np.flatnonzero((table[..., 0] != ABSENT).all(1))
            if not len(whole):
                raise InputError(f"{first}: its time points lack a channel; give all its files")
            table, steps = table[whole[0] : whole[-1] + 1], steps[whole[0] : whole[-1] + 1]
        order = sorted(columns, key=lambda key: (key[0], key[1].name))
        return AcquisitionLayout(
            [channel for _, channel in order],
            table[:, [columns[key] for key in order]],
            steps - steps[0],
            0 if is_subset or has_losses else self._coordinates[0].planned_steps - int(steps[0]),
        )

    def add_missing_files(self, position: int) -> None:
        """Add an input with a problem for each linked file that is lost.

        A name in the metadata is no proof of a loss: the files may have been renamed, or one may
        have been copied out. So without `FileLinks.names_are_certain`, an absent file counts as
        lost only if the other files leave time points of this stage position incomplete.
        """
        if not self.is_readable or not (links := self.stack.links):
            return
        if not (absent := [path for path in self._paths_not_given() if not path.exists()]):
            return
        given = self._given_names()
        is_certain = links.names_are_certain and not self._is_subset()
        if is_certain or (len(given) > 1 and given <= {*links.names} and self._has_holes(position)):
            self.inputs += map(missing_input, absent)

    @property
    def _coordinates(self) -> list[PlaneCoordinates]:
        return [file.coordinates for file in self.inputs if file.coordinates]

    def _given_names(self) -> set[str]:
        return {file.path.name for file in self.inputs if file.path}

    def _paths_not_given(self) -> list[Path]:
        """Return the linked files that are not among the inputs, whether they exist or not."""
        path, links, given = self.first_readable.path, self.stack.links, self._given_names()
        if path is None or links is None:
            return []
        return [path.with_name(name) for name in links.names if name not in given]

    def _is_subset(self) -> bool:
        """Return whether the user has left out linked files that exist."""
        return any(path.exists() for path in self._paths_not_given())

    def _has_holes(self, position: int) -> bool:
        """Return whether any time point before the last lacks some or all of its planes."""
        steps = np.concatenate([_planes_at(position, file, 0, {})[2] for file in self.inputs])
        found, counts = np.unique(steps, return_counts=True)
        return bool(len(found) and (found[-1] >= len(found) or (counts[:-1] < counts.max()).any()))


def group_acquisitions(inputs: Sequence[FrameInput]) -> list[Acquisition]:
    """Group the inputs into acquisitions by their `FileLinks`, in the order of first appearance."""
    keys: dict[FrameInput, Hashable] = {}
    keys_by_path: dict[Path | None, Hashable] = {}
    for file in inputs:
        if file.path and file.stack and (links := file.stack.links):
            keys[file] = file.path.parent, links.key
            if file.path not in keys_by_path:
                paths = [*map(file.path.with_name, links.names), file.path]
                keys_by_path |= dict.fromkeys(paths, keys[file])
    acquisitions: dict[Hashable, Acquisition] = {}
    for file in inputs:
        # A file that does not open cannot tell its key, but the others name it.
        key = keys_by_path.get(file.path, file) if file.problem else keys.get(file, file)
        acquisitions.setdefault(key, Acquisition([])).inputs.append(file)
    return list(acquisitions.values())


def _planes_at(position: int, file: FrameInput, index: int, columns: _Columns) -> Indices:
    """Return a (4, N) array for the file's N planes at this stage position.

    Its rows are the file's `index`, the plane, the time point, and the channel's column in the
    layout's table. `columns` maps channels to those columns, and new channels are added to it.
    """
    if file.stack is None or file.coordinates is None:
        return np.empty((4, 0), np.int64)
    planes, steps, channels, positions, _ = file.coordinates
    if positions is not None:
        here = positions == position
        planes, steps, channels = planes[here], steps[here], channels[here]
    numbers, which = np.unique(channels, return_inverse=True)
    keys = [(number, file.stack.channels.get(number, Channel())) for number in numbers.tolist()]
    own_columns = np.array([columns.setdefault(key, len(columns)) for key in keys], np.int64)
    return np.stack([np.full_like(planes, index), planes, steps, own_columns[which]])
