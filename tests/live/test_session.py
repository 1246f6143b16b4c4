"""The live session, without a window."""

import gc
import threading
import time
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from lfcore.acquisition.simulated import SimulatedSource
from lfcore.acquisition.simulation_settings import SimulationSettings
from lfcore.analysis.regions import Region
from lfcore.calibration.derived_scopes import with_binning, with_depths
from lfcore.calibration.sensor import bin_frame
from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.geometry.lenslet.views import SubApertureViews
from lfcore.live.detail import AutomaticDetail, Detail
from lfcore.live.reconstructors import PreviewSettings
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.optics.resolution import Resolution, f_number_mismatch
from lfcore.reconstruction.tcd.model_files import shipped_model
from plenoscope import Optics, Reconstructor, Scope, reconstruct, simulate
from tests.support.live import CountingSource
from tests.support.microscopes import SMALL, VESICLE
from tests.support.waiting import wait_for

REFOCUS = PreviewSettings(method="refocus", voxels=2)


@pytest.fixture
def show(session, scope, beads):
    def show(settings, count=1):
        session.preview.change(settings)
        session.feed.open(lambda _: CountingSource(beads.frame, scope, count))

    return show


@pytest.fixture
def gate(monkeypatch):
    """Each reconstruction waits to be let through."""
    gate, process = threading.Semaphore(0), Reconstructor.process
    gate.calls = 0

    def gated(self, frames, **options):
        gate.calls += 1
        assert gate.acquire(timeout=60)
        return process(self, frames, **options)

    monkeypatch.setattr(Reconstructor, "process", gated)
    return gate


def shown_when(session, condition):
    return wait_for(lambda: (shown := session.preview.state.result) and condition(shown) and shown)


def test_a_slow_reconstruction_takes_the_newest_frame(session, show, gate):
    show(REFOCUS, 500)
    wait_for(lambda: gate.calls and session.feed.state.capture.number == 499)
    gate.release(2)
    shown_when(session, lambda shown: shown.capture.number == 499)
    assert gate.calls <= 2


def test_a_result_of_old_settings_is_discarded(session, show, gate):
    show(REFOCUS)
    wait_for(lambda: gate.calls)
    session.preview.change(replace(REFOCUS, method="rld", depths_um=(-3, 4.5)))
    gate.release()
    wait_for(lambda: gate.calls == 2)
    assert session.preview.state.result is None
    gate.release()
    volume = shown_when(session, bool).volume
    assert (volume.info.provenance["method"], volume.info.z_min_um, len(volume.data)) == (
        "rld",
        -2,
        4,
    )


def test_slow_work_is_broken_off_for_new_settings(session, show, monkeypatch):
    process, spinning = Reconstructor.process, threading.Event()

    @torch.no_grad()
    def endless_for_rld(self, frames, **options):
        while self.info.provenance["method"] == "rld":
            spinning.set()
            torch.ones(8).sum()
        return process(self, frames, **options)

    monkeypatch.setattr(Reconstructor, "process", endless_for_rld)
    show(replace(REFOCUS, method="rld"))
    assert spinning.wait(60)
    session.preview.change(REFOCUS)
    assert shown_when(session, bool).volume.info.provenance["method"] == "refocus"


def test_a_pause_brings_full_detail_which_equals_the_commands(session, show, scope, beads):
    show(PreviewSettings(volumes_per_second=1000), 10**9)
    coarse = shown_when(session, bool)
    expected = reconstruct(beads.frame, scope).data
    assert coarse.volume.data.shape == (11, 36, 40)
    assert coarse.volume.info.provenance["model"] == shipped_model("draft").name
    assert coarse.volume.data.sum() == pytest.approx(expected.sum(), rel=0.1)
    saved = session.preview.in_full(coarse, session.preview.settings, Progress()).to_save()
    assert saved.info.provenance["icd"][0]["flagged"] is False
    session.feed.play(False)
    for volume in (saved, shown_when(session, lambda shown: shown.detail is None).volume):
        np.testing.assert_allclose(volume.data, expected, atol=1e-3 * expected.max())


def test_a_chosen_model_is_never_replaced_by_the_draft(session, show):
    show(PreviewSettings(volumes_per_second=1000), 10**9)
    assert shown_when(session, bool).detail.draft
    session.preview.change(PreviewSettings(model=shipped_model(), volumes_per_second=1000))
    coarse = shown_when(session, lambda shown: shown.detail and not shown.detail.draft)
    assert coarse.volume.info.provenance["model"] == shipped_model().name


@pytest.mark.parametrize("power", [0.6, 1, 1.6])
@pytest.mark.parametrize("full_s", [0.05, 0.9, 3, 30])
def test_automatic_detail_settles_at_the_finest_that_holds_the_rate(full_s, power):
    def seconds(level):
        return full_s * (level.voxels**2 / level.stride / level.bins / 16) ** power

    automatic, rng, levels = AutomaticDetail(Detail(), 41, 17), np.random.default_rng(0), []
    for _ in range(200):
        automatic.note(seconds(automatic.level) * rng.uniform(0.9, 1.1), 0.5)
        levels.append(automatic.level)
    (settled,) = set(levels[80:])
    assert seconds(settled) < 0.65 or settled == Detail(2, 4, 3)
    assert seconds(settled) > 0.1 or settled == Detail()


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


