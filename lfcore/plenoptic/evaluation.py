"""Scoring depth maps and new views against the truth.

Disparity is scored as in the 4D Light Field Benchmark. New views are scored as in Table III of the
DDASR paper: views are left out, made anew, and compared with those that were left out.
"""

import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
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
from .training.view_batches import PATCH_PX
from .views.btas import upsample_views
from .views.ddasr import Ddasr
from .views.models import (
    VIEW_CONFIGS,
    UpsamplingModel,
    interpolate_views,
    load_view_model,
    new_view_places,
)

# The benchmark leaves this border out of every score, and counts the errors above these limits.
_BORDER_PX = 15
_BADPIX_LIMITS_PX = 0.07, 0.03, 0.01
# The paper scores a grid of this side, and counts the memory of training on this batch.
_DENSE_SIDE, _PAPER_BATCH = 9, 8
# The presets whose memory the paper compares: a block at a time, and the whole grid at once.
_COMPARED_PRESETS = "ddasr-s", "gvn"
# A view without any error would make the mean PSNR infinite.
_MOST_DB = 100
_CPU = torch.device("cpu")

_COLUMN_TITLES = {
    "mse_x100": "MSE×100",
    **{f"badpix_{limit}": f"BadPix {limit}" for limit in _BADPIX_LIMITS_PX},
    "seconds": "Seconds",
    "psnr": "PSNR, dB",
    "ssim": "SSIM",
    "gb": "Tensors, GB",
}

# One or several light fields, or folders of them.
ScenePaths = str | Path | Sequence[str | Path]
# Each metric's value, by a key of _COLUMN_TITLES.
Metrics = dict[str, float]


@dataclass(frozen=True)
class DepthEvaluation:
    """A depth evaluation holds `scores[scene][method][metric]`. BadPix is in per cent."""

    scores: dict[str, dict[str, Metrics]]

    def table(self) -> str:
        """Return the scores as a text table, with a row for each scene and method."""
        return _format_table(self.scores)


@dataclass(frozen=True)
class UpsamplingEvaluation:
    """An upsampling evaluation holds three tables, each as `[scene][row][metric]`.

    `views` scores the new views. `depth` scores the disparity of the scenes that have a true one,
    in pixels per step of their full grid. `memory` is the most that tensors held at once.
    """

    views: dict[str, dict[str, Metrics]]
    depth: dict[str, dict[str, Metrics]]
    memory: dict[str, dict[str, Metrics]]

    def table(self) -> str:
        """Return the tables that have rows as text, one below the other."""
        return "\n\n".join(_format_table(part) for part in vars(self).values() if part)


def score_disparity(disparity: FloatMap | str | Path, truth: FloatMap | str | Path) -> Metrics:
    """Return the MSE×100 and the BadPix percentages of a disparity map, as an array or a file.

    BadPix(t) counts the pixels whose error is above t pixels. A border of 15 pixels is left out,
    and so are the pixels whose truth is NaN.
    """
    found, true = (
        read_map(Path(m)) if isinstance(m, str | Path) else m for m in (disparity, truth)
    )
    with prefix_errors(disparity if isinstance(disparity, str | Path) else "the disparity"):
        if found.shape != true.shape:
            raise InputError(f"has {size_text(found.shape)}, but the truth {size_text(true.shape)}")
        inner = (slice(_BORDER_PX, -_BORDER_PX),) * 2
        known = np.isfinite(true[inner])
        errors = np.abs(found[inner][known].astype(np.float64) - true[inner][known])
        if not errors.size:
            raise InputError(f"has no pixel of known truth inside the {_BORDER_PX} px border")
        if not np.isfinite(errors).all():
            raise InputError("holds NaN or infinite values, which cannot be scored")
    bad = {f"badpix_{limit}": 100 * float(np.mean(errors > limit)) for limit in _BADPIX_LIMITS_PX}
    return {"mse_x100": 100 * float(np.mean(errors**2)), **bad}


