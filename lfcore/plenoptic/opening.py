"""Open a light field from any kind of file or folder, and list those that a folder holds."""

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
from .io.arrays import read_array_file
from .io.images import picture_shape, read_picture
from .io.layouts import split_picture
from .io.lytro import ProcessedPicture, RawCapture, read_lytro
from .io.lytro_calibration import calibration_beside, find_white_image
from .io.view_folders import read_view_folder
from .light_field import MAX_GRID_SIDE, LightField, to_rgb, without_dark_views
from .view_order import apply_order, correct_order

# A larger picture is taken for an ESLF image. Every whole one from an Illum is larger.
_MAX_VIEW_PIXELS = 20_000_000


@dataclass(frozen=True)
class ReadSettings:
    """These settings say how to read a light field. One that is None is found from the data.

    `calibration` is a Lytro camera's calibration archive or its folder. `views` is the number of
    central views to keep each way, `order` a key of `VIEW_ORDERS`, and `interleaved` the number of
    views each way in an ESLF image.
    """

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
    path: Path, settings: ReadSettings, device: torch.device, progress: Progress
) -> LightField | ProcessedPicture:
    """Open a file or a folder of views, and return its light field with the views in order.

    A raw capture is decoded, and the path of one view stands for its folder. A Lytro file without
    sensor data gives a `ProcessedPicture`.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    progress.report(0, "Reading")
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix in names.CAPTURE_SUFFIXES:
        found = read_lytro(path)
        if isinstance(found, ProcessedPicture):
            return found
        return _decode(found, path, settings, device, progress)
    fixed_order = False
    if path.is_dir() or (not settings.interleaved and _is_view(path)):
        folder = path if path.is_dir() else path.parent
        field = read_view_folder(folder, progress)
        fixed_order = names.is_hci_view(names.view_files(folder)[0])
    elif suffix in names.ARRAY_SUFFIXES:
        field = read_array_file(path)
        fixed_order = field.geometry is not None
    elif suffix in names.PICTURE_SUFFIXES:
        picture = read_picture(path)
        with prefix_errors(path):
            field = LightField(split_picture(to_rgb(picture), path, settings.interleaved))
    else:
        endings = ", ".join((*names.CAPTURE_SUFFIXES, *names.ARRAY_SUFFIXES))
        raise InputError(f"{path}: is no light field; open {endings}, an ESLF image or a folder")
    progress.report(None, "Checking the order of the views")
    with prefix_errors(path):
        return select_and_order_views(field, settings, device, fixed_order=fixed_order)


@explaining_full_gpu()
def select_and_order_views(
    field: LightField, settings: ReadSettings, device: torch.device, *, fixed_order: bool
) -> LightField:
    """Keep the views that the settings ask for, or else the well-lit ones, and put them in order.

    `fixed_order` says that the source's format defines the order of its views, so that
    `correct_order` trusts it unless the parallax contradicts it.
    """
    lit = without_dark_views(field)
    field = field if settings.views and settings.views > min(lit.grid) else lit
    if settings.order is None:
        field = correct_order(field, lit.views, device, fixed_order=fixed_order)
    else:
        field = apply_order(field, settings.order)
    return field.central(settings.views) if settings.views else field


def list_captures(folder: Path) -> list[Path]:
    """Return the paths of the light fields in a folder, in natural order.

    The list is empty if the path is no folder, or is itself the folder of one light field's views.
    """
    if not folder.is_dir():
        return []
    entries = sorted(folder.glob("[!.]*"), key=natural_key)
    files = [path for path in entries if path.is_file() and not names.is_calibration(path)]
    raw = [path for path in files if path.suffix.lower() in names.CAPTURE_SUFFIXES]
    # Lytro's software keeps a capture's focal stack and depth map in files beside it.
    copies = {f"{path.stem}-{ending}".lower() for path in raw for ending in ("stk", "dm")}
    raw = [path for path in raw if path.stem.lower() not in copies]
    arrays = [path for path in files if path.suffix.lower() in names.ARRAY_SUFFIXES]
    views = names.view_files(folder)
    # Pictures that are named after other captures are their previews or maps.
    others = {_capture_name(p) for p in entries if p.is_dir() or names.is_eslf(p)}
    others.update(map(_capture_name, arrays))
    previews = {*map(_capture_name, views)} <= others and not names.grid_positions(views)
    if (
        views
        and (names.is_hci_view(views[0]) or not (raw or previews))
        and not _is_eslf_sized(views[0])
    ):
        return []
    pictures = [path for path in files if names.is_eslf(path) or _is_eslf_sized(path)]
    folders = [path for path in entries if path.is_dir() and names.view_files(path)]
    return sorted(raw + arrays + pictures + folders, key=natural_key)


def input_files(path: Path) -> list[Path]:
    """Return the paths that opening `path` reads as its light field, which no output may replace.

    A folder gives itself and its views, one view gives all the views in its folder, and any other
    file gives itself.
    """
    if path.is_dir():
        return [path, *names.view_files(path)]
    is_view = path.suffix.lower() in names.PICTURE_SUFFIXES and _is_view(path)
    return names.view_files(path.parent) if is_view else [path]


def _capture_name(path: Path) -> str:
    """Return the name of the capture that a file holds, or is a preview or a map of."""
    return re.sub(r"[_-]?eslf|_confidence", "", path.stem.lower())


def _decode(
    capture: RawCapture,
    path: Path,
    settings: ReadSettings,
    device: torch.device,
    progress: Progress,
) -> LightField:
    """Decode a raw capture with the given calibration, or else with any that lies beside it."""
    white, complaint = None, ""
    if settings.calibration is not None:
        white = find_white_image([settings.calibration], capture.metadata)
    elif not names.is_calibration(path) and (beside := calibration_beside(path)):
        try:
            white = find_white_image(beside, capture.metadata)
        except InputError as error:  # The user did not name these files, so decoding goes on.
            complaint = f"Not used: {error}."
    with prefix_errors(path):
        field = decode_capture(capture, white, settings.views, device, progress)
    field = field.with_note(complaint) if complaint else field
    return apply_order(field, settings.order) if settings.order else field


def _is_view(path: Path) -> bool:
    """Return whether a picture is one of the views in its folder."""
    return path in names.view_files(path.parent) and not _is_eslf_sized(path)


def _is_eslf_sized(path: Path) -> bool:
    """Return whether a file is a picture that is too large to be a single view."""
    if path.suffix.lower() not in (".png", ".tif", ".tiff"):
        return False
    try:
        height, width = picture_shape(path)
    except InputError:
        return False
    return height * width > _MAX_VIEW_PIXELS
