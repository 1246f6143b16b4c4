"""The training loop, at a size that takes seconds."""

import numpy as np
import pytest
import torch

from lfcore.errors import InputError
from lfcore.reconstruction.models import load_model, read_training
from lfcore.reconstruction.tcd import Tcd, TcdConfig
from lfcore.training import loop
from lfcore.training.evaluation import score
from lfcore.training.instruments import Rig, random_optics
from tests.microscopes import SMALL

CONFIG = TcdConfig(widths=(16, 16), start_iterations=3, regularisations=(1e-2,))
RECIPE = loop.Recipe(steps=80, rate=5e-3, frames_per_lesson=10, steps_per_lesson=40)


def test_training_learns_and_goes_on_after_a_kill(tmp_path, monkeypatch):
    # One small microscope, made in this process.
    rig = Rig.build(SMALL, 4, (10, 10), 0.3, np.random.default_rng(0), torch.device("cpu"))
    monkeypatch.setattr(Rig, "random", lambda *_: rig)
    monkeypatch.setattr(loop, "default_device", lambda: torch.device("cpu"))
    monkeypatch.setattr(
        loop, "DataLoader", lambda data, _, sampler, **__: (data[i] for i in sampler)
    )
    output, save = tmp_path / "model.safetensors", loop.save_model

    def save_and_die(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "save_model", save_and_die)
        loop.train(output, RECIPE, CONFIG)
    (checkpoint,) = tmp_path.iterdir()
    assert checkpoint != output and read_training(checkpoint)["done"] == 40
    with pytest.raises(InputError, match="other settings"):
        loop.train(output, loop.Recipe(), CONFIG)
    loop.train(output, RECIPE, CONFIG)
    assert list(tmp_path.iterdir()) == [output]

    def quality(model):
        return np.mean(
            [s["tcd"] for _, s in score(model, SMALL, each=1, photons=2000, flaws=0, seed=1)]
        )

    assert quality(load_model(output)) > quality(Tcd(CONFIG)) + 0.2


def test_random_optics_are_valid_and_varied():
    rng = np.random.default_rng(0)
    drawn = [random_optics(rng) for _ in range(300)]
    assert {optics.numerical_aperture for optics in drawn} >= {0.3, 1.4}
    assert {round(optics.pitch_px) for optics in drawn} == set(range(7, 20))
