"""Playing frames, or finished volumes, from files."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError, concerning
from ..io.folders import folder_files
from ..io.frames import FRAME_SUFFIXES
from ..io.series import FrameSeries
from ..microscope.recorded import recorded_scope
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
    """Files and folders as one series. A recording brings its own scope."""

    def __init__(self, paths: Sequence[Path], progress: Progress, *, follow: bool = False) -> None:
        super().__init__(paths, None)
        self._frames = FrameSeries()
        self._watcher: Watcher | None = None
        self._own: tuple[Path | None, Scope | None] = None, None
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
        self.scope = self._chosen or self._recorded(frames.path_of(at))
        return Capture(frames[at], self.scope, at, frames.time_s(at), self._series)

    def close(self) -> None:
        self._frames.close()

    def _recorded(self, path: Path) -> Scope | None:
        """Each recording of a folder may have another scope."""
        if self._own[0] != path:
            self._own = path, recorded_scope(path)
        return self._own[1]

    def _listing(self) -> list[Path]:
        return [
            file
            for path in self._paths
            for file in (folder_files(path, FRAME_SUFFIXES) if _is_folder(path) else [path])
        ]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and path.suffix.lower() not in FRAME_SUFFIXES  # A Zarr store is a file.
