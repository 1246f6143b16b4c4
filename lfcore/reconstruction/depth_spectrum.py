"""How a frame's structure is spread over depth, read from its epipolar images in milliseconds.

An epipolar image is one line of view pixels, as a row of views sees it. Each plane of the specimen
draws stripes in it, whose slope is the plane's parallax. So if the planes are independent textures,
the images' covariance is Σ pⱼ·Cⱼ, where Cⱼ follows from the rays and pⱼ is a plane's power. Further
terms stand for noise and for views of the wrong brightness. The powers are fitted to the measured
covariance S by maximum likelihood, with the iteration

    pⱼ ← pⱼ · tr(Σ⁻¹·S·Σ⁻¹·Cⱼ) / tr(Σ⁻¹·Cⱼ),   Σ = Σⱼ pⱼ·Cⱼ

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

# Lines are cut into pieces of up to this many view pixels, of which the slowest share of cosine
# waves is kept. The faster ones are aliased, and defocus blurs them away.
_PIECE_PIXELS, _KEPT_WAVES = 24, 0.5
# Slabs are compared by their power in this many of the slowest waves, which defocus hardly dims.
_SLOW_WAVES = 4
# A view pixel with less than this weight is a gap, and is filled in from its neighbours within this
# σ. Each gap multiplies its piece by this factor, so that whole pieces count most.
_LEAST_WEIGHT, _FILL_SIGMA, _GAP_FACTOR = 0.3, 1.5, 0.5
# Each plane has a fine texture and a coarse one, with grains of these σ in view pixels.
_GRAINS = 0.5, 2.5
# Defocus blurs a view by this σ, as a share of the distance to the next view's image.
_BLUR_SHARE = 0.4
# The share of the frame's power that the fit need not explain, as the rays are no exact PSF.
_TOLERANCE = 1e-3
# A texture must show this much more than its power predicts, over the root of the number of
# samples. Otherwise it fades, so that noise alone fills no slab.
_PENALTY = 1.2
# Structure counts as half as sure when it has this share of the noise's power, or when its contrast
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
        """Return the covariance of several frames together."""
        matrix = torch.stack([part.matrix for part in parts]).mean(0)
        return cls(matrix, sum(part.samples for part in parts))


class Structure(NamedTuple):
    """The (slabs,) `shares` of a frame's structure, which sum to 1.

    `certainty` is near 1 where the structure stands well above the noise, and near 0 in a dark or
    featureless frame.
    """

    shares: Tensor
    certainty: float


class DepthSpectrum:
    """A depth spectrum shares the structure of frames among slabs of the specimen.

    The frames' views have `view_shape` (rows, columns), and they lie on the `device`. `faces` are
    the ascending parallaxes, in view pixels, at which the slabs begin and end.
    """

    def __init__(
        self,
        views: EpipolarViews,
        view_shape: tuple[int, int],
        faces: Sequence[float],
        device: torch.device,
    ) -> None:
        self._to_views, self._white = views.to_views, views.white.to(device)
        self._mixing = views.mixing.to(device)
        # The outermost view pixels are often cut off, so the pieces keep clear of them.
        length = max(2, min(_PIECE_PIXELS, max(view_shape) - 2))
        self._pieces = [_pieces(size, length).to(device) for size in view_shape[::-1]]
        places = torch.arange(length)
        waves = torch.arange(1, math.ceil(_KEPT_WAVES * length) + 1)[:, None]
        cosines = (math.pi / length * waves * (places + 0.5)).cos() * math.sqrt(2 / length)
        self._cosines = cosines.to(device)
        self._fill = gaussian_weights(places[:, None] - places, _FILL_SIGMA).to(device)

        slabs = torch.tensor(faces).unfold(0, 2, 1)
        planes = torch.cat([_covariances(views, slabs, grain, cosines) for grain in _GRAINS])
        count = len(views.slopes)
        same_view = torch.eye(count).repeat(len(cosines), len(cosines))
        # Resampling and merging share noise between neighbouring views.
        neighbours = torch.eye(count) + torch.ones(count, count).triu(-1).tril(1)
        noise = torch.eye(len(same_view)), torch.kron(torch.eye(len(cosines)), neighbours)
        gains = [part.mean(0) * same_view for part in planes.chunk(len(_GRAINS))]
        terms = torch.cat([planes, torch.stack([*gains, *noise])])
        self._terms = terms / terms.diagonal(dim1=1, dim2=2).mean(1)[:, None, None]
        slow = self._terms[: len(planes)].diagonal(dim1=1, dim2=2)[:, : _SLOW_WAVES * count]
        self._slow_power = slow.mean(1).view(len(_GRAINS), -1)

    def covariance(self, measurement: Measurement) -> Covariance:
        """Return the covariance of a frame's epipolar images, along its rows and its columns."""
        values, weight = (self._to_views(part)[0].movedim(0, 2) for part in measurement)
        values = values * weight
        samples, levels = [], []
        for axis, (mixing, pieces) in enumerate(zip(self._mixing, self._pieces, strict=True)):
            mixing = mixing / (self._white @ mixing).clamp(min=1e-12)
            light, seen = (
                merged.transpose(0, axis)[:, pieces]
                for merged in (values @ mixing, weight @ (self._white[:, None] * mixing))
            )
            gaps = (1 - seen / _LEAST_WEIGHT).clamp_(min=0)
            images = (light + gaps * (self._fill @ light)) / (
                seen + gaps * (self._fill @ seen)
            ).clamp(min=1e-6)
            images *= _GAP_FACTOR ** gaps.amax(3, keepdim=True).sum(2, keepdim=True)
            if len(images) > 1:
                images = images[1:] + images[:-1]
            samples.append((self._cosines @ images).flatten(2).flatten(0, 1))
            levels.append(images.mean((2, 3)).flatten())
        sample, level = torch.cat(samples).double(), torch.cat(levels).double()
        covariance = sample.T @ sample
        faint = _LEAST_CONTRAST**2 * level.square().sum() * len(self._fill) / len(self._cosines)
        covariance.diagonal().add_(faint / _NOISE_SHARE)
        energies = sample.square().sum(1)
        evenness = (energies / energies.sum().clamp(min=1e-300)).square().sum()
        matrix = covariance / covariance.diagonal().mean().clamp(min=1e-300)
        return Covariance(matrix.float().cpu(), 1 / (float(evenness) or 1))

    def fit(self, covariance: Covariance, prior: Tensor, iterations: int) -> Structure:
        """Share out the structure of a `covariance`, starting from the (slabs,) shares `prior`."""
        terms, size = self._terms.flatten(1), len(covariance.matrix)
        floor = _TOLERANCE * torch.eye(size)
        measured = covariance.matrix + floor
        powers = torch.full((len(terms),), 0.02)
        count = len(_GRAINS) * len(prior)
        powers[:count] = (prior / prior.sum()).repeat(len(_GRAINS)) / len(_GRAINS)
        penalty = torch.ones_like(powers)
        penalty[:count] += _PENALTY / math.sqrt(covariance.samples)
        for _ in range(iterations):
            check_cancelled()
            inverse = torch.linalg.inv((powers @ terms).view(size, size) + floor)
            found, expected = (
                torch.stack([inverse @ measured @ inverse, inverse]).flatten(1) @ terms.T
            )
            powers = (powers * found / (penalty * expected)).clamp_(min=1e-12)
        textures, noise = powers[:count].view(len(_GRAINS), -1), powers[-2:].sum() + _TOLERANCE
        slabs = (textures * self._slow_power).sum(0)
        certainty = 1 / (1 + (_NOISE_SHARE * noise / textures.sum()) ** 2)
        return Structure(slabs / slabs.sum(), float(certainty))


