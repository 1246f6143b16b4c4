"""The losses of TCD's presets: the batch that each learns from."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur
from lfcore.operators.base import ForwardModel, MirrorSymmetry
from lfcore.reconstruction.quality.features import icd_features
from lfcore.reconstruction.quality.icd import MIN_FAMILIAR_FRAMES, FeatureRows
from lfcore.reconstruction.tcd.first_estimate import first_estimate
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.live_step import Conditioning
from lfcore.reconstruction.tcd.paper import PaperTcd, sensor_views

from .data.samples import Sample
from .metrics import psnr

# The `live` loss stops falling at this share of the truth's power, which is −30 dB. A truth may be
# empty, so it counts as having at least the second share of the first estimate's power.
_ERROR_FLOOR, _MIN_POWER_SHARE = 1e-3, 0.1
# The weight of the loss on the light, summed over depth and blurred by this σ in voxels.
_LIGHT_WEIGHT, _LIGHT_BLUR_VOXELS = 0.1, 2
# The `paper` networks score this many frames at a time, which bounds their memory.
_PAPER_FRAMES_AT_ONCE = 4

# The axes in which a sample is mirrored, each with the symmetry that does it.
Mirrors = list[tuple[MirrorSymmetry, int]]


class LiveBatch:
    """A `TrainingBatch` for the `live` preset: one microscope's samples and their first estimates.

    A sample's loss is log(‖x − t‖² / ‖t‖² + 10⁻³), for the volume x and the truth t. In the
    logarithm, every frame counts alike, however hard. A tenth of the same loss on the light, summed
    over depth and blurred, is added.
    """

    def __init__(self, conditioning: Conditioning, samples: list[Sample]) -> None:
        self.operator, self.samples = conditioning.operator, samples
        self._conditioning = conditioning
        self._estimates = [
            first_estimate(self.operator, s.measurement, s.weights, conditioning.budget)
            for s in samples
        ]
        self.shows_specimen = [bool(used.informed) for _, used in self._estimates]
        # A sample is counted as four times the memory of its first estimate.
        self.nbytes = 4 * sum(start.nbytes for start, _ in self._estimates)

    def loss(self, model: LiveTcd, rng: np.random.Generator, minibatch_size: int) -> Tensor:
        """Return the mean loss of this many random samples, each mirrored at random."""
        indices = (int(rng.integers(len(self.samples))) for _ in range(minibatch_size))
        return torch.stack([self._sample_loss(model, index, rng) for index in indices]).mean()

    def validation_db(self, model: LiveTcd) -> list[float]:
        """Return each sample's PSNR as the loss sees it, before the consistency correction."""
        scores = []
        for sample, estimate in zip(self.samples, self._estimates, strict=True):
            _, volume = model(self._conditioning, sample.measurement, sample.weights, *estimate)
            scores.append(psnr(self.operator.to_zyx(volume), sample.truth))
        return scores

    def first_volumes(self, model: LiveTcd) -> Iterator[Tensor]:
        """Yield each sample's (1, z, y, x) volume after the first step, which ICD looks at."""
        return (first for first, _ in self._volumes(model))

    def final_volumes(self, model: LiveTcd) -> Iterator[Tensor]:
        """Yield each sample's finished (1, z, y, x) volume, as users would get it."""
        return (last for _, last in self._volumes(model))

    def _volumes(self, model: LiveTcd) -> Iterator[tuple[Tensor, Tensor]]:
        for sample, estimate in zip(self.samples, self._estimates, strict=True):
            yield model.volumes(self._conditioning, sample.measurement, sample.weights, *estimate)

    def _sample_loss(self, model: LiveTcd, index: int, rng: np.random.Generator) -> Tensor:
        sample, start, volume = self._predict(model, index, random_mirrors(self.operator, rng), rng)
        volumes = self.operator.to_zyx(volume), sample.truth, self.operator.to_zyx(start)
        # The squared error alone would let the light shrink wherever its position is uncertain.
        light = (gaussian_blur(v.sum(1), [_LIGHT_BLUR_VOXELS] * 2) for v in volumes)
        return _log_error(*volumes) + _LIGHT_WEIGHT * _log_error(*light)

    def _predict(
        self, model: LiveTcd, index: int, mirrors: Mirrors, rng: np.random.Generator
    ) -> tuple[Sample, Tensor, Tensor]:
        """Return the sample at `index`, its first estimate and the model's volume, all mirrored.

        The two volumes are in the operator's layout, and the model's has gradients.
        """
        sample, (start, regularisation) = self.samples[index], self._estimates[index]
        for symmetry, axis in mirrors:
            sample, start = sample.mirrored(symmetry, axis), symmetry.mirror_volume(start, axis)
        conditioning = self._conditioning.jittered(rng)
        _, volume = model(conditioning, sample.measurement, sample.weights, start, regularisation)
        return sample, start, volume


