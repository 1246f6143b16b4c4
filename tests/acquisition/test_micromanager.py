"""Cameras, against Micro-Manager's own DemoCamera, and scopes that follow their region."""

import json
import logging
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from lfcore.acquisition.micromanager import MicroManagerSource
from lfcore.acquisition.sources import BufferOverflow
from lfcore.calibration.derived_scopes import locate_on_sensor, with_region
from lfcore.calibration.scope import recorded_scope
from lfcore.calibration.sensor import SensorRegion
from lfcore.live.reconstructors import PreviewSettings
from plenoscope import InputError, Scope, calibrate, reconstruct
from tests.support import microscopes as real
from tests.support.cameras import demo_configuration
from tests.support.waiting import wait_for

WHOLE = SensorRegion(0, 0, 512, 512)


@pytest.fixture
def camera(tmp_path):
    source = MicroManagerSource(demo_configuration(tmp_path), buffer_mb=8)
    yield source
    source.close()


@pytest.fixture
def live(session, tmp_path):
    """A session on the camera, which waits to be started."""
    configuration = demo_configuration(tmp_path, 256, 4)
    session.preview.change(PreviewSettings(method=None))
    session.feed.open(lambda _: MicroManagerSource(configuration, 2), camera=configuration)
    wait_for(lambda: session.feed.state.connected)
    return session


def test_exposure_region_and_binning(camera):
    dim = camera.snap().pixels
    camera.set_exposure(20)
    assert camera.snap().pixels.max() / dim.max() == pytest.approx(2, rel=0.05)
    camera.start()
    camera.set_region(101, 50, 300, 200)
    assert wait_for(camera.poll).pixels.shape == (200, 300)
    camera.set_binning(2)
    capture = wait_for(camera.poll)
    assert capture.region == camera.status.region == SensorRegion(102, 50, 298, 200, 2)
    assert capture.pixels.shape == (100, 149)
    camera.set_binning(8)
    camera.set_binning(1)
    assert camera.region == SensorRegion(101, 50, 300, 200)
    with pytest.raises(InputError, match="beyond the sensor"):
        camera.set_region(400, 0, 200, 200)
    with pytest.raises(InputError, match="cannot bin by 3"):
        camera.set_binning(3)
    assert wait_for(camera.poll).number > capture.number
    assert logging.getLogger().level != logging.DEBUG


def test_the_scope_follows_the_region_and_says_when_it_cannot(camera, scope):
    camera.set_region(90, 90, 300, 300)
    camera.use_scope(scope)
    camera.set_region(100, 95, 200, 200)
    np.testing.assert_allclose(camera.snap().scope.grid.to_pixels(2, 1), (4 + 18 - 10, 4 + 9 - 5))
    fitted = camera.scope
    camera.set_exposure(5)
    assert camera.scope is fitted
    camera.set_region(0, 0, 512, 512)
    assert camera.snap().scope is None and "reaches beyond" in camera.status.scope_problem


def test_an_overflow_is_told_after_the_frames_that_were_kept(camera):
    camera.set_exposure(1)
    camera.start()
    wait_for(camera.core.isBufferOverflowed)
    numbers = []
    with pytest.raises(BufferOverflow):
        while True:
            numbers.append(camera.poll().number)
    assert numbers == list(range(16))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Device,Camera,NoSuchMaker,Cam\n", "cannot be loaded.*NoSuchMaker"),
        ("Device,Stage,DemoCamera,DStage\nProperty,Core,Initialize,1\n", "no default camera"),
        (None, "no such Micro-Manager configuration"),
    ],
)
def test_a_bad_configuration_is_explained(tmp_path, text, words):
    if text:
        (tmp_path / "a.cfg").write_text(text)
    with pytest.raises(InputError, match=f"a.cfg: .*{words}"):
        MicroManagerSource(tmp_path / "a.cfg")


def test_closing_applies_the_shutdown_preset(tmp_path):
    with (path := demo_configuration(tmp_path)).open("a") as file:
        file.write("ConfigGroup,System,Shutdown,Camera,Gain,3\n")
    camera = MicroManagerSource(path, 8)
    camera.core.setPrimaryLogFile(str(log := tmp_path / "core.log"))
    camera.core.enableDebugLog(True)
    camera.close()
    camera.core.setPrimaryLogFile("")
    assert "Shutdown" in log.read_text()


