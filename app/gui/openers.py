"""Making sources. These run on the session's thread, so the window need not wait for torch."""

from pathlib import Path

from lfcore.acquisition.sources import FileSource, Source
from lfcore.microscope.scope import Scope

OPTICS_SUFFIXES = ".yaml", ".yml"
NAPARI_SUFFIXES = ".lfc", ".txt"


def open_simulation(specimen: str, seed: int) -> Source:
    from lfcore.acquisition.simulated import SimulatedSource

    return SimulatedSource(specimen, seed)


def open_file(frames: Path, calibration: Path) -> Source:
    """`calibration` is a scope, a napari-LF calibration, or optics to fit the frames with."""
    from lfcore.workflows.calibration import calibrate

    if calibration.suffix.lower() in OPTICS_SUFFIXES:
        scope = calibrate(calibration, sample=frames)
    elif calibration.suffix.lower() in NAPARI_SUFFIXES:
        scope = calibrate(calibration, imported=calibration)
    else:
        scope = Scope.load(calibration)
    return FileSource(frames, scope)
