"""Every method on microscopes of every size, from Python and from the command line."""

import os
import time
from dataclasses import replace
from unittest.mock import patch

import tifffile

from lfcore.common.choices import METHODS
from plenoscope import Optics, Reconstructor
from tests.benchmarks.commands import plenoscope
from tests.benchmarks.setups import PAPERS, Setup, seconds

SETUPS = (
    Setup(Optics(10, 0.3, 1, 520, 105, 1700, 15, -60, 60, 30), (131, 149)),
    Setup(Optics(100, 1.4, 1.515, 510, 125, 4400, 125 / 27, -2, 2, 0.2), (587, 613)),
    Setup(Optics(25, 0.95, 1.33, 600, 100, 1300, 100 / 13, -25, 25, 0.5), (401, 523)),
    Setup(Optics(16, 0.45, 1.33, 520, 123.5, 2100, 6.5, -70, 70, 10), (2160, 2560)),
)
GROWING = Setup(Optics(30, 0.6, 1.33, 540, 117, 2900, 9, -27, 27, 2.7), (0, 0))
LINEAR = "<=", 12


def frame_seconds(setup, method="tcd", repeats=3):
    reconstructor = Reconstructor(setup.scope, setup.shape, method=method, device="cpu")
    (frame,) = setup.frames(1)
    return seconds(lambda: reconstructor(frame), repeats)


def command(folder, setup, count, *options):
    """What `reconstruct` tells of a series, with the time from the start of its process."""
    setup.scope.save(folder / "scope", overwrite=True)
    tifffile.imwrite(folder / "frames.tif", setup.frames(count), photometric="minisblack")
    start = time.perf_counter()
    files = folder / "frames.tif", "--scope", folder / "scope", "-o", folder / "volumes.tif"
    return plenoscope("reconstruct", *files, *options) | {"whole": time.perf_counter() - start}


def run(folder):
    for setup in SETUPS:
        for method in METHODS:
            if method == "tcd":
                facts = command(folder, setup, 1)
                yield f"{setup}: first set-up, s", facts["setup_seconds"], None
                yield "    the command, from process start, s", facts["whole"], None
                yield "    its peak memory, GB", facts["gb"], None
            repeats = 1 if setup.shape[0] > 1000 else 3
            yield (
                f"    a frame by {method} in Python, s",
                frame_seconds(setup, method, repeats),
                None,
            )


def run_rates(folder):
    yield f"{PAPERS}: volumes a second", 1 / frame_seconds(PAPERS, repeats=9), (">=", 10)
    yield "    by rld", 1 / frame_seconds(PAPERS, "rld", 9), None
    yield (
        "    in a series, by the command",
        1 / command(folder, PAPERS, 40)["seconds_per_frame"],
        None,
    )
    with patch.dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2"):
        facts = command(folder, PAPERS, 16)
    yield "    the same without AVX-512 or bfloat16", 1 / facts["seconds_per_frame"], None

    small, medium, large = (replace(GROWING, shape=(side, side)) for side in (130, 411, 1300))
    times = [frame_seconds(setup) for setup in (small, medium)] + [frame_seconds(large, repeats=1)]
    yield "ten times the pixels, from 130×130: times the time", times[1] / times[0], LINEAR
    yield "ten times the pixels, from 411×411: times the time", times[2] / times[1], LINEAR
    few, many = (frame_seconds(medium.with_planes(planes)) for planes in (10, 100))
    yield "ten times the planes, from 10: times the time", many / few, LINEAR
