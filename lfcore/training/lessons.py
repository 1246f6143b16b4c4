"""Training data in lessons: one random microscope and some frames from it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..microscope.projector import Projector
from ..reconstruction.coverage import Coverage
from ..reconstruction.tcd import TcdConfig, first_estimate
from .instruments import Rig
from .samples import Sample, random_sample

# Keeps the training's random numbers apart from those of any evaluation.
_STREAM = 1


@dataclass(frozen=True)
class Lesson:
    """A batch of samples, with the estimates that TCD starts from."""

    projector: Projector
    batch: Sample
    starts: Tensor

    def pick(self, index: int) -> tuple[Sample, Tensor]:
        coverage = self.batch.coverage
        frame, weight, sensitivity, start = (
            cells[:, :, index : index + 1].contiguous()
            for cells in (self.batch.frame, coverage.weight, coverage.sensitivity, self.starts)
        )
        return Sample(frame, Coverage(weight, sensitivity), self.batch.truth[index, None]), start


@dataclass(frozen=True)
class Lessons(Dataset[Lesson]):
    """Lesson `i` depends on `seed` and `i` alone."""

    config: TcdConfig
    frames: int
    seed: int
    device: torch.device

    def __getitem__(self, index: int) -> Lesson:
        rng = np.random.default_rng((_STREAM, self.seed, index))
        rig = Rig.random(rng, self.device)
        samples = [random_sample(rig, rng) for _ in range(self.frames)]
        frame = torch.cat([sample.frame for sample in samples], 2)
        coverage = Coverage(
            torch.cat([sample.coverage.weight for sample in samples], 2),
            torch.cat([sample.coverage.sensitivity for sample in samples], 2),
        )
        batch = Sample(frame, coverage, torch.cat([sample.truth for sample in samples]))
        return Lesson(rig.model, batch, first_estimate(rig.model, frame, coverage, self.config))
