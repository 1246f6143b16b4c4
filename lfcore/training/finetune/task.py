"""The course that adapts a model to a user's frames, without it forgetting the rest."""

import copy
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from torch import Tensor

from lfcore.common import choices
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.quality.icd import FeatureRows, InterClassDetector
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.reconstruction.tcd.paper import PaperTcd

from ..data.measured import TrainingFrame
from ..data.microscopes import SimulatedMicroscope
from ..data.samples import Sample
from ..data.simulated import RandomSpecimens, SimulatedSamples
from ..loop import TrainingTask
from ..metrics import psnr
from ..tcd_batches import LiveBatch, PaperBatch, batch_features
from .self_supervised import PseudoLabels, SelfSupervisedBatch

# What standard specimens may lose, in dB.
MOST_LOSS_DB = 0.5
# Weights that lose more are drawn this share of the way back to the first ones, up to twice.
_RETREAT, _RETREATS = 0.3, 2
_PIECES, _REPLAYED, _HELD_OUT_PIECES, _STANDARD = 3, 3, 6, 16
# Each of the user's pieces weighs 2, as a truth, or by its hidden pixels and its imitation.
_REPLAY_WEIGHT = 4
# Frames that leave more doubt in the PSF than this come from a microscope with such flaws.
_EXACT, _FLAWS = 0.2, 0.6
_MOST_ROWS, _MOST_NEW_ROWS = 1000, 60
# These keep the random numbers apart, and from those of `train` and `evaluate`.
_TRAINING, _VALIDATION = 4, 5

Plain = LiveBatch | PaperBatch


@dataclass(frozen=True)
class _Mixture:
    """Each step learns from one of the `parts`, picked by its weight. `own` are the user's."""

    parts: list[tuple[Plain, float]]
    own: list[Plain]

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part, _ in self.parts)

    def loss(self, model: Any, rng: np.random.Generator, batch: int) -> Tensor:
        weights = np.array([weight for _, weight in self.parts])
        return self.parts[rng.choice(len(weights), p=weights / weights.sum())][0].loss(
            model, rng, batch
        )


