"""A GPU node may have little more than torch, NumPy, SciPy and their usual company."""

import subprocess
import sys

ABSENT = ["av", "dask", "distributed", "imagecodecs", "numcodecs", "ome_types", "platformdirs"]
ABSENT += ["OpenGL", "pymmcore", "pymmcore_plus", "pyqtgraph", "PySide6", "vispy", "zarr"]
# Those that must import there.
MODULES = ["lfcore.training.evaluation", "lfcore.training.tcd_setup", "tests.benchmarks.gpu"]

SCRIPT = f"""
import dataclasses, importlib, sys
sys.modules.update(dict.fromkeys({ABSENT}))
for name in {MODULES}:
    importlib.import_module(name)
from plenoscope import Reconstructor, simulate, train
from lfcore.calibration.scope import LensletScope
from lfcore.training.presets import PRESET_TRAINING
from tests.support.microscopes import TINY

scope = LensletScope.rectified(TINY, 7)
frame = simulate(scope, specimen="beads", lenslets=(8, 8)).frame
assert Reconstructor(scope, frame.shape)(frame).any()
PRESET_TRAINING["live"] = dataclasses.replace(PRESET_TRAINING["live"], frames_per_batch=1)
small = dict(steps=1, lenslets=5, width=4, sampling_steps=1, voxels_per_lenslet=2, flaws=0)
assert train(sys.argv[1], scope=scope, specimens="beads", **small).steps == 1
"""


def test_reconstruction_and_training_run_without_the_rest(tmp_path, monkeypatch, request):
    monkeypatch.delenv("PLENOSCOPE_CACHE")
    for variable in ("XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(tmp_path))
    command = [sys.executable, "-c", SCRIPT, tmp_path / "a.safetensors"]
    subprocess.run(command, check=True, cwd=request.config.rootpath)
    assert list(tmp_path.rglob("*.plenoscope-cache"))
