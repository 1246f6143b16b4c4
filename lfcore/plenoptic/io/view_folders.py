"""Read and write folders with a picture for each view, and the HCI benchmark's parameters.cfg."""

import configparser
import math
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_choice, prefix_errors
from lfcore.common.progress import Progress
from lfcore.io.atomic import keep_elsewhere, remove, removed_unless_kept, rename_all, writing
from lfcore.io.damage import reading
from lfcore.io.folders import folder_files
from lfcore.io.images import size_text
from lfcore.io.output_checks import check_output, check_path_length, check_replaceable

from ..choices import VIEW_ORDERS
from ..light_field import (
    MAX_GRID_SIDE,
    CameraGeometry,
    LightField,
    check_size,
    to_rgb,
    to_uint8,
    to_uint16,
)
from .file_names import arrange_views, is_hci_view, view_families
from .images import encode_png, picture_shape, read_picture

_PARAMETERS_FILE = "parameters.cfg"
_THREADS = 4
# By default, 16-bit views that stay below this level are written with 16 bits.
_DARK_LEVEL = 2**14


def read_view_folder(folder: Path, progress: Progress) -> LightField:
    """Read a folder with a picture for each view, and its parameters.cfg if it has one.

    The views stay in their stored order. A `view_order` in parameters.cfg is not applied, but
    becomes the light field's `pending_order`.
    """
    texts = _read_parameters(folder / _PARAMETERS_FILE)
    parameters, order = _positive_numbers(texts), texts.get("view_order", "").lower() or None
    if order:
        with prefix_errors(folder / _PARAMETERS_FILE):
            check_choice("view order", order, VIEW_ORDERS)
    stated = int(parameters.get("num_cams_y", 0)), int(parameters.get("num_cams_x", 0))
    with prefix_errors(folder):
        if not (families := view_families(folder)):
            raise InputError("holds no numbered views, such as input_Cam000.png or ROW_COLUMN.png")
        files = families[0]
        # A smaller square than is stated means that views were left out on purpose.
        fewer = math.isqrt(len(files)) ** 2 == len(files) < stated[0] * stated[1]
        rows = arrange_views(files, None if fewer or max(stated) > MAX_GRID_SIDE else stated)
    grid, files = (len(rows), len(rows[0])), [path for row in rows for path in row]
    shape = _common_shape(files)
    with prefix_errors(folder):
        check_size(grid, shape)

    field = LightField(_read_views(files, progress).reshape(*grid, *shape, 3), pending_order=order)
    if families[1:]:
        field = field.with_note(
            f"The views like {files[0].name} were read. To read those like "
            f"{families[1][0].name}, give them a folder of their own."
        )
    if all(stated) and stated != grid:
        field = field.with_note(
            f"{_PARAMETERS_FILE} states {stated[1]}×{stated[0]} views, but there are "
            f"{len(files)}, read as {grid[1]}×{grid[0]}. If some are missing, that is wrong."
        )
    if (geometry := _geometry(parameters)) is None:
        return field
    size = parameters["image_resolution_y_px"], parameters["image_resolution_x_px"]
    if (stated, size) != (grid, shape):
        return field.with_note(
            f"{_PARAMETERS_FILE} describes other views, so depth is only relative."
        )
    return replace(field, geometry=geometry)


