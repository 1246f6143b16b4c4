"""The last stage of the `live` preset, which makes the networks' volume explain its frame."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur
from lfcore.operators.base import ITEM_AXES, ForwardModel, item_sums, per_item

from ..rld import RichardsonLucy
from ..smoothing import smooth_planes, smooth_ridges
from ..weights import PixelWeights


@dataclass(frozen=True)
class ConsistencySettings:
    """The tuned values of the last correction."""

    # With a full mismatch of the PSF, the coarsely sampled planes get this share of RLD's blur.
    blur_share: float = 0.75
    # Through an exact PSF ridges get this share of their smoothing, and each `ridge_mismatch` adds
    # a whole one, up to 1.
    ridge_share: float = 0.3
    ridge_mismatch: float = 0.25
    # A Gaussian has lost all but a thousandth of its light at this many σ.
    reach_sigmas: float = 3.3
    # With a full mismatch, at least this share of the frame's light is put back as haze.
    least_haze: float = 0.01
    # With no bound, light from beyond the z range would pile up in the outermost planes.
    most_gain: float = 1.3
    # At the volume's edge, light is compared after this blur, and above this share of its mean. The
    # gain that follows lies within these bounds, and fades over this distance from the edge.
    edge_blur_voxels: float = 0.7
    edge_floor: float = 0.05
    edge_gain_bounds: tuple[float, float] = (0.5, 2)
    edge_fade_voxels: float = 3


SETTINGS = ConsistencySettings()


def enforce_consistency(
    operator: ForwardModel,
    measurements: Tensor,
    weights: PixelWeights,
    volumes: Tensor,
    start: Tensor,
    psf_mismatch: Tensor,
    wanted_iterations: Tensor,
    iterations: int,
) -> Tensor:
    """Return (batch, z, y, x) volumes, near the networks' `volumes`, that explain the frames.

    The networks leave out light that they cannot place, the more so the greater the `psf_mismatch`.
    That light is put back as an even haze, which Richardson-Lucy then moves to where the frame has
    it. In the planes of `Sampling.blur_voxels`, the finest detail rests on diffraction that only an
    exact PSF predicts, so they are blurred in proportion to the mismatch. Their ridges are
    smoothed lengthwise, and fully so from a slight mismatch on.

    `start` is the first estimate, in the operator's layout. `psf_mismatch` and `wanted_iterations`
    are (batch,). The whole batch goes through `iterations`, but each frame takes only its
    `wanted_iterations` of them, which need not be a whole number.
    """

    def smoothed(zyx: Tensor) -> Tensor:
        share = SETTINGS.blur_share
        reach = share * SETTINGS.reach_sigmas
        return smooth_planes(zyx, operator.sampling, share * psf_mismatch, reach)

    mismatch = per_item(psf_mismatch)
    volumes = smoothed(volumes * _edge_gain(volumes, operator.to_zyx(start)) ** (1 - mismatch))
    whole = operator.from_zyx(volumes, start)
    light = item_sums(measurements.clamp(min=0) * weights.weight)
    missing = light - item_sums(whole * weights.sensitivity)
    missing = missing.maximum(SETTINGS.least_haze * mismatch * light)
    haze = missing / weights.total_sensitivity.clamp(min=1e-6)
    deconvolution = RichardsonLucy(operator, measurements, weights, start=whole.add_(haze))
    corrected = deconvolution.after(1)
    for done in range(1, iterations):
        corrected.lerp_(deconvolution.after(1), (per_item(wanted_iterations) - done).clamp(0, 1))
    volumes += haze
    # The correction has the views' pixel grid in it, so it is smoothed once more than the volume.
    gain = operator.to_zyx(corrected) / volumes.clamp(min=1e-30)
    volumes *= smoothed(smoothed(gain.clamp_(max=SETTINGS.most_gain)))
    along = (SETTINGS.ridge_share + psf_mismatch / SETTINGS.ridge_mismatch).clamp(max=1)
    return smooth_ridges(volumes, operator.sampling, along)


def _edge_gain(volumes: Tensor, start: Tensor) -> Tensor:
    """Return the (batch, 1, y, x) gain that gives the edge of `volumes` the light of `start`.

    At the lateral edge, the networks see their own padding, so the first estimate `start` is the
    better guide. Both are (batch, z, y, x), and their light is compared as a sum over depth.
    """
    sigmas = (SETTINGS.edge_blur_voxels,) * 2
    wanted, found = (gaussian_blur(v.sum(1, keepdim=True), sigmas) for v in (start, volumes))
    floor = SETTINGS.edge_floor * wanted.mean(ITEM_AXES, keepdim=True) + 1e-30
    rows, columns = (torch.arange(n, device=volumes.device) for n in volumes.shape[2:])
    to_edge = torch.minimum(rows.minimum(rows.flip(0))[:, None], columns.minimum(columns.flip(0)))
    gain = ((wanted + floor) / (found + floor)).clamp(*SETTINGS.edge_gain_bounds)
    return gain.pow((-to_edge / SETTINGS.edge_fade_voxels).exp())
