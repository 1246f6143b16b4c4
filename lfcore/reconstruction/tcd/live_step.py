"""One step of the `live` preset."""

import copy
import math
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pad

from lfcore.common.devices import network_dtype, reduced_precision
from lfcore.common.filters import gaussian_blur
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from ..weights import PixelWeights
from .first_estimate import SolverBudget
from .unet3d import UNet3d

# JOINED: What the `live` networks are told of a microscope.


# The λ of each W, as shares of the operator's largest eigenvalue.
LAMBDAS = 1e-2, 1e-3


class Conditioning:
    """It is built once and serves every frame."""

    def __init__(self, projector: SymmetricOperator, effort: SolverBudget) -> None:
        self.projector, self.effort = projector, effort
        self.inverses = projector.inverses(LAMBDAS)
        optics, voxels = projector.optics, projector.voxels
        parallax = torch.tensor(optics.depths_um) * optics.parallax_lenslets_per_um
        shift = parallax.abs()
        constants = (
            math.log(optics.z_step_um * optics.parallax_lenslets_per_um / 0.3),
            math.log(optics.parallax_lenslets_per_um * optics.sample_pitch_um),
            math.log(optics.cycles_per_lenslet / 8),
            math.log(voxels / 4) * 2,
            math.log(int(projector.kept.sum()) / 120),
        )
        traits = [(-shift).exp(), (-shift / 4).exp(), parallax.tanh(), shift.log1p()]
        traits += [torch.full_like(shift, value) for value in constants]
        self.planes = torch.stack(traits, 1).to(projector.device)
        # Where each voxel lies under its lenslet, which matters only near the native plane.
        wave = (2 * math.pi * (torch.arange(voxels) + 0.5) / voxels).cos()
        cell = (wave[:, None] + wave) * (-shift / 2).exp()[:, None, None]
        self.cell = cell.to(projector.device).repeat(1, 1, *projector.lenslets)

    def jittered(self, rng: np.random.Generator) -> Self:
        """A copy with its constants a little off, for training. From exact ones, a network learns
        to recognise each microscope and its flaws, which does harm on a new one."""
        other = copy.copy(self)
        spread = 0, 0, 0, 0, 0.3, 0.4, 0.5, 0, 0.7
        other.planes = self.planes + self.planes.new_tensor(rng.normal(0, spread))
        return other


# What the networks are told of each plane: `Conditioning.planes`, and the `Regularisation`.
_PLANE_FEATURES = 9 + 2


class DenoisingStep(nn.Module):
    """Predicts the clean volume, from the current one and from what it leaves unexplained.

    The frame comes multiplied by its weights.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        count, widths = len(LAMBDAS), [width, width * 3 // 2, width * 2]
        self.unet = UNet3d(2 + count, 3, _PLANE_FEATURES, 3 + count, widths)
        self.gains = nn.Parameter(torch.tensor([0.3] + [0.0] * (count - 1)))

    def forward(
        self,
        instrument: Conditioning,
        frame: Tensor,
        coverage: PixelWeights,
        volume: Tensor,
        condition: Tensor,
        planes: Tensor,
    ) -> Tensor:
        projector = instrument.projector
        prediction = projector.project(volume)
        miss = frame / coverage.view_gains(frame, prediction) - prediction * coverage.weight
        updates = torch.unflatten(instrument.inverses(miss), 2, (-1, len(self.gains))).unbind(3)

        current = projector.to_zyx(volume)
        residuals = [projector.to_zyx(update) for update in updates]
        # Outside the frame the volume only has to explain the frame's edge.
        margin = volume.add(updates[0], alpha=0.5)
        del updates
        with torch.no_grad():
            size = current.shape[2:]
            power = avg_pool2d(current.square().mean(1, keepdim=True), projector.voxels)
            scale = interpolate(_local_rms(power), size, mode="bilinear")
            # How much is left unexplained tells the network how noisy or how flawed the frame is.
            missed, seen = (v.square().mean(3).permute(2, 0, 1)[:, None] for v in (miss, frame))
            misfit = (_local_rms(missed) / _local_rms(seen)).clamp(1e-3, 1).log() + 2.5
            misfit = interpolate(misfit, size, mode="bilinear")
        dtype = network_dtype(projector.device)
        inputs = [
            _compressed(v * (weight / scale)).to(dtype)
            for v, weight in ((current, 1), (condition, 1), *((r, 2) for r in residuals))
        ]
        conditions = [projector.to_zyx(coverage.sensitivity), instrument.cell, misfit]
        conditions = [v.to(dtype).expand_as(current) for v in conditions]
        with reduced_precision(projector.device):
            offset, growth, smoothing, *gates = self.unet(inputs, conditions, planes)

        clean = current.addcmul(offset, scale).addcmul_(growth, current)
        # Averaging over a lenslet's width takes out whatever repeats with the lenslets.
        clean.addcmul_(smoothing, _lenslet_mean(current, projector.voxels).sub_(current))
        for gain, gate, residual in zip(self.gains, gates, residuals, strict=True):
            clean.addcmul_(gain + gate.float(), residual)
        return projector.from_zyx(clean, margin).relu_()


def _local_rms(power: Tensor) -> Tensor:
    """The root of a (batch, 1, rows, columns) power, averaged over some lenslets around.

    In such units, a dim corner of a large frame looks to the network like a bright one.
    """
    return (gaussian_blur(power, (4, 4)) + 1e-3 * power.mean((2, 3), keepdim=True) + 1e-20).sqrt()


def _lenslet_mean(volume: Tensor, voxels: int) -> Tensor:
    taps = volume.new_ones(voxels | 1)
    if voxels % 2 == 0:
        taps[:1] = taps[-1:] = 0.5  # A single element would be sent from the host.
    planes = volume.shape[1]
    box = torch.outer(taps, taps).expand(planes, 1, -1, -1) / voxels**2
    return conv2d(pad(volume, [voxels // 2] * 4, "replicate"), box, groups=planes)


def _compressed(volume: Tensor) -> Tensor:
    """Linear near 0 and a square root far from it, which tames a bright bead."""
    return volume * volume.abs().add_(1).rsqrt_()
