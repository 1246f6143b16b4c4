"""Scopes for binned pixels and for other depths."""

from dataclasses import replace

import numpy as np
import pytest

from lfcore.calibration.derived_scopes import with_binning, with_depths
from lfcore.calibration.sensor import bin_frame
from lfcore.common.errors import InputError
from plenoscope import Optics, Scope, reconstruct, simulate
from tests.support.microscopes import SMALL


def test_summed_pixels_give_the_same_light_and_stay_masked_where_saturated():
    scope = Scope.rectified(replace(SMALL, pixel_size_um=7.2, dark_level=100), 15)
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
    scope = Scope.rectified(Optics(40, 0.8, 1.33, 520, 108, 2500, 12, -3.3, 3.3, 0.3), 9)
    assert with_depths(scope, (-3.3, 3.3)) is scope
    assert with_depths(scope, (-4, -3)).optics.depths_um == [-3.9, -3.6, -3.3, -3.0]
    assert with_depths(scope, None, 4).optics.depths_um == [-3.0, -1.8, -0.6, 0.6, 1.8, 3.0]
    with pytest.raises(InputError, match="no plane"):
        with_depths(scope, (0.1, 0.2))
