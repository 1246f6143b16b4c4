"""Playing frames, or finished volumes, from files."""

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
from lfcore.io.frames import inputs
from lfcore.io.frames.linked_files import ABSENT
from lfcore.io.frames.listing import list_frame_files
from lfcore.io.frames.series import FrameSeries, InputChanged
from lfcore.io.frames.stack import InputOptions
from lfcore.io.frames.timeline import require_same_size
from lfcore.io.volumes.reader import VolumeFile

from .sources import CapturedFrame, FrameSource, Pacer
from .watching import FileWatcher


@dataclass(frozen=True)
class FileStatus:
    """`position` is the frame on show, from 0. `channel` counts among the named `channels`,
    and `stage_position` is one of the `stage_positions`."""

    paths: tuple[Path, ...]
    frames: int
    position: int
    frames_per_second: float
    following: bool = False
    finished_volumes: bool = False
    channels: tuple[str, ...] = ()
    channel: int = 0
    stage_positions: tuple[int, ...] = ()
    stage_position: int = 0


class PlaybackSource(FrameSource):
    """Plays round and round, and reads only the frame that it shows."""

    def __init__(self, paths: Sequence[Path], scope: Scope | None) -> None:
        more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        super().__init__(f"{paths[0].name}{more}", scope)
        self._paths, self._pacer = tuple(paths), Pacer()
        self.position, self.frames_per_second = 0, 10.0

    @property
    def streams(self) -> bool:
        return len(self) > 1

    @abstractmethod
    def __len__(self) -> int: ...

    def seek(self, position: int) -> None:
        self.position = max(0, min(position, len(self) - 1))

    def set_rate(self, frames_per_second: float) -> None:
        self.frames_per_second = frames_per_second

    def start(self) -> None:
        self._pacer.due(self.frames_per_second)

    def poll(self) -> CapturedFrame | None:
        if not self._pacer.due(self.frames_per_second):
            return None
        self.position = (self.position + 1) % len(self)
        return self.snap()


