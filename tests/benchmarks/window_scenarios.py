"""What `window.py` has the window do. Each scenario is a generator that yields what to wait for:
seconds, or a condition. It runs inside the `plenoscope` command, and prints its figures."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QOpenGLContext

from lfcore.calibration.scope import LensletScope
from lfcore.live.detail import Detail
from tests.support.window_driver import run_scenario

STALL = "<=", 100
SOAK_MINUTES = 20


def report(name, value, target=None):
    print(json.dumps([name, float(value), target]), flush=True)


class Stalls:
    """The longest wait of a 2 ms timer, less the time that OpenGL took to draw the volume."""

    def __init__(self, window):
        self._last, self._drawing, self._worst = time.perf_counter(), 0.0, 0.0
        self._timer = QTimer(window, interval=2, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._timer.start()
        if view := window.microscope.viewers.volume:
            view.canvas.events.draw.connect(lambda _: self._draws(-1), position="first")
            view.canvas.events.draw.connect(lambda _: self._draws(+1), position="last")

    def _draws(self, sign):
        self._drawing += sign * time.perf_counter()

    def _tick(self):
        now = time.perf_counter()
        self._worst = max(self._worst, now - self._last - self._drawing)
        self._last, self._drawing = now, 0.0

    def report(self, during):
        report(f"longest stall, {during}, ms", 1000 * self._worst, STALL)
        self._worst = 0.0


def choose(choice, text):
    choice.setCurrentText(text)
    choice.activated.emit(choice.currentIndex())


def start(window, _):
    born = psutil.Process().create_time()
    yield window.windowHandle().isExposed
    report("window on screen, from process start, s", time.time() - born, ("<=", 2))
    report("torch loaded by then", "torch" in sys.modules, ("<=", 0))
    stalls = Stalls(window)
    yield lambda: window.view_model.preview.result
    report("first live volume, from process start, s", time.time() - born, ("<=", 8))
    yield 1
    stalls.report("while torch loads")


def start_without_opengl(window, _):
    yield window.windowHandle().isExposed
    stalls = Stalls(window)
    yield lambda: window.view_model.preview.volumes > 2
    stalls.report("while torch loads, without OpenGL")


def use(window, _):
    tab, view_model = window.microscope, window.view_model
    yield lambda: view_model.preview.volumes > 2
    stalls = Stalls(window)
    yield 12
    report(
        "simulation, tcd, automatic detail: volumes a second", view_model.preview.volumes_per_second
    )
    for method in ("Richardson-Lucy", "Refocus", "TCD"):
        choose(tab.preview.method, method)
        yield 2
    tab.commands.add_region.trigger()
    for view in (1, 2, 0):
        tab.viewers.tabs.setCurrentIndex(view)
        yield 2
    tab.commands.play.trigger()
    yield lambda: view_model.preview.result.detail is None
    stalls.report("switching methods and views")


def latency(window, _):
    tab, view_model = window.microscope, window.view_model
    yield lambda: view_model.preview.result
    tab.simulation.drift.setValue(0)
    choose(tab.preview.detail, "4 voxels/lenslet")
    yield lambda: view_model.preview.volumes > 4
    tab.simulation.rate.setValue(15 * view_model.preview.volumes_per_second)
    yield 3
    latencies, end = [], time.monotonic() + 45
    while time.monotonic() < end:
        yield partial(lambda last: view_model.preview.result is not last, view_model.preview.result)
        latencies.append(1000 * view_model.preview.result.latency_s)
    ratio = view_model.feed.frames_per_second / view_model.preview.volumes_per_second
    report("camera rate over volume rate", ratio, (">=", 10))
    first, _, last = map(np.median, np.array_split(latencies, 3))
    report("latency in the first 15 s, ms", first)
    report("latency in the last 15 s, over that", last / first, ("<=", 1.1))


def preview(window, folder):
    """A series from a file, with automatic detail, and no OpenGL to take the cores."""
    tab, view_model = window.microscope, window.view_model
    yield lambda: view_model.preview.result
    tab.preview.rate.setValue(rate := float((folder / "rate").read_text()))
    window.open_paths([folder / "a.tif", folder / "a.scope"])
    yield (
        lambda: (
            view_model.feed.scope
            and view_model.feed.scope.name.startswith("a")
            and view_model.feed.capture
        )
    )
    yield 1
    tab.files.rate.setValue(2 * rate)
    if not view_model.feed.playing:
        tab.commands.play.trigger()
    yield lambda: view_model.preview.volumes > 20 + 4 * rate
    before, began = view_model.preview.volumes, time.monotonic()
    yield 10
    detail = view_model.preview.result.detail or Detail()
    report("    at voxels per lenslet", detail.voxels)
    report("    planes", len(view_model.preview.result.volume.data))
    report("    pixels summed, along each side", detail.bins)
    report("rate", (view_model.preview.volumes - before) / (time.monotonic() - began))


def recording(window, folder):
    import tifffile

    from tests.support.cameras import demo_configuration
    from tests.support.microscopes import URCHIN

    tab, view_model = window.microscope, window.view_model
    LensletScope.rectified(URCHIN, 17).save(folder / "large.scope", overwrite=True)
    configuration = demo_configuration(folder, 2048, 50, FastImage=0)
    yield lambda: view_model.preview.result
    window.open_paths([configuration, folder / "large.scope"])
    yield lambda: view_model.feed.connected
    tab.commands.snap.trigger()
    yield lambda: view_model.feed.capture
    # From now on it repeats its frame, and costs as little as a real camera does.
    view_model.session.feed.control(
        lambda c: c.core.setProperty("Camera", "FastImage", 1), show=False
    )
    tab.commands.play.trigger()
    yield lambda: view_model.preview.volumes > 1
    tab.recording.folder.setText(str(folder))
    stalls, before, backlog = Stalls(window), view_model.preview.volumes, 0
    tab.commands.record.trigger()
    for second in range(30):
        tab.viewers.tabs.setCurrentIndex(second // 10)
        yield 1
        backlog = max(backlog, view_model.recording.backlog)
    volumes = view_model.preview.volumes - before
    tab.commands.record.trigger()
    yield lambda: view_model.recording.finished
    stalls.report("recording 2048×2048")
    status = view_model.recording
    with tifffile.TiffFile(status.path) as tiff:
        times = [json.loads(page.description)["time_s"] for page in tiff.pages]
    status.path.unlink()
    report("recorded 2048×2048 frames", len(times))
    report("  MB/s", status.nbytes / 1e6 / status.seconds)
    report("  lost, or stopped early", status.frames - len(times) + bool(status.problem), ("<=", 0))
    report("  longest step between time stamps, in exposures", np.diff(times).max() / 0.05)
    report("  fullest buffer, %", 100 * backlog)
    report("  tcd volumes previewed meanwhile", volumes, (">=", 1))


def soak(window, _):
    tab, view_model = window.microscope, window.view_model
    yield lambda: view_model.preview.volumes > 20
    tab.commands.add_region.trigger()
    megabytes, before = [], view_model.preview.volumes
    for step in range(SOAK_MINUTES * 12):
        tab.viewers.tabs.setCurrentIndex(step // 4 % 3)
        yield 5
        # Less the pages of files, which the system may take back at any time and so hide a leak.
        memory = psutil.Process().memory_info()
        megabytes.append((memory.rss - getattr(memory, "shared", 0)) / 1e6)
    quarters = [np.median(part) for part in np.array_split(megabytes, 4)]
    report(f"volumes in {SOAK_MINUTES} minutes live", view_model.preview.volumes - before)
    for index, median in enumerate(quarters):
        report(f"private memory, median of quarter {index + 1}, MB", median)
    report("  the last over the first", quarters[-1] / quarters[0], ("<=", 1.03))


if __name__ == "__main__":
    scenario, folder = globals()[sys.argv[1]], Path(sys.argv[2])
    if scenario in (start_without_opengl, preview):
        QOpenGLContext.create = lambda _: False
    sys.exit(run_scenario(lambda window: scenario(window, folder), poll_ms=10))
