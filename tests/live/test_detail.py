"""The automatic choice of the preview's level of detail."""

from dataclasses import replace

import numpy as np
import pytest

from lfcore.calibration.scope import LensletScope
from lfcore.live.detail import AutomaticDetail, Detail
from tests.support.microscopes import VESICLE


@pytest.mark.parametrize("power", [0.6, 1, 1.6])
@pytest.mark.parametrize("full_s", [0.05, 0.9, 3, 30])
def test_automatic_detail_settles_at_the_finest_that_holds_the_rate(full_s, power):
    def seconds(level):
        return full_s * (level.voxels**2 / level.stride / level.bins / 16) ** power

    scope = LensletScope.rectified(replace(VESICLE, z_min_um=-20, z_max_um=20), 17)
    automatic, rng, levels = AutomaticDetail(Detail(), scope), np.random.default_rng(0), []
    for _ in range(200):
        automatic.add_timing(seconds(automatic.level) * rng.uniform(0.9, 1.1), 0.5)
        levels.append(automatic.level)
    (settled,) = set(levels[80:])
    assert seconds(settled) < 0.65 or settled == Detail(2, 4, 3)
    assert seconds(settled) > 0.1 or settled == Detail()
