"""Scopes for binned pixels and for other depths."""

from dataclasses import replace

import numpy as np
import pytest

from lfcore.calibration.derived_scopes import (
    planes_covering,
    with_binning,
    with_depths,
    with_planes,
    with_region,
    with_wavelength,
)
from lfcore.calibration.scope import LensletScope
from lfcore.calibration.sensor import SensorRegion, bin_frame
from lfcore.common.errors import InputError
from lfcore.optics.aberrations import Aberrations
from lfcore.optics.given_psf import GivenPsf
from plenoscope import Optics, reconstruct, simulate
from tests.support.microscopes import SMALL


def test_summed_pixels_give_the_same_light_and_stay_masked_where_saturated():
    scope = LensletScope.rectified(replace(SMALL, pixel_size_um=7.2, dark_level=100), 15)
    frame = simulate(scope, specimen="cells", lenslets=(15, 17)).frame
    coarse, small = with_binning(scope, frame.shape, 2), bin_frame(frame, 2, None)
    full, summed = (
        reconstruct(*pair, method="rld").data for pair in ((frame, scope), (small, coarse))
    )
    full = full[:, : summed.shape[1], : summed.shape[2]]
    assert summed.sum() == pytest.approx(full.sum(), rel=0.05)
    assert np.corrcoef(full.ravel(), summed.ravel())[0, 1] > 0.95
    frame[31, 40] = 4095
    assert np.argwhere(np.isinf(bin_frame(frame, 2, None))).tolist() == [[15, 20]]


def test_other_depths_stay_in_step_with_the_scopes_planes():
    scope = LensletScope.rectified(Optics(40, 0.8, 1.33, 520, 108, 2500, 12, -3.3, 3.3, 0.3), 9)
    assert with_depths(scope, (-3.3, 3.3)) is scope
    assert with_depths(scope, (-4, -3)).optics.depths_um == [-3.9, -3.6, -3.3, -3.0]
    assert with_depths(scope, None, 4).optics.depths_um == [-3.0, -1.8, -0.6, 0.6, 1.8, 3.0]
    with pytest.raises(InputError, match="no plane"):
        with_depths(scope, (0.1, 0.2))


def test_chosen_planes_start_at_their_minimum_whatever_the_scopes_are(scope):
    assert with_planes(scope, (-4.5, 4)).optics.depths_um == [-4.5, -2.5, -0.5, 1.5, 3.5]
    assert with_planes(scope, np.array([30, 30.9, 0.3])).optics.depths_um == [30, 30.3, 30.6, 30.9]
    assert with_planes(scope, [1, 1]).optics.depths_um == [1]


@pytest.mark.parametrize(
    ("z", "words"),
    [
        ((4, -4), "the lower must come first"),
        ((-4, 4, 0), "the step in z is 0"),
        ((-4, 4, -1), "the step in z is -1"),
        ((-4, 4, 0.01), "801 planes.*larger step"),
        ((float("nan"), 4), "the lowest z is nan"),
        ((0, 4e4), "the highest z is 40000"),
        *((z, r"must be \(min, max\)") for z in (4, (4,), (1, 2, 3, 4), ("-4", "4"), "12")),
    ],
)
def test_bad_planes_are_refused_with_their_cause(scope, z, words):
    with pytest.raises(InputError, match=words):
        with_planes(scope, z)


def test_a_given_psf_gives_only_its_own_planes(scope):
    planes = [np.full((5, 5, 9, 9), z, np.float32) for z in scope.optics.depths_um]
    given = replace(scope, psf=GivenPsf(9, planes))
    for z, depths in (((-4, 11), [-4, -2, 0, 2, 4, 6, 8, 10]), ((-8, 3, 4), [-8, -4, 0])):
        chosen = with_planes(given, z)
        assert chosen.optics.depths_um == [plane.mean() for plane in chosen.psf.planes] == depths
    for z in ((-3, 3), (-4, 4, 1), (-4, 4, 3), (-12, 4), (0, 12), (0, 0.02, 0.01)):
        with pytest.raises(InputError, match="from -10 to 10 µm in steps of 2"):
            with_planes(given, z)
    assert planes_covering(given, (-30, 4.1)) == (-10, 6, 2)


def test_covering_planes_are_in_step_with_the_scopes_and_never_too_many(scope):
    assert planes_covering(scope, (-30.5, 4)) == (-32, 4, 2)
    wide = with_planes(scope, planes_covering(scope, (-900, 901))).optics.depths_um
    assert wide[0] <= -900 and wide[-1] >= 901 and wide[1] - wide[0] == 4


def test_every_derived_scope_keeps_the_aberrations(scope):
    fitted = Aberrations(coma_x_nm=40, pupil_size=0.9, relay_blur_lenslets=0.05)
    refined = replace(scope, aberrations=fitted)
    derived = (
        with_planes(refined, (-3, 3, 1)),
        with_depths(refined, (-4, 4), 2),
        with_wavelength(refined, 600),
        with_region(refined, SensorRegion(0, 0, 90, 90), SensorRegion(9, 18, 60, 60)),
        with_binning(refined, (90, 90), 2),
    )
    assert all(one.aberrations == fitted for one in derived)
