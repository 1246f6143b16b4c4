"""The `live` preset of three-step conditional diffusion (TCD).

The networks never see raw views. They see volumes that the operator made, so the optics stay
outside the weights and one model serves any microscope.
"""

import copy
import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pad

from .. import choices
from ..devices import network_dtype, reduced_precision
from ..errors import check_count
from ..filters import blur
from ..microscope.projector import Projector
from .consistency import consistent
from .coverage import Coverage
from .features import features
from .first_estimate import Regularisation, first_estimate
from .misfit import misfits
from .sampler import reverse_diffusion
from .solution import Method, Solution
from .tcd import Tcd
from .unet3d import UNet

# The λ of each W, as shares of the operator's largest eigenvalue.
_LAMBDAS = 1e-2, 1e-3
# What the networks are told of each plane: `Instrument.planes`, and the `Regularisation`.
_PLANE_FEATURES = 9 + 2


@dataclass(frozen=True)
class LiveConfig:
    """`width` is the channel count of the networks' first level."""

    steps: int = 3
    width: int = 32

    def __post_init__(self) -> None:
        check_count("sampling_steps", self.steps, 1, 8)
        check_count("width", self.width, 4, 128)


class Instrument:
    """What a model needs to know of one microscope. It is built once and serves every frame."""

    def __init__(self, projector: Projector) -> None:
        self.projector = projector
        self.inverses = projector.inverses(_LAMBDAS)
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


class LiveTcd(Tcd):
    """The deterministic sampler, with a network for each step."""

    preset = "live"
    config: LiveConfig

    def __init__(self, config: LiveConfig) -> None:
        super().__init__()
        self.config = config
        self.steps = nn.ModuleList(_Step(config.width) for _ in range(config.steps))
        self.to(memory_format=torch.channels_last_3d)  # type: ignore[call-overload]

    @staticmethod
    def operator_voxels(wanted: int) -> int:
        return min(max(wanted, 2), choices.MOST_VOXELS_SOLVED)

    def method(self, projector: Projector) -> Method:
        return partial(self._solve, Instrument(projector))

    def forward(
        self,
        instrument: Instrument,
        frame: Tensor,
        coverage: Coverage,
        start: Tensor,
        regularisation: Regularisation,
    ) -> tuple[Tensor, Tensor]:
        """Frames and their `first_estimate`, to the volumes of the first step and of the last.

        All are in cells.
        """
        level = (frame.abs() * coverage.weight).mean((0, 1, 3), keepdim=True)
        unit = level.clamp(min=1e-30)
        frame, start = frame * coverage.weight / unit, start / unit
        condition = instrument.projector.to_zyx(start)
        told = math.log(regularisation.smoothing[-1] / 0.05 + 0.01), 2 * regularisation.doubt - 1
        planes = instrument.planes
        planes = torch.cat([planes, planes.new_tensor(told).expand(len(planes), -1)], 1)

        def predict(step: int, _: int, volume: Tensor) -> Tensor:
            clean: Tensor = self.steps[step](instrument, frame, coverage, volume, condition, planes)
            return clean

        # It starts from the condition and not from noise, so a still specimen does not flicker.
        first, last = reverse_diffusion(predict, start, len(self.steps))
        return first * level, last * level

    @torch.no_grad()
    def volumes(
        self,
        instrument: Instrument,
        frame: Tensor,
        coverage: Coverage,
        start: Tensor,
        regularisation: Regularisation,
    ) -> tuple[Tensor, Tensor]:
        """Like calling it, but as (batch, z, y, x), and with the last volume as users get it."""
        projector = instrument.projector
        first, last = map(
            projector.to_zyx, self(instrument, frame, coverage, start, regularisation)
        )
        return first, consistent(projector, frame, coverage, last, start, regularisation.doubt)

    def _solve(
        self,
        instrument: Instrument,
        frames: Tensor,
        coverage: Coverage,
        chosen: Regularisation | None,
    ) -> list[Solution]:
        projector = instrument.projector
        start, used = first_estimate(projector, frames, coverage, chosen)
        firsts, volumes = self.volumes(instrument, frames, coverage, start, used)
        own = misfits(projector, frames, coverage, projector.from_zyx(volumes, start))
        least = map(min, own, misfits(projector, frames, coverage, start))
        parts = zip(volumes[:, None], features(firsts, projector), own, least, strict=True)
        return [Solution(*part, used) for part in parts]


class _Step(nn.Module):
    """Predicts the clean volume, from the current one and from what it leaves unexplained.

    The frame comes multiplied by its weights.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        count, widths = len(_LAMBDAS), [width, width * 3 // 2, width * 2]
        self.unet = UNet(2 + count, 3, _PLANE_FEATURES, 3 + count, widths)
        self.gains = nn.Parameter(torch.tensor([0.3] + [0.0] * (count - 1)))

    def forward(
        self,
        instrument: Instrument,
        frame: Tensor,
        coverage: Coverage,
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
