"""Recordings: every frame, or else a message and every frame so far."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from datetime import datetime

import numpy as np
import pytest
import tifffile
from PIL import Image

from lfcore.acquisition import recorder as recorder_module
from lfcore.acquisition.recorder import Recorder
from lfcore.acquisition.sources import CapturedFrame
from lfcore.calibration.scope import recorded_scope
from lfcore.io.recordings import RecordingWriter
from plenoscope import InputError, reconstruct
from plenoscope.cli import main
from tests.support.paths import STORED
from tests.support.waiting import wait_for

RECORDING = STORED / "version-1-recording.tif"


def pixels(number, shape=(48, 64)):
    return np.random.default_rng(number).integers(0, 2**16, shape, np.uint16)


def capture(number, frame=None):
    return CapturedFrame(
        pixels(number) if frame is None else frame, None, number, 5 + number / 8, None
    )


def assert_whole(path, count, shape=(48, 64)):
    """By tifffile and by Pillow, which share no code."""
    with tifffile.TiffFile(path) as tiff, Image.open(path) as image:
        assert len(tiff.pages) == image.n_frames == count
        for number, page in enumerate(tiff.pages):
            image.seek(number)
            np.testing.assert_array_equal(page.asarray(), pixels(number, shape))
            np.testing.assert_array_equal(np.asarray(image), pixels(number, shape))
            assert json.loads(page.description)["time_s"] == number / 8


def test_every_frame_is_kept_with_its_time(tmp_path):
    recorder = Recorder(tmp_path / "new folder", " zébra 1 ", None, {}, most_frames=30)
    for number in range(40):
        recorder.add(capture(number))
    status = recorder.wait()
    assert (status.frames, status.problem, status.finished) == (30, "", True)
    assert status.path.name.startswith("zébra 1_20") and status.nbytes == status.path.stat().st_size
    assert_whole(status.path, 30)
    assert tifffile.imread(status.path).shape == (30, 48, 64)


def test_reconstruct_takes_it_with_no_further_argument(tmp_path, scope, beads):
    recorder = Recorder(tmp_path, "a", scope, {}, most_frames=2)
    for number in range(2):
        recorder.add(capture(number, beads.frame))
    path, output = recorder.wait().path, tmp_path / "out.ome.tif"
    assert main(["reconstruct", str(path), "-o", str(output)]) == 0
    expected = reconstruct(beads.frame, scope).data
    np.testing.assert_allclose(tifffile.imread(output)[1], expected, atol=0.02 * expected.max())


def test_no_recording_is_ever_overwritten(tmp_path, monkeypatch, scope, beads):
    now = datetime.now()
    monkeypatch.setattr(recorder_module, "datetime", type("Clock", (), {"now": lambda: now}))
    paths = []
    for count in (1, 2, 3):
        recorder = Recorder(tmp_path, "same", scope, {}, most_frames=count)
        for number in range(count):
            recorder.add(capture(number))
        paths.append(recorder.wait().path)
    with pytest.raises(InputError, match="recording"):
        beads.truth.save(paths[0], overwrite=True)
    for count, path in enumerate(paths, 1):
        assert_whole(path, count)


def test_a_gap_ends_it(tmp_path):
    recorder = Recorder(tmp_path, "a", None, {})
    for number in (0, 1, 2, 5, 6):
        recorder.add(capture(number))
    assert "lost 2 frames" in recorder.wait().summary
    assert_whole(recorder.status.path, 3)


def test_a_slow_disk_ends_it(tmp_path, monkeypatch):
    gate, write = threading.Event(), RecordingWriter.write
    monkeypatch.setattr(RecordingWriter, "write", lambda *given: gate.wait(60) and write(*given))
    monkeypatch.setattr(recorder_module, "QUEUE_BYTES", 10 * pixels(0).nbytes)
    recorder = Recorder(tmp_path, "a", None, {})
    for number in range(20):
        recorder.add(capture(number))
    gate.set()
    assert "too slow" in recorder.wait().problem
    assert_whole(recorder.status.path, 10)


def test_it_ends_before_the_disk_is_full(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)

    def small_disk(folder):
        used = sum(path.stat().st_size for path in tmp_path.iterdir())
        return usage._replace(free=recorder_module.RESERVE_BYTES + 50_000 - used)

    monkeypatch.setattr(shutil, "disk_usage", small_disk)
    recorder, taken = Recorder(tmp_path, "a", None, {}), 0
    while recorder.accepting:
        recorder.add(capture(taken))
        taken += 1
        wait_for(lambda: recorder.status.frames == taken or not recorder.accepting)  # noqa: B023
    assert recorder.wait().problem == "the disk is full" and recorder.status.frames >= 8
    assert_whole(recorder.status.path, recorder.status.frames)
    with pytest.raises(InputError, match="the disk is full"):
        Recorder(tmp_path, "b", None, {})


_RECORD = """
import sys, time
from pathlib import Path
import numpy as np
from lfcore.acquisition.recorder import Recorder
from lfcore.acquisition.sources import CapturedFrame

