"""The commands on the real frames, each in a new process."""

import json
import subprocess
import sys
import time
from dataclasses import asdict

from tests.benchmarks.setups import seconds
from tests.support import microscopes as real
from tests.support.microscopes import DATA

# Runs a command, and adds the time since torch was loaded and the peak memory to its result.
# The peak is Linux's own: `resource` would report the parent's where that is higher.
_WRAPPER = """
import json, pathlib, re, time, torch
start = time.perf_counter()
from plenoscope.cli import main
assert not main()
status = pathlib.Path("/proc/self/status")
peak = re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1] if status.exists() else "nan"
print(json.dumps({"seconds": time.perf_counter() - start, "gb": float(peak) * 1024 / 1e9}))
"""


def plenoscope(*arguments, start=("-c", _WRAPPER)):
    command = [sys.executable, *start, *map(str, arguments), "--json", "--overwrite"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return {key: value for line in lines for key, value in json.loads(line).items()}


def run(folder):
    ask = [sys.executable, "-m", "plenoscope", "--help"]
    yield "--help, s", seconds(lambda: subprocess.run(ask, capture_output=True)), ("<=", 0.3)
    scenes = {
        "vesicle": (real.VESICLE, real.VESICLE_FRAME, real.VESICLE_WHITE, real.VESICLE_DARK),
        "urchin": (real.URCHIN, real.URCHIN_FRAME, real.URCHIN_WHITE, real.URCHIN_DARK),
    }
    for name, (optics, *frames) in scenes.items():
        frame, white, dark = (DATA / path for path in frames)
        typed, scope = folder / "optics.yaml", folder / "scope"
        typed.write_text(real.as_yaml(asdict(optics)))
        start = time.perf_counter()
        options = "--white", white, "--dark", dark, "-o", scope
        plenoscope("calibrate", typed, *options, start=("-m", "plenoscope"))
        yield f"{name}: calibrate, from process start, s", time.perf_counter() - start, ("<=", 3)

        command = "reconstruct", frame, "--scope", scope, "-o", folder / "volume.tif"
        for method in ("tcd", "rld", "refocus"):
            first, second = (plenoscope(*command, "--method", method) for _ in range(2))
            label = f"{name}, {optics.planes} planes, {method}"
            if method == "tcd":
                yield f"{label}: first set-up, s", first["setup_seconds"], None
            ready = second["seconds"] - second["seconds_per_frame"]
            yield f"{label}: ready after torch, second start, s", ready, ("<=", 1.2)
            yield f"{label}: a frame, s", second["seconds_per_frame"], None
            yield f"{label}: peak memory, GB", max(first["gb"], second["gb"]), ("<=", 4)
        start = time.perf_counter()
        plenoscope("simulate", "--scope", scope, "--specimen", "cells", "-o", folder / "frame.tif")
        yield f"{name}: simulate, from process start, s", time.perf_counter() - start, None
