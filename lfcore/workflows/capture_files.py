"""Light-field captures to folders of views and to depth maps, one or a folder of them."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Unpack

from ..errors import InputError, check_choice, concerning
from ..io.atomic import check_name, check_output, write_all
from ..plenoptic.btas import with_new_views
from ..plenoptic.choices import DEPTH_FORMATS
from ..plenoptic.depth_map import DEPTH_SUFFIXES, NO_GEOMETRY, check_depth_name
from ..plenoptic.layouts import without_dark_views
from ..plenoptic.learned import Span
from ..plenoptic.light_field import LightField
from ..plenoptic.opening import captures_in, files_of
from ..plenoptic.order import as_stored
from ..plenoptic.view_folders import check_view_folder, write_view_folder
from ..plenoptic.view_models import new_views
from ..plenoptic.weights import load_view_model
from ..progress import Progress
from .capture_batches import Facts, Report, each_capture
from .captures import DepthFinder, Opener, Options


def decode_to_folder(
    source: str | Path,
    output: str | Path,
    *,
    bits: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Write input_CamNNN.png. Each of a folder's captures gets a folder of its own name.

    Without `bits`, views have 8, or 16 where they are too dark for 8.
    """
    opener = Opener(options)

    def views_of(path: Path, watcher: Progress) -> tuple[LightField, Facts]:
        return opener.open(path, watcher), {}

    return _to_folders(views_of, Path(source), Path(output), bits, overwrite, progress)


def upsample_to_folder(
    source: str | Path,
    output: str | Path,
    *,
    model: str | Path | None = None,
    bits: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Unpack[Options],
) -> Report:
    """The same, with new views between the others. Without `bits`, views keep their own, and
    without an `order`, their places."""
    opener = Opener(options)
    maker = load_view_model(model, opener.device)

    def views_of(path: Path, watcher: Progress) -> tuple[LightField, Facts]:
        field = opener.open(path, watcher)
        start = time.perf_counter()
        with concerning(path):
            dense = as_stored(with_new_views(without_dark_views(field), maker, watcher))
        columns = dense.grid[1]
        return dense, {
            "new_views": [r * columns + c for r, c in new_views(dense.grid, maker.factor)],
            "upsampling_seconds": time.perf_counter() - start,
        }

    return _to_folders(views_of, Path(source), Path(output), bits, overwrite, progress)


def depth_to_file(
    source: str | Path,
    output: str | Path,
    method: str = "learned",
    span: Span | None = None,
    *,
    upsample: bool | None = None,
    model: str | Path | None = None,
    metric: bool = False,
    confidence: bool = False,
    format: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Write disparity, or with `metric` depth, and with `confidence` NAME_confidence beside it.

    For a folder of captures, `output` is a folder, and `format` gives the files' ending.
    """
    opener = Opener(options)
    finder = DepthFinder(method, span, upsample, model, opener.device)
    check_choice("format", format or "pfm", DEPTH_FORMATS)
    source, output = Path(source), Path(output)
    check_name(output)
    if not (captures := captures_in(source)):
        check_depth_name(output)
        if format and not output.suffix.lower().startswith(f".{format}"):
            raise InputError(f"{output}: the name must end in .{format}, the format asked for")
    elif output.suffix.lower() in DEPTH_SUFFIXES and not output.is_dir():
        raise InputError(f"{source}: is a folder of captures, so the output must be a folder")

    def one(path: Path, file: Path, watcher: Progress) -> Facts:
        files = {"depth" if metric else "disparity": file}
        if confidence:
            suffix = ".pfm" if file.suffix.lower() == ".ply" else file.suffix
            files["confidence"] = file.with_name(f"{file.stem}_confidence{suffix}")
        inputs = [*files_of(path), *captures, model and Path(model)]
        for name in files.values():
            check_output(name, inputs, overwrite=overwrite)
        field = opener.open(path, watcher)
        with concerning(path):
            field = without_dark_views(field)
        if metric and field.geometry is None:
            raise InputError(f"{path}: {NO_GEOMETRY}")
        start = time.perf_counter()
        with concerning(path):
            result = finder.find(field, watcher)
        seconds = time.perf_counter() - start
        write_all(*(partial(result.save, files[kind], kind, overwrite=True) for kind in files))
        return _facts(field) | {
            "method": method,
            "searched_px": list(result.span),
            "disparity_px": list(result.levels()),
            "mean_confidence": float(result.confidence.mean()),
            "depth_unit": field.geometry and field.geometry.unit,
            "upsampled_to": result.upsampling and list(result.upsampling.grid),
            "changed_by_new_views": result.changed,
            "disparity_seconds": seconds,
        }

    return each_capture(one, source, output, f".{format or 'pfm'}", progress)


def _to_folders(
    views_of: Callable[[Path, Progress], tuple[LightField, Facts]],
    source: Path,
    output: Path,
    bits: int | None,
    overwrite: bool,
    progress: bool,
) -> Report:
    if bits is not None:
        check_choice("bit depth", str(bits), ("8", "16"))
    check_name(output)

    def one(path: Path, folder: Path, watcher: Progress) -> Facts:
        check_view_folder(folder, files_of(path), overwrite=overwrite)
        field, facts = views_of(path, watcher)
        own = 8 * field.views.itemsize if "new_views" in facts else None
        write_view_folder(field, folder, bits or own, watcher)
        return _facts(field) | facts

    return each_capture(one, source, output, "", progress)


def _facts(field: LightField) -> Facts:
    return {"views": list(field.grid), "shape": list(field.shape), "notes": list(field.notes)}
