"""Outputs that are whole or absent."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import InputError


@contextmanager
def whole_or_absent(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary file beside `path`, which takes its place if the block succeeds.

    A `durable` file is on the disk before it gets its name, so a power cut cannot tear it.
    """
    partial = path.parent / f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
        yield partial
        if durable:
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def check_output(path: Path, inputs: Iterable[object], *, overwrite: bool) -> None:
    """Before any slow work: never replace an input, nor any other file unless asked to."""
    try:
        if not path.exists():
            folder = next(parent for parent in path.absolute().parents if parent.exists())
            if not folder.is_dir() or not os.access(folder, os.W_OK):
                raise InputError(f"{path}: cannot be written: {folder} is no writable folder")
            return
        if path.is_dir():
            raise InputError(f"{path}: is a folder; give the name of a file to write")
        for given in inputs:
            if isinstance(given, str | Path) and Path(given).exists() and path.samefile(given):
                raise InputError(f"{path}: is also an input; give the output another name")
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error
    if not overwrite:
        raise InputError(
            f"{path}: already exists; choose another name, or pass --overwrite (overwrite=True)"
        )
