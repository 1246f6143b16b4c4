"""The frames of several files as one time series, read on demand."""

from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from ..errors import InputError
from .frames import Frame, FrameFile, size_text


class FrameSeries:
    """One file is open at a time. It is for one thread."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self.paths: list[Path] = []
        self.shape = 0, 0
        self._starts = [0]
        self._file: FrameFile | None = None
        for path in paths:
            self.append(path)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Frame:
        file, page = self._locate(index)
        return file[page]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def append(self, path: Path) -> None:
        """Add a file's frames. The last file may be given again when it has grown."""
        self.close()
        self._file = file = FrameFile(path)
        if self.paths and file.shape != self.shape:
            self.close()
            raise InputError(
                f"{path}: has {size_text(file.shape)}, but {self.paths[0]} has "
                f"{size_text(self.shape)}; frames of one series must have one size"
            )
        if self.paths[-1:] == [path]:
            del self.paths[-1], self._starts[-1]
        self.shape = file.shape
        self.paths.append(path)
        self._starts.append(len(self) + len(file))

    def time_s(self, index: int) -> float | None:
        """When the frame was taken, where its file says so."""
        file, page = self._locate(index)
        return file.time_s(page)

    def path_of(self, index: int) -> Path:
        return self.paths[self._which(index)]

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def _which(self, index: int) -> int:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return bisect_right(self._starts, index) - 1

    def _locate(self, index: int) -> tuple[FrameFile, int]:
        which = self._which(index)
        if self._file is None or self._file.path != self.paths[which]:
            self.close()
            self._file = FrameFile(self.paths[which])
        return self._file, index - self._starts[which]
