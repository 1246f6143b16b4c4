"""What the names of a light-field camera's files say, without opening any of them."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from lfcore.common.errors import InputError
from lfcore.io.folders import folder_files

CAPTURE_SUFFIXES = ".lfp", ".lfr", ".raw"
ARRAY_SUFFIXES = ".h5", ".hdf5", ".mat", ".npy"
PICTURE_SUFFIXES = ".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".ppm", ".webp"

_NUMBER = re.compile(r"((?:(?<=_)-)?\d{1,9}(?:\.\d+)?)")
_CALIBRATION = re.compile(
    r"caldata[^.]*(\.tar)?|data\.c\.\d+|(?!\.).*mod_\d+\.(raw|txt)|cal_file_manifest\.json|unitdata",
    re.IGNORECASE,
)


def is_calibration(path: Path) -> bool:
    return bool(_CALIBRATION.fullmatch(path.name))


def is_hci_view(path: Path) -> bool:
    return bool(re.fullmatch(r"input_cam\d+", path.stem.lower()))


def is_eslf(path: Path) -> bool:
    return "eslf" in path.stem.lower() and path.suffix.lower() in PICTURE_SUFFIXES


def view_files(folder: Path) -> list[Path]:
    """The largest family of pictures whose names differ only in their numbers, if it could be a
    light field. Masks, depth maps and previews in the same folder belong to other families."""
    return next(iter(view_families(folder)), [])


def view_families(folder: Path) -> list[list[Path]]:
    """All that have an equal claim to be the folder's views."""
    families = defaultdict(list)
    for path in folder_files(folder, PICTURE_SUFFIXES):
        if not is_eslf(path):
            families[_NUMBER.sub("#", path.stem.lower()), path.suffix.lower()].append(path)

    def rank(files: list[Path]) -> tuple[bool, bool, int]:
        other = re.search(r"depth|disp|mask|objectid|normal", files[0].stem.lower())
        return is_hci_view(files[0]), not other, len(files)

    large = [files for files in families.values() if len(files) >= 3]
    best = max(map(rank, large), default=None)
    return [files for files in large if rank(files) == best]


def grid_positions(files: Sequence[Path]) -> dict[tuple[int, int], Path] | None:
    """Each file by the two numbers in its name that best make a grid, if any do."""
    varying = _varying_numbers(files)
    if len(varying) == 1 and max(varying[0]) - min(varying[0]) > 2 * len(files):  # as in 0304.png
        varying = [[n // 100 for n in varying[0]], [n % 100 for n in varying[0]]]
    best, size = None, 2 * len(files)
    for rows, columns in itertools.combinations(varying, 2):
        places = dict(zip(zip(rows, columns, strict=True), files, strict=True))
        sides = len(_steps(rows)), len(_steps(columns))
        if len(places) == len(files) and min(sides) > 1 and math.prod(sides) < size:
            best, size = places, math.prod(sides)
    return best


def arrange_views(files: Sequence[Path], grid: tuple[int, int] | None = None) -> list[list[Path]]:
    """Rows of views, from names with a row and a column, or with one running number."""
    if places := grid_positions(files):
        rows, columns = map(_steps, zip(*places, strict=True))
        _check_whole([f"{r}_{c}" for r in rows for c in columns if (r, c) not in places])
        return [[places[r, c] for c in columns] for r in rows]
    for running in _varying_numbers(files):
        if len(set(running)) == len(files) > (max(running) - min(running)) / 2:
            return _in_rows(dict(zip(running, files, strict=True)), grid)
    raise InputError(
        f"the names of its pictures, such as {files[0].name}, do not number a grid of views; "
        "use input_Cam000.png and so on, or ROW_COLUMN.png"
    )


def _varying_numbers(files: Sequence[Path]) -> list[list[int]]:
    numbers = [[float(n) for n in _NUMBER.findall(path.stem)] for path in files]
    return [
        [int(value) for value in column]
        for column in zip(*numbers, strict=True)
        if len(set(column)) > 1 and all(value.is_integer() for value in column)
    ]


def _in_rows(files: dict[int, Path], grid: tuple[int, int] | None) -> list[list[Path]]:
    first, last = min(files), max(files)
    side = math.ceil(math.sqrt(last - first + 1))
    rows, columns = grid if grid and grid[0] * grid[1] > last - first else (side, side)
    if first <= 2 and last < rows * columns:
        first = 0
    missing = [number for number in range(first, first + rows * columns) if number not in files]
    sample = files[last]
    head, digits, tail = re.split(r"(\d+)(?=\D*$)", sample.name)
    if int(digits) == last:
        _check_whole([f"{head}{number:0{len(digits)}}{tail}" for number in missing], rows, columns)
    _check_whole([f"number {number}" for number in missing], rows, columns)
    return [[files[first + r * columns + c] for c in range(columns)] for r in range(rows)]


def _steps(numbers: Sequence[int]) -> range:
    return range(min(numbers), max(numbers) + 1, math.gcd(*(n - numbers[0] for n in numbers)) or 1)


def _check_whole(missing: list[str], rows: int = 0, columns: int = 0) -> None:
    if missing:
        names = ", ".join(missing[:4]) + (f" and {len(missing) - 4} more" if missing[4:] else "")
        subject = f"the views {names} are" if missing[1:] else f"the view {names} is"
        raise InputError(f"{subject} missing" + (f" from a grid of {columns}×{rows}" * bool(rows)))
