"""A model's volumes beside those of its baselines."""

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
from lfcore.io.output_checks import check_output
from lfcore.operators.lenslet.kernel import Kernel, smooth_native_planes, smoothed_kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.optics.parameters import Optics
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.model_files import load_model_for, shipped_model
from lfcore.reconstruction.weights import PixelWeights
from lfcore.simulation.specimens import draw_specimen

from .data.microscopes import SimulatedMicroscope
from .data.samples import Sample, in_view, observe, rig_canvas
from .data.stacks import StackSpecimens
from .figure import Panel, check_figure_name, panels_through_bright_spot, write_figure
from .metrics import edge_preservation, lpips_metric, psnr, ssim
from .recipe import check_bounds

_MOST_ITERATIONS = 300


class Baselines:
    """What a model has to beat on one microscope."""

    def __init__(self, projector: SymmetricOperator, kernel: Kernel) -> None:
        self._projector = projector
        self._smoothed = SymmetricOperator(
            smoothed_kernel(kernel),
            projector.lenslets,
            kept=projector.kept,
            device=projector.device,
        )

    @torch.no_grad()
    def __call__(self, sample: Sample) -> dict[str, Tensor]:
        """Volumes on the truth's grid.

        `rld_8` is the paper's baseline, 8 plain iterations. `best_rld` is told the truth: it is
        the iterate closest to it, with momentum, with or without the native planes' smoothing.
        """
        projector, truth = self._projector, sample.truth
        plain = RichardsonLucy(projector, sample.frame, sample.coverage, plain=True).after(8)
        eight = resize_laterally(projector.to_zyx(plain), truth.shape[2:])
        bests = [eight, self._best(projector, sample), self._best(self._smoothed, sample)]
        best = max(bests, key=lambda volume: psnr(volume, truth))
        return {"empty": torch.zeros_like(truth), "rld_8": eight, "best_rld": best}

    def _best(self, projector: SymmetricOperator, sample: Sample) -> Tensor:
        coverage = PixelWeights.of(projector, sample.coverage.weight)
        best, best_db, best_at = sample.truth * 0, -torch.inf, 0
        for iteration, cells in enumerate(RichardsonLucy(projector, sample.frame, coverage)):
            volume = projector.to_zyx(cells)
            if projector is self._smoothed:
                smooth_native_planes(volume, projector.optics, projector.voxels)
            volume = resize_laterally(volume, sample.truth.shape[2:])
            if (db := psnr(volume, sample.truth)) > best_db:
                best, best_db, best_at = volume, db, iteration
            if iteration > min(best_at + 8, _MOST_ITERATIONS):
                break
        return best


# JOINED: Scoring a model beside its baselines, on specimens whose volumes are known.


# Training never draws these objectives.
UNSEEN_OPTICS = (
    Optics(32, 0.7, 1.33, 520, 125, 2800, 125 / 11, -30, 30, 1.5),
    Optics(50, 1.15, 1.35, 590, 110, 2400, 110 / 15, -9, 9, 0.6),
    Optics(14, 0.42, 1.33, 510, 130, 2000, 10, -120, 120, 8),
)
_LENSLETS = 20, 20
# Keeps these random numbers apart from the training's.
_STREAM = 2
_LABELS = {"empty": "Empty", "rld_8": "RLD, 8 iterations", "best_rld": "Best RLD", "model": "Model"}
_METRICS = {"psnr": ("PSNR", 2), "ssim": ("SSIM", 3), "epi": ("EPI", 3), "lpips": ("LPIPS", 3)}

Scores = dict[str, dict[str, float]]
Draw = Callable[[SimulatedMicroscope, np.random.Generator], Iterator[Tensor]]


