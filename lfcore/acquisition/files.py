"""Playing frames, or finished volumes, from files."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, concerning
from ..io.folders import folder_files, is_zarr
from ..io.frames import FRAME_SUFFIXES
from ..io.series import FrameSeries
from ..microscope.recorded import recorded_scope, recorded_start_s
from ..microscope.scope import Scope
from ..progress import Progress
from .sources import Capture, Pacer, Source
from .watching import Watcher


@dataclass(frozen=True)
class FileStatus:
    """`position` is the frame on show, from 0. Finished volumes may have several `channels`."""

    paths: tuple[Path, ...]
    frames: int
    position: int
    frames_per_second: float
    following: bool = False
    finished_volumes: bool = False
    channels: int = 1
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
        self._usual, self._offset_s = usual, 0.0
        self._path: Path | None = None
        self._own: Scope | None = None
        self._chosen: Scope | None = None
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
        following = self._watcher is not None
        return FileStatus(self._paths, len(self), self.position, self.frames_per_second, following)

    @property
    def streams(self) -> bool:
        return super().streams or self._watcher is not None

    def follow(self, following: bool) -> None:
        """While it follows, playing shows each newest frame."""
        tell = self.notices.append
        self._watcher = Watcher(self._frames, self._listing, tell) if following else None
        if following:
            self.seek(len(self))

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
        at, frames = self.position, self._frames
        if (path := frames.path_of(at)) != self._path:
            self._enter(path)
        pixels, time_s, self.scope = frames[at], frames.time_s(at), self._chosen or self._own
        if self._watcher is not None:
            frames.close()  # On Windows, the other program could not replace an open file.
        time_s = None if time_s is None else time_s + self._offset_s
        return Capture(pixels, self.scope, at, time_s, self._series)

    def close(self) -> None:
        self._frames.close()

    def _enter(self, path: Path) -> None:
        """Each recording of a folder has its own clock, and may have another scope."""
        own = recorded_scope(path)
        if own is None and self._usual is not None:
            with suppress(InputError):  # Frames of another size are from another microscope.
                self._usual.layout(self._frames.shape)
                own = self._usual
        # An equal scope keeps its operator.
        if not (own and self._own and (own is self._own or own.encode() == self._own.encode())):
            self._own = own
        first, start = map(recorded_start_s, (self._frames.paths[0], path))
        self._path, self._offset_s = path, start - first if first and start else 0.0

    def _listing(self) -> list[Path]:
        return files_of(self._paths)


def files_of(paths: Sequence[Path]) -> list[Path]:
    """With a folder's files in its place. Unlike a job's, it may have none yet."""
    folders = {path for path in paths if path.is_dir() and not is_zarr(path)}
    inside = (folder_files(path, FRAME_SUFFIXES) if path in folders else [path] for path in paths)
    return [file for some in inside for file in some]