def test_a_program_ends_cleanly_just_after_closing_its_camera(tmp_path):
    script = (
        "import sys, pathlib; from lfcore.acquisition.micromanager import MicroManagerSource; "
        "MicroManagerSource(pathlib.Path(sys.argv[1]), 8).close()"
    )
    assert not subprocess.call([sys.executable, "-c", script, demo_configuration(tmp_path)])


def test_an_unusual_bit_depth_gives_the_saturation_level(camera):
    camera.core.setProperty("Camera", "BitDepth", 11)
    camera.set_exposure(10)
    assert camera.snap().saturation_level == 2047


def test_a_paused_camera_is_paused_again_after_a_recording(live, tmp_path):
    live.feed.record(tmp_path, "a", 5)
    wait_for(lambda: live.feed.recorder)
    assert len(recorded_times(live)) == 5
    wait_for(lambda: not live.feed.state.playing)


def test_a_new_scope_reaches_a_paused_frame_and_a_crop_keeps_its_place(live, scope):
    live.preview.change(PreviewSettings(method="refocus", voxels=2))
    live.feed.snap()
    snapped = wait_for(lambda: live.feed.state.capture)
    live.feed.use_scope(scope, lambda: None)
    shown = wait_for(lambda: live.preview.state.result)
    assert shown.capture.pixels is snapped.pixels and shown.corner_um == (0, 0)
    live.feed.control(lambda camera: camera.set_region(90, 45, 100, 100))
    wait_for(lambda: live.preview.state.result is not shown)
    assert live.preview.state.result.corner_um == pytest.approx((5 * 2.7, 10 * 2.7))


def test_a_colour_camera_is_refused(tmp_path):
    with pytest.raises(InputError, match="colour"):
        MicroManagerSource(demo_configuration(tmp_path, PixelType="32bitRGB"))


def recorded_times(live):
    status = wait_for(lambda: live.feed.recorder.status.finished and live.feed.recorder.status)
    with tifffile.TiffFile(status.path) as tiff:
        assert all(page.asarray().any() for page in tiff.pages)
        return [json.loads(page.description)["time_s"] for page in tiff.pages]


def test_a_recording_has_no_gap_while_the_preview_runs(live, tmp_path, scope):
    live.preview.change(PreviewSettings(method="rld"))
    live.feed.control(lambda c: (c.use_scope(scope), c.set_region(9, 18, 200, 180)))
    live.feed.control(lambda c: c.core.setCircularBufferMemoryFootprint(64))
    live.feed.record(tmp_path, "a")
    wait_for(lambda: live.preview.state.volumes > 3 and live.feed.recorder.status.frames > 100)
    live.feed.control(lambda c: c.set_exposure(1))
    live.feed.stop_recording()
    times = recorded_times(live)
    assert len(times) == live.feed.recorder.status.frames and not live.feed.recorder.status.problem
    assert times[0] == 0 and np.diff(times).min() > 0
    assert list(live.messages) == ["stop the recording first"]
    assert recorded_scope(live.feed.recorder.status.path).region == SensorRegion(9, 18, 200, 180)


@pytest.mark.parametrize(
    ("fault", "words", "goes_on"),
    [
        (lambda core: wait_for(core.isBufferOverflowed), "faster than they could be taken", True),
        (lambda core: core.stopSequenceAcquisition(), "stopped giving frames", False),
    ],
)
def test_a_camera_that_overflows_or_fails_ends_the_recording(live, tmp_path, fault, words, goes_on):
    cores = []
    live.feed.control(lambda camera: cores.append(camera.core))
    live.feed.play(True)
    live.feed.record(tmp_path, "a")
    wait_for(lambda: live.feed.recorder and live.feed.recorder.status.frames > 5)
    live.feed._commands.put(lambda: fault(cores[0]))
    assert len(recorded_times(live)) == live.feed.recorder.status.frames > 5
    assert words in live.feed.recorder.status.summary
    if not goes_on:
        wait_for(lambda: not live.feed.state.playing)
        live.feed.play(True)
    now = time.monotonic()
    wait_for(lambda: live.feed.state.capture.arrived > now)


