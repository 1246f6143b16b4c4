"""The image files that a user means by a folder, a pattern or an acquisition's index file.

A Zarr store is a folder on disk, but counts as one file here.
"""

import glob
import logging
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lfcore.common.errors import InputError

from ..folders import folder_files, in_numeric_order, is_thumbnail, is_zarr, natural_path_key
from ..tiff_pages import is_tiff
from .formats import FRAME_SUFFIXES
from .micromanager import NDTIFF_INDEX_NAME
from .vendors import belongs_to_nd_file

# Version 2 of NDTiff keeps its files in this subfolder of the acquisition's folder.
_NDTIFF_SUBFOLDER = "Full resolution"
# A batch job keeps its unfinished output in such a folder, which may lie among its inputs.
_UNFINISHED_OUTPUT = re.compile(r"(?i)\.(tiff?|zarr)\.unfinished[\\/]")

_log = logging.getLogger(__name__)


def list_series_files(given: list[Path]) -> list[tuple[Path, int]]:
    """Return the files of the series that a user has named, each with the number of its group.

    Each folder, pattern or index file is a group, counted from 1. The files that are named one by
    one are group 0, because a shell makes such a list out of one pattern. A path that stands for
    no file raises InputError.
    """
    named = _without_strays(given)
    if (ordered := _undo_shell_order(named)) != named:
        _log.warning("The files came in alphabetical order, and are read in that of their numbers")
    return [
        (file, 0 if file == path else group)
        for group, path in enumerate(ordered, 1)
        for file in _required_files(path)
        if not _UNFINISHED_OUTPUT.search(str(file))
    ]


def list_frame_files(given: Iterable[Path]) -> list[Path]:
    """Return the image files that the given files, folders and index files stand for at present.

    Unlike `list_series_files`, this accepts an empty folder, and does not expand patterns.
    """
    return [
        file
        for path in given
        for file in (_indexed_by(path) if _is_index(path) else _expand([path], FRAME_SUFFIXES))
    ]


def expand_paths(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Replace each folder and pattern by its images with these suffixes, in natural order.

    A file is kept whatever its suffix. A path that stands for no file raises InputError.
    """
    files = []
    for path in paths:
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long.)
            found = _expand([path], suffixes)
        elif matches := _pattern_matches(path):
            unique = dict.fromkeys(_expand(matches, suffixes))
            found = [file for file in unique if file.suffix.lower() in suffixes]
            found = [file for file in found if not is_thumbnail(file)] or found
        else:
            raise InputError(f"{path}: no such file or folder")
        if not found:
            hint = f"; for its subfolders, name one or give {path / '*'}" * any(path.glob("*/"))
            raise InputError(f"{path}: holds no file that ends in {', '.join(suffixes)}{hint}")
        files += found
    return files


def acquired_files(folder: Path, suffixes: tuple[str, ...] = FRAME_SUFFIXES) -> list[Path]:
    """Return the images that an acquisition program has saved in a folder, without thumbnails.

    NDTiff's subfolder "Full resolution" is listed instead, if there is one.
    """
    if (folder / _NDTIFF_SUBFOLDER).is_dir():
        folder = folder / _NDTIFF_SUBFOLDER
    return [path for path in folder_files(folder, suffixes) if not is_thumbnail(path)]


def _required_files(path: Path) -> list[Path]:
    """Return the files that one path stands for, or raise InputError if there are none."""
    if not (_is_index(path) and path.is_file()):
        return expand_paths([path], FRAME_SUFFIXES)
    if not (files := _indexed_by(path)):
        raise InputError(f"{path}: none of its images lies beside it")
    return files


def _expand(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Replace each folder among the paths by its images with these suffixes."""
    groups = (acquired_files(path, suffixes) if _is_folder(path) else [path] for path in paths)
    return [file for group in groups for file in group]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)


def _pattern_matches(pattern: Path) -> list[Path]:
    # The folders that exist are no pattern, whatever brackets their names hold.
    root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    found = glob.iglob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted((root / name for name in found), key=natural_path_key)


def _is_index(path: Path) -> bool:
    """Return whether the path is an index of the images beside it: NDTiff.index or a .nd file."""
    return path.name == NDTIFF_INDEX_NAME or path.suffix.lower() == ".nd"


def _indexed_by(index: Path) -> list[Path]:
    beside = acquired_files(index.parent)
    if index.name == NDTIFF_INDEX_NAME:
        return [path for path in beside if "NDTiffStack" in path.name]
    return [path for path in beside if belongs_to_nd_file(index, path)]


def _without_strays(paths: list[Path]) -> list[Path]:
    """Drop what a shell's * takes in beside the frames, such as Thumbs.db and notes.

    An index file is dropped too if its folder or one of its images is named, so that no image is
    read twice.
    """
    indices = set(filter(_is_index, paths))
    strays = set(filter(_holds_no_frames, paths)) - indices
    if strays and strays != set(paths):
        _log.warning("Passed over, as no frames: %s", ", ".join(sorted(map(str, strays))))
        paths = [path for path in paths if path not in strays]
    if not indices:
        return paths
    folders = {path if path.is_dir() else path.parent for path in paths if path not in indices}
    return [path for path in paths if not (path in indices and path.parent in folders)]


def _holds_no_frames(path: Path) -> bool:
    with suppress(OSError):  # A pattern, or a file that does not open, is dealt with later.
        if path.is_dir():
            return not _expand([path], FRAME_SUFFIXES)
        is_image = path.suffix.lower() in FRAME_SUFFIXES or is_tiff(path)
        return is_thumbnail(path) or not is_image
    return False


def _undo_shell_order(paths: list[Path]) -> list[Path]:
    """Sort paths by their numbers if they are in a shell's order: frame1, frame10, frame2.

    Any other order is the user's own, and is kept.
    """
    names = [str(path) for path in paths]
    bare = [re.sub(r"[\W_]", "", name).casefold() for name in names]  # As most locales compare.
    if len(paths) < 2 or (names != sorted(names) and bare != sorted(bare)):
        return paths
    return in_numeric_order(paths)
