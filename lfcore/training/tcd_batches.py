"""Samples as each preset of TCD learns from them, with its loss."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.quality.features import icd_features
from lfcore.reconstruction.quality.icd import MIN_FAMILIAR_FRAMES, FeatureRows, InterClassDetector
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.first_estimate import first_estimate
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.live_step import Conditioning
from lfcore.reconstruction.tcd.paper import PaperTcd, views_of
from lfcore.reconstruction.weights import PixelWeights

from .data.samples import Sample
from .data.simulated import SampleSource
from .loop import TrainingTask
from .metrics import psnr

# These keep the random numbers of training and validation apart, and from any evaluation's.
_TRAINING, _VALIDATION = 1, 3
# The fewest that ICD is fitted to.
_VALIDATION_FRAMES = 12
_ICD_BATCHES = {"live": 4, "draft": 4, "paper": 2}


class LiveBatch:
    """Samples of one microscope, with the estimates that the networks start from."""

    def __init__(self, instrument: Conditioning, samples: list[Sample], *, shared: bool) -> None:
        self._instrument, self._samples = instrument, samples
        self.projector = instrument.projector
        self._starts = [
            first_estimate(self.projector, s.frame, s.coverage, effort=instrument.effort)
            for s in samples
        ]
        self.show_specimens = [bool(picked.informed) for _, picked in self._starts]
        self.nbytes = 4 * sum(start.nbytes for start, _ in self._starts)
        self.nbytes += 0 if shared else instrument.projector.nbytes

    def loss(self, model: LiveTcd, rng: np.random.Generator, batch: int) -> Tensor:
        return torch.stack([self._loss(model, rng) for _ in range(batch)]).mean()

    def scores(self, model: LiveTcd) -> list[float]:
        scores, to_zyx = [], self._instrument.projector.to_zyx
        for sample, start in zip(self._samples, self._starts, strict=True):
            _, volume = model(self._instrument, sample.frame, sample.coverage, *start)
            scores.append(psnr(to_zyx(volume), sample.truth))
        return scores

    def volumes(self, model: LiveTcd) -> Iterator[tuple[Tensor, Tensor]]:
        """For each frame, the first step's volume and the finished one."""
        for sample, start in zip(self._samples, self._starts, strict=True):
            yield model.volumes(self._instrument, sample.frame, sample.coverage, *start)

    def first_steps(self, model: LiveTcd) -> Iterator[Tensor]:
        return (first for first, _ in self.volumes(model))

    def _mirrored_at_random(
        self, index: int, rng: np.random.Generator
    ) -> tuple[Sample, Tensor, list[int]]:
        """A sample, its start, and the axes that they were mirrored in."""
        projector, axes = self._instrument.projector, np.flatnonzero(rng.random(2) < 0.5).tolist()
        sample, (start, _) = self._samples[index], self._starts[index]
        for axis in axes:
            start = projector.mirror_volume(start, axis)
            sample = _mirrored(projector, sample, axis)
        return sample, start, axes

    def _loss(self, model: LiveTcd, rng: np.random.Generator) -> Tensor:
        projector, index = self._instrument.projector, int(rng.integers(len(self._samples)))
        sample, start, _ = self._mirrored_at_random(index, rng)
        regularisation = self._starts[index][1]
        instrument = self._instrument.jittered(rng)
        _, volume = model(instrument, sample.frame, sample.coverage, start, regularisation)
        volumes = projector.to_zyx(volume), sample.truth, projector.to_zyx(start)
        # Sums over depth and a lenslet hold the volume to the specimen's light, which the squared
        # error alone would let shrink wherever a position is uncertain.
        light = (gaussian_blur(v.sum(1), (2, 2)) for v in volumes)
        return _log_error(*volumes) + 0.1 * _log_error(*light)


