"""The image files that users mean by a folder or a pattern."""

import glob
import re
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

# A number with one point is a decimal. With more, it is a date or a version.
NUMBER = r"(?<![\d.])\d+\.\d+(?!\.?\d)|\d+"


def expand_folders(paths: Iterable[Path], suffixes: tuple[str, ...]) -> list[Path]:
    """With each folder's files in its place, if it has any."""
    inside = (folder_files(path, suffixes) if _is_folder(path) else [path] for path in paths)
    return [file for some in inside for file in some]


def folder_files(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Without hidden files and MetaMorph's thumbnails. Version 2 of NDTiff keeps its files in a
    folder of their own."""
    if (folder / "Full resolution").is_dir():
        folder = folder / "Full resolution"
    found = (path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes)
    return sorted((path for path in found if not is_thumbnail(path)), key=natural_key)


def natural_key(path: Path) -> tuple[list[str | Decimal], str]:
    """Sorts frame before frame-2, and that before Frame10; t0.25 comes before t0.5."""
    stem = path.stem.casefold().removesuffix(".ome")
    parts = re.split(f"({NUMBER})", stem)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def undo_shell_order(paths: list[Path]) -> list[Path]:
    """A shell expands a pattern to frame1, frame10, frame2. Any other order is the user's own."""
    names = [str(path) for path in paths]
    bare = [re.sub(r"[\W_]", "", name).casefold() for name in names]  # As most locales compare.
    if len(paths) < 2 or (names != sorted(names) and bare != sorted(bare)):
        return paths
    return in_numeric_order(paths)


def in_numeric_order(paths: list[Path]) -> list[Path]:
    """Only names that differ in their numbers alone change places."""
    words = {path: re.sub(r"[\W\d_]", "", str(path.parent / path.stem)) for path in paths}
    alike: dict[str, list[Path]] = {}
    for path in sorted(paths, key=_whole_key, reverse=True):
        alike.setdefault(words[path], []).append(path)
    return [alike[words[path]].pop() for path in paths]


def size_and_time(path: Path) -> tuple[int, int]:
    """A file's size and the time of its last change, by which a later change is noticed."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / n).is_file() for n in ("zarr.json", ".zgroup", ".zarray"))


def is_thumbnail(path: Path) -> bool:
    """MetaMorph saves one beside each image, as run_w1GFP_thumb_t1.tif or run_t1_thumb.tif."""
    return bool(re.search(r"(?i)_thumb(_|$)", path.stem))


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not is_zarr(path)


def _matches(pattern: Path) -> list[Path]:
    # The folders that exist are no pattern, whatever brackets their names hold.
    root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    found = glob.iglob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted((root / name for name in found), key=_whole_key)


def _whole_key(path: Path) -> list[tuple[list[str | Decimal], str]]:
    # A folder's name has no ending to leave out.
    return [*(natural_key(Path(f"{part}._")) for part in path.parts[:-1]), natural_key(path)]
