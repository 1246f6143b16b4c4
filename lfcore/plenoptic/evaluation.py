"""Scoring disparity against the truth, as the 4D Light Field Benchmark does."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, prefix_errors
from lfcore.common.progress import Progress
from lfcore.io.images import size_text
from lfcore.training.metrics import psnr, ssim

from .captures import CaptureOptions, decode, depth
from .choices import DISPARITY_METHODS
from .depth.estimation import check_disparity_method, estimate_disparity, revise_with_new_views
from .io.arrays import read_true_disparity
from .io.images import read_map
from .light_field import FloatMap, LightField, ViewArray, without_dark_views
from .opening import list_captures
from .pixels import luma, views_at
from .training.peak_memory import PeakMemory
from .training.view_batches import PATCH_PX
from .views.btas import upsample_views
from .views.ddasr import Ddasr
from .views.models import (
    VIEW_CONFIGS,
    ViewModel,
    interpolate_views,
    load_view_model,
    new_view_places,
)

BORDER_PX = 15
COLUMNS = {
    "mse_x100": "MSE×100",
    "badpix_0.07": "BadPix 0.07",
    "badpix_0.03": "BadPix 0.03",
    "badpix_0.01": "BadPix 0.01",
    "seconds": "Seconds",
}

Scenes = str | Path | Sequence[str | Path]
Scores = dict[str, float]


@dataclass(frozen=True)
class DepthEvaluation:
    """`scores[scene][method][metric]`. BadPix is in per cent."""

    scores: dict[str, dict[str, Scores]]

    def table(self) -> str:
        return table_of(self.scores, COLUMNS)


def table_of(scores: dict[str, dict[str, Scores]], columns: dict[str, str]) -> str:
    """`columns` holds the titles of the scores."""
    rows = {f"{scene}, {m}": s for scene, some in scores.items() for m, s in some.items()}
    width, keys = max(map(len, rows)), list(next(iter(rows.values())))
    lines = [" " * width + "".join(f"{columns[key]:>13}" for key in keys)]
    lines += [
        name.ljust(width) + "".join(f"{row[key]:13.3f}" for key in keys)
        for name, row in rows.items()
    ]
    return "\n".join(lines)


def score_disparity(disparity: FloatMap | str | Path, truth: FloatMap | str | Path) -> Scores:
    """Without a border of 15 pixels, and without the pixels whose truth is NaN."""
    found, true = (
        read_map(Path(m)) if isinstance(m, str | Path) else m for m in (disparity, truth)
    )
    with prefix_errors(disparity if isinstance(disparity, str | Path) else "the disparity"):
        if found.shape != true.shape:
            raise InputError(f"has {size_text(found.shape)}, but the truth {size_text(true.shape)}")
        inner = (slice(BORDER_PX, -BORDER_PX),) * 2
        known = np.isfinite(true[inner])
        errors = np.abs(found[inner][known].astype(np.float64) - true[inner][known])
        if not errors.size:
            raise InputError(f"has no pixel of known truth inside the {BORDER_PX} px border")
        if not np.isfinite(errors).all():
            raise InputError("holds NaN or infinite values, which cannot be scored")
    bad = {f"badpix_{limit}": 100 * float(np.mean(errors > limit)) for limit in (0.07, 0.03, 0.01)}
    return {"mse_x100": 100 * float(np.mean(errors**2)), **bad}


def evaluate_depth(
    scenes: Scenes,
    methods: Sequence[str] = ("learned",),
    truth: str | Path | None = None,
    **options: Unpack[CaptureOptions],
) -> DepthEvaluation:
    """Score each method on light fields that come with their truth, or on one with `truth`.

    Of a folder of light fields, those that have a truth count.
    """
    for method in methods:
        check_disparity_method(method, None)
    scores: dict[str, dict[str, Scores]] = {}
    for name, field, true in scenes_with_truth(scenes, truth, options, required=True):
        assert true is not None
        scores[name] = {}
        for method in methods:
            start = time.perf_counter()
            disparity = depth(field, method, device=options.get("device")).disparity
            seconds = time.perf_counter() - start
            with prefix_errors(name):
                scores[name][method] = score_disparity(disparity, true) | {"seconds": seconds}
    return DepthEvaluation(scores)


def scenes_with_truth(
    scenes: Scenes, truth: str | Path | None, options: CaptureOptions, *, required: bool
) -> Iterator[tuple[str, LightField, FloatMap | None]]:
    """Each one's name, views and true disparity. All paths are checked before the first."""
    truths: dict[Path, FloatMap | None] = {}
    for given in map(Path, [scenes] if isinstance(scenes, str | Path) else scenes):
        if not given.exists():
            raise InputError(f"{given}: no such file or folder")
        maps = {
            p: read_map(Path(truth)) if truth else _truth(p)
            for p in list_captures(given) or [given]
        }
        if not (found := {p: true for p, true in maps.items() if true is not None or not required}):
            raise InputError(f"{given}: has no gt_disp_lowres.pfm; give its true disparity too")
        truths |= found
    if truth and len(truths) > 1:
        raise InputError(f"{truth}: can be the truth of only one light field")
    names: set[str] = set()
    for path, true in truths.items():
        field, name = decode(path, **options), path.resolve().name
        if true is not None and field.shape != true.shape:
            raise InputError(
                f"{path}: its views have {size_text(field.shape)}, but the truth "
                f"{size_text(true.shape)}"
            )
        yield str(path) if name in names else name, field, true
        names.add(name)