class PaperBatch:
    def __init__(self, projector: SymmetricOperator, samples: list[Sample]) -> None:
        self._views = torch.cat([views_of(projector, s.frame, s.coverage) for s in samples])
        self._truths = torch.cat([sample.truth for sample in samples])
        self.projector, self._pixels = projector, len(projector.kept)
        self.show_specimens = [bool(s.truth.any() or not s.truth.numel()) for s in samples]
        self.nbytes = self._views.nbytes + self._truths.nbytes

    def loss(self, model: PaperTcd, rng: np.random.Generator, batch: int) -> Tensor:
        picked = rng.integers(len(self._views), size=batch).tolist()
        views, truth = self._views[picked], self._truths[picked]
        for axis in np.flatnonzero(rng.random(2) < 0.5).tolist():
            views = torch.unflatten(views, 1, (self._pixels, -1)).flip(1 + axis, 3 + axis)
            views = views.flatten(1, 2)
            truth = truth.flip(2 + axis)
        if model.config.sampler != "tcd":
            chance = torch.Generator().manual_seed(int(rng.integers(2**62)))
            return model.noise_error(views, truth, chance)
        # Equation 9.
        error: Tensor = (model(views) - truth) / model.unit(views)
        return error.square().mean()

    def scores(self, model: PaperTcd) -> list[float]:
        pairs = zip(self.volumes(model), self._truths, strict=True)
        return [psnr(volume[0], truth) for (_, volume), truth in pairs]

    @torch.no_grad()
    def first_steps(self, model: PaperTcd) -> Iterator[Tensor]:
        for views in torch.split(self._views, 4):
            yield from model.first_step(views)[:, None]

    @torch.no_grad()
    def volumes(self, model: PaperTcd) -> Iterator[tuple[Tensor, Tensor]]:
        """For each frame, the first step's volume and the finished one."""
        for views in torch.split(self._views, 4):
            first, last = model.volumes(views)
            yield from zip(first[:, None], last.relu()[:, None], strict=True)


def batch_features(model: Any, lessons: Iterable[LiveBatch | PaperBatch]) -> FeatureRows:
    """ICD's, of the frames that show a specimen; or of all, where hardly any does."""
    rows, wanted = [], []
    for lesson in lessons:
        rows += [
            icd_features(first, lesson.projector)[0].tolist() for first in lesson.first_steps(model)
        ]
        wanted += lesson.show_specimens
    return np.array(rows)[wanted] if sum(wanted) >= MIN_FAMILIAR_FRAMES else np.array(rows)


def tcd_task(model: Tcd, source: SampleSource, frames: int, seed: int) -> TrainingTask:
    """Lessons of this many `frames` from the source, and a validation on its held-out part."""

    def lesson(stream: int, index: int, count: int) -> LiveBatch | PaperBatch:
        rng = np.random.default_rng((stream, seed, index))
        projector, samples = source.draw(rng, count, held_out=stream == _VALIDATION)
        if isinstance(model, PaperTcd):
            return PaperBatch(projector, samples)
        assert isinstance(model, LiveTcd)
        return LiveBatch(model.instrument(projector), samples, shared=model.owner is not None)

    @cache
    def held_out() -> list[LiveBatch | PaperBatch]:
        microscopes = 1 if model.owner else 4
        return [
            lesson(_VALIDATION, i, _VALIDATION_FRAMES // microscopes) for i in range(microscopes)
        ]

    def fit_detector(model: Tcd, lessons: Sequence[LiveBatch | PaperBatch]) -> None:
        model.detector = InterClassDetector(batch_features(model, lessons))

    return TrainingTask(
        lambda index: lesson(_TRAINING, index, frames),
        lambda model: float(np.mean([s for part in held_out() for s in part.scores(model)])),
        fit_detector,
        min_final_batches=_ICD_BATCHES[model.preset],
    )


def _mirrored(projector: SymmetricOperator, sample: Sample, axis: int) -> Sample:
    """The PSF is mirror-symmetric, so a mirrored frame shows the mirrored volume."""
    coverage = PixelWeights(
        projector.mirror_frame(sample.coverage.weight, axis),
        projector.mirror_volume(sample.coverage.sensitivity, axis),
    )
    return Sample(projector.mirror_frame(sample.frame, axis), coverage, sample.truth.flip(2 + axis))


def _log_error(volume: Tensor, truth: Tensor, start: Tensor) -> Tensor:
    """In the logarithm every frame counts alike, however hard. The floor is −30 dB of the truth,
    or for an empty one, a little below that of the start."""
    power = truth.square().sum().maximum(0.1 * start.square().sum()).clamp(min=1e-30)
    return ((volume - truth).square().sum() / power + 1e-3).log()