class FileSource(PlaybackSource):
    """Files and folders as one series. A frame's scope is the chosen one, or else its recording's
    own, or else the `usual` one if that fits. Playing skips the time points that are lost."""

    def __init__(
        self,
        paths: Sequence[Path],
        progress: Progress,
        *,
        follow: bool = False,
        usual: Scope | None = None,
    ) -> None:
        super().__init__(paths, None)
        self._files: list[inputs.FrameInput] = []
        self._frames: FrameSeries | None = None
        self._selection, self._channel = InputOptions(), 0
        self._watcher: FileWatcher | None = None
        self._usual = usual
        self._chosen: Scope | None = None
        self._recorded: tuple[int | None, Scope | None] = None, None
        self._in_channel = lru_cache(1)(self._at)  # The same scope keeps its operator.
        if not follow or self._listing():
            self._survey(progress, follow)
        self.follow(follow)

    def __len__(self) -> int:
        return 0 if self._frames is None else len(self._frames)

    @property
    def status(self) -> FileStatus:
        place = self._paths, len(self), self.position, self.frames_per_second
        status = FileStatus(*place, self._watcher is not None)
        if self._frames is None:
            return status
        timeline = self._frames.timeline
        return replace(
            status,
            channels=tuple(channel.name for channel in timeline.channels),
            channel=self._channel,
            stage_positions=tuple(timeline.positions),
            stage_position=timeline.position or 0,
        )

    @property
    def streams(self) -> bool:
        return super().streams or self._watcher is not None

    def follow(self, following: bool) -> None:
        """While it follows, playing shows each newest frame."""
        tell = self.notices.append
        self._watcher = (
            FileWatcher(self._files, self._listing, self._grow, tell) if following else None
        )
        if following:
            self.seek(len(self))

    def choose_channel(self, channel: int) -> None:
        self._channel, self._series = channel, object()

    def choose_stage_position(self, position: int) -> None:
        self._lay_out(self._files, replace(self._selection, position=position))
        self._series = object()

    def use_scope(self, scope: Scope) -> None:
        if self._frames is not None:
            with prefix_errors(self.name):
                scope.layout(self._frames.shape)
        self.scope = self._chosen = scope

    def poll(self) -> CapturedFrame | None:
        if self._watcher is None:
            return super().poll()
        if not self._watcher.look() and self.position >= len(self) - 1:
            return None
        self.seek(len(self))
        return self.snap()

    def snap(self) -> CapturedFrame | None:
        try:
            return self._capture()
        except InputChanged:  # The old frames are gone, so the new ones are another series.
            self._survey(Progress(), following=False)
            self._series = object()
            return self._capture()

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()

    def _capture(self) -> CapturedFrame | None:
        if (frames := self._frames) is None:
            return None
        following, origins = self._watcher is not None, frames.timeline.table[:, self._channel, 0]
        if origins[self.position] == ABSENT:
            if following or not len(there := np.flatnonzero(origins != ABSENT)):
                return None
            self.position = int(there[np.searchsorted(there, self.position) % len(there)])
        origin, pixels, time_s, problem = frames.read(
            self.position, self._channel, may_grow=following
        )
        if following:
            frames.close()  # On Windows, the other program could not replace an open file.
        if origin is None or pixels is None:
            raise InputError(problem)
        self.scope = self._scope_of(frames, file := frames.inputs[origin[0]])
        return CapturedFrame(
            pixels,
            self.scope,
            self.position,
            time_s,
            self._series,
            path=file.path,
            channel=frames.channels[self._channel].name,
            stage_position=frames.timeline.position if len(frames.timeline.positions) > 1 else None,
        )

    def _survey(self, progress: Progress, following: bool) -> None:
        """Files that are still being written may not open yet, and are not worth a notice."""
        files = inputs.scan_inputs(self._paths, self._selection, progress.report)
        first = next((file for file in files if file.stack), None)
        if first is None and following:
            return
        self._lay_out([require_same_size(file, first or file) for file in files], self._selection)
        assert self._frames is not None
        if not following:
            sources, timeline = self._frames.inputs, self._frames.timeline
            problems = [source.problem for source in sources if source.problem]
            if problems:
                lost = f"Left out {len(problems)} of {len(sources)} files."
                if (timeline.steps == ABSENT).any():
                    lost += " The frames after them have moved up, by an unknown number."
                self.notices.append(f"{lost} {problems[0]}")
        if not following or not self._frames.timeline.is_named_clearly:
            self.notices += self._frames.timeline.notes

    def _grow(self, files: list[inputs.FrameInput]) -> None:
        before = self.status
        was_clear = self._frames is None or self._frames.timeline.is_named_clearly
        self._lay_out(files, self._selection)
        now = self.status
        if was_clear and self._frames and not self._frames.timeline.is_named_clearly:
            self.notices.append(self._frames.timeline.notes[0])
        # A second channel or position may sort before the one on show.
        if before.frames and (before.channels[before.channel], before.stage_position) != (
            now.channels[now.channel],
            now.stage_position,
        ):
            self._series = object()

    def _lay_out(self, files: list[inputs.FrameInput], selection: InputOptions) -> None:
        frames = FrameSeries(files, selection, lenient=True)
        self.close()
        self._files, self._frames, self._selection = files, frames, selection
        self._channel = min(self._channel, len(frames.channels) - 1)
        self.seek(self.position)

    def _scope_of(self, frames: FrameSeries, file: inputs.FrameInput) -> Scope | None:
        """As in a job, a file's wavelength counts only among several channels."""
        scope = self._chosen or self._own_scope(file, frames.shape)
        if scope is None or len(frames.channels) < 2:
            return scope
        return self._in_channel(scope, frames.channels[self._channel].wavelength_nm)

    def _at(self, scope: Scope, wavelength_nm: float | None) -> Scope | None:
        try:
            return with_wavelength(scope, wavelength_nm)
        except InputError as error:
            self.notices.append(str(error))
            return None

    def _own_scope(self, file: inputs.FrameInput, shape: tuple[int, int]) -> Scope | None:
        if file.path and file.scope_checksum is not None:
            if file.scope_checksum != self._recorded[0]:
                self._recorded = file.scope_checksum, recorded_scope(file.path)
            return self._recorded[1]
        # Frames of another size are from another microscope.
        fits = self._usual is not None and self._usual.frame_shape in (None, shape)
        return self._usual if fits else None

    def _listing(self) -> list[Path]:
        return list_frame_files(self._paths)


# JOINED: Playing the finished volumes of a batch.


class ResultSource(PlaybackSource):
    def __init__(self, path: Path, volumes: VolumeFile) -> None:
        super().__init__([path], None)
        self._volumes = volumes

    def __len__(self) -> int:
        return len(self._volumes)

    @property
    def status(self) -> FileStatus:
        place = self._paths, len(self), self.position, self.frames_per_second
        return FileStatus(*place, False, True, self._volumes.channel_names, self._volumes.channel)

    def choose_channel(self, channel: int) -> None:
        self._volumes.channel, self._series = channel, object()

    def use_scope(self, scope: Scope) -> None:
        raise InputError(f"{self.name}: holds finished volumes, which need no scope")

    def snap(self) -> CapturedFrame:
        at, volumes = self.position, self._volumes
        time_s, verdict = volumes.time_s(at), volumes.verdict(at)
        series = None if volumes.missing(at) else self._series  # A lost frame is no dip in a trace.
        volume = volumes[at]
        name = volume.info.channels[0].name if volume.info.channels else ""
        return CapturedFrame(
            None,
            None,
            at,
            time_s,
            series,
            volume=volume,
            verdict=verdict,
            path=volumes.path,
            channel=name,
        )

    def close(self) -> None:
        self._volumes.close()
