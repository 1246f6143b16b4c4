"""Makers' cameras, against stand-ins that behave as their adapters' sources say."""

import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from lfcore.acquisition.frame_tags import SequenceClock
from lfcore.acquisition.recorder import Recorder
from lfcore.acquisition.sources import BufferOverflow
from lfcore.calibration.sensor import SensorRegion
from tests.support.cameras import LONG_MAX, AndorSdk3, PretendCore, Pvcam


@pytest.fixture
def connect(monkeypatch, tmp_path):
    return lambda core: core.connect(monkeypatch, tmp_path)


def read_out(capture):
    """The region that the frame's own pixels say they come from."""
    (y, x), (height, width) = divmod(int(capture.pixels[0, 0]), 1000), capture.pixels.shape
    bins = int(capture.pixels[0, 1] - capture.pixels[0, 0])
    return SensorRegion(x, y, width * bins, height * bins, bins)


@pytest.mark.parametrize("binning", [1, 2, 3, 4])
@pytest.mark.parametrize("configured", [1, 2])
@pytest.mark.parametrize("kind", [PretendCore, AndorSdk3])
def test_a_binned_region_is_where_the_camera_reads_it(connect, kind, configured, binning):
    camera = connect(kind(binning=configured))
    assert camera.status.sensor_shape == (203, 203)
    camera.set_binning(binning)
    assert camera.region == read_out(camera.snap())
    assert camera.region.x == 0 and camera.region.frame_shape == (203 // binning,) * 2
    for corner in ((0, 0), (1, 2), (31, 60), (103, 103)):
        camera.set_region(*corner, 100, 100)
        assert camera.region == read_out(camera.snap())
        assert SensorRegion(*corner, 100, 100).holds(camera.region)
        assert camera.region.width > 100 - 2 * binning


@pytest.mark.parametrize("binning", [2, 3])
def test_the_lenslets_stay_in_place_in_an_andors_binned_region(connect, scope, binning):
    camera = connect(AndorSdk3())
    camera.use_scope(scope)
    camera.set_binning(binning)
    camera.set_region(20, 30, 150, 150)
    capture = camera.snap()
    region = read_out(capture)
    on_sensor = capture.scope.grid.to_pixels(7, 8) * binning + (binning - 1) / 2
    np.testing.assert_allclose(
        on_sensor + np.array([region.x, region.y]), scope.grid.to_pixels(7, 8)
    )


def test_a_scope_of_the_first_release_still_fits_an_andors_binned_region(connect, scope):
    """That release noted a region at 2 × 10 and 2 × 15, where the camera read it at 21 and 31."""
    camera = connect(AndorSdk3())
    camera.set_binning(2)
    camera.set_region(21, 31, 160, 160)
    camera.use_scope(replace(scope, frame_shape=(80, 80), region=SensorRegion(20, 30, 160, 160, 2)))
    np.testing.assert_array_equal(camera.scope.grid.coefficients, scope.grid.coefficients)


def test_an_andor_waits_for_its_external_start(connect):
    camera = connect(core := AndorSdk3())
    core.external_start = True
    camera.start()
    core.expose(0)
    assert camera.poll() is None and 10**8 < core.length < LONG_MAX
    core.triggered = True
    core.expose(0)
    assert camera.poll().number == 0


def test_a_sequence_that_has_run_its_length_can_be_started_again(connect, monkeypatch):
    monkeypatch.setattr("lfcore.acquisition.micromanager._SEQUENCE_FRAMES", 2)
    camera = connect(core := PretendCore())
    camera.start()
    for time_s in (0, 1):
        core.expose(time_s)
        camera.poll()
    with pytest.raises(BufferOverflow, match="at most 2 frames in a row"):
        camera.poll()


def test_a_frame_that_the_camera_lost_ends_the_recording(connect, tmp_path):
    camera = connect(core := Pvcam())
    recorder = Recorder(tmp_path, "a", None, {})
    camera.start()
    for index in range(8):
        core.expose(0.01 * index, late_s=0.004 * (index % 2), lost=index == 5)
    for capture in iter(camera.poll, None):
        recorder.add(replace(capture, pixels=capture.pixels.astype(np.uint16)))
    recorder.stop()
    status = recorder.wait(60)
    assert status.problem == "the camera lost 1 frame"
    with tifffile.TiffFile(status.path) as tiff:
        times = [json.loads(page.description)["time_s"] for page in tiff.pages]
    assert times == pytest.approx([0, 0.01, 0.02, 0.03, 0.04])


@pytest.mark.parametrize(
    ("kind", "settings", "own_clock"),
    [
        (Pvcam, {}, True),
        (Pvcam, {"has_clock": False}, False),
        (AndorSdk3, {}, True),
        (AndorSdk3, {"prefix": ""}, True),
        (PretendCore, {}, False),
    ],
)
def test_times_are_the_cameras_own_where_it_gives_them(connect, kind, settings, own_clock):
    camera = connect(core := kind())
    vars(core).update(settings)
    exposed, late = np.array([0, 0.125, 0.25, 0.625]), np.array([0, 0.25, 0.25, 0])
    captures = []
    for _ in range(2):
        camera.start()
        for time_s, late_s in zip(exposed, late, strict=True):
            core.expose(time_s, late_s=late_s)
        captures += iter(camera.poll, None)
        camera.stop()
    times = np.array([capture.time_s for capture in captures])
    assert [capture.number for capture in captures] == list(range(8))
    assert times[4] >= times[3]
    for part in (times[:4], times[4:]):
        assert part - part[0] == pytest.approx(exposed if own_clock else exposed + late, abs=1e-4)


def test_a_counter_and_a_clock_that_wrap_around_lose_nothing():
    def tags(index):
        return {
            "PVCAM-FrameNr": str((65534 + index) % 2**16),
            "PVCAM-TimeStampBOF": str((2**32 - 250 + 100 * index) % 2**32),
            "ElapsedTime-ms": str(10 * index),
        }

    clock = SequenceClock(tags(0))
    for index in range(1, 6):
        clock.add(tags(index))
        assert (clock.number, clock.time_s) == (index, pytest.approx(0.01 * index))


def test_an_andors_times_stay_even_when_its_six_digits_run_out():
    core, times = AndorSdk3(), []
    clock = SequenceClock(core.tags(0))
    for index in range(1, 4000):
        clock.add(core.tags(0.3333 * index))
        times.append(clock.time_s)
    assert np.diff(times) == pytest.approx(0.3333, abs=2e-4)
