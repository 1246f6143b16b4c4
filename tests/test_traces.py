"""Regions and their ΔF/F."""

import csv

import numpy as np
import pytest

from lfcore.acquisition.sources import Capture
from lfcore.io.volumes import VolumeInfo
from lfcore.workflows.live import traces as module
from lfcore.workflows.live.settings import PreviewSettings
from lfcore.workflows.live.shown import Shown
from lfcore.workflows.live.traces import Region, Traces, write_csv
from plenoscope import Volume, simulate
from tests.cameras import wait_for
from tests.test_live import Counter

BOX = Region(1, "a", (-1, 2, 3), (2.5, 4.2, 7))


def even(per_um3, voxel=(2, 0.5, 0.5)):
    shape = [round(20 / size) for size in voxel]
    return Volume(np.full(shape, per_um3 * np.prod(voxel), np.float32), VolumeInfo(voxel, -8))


def add(traces, volume, frame, series):
    traces.add(Shown(volume, Capture(None, None, frame, None, None), None, series))


@pytest.mark.parametrize("voxel", [(2, 0.5, 0.5), (4, 1.25, 1.25)])
def test_the_light_of_a_box_does_not_depend_on_the_voxels(voxel):
    assert BOX.light(even(10, voxel)) == pytest.approx(10 * 3.5 * 2.2 * 4, rel=1e-5)
    assert Region(1, "a", (50, 0, 0), (60, 5, 5)).light(even(10, voxel)) == 0


def test_each_segment_has_its_own_baseline_and_a_frame_counts_once():
    traces = Traces()
    traces.set_regions([BOX])
    for frame, light in [(2, 9), (3, 10), *enumerate([10, 10, 15])]:
        add(traces, even(light), frame, "one exposure")
    for frame, light in enumerate([30, 30, 33], 4):
        add(traces, even(light), frame, "another")
    np.testing.assert_allclose(traces.read()[0].change, [0, 0, 0.5, 0, 0, 0, 0.1], atol=1e-5)
    assert traces.read(1)[0].change == pytest.approx([0.1], abs=1e-5)


def test_only_the_newest_samples_are_kept(monkeypatch):
    monkeypatch.setattr(module, "MOST_SAMPLES", 300)
    traces, volume = Traces(), even(1)
    traces.set_regions([BOX])
    for frame in range(2000):
        add(traces, volume, frame, None)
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
    session.feed.open(lambda _: Counter(frame(1), scope, 1))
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
