"""The `paper` preset and the sampler, against the paper's own equations and figures."""

from pathlib import Path

import numpy as np
import pytest
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.reconstruction.tcd.model_files import load_model, save_model
from lfcore.reconstruction.tcd.paper import PaperConfig, PaperTcd
from lfcore.reconstruction.tcd.sampler import SIGMAS, reverse_diffusion
from plenoscope import reconstruct, simulate, train
from tests.support.microscopes import TINY, TINY_PIXELS

BETAS = np.linspace(1e-4, 0.02, 1000)
ALPHA_BARS = np.append(1, np.cumprod(1 - BETAS))


def millions(**settings):
    with torch.device("meta"):
        return sum(p.numel() for p in PaperTcd(PaperConfig(**settings)).parameters()) / 1e6


def test_the_sizes_are_those_of_table_4():
    assert millions() == pytest.approx(32.5, rel=0.05)
    assert millions() - millions(injector=False) == pytest.approx(0.6, abs=0.05)
    assert millions(pruned=False) == pytest.approx(115.7, rel=0.1)
    assert millions(pruned=False, injector=False, sampler="ddpm") == pytest.approx(37.9, rel=0.1)


def noise_in(y, time):
    return torch.tanh(y + time / 500)


def clean_from_state(_, time, state):
    return state - SIGMAS[time] * noise_in(state * ALPHA_BARS[time] ** 0.5, time)


def test_the_sampler_follows_equation_7():
    y = start = torch.linspace(-2, 2, 9)
    for time, after in ((1000, 667), (667, 333), (333, 0)):
        now, then, noise = ALPHA_BARS[time], ALPHA_BARS[after], noise_in(y, time)
        y = then**0.5 * (y - (1 - now) ** 0.5 * noise) / now**0.5 + (1 - then) ** 0.5 * noise
    _, found = reverse_diffusion(clean_from_state, start / ALPHA_BARS[-1] ** 0.5, 3)
    torch.testing.assert_close(found, y, rtol=1e-3, atol=1e-3)


def test_the_baselines_sampler_follows_equation_5():
    y = start = torch.linspace(-2, 2, 9)
    draws = torch.randn(1000, 9, generator=torch.Generator().manual_seed(0))
    for time, draw in zip(range(1000, 0, -1), draws, strict=True):
        beta, now, then = BETAS[time - 1], ALPHA_BARS[time], ALPHA_BARS[time - 1]
        y = (y - beta / (1 - now) ** 0.5 * noise_in(y, time)) / (1 - beta) ** 0.5
        y = y + (beta * (1 - then) / (1 - now)) ** 0.5 * draw
    state = start / ALPHA_BARS[-1] ** 0.5
    _, found = reverse_diffusion(clean_from_state, state, 1000, iter(draws).__next__)
    torch.testing.assert_close(found, y, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    "settings",
    [{"steps": 8}, {"injector": False}, {"pruned": False}, {"sampler": "ddim", "steps": 5}],
)
def test_every_weight_takes_part_and_survives_its_file(tmp_path, settings):
    torch.manual_seed(0)
    model = PaperTcd(PaperConfig(5, 7, 3, 5, 8, **settings))
    for unet in model.unets:
        torch.nn.init.normal_(unet.head.weight, std=0.05)
    views = torch.rand(2, 49, 5, 5)
    volume = model(views)
    assert volume.shape == (2, 5, 15, 15)
    volume.square().sum().backward()
    assert all(p.grad is not None and p.grad.any() for p in model.parameters())
    save_model(model, tmp_path / "m", {})
    assert (load_model(tmp_path / "m")(views) - volume).norm() < 0.05 * volume.norm()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    LensletScope.rectified(TINY, TINY_PIXELS).save(folder / "scope")
    return folder


def trained(folder, name, **settings):
    settings |= {"preset": "paper", "width": 8, "lenslets": 6, "voxels_per_lenslet": 2}
    settings |= {"specimens": "cells", "photons": 2000, "flaws": 0, "learning_rate": 5e-3}
    return train(folder / name, scope=folder / "scope", **settings)


@pytest.fixture(scope="module")
def model(folder):
    trained(folder, "tcd", sampling_steps=2, steps=120)
    return Path(folder, "tcd")


def test_a_small_model_reconstructs_frames_of_any_size_in_proportion(folder, model):
    made = simulate(folder / "scope", specimen="cells", lenslets=(13, 17), voxels_per_lenslet=2)
    frames = [made.frame * np.float32(gain) for gain in (1, 2, 0, 1)]
    options = {"model": model, "voxels_per_lenslet": 2}
    volume, doubled, dark, again = reconstruct(frames, folder / "scope", **options).data
    truth = made.truth.data
    assert np.linalg.norm(volume - truth) < 0.7 * np.linalg.norm(truth)
    assert np.linalg.norm(doubled - 2 * volume) < 0.01 * np.linalg.norm(doubled)
    assert not dark.any() and np.array_equal(again, volume)
    small = reconstruct(made.frame[:28, :35], folder / "scope", **options).data
    assert small.shape == (5, 8, 10)


@pytest.mark.parametrize("sampler", ["ddpm", "ddim"])
def test_the_baselines_learn_from_the_noise(folder, sampler):
    report = trained(folder, sampler, sampler=sampler, sampling_steps=10, steps=110, pruned=True)
    assert report.validation_db[-1][1] > report.validation_db[0][1] + 0.5
