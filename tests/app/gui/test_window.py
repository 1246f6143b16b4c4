"""The window as a whole: starting, files, saving, errors, and what it remembers."""

import json
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
import tifffile
from PIL import Image
from PySide6.QtGui import QOpenGLContext
from PySide6.QtWidgets import QAbstractButton, QAbstractSpinBox, QComboBox, QLabel, QSlider

from lfcore.common.choices import METHODS
from lfcore.io.places import data_folder
from plenoscope import Reconstructor, reconstruct, reconstruct_to_file
from tests.support.paths import ROOT, STORED
from tests.support.windows import glowing, needs_display, pixels

pytestmark = needs_display


def test_it_starts_on_a_moving_simulation(user):
    tab = user.open(method="TCD")
    user.wait(lambda: "Latency" in tab.status.text.text())
    assert all(word in tab.status.text.text() for word in ("Camera", "Volumes", "skipped"))
    assert user.view_model.preview.result.volume.info.provenance["method"] == "tcd"
    frame, volume = pixels(tab.frame.view), glowing(tab.viewers.volume)
    assert (frame > 60).mean() > 0.01 and volume.sum() > 500
    user.wait(lambda: (glowing(tab.viewers.volume) ^ volume).sum() > 500)
    assert (pixels(tab.frame.view) != frame).any()


def test_the_preview_and_the_batch_tab_offer_every_method_under_one_label(user):
    preview, batch = (
        {box.itemData(index): box.itemText(index) for index in range(box.count())}
        for box in (user.open().preview.method, user.window.batch.form.method)
    )
    assert tuple(batch) == METHODS and preview == batch | {None: "Off"}


def test_the_command_opens_before_torch_logs_a_stray_error_and_exits_cleanly():
    script = """
import sys
from PySide6.QtCore import QTimer
from plenoscope.cli import main
from plenoscope.gui.window import Window

show = Window.show
def show_briefly(self):
    show(self)
    assert "torch" not in sys.modules
    QTimer.singleShot(0, lambda: 1 / 0)
    self.view_model.problem.connect(lambda _: (print(self.message.text()), self.close()))
Window.show = show_briefly
sys.exit(main([]))
"""
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "ZeroDivisionError: division by zero\n")
    assert "Traceback" in (data_folder() / "plenoscope.log").read_text()