def check_view_folder(folder: Path, inputs: Iterable[object], *, overwrite: bool) -> None:
    """Raise InputError if views cannot be written to this folder, or would replace one of `inputs`.

    Call it before any slow work. Only views and parameters.cfg need `overwrite`, as other files in
    the folder are left alone.
    """
    check_path_length(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file; give the name of a folder to write")
    for given in inputs:
        if (
            isinstance(given, Path)
            and folder.exists()
            and given.exists()
            and folder.samefile(given)
        ):
            raise InputError(f"{folder}: is also the input; give the output another name")
    for path in (folder / _PARAMETERS_FILE, *_existing_views(folder)[:1]):
        check_output(path, inputs, overwrite=overwrite)
    for path in _existing_views(folder):
        check_replaceable(path)


def write_view_folder(
    field: LightField, folder: Path, bits: int | None, progress: Progress
) -> None:
    """Write the views as input_CamNNN.png in row order, with a parameters.cfg.

    No file gets its name until all are written. `bits` is 8 or 16. By default it is 8, unless the
    views have 16 and are so dark that 8 would keep few of their levels.
    """
    views = [view for row in field.views for view in row]
    if bits is None:
        dark = field.bits == 16 and np.percentile(field.centre, 99) < _DARK_LEVEL
        bits = 16 if dark else 8

    def write(index: int) -> None:
        view = to_uint8(views[index]) if bits == 8 else to_uint16(views[index])
        (partial / f"input_Cam{index:03}.png").write_bytes(encode_png(view))

    with writing(folder):
        is_new = not folder.exists()
        # Not from mkdtemp: on Windows, the views would stay as private as its folder.
        partial = folder / f".{uuid.uuid4().hex[:8]}.partial"
        partial.mkdir(parents=True)
        try:
            with removed_unless_kept(partial):
                with _thread_pool() as pool:
                    for index, _ in enumerate(pool.map(write, range(len(views)))):
                        progress.report(index / len(views), "Writing the views")
                (partial / _PARAMETERS_FILE).write_text(_parameters_text(field), encoding="utf-8")
                _replace_views(partial, folder)
        finally:
            if is_new and not any(folder.iterdir()):
                folder.rmdir()


@contextmanager
def _thread_pool() -> Iterator[ThreadPoolExecutor]:
    """Yield a pool that drops its waiting work when the block ends, so a cancel acts at once."""
    pool = ThreadPoolExecutor(_THREADS)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _common_shape(files: list[Path]) -> tuple[int, int]:
    """Return the pictures' (height, width), or raise InputError naming one that differs."""
    shapes = [picture_shape(path) for path in files]
    shape = Counter(shapes).most_common(1)[0][0]
    for path, own in zip(files, shapes, strict=True):
        if own != shape:
            raise InputError(
                f"{path}: has {size_text(own)}, but the other views have {size_text(shape)}"
            )
    return shape


def _read_views(files: list[Path], progress: Progress) -> NDArray[Any]:
    """Read pictures of one size as (files, height, width, 3), in uint8 or uint16."""
    pictures: list[NDArray[Any]] = []
    with _thread_pool() as pool:
        for path, picture in zip(files, pool.map(read_picture, files), strict=True):
            progress.report(len(pictures) / len(files), "Reading the views")
            if picture.dtype.kind == "f" and not np.isfinite(picture).all():
                raise InputError(f"{path}: holds NaN or infinite values")
            pictures.append(picture[..., :3] if picture.shape[2] > 2 else picture[..., [0, 0, 0]])
    if len({picture.dtype for picture in pictures}) > 1:
        pictures = [to_uint16(to_rgb(picture)) for picture in pictures]
    return to_rgb(np.stack(pictures))


def _replace_views(made: Path, folder: Path) -> None:
    """Move the files in `made` into the folder, in place of its old views: all of them or none."""
    aside = made.with_suffix(".replaced")
    aside.mkdir()
    old = [path for path in (*_existing_views(folder), folder / _PARAMETERS_FILE) if path.exists()]
    try:
        rename_all(
            [(path, aside / path.name) for path in old]
            + [(path, folder / path.name) for path in made.iterdir()]
        )
    except OSError as error:
        raise keep_elsewhere(made, folder.resolve(), error) from error
    finally:
        with suppress(OSError):
            aside.rmdir()
    with suppress(OSError):
        remove(aside)


def _existing_views(folder: Path) -> list[Path]:
    return [path for path in folder_files(folder, (".png",)) if is_hci_view(path)]


def _read_parameters(path: Path) -> dict[str, str]:
    """Return the keys and values of all sections of a parameters.cfg, or none if it is missing."""
    if not path.is_file():
        return {}
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        parser.read_string(file.read(2**20))
    return {key: text for section in parser.values() for key, text in section.items()}


def _positive_numbers(texts: dict[str, str]) -> dict[str, float]:
    """Return the values that are positive numbers, written with a decimal point or a comma."""
    numbers = {}
    for key, text in texts.items():
        try:
            numbers[key] = float(text.replace(",", "."))
        except ValueError:
            continue
    return {key: value for key, value in numbers.items() if 0 < value < 1e12}


def _geometry(parameters: dict[str, float]) -> CameraGeometry | None:
    """Return the camera geometry that the parameters give, or None if they lack part of it."""
    try:
        side_px = max(parameters["image_resolution_x_px"], parameters["image_resolution_y_px"])
        focal_px = parameters["focal_length_mm"] / parameters["sensor_size_mm"] * side_px
        return CameraGeometry(
            focal_px, parameters["baseline_mm"] / 1000, parameters["focus_distance_m"]
        )
    except KeyError:
        return None


def _parameters_text(field: LightField) -> str:
    """Return the parameters.cfg that describes a light field."""
    (rows, columns), (height, width) = field.grid, field.shape
    intrinsics = (
        f"[intrinsics]\nimage_resolution_x_px = {width}\nimage_resolution_y_px = {height}\n"
    )
    extrinsics = f"[extrinsics]\nnum_cams_x = {columns}\nnum_cams_y = {rows}\n"
    if field.pending_order:  # HCI's names imply a fixed order, so any other must be stated.
        extrinsics += f"view_order = {field.pending_order}\n"
    if (geometry := field.geometry) is not None and geometry.unit == "m":
        # Only the ratio of the focal length to the sensor matters.
        focal_mm = 35 * geometry.focal_length_px / max(field.shape)
        intrinsics += f"focal_length_mm = {focal_mm}\nsensor_size_mm = 35\n"
        extrinsics += (
            f"baseline_mm = {1000 * geometry.baseline}\nfocus_distance_m = {geometry.focus}\n"
        )
    return f"{intrinsics}\n{extrinsics}"
