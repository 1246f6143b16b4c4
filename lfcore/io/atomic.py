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
        if path.is_dir():
            raise InputError(f"{path}: is a folder; give the name of a file to write")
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
    """Refuse to replace an input ever, and any other file unless asked to."""
    if not path.is_file():
        return
    for given in inputs:
        if isinstance(given, str | Path) and Path(given).exists() and path.samefile(given):
            raise InputError(f"{path}: is also an input; give the output another name")
    if not overwrite:
        raise InputError(f"{path}: already exists; choose another name, or pass --overwrite")