class PaperBatch:
    """A `TrainingBatch` for the `paper` preset: samples whose raw views go to the networks.

    TCD's loss is the paper's equation 9, the mean squared error of the last step's volume. Its
    baselines, DDPM and DDIM, have the error of the predicted noise.
    """

    def __init__(self, operator: ForwardModel, samples: list[Sample]) -> None:
        self.operator, self.samples = operator, samples
        self.shows_specimen = [not s.has_truth or bool(s.truth.any()) for s in samples]
        self.nbytes = sum(s.measurement.nbytes + s.truth.nbytes for s in samples)

    def loss(self, model: PaperTcd, rng: np.random.Generator, minibatch_size: int) -> Tensor:
        """Return the loss of this many random samples, all mirrored in the same random way."""
        samples = [self.samples[i] for i in rng.integers(len(self.samples), size=minibatch_size)]
        for symmetry, axis in random_mirrors(self.operator, rng):
            samples = [sample.mirrored(symmetry, axis) for sample in samples]
        views, truth = self._views(samples), torch.cat([sample.truth for sample in samples])
        if model.config.sampler != "tcd":
            generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
            return model.noise_error(views, truth, generator)
        error: Tensor = (model(views) - truth) / model.unit(views)
        return error.square().mean()

    def validation_db(self, model: PaperTcd) -> list[float]:
        """Return the PSNR of each sample's finished volume."""
        return final_psnrs(model, self)

    @torch.no_grad()
    def first_volumes(self, model: PaperTcd) -> Iterator[Tensor]:
        """Yield each sample's (1, z, y, x) volume after the first step, which ICD looks at."""
        for views in torch.split(self._views(self.samples), _PAPER_FRAMES_AT_ONCE):
            yield from model.first_step(views)[:, None]

    @torch.no_grad()
    def final_volumes(self, model: PaperTcd) -> Iterator[Tensor]:
        """Yield each sample's finished (1, z, y, x) volume, as users would get it."""
        for views in torch.split(self._views(self.samples), _PAPER_FRAMES_AT_ONCE):
            yield from model(views).relu()[:, None]

    def _views(self, samples: list[Sample]) -> Tensor:
        return torch.cat([sensor_views(self.operator, s.measurement, s.weights) for s in samples])


TcdBatch = LiveBatch | PaperBatch


def batch_features(model: Any, batches: Iterable[TcdBatch]) -> FeatureRows:
    """Return the (frames, features) that ICD sees in the model's volumes of these batches.

    Frames that show no specimen are left out, unless that would leave too few.
    """
    rows, wanted = [], []
    for batch in batches:
        sampling = batch.operator.sampling
        rows += [icd_features(first, sampling)[0].tolist() for first in batch.first_volumes(model)]
        wanted += batch.shows_specimen
    return np.array(rows)[wanted] if sum(wanted) >= MIN_FAMILIAR_FRAMES else np.array(rows)


def final_psnrs(model: Any, batch: TcdBatch) -> list[float]:
    """Return the PSNR, in dB, of the model's finished volume of each of the batch's samples."""
    pairs = zip(batch.final_volumes(model), batch.samples, strict=True)
    return [psnr(volume, sample.truth) for volume, sample in pairs]


def random_mirrors(operator: ForwardModel, rng: np.random.Generator) -> Mirrors:
    """Return the axes in which to mirror a sample: y and x, each with a probability of a half.

    There are none if the operator has no mirror symmetry.
    """
    axes = np.flatnonzero(rng.random(2) < 0.5).tolist()
    return [(operator.symmetry, axis) for axis in axes] if operator.symmetry else []


def _log_error(volume: Tensor, truth: Tensor, start: Tensor) -> Tensor:
    """Return log(‖volume − truth‖² / ‖truth‖² + `_ERROR_FLOOR`).

    A truth may be empty, so its power counts as at least a share of the first estimate `start`'s.
    """
    power = truth.square().sum().maximum(_MIN_POWER_SHARE * start.square().sum()).clamp(min=1e-30)
    return ((volume - truth).square().sum() / power + _ERROR_FLOOR).log()
