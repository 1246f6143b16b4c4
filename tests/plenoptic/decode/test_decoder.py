"""Rendered captures of both cameras, and real sensor frames, to views."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import plenoscope
from lfcore.plenoptic.decode.flat_field import find_grid
from lfcore.plenoptic.io.lytro import read_lytro
from plenoscope import InputError
from tests.support import lytro_files as made
from tests.support.lytro_files import SMALL_F01, SMALL_ILLUM, needs_data

both_cameras = pytest.mark.parametrize("camera", [SMALL_F01, SMALL_ILLUM], ids=["F01", "Illum"])


@cache
def counts_of(camera):
    return camera.expose(made.card_before_wall)


def saved(folder, camera, counts=None, metadata=None):
    path = folder / "capture.lfp"
    path.write_bytes(camera.capture(counts_of(camera) if counts is None else counts, metadata))
    return path


def linear(views):
    return ((views / 65535 + 0.055) / 1.055) ** 2.4


def misfit(field, r, c):
    """The mean error of a view against the scene, for the best exposure and sub-pixel crop."""
    view = linear(field.views[field.grid[0] // 2 + r, field.grid[1] // 2 + c])
    centre = linear(field.centre)
    y, x = np.indices(field.shape) - (np.array(field.shape)[:, None, None] - 1) / 2

    def error(seen, dy, dx, r, c):
        true = made.card_before_wall(y + dy, x + dx, r, c)
        return np.abs(seen * true.mean() / seen.mean() - true).mean()

    shifts = np.mgrid[-1.2:1.2:17j, -1.2:1.2:17j].reshape(2, -1).T
    return error(view, *min(shifts, key=lambda shift: error(centre, *shift, 0, 0)), r, c)


@both_cameras
@pytest.mark.parametrize("rotation", [-0.008, 0.006])
def test_the_grid_is_found_whatever_the_metadata_says(tmp_path, camera, rotation):
    camera = replace(camera, rotation=rotation)
    metadata = camera.metadata()
    metadata["devices"]["mla"]["lensPitch"] *= 1.01
    grid = find_grid(read_lytro(saved(tmp_path, camera, metadata=metadata)))
    x, y = grid.to_pixels(*np.mgrid[-10:11, -18:19]).reshape(-1, 2).T
    assert np.abs(camera.lenslets(x, y) - (x + 1j * y)).max() < 0.15


@both_cameras
@pytest.mark.parametrize("calibrated", [False, True])
def test_views_show_the_scene_in_its_colours(tmp_path, camera, calibrated):
    if calibrated:
        made.write_tar(tmp_path / "caldata-A1.tar", camera.white_files(7, camera.white()))
    field = plenoscope.decode(saved(tmp_path, camera))
    assert field.grid == ((9, 9) if camera.illum else (7, 7))
    assert ("MOD_0007.RAW" if calibrated else "without calibration") in field.notes[0]
    for offset in ((0, 0), (0, 3), (-2, -2)):
        assert misfit(field, *offset) < (0.022 if calibrated else 0.035)
    disparity = plenoscope.depth(field).disparity
    y, x = (size // 2 for size in field.shape)
    assert np.median(disparity[y - 7 : y + 7, x - 7 : x + 7]) == pytest.approx(made.NEAR, abs=0.05)
    assert np.median(disparity[:, :10]) == pytest.approx(made.FAR, abs=0.05)


def test_hot_and_dead_pixels_leave_no_trace(tmp_path):
    clean = linear(plenoscope.decode(saved(tmp_path, SMALL_F01)).views[2:5, 2:5])
    counts = counts_of(SMALL_F01).copy()
    counts[5::31, 7::37], counts[20::31, 24::37] = 4095, 0
    errors = np.abs(
        linear(plenoscope.decode(saved(tmp_path, SMALL_F01, counts)).views[2:5, 2:5]) - clean
    )
    assert np.quantile(errors, 0.999) < 0.06


def test_blown_highlights_are_white(tmp_path):
    def lamp(y, x, r, c):
        return np.where(np.hypot(y, x) < 9, 4, 0.3)[..., None] * np.ones(3)

    field = plenoscope.decode(saved(tmp_path, SMALL_F01, SMALL_F01.expose(lamp)))
    assert field.views[1:6, 1:6, field.shape[0] // 2, field.shape[1] // 2].min() > 0.97 * 65535


def test_a_white_image_of_another_camera_is_left_out(tmp_path):
    other = replace(SMALL_F01, offset=(-2, 0), serial="")
    made.write_tar(tmp_path / "caldata.tar", other.white_files(1, other.white()))
    field = plenoscope.decode(saved(tmp_path, SMALL_F01))
    assert "does not fit" in field.notes[0]
    assert misfit(field, 0, 2) < 0.035

    (tmp_path / "caldata.tar").write_bytes(b"no archive")
    assert "Not used" in plenoscope.decode(tmp_path / "capture.lfp").notes[-1]
    with pytest.raises(InputError, match=r"caldata\.tar: is not a calibration archive"):
        plenoscope.decode(tmp_path / "capture.lfp", calibration=tmp_path / "caldata.tar")


def test_an_upright_capture_is_turned_with_its_parallax(tmp_path):
    flat = plenoscope.decode(saved(tmp_path, SMALL_F01))
    metadata = SMALL_F01.metadata()
    metadata["image"]["orientation"] = 6
    turned = plenoscope.decode(saved(tmp_path, SMALL_F01, metadata=metadata))
    assert np.array_equal(turned.views, np.rot90(np.rot90(flat.views, -1), -1, (2, 3)))


@pytest.mark.parametrize("spread", [0, 5])
def test_a_frame_without_lenslets_is_refused(tmp_path, spread):
    counts = np.random.default_rng(0).normal(170, spread, SMALL_F01.shape).astype(np.uint16)
    with pytest.raises(InputError, match=r"capture\.lfp: no lenslets can be seen"):
        plenoscope.decode(saved(tmp_path, SMALL_F01, counts))


def test_the_number_of_views(tmp_path):
    path = saved(tmp_path, SMALL_ILLUM)
    wide = plenoscope.decode(path, views=13)
    assert not wide.views[0, 0].any()
    assert wide.views[0, 6].mean() == pytest.approx(wide.centre.mean(), rel=0.15)
    for views, message in ((17, "from 3 to 15"), (4, "must be odd")):
        with pytest.raises(InputError, match=message):
            plenoscope.decode(path, views=views)


@needs_data
@pytest.mark.parametrize("name", ["IMG_1.jpg", "IMG_2.jpg"])
def test_the_grid_on_real_frames_is_the_authors(tmp_path, name):
    (tmp_path / "real.lfp").write_bytes(made.real_capture(name))
    grid = find_grid(read_lytro(tmp_path / "real.lfp"))
    assert made.distance_from_authors(grid) < 0.5