def test_the_mean_of_frames_and_its_refusal_of_saturated_ones(live):
    live.feed.control(lambda c: c.core.setProperty("Camera", "Mode", "Noise"))
    single = wait_for(lambda: live.feed.state.capture).pixels
    mean = live.feed.average(16).result(60)
    assert mean.pixels.std() == pytest.approx(single.std() / 4, rel=0.1)
    wait_for(lambda: not live.feed.state.playing)
    live.feed.control(lambda c: c.core.setProperty("Camera", "Photon Flux", 5000))
    live.feed.control(lambda c: c.set_exposure(100))
    with pytest.raises(InputError, match="saturated"):
        live.feed.average(16).result(60)


def read_out(frame, region):
    part = frame[region.y : region.y + region.height, region.x : region.x + region.width]
    rows, columns = region.frame_shape
    return part.reshape(rows, region.binning, columns, -1).mean((1, 3)).astype(np.float32)


@pytest.mark.parametrize(
    "region", [SensorRegion(61, 40, 300, 341), SensorRegion(30, 62, 360, 320, 2)]
)
def test_a_real_calibration_follows_as_a_new_one_would(data, region):
    files = real.VESICLE_FRAME, real.VESICLE_WHITE, real.VESICLE_DARK
    frame, white, dark = (tifffile.imread(data / name) for name in files)
    optics = replace(real.VESICLE, z_min_um=-4, z_max_um=4, z_step_um=2)
    whole = SensorRegion(0, 0, *frame.shape[::-1])
    followed = with_region(calibrate(optics, white=white, dark=dark), whole, region)
    fresh = calibrate(followed.optics, white=read_out(white, region), dark=read_out(dark, region))
    centres = fresh.grid.to_pixels(*np.mgrid[-8:9, -8:9])
    places = followed.grid.to_lenslets(centres[..., 0], centres[..., 1])
    assert np.abs(places - places.round()).max() * followed.grid.pitch_px < 0.1
    one, other = (
        reconstruct(read_out(frame, region), s, method="rld").data for s in (followed, fresh)
    )
    assert np.corrcoef(one.ravel(), other.ravel())[0, 1] > 0.97


def test_a_binned_calibration_follows_a_region_that_begins_inside_a_bin(data):
    """An Andor's binned regions do."""
    files = real.VESICLE_FRAME, real.VESICLE_WHITE, real.VESICLE_DARK
    frame, white, dark = (tifffile.imread(data / name) for name in files)
    whole, region = SensorRegion(0, 0, 420, 420, 2), SensorRegion(31, 61, 360, 320, 2)
    optics = replace(real.VESICLE, z_min_um=-4, z_max_um=4, z_step_um=2)
    optics = replace(optics, pixel_size_um=2 * optics.pixel_size_um)
    scope = calibrate(optics, white=read_out(white, whole), dark=read_out(dark, whole))
    followed = with_region(scope, whole, region)
    exact = replace(followed, white=read_out(white, region), dark=read_out(dark, region))
    one, other = (
        reconstruct(read_out(frame, region), s, method="rld").data for s in (followed, exact)
    )
    assert np.linalg.norm(one - other) < 0.03 * np.linalg.norm(other)


def test_a_scope_from_files_is_placed_only_where_that_is_clear(tmp_path, scope):
    small = SensorRegion(100, 100, 200, 200)
    assert (
        locate_on_sensor(replace(scope, frame_shape=(512, 512)), small, (512, 512)).region == WHOLE
    )
    locate_on_sensor(replace(scope, frame_shape=(200, 200)), small, (512, 512)).save(
        tmp_path / "a.scope"
    )
    assert Scope.load(tmp_path / "a.scope").region == small
    with pytest.raises(InputError, match="does not say where"):
        locate_on_sensor(replace(scope, frame_shape=(200, 200)), WHOLE, (512, 512))
