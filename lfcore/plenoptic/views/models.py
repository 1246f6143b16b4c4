"""The models that make new views: the paper's networks, and a slim one for processors."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, pixel_shuffle, pixel_unshuffle, relu

from lfcore.common.devices import reduced_precision
from lfcore.common.errors import InputError
from lfcore.common.gpu_memory import explaining_full_gpu
from lfcore.io.damage import header_values
from lfcore.io.weights import fill_weights

from ..pixels import luma
from ..stereo.network import DisparityNetwork
from .ddasr import Ddasr, DdasrConfig, Gates
from .warping import CHANGES, CLUES, WarpedBlock

if TYPE_CHECKING:
    from lfcore.io.arrays import ArrayFormat, NamedArrays


VIEW_CONFIGS = {
    "slim": DdasrConfig(2, 3, (1, 1, 3, 1), width=16),
    "ddasr": DdasrConfig(2, 7, (2, 2, 6, 2)),
    "ddasr-s": DdasrConfig(2, 3, (1, 1, 3, 1)),
    "gvn": DdasrConfig(5, 9, (1, 1)),
}
_DETAIL, _BRIEF, _SHRINK = 48, 16, 4
_TILE_FEATURES, _SLIM_TILE_PIXELS, _PIXELS_AT_ONCE = 12_000_000, 300_000, 200_000
# Its layers reach farther than this, but too faintly to show in 8 bits.
_SLIM_MARGIN = 40
# For each corner, the three new views beside it.
_BESIDE = (0, 1, 2), (0, 3, 2), (4, 1, 2), (4, 3, 2)


class ViewModel(nn.Module):
    """Gives a block's `new` views, (batch, new, 3, height, width), from 0 to 1 but not clipped."""

    def __init__(self, preset: str, config: DdasrConfig) -> None:
        super().__init__()
        self.preset, self.config = preset, config
        self.factor = (config.outputs - 1) // (config.inputs - 1)
        self.new = new_view_places((config.outputs, config.outputs), self.factor)

    @staticmethod
    def of(preset: str, config: DdasrConfig) -> "ViewModel":
        return (SlimModel if preset == "slim" else PaperModel)(preset, config)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def margin(self) -> int:
        """The pixels that a tile needs around it."""
        return self.config.reach

    @property
    def tile_pixels(self) -> int:
        """As many as fit in about a gigabyte."""
        return _TILE_FEATURES // (self.config.inputs**2 * self.config.width)

    def forward(self, block: Any, gates: Gates) -> Tensor:
        raise NotImplementedError


class PaperModel(ViewModel):
    """DDASR on the luma of (batch, A, A, 3, height, width) views. It gives what the luma lacks
    after interpolating between the neighbouring views, and the colour stays as interpolated."""

    def __init__(self, preset: str, config: DdasrConfig) -> None:
        super().__init__(preset, config)
        self.network = Ddasr(config)
        _silence(self.network.head)

    def forward(self, block: Tensor, gates: Gates) -> Tensor:
        with reduced_precision(block.device):
            lacking = self.network(8 * (luma(block)[:, :, :, None] - 0.5), gates)
        rows, columns = zip(*self.new, strict=True)
        return interpolate_views(block, self.factor, self.new).add_(lacking[:, rows, columns] / 8)


