"""The task that adapts a model to a user's frames, without it forgetting other specimens."""

import copy
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, cast

import numpy as np
from torch import Tensor

from lfcore.common import choices
from lfcore.geometry.base import Geometry
from lfcore.reconstruction.quality.icd import FeatureRows, InterClassDetector
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.live import LiveTcd

from ..data.measured import TrainingFrame
from ..data.microscopes import ScopeMicroscopes
from ..data.samples import Sample
from ..data.simulated import SimulatedSamples
from ..data.specimens import RandomSpecimens, SpecimenGrid
from ..loop import TrainingTask
from ..presets import PRESET_TRAINING, shipped_live_model
from ..tcd_batches import TcdBatch, batch_features, final_psnrs
from .self_supervised import SelfSupervisedBatch, pseudo_labels

# The most PSNR that a fine-tuned model may lose on the standard specimens.
MAX_STANDARD_LOSS_DB = 0.5
# Weights that lose more are drawn this share of the way back to the initial ones, up to twice.
_RETREAT_SHARE, _MAX_RETREATS = 0.3, 2
# A batch has this many patches of the user's frames, and this many standard specimens.
_PATCHES, _REPLAYED_SPECIMENS = 3, 3
# Validation has this many of each.
_HELD_OUT_PATCHES, _HELD_OUT_SPECIMENS = 6, 16
# The odds that a step learns from one of the user's patches, and from the standard specimens. A
# patch without a truth shares its odds between its hidden pixels and its pseudo-label.
_PATCH_ODDS, _REPLAY_ODDS = 2, 4
# Frames with a larger PSF mismatch come from a real microscope, so simulations get these flaws.
_MISMATCH_OF_AN_EXACT_PSF, _REAL_FLAWS = 0.2, 0.6
# ICD keeps the features of up to this many frames. One fine-tuning measures about the second number
# of new ones at most.
_MAX_FAMILIAR_FRAMES, _MAX_NEW_FRAMES = 1000, 60
# A few new frames among many would stay outliers, so they are repeated until they number up to the
# old ones over this divisor.
_NEW_FRAMES_DIVISOR = 6
# These seeds keep the random numbers apart, and from those of `train` and `evaluate`.
_TRAINING_STREAM, _VALIDATION_STREAM = 4, 5


@dataclass(frozen=True)
class _MixedBatch:
    """A `TrainingBatch` whose steps each learn from one of the `parts`, picked by its odds.

    `measured` are the batches of the user's own frames, to which ICD is fitted.
    """

    parts: list[tuple[TcdBatch, float]]
    measured: list[TcdBatch]

    @property
    def nbytes(self) -> int:
        return sum(batch.nbytes for batch, _ in self.parts)

    def loss(self, model: Any, rng: np.random.Generator, minibatch_size: int) -> Tensor:
        odds = np.array([odds for _, odds in self.parts])
        batch, _ = self.parts[rng.choice(len(odds), p=odds / odds.sum())]
        return batch.loss(model, rng, minibatch_size)


