"""Listing the files of a folder, and sorting paths by the numbers in their names."""

import re
from decimal import Decimal
from pathlib import Path

# A number with one point is a decimal. With more, it is a date or a version.
NUMBER_PATTERN = r"(?<![\d.])\d+\.\d+(?!\.?\d)|\d+"

# The words and numbers of a name in turn, and then the name itself, which breaks ties.
_NaturalKey = tuple[list[str | Decimal], str]


def folder_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Return a folder's visible files with these lower-case suffixes, sorted by `natural_key`."""
    found = (path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes)
    return sorted(found, key=natural_key)


def is_thumbnail(path: Path) -> bool:
    """Return whether the name is a thumbnail's: run_w1GFP_thumb_t1.tif, or IMG_0001_thumb.png."""
    return bool(re.search(r"(?i)_thumb(_|$)", path.stem))


def is_zarr(path: Path) -> bool:
    """Return whether the path is the folder of a Zarr array or group, of version 2 or 3."""
    return path.is_dir() and any((path / n).is_file() for n in ("zarr.json", ".zgroup", ".zarray"))


def size_and_time(path: Path) -> tuple[int, int]:
    """Return a file's size in bytes and its modification time in ns, which show a later change."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns


def natural_key(path: Path) -> _NaturalKey:
    """Return a key that sorts file names as people do, ignoring their case, folder and suffix.

    So frame comes before frame-2, and that before Frame10; t0.25 comes before t0.5.
    """
    stem = path.stem.casefold().removesuffix(".ome")
    parts = re.split(f"({NUMBER_PATTERN})", stem)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def natural_path_key(path: Path) -> list[_NaturalKey]:
    """Return a key that sorts whole paths in natural order, folder by folder."""
    # The added suffix keeps the end of a folder's name, as in "day 1.5", from being taken for one.
    return [*(natural_key(Path(f"{part}._")) for part in path.parts[:-1]), natural_key(path)]


def in_numeric_order(paths: list[Path]) -> list[Path]:
    """Sort each set of paths that differ only in their numbers, within the places that it holds.

    So b10, a, b2 becomes b2, a, b10.
    """
    words = {path: re.sub(r"[\W\d_]", "", str(path.parent / path.stem)) for path in paths}
    alike: dict[str, list[Path]] = {}
    for path in sorted(paths, key=natural_path_key, reverse=True):
        alike.setdefault(words[path], []).append(path)
    return [alike[words[path]].pop() for path in paths]
