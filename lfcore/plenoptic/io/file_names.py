"""Recognise a light-field camera's files, and arrange its views, from file names alone."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from lfcore.common.errors import InputError
from lfcore.io.folders import folder_files, is_thumbnail

CAPTURE_SUFFIXES = ".lfp", ".lfr", ".raw"
ARRAY_SUFFIXES = ".h5", ".hdf5", ".mat", ".npy"
PICTURE_SUFFIXES = ".png", ".tif", ".tiff", ".jpg", ".jpeg", ".bmp", ".ppm", ".webp"

# A minus sign counts only after an underscore. Elsewhere it is a separator.
_NUMBER = re.compile(r"((?:(?<=_)-)?\d{1,9}(?:\.\d+)?)")
_CALIBRATION = re.compile(
    r"caldata[^.]*(\.tar)?|data\.c\.\d+|(?!\.).*mod_\d+\.(raw|txt)|cal_file_manifest\.json|unitdata",
    re.IGNORECASE,
)


def is_calibration(path: Path) -> bool:
    """Return whether the name is that of a Lytro calibration archive, folder or file."""
    return bool(_CALIBRATION.fullmatch(path.name))


def is_hci_view(path: Path) -> bool:
    """Return whether a file is named as the HCI benchmark names its views: input_CamNNN."""
    return bool(re.fullmatch(r"input_cam\d+", path.stem.lower()))


def is_eslf(path: Path) -> bool:
    """Return whether a picture is named as an ESLF image, which interleaves all the views."""
    return "eslf" in path.stem.lower() and path.suffix.lower() in PICTURE_SUFFIXES


def looks_like_light_field(path: Path) -> bool:
    """Return whether a name suggests a camera's light field or calibration, and not a microscope.

    The window uses this to choose the tab for a dropped file. A folder is judged by the names in
    it.
    """
    if not path.is_dir():
        return _is_camera_file(path)
    # A microscope's folder may well hold its PSF or other arrays.
    inside = (file for file in path.glob("[!.]*") if file.suffix.lower() not in (".mat", ".npy"))
    return _is_view_grid(view_files(path)) or any(map(_is_camera_file, inside))


def view_files(folder: Path) -> list[Path]:
    """Return the pictures in a folder that are its views, or an empty list if it has none."""
    return next(iter(view_families(folder)), [])


def view_families(folder: Path) -> list[list[Path]]:
    """Return the families of pictures in a folder that are the likeliest to be its views.

    A family is three or more pictures whose names differ only in their numbers. Names such as
    input_Cam000 rank first, then families that are not named as masks or maps, and then the
    largest. Several are returned only if they tie.
    """
    families = defaultdict(list)
    for path in folder_files(folder, PICTURE_SUFFIXES):
        if not is_eslf(path) and not is_thumbnail(path):
            families[_NUMBER.sub("#", path.stem.lower()), path.suffix.lower()].append(path)

    def rank(files: list[Path]) -> tuple[bool, bool, int]:
        is_map = re.search(r"depth|disp|mask|objectid|normal", files[0].stem.lower())
        return is_hci_view(files[0]), not is_map, len(files)

    large = [files for files in families.values() if len(files) >= 3]
    best = max(map(rank, large), default=None)
    return [files for files in large if rank(files) == best]


def grid_positions(files: Sequence[Path]) -> dict[tuple[int, int], Path] | None:
    """Map (row, column) to file, by the two numbers in the names that make the fullest grid.

    The names must differ only in their numbers. Return None if no two of the numbers make a grid
    that is more than half full.
    """
    varying = _varying_numbers(files)
    if len(varying) == 1 and max(varying[0]) - min(varying[0]) > 2 * len(files):  # as in 0304.png
        varying = [[n // 100 for n in varying[0]], [n % 100 for n in varying[0]]]
    best, size = None, 2 * len(files)
    for rows, columns in itertools.combinations(varying, 2):
        places = dict(zip(zip(rows, columns, strict=True), files, strict=True))
        sides = len(_covering_range(rows)), len(_covering_range(columns))
        if len(places) == len(files) and min(sides) > 1 and math.prod(sides) < size:
            best, size = places, math.prod(sides)
    return best


def arrange_views(files: Sequence[Path], grid: tuple[int, int] | None = None) -> list[list[Path]]:
    """Arrange numbered files into rows of views, or raise InputError naming the missing ones.

    The names hold a row and a column, or one running number. A running number fills the
    (rows, columns) of `grid` if that is large enough, and otherwise a square.
    """
    if places := grid_positions(files):
        rows, columns = map(_covering_range, zip(*places, strict=True))
        _check_none_missing([f"{r}_{c}" for r in rows for c in columns if (r, c) not in places])
        return [[places[r, c] for c in columns] for r in rows]
    for running in _varying_numbers(files):
        if len(set(running)) == len(files) > (max(running) - min(running)) / 2:
            return _rows_by_running_number(dict(zip(running, files, strict=True)), grid)
    raise InputError(
        f"the names of its pictures, such as {files[0].name}, do not number a grid of views; "
        "use input_Cam000.png and so on, or ROW_COLUMN.png"
    )


def _is_camera_file(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".h5", ".hdf5"):  # Microscopes record to these too.
        return bool(re.search(r"(?<![a-z])(lf|eslf|lytro|hci)(?![a-z])", path.stem.lower()))
    known = suffix in (*CAPTURE_SUFFIXES, *ARRAY_SUFFIXES)
    return known or is_eslf(path) or is_hci_view(path) or is_calibration(path)


def _is_view_grid(files: list[Path]) -> bool:
    """Return whether pictures are numbered by row and column. TIFFs count as a time series."""
    if not files or files[0].suffix.lower() in (".tif", ".tiff"):
        return False
    return grid_positions(files) is not None


def _varying_numbers(files: Sequence[Path]) -> list[list[int]]:
    """Return each whole number in the names that differs among them, as its value in each file."""
    numbers = [[float(n) for n in _NUMBER.findall(path.stem)] for path in files]
    return [
        [int(value) for value in column]
        for column in zip(*numbers, strict=True)
        if len(set(column)) > 1 and all(value.is_integer() for value in column)
    ]


def _rows_by_running_number(
    files: dict[int, Path], grid: tuple[int, int] | None
) -> list[list[Path]]:
    """Lay out files, keyed by their running number, row by row."""
    first, last = min(files), max(files)
    side = math.ceil(math.sqrt(last - first + 1))
    rows, columns = grid if grid and grid[0] * grid[1] > last - first else (side, side)
    # Numbers that start just above 0, and still fit the grid, mean that the first are missing.
    if first <= 2 and last < rows * columns:
        first = 0
    missing = [number for number in range(first, first + rows * columns) if number not in files]
    sample = files[last]
    head, digits, tail = re.split(r"(\d+)(?=\D*$)", sample.name)
    if int(digits) == last:
        _check_none_missing(
            [f"{head}{number:0{len(digits)}}{tail}" for number in missing], rows, columns
        )
    _check_none_missing([f"number {number}" for number in missing], rows, columns)
    return [[files[first + r * columns + c] for c in range(columns)] for r in range(rows)]


def _covering_range(numbers: Sequence[int]) -> range:
    """Return the range with the largest step that holds all the numbers."""
    return range(min(numbers), max(numbers) + 1, math.gcd(*(n - numbers[0] for n in numbers)) or 1)


def _check_none_missing(missing: list[str], rows: int = 0, columns: int = 0) -> None:
    if missing:
        names = ", ".join(missing[:4]) + (f" and {len(missing) - 4} more" if missing[4:] else "")
        subject = f"the views {names} are" if missing[1:] else f"the view {names} is"
        raise InputError(f"{subject} missing" + (f" from a grid of {columns}×{rows}" * bool(rows)))
