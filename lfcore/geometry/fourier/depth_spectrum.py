"""The `DepthSpectrum` of a Fourier microscope, whose few views may lie in any arrangement.

The views are cut into pieces at the same places. At each spatial frequency k, a plane that the view
v shows moved by dᵥ gives the pieces' V waves the covariance h·hᴴ, with hᵥ = exp(−2πi·k·dᵥ). So the
covariance has one V×V block for each frequency. Lengths are in view pixels, and pairs are (y, x).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfcore.common.filters import gaussian_blur, resize_laterally
from lfcore.operators.base import fit_view_gains

from ..base import Measurement
from ..depth_spectrum import Covariance, DepthSpectrum, piece_places

# The views are binned to at most so many samples across a view pixel.
_MOST_SAMPLING = 2
# More views add time, and little else. All are cut to the part that they share, so one with less
# than this share of the typical view's field is not used.
_MOST_VIEWS, _LEAST_FIELD_SHARE = 9, 0.8
# A piece spans this many times the greatest parallax, and at least so many view pixels.
_PIECE_PARALLAXES, _LEAST_PIECE = 3, 48
# Light that is smooth over the first share of a piece is taken off, as vignetting differs from view
# to view. The field's rim fades over the second share. Both are the σ of a Gaussian.
_SMOOTH_SHARE, _RIM_SHARE = 0.1, 0.03
# Waves are kept up to so many cycles across a view pixel, and across a piece. Few views alias the
# depth of faster ones, which also show every error of the PSF.
_FASTEST, _MOST_CYCLES = 0.25, 20
# All waves with under so many cycles across a piece are kept, and about as many in each octave
# above. Slabs are compared by those that are slower than this share of the fastest.
_DENSE_CYCLES, _SLOW_SHARE = 8, 0.5
# Textures have grains of these σ. A slab has them in each of so many slices of so many planes, as
# a thin layer would not fit a thick slab, and the misfit would pass for light from far away.
_GRAINS, _SLICES, _PLANES_IN_SLICE = (0.33, 1.5), 3, 2
# Each wave of a piece is a sample. More than so many do not make the fit surer, since the errors of
# the PSF and of the flat field do not average out.
_MOST_SAMPLES = 2000
# Up to this share of a slab's structure shows in the next, where the views are a pixel off.
_LEAKED_SHARE = 0.05
# With this, the fit gets as far as it would with about half as many iterations again.
_OVERSHOOT = 0.6
# The slow waves of binned views have little noise, so the flat field's own errors stand out of it.
# Structure must be this many times stronger than a lenslet grid's to count.
_CAUTION = 5


class ViewRays(NamedTuple):
    """How V views show a plane, by the parallax p of the outermost one.

    It appears moved by the (V, 2) `shifts` + p·`slopes`, and blurred by a Gaussian whose σ is
    `blur`·|p − `focus`|. Those two are (V,), and so is the `brightness`, which may have any unit.
    """

    shifts: Tensor
    slopes: Tensor
    focus: Tensor
    blur: Tensor
    brightness: Tensor


class ViewSpectrum(DepthSpectrum):
    """The depth spectrum of views with these `rays`, which measure the (V, rows, columns) `field`.

    `faces` are the ascending parallaxes at which the slabs begin and end. Measurements have
    `voxels` across a view pixel.
    """

    _overshoot, _caution = _OVERSHOOT, _CAUTION

    def __init__(
        self,
        rays: ViewRays,
        field: Tensor,
        faces: Sequence[float],
        voxels: int,
        device: torch.device,
    ) -> None:
        used = _spread_views(rays.slopes, field.sum((1, 2)))
        rays = ViewRays(*(one[used] for one in rays))
        self._used, self._brightness = used.to(device), rays.brightness[:, None, None].to(device)
        self._sampling = sampling = min(voxels, _MOST_SAMPLING)
        longest = max(_LEAST_PIECE, math.ceil(_PIECE_PARALLAXES * max(map(abs, faces))))
        piece = torch.tensor([min(longest, size) for size in field.shape[1:]])
        self._smooth = max(_SMOOTH_SHARE * float(piece.min()), 1)
        shared = torch.kron(field[used].all(0).float(), torch.ones(sampling, sampling))
        taper = _faded(shared, _RIM_SHARE * sampling * float(piece.min()))
        places, windows = _pieces(taper, (sampling * piece).tolist())
        fastest = min(_FASTEST, _MOST_CYCLES / float(piece.max()))
        cycles = _waves(piece, fastest)
        self._places, self._windows, self._cycles, self._taper = (
            one.to(device) for one in (places, windows, cycles, taper)
        )
        self._kept_share = math.pi * fastest**2

        slabs, frequencies = torch.tensor(faces).unfold(0, 2, 1), cycles / piece
        # The windows' autocorrelation is taken for a Gaussian with the same curvature.
        steps = sum(float(windows.diff(dim=axis).square().sum()) for axis in (1, 2))
        window = 2 * float(windows.square().sum()) / (steps * sampling**2) if steps else 1
        textures = torch.stack(
            [_textures(rays, slabs, grain, self._smooth, window, frequencies) for grain in _GRAINS]
        )
        # What differs from view to view, such as their neighbours' light, has no correlation. It
        # has the specimen's own grains, or is as coarse as the farthest slabs, and would pass for
        # them without a term of its own.
        alone = torch.eye(len(used), dtype=textures.dtype)
        coarsest = textures[-1:, :, [0, -1]]
        unshared = torch.cat([textures.mean((1, 2)), coarsest.mean((1, 2))]) * alone
        speeds = frequencies.norm(dim=1)
        passed = 1 - (-2 * (math.pi * self._smooth * speeds) ** 2).exp()
        noise = passed[None, :, None, None].square() * alone
        slow = max(int((speeds <= _SLOW_SHARE * fastest).sum()), 1)
        super().__init__(textures.flatten(0, 1), unshared, noise, len(used), slow)

    def covariance(self, values: Tensor, weight: Tensor) -> Covariance:
        """Return the covariance of a frame's views at each frequency."""
        values, weight = values[:, self._used], weight[:, self._used]
        values /= values.abs().amax().clamp(min=1e-30) * self._brightness
        light, seen = binned(Measurement(values, weight), self._taper.shape)
        smooth, around = (
            gaussian_blur(one, (self._sampling * self._smooth,) * 2) for one in (light * seen, seen)
        )
        smooth /= around.clamp(min=1e-6)
        # A masked sample has no structure.
        detail = (light - smooth) * (seen > 0)
        # Lenslets never pass quite the light that the scope says, so the views get one brightness.
        filled = (smooth + detail) * (self._taper > 0)
        mean = filled.mean(1, keepdim=True)
        detail /= fit_view_gains(filled, mean.expand_as(filled).clone(), (2, 3), self._sampling**2)
        spectra = torch.fft.rfft2(detail[0].flatten(1)[:, self._places] * self._windows)
        area = self._windows[0].numel()
        waves = spectra[..., self._cycles[:, 0], self._cycles[:, 1]].permute(2, 1, 0)
        level = (mean.flatten()[self._places] * self._windows).sum((1, 2)) / area
        matrix, count = Covariance.of(waves / (area**0.5 * self._sampling), level, self._kept_share)
        return Covariance(matrix, min(count * len(waves), _MOST_SAMPLES))

    def _less_leaks(self, slabs: Tensor, by_grain: Tensor) -> Tensor:
        around = pad(slabs, (1, 1))
        return (slabs - _LEAKED_SHARE * (around[2:] + around[:-2])).maximum(1e-4 * slabs)


