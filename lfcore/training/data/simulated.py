"""Samples that are simulated as they are needed, through a microscope of any geometry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from torch import Tensor

from lfcore.operators.base import ForwardModel

from .samples import Sample
from .specimens import SpecimenGrid, SpecimenSource

# The share of microscopes that have no flaws at all.
_FLAWLESS_SHARE = 0.4
# The share of frames that hold noise alone, from which a model learns to invent nothing.
_EMPTY_SHARE = 0.015
# The range of a camera's read noise, in photons.
_READ_NOISE = 0.1, 3


class SimulatedMicroscope(Protocol):
    """A microscope that makes frames with flaws of which its own forward model knows nothing."""

    @property
    def operator(self) -> ForwardModel:
        """The forward model that a calibration would give, and that reconstructs the frames."""

    @property
    def grid(self) -> SpecimenGrid:
        """The voxels on which it takes specimens."""

    def observe(
        self, specimen: Tensor, photons: float, read_noise: float, rng: np.random.Generator
    ) -> Sample:
        """Return a noisy frame of a ZYX specimen on its `grid`, with the truth.

        The brightest pixel expects `photons`, and `read_noise` is a σ in photons.
        """


# Returns a microscope with random flaws, whose strength is given from 0, for none, to 1.
MicroscopeSource = Callable[[float, np.random.Generator], SimulatedMicroscope]


@dataclass(frozen=True)
class SimulatedSamples:
    """A `SampleSource` that simulates frames of `specimens`, through one microscope in each draw.

    `flaws` is the strength of the microscope's flaws, from 0 to 1, and `photons` is the number in
    the brightest pixel. Each is random unless it is given.
    """

    specimens: SpecimenSource
    microscopes: MicroscopeSource
    flaws: float | None = None
    photons: float | None = None

    def draw(
        self, rng: np.random.Generator, count: int, *, held_out: bool
    ) -> tuple[ForwardModel, list[Sample]]:
        """Return a microscope's forward model, and its samples of the next `count` specimens."""
        microscope = self.microscopes(_random_flaws(rng) if self.flaws is None else self.flaws, rng)
        samples, specimens = [], self.specimens(microscope.grid, rng, held_out=held_out)
        for _ in range(count):
            specimen = microscope.grid.first_in_view(specimens)
            photons = self.photons or random_photons(rng)
            if rng.random() < _EMPTY_SHARE and not held_out:
                photons = 0
            samples.append(microscope.observe(specimen, photons, rng.uniform(*_READ_NOISE), rng))
        return microscope.operator, samples


def random_photons(rng: np.random.Generator) -> float:
    """Draw the photons in a frame's brightest pixel, from 20 to 20,000."""
    return float(20 * 1000 ** rng.beta(2.0, 1.5))


def _random_flaws(rng: np.random.Generator) -> float:
    return 0.0 if rng.random() < _FLAWLESS_SHARE else rng.random()
