"""DDASR, the deep disentangling network for angular super-resolution (Shi and Zhou).

Features are macro-pixel images, (batch, channels, height × A, width × A) for A×A views: the views'
pixels of one place lie side by side. Channels are last in memory.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, leaky_relu, pad

from lfcore.common.convolutions import Conv2d
from lfcore.common.errors import check_choice, check_count

# Each channel attention's weights, once found. Tiles that share them join without a seam.
Gates = dict[nn.Module, Tensor]

_LAYERS, _SLOPE, _STRIP = 3, 0.1, 64


@dataclass(frozen=True)
class DdasrConfig:
    """`inputs`×`inputs` views give `outputs`×`outputs`. `blocks` counts the blocks of each group.

    The paper's four ablations change `blocks`, `attention`, `angular_kernel` and `dense`.
    """

    inputs: int = 2
    outputs: int = 7
    blocks: tuple[int, ...] = (2, 2, 6, 2)
    width: int = 64
    attention: bool = True
    angular_kernel: int = 3
    dense: bool = False

    def __post_init__(self) -> None:
        check_count("width", self.width, 4, 256)
        check_count("the number of groups in blocks", len(self.blocks), 1, 8)
        for count in self.blocks:
            check_count("a number in blocks", count, 1, 16)
        check_choice("angular_kernel", str(self.angular_kernel), ("1", "3"))

    @property
    def reach(self) -> int:
        """How many macro-pixels away an output can depend on an input."""
        angular = max(_LAYERS * (self.angular_kernel // 2), self.inputs - 1)
        return 2 + sum(self.blocks) * (angular + _LAYERS)


class Ddasr(nn.Module):
    """(batch, A, A, channels, height, width) views to (batch, B, B, channels, height, width)."""

    def __init__(self, config: DdasrConfig, channels: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.config, side, width = config, config.inputs, config.width
        self.first = _spatial(channels[0], width, side)
        self.groups = _Chain(
            (
                _Chain((_Block(config) for _ in range(count)), config, high=True)
                for count in config.blocks
            ),
            config,
            high=True,
        )
        self.down = nn.Conv2d(width, width, side, side)
        self.up = nn.Conv2d(width, config.outputs**2 * width, 1)
        self.head = _spatial(width, channels[1], config.outputs)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, views: Tensor, gates: Gates) -> Tensor:
        height, width = views.shape[-2:]
        side, outputs = self.config.inputs, self.config.outputs
        x = self.first(to_macro_pixels(views))
        # The epipolar extractors step over A macro-pixels at a time.
        if height % side or width % side:
            x = pad(x, (0, -width % side * side, 0, -height % side * side))
        x = _active(self.down(self.groups(x, gates)))
        # With B² times the channels, the whole image would need more memory than all before it.
        strips = []
        for top in range(0, height, _STRIP):
            above = min(top, 1)
            dense = _active(self.up(x[:, :, top - above : top + _STRIP + 1]))
            made = to_views(self.head(shuffled(dense, outputs, outputs)), outputs)
            strips.append(made[..., above : above + _STRIP, :])
        return torch.cat(strips, -2)[..., :height, :width]


def to_macro_pixels(views: Tensor) -> Tensor:
    batch, rows, columns, channels, height, width = views.shape
    image = views.permute(0, 4, 1, 5, 2, 3).reshape(batch, height * rows, width * columns, channels)
    return image.contiguous().movedim(-1, 1)


def to_views(image: Tensor, side: int) -> Tensor:
    batch, channels, height, width = image.shape
    split = image.view(batch, channels, height // side, side, width // side, side)
    return split.permute(0, 3, 5, 1, 2, 4)


def shuffled(x: Tensor, rows: int, columns: int) -> Tensor:
    """A pixel shuffle whose channels are (rows, columns, the rest), so that it moves whole runs."""
    batch, _, height, width = x.shape
    runs = torch.unflatten(x.movedim(1, -1), -1, (rows, -1)).transpose(2, 3)
    return runs.reshape(batch, height * rows, width * columns, -1).movedim(-1, 1)


class _Chain(nn.Module):
    """Layer-by-layer concatenation: parts in series, whose outputs are joined and fused. At the
    `high` levels, channel attention weighs them first, and the input is added."""

    def __init__(self, parts: Iterable[nn.Module], config: DdasrConfig, *, high: bool) -> None:
        super().__init__()
        self.parts, self.high, width = nn.ModuleList(parts), high, config.width
        joined = len(self.parts) * width
        # With dense connections, each part sees the input and all the outputs before its own.
        seen = range(2 * width, joined + 1, width) if config.dense else ()
        self.narrow = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in seen)
        self.attention = _attention(joined) if high and config.attention else None
        self.fuse = _initialised(nn.Conv2d(joined, width, 1), 0.3 if high else 1)

    def forward(self, x: Tensor, gates: Gates) -> Tensor:
        layers = [x]
        for index, part in enumerate(self.parts):
            dense = index and self.narrow
            given = self.narrow[index - 1](torch.cat(layers, 1)) if dense else layers[-1]
            layers.append(part(given, gates))
        joined = torch.cat(layers[1:], 1) if len(layers) > 2 else layers[1]
        del layers
        if self.attention is not None:
            if self not in gates:
                gates[self] = self.attention(joined.mean((2, 3)))[..., None, None]
            joined = joined * gates[self]
        fused: Tensor = self.fuse(joined)
        return fused.add_(x) if self.high else fused


class _Block(nn.Module):
    """The deep disentangling block."""

    def __init__(self, config: DdasrConfig) -> None:
        super().__init__()
        side, width = config.inputs, config.width
        self.angular = _Chain((_Angular(config) for _ in range(_LAYERS)), config, high=False)
        self.epipolar = _initialised(nn.Conv2d(width, width, (1, side**2), (1, side**2)))
        self.epipolar_up = _initialised(nn.Conv2d(width, side**2 * width, 1))
        self.fuse = _initialised(nn.Conv2d(3 * width, width, 1))
        self.spatial = _Chain((_Spatial(config) for _ in range(_LAYERS)), config, high=False)

    def forward(self, x: Tensor, gates: Gates) -> Tensor:
        # Transposing the kernel does what transposing the image would.
        # The copy has regular strides, which the backward pass needs wherever oneDNN is not used.
        weight = self.epipolar.weight
        kernels = weight, weight.mT.clone(memory_format=torch.channels_last)
        found = [self.angular(x, gates), *(self._along(x, kernel) for kernel in kernels)]
        fused = _active(self.fuse(torch.cat(found, 1)))
        result: Tensor = self.spatial(fused, gates).add_(fused)
        return result

    def _along(self, x: Tensor, kernel: Tensor) -> Tensor:
        lines = _active(conv2d(x, kernel, self.epipolar.bias, kernel.shape[2:]))
        return shuffled(_active(self.epipolar_up(lines)), *kernel.shape[2:])


class _Angular(nn.Module):
    """The angular extractor, and the convolution across macro-pixels that follows it."""

    def __init__(self, config: DdasrConfig) -> None:
        super().__init__()
        self.side, width, size = config.inputs, config.width, config.angular_kernel
        self.within = _initialised(nn.Conv2d(width, width, self.side, self.side))
        self.across = _initialised(Conv2d(width, self.side**2 * width, size, padding=size // 2))

    def forward(self, x: Tensor, gates: Gates) -> Tensor:
        return shuffled(_active(self.across(_active(self.within(x)))), self.side, self.side)


class _Spatial(nn.Module):
    def __init__(self, config: DdasrConfig) -> None:
        super().__init__()
        self.within = _initialised(_spatial(config.width, config.width, config.inputs))

    def forward(self, x: Tensor, gates: Gates) -> Tensor:
        return _active(self.within(x))


def _spatial(channels: int, width: int, side: int) -> nn.Conv2d:
    """The spatial extractor. Its taps skip the other views' pixels."""
    return Conv2d(channels, width, 3, dilation=side, padding=side)


def _attention(channels: int) -> Callable[[Tensor], Tensor]:
    hidden = max(4, channels // 4)
    return nn.Sequential(
        nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid()
    )


def _initialised(layer: nn.Conv2d, gain: float = 1.3) -> nn.Conv2d:
    """No path leads past a block's extractors, so they must keep the signal's size."""
    if layer.bias is not None and not layer.weight.is_meta:  # There, it would take 0.3 s to start.
        nn.init.normal_(layer.weight, std=gain / layer.weight[0].numel() ** 0.5)
        nn.init.zeros_(layer.bias)
    return layer


def _active(x: Tensor) -> Tensor:
    return leaky_relu(x, _SLOPE, inplace=True)
