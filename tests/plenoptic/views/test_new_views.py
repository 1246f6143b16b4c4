"""DDASR against the paper's description, and BTAS against geometry and rendered scenes."""

import platform
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from skimage import color, metrics

import plenoscope
from lfcore.common import gpu_memory
from lfcore.common.progress import Cancelled, Progress
from lfcore.plenoptic.depth.estimation import (
    blend_uncertain_pixels,
    confirmed_pixels,
    estimate_disparity,
    revise_with_new_views,
    upsample_for_depth,
)
from lfcore.plenoptic.evaluation import network_gigabytes, score_mean_of_neighbours, score_views
from lfcore.plenoptic.training.peak_memory import PeakMemory
from lfcore.plenoptic.views import btas, ddasr
from lfcore.plenoptic.views.btas import upsample_views, with_new_views
from lfcore.plenoptic.views.models import VIEW_CONFIGS, ViewModel, load_view_model
from lfcore.plenoptic.views.warping import reproject_disparity
from plenoscope import InputError, LightField
from tests.support.lytro_files import rendered
from tests.support.pretend_gpu import CARD, PretendGpu
from tests.support.walls import wall

CPU = torch.device("cpu")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(scope="module")
def shipped():
    return load_view_model(None, CPU)


@pytest.fixture
def in_32_bits(monkeypatch):
    monkeypatch.setattr("lfcore.common.devices._processor_has_bfloat16", lambda: False)


def narrow(preset, **settings):
    """With a head that is not silent, as it is before training."""
    torch.manual_seed(0)
    model = ViewModel.of(preset, replace(VIEW_CONFIGS[preset], **{"width": 4} | settings))
    torch.nn.init.normal_(model.network.head.weight, std=0.3)
    return model


def weights_of(config):
    with torch.device("meta"):
        return sum(weight.numel() for weight in ddasr.Ddasr(config).parameters())


def test_macro_pixels_hold_each_view_at_one_place():
    views = torch.rand(2, 3, 3, 4, 5, 6)
    image = ddasr.to_macro_pixels(views)
    assert image[:, :, 1::3, 2::3].equal(views[:, 1, 2])
    assert ddasr.to_views(image, 3).equal(views)


def test_the_network_has_the_weights_that_the_text_describes():
    angular = 3 * (2 * 2 + 3 * 3 * 4) + 3
    epipolar, fusion, spatial = 4 + 4, 3, 3 * 3 * 3 + 3
    blocks = 12 * (angular + epipolar + fusion + spatial) * 64**2
    assert blocks < weights_of(VIEW_CONFIGS["ddasr"]) < 1.06 * blocks


def test_each_ablation_is_a_setting():
    def count(**settings):
        return weights_of(replace(VIEW_CONFIGS["ddasr"], **settings))

    assert count(blocks=(3, 3, 3, 3)) == pytest.approx(count(), rel=0.005)
    assert count(angular_kernel=1) < 0.5 * count() < count(attention=False) < count()
    assert count(dense=True) > 1.05 * count()
    model = narrow("ddasr-s", blocks=(2,), attention=False, angular_kernel=1, dense=True)
    model(torch.rand(1, 2, 2, 3, 9, 11), {}).sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_the_papers_network_learns_without_onednn_as_on_a_mac(monkeypatch):
    views, gradients = torch.linspace(0, 99, 2 * 12 * 32 * 32).sin().view(2, 2, 2, 3, 32, 32), []
    for enabled in (True, False):
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
        model = narrow("ddasr-s", blocks=(1,))
        model(views, {}).square().mean().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.parameters()]))
    torch.testing.assert_close(*gradients, atol=1e-3 * float(gradients[0].abs().max()), rtol=0)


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


def test_the_scores_are_those_of_scikit_image():
    true = rendered()[0][:3, :3]
    made = true[::-1, ::-1]
    pairs = [
        [color.rgb2ycbcr(views[place])[15:-15, 15:-15, 0] for views in (true, made)]
        for place in ((0, 1), (1, 0), (1, 2), (2, 1))
    ]
    psnr = [metrics.peak_signal_noise_ratio(*pair, data_range=255) for pair in pairs]
    options = {"data_range": 255, "gaussian_weights": True, "use_sample_covariance": False}
    ssim = [metrics.structural_similarity(*pair, **options) for pair in pairs]
    expected = {"psnr": np.mean([*psnr, 100]), "ssim": np.mean([*ssim, 1])}
    assert score_views(made, true) == pytest.approx(expected, rel=1e-3)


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
    model = ViewModel.of(preset, replace(VIEW_CONFIGS[preset], width=4, blocks=(1,)))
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


