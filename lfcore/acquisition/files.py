"""The sources that play files: camera frames, or finished volumes."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from lfcore.calibration.derived_scopes import with_wavelength
from lfcore.calibration.scope import Scope, recorded_scope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.common.progress import Progress
from lfcore.io.frames.inputs import FrameInput, scan_inputs
from lfcore.io.frames.linked_files import ABSENT
from lfcore.io.frames.listing import list_frame_files
from lfcore.io.frames.series import FrameSeries, InputChanged
from lfcore.io.frames.stack import InputOptions, ViewsMissing
from lfcore.io.frames.timeline import require_same_size
from lfcore.io.volumes.reader import VolumeFile

from .sources import CapturedFrame, FrameSource, Pacer
from .watching import FileWatcher

_DEFAULT_FRAMES_PER_SECOND = 10.0


@dataclass(frozen=True)
class FileStatus:
    """This is the state of a source that plays files."""

    paths: tuple[Path, ...]
    # The number of time points, and the one that is on show, counted from 0.
    frames: int
    position: int
    frames_per_second: float
    # Whether it shows each newest frame of files that are still being written.
    following: bool = False
    # Whether the files hold reconstructed volumes, and no camera frames.
    finished_volumes: bool = False
    # The channels' names, and the index of the one on show.
    channels: tuple[str, ...] = ()
    channel: int = 0
    # The stage positions' numbers, and the number of the one on show.
    stage_positions: tuple[int, ...] = ()
    stage_position: int = 0


class PlaybackSource(FrameSource):
    """A playback source loops through stored time points, and reads only the one that it shows."""

    def __init__(self, paths: Sequence[Path]) -> None:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        super().__init__(f"{paths[0].name}{more}", None)
        self._paths, self._pacer = tuple(paths), Pacer()
        self.position, self.frames_per_second = 0, _DEFAULT_FRAMES_PER_SECOND

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of time points."""

    @property
    def status(self) -> FileStatus:
        """Return the files, their number of time points, the position and the rate of play."""
        return FileStatus(self._paths, len(self), self.position, self.frames_per_second)

    @property
    def streams(self) -> bool:
        """Return whether there is more than one time point to play."""
        return len(self) > 1

    def seek(self, position: int) -> None:
        """Go to a time point, or to the nearest end if it is out of range."""
        self.position = max(0, min(position, len(self) - 1))

    def set_rate(self, frames_per_second: float) -> None:
        """Set the speed of playing."""
        self.frames_per_second = frames_per_second

    def start(self) -> None:
        """Begin to play, after the frame that is on show has had its full time."""
        self._pacer.due(self.frames_per_second)

    def poll(self) -> CapturedFrame | None:
        """Return the next time point if it is due. The first one follows the last."""
        if not self._pacer.due(self.frames_per_second):
            return None
        self.position = (self.position + 1) % len(self)
        return self.snap()


