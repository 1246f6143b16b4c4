"""Plenoscope turns light fields into 3D. This is its Python API; see docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfcore.errors import InputError as InputError
    from lfcore.io.volumes import Volume as Volume
    from lfcore.microscope.optics import Optics as Optics
    from lfcore.microscope.scope import Scope as Scope
    from lfcore.workflows.batch import reconstruct as reconstruct
    from lfcore.workflows.batch import reconstruct_to_file as reconstruct_to_file
    from lfcore.workflows.calibration import calibrate as calibrate
    from lfcore.workflows.evaluation import evaluate as evaluate
    from lfcore.workflows.pipeline import Reconstructor as Reconstructor
    from lfcore.workflows.simulation import simulate as simulate
    from lfcore.workflows.training import train as train

# Names load on first use, so that the window and `--help` do not wait for torch.
_HOMES = {
    "InputError": "errors",
    "Optics": "microscope.optics",
    "Reconstructor": "workflows.pipeline",
    "Scope": "microscope.scope",
    "Volume": "io.volumes",
    "calibrate": "workflows.calibration",
    "evaluate": "workflows.evaluation",
    "reconstruct": "workflows.batch",
    "reconstruct_to_file": "workflows.batch",
    "simulate": "workflows.simulation",
    "train": "workflows.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"lfcore.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)
