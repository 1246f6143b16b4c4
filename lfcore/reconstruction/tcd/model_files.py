"""Model files: a configuration, half-precision weights and ICD's features, and no code."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.damage import header_values
from lfcore.io.images import IMAGE_SUFFIXES
from lfcore.io.model_files import TCD_FORMAT
from lfcore.io.weights import fill_weights

from ..quality import features
from ..quality.icd import InterClassDetector
from .base import Tcd
from .live import DraftTcd, LiveConfig, LiveTcd
from .paper import PaperConfig, PaperTcd

_FAMILIAR = "ICD: familiar features"
_PRESETS: dict[str, tuple[Any, Any]] = {
    LiveTcd.preset: (LiveTcd, LiveConfig),
    DraftTcd.preset: (DraftTcd, LiveConfig),
    PaperTcd.preset: (PaperTcd, PaperConfig),
}


def shipped_model(preset: str = LiveTcd.preset) -> Path:
    return Path(str(files("plenoscope_resources") / f"tcd-{preset}.safetensors"))


def check_model_name(path: Path) -> None:
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{path}: a model is no image; give it a name such as my.safetensors")


def save_model(model: Tcd, path: Path, training: Mapping[str, Any]) -> None:
    arrays = {name: value.half().cpu().numpy() for name, value in model.state_dict().items()}
    if model.detector:
        arrays[_FAMILIAR] = model.detector.familiar.astype(np.float32)
    settings = {
        "preset": model.preset,
        "config": asdict(model.config),
        "owner": model.owner and asdict(model.owner),
        "training": training,
    }
    TCD_FORMAT.write(path, arrays, settings)


def load_model(path: Path) -> Tcd:
    with TCD_FORMAT.open(path) as (arrays, settings):
        with header_values():
            preset, kind = _PRESETS[settings["preset"]]
            config, told = kind(**settings["config"]), settings["owner"]
            owner = OpticsFingerprint(str(told["name"]), dict(told["traits"])) if told else None
        # Without memory of its own, a model that is far larger than its file costs nothing.
        with torch.device("meta"):
            model: Tcd = preset(config)
        fill_weights(model, arrays)
        model.owner = owner
        if _FAMILIAR in arrays:
            model.detector = InterClassDetector(
                arrays[_FAMILIAR].reshape(-1, features.FEATURE_COUNT)
            )
    return model.requires_grad_(False)


def load_model_for(path: Path, scope: Scope | None) -> Tcd:
    """A model that serves this scope, or without one, any microscope."""
    model = load_model(path)
    if model.owner:
        with prefix_errors(path):
            model.owner.check(scope)
    return model