def test_an_old_operator_is_freed_without_the_garbage_collector(session, show):
    """The window freezes the collector's view of what exists while libraries load."""
    gc.disable()
    try:
        show(PreviewSettings(voxels=2))
        shown_when(session, bool)
        operators = [weakref.ref(one) for one in gc.get_objects() if type(one) is SymmetricOperator]
        operators = [one for one in operators if one().voxels == 2 and one().lenslets == (18, 20)]
        session.preview.change(PreviewSettings(method=None))
        wait_for(lambda: any(one() is None for one in operators), 10)
    finally:
        gc.enable()


def test_detail_settles_before_it_is_held_for_the_traces(session, show):
    session.preview.traces.set_regions([Region(1, "a", (0, 0, 0), (5, 5, 5))])
    show(PreviewSettings(method="refocus", volumes_per_second=0.1), 10**9)
    session.feed.control(lambda source: setattr(source, "poll", partial(slowly, source)))
    assert shown_when(session, lambda shown: shown.detail is None and session.feed.state.playing)


def slowly(source):
    time.sleep(0.3)
    return CountingSource.poll(source)


def test_errors_are_told_and_the_session_goes_on(session, show, tmp_path, monkeypatch):
    def fail(_):
        raise InputError("a.tif: is damaged")

    show(PreviewSettings(model=tmp_path / "gone.safetensors"))
    assert "gone.safetensors: no such model" in wait_for(lambda: session.preview.state.problem)
    session.feed.open(fail)
    assert wait_for(lambda: list(session.messages)) == ["a.tif: is damaged"]
    with monkeypatch.context() as patch:
        patch.setattr(Reconstructor, "process", lambda *_, **__: 1 / 0)
        session.preview.change(REFOCUS)
        assert wait_for(lambda: session.preview.state.problem).startswith("ZeroDivisionError")
    session.preview.change(REFOCUS)
    assert shown_when(session, bool) and session.feed.state.name == "counter"


def test_opening_can_be_cancelled(session, show):
    def endless(progress):
        while True:
            progress.report(0.5)
            time.sleep(0.001)

    show(REFOCUS)
    shown_when(session, bool)
    session.feed.open(endless)
    wait_for(lambda: session.feed.state.opening).cancel()
    wait_for(lambda: not session.feed.state.opening)
    assert session.feed.state.name == "counter" and not session.messages


def test_the_simulation_has_its_brightness_and_drift():
    source = SimulatedSource(settings := SimulationSettings("tubulin", drift=0))
    frame = source.snap().pixels
    volume = reconstruct(frame, source.scope).data.ravel()
    now, later = (np.corrcoef(volume, source.specimen_at(t).ravel())[0, 1] for t in (0, 5))
    assert now > 0.75 and later < 0.4
    source.change(replace(settings, photons=4000))
    still = wait_for(source.poll).pixels
    assert (still.mean() - 100) / (frame.mean() - 100) == pytest.approx(2, rel=0.01)
    source.change(replace(settings, drift=20))
    moved = [wait_for(source.poll).pixels for _ in range(3)][-1]
    alike = np.corrcoef([frame.ravel(), still.ravel(), moved.ravel()])[0]
    assert alike[1] > 0.99 and alike[2] < 0.8


def point_frame(scope, z_um):
    volume = np.zeros((scope.optics.planes, 84, 84), np.float32)
    volume[scope.optics.depths_um.index(z_um), 41:43, 41:43] = 1000
    return simulate(scope, volume=volume, voxels_per_lenslet=4).frame


def test_a_sub_aperture_view_shows_the_parallax_of_its_angle(scope):
    frame = point_frame(scope, 10)
    views = SubApertureViews(scope, frame.shape)
    light = views.view(frame, 0.8, 0) ** 3
    y, x = (np.average(axis, weights=light) - 10 for axis in np.indices(light.shape))
    expected = 10 * np.tan(np.radians(views.angle_degrees(0.8))) / SMALL.sample_pitch_um
    assert abs(x) == pytest.approx(expected, abs=0.3) and abs(y) < 0.1


def test_the_stated_axial_resolution_is_that_of_a_refocused_point(scope):
    fine = Scope.rectified(replace(SMALL, z_step_um=0.5, z_min_um=-2, z_max_um=14), 9)
    profile = reconstruct(point_frame(fine, 6), fine, method="refocus").data[:, 41, 41]
    width_um = 0.5 * (profile > profile.max() / 2).sum()
    assert Resolution.of(SMALL).axial_um == pytest.approx(width_um, rel=0.4)


def test_f_numbers_that_do_not_match_are_named():
    assert f_number_mismatch(VESICLE) == ""
    assert "f/25 and the lenslets at f/35. Neigh" in f_number_mismatch(
        replace(VESICLE, lenslet_focal_length_um=3500)
    )
    assert "only 60%" in f_number_mismatch(replace(VESICLE, lenslet_focal_length_um=1500))


def test_other_depths_stay_in_step_with_the_scopes_planes():
    scope = Scope.rectified(Optics(40, 0.8, 1.33, 520, 108, 2500, 12, -3.3, 3.3, 0.3), 9)
    assert with_depths(scope, (-3.3, 3.3)) is scope
    assert with_depths(scope, (-4, -3)).optics.depths_um == [-3.9, -3.6, -3.3, -3.0]
    assert with_depths(scope, None, 4).optics.depths_um == [-3.0, -1.8, -0.6, 0.6, 1.8, 3.0]
    with pytest.raises(InputError, match="no plane"):
        with_depths(scope, (0.1, 0.2))
