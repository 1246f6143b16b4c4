"""The real window, in a process of its own: start-up, stalls, latency, recording and memory."""

import json
import os
import shutil
import subprocess
import sys
import time


def _drive(folder, scenario):
    screen = []
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        screen = [shutil.which("xvfb-run"), "-a", "-s", "-screen 0 1366x768x24"]
    command = [*screen, sys.executable, "-m", "tests.benchmarks.window_scenarios", scenario, folder]
    environment = os.environ | {"PLENOSCOPE_DATA": str(folder / "data")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        yield from map(json.loads, process.stdout)
    assert not process.returncode


def run(folder):
    list(_drive(folder, "start"))  # Fills the cache.
    time.sleep(1)
    for scenario in ("start", "start_without_opengl", "use", "latency", "recording"):
        yield from _drive(folder, scenario)


def run_soak(folder):
    yield from _drive(folder, "soak")
