"""Light-field captures to views and to depth, one or a folder of them."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
import torch
from tqdm import tqdm

from ..devices import choose_device
from ..errors import InputError, check_choice, concerning
from ..io.atomic import check_output
from ..io.lytro import Processed
from ..plenoptic.arrays import as_views
from ..plenoptic.choices import DEPTH_FORMATS
from ..plenoptic.depth_map import DEPTH_SUFFIXES, NO_GEOMETRY, DepthMap, check_depth_name
from ..plenoptic.disparity import check_method, estimate_disparity
from ..plenoptic.layouts import without_dark_views
from ..plenoptic.learned import Span
from ..plenoptic.light_field import LightField, Views
from ..plenoptic.opening import Reading, captures_in, files_of, open_path, prepared
from ..plenoptic.view_folders import check_view_folder, write_view_folder
from ..progress import Progress

Source = str | Path | LightField | Views
Facts = dict[str, Any]

_bar = partial(
    tqdm, total=1, miniters=0, leave=False, bar_format="{desc}{postfix} {percentage:3.0f}%|{bar}|"
)


class Options(TypedDict, total=False):
    """How to read a capture, and where to work."""

    calibration: str | Path | None
    views: int | None
    order: str | None
    interleaved: int | None
    device: str | torch.device | None


@dataclass(frozen=True)
class Report:
    """`captures` has the facts of each that was written, and `failed` each other's `input` and
    `error`."""

    captures: list[Facts]
    failed: list[dict[str, str]]
    seconds: float


def decode(source: Source, **options: Unpack[Options]) -> LightField:
    """The views of a capture, an ESLF image, a folder of views, or an array or its file."""
    return _open(source, options, Progress())


def depth(
    source: Source, method: str = "learned", span: Span | None = None, **options: Unpack[Options]
) -> DepthMap:
    """The centre view's disparity. Without a `span` to search, it finds its own."""
    return _depth(_open(source, options, Progress()), method, span, options, Progress())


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
    if bits is not None:
        check_choice("bit depth", str(bits), ("8", "16"))

    def one(path: Path, folder: Path, watcher: Progress) -> Facts:
        check_view_folder(folder, files_of(path), overwrite=overwrite)
        field = _open(path, options, watcher)
        write_view_folder(field, folder, bits, watcher)
        return _facts(field)

    return _each(one, Path(source), Path(output), "", options, progress)


def depth_to_file(
    source: str | Path,
    output: str | Path,
    method: str = "learned",
    span: Span | None = None,
    *,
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
    check_method(method, span)
    check_choice("format", format or "pfm", DEPTH_FORMATS)
    source, output = Path(source), Path(output)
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
        inputs = files_of(path) + captures
        for name in files.values():
            check_output(name, inputs, overwrite=overwrite)
        field = without_dark_views(_open(path, options, watcher))
        if metric and field.geometry is None:
            raise InputError(f"{path}: {NO_GEOMETRY}")
        start = time.perf_counter()
        result = _depth(field, method, span, options, watcher)
        seconds = time.perf_counter() - start
        for quantity, name in files.items():
            result.save(name, quantity, overwrite=True)
        return _facts(field) | {
            "method": method,
            "searched_px": list(result.span),
            "disparity_px": list(result.levels()),
            "mean_confidence": float(result.confidence.mean()),
            "depth_unit": field.geometry and field.geometry.unit,
            "disparity_seconds": seconds,
        }

    return _each(one, source, output, f".{format or 'pfm'}", options, progress)


def _open(source: Source, options: Options, progress: Progress) -> LightField:
    reading, device = _reading(options), choose_device(options.get("device"))
    if isinstance(source, LightField):
        if reading.order is None:
            return source.central(reading.views) if reading.views else source
        return prepared(source, reading, device, conventional=True)
    if not isinstance(source, str | Path):
        with concerning("the array"):
            field = LightField(as_views(np.asarray(source)))
            return prepared(field, reading, device, conventional=True)
    found = open_path(Path(source), reading, device, progress)
    if isinstance(found, Processed):
        raise InputError(f"{source}: {found.describe()}, which the window shows")
    return found


def _depth(
    field: LightField, method: str, span: Span | None, options: Options, progress: Progress
) -> DepthMap:
    device = choose_device(options.get("device"))
    return estimate_disparity(without_dark_views(field), method, span, device, progress)


def _reading(options: Options) -> Reading:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"unknown option {min(unknown)!r}")
    calibration = Path(given) if (given := options.get("calibration")) else None
    return Reading(
        calibration, options.get("views"), options.get("order"), options.get("interleaved")
    )


def _each(
    work: Callable[[Path, Path, Progress], Facts],
    source: Path,
    output: Path,
    suffix: str,
    options: Options,
    progress: bool,
) -> Report:
    """One bad capture among several does not stop the others."""
    _reading(options)
    start, paths = time.perf_counter(), captures_in(source)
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
    return Report(done, failed, time.perf_counter() - start)


def _facts(field: LightField) -> Facts:
    return {"views": list(field.grid), "shape": list(field.shape), "notes": list(field.notes)}


class _BarProgress(Progress):
    def __init__(self, bar: "tqdm[Any]") -> None:
        super().__init__()
        self._bar = bar

    def report(self, share: float | None = None, text: str = "") -> None:
        super().report(share, text)
        self._bar.set_postfix_str(self.text, refresh=False)
        self._bar.update((share or 0) - self._bar.n)
