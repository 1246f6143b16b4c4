"""Training the models that make new views."""

import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import plenoscope
from lfcore.plenoptic.training import view_batches
from lfcore.plenoptic.training.view_examples import PatchExamples, ViewExample
from lfcore.plenoptic.training.view_setup import view_setup
from lfcore.plenoptic.views.models import VIEW_CONFIGS
from lfcore.training.optimiser import Optimiser
from lfcore.training.recipe import Recipe
from plenoscope import InputError
from plenoscope.cli import main
from tests.support.lytro_files import rendered
from tests.support.paths import ROOT
from tests.support.walls import wall

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, tmp_path):
    monkeypatch.setattr(view_batches, "EXAMPLES_PER_BATCH", 2)
    monkeypatch.setattr(view_batches, "_VALIDATION_BATCHES", 1)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fields():
    Path("dense").mkdir()
    for index, disparity in enumerate((0.9, 1.0)):
        np.save(f"dense/{index}.npy", wall(disparity, (7, 7)).views)
    return Path("dense")


def test_a_narrow_network_learns_from_a_users_light_fields(fields):
    small = {"width": 8, "blocks": "1", "batch": 2, "learning_rate": 0.01, "optimiser": "muon"}
    report = plenoscope.train("m.st", preset="ddasr-s", light_fields=fields, steps=40, **small)
    assert report.validation_db[-1][1] > report.validation_db[0][1] + 1
    assert plenoscope.upsample(wall(1, (2, 3)), "m.st").grid == (3, 5)
    assert plenoscope.train("n.st", refine="m.st", light_fields=fields, steps=1).preset == "ddasr-s"
    with pytest.raises(InputError, match="is of the preset ddasr-s, not gvn"):
        plenoscope.train("o.st", refine="m.st", preset="gvn")


@pytest.mark.parametrize(("preset", "batch", "patches"), [("ddasr", 8, 1), ("ddasr-s", 12, 9)])
def test_the_papers_recipe_is_the_default(fields, preset, batch, patches):
    task = view_setup(Recipe.of(None, {"preset": preset, "light_fields": fields}), CPU)
    assert (task.schedule.minibatch_size, task.schedule.learning_rate) == (batch, 2e-4)
    assert task.schedule.steps == -(-75 * patches // batch)
    assert (task.schedule.optimiser, task.model.config.width) == ("adam", 64)


def test_adams_rate_halves_after_each_fifth():
    model = torch.nn.Conv2d(1, 1, 1, bias=False)
    optimiser, steps = Optimiser(model, 0.01, "adam"), []
    for progress in (0, 0.19, 0.21, 0.99):
        before, model.weight.grad = model.weight.item(), torch.ones_like(model.weight)
        optimiser.step(progress)
        steps.append(before - model.weight.item())
    assert steps == pytest.approx([0.01, 0.01, 0.005, 0.01 / 16], rel=0.01)


def test_mirrored_and_turned_patches_keep_their_disparity():
    patches = PatchExamples([ViewExample(wall(2, (5, 7), 70).views, (0, 0))])
    for seed in range(12):
        views = patches.draw(np.random.default_rng(seed), 3, 64).views * 1.0
        assert np.abs(views[2, 1, :-2] - views[1, 1, 2:]).max() <= 1
        assert np.abs(views[1, 2, :, :-2] - views[1, 1, :, 2:]).max() <= 1


def test_a_file_from_notepad_gives_the_same_recipe():
    Path("clean.yaml").write_text(
        "preset: ddasr\nblocks: [3, 3, 3, 3]\nlearning_rate: 0.001\nattention: false\n"
        "angular_kernel: 1\nlight_fields: [a b, c]\noptimiser: muon\n"
    )
    typed = (
        'Preset: DDASR\nBLOCKS: 3, 3, 3, 3\nlearning_rate: "1e-3"\nattention: No\n'
        "angular_kernel: '1'\nlight_fields:\n  - a b\n  - c\noptimiser: Muon\n"
    )
    for encoding in ("utf-8-sig", "utf-16"):
        Path("typed.yaml").write_text(typed, encoding, newline="\r\n")
        assert Recipe.of("typed.yaml", {}) == Recipe.of("clean.yaml", {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("preset: gvn\nlearning_rate: 0,001", "learning_rate is '0,001': write decimals with"),
        ("preset: gvn\nwidth: 8\nWidth: 16", "width is given twice"),
        ("light_field: a", "did you mean light_fields"),
        ("preset: gvn\nblocks: 1.5", "blocks is 1.5, but must be a whole number"),
        ("preset: gvn\nangular_kernel: 2", "angular_kernel"),
        ("preset: gvn\nwidth: 100000", "width is 100000"),
        ("preset: slim\nphotons: 100", "photons is a setting of microscopes' models"),
        ("dense: true", "dense is a setting of the presets for new views"),
        ("preset: gvn\nlight_fields: dense", "0.npy: has 7×7 views .* learns from 9×9"),
        ("light_fields: dense/0.npy", "0.npy: is 64 pixels wide; a single light field needs 128"),
        ("light_fields: nowhere", "nowhere: no such file"),
    ],
)
def test_bad_recipes(fields, text, message):
    Path("bad.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        plenoscope.train("m.st", "bad.yaml")


def test_the_manual(fields, monkeypatch):
    for preset in ("ddasr-s", "gvn"):
        monkeypatch.setitem(
            VIEW_CONFIGS, preset, replace(VIEW_CONFIGS[preset], width=4, blocks=(1,))
        )
    text = (ROOT / "docs" / "views.md").read_text(encoding="utf-8")
    Path("ablation.yaml").write_text(re.search(r"```yaml\n(.*?)```", text, re.DOTALL)[1])
    np.save("scene.npy", rendered()[0][:3, :3])
    commands = re.findall(r"plenoscope ([^`\n]*)", text)
    for command in commands:
        assert not main(shlex.split(command + " --steps 1" * command.startswith("train")))
    assert len(commands) == len([*Path().glob("*.safetensors")]) + 2


def test_it_needs_few_libraries():
    code = """
import sys
absent = "av imagecodecs numcodecs platformdirs filelock PySide6 skimage zarr"
sys.modules.update(dict.fromkeys(absent.split()))
import plenoscope, tests.benchmarks.views as benchmark
views = benchmark._rendered(0, 2, 32, 1)[0]
assert plenoscope.depth(views).upsampling.grid == plenoscope.upsample(views).grid == (3, 3)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
