"""From what a user names to the files of a series, each looked at once."""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from lfcore.common.errors import InputError, prefix_errors

from ..folders import folder_files, is_thumbnail, is_zarr, size_and_time, undo_shell_order
from ..images import Frame, checksum_of
from ..tiff_pages import is_tiff
from .formats import FRAME_SUFFIXES, open_stack
from .listing import _indexed_by, _is_index, expand_paths
from .ndarrays import array_stack
from .stack import FrameStack, HoldsVolumes, InputOptions, PlaneCoordinates

Inputs = Frame | str | Path | Sequence[str | Path] | Sequence[Frame]

_AT_WORK = re.compile(r"(?i)\.(tiff?|zarr)\.unfinished[\\/]")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class FrameInput:
    """A file, or an array. `stamp` changes with it, and `problem` is why it cannot be opened.

    A source that opens has the `places` of its planes, and a `stack` that describes them and
    cannot be read. `part` is the number of the folder or pattern by which the user named it.
    """

    path: Path | None
    stamp: str
    problem: str = ""
    stack: FrameStack | None = None
    places: PlaneCoordinates | None = None
    part: int = 0
    array: Frame | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return str(self.path or "the given array")

    @property
    def scope_checksum(self) -> int | None:
        return self.stack.scope_checksum if self.stack else None

    def with_problem(self, problem: str) -> "FrameInput":
        return replace(self, problem=problem, stack=None, places=None)

    def open(self, selection: InputOptions, files: ExitStack) -> FrameStack:
        if self.path is not None:
            return open_stack(self.path, selection, files)
        assert self.array is not None
        return array_stack(self.array, "TYX"[-self.array.ndim :], selection)

    def has_changed(self) -> bool:
        """Whether the file is still there, but is not the one that was looked at."""
        if self.path is None:
            return False
        return not self.stamp.endswith(_state(self.path)) and self.path.exists()


def _given_paths(inputs: Inputs) -> list[Path]:
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(path) for path in given if isinstance(path, str | Path)]
    if 0 < len(paths) < len(given):
        raise InputError("give either files or arrays, not both")
    return paths


def scan_inputs(
    inputs: Inputs, selection: InputOptions, report: Callable[[float], object] = lambda share: None
) -> list[FrameInput]:
    """Look at each source once. `report` is told the share of them that is done."""
    if not (given := _given_paths(inputs)):
        return [_look_at_array(inputs, selection)]
    if (ordered := undo_shell_order(named := _without_strays(given))) != named:
        _log.warning("The files came in alphabetical order, and are read in that of their numbers")
    # Files that are named one by one are one part, as a shell's pattern is.
    paths = [
        (path, 0 if path == one else part)
        for part, one in enumerate(ordered, 1)
        for path in _files_of(one)
        if not _AT_WORK.search(str(path))
    ]
    sources = []
    for index, (path, part) in enumerate(paths):
        report(index / len(paths))
        if source := scan_file(path, selection, part):
            sources.append(source)
        elif len(paths) == 1:
            raise InputError(f"{path}: {HoldsVolumes()}")
    # The first file of a stack that was split at 4 GB stands for all of it, as it does in Fiji.
    if [path for path, _ in paths] == given[:1] == given and (stack := sources[0].stack):
        sequels = (scan_file(given[0].with_name(name), selection) for name in stack.sequels)
        sources += filter(None, sequels)
    return sources


def scan_file(path: Path, selection: InputOptions, part: int = 0) -> FrameInput | None:
    """What a file holds, or why it does not open. An earlier result among the frames gives None."""
    stamp = _stamp(path)
    try:
        with ExitStack() as files:
            stack = open_stack(path, selection, files)
    except InputError as error:
        if isinstance(error.__cause__, HoldsVolumes):
            return None
        return FrameInput(path, stamp, str(error), part=part)
    with prefix_errors(path):
        places = stack.places(selection)
    # Without its functions, a stack lets go of the library's objects, which are large.
    return FrameInput(path, stamp, "", replace(stack, read=_closed, time_s=_closed), places, part)


def missing_input(path: Path) -> FrameInput:
    return FrameInput(path, _stamp(path), f"{path}: is missing from its series")


def path_digest_of(stamp: str) -> str:
    """The part of a file's stamp that stays when the file is mended."""
    return stamp.partition("-")[0]


def _files_of(given: Path) -> list[Path]:
    if not (_is_index(given) and given.is_file()):
        return expand_paths([given], FRAME_SUFFIXES)
    if not (own := _indexed_by(given)):
        raise InputError(f"{given}: none of its images lies beside it")
    return own


def _closed(plane: int) -> NoReturn:
    raise ValueError("the stack of a source is closed")


def _look_at_array(inputs: Inputs, selection: InputOptions) -> FrameInput:
    try:
        array = np.asarray(inputs)
    except ValueError as error:
        raise InputError("frames of one series must have one size") from error
    if array.ndim not in (2, 3) and not selection.axes:
        raise InputError(f"frames must be a YX or TYX array, not of shape {array.shape}")
    if not array.size:
        raise InputError("there are no frames to reconstruct")
    stack = FrameInput(None, "", array=array).open(selection, ExitStack())
    stamp = f"{array.dtype} {array.shape} {checksum_of(array)}"
    return FrameInput(None, stamp, "", stack, stack.places(selection), array=array)


def _without_strays(paths: list[Path]) -> list[Path]:
    """A shell's * takes in Thumbs.db and notes. Among frames they are no input, and no failure.
    An index stands for its images only where none of them is named itself."""

    def is_stray(path: Path) -> bool:
        with suppress(OSError):
            if path.is_dir():
                return not is_zarr(path) and not folder_files(path, FRAME_SUFFIXES)
            is_frames = path.suffix.lower() in FRAME_SUFFIXES or is_tiff(path)
            return is_thumbnail(path) or not is_frames
        return False

    indices = set(filter(_is_index, paths))
    strays = set(filter(is_stray, paths)) - indices
    if strays and strays != set(paths):
        _log.warning("Passed over, as no frames: %s", ", ".join(sorted(map(str, strays))))
        paths = [path for path in paths if path not in strays]
    folders = (
        {path if path.is_dir() else path.parent for path in paths if path not in indices}
        if indices
        else set()
    )
    return [path for path in paths if not (path in indices and path.parent in folders)]


def _stamp(path: Path) -> str:
    return f"{hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]}-{_state(path)}"


def _state(path: Path) -> str:
    digest = hashlib.sha256()
    with suppress(OSError):  # Opening it will tell what is wrong.
        for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
            if file.is_file():
                digest.update(b"%d %d," % size_and_time(file))
    return digest.hexdigest()[:12]
