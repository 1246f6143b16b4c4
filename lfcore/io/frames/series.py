"""Reading the frames of a series on demand, for the window, batch jobs and the Python API."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError

from ..damage import reading
from ..folders import is_zarr
from ..images import Frame
from .inputs import FrameInput, scan_file, scan_inputs
from .linked_files import ABSENT
from .stack import FrameStack, HoldsVolumes, InputOptions, mean_of_colours
from .timeline import Timeline

_log = logging.getLogger(__name__)


class InputChanged(InputError):
    """A file has been written to since it was scanned, so the timeline no longer describes it."""

    def __init__(self, file: FrameInput) -> None:
        super().__init__(
            f"{file}: has changed since the job began, so its frames would not belong together; "
            "once nothing writes to it, start afresh with --overwrite (overwrite=True)"
        )


class SeriesFrame(NamedTuple):
    """A series frame is the result of reading one time point of one channel.

    It has a `frame`, or a `problem` if that could not be read, or neither if no frame exists.
    """

    # The index of the input and of its plane. It is None where no frame exists, as in a lost file.
    origin: tuple[int, int] | None
    frame: Frame | None = None
    # When the frame was taken, if its file tells.
    time_s: float | None = None
    # Why a frame that exists could not be read.
    problem: str = ""


class FrameSeries:
    """A series reads YX frames by time point and channel, as its `timeline` lays them out.

    Its length is the number of time points, and `shape` is the frames' (height, width). Frames keep
    their own number type, and cut views lie one below the other. Only one thread may read at a
    time. For `lenient`, see `Timeline`.
    """

    def __init__(
        self, inputs: Sequence[FrameInput], options: InputOptions, *, lenient: bool = False
    ) -> None:
        self.timeline = Timeline(inputs, options, lenient=lenient)
        self.shape = self.timeline.shape
        self.channels = self.timeline.channels
        self.inputs = self.timeline.inputs
        self._options, self._has_mixed = options, False
        self._open: dict[int, tuple[FrameStack, ExitStack]] = {}
        starts_s = (file.stack.started_s for file in self.inputs if file.stack)
        self._started_s = min(filter(None, starts_s), default=0.0)

    def __len__(self) -> int:
        return len(self.timeline.table)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def read(self, t: int, channel: int, *, may_grow: bool = False) -> SeriesFrame:
        """Read the frame of time point `t`. A frame that is absent or damaged raises no error.

        Raise InputChanged if the frame's file has been written to since it was scanned. `may_grow`
        allows that, as for a file still being recorded, unless the frame is gone or has another
        size.
        """
        if self.timeline.table[t, channel, 0] == ABSENT:
            return SeriesFrame(None)
        step, origins = int(self.timeline.steps[t]), self.timeline.pictures[t, channel].tolist()
        parts = [self._read_plane(file, plane, step, may_grow=may_grow) for file, plane in origins]
        if failed := [part for part in parts if part.frame is None]:
            return failed[0]
        pictures = [part.frame for part in parts if part.frame is not None]
        return parts[0]._replace(frame=np.concatenate(pictures)) if len(parts) > 1 else parts[0]

    def _read_plane(self, index: int, plane: int, step: int, *, may_grow: bool) -> SeriesFrame:
        """Read a plane of the input `index`, which is of the acquisition's time point `step`."""
        file = self.inputs[index]
        try:
            stack = self._open_stack(index)
            with reading(file):
                frame = stack.frame(plane, self._mixed if self._options.colour else None)
                time_s = stack.time_s(plane, None if step == ABSENT else step)
            if time_s is not None and stack.started_s:  # Files with the time of day share a clock.
                time_s = round(time_s + (stack.started_s - self._started_s), 6)
            result = SeriesFrame((index, plane), frame, time_s)
        except InputError as error:
            result = SeriesFrame((index, plane), problem=str(error))
        except IndexError:  # A file that was rewritten may have fewer planes.
            if file.has_changed():
                raise InputChanged(file) from None
            raise
        # A Zarr store has too many files to check for each frame. `check_unchanged` covers it.
        if not may_grow and file.path and file.path.is_file() and file.has_changed():
            raise InputChanged(file)
        if result.frame is not None and file.stack and result.frame.shape != file.stack.shape:
            raise InputChanged(file)
        return result

    def check_unchanged(self) -> None:
        """Raise InputChanged if any readable input has been written to since it was scanned."""
        for file in self.inputs:
            if not file.problem and file.has_changed():
                raise InputChanged(file)

    def close(self) -> None:
        """Close the files. They open again if more frames are read."""
        while self._open:
            _, (_, files) = self._open.popitem()
            files.close()

    def _mixed(self, pixels: Frame) -> Frame:
        """Return the grey frame of a YXS colour image, and tell the user the first time."""
        if not self._has_mixed:
            self._has_mixed = True
            _log.warning("%s: is in colour; its red, green and blue are averaged", self.inputs[0])
        return mean_of_colours(pixels)

    def _open_stack(self, index: int) -> FrameStack:
        """Return an input's open stack. The files of one time point, and one more, stay open."""
        if index not in self._open:
            if len(self._open) > self.timeline.pictures[0, ..., 0].size:
                _, oldest = self._open.pop(next(iter(self._open)))
                oldest.close()
            with ExitStack() as files:
                stack = self.inputs[index].open(self._options, files)
                self._open[index] = stack, files.pop_all()
        return self._open[index][0]


class FrameFile(FrameSeries):
    """A frame file gives the YX frames of one file with one channel, as a sequence.

    A folder or a list of files counts as one, as where each of them holds a single cut view.
    Time points without a frame are skipped, and a frame that cannot be read raises InputError.
    For the other arguments, see `InputOptions`.
    """

    def __init__(
        self,
        path: str | Path | list[Path],
        cut_views: int | None = None,
        frame_shape: tuple[int, int] | None = None,
        *,
        colour: bool = False,
    ) -> None:
        options = InputOptions(cut_views=cut_views, frame_shape=frame_shape, colour=colour)
        if isinstance(path, list) or (Path(path).is_dir() and not is_zarr(Path(path))):
            super().__init__(scan_inputs(path, options), options)
            if problem := next((file.problem for file in self.inputs if file.problem), ""):
                raise InputError(problem)
        elif file := scan_file(Path(path), options := replace(options, in_order=True)):
            super().__init__([file], options)
        else:
            raise InputError(f"{path}: {HoldsVolumes()}")
        if (count := len(self.channels)) > 1:
            raise InputError(
                f"{self.inputs[0]}: has {count} channels; save each channel as its own series"
            )
        self._time_points = np.flatnonzero(self.timeline.table[:, 0, 0] != ABSENT)

    def __len__(self) -> int:
        return len(self._time_points)

    def __getitem__(self, index: int) -> Frame:
        result = self.read(int(self._time_points[index]), 0, may_grow=True)
        if result.frame is None:
            raise InputError(result.problem)
        return result.frame

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(len(self)))


def read_mean_frame(
    path: str | Path, cut_views: int | None = None, *, colour: bool = False
) -> NDArray[np.float32]:
    """Return the YX mean of a file's frames, as for a white or dark frame taken several times.

    With `cut_views`, that many pictures are one frame, unless each page holds them all already.
    With `colour`, a colour image is read as the mean of its colours.
    """
    with FrameFile(path, cut_views, colour=colour) as frames:
        total = np.zeros(frames.shape)
        for frame in frames:
            total += frame
        return (total / len(frames)).astype(np.float32)
