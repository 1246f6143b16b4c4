"""The sample, which is one example to learn from, and the protocol of its sources."""

import math
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from torch import Tensor

from lfcore.operators.base import ForwardModel, MirrorSymmetry
from lfcore.reconstruction.weights import PixelWeights

# A patch has about this many voxels, so that a step takes as long on any microscope. Its side, in
# view pixels, keeps within these bounds.
_PATCH_VOXELS, _PATCH_SIDES = 110_000, (10, 26)


@dataclass(frozen=True)
class Sample:
    """A corrected frame, as a batch of one in its operator's layout, and the volume that it shows.

    `truth` is (1, z, y, x), in the units of the `measurement`. Where it is not known, it has no
    voxels.
    """

    measurement: Tensor
    weights: PixelWeights
    truth: Tensor

    @property
    def has_truth(self) -> bool:
        """Whether the true volume is known."""
        return bool(self.truth.numel())

    def mirrored(self, symmetry: MirrorSymmetry, axis: int) -> Self:
        """Return the sample of the specimen's mirror image in y (axis 0) or in x (axis 1)."""
        weights = PixelWeights(
            symmetry.mirror_measurement(self.weights.weight, axis),
            symmetry.mirror_volume(self.weights.sensitivity, axis),
        )
        measurement = symmetry.mirror_measurement(self.measurement, axis)
        return type(self)(measurement, weights, self.truth.flip(2 + axis))


class SampleSource(Protocol):
    """A source makes as many samples as a training asks for."""

    def draw(
        self, rng: np.random.Generator, count: int, *, held_out: bool
    ) -> tuple[ForwardModel, list[Sample]]:
        """Return the forward model of one microscope, and `count` random samples from it.

        Samples that are `held_out` share no specimen with the others.
        """


def patch_side(planes: int, voxels: int) -> int:
    """Return the side, in view pixels, of the square frames that the `live` networks train on.

    It is chosen so that a volume of these `planes`, with `voxels` across each view pixel, has about
    `_PATCH_VOXELS`.
    """
    low, high = _PATCH_SIDES
    return round(min(high, max(low, math.sqrt(_PATCH_VOXELS / planes) / voxels)))


def split_indices(count: int, *, held_out: bool) -> range:
    """Return the indices of the last tenth of `count` files if `held_out`, and else of the rest."""
    first = count - max(1, count // 10)
    return range(first, count) if held_out else range(first)
