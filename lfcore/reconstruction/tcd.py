"""Three-step conditional diffusion (TCD), in its `live` preset.

The networks never see raw views. They see volumes that the operator made, so the optics stay
outside the weights and one model serves any microscope.
"""

import copy
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pad

from ..devices import network_dtype
from ..errors import check_range
from ..filters import blur
from ..microscope.native_plane import smooth_native_planes
from ..microscope.projector import Projector
from .anchoring import anchored
from .coverage import Coverage
from .rld import deconvolve
from .unet import UNet


@dataclass(frozen=True)
class TcdConfig:
    """`regularisations` are the λ of each W, as shares of the operator's largest eigenvalue."""

    steps: int = 3
    widths: tuple[int, ...] = (32, 48, 64)
    start_iterations: int = 20
    regularisations: tuple[float, ...] = (1e-2, 1e-3)
    fewest_voxels_per_lenslet: int = 2

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1, 8)
        check_range("the number of widths", len(self.widths), 2, 3)
        check_range("start_iterations", self.start_iterations, 1, 256)
        check_range("the number of regularisations", len(self.regularisations), 1, 4)
        check_range("fewest_voxels_per_lenslet", self.fewest_voxels_per_lenslet, 1, 6)
        for width in self.widths:
            check_range("a width", width, 1, 256)
        for regularisation in self.regularisations:
            check_range("a regularisation", regularisation, 1e-5, 1)


class Instrument:
    """What a model needs to know of one microscope. It is built once and serves every frame."""

    def __init__(self, projector: Projector, config: TcdConfig) -> None:
        self.projector = projector
        self.inverses = projector.inverses(config.regularisations)
        optics, voxels = projector.optics, projector.voxels
        parallax = torch.tensor(optics.depths_um) * optics.spread_per_um
        shift = parallax.abs()
        constants = (
            math.log(optics.z_step_um * optics.spread_per_um / 0.3),
            math.log(optics.spread_per_um * optics.sample_pitch_um),
            math.log(optics.cycles_per_lenslet / 8),
            math.log(voxels / 4) * 2,
            math.log(int(projector.kept.sum()) / 120),
        )
        features = [(-shift).exp(), (-shift / 4).exp(), parallax.tanh(), shift.log1p()]
        features += [torch.full_like(shift, value) for value in constants]
        self.planes = torch.stack(features, 1).to(projector.device)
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


@torch.no_grad()
def first_estimate(
    projector: Projector, frame: Tensor, coverage: Coverage, config: TcdConfig
) -> Tensor:
    """The condition, in cells: a deconvolution that the networks then sharpen and clean."""
    return deconvolve(projector, frame, coverage, config.start_iterations, relaxation=1.25)


class Tcd(nn.Module):
    """The deterministic sampler of equations 6 to 8, with a network for each step."""

    def __init__(self, config: TcdConfig) -> None:
        super().__init__()
        self.config = config
        self.steps = nn.ModuleList(_Step(config) for _ in range(config.steps))
        # √(1−ᾱ)/√ᾱ at evenly spaced times of DDPM's linear schedule, from t = T down to t = 0.
        alphas = torch.cat([torch.ones(1), (1 - torch.linspace(1e-4, 0.02, 1000)).cumprod(0)])
        alphas = alphas[torch.linspace(1000, 0, config.steps + 1).long()]
        self.sigmas: list[float] = ((1 - alphas) / alphas).sqrt().tolist()
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @torch.no_grad()
    def reconstruct(self, instrument: Instrument, frame: Tensor, coverage: Coverage) -> Tensor:
        """A frame in cells to a (batch, z, y, x) volume, in proportion to its light."""
        projector = instrument.projector
        start = first_estimate(projector, frame, coverage, self.config)
        volume = self(instrument, frame, coverage, start)
        # Detail within a lenslet's width, near the native plane, rests on diffraction that only
        # an exact PSF predicts. So it is smoothed as far as the pupil departs from the model:
        # by under 3% where the PSF is exact, and by 10% or more on a real microscope.
        unit = start.mean((0, 1, 3), keepdim=True).clamp(min=1e-30)
        gains = coverage.view_gains(frame * coverage.weight / unit, projector.project(start / unit))
        pupil = gains * coverage.weight.mean((0, 1))
        doubt = ((pupil.std(1) / pupil.mean(1) - 0.03) / 0.1).nan_to_num().clamp(0, 1)
        smooth = smooth_native_planes(volume.clone(), projector.optics, projector.voxels, 0.75)
        # The deconvolution is a sure anchor only where the PSF is exact.
        volume = anchored(volume, projector.to_zyx(start), projector.voxels)
        return volume.lerp_(smooth, doubt.view(-1, 1, 1, 1))

    def forward(
        self, instrument: Instrument, frame: Tensor, coverage: Coverage, start: Tensor
    ) -> Tensor:
        """The sampler alone, from the frame's `first_estimate`."""
        projector = instrument.projector
        level = (frame.abs() * coverage.weight).mean((0, 1, 3), keepdim=True)
        unit = level.clamp(min=1e-30)
        frame = frame * coverage.weight / unit
        # The state is y_t/√ᾱ_t. It starts from the condition and not from noise, so a still
        # specimen does not flicker.
        volume = start / unit
        condition = projector.to_zyx(volume)
        for step, sigma, after in zip(self.steps, self.sigmas, self.sigmas[1:], strict=False):
            clean = step(instrument, frame, coverage, volume, condition)
            # Equation 6: the noise that `clean` implies is (volume − clean)/σ_t.
            volume = clean.lerp(volume, after / sigma) if after else clean
        return projector.to_zyx(volume) * level.view(-1, 1, 1, 1)


