"""`train`, at a size that takes seconds."""

import json
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

from lfcore.io.volumes.volume import VolumeInfo
from lfcore.operators.lenslet import kernel as kernel_module
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.training import checkpoint, loop, tcd_batches, tcd_setup
from lfcore.training.data import microscopes
from lfcore.training.data.microscopes import SimulatedMicroscope, random_optics
from lfcore.training.data.pairs import PairFiles, PairSamples
from lfcore.training.data.samples import random_photons
from lfcore.training.data.stacks import StackSpecimens
from lfcore.training.recipe import Recipe
from plenoscope import InputError, Scope, Volume, evaluate, reconstruct, simulate, train
from plenoscope.cli import main
from tests.support import reference
from tests.support.microscopes import TINY, TINY_PIXELS

QUICK = {"lenslets": 6, "width": 8, "sampling_steps": 1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, short_ending):
    monkeypatch.chdir(tmp_path)
    Scope.rectified(TINY, TINY_PIXELS).save("my.scope")
    monkeypatch.setattr(tcd_setup, "_FRAMES_PER_BATCH", {"live": 6, "paper": 16})


@pytest.fixture(scope="module")
def pair_folder(tmp_path_factory):
    """Pairs as VCD-Net makes them: each file scaled to its own range, and a voxel to a pixel."""
    folder, rng = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0)
    shape = TINY.planes, 10 * TINY_PIXELS, 12 * TINY_PIXELS
    stacks = np.stack([reference.phantom("filaments", shape, 7, 8, rng) for _ in range(3)])
    frames = reference.project(TINY, stacks)
    for name, images in (("LF", frames), ("WF", stacks)):
        (folder / name).mkdir()
        (folder / name / "Thumbs.db").write_bytes(b"\0")
        for number, image in enumerate(images):
            counts = (image / image.max() * 60_000).astype(np.uint16)
            tifffile.imwrite(folder / name / f"{number}.tif", counts, photometric="minisblack")
    return folder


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
    for name in ("_LIVE", "_PAPER"):
        monkeypatch.setattr(tcd_setup, name, replace(getattr(tcd_setup, name), steps_per_batch=4))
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
    assert report.seconds >= 1.2 and 0 < report.steps < tcd_setup._PAPER.steps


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
    monkeypatch.setattr(microscopes, "random_optics", lambda _: TINY)
    monkeypatch.setattr(microscopes, "training_side", lambda *_: 6)
    train("m", steps=2, width=4)
    assert reconstruct(beads.frame, scope, model="m").data.sum() == pytest.approx(
        beads.truth.data.sum(), rel=0.2
    )


@pytest.mark.parametrize("preset", ["live", "paper"])
def test_a_model_refuses_another_scope_by_name(preset):
    train("m", scope="my.scope", preset=preset, steps=1, **QUICK)
    frame = simulate("my.scope", specimen="beads", lenslets=(7, 9)).frame
    recalibrated = Scope.rectified(replace(TINY, dark_level=0), TINY_PIXELS)
    assert reconstruct(frame, recalibrated, model="m").data.shape == (TINY.planes, 28, 36)
    Scope.rectified(replace(TINY, wavelength_nm=600), TINY_PIXELS).save("red.scope")
    words = "m: belongs to the scope my.scope, not to red.scope: wavelength_nm is 520.0 there"
    with pytest.raises(InputError, match=words):
        reconstruct(frame, "red.scope", model="m")
    with pytest.raises(InputError, match=words):
        train("n", scope="red.scope", refine="m")
    with pytest.raises(InputError, match=r"belongs to the scope my\.scope; give it too"):
        evaluate("m")
    assert str(Path.cwd()).encode() not in Path("m").read_bytes()


def small_rig():
    kernel = Kernel.compute(TINY, TINY_PIXELS, 4)
    return SimulatedMicroscope.build(
        SymmetricOperator(kernel, (8, 8)), kernel, 0, np.random.default_rng(0)
    )


