"""The resolution and the f-numbers that are stated for a set of optics."""

from dataclasses import replace

import pytest

from lfcore.calibration.scope import LensletScope
from lfcore.optics.resolution import Resolution, f_number_mismatch
from plenoscope import reconstruct
from tests.support.microscopes import SMALL, VESICLE
from tests.support.points import point_frame


def test_the_stated_axial_resolution_is_that_of_a_refocused_point(scope):
    fine = LensletScope.rectified(replace(SMALL, z_step_um=0.5, z_min_um=-2, z_max_um=14), 9)
    profile = reconstruct(point_frame(fine, 6), fine, method="refocus").data[:, 41, 41]
    width_um = 0.5 * (profile > profile.max() / 2).sum()
    assert Resolution.of(SMALL).axial_um == pytest.approx(width_um, rel=0.4)


def test_f_numbers_that_do_not_match_are_named():
    assert f_number_mismatch(VESICLE) == ""
    assert "f/25 and the lenslets at f/35. Neigh" in f_number_mismatch(
        replace(VESICLE, lenslet_focal_length_um=3500)
    )
    assert "only 60%" in f_number_mismatch(replace(VESICLE, lenslet_focal_length_um=1500))
