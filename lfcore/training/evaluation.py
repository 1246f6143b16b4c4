"""The scoring of a TCD model beside its baselines, on simulated frames with known volumes."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.calibration.scope import Scope, as_scope
from lfcore.common import choices
from lfcore.common.devices import choose_device
from lfcore.common.errors import check_choice, check_count, prefix_errors
from lfcore.common.filters import resize_laterally
from lfcore.geometry.base import Geometry
from lfcore.geometry.selection import geometry_of
from lfcore.io.figures import check_figure_name
from lfcore.io.output_checks import check_output
from lfcore.operators.base import ForwardModel
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.smoothing import smooth_planes
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.model_files import load_model_for, shipped_model
from lfcore.reconstruction.weights import PixelWeights

from .data.microscopes import ScopeMicroscopes, unseen_scopes
from .data.samples import Sample
from .data.specimens import SpecimenGrid, plain_specimens
from .data.stacks import StackSpecimens
from .figure import Panel, panels_through_bright_spot, write_figure
from .metrics import edge_preservation, lpips_metric, psnr, ssim
from .recipe import check_bounds

# The view pixels across a frame.
_SIDE = 20
# This seed keeps the random numbers apart from those of training and fine-tuning.
_STREAM = 2
# The paper's baseline makes this many plain RLD iterations.
_PAPER_ITERATIONS = 8
# The search for RLD's best iterate ends once it is more than the first number of iterations past
# its best so far, or has passed the second.
_PATIENCE, _MAX_ITERATIONS = 8, 300
# The heading of each method, and the heading and decimals of each metric.
_LABELS = {"empty": "Empty", "rld_8": "RLD, 8 iterations", "best_rld": "Best RLD", "model": "Model"}
_METRICS = {"psnr": ("PSNR", 2), "ssim": ("SSIM", 3), "epi": ("EPI", 3), "lpips": ("LPIPS", 3)}

# A score for each method and metric.
Scores = dict[str, dict[str, float]]
# Yields specimens of one kind, or from one stack, without end.
_Specimens = Callable[[SpecimenGrid, np.random.Generator], Iterator[Tensor]]


@dataclass(frozen=True)
class Evaluation:
    """The scores of a model and of its baselines. The fields are the keys of `evaluate --json`.

    `scores[kind][method][metric]` is the mean over a kind's specimens, and `mean[method][metric]`
    the mean over the kinds.
    """

    model: str
    specimens_per_kind: int
    scores: dict[str, Scores]
    mean: Scores

    def table(self) -> str:
        """Return the scores as text, with a row for each kind and one for the mean."""
        metrics = [_METRICS[name] for name in self.mean["model"]]
        first = max(len(kind) for kind in (*self.scores, "mean"))
        lines = [
            " " * first + "".join(f"  {label:>{7 * len(metrics)}}" for label in _LABELS.values()),
            " " * first + ("  " + "".join(f"{name:>7}" for name, _ in metrics)) * len(_LABELS),
        ]
        for kind, methods in (*self.scores.items(), ("mean", self.mean)):
            cells = (
                "".join(f"{value:7.{_METRICS[name][1]}f}" for name, value in scores.items())
                for scores in methods.values()
            )
            lines.append("  ".join([kind.ljust(first), *cells]))
        return "\n".join(lines)


class Baselines:
    """The reconstructions that a model has to beat, for one of a geometry's forward models."""

    def __init__(self, geometry: Geometry, operator: ForwardModel) -> None:
        self._operator = operator
        self._smoothed = geometry.forward_model(operator.sampling.view_shape, smoothed=True)

    @torch.no_grad()
    def __call__(self, sample: Sample) -> dict[str, Tensor]:
        """Return each baseline's (1, z, y, x) volume on the truth's grid, by name.

        `empty` is all zeros, and `rld_8` is the paper's 8 plain Richardson-Lucy iterations.
        `best_rld` has the highest PSNR against the truth among `rld_8` and the iterates with
        momentum, with and without smoothed planes.
        """
        operator, truth = self._operator, sample.truth
        plain = RichardsonLucy(operator, sample.measurement, sample.weights, plain=True)
        rld_8 = resize_laterally(operator.to_zyx(plain.after(_PAPER_ITERATIONS)), truth.shape[2:])
        candidates = [
            rld_8,
            *(self._best_iterate(one, sample) for one in (operator, self._smoothed)),
        ]
        best = max(candidates, key=lambda volume: psnr(volume, truth))
        return {"empty": torch.zeros_like(truth), "rld_8": rld_8, "best_rld": best}

    def _best_iterate(self, operator: ForwardModel, sample: Sample) -> Tensor:
        weights = PixelWeights.of(operator, sample.weights.weight)
        best, best_db, best_at = sample.truth * 0, -torch.inf, 0
        for iteration, iterate in enumerate(RichardsonLucy(operator, sample.measurement, weights)):
            volume = operator.to_zyx(iterate)
            if operator is self._smoothed:
                volume = smooth_planes(volume, operator.sampling)
            volume = resize_laterally(volume, sample.truth.shape[2:])
            if (db := psnr(volume, sample.truth)) > best_db:
                best, best_db, best_at = volume, db, iteration
            if iteration > min(best_at + _PATIENCE, _MAX_ITERATIONS):
                break
        return best


