"""Light-field captures to folders of views and to depth maps, one or a folder of them."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from tqdm import tqdm

from lfcore.common.errors import InputError, check_choice, prefix_errors
from lfcore.common.progress import Progress
from lfcore.io.atomic import write_all
from lfcore.io.output_checks import check_output, check_path_length

from .captures import CaptureOpener, CaptureOptions, DepthEstimator
from .choices import DEPTH_FORMATS
from .depth.depth_map import DEPTH_SUFFIXES, NO_GEOMETRY, check_depth_name
from .io.view_folders import check_view_folder, write_view_folder
from .light_field import LightField, Span, without_dark_views
from .opening import input_files, list_captures
from .view_order import restore_stored_order
from .views.btas import with_new_views
from .views.models import load_view_model, new_view_places

# JOINED: Doing one job to a capture, or to each in a folder of them.


CaptureSummary = dict[str, Any]

_bar = partial(
    tqdm, total=1, miniters=0, leave=False, bar_format="{desc}{postfix} {percentage:3.0f}%|{bar}|"
)


@dataclass(frozen=True)
class CaptureReport:
    """`captures` has the facts of each that was written, and `failed` each other's `input` and
    `error`."""

    captures: list[CaptureSummary]
    failed: list[dict[str, str]]
    seconds: float


def each_capture(
    work: Callable[[Path, Path, Progress], CaptureSummary],
    source: Path,
    output: Path,
    suffix: str,
    progress: bool,
) -> CaptureReport:
    """One bad capture among several does not stop the others."""
    start, paths = time.perf_counter(), list_captures(source)
    if paths and output.is_file():
        raise InputError(f"{output}: is a file; give the name of a folder to write")
    stems = {path: path.name if path.is_dir() else path.stem for path in paths}
    uses = Counter(stem.casefold() for stem in stems.values())
    jobs = {
        path: output
        / f"{stem if uses[stem.casefold()] == 1 else path.name.replace('.', '_')}{suffix}"
        for path, stem in stems.items()
    }
    done, failed = [], []
    for path, target in (jobs or {source: output}).items():
        with _bar(desc=path.name, disable=not progress) as bar:
            try:
                facts = work(path, target, _BarProgress(bar))
            except InputError as error:
                if not jobs:
                    raise
                failed.append({"input": str(path), "error": str(error)})
            else:
                done.append({"input": str(path), "output": str(target), **facts})
    return CaptureReport(done, failed, time.perf_counter() - start)


class _BarProgress(Progress):
    def __init__(self, bar: "tqdm[Any]") -> None:
        super().__init__()
        self._bar = bar

    def report(self, share: float | None = None, text: str = "") -> None:
        super().report(share, text)
        self._bar.set_postfix_str(self.text, refresh=False)
        self._bar.update((share or 0) - self._bar.n)


def decode_to_folder(
    source: str | Path,
    output: str | Path,
    *,
    bits: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Unpack[CaptureOptions],
) -> CaptureReport:
    """Write input_CamNNN.png. Each of a folder's captures gets a folder of its own name.

    Without `bits`, views have 8, or 16 where they are too dark for 8.
    """
    opener = CaptureOpener(options)

    def views_of(path: Path, watcher: Progress) -> tuple[LightField, CaptureSummary]:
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
    **options: Unpack[CaptureOptions],
) -> CaptureReport:
    """The same, with new views between the others. Without `bits`, views keep their own, and
    without an `order`, their places."""
    opener = CaptureOpener(options)
    maker = load_view_model(model, opener.device)

    def views_of(path: Path, watcher: Progress) -> tuple[LightField, CaptureSummary]:
        field = opener.open(path, watcher)
        start = time.perf_counter()
        with prefix_errors(path):
            dense = restore_stored_order(with_new_views(without_dark_views(field), maker, watcher))
        columns = dense.grid[1]
        return dense, {
            "new_views": [r * columns + c for r, c in new_view_places(dense.grid, maker.factor)],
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
    **options: Unpack[CaptureOptions],
) -> CaptureReport:
    """Write disparity, or with `metric` depth, and with `confidence` NAME_confidence beside it.

    For a folder of captures, `output` is a folder, and `format` gives the files' ending.
    """
    opener = CaptureOpener(options)
    finder = DepthEstimator(method, span, upsample, model, opener.device)
    check_choice("format", format or "pfm", DEPTH_FORMATS)
    source, output = Path(source), Path(output)
    check_path_length(output)
    if not (captures := list_captures(source)):
        check_depth_name(output)
        if format and not output.suffix.lower().startswith(f".{format}"):
            raise InputError(f"{output}: the name must end in .{format}, the format asked for")
    elif output.suffix.lower() in DEPTH_SUFFIXES and not output.is_dir():
        raise InputError(f"{source}: is a folder of captures, so the output must be a folder")

    def one(path: Path, file: Path, watcher: Progress) -> CaptureSummary:
        files = {"depth" if metric else "disparity": file}
        if confidence:
            suffix = ".pfm" if file.suffix.lower() == ".ply" else file.suffix
            files["confidence"] = file.with_name(f"{file.stem}_confidence{suffix}")
        inputs = [*input_files(path), *captures, model and Path(model)]
        for name in files.values():
            check_output(name, inputs, overwrite=overwrite)
        field = opener.open(path, watcher)
        with prefix_errors(path):
            field = without_dark_views(field)
        if metric and field.geometry is None:
            raise InputError(f"{path}: {NO_GEOMETRY}")
        start = time.perf_counter()
        with prefix_errors(path):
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
    views_of: Callable[[Path, Progress], tuple[LightField, CaptureSummary]],
    source: Path,
    output: Path,
    bits: int | None,
    overwrite: bool,
    progress: bool,
) -> CaptureReport:
    if bits is not None:
        check_choice("bit depth", str(bits), ("8", "16"))
    check_path_length(output)

    def one(path: Path, folder: Path, watcher: Progress) -> CaptureSummary:
        check_view_folder(folder, input_files(path), overwrite=overwrite)
        field, facts = views_of(path, watcher)
        own = 8 * field.views.itemsize if "new_views" in facts else None
        write_view_folder(field, folder, bits or own, watcher)
        return _facts(field) | facts

    return each_capture(one, source, output, "", progress)


def _facts(field: LightField) -> CaptureSummary:
    return {"views": list(field.grid), "shape": list(field.shape), "notes": list(field.notes)}