if limit := int(sys.argv[2]):
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
recorder = Recorder(Path(sys.argv[1]), "a", None, {})
frames = [np.random.default_rng(n).integers(0, 2**16, (512, 512), np.uint16) for n in range(100)]
for number, frame in enumerate(frames):
    recorder.add(CapturedFrame(frame, None, number, number / 8, None))
    print(recorder.status.frames, flush=True)
while not recorder.status.finished:
    print(recorder.status.frames, flush=True)
    time.sleep(0.001)
print(recorder.status.frames, recorder.status.problem)
"""


@pytest.mark.parametrize("after", [1, 7, 23, 50])
def test_every_acknowledged_frame_outlives_a_kill(tmp_path, after):
    command = [sys.executable, "-c", _RECORD, tmp_path, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        acknowledged = next(count for count in map(int, process.stdout) if count >= after)
        time.sleep(after % 3 / 3000)
        process.kill()
    (path,) = tmp_path.iterdir()
    with tifffile.TiffFile(path) as tiff:
        count = len(tiff.pages)
    assert count >= acknowledged
    assert_whole(path, count, (512, 512))


@pytest.mark.skipif(os.name == "nt", reason="it takes a limit on the size of files")
@pytest.mark.parametrize("spare", [100, 300_000])
def test_a_disk_that_refuses_a_write_keeps_the_frames_before(tmp_path, spare):
    recorder = Recorder(tmp_path / "trial", "a", None, {}, most_frames=5)
    for number in range(5):
        recorder.add(capture(number, pixels(number, (512, 512))))
    command = [sys.executable, "-c", _RECORD, tmp_path, str(recorder.wait().nbytes + spare)]
    last = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.splitlines()
    assert last[-1].startswith("5 the disk took no more")
    assert_whole(next(tmp_path.glob("*.tif")), 5, (512, 512))


@pytest.mark.parametrize(("name", "words"), [("../a", "cannot hold '/'"), ("a:b", "hold ':'")])
def test_a_name_that_is_no_file_name_is_refused(tmp_path, name, words):
    with pytest.raises(InputError, match=words):
        Recorder(tmp_path / "in", name, None, {})
    assert not list(tmp_path.iterdir())


def test_one_without_frames_leaves_no_file(tmp_path):
    (recorder := Recorder(tmp_path, "a", None, {})).stop()
    assert recorder.wait().summary == "No frame was saved." and not list(tmp_path.iterdir())


def test_the_stored_one_opens_and_a_newer_one_is_refused(tmp_path):
    volumes = reconstruct(RECORDING, recorded_scope(RECORDING), method="refocus").data
    assert volumes.shape == (2, 5, 20, 20) and volumes.max() > 0
    newer = tmp_path / "newer.tif"
    newer.write_bytes(RECORDING.read_bytes().replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(InputError, match="newer Plenoscope"):
        recorded_scope(newer)
