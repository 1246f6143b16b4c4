"""The shipped model's verdicts: false alarms, faults and their causes, real frames, and cost."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from numpy.random import default_rng

from lfcore.calibration.scope import LensletScope
from lfcore.common import choices
from lfcore.geometry.lenslet.health import HealthCheck
from lfcore.reconstruction import pipeline
from lfcore.reconstruction.quality.icd import InterClassDetector
from lfcore.reconstruction.quality.misfit import Misfit
from lfcore.reconstruction.tcd import live
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.training.data.microscopes import UNSEEN_OPTICS, RandomMicroscopes
from lfcore.training.data.simulated import SimulatedSamples
from lfcore.training.data.specimens import RandomSpecimens
from lfcore.training.tcd_batches import batch_features
from lfcore.training.tcd_setup import tcd_task
from plenoscope import Reconstructor
from tests.benchmarks.tuning import SCOPE, field
from tests.support import reference
from tests.support.faults import OBJECTIVES, FaultyMicroscope
from tests.support.microscopes import DATA, real_frame
from tests.support.slides import bead_slide, expose

# The features of the paper come first.
PUBLISHED = 5
_REAL = "vesicle", "urchin", "mitochondria", "worm"


def run(folder):
    yield from false_alarms()
    for optics in (SCOPE.optics, UNSEEN_OPTICS[2]):
        yield from faults(optics)
    yield from bead_slides()
    yield from real_frames()
    yield from cost()


def false_alarms(microscopes=20):
    """On frames like those of the training, from other random microscopes."""
    model = load_model(shipped_model())
    source = SimulatedSamples(
        RandomSpecimens(choices.SPECIMENS), RandomMicroscopes(torch.device("cpu"))
    )
    task = tcd_task(model, source, frames_per_batch=8, seed=2)
    rows = batch_features(model, map(task.make_batch, range(microscopes)))
    five = InterClassDetector(model.detector.familiar[:, :PUBLISHED])
    for name, detector, percentile, target in (
        ("by default", model.detector, None, ("<=", 2)),
        ("at the 85th percentile", model.detector, 85, None),
        ("by the paper's five features", five, None, None),
    ):
        distances = [detector.distance(row[: detector.familiar.shape[1]]) for row in rows]
        share = np.mean(np.greater(distances, detector.threshold(percentile)))
        yield f"{len(rows)} familiar frames flagged {name}, %", 100 * share, target


def faults(optics):
    bench, kinds = FaultyMicroscope(optics, seed=1), choices.SPECIMENS
    reconstructor = Reconstructor(bench.scope, bench.shape, refuse_wrong_grid=False)
    objective = f"{optics.magnification:g}×/{optics.numerical_aperture:g}"
    # An objective with the same ratio of aperture to magnification fills the same pupil.
    ratio = optics.numerical_aperture / optics.magnification
    wrong = [(m, na) for m, na in OBJECTIVES if abs(np.log(na / m / ratio)) > 0.1]
    trials = {
        "sound": ("", [bench.sound(kind) for kind in kinds * 4]),
        "shifted": ("calibration", [bench.shifted(kind) for kind in kinds * 4]),
        "wrong objective": ("calibration", [bench.through(k, o) for o in wrong for k in kinds]),
        "saturated": ("saturation", [bench.saturated(kind) for kind in kinds * 2]),
        "dark": ("dark", [bench.dark(kind) for kind in kinds * 2]),
        "unfamiliar": ("unfamiliar", [bench.sound(k) for k in choices.UNFAMILIAR_SPECIMENS * 10]),
    }
    for name, (cause, frames) in trials.items():
        causes = Counter(result.verdict.cause for result in reconstructor.process(frames))
        if name == "wrong objective":  # A pupil that is a little off could be a mistyped value too.
            causes[cause] += causes["psf"]
        target = None if name == "unfamiliar" else (">=", 95 if cause else 98)
        label = f"{objective}, {len(frames)} frames, {name}: right cause, %"
        yield label, 100 * causes[cause] / len(frames), target


def bead_slides():
    """Points from the independent simulator, alone and in one layer, near and far from focus."""
    optics, rng = replace(UNSEEN_OPTICS[0], z_min_um=-20, z_max_um=20, z_step_um=2), default_rng(3)
    shape = optics.planes, 220, 220
    slides = [bead_slide(shape, count, rng) for count in (1, 2, 4, 15, 60)]
    slides += [bead_slide(shape, 25, rng, plane) for plane in (1, 5, 10, 12, 15)]
    frames = list(map(expose, reference.project(optics, np.stack(slides))))
    for name, factor, cause, target in (
        ("the right optics", 1, "", (">=", 100)),
        ("f typed 10% long", 1.1, "psf", None),
        ("f typed 10% short", 0.9, "psf", None),
    ):
        typed = replace(optics, lenslet_focal_length_um=factor * optics.lenslet_focal_length_um)
        results = Reconstructor(LensletScope.rectified(typed, 11), shape[1:]).process(frames)
        share = np.mean([result.verdict.cause == cause for result in results])
        yield f"{len(frames)} bead slides, {name}: right cause, %", 100 * share, target


def real_frames():
    for name in _REAL if DATA.is_dir() else ():
        frame, scope = real_frame(name)
        verdict = Reconstructor(scope, frame.shape).process([frame])[0].verdict
        label = f"{name} ({verdict.state.lower()})"
        yield f"{label}: distance over the threshold", verdict.distance / verdict.threshold, None
        yield f"{label}: misfit", verdict.misfit, None
        yield f"{label}: light from beyond the range", verdict.beyond_share, None


def cost():
    """The time in all that serves the verdict, as a share of the rest of the frame's."""
    spent = []

    def timed(function):
        def call(*arguments):
            start, result = time.perf_counter(), function(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return call

    frame = field("cells", 0)[0]
    scenes = {"88×88": (frame[66:-66, 66:-66], SCOPE), "220×220": (frame, SCOPE)}
    scenes |= {name: real_frame(name) for name in _REAL[:2] if DATA.is_dir()}
    parts = (
        (live, "icd_features"),
        (Misfit, "__init__"),
        (Misfit, "shares"),
        (Misfit, "broad_shares"),
        (Misfit, "maps"),
        (HealthCheck, "__call__"),
        (pipeline, "judge"),
    )
    with ExitStack() as stack:
        for owner, name in parts:
            stack.enter_context(patch.object(owner, name, timed(getattr(owner, name))))
        for name, (frame, scope) in scenes.items():
            reconstructor = Reconstructor(scope, frame.shape)
            reconstructor(frame)
            spent.clear()
            start = time.perf_counter()
            for _ in range(3):
                reconstructor(frame)
            rest = time.perf_counter() - start - sum(spent)
            yield (
                f"{name}: the verdict adds to a frame's time, %",
                100 * sum(spent) / rest,
                ("<=", 10),
            )