def binned(measurement: Measurement, shape: Sequence[int]) -> Measurement:
    """Return a measurement with (y, x) samples in each view, each the mean of what it covers."""
    values, weight = measurement
    total, seen = resize_laterally(values * weight, shape), resize_laterally(weight, shape)
    return Measurement(total / seen.clamp(min=1e-6), seen * (seen.numel() / weight.numel()))


def _spread_views(slopes: Tensor, areas: Tensor) -> Tensor:
    """Return the indices of views that are nearly whole, and as far apart as they can be."""
    least = min(_LEAST_FIELD_SHARE * areas.median(), areas.sort().values[-2])
    whole = (areas >= least).nonzero()[:, 0]
    apart = torch.cdist(slopes[whole], slopes[whole])
    chosen = [int(apart.sum(1).argmin())]
    while len(chosen) < min(_MOST_VIEWS, len(whole)):
        nearest = apart[chosen].amin(0)
        nearest[chosen] = -1
        chosen.append(int(nearest.argmax()))
    return whole[sorted(chosen)]


def _faded(mask: Tensor, sigma: float) -> Tensor:
    """Return a (y, x) mask that rises smoothly from 0 at its rim, over about 2σ samples."""
    margin = math.ceil(3 * sigma)
    blurred = gaussian_blur(pad(mask, [margin] * 4), (sigma, sigma))[margin:-margin, margin:-margin]
    return (2.2 * blurred - 1.2).clamp(min=0).square() * mask


