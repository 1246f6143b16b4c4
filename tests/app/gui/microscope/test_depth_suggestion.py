"""The window suggests a range of z from the frame on show."""

import threading
from dataclasses import replace

import numpy as np
import tifffile

from lfcore.common.progress import check_cancelled
from lfcore.reconstruction import depth_survey
from tests.support.points import point_frame
from tests.support.windows import needs_display

pytestmark = needs_display


def test_one_click_moves_the_planes_to_a_point_beyond_them(user, scope, tmp_path):
    tifffile.imwrite(tmp_path / "point.tif", point_frame(scope, 10))
    narrow = replace(scope, optics=replace(scope.optics, z_min_um=-4, z_max_um=2))
    narrow.save(tmp_path / "narrow.scope")
    tab = user.open(tmp_path / "point.tif", tmp_path / "narrow.scope")
    button, view_model = tab.preview.suggestion, user.view_model
    place = button.geometry()
    user.wait(lambda: button.range_um)
    low, high = button.range_um
    assert -4 < low <= 10 <= high < 24 and f"{low:g} to {high:g} µm" in button.text()
    assert view_model.preview_settings.depths_um is None and button.geometry() == place
    button.click()
    user.wait(lambda: view_model.preview.result.volume.info.z_min_um == low)
    assert [box.value() for box in tab.preview.depths] == [low, high]
    assert low + 2 * np.argmax(view_model.preview.result.volume.data.max((1, 2))) == 10


def test_a_survey_gives_way_to_the_preview_unless_it_was_asked_for(
    user, frame_and_scope, monkeypatch
):
    begun, may_end = threading.Event(), threading.Event()

    def survey(*_):
        begun.set()
        while not may_end.wait(0.01):
            check_cancelled()
        return -3, 5

    monkeypatch.setattr(depth_survey, "specimen_depths", survey)
    tab = user.open(*frame_and_scope)
    user.wait(begun.is_set)
    user.choose(tab.preview.method, "Off")
    user.wait(lambda: user.view_model.preview.result is None)
    tab.preview.suggestion.click()
    assert user.view_model.tasks.busy and tab.preview.suggestion.range_um is None
    may_end.set()
    user.wait(lambda: user.view_model.preview_settings.depths_um == (-4, 6))
