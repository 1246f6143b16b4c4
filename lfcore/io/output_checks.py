"""Checks of an output's path, made before any slow work so that none is wasted."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lfcore.common.errors import InputError, NewerVersionError
from lfcore.common.long_paths import LONG_PATHS_ADVICE, excess_characters

from .atomic import existing_folder, rename_all, replacing, writing
from .folders import is_zarr
from .frames.own_results import zarr_result_metadata


def check_path_length(path: Path) -> None:
    """Raise InputError if a path, or any name in it, is too long for the system.

    The path and its folders need not exist yet.
    """
    # After the prefix, Windows takes a path of any length.
    if (excess := excess_characters(len(str(path.absolute())))) and str(path)[:4] != "\\\\?\\":
        raise InputError(
            f"{path}: the path is {excess} characters too long for Windows; choose a shorter "
            f"one, or {LONG_PATHS_ADVICE}"
        )
    above = existing_folder(path)
    with writing(path):
        for name in path.absolute().relative_to(above).parts:
            with suppress(FileNotFoundError, NotADirectoryError):
                (above / name).lstat()


def check_output(
    path: Path,
    inputs: Iterable[object],
    *,
    overwrite: bool,
    folder: bool = False,
    finished: bool = False,
) -> None:
    """Raise InputError unless a result may be written to `path`.

    One of the `inputs`, a recording or another program's Zarr store is never replaced, and anything
    else only with `overwrite`. `folder` says that the output is a Zarr store.

    An output that another program has open is refused too, unless the result is `finished` already:
    `atomic_write` then keeps it under another name.
    """
    check_path_length(path)
    with writing(path):
        if not (above := existing_folder(path)).is_dir() or not os.access(above, os.W_OK):
            raise InputError(f"{path}: cannot be written: {above} is no writable folder")
        if not path.exists():
            return
        if path.is_dir() and not (folder and (is_zarr(path) or not any(path.iterdir()))):
            raise InputError(f"{path}: is a folder; give the name of a file to write")
        for given in (Path(given) for given in inputs if isinstance(given, str | Path)):
            inside = folder and given.resolve().is_relative_to(path.resolve())
            if inside or (given.exists() and path.samefile(given)):
                raise InputError(f"{path}: is also an input; give the output another name")
        if is_zarr(path) and not _holds_volumes(path):
            raise InputError(f"{path}: is another program's Zarr store, so it is never replaced")
    if _is_recording(path):
        raise InputError(f"{path}: is a recording, and those are never replaced")
    if not overwrite:
        raise InputError(
            f"{path}: already exists; choose another name, or pass --overwrite (overwrite=True)"
        )
    if not finished:
        check_replaceable(path)


def check_replaceable(path: Path) -> None:
    """Raise InputError if an existing file or folder is read-only on Windows, or is held open.

    The test renames the path to itself. That changes nothing, but Windows refuses it whenever it
    would refuse any other rename.
    """
    if sys.platform == "win32" and not os.access(path, os.W_OK):
        raise InputError(f"{path}: is read-only, so Windows does not let it be replaced")
    with writing(path), replacing(path):
        rename_all([(path, path)])


def _holds_volumes(store: Path) -> bool:
    """Return whether a Zarr store holds Plenoscope's volumes."""
    with suppress(ValueError):
        return zarr_result_metadata(store) is not None
    return False


def _is_recording(path: Path) -> bool:
    import tifffile

    from .recordings import is_recording

    try:
        with tifffile.TiffFile(path) as tiff:
            return is_recording(tiff)
    except NewerVersionError:
        return True
    except Exception:  # Whatever cannot be read as a TIFF is none.
        return False
