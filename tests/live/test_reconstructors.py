"""What a preview at reduced detail may say of a frame, and cancelling its work."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from lfcore.acquisition.sources import CapturedFrame
from lfcore.common.progress import Cancelled
from lfcore.live.reconstructors import PreviewRequest, PreviewSettings, ReconstructorCache
from tests.support.faults import FaultyMicroscope
from tests.support.microscopes import VESICLE


def test_only_full_detail_is_trusted():
    """Binned pixels hide a drift that the whole frame shows."""
    bench = FaultyMicroscope(replace(VESICLE, z_min_um=-4, z_max_um=4, z_step_um=2), side=10)
    cache = ReconstructorCache()

    def verdicts(frame, **settings):
        capture = CapturedFrame(frame, bench.scope, 0, None, None)
        request = PreviewRequest(capture, PreviewSettings("refocus", **settings), lambda: False)
        preview = cache.at_preview_detail(request, 0, hold_detail=False)
        return preview.verdict, cache.at_full_detail(request).verdict

    sound = bench.sound("tissue")
    preview, full = verdicts(sound)
    assert (preview.state, preview.trusted, full.trusted) == ("Preview: not fully checked", 0, 1)
    preview, full = verdicts(bench.sound("tissue", shift_px=1.5))
    assert full.cause == "calibration" and not preview.trusted
    preview, full = verdicts(0 * sound)
    assert (preview.state, full.state) == ("Preview: too little light", "Too little light")
    assert all(one.trusted for one in verdicts(sound, voxels=2))


@pytest.mark.parametrize("method", ["rld", "tcd"])
def test_a_volume_can_be_cancelled_all_along_and_the_next_is_unharmed(scope, beads, method):
    capture = CapturedFrame(beads.frame, scope, 0, None, None)
    cache, settings = ReconstructorCache(), PreviewSettings(method, voxels=2)

    def volume(is_cancelled):
        return cache.at_full_detail(PreviewRequest(capture, settings, is_cancelled)).volume.data

    def after(checks):
        done = count()
        return lambda: next(done) >= checks

    with pytest.raises(Cancelled):  # This is during the set-up.
        volume(after(1))
    expected, checks = volume(lambda: False), []
    volume(lambda: checks.append(None))
    assert len(checks) >= 8
    for allowed in (0, len(checks) // 2, len(checks) - 1):
        with pytest.raises(Cancelled):
            volume(after(allowed))
    np.testing.assert_allclose(volume(lambda: False), expected, atol=1e-4 * expected.max())
