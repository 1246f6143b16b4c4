"""Model files: a configuration and half-precision weights, and no code."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from ..io.arrays import ArrayFormat
from .tcd import Tcd, TcdConfig

_FORMAT = ArrayFormat("model", 1)


def shipped_model() -> Path:
    return Path(str(files("plenoscope_resources") / "tcd-live.safetensors"))


def save_model(model: Tcd, path: Path, training: Mapping[str, Any]) -> None:
    arrays = {name: value.half().cpu().numpy() for name, value in model.state_dict().items()}
    _FORMAT.write(
        path, arrays, {"preset": "live", "config": asdict(model.config), "training": training}
    )


def read_training(path: Path) -> dict[str, Any]:
    """How the model was trained."""
    with _FORMAT.open(path) as (_, settings):
        return dict(settings["training"])


def load_model(path: Path) -> Tcd:
    with _FORMAT.open(path) as (arrays, settings):
        config: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in settings["config"].items()
        }
        model = Tcd(TcdConfig(**config))
        model.load_state_dict({name: torch.from_numpy(value) for name, value in arrays.items()})
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise InputError("holds weights that are not numbers")
    return model.requires_grad_(False)
