"""BTAS against geometry and rendered scenes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import plenoscope
from lfcore.common.progress import Cancelled, Progress
from lfcore.plenoptic.evaluation import (
    PeakMemory,
    network_gigabytes,
    score_mean_of_neighbours,
    score_views,
)
from lfcore.plenoptic.views import btas
from lfcore.plenoptic.views.btas import upsample_views, with_new_views
from lfcore.plenoptic.views.models import VIEW_CONFIGS, UpsamplingModel, load_view_model
from lfcore.plenoptic.views.warping import reproject_disparity
from plenoscope import InputError, LightField
from tests.support.lytro_files import rendered
from tests.support.view_models import narrow
from tests.support.walls import wall

CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def shipped():
    return load_view_model(None, CPU)


@pytest.fixture
def in_32_bits(monkeypatch):
    monkeypatch.setattr("lfcore.common.devices._processor_has_bfloat16", lambda: False)


@pytest.mark.parametrize(
    ("grid", "disparity"), [((2, 2), 0.7), ((2, 5), -5.3), ((4, 3), 3.1), ((6, 4), -1.4)]
)
def test_a_plane_on_any_grid(shipped, grid, disparity):
    true = wall(disparity / 2, (2 * grid[0] - 1, 2 * grid[1] - 1), 56).views
    made = upsample_views(LightField(true[::2, ::2]), shipped).views
    assert np.array_equal(made[::2, ::2], true[::2, ::2])
    errors = (made * 1.0 - true)[:, :, 12:-12, 12:-12]
    assert np.sqrt(np.mean(errors**2, (2, 3))).max() < 0.06 * true.std()


@pytest.mark.parametrize("seed", [1, 3])
def test_rendered_scenes_are_far_above_the_mean_of_the_neighbours(seed):
    true = rendered(seed, (5, 5), (80, 90), (-3, 3))[0]
    made = plenoscope.upsample(true[::2, ::2]).views
    assert score_views(made, true)["psnr"] > score_mean_of_neighbours(true)["psnr"] + 5


def test_what_comes_into_sight_continues_the_background():
    disparity = torch.zeros(20, 30)
    disparity[:, 10:20] = 4
    expected = torch.zeros(20, 30)
    expected[:, 6:16] = 4
    assert reproject_disparity(disparity, (0, 1)).equal(expected)


def test_a_view_that_two_blocks_make_is_their_mean(in_32_bits):
    model, views = narrow("ddasr-s"), rendered()[0][:2, :3, :20, :24] * np.uint16(257)
    both, left, right = (
        upsample_views(LightField(part), model).views * 1.0
        for part in (views, views[:, :2], views[:, 1:])
    )
    assert np.abs(left[1, 2] - right[1, 0]).mean() > 100
    unclipped = (np.minimum(left[1, 2], right[1, 0]) > 0) & (
        np.maximum(left[1, 2], right[1, 0]) < 65535
    )
    assert np.abs(both[1, 2] - (left[1, 2] + right[1, 0]) / 2)[unclipped].max() <= 1
    assert np.array_equal(both[1, 1], left[1, 1])


@pytest.mark.parametrize(("preset", "grid"), [("ddasr", (2, 3)), ("gvn", (5, 6))])
def test_untrained_the_papers_models_interpolate(preset, grid):
    model = UpsamplingModel.of(preset, replace(VIEW_CONFIGS[preset], width=4, blocks=(1,)))
    rows, columns = np.indices([(count - 1) * model.factor + 1 for count in grid])
    ramp = np.broadcast_to(
        (7 * rows + 9 * columns)[..., None, None, None], (*rows.shape, 17, 19, 3)
    )
    given = ramp[:: model.factor, :: model.factor].astype(np.uint8)
    assert np.array_equal(upsample_views(LightField(given), model).views, ramp)


@pytest.mark.parametrize("preset", ["ddasr-s", "gvn"])
def test_the_papers_models_give_the_same_in_tiles(preset, in_32_bits):
    model, side = narrow(preset, blocks=(1, 1), attention=False), VIEW_CONFIGS[preset].inputs
    field = LightField(rendered(shape=(48, 280))[0][:side, :side, :17, :131])
    whole, tiled = (upsample_views(field, model, tile_px=px).views * 1.0 for px in (None, 40))
    assert np.abs(whole - tiled).max() <= 1
    assert np.mean(whole != tiled) < 0.001


def test_the_shipped_model_leaves_no_seams(shipped, in_32_bits):
    field = LightField(rendered(shape=(48, 280))[0][1:4:2, 1:4:2])
    whole, tiled = (upsample_views(field, shipped, tile_px=px).views[1] * 1.0 for px in (None, 96))
    by_column = np.abs(whole - tiled).mean((0, 1, 3))
    assert by_column.max() < 0.25


def test_memory_depends_on_neither_the_size_nor_the_grid():
    model = narrow("ddasr-s", blocks=(1,))

    def peak(side, width):
        with PeakMemory() as held:
            upsample_views(
                LightField(np.zeros((side, side, 32, width, 3), np.uint8)), model, tile_px=64
            )
        return held.gigabytes

    assert peak(2, 448) < 1.1 * peak(2, 192)
    assert peak(5, 32) < 1.2 * peak(3, 32)
    assert network_gigabytes("gvn", (64, 64)) > 4 * network_gigabytes("ddasr-s", (64, 64))


def test_dark_views_of_16_bits_and_32_bit_arithmetic_do_as_well(monkeypatch):
    true = rendered()[0]
    usual = score_views(plenoscope.upsample(true[::2, ::2]).views, true)["psnr"]
    dark = plenoscope.upsample(true[::2, ::2] * np.uint16(4)).views
    assert score_views((dark / 4).round().clip(0, 255).astype(np.uint8), true)["psnr"] > usual - 0.7
    monkeypatch.setattr("lfcore.common.devices._processor_has_bfloat16", lambda: False)
    plain = score_views(plenoscope.upsample(true[::2, ::2]).views, true)["psnr"]
    assert plain == pytest.approx(usual, abs=0.2)


@pytest.mark.parametrize("level", [0, 255])
def test_blank_views_stay_blank(level):
    assert (plenoscope.upsample(np.full((2, 2, 16, 17, 3), level, np.uint8)).views == level).all()


def test_grids_that_cannot_be_made_are_refused():
    with pytest.raises(InputError, match=r"35×3 views .* 2 to 33 .* Use fewer"):
        plenoscope.upsample(LightField(np.zeros((2, 18, 16, 16, 3), np.uint8)))
    with pytest.raises(InputError, match="needs 5×5"):
        upsample_views(wall(1, (3, 7)), narrow("gvn"))


def test_it_can_be_cancelled(shipped):
    progress = Progress()
    progress.cancel()
    with pytest.raises(Cancelled):
        with_new_views(wall(1), shipped, progress)


def test_a_small_card_gets_small_tiles(monkeypatch):
    model = SimpleNamespace(
        device=torch.device("cuda"), tile_pixels=300_000, config=VIEW_CONFIGS["slim"]
    )
    for gigabytes, most in ((1, 1), (4, 2), (80, 8)):
        card = SimpleNamespace(total_memory=gigabytes * 2**30)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, card=card: card)
        tiles = btas._tiles(shape := (20_000, 20_000), model, 40, btas._tile_side(shape, model, 40))
        largest = max(np.prod(tile.window[2:]) for tile in tiles)
        assert 0.7 * most < largest / model.tile_pixels < 1.01 * most


@needs_cuda
def test_cuda_makes_the_same_views():
    cpu, cuda = (plenoscope.upsample(rendered()[0], device=d).views for d in ("cpu", "cuda"))
    assert score_views(cuda, cpu)["psnr"] > 45


@needs_cuda
def test_cuda_trains_a_view_model(tmp_path):
    for preset in ("slim", "ddasr-s"):
        path = tmp_path / f"{preset}.safetensors"
        assert plenoscope.train(path, preset=preset, steps=2, width=8, device="cuda").steps == 2
