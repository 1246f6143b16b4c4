"""Where training samples come from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from .microscopes import SimulatedMicroscope, random_flaws
from .samples import Sample, in_view, observe, random_photons, random_specimen

# The share of frames that hold noise alone, from which a model learns to invent nothing.
_EMPTY = 0.015


class SampleSource(Protocol):
    def draw(
        self, rng: np.random.Generator, count: int, *, held_out: bool
    ) -> tuple[SymmetricOperator, list[Sample]]:
        """Samples of one microscope. `held_out` ones share no specimen with the others."""


class SpecimenSource(Protocol):
    def __call__(
        self, rig: SimulatedMicroscope, rng: np.random.Generator, *, held_out: bool
    ) -> Iterator[Tensor]:
        """Endless ZYX volumes on the grid of the rig's real microscope."""


@dataclass(frozen=True)
class RandomSpecimens:
    """Random specimens of these kinds."""

    kinds: Sequence[str]

    def __call__(
        self, rig: SimulatedMicroscope, rng: np.random.Generator, *, held_out: bool
    ) -> Iterator[Tensor]:
        while True:
            yield random_specimen(rig, rng, self.kinds)


@dataclass(frozen=True)
class SimulatedSamples:
    """Specimens through a microscope with random flaws, at a random number of photons.

    The microscope is a new one each time, unless `own` gives a scope's projector and kernel.
    `flaws` and `photons` fix what is otherwise drawn. The truth has `voxels` to a lenslet.
    `coarse` microscopes have the few voxels of a preview.
    """

    specimens: SpecimenSource
    device: torch.device
    own: tuple[SymmetricOperator, Kernel] | None = None
    voxels: int | None = None
    flaws: float | None = None
    photons: float | None = None
    coarse: bool = False

    @cached_property
    def _exact(self) -> SimulatedMicroscope | None:
        return self.own and SimulatedMicroscope.build(
            *self.own, 0, np.random.default_rng(0), voxels=self.voxels
        )

    def draw(
        self,
        rng: np.random.Generator,
        count: int,
        *,
        held_out: bool,
        specimens: SpecimenSource | None = None,
    ) -> tuple[SymmetricOperator, list[Sample]]:
        """Of other `specimens` than its own, if any are given."""
        flaws = random_flaws(rng) if self.flaws is None else self.flaws
        if self._exact is None:
            rig = SimulatedMicroscope.random(flaws, rng, self.device, coarse=self.coarse)
        else:
            rig = self._exact.with_flaws(flaws, rng)
        samples, drawn = [], (specimens or self.specimens)(rig, rng, held_out=held_out)
        for _ in range(count):
            specimen = in_view(rig, drawn)
            photons = self.photons or random_photons(rng)
            if rng.random() < _EMPTY and not held_out:
                photons = 0
            samples.append(observe(rig, specimen, photons, rng.uniform(0.1, 3), rng))
        return rig.model, samples
