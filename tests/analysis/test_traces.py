"""Regions and their ΔF/F."""

import csv
import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from lfcore.acquisition.sources import CapturedFrame
from lfcore.analysis import traces as module
from lfcore.analysis.regions import Region
from lfcore.analysis.traces import TraceStore, write_csv
from lfcore.common.errors import InputError
from lfcore.io.volumes.volume import VolumeInfo
from lfcore.live.reconstructors import PreviewResult, PreviewSettings
from plenoscope import Volume, simulate
from tests.support.live import CountingSource, read_exported
from tests.support.waiting import wait_for

BOX = Region(1, "a", (-1, 2, 3), (2.5, 4.2, 7))


def even(per_um3, voxel=(2, 0.5, 0.5)):
    shape = [round(20 / size) for size in voxel]
    return Volume(np.full(shape, per_um3 * np.prod(voxel), np.float32), VolumeInfo(voxel, -8))


def add(traces, volume, frame, series, verdict=None):
    capture = CapturedFrame(None, None, frame, None, None)
    traces.add(PreviewResult(volume, capture, verdict, series).to_time_point())


@pytest.fixture
def traces():
    (traces := TraceStore()).set_regions([BOX])
    return traces


@pytest.mark.parametrize("voxel", [(2, 0.5, 0.5), (4, 1.25, 1.25)])
def test_the_light_of_a_box_does_not_depend_on_the_voxels(voxel):
    assert BOX.light(even(10, voxel)) == pytest.approx(10 * 3.5 * 2.2 * 4, rel=1e-5)
    assert Region(1, "a", (50, 0, 0), (60, 5, 5)).light(even(10, voxel)) is None


def test_each_segment_has_its_own_baseline_and_a_frame_counts_once(traces):
    for frame, light in [(2, 9), (3, 10), *enumerate([10, 10, 15])]:
        add(traces, even(light), frame, "one exposure")
    for frame, light in enumerate([30, 30, 33], 4):
        add(traces, even(light), frame, "another")
    present, earlier = traces.read(earlier=None)
    assert (earlier.segment, earlier.frame.tolist()) == (1, [0, 1, 2, 3])
    assert (present.segment, present.frame.tolist()) == (2, [4, 5, 6])
    np.testing.assert_allclose([*earlier.dff, *present.dff], [0, 0, 0.5, 0, 0, 0, 0.1], atol=1e-5)
    assert traces.read(1)[0].dff == pytest.approx([0.1], abs=1e-5)


def test_a_moved_box_begins_a_trace_of_its_own_and_the_old_one_is_kept(traces, tmp_path):
    for frame in range(4):
        add(traces, even(10), frame, "looping")
    for depth_um in (1, 2, 6):  # It is dragged about on the same frame, and ends twice as deep.
        traces.set_regions([replace(BOX, high_um=(depth_um, 4.2, 7))])
    add(traces, even(10), 0, "looping")
    traces.export(tmp_path / "a.csv")
    table = read_exported(tmp_path / "a.csv")
    old = "light a (segment 1; box at z -1.0 to 2.5 y 2.0 to 4.2 x 3.0 to 7.0 µm)"
    assert [name for name in table if name.startswith("light")] == ["light a", old]
    assert table["light a"] == pytest.approx([616, None, None, 616], abs=0.01)
    assert table[old] == pytest.approx([308] * 4, rel=1e-5)


def test_frames_that_richardson_lucy_stands_in_for_are_kept_apart(traces):
    for frame, handling in enumerate(["rld", "keep", "keep", "rld"]):
        add(traces, even(10), frame, "one", SimpleNamespace(handling=handling))
    assert [trace.frame.tolist() for trace in traces.read(earlier=None)] == [[1, 2], [0, 3]]


def test_an_export_never_lacks_samples_and_never_repeats_a_name(traces, tmp_path):
    for empty in (traces, TraceStore()):
        with pytest.raises(InputError, match="no traces to export"):
            empty.export(tmp_path / "a.csv")
    assert not list(tmp_path.iterdir())
    add(traces, even(10), 7, "one")
    traces.set_regions([BOX, replace(BOX, key=2)])
    traces.export(tmp_path / "a.csv")
    table = read_exported(tmp_path / "a.csv")
    assert table["frame"] == [7] and table["light a"] == table["light a (2)"] != [None]


