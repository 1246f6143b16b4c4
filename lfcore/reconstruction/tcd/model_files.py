"""Saving and loading TCD models, with their configuration, their optics and ICD's features."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.damage import header_values
from lfcore.io.images import IMAGE_SUFFIXES
from lfcore.io.model_files import TCD_FORMAT, build_with_weights, shipped_file

from ..quality import features
from ..quality.icd import InterClassDetector
from .base import Tcd
from .live import DraftTcd, LiveConfig, LiveTcd
from .paper import PaperConfig, PaperTcd

# The names of the arrays that hold the features to which the inter-class detector is fitted.
_DETECTOR_FEATURES, _BEAD_FEATURES = "ICD: familiar features", "ICD: features of bead slides"
# Each preset's model class and configuration class.
_PRESETS: dict[str, tuple[Any, Any]] = {
    LiveTcd.preset: (LiveTcd, LiveConfig),
    DraftTcd.preset: (DraftTcd, LiveConfig),
    PaperTcd.preset: (PaperTcd, PaperConfig),
}


def shipped_model(preset: str = LiveTcd.preset) -> Path:
    """Return the path of the installed TCD model of this preset."""
    return shipped_file(f"tcd-{preset}")


def check_model_name(path: Path) -> None:
    """Refuse to save a model under an image's name, which is most likely a mistyped argument."""
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise InputError(f"{path}: a model is no image; give it a name such as my.safetensors")


def save_model(model: Tcd, path: Path, training: Mapping[str, Any]) -> None:
    """Write the model to a file, with `training` as the record of how it was made."""
    detector = model.detector
    classes = {_DETECTOR_FEATURES: detector, _BEAD_FEATURES: detector and detector.bead_slides}
    extra = {name: one.familiar.astype(np.float32) for name, one in classes.items() if one}
    settings = {
        "preset": model.preset,
        "config": asdict(model.config),
        "owner": model.owner and asdict(model.owner),
        "training": training,
    }
    TCD_FORMAT.save(model, path, settings, extra)


def load_model(path: Path) -> Tcd:
    """Read a TCD model of any preset onto the CPU, with gradients off."""
    with TCD_FORMAT.open(path) as (arrays, settings):
        with header_values():
            model_class, config_class = _PRESETS[settings["preset"]]
            config, stored = config_class(**settings["config"]), settings["owner"]
            owner = stored and OpticsFingerprint(str(stored["name"]), dict(stored["traits"]))
        model: Tcd = build_with_weights(lambda: model_class(config), arrays)
        model.owner = owner or None
        rows = {
            name: arrays[name].reshape(-1, features.FEATURE_COUNT)
            for name in (_DETECTOR_FEATURES, _BEAD_FEATURES)
            if name in arrays
        }
        slides = InterClassDetector(rows[_BEAD_FEATURES]) if _BEAD_FEATURES in rows else None
        if _DETECTOR_FEATURES in rows:
            model.detector = InterClassDetector(rows[_DETECTOR_FEATURES], slides)
    return model


def load_model_for(path: Path, scope: Scope | None) -> Tcd:
    """Read a TCD model, and refuse one that was made for other optics than those of `scope`.

    Without a scope, only a model that serves every microscope is accepted.
    """
    model = load_model(path)
    if model.owner:
        with prefix_errors(path):
            model.owner.check(scope)
    return model
