"""Prints each figure beside its target, and exits 1 if a target is missed."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import torch

from tests.benchmarks import (
    ablations,
    batch,
    commands,
    honesty,
    lytro,
    peer,
    quality,
    separation,
    trust,
    tuning,
    window,
)
from tests.microscopes import DATA

PARTS = {
    "quality": quality.run,
    "independent": quality.run_independent,
    "honesty": honesty.run,
    "commands": commands.run,
    "peer": peer.run,
    "window": window.run,
    "batch": batch.run,
    "lytro": lytro.run,
    "trust": trust.run,
    "separation": separation.run,
    "tuning": tuning.run,
    "soak": window.run_soak,
    "ablations": ablations.run,
}
SLOW = "separation", "tuning", "soak", "ablations"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; default: all but {SLOW}"
)
parts = parser.parse_args().parts or [part for part in PARTS if part not in SLOW]
if unknown := set(parts) - set(PARTS):
    parser.error(f"no such part: {', '.join(unknown)}")
print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
missed = False
for part in parts:
    if part in ("commands", "peer") and not DATA.is_dir():
        print(f"\n{part}: skipped, because the real frames are not in {DATA}")
        continue
    print(f"\n{part}")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["PLENOSCOPE_CACHE"] = str(Path(folder, "cache"))
        for name, value, target in PARTS[part](Path(folder)):
            verdict = ""
            if target:
                side, bound = target
                met = value >= bound if side == ">=" else value <= bound
                missed |= not met
                verdict = f"target {side} {bound}: {'met' if met else 'MISSED'}"
            print(f"  {name:<62}{value:10.3f}  {verdict}", flush=True)
sys.exit(missed)
