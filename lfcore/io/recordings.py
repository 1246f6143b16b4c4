"""The file format of a recording: a BigTIFF with a page for each frame. See docs/files.md."""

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
# The private tag of the first page that holds the content of a scope file.
_SCOPE_TAG = 65001


class RecordingWriter:
    """A writer appends frames to a new file, which is a valid TIFF of whole frames at every moment.

    `scope` is the content of a scope file to embed, and `metadata` go into the first page's
    description as JSON. A file that exists already raises FileExistsError.
    """

    def __init__(self, path: Path, scope: bytes | None, metadata: Mapping[str, Any]) -> None:
        self.path, self.frames = path, 0
        self._first_metadata = {"kind": "recording", "version": VERSION, **metadata}
        self._scope_tags = (
            [(_SCOPE_TAG, tifffile.DATATYPE.UNDEFINED, len(scope), scope, True)] if scope else []
        )
        self._file = _CommittingFile(path)
        self._tiff = tifffile.TiffWriter(self._file, bigtiff=True)

    @property
    def nbytes(self) -> int:
        """Return the size of the file up to the end of its last whole frame."""
        return self._file.committed_bytes

    def write(self, frame: NDArray[Any], time_s: float, number: int) -> None:
        """Append a YX frame with its time and number. The frame then survives a killed process."""
        is_first = not self.frames
        stamp = {"time_s": round(time_s, 6), "number": number}
        self._tiff.write(
            frame,
            photometric="minisblack",
            metadata=None,
            description=json.dumps(stamp | self._first_metadata if is_first else stamp),
            software=_SOFTWARE if is_first else False,
            extratags=self._scope_tags if is_first else None,
        )
        self._file.commit()
        self.frames += 1

    def close(self) -> None:
        """Close the file, cutting off an unfinished frame. A file without frames is removed."""
        with self._file:
            self._file.truncate(self._file.committed_bytes)
            os.fsync(self._file.fileno())
        if not self.frames:
            with suppress(OSError):
                self.path.unlink()


class _CommittingFile(io.FileIO):
    """A new file in which writes over already committed bytes are delayed until the next `commit`.

    tifffile updates the previous page's link before it writes the new page. Delaying that update
    means that no reader ever follows a link to a half-written page.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(os.fspath(path), "xb")
        self.committed_bytes = 0
        self._held_writes: list[tuple[int, bytes]] = []

    def write(self, data: Any, /) -> int:
        view = np.frombuffer(data, np.uint8).data
        if (offset := self.tell()) < self.committed_bytes:
            self._held_writes.append((offset, bytes(view)))
            self.seek(len(view), os.SEEK_CUR)
            return len(view)
        done = 0
        while done < len(view):  # A disk that is nearly full takes a part, and then refuses.
            done += super().write(view[done:])
        return done

    def commit(self) -> None:
        """Make the writes that were held back, and count the whole file as committed."""
        for offset, link in self._held_writes:
            self.seek(offset)
            super().write(link)
        self._held_writes.clear()
        self.committed_bytes = self.seek(0, os.SEEK_END)


@header_values()
def is_recording(tiff: tifffile.TiffFile) -> bool:
    """Return whether Plenoscope recorded this TIFF. A newer format raises `NewerVersionError`."""
    if not tiff.pages or tiff.pages.first.software != _SOFTWARE:
        return False
    check_version(page_metadata(tiff.pages.first).get("version", VERSION), VERSION)
    return True


def page_metadata(page: tifffile.TiffPage) -> dict[str, Any]:
    """Return the JSON description of a recording's page.

    Every page has the frame's `number`, and its `time_s` since the first frame. The first page also
    has the metadata of the whole recording.
    """
    return dict(json.loads(page.description))


def stored_scope(tiff: tifffile.TiffFile) -> bytes | None:
    """Return the content of the scope file that a recording carries, or None if there is none."""
    content = tiff.pages.first.tags.valueof(_SCOPE_TAG) if is_recording(tiff) else None
    return None if content is None else bytes(content)