class SlimModel(ViewModel):
    """DDASR-S on views that are already warped. At a quarter of their size, it reads the corners
    together; two layers at half size then weigh each pixel's `changes`, and add a residual."""

    def __init__(self, preset: str, config: DdasrConfig) -> None:
        super().__init__(preset, config)
        self.detail = nn.Conv2d(CLUES, _DETAIL, 4, 2, 1)
        self.brief = nn.Conv2d(_DETAIL, _BRIEF, 2, 2)
        self.network = Ddasr(config, (3 * _BRIEF + _SHRINK**2, _BRIEF))
        self.context = nn.Conv2d(_BRIEF, _DETAIL, 1)
        self.mix = nn.ModuleList(nn.Conv2d(_DETAIL, _DETAIL, 3, padding=1) for _ in range(2))
        self.head = nn.Conv2d(_DETAIL, 4 * (CHANGES + 1), 1)
        _silence(self.head)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def margin(self) -> int:
        return _SLIM_MARGIN

    @property
    def tile_pixels(self) -> int:
        return min(_SLIM_TILE_PIXELS, _SHRINK**2 * super().tile_pixels)

    def forward(self, block: WarpedBlock, gates: Gates) -> Tensor:
        height, width = block.guess.shape[-2:]
        clues = block.clues.flatten(0, 1)
        if height % _SHRINK or width % _SHRINK:
            clues = pad(clues, (0, -width % _SHRINK, 0, -height % _SHRINK))
        # Large views go one by one on a processor, which saves memory and stays in the cache.
        count = len(clues) if clues.is_cuda else max(1, _PIXELS_AT_ONCE // (height * width))
        with reduced_precision(clues.device):
            details = [
                self.detail(some.contiguous(memory_format=torch.channels_last)).relu_()
                for some in torch.split(clues, count)
            ]
            context = self._context(details, clues, gates)
        parts = context, block.guess.flatten(0, 1), block.changes.flatten(0, 1)
        made = map(self._refined, details, *(torch.split(part, count) for part in parts))
        return torch.cat(list(made)).view_as(block.guess)

    def _refined(self, detail: Tensor, context: Tensor, guess: Tensor, changes: Tensor) -> Tensor:
        with reduced_precision(detail.device):
            x = detail + interpolate(context, scale_factor=2.0)
            for layer in self.mix:
                x = layer(x).relu_() + x
            out = pixel_shuffle(self.head(x).contiguous(), 2)
        *weights, residual = out[:, :, None, : guess.shape[2], : guess.shape[3]].unbind(1)
        change = residual / 64
        for weight, towards in zip(weights, changes.unbind(1), strict=True):
            change = torch.addcmul(change, weight, towards)
        return guess.add(change, alpha=0.25)

    def _context(self, details: list[Tensor], clues: Tensor, gates: Gates) -> Tensor:
        brief = relu(torch.cat([self.brief(detail) for detail in details]))
        brief = torch.unflatten(brief, 0, (-1, len(self.new)))
        beside = brief[:, _BESIDE].flatten(2, 3)
        # Each corner as the block's centre sees it, against the guess there.
        own = pixel_unshuffle(clues[2 :: len(self.new), :4, None], _SHRINK)
        views = self.network(torch.unflatten(torch.cat([beside, own], 2), 1, (2, 2)), gates)
        rows, columns = zip(*self.new, strict=True)
        found = views[:, rows, columns].flatten(0, 1).contiguous(memory_format=torch.channels_last)
        context: Tensor = self.context(found)
        return context


def new_view_places(grid: tuple[int, int], factor: int) -> list[tuple[int, int]]:
    """Their places in the dense `grid`, in row order."""
    places = itertools.product(*map(range, grid))
    return [(row, column) for row, column in places if row % factor or column % factor]


def interpolate_views(views: Tensor, factor: int, places: list[tuple[int, int]]) -> Tensor:
    """The mean of the neighbours: (batch, rows, columns, ...) views to (batch, places, ...), on a
    grid that is `factor` times as dense."""
    at = views.new_tensor(places).T[..., None] / factor
    down, across = (
        (1 - (steps - torch.arange(count, device=views.device)).abs()).relu()
        for steps, count in zip(at, views.shape[1:3], strict=True)
    )
    shares = (down[:, :, None] * across[:, None]).flatten(1)
    return torch.unflatten(shares @ views.flatten(3).flatten(1, 2), 2, views.shape[3:])


def _silence(head: nn.Conv2d) -> None:
    """An untrained model then gives its first guess."""
    for parameter in head.parameters():
        nn.init.zeros_(parameter)


# JOINED: The files that hold the weights of the disparity network and of view models.


_DISPARITY, _VIEWS = ("disparity model", 1), ("view model", 1)


@lru_cache(maxsize=2)
def shipped_network(device: torch.device) -> DisparityNetwork:
    return load_network(_shipped("disparity")).to(device)


def save_network(network: DisparityNetwork, path: Path, training: Mapping[str, Any]) -> None:
    _format(*_DISPARITY).write(path, _halves(network), {"training": training})


def load_network(path: Path) -> DisparityNetwork:
    network = DisparityNetwork()
    with _format(*_DISPARITY).open(path) as (arrays, _):
        fill_weights(network, arrays)
    return network.requires_grad_(False)


def save_view_model(model: ViewModel, path: Path, training: Mapping[str, Any]) -> None:
    settings = {"preset": model.preset, "config": asdict(model.config), "training": training}
    _format(*_VIEWS).write(path, _halves(model), settings)


@explaining_full_gpu()
def load_view_model(path: str | Path | None, device: torch.device) -> ViewModel:
    """Without a path, the shipped one, which all callers share."""
    if not path:
        return _shipped_view_model(device)
    with _format(*_VIEWS).open(Path(path)) as (arrays, settings):
        with header_values():
            preset, stored = settings["preset"], settings["config"]
            config = DdasrConfig(**stored | {"blocks": tuple(stored["blocks"])})
            usual = VIEW_CONFIGS[preset]
        if (config.inputs, config.outputs) != (usual.inputs, usual.outputs):
            raise InputError("is damaged: its numbers of views are not those of its preset")
        # Without memory of its own, a model that is far larger than its file costs nothing.
        with torch.device("meta"):
            model = ViewModel.of(preset, config)
        fill_weights(model, arrays)
    return model.requires_grad_(False).to(device)


@lru_cache(maxsize=2)
def _shipped_view_model(device: torch.device) -> ViewModel:
    return load_view_model(_shipped("views"), device)


def _format(kind: str, version: int) -> "ArrayFormat":
    from lfcore.io.arrays import ArrayFormat  # Decoding and refocusing do without safetensors.

    return ArrayFormat(kind, version)


def _shipped(name: str) -> Path:
    return Path(str(files("plenoscope_resources") / f"{name}.safetensors"))


def _halves(model: nn.Module) -> "NamedArrays":
    return {name: value.half().cpu().numpy() for name, value in model.state_dict().items()}