def _pieces(taper: Tensor, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the (pieces, *shape) flat indices and windows of the pieces of a (y, x) `taper`."""
    rows, columns = map(piece_places, taper.shape, shape)
    places = (rows[:, None, :, None] * taper.shape[1] + columns[:, None]).flatten(0, 1)
    # The squares of half-overlapping sines sum to 1, so all places count alike.
    down, across = (((torch.arange(size) + 0.5) * math.pi / size).sin() for size in shape)
    return places, taper.flatten()[places] * down[:, None] * across


def _waves(piece: Tensor, fastest: float) -> Tensor:
    """Return the (waves, 2) cycles across a piece of this size that are kept, the slowest first."""
    rows, columns = (fastest * piece).ceil().long().tolist()
    cycles = torch.cartesian_prod(torch.arange(-rows, rows + 1), torch.arange(columns + 1))
    # A real picture's wave at −k tells the same as that at k.
    cycles = cycles[(cycles[:, 1] > 0) | (cycles[:, 0] > 0)]
    octaves = (cycles.float().norm(dim=1) / _DENSE_CYCLES).log2().floor().long() + 1
    cycles = cycles[(cycles % 2 ** octaves.clamp(min=0)[:, None] == 0).all(1)]
    frequencies, order = (cycles / piece).norm(dim=1).sort(stable=True)
    return cycles[order[frequencies <= frequencies[0].clamp(min=fastest)]]


def _textures(
    rays: ViewRays, slabs: Tensor, grain: float, smooth: float, window: float, frequencies: Tensor
) -> Tensor:
    """Return the (slices, slabs, waves, V, V) covariances of textures with grains of this σ.

    `slabs` is (slabs, 2): the parallax of each one's faces, and `frequencies` is (waves, 2). What
    is `smooth` over that σ was taken off, and `window` is the variance of the windows'
    autocorrelation. The correlation of two views is then a sum of three Gaussians around their
    relative shift, times that of the windows, and each product is transformed exactly.
    """
    planes = _SLICES * _PLANES_IN_SLICE
    shares = ((torch.arange(planes) + 0.5) / planes).view(_SLICES, -1, 1)
    parallax = slabs[:, 0].lerp(slabs[:, 1], shares)
    moved = rays.shifts + parallax[..., None, None] * rays.slopes
    lags = moved[..., None, :] - moved[..., None, :, :]
    own = grain**2 + (rays.blur * (parallax[..., None] - rays.focus)) ** 2
    squared = frequencies.square().sum(1)
    total = torch.zeros(_SLICES, *lags.shape[2:5], len(frequencies), dtype=torch.complex64)
    for times, factor in enumerate((1, -2, 1)):
        variance = (own[..., None] + own[..., None, :] + times * smooth**2)[..., None]
        kept = window / (window + variance)
        fading = lags.square().sum(-1, keepdim=True) / (2 * (window + variance))
        fading = fading + 2 * math.pi**2 * variance * kept * squared
        # The tails are cut off well above the subnormal numbers, which are slow to compute with.
        size = kept * (-fading).clamp(min=-30).exp()
        total += factor * torch.polar(size, -2 * math.pi * kept * (lags @ frequencies.T)).mean(1)
    return total.movedim(4, 2)
