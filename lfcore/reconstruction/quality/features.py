"""The features that inter-class detection (ICD) measures in the volume of TCD's first step.

Each feature is a ratio of sums over the specimen, in lengths that the optics set. So none changes
with the camera's gain, with empty space or more of the same specimen, or with the z step. For that,
the planes are first regrouped into slabs, each as deep as a fixed amount of parallax.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from lfcore.common.filters import gaussian_blur, overlap_matrix, resize_laterally
from lfcore.operators.base import Sampling

# Every volume is brought to this many voxels across a view pixel.
_VOXELS = 4
# The depth of a slab, as the view pixels by which the outermost ray moves across it.
_SLAB_PARALLAX = 0.7
_TINY = 1e-12
# A block belongs half to the specimen at this share of its typical brightness.
_SPECIMEN_SHARE = 0.3
# The σ, in voxels, of the blur before the first scale, between scales, and for the widest one.
_FIRST_SIGMA, _SCALE_SIGMA, _WIDE_SIGMA = 0.8, 0.9, 2.5
# The σ over which edges count as parallel, near and far, and below which texture is detail.
_PARALLEL_SIGMAS, _DETAIL_SIGMA = (3, 9), 3
# These keep the logarithms finite: of any feature, of the unevenness, and of the odds of a share.
_FEATURE_FLOOR, _UNEVEN_FLOOR, _ODDS_CEILING = 1e-4, 0.03, 1.02

# The paper's five come first. Model files hold features, so any change to them or to the settings
# above needs a new version of that format.
FEATURE_COUNT = 33


def icd_features(volumes: Tensor, sampling: Sampling, most_pixels: int | None = None) -> Tensor:
    """Return the (batch, FEATURE_COUNT) logarithmic features of (batch, z, y, x) volumes.

    With `most_pixels`, only the brightest square of that many view pixels across is examined.
    """
    planes = volumes.shape[1]
    parallax = planes * sampling.z_step_um * sampling.parallax_per_um
    slabs = min(max(1, round(parallax / _SLAB_PARALLAX)), 3 * planes)
    volumes = volumes.abs().nan_to_num(0, 0)
    volumes = volumes / volumes.amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    volumes = torch.einsum("sz,bzyx->bsyx", overlap_matrix(planes, slabs, volumes.device), volumes)
    view_shape = sampling.view_shape
    if most_pixels:
        voxels = volumes.shape[2] // view_shape[0]
        view_shape = min(view_shape[0], most_pixels), min(view_shape[1], most_pixels)
        volumes = torch.stack([_brightest(volume, view_shape, voxels) for volume in volumes])
    volumes = resize_laterally(volumes, [_VOXELS * count for count in view_shape])
    # In units of the brightness that a typical photon comes from.
    volumes = volumes * _ratio(volumes, volumes.square())[:, None, None, None]
    found = torch.stack([*_statistics(volumes), *_shapes(volumes)], 1)
    return found.nan_to_num(0, 0, 0).clamp(min=0).add(_FEATURE_FLOOR).log()


def _brightest(volume: Tensor, view_shape: tuple[int, int], voxels: int) -> Tensor:
    """Crop a (z, y, x) volume to its brightest (rows, columns) of view pixels."""
    for axis, count in enumerate(view_shape, 1):
        power = volume.square().sum((0, 3 - axis)).unfold(0, count * voxels, voxels).sum(1)
        inside = torch.arange(count * voxels, device=volume.device) + voxels * power.argmax()
        volume = volume.index_select(axis, inside)
    return volume


def _statistics(volumes: Tensor) -> list[Tensor]:
    """Return the paper's five features, over the blocks of voxels in and around the specimen.

    They are the mean, standard deviation, variance, and the L1 and L2 norms per voxel. The first
    step's volume is not negative, so the L1 norm is taken about the mean, as it would otherwise be
    the mean itself.
    """
    around = gaussian_blur(avg_pool2d(volumes, _VOXELS), (1, 1, 1))
    typical = _ratio(around.square(), around)[:, None, None, None]
    region = (around / (_SPECIMEN_SHARE * typical + _TINY) - 0.5).clamp(0, 1)

    def mean(values: Tensor) -> Tensor:
        return _ratio(avg_pool2d(values, _VOXELS) * region, region)

    level = mean(volumes)
    deviation = volumes - level[:, None, None, None]
    variance = mean(deviation.square())
    return [level, variance.sqrt(), variance, mean(deviation.abs()), (variance + level**2).sqrt()]


def _shapes(volumes: Tensor) -> list[Tensor]:
    """Return (batch,) features of the texture and depth of (batch, slabs, y, x) volumes.

    They are measured at three scales: with voxels of a quarter, a half and a whole view pixel.
    """
    level = gaussian_blur(volumes, (_FIRST_SIGMA,) * 2)
    found = [_ratio((volumes - level).square(), volumes.square())]
    for _ in range(3):
        found += _texture(level) + _depth(level)
        last, level = level, gaussian_blur(avg_pool2d(level, 2), (_SCALE_SIGMA,) * 2)
    wide = gaussian_blur(last, (_WIDE_SIGMA,) * 2)
    return [*found, _ratio(wide.square(), last.square()), *_depth(wide)]


def _texture(level: Tensor) -> list[Tensor]:
    """Return six (batch,) features of the lateral texture of (batch, slabs, y, x) volumes.

    They tell how fine it is, how parallel its edges run over a short and over a long distance, how
    much it has ridges and not spots, how uneven it is in brightness, and how nearly periodic.
    """
    power, wider = level.square(), pad(level, (1, 1, 1, 1), "replicate")
    down, right = wider[..., 2:, :] - wider[..., :-2, :], wider[..., 2:] - wider[..., :-2]
    dy, dx = down[..., 1:-1], right[..., 1:-1, :]
    dyy, dxx = wider.diff(2, -2)[..., 1:-1], wider.diff(2, -1)[..., 1:-1, :]
    dxy = (down[..., 2:] - down[..., :-2]) / 4
    slope, bend = dy.square() + dx.square(), (dyy + dxx).square()
    direction = torch.stack([dy.square() - dx.square(), 2 * dx * dy, slope])
    parallel = []
    for width in _PARALLEL_SIGMAS:
        cosine, sine, strength = gaussian_blur(
            gaussian_blur(direction, (width, width), sparse=True), (1, 0, 0)
        )
        parallel.append(_odds(_ratio(torch.hypot(cosine, sine), strength)))
    ridges = _ratio(((dyy - dxx).square() + 4 * dxy.square()) * power, bend * power)
    uneven = _ratio(power.square(), power * level) * _ratio(power, power * level) - 1
    detail = level - gaussian_blur(level, (_DETAIL_SIGMA,) * 2)
    periodic = _ratio(-detail * (dyy + dxx), bend) * _ratio(-detail * (dyy + dxx), detail.square())
    return [_ratio(slope, power), *parallel, ridges, uneven + _UNEVEN_FLOOR, _odds(periodic)]


def _depth(level: Tensor) -> list[Tensor]:
    """Return how fast (batch, slabs, y, x) specimens change with depth, and how thick they are."""
    power = level.square()
    ends = power[:, :1] + power[:, -1:]
    change = _ratio(level.diff(dim=1).square(), power) + _ratio(ends, power)
    return [change, _ratio(level.sum(1, keepdim=True).square(), power)]


def _odds(share: Tensor) -> Tensor:
    return share.clamp(0, 1) / (_ODDS_CEILING - share.clamp(0, 1))


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    """Return the (batch,) sum of each volume of `above`, over that of `below`."""
    return above.sum((1, 2, 3)) / below.sum((1, 2, 3)).clamp(min=_TINY)