def evaluate(
    model: str | Path | None = None,
    scope: Scope | str | Path | None = None,
    *,
    specimens: Sequence[str] = (),
    stacks: Sequence[str | Path] = (),
    photons: float = 2000,
    flaws: float = 0,
    each: int = 1,
    voxels_per_lenslet: int = choices.VOXELS_PER_LENSLET,
    seed: int = 0,
    lpips: bool = False,
    figure: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = False,
) -> Evaluation:
    """Score a model, by default the shipped one, beside an empty volume and Richardson-Lucy.

    `each` frames are simulated of every kind in `specimens` and of every file in `stacks`, by
    default of all kinds. They come through the `scope`, or else through each of three microscopes
    that no shipped model has seen. `photons` is the number in the brightest pixel, and `flaws` the
    strength of the microscope's errors, from 0 to 1. `figure` is a PNG in which to show one
    specimen of each kind.
    """
    check_bounds({"photons": photons, "flaws": flaws, "seed": seed})
    check_count("each", each, 1, 1000)
    check_count("voxels per lenslet", voxels_per_lenslet, 1, 16)
    if figure is not None:
        check_figure_name(Path(figure))
        check_output(Path(figure), [model, scope], overwrite=overwrite)
    path, own = Path(model or shipped_model()), None if scope is None else as_scope(scope)
    tcd = load_model_for(path, own).to(choose_device(device))
    scopes = [own] if own else unseen_scopes()
    sources = _specimens_by_kind(specimens, stacks)
    metrics: dict[str, Callable[[Tensor, Tensor], float]]
    metrics = {"psnr": psnr, "ssim": ssim, "epi": edge_preservation}
    if lpips:
        metrics["lpips"] = lpips_metric()

    results: dict[str, list[Scores]] = {kind: [] for kind in sources}
    panels: dict[str, list[Panel]] = {}
    trials = (
        trial
        for number, one_scope in enumerate(scopes)
        for trial in _trials(
            tcd, one_scope, sources, each, photons, flaws, voxels_per_lenslet, (seed, number)
        )
    )
    total = len(scopes) * len(sources) * each
    for kind, truth, volumes in tqdm(trials, total=total, unit="specimen", disable=not progress):
        scores = {
            method: {name: metric(volume, truth) for name, metric in metrics.items()}
            for method, volume in volumes.items()
        }
        results[kind].append(scores)
        if figure is not None and kind not in panels:
            panels[kind] = _panels(truth, volumes, scores)
    if figure is not None:
        title = f"{path.name} at {photons:g} photons: the XY and XZ planes through a bright spot"
        write_figure(Path(figure), title, panels)
    means = {kind: _mean(scores) for kind, scores in results.items()}
    return Evaluation(path.name, len(scopes) * each, means, _mean(list(means.values())))


def _specimens_by_kind(kinds: Sequence[str], paths: Sequence[str | Path]) -> dict[str, _Specimens]:
    """Return the specimens of each row of the table, by the row's name."""
    sources: dict[str, _Specimens] = {}
    for kind in _listed(kinds) or (() if paths else choices.SPECIMENS):
        check_choice("specimen", kind, choices.SPECIMENS)
        sources[kind] = partial(plain_specimens, kind)
    stacks = StackSpecimens(map(Path, _listed(paths)))
    for file in stacks.files:
        sources[str(file) if file.name in sources else file.name] = partial(stacks.pieces, file)
    return sources


def _listed(given: Sequence[str | Path] | Path) -> list[str]:
    return [str(given)] if isinstance(given, str | Path) else [str(part) for part in given]


def _trials(
    model: Tcd,
    scope: Scope,
    sources: dict[str, _Specimens],
    each: int,
    photons: float,
    flaws: float,
    voxels: int,
    seed: tuple[int, int],
) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
    """Yield each specimen's kind, its true volume, and the volume of each method by name."""
    geometry = geometry_of(scope, LiveTcd.operator_voxels(voxels), next(model.parameters()).device)
    rng = np.random.default_rng((_STREAM, *seed))
    microscope = ScopeMicroscopes(geometry, _SIDE, voxels)(flaws, rng)
    operator, grid = microscope.operator, microscope.grid
    baselines, solve = Baselines(geometry, operator), model.prepare(operator)
    for kind, specimens in sources.items():
        # A kind's specimens do not depend on which other kinds are asked for.
        rng = np.random.default_rng((_STREAM, *seed, zlib.crc32(kind.encode(errors="replace"))))
        for _ in range(each):
            with prefix_errors(kind):
                sample = microscope.observe(
                    grid.first_in_view(specimens(grid, rng)), photons, 0, rng
                )
            (solution,) = solve(sample.measurement, sample.weights)
            volume = resize_laterally(solution.volume, sample.truth.shape[2:])
            yield kind, sample.truth, baselines(sample) | {"model": volume}


def _panels(truth: Tensor, volumes: dict[str, Tensor], scores: Scores) -> list[Panel]:
    """Return the panels of the truth and of each volume but the empty one, with their PSNRs."""
    captions = {name: f"{_LABELS[name]}: {scores[name]['psnr']:.1f} dB" for name in volumes}
    shown = {f"Truth (empty: {scores['empty']['psnr']:.1f} dB)": truth}
    shown |= {captions[name]: volume for name, volume in volumes.items() if name != "empty"}
    return panels_through_bright_spot(truth, shown)


def _mean(results: list[Scores]) -> Scores:
    return {
        method: {name: float(np.mean([r[method][name] for r in results])) for name in metrics}
        for method, metrics in results[0].items()
    }
