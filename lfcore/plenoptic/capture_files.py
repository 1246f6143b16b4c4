"""The work of `decode`, `upsample` and `depth`: write files for a capture or a folder of them."""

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

# What `--json` prints of one capture; docs/lytro.md lists the keys.
CaptureSummary = dict[str, Any]

_progress_bar = partial(
    tqdm, total=1, miniters=0, leave=False, bar_format="{desc}{postfix} {percentage:3.0f}%|{bar}|"
)


@dataclass(frozen=True)
class CaptureReport:
    """A report lists what a command wrote.

    `captures` has a summary of each capture that was written, and `failed` has the `input` and the
    `error` of each that was not.
    """

    captures: list[CaptureSummary]
    failed: list[dict[str, str]]
    seconds: float


def decode_to_folder(
    source: str | Path,
    output: str | Path,
    *,
    bits: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Unpack[CaptureOptions],
) -> CaptureReport:
    """Write the views of a capture to the folder `output`, as input_CamNNN.png in row order.

    If `source` is a folder of captures, each gets a subfolder of its own name. By default the views
    have 8 `bits`, or 16 where they are too dark for 8.
    """
    opener = CaptureOpener(options)

    def make_views(path: Path, watcher: Progress) -> tuple[LightField, CaptureSummary]:
        return opener.open(path, watcher), {}

    return _write_view_folders(
        make_views,
        Path(source),
        Path(output),
        bits=bits,
        keep_bits=False,
        overwrite=overwrite,
        progress=progress,
    )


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
    """Write the views of a capture, with new views between them, as `decode_to_folder` does.

    By default the views keep their bit depth. Unless an `order` is given, they also keep the order
    in which the input stores them.
    """
    opener = CaptureOpener(options)
    view_model = load_view_model(model, opener.device)

    def make_views(path: Path, watcher: Progress) -> tuple[LightField, CaptureSummary]:
        field = opener.open(path, watcher)
        start = time.perf_counter()
        with prefix_errors(path):
            dense = restore_stored_order(
                with_new_views(without_dark_views(field), view_model, watcher)
            )
        columns = dense.grid[1]
        return dense, {
            "new_views": [
                r * columns + c for r, c in new_view_places(dense.grid, view_model.factor)
            ],
            "upsampling_seconds": time.perf_counter() - start,
        }

    return _write_view_folders(
        make_views,
        Path(source),
        Path(output),
        bits=bits,
        keep_bits=True,
        overwrite=overwrite,
        progress=progress,
    )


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
    """Write a capture's disparity, or with `metric` its depth, to a .pfm, .tif, .png or .ply file.

    `confidence` writes NAME_confidence beside it. For a folder of captures, `output` is a folder,
    and `format` gives the files' ending. `captures.depth` explains the other arguments.
    """
    opener = CaptureOpener(options)
    estimator = DepthEstimator(method, span, upsample, model, opener.device)
    check_choice("format", format or "pfm", DEPTH_FORMATS)
    source, output = Path(source), Path(output)
    check_path_length(output)
    if not (captures := list_captures(source)):
        check_depth_name(output)
        if format and not output.suffix.lower().startswith(f".{format}"):
            raise InputError(f"{output}: the name must end in .{format}, the format asked for")
    elif output.suffix.lower() in DEPTH_SUFFIXES and not output.is_dir():
        raise InputError(f"{source}: is a folder of captures, so the output must be a folder")

    def write(path: Path, file: Path, watcher: Progress) -> CaptureSummary:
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
                raise InputError(NO_GEOMETRY)
            start = time.perf_counter()
            result = estimator.estimate(field, watcher)
        seconds = time.perf_counter() - start
        write_all(*(partial(result.save, files[kind], kind, overwrite=True) for kind in files))
        return _summary(field) | {
            "method": method,
            "searched_px": list(result.span),
            "disparity_px": list(result.levels()),
            "mean_confidence": float(result.confidence.mean()),
            "depth_unit": field.geometry and field.geometry.unit,
            "upsampled_to": result.upsampling and list(result.upsampling.grid),
            "changed_by_new_views": result.changed,
            "disparity_seconds": seconds,
        }

    return _for_each_capture(write, source, output, f".{format or 'pfm'}", progress)


def _write_view_folders(
    make_views: Callable[[Path, Progress], tuple[LightField, CaptureSummary]],
    source: Path,
    output: Path,
    *,
    bits: int | None,
    keep_bits: bool,
    overwrite: bool,
    progress: bool,
) -> CaptureReport:
    """Write the light field that `make_views` gives for each capture, as a folder of views.

    With `keep_bits`, the bit depth is by default the light field's own.
    """
    if bits is not None:
        check_choice("bit depth", str(bits), ("8", "16"))
    check_path_length(output)

    def write(path: Path, folder: Path, watcher: Progress) -> CaptureSummary:
        check_view_folder(folder, input_files(path), overwrite=overwrite)
        field, summary = make_views(path, watcher)
        write_view_folder(field, folder, bits or (field.bits if keep_bits else None), watcher)
        return _summary(field) | summary

    return _for_each_capture(write, source, output, "", progress)


def _for_each_capture(
    write: Callable[[Path, Path, Progress], CaptureSummary],
    source: Path,
    output: Path,
    suffix: str,
    progress: bool,
) -> CaptureReport:
    """Call `write(input, output, progress)` for one capture, or for each in a folder of them.

    In a folder, a bad capture is recorded and does not stop the others.
    """
    start, paths = time.perf_counter(), list_captures(source)
    if paths and output.is_file():
        raise InputError(f"{output}: is a file; give the name of a folder to write")
    targets = {path: output / f"{name}{suffix}" for path, name in _output_names(paths).items()}
    done, failed = [], []
    for path, target in (targets or {source: output}).items():
        with _progress_bar(desc=path.name, disable=not progress) as bar:
            try:
                summary = write(path, target, _BarProgress(bar))
            except InputError as error:
                if not paths:
                    raise
                failed.append({"input": str(path), "error": str(error)})
            else:
                done.append({"input": str(path), "output": str(target), **summary})
    return CaptureReport(done, failed, time.perf_counter() - start)


def _output_names(paths: list[Path]) -> dict[Path, str]:
    """Name each capture's output by its stem, or by its whole name where stems would clash."""
    stems = {path: path.name if path.is_dir() else path.stem for path in paths}
    uses = Counter(stem.casefold() for stem in stems.values())
    return {
        path: stem if uses[stem.casefold()] == 1 else path.name.replace(".", "_")
        for path, stem in stems.items()
    }


def _summary(field: LightField) -> CaptureSummary:
    return {"views": list(field.grid), "shape": list(field.shape), "notes": list(field.notes)}


class _BarProgress(Progress):
    """A bar progress is a `Progress` that also moves a tqdm bar in the terminal."""

    def __init__(self, bar: "tqdm[Any]") -> None:
        super().__init__()
        self._bar = bar

    def report(self, share: float | None = None, text: str = "") -> None:
        super().report(share, text)
        self._bar.set_postfix_str(self.text, refresh=False)
        self._bar.update((share or 0) - self._bar.n)
