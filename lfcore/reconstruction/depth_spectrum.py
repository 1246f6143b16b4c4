"""How a frame's structure is spread over depth, read from its epipolar images in milliseconds.

An epipolar image is one line of view pixels, as a row of views sees it. Each plane of the specimen
draws stripes in it, whose slope is the plane's parallax. So if slabs of the specimen are
independent textures, the images' covariance is Σ = Σⱼ pⱼ·Cⱼ, where Cⱼ follows from the rays and pⱼ
is a texture's power. Further terms stand for noise and for views of the wrong brightness. The
powers are fitted to the measured covariance S by maximum likelihood, with the iteration

    pⱼ ← pⱼ · tr(Σ⁻¹·S·Σ⁻¹·Cⱼ) / tr(Σ⁻¹·Cⱼ)

No volume is made. An even glow has no structure, so it counts for no depth.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from lfcore.common.filters import gaussian_weights
from lfcore.common.progress import check_cancelled
from lfcore.geometry.base import EpipolarViews, Measurement
from lfcore.operators.base import HALF_TRUSTED_VIEW_PIXELS, VIEW_GAIN_BOUNDS

# Lines are cut into pieces of up to this many view pixels, of which the slowest share of cosine
# waves is kept. The faster ones are aliased, and defocus blurs them away.
_PIECE_PIXELS, _KEPT_WAVES = 24, 0.5
# Slabs are compared by their shares of this many of the slowest waves, which defocus dims least.
_SLOW_WAVES = 7
# A view pixel with less than this weight is a gap, and is filled in from its neighbours within this
# σ. Each gap multiplies its piece by this factor, so that whole pieces count most.
_LEAST_WEIGHT, _FILL_SIGMA, _GAP_FACTOR = 0.3, 1.5, 0.5
# All pieces with well over this share of the mean power count alike, so that a few bright beads
# cannot outweigh the rest of the specimen.
_EQUAL_POWER = 0.5
# Each slab has textures with grains of these σ in view pixels, on so many planes.
_GRAINS, _PLANES_IN_SLAB = (0.33, 1.1, 4.0), 6
# Defocus blurs a view by this σ, as a share of the distance to the next view's image.
_BLUR_SHARE = 0.6
# Within this parallax of the focus the views alias the finest texture, and up to this share of it
# then passes for structure at other depths.
_ALIASED_PARALLAX, _ALIASED_SHARE = 1.4, 0.08
# The fit need not explain this share of the power, as the rays are no exact PSF. The terms for
# noise and gains start with the second share each.
_TOLERANCE, _START_SHARE = 1e-3, 0.02
# A texture must show this much more than its power predicts, over the root of the number of
# samples. Otherwise it fades, so that noise alone fills no slab. More samples than this do not make
# it surer, since the errors of the PSF and of the flat field do not average out.
_PENALTY, _MOST_SAMPLES = 1.2, 60
# What is still left of the noise in each slab is under this share of it, over that same root.
_NOISE_LEAK = 0.15
# Structure counts as half certain when it has this share of the noise's power, or when its contrast
# is this share of the frame's mean light.
_NOISE_SHARE, _LEAST_CONTRAST = 0.1, 0.003


class Covariance(NamedTuple):
    """The covariance `matrix` of epipolar images on the CPU, in units of their mean power.

    It is as sure as if it came from so many equally bright `samples`.
    """

    matrix: Tensor
    samples: float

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


class DepthSpectrum:
    """A depth spectrum shares the structure of frames among slabs of the specimen.

    The frames' views have `view_shape` (rows, columns). `faces` are the ascending parallaxes, in
    view pixels, at which the slabs begin and end.
    """

    def __init__(
        self, views: EpipolarViews, view_shape: tuple[int, int], faces: Sequence[float]
    ) -> None:
        self._views, device = views, views.white.device
        # The outermost view pixels are often cut off, so the pieces keep clear of them.
        length = max(1, min(_PIECE_PIXELS, max(view_shape) - 2))
        self._pieces = [_pieces(size, length).to(device) for size in view_shape[::-1]]
        places = torch.arange(length)
        waves = torch.arange(1, math.ceil(_KEPT_WAVES * length) + 1)[:, None]
        cosines = (math.pi / length * waves * (places + 0.5)).cos() * math.sqrt(2 / length)
        self._cosines = cosines.to(device)
        self._fill = gaussian_weights(places[:, None] - places, _FILL_SIGMA).to(device)
        self._full = views.merge(views.white).clamp(min=1e-12)

        slabs, count = torch.tensor(faces).unfold(0, 2, 1), len(views.slopes)
        textures = torch.stack([_textures(views, slabs, grain, cosines) for grain in _GRAINS])
        gains = textures.mean(1) * torch.eye(count).repeat(len(cosines), len(cosines))
        # Resampling and merging share noise between neighbouring views.
        neighbours = torch.eye(count) + torch.ones(count, count).triu(-1).tril(1)
        noise = [torch.kron(torch.eye(len(cosines)), one) for one in (torch.eye(count), neighbours)]
        terms = torch.cat([textures.flatten(0, 1), gains, torch.stack(noise)])
        diagonals = terms.diagonal(dim1=1, dim2=2)
        scales = diagonals.mean(1, keepdim=True).clamp(min=1e-30)
        self._terms = terms.flatten(1) / scales
        by_wave = (diagonals / scales)[: len(_GRAINS) * len(slabs)]
        self._wave_powers = by_wave.view(len(_GRAINS), len(slabs), -1, count).mean(3)[
            ..., :_SLOW_WAVES
        ]
        self._in_focus = (slabs[:, 0] < _ALIASED_PARALLAX) & (slabs[:, 1] > -_ALIASED_PARALLAX)

    def covariance(self, measurement: Measurement) -> Covariance:
        """Return the covariance of a frame's epipolar images, along its rows and its columns."""
        values, weight = measurement
        light = self._views.merge(values * weight) / self._full
        light /= light.abs().amax().clamp(min=1e-30)
        seen = self._views.merge(weight * self._views.white) / self._full
        images = torch.cat([self._images(light[axis], seen[axis], axis) for axis in (0, 1)])
        samples = (self._cosines @ images).flatten(1)
        # Contrast that is too faint to matter is hidden under a floor of white noise.
        faint = images.mean((1, 2)).square() * _LEAST_CONTRAST**2 / _NOISE_SHARE / _KEPT_WAVES
        powers = samples.square().mean(1) + faint
        weights = 1 / (powers + _EQUAL_POWER * powers.mean()).clamp(min=1e-20)
        shares = weights * powers
        weights /= shares.sum().clamp(min=1e-10)
        matrix = samples.T @ (samples * weights[:, None])
        matrix.diagonal().add_(weights @ faint)
        count = shares.sum().square() / shares.square().sum().clamp(min=1e-20)
        return Covariance(matrix.cpu(), max(float(count), 1))

    def fit(self, covariance: Covariance, prior: Tensor, iterations: int) -> Structure:
        """Share out the structure of a `covariance`, starting from the (slabs,) shares `prior`."""
        terms, count = self._terms, self._wave_powers[..., 0].numel()
        floor = _TOLERANCE * torch.eye(len(covariance.matrix))
        measured = covariance.matrix + floor
        powers = torch.full((len(terms),), _START_SHARE)
        powers[:count] = (prior / prior.sum()).repeat(len(_GRAINS)) / len(_GRAINS)
        penalty, scatter = torch.ones_like(powers), min(covariance.samples, _MOST_SAMPLES) ** -0.5
        penalty[:count] += _PENALTY * scatter
        for _ in range(iterations):
            check_cancelled()
            inverse = torch.linalg.inv((powers @ terms).view_as(floor) + floor)
            found = terms @ (inverse @ measured @ inverse).flatten()
            expected = (terms @ inverse.flatten()).clamp_(min=1e-30)
            powers = (powers * found / (penalty * expected)).clamp_(min=1e-12)
        textures, noise = powers[:count].view(len(_GRAINS), -1), powers[-2:].sum() + _TOLERANCE
        certainty = 1 / (1 + float(_NOISE_SHARE * noise / textures.sum()) ** 4)
        return Structure(self._shares(textures, noise, scatter), certainty)

    def _shares(self, textures: Tensor, noise: Tensor, scatter: float) -> Tensor:
        """Return the slabs' shares, from the powers of their (grains, slabs) `textures`.

        What `noise` and aliasing have added is taken off. `scatter` is the covariance's relative
        standard error.
        """
        by_wave = textures[..., None] * self._wave_powers
        weights = 1 / (by_wave.sum((0, 1)) + noise)
        by_grain = (by_wave @ weights).clamp(min=1e-30)
        slabs = by_grain.sum(0)
        slabs = (slabs - _NOISE_LEAK * scatter * noise * weights.sum()).maximum(1e-4 * slabs)
        aliased = _ALIASED_SHARE * by_grain[0, self._in_focus].sum()
        slabs[~self._in_focus] *= (1 - aliased / slabs[~self._in_focus].sum()).clamp(min=1e-3)
        return slabs / slabs.sum()

    def _images(self, light: Tensor, seen: Tensor, axis: int) -> Tensor:
        """Cut the lines along x (axis 0) or y (axis 1) into (pieces, length, U) epipolar images.

        `light` is the weighted (rows, columns, U) views, and `seen` is the weight of their pixels.
        """
        light, seen = (one.transpose(0, axis)[:, self._pieces[axis]] for one in (light, seen))
        gaps = (1 - seen / _LEAST_WEIGHT).clamp_(min=0)
        light, seen = (one.addcmul(gaps, self._fill @ one) for one in (light, seen))
        images = light / seen.clamp(min=1e-6)
        images *= _GAP_FACTOR ** gaps.amax(3, keepdim=True).sum(2, keepdim=True)

        # A real pupil is never filled quite as modelled, so the views get one brightness.
        # Most view pixels lie in two pieces, unless one piece spans the line.
        pixels, views = images.mean(3).clamp(min=0), images.sum((0, 1, 2))
        lit = pixels.sum().square() / (2 * pixels.square().sum()).clamp(min=1e-20)
        gains = (views / views.mean()).nan_to_num(1).clamp(*VIEW_GAIN_BOUNDS)
        images /= gains ** (lit / (lit + HALF_TRUSTED_VIEW_PIXELS))
        # The sum of two neighbouring lines has the same slopes, and less noise.
        return (images[1:] + images[:-1] if len(images) > 1 else images).flatten(0, 1)