def _pieces(size: int, length: int) -> Tensor:
    """Return the (pieces, length) places of half-overlapping pieces along a line of this size."""
    if size < length:
        return torch.zeros(0, length, dtype=torch.long)
    margin = int(size >= length + 2)
    last = size - margin - length
    count = math.ceil(2 * (last - margin) / length) + 1
    return torch.linspace(margin, last, count).round().long()[:, None] + torch.arange(length)


def _covariances(views: EpipolarViews, slabs: Tensor, grain: float, cosines: Tensor) -> Tensor:
    """Return the (slabs, waves·U, waves·U) covariances of textures with grains of this σ.

    `slabs` is (slabs, 2): the parallax of each one's faces. `cosines` is (waves, piece's length).
    """
    length = cosines.shape[1]
    parallax = slabs[:, :1] + slabs.diff() * (torch.arange(6) + 0.5) / 6
    moved = views.shifts + parallax[..., None] * views.slopes
    lags = torch.arange(1 - length, length) - (moved[..., None] - moved[..., None, :])[..., None]
    spacing = (views.slopes.max() - views.slopes.min()) / max(len(views.slopes) - 1, 1)
    variance = 2 * (grain**2 + (_BLUR_SHARE * spacing * parallax) ** 2)[..., None, None, None]
    correlation = ((-lags.square() / (2 * variance)).clamp(min=-40).exp() / variance.sqrt()).mean(1)
    places = torch.arange(length)
    spatial = correlation[..., places[:, None] - places + length - 1]
    return (cosines @ spatial @ cosines.T).permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)
