"""The image files that users mean by a folder."""

from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError


def files_in(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """Files as they are given, and of folders those with these endings, sorted by name."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
        found = sorted(path.glob("[!.]*"), key=lambda p: p.name) if path.is_dir() else None
        found = [path] if found is None else [p for p in found if p.suffix.lower() in suffixes]
        if not found:
            raise InputError(f"{path}: holds no file that ends in {', '.join(suffixes)}")
        files += found
    return files
