"""Jobs with other planes than their scope's: given ones, and those that the frames call for."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
from distributed import LocalCluster, get_worker

from lfcore.batch import automatic_planes
from lfcore.batch.runner import estimate
from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import LensletScope
from lfcore.common.progress import Cancelled, Progress
from lfcore.io.volumes.reader import open_result
from lfcore.reconstruction import depth_survey
from lfcore.reconstruction.tcd.model_files import load_model, save_model, shipped_model
from plenoscope import InputError, reconstruct, reconstruct_to_file
from plenoscope.cli import _parser, main
from tests.support.microscopes import TINY, TINY_PIXELS
from tests.support.reference import project
from tests.support.time_series import QUICK, SCOPE, series, volumes


@cache
def beads_at(z_um):
    """A frame of three beads at one depth, by the second simulator."""
    volume = np.zeros((1, 1, 126, 126), np.float32)
    volume[0, 0, [45, 63, 80], [50, 81, 55]] = 1
    frame = project(replace(TINY, z_min_um=z_um, z_max_um=z_um), volume)[0].clip(0)
    return np.random.default_rng(0).poisson(2000 * frame / frame.max()).astype(np.uint16)


def metadata(path):
    with open_result(Path(path)) as file:
        return file.metadata


def test_given_planes_equal_those_of_a_scope_that_was_calibrated_for_them(tmp_path, capsys):
    own = LensletScope.rectified(
        replace(TINY, z_min_um=-4.5, z_max_um=4.5, z_step_um=4.5), TINY_PIXELS
    )
    expected = reconstruct(series(2), own, **QUICK)
    volume = reconstruct(series(2), SCOPE, z=(-4.5, 5, 4.5), **QUICK)
    np.testing.assert_array_equal(volume.data, expected.data)
    assert (volume.info.z_min_um, volume.info.voxel_size_um[0]) == (-4.5, 4.5)

    SCOPE.save(scope := tmp_path / "my.scope")
    tifffile.imwrite(frames := tmp_path / "frames.tif", series(2))
    command = ["reconstruct", "--z", "-4.5", "5", "4.5", str(frames), "--scope", str(scope)]
    command += ["-o", str(output := tmp_path / "out.tif"), "--method=rld", "--iterations=2"]
    assert main([*command, "--dry-run"]) == main([*command, "--json"]) == 0
    summary, report = capsys.readouterr().out.splitlines()
    assert "2 x 3 x 40 x 48 voxels, z from -4.5 to 4.5 µm in steps of 4.5" in summary
    assert json.loads(report)["z_um"] == metadata(output)["z_um"] == [-4.5, 4.5, 4.5]
    np.testing.assert_array_equal(volumes(output), expected.data)


@pytest.mark.parametrize(
    ("words", "z", "inputs"),
    [
        ("a.tif --z -4 4", (-4, 4), "a.tif"),
        ("--z -4 4 a.tif b.tif", (-4, 4), "a.tif b.tif"),
        ("--z -1e1 -4. .5 a*", (-10, -4, 0.5), "a*"),
        ("a.tif --z auto b.tif", "auto", "a.tif b.tif"),
        ("--z=auto a.tif", "auto", "a.tif"),
    ],
)
def test_the_option_is_read_wherever_it_stands(words, z, inputs):
    arguments = _parser().parse_args(["reconstruct", *words.split(), "-o", "out.tif"])
    assert (arguments.z, arguments.inputs) == (z, [*map(Path, inputs.split())])


@pytest.mark.parametrize(
    "words", ["4", "-4um 4um", "-4 4 0,5", "-4 4 1 2", "auto 2", "all", "4 a.tif"]
)
def test_a_mistyped_option_is_not_taken_for_an_input(words, capsys):
    with pytest.raises(SystemExit):
        _parser().parse_args(["reconstruct", "a.tif", "--z", *words.split(), "-o", "out.tif"])
    assert f"MIN MAX STEP or auto, such as -4 4 0.5; not {words}" in capsys.readouterr().err


def test_a_model_for_the_scopes_depths_refuses_others(tmp_path):
    model = load_model(shipped_model("draft"))
    model.owner = OpticsFingerprint.of(SCOPE)
    save_model(model, path := tmp_path / "tied.safetensors", {})
    with pytest.raises(InputError, match=r"belongs to the scope.*z_min_um is -6.0 there, and -3.0"):
        reconstruct(series(2), SCOPE, model=path, z=(-3, 6))
    with pytest.raises(InputError, match="z is 'all', but must be"):
        reconstruct(series(2), SCOPE, z="all")


def test_auto_spans_the_light_of_every_channel_and_time(tmp_path):
    """The second channel is dark until its last frame, which is the only one far from focus."""
    frames = np.zeros((5, 2, *beads_at(15).shape), np.uint16)
    frames[:, 0], frames[4, 1] = beads_at(-9), beads_at(15)
    tifffile.imwrite(path := tmp_path / "two.tif", frames, photometric="minisblack")
    options = {"z": "auto", "axes": "TCYX", "wavelengths_nm": [520, 520], **QUICK}
    low, high, step = estimate(path, SCOPE, tmp_path / "a.tif", channels=[0], **options).z_um
    assert -21 <= low <= -9 <= high < 6 and step == 3
    low, high, _ = reconstruct_to_file(path, SCOPE, tmp_path / "a.tif", **options).z_um
    assert -21 <= low <= -9 and 15 <= high <= 27 and metadata(tmp_path / "a.tif")["z_auto"]
    peaks = volumes(tmp_path / "a.tif")[4].max((2, 3)).argmax(1)
    assert low + step * peaks == pytest.approx([-9, 15], abs=3)
    with pytest.raises(InputError, match="too dark"):
        reconstruct(frames[:4, 1], SCOPE, z="auto")


class StopsEarly(Progress):
    def report(self, share=None, text=""):
        if share:
            raise Cancelled


@pytest.fixture
def surveys(monkeypatch):
    """The ranges that the next surveys will find. A survey too many is an error."""
    monkeypatch.setattr(automatic_planes, "_lit_depths", lambda *_: ranges.pop(0))
    ranges = []
    return ranges


def test_auto_keeps_its_planes_while_a_job_is_resumed_grows_and_is_mended(tmp_path, surveys):
    def job(run=reconstruct_to_file, **options):
        return run(folder, SCOPE, tmp_path / "out.tif", **{"z": "auto", **QUICK, **options})

    (folder := tmp_path / "night").mkdir()
    tifffile.imwrite(folder / "1.tif", series(11))
    surveys.append((-2, 4))
    with pytest.raises(Cancelled):
        job(watcher=StopsEarly())
    tifffile.imwrite(folder / "2.tif", series(11))
    (folder / "3.tif").write_text("no image")
    with pytest.raises(InputError, match=r"begun with other settings \(z"):
        job(z=(-6, 3))
    assert job(estimate).z_um == (-3, 6, 3)
    assert job().resumed_frames == 8
    tifffile.imwrite(folder / "3.tif", series(2))
    report = job()
    assert (report.z_um, report.resumed_frames, report.failed) == ((-3, 6, 3), 16, [])
    surveys.append((0, 2))
    assert job(overwrite=True).z_um == (0, 3, 3)


def test_on_a_cluster_a_worker_finds_the_planes(tmp_path, monkeypatch):

    monkeypatch.setattr(depth_survey, "specimen_depths", lambda *_, **__: get_worker() and (-2, 4))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, processes=False, memory_limit=0, **local) as own:
        volume = reconstruct(series(2), SCOPE, z="auto", scheduler=own.scheduler_address, **QUICK)
    expected = reconstruct(series(2), SCOPE, z=(-3, 6), **QUICK).data
    np.testing.assert_allclose(volume.data, expected, atol=1e-4 * expected.max())
