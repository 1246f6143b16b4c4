"""Plenoscope turns light fields into 3D. This is its Python API; see docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfcore.batch.runner import reconstruct as reconstruct
    from lfcore.batch.runner import reconstruct_to_file as reconstruct_to_file
    from lfcore.calibration.calibrate import calibrate as calibrate
    from lfcore.calibration.scope import Scope as Scope
    from lfcore.common.errors import InputError as InputError
    from lfcore.io.volumes.volume import Volume as Volume
    from lfcore.optics.parameters import Optics as Optics
    from lfcore.plenoptic.capture_files import decode_to_folder as decode_to_folder
    from lfcore.plenoptic.capture_files import depth_to_file as depth_to_file
    from lfcore.plenoptic.capture_files import upsample_to_folder as upsample_to_folder
    from lfcore.plenoptic.captures import decode as decode
    from lfcore.plenoptic.captures import depth as depth
    from lfcore.plenoptic.captures import upsample as upsample
    from lfcore.plenoptic.depth.depth_map import DepthMap as DepthMap
    from lfcore.plenoptic.evaluation import evaluate_depth as evaluate_depth
    from lfcore.plenoptic.evaluation import evaluate_upsampling as evaluate_upsampling
    from lfcore.plenoptic.evaluation import score_disparity as score_disparity
    from lfcore.plenoptic.light_field import LightField as LightField
    from lfcore.plenoptic.refocusing import all_in_focus as all_in_focus
    from lfcore.plenoptic.refocusing import refocus as refocus
    from lfcore.reconstruction.pipeline import Reconstructor as Reconstructor
    from lfcore.simulation.simulate import simulate as simulate
    from lfcore.training.evaluation import evaluate as evaluate
    from lfcore.training.finetune.run import finetune as finetune

    from .training import train as train

# Names load on first use, so that the window and `--help` do not wait for torch.
_HOMES = {
    "DepthMap": "plenoptic.depth.depth_map",
    "InputError": "common.errors",
    "LightField": "plenoptic.light_field",
    "Optics": "optics.parameters",
    "Reconstructor": "reconstruction.pipeline",
    "Scope": "calibration.scope",
    "Volume": "io.volumes.volume",
    "all_in_focus": "plenoptic.refocusing",
    "calibrate": "calibration.calibrate",
    "decode": "plenoptic.captures",
    "decode_to_folder": "plenoptic.capture_files",
    "depth": "plenoptic.captures",
    "depth_to_file": "plenoptic.capture_files",
    "evaluate": "training.evaluation",
    "evaluate_depth": "plenoptic.evaluation",
    "evaluate_upsampling": "plenoptic.evaluation",
    "finetune": "training.finetune.run",
    "reconstruct": "batch.runner",
    "reconstruct_to_file": "batch.runner",
    "refocus": "plenoptic.refocusing",
    "score_disparity": "plenoptic.evaluation",
    "simulate": "simulation.simulate",
    "train": ".training",
    "upsample": "plenoptic.captures",
    "upsample_to_folder": "plenoptic.capture_files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _HOMES[name]
    return getattr(import_module(home if home[0] == "." else f"lfcore.{home}", __name__), name)


def __dir__() -> list[str]:
    return list(_HOMES)
