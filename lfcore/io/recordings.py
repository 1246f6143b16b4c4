"""The file that a recording is: BigTIFF with a page for each frame. See docs/files.md."""

import io
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from lfcore.common.errors import check_version

from .damage import header_values

VERSION = 1

_SOFTWARE = "Plenoscope recording"
_SCOPE_TAG = 65001


class RecordingWriter:
    """Appends frames to a new file, which is a valid TIFF of whole frames at every moment.

    `scope` is the content of a scope file, and `facts` go in the first page's description.
    """

    def __init__(self, path: Path, scope: bytes | None, facts: Mapping[str, Any]) -> None:
        self.path, self.frames = path, 0
        self._first = {"kind": "recording", "version": VERSION, **facts}
        self._tags = [(_SCOPE_TAG, 7, len(scope), scope, True)] if scope else []
        self._file = _LinkedLast(path, "xb")
        self._tiff = tifffile.TiffWriter(self._file, bigtiff=True)

    @property
    def nbytes(self) -> int:
        return self._file.whole

    def write(self, frame: NDArray[Any], time_s: float, number: int) -> None:
        """When this returns, the frame outlives the process."""
        first = not self.frames
        stamp = {"time_s": round(time_s, 6), "number": number}
        self._tiff.write(
            frame,
            photometric="minisblack",
            metadata=None,
            description=json.dumps(stamp | self._first if first else stamp),
            software=_SOFTWARE if first else False,
            extratags=self._tags if first else None,
        )
        self._file.commit()
        self.frames += 1

    def close(self) -> None:
        """Cut off a frame that was not finished. A recording without frames is removed."""
        with self._file:
            self._file.truncate(self._file.whole)
            os.fsync(self._file.fileno())
        if not self.frames:
            with suppress(OSError):
                self.path.unlink()


class _LinkedLast(io.FileIO):
    """tifffile links a page into the file before it writes the page. This holds back any write
    to the part that is `whole` until `commit`, so no reader ever finds a torn page."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(os.fspath(path), mode)
        self.whole = 0
        self._links: list[tuple[int, bytes]] = []

    def write(self, data: Any, /) -> int:
        view = np.frombuffer(data, np.uint8).data
        if (at := self.tell()) < self.whole:
            self._links.append((at, bytes(view)))
            self.seek(len(view), os.SEEK_CUR)
            return len(view)
        done = 0
        while done < len(view):  # A disk that is nearly full takes a part, and then refuses.
            done += super().write(view[done:])
        return done

    def commit(self) -> None:
        for at, link in self._links:
            self.seek(at)
            super().write(link)
        self._links.clear()
        self.whole = self.seek(0, os.SEEK_END)


@header_values()
def is_recording(tiff: tifffile.TiffFile) -> bool:
    if not tiff.pages or tiff.pages.first.software != _SOFTWARE:
        return False
    check_version(page_metadata(tiff.pages.first).get("version", VERSION), VERSION)
    return True


def page_metadata(page: tifffile.TiffPage) -> dict[str, Any]:
    """`time_s` since the first frame and the camera's `number`; on the first page, the rest."""
    return dict(json.loads(page.description))


def stored_scope(tiff: tifffile.TiffFile) -> bytes | None:
    """The content of the scope file that a recording carries."""
    content = tiff.pages.first.tags.valueof(_SCOPE_TAG) if is_recording(tiff) else None
    return None if content is None else bytes(content)
