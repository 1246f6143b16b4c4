"""Jobs and a checkpoint, as earlier versions left them. Other samples have their tests beside their
readers'."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import zarr
from scipy import ndimage
from torch import nn

from lfcore.batch.runner import estimate
from lfcore.calibration.scope import recorded_scope
from lfcore.io.arrays import ArrayFormat
from lfcore.io.frames.inputs import scan_inputs
from lfcore.io.volumes.reader import open_result
from lfcore.optics.aberrations import Aberrations
from lfcore.optics.given_psf import GivenPsf
from lfcore.training.checkpoint import Checkpoint
from lfcore.training.finetune.history import ModelHistory
from lfcore.training.optimiser import Optimiser
from plenoscope import InputError, Scope, reconstruct, reconstruct_to_file, simulate
from tests.support.paths import STORED
from tests.support.releases import pretend_release
from tests.support.time_series import content, volumes

RECORDING = STORED / "version-1-recording.tif"
SETTINGS = {"method": "rld", "iterations": 2, "voxels_per_lenslet": 1}


@pytest.fixture
def job(tmp_path):
    """Eight of its nine frames are done. Gives the job's arguments, and its description's file."""
    work = shutil.copytree(STORED / "version-1-job.tif.unfinished", tmp_path / "v.tif.unfinished")
    frames = np.concatenate([tifffile.imread(RECORDING)] * 9)[:9]
    return (frames, recorded_scope(RECORDING), tmp_path / "v.tif"), work / "run-0000" / "job.json"


@pytest.fixture
def two_files(tmp_path, monkeypatch):
    """Gives the inputs and the scope of the stored jobs to which early.tif was added halfway.

    A stamp holds a file's path, size and date. In those jobs, its stem stands for the path.
    """
    frame = tifffile.imread(RECORDING)[0]
    frames = np.array([np.roll(frame, 7 * t, 1) // 2 + t for t in range(25)], np.uint16)
    (folder := tmp_path / "in").mkdir()
    for name, part in (("early.tif", frames[:8]), ("late.tif", frames[8:])):
        tifffile.imwrite(folder / name, part)
        os.truncate(folder / name, 2**16)
        os.utime(folder / name, ns=(0, 0))

    def scan_anywhere(*arguments):
        return [
            replace(one, stamp=f"{one.path.stem}-{one.stamp.partition('-')[2]}")
            for one in scan_inputs(*arguments)
        ]

    monkeypatch.setattr("lfcore.batch.job.scan_inputs", scan_anywhere)
    return folder, recorded_scope(RECORDING)


def copy_job(name, folder):
    """Copy a stored job into a folder, and return its output."""
    output = folder / f"v{Path(name).suffix}"
    shutil.copytree(STORED / f"{name}.unfinished", f"{output}.unfinished")
    return output


def stored_volumes(name, run, times, offset=16):
    """Read the 5×5×5 volumes of some time points from a stored job, with none of Plenoscope."""
    path = STORED / f"{name}.unfinished" / f"run-{run:04}" / "volumes"
    if path.is_dir():
        return zarr.open_array(path / "0", mode="r")[times]
    return np.fromfile(path, "<f4", offset=offset).reshape(-1, 5, 5, 5)[times]


def assert_like_fresh(output, *arguments):
    fresh = reconstruct(*arguments, **SETTINGS).data
    np.testing.assert_allclose(volumes(output), fresh, atol=0.05 * fresh.max())


def test_a_job_of_version_1_goes_on_in_its_own_release(job, monkeypatch):
    arguments, _ = job
    pretend_release(monkeypatch, "0.1.0")
    assert reconstruct_to_file(*arguments, **SETTINGS).resumed_frames == 8
    assert_like_fresh(arguments[2], *arguments[:2])


@pytest.mark.parametrize("changes", [{}, {"iterations": 3}])
def test_a_job_of_an_earlier_release_starts_afresh_and_gives_up_its_volumes(job, caplog, changes):
    (*arguments, output), _ = job
    report = reconstruct_to_file(*arguments, output, **SETTINGS | changes)
    assert (report.frames, report.resumed_frames) == (9, 0)
    fresh = reconstruct(*arguments, **SETTINGS | changes).data
    np.testing.assert_array_equal(volumes(output), fresh)
    kept = output.with_name("v.kept.tif")
    np.testing.assert_array_equal(volumes(kept), stored_volumes("version-1-job.tif", 0, slice(8)))
    with open_result(kept) as result:
        assert result[0].info.provenance["plenoscope"] == "0.1.0" and result.verdict(7)["score"] > 0
    assert "begun with Plenoscope 0.1.0" in caplog.text and str(kept) in report.notes[0]


@pytest.mark.parametrize(
    ("name", "done"), [("version-1-job-of-0.2.0.zarr", 8), ("version-1-job-of-0.3.0.tif", 16)]
)
def test_each_run_of_an_earlier_release_gives_up_its_volumes(
    two_files, tmp_path, monkeypatch, name, done
):
    pretend_release(monkeypatch, "9.0.0")
    output = copy_job(name, tmp_path)
    assert reconstruct_to_file(*two_files, output, **SETTINGS).resumed_frames == 0
    np.testing.assert_array_equal(volumes(output), reconstruct(*two_files, **SETTINGS).data)
    for run, stem in enumerate(("v.kept", "v.kept-2")):
        kept = volumes(output.with_stem(stem))
        np.testing.assert_array_equal(kept, stored_volumes(name, run, slice(done)))
    assert not Path(f"{output}.unfinished").exists()


def test_the_runs_of_version_1_are_joined_in_their_own_release(two_files, tmp_path, monkeypatch):
    pretend_release(monkeypatch, "0.3.0")
    output = copy_job(name := "version-1-job-of-0.3.0.tif", tmp_path)
    assert reconstruct_to_file(*two_files, output, **SETTINGS).resumed_frames == 24
    np.testing.assert_array_equal(volumes(output)[:16], stored_volumes(name, 1, slice(16)))
    np.testing.assert_array_equal(volumes(output)[8:24], stored_volumes(name, 0, slice(16)))
    assert_like_fresh(output, *two_files)
    assert not list(tmp_path.glob("v.kept*"))


@pytest.mark.parametrize("release", ["0.3.0", "9.0.0"])
def test_a_job_of_version_2_with_a_gap(two_files, tmp_path, monkeypatch, release):
    """Its time points 8 to 15 are done, and those before them are not."""
    pretend_release(monkeypatch, release)
    output = copy_job(name := "version-2-job.tif", tmp_path)
    report, done = reconstruct_to_file(*two_files, output, **SETTINGS), slice(8, 16)
    assert report.resumed_frames == (8 if release == "0.3.0" else 0)
    assert_like_fresh(output, *two_files)
    holder = output if report.resumed_frames else output.with_stem("v.kept")
    np.testing.assert_array_equal(volumes(holder)[done], stored_volumes(name, 1, done, 4096))
    if holder != output:
        with open_result(holder) as kept:
            assert [kept.missing(t) for t in range(len(kept))] == [True] * 8 + [False] * 8


@pytest.mark.parametrize("run", [reconstruct_to_file, estimate])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"version": 1', '"version": 3', "unfinished: was made by a newer Plenoscope"),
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


def test_a_scope_of_version_2_has_its_aberrations_and_an_older_one_none():
    fitted = Scope.load(STORED / "version-2.scope")
    assert fitted.aberrations == Aberrations(
        coma_x_nm=30, pupil_size=0.9, axis_y=-0.02, relay_blur_lenslets=0.05, depth_scale=1.1
    )
    assert recorded_scope(RECORDING).aberrations == Aberrations()
    # An older release must refuse what it would misread, and can open the rest.
    ideal = replace(fitted, aberrations=Aberrations())
    whole = replace(ideal, psf=GivenPsf(7, [np.ones((7, 7, 7, 7), np.float32)] * 5))
    is_new = [rb"\"version\": 2" in one.encode() for one in (fitted, whole, ideal)]
    assert is_new == [True, True, False]


def test_fourier_scopes_of_version_3_put_a_point_where_they_did():
    """Both have three views of 16 pixels, and pixels of 1 µm in the sample."""
    measured, computed = (
        Scope.load(STORED / f"version-3-{name}.scope") for name in ("measured", "computed")
    )
    for scope in (measured, computed):
        assert scope.views.centres_px.tolist() == [[11.5, 11.5], [31.5, 11.5], [21.5, 28.5]]
        assert (scope.views.stop, scope.views.field_um) == ("round", (16, 16))
        assert (scope.dark == 100).all() and scope.optics.depths_um == [-2, 0, 2]
    assert computed.psf is None and computed.views.wavefronts_nm[1, 0] == 20
    assert computed.views.tilts[2].tolist() == [0, 0.01] and computed.white.shape == (40, 44)
    # Its PSF is one pixel, which lies 2 pixels nearer to the axis in the last plane.
    point = np.zeros((3, 16, 16), np.float32)
    point[2, 8, 8] = 1000
    light = simulate(measured, volume=point).frame - 100
    places = ndimage.center_of_mass(light, ndimage.label(light > 10)[0], [1, 2, 3])
    np.testing.assert_allclose(places, [(11.5, 13.5), (11.5, 29.5), (26.5, 21.5)], atol=0.01)
