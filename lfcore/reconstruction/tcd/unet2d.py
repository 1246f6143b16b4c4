"""The 2D networks of the `paper` preset, as in the paper's figure 2. Planes are their channels."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, scaled_dot_product_attention, silu

from lfcore.common.convolutions import Conv2d
from lfcore.common.progress import check_cancelled

from .base import Injector

_BLOCKS_PER_STAGE = 2


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return Conv2d(inputs, outputs, 3, padding=1)


def _norm(channels: int) -> nn.GroupNorm:
    return nn.GroupNorm(math.gcd(channels // 4, 32), channels)


class ConditionEncoder(nn.Module):
    """The encoder turns the views into the condition that the Injectors add.

    It takes features at four scales, upsamples each to the volume's grid, and averages them.
    """

    def __init__(self, views: int, width: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(views, width, 1)
        # Each scale gives 2×2 features for every one that it takes.
        self.scales = nn.ModuleList(
            nn.Sequential(
                nn.SiLU(), _conv(width, width // 2), nn.SiLU(), nn.Conv2d(width // 2, 4 * width, 1)
            )
            for _ in range(3)
        )
        self.norms = nn.ModuleList(_norm(width) for _ in range(4))

    def forward(self, views: Tensor, size: tuple[int, int]) -> Tensor:
        """Encode (batch, N², rows, columns) views as (batch, width, *size)."""
        features = [self.stem(views)]
        for scale in self.scales:
            below = interpolate(features[-1], scale_factor=2, mode="bilinear")
            features.append(below + nn.functional.pixel_shuffle(scale(features[-1]), 2))
        resized = (
            norm(interpolate(feature, size, mode="bilinear"))
            for norm, feature in zip(self.norms, features, strict=True)
        )
        return torch.stack(list(resized)).mean(0)


class _Residual(nn.Module):
    """A residual block of two convolutions, with the diffusion time added between them."""

    def __init__(self, inputs: int, outputs: int, time_features: int) -> None:
        super().__init__()
        self.first = nn.Sequential(_norm(inputs), nn.SiLU(), _conv(inputs, outputs))
        self.time = nn.Linear(time_features, outputs)
        self.second = nn.Sequential(_norm(outputs), nn.SiLU(), _conv(outputs, outputs))
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, hidden: Tensor, time: Tensor) -> Tensor:
        change = self.second(self.first(hidden) + self.time(time)[:, :, None, None])
        return torch.add(self.skip(hidden), change)


class _Attention(nn.Module):
    """Self-attention with one head over all positions, added to its input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = _norm(channels)
        self.project = nn.Conv2d(channels, 3 * channels, 1)
        self.back = nn.Conv2d(channels, channels, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        tokens = self.project(self.norm(hidden)).flatten(2).mT[:, None]
        query, key, value = tokens.chunk(3, -1)
        mixed = scaled_dot_product_attention(query, key, value)[:, 0].mT
        return torch.add(hidden, self.back(mixed.reshape(hidden.shape)))


class _Stage(nn.Module):
    """One level of the U-Net: the paper's Downsampling or Upsampling Block, less the resampling."""

    def __init__(self, inputs: int, width: int, time_features: int, injected: bool) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            _Residual(width if i else inputs, width, time_features)
            for i in range(_BLOCKS_PER_STAGE)
        )
        self.inject = Injector(nn.Conv2d(width, width, 1)) if injected else None

    def forward(self, hidden: Tensor, time: Tensor, embedding: Tensor | None) -> Tensor:
        for i, block in enumerate(self.blocks):
            check_cancelled()
            hidden = block(hidden, time)
            if i == 0 and self.inject is not None and embedding is not None:
                tiled = embedding.repeat(1, hidden.shape[1] // embedding.shape[1], 1, 1)
                hidden = hidden + self.inject(hidden, tiled)
        return hidden


class UNet2d(nn.Module):
    """The paper's U-Net: `stages` levels that double in width, around a block with attention."""

    def __init__(self, planes: int, views: int, width: int, stages: int, injected: bool) -> None:
        super().__init__()
        widths, times = [width * 2**stage for stage in range(stages)], 4 * width
        self.width = width
        self.time = nn.Sequential(
            nn.Linear(width, times), nn.SiLU(), nn.Linear(times, times), nn.SiLU()
        )
        self.stem, self.views = _conv(planes, width), _conv(views, width)
        self.downs = nn.ModuleList(_Stage(max(width, w // 2), w, times, injected) for w in widths)
        self.halve = nn.ModuleList(Conv2d(w, w, 3, 2, 1) for w in widths[:-1])
        self.middle = nn.ModuleList(_Residual(widths[-1], widths[-1], times) for _ in range(2))
        self.attention = _Attention(widths[-1])
        self.ups = nn.ModuleList(_Stage(2 * w, w, times, injected) for w in widths)
        self.narrow = nn.ModuleList(nn.Conv2d(2 * w, w, 1) for w in widths[:-1])
        self.head = _conv(width, planes)
        nn.init.zeros_(self.head.weight)

    def forward(
        self, state: Tensor, time: Tensor, views: Tensor, embedding: Tensor | None
    ) -> Tensor:
        """Denoise a (batch, z, y, x) state at (batch,) diffusion times.

        `views` is (batch, N², rows, columns), and `embedding` is the `ConditionEncoder`'s, or None.
        """
        rates = 1e4 ** -torch.linspace(0, 1, self.width // 2, device=time.device)
        phases = time[:, None] * rates
        time = self.time(torch.cat([phases.sin(), phases.cos()], 1))
        hidden = self.stem(state) + interpolate(self.views(views), state.shape[2:], mode="bilinear")
        skips = []
        for stage, down in enumerate(self.downs):
            if stage:
                hidden = self.halve[stage - 1](hidden)
                if embedding is not None:
                    embedding = avg_pool2d(embedding, 2, ceil_mode=True)
            hidden = down(hidden, time, embedding)
            skips.append((hidden, embedding))
        hidden = self.middle[1](self.attention(self.middle[0](hidden, time)), time)
        for stage, (skip, embedding) in reversed(list(enumerate(skips))):
            if stage < len(self.narrow):
                hidden = interpolate(self.narrow[stage](hidden), skip.shape[2:], mode="bilinear")
            hidden = self.ups[stage](torch.cat([hidden, skip], 1), time, embedding)
        result: Tensor = self.head(silu(hidden))
        return result