def _pieces(size: int, length: int) -> Tensor:
    """Return the (pieces, length) places of half-overlapping pieces along a line of this size."""
    if size < length:
        return torch.zeros(0, length, dtype=torch.long)
    margin = int(size >= length + 2)
    last = size - margin - length
    count = math.ceil(2 * (last - margin) / length) + 1
    return torch.linspace(margin, last, count).round().long()[:, None] + torch.arange(length)


def _textures(views: EpipolarViews, slabs: Tensor, grain: float, cosines: Tensor) -> Tensor:
    """Return the (slabs, waves·U, waves·U) covariances of textures with grains of this σ.

    `slabs` is (slabs, 2): the parallax of each one's faces. `cosines` is (waves, piece's length).
    """
    length = cosines.shape[1]
    parallax = slabs[:, :1] + slabs.diff() * (torch.arange(_PLANES_IN_SLAB) + 0.5) / _PLANES_IN_SLAB
    moved = views.shifts + parallax[..., None] * views.slopes
    lags = torch.arange(1 - length, length) - (moved[..., None] - moved[..., None, :])[..., None]
    spacing = (views.slopes.max() - views.slopes.min()) / max(len(views.slopes) - 1, 1)
    variance = 2 * (grain**2 + (_BLUR_SHARE * spacing * parallax) ** 2)[..., None, None, None]
    # The tails are cut off well above the subnormal numbers, which are slow to compute with.
    correlation = ((-lags.square() / (2 * variance)).clamp(min=-25).exp() / variance.sqrt()).mean(1)
    places = torch.arange(length)
    spatial = correlation[..., places[:, None] - places + length - 1]
    return (cosines @ spatial @ cosines.T).permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)
