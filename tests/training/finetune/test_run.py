"""Fine-tuning, on a microscope that is small enough for seconds to show a gain."""

import json
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.reconstruction.tcd.model_files import load_model, save_model
from lfcore.reconstruction.tcd.paper import PaperConfig, PaperTcd
from lfcore.training.finetune import run, task
from lfcore.training.finetune.history import ModelHistory
from lfcore.training.finetune.process import TuningProcess
from lfcore.training.finetune.queue import TuningQueue
from lfcore.training.finetune.run import read_queued
from lfcore.training.metrics import psnr
from lfcore.training.optimiser import Optimiser
from plenoscope import InputError, Reconstructor, finetune, simulate
from plenoscope.cli import main
from tests.support.docs import examples
from tests.support.microscopes import SMALL

SHAPE = 72, 72


@pytest.fixture(scope="module")
def made(scope):
    return [simulate(scope, specimen="muscle", lenslets=(8, 8), seed=i) for i in range(8)]


@pytest.fixture
def queue(scope, made):
    queue = TuningQueue()
    for one in made[:5]:
        queue.add(one.frame, scope, by_hand=True)
    return queue


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(task, "_HELD_OUT_SPECIMENS", 3)
    monkeypatch.setattr(task, "_HELD_OUT_PATCHES", 2)
    monkeypatch.setattr(task, "_REPLAYED_SPECIMENS", 1)


def contents(queue):
    return {path: path.read_bytes() for path in queue.folder.parent.rglob("*") if path.is_file()}


def test_without_truths_it_gains_against_the_truth_and_the_frames_become_familiar(
    scope, made, queue
):
    def scores(model):
        results = Reconstructor(scope, SHAPE, model=model).process([one.frame for one in made[5:]])
        pairs = zip(results, made[5:], strict=True)
        db = [psnr(torch.tensor(r.volume), torch.tensor(one.truth.data)) for r, one in pairs]
        return np.mean(db), [result.verdict.cause for result in results]

    queue.add(np.zeros(SHAPE), scope, by_hand=True)
    before, history = contents(queue), ModelHistory()
    status = TuningProcess(scope, steps=60).wait()
    report, (old, flagged) = status.report, scores(None)
    new, familiar = scores(report.model)
    assert new > old + 0.5 and flagged == ["unfamiliar"] * 3 and familiar == [""] * 3
    assert [update.step for update in status.curve] == [*range(1, 61)] and not report.supervised
    assert before.items() <= contents(queue).items() and "too little light" in status.message

    assert history.offered(scope).path == report.model and history.chosen(scope) is None
    history.choose(scope, report.model)
    assert ModelHistory().chosen(scope) == report.model and history.offered(scope) is None
    history.choose(scope, None)
    assert history.chosen(scope) is None and history.models(scope)[0].gain_db == report.gain_db

    coarser = LensletScope.rectified(replace(SMALL, z_min_um=-6, z_step_um=4), 9)
    assert Reconstructor(coarser, SHAPE, model=report.model)(made[0].frame).any()
    with pytest.raises(InputError, match="magnification is 40"):
        Reconstructor(
            LensletScope.rectified(replace(SMALL, magnification=50), 9), SHAPE, model=report.model
        )


