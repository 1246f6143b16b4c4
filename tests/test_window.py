"""The real window, judged by the pixels that it draws."""

import os
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PySide6.QtGui import QImage, QOpenGLContext
from PySide6.QtWidgets import QFileDialog, QLabel
from scipy import ndimage

from lfcore.io.volumes import VolumeInfo
from plenoscope import Volume, reconstruct
from plenoscope.gui.volume_pane import VolumePane
from plenoscope.gui.window import Window

pytestmark = pytest.mark.skipif(
    sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("CI")),
    reason="no display; install xvfb and run the tests through the launcher",
)
PATIENCE_MS = 120_000


@pytest.fixture
def open_window(qtbot):
    windows = []

    def open_window():
        windows.append(window := Window())
        qtbot.addWidget(window)
        with qtbot.waitExposed(window):
            window.show()
        return window

    yield open_window
    assert all(window.session.close(60) for window in windows)


def pixels(widget):
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBX8888)
    rgbx = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), image.width(), 4)
    return rgbx[..., :3].astype(int)


def glowing(widget):
    """The colour map's warm pixels, as against the black, the box and the labels."""
    red, green, blue = np.moveaxis(pixels(widget), -1, 0)
    return (red > 100) & (red > np.minimum(green, blue) + 40)


def wait_for_volume(qtbot, window):
    qtbot.waitUntil(lambda: "reconstructed" in window.status.text(), timeout=PATIENCE_MS)


def test_it_starts_on_a_moving_simulation(qtbot, open_window):
    window = open_window()
    wait_for_volume(qtbot, window)
    assert window.session.state.volume.info.provenance["method"] == "tcd"
    frame, volume = pixels(window.frame_pane), glowing(window.volume_pane)
    assert (frame > 60).mean() > 0.01 and volume.sum() > 500
    qtbot.waitUntil(lambda: (glowing(window.volume_pane) ^ volume).sum() > 500, timeout=PATIENCE_MS)
    assert (pixels(window.frame_pane) != frame).any()


def test_the_command_opens_the_window_before_torch_and_exits_cleanly():
    script = """
import sys
from PySide6.QtCore import QTimer
from plenoscope.cli import main
from plenoscope.gui.window import Window

assert "torch" not in sys.modules
show = Window.show
def show_briefly(self):
    show(self)
    QTimer.singleShot(1500, self.close)
    print("shown", flush=True)
Window.show = show_briefly
sys.exit(main([]))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert (result.returncode, result.stdout) == (0, "shown\n"), result.stderr


def test_open_a_frame_change_the_method_and_save(
    qtbot, open_window, monkeypatch, tmp_path, scope, beads
):
    tifffile.imwrite(tmp_path / "<b>.tif" if os.name != "nt" else tmp_path / "b.tif", beads.frame)
    (frame,) = tmp_path.iterdir()
    scope.save(tmp_path / "a.scope")
    answers = iter([frame, tmp_path / "a.scope", tmp_path / "saved"])
    for dialog in ("getOpenFileName", "getSaveFileName"):
        monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(next(answers)), ""))
    window = open_window()
    window.open_action.trigger()
    window.method.setCurrentText("Richardson-Lucy")
    wait_for_volume(qtbot, window)
    assert glowing(window.volume_pane).sum() > 100
    assert any(frame.name in label.text() for label in window.findChildren(QLabel))
    window.save_action.trigger()
    expected = reconstruct(frame, scope, method="rld").data
    np.testing.assert_allclose(
        tifffile.imread(tmp_path / "saved.ome.tif"), expected, atol=1e-3 * expected.max()
    )


def test_a_bad_file_is_explained_and_the_window_goes_on(qtbot, open_window, tmp_path, scope):
    scope.save(tmp_path / "a.scope")
    window = open_window()
    window.open_file(tmp_path / "a.scope", tmp_path / "a.scope")
    qtbot.waitUntil(window.message.isVisible, timeout=PATIENCE_MS)
    assert "a.scope: is not a TIFF" in window.message.text()
    window.open_file(tmp_path / "a.scope", tmp_path / "a.scope")
    qtbot.waitUntil(window.message.isVisible, timeout=PATIENCE_MS)
    window.specimen.textActivated.emit("beads")
    wait_for_volume(qtbot, window)
    assert not window.message.isVisible()


def test_without_opengl_the_frame_still_shows(qtbot, open_window, monkeypatch):
    monkeypatch.setattr(QOpenGLContext, "create", lambda _: False)
    window = open_window()
    wait_for_volume(qtbot, window)
    assert (pixels(window.frame_pane) > 60).mean() > 0.01
    assert any("needs OpenGL" in label.text() for label in window.findChildren(QLabel))


def show(qtbot, data, voxel_size_um):
    pane = VolumePane()
    qtbot.addWidget(pane)
    pane.resize(600, 600)
    with qtbot.waitExposed(pane):
        pane.show()
    pane.show_volume(Volume(data.astype(np.float32), VolumeInfo(voxel_size_um, 0)))
    return glowing(pane)


def test_a_ball_is_drawn_round_though_its_voxels_are_not_cubes(qtbot):
    z, y, x = np.indices((21, 81, 81))
    ball = np.sqrt((4 * (z - 10)) ** 2 + (y - 40) ** 2 + (x - 40) ** 2)
    rows, columns = np.nonzero(show(qtbot, np.exp(-((ball / 25) ** 2)), (2, 0.5, 0.5)))
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), rel=0.05)


def test_the_volume_lies_as_the_frame_does(qtbot):
    # From largest to smallest: the frame's top left, its top right and its bottom left.
    data = np.zeros((5, 80, 80))
    data[2, 4:20, 4:20] = data[2, 6:18, 62:74] = data[2, 65:71, 9:15] = 1
    labels, count = ndimage.label(show(qtbot, ndimage.gaussian_filter(data, (0, 1, 1)), (1, 1, 1)))
    order = np.argsort(-np.bincount(labels.ravel())[1:])[:3] + 1
    corner, right, below = np.array(ndimage.center_of_mass(labels > 0, labels, order))
    assert count >= 3
    assert (right - corner)[1] > abs((right - corner)[0])
    assert (below - corner)[0] > abs((below - corner)[1])
