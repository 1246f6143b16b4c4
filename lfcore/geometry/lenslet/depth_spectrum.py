"""The `DepthSpectrum` of a lenslet grid, which is read from a frame's epipolar images.

An epipolar image is one line of view pixels, as a row of views sees it. Each plane of the specimen
draws stripes in it, whose slope is the plane's parallax.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lfcore.common.filters import gaussian_weights
from lfcore.operators.base import HALF_TRUSTED_VIEW_PIXELS, VIEW_GAIN_BOUNDS

from ..depth_spectrum import Covariance, DepthSpectrum, piece_places

# Lines are cut into pieces of up to this many view pixels, of which the slowest share of cosine
# waves is kept. The faster ones are aliased, and defocus blurs them away.
_PIECE_PIXELS, _KEPT_WAVES = 24, 0.5
# Slabs are compared by their shares of this many of the slowest waves, which defocus dims least.
_SLOW_WAVES = 7
# A view pixel with less than this weight is a gap, and is filled in from its neighbours within this
# σ. Each gap multiplies its piece by this factor, so that whole pieces count most.
_LEAST_WEIGHT, _FILL_SIGMA, _GAP_FACTOR = 0.3, 1.5, 0.5
# Each slab has textures with grains of these σ in view pixels, on so many planes.
_GRAINS, _PLANES_IN_SLAB = (0.33, 1.1, 4.0), 6
# Defocus blurs a view by this σ, as a share of the distance to the next view's image.
_BLUR_SHARE = 0.6
# Within this parallax of the focus the views alias the finest texture, and up to this share of it
# then passes for structure at other depths.
_ALIASED_PARALLAX, _ALIASED_SHARE = 1.4, 0.08
# More samples than this do not make the fit surer, since the errors of the PSF and of the flat
# field do not average out.
_MOST_SAMPLES = 60


class EpipolarViews(NamedTuple):
    """A row and a column of views through the pupil's centre, which show depth as a slope.

    `merge` sums a measurement into (2, rows, columns, U): the U views of the row, and those of the
    column. `white` is the measurement of a uniform specimen, for one view pixel. A plane appears
    moved along the row or the column by `shifts` + `slopes`·parallax view pixels, where the
    parallax is that of the outermost ray. Those two are (U,), and on the CPU.
    """

    merge: Callable[[Tensor], Tensor]
    white: Tensor
    shifts: Tensor
    slopes: Tensor


class EpipolarSpectrum(DepthSpectrum):
    """The depth spectrum of the epipolar images that a row and a column of `views` give.

    The frames' views have `view_shape` (rows, columns). `faces` are the ascending parallaxes, in
    view pixels, at which the slabs begin and end.
    """

    def __init__(
        self, views: EpipolarViews, view_shape: tuple[int, int], faces: Sequence[float]
    ) -> None:
        self._views, device = views, views.white.device
        # The outermost view pixels are often cut off, so the pieces keep clear of them.
        length = max(1, min(_PIECE_PIXELS, max(view_shape) - 2))
        self._pieces = [piece_places(size, length, 1).to(device) for size in view_shape[::-1]]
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
        super().__init__(textures, gains, torch.stack(noise), count, _SLOW_WAVES)
        self._in_focus = (slabs[:, 0] < _ALIASED_PARALLAX) & (slabs[:, 1] > -_ALIASED_PARALLAX)

    def covariance(self, values: Tensor, weight: Tensor) -> Covariance:
        """Return the covariance of a frame's epipolar images, along its rows and its columns."""
        light = self._views.merge(values * weight) / self._full
        light /= light.abs().amax().clamp(min=1e-30)
        seen = self._views.merge(weight * self._views.white) / self._full
        images = torch.cat([self._images(light[axis], seen[axis], axis) for axis in (0, 1)])
        samples = (self._cosines @ images).flatten(1)
        matrix, count = Covariance.of(samples, images.mean((1, 2)), _KEPT_WAVES)
        return Covariance(matrix, min(count, _MOST_SAMPLES))

    def _less_leaks(self, slabs: Tensor, by_grain: Tensor) -> Tensor:
        aliased = _ALIASED_SHARE * by_grain[0, self._in_focus].sum()
        slabs[~self._in_focus] *= (1 - aliased / slabs[~self._in_focus].sum()).clamp(min=1e-3)
        return slabs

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