def test_a_box_outside_the_volume_has_no_samples(traces):
    add(traces, even(10), 0, "deep")
    add(traces, replace(even(10), info=VolumeInfo((2, 0.5, 0.5), 30)), 1, "other planes")
    assert [trace.frame.tolist() for trace in traces.read(earlier=None)] == [[], [0]]


def test_only_new_samples_count_as_unexported(traces, tmp_path):
    assert not traces.has_unexported()
    add(traces, even(10), 0, "one")
    with pytest.raises(InputError, match="cannot be written"):
        traces.export(tmp_path)
    assert traces.has_unexported()
    traces.export(tmp_path / "a.csv")
    add(traces, even(10), 0, "one")
    assert not traces.has_unexported()
    add(traces, even(10), 0, "another")
    assert traces.has_unexported()


def test_a_late_volume_of_the_last_source_is_not_traced(session, monkeypatch):
    traces, light, switched = session.preview.traces, Region.light, threading.Event()
    traces.set_regions([BOX])

    def switch_meanwhile(*arguments):
        if not switched.is_set():
            session.preview.clear()
            traces.clear()
            switched.set()
        return light(*arguments)

    monkeypatch.setattr(Region, "light", switch_meanwhile)
    session.preview.offer(CapturedFrame(None, None, 5, None, "old", volume=even(1)))
    assert switched.wait(60)
    session.preview.offer(CapturedFrame(None, None, 0, None, "new", volume=even(1)))
    wait_for(lambda: session.preview.state.result)
    assert [trace.frame.tolist() for trace in traces.read(earlier=None)] == [[0]]


def test_only_the_newest_samples_are_kept(monkeypatch):
    monkeypatch.setattr(module, "MAX_SAMPLES", 300)
    traces, volume = TraceStore(), even(1)
    traces.set_regions([BOX])
    for frame in range(2000):
        add(traces, volume, frame, None)
        assert traces.nearly_full == (frame >= 270)
    frames = traces.read()[0].frame
    assert 300 <= len(frames) <= 600 and frames.tolist() == list(range(2000))[-len(frames) :]


def test_a_flashing_cell_through_the_preview_to_csv(session, scope, tmp_path):
    def frame(gain):
        volume = np.zeros((11, 72, 72), np.float32)
        volume[8, 16:20, 16:20], volume[2, 50:54, 50:54] = 1000 * gain, 1000
        return simulate(scope, volume=volume, voxels_per_lenslet=4).frame

    name = '=1+1, "cellule é"'
    regions = [
        Region(1, name, (2, 6, 6), (10, 18, 18)),
        Region(2, "b", (-10, 29, 29), (-2, 41, 41)),
    ]
    session.preview.change(PreviewSettings(method="rld", voxels=2))
    session.preview.traces.set_regions(regions)
    session.feed.open(lambda _: CountingSource(frame(1), scope, 1))
    session.feed.play(False)
    for number, gain in enumerate([1, 1, 1.5, 1]):
        change = {"frame": frame(gain), "number": number}
        session.feed.control(lambda source, change=change: vars(source).update(change))
        wait_for(lambda n=number: n in session.preview.traces.read()[1].frame)
    write_csv(tmp_path / "a.csv", session.preview.traces.read())
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["frame"], row["time_s"]) for row in rows] == [(str(n), "") for n in range(4)]
    assert [float(r[f"dF/F {name}"]) for r in rows] == pytest.approx([0, 0, 0.5, 0], abs=0.03)
    assert [float(r["dF/F b"]) for r in rows] == pytest.approx([0] * 4, abs=0.03)


def test_the_empty_volume_of_a_lost_frame_is_not_saved():
    lost = PreviewResult(
        even(0), CapturedFrame(None, None, 3, None, None, volume=even(0)), None, None
    )
    with pytest.raises(InputError, match="was lost"):
        lost.to_saved_volume()