def evaluate_depth(
    scenes: ScenePaths,
    methods: Sequence[str] = ("learned",),
    truth: str | Path | None = None,
    **options: Unpack[CaptureOptions],
) -> DepthEvaluation:
    """Score each disparity method on light fields whose true disparity is known.

    That is stored with each scene, or for a single scene may be the file `truth`. In a folder of
    light fields, those without a true disparity are left out.
    """
    for method in methods:
        check_disparity_method(method, None)
    scores: dict[str, dict[str, Metrics]] = {}
    for name, field, true in _open_scenes(scenes, truth, options, required=True):
        assert true is not None
        scores[name] = {}
        for method in methods:
            start = time.perf_counter()
            disparity = depth(field, method, device=options.get("device")).disparity
            seconds = time.perf_counter() - start
            with prefix_errors(name):
                scores[name][method] = score_disparity(disparity, true) | {"seconds": seconds}
    return DepthEvaluation(scores)


def evaluate_upsampling(
    scenes: ScenePaths,
    methods: Sequence[str] = DISPARITY_METHODS,
    truth: str | Path | None = None,
    *,
    model: str | Path | None = None,
    progress: bool = False,
    **options: Unpack[CaptureOptions],
) -> UpsamplingEvaluation:
    """Leave views out of each scene, make them anew, and score them and the depth that they give.

    The input is every other view of a scene's central 9×9, or of as many as it has. `model` is a
    view model's file, by default the installed one. Depth is scored for each of the `methods` where
    a scene comes with its true disparity, or where `truth` gives it.
    """
    for method in methods:
        check_disparity_method(method, None)
    device = choose_device(options.get("device"))
    view_model, result = load_view_model(model, device), UpsamplingEvaluation({}, {}, {})
    found = _open_scenes(scenes, truth, options, required=False)
    for name, field, true in tqdm(found, unit=" scenes", leave=False, disable=not progress):
        with prefix_errors(name):
            full = _scorable_grid(without_dark_views(field), view_model, centred=true is not None)
            given = LightField(full.views[:: view_model.factor, :: view_model.factor])
            with PeakMemory() as peak:
                made = upsample_views(given, view_model).views
            result.views[name] = {
                "neighbours' mean": score_mean_of_neighbours(full.views, view_model.factor),
                "BTAS": score_views(made, full.views, view_model.factor),
            }
            result.memory[name] = {"BTAS, as run": {"gb": peak.gigabytes}}
            for preset in _COMPARED_PRESETS:
                whole = {"gb": network_gigabytes(preset, full.shape)}
                result.memory[name][f"{preset}, without tiles"] = whole
            if true is not None and methods and not (full.grid[0] // 2 % view_model.factor):
                result.depth[name] = _score_depth(given, full, true, methods, view_model)
    result.memory[f"training on {_PAPER_BATCH} patches"] = {
        preset: {"gb": network_gigabytes(preset, (PATCH_PX, PATCH_PX), _PAPER_BATCH)}
        for preset in _COMPARED_PRESETS
    }
    return result


def score_views(made: ViewArray, true: ViewArray, factor: int = 2) -> Metrics:
    """Return the mean PSNR, in dB, and the mean SSIM of the new views in a dense grid.

    The views whose row and column are both multiples of `factor` were the input, and do not count.
    """
    return _mean_view_scores(lambda place: _cropped_luma(made, [place]), true, factor)


def score_mean_of_neighbours(true: ViewArray, factor: int = 2) -> Metrics:
    """Return the PSNR and SSIM, as in `score_views`, of a baseline that needs no model.

    It interpolates each new view between its neighbours in the grid, without warping them.
    """
    given = true[::factor, ::factor]
    planes = torch.cat([_cropped_luma(given, [place]) for place in np.ndindex(given.shape[:2])])
    planes = torch.unflatten(planes, 0, (1, *given.shape[:2]))
    return _mean_view_scores(
        lambda place: interpolate_views(planes, factor, [place])[0], true, factor
    )


def network_gigabytes(preset: str, shape: tuple[int, int], batch: int | None = None) -> float:
    """Return the peak memory of a preset's DDASR in float32, on views of this (height, width).

    That is for inference on one block of views, or with `batch`, for a training step on that many
    blocks. Nothing is allocated.
    """
    with torch.device("meta"), torch.set_grad_enabled(bool(batch)):
        config = VIEW_CONFIGS[preset]
        network = Ddasr(config)
        with PeakMemory() as peak:
            made = network(torch.empty(batch or 1, config.inputs, config.inputs, 1, *shape), {})
            if batch:
                made.sum().backward()
    return float(peak.gigabytes)


class PeakMemory(TorchDispatchMode):
    """This context measures the peak memory, as `gigabytes`, of the tensors made inside it.

    It counts alike on every device, including torch's meta device, which allocates nothing.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.gigabytes: float = 0
        self._held: weakref.WeakKeyDictionary[torch.UntypedStorage, int] = (
            weakref.WeakKeyDictionary()
        )

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        for part in result if isinstance(result, tuple | list) else (result,):
            if isinstance(part, Tensor):
                self._held[part.untyped_storage()] = part.untyped_storage().nbytes()
        self.gigabytes = max(self.gigabytes, sum(self._held.values()) / 1e9)
        return result


def _format_table(scores: dict[str, dict[str, Metrics]]) -> str:
    """Lay out `scores[scene][row][metric]` as text, with a column for each metric."""
    rows = {f"{scene}, {m}": s for scene, some in scores.items() for m, s in some.items()}
    width, keys = max(map(len, rows)), list(next(iter(rows.values())))
    lines = [" " * width + "".join(f"{_COLUMN_TITLES[key]:>13}" for key in keys)]
    lines += [
        name.ljust(width) + "".join(f"{row[key]:13.3f}" for key in keys)
        for name, row in rows.items()
    ]
    return "\n".join(lines)


def _open_scenes(
    scenes: ScenePaths, truth: str | Path | None, options: CaptureOptions, *, required: bool
) -> Iterator[tuple[str, LightField, FloatMap | None]]:
    """Yield each light field's name, views and true disparity, after checking all the paths.

    If a truth is `required`, the light fields of a folder that have none are left out.
    """
    truths: dict[Path, FloatMap | None] = {}
    for given in map(Path, [scenes] if isinstance(scenes, str | Path) else scenes):
        if not given.exists():
            raise InputError(f"{given}: no such file or folder")
        maps = {
            p: read_map(Path(truth)) if truth else _stored_truth(p)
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


def _stored_truth(scene: Path) -> FloatMap | None:
    """Return the true disparity that is stored in or beside a light field, if there is one."""
    if scene.is_file():
        return read_true_disparity(scene)
    file = scene / "gt_disp_lowres.pfm"
    return read_map(file) if file.exists() else None


def _scorable_grid(field: LightField, model: UpsamplingModel, *, centred: bool) -> LightField:
    """Return the largest central square of views, up to 9×9, that the model can restore.

    The model's input will be every `model.factor`-th view of it. If `centred`, prefer a square
    whose centre view is among those, as scoring depth needs.
    """
    least = model.config.outputs
    sides = range(least, min(*field.grid, max(least, _DENSE_SIDE)) + 1, model.factor)
    if not sides or min(field.shape) <= 2 * _BORDER_PX:
        raise InputError(
            f"has {field.describe()}; scoring needs {least}×{least} views of over {2 * _BORDER_PX} "
            "pixels each way"
        )
    return field.central(max(sides, key=lambda n: (centred and not n // 2 % model.factor, n)))


def _score_depth(
    given: LightField,
    full: LightField,
    true: FloatMap,
    methods: Sequence[str],
    model: UpsamplingModel,
) -> dict[str, Metrics]:
    """Score each method's disparity against `true`, by the name of its row in the table.

    The rows are for the sparse `given` views, for those with new views
    (both trusted in full and as a revision), and for the `full` grid of true views.
    """
    rows: dict[str, Metrics] = {}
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


def _mean_view_scores(
    made: Callable[[tuple[int, int]], Tensor], true: ViewArray, factor: int
) -> Metrics:
    """Average the scores of the new views. `made` gives a view's luma by its (row, column)."""
    rows = []
    for place in new_view_places((true.shape[0], true.shape[1]), factor):
        pair = made(place), _cropped_luma(true, [place])
        rows.append((min(_MOST_DB, psnr(*pair, peak=1)), ssim(*pair, peak=1)))
    return dict(zip(("psnr", "ssim"), np.mean(rows, 0).tolist(), strict=True))


def _cropped_luma(views: ViewArray, places: Sequence[tuple[int, ...]]) -> Tensor:
    """Return the (N, height, width) luma of some views, without the border.

    It is the Y of YCbCr, which runs from 16/255 to 235/255, as in the literature.
    """
    inner = views[:, :, _BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
    return (16 + 219 * luma(views_at(inner, places, _CPU))) / 255