def _truth(scene: Path) -> FloatMap | None:
    if scene.is_file():
        return read_true_disparity(scene)
    file = scene / "gt_disp_lowres.pfm"
    return read_map(file) if file.exists() else None


# JOINED:
# Table III of the DDASR paper: views are left out, made anew, and scored, as is the depth.


_DENSE_SIDE, _PAPER_BATCH = 9, 8
_MOST_DB = 100
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class UpsamplingEvaluation:
    """Each is `[scene][row][metric]`. Only scenes with a true disparity have a `depth`, and it is
    in pixels per step of their full grid. `memory` counts tensors only."""

    views: dict[str, dict[str, Scores]]
    depth: dict[str, dict[str, Scores]]
    memory: dict[str, dict[str, Scores]]

    def table(self) -> str:
        titles = COLUMNS | {"psnr": "PSNR, dB", "ssim": "SSIM", "gb": "Tensors, GB"}
        return "\n\n".join(table_of(part, titles) for part in vars(self).values() if part)


def evaluate_upsampling(
    scenes: Scenes,
    methods: Sequence[str] = DISPARITY_METHODS,
    truth: str | Path | None = None,
    *,
    model: str | Path | None = None,
    progress: bool = False,
    **options: Unpack[CaptureOptions],
) -> UpsamplingEvaluation:
    """The input is every other view of a scene's central 9×9, or of as many as it has."""
    for method in methods:
        check_disparity_method(method, None)
    device = choose_device(options.get("device"))
    maker, result = load_view_model(model, device), UpsamplingEvaluation({}, {}, {})
    found = scenes_with_truth(scenes, truth, options, required=False)
    for name, field, true in tqdm(found, unit=" scenes", leave=False, disable=not progress):
        with prefix_errors(name):
            full = _scorable(without_dark_views(field), maker, centred=true is not None)
            given = LightField(full.views[:: maker.factor, :: maker.factor])
            with PeakMemory() as peak:
                made = upsample_views(given, maker).views
            result.views[name] = {
                "neighbours' mean": score_mean_of_neighbours(full.views, maker.factor),
                "BTAS": score_views(made, full.views, maker.factor),
            }
            result.memory[name] = {"BTAS, as run": {"gb": peak.gigabytes}}
            for preset in ("ddasr-s", "gvn"):
                whole = {"gb": network_gigabytes(preset, full.shape)}
                result.memory[name][f"{preset}, without tiles"] = whole
            if true is not None and methods and not (full.grid[0] // 2 % maker.factor):
                result.depth[name] = _score_depth(given, full, true, methods, maker)
    result.memory[f"training on {_PAPER_BATCH} patches"] = {
        preset: {"gb": network_gigabytes(preset, (PATCH_PX, PATCH_PX), _PAPER_BATCH)}
        for preset in ("ddasr-s", "gvn")
    }
    return result


def score_views(made: ViewArray, true: ViewArray, factor: int = 2) -> Scores:
    """The mean PSNR and SSIM of the new views."""
    return _scores(lambda place: _brightness(made, [place]), true, factor)


def score_mean_of_neighbours(true: ViewArray, factor: int = 2) -> Scores:
    given = true[::factor, ::factor]
    planes = torch.cat([_brightness(given, [place]) for place in np.ndindex(given.shape[:2])])
    planes = torch.unflatten(planes, 0, (1, *given.shape[:2]))
    return _scores(lambda place: interpolate_views(planes, factor, [place])[0], true, factor)


def network_gigabytes(preset: str, shape: tuple[int, int], batch: int | None = None) -> float:
    """At the paper's width, in 32 bits: for one block, or for training on a `batch` of them."""
    with torch.device("meta"), torch.set_grad_enabled(bool(batch)):
        config = VIEW_CONFIGS[preset]
        network = Ddasr(config)
        with PeakMemory() as peak:
            made = network(torch.empty(batch or 1, config.inputs, config.inputs, 1, *shape), {})
            if batch:
                made.sum().backward()
    return float(peak.gigabytes)


def _scorable(field: LightField, model: ViewModel, *, centred: bool) -> LightField:
    """The largest square that the model restores. For depth, its centre should be an input."""
    least = model.config.outputs
    sides = range(least, min(*field.grid, max(least, _DENSE_SIDE)) + 1, model.factor)
    if not sides or min(field.shape) <= 2 * BORDER_PX:
        raise InputError(
            f"has {field.describe()}; scoring needs {least}×{least} views of over {2 * BORDER_PX} "
            "pixels each way"
        )
    return field.central(max(sides, key=lambda n: (centred and not n // 2 % model.factor, n)))


def _score_depth(
    given: LightField, full: LightField, true: FloatMap, methods: Sequence[str], model: ViewModel
) -> dict[str, Scores]:
    rows: dict[str, Scores] = {}
    device = model.device
    for method in methods:
        first = estimate_disparity(given, method, None, device, Progress())
        found = revise_with_new_views(first, given, method, model, Progress())
        assert found.upsampling is not None
        maps = {
            "input": first.disparity,
            "BTAS at face value": found.upsampling.at_face_value,
            "BTAS": found.disparity,
        }
        maps = {name: values / np.float32(model.factor) for name, values in maps.items()}
        maps["true views"] = estimate_disparity(full, method, None, device, Progress()).disparity
        rows |= {f"{method}, {name}": score_disparity(one, true) for name, one in maps.items()}
    return rows


def _scores(made: Callable[[tuple[int, int]], Tensor], true: ViewArray, factor: int) -> Scores:
    rows = []
    for place in new_view_places((true.shape[0], true.shape[1]), factor):
        pair = made(place), _brightness(true, [place])
        rows.append((min(_MOST_DB, psnr(*pair, peak=1)), ssim(*pair, peak=1)))
    return dict(zip(("psnr", "ssim"), np.mean(rows, 0).tolist(), strict=True))


def _brightness(views: ViewArray, places: Sequence[tuple[int, ...]]) -> Tensor:
    """The Y of YCbCr, from 16 to 235 of 255 as in the literature, and without the border."""
    inner = views[:, :, BORDER_PX:-BORDER_PX, BORDER_PX:-BORDER_PX]
    return (16 + 219 * luma(views_at(inner, places, _CPU))) / 255
