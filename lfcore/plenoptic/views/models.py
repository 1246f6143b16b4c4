"""The models that make new views, and their files: the paper's networks, and a slim one."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, pixel_shuffle, pixel_unshuffle, relu

from lfcore.common.devices import reduced_precision
from lfcore.common.errors import InputError
from lfcore.common.gpu_memory import explaining_full_gpu
from lfcore.io.damage import header_values
from lfcore.io.model_files import VIEW_FORMAT, build_with_weights, shipped_file

from ..pixels import luma
from .ddasr import AttentionWeights, Ddasr, DdasrConfig
from .warping import ALTERNATIVE_COUNT, FEATURE_CHANNELS, WarpedBlock

# The size of DDASR in each preset.
VIEW_CONFIGS = {
    "slim": DdasrConfig(2, 3, (1, 1, 3, 1), width=16),
    "ddasr": DdasrConfig(2, 7, (2, 2, 6, 2)),
    "ddasr-s": DdasrConfig(2, 3, (1, 1, 3, 1)),
    "gvn": DdasrConfig(5, 9, (1, 1)),
}
# The slim model's channels at half size and at a quarter, where its DDASR works.
_DETAIL, _BRIEF = 48, 16
_SHRINK = 4
# A tile takes about a gigabyte if one layer of DDASR holds this many values, or if the slim model
# warps this many pixels.
_TILE_FEATURES, _SLIM_TILE_PIXELS = 12_000_000, 300_000
# As many pixels of the slim model's outer layers as stay in a processor's cache.
_PIXELS_AT_ONCE = 200_000
# The slim model's layers reach farther than this, but too faintly to show in 8 bits.
_SLIM_MARGIN_PX = 40
# For each corner of a block, the indices of the three new views beside it.
_NEW_VIEWS_BESIDE = (0, 1, 2), (0, 3, 2), (4, 1, 2), (4, 3, 2)


class UpsamplingModel(nn.Module):
    """An upsampling model, or view model, makes the new views of one block of input views.

    The dense grid has `factor` steps for each step of the input. `new_places` lists the (row,
    column) of each new view in the dense block.
    """

    def __init__(self, preset: str, config: DdasrConfig) -> None:
        super().__init__()
        self.preset, self.config = preset, config
        self.factor = (config.outputs - 1) // (config.inputs - 1)
        self.new_places = new_view_places((config.outputs, config.outputs), self.factor)

    @staticmethod
    def of(preset: str, config: DdasrConfig) -> "UpsamplingModel":
        """Return an untrained model of the class that the preset needs."""
        return (SlimModel if preset == "slim" else PaperModel)(preset, config)

    @property
    def device(self) -> torch.device:
        """Return the device that holds the model's weights."""
        return next(self.parameters()).device

    @property
    def margin_px(self) -> int:
        """Return the margin that a tile needs around it, so that no seam shows."""
        return self.config.reach

    @property
    def tile_pixels(self) -> int:
        """Return the number of pixels in a tile that takes about a gigabyte."""
        return _TILE_FEATURES // (self.config.inputs**2 * self.config.width)

    def forward(self, block: Any, attention: AttentionWeights) -> Tensor:
        """Return the block's new views as (batch, new, 3, height, width), from 0 to 1 unclipped.

        Each subclass takes its own kind of `block`. The first tile of a block fills the empty
        dictionary `attention` with its channel weights, and later tiles reuse them.
        """
        raise NotImplementedError


class PaperModel(UpsamplingModel):
    """The DDASR paper's model, which runs that network on the luma of a block of views.

    The network's output is added to the interpolation between the neighbouring views, and the
    colour stays as interpolated.
    """

    def __init__(self, preset: str, config: DdasrConfig) -> None:
        super().__init__(preset, config)
        self.network = Ddasr(config)
        _zero_weights(self.network.head)

    def forward(self, block: Tensor, attention: AttentionWeights) -> Tensor:
        """Return the (batch, new, 3, height, width) new views of A×A input views.

        `block` is (batch, A, A, 3, height, width), from 0 to 1.
        """
        with reduced_precision(block.device):
            residual = self.network(8 * (luma(block)[:, :, :, None] - 0.5), attention)
        rows, columns = zip(*self.new_places, strict=True)
        views = interpolate_views(block, self.factor, self.new_places)
        return views.add_(residual[:, rows, columns] / 8)