class FileSource(PlaybackSource):
    """A file source plays files and folders of camera frames as one series, a channel at a time.

    Playing skips the time points that are lost. With `follow`, the folders may still be empty.

    A frame's scope is the one given to `use_scope`. Without that, it is the scope that its
    recording carries, or else the `usual` one if that fits the frame's size. The given or the
    usual scope also tells how many pictures are one frame, where the views are cut out already.
    Until a scope is given, any `options` take the usual one's place in that.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        progress: Progress,
        *,
        follow: bool = False,
        usual: Scope | None = None,
        options: InputOptions | None = None,
    ) -> None:
        super().__init__(paths)
        # The files of all stage positions, and the series of the one on show.
        self._inputs: list[FrameInput] = []
        self._frames: FrameSeries | None = None
        self._options, self._channel = options or _options_for(InputOptions(), usual), 0
        self._watcher: FileWatcher | None = None
        self._usual_scope = usual
        self._chosen_scope: Scope | None = None
        # Scopes are cached, because an operator is kept only while its scope is the same object.
        self._recorded_scope: Scope | None = None
        self._recorded_checksum: int | None = None
        self._cached_channel_scope = lru_cache(1)(self._channel_scope)
        if not follow or self._list_files():
            self._scan(progress, following=follow)
        self.follow(follow)

    def __len__(self) -> int:
        return 0 if self._frames is None else len(self._frames)

    @property
    def status(self) -> FileStatus:
        """Return the state of play, with the series' channels and whether it is followed."""
        status = replace(super().status, following=self._watcher is not None)
        if self._frames is None:
            return status
        timeline = self._frames.timeline
        return replace(
            status,
            channels=tuple(channel.name for channel in timeline.channels),
            channel=self._channel,
            stage_positions=tuple(timeline.positions),
            stage_position=timeline.position,
        )

    @property
    def streams(self) -> bool:
        """Return whether there are several time points, or more may yet be written."""
        return super().streams or self._watcher is not None

    def follow(self, following: bool) -> None:
        """Begin or cease to watch for new frames. While it follows, playing shows the newest."""
        self._watcher = None
        if following:
            notify = self.notices.append
            self._watcher = FileWatcher(
                self._inputs, self._options, self._list_files, self._grow, notify
            )
            self.seek(len(self))

    def choose_channel(self, channel: int) -> None:
        """Show the channel that has this index in `status.channels`."""
        self._channel = channel
        self._begin_series()

    def choose_stage_position(self, position: int) -> None:
        """Show the frames of another of the `status.stage_positions`."""
        self._lay_out(self._inputs, replace(self._options, position=position))
        self._begin_series()

    def use_scope(self, scope: Scope) -> None:
        """Use this scope for all frames, or raise InputError if it does not fit their size."""
        options, inputs = _options_for(self._options, scope), self._inputs
        is_read_anew, shape = options != self._options, self._frames.shape if self._frames else None
        if shape and is_read_anew:
            inputs = self._scanned(options, Progress())
            shape = FrameSeries(inputs, options, lenient=True).shape
        if shape:
            with prefix_errors(self.name):
                scope.view_shape(shape)
        if shape and is_read_anew:
            self._lay_out(inputs, options)
            self._begin_series()
        self.scope = self._chosen_scope = scope
        if is_read_anew:
            self._options = options
            self.follow(self._watcher is not None)

    def poll(self) -> CapturedFrame | None:
        """Return the next frame if it is due. While following, return the newest if it is new."""
        if self._watcher is None:
            return super().poll()
        if not self._watcher.poll() and self.position >= len(self) - 1:
            return None
        self.seek(len(self))
        return self.snap()

    def snap(self) -> CapturedFrame | None:
        """Read the frame at `position`. If its file has been rewritten, scan all files again."""
        try:
            return self._read_frame()
        except InputChanged:  # The old frames are gone, so the new ones are another series.
            self._scan(Progress(), following=False)
            self._begin_series()
            return self._read_frame()

    def close(self) -> None:
        """Close the open files."""
        if self._frames is not None:
            self._frames.close()

    def _read_frame(self) -> CapturedFrame | None:
        """Read the frame at `position`. If it is lost, move on to the next one that exists."""
        if (frames := self._frames) is None:
            return None
        timeline, following = frames.timeline, self._watcher is not None
        input_indices = timeline.table[:, self._channel, 0]
        if input_indices[self.position] == ABSENT:
            if following or not len(present := np.flatnonzero(input_indices != ABSENT)):
                return None
            self.position = int(present[np.searchsorted(present, self.position) % len(present)])
        result = frames.read(self.position, self._channel, may_grow=following)
        if following:
            frames.close()  # On Windows, the other program could not replace an open file.
        if result.origin is None or result.frame is None:
            raise InputError(result.problem)
        file = frames.inputs[result.origin[0]]
        self.scope = self._scope_for(frames, file)
        return CapturedFrame(
            result.frame,
            self.scope,
            self.position,
            result.time_s,
            self._series,
            path=file.path,
            channel=frames.channels[self._channel].name,
            stage_position=timeline.position if len(timeline.positions) > 1 else None,
        )

    def _list_files(self) -> list[Path]:
        return list_frame_files(self._paths)

    def _scanned(self, options: InputOptions, progress: Progress) -> list[FrameInput]:
        """Scan all the files. Those whose size is not the first one's get a problem."""
        inputs = scan_inputs(self._paths, options, progress.report)
        first = next((file for file in inputs if file.stack), None)
        return [require_same_size(file, first or file) for file in inputs]

    def _scan(self, progress: Progress, *, following: bool) -> None:
        """Scan all the files anew, lay them out, and tell the user of any that are left out.

        While it is `following`, files that do not open may be half written, and get no notice.
        """
        inputs = self._scanned(self._options, progress)
        if following and not any(file.stack for file in inputs):
            return
        try:
            timeline = self._lay_out(inputs, self._options).timeline
        except ViewsMissing:
            if following:
                return
            raise
        problems = [file.problem for file in timeline.inputs if file.problem]
        if problems and not following:
            lost = f"Left out {len(problems)} of {len(timeline.inputs)} files."
            if (timeline.steps == ABSENT).any():
                lost += " The frames after them have moved up, by an unknown number."
            self.notices.append(f"{lost} {problems[0]}")
        if not following or not timeline.has_clear_names:
            self.notices += timeline.notes

    def _grow(self, inputs: list[FrameInput]) -> None:
        """Lay the series out again, now that the watcher has found more frames."""
        before = self.status
        had_clear_names = self._frames is None or self._frames.timeline.has_clear_names
        try:
            timeline = self._lay_out(inputs, self._options).timeline
        except ViewsMissing:
            if before.frames:
                raise
            return  # The first frame's other views are still to come.
        if had_clear_names and not timeline.has_clear_names:
            self.notices.append(timeline.notes[0])
        # A second channel or position may sort before the one on show, and take its place.
        if before.frames and _on_show(before) != _on_show(self.status):
            self._begin_series()

    def _lay_out(self, inputs: list[FrameInput], options: InputOptions) -> FrameSeries:
        """Replace the series by that of these inputs, and return it. On an error the old stays."""
        frames = FrameSeries(inputs, options, lenient=True)
        self.close()
        self._inputs, self._frames, self._options = inputs, frames, options
        self._channel = min(self._channel, len(frames.channels) - 1)
        self.seek(self.position)
        return frames

    def _scope_for(self, frames: FrameSeries, file: FrameInput) -> Scope | None:
        """Return a frame's scope. As in a job, wavelengths count only among several channels."""
        scope = self._chosen_scope or self._default_scope(file, frames.shape)
        if scope is None or len(frames.channels) < 2:
            return scope
        return self._cached_channel_scope(scope, frames.channels[self._channel].wavelength_nm)

    def _default_scope(self, file: FrameInput, shape: tuple[int, int]) -> Scope | None:
        if file.path and file.scope_checksum is not None:
            if file.scope_checksum != self._recorded_checksum:
                self._recorded_scope = recorded_scope(file.path)
                self._recorded_checksum = file.scope_checksum
            return self._recorded_scope
        usual = self._usual_scope
        # Frames of another size are from another microscope.
        return usual if usual is not None and usual.frame_shape in (None, shape) else None

    def _channel_scope(self, scope: Scope, wavelength_nm: float | None) -> Scope | None:
        """Return the scope at a channel's wavelength. If it cannot serve there, tell the user."""
        try:
            return with_wavelength(scope, wavelength_nm)
        except InputError as error:
            self.notices.append(str(error))
            return None