def test_open_a_frame_and_its_scope_and_save_each_thing(user, tmp_path, frame_and_scope):
    frame, scope = frame_and_scope
    tab = user.open(frame, method="Richardson-Lucy")
    user.wait(lambda: "needs a calibration" in tab.viewers.hint.text())
    assert any(frame.name == label.text() for label in tab.findChildren(QLabel))
    user.answers.append(scope)
    tab.commands.choose_scope.trigger()
    user.wait(lambda: user.view_model.preview.result)
    user.save(tab.commands.save_volume, tmp_path / "saved")
    expected = reconstruct(frame, scope, method="rld").data
    saved = tifffile.imread(tmp_path / "saved.ome.tif")
    np.testing.assert_allclose(saved, expected, atol=1e-3 * expected.max())

    user.wait_for_full_detail()
    user.save(tab.commands.save_picture, tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as picture:
        assert (np.asarray(picture)[..., 0] > 150).sum() > 100
    user.save(tab.commands.save_frame, tmp_path / "frame.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "frame.tif"), tifffile.imread(frame))
    before = frame.read_bytes()
    user.drop(tmp_path)
    user.wait(lambda: user.view_model.feed.name == tmp_path.name and user.view_model.preview.result)
    user.save(tab.commands.save_volume, frame)
    assert "is also an input" in user.window.message.text() and frame.read_bytes() == before


def movie(path):
    with av.open(path) as file:
        return [frame.to_ndarray(format="rgb24").astype(int) for frame in file.decode()]


def test_movies(user, tmp_path, monkeypatch):
    monkeypatch.setattr("plenoscope.gui.microscope.movie_maker._TURN_PICTURES", 4)
    tab = user.open()
    user.wait(lambda: user.view_model.preview.result)
    user.answers.append(tmp_path / "series.mp4")
    tab.commands.film.trigger()
    count = user.view_model.preview.volumes
    user.wait(lambda: user.view_model.preview.volumes > count + 8)
    tab.commands.film.trigger()
    user.wait(lambda: not tab.movie_maker.tasks.busy)
    tab.commands.play.trigger()
    user.wait_for_full_detail()
    user.save(tab.commands.save_tour, tmp_path / "turn.mp4")
    tab.viewers.tabs.setCurrentIndex(1)
    user.save(tab.commands.save_tour, tmp_path / "sweep.mp4")
    series, turn, sweep = (movie(tmp_path / f"{name}.mp4") for name in ("series", "turn", "sweep"))
    assert len(series) > 1 and len(turn) == 4 and len(sweep) == 25
    for pictures in (series, turn, sweep):
        assert (np.abs(pictures[0] - pictures[-1]) > 30).sum() > 100


def test_a_stack_plays_and_scrubs_and_its_result_opens(user, tmp_path, scope, beads):
    frames = np.stack([beads.frame * gain for gain in (1, 2, 3, 4, 5)])
    tifffile.imwrite(tmp_path / "stack.tif", frames)
    scope.save(tmp_path / "a.scope")
    tab = user.open(tmp_path / "stack.tif", tmp_path / "a.scope")
    user.wait(lambda: user.view_model.feed.capture and user.view_model.feed.capture.number == 1)
    tab.files.position.setValue(4)
    tab.files.position.setValue(3)
    user.wait(lambda: not user.view_model.feed.playing and user.view_model.preview.result)
    user.wait(lambda: user.view_model.preview.result.capture.number == 3)
    np.testing.assert_array_equal(tab.frame.view.image.image, frames[3])

    reconstruct_to_file(frames, scope, tmp_path / "out.ome.tif", method="refocus")
    user.drop(tmp_path / "out.ome.tif")
    user.wait(
        lambda: (
            user.view_model.preview.result and user.view_model.preview.result.capture.pixels is None
        )
    )
    assert user.view_model.feed.status.frames == 5 and glowing(tab.viewers.volume).sum() > 100


def test_errors_show_and_the_window_goes_on(user, frame_and_scope, monkeypatch, tmp_path):
    (tmp_path / "bad.tif").write_text("no image")
    tab = user.open(tmp_path / "bad.tif")
    user.wait(user.window.message.isVisible)
    assert "bad.tif: is not a" in user.window.message.text()
    with monkeypatch.context() as patch:
        patch.setattr(Reconstructor, "process", lambda *_, **__: 1 / 0)
        user.drop(*frame_and_scope)
        user.wait(lambda: "ZeroDivisionError" in tab.viewers.hint.text())
    user.choose(tab.preview.method, "Richardson-Lucy")
    user.wait_for_full_detail()
    assert glowing(tab.viewers.volume).sum() > 100 and not user.window.message.isVisible()


def test_without_opengl_it_shows_projections_and_says_why(user, monkeypatch, frame_and_scope):
    monkeypatch.setattr(QOpenGLContext, "create", lambda _: False)
    tab = user.open(*frame_and_scope)
    user.wait_for_full_detail()
    assert glowing(tab.viewers.projections).sum() > 300 and (pixels(tab.frame.view) > 60).any()
    assert any("needs OpenGL" in w.text() and w.isVisible() for w in tab.findChildren(QLabel))


def test_it_remembers_its_layout_theme_and_recent_files(user, frame_and_scope):
    tab = user.open(*frame_and_scope)
    user.wait(lambda: user.view_model.preview.result)
    dark = pixels(tab.display).mean()
    tab.docks["Traces"].close()
    (light,) = [a for a in user.window.findChildren(type(tab.commands.open)) if a.text() == "Light"]
    light.trigger()
    user.window.close()

    tab = user.open()
    assert not tab.traces.isVisible() and dark < 90 < 180 < pixels(tab.display).mean()
    tab.reset_layout()
    assert tab.traces.isVisible()
    tab.sources.open_paths(tab.sources.recent[0])
    user.wait(lambda: user.view_model.feed.scope and user.view_model.feed.scope.name == "a.scope")


def test_stored_damaged_and_newer_settings(user, frame_and_scope):
    path = data_folder() / "window.json"
    shutil.copy(STORED / "version-1-window.json", path)
    assert not user.open(*frame_and_scope).traces.isVisible()
    user.window.close()
    for content in ("{", "[1]", '{"version": 1, "recent": [3, {"paths": [4]}], "docks": "x"}'):
        path.write_text(content)
        assert user.open(*frame_and_scope).traces.isVisible()
        user.wait(lambda: user.view_model.feed.capture)
        user.window.close()
    path.write_text(newer := json.dumps({"version": 2}))
    user.open(*frame_and_scope)
    assert "newer Plenoscope" in user.window.message.text()
    user.window.close()
    assert path.read_text() == newer


def test_it_fits_a_small_screen_and_explains_every_control(user, frame_and_scope):
    tab = user.open(*frame_and_scope)
    user.wait_for_full_detail()
    for index in range(user.window.tabs.count()):
        user.window.tabs.setCurrentIndex(index)
        user.bot.wait(50)
    assert (user.window.width(), user.window.height()) == (1366, 700)
    panes = [dock.widget() for dock in tab.docks.values()]
    for kind in (QAbstractButton, QAbstractSpinBox, QComboBox, QSlider):
        controls = [control for pane in panes for control in pane.findChildren(kind)]
        assert controls and all(control.toolTip() for control in controls)


@pytest.mark.parametrize("factor", [2])
def test_a_high_dpi_screen_gets_pictures_at_its_own_resolution(factor, monkeypatch):
    script = """
from PySide6.QtWidgets import QApplication
application = QApplication([])
from tests.support.drawn_volumes import ball, bar_and_ball
print(*bar_and_ball(ball()))
"""
    monkeypatch.setenv("QT_SCALE_FACTOR", str(factor))
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    width, bar_um, ball_um = map(float, run.stdout.split())
    assert width == factor * 400 and ball_um == pytest.approx(bar_um, rel=0.08)
