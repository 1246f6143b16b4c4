"""Disparity against exact geometry, rendered scenes and the HCI benchmark."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import plenoscope
from lfcore.common.progress import Cancelled, Progress
from lfcore.plenoptic.depth.estimation import estimate_disparity
from lfcore.plenoptic.io.images import read_map
from lfcore.plenoptic.stereo import learned
from plenoscope import InputError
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


def test_the_package_needs_few_libraries():
    code = """
import importlib, pkgutil, sys, lfcore.plenoptic as package
sys.modules.update(dict.fromkeys("yaml safetensors imagecodecs zarr av platformdirs".split()))
for module in pkgutil.walk_packages(package.__path__, "lfcore.plenoptic."):
    if module.name.split(".")[2] not in ("training", "evaluation"):
        importlib.import_module(module.name)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@needs_data
def test_cotton_in_pixels_and_in_metres():
    folder = DATA / "hci" / "cotton"
    result = plenoscope.depth(folder)
    scores = plenoscope.score_disparity(result.disparity, folder / "gt_disp_lowres.pfm")
    assert scores["mse_x100"] <= 0.55
    assert scores["badpix_0.07"] <= 2
    assert np.median(np.abs(result.depth - read_map(folder / "gt_depth_lowres.pfm"))) < 0.005