def test_the_manual_s_examples_run_and_true_stacks_make_it_supervised(
    scope, made, quick, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    # So short a run on two frames need not gain, unless it has their truths.
    monkeypatch.setattr(task, "MAX_STANDARD_LOSS_DB", 3)
    monkeypatch.setattr(run, "_MIN_GAIN_DB", 0)
    scope.save("my.scope")
    for name, one in zip("abc", made, strict=False):
        tifffile.imwrite(f"{name}.tif", one.frame)
        # As a confocal microscope gives it: its own units, an offset, and z the other way.
        tifffile.imwrite(f"{name}-true.tif", (3 * one.truth.data[::-1] + 50).astype(np.float32))
    reports = []
    for command in examples("docs/trust.md", "sh").splitlines():
        short = ["--steps", "25" if "--stacks" in command else "3"] * ("finetune" in command)
        assert main([*command.split()[1:], *short, "--json"]) == 0
        reports.append(json.loads(capsys.readouterr().out.splitlines()[-1]))
    self_supervised, true = (report for report in reports if "supervised" in report)
    assert not self_supervised["supervised"] and true["supervised"] and true["gain_db"] > 0.2
    assert (
        Path(self_supervised["output"]).read_bytes() == Path(self_supervised["model"]).read_bytes()
    )
    listed, emptied = (report for report in reports if "queue" in report)
    assert [entry["has_truth"] for entry in listed["queue"]] == [True] * 3
    assert len(emptied["models"]) == 2 and not emptied["queue"]
    exec(examples("docs/trust.md", "python").replace("minutes=5", "steps=1"), {})


def test_a_paper_model_learns_without_truths_too(scope, queue, quick, tmp_path, monkeypatch):
    # Untrained, it gives an empty volume, which is hard to beat on standard specimens.
    monkeypatch.setattr(task, "MAX_STANDARD_LOSS_DB", 10)
    torch.manual_seed(0)
    save_model(PaperTcd(PaperConfig(11, 9, 2, 6, width=8, steps=1)), tmp_path / "paper", {})
    report = finetune(scope, model=tmp_path / "paper", steps=20, learning_rate=2e-3)
    assert report.gain_db > 1 and load_model(report.model).detector is not None


def test_a_model_that_forgets_the_standard_specimens_is_not_offered(
    scope, queue, quick, monkeypatch
):
    monkeypatch.setattr(task, "MAX_STANDARD_LOSS_DB", -10)
    report = finetune(scope, steps=10)
    assert report.model is None and "standard specimens" in report.message


def test_a_diverging_run_leaves_everything_as_it_was(scope, queue, quick, monkeypatch, tmp_path):
    before = contents(queue)
    report = finetune(scope, steps=6, learning_rate=0.1, output=tmp_path / "new")
    assert report.model is None and "did not get better" in report.message
    step = Optimiser.step

    def poisoned(self, progress):
        next(self._model.parameters()).data.fill_(torch.nan)
        return step(self, progress)

    monkeypatch.setattr(Optimiser, "step", poisoned)
    monkeypatch.setattr("lfcore.training.loop._MAX_BAD_STEPS", 3)
    with pytest.raises(InputError, match="diverged"):
        finetune(scope, steps=30, output=tmp_path / "new")
    assert contents(queue) == before and not (tmp_path / "new").exists()


def test_no_input_is_replaced_and_bad_settings_are_named(scope, made, tmp_path):
    scope.save(path := tmp_path / "my.scope")
    for settings, cause in (
        ({"output": path, "overwrite": True}, "is also an input"),
        ({"output": tmp_path / "model.tif"}, "no image"),
        ({"minutes": -1}, "minutes"),
        ({"frames": [made[0].frame, tmp_path / "absent.tif"]}, "absent.tif"),
        ({"frames": made[0].frame[:9]}, "fewer than 3"),
    ):
        with pytest.raises(InputError, match=cause):
            finetune(path, **settings)
    assert not TuningQueue().entries()


def test_blank_and_corrupt_frames_are_named_and_stay(scope, made):
    queue = TuningQueue()
    with pytest.raises(InputError, match="the queue has 0"):
        finetune(scope)
    frames = np.zeros(SHAPE), np.random.default_rng(0).normal(100, 2, SHAPE), made[0].frame
    path = [queue.add(frame, scope, by_hand=True) for frame in frames][-1].path
    queue.add(made[1].frame, scope, by_hand=True)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    before = contents(queue)
    status = TuningProcess(scope).wait()
    assert status.failed and "has 1 that can be used" in status.message
    assert "checksum" in status.message and status.message.count("too little light") == 2
    assert contents(queue) == before


def test_frames_that_only_call_for_a_better_psf_are_not_left_out(made):
    mistyped = LensletScope.rectified(replace(SMALL, lenslet_focal_length_um=2750), 9)
    frames = [one.frame for one in made[:2]]
    results = Reconstructor(mistyped, SHAPE, method="refocus").process(frames)
    assert "psf" in [result.verdict.cause for result in results]

    def stop_before_training(update):
        if "Scoring" in update.message:
            raise TimeoutError

    # It would be an InputError if under two frames were left.
    with pytest.raises(TimeoutError):
        finetune(mistyped, frames, watch=stop_before_training)


def test_a_wrong_stack_and_frames_of_other_depths_are_left_out(
    scope, made, queue, quick, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        task, "_MISMATCH_OF_AN_EXACT_PSF", -1
    )  # As on a real microscope, simulations get flaws.
    simulate(scope, specimen="beads", lenslets=(8, 8)).truth.save(tmp_path / "other.tif")
    queue.attach_truth(queue.entries()[0], tmp_path / "other.tif")
    queue.add(made[6].frame, LensletScope.rectified(replace(SMALL, z_max_um=4), 9), by_hand=True)
    report = finetune(scope, steps=1)
    assert report.frames == 5 and not report.supervised
    assert "other depths" in report.left_out[0] and "does not look like" in report.left_out[1]


def test_the_scopes_own_depths_go_before_those_of_most_frames(scope, made, queue):
    thin = LensletScope.rectified(replace(SMALL, z_max_um=4), 9)
    for one, expected in zip(made[5:7], ([SMALL] * 5, [thin.optics] * 2), strict=True):
        queue.add(one.frame, thin, by_hand=True)
        assert [q.scope.optics for q in read_queued(queue.entries(thin), thin, [])] == expected


def test_many_rounds_of_fine_tuning_forget_no_specimen():
    rows = np.zeros((329, 1))
    for specimen in range(1, 13):
        rows = task.merged_features(rows, np.full((30, 1), specimen))
    assert len(rows) <= 1000 and np.bincount(rows[:, 0].astype(int)).min() > 10


def test_a_killed_or_cancelled_process_leaves_everything_as_it_was(scope, queue):
    before, killed, cancelled = contents(queue), TuningProcess(scope), TuningProcess(scope)
    cancelled.cancel()
    status = cancelled.wait(30)
    assert "cancelled" in status.message and not (status.running or status.failed)
    while killed.status.running and not killed.status.curve:
        time.sleep(0.05)
    os.kill(killed.pid, signal.SIGTERM)
    status = killed.wait(30)
    assert status.failed and status.curve and "process ended" in status.message
    assert contents(queue) == before
