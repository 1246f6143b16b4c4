"""What a preview at reduced detail may say of a frame, and cancelling its work."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from lfcore.acquisition.sources import CapturedFrame
from lfcore.common.progress import Cancelled
from lfcore.live.reconstructors import PreviewRequest, PreviewSettings, ReconstructorCache
from lfcore.optics.aberrations import Aberrations
from plenoscope import reconstruct, simulate
from tests.support.faults import FaultyMicroscope
from tests.support.microscopes import VESICLE, distance
from tests.support.time_series import SCOPE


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


def test_a_refined_scope_has_its_whole_psf_only_at_full_detail():
    fitted = Aberrations(coma_x_nm=60, astigmatism_0_nm=40, spherical_nm=30, pupil_size=0.9)
    scope = replace(SCOPE, aberrations=fitted)
    frame = simulate(scope, specimen="beads", lenslets=(10, 12), seed=1).frame

    def volumes(scope):
        capture, cache = CapturedFrame(frame, scope, 0, None, None), ReconstructorCache()
        request = PreviewRequest(capture, PreviewSettings("rld"), lambda: False)
        preview = cache.at_preview_detail(request, 0, hold_detail=False)
        return preview.volume.data, cache.at_full_detail(request).volume.data

    preview, full = volumes(scope)
    round_preview, round_full = volumes(replace(scope, aberrations=fitted.symmetric_part()))
    np.testing.assert_array_equal(preview, round_preview)
    assert distance(full, reconstruct(frame, scope, method="rld").data) < 1e-4
    assert distance(full, round_full) > 0.05


def test_a_preview_does_not_blame_the_microscope_for_its_own_simpler_psf(scope):
    scope = replace(scope, aberrations=Aberrations(pupil_size=0.8, pupil_x=0.4, pupil_y=0.3))
    frame = simulate(scope, specimen="tissue", lenslets=(14, 14), seed=1).frame

    def verdict(scope):
        capture = CapturedFrame(frame, scope, 0, None, None)
        request = PreviewRequest(capture, PreviewSettings("rld"), lambda: False)
        return ReconstructorCache().at_preview_detail(request, 0, hold_detail=False).verdict

    assert verdict(replace(scope, aberrations=scope.aberrations.symmetric_part())).flagged
    assert not verdict(scope).flagged
