"""Refocusing, epipolar images and the all-in-focus picture."""

import numpy as np

import plenoscope
from lfcore.plenoptic.refocusing import epipolar_images
from plenoscope import LightField
from tests.support.lytro_files import rendered
from tests.support.walls import wall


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