class SlimModel(UpsamplingModel):
    """The slim model, which is fast on a CPU, corrects the first guess of a `WarpedBlock`.

    A narrow DDASR reads the block's four warped views together, at a quarter of their size. Two
    layers at half size then weigh each pixel's `alternatives`, and add a residual.
    """

    def __init__(self, preset: str, config: DdasrConfig) -> None:
        super().__init__(preset, config)
        self.detail = nn.Conv2d(FEATURE_CHANNELS, _DETAIL, 4, 2, 1)
        self.brief = nn.Conv2d(_DETAIL, _BRIEF, 2, 2)
        self.network = Ddasr(config, (3 * _BRIEF + _SHRINK**2, _BRIEF))
        self.context = nn.Conv2d(_BRIEF, _DETAIL, 1)
        self.mix = nn.ModuleList(nn.Conv2d(_DETAIL, _DETAIL, 3, padding=1) for _ in range(2))
        self.head = nn.Conv2d(_DETAIL, 4 * (ALTERNATIVE_COUNT + 1), 1)
        _zero_weights(self.head)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def margin_px(self) -> int:
        """Return the margin that a tile needs for the layers, without that for the warping."""
        return _SLIM_MARGIN_PX

    @property
    def tile_pixels(self) -> int:
        """Return the number of pixels in a tile for which DDASR or the warping takes a gigabyte."""
        return min(_SLIM_TILE_PIXELS, _SHRINK**2 * super().tile_pixels)

    def forward(self, block: WarpedBlock, attention: AttentionWeights) -> Tensor:
        """Return the (batch, 5, 3, height, width) new views: the block's guesses, corrected."""
        height, width = block.guess.shape[-2:]
        features = block.features.flatten(0, 1)
        if height % _SHRINK or width % _SHRINK:
            features = pad(features, (0, -width % _SHRINK, 0, -height % _SHRINK))
        # Large views go one by one on a processor, which saves memory and stays in the cache.
        count = len(features) if features.is_cuda else max(1, _PIXELS_AT_ONCE // (height * width))
        with reduced_precision(features.device):
            details = [
                self.detail(some.contiguous(memory_format=torch.channels_last)).relu_()
                for some in torch.split(features, count)
            ]
            context = self._context(details, features, attention)
        parts = context, block.guess.flatten(0, 1), block.alternatives.flatten(0, 1)
        made = map(self._refine, details, *(torch.split(part, count) for part in parts))
        return torch.cat(list(made)).view_as(block.guess)

    def _refine(
        self, detail: Tensor, context: Tensor, guess: Tensor, alternatives: Tensor
    ) -> Tensor:
        """Return the guesses plus their weighted alternatives and a residual."""
        with reduced_precision(detail.device):
            x = detail + interpolate(context, scale_factor=2.0)
            for layer in self.mix:
                x = layer(x).relu_() + x
            out = pixel_shuffle(self.head(x).contiguous(), 2)
        *weights, residual = out[:, :, None, : guess.shape[2], : guess.shape[3]].unbind(1)
        change = residual / 64
        for weight, towards in zip(weights, alternatives.unbind(1), strict=True):
            change = torch.addcmul(change, weight, towards)
        return guess.add(change, alpha=0.25)

    def _context(
        self, details: list[Tensor], features: Tensor, attention: AttentionWeights
    ) -> Tensor:
        """Run DDASR on the block's four input views, and return features for each new view.

        They are (batch × 5, channels, height / 4, width / 4).
        """
        brief = relu(torch.cat([self.brief(detail) for detail in details]))
        brief = torch.unflatten(brief, 0, (-1, len(self.new_places)))
        beside = brief[:, _NEW_VIEWS_BESIDE].flatten(2, 3)
        # Each corner as the block's centre sees it, against the guess there.
        own = pixel_unshuffle(features[2 :: len(self.new_places), :4, None], _SHRINK)
        views = self.network(torch.unflatten(torch.cat([beside, own], 2), 1, (2, 2)), attention)
        rows, columns = zip(*self.new_places, strict=True)
        found = views[:, rows, columns].flatten(0, 1).contiguous(memory_format=torch.channels_last)
        context: Tensor = self.context(found)
        return context


def new_view_places(grid: tuple[int, int], factor: int) -> list[tuple[int, int]]:
    """Return the (row, column) of each new view in a dense `grid`, in row order."""
    places = itertools.product(*map(range, grid))
    return [(row, column) for row, column in places if row % factor or column % factor]


def interpolate_views(views: Tensor, factor: int, places: list[tuple[int, int]]) -> Tensor:
    """Interpolate (batch, rows, columns, ...) views bilinearly across the grid, without warping.

    `places` lie on a grid that is `factor` times as dense, and the result is (batch, places, ...).
    """
    at = views.new_tensor(places).T[..., None] / factor
    down, across = (
        (1 - (steps - torch.arange(count, device=views.device)).abs()).relu()
        for steps, count in zip(at, views.shape[1:3], strict=True)
    )
    shares = (down[:, :, None] * across[:, None]).flatten(1)
    return torch.unflatten(shares @ views.flatten(3).flatten(1, 2), 2, views.shape[3:])


def save_view_model(model: UpsamplingModel, path: Path, training: Mapping[str, Any]) -> None:
    """Write the model to a file, with `training` as the record of how it was made."""
    settings = {"preset": model.preset, "config": asdict(model.config), "training": training}
    VIEW_FORMAT.save(model, path, settings)


@explaining_full_gpu()
def load_view_model(path: str | Path | None, device: torch.device) -> UpsamplingModel:
    """Read a view model onto the device, with gradients off.

    Without a path, return the installed model, which all callers share and none may change.
    """
    if not path:
        return _shipped_view_model(device)
    with VIEW_FORMAT.open(Path(path)) as (arrays, settings):
        with header_values():
            preset, stored = settings["preset"], settings["config"]
            config = DdasrConfig(**stored | {"blocks": tuple(stored["blocks"])})
            usual = VIEW_CONFIGS[preset]
        if (config.inputs, config.outputs) != (usual.inputs, usual.outputs):
            raise InputError("is damaged: its numbers of views are not those of its preset")
        model = build_with_weights(lambda: UpsamplingModel.of(preset, config), arrays)
    return model.to(device)


@lru_cache(maxsize=2)
def _shipped_view_model(device: torch.device) -> UpsamplingModel:
    return load_view_model(shipped_file("views"), device)


def _zero_weights(head: nn.Conv2d) -> None:
    """Set a model's last layer to zero, so that the untrained model returns its first guess."""
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
