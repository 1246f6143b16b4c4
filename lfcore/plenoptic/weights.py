"""The files that hold the weights of the disparity network and of view models."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ..errors import InputError
from ..io.damage import header_values
from ..io.weights import fill_weights
from ..memory import explaining_full_gpu
from .ddasr import DdasrConfig
from .network import DisparityNetwork
from .view_models import PRESETS, ViewModel

if TYPE_CHECKING:
    from ..io.arrays import ArrayFormat, Arrays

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
            usual = PRESETS[preset]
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
    from ..io.arrays import ArrayFormat  # Decoding and refocusing do without safetensors.

    return ArrayFormat(kind, version)


def _shipped(name: str) -> Path:
    return Path(str(files("plenoscope_resources") / f"{name}.safetensors"))


def _halves(model: nn.Module) -> "Arrays":
    return {name: value.half().cpu().numpy() for name, value in model.state_dict().items()}
