"""Fine-tuning on specimens that the shipped model has never seen, through the simulated scope."""

import os
import signal
import time
from functools import partial
from importlib.resources import files

import numpy as np
import torch

from lfcore.acquisition.simulated import SimulatedSource
from lfcore.acquisition.simulation_settings import FOURIER, SimulationSettings
from lfcore.calibration.optics_file import read_optics
from lfcore.calibration.scope import LensletScope
from lfcore.common import choices
from lfcore.io.arrays import file_checksum
from lfcore.reconstruction.tcd.live import LiveConfig, LiveTcd
from lfcore.reconstruction.tcd.model_files import save_model, shipped_model
from lfcore.training.finetune.process import TuningProcess
from lfcore.training.finetune.queue import TuningQueue
from lfcore.training.metrics import psnr
from plenoscope import InputError, Reconstructor, Volume, finetune, simulate

SCOPE = LensletScope.rectified(
    read_optics(str(files("plenoscope_resources") / "demo-optics.yaml")), 11
)
_SIDE = 20


def field(kind, seed):
    """A frame and its truth. The specimen crosses the edge, and is projected on a finer grid."""
    made = simulate(
        SCOPE, specimen=kind, lenslets=(_SIDE + 4,) * 2, voxels_per_lenslet=8, seed=seed
    )
    noise = np.random.default_rng(seed).normal(100, 1.6, made.frame.shape)
    frame = (made.frame + noise).round().astype(np.uint16)[22:-22, 22:-22]
    truth = made.truth.data[:, 16:-16, 16:-16].reshape(-1, 4 * _SIDE, 2, 4 * _SIDE, 2).sum((2, 4))
    return frame, truth


def fourier_field(scope, kind, seed):
    """A frame and its truth, which was projected on a finer grid."""
    made = simulate(scope, specimen=kind, voxels_per_lenslet=8, seed=seed)
    noise = np.random.default_rng(seed).normal(0, 1.6, made.frame.shape)
    planes, height, width = made.truth.data.shape
    truth = made.truth.data.reshape(planes, height // 2, 2, width // 2, 2).sum((2, 4))
    return (made.frame + noise).round().astype(np.uint16), truth


def results(scope, model, fields):
    reconstructor = Reconstructor(scope, fields[0][0].shape, model=model)
    return reconstructor.process([frame for frame, _ in fields])


def mean_db(found, fields):
    pairs = zip(found, fields, strict=True)
    return np.mean([psnr(torch.tensor(r.volume), torch.tensor(truth)) for r, (_, truth) in pairs])


def flagged(found):
    return 100 * np.mean([result.verdict.flagged for result in found])


def run(folder):
    yield from without_truths(folder / "self-supervised")
    yield from with_truths(folder / "true")
    yield from mishaps(folder / "mishaps")


def run_fourier(folder):
    scope = SimulatedSource(SimulationSettings(microscope=FOURIER)).scope
    yield from without_truths(folder, scope, partial(fourier_field, scope))


def without_truths(folder, scope=SCOPE, field=field, kind="epithelium", minutes=5):
    queued, fresh = ([field(kind, seed) for seed in seeds] for seeds in (range(12), range(50, 58)))
    standard = [field(kind, 100) for kind in choices.SPECIMENS]
    queue, before = TuningQueue(folder), results(scope, None, queued)
    for (frame, _), result in zip(queued, before, strict=True):
        queue.add(frame, scope, result.verdict)
    yield f"{kind}: frames that the shipped model flags, %", flagged(before), None
    start = time.perf_counter()
    report = finetune(scope, minutes=minutes, folder=folder)
    yield f"{minutes} minutes without truths: the whole call, s", time.perf_counter() - start, None
    yield "  steps", report.steps, None
    yield "  gain in predicting hidden pixels, dB", report.gain_db, None
    yield "  change on its own standard specimens, dB", report.standard_db, None
    for name, fields in (("queued frames", queued), ("new frames", fresh), ("ten kinds", standard)):
        old = before if fields is queued else results(scope, None, fields)
        new, own = results(scope, report.model, fields), fields is not standard
        gain = mean_db(new, fields) - mean_db(old, fields)
        yield f"  {name}: gain against the truth, dB", gain, (">=", 1) if own else None
        yield f"  {name}: flagged afterwards, %", flagged(new), ("<=", 0) if own else None


def with_truths(folder, kind="muscle", minutes=2):
    """The given loss is that of fine-tuning, on held-out frames, after a quarter of the time."""
    fields, info = [field(kind, seed) for seed in range(12)], Reconstructor(SCOPE, (44, 44)).info
    stacks = [folder / f"{index}.tif" for index in range(len(fields))]
    for path, (_, truth) in zip(stacks, fields, strict=True):
        Volume(truth, info).save(path)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        save_model(LiveTcd(LiveConfig()), untrained := folder / "untrained.safetensors", {})
    frames, common = [frame for frame, _ in fields], {"stacks": stacks, "folder": folder}
    scratch = finetune(
        SCOPE, frames, model=untrained, minutes=minutes, learning_rate=1e-3, **common
    )
    tuned = finetune(SCOPE, frames, minutes=minutes / 4, **common)
    (_, initial), *_, (fast, goal) = tuned.held_out_db
    seconds, db = np.transpose(scratch.held_out_db)
    slow = np.interp(goal, np.maximum.accumulate(db), seconds)
    yield f"{kind} with truths: the shipped model scores, dB", initial, None
    yield f"  fine-tuned for {15 * minutes:g} s, dB", goal, None
    yield f"  from scratch, the best of {minutes} minutes, dB", db.max(), None
    yield "  time to the fine-tuned score, over that from scratch", fast / slow, ("<=", 0.25)


def mishaps(folder):
    def contents():
        return {path: file_checksum(path) for path in (shipped_model(), *folder.rglob("*.*"))}

    queue, rng, intact = TuningQueue(folder), np.random.default_rng(0), []
    for _ in range(3):
        queue.add(rng.normal(100, 2, (88, 88)).astype(np.uint16), SCOPE, by_hand=True)
    queue.entries()[0].path.write_bytes(b"corrupt")
    before = contents()
    try:
        finetune(SCOPE, folder=folder)
    except InputError:
        intact.append(contents() == before)

    for seed in range(3):
        queue.add(field("muscle", seed)[0][:88, :88], SCOPE, by_hand=True)
    before = contents()
    status = TuningProcess(SCOPE, folder=folder, steps=40, learning_rate=0.1).wait()
    told = "did not get better" in status.message or "diverged" in status.message
    intact.append(told and contents() == before)
    process = TuningProcess(SCOPE, folder=folder)
    while process.status.running and not process.status.curve:
        time.sleep(0.1)
    os.kill(process.pid, signal.SIGTERM)
    intact.append(process.wait().failed and contents() == before)
    yield "bad frames, divergence, a kill: leave all intact, of 3", sum(intact), (">=", 3)
