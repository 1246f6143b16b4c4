"""The image files that users mean by a folder."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError


def files_in(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Files as they are given, and of folders those with these endings, in natural order."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        found = folder_files(path, suffixes) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: holds no file that ends in {', '.join(suffixes)}")
        files += found
    return files


def folder_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    found = (path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes)
    return sorted(found, key=natural_key)


def natural_key(path: Path) -> tuple[list[str | int], str]:
    """Sorts frame2 before Frame10."""
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
