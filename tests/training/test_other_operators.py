"""Training on a forward model with another layout of its tensors, and no mirror symmetry."""

from dataclasses import astuple

import numpy as np
import pytest
import torch

from lfcore.geometry.base import Measurement
from lfcore.reconstruction.tcd.live import LiveConfig, LiveTcd
from lfcore.reconstruction.tcd.paper import PaperConfig, PaperTcd
from lfcore.training.data.measured import TrainingFrame, fit_stack
from lfcore.training.data.simulated import SimulatedSamples
from lfcore.training.data.specimens import RandomSpecimens
from lfcore.training.finetune.self_supervised import SelfSupervisedBatch
from lfcore.training.presets import PRESET_TRAINING
from tests.support.layouts import Rearranged, turn
from tests.support.microscopes import TINY, TINY_PIXELS
from tests.support.training import tiny_geometry, tiny_microscopes


@pytest.fixture(scope="module")
def frames():
    """One frame of 8×8 lenslets with its operator, in the usual layout and in the other."""
    source = SimulatedSamples(RandomSpecimens(["tubulin"]), tiny_microscopes(), 0, 2000)
    operator, (sample,) = source.draw(np.random.default_rng(0), 1, held_out=True)
    measurement = Measurement(sample.measurement, sample.weights.weight)
    turned = Measurement(*map(turn, measurement))
    return [
        (operator, TrainingFrame(measurement, sample.truth)),
        (Rearranged(operator), TrainingFrame(turned, sample.truth)),
    ]


@pytest.fixture(scope="module")
def patches(frames):
    """The same patch of 6×6 lenslets of each frame, with its operator."""
    operator = tiny_geometry().forward_model((6, 6))
    return [
        (one, [frame.random_patch(one, np.random.default_rng(0))])
        for one, (_, frame) in zip((operator, Rearranged(operator)), frames, strict=True)
    ]


def small_model(preset):
    torch.manual_seed(0)
    if preset == "live":
        return LiveTcd(LiveConfig(steps=1, width=4))
    return PaperTcd(PaperConfig(TINY.planes, TINY_PIXELS, 4, 6, width=8, steps=1))


def test_a_stack_fits_its_frame_alike(frames):
    usual, other = (fit_stack(one, frame.measurement, frame.truth)[0] for one, frame in frames)
    assert usual.matches and astuple(other) == pytest.approx(astuple(usual), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("preset", ["live", "paper"])
def test_a_patch_has_the_same_loss(patches, preset, monkeypatch):
    monkeypatch.setattr(type(patches[0][0]), "symmetry", None)
    model, make_batch = small_model(preset), PRESET_TRAINING[preset].make_batch
    usual, other = (
        make_batch(model, *patch).loss(model, np.random.default_rng(0), 2).item()
        for patch in patches
    )
    assert other == pytest.approx(usual, rel=0.01)


def test_hidden_pixels_prefer_the_truth_and_give_gradients(patches):
    (operator, samples), model, rng = patches[1], small_model("live"), np.random.default_rng(0)
    batch, truth = SelfSupervisedBatch(model.conditioning(operator), samples, rng), samples[0].truth
    assert batch.prediction_db([truth])[0] > batch.prediction_db([truth.flip(2)])[0] + 3
    batch.loss(model, rng, 1).backward()
    assert 0 < torch.nn.utils.clip_grad_norm_(model.parameters(), 1) < torch.inf
