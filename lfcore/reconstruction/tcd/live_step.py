"""One denoising step of the `live` preset, and what its network is told of the microscope."""

import copy
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pad

from lfcore.common.devices import network_dtype, reduced_precision
from lfcore.common.filters import gaussian_blur
from lfcore.common.progress import check_cancelled
from lfcore.operators.base import ForwardModel

from ..weights import PixelWeights
from .first_estimate import Regularisation, SolverBudget
from .unet3d import UNet3d


@dataclass(frozen=True)
class NetworkInputSettings:
    """How the networks' inputs are made and scaled. All `live` weights were trained with these."""

    # The λ of each regularised inverse W, as shares of the operator's largest eigenvalue.
    lambdas: tuple[float, ...] = (1e-2, 1e-3)
    # The microscope and the regularisation are told as logarithms over these typical values. The
    # parallax is that between two planes, in view pixels.
    typical_parallax: float = 0.3
    typical_cycles: float = 8
    typical_voxels: float = 4
    typical_views: float = 120
    typical_smoothing: float = 0.05
    # Views that are not interleaved have no coarse planes near the focus. So each of their planes
    # is described as if it lay this far from it, to neither side.
    resolved_parallax: float = 8
    # Training adds noise of these deviations to the nine features of a plane.
    jitter: tuple[float, ...] = (0, 0, 0, 0, 0.3, 0.4, 0.5, 0, 0.7)
    # Brightness is judged over this σ in view pixels, and above this share of the mean power.
    local_sigma: float = 4
    local_floor: float = 1e-3
    # The local misfit is told as a logarithm, from this least value, plus this offset.
    least_misfit: float = 1e-3
    misfit_offset: float = 2.5
    # The weight of the residuals beside the volumes, and the share of one that the margin takes.
    residual_scale: float = 2
    margin_step: float = 0.5


SETTINGS = NetworkInputSettings()
# Each plane has the nine features of the microscope, and two of the frame's regularisation.
_PLANE_FEATURES = 9 + 2


class Conditioning:
    """A forward model, with what the `live` networks are told of it. It serves every frame.

    `inverse` is the operator's regularised inverse W. `planes` is (z, 9): four features of each
    plane's parallax, and five constants of the microscope. `place` is (1, z, y, x): where each
    voxel lies in its view pixel, which matters only near the focus.
    """

    def __init__(self, operator: ForwardModel, budget: SolverBudget) -> None:
        self.operator, self.budget = operator, budget
        self.inverse = operator.regularised_inverse(SETTINGS.lambdas)
        sampling = operator.sampling
        parallax, voxels = sampling.parallax, sampling.voxels
        shift = parallax.abs()
        if not sampling.interleaved:
            parallax, shift = 0 * parallax, torch.full_like(shift, SETTINGS.resolved_parallax)
        constants = (
            math.log(sampling.z_step_um * sampling.parallax_per_um / SETTINGS.typical_parallax),
            math.log(sampling.parallax_per_um * sampling.view_pixel_um),
            math.log(sampling.cutoff_cycles / SETTINGS.typical_cycles),
            math.log(voxels / SETTINGS.typical_voxels) * 2,
            math.log(sampling.views / SETTINGS.typical_views),
        )
        features = [(-shift).exp(), (-shift / 4).exp(), parallax.tanh(), shift.log1p()]
        features += [torch.full_like(shift, value) for value in constants]
        self.planes = torch.stack(features, 1).to(operator.device)
        wave = (2 * math.pi * (torch.arange(voxels) + 0.5) / voxels).cos()
        place = (wave[:, None] + wave) * (-shift / 2).exp()[:, None, None]
        self.place = place.to(operator.device).repeat(1, 1, *sampling.view_shape)

    def jittered(self, rng: np.random.Generator) -> Self:
        """Return a copy with noise added to the microscope's constants, for training.

        From exact constants, a network learns to recognise each microscope and its flaws, which
        does harm on a new microscope.
        """
        other = copy.copy(self)
        other.planes = self.planes + self.planes.new_tensor(rng.normal(0, SETTINGS.jitter))
        return other

    def plane_features(self, regularisation: Regularisation) -> Tensor:
        """Return all that the networks are told of each plane of a batch, as (batch, z, 11)."""
        smoothing = (regularisation.smoothing / SETTINGS.typical_smoothing + 0.01).log()
        own = torch.stack([smoothing, 2 * regularisation.psf_mismatch - 1], 1)
        shared = self.planes.expand(len(own), -1, -1)
        return torch.cat([shared, own[:, None].expand(-1, shared.shape[1], -1)], 2)


