"""Opening whatever holds a light field."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch

from lfcore.common.errors import InputError, check_choice, check_count, prefix_errors
from lfcore.common.gpu_memory import explaining_full_gpu
from lfcore.common.progress import Progress
from lfcore.io.folders import natural_key

from .choices import VIEW_ORDERS
from .decode.decoder import decode_capture
from .io import file_names as names
from .io.arrays import read_array_file, to_rgb
from .io.images import picture_shape, read_picture
from .io.layouts import split_picture
from .io.lytro import ProcessedPicture, RawCapture, read_lytro
from .io.lytro_calibration import calibration_beside, find_white_image
from .io.view_folders import read_view_folder
from .light_field import MAX_GRID_SIDE, LightField, without_dark_views
from .view_order import apply_order, correct_order

# No view is as large, and every whole Illum ESLF image is larger.
_ESLF_PIXELS = 20_000_000


@dataclass(frozen=True)
class ReadSettings:
    """How to read a light field; docs/lytro.md has the meanings. None leaves it to the data."""

    calibration: Path | None = None
    views: int | None = None
    order: str | None = None
    interleaved: int | None = None

    def __post_init__(self) -> None:
        if self.order is not None:
            check_choice("view order", self.order, VIEW_ORDERS)
        for count in (self.views, self.interleaved):
            if count is not None:
                check_count("the number of views each way", count, 2, MAX_GRID_SIDE)
        if self.calibration is not None and not self.calibration.exists():
            raise InputError(f"{self.calibration}: no such file or folder")


@explaining_full_gpu()
def open_path(
    path: Path, reading: ReadSettings, device: torch.device, progress: Progress
) -> LightField | ProcessedPicture:
    """A file or a folder of views. One of the views stands for its folder."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    progress.report(0, "Reading")
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in names.CAPTURE_SUFFIXES:
        found = read_lytro(path)
        return (
            _decode(found, path, reading, device, progress)
            if isinstance(found, RawCapture)
            else found
        )
    conventional = False
    if path.is_dir() or (not reading.interleaved and _is_view(path)):
        folder = path if path.is_dir() else path.parent
        field = read_view_folder(folder, progress)
        conventional = names.is_hci_view(names.view_files(folder)[0])
    elif suffix in names.ARRAY_SUFFIXES:
        field = read_array_file(path)
        conventional = field.geometry is not None
    elif suffix in names.PICTURE_SUFFIXES:
        picture = read_picture(path)
        with prefix_errors(path):
            field = LightField(split_picture(to_rgb(picture), path, reading.interleaved))
    else:
        endings = ", ".join((*names.CAPTURE_SUFFIXES, *names.ARRAY_SUFFIXES))
        raise InputError(f"{path}: is no light field; open {endings}, an ESLF image or a folder")
    progress.report(None, "Checking the order of the views")
    with prefix_errors(path):
        return select_and_order_views(field, reading, device, conventional=conventional)


@explaining_full_gpu()
def select_and_order_views(
    field: LightField, reading: ReadSettings, device: torch.device, *, conventional: bool
) -> LightField:
    """The views that are wanted, or else those that are lit, in order."""
    lit = without_dark_views(field)
    field = field if reading.views and reading.views > min(lit.grid) else lit
    if reading.order is None:
        field = correct_order(field, lit.views, device, conventional=conventional)
    else:
        field = apply_order(field, reading.order)
    return field.central(reading.views) if reading.views else field


def list_captures(folder: Path) -> list[Path]:
    """The light fields in a folder, or none if it is no folder or is itself one light field."""
    if not folder.is_dir():
        return []
    entries = sorted(folder.glob("[!.]*"), key=natural_key)
    files = [path for path in entries if path.is_file() and not names.is_calibration(path)]
    raw = [path for path in files if path.suffix.lower() in names.CAPTURE_SUFFIXES]
    # Lytro's library keeps a capture's processed pictures beside it.
    copies = {f"{path.stem}-{ending}".lower() for path in raw for ending in ("stk", "dm")}
    raw = [path for path in raw if path.stem.lower() not in copies]
    arrays = [path for path in files if path.suffix.lower() in names.ARRAY_SUFFIXES]
    views = names.view_files(folder)
    # Pictures that are named after other captures are their previews or maps.
    others = {_subject(p) for p in entries if p.is_dir() or names.is_eslf(p)}
    others.update(map(_subject, arrays))
    previews = {*map(_subject, views)} <= others and not names.grid_positions(views)
    if views and (names.is_hci_view(views[0]) or not (raw or previews)) and not _is_large(views[0]):
        return []
    pictures = [path for path in files if names.is_eslf(path) or _is_large(path)]
    folders = [path for path in entries if path.is_dir() and names.view_files(path)]
    return sorted(raw + arrays + pictures + folders, key=natural_key)


def input_files(path: Path) -> list[Path]:
    """The path, and the views that it stands for. No output may replace any of them."""
    if path.is_dir():
        return [path, *names.view_files(path)]
    is_view = path.suffix.lower() in names.PICTURE_SUFFIXES and _is_view(path)
    return names.view_files(path.parent) if is_view else [path]


def _subject(path: Path) -> str:
    return re.sub(r"[_-]?eslf|_confidence", "", path.stem.lower())


def _decode(
    capture: RawCapture, path: Path, reading: ReadSettings, device: torch.device, progress: Progress
) -> LightField:
    white, complaint = None, ""
    if reading.calibration is not None:
        white = find_white_image([reading.calibration], capture.metadata)
    elif not names.is_calibration(path) and (beside := calibration_beside(path)):
        try:
            white = find_white_image(beside, capture.metadata)
        except InputError as error:  # Nobody asked for these files, so they must not be in the way.
            complaint = f"Not used: {error}."
    with prefix_errors(path):
        field = decode_capture(capture, white, reading.views, device, progress)
    field = field.with_note(complaint) if complaint else field
    return apply_order(field, reading.order) if reading.order else field


def _is_view(path: Path) -> bool:
    return path in names.view_files(path.parent) and not _is_large(path)


def _is_large(path: Path) -> bool:
    try:
        height, width = (
            picture_shape(path) if path.suffix.lower() in (".png", ".tif", ".tiff") else (0, 0)
        )
    except InputError:
        return False
    return height * width > _ESLF_PIXELS
