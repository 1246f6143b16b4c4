"""Prints each figure beside its target, and exits 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from pkgutil import resolve_name

import torch

from plenoscope import tune_process
from tests.support.microscopes import DATA

# Each is loaded when it runs, so that `gpu` needs none of the others' packages.
PARTS = {
    "machine": "machine:run",
    "sizes": "sizes:run",
    "rates": "sizes:run_rates",
    "commands": "commands:run",
    "peer": "peer:run",
    "fourier": "fourier:run_speed",
    "window": "window:run",
    "previews": "window:run_previews",
    "batch": "batch:run",
    "lytro": "lytro:run",
    "views": "views:run",
    "gpu": "gpu:run",
    "quality": "quality:run",
    "independent": "quality:run_independent",
    "fourier-quality": "fourier:run_quality",
    "fourier-real": "fourier_frames:run",
    "fourier-refinement": "fourier_frames:run_refinement",
    "refinement": "refinement:run",
    "refined-depths": "refinement:run_depths",
    "refined-real": "refinement:run_real",
    "z-range": "z_range:run",
    "z-range-fourier": "z_range:run_fourier",
    "honesty": "honesty:run",
    "trust": "trust:run",
    "separation": "separation:run",
    "tuning": "tuning:run",
    "fourier-tuning": "tuning:run_fourier",
    "soak": "window:run_soak",
    "ablations": "ablations:run",
    "presets": "views:run_presets",
}
NAMES = list(PARTS)
SPEED, USUAL = NAMES[: NAMES.index("quality")], NAMES[: NAMES.index("separation")]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "parts",
    nargs="*",
    metavar="PART",
    help=f"any of {', '.join(PARTS)}, or speed for those up to gpu; default: those up to trust",
)
asked = parser.parse_args().parts or USUAL
parts = [part for name in asked for part in (SPEED if name == "speed" else [name])]
if unknown := set(parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
tune_process()
print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
missed = False
for part in parts:
    if part in ("commands", "peer", "refined-real", "fourier-real") and not DATA.is_dir():
        print(f"\n{part}: skipped, because the real frames are not in {DATA}")
        continue
    if part == "gpu" and not torch.cuda.is_available():
        print("\ngpu: skipped, because torch finds no CUDA device")
        missed |= asked == ["gpu"]
        continue
    print(f"\n{part}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["PLENOSCOPE_CACHE"] = str(Path(folder, "cache"))
        for name, value, target in resolve_name(f"tests.benchmarks.{PARTS[part]}")(Path(folder)):
            verdict = ""
            if target:
                side, bound = target
                met = value >= bound if side == ">=" else value <= bound
                missed |= not met
                verdict = f"target {side} {bound}: {'met' if met else 'MISSED'}"
            print(f"  {name:<62}{value:10.3f}  {verdict}", flush=True)
sys.exit(missed)
