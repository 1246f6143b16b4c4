"""Scanning the files or the array of a series, once each, for the planes that they hold."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from lfcore.common.errors import InputError, prefix_errors

from ..folders import size_and_time
from ..images import Frame, array_checksum
from .formats import open_stack
from .listing import list_series_files
from .ndarrays import array_stack
from .stack import FrameStack, HoldsVolumes, InputOptions, PlaneCoordinates

# What a user may give as a series: files, folders and patterns, or else YX or TYX arrays.
Inputs = Frame | str | Path | Sequence[str | Path] | Sequence[Frame]

# A file's stamp is two digests of this length. Jobs store it, to know their inputs on resuming.
_DIGEST_DIGITS = 12


@dataclass(frozen=True, eq=False)
class FrameInput:
    """An input is one scanned file of a series, or the `array` that was given in place of files.

    A readable input has a `stack`, which describes its planes, and their `coordinates`. A file's
    `stack` cannot read pixels, as the file is closed after the scan; `open` gives one that can. An
    unreadable input has a `problem` instead.
    """

    path: Path | None
    # A text that changes whenever the file or the array does.
    stamp: str
    # The message that tells why the file cannot be read.
    problem: str = ""
    stack: FrameStack | None = None
    coordinates: PlaneCoordinates | None = None
    # The number of the folder or pattern by which the user named the file.
    group: int = 0
    array: Frame | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return str(self.path or "the given array")

    @property
    def scope_checksum(self) -> int | None:
        """Return the CRC-32 of the scope that a recording carries, or None if there is none."""
        return self.stack.scope_checksum if self.stack else None

    def with_problem(self, problem: str) -> "FrameInput":
        """Return a copy that counts as unreadable, with this message as the reason."""
        return replace(self, problem=problem, stack=None, coordinates=None)

    def open(self, options: InputOptions, files: ExitStack) -> FrameStack:
        """Open the input to read its pixels. Its file stays open until `files` is closed."""
        if self.path is not None:
            return open_stack(self.path, options, files)
        assert self.array is not None
        return array_stack(self.array, "YX".rjust(self.array.ndim, "Q"), options)

    def has_changed(self) -> bool:
        """Return whether the file still exists, and has been written to since it was scanned."""
        if self.path is None:
            return False
        return not self.stamp.endswith(_state_digest(self.path)) and self.path.exists()


def scan_inputs(
    inputs: Inputs, options: InputOptions, report: Callable[[float], object] = lambda share: None
) -> list[FrameInput]:
    """Scan every file that the inputs stand for, or the given array, without reading pixels.

    A file that does not open is returned with its problem, and a file of reconstructed volumes is
    left out. `report` is called with the share of the files that is done, from 0 to 1.
    """
    if not (given := _given_paths(inputs)):
        return [_scan_array(inputs, options)]
    files, scanned = list_series_files(given), []
    for index, (path, group) in enumerate(files):
        report(index / len(files))
        if file := scan_file(path, options, group):
            scanned.append(file)
        elif len(files) == 1:
            raise InputError(f"{path}: {HoldsVolumes()}")
    # The first file of a stack that was split at 4 GB stands for all of it, as it does in Fiji.
    is_one_file = len(given) == 1 and [path for path, _ in files] == given
    if is_one_file and (stack := scanned[0].stack) and stack.links:
        later = (scan_file(given[0].with_name(name), options) for name in stack.links.continuations)
        scanned += filter(None, later)
    return scanned


def scan_file(path: Path, options: InputOptions, group: int = 0) -> FrameInput | None:
    """Return what a file holds, or why it does not open. A file of volumes gives None."""
    stamp = _stamp(path)
    try:
        with ExitStack() as files:
            stack = open_stack(path, options, files)
    except InputError as error:
        if isinstance(error.__cause__, HoldsVolumes):
            return None
        return FrameInput(path, stamp, str(error), group=group)
    with prefix_errors(path):
        coordinates = stack.coordinates(options)
    # Without its functions, a stack lets go of the library's objects, which are large.
    closed = replace(stack, read_plane=_raise_closed, plane_time_s=_raise_closed)
    return FrameInput(path, stamp, stack=closed, coordinates=coordinates, group=group)


def missing_input(path: Path) -> FrameInput:
    """Return the input that stands for a file that belongs to a series, but does not exist."""
    return FrameInput(path, _stamp(path), f"{path}: is missing from its series")


def path_digest_of(stamp: str) -> str:
    """Return the part of a `FrameInput.stamp` that depends on the file's path alone.

    It stays the same when the file is repaired or replaced.
    """
    return stamp.partition("-")[0]


def _given_paths(inputs: Inputs) -> list[Path]:
    """Return the inputs as a list of paths, which is empty if they are arrays."""
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(path) for path in given if isinstance(path, str | Path)]
    if 0 < len(paths) < len(given):
        raise InputError("give either files or arrays, not both")
    return paths


def _scan_array(inputs: Inputs, options: InputOptions) -> FrameInput:
    try:
        array = np.asarray(inputs)
    except ValueError as error:
        raise InputError("frames of one series must have one size") from error
    if array.ndim not in (2, 3, 4 if options.cut_views else 3) and not options.axes:
        raise InputError(f"frames must be a YX or TYX array, not of shape {array.shape}")
    if not array.size:
        raise InputError("there are no frames to reconstruct")
    stack = FrameInput(None, "", array=array).open(options, ExitStack())
    stamp = f"{array.dtype} {array.shape} {array_checksum(array)}"
    return FrameInput(None, stamp, stack=stack, coordinates=stack.coordinates(options), array=array)


def _raise_closed(plane: int) -> NoReturn:
    raise ValueError("the stack of a scanned input is closed")


def _stamp(path: Path) -> str:
    """Return a file's stamp: a digest of its path, a hyphen, and a digest of its size and time."""
    path_digest = hashlib.sha256(bytes(path.resolve())).hexdigest()[:_DIGEST_DIGITS]
    return f"{path_digest}-{_state_digest(path)}"


def _state_digest(path: Path) -> str:
    """Return a digest of the size and time of a file, or of all the files of a Zarr store."""
    digest = hashlib.sha256()
    with suppress(OSError):  # Opening it will tell what is wrong.
        for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
            if file.is_file():
                digest.update(b"%d %d," % size_and_time(file))
    return digest.hexdigest()[:_DIGEST_DIGITS]
