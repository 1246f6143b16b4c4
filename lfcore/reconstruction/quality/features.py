"""What ICD measures in the first step's volume.

Each feature is a ratio of sums over the specimen, in lengths that the optics set. So none changes
with the camera's gain, with empty space or more of the same specimen, or with the z step.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from lfcore.common.filters import gaussian_blur, overlap_matrix, resize_laterally
from lfcore.operators.lenslet.symmetric import SymmetricOperator

_VOXELS = 4
# The depth of a slab, as the lenslets by which the outermost ray moves across it.
_SLAB_PARALLAX = 0.7
_TINY = 1e-12

# The paper's five come first. Model files hold these, so a change needs a new version of them.
FEATURE_COUNT = 33


def icd_features(
    volumes: Tensor, projector: SymmetricOperator, most_lenslets: int | None = None
) -> Tensor:
    """(batch, COUNT) logarithms, of (batch, z, y, x) volumes under the projector's frame, or of
    the brightest square of `most_lenslets` in each."""
    optics, planes = projector.optics, volumes.shape[1]
    parallax = planes * optics.z_step_um * optics.parallax_lenslets_per_um
    slabs = min(max(1, round(parallax / _SLAB_PARALLAX)), 3 * planes)
    volumes = volumes.abs().nan_to_num(0, 0)
    volumes = volumes / volumes.amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    volumes = torch.einsum("sz,bzyx->bsyx", overlap_matrix(planes, slabs, volumes.device), volumes)
    lenslets = projector.lenslets
    if most_lenslets:
        voxels = volumes.shape[2] // lenslets[0]
        lenslets = min(lenslets[0], most_lenslets), min(lenslets[1], most_lenslets)
        volumes = torch.stack([_brightest(volume, lenslets, voxels) for volume in volumes])
    volumes = resize_laterally(volumes, [_VOXELS * count for count in lenslets])
    # In units of the brightness that a typical photon comes from.
    volumes = volumes * _ratio(volumes, volumes.square())[:, None, None, None]
    found = torch.stack([*_statistics(volumes), *_shapes(volumes)], 1)
    return found.nan_to_num(0, 0, 0).clamp(min=0).add(1e-4).log()


def _brightest(volume: Tensor, lenslets: tuple[int, int], voxels: int) -> Tensor:
    for axis, count in enumerate(lenslets, 1):
        power = volume.square().sum((0, 3 - axis)).unfold(0, count * voxels, voxels).sum(1)
        inside = torch.arange(count * voxels, device=volume.device) + voxels * power.argmax()
        volume = volume.index_select(axis, inside)
    return volume


def _statistics(volumes: Tensor) -> list[Tensor]:
    """Mean, standard deviation, variance, and the L1 and L2 norms per voxel, of the lenslet-sized
    blocks in and around the specimen. The first step's volume is not negative, so the L1 norm is
    taken about the mean, as it would otherwise be the mean itself."""
    around = gaussian_blur(avg_pool2d(volumes, _VOXELS), (1, 1, 1))
    typical = _ratio(around.square(), around)[:, None, None, None]
    region = (around / (0.3 * typical + _TINY) - 0.5).clamp(0, 1)

    def mean(values: Tensor) -> Tensor:
        return _ratio(avg_pool2d(values, _VOXELS) * region, region)

    level = mean(volumes)
    deviation = volumes - level[:, None, None, None]
    variance = mean(deviation.square())
    return [level, variance.sqrt(), variance, mean(deviation.abs()), (variance + level**2).sqrt()]


def _shapes(volumes: Tensor) -> list[Tensor]:
    """How the specimen is built, at a quarter of a lenslet, at a half, and at a whole one."""
    level = gaussian_blur(volumes, (0.8, 0.8))
    found = [_ratio((volumes - level).square(), volumes.square())]
    for _ in range(3):
        found += _texture(level) + _depth(level)
        last, level = level, gaussian_blur(avg_pool2d(level, 2), (0.9, 0.9))
    wide = gaussian_blur(last, (2.5, 2.5))
    return [*found, _ratio(wide.square(), last.square()), *_depth(wide)]


def _texture(level: Tensor) -> list[Tensor]:
    """Within the slabs: how fine, how parallel near and far, how like ridges and not spots, how
    uneven in brightness, and how nearly of one period."""
    power, wider = level.square(), pad(level, (1, 1, 1, 1), "replicate")
    down, right = wider[..., 2:, :] - wider[..., :-2, :], wider[..., 2:] - wider[..., :-2]
    dy, dx = down[..., 1:-1], right[..., 1:-1, :]
    dyy, dxx = wider.diff(2, -2)[..., 1:-1], wider.diff(2, -1)[..., 1:-1, :]
    dxy = (down[..., 2:] - down[..., :-2]) / 4
    slope, bend = dy.square() + dx.square(), (dyy + dxx).square()
    direction = torch.stack([dy.square() - dx.square(), 2 * dx * dy, slope])
    parallel = []
    for width in (3, 9):
        cosine, sine, strength = gaussian_blur(
            gaussian_blur(direction, (width, width), sparse=True), (1, 0, 0)
        )
        parallel.append(_odds(_ratio(torch.hypot(cosine, sine), strength)))
    ridges = _ratio(((dyy - dxx).square() + 4 * dxy.square()) * power, bend * power)
    uneven = _ratio(power.square(), power * level) * _ratio(power, power * level) - 1
    detail = level - gaussian_blur(level, (3, 3))
    periodic = _ratio(-detail * (dyy + dxx), bend) * _ratio(-detail * (dyy + dxx), detail.square())
    return [_ratio(slope, power), *parallel, ridges, uneven + 0.03, _odds(periodic)]


def _depth(level: Tensor) -> list[Tensor]:
    """How fast it changes from slab to slab, and how many slabs thick it is."""
    power = level.square()
    ends = power[:, :1] + power[:, -1:]
    change = _ratio(level.diff(dim=1).square(), power) + _ratio(ends, power)
    return [change, _ratio(level.sum(1, keepdim=True).square(), power)]


def _odds(share: Tensor) -> Tensor:
    return share.clamp(0, 1) / (1.02 - share.clamp(0, 1))


def _ratio(above: Tensor, below: Tensor) -> Tensor:
    return above.sum((1, 2, 3)) / below.sum((1, 2, 3)).clamp(min=_TINY)