def test_a_stack_keeps_its_size_in_micrometres_and_loses_its_offset():
    z, y, x = np.ogrid[-6:6:25j, -20:20:101j, -20:20:101j]
    ball = (z**2 + y**2 + x**2 < 4**2) * np.float32(500) + 100
    Volume(ball.astype(np.float32), VolumeInfo((0.5, 0.4, 0.4), 0)).save("ball.tif")
    stacks, rig = StackSpecimens([Path("ball.tif")]), small_rig()
    pieces = islice(stacks.pieces(Path("ball.tif"), rig, np.random.default_rng(0)), 21)
    sheet = sorted(pieces, key=torch.sum)[10].amax(0)
    area = float((sheet > 0.5 * sheet.max()).sum()) * TINY.voxel_size_um(8)[1] ** 2
    assert area == pytest.approx(np.pi * 4**2, rel=0.15) and sheet.median() == 0


@pytest.mark.parametrize("files", [1, 3])
def test_held_out_pieces_share_nothing_with_the_others(files):
    # Only what is held out has light in more than one plane.
    for number in range(files):
        stack = np.zeros((TINY.planes, 40, 40), np.uint8)
        stack[2] = 3
        if number == files - 1:
            stack[:3, :, 32 * (files == 1) :] = 1
        tifffile.imwrite(f"{number}.TIF", stack, photometric="minisblack")
    stacks, rig, rng = StackSpecimens([Path()]), small_rig(), np.random.default_rng(0)
    for held_out in (False, True):
        pieces = islice(stacks(rig, rng, held_out=held_out), 10)
        assert {int(piece.any((1, 2)).sum()) for piece in pieces} == {3 if held_out else 1}


@pytest.mark.parametrize("held_out", [False, True])
def test_pieces_of_a_wide_noisy_stack_show_its_one_cell(held_out):
    z, y, x = np.ogrid[-15:15, -200:200, -200:200]
    stack = np.random.default_rng(0).poisson(100 + 400 * ((4 * z) ** 2 + y**2 + x**2 < 14**2))
    tifffile.imwrite("cell.tif", stack.astype(np.uint16))
    pieces = StackSpecimens([Path("cell.tif")])(
        small_rig(), np.random.default_rng(0), held_out=held_out
    )
    for piece in islice(pieces, 20):
        assert piece[:, :64, :64].max() > 8 * piece.median()


def test_the_real_microscope_stays_within_the_limits_that_its_model_meets(monkeypatch):
    rig = small_rig()
    monkeypatch.setattr(kernel_module, "MAX_PSF_RADIUS_LENSLETS", rig.model_kernel.radius)
    for seed in range(8):
        flawed = rig.with_flaws(1, np.random.default_rng(seed))
        assert flawed.real.optics.planes == TINY.planes + 2 * flawed.extra_planes


@pytest.mark.parametrize("measured", [False, True])
def test_pairs_are_scaled_to_their_light_and_turned_the_right_way(pair_folder, measured):
    shutil.copytree(pair_folder, "pairs")
    for path in Path("pairs/WF").glob("*.tif") if measured else ():
        # Upside down, in other units, and with an offset.
        tifffile.imwrite(path, tifffile.imread(path)[::-1] // 60 + 100, photometric="minisblack")
    for folder, shape in (("LF", (70, 84)), ("WF", (5, 70, 84))) if measured else ():
        noise = np.random.default_rng(0).poisson(100, shape).astype(np.uint16)
        tifffile.imwrite(f"pairs/{folder}/0-blank.tif", noise, photometric="minisblack")
    scope = Scope.rectified(replace(TINY, saturation_level=4095), TINY_PIXELS)
    kernel = Kernel.of(scope, 4)
    own = SymmetricOperator(kernel, (10, 10)), kernel
    pairs = PairSamples(PairFiles(Path("pairs"), TINY_PIXELS), scope, own, 4)
    projector, samples = pairs.draw(np.random.default_rng(0), 4, held_out=False)
    for sample in samples:
        assert sample.coverage.weight.mean() > 0.99
        again, frame = projector.project(projector.from_zyx(sample.truth)), sample.frame
        assert (again - frame)[3:-3, 3:-3].norm() < 0.1 * frame[3:-3, 3:-3].norm()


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


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: Path("p/WF/2.tif").unlink(), "3 frames in LF, but 2 in WF"),
        (lambda: Path("p/WF/0.tif").rename("p/WF/3.tif"), "does not look like"),
        (lambda: shutil.rmtree("p/LF"), "holds the folders LF and WF"),
        (lambda: Path("p/WF/1.tif").write_bytes(b"II*\0junk"), "1.tif"),
        (lambda: tifffile.imwrite("p/LF/1.tif", np.ones((71, 84), "u2")), "must be rectified"),
        (lambda: tifffile.imwrite("p/WF/1.tif", np.ones((9, 70, 84), "u2")), "has 9 planes"),
    ],
)
def test_bad_pairs_are_named(pair_folder, spoil, cause):
    shutil.copytree(pair_folder, "p")
    spoil()
    with pytest.raises(InputError, match=cause):
        train("m", scope="my.scope", pairs="p", steps=1)


