"""What the live view asks of a source of frames, and the simplest one."""

from collections.abc import Generator
from pathlib import Path
from typing import Protocol

from ..errors import concerning
from ..io.frames import Frame, FrameFile
from ..microscope.scope import Scope


class Source(Protocol):
    name: str
    scope: Scope
    frame_shape: tuple[int, int]
    frames_per_second: float

    def frames(self) -> Generator[Frame, None, None]: ...


class FileSource:
    """Plays a series round and round. A single frame is given once."""

    def __init__(self, path: Path, scope: Scope) -> None:
        self._path, self.name, self.scope, self.frames_per_second = path, path.name, scope, 10.0
        with FrameFile(path) as file, concerning(path):
            self.frame_shape = file.shape
            scope.layout(file.shape)

    def frames(self) -> Generator[Frame, None, None]:
        with FrameFile(self._path) as file:
            yield from file
            while len(file) > 1:
                yield from file
