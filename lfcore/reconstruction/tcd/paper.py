"""The `paper` preset: TCD as published, with the baselines and ablations of the paper's table 4."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, pixel_unshuffle

from lfcore.common import choices
from lfcore.common.devices import reduced_precision
from lfcore.common.errors import InputError, check_choice, check_count
from lfcore.common.filters import hann_taper
from lfcore.operators.base import ForwardModel
from lfcore.optics.parameters import MAX_PLANES

from ..method import Iterations, Solution, Solve
from ..quality.checks import Diagnostics
from ..quality.features import icd_features
from ..weights import PixelWeights
from .base import Tcd
from .sampler import SIGMAS, TIMES, reverse_diffusion
from .unet2d import ConditionEncoder, UNet2d

_TILES_AT_ONCE = 8


@dataclass(frozen=True)
class PaperConfig:
    """The sizes of a `paper` model, and which of the paper's ablations it is.

    The networks see `lenslets` × `lenslets` at a time, with `pixels` across a lenslet in the frame
    and `voxels` in the volume. A `pruned` U-Net has three levels, and not four. The `sampler` "tcd"
    has a network for each of its `steps`, and trains end to end. "ddpm" and "ddim" have one network
    for all steps, which is trained to predict the noise.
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
    """A `paper` model takes the raw views, so its weights hold the optics of one microscope."""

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
        """Return 1, as the networks take only the arrangement of the views from the operator."""
        return 1

    def truth_voxels(self, solved: int) -> int:
        """Return the voxels across a lenslet that the model was built for."""
        return self.config.voxels

    @property
    def replayable(self) -> bool:
        """Whether a solve can be recorded as a CUDA graph, which DDPM's cannot."""
        return self.config.sampler != "ddpm"  # Its noise comes from the host.

    def prepare(self, operator: ForwardModel) -> Solve:
        """Return the solver, which takes each frame's views through the networks in tiles."""

        def solve_one(views: Tensor) -> Solution:
            first, last = self._tiled(views[None])
            features = icd_features(first[None], operator.sampling)[0]
            return Solution(last[None].relu_() * views.any(), Diagnostics(features))

        def solve(
            measurements: Tensor, weights: PixelWeights, _: Iterations | None = None
        ) -> list[Solution]:
            return [*map(solve_one, sensor_views(operator, measurements, weights))]

        return solve

    def forward(self, views: Tensor) -> Tensor:
        """Return the (batch, z, y, x) volumes of (batch, N², rows, columns) `sensor_views`."""
        return self.volumes(views)[1]

    def volumes(self, views: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first and the last step's (batch, z, y, x) volumes of a batch of views."""
        denoise, start, unit = self._denoiser(views), self._start(views), self.unit(views)

        def predict(step: int, time: int, state: Tensor) -> Tensor:
            return denoise(step, views.new_full([len(views)], time, dtype=torch.long), state)

        generator = torch.Generator().manual_seed(1)

        def noise() -> Tensor:
            return torch.randn(start.shape[1:], generator=generator).to(views.device)

        renewed = noise if self.config.sampler == "ddpm" else None
        first, last = reverse_diffusion(predict, start, self.config.steps, renewed)
        return first * unit, last * unit

    def first_step(self, views: Tensor) -> Tensor:
        """Return only the first step's (batch, z, y, x) volumes, which ICD looks at."""
        times, state = views.new_full([len(views)], TIMES, dtype=torch.long), self._start(views)
        return self._denoiser(views)(0, times, state) * self.unit(views)

    def noise_error(self, views: Tensor, truth: Tensor, generator: torch.Generator) -> Tensor:
        """Return the loss of DDPM and DDIM: the mean squared error of the predicted noise.

        This is the paper's equation 3. `generator` draws the times and the noise that is added to
        the (batch, z, y, x) `truth`.
        """
        times = torch.randint(1, TIMES + 1, [len(views)], generator=generator).to(views.device)
        sigma = _sigmas(views.device)[times].view(-1, 1, 1, 1)
        noise = torch.randn(truth.shape, generator=generator).to(views.device)
        state = truth / self.unit(views) + sigma * noise
        found = (state - self._denoiser(views)(0, times, state)) / sigma
        return (found - noise).square().mean()

    def unit(self, views: Tensor) -> Tensor:
        """Return the (batch, 1, 1, 1) light of a voxel that is 1 in the networks' own scale.

        It is in proportion to the root mean square of each frame's `views`.
        """
        config = self.config
        spread = 2 * config.pixels**2 / (config.voxels**2 * config.planes**0.5)
        return _rms(views).mul(spread)

    def _start(self, views: Tensor) -> Tensor:
        config = self.config
        shape = config.planes, views.shape[2] * config.voxels, views.shape[3] * config.voxels
        return _fixed_noise(shape, views.device).expand(len(views), -1, -1, -1)

    def _denoiser(self, views: Tensor) -> Callable[[int, Tensor, Tensor], Tensor]:
        """Return a function that predicts the clean volume of these views (equation 6).

        It takes the step's number, the (batch,) diffusion times, and the noisy (batch, z, y, x)
        state.
        """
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
        """Return the first and the last step's volumes of one frame's views, as (2, z, y, x).

        Attention and normalisation span their whole input, so the networks get overlapping tiles of
        the size that they were trained on, and the results are blended.
        """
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


def sensor_views(operator: ForwardModel, measurements: Tensor, weights: PixelWeights) -> Tensor:
    """Return the paper's input, (batch, N², rows, columns), for a sensor image of N×N blocks.

    Each place in a block is one view, whether or not the pupil lights it. Unmeasured pixels are 0.
    """
    image = operator.to_image(measurements * (weights.weight > 0))
    return pixel_unshuffle(image[:, None], image.shape[1] // operator.sampling.view_shape[0])


@lru_cache(maxsize=2)
def _fixed_noise(shape: tuple[int, int, int], device: torch.device) -> Tensor:
    """Return the noise that sampling starts from. It is fixed, so that volumes do not flicker."""
    return (SIGMAS[-1] * torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(device)


@cache
def _sigmas(device: torch.device) -> Tensor:
    return SIGMAS.to(device)


def _rms(views: Tensor) -> Tensor:
    peak = views.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)
    return ((views / peak).square().mean((1, 2, 3), keepdim=True).sqrt() * peak).clamp(min=1e-30)
