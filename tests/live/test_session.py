"""The live session, without a window."""

import gc
import threading
import time
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from lfcore.analysis.regions import Region
from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.live.reconstructors import PreviewSettings
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.tcd.model_files import shipped_model
from plenoscope import Reconstructor, reconstruct
from tests.support.live import CountingSource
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


def result_when(session, condition):
    return wait_for(
        lambda: (result := session.preview.state.result) and condition(result) and result
    )


def test_a_slow_reconstruction_takes_the_newest_frame(session, show, gate):
    show(REFOCUS, 500)
    wait_for(lambda: gate.calls and session.feed.state.capture.number == 499)
    gate.release(2)
    result_when(session, lambda result: result.capture.number == 499)
    assert gate.calls <= 2


def test_a_result_of_old_settings_is_discarded(session, show, gate):
    show(REFOCUS)
    wait_for(lambda: gate.calls)
    session.preview.change(replace(REFOCUS, method="rld", depths_um=(-3, 4.5)))
    gate.release()
    wait_for(lambda: gate.calls == 2)
    assert session.preview.state.result is None
    gate.release()
    volume = result_when(session, bool).volume
    assert (volume.info.provenance["method"], volume.info.z_min_um, len(volume.data)) == (
        "rld",
        -2,
        4,
    )


def test_slow_work_is_broken_off_for_new_settings(session, show, monkeypatch):
    process, spinning = Reconstructor.process, threading.Event()

    def endless_for_rld(self, frames, **options):
        while self.info.provenance["method"] == "rld":
            spinning.set()
            process(self, frames, **options)
        return process(self, frames, **options)

    monkeypatch.setattr(Reconstructor, "process", endless_for_rld)
    show(replace(REFOCUS, method="rld"))
    assert spinning.wait(60)
    session.preview.change(REFOCUS)
    assert result_when(session, bool).volume.info.provenance["method"] == "refocus"


def test_a_pause_brings_full_detail_which_equals_the_commands(session, show, scope, beads):
    show(PreviewSettings(volumes_per_second=1000), 10**9)
    coarse = result_when(session, bool)
    expected = reconstruct(beads.frame, scope).data
    assert coarse.volume.data.shape == (11, 36, 40)
    assert coarse.volume.info.provenance["model"] == shipped_model("draft").name
    assert coarse.volume.data.sum() == pytest.approx(expected.sum(), rel=0.1)
    saved = session.preview.full_detail(
        coarse, session.preview.settings, Progress()
    ).to_saved_volume()
    assert saved.info.provenance["icd"][0]["flagged"] is False
    session.feed.play(False)
    for volume in (saved, result_when(session, lambda result: result.detail is None).volume):
        np.testing.assert_allclose(volume.data, expected, atol=1e-3 * expected.max())


def test_a_chosen_model_is_never_replaced_by_the_draft(session, show):
    show(PreviewSettings(volumes_per_second=1000), 10**9)
    assert result_when(session, bool).detail.draft
    session.preview.change(PreviewSettings(model=shipped_model(), volumes_per_second=1000))
    coarse = result_when(session, lambda result: result.detail and not result.detail.draft)
    assert coarse.volume.info.provenance["model"] == shipped_model().name


def test_an_old_operator_is_freed_without_the_garbage_collector(session, show):
    """The window freezes the collector's view of what exists while libraries load."""
    gc.disable()
    try:
        show(PreviewSettings(voxels=2))
        result_when(session, bool)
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
    assert result_when(session, lambda result: result.detail is None and session.feed.state.playing)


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
    assert result_when(session, bool) and session.feed.state.name == "counter"


def test_opening_can_be_cancelled(session, show):
    def endless(progress):
        while True:
            progress.report(0.5)
            time.sleep(0.001)

    show(REFOCUS)
    result_when(session, bool)
    session.feed.open(endless)
    wait_for(lambda: session.feed.state.opening).cancel()
    wait_for(lambda: not session.feed.state.opening)
    assert session.feed.state.name == "counter" and not session.messages
