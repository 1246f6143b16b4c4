"""The frames of a series, read on demand. The window, jobs and Python all read through this."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from ..damage import reading
from ..images import Frame
from .inputs import FrameInput, scan_file
from .linked_files import ABSENT
from .stack import FrameStack, HoldsVolumes, InputOptions
from .timeline import Timeline


class InputChanged(InputError):
    """A file is no longer the one that the series was laid out from."""

    def __init__(self, source: FrameInput) -> None:
        super().__init__(
            f"{source}: has changed since the job began, so its frames would not belong together; "
            "once nothing writes to it, start afresh with --overwrite (overwrite=True)"
        )


class SeriesFrame(NamedTuple):
    """A frame from a plane of a source, or the `problem` with it. Where there is no frame to read,
    as in the place of a lost file, `origin` is None."""

    origin: tuple[int, int] | None
    frame: Frame | None = None
    time_s: float | None = None
    problem: str = ""


class FrameSeries:
    """The frames of some sources by time point and channel, as their `timeline` lays them out.

    Frames keep their own type. It reads for one thread at a time, and keeps few files open.
    """

    def __init__(
        self, sources: Sequence[FrameInput], selection: InputOptions, *, lenient: bool = False
    ) -> None:
        self.timeline = timeline = Timeline(sources, selection, lenient=lenient)
        self.shape, self.channels, self.inputs = (
            timeline.shape,
            timeline.channels,
            timeline.inputs,
        )
        self._selection = selection
        self._open: dict[int, tuple[FrameStack, ExitStack]] = {}
        starts = (source.stack.started for source in self.inputs if source.stack)
        self._origin_s = min(filter(None, starts), default=0.0)

    def __len__(self) -> int:
        return len(self.timeline.table)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def read(self, t: int, channel: int, *, may_grow: bool = False) -> SeriesFrame:
        """Raises Changed if the frame's file has been written to, unless it `may_grow`."""
        index, plane = self.timeline.table[t, channel].tolist()
        if index == ABSENT:
            return SeriesFrame(None)
        source, step = self.inputs[index], int(self.timeline.steps[t])
        try:
            stack = self._stack(index)
            with reading(source):
                frame, time_s = stack.frame(plane), stack.time_of(plane, None if step < 0 else step)
            if time_s is not None and stack.started:  # Files with the time of day share one clock.
                time_s = round(time_s + (stack.started - self._origin_s), 6)
            taken = SeriesFrame((index, plane), frame, time_s)
        except InputError as error:
            taken = SeriesFrame((index, plane), problem=str(error))
        except IndexError:  # A file that was rewritten may have fewer planes.
            if source.has_changed():
                raise InputChanged(source) from None
            raise
        # A Zarr store has too many files to look at for each frame. `check_unchanged` does it.
        if not may_grow and source.path and source.path.is_file() and source.has_changed():
            raise InputChanged(source)
        if taken.frame is not None and taken.frame.shape != self.shape:
            raise InputChanged(source)
        return taken

    def check_unchanged(self) -> None:
        for source in self.inputs:
            if not source.problem and source.has_changed():
                raise InputChanged(source)

    def close(self) -> None:
        """Close the files. They open again if more frames are read."""
        while self._open:
            self._open.popitem()[1][1].close()

    def _stack(self, index: int) -> FrameStack:
        if index not in self._open:
            if len(self._open) > len(self.channels):
                self._open.pop(next(iter(self._open)))[1].close()
            with ExitStack() as files:
                stack = self.inputs[index].open(self._selection, files)
                self._open[index] = stack, files.pop_all()
        return self._open[index][0]


class FrameFile(FrameSeries):
    """The frames of one file with one channel, as a sequence. A bad frame is an InputError."""

    def __init__(self, path: str | Path) -> None:
        if (source := scan_file(Path(path), InputOptions())) is None:
            raise InputError(f"{path}: {HoldsVolumes()}")
        super().__init__([source], InputOptions(in_order=True))
        if (count := len(self.channels)) > 1:
            raise InputError(f"{path}: has {count} channels; save each channel as its own series")
        self._times = np.flatnonzero(self.timeline.table[:, 0, 0] != ABSENT)

    def __len__(self) -> int:
        return len(self._times)

    def __getitem__(self, index: int) -> Frame:
        taken = self.read(int(self._times[index]), 0, may_grow=True)
        if taken.frame is None:
            raise InputError(taken.problem)
        return taken.frame

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))


def read_mean_frame(path: str | Path) -> NDArray[np.float32]:
    """The mean of a file's frames, as for a white or dark frame recorded several times."""
    with FrameFile(path) as frames:
        total = np.zeros(frames.shape)
        for frame in frames:
            total += frame
        return (total / len(frames)).astype(np.float32)
