"""DDASR, the deep disentangling network for angular super-resolution (Shi and Zhou).

It makes B×B views from A×A. Its features are macro-pixel images,
(batch, channels, height × A, width × A). A *macro-pixel* is the A×A square that holds the same
pixel of every view. Channels are last in memory.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, leaky_relu, pad

from lfcore.common.convolutions import Conv2d
from lfcore.common.errors import check_choice, check_count

# The weights that each channel attention has found. An empty dictionary is filled by the first
# call that gets it. Later tiles reuse it, and so join the first without a seam.
AttentionWeights = dict[nn.Module, Tensor]

# The paper's number of angular and of spatial extractors in a block.
_LAYERS = 3
# The leaky ReLU's slope below 0.
_SLOPE = 0.1
# The last layers work on this many rows of macro-pixels at a time.
_STRIP_ROWS = 64


@dataclass(frozen=True)
class DdasrConfig:
    """A configuration sizes a DDASR that makes `outputs`×`outputs` views from `inputs`×`inputs`.

    The network is a series of groups of disentangling blocks, and `blocks` has the number in each
    group. `width` counts the channels. `attention` turns channel attention on, `angular_kernel` is
    the kernel's side across macro-pixels, and `dense` connects each layer to all earlier ones in
    its chain. Model files store these fields.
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
        """Return the receptive field's radius, in macro-pixels, which are pixels of a view."""
        angular = max(_LAYERS * (self.angular_kernel // 2), self.inputs - 1)
        return 2 + sum(self.blocks) * (angular + _LAYERS)


class Ddasr(nn.Module):
    """DDASR makes B×B views from A×A, where A is `config.inputs` and B is `config.outputs`.

    `channels` is the number of channels of an input view and of an output view.
    """

    def __init__(self, config: DdasrConfig, channels: tuple[int, int] = (1, 1)) -> None:
        super().__init__()
        self.config, side, width = config, config.inputs, config.width
        self.first = _spatial_conv(channels[0], width, side)
        self.groups = _Chain(
            (
                _Chain((_Block(config) for _ in range(count)), config, residual=True)
                for count in config.blocks
            ),
            config,
            residual=True,
        )
        self.down = nn.Conv2d(width, width, side, side)
        self.up = nn.Conv2d(width, config.outputs**2 * width, 1)
        self.head = _spatial_conv(width, channels[1], config.outputs)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, views: Tensor, attention: AttentionWeights) -> Tensor:
        """Map (batch, A, A, channels, height, width) to (batch, B, B, channels, height, width)."""
        height, width = views.shape[-2:]
        side, outputs = self.config.inputs, self.config.outputs
        x = self.first(to_macro_pixels(views))
        # The epipolar extractors step over A macro-pixels at a time.
        if height % side or width % side:
            x = pad(x, (0, -width % side * side, 0, -height % side * side))
        x = _activate(self.down(self.groups(x, attention)))
        # With B² times the channels, the whole image would need more memory than all before it.
        strips = []
        for top in range(0, height, _STRIP_ROWS):
            above = min(top, 1)
            dense = _activate(self.up(x[:, :, top - above : top + _STRIP_ROWS + 1]))
            made = to_views(self.head(_pixel_shuffle(dense, outputs, outputs)), outputs)
            strips.append(made[..., above : above + _STRIP_ROWS, :])
        return torch.cat(strips, -2)[..., :height, :width]


def to_macro_pixels(views: Tensor) -> Tensor:
    """Interleave (batch, rows, columns, channels, height, width) views into a macro-pixel image,
    (batch, channels, height × rows, width × columns)."""
    batch, rows, columns, channels, height, width = views.shape
    image = views.permute(0, 4, 1, 5, 2, 3).reshape(batch, height * rows, width * columns, channels)
    return image.contiguous().movedim(-1, 1)


def to_views(image: Tensor, side: int) -> Tensor:
    """Split a macro-pixel image into its `side`×`side` views. This inverts `to_macro_pixels`."""
    batch, channels, height, width = image.shape
    split = image.view(batch, channels, height // side, side, width // side, side)
    return split.permute(0, 3, 5, 1, 2, 4)


def _pixel_shuffle(x: Tensor, rows: int, columns: int) -> Tensor:
    """Spread each pixel's channels over `rows`×`columns` pixels of a larger image.

    Unlike torch's pixel shuffle, this reads the channels as (rows, columns, the rest), and so moves
    whole runs of memory.
    """
    batch, _, height, width = x.shape
    runs = torch.unflatten(x.movedim(1, -1), -1, (rows, -1)).transpose(2, 3)
    return runs.reshape(batch, height * rows, width * columns, -1).movedim(-1, 1)


class _Chain(nn.Module):
    """A chain runs its `parts` in series, concatenates their outputs, and fuses them to one.

    This is the paper's layer-by-layer concatenation. In a `residual` chain, channel attention
    weighs the outputs first, and the input is added to the result. The groups of blocks, and the
    series of groups, are such chains.
    """

    def __init__(self, parts: Iterable[nn.Module], config: DdasrConfig, *, residual: bool) -> None:
        super().__init__()
        self.parts, self.residual, width = nn.ModuleList(parts), residual, config.width
        joined = len(self.parts) * width
        # With dense connections, each part sees the input and all the outputs before its own.
        seen = range(2 * width, joined + 1, width) if config.dense else ()
        self.narrow = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in seen)
        self.attention = _attention(joined) if residual and config.attention else None
        self.fuse = _initialised(nn.Conv2d(joined, width, 1), 0.3 if residual else 1)

    def forward(self, x: Tensor, attention: AttentionWeights) -> Tensor:
        layers = [x]
        for index, part in enumerate(self.parts):
            dense = index and self.narrow
            given = self.narrow[index - 1](torch.cat(layers, 1)) if dense else layers[-1]
            layers.append(part(given, attention))
        joined = torch.cat(layers[1:], 1) if len(layers) > 2 else layers[1]
        del layers
        if self.attention is not None:
            if self not in attention:
                attention[self] = self.attention(joined.mean((2, 3)))[..., None, None]
            joined = joined * attention[self]
        fused: Tensor = self.fuse(joined)
        return fused.add_(x) if self.residual else fused


class _Block(nn.Module):
    """The deep disentangling block fuses angular and epipolar features, and then spatial ones."""

    def __init__(self, config: DdasrConfig) -> None:
        super().__init__()
        side, width = config.inputs, config.width
        self.angular = _Chain((_Angular(config) for _ in range(_LAYERS)), config, residual=False)
        self.epipolar = _initialised(nn.Conv2d(width, width, (1, side**2), (1, side**2)))
        self.epipolar_up = _initialised(nn.Conv2d(width, side**2 * width, 1))
        self.fuse = _initialised(nn.Conv2d(3 * width, width, 1))
        self.spatial = _Chain((_Spatial(config) for _ in range(_LAYERS)), config, residual=False)

    def forward(self, x: Tensor, attention: AttentionWeights) -> Tensor:
        # Transposing the kernel does what transposing the image would.
        # The copy has regular strides, which the backward pass needs wherever oneDNN is not used.
        weight = self.epipolar.weight
        kernels = weight, weight.mT.clone(memory_format=torch.channels_last)
        found = [self.angular(x, attention), *(self._along(x, kernel) for kernel in kernels)]
        fused = _activate(self.fuse(torch.cat(found, 1)))
        result: Tensor = self.spatial(fused, attention).add_(fused)
        return result

    def _along(self, x: Tensor, kernel: Tensor) -> Tensor:
        """Extract the epipolar features along the axis on which the kernel lies."""
        lines = _activate(conv2d(x, kernel, self.epipolar.bias, kernel.shape[2:]))
        return _pixel_shuffle(_activate(self.epipolar_up(lines)), *kernel.shape[2:])


class _Angular(nn.Module):
    """An angular extractor convolves within each macro-pixel, and then across them."""

    def __init__(self, config: DdasrConfig) -> None:
        super().__init__()
        self.side, width, size = config.inputs, config.width, config.angular_kernel
        self.within = _initialised(nn.Conv2d(width, width, self.side, self.side))
        self.across = _initialised(Conv2d(width, self.side**2 * width, size, padding=size // 2))

    def forward(self, x: Tensor, attention: AttentionWeights) -> Tensor:
        features = _activate(self.across(_activate(self.within(x))))
        return _pixel_shuffle(features, self.side, self.side)


class _Spatial(nn.Module):
    """A spatial extractor convolves within each view."""

    def __init__(self, config: DdasrConfig) -> None:
        super().__init__()
        self.within = _initialised(_spatial_conv(config.width, config.width, config.inputs))

    def forward(self, x: Tensor, attention: AttentionWeights) -> Tensor:
        return _activate(self.within(x))


def _spatial_conv(channels: int, width: int, side: int) -> nn.Conv2d:
    """Return a 3×3 convolution whose taps skip the other views' pixels in a macro-pixel image."""
    return Conv2d(channels, width, 3, dilation=side, padding=side)


def _attention(channels: int) -> Callable[[Tensor], Tensor]:
    """Return a channel attention, which maps the channels' means to weights from 0 to 1."""
    hidden = max(4, channels // 4)
    return nn.Sequential(
        nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid()
    )


def _initialised(layer: nn.Conv2d, gain: float = 1.3) -> nn.Conv2d:
    """Initialise a layer so that it keeps the size of its signal, and return it.

    That matters because no skip connection leads past a block's extractors.
    """
    # On the meta device there are no values to set, and torch would take 0.3 s to start doing so.
    if layer.bias is not None and not layer.weight.is_meta:
        nn.init.normal_(layer.weight, std=gain / layer.weight[0].numel() ** 0.5)
        nn.init.zeros_(layer.bias)
    return layer


def _activate(x: Tensor) -> Tensor:
    return leaky_relu(x, _SLOPE, inplace=True)
