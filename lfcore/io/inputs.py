"""From what a user names to the files of a series, each looked at once."""

import hashlib
import logging
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..errors import InputError, concerning
from .array_stacks import array_stack
from .folders import files_in, folder_files, is_zarr, unshuffled
from .frames import FRAME_SUFFIXES, is_tiff, open_stack
from .stacks import Frame, IsResult, Places, Selection, Stack

Inputs = Frame | str | Path | Sequence[str | Path] | Sequence[Frame]

_AT_WORK = re.compile(r"(?i)\.(tiff?|zarr)\.unfinished[\\/]")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """A file, or an array. `stamp` changes with it. `problem` is why it cannot be opened."""

    path: Path | None
    stamp: str
    problem: str = ""
    scope_checksum: int | None = None
    started: float | None = None
    array: Frame | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return str(self.path or "the given array")

    def open(self, selection: Selection, files: ExitStack) -> Stack:
        if self.path is not None:
            return open_stack(self.path, selection, files)
        assert self.array is not None
        return array_stack(self.array, "TYX"[-self.array.ndim :], selection)


Found = tuple[Source, Stack | None, Places | None]


def given_paths(inputs: Inputs) -> list[Path]:
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(path) for path in given if isinstance(path, str | Path)]
    if 0 < len(paths) < len(given):
        raise InputError("give either files or arrays, not both")
    return paths


def survey(inputs: Inputs, selection: Selection) -> Iterator[Found]:
    """Each source with what it holds, if it opens. The stacks are closed, and cannot be read."""
    if not (given := given_paths(inputs)):
        yield _look_at_array(inputs, selection)
        return
    if (ordered := unshuffled(named := _without_strays(given))) != named:
        _log.warning("The files came in alphabetical order, and are read in that of their numbers")
    paths = [path for path in files_in(ordered, FRAME_SUFFIXES) if not _AT_WORK.search(str(path))]
    for path in paths:
        try:
            found = _look_at(path, selection)
        except _Passed as passed:  # An earlier output lies among the frames.
            if len(paths) == 1:
                raise InputError(str(passed)) from None
            continue
        yield found
        # The first file of a stack that was split at 4 GB stands for all of it, as it does in Fiji.
        if paths == given == [path] and found[1]:
            yield from (_look_at(path.with_name(name), selection) for name in found[1].sequels)


def place_of(stamp: str) -> str:
    """The part of a file's stamp that stays when the file is mended."""
    return stamp.partition("-")[0]


def checksum_of(arrays: Iterable[Frame]) -> int:
    total = 0
    for array in arrays:
        total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


class _Passed(Exception):
    pass


def _look_at(path: Path, selection: Selection) -> Found:
    stamp = _stamp(path)
    try:
        with ExitStack() as files:
            stack = open_stack(path, selection, files)
    except InputError as error:
        if isinstance(error.__cause__, IsResult):
            raise _Passed(error) from error
        return Source(path, stamp, str(error)), None, None
    with concerning(path):
        places = stack.places(selection)
    return Source(path, stamp, "", stack.scope_checksum, stack.started), stack, places


def _look_at_array(inputs: Inputs, selection: Selection) -> Found:
    try:
        array = np.asarray(inputs)
    except ValueError as error:
        raise InputError("frames of one series must have one size") from error
    if array.ndim not in (2, 3) and not selection.axes:
        raise InputError(f"frames must be a YX or TYX array, not of shape {array.shape}")
    if not array.size:
        raise InputError("there are no frames to reconstruct")
    stack = Source(None, "", array=array).open(selection, ExitStack())
    stamp = f"{array.dtype} {array.shape} {checksum_of(array)}"
    return Source(None, stamp, array=array), stack, stack.places(selection)


def _without_strays(paths: list[Path]) -> list[Path]:
    """A shell's * takes in Thumbs.db and notes. Among frames they are no input, and no failure."""

    def is_stray(path: Path) -> bool:
        with suppress(OSError):
            if path.is_dir():
                return not is_zarr(path) and not folder_files(path, FRAME_SUFFIXES)
            return path.suffix.lower() not in FRAME_SUFFIXES and not is_tiff(path)
        return False

    strays = set(filter(is_stray, paths))
    if strays and strays != set(paths):
        _log.warning("Passed over, as no frames: %s", ", ".join(sorted(map(str, strays))))
        return [path for path in paths if path not in strays]
    return paths


def _stamp(path: Path) -> str:
    place, digest = hashlib.sha256(bytes(path.resolve())), hashlib.sha256()
    with suppress(OSError):  # Opening it will tell what is wrong.
        for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
            if file.is_file():
                stat = file.stat()
                digest.update(b"%d %d," % (stat.st_size, stat.st_mtime_ns))
    return f"{place.hexdigest()[:12]}-{digest.hexdigest()[:12]}"
