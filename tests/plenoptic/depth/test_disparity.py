"""Disparity against exact geometry, rendered scenes and the HCI benchmark; and refocusing."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy import ndimage

import plenoscope
from lfcore.common.progress import Cancelled, Progress
from lfcore.plenoptic.depth.estimation import estimate_disparity
from lfcore.plenoptic.io.images import read_map
from lfcore.plenoptic.refocusing import epipolar_images
from lfcore.plenoptic.stereo import learned
from lfcore.plenoptic.training.disparity import train_disparity
from lfcore.plenoptic.views.models import load_network
from plenoscope import InputError, LightField
from tests.support.lytro_files import DATA, needs_data, rendered
from tests.support.walls import wall


@pytest.mark.parametrize(
    ("grid", "disparity"),
    [
        ((3, 3), 0.37),
        ((3, 3), -7.3),
        ((4, 4), 1.21),
        ((3, 7), -0.83),
        ((9, 9), 4.55),
        ((15, 15), -0.29),
    ],
)
def test_a_plane_to_a_fraction_of_a_pixel_on_any_grid(grid, disparity):
    found = plenoscope.depth(wall(disparity, grid)).disparity[16:-16, 16:-16]
    assert np.abs(found - disparity).mean() < 0.08 / (max(grid) // 2)


@pytest.mark.parametrize("grid", [(3, 3), (5, 9)])
def test_spo_finds_a_plane(grid):
    found = plenoscope.depth(wall(0.8, grid, 48), "spo", (-2, 2), upsample=False).disparity
    assert np.median(found) == pytest.approx(0.8, abs=0.07)


def test_the_renderer_keeps_the_convention():
    views, truth = rendered()
    y, x = np.indices(truth.shape)

    def misfit(sign):
        moved = ndimage.map_coordinates(
            views[0, 3, ..., 1] * 1.0, [y + 2 * sign * truth, x - sign * truth], order=1
        )
        return np.median(np.abs(moved - views[2, 2, ..., 1]))

    assert misfit(1) < 0.5 * misfit(-1)


def test_the_default_beats_spo_and_knows_where_it_is_wrong():
    views, truth = rendered(3, (9, 9), (96, 96))
    ours, spo = (plenoscope.depth(views, method) for method in ("learned", "spo"))
    wrong, spo_wrong = (np.abs(one.disparity - truth) > 0.07 for one in (ours, spo))
    assert wrong.mean() < min(0.08, 0.6 * spo_wrong.mean())
    assert wrong[ours.confidence < 0.6].mean() > 10 * wrong[ours.confidence > 0.95].mean()


def test_dark_views_in_16_bits_give_the_same_map():
    views, _ = rendered()
    bright, dark = (plenoscope.depth(v).disparity for v in (views, views * np.uint16(4)))
    assert np.mean(np.abs(bright - dark) > 0.1) < 0.03


def test_a_processor_without_bfloat16_gives_the_same_map(monkeypatch):
    usual = plenoscope.depth(rendered()[0], upsample=False).disparity
    monkeypatch.setattr("lfcore.common.devices._processor_has_bfloat16", lambda: False)
    assert (
        np.mean(np.abs(plenoscope.depth(rendered()[0], upsample=False).disparity - usual) > 0.05)
        < 0.01
    )


def test_tiles_leave_no_seams(monkeypatch):
    views, _ = rendered(shape=(48, 280))
    whole = plenoscope.depth(views, span=(-1.5, 1.5), upsample=False).disparity
    monkeypatch.setattr(learned, "_TILE_VOXELS", 1)
    assert (
        np.mean(
            np.abs(plenoscope.depth(views, span=(-1.5, 1.5), upsample=False).disparity - whole)
            > 0.05
        )
        < 0.005
    )


@pytest.mark.parametrize("method", ["learned", "spo"])
@pytest.mark.parametrize("level", [0, 200])
def test_blank_views_have_no_confidence(method, level):
    result = plenoscope.depth(np.full((3, 3, 40, 40, 3), level, np.uint8), method)
    assert np.isfinite(result.disparity).all()
    assert result.confidence.mean() < 0.3


@pytest.mark.parametrize("method", ["learned", "spo"])
def test_an_estimate_can_be_cancelled(method):
    class Impatient(Progress):
        def report(self, share=None, text=""):
            self.cancelled = (share or 0) > 0.3
            super().report(share, text)

    with pytest.raises(Cancelled):
        estimate_disparity(wall(1), method, (-2, 2), torch.device("cpu"), Impatient())


def test_bad_settings():
    with pytest.raises(InputError, match="no method is called 'best'"):
        plenoscope.depth(wall(1), "best")
    with pytest.raises(InputError, match="must rise"):
        plenoscope.depth(wall(1), span=(2, float("nan")))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("method", ["learned", "spo"])
def test_cuda_agrees_with_the_cpu(method):
    cpu, cuda = (
        plenoscope.depth(rendered()[0], method, (-2, 2), device=d) for d in ("cpu", "cuda")
    )
    assert np.mean(np.abs(cpu.disparity - cuda.disparity) > 0.07) < 0.02


def test_training_writes_weights_that_load(tmp_path):
    train_disparity(tmp_path / "a.safetensors", [(2, 1e-3), (1, 1e-3)])
    assert [path.name for path in tmp_path.iterdir()] == ["a.safetensors"]
    assert all(p.isfinite().all() for p in load_network(tmp_path / "a.safetensors").parameters())


def test_the_package_needs_few_libraries():
    code = """
