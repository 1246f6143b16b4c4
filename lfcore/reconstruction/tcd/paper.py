"""The `paper` preset of TCD, and the baselines and ablations of its table 4."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lfcore.common import choices
from lfcore.common.devices import reduced_precision
from lfcore.common.errors import InputError, check_choice, check_count
from lfcore.common.filters import hann_taper
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.optics.parameters import MAX_PLANES

from ..method import Method, Solution
from ..quality.features import icd_features
from ..weights import PixelWeights
from .base import Tcd
from .sampler import SIGMAS, TIMES, reverse_diffusion
from .unet2d import ConditionEncoder, UNet2d

_TILES_AT_ONCE = 8


@dataclass(frozen=True)
class PaperConfig:
    """The networks see `lenslets` × `lenslets` at a time, of `pixels` and `voxels` each across.

    The `sampler` "tcd" has a network for each of its `steps`, and trains end to end. "ddpm" and
    "ddim" have one network for all, which is trained to find the noise.
    """

    planes: int = 61
    pixels: int = 11
    voxels: int = 11
    lenslets: int = 16
    width: int = 64
    steps: int = 3
    injector: bool = True
    pruned: bool = True
    sampler: str = "tcd"

    def __post_init__(self) -> None:
        check_choice("sampler", self.sampler, choices.SAMPLERS)
        check_count("sampling_steps", self.steps, 1, 8 if self.sampler == "tcd" else TIMES)
        check_count("planes", self.planes, 1, MAX_PLANES)
        check_count("pixels per lenslet", self.pixels, 1, 64)
        check_count("voxels_per_lenslet", self.voxels, 1, choices.MAX_VOXELS_PER_LENSLET)
        check_count("lenslets", self.lenslets, 4, 64)
        check_count("width", self.width, 8, 128)
        if self.width % 8:
            raise InputError(f"width is {self.width}, but must be a multiple of 8")


class PaperTcd(Tcd):
    """Takes the raw views, so its weights hold the optics of one microscope."""

    preset = "paper"
    config: PaperConfig

    def __init__(self, config: PaperConfig) -> None:
        super().__init__()
        self.config, views = config, config.pixels**2
        self.encoder = ConditionEncoder(views, config.width) if config.injector else None
        self.unets = nn.ModuleList(
            UNet2d(config.planes, views, config.width, 3 if config.pruned else 4, config.injector)
            for _ in range(config.steps if config.sampler == "tcd" else 1)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @staticmethod
    def operator_voxels(wanted: int) -> int:
        return 1

    def truth_voxels(self, solved: int) -> int:
        return self.config.voxels

    def method(self, projector: SymmetricOperator) -> Method:
        def solve(views: Tensor) -> Solution:
            first, last = self._tiled(views[None])
            return Solution(
                last[None].relu_() * views.any(), icd_features(first[None], projector)[0]
            )

        return lambda frames, coverage, _: [*map(solve, views_of(projector, frames, coverage))]

    def forward(self, views: Tensor) -> Tensor:
        """(batch, N², rows, columns) views to (batch, z, y, x) volumes."""
        return self.volumes(views)[1]

    def volumes(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the first step, and of the last."""
        denoise, start, unit = self._denoiser(views), self._start(views), self.unit(views)

        def predict(step: int, time: int, state: Tensor) -> Tensor:
            return denoise(step, views.new_full([len(views)], time, dtype=torch.long), state)

        chance = torch.Generator().manual_seed(1)

        def noise() -> Tensor:
            return torch.randn(start.shape[1:], generator=chance).to(views.device)

        renewed = noise if self.config.sampler == "ddpm" else None
        first, last = reverse_diffusion(predict, start, self.config.steps, renewed)
        return first * unit, last * unit

    def first_step(self, views: Tensor) -> Tensor:
        """The first of the `volumes`, without the work of the other."""
        times, state = views.new_full([len(views)], TIMES, dtype=torch.long), self._start(views)
        return self._denoiser(views)(0, times, state) * self.unit(views)

    def noise_error(self, views: Tensor, truth: Tensor, chance: torch.Generator) -> Tensor:
        """Equation 3, which trains the baselines."""
        times = torch.randint(1, TIMES + 1, [len(views)], generator=chance).to(views.device)
        sigma = _sigmas(views.device)[times].view(-1, 1, 1, 1)
        noise = torch.randn(truth.shape, generator=chance).to(views.device)
        state = truth / self.unit(views) + sigma * noise
        found = (state - self._denoiser(views)(0, times, state)) / sigma
        return (found - noise).square().mean()

    def unit(self, views: Tensor) -> Tensor:
        """(batch, 1, 1, 1): the light of a voxel that the networks see as 1."""
        config = self.config
        spread = 2 * config.pixels**2 / (config.voxels**2 * config.planes**0.5)
        return _rms(views).mul(spread)

    def _start(self, views: Tensor) -> Tensor:
        config = self.config
        shape = config.planes, views.shape[2] * config.voxels, views.shape[3] * config.voxels
        return _fixed_noise(shape, views.device).expand(len(views), -1, -1, -1)

    def _denoiser(self, views: Tensor) -> Callable[[int, Tensor, Tensor], Tensor]:
        """From a step, its (batch,) times and a state to the clean volume of equation 6."""
        config, views = self.config, views / _rms(views)
        views = views.contiguous(memory_format=torch.channels_last)
        size = views.shape[2] * config.voxels, views.shape[3] * config.voxels
        with reduced_precision(views.device):
            embedding = None if self.encoder is None else self.encoder(views, size)

        def denoise(step: int, times: Tensor, state: Tensor) -> Tensor:
            sigma = _sigmas(state.device)[times].view(-1, 1, 1, 1)
            signal = (1 + sigma**2).rsqrt()
            unet = self.unets[step if config.sampler == "tcd" else 0]
            with reduced_precision(state.device):
                output: Tensor = unet(state * signal, times.to(state), views, embedding).float()
            if config.sampler == "tcd":
                return output
            # ε = √(1−ᾱ)·y − √ᾱ·output, so that the network need not carry the noise through.
            return state * signal**2 + sigma * signal * output

        return denoise

    @torch.no_grad()
    def _tiled(self, views: Tensor) -> Tensor:
        """Attention and normalisation span a whole frame, so the networks get the size that they
        were trained on. Overlapping tiles of both `volumes` are blended, into (2, z, y, x)."""
        side, voxels = self.config.lenslets, self.config.voxels
        rows, columns = views.shape[2:]
        views = pad(views, (0, max(0, side - columns), 0, max(0, side - rows)), "replicate")
        starts = [[*range(0, n - side, side // 2), n - side] for n in views.shape[2:]]
        corners = list(itertools.product(*starts))
        ramp = hann_taper(side * voxels, views.device)
        window = torch.outer(ramp, ramp)
        weight = views.new_zeros(views.shape[2] * voxels, views.shape[3] * voxels)
        volume = views.new_zeros(2, self.config.planes, *weight.shape)
        for first in range(0, len(corners), _TILES_AT_ONCE):
            some = corners[first : first + _TILES_AT_ONCE]
            pieces = torch.cat([views[:, :, y : y + side, x : x + side] for y, x in some])
            tiles = torch.stack(self.volumes(pieces), 1)
            for (y, x), tile in zip(some, tiles, strict=True):
                down, across = (slice(at * voxels, (at + side) * voxels) for at in (y, x))
                volume[:, :, down, across] += tile * window
                weight[down, across] += window
        return (volume / weight)[:, :, : rows * voxels, : columns * voxels]


def views_of(projector: SymmetricOperator, frame: Tensor, coverage: PixelWeights) -> Tensor:
    """A frame in cells as (batch, N², rows, columns), with 0 on the unmeasured pixels."""
    return projector.all_pixels(frame * (coverage.weight > 0)).permute(2, 3, 0, 1)


@lru_cache(maxsize=2)
def _fixed_noise(shape: tuple[int, int, int], device: torch.device) -> Tensor:
    """The state at time T. It is the same every time, so that a still specimen does not flicker."""
    return (SIGMAS[-1] * torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(device)


@cache
def _sigmas(device: torch.device) -> Tensor:
    return SIGMAS.to(device)


def _rms(views: Tensor) -> Tensor:
    peak = views.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    return ((views / peak).square().mean((1, 2, 3), keepdim=True).sqrt() * peak).clamp(min=1e-30)
