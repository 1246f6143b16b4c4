"""`train`, at a size that takes seconds."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.training import checkpoint, loop, tcd_batches
from lfcore.training.data import lenslet_microscopes
from lfcore.training.presets import PRESET_TRAINING
from plenoscope import InputError, Scope, evaluate, reconstruct, simulate, train
from plenoscope.cli import main
from tests.support.microscopes import TINY, TINY_PIXELS
from tests.support.training import change_training

QUICK = {"lenslets": 6, "width": 8, "sampling_steps": 1}
pytestmark = pytest.mark.usefixtures("scope_folder")


def test_a_model_learns_from_scratch_and_its_scores_are_reported(capsys):
    Path("run.yaml").write_text("scope: my.scope\nwidth: 8\nlenslets: 8\nphotons: 30\nflaws: 0\n")
    assert main(["train", "run.yaml", "-o", "m.safetensors", "--steps", "100", "--json"]) == 0
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    (_, before), *_, (last, after) = report["validation_db"]
    assert last == report["steps"] == report["kept_step"] == 100 and after > before + 0.2
    assert "validation" in printed.err
    assert sorted(path.name for path in Path().iterdir()) == [
        "m.safetensors",
        "my.scope",
        "run.yaml",
    ]


def killed_at(step, monkeypatch, output, **settings):
    save = checkpoint.Checkpoint.save

    def save_and_die(state):
        if state.record.steps == step:
            save(state)
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        patch.setattr(checkpoint.Checkpoint, "save", save_and_die)
        train(output, **settings)


def test_a_killed_run_can_be_ended_early_but_not_on_other_files(monkeypatch, pair_folder):
    shutil.copytree(pair_folder / "WF", "stacks")
    settings = {"scope": Scope.load("my.scope"), "stacks": "stacks", "preset": "paper", **QUICK}
    killed_at(10, monkeypatch, "m", steps=100, **settings)
    shutil.copy("stacks/0.tif", "stacks/9.tif")
    with pytest.raises(InputError, match="files' names and sizes"):
        train("m", steps=100, **settings)
    Path("stacks/9.tif").unlink()
    report = train("m", steps=1, **settings)
    assert report.steps == report.kept_step == 10


@pytest.mark.parametrize("preset", ["live", "paper"])
def test_a_killed_run_goes_on_to_the_weights_of_an_unbroken_one(monkeypatch, preset):
    schedule = replace(PRESET_TRAINING[preset].schedule, steps_per_batch=4)
    change_training(monkeypatch, [preset], schedule=schedule)
    settings = {"scope": "my.scope", "preset": preset, "steps": 12, "device": "cpu", **QUICK}
    settings["photons"] = 30
    whole = train("whole", **settings)
    killed_at(6, monkeypatch, "broken", **settings)
    assert not Path("broken").exists()
    with pytest.raises(InputError, match=r"broken.checkpoint: .*other settings \(seed was 0\)"):
        train("broken", seed=1, **settings)
    assert train("broken", **settings).validation_db == whole.validation_db
    assert whole.kept_step == 12
    pairs = zip(*(load_model(Path(name)).parameters() for name in ("whole", "broken")), strict=True)
    assert all(a.equal(b) for a, b in pairs)


def test_a_time_budget_ends_the_run():
    report = train("m", scope="my.scope", preset="paper", minutes=0.02, **QUICK)
    assert report.seconds >= 1.2 and 0 < report.steps < PRESET_TRAINING["paper"].schedule.steps


def test_a_scopes_model_starts_from_the_shipped_one_and_never_ends_worse():
    report = train("m", scope="my.scope", lenslets=6, steps=4, learning_rate=0.01)
    assert report.kept_step == 0 and report.validation_db[1][1] < report.validation_db[0][1]
    pairs = zip(
        *(load_model(path).parameters() for path in (Path("m"), shipped_model())), strict=True
    )
    assert all(a.equal(b) for a, b in pairs)


def test_a_diverging_run_says_so_and_leaves_nothing(monkeypatch):
    monkeypatch.setattr(loop, "_MAX_BAD_STEPS", 3)
    monkeypatch.setattr(tcd_batches, "_log_error", lambda volume, *_: volume.sum() * torch.nan)
    with pytest.raises(InputError, match="diverged"):
        train("m", scope="my.scope", steps=30, **QUICK)
    assert [path.name for path in Path().iterdir()] == ["my.scope"]


def test_without_a_scope_a_model_serves_any(monkeypatch, scope, beads):
    monkeypatch.setattr(lenslet_microscopes, "random_optics", lambda _: TINY)
    monkeypatch.setattr(lenslet_microscopes, "patch_side", lambda *_: 6)
    train("m", steps=2, width=4)
    assert reconstruct(beads.frame, scope, model="m").data.sum() == pytest.approx(
        beads.truth.data.sum(), rel=0.2
    )


@pytest.mark.parametrize("preset", ["live", "paper"])
def test_a_model_refuses_another_scope_by_name(preset):
    train("m", scope="my.scope", preset=preset, steps=1, **QUICK)
    frame = simulate("my.scope", specimen="beads", lenslets=(7, 9)).frame
    recalibrated = LensletScope.rectified(replace(TINY, dark_level=0), TINY_PIXELS)
    assert reconstruct(frame, recalibrated, model="m").data.shape == (TINY.planes, 28, 36)
    LensletScope.rectified(replace(TINY, wavelength_nm=600), TINY_PIXELS).save("red.scope")
    words = "m: belongs to the scope my.scope, not to red.scope: wavelength_nm is 520.0 there"
    with pytest.raises(InputError, match=words):
        reconstruct(frame, "red.scope", model="m")
    with pytest.raises(InputError, match=words):
        train("n", scope="red.scope", refine="m")
    with pytest.raises(InputError, match=r"belongs to the scope my\.scope; give it too"):
        evaluate("m")
    assert str(Path.cwd()).encode() not in Path("m").read_bytes()


@pytest.mark.parametrize("data", ["--pairs", "--stacks"])
def test_both_presets_train_on_pairs_and_on_stacks(pair_folder, capsys, data):
    def scores(text):
        Path("run.yaml").write_text(f"scope: my.scope\nlenslets: 8\nvoxels_per_lenslet: 4\n{text}")
        source = pair_folder / "WF" if data == "--stacks" else pair_folder
        assert main([*f"train run.yaml -o m --overwrite --json {data}".split(), str(source)]) == 0
        return [db for _, db in json.loads(capsys.readouterr().out)["validation_db"]]

    empty, *_, paper = scores("preset: paper\nwidth: 8\nsampling_steps: 1\nsteps: 60")
    shipped, refined = scores("steps: 5")
    assert empty + 0.5 < paper < min(shipped, refined) and shipped != refined