class _Step(nn.Module):
    """Predicts the clean volume, from the current one and from what it leaves unexplained.

    The frame comes multiplied by its weights.
    """

    def __init__(self, config: TcdConfig) -> None:
        super().__init__()
        count = len(config.regularisations)
        self.unet = UNet(2 + count, 3, 9, 3 + count, list(config.widths))
        self.gains = nn.Parameter(torch.tensor([0.5] + [0.0] * (count - 1)))

    def forward(
        self,
        instrument: Instrument,
        frame: Tensor,
        coverage: Coverage,
        volume: Tensor,
        condition: Tensor,
    ) -> Tensor:
        projector = instrument.projector
        prediction = projector.project(volume)
        miss = frame / coverage.view_gains(frame, prediction) - prediction * coverage.weight
        updates = torch.unflatten(instrument.inverses(miss), 2, (-1, len(self.gains))).unbind(3)

        current = projector.to_zyx(volume)
        residuals = [projector.to_zyx(update) for update in updates]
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
        with torch.autocast(projector.device.type, torch.bfloat16, dtype == torch.bfloat16):
            offset, growth, smoothing, *gates = self.unet(inputs, conditions, instrument.planes)

        clean = current.addcmul(offset, scale).addcmul(growth, current)
        # Averaging over a lenslet's width takes out whatever repeats with the lenslets.
        clean = clean.addcmul(smoothing, _lenslet_mean(current, projector.voxels) - current)
        for gain, gate, residual in zip(self.gains, gates, residuals, strict=True):
            clean = clean.addcmul(gain + gate.float(), residual)
        # Outside the frame the volume only has to explain the frame's edge.
        return projector.from_zyx(clean, volume.add(updates[0], alpha=0.5)).relu()


def _local_rms(power: Tensor) -> Tensor:
    """The root of a (batch, 1, rows, columns) power, averaged over some lenslets around.

    In such units, a dim corner of a large frame looks to the network like a bright one.
    """
    return (blur(power, (4, 4)) + 1e-3 * power.mean((2, 3), keepdim=True) + 1e-20).sqrt()


def _lenslet_mean(volume: Tensor, voxels: int) -> Tensor:
    taps = volume.new_ones(voxels | 1)
    if voxels % 2 == 0:
        taps[0] = taps[-1] = 0.5
    planes = volume.shape[1]
    box = torch.outer(taps, taps).expand(planes, 1, -1, -1) / voxels**2
    return conv2d(pad(volume, [voxels // 2] * 4, "replicate"), box, groups=planes)


def _compressed(volume: Tensor) -> Tensor:
    """Linear near 0 and a square root far from it, which tames a bright bead."""
    return volume * (1 + volume.abs()).rsqrt()
