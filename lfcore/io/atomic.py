"""Atomic writes: an output is either whole or absent.

Windows cannot rename, replace or delete a file while a program has it open. A virus scanner opens
each new file for a moment, so these steps are retried. A viewer may keep an old output open for
long, so `output_checks` refuses such an output before the work begins. If a viewer opens it during
the work, the result is saved under another name.
"""

import hashlib
import itertools
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from lfcore.common.errors import InputError

# The longest name of a file on the usual file systems.
_NAME_BYTES = 255
# How long to wait for another program to let go of a file, and how often to try meanwhile.
_PATIENCE_S, _RETRY_S = 5.0, 0.05
_IN_USE = "is open in another program, or is protected"


class KeptElsewhere(InputError):
    """A finished result could not replace its output path, and was saved at `kept` instead."""

    kept: Path


@contextmanager
def atomic_write(path: Path, *, durable: bool = True, folder: bool = False) -> Iterator[Path]:
    """Yield a temporary file or `folder` beside `path`, which replaces it if the block succeeds.

    A `durable` result is kept under another name if `path` cannot be replaced. A durable file, but
    not a folder, is also flushed to the disk before it is renamed, so a power cut cannot tear it.
    """
    made = path.parent / f".{_truncated(path.name, 40)}.{uuid.uuid4().hex[:8]}.partial"
    with writing(path), removed_unless_kept(made):
        path.parent.mkdir(parents=True, exist_ok=True)
        made.mkdir() if folder else made.touch()
        yield made
        if durable and not folder:
            flush_to_disk(made)
        try:
            put_in_place(made, path, aside := made.with_suffix(".replaced"))
        except OSError as error:
            if not durable:
                raise
            raise keep_elsewhere(made, path, error) from error
        with suppress(OSError):
            remove(aside)


@contextmanager
def removed_unless_kept(temporary: Path) -> Iterator[None]:
    """Remove a temporary file or folder after the block, unless a `KeptElsewhere` points to it."""
    kept = False
    try:
        yield
    except KeptElsewhere as error:
        kept = error.kept == temporary
        raise
    finally:
        if not kept:
            with suppress(OSError):
                remove(temporary)


def keep_elsewhere(made: Path, path: Path, cause: OSError) -> KeptElsewhere:
    """Rename the result `made`, which cannot replace `path`, to a free name such as "a (2).tif".

    Return the error to raise, which tells the user the `cause` and where the result is.
    """
    with suppress(OSError):  # It then stays where it is.
        numbered = (marked_path(path, f" ({count})") for count in itertools.count(2))
        made = made.rename(next(name for name in numbered if not name.exists()))
    why = _IN_USE if isinstance(cause, PermissionError) else f"cannot be written: {cause.strerror}"
    error = KeptElsewhere(f"{path}: {why}. The result is in {made} instead")
    error.kept = made
    return error


def write_all(*writes: Callable[[], object]) -> None:
    """Call each function that writes a result, even if an earlier one raised `KeptElsewhere`.

    One InputError at the end lists all the results that were saved under other names.
    """
    problems = []
    for write in writes:
        try:
            write()
        except KeptElsewhere as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError from the block into an InputError that says `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[None]:
    """Turn a PermissionError from the block into an InputError that says `path` is in use."""
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{path}: {_IN_USE}; close it there, and try again") from error


def put_in_place(made: Path, path: Path, aside: Path) -> None:
    """Rename `made` to `path`. A rename cannot replace a folder, so one there is moved `aside`."""
    rename_all([(path, aside), (made, path)] if made.is_dir() and path.exists() else [(made, path)])


def rename_all(renames: Sequence[tuple[Path, Path]]) -> None:
    """Give each file or folder its new name. If one cannot have it, all get their old ones back."""
    done = []
    try:
        for old, new in renames:
            retry_while_locked(partial(old.replace, new))
            done.append((old, new))
    except BaseException:
        for old, new in reversed(done):
            retry_while_locked(partial(new.replace, old))
        raise


def remove(path: Path, *, wait: bool = True) -> None:
    """Delete a file or a folder. With `wait`, another program is given time to close it."""
    is_folder = path.is_dir() and not path.is_symlink()
    step = partial(shutil.rmtree, path) if is_folder else partial(path.unlink, missing_ok=True)
    retry_while_locked(step) if wait else step()


def work_path(output: Path, suffix: str) -> Path:
    """Return the path for an output's work in progress: the output's name followed by `suffix`.

    A name that would be too long is shortened and gets a hash. The same output always gives the
    same path.
    """
    if len(os.fsencode(output.name + suffix)) <= _NAME_BYTES:
        return output.with_name(output.name + suffix)
    digest = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:8]
    return marked_path(output, f"-{digest}", suffix)


def existing_folder(path: Path) -> Path:
    """Return the nearest ancestor of `path` that exists."""
    # Unlike Path.exists, this raises nothing for a name that is too long.
    return next(filter(os.path.exists, path.absolute().parents), path.absolute())


def retry_while_locked(step: Callable[[], object]) -> None:
    """Call `step`, and again for a few seconds while Windows refuses because a file is open."""
    for _ in range(round(_PATIENCE_S / _RETRY_S)):
        with suppress(PermissionError):
            step()
            return
        time.sleep(_RETRY_S)
    step()


def flush_to_disk(path: Path) -> None:
    """Wait until a file, or every file in a folder, is on the disk and safe from a power cut."""

    def flush(file: Path) -> None:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())

    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with suppress(PermissionError):  # The step that follows meets the same lock, and tells.
            retry_while_locked(partial(flush, file))


def split_ending(name: str) -> tuple[str, str]:
    """Split a file's name into its stem and its ending, which may be "", ".tif" or ".ome.tif"."""
    stem, ending = re.split(r"(?i)((?:\.ome)?\.\w{1,12})?$", name, maxsplit=1)[:2]
    return stem, ending or ""


def marked_path(path: Path, mark: str, suffix: str = "") -> Path:
    """Return `path` with `mark` before its ending and `suffix` after it: aMARK.ome.tifSUFFIX.

    The stem is shortened if the name would be too long for the file system.
    """
    stem, ending = split_ending(path.name)
    rest = mark + ending + suffix
    return path.with_name(_truncated(stem, _NAME_BYTES - len(os.fsencode(rest))) + rest)


def _truncated(name: str, max_bytes: int) -> str:
    """Return the longest start of a name, in whole characters, that fits in `max_bytes`."""
    while len(os.fsencode(name)) > max_bytes:
        name = name[:-1]
    return name
