"""How a frame's structure is spread over depth, read from pieces of its views in milliseconds.

Each plane of the specimen appears moved from view to view by its parallax. So if slabs of the
specimen are independent textures, the covariance of the pieces' waves is Σ = Σⱼ pⱼ·Cⱼ, where Cⱼ
follows from the rays and pⱼ is a texture's power. Further terms stand for noise and for what the
views do not share. The powers are fitted to the measured covariance S by maximum likelihood, with
the iteration

    pⱼ ← pⱼ · tr(Σ⁻¹·S·Σ⁻¹·Cⱼ) / tr(Σ⁻¹·Cⱼ)

No volume is made. An even glow has no structure, so it counts for no depth. Each geometry has its
own pieces and its own Cⱼ.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lfcore.common.progress import check_cancelled

# All pieces with well over this share of the mean power count alike, so that a few bright beads
# cannot outweigh the rest of the specimen.
_EQUAL_POWER = 0.5
# The fit need not explain this share of the power, as the rays are no exact PSF. The terms that
# are no textures start with the second share each.
_TOLERANCE, _START_SHARE = 1e-3, 0.02
# A texture must show this much more than its power predicts, over the root of the number of
# samples. Otherwise it fades, so that noise alone fills no slab.
_PENALTY = 1.2
# What is still left of the noise in each slab is under this share of it, over that same root.
_NOISE_LEAK = 0.15
# Structure counts as half certain when it has this share of the noise's power, or when its contrast
# is this share of the frame's mean light.
_NOISE_SHARE, _LEAST_CONTRAST = 0.1, 0.003


class Covariance(NamedTuple):
    """The covariance `matrix` of a frame's pieces on the CPU, in units of their mean power.

    It is (n, n), or (blocks, n, n) for blocks that are independent. It is as sure as if it came
    from so many equally bright `samples`.
    """

    matrix: Tensor
    samples: float

    @classmethod
    def of(cls, pieces: Tensor, light: Tensor, kept_share: float) -> Self:
        """Return the covariance of (pieces, n) or (blocks, pieces, n) waves, real or complex.

        `light` is the (pieces,) mean light, and the waves are the `kept_share` of all there are.
        """
        # Contrast that is too faint to matter is hidden under a floor of white noise.
        faint = light.square() * _LEAST_CONTRAST**2 / _NOISE_SHARE / kept_share
        powers = pieces.abs().square().mean(-1).reshape(-1, len(light)).mean(0) + faint
        weights = 1 / (powers + _EQUAL_POWER * powers.mean()).clamp(min=1e-20)
        shares = weights * powers
        weights /= shares.sum().clamp(min=1e-10)
        matrix = pieces.mT @ (pieces.conj() * weights[:, None])
        matrix.diagonal(dim1=-2, dim2=-1).add_(weights @ faint)
        count = shares.sum().square() / shares.square().sum().clamp(min=1e-20)
        return cls(matrix.cpu(), max(float(count), 1))

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """Return the covariance of several frames together.

        They may all show the same specimen, so they count for no more samples than one of them.
        """
        matrix = torch.stack([part.matrix for part in parts]).mean(0)
        return cls(matrix, max(part.samples for part in parts))


class Structure(NamedTuple):
    """The (slabs,) `shares` of a frame's structure, which sum to 1.

    `certainty` is near 1 where the structure stands well above the noise, and near 0 in a dark or
    featureless frame.
    """

    shares: Tensor
    certainty: float


class DepthSpectrum(ABC):
    """A depth spectrum shares the structure of frames among slabs of the specimen.

    Its terms are stacks of matrices like a `Covariance`'s: (grains, slabs) `textures`, then what is
    `unshared` among the views, and the `noise`. Their diagonals go through the waves from the
    slowest on, and through all the `views` for each. Slabs are compared by their shares of the
    first `slow_waves`, which defocus dims least.
    """

    # Each iteration goes this much further than the step that it finds, on a logarithmic scale.
    _overshoot = 0.0
    # The structure must be so many times stronger than usual to be as certain.
    _caution = 1.0

    def __init__(
        self, textures: Tensor, unshared: Tensor, noise: Tensor, views: int, slow_waves: int
    ) -> None:
        terms = torch.cat([textures.flatten(0, 1), unshared, noise])
        diagonals = terms.diagonal(dim1=-2, dim2=-1).real.flatten(1)
        scales = diagonals.mean(1, keepdim=True).clamp(min=1e-30)
        self._terms, self._noise_terms = _as_real(terms).flatten(1) / scales, len(noise)
        by_wave = (diagonals / scales)[: textures.shape[:2].numel()]
        self._wave_powers = by_wave.view(*textures.shape[:2], -1, views).mean(3)[..., :slow_waves]

    @abstractmethod
    def covariance(self, values: Tensor, weight: Tensor) -> Covariance:
        """Return the covariance of the pieces of a `Measurement`."""

    def fit(self, covariance: Covariance, prior: Tensor, iterations: int) -> Structure:
        """Share out the structure of a `covariance`, starting from the (slabs,) shares `prior`."""
        terms, grains = self._terms, len(self._wave_powers)
        floor, count = _TOLERANCE * torch.eye(covariance.matrix.shape[-1]), grains * len(prior)
        measured = covariance.matrix + floor
        powers = torch.full((len(terms),), _START_SHARE)
        powers[:count] = (prior / prior.sum()).repeat(grains) / grains
        penalty, scatter = torch.ones_like(powers), covariance.samples**-0.5
        penalty[:count] += _PENALTY * scatter
        for _ in range(iterations):
            check_cancelled()
            model = (powers @ terms).view(measured.dtype).view_as(measured)
            inverse = torch.linalg.inv(model + floor)
            found = terms @ _as_real(inverse @ measured @ inverse).flatten()
            expected = (terms @ _as_real(inverse).flatten()).clamp_(min=1e-30)
            called_for = (powers * found / (penalty * expected)).clamp_(min=1e-12)
            powers = (called_for * (called_for / powers) ** self._overshoot).clamp_(min=1e-12)
        textures = powers[:count].view(grains, -1)
        noise = powers[-self._noise_terms :].sum() + _TOLERANCE
        certainty = 1 / (1 + float(self._caution * _NOISE_SHARE * noise / textures.sum()) ** 4)
        return Structure(self._shares(textures, noise, scatter), certainty)

    @abstractmethod
    def _less_leaks(self, slabs: Tensor, by_grain: Tensor) -> Tensor:
        """Return the (slabs,) powers less what has leaked into each from other depths.

        `by_grain` is (grains, slabs), and still holds what the noise added.
        """

    def _shares(self, textures: Tensor, noise: Tensor, scatter: float) -> Tensor:
        """Return the slabs' shares, from the powers of their (grains, slabs) `textures`.

        What `noise` and other depths have added is taken off. `scatter` is the covariance's
        relative standard error.
        """
        by_wave = textures[..., None] * self._wave_powers
        weights = 1 / (by_wave.sum((0, 1)) + noise)
        by_grain = (by_wave @ weights).clamp(min=1e-30)
        slabs = by_grain.sum(0)
        slabs = (slabs - _NOISE_LEAK * scatter * noise * weights.sum()).maximum(1e-4 * slabs)
        slabs = self._less_leaks(slabs, by_grain)
        return slabs / slabs.sum()


def piece_places(size: int, length: int, margin: int = 0) -> Tensor:
    """Return the (pieces, length) places of half-overlapping pieces along a line of this size.

    They keep a `margin` from its ends, if there is room for one.
    """
    if size < length:
        return torch.zeros(0, length, dtype=torch.long)
    margin = min(margin, (size - length) // 2)
    last = size - margin - length
    count = math.ceil(2 * (last - margin) / length) + 1
    return torch.linspace(margin, last, count).round().long()[:, None] + torch.arange(length)


def _as_real(matrices: Tensor) -> Tensor:
    """Return complex matrices as pairs of reals, so that tr(A·Bᴴ) has a dot product's real part."""
    return torch.view_as_real(matrices) if matrices.is_complex() else matrices