@dataclass(frozen=True)
class Evaluation:
    """`scores[kind][method][metric]` is a mean over specimens, and `mean` one over the kinds."""

    model: str
    specimens_per_kind: int
    scores: dict[str, Scores]
    mean: Scores

    def table(self) -> str:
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
    """Score `each` specimens of every kind, and pieces of every stack, through the scope or else
    through each of three microscopes that no shipped model has seen."""
    check_bounds({"photons": photons, "flaws": flaws, "seed": seed})
    check_count("each", each, 1, 1000)
    check_count("voxels per lenslet", voxels_per_lenslet, 1, 16)
    if figure is not None:
        check_figure_name(Path(figure))
        check_output(Path(figure), [model, scope], overwrite=overwrite)
    path, own = Path(model or shipped_model()), None if scope is None else as_scope(scope)
    tcd = load_model_for(path, own).to(choose_device(device))
    scopes = [own] if own else [Scope.rectified(o, round(o.pitch_px)) for o in UNSEEN_OPTICS]
    draws = _draws(specimens, stacks)
    metrics: dict[str, Callable[[Tensor, Tensor], float]]
    metrics = {"psnr": psnr, "ssim": ssim, "epi": edge_preservation}
    if lpips:
        metrics["lpips"] = lpips_metric()

    results: dict[str, list[Scores]] = {kind: [] for kind in draws}
    pictures: dict[str, list[Panel]] = {}
    trials = (
        trial
        for number, microscope in enumerate(scopes)
        for trial in _trials(
            tcd, microscope, draws, each, photons, flaws, voxels_per_lenslet, (seed, number)
        )
    )
    total = len(scopes) * len(draws) * each
    for kind, truth, volumes in tqdm(trials, total=total, unit="specimen", disable=not progress):
        scores = {
            method: {name: metric(volume, truth) for name, metric in metrics.items()}
            for method, volume in volumes.items()
        }
        results[kind].append(scores)
        if figure is not None and kind not in pictures:
            pictures[kind] = _panels(truth, volumes, scores)
    if figure is not None:
        title = f"{path.name} at {photons:g} photons: the XY and XZ planes through a bright spot"
        write_figure(Path(figure), title, pictures)
    means = {kind: _mean(scores) for kind, scores in results.items()}
    return Evaluation(path.name, len(scopes) * each, means, _mean(list(means.values())))


def _draws(specimens: Sequence[str], paths: Sequence[str | Path]) -> dict[str, Draw]:
    def made_up(kind: str, rig: SimulatedMicroscope, rng: np.random.Generator) -> Iterator[Tensor]:
        while True:
            yield draw_specimen(kind, rig_canvas(rig, rng))

    draws: dict[str, Draw] = {}
    for kind in _listed(specimens) or (() if paths else choices.SPECIMENS):
        check_choice("specimen", kind, choices.SPECIMENS)
        draws[kind] = partial(made_up, kind)
    stacks = StackSpecimens(map(Path, _listed(paths)))
    for file in stacks.files:
        draws[str(file) if file.name in draws else file.name] = partial(stacks.pieces, file)
    return draws


def _listed(given: Sequence[str | Path] | Path) -> list[str]:
    return [str(given)] if isinstance(given, str | Path) else [str(part) for part in given]


def _trials(
    model: Tcd,
    scope: Scope,
    draws: dict[str, Draw],
    each: int,
    photons: float,
    flaws: float,
    voxels: int,
    seed: tuple[int, int],
) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
    """Each specimen's kind, its true volume, and every method's."""
    kernel = Kernel.of(scope, LiveTcd.operator_voxels(voxels))
    projector = SymmetricOperator(kernel, _LENSLETS, device=next(model.parameters()).device)
    rng = np.random.default_rng((_STREAM, *seed))
    rig = SimulatedMicroscope.build(projector, kernel, flaws, rng, voxels=voxels)
    baselines = Baselines(projector, kernel)
    for kind, draw in draws.items():
        # A kind's specimens do not depend on which other kinds are asked for.
        rng = np.random.default_rng((_STREAM, *seed, zlib.crc32(kind.encode(errors="replace"))))
        for _ in range(each):
            with prefix_errors(kind):
                sample = observe(rig, in_view(rig, draw(rig, rng)), photons, 0, rng)
            volume = model.method(projector)(sample.frame, sample.coverage, None)[0].volume
            volumes = baselines(sample) | {
                "model": resize_laterally(volume, sample.truth.shape[2:])
            }
            yield kind, sample.truth, volumes


def _panels(truth: Tensor, volumes: dict[str, Tensor], scores: Scores) -> list[Panel]:
    captions = {name: f"{_LABELS[name]}: {scores[name]['psnr']:.1f} dB" for name in volumes}
    shown = {f"Truth (empty: {scores['empty']['psnr']:.1f} dB)": truth}
    shown |= {captions[name]: volume for name, volume in volumes.items() if name != "empty"}
    return panels_through_bright_spot(truth, shown)


def _mean(results: list[Scores]) -> Scores:
    return {
        method: {name: float(np.mean([r[method][name] for r in results])) for name in metrics}
        for method, metrics in results[0].items()
    }