class ResultSource(PlaybackSource):
    """A result source plays the finished volumes of a batch job, and owns their open file."""

    def __init__(self, path: Path, volumes: VolumeFile) -> None:
        super().__init__([path])
        self._volumes = volumes

    def __len__(self) -> int:
        return len(self._volumes)

    @property
    def status(self) -> FileStatus:
        """Return the state of play, with the volumes' channels."""
        channels, channel = self._volumes.channel_names, self._volumes.channel
        return replace(super().status, finished_volumes=True, channels=channels, channel=channel)

    def choose_channel(self, channel: int) -> None:
        """Show the channel that has this index in `status.channels`."""
        self._volumes.channel = channel
        self._begin_series()

    def use_scope(self, scope: Scope) -> None:
        """Raise InputError, because finished volumes need no scope."""
        raise InputError(f"{self.name}: holds finished volumes, which need no scope")

    def snap(self) -> CapturedFrame:
        """Read the volume at `position`, with its stored time and verdict."""
        t, volumes = self.position, self._volumes
        time_s, verdict = volumes.time_s(t), volumes.verdict(t)
        series = None if volumes.missing(t) else self._series  # A lost frame is no dip in a trace.
        volume = volumes[t]
        return CapturedFrame(
            pixels=None,
            scope=None,
            number=t,
            time_s=time_s,
            series=series,
            volume=volume,
            verdict=verdict,
            path=volumes.path,
            channel=volume.info.channels[0].name if volume.info.channels else "",
        )

    def close(self) -> None:
        """Close the file of volumes."""
        self._volumes.close()


def _options_for(options: InputOptions, scope: Scope | None) -> InputOptions:
    """Return the options, with what the scope tells of cut views and of colour."""
    if scope is None:
        return options
    shape = scope.frame_shape if scope.cut_views else None
    return replace(options, cut_views=scope.cut_views, frame_shape=shape, colour=scope.takes_colour)


def _on_show(status: FileStatus) -> tuple[str, int]:
    """Return the name of the channel and the number of the stage position that are on show."""
    return status.channels[status.channel], status.stage_position