class FineTuning:
    """Fields with a truth teach as in the paper. The others teach by their hidden pixels and by
    their `PseudoLabels`. Simulated specimens of the standard kinds make two fifths of the steps.

    `scores` holds (seconds, dB) for each validation.
    """

    def __init__(
        self,
        model: Tcd,
        own: tuple[SymmetricOperator, Kernel],
        fields: Sequence[TrainingFrame],
        held_out: Sequence[TrainingFrame],
        seed: int,
    ) -> None:
        self._own, self._fields, self._seed = own, fields, seed
        self._paper = isinstance(model, PaperTcd)
        # A paper model cannot do without pixels, so the shipped one makes what it imitates.
        teacher = load_model(shipped_model()).to(own[0].device) if self._paper else model
        assert isinstance(teacher, LiveTcd)
        self._teacher, self._instrument = copy.deepcopy(teacher), teacher.instrument(own[0])
        self.supervised = all(field.truth is not None for field in held_out)
        self.scores: list[tuple[float, float]] = []

        rng = np.random.default_rng((_VALIDATION, seed))
        pieces = [held_out[i % len(held_out)].piece(own[0], rng) for i in range(_HELD_OUT_PIECES)]
        self._blind = SelfSupervisedBatch(self._instrument, pieces, rng)
        self._pieces = pieces
        self._held_out = self._plain(pieces) if self.supervised or self._paper else self._blind
        voxels, flaws = model.truth_voxels(own[0].voxels), _FLAWS * (self._blind.doubt > _EXACT)
        self._simulator = SimulatedSamples(
            RandomSpecimens(choices.SPECIMENS), own[0].device, own, voxels, flaws
        )
        _, self._standards = self._simulator.draw(rng, _STANDARD, held_out=True)
        self._standard = self._plain(self._standards)
        self._standard_db = _mean_psnr(self._standard, self._standards, model)
        self._standard_features = batch_features(model, [self._standard])
        self._first = [weight.detach().clone() for weight in model.parameters()]
        self._within_limit, self._began = True, time.monotonic()

    @property
    def course(self) -> TrainingTask:
        return TrainingTask(self._lesson, self._validate, self._refit, lambda _: self._within_limit)

    def held_out_db(self, model: Any) -> float:
        if self.supervised:
            return _mean_psnr(self._held_out, self._pieces, model)
        volumes = [last for _, last in self._held_out.volumes(model)]
        return float(np.mean(self._blind.predictions_db(volumes)))

    def standard_change_db(self, model: Tcd) -> float:
        return _mean_psnr(self._standard, self._standards, model) - self._standard_db

    def _hold_back(self, model: Tcd) -> bool:
        """Whether it keeps to the limit on standard specimens, if need be after a retreat."""
        for retreats in range(_RETREATS + 1):
            for weight, first in (
                zip(model.parameters(), self._first, strict=True) if retreats else ()
            ):
                weight.detach().lerp_(first, _RETREAT)
            if self.standard_change_db(model) >= -MOST_LOSS_DB:
                return True
        return False

    def _validate(self, model: Tcd) -> float:
        self._within_limit = not self.scores or self._hold_back(model)
        score = self.held_out_db(model)
        if isinstance(model, LiveTcd) and all(score > earlier for _, earlier in self.scores):
            self._teacher = copy.deepcopy(model)
        self.scores.append((time.monotonic() - self._began, float(np.nan_to_num(score, nan=-999))))
        return score

    def _lesson(self, index: int) -> _Mixture:
        rng = np.random.default_rng((_TRAINING, self._seed, index))
        fields = [self._fields[(index * _PIECES + i) % len(self._fields)] for i in range(_PIECES)]
        pieces = [field.piece(self._own[0], rng) for field in fields]
        parts: list[tuple[Plain, float]] = []
        own, imitated = [], []
        if known := [piece for piece in pieces if piece.truth.numel()]:
            own.append(self._plain(known))
            parts.append((own[-1], 2 * len(known)))
        if unknown := [piece for piece in pieces if not piece.truth.numel()]:
            blind = SelfSupervisedBatch(self._instrument, unknown, rng)
            imitated = [last for _, last in blind.volumes(self._teacher) if last.any()]
            own.append(self._plain(unknown) if self._paper else blind)
            if not self._paper:
                parts.append((blind, len(unknown)))

        def specimens(
            rig: SimulatedMicroscope, rng: np.random.Generator, *, held_out: bool
        ) -> Iterator[Tensor]:
            first = islice(PseudoLabels(imitated)(rig, rng, held_out=False), len(imitated))
            return chain(first, self._simulator.specimens(rig, rng, held_out=False))

        count = len(imitated) + _REPLAYED
        _, simulated = self._simulator.draw(rng, count, held_out=False, specimens=specimens)
        if imitated:
            parts.append((self._plain(simulated[:-_REPLAYED]), len(imitated) * (1 + self._paper)))
        return _Mixture([*parts, (self._plain(simulated[-_REPLAYED:]), _REPLAY_WEIGHT)], own)

    def _refit(self, model: Tcd, lessons: Sequence[Any]) -> None:
        """What was familiar stays so, moved as the new weights move the standard specimens."""
        standard = batch_features(model, [self._standard])
        if model.detector is not None:
            standard = model.detector.familiar + (standard - self._standard_features).mean(0)
        own = [self._held_out, *(part for lesson in lessons[::-1] for part in lesson.own)]
        new = batch_features(model, own[: _MOST_NEW_ROWS // _PIECES])
        model.detector = InterClassDetector(joined_rows(standard, new))

    def _plain(self, samples: list[Sample]) -> Plain:
        if self._paper:
            return PaperBatch(self._own[0], samples)
        return LiveBatch(self._instrument, samples, shared=True)


def joined_rows(old: FeatureRows, new: FeatureRows) -> FeatureRows:
    """Where they are too many, the `old` are thinned evenly, so that no specimen is forgotten."""
    # A few frames among many would stay outliers, so they count as often as a sixth takes.
    new = np.repeat(new, max(1, len(old) // (6 * len(new))), 0)
    kept = np.linspace(0, len(old) - 1, min(len(old), _MOST_ROWS - len(new)))
    return np.concatenate([old[kept.round().astype(int)], new])


def _mean_psnr(lesson: Plain, samples: list[Sample], model: Any) -> float:
    pairs = zip(lesson.volumes(model), samples, strict=True)
    return float(np.mean([psnr(last, sample.truth) for (_, last), sample in pairs]))
