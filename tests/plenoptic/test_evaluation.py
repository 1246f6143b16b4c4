"""The scores of disparity and of new views against those of others, and the count of memory."""

import numpy as np
import pytest
import torch
from skimage import color, metrics

import plenoscope
from lfcore.plenoptic.evaluation import PeakMemory, score_views
from tests.support.lytro_files import DATA, needs_data, rendered


@needs_data
@pytest.mark.parametrize(
    ("scene", "scores"), [("cotton", (1.313, 2.59)), ("backgammon_crop256", (1.275, 2.22))]
)
def test_the_scorer_gives_the_published_scores(scene, scores):
    found = plenoscope.score_disparity(
        DATA / "peers" / f"spo_{scene}.pfm", DATA / "hci" / scene / "gt_disp_lowres.pfm"
    )
    assert (found["mse_x100"], found["badpix_0.07"]) == pytest.approx(scores, abs=0.005)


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


def test_peak_memory_counts_what_is_held_at_once():
    with PeakMemory() as held:
        for _ in range(3):
            (torch.zeros(250_000)[:10] + 1).sum()
    assert held.gigabytes == pytest.approx(0.001, rel=0.01)