class DenoisingStep(nn.Module):
    """One step of TCD predicts the clean volume, from the current volume x and its residuals.

    The residuals are W(y − Ax), for the measurement y and the regularised inverse W of each λ. A
    U-Net looks at them, and says voxel by voxel how much of each to add, and how to scale, shift
    and smooth the volume.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        count, widths = len(SETTINGS.lambdas), [width, width * 3 // 2, width * 2]
        self.unet = UNet3d(2 + count, 3, _PLANE_FEATURES, 3 + count, widths)
        self.gains = nn.Parameter(torch.tensor([0.3] + [0.0] * (count - 1)))

    def forward(
        self,
        conditioning: Conditioning,
        weighted: Tensor,
        weights: PixelWeights,
        volume: Tensor,
        prediction: Tensor,
        condition: Tensor,
        plane_features: Tensor,
    ) -> Tensor:
        """Return the clean volume, in the operator's layout as the current `volume` x is.

        `weighted` is the measurement y times its weights, and `prediction` is Ax. `condition` is
        the first estimate as (batch, z, y, x).
        """
        operator, weight = conditioning.operator, weights.weight
        voxels = operator.sampling.voxels
        miss = weighted / operator.view_gains(weighted, prediction, weight) - prediction * weight
        updates = torch.unflatten(conditioning.inverse(miss), 0, (-1, len(self.gains))).unbind(1)

        current = operator.to_zyx(volume)
        residuals = [operator.to_zyx(update) for update in updates]
        # Outside the frame the volume only has to explain the frame's edge.
        margin = volume.add(updates[0], alpha=SETTINGS.margin_step)
        del updates
        with torch.no_grad():
            size = current.shape[2:]
            power = avg_pool2d(current.square().mean(1, keepdim=True), voxels)
            scale = interpolate(_local_rms(power), size, mode="bilinear")
            # How much is left unexplained tells the network how noisy or how flawed the frame is.
            missed, seen = (
                operator.to_views(v.square()).mean(1)[:, None] for v in (miss, weighted)
            )
            misfit = (_local_rms(missed) / _local_rms(seen)).clamp(SETTINGS.least_misfit, 1)
            misfit = interpolate(misfit.log() + SETTINGS.misfit_offset, size, mode="bilinear")
        dtype = network_dtype(operator.device)
        scaled = (current, 1), (condition, 1), *((r, SETTINGS.residual_scale) for r in residuals)
        inputs = [_compressed(v * (factor / scale)).to(dtype) for v, factor in scaled]
        conditions = [operator.to_zyx(weights.sensitivity), conditioning.place, misfit]
        conditions = [v.to(dtype).expand_as(current) for v in conditions]
        with reduced_precision(operator.device):
            offset, growth, smoothing, *gates = self.unet(inputs, conditions, plane_features)

        check_cancelled()
        clean = current.addcmul(offset, scale).addcmul_(growth, current)
        # Averaging over a view pixel's width takes out whatever repeats with the views' sampling.
        clean.addcmul_(smoothing, _box_mean(current, voxels).sub_(current))
        for gain, gate, residual in zip(self.gains, gates, residuals, strict=True):
            clean.addcmul_(gain + gate.float(), residual)
        return operator.from_zyx(clean, margin).relu_()


def _local_rms(power: Tensor) -> Tensor:
    """Return the square root of a (batch, 1, rows, columns) `power`, after a blur of it.

    Divided by this local brightness, a dim corner of a large frame looks to the network like a
    bright one.
    """
    floor = SETTINGS.local_floor * power.mean((2, 3), keepdim=True)
    return (gaussian_blur(power, (SETTINGS.local_sigma,) * 2) + floor + 1e-20).sqrt()


def _box_mean(volumes: Tensor, side: int) -> Tensor:
    """Return the mean of (batch, z, y, x) volumes over a centred square of `side` voxels."""
    taps = volumes.new_ones(side | 1)
    if side % 2 == 0:
        taps[:1] = taps[-1:] = 0.5  # A single element would be sent from the host.
    planes = volumes.shape[1]
    box = torch.outer(taps, taps).expand(planes, 1, -1, -1) / side**2
    return conv2d(pad(volumes, [side // 2] * 4, "replicate"), box, groups=planes)


def _compressed(volume: Tensor) -> Tensor:
    """Map values linearly near 0 and by their square root far from it, to tame a bright bead."""
    return volume * volume.abs().add_(1).rsqrt_()