class FineTuning:
    """A fine-tuning of `model` on patches of `side` view pixels, cut from the user's `frames`.

    The model learns from a frame's true stack where there is one. From the other frames it learns
    by predicting hidden pixels, and from pseudo-labels: specimens made of the volumes of a teacher.
    The teacher is the best model so far, so a run cannot be resumed. A `paper` model cannot
    reconstruct with pixels hidden, so it gets only pseudo-labels, from the shipped model. Two
    fifths of the steps are on standard specimens, which are simulated ones of the kinds that the
    shipped model knows.

    The run is `supervised` if the `held_out` frames have truths. The score is then their PSNR, and
    otherwise how well their hidden pixels are predicted. `scores` holds (seconds, dB) for each
    validation.
    """

    def __init__(
        self,
        model: Tcd,
        geometry: Geometry,
        side: int,
        frames: Sequence[TrainingFrame],
        held_out: Sequence[TrainingFrame],
        seed: int,
    ) -> None:
        microscopes = ScopeMicroscopes(geometry, side, model.truth_voxels(geometry.voxels))
        self._operator, self._frames, self._seed = microscopes.operator, frames, seed
        training = PRESET_TRAINING[model.preset]
        self._batch_of = partial(training.make_batch, model, self._operator)
        self._can_hide = training.can_hide_pixels
        # The teacher makes the pseudo-labels, from frames whose pixels are hidden.
        teacher = copy.deepcopy(model) if self._can_hide else shipped_live_model()
        self._teacher = cast(LiveTcd, teacher).to(geometry.device)
        self._conditioning = self._teacher.conditioning(self._operator)
        self.supervised = all(frame.truth is not None for frame in held_out)
        self.scores: list[tuple[float, float]] = []

        rng = np.random.default_rng((_VALIDATION_STREAM, seed))
        patches = self._patches(held_out, range(_HELD_OUT_PATCHES), rng)
        self._masked_held_out = SelfSupervisedBatch(self._conditioning, patches, rng)
        masked = self._can_hide and not self.supervised
        self._held_out = self._masked_held_out if masked else self._batch_of(patches)
        flaws = _REAL_FLAWS * (self._masked_held_out.psf_mismatch > _MISMATCH_OF_AN_EXACT_PSF)
        self._simulated = SimulatedSamples(RandomSpecimens(choices.SPECIMENS), microscopes, flaws)
        _, standard = self._simulated.draw(rng, _HELD_OUT_SPECIMENS, held_out=True)
        self._standard = self._batch_of(standard)
        self._initial_standard_db = _mean_psnr(model, self._standard)
        self._initial_standard_features = batch_features(model, [self._standard])
        self._initial_weights = [weight.detach().clone() for weight in model.parameters()]
        self._within_limit, self._began = True, time.monotonic()

    @property
    def task(self) -> TrainingTask:
        """The task for the loop. It keeps no weights that lose too much on standard specimens."""
        return TrainingTask(
            self._make_batch, self._validate, self._refit_detector, lambda _: self._within_limit
        )

    def standard_change_db(self, model: Tcd) -> float:
        """Return the PSNR that the model has gained on standard specimens. A loss is negative."""
        return _mean_psnr(model, self._standard) - self._initial_standard_db

    def _make_batch(self, index: int) -> _MixedBatch:
        """Return patches of the next frames, with their pseudo-labels and standard specimens."""
        rng = np.random.default_rng((_TRAINING_STREAM, self._seed, index))
        patches = self._patches(self._frames, range(index * _PATCHES, (index + 1) * _PATCHES), rng)
        parts: list[tuple[TcdBatch, float]] = []
        measured, labels = [], []
        if known := [patch for patch in patches if patch.has_truth]:
            measured.append(self._batch_of(known))
            parts.append((measured[-1], _PATCH_ODDS * len(known)))
        if unknown := [patch for patch in patches if not patch.has_truth]:
            masked = SelfSupervisedBatch(self._conditioning, unknown, rng)
            labels = [volume for volume in masked.final_volumes(self._teacher) if volume.any()]
            measured.append(masked if self._can_hide else self._batch_of(unknown))
            if self._can_hide:
                parts.append((masked, _PATCH_ODDS / 2 * len(unknown)))

        # One draw makes both, as a microscope with new flaws is slow to compute.
        def specimens(
            grid: SpecimenGrid, rng: np.random.Generator, *, held_out: bool
        ) -> Iterator[Tensor]:
            standard = self._simulated.specimens(grid, rng, held_out=held_out)
            return chain(pseudo_labels(labels, grid, rng), standard)

        source = replace(self._simulated, specimens=specimens)
        _, simulated = source.draw(rng, len(labels) + _REPLAYED_SPECIMENS, held_out=False)
        if labels:
            odds = _PATCH_ODDS / 2 if self._can_hide else _PATCH_ODDS
            parts.append((self._batch_of(simulated[: len(labels)]), odds * len(labels)))
        parts.append((self._batch_of(simulated[len(labels) :]), _REPLAY_ODDS))
        return _MixedBatch(parts, measured)

    def _validate(self, model: Any) -> float:
        """Return the model's held-out score in dB, after `_retreat_to_limit` has checked it.

        The best model so far becomes the teacher, if it can take frames with hidden pixels.
        """
        self._within_limit = not self.scores or self._retreat_to_limit(model)
        if self.supervised:
            score = _mean_psnr(model, self._held_out)
        else:
            volumes = self._held_out.final_volumes(model)
            score = float(np.mean(self._masked_held_out.prediction_db(volumes)))
        if self._can_hide and all(score > earlier for _, earlier in self.scores):
            self._teacher = copy.deepcopy(model)
        self.scores.append((time.monotonic() - self._began, float(np.nan_to_num(score, nan=-999))))
        return score

    def _retreat_to_limit(self, model: Tcd) -> bool:
        """Draw the weights back towards the initial ones while standard specimens lose too much.

        It does so up to `_MAX_RETREATS` times. Return whether the loss is within
        `MAX_STANDARD_LOSS_DB`.
        """
        for retreats in range(_MAX_RETREATS + 1):
            if retreats:
                for weight, initial in zip(model.parameters(), self._initial_weights, strict=True):
                    weight.detach().lerp_(initial, _RETREAT_SHARE)
            if self.standard_change_db(model) >= -MAX_STANDARD_LOSS_DB:
                return True
        return False

    def _refit_detector(self, model: Tcd, batches: Sequence[_MixedBatch]) -> None:
        """Fit the model's ICD detector to the user's frames as well as to its familiar ones.

        New weights change the features, and the familiar frames are not at hand to measure again.
        So their features are shifted by the mean change in those of the standard specimens.
        """
        old, slides = batch_features(model, [self._standard]), None
        if (detector := model.detector) is not None:
            shift = (old - self._initial_standard_features).mean(0)
            old = detector.familiar + shift
            if detector.bead_slides is not None:
                slides = InterClassDetector(detector.bead_slides.familiar + shift)
        measured = [self._held_out, *(part for batch in batches[::-1] for part in batch.measured)]
        new = batch_features(model, measured[: _MAX_NEW_FRAMES // _PATCHES])
        model.detector = InterClassDetector(merged_features(old, new), slides)

    def _patches(
        self, frames: Sequence[TrainingFrame], indices: range, rng: np.random.Generator
    ) -> list[Sample]:
        """Return a random patch of the frame at each index, modulo the number of frames."""
        return [frames[index % len(frames)].random_patch(self._operator, rng) for index in indices]


def merged_features(old: FeatureRows, new: FeatureRows) -> FeatureRows:
    """Return the (frames, features) of ICD's `old` familiar frames, followed by the `new` ones.

    Where they are too many, the old are thinned evenly, so that no specimen is forgotten.
    """
    new = np.repeat(new, max(1, len(old) // (_NEW_FRAMES_DIVISOR * len(new))), 0)
    kept = np.linspace(0, len(old) - 1, min(len(old), _MAX_FAMILIAR_FRAMES - len(new)))
    return np.concatenate([old[kept.round().astype(int)], new])


def _mean_psnr(model: Tcd, batch: TcdBatch) -> float:
    return float(np.mean(final_psnrs(model, batch)))
