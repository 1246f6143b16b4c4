"""Playing frames, or finished volumes, from files."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ..errors import InputError, concerning
from ..io.folders import opened_out
from ..io.frames import FRAME_SUFFIXES, FrameFile
from ..io.series import FrameSeries
from ..microscope.recorded import recorded_scope
from ..microscope.scope import Scope
from ..microscope.wavelength import at_wavelength
from ..progress import Progress
from .sources import Capture, Pacer, Source
from .watching import Watcher


@dataclass(frozen=True)
class FileStatus:
    """`position` is the frame on show, from 0. `channel` counts among the named `channels`."""

    paths: tuple[Path, ...]
    frames: int
    position: int
    frames_per_second: float
    following: bool = False
    finished_volumes: bool = False
    channels: tuple[str, ...] = ()
    channel: int = 0


class Player(Source):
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

    def poll(self) -> Capture | None:
        if not self._pacer.due(self.frames_per_second):
            return None
        self.position = (self.position + 1) % len(self)
        return self.snap()


class FileSource(Player):
    """Files and folders as one series. A frame's scope is the chosen one, or else its recording's
    own, or else the `usual` one if that fits."""

    def __init__(
        self,
        paths: Sequence[Path],
        progress: Progress,
        *,
        follow: bool = False,
        usual: Scope | None = None,
    ) -> None:
        super().__init__(paths, None)
        self._frames = FrameSeries()
        self._watcher: Watcher | None = None
        self._usual = usual
        self._chosen: Scope | None = None
        self._recorded: tuple[int | None, Scope | None] = None, None
        self._in_channel = lru_cache(1)(self._at)  # The same scope keeps its operator.
        files, problems = self._listing(), []
        for index, path in enumerate(files):
            progress.report(index / len(files))
            try:
                self._frames.append(path)
            except InputError as error:
                problems.append(error)
        if not len(self) and not follow:
            endings = ", ".join(FRAME_SUFFIXES)
            raise problems[0] if problems else InputError(f"{paths[0]}: holds no {endings} file")
        if problems and not follow:
            self.notices.append(f"Left out {len(problems)} of {len(files)} files. {problems[0]}")
        self.follow(follow)

    def __len__(self) -> int:
        return len(self._frames)

    @property
    def status(self) -> FileStatus:
        frames, keys = self._frames, sorted(self._frames.channels)
        names = tuple(frames.channels[key].name for key in keys)
        chosen = keys.index(frames.channel) if frames.channel in keys else 0
        place = self._paths, len(self), self.position, self.frames_per_second
        return FileStatus(*place, self._watcher is not None, False, names, chosen)

    @property
    def streams(self) -> bool:
        return super().streams or self._watcher is not None

    def follow(self, following: bool) -> None:
        """While it follows, playing shows each newest frame."""
        tell = self.notices.append
        self._watcher = Watcher(self._frames, self._listing, tell) if following else None
        if following:
            self.seek(len(self))

    def choose_channel(self, channel: int) -> None:
        old, self._series = self._frames, object()
        old.close()
        self._frames = FrameSeries(old.paths, sorted(old.channels)[channel])
        self.seek(self.position)
        self.follow(self._watcher is not None)

    def use_scope(self, scope: Scope) -> None:
        if len(self):
            with concerning(self.name):
                scope.layout(self._frames.shape)
        self.scope = self._chosen = scope

    def poll(self) -> Capture | None:
        if self._watcher is None:
            return super().poll()
        if not self._watcher.look() and self.position >= len(self) - 1:
            return None
        self.seek(len(self))
        return self.snap()

    def snap(self) -> Capture | None:
        if not len(self):
            return None
        file, page = self._frames.locate(self.position)
        pixels, time_s, self.scope = file[page], file.time_s(page), self._scope_of(file)
        if self._watcher is not None:
            self._frames.close()  # On Windows, the other program could not replace an open file.
        if time_s is not None and file.started:  # Each recording has its own clock.
            time_s += file.started - (self._frames.started or file.started)
        status = self.status
        return Capture(
            pixels,
            self.scope,
            self.position,
            time_s,
            self._series,
            path=file.path,
            channel=status.channels[status.channel],
        )

    def close(self) -> None:
        self._frames.close()

    def _scope_of(self, file: FrameFile) -> Scope | None:
        """As in a job, a file's wavelength counts only among several channels."""
        frames = self._frames
        if (scope := self._chosen or self._own_scope(file)) is None:
            return None
        if frames.channel is None or len(frames.channels) < 2:
            return scope
        return self._in_channel(scope, frames.channels[frames.channel].wavelength_nm)

    def _at(self, scope: Scope, wavelength_nm: float | None) -> Scope | None:
        try:
            return at_wavelength(scope, wavelength_nm)
        except InputError as error:
            self.notices.append(str(error))
            return None

    def _own_scope(self, file: FrameFile) -> Scope | None:
        if file.scope_checksum is not None:
            if file.scope_checksum != self._recorded[0]:
                self._recorded = file.scope_checksum, recorded_scope(file.path)
            return self._recorded[1]
        # Frames of another size are from another microscope.
        fits = self._usual is not None and self._usual.frame_shape in (None, file.shape)
        return self._usual if fits else None

    def _listing(self) -> list[Path]:
        return opened_out(self._paths, FRAME_SUFFIXES)
