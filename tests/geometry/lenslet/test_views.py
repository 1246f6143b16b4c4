"""The sub-aperture views of a frame."""

import numpy as np
import pytest

from lfcore.geometry.lenslet.views import SubApertureViews
from tests.support.microscopes import SMALL
from tests.support.points import point_frame


def test_a_sub_aperture_view_shows_the_parallax_of_its_angle(scope):
    frame = point_frame(scope, 10)
    views = SubApertureViews(scope, frame.shape)
    light = views.view(frame, 0.8, 0) ** 3
    y, x = (np.average(axis, weights=light) - 10 for axis in np.indices(light.shape))
    expected = 10 * np.tan(np.radians(views.angle_degrees(0.8))) / SMALL.view_pixel_um
    assert abs(x) == pytest.approx(expected, abs=0.3) and abs(y) < 0.1
