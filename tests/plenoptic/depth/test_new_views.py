"""What new views may and may not change in a depth map."""

import numpy as np
import pytest
import torch

import plenoscope
from lfcore.common.progress import Progress
from lfcore.plenoptic.depth.estimation import (
    blend_uncertain_pixels,
    confirmed_pixels,
    revise_with_new_views,
    upsample_for_depth,
)
from lfcore.plenoptic.views.models import load_view_model
from plenoscope import LightField
from tests.support.lytro_files import rendered
from tests.support.pretend_gpu import CARD, PretendGpu
from tests.support.walls import wall

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def shipped():
    return load_view_model(None, CPU)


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


@pytest.mark.parametrize("method", ["learned", "spo"])
def test_new_views_and_their_depth_stay_on_the_device(method, monkeypatch):
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
    field = wall(1.3, (2, 3), 24)
    expected = plenoscope.depth(field, method, device=CPU).upsampling.at_face_value
    with PretendGpu() as card:
        found = plenoscope.depth(field, method, device=CARD).upsampling.at_face_value
    assert card.crossings and np.median(np.abs(found - expected)) < 0.01