def test_a_recipe_as_notepad_saves_it_is_the_same_as_a_clean_one():
    Path("sub").mkdir()
    clean = (
        "scope: my.scope\npreset: paper\nspecimens: [beads, cells]\nsteps: 2000\n"
        "learning_rate: 0.001\ninjector: false\n"
    )
    typed = (
        '\ufeffScope: my.scope \r\nPRESET:\t"Paper"\r\nspecimens: Beads, cells\r\nsteps: 2e3\r\n'
        "# a note\r\nlearning_rate: '1e-3'\r\ninjector: No\r\n"
    )
    for name, text in (("clean", clean), ("typed", typed)):
        Path("sub", name).write_bytes(text.encode())
    recipe = Recipe.of("sub/typed", {})
    assert recipe == Recipe.of("sub/clean", {})
    assert (recipe.scope, recipe.steps, recipe.injector) == (Path("sub/my.scope"), 2000, False)
    changed = Recipe.of("sub/typed", {"steps": 5, "pairs": "p"})
    assert (changed.steps, changed.pairs, changed.specimens) == (5, Path("p"), ())


@pytest.mark.parametrize("typed", [r'"D:\new\Users"', r'"D:\\new\\Users"', r"D:\new\Users"])
def test_a_windows_path_may_be_quoted(typed):
    Path("run.yaml").write_text(f"scope: s\nstacks: {typed}")
    assert Recipe.of("run.yaml", {}).stacks == (Path(r"D:\new\Users"),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("minuts: 3", "did you mean minutes"),
        ("minutes: 1,5", "decimals with a point"),
        ("steps: 1.5", "whole number"),
        ("steps: 1\nsteps: 2", "given twice"),
        ("scope:", "scope has no value"),
        ("specimens: [beads, worms]", "no specimen is called 'worms'"),
        ("preset: paper", "needs a scope"),
        ("stacks: a.tif", "stacks needs a scope"),
        ("scope: my.scope\nstacks: a.tif", "a.tif: no such file"),
        ("scope: my.scope\nstacks: a.tif\npairs: b", "either stacks or pairs"),
        ("scope: my.scope\ninjector: false", "setting of the preset paper"),
        ("scope: my.scope\npreset: paper\npruned: maybe", "true or false"),
        ("scope: my.scope\npreset: paper\nsampling_steps: 9", "from 1 to 8"),
        ("scope: my.scope\npreset: paper\nwidth: 12", "multiple of 8"),
        ("scope: my.scope\nvoxels_per_lenslet: 9", "this model takes 6"),
        ("refine: my.scope", "is a scope file, not a model"),
    ],
)
def test_bad_recipes_are_named(capsys, text, cause):
    Path("run.yaml").write_text(text)
    assert main(["train", "run.yaml", "-o", "m"]) == 2
    assert cause in capsys.readouterr().err and not Path("m").exists()


def test_random_instruments_span_the_promised_ranges():
    rng = np.random.default_rng(0)
    drawn = [random_optics(rng) for _ in range(2000)]
    assert {optics.numerical_aperture for optics in drawn} >= {0.3, 1.4}
    assert {optics.magnification for optics in drawn} >= {10, 100}
    assert {round(optics.pitch_px) for optics in drawn} == set(range(7, 28))
    photons = [random_photons(rng) for _ in range(2000)]
    assert 20 <= min(photons) < 30 and 18_000 < max(photons) <= 20_000
