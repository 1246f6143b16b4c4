"""Batch jobs: their rate, their memory, and what is left of them after a kill."""

import random
import time
from pathlib import Path

import numpy as np
import psutil
import tifffile
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.io.atomic import remove
from plenoscope import InputError, Reconstructor, reconstruct_to_file, simulate
from tests.benchmarks.commands import plenoscope
from tests.support.bad_headers import ABSURD
from tests.support.clusters import cluster
from tests.support.microscopes import SMALL, SMALL_PIXELS
from tests.support.time_series import batches_done, content, start
from tests.support.waiting import wait_for

_SCOPE = LensletScope.rectified(SMALL, SMALL_PIXELS)
_ROUNDS = 5


def _night(folder, count, lenslets=(18, 20)):
    """A file of noisy frames, and its scope's file."""
    frame = simulate(_SCOPE, specimen="cells", lenslets=lenslets, seed=1).frame
    rng, path = np.random.default_rng(0), folder / f"{count} of {lenslets[0]}.tif"
    frames = (rng.poisson(frame * (1.5 + np.sin(t))).astype(np.uint16) for t in range(count))
    tifffile.imwrite(path, frames, shape=(count, *frame.shape), dtype=np.uint16)
    _SCOPE.save(folder / "scope", overwrite=True)
    return path, "--scope", folder / "scope"


def _bare(reconstructor, frames, size):
    """Seconds a frame, from memory to memory."""
    begun = time.perf_counter()
    for first in range(0, len(frames), size):
        reconstructor.process(frames[first : first + size])
    return (time.perf_counter() - begun) / len(frames)


def rates(folder):
    """Medians over rounds that take the bare loop and the jobs in turn."""
    for method, count in (("tcd", 24), ("rld", 96), ("refocus", 400)):
        path = _night(folder, count)[0]
        frames = list(tifffile.imread(path))
        bare = Reconstructor(_SCOPE, frames[0].shape, method=method)
        _bare(bare, frames[:8], bare.batch_size)
        times = {"bare": [], "tif": [], "zarr": []}
        for _ in range(_ROUNDS):
            times["bare"].append(_bare(bare, frames, bare.batch_size))
            for ending in ("tif", "zarr"):
                remove(output := folder / f"{method}.{ending}")
                report = reconstruct_to_file(path, _SCOPE, output, method=method)
                times[ending].append(report.seconds_per_frame)
        yield f"{method}, 180×162: a frame, bare, ms", 1000 * np.median(times["bare"]), None
        for ending in ("tif", "zarr"):
            share = np.median(np.divide(times["bare"], times[ending]))
            yield f"{method}, to .{ending}: share of the bare rate", share, (">=", 0.9)


def batching(folder):
    for lenslets in ((10, 10), (18, 20)):
        frames = list(tifffile.imread(_night(folder, 24, lenslets)[0]))
        for method in ("tcd", "rld"):
            one = Reconstructor(_SCOPE, frames[0].shape, method=method)
            _bare(one, frames[:8], one.batch_size)
            gains = [_bare(one, frames, 1) / _bare(one, frames, one.batch_size) for _ in range(3)]
            name = f"{method}, {lenslets[1]}×{lenslets[0]} lenslets: batches over single frames"
            yield name, np.median(gains), (">=", 1.5)


def scaling(folder):
    short, long = _night(folder, 200), _night(folder, 2000)
    for ending in ("tif", "zarr"):
        options = "-o", folder / f"out.{ending}", "--method", "rld", "--iterations", 4
        plenoscope("reconstruct", *short, *options, "--frames", ":1")  # It fills the cache.
        few, many = (plenoscope("reconstruct", *night, *options) for night in (short, long))
        name = f".{ending}, 2,000 frames"
        yield f"{name}: peak memory, GB", many["gb"], None
        yield f"{name} over 200: peak memory", many["gb"] / few["gb"], ("<=", 1.1)
        longer = 10 * many["seconds_per_frame"] / few["seconds_per_frame"]
        yield f"{name} over 200: time", longer, ("<=", 11)


def kills(folder):
    """Each kill comes at a random time after the job has taken up its folder."""
    night, rng = _night(folder, 1000, (10, 10)), random.Random(0)
    for name, extra in (("out.tif", ()), ("out.zarr", ("--dtype", "uint16", "--projections"))):
        options = *night, "--method", "rld", "--iterations", 4, *extra, "-o"
        whole, output = folder / f"whole {name}" / name, folder / f"killed {name}" / name
        seconds = 1000 * plenoscope("reconstruct", *options, whole)["seconds_per_frame"]
        killed = wrong = 0
        while killed < 20 or not output.exists():
            if output.exists():  # It got through early, and starts again for the other kills.
                wrong += content(output.parent) != content(whole.parent)
                output.parent.rename(folder / f"ended after {killed} {name}")
            with start(*options, output) as process:
                wait_for(lambda: process.poll() is not None or _at_work(process))
                if killed < 20:
                    time.sleep(rng.uniform(0, seconds / 4))
                    killed += process.poll() is None
                    process.kill()
            if output.exists() and Path(f"{output}.unfinished").exists():
                start(*options, output).wait()
        wrong += content(output.parent) != content(whole.parent)
        yield f"{name}, killed {killed} times: endings that differ in a byte", wrong, ("<=", 0)


def _at_work(process):
    try:
        return any(
            file.path.endswith("journal") for file in psutil.Process(process.pid).open_files()
        )
    except psutil.Error:
        return True


def lost_worker(folder):
    night = *_night(folder, 400, (10, 10)), "--method", "rld", "-o"
    plenoscope("reconstruct", *night, folder / "alone.tif")
    with (
        cluster(folder, 2, torch.get_num_threads()) as (address, _, workers),
        start(*night, folder / "spread.tif", "--scheduler", address),
    ):
        wait_for(lambda: batches_done(folder / "spread.tif") >= 10)
        workers[0][0].kill()
    differs = content(folder / "spread.tif") != content(folder / "alone.tif")
    yield "two workers, one killed: outputs that differ in a byte", differs, ("<=", 0)


def refusals(folder):
    slowest = 0.0
    for name, make in ABSURD.items():
        make(folder / name)
        begun = time.perf_counter()
        try:
            reconstruct_to_file(folder / name, _SCOPE, folder / "absurd.tif")
            slowest = np.inf
        except InputError:
            slowest = max(slowest, time.perf_counter() - begun)
    yield f"the slowest refusal of {len(ABSURD)} absurd headers, s", slowest, ("<=", 0.5)


def run(folder):
    for part in (rates, batching, scaling, kills, lost_worker, refusals):
        yield from part(folder)