def test_peak_memory_counts_what_is_held_at_once():
    with PeakMemory() as held:
        for _ in range(3):
            (torch.zeros(250_000)[:10] + 1).sum()
    assert held.gigabytes == pytest.approx(0.001, rel=0.01)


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


@pytest.mark.parametrize(
    ("grid", "method"), [((2, 2), "learned"), ((3, 4), "spo"), ((4, 3), "learned"), ((7, 7), "spo")]
)
def test_the_denser_grid_has_the_same_centre_and_units(shipped, grid, method):
    field, span = wall(1.3, grid, 32), (-2, 2)
    result = plenoscope.depth(field, method, span, upsample=True)
    assert result.upsampling.grid == tuple(2 * min(count, 5) - 1 for count in grid)
    assert np.median(result.upsampling.at_face_value) == pytest.approx(1.3, abs=0.1)
    plain = plenoscope.depth(field, method, span, upsample=False)
    assert np.array_equal(result.upsampling.without, plain.disparity)
    # Making only the views that the method looks at changes nothing.
    full = revise_with_new_views(plain, field, method, shipped, Progress(), all_views=True)
    assert np.array_equal(full.upsampling.at_face_value, result.upsampling.at_face_value)
    about = upsample_for_depth(field, shipped, method, span, lambda share: None)[1]
    assert np.array_equal(LightField(about).centre, field.centre)


def test_new_views_are_the_default_up_to_5x5_and_help_spo():
    assert plenoscope.depth(wall(1, (3, 7), 32)).upsampling is None
    views, truth = rendered(3, (3, 3), (96, 96), (-6, 6))
    for method, most in (("learned", 1.02), ("spo", 0.8)):
        found = plenoscope.depth(views, method)
        after, before = (
            plenoscope.score_disparity(one, truth)
            for one in (found.disparity, found.upsampling.without)
        )
        assert after["mse_x100"] <= most * before["mse_x100"]
        assert after["badpix_0.07"] <= 1.02 * before["badpix_0.07"]


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_even_the_worst_new_views_do_no_harm(seed):
    """The second map knows the truth, and pulls every pixel away from it."""
    views, truth = rendered(seed, (3, 3), (96, 96), (-6, 6))
    found = plenoscope.depth(views, upsample=False)
    first, confidence = torch.tensor(found.disparity), torch.tensor(found.confidence)
    spiteful = first + 50 * (first - torch.tensor(truth)).sign()
    merged = blend_uncertain_pixels(first, confidence, spiteful).numpy()
    after, before = (plenoscope.score_disparity(one, truth) for one in (merged, found.disparity))
    assert all(after[key] <= 1.02 * before[key] for key in ("mse_x100", "badpix_0.07"))
    assert confirmed_pixels(first + 1, spiteful, first, confidence).sum() == 0


def test_doubtful_pixels_go_half_way():
    first, confidence = torch.zeros(200, 200), torch.ones(200, 200)
    first[:, 100:], confidence[:, 98:102] = 4, 0.2
    second = first.clone()
    second[50, 99] = second[50, 30] = 9
    assert (blend_uncertain_pixels(first, confidence, second) - first).nonzero().tolist() == [
        [50, 99]
    ]
    assert blend_uncertain_pixels(first, confidence, second)[50, 99] == 2


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told to keep memory")
def test_freed_memory_is_kept_only_during_a_call(shipped, monkeypatch):
    monkeypatch.setattr(gpu_memory, "_owners", owners := set())
    field, progress, during = wall(1, (2, 2), 16), Progress(), []
    progress.report = lambda *_: during.append(len(owners))
    first = estimate_disparity(field, "learned", None, CPU, progress)
    revise_with_new_views(first, field, "learned", shipped, progress)
    with_new_views(field, shipped, progress)
    assert set(during) == {1} and not owners
    with pytest.raises(InputError) as kept:
        with_new_views(field, narrow("gvn"), progress)
    assert kept.traceback and not owners


@pytest.mark.parametrize("method", ["learned", "spo"])
def test_new_views_and_their_depth_stay_on_the_device(method, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
    field = wall(1.3, (2, 3), 24)
    expected = plenoscope.depth(field, method, device=CPU).upsampling.at_face_value
    with PretendGpu() as card:
        found = plenoscope.depth(field, method, device=CARD).upsampling.at_face_value
    assert card.crossings and np.median(np.abs(found - expected)) < 0.01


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
