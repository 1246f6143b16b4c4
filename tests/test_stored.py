"""A job and a checkpoint that a released version left behind. Other samples have their tests
beside their readers'."""

import shutil
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from torch import nn

from lfcore.batch.runner import estimate
from lfcore.calibration.scope import recorded_scope
from lfcore.io.arrays import ArrayFormat
from lfcore.training.checkpoint import Checkpoint
from lfcore.training.finetune.history import ModelHistory
from lfcore.training.optimiser import Optimiser
from plenoscope import InputError, reconstruct, reconstruct_to_file
from tests.support.paths import STORED
from tests.support.time_series import content

RECORDING = STORED / "version-1-recording.tif"
SETTINGS = {"method": "rld", "iterations": 2, "voxels_per_lenslet": 1}


@pytest.fixture
def job(tmp_path):
    """Eight of its nine frames are done. Gives the job's arguments, and its description's file."""
    work = shutil.copytree(STORED / "version-1-job.tif.unfinished", tmp_path / "v.tif.unfinished")
    frames = np.concatenate([tifffile.imread(RECORDING)] * 9)[:9]
    return (frames, recorded_scope(RECORDING), tmp_path / "v.tif"), work / "run-0000" / "job.json"


def test_a_job_of_version_1_goes_on(job):
    arguments, described = job
    described.write_text(described.read_text().replace("0.1.0", version("plenoscope")))
    assert reconstruct_to_file(*arguments, **SETTINGS).resumed_frames == 8
    made, fresh = tifffile.imread(arguments[2]), reconstruct(*arguments[:2], **SETTINGS).data
    np.testing.assert_allclose(made, fresh, atol=0.05 * fresh.max())


def test_a_job_of_an_earlier_release_is_finished_with_this_ones_volumes(job, caplog):
    arguments, _ = job
    assert reconstruct_to_file(*arguments, **SETTINGS).frames == 9
    made, fresh = tifffile.imread(arguments[2]), reconstruct(*arguments[:2], **SETTINGS).data
    np.testing.assert_array_equal(made, fresh)
    assert "begun with Plenoscope 0.1.0" in caplog.text


@pytest.mark.parametrize("run", [reconstruct_to_file, estimate])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 2', "unfinished: was made by a newer Plenoscope"),
        ("{", "", "unfinished: is damaged; delete it"),
        ('"version"', '"vexsion"', "unfinished: is damaged; delete it"),
    ],
)
def test_a_job_that_cannot_go_on_says_why_and_stays(job, run, old, new, words):
    arguments, described = job
    described.write_text(described.read_text().replace(old, new))
    before = content(described.parent)
    with pytest.raises(InputError, match=words):
        run(*arguments, **SETTINGS)
    assert content(described.parent) == before


def test_a_checkpoint_of_version_1_goes_on():
    model = nn.Sequential(nn.Conv2d(1, 2, 3).to(memory_format=torch.channels_last))
    state = Checkpoint(STORED / "version-1.checkpoint", {"seed": 0}, model, Optimiser(model, 1e-3))
    state.resume()
    assert (state.record.steps, state.record.validation_db) == (1, [(0, 20)])
    assert model[0].weight.equal(state.kept["0.weight"]) and len(state.optimiser.moments()) == 4


def test_a_newer_model_and_choice_are_told_of_and_left_alone(tmp_path, scope, session):
    home = ModelHistory().new_path(scope).parent
    ArrayFormat("model", 99).write(home / "later.safetensors", {}, {})
    ArrayFormat("choice of model", 99).write(home / "choice", {}, {})
    before = content(home)
    session.queue_worker.use_scope(scope)
    session.queue_worker.choose(scope, None)
    assert session.close(60) and content(home) == before
    assert sorted(
        Path(text.partition(": was made by a newer")[0]).name for text in session.messages
    ) == [
        "choice",
        "later.safetensors",
    ]