import importlib, pkgutil, sys, lfcore.plenoptic as package
sys.modules.update(dict.fromkeys("yaml safetensors imagecodecs zarr av platformdirs".split()))
for module in pkgutil.iter_modules(package.__path__):
    importlib.import_module(f"lfcore.plenoptic.{module.name}")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_refocusing_is_sharp_only_at_the_right_depth():
    field = wall(1.0)
    inner = np.s_[8:-8, 8:-8]
    assert np.abs(plenoscope.refocus(field, 1.0) * 1.0 - field.centre)[inner].max() <= 1
    assert plenoscope.refocus(field, -1.0)[inner].std() < 0.5 * field.centre[inner].std()
    assert np.array_equal(plenoscope.refocus(field, 0, 0, (-1, 2)), field.views[1, 4])
    across, down = epipolar_images(field, 20, 30)
    assert np.array_equal(across[3, 10:20], across[2, 11:21])
    assert np.array_equal(down[10:20, 3], down[11:21, 2])


def test_all_in_focus_takes_noise_away():
    views, truth = rendered()
    noisy = (views + np.random.default_rng(0).normal(0, 8, views.shape)).clip(0, 255)
    sharp = plenoscope.all_in_focus(LightField(noisy.astype(np.uint8)), truth)
    assert np.abs(sharp * 1.0 - views[2, 2]).mean() < 0.7 * np.abs(noisy[2, 2] - views[2, 2]).mean()


@needs_data
@pytest.mark.parametrize(
    ("scene", "scores"), [("cotton", (1.313, 2.59)), ("backgammon_crop256", (1.275, 2.22))]
)
def test_the_scorer_gives_the_published_scores(scene, scores):
    found = plenoscope.score_disparity(
        DATA / "peers" / f"spo_{scene}.pfm", DATA / "hci" / scene / "gt_disp_lowres.pfm"
    )
    assert (found["mse_x100"], found["badpix_0.07"]) == pytest.approx(scores, abs=0.005)


@needs_data
def test_cotton_in_pixels_and_in_metres():
    folder = DATA / "hci" / "cotton"
    result = plenoscope.depth(folder)
    scores = plenoscope.score_disparity(result.disparity, folder / "gt_disp_lowres.pfm")
    assert scores["mse_x100"] <= 0.55
    assert scores["badpix_0.07"] <= 2
    assert np.median(np.abs(result.depth - read_map(folder / "gt_depth_lowres.pfm"))) < 0.005
