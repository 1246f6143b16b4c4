import os
from collections.abc import Iterable
from pathlib import Path

from lfcore.common.errors import InputError

from ..folders import _matches, expand_folders, folder_files, is_thumbnail
from .formats import FRAME_SUFFIXES
from .micromanager import NDTIFF_INDEX_NAME
from .vendors import belongs_to_nd_file


def expand_paths(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Files as they are given, and of folders and patterns those with these endings, in natural
    order. A Zarr store counts as a file."""
    files = []
    for path in paths:
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long.)
            found = expand_folders([path], suffixes)
        elif matches := _matches(path):
            once = dict.fromkeys(expand_folders(matches, suffixes))
            found = [file for file in once if file.suffix.lower() in suffixes]
            found = [file for file in found if not is_thumbnail(file)] or found
        else:
            raise InputError(f"{path}: no such file or folder")
        if not found:
            below = f"; for its subfolders, name one or give {path / '*'}" * any(path.glob("*/"))
            raise InputError(f"{path}: holds no file that ends in {', '.join(suffixes)}{below}")
        files += found
    return files


def _is_index(path: Path) -> bool:
    """Whether the file is an acquisition's index, which stands for the images beside it."""
    return path.name == NDTIFF_INDEX_NAME or path.suffix.lower() == ".nd"


def list_frame_files(given: Iterable[Path]) -> list[Path]:
    """The files that some files, folders and indices stand for now, which may be none."""
    return [
        file
        for path in given
        for file in (
            _indexed_by(path) if _is_index(path) else expand_folders([path], FRAME_SUFFIXES)
        )
    ]


def _indexed_by(index: Path) -> list[Path]:
    beside = folder_files(index.parent, FRAME_SUFFIXES)
    if index.name == NDTIFF_INDEX_NAME:
        return [path for path in beside if "NDTiffStack" in path.name]
    return [path for path in beside if belongs_to_nd_file(index, path)]
