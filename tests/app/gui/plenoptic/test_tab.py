"""The tab for light-field cameras, driven as a user drives it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PySide6.QtCore import QPointF, Qt
from PySide6.QtWidgets import QAbstractButton, QComboBox, QFileDialog, QSlider

import plenoscope
from plenoscope.gui.images import has_opengl, screenshot
from plenoscope.gui.plenoptic.tab import LytroTab
from tests.support import lytro_files as made

LEFT = Qt.MouseButton.LeftButton


@pytest.fixture
def tab(qtbot):
    tab = LytroTab()
    qtbot.addWidget(tab)
    tab.resize(1340, 660)
    tab.show()
    tab.controls.upsample.setCurrentIndex(tab.controls.upsample.findData(False))
    yield tab
    tab.shut_down()


@pytest.fixture
def settle(qtbot, tab):
    def is_idle():
        return not (tab.tasks.busy or tab.exports.busy or tab.viewer.renderer.busy)

    return lambda: qtbot.waitUntil(is_idle, timeout=60_000)


@pytest.fixture
def scene(tmp_path, tab, settle):
    tab.open_paths([made.write_views(tmp_path / "scene", made.rendered()[0])])
    settle()
    return tmp_path / "scene"


def place(pane, y, x):
    return pane.mapFromScene(pane.box.mapViewToScene(QPointF(x + 0.5, y + 0.5)))


def test_the_tab_opens_without_torch():
    code = """
import sys, plenoscope.gui.plenoptic, lfcore.plenoptic.io.file_names
assert not {"PySide6", "numpy"} & set(sys.modules)
from PySide6.QtWidgets import QApplication
from plenoscope.gui.plenoptic.tab import LytroTab
app = QApplication([])
LytroTab()
assert not {"torch", "vispy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_fits_a_small_screen_and_explains_its_controls(tab):
    assert tab.minimumSizeHint().width() < 900
    assert tab.controls.sizeHint().height() < 660
    for kind in (QAbstractButton, QComboBox, QSlider):
        assert all(widget.toolTip() for widget in tab.controls.findChildren(kind))


def test_click_drag_and_point(qtbot, tab, settle, scene):
    viewer, (views, truth) = tab.viewer, made.rendered()
    pane, disparity = viewer.picture, viewer.content.depth.disparity
    assert "only relative" in tab.controls.about.text()
    y, x = np.unravel_index(
        np.where(viewer.content.depth.confidence > 0.9, truth, 9)[9:-9, 9:-9].argmin(), (46, 62)
    )
    y, x = y + 9, x + 9
    qtbot.mouseClick(pane.viewport(), LEFT, pos=place(pane, y, x))
    assert viewer.lens.focus == pytest.approx(truth[y, x], abs=0.1)
    assert np.array_equal(pane.epipolar_images[0].image, views[2, :, y])

    viewer.map.scene().sigMouseMoved.emit(viewer.map.box.mapViewToScene(QPointF(40.5, 30.5)))
    assert (
        f"x 40, y 30    disparity {disparity[30, 40]:.3f} px    confidence" in viewer.readout.text()
    )
    assert viewer.map.bar.levels() == pytest.approx(viewer.content.depth.levels())

    tab.controls.aperture.setValue(0)
    tab.controls.recentre.emit()
    settle()
    assert np.array_equal(pane.image.image, views[2, 2])
    qtbot.mousePress(pane.viewport(), LEFT, pos=place(pane, 30, 10))
    for column in (20, 45, 75):
        qtbot.wait(20)
        qtbot.mouseMove(pane.viewport(), place(pane, 30, column))
    qtbot.mouseRelease(pane.viewport(), LEFT, pos=place(pane, 30, 75))
    settle()
    assert viewer.lens.viewpoint == (0, -2)
    assert not np.array_equal(pane.image.image, views[2, 2])


def test_new_views_are_marked_and_their_depth_is_beside_the_other(qtbot, tab, settle, tmp_path):
    views, viewer, choice = made.rendered()[0][::2, ::2], tab.viewer, tab.controls.upsample
    choice.setCurrentIndex(0)
    tab.controls.method.setCurrentIndex(1)
    tab.open_paths([made.write_views(tmp_path, views)])
    settle()
    depth = viewer.content.depth
    assert np.array_equal(depth.disparity, plenoscope.depth(views, "spo").disparity)
    without, with_them = (pane.image.image for pane in viewer.comparison.maps)
    assert np.array_equal(without, plenoscope.depth(views, "spo", upsample=False).disparity)
    assert np.array_equal(with_them, depth.disparity) and depth.changed > 0

    viewer.depth_tabs.setCurrentWidget(viewer.grid)
    assert "16 views in orange frames are new" in viewer.grid.caption.text()
    qtbot.waitUntil(lambda: (screenshot(viewer.grid.view) == (255, 150, 30)).all(-1).any())
    qtbot.mouseClick(viewer.grid.view.viewport(), LEFT, pos=place(viewer.grid.view, 30, 130))
    assert viewer.readout.text() == "The view in row 0, column 1: new"
    assert np.array_equal(viewer.picture.image.image, viewer.content.upsampled.views[0, 1])

    viewer.depth_tabs.setCurrentWidget(viewer.comparison)
    choice.setCurrentIndex(choice.findData(False))
    assert np.array_equal(viewer.map.image.image, without)
    assert viewer.picture.isVisible() and not viewer.comparison.isEnabled()
    choice.setCurrentIndex(choice.findData(True))
    tab.tasks.cancel_button.click()
    assert tab.controls.estimate.isVisible()


def test_reversing_the_order_swaps_near_and_far(tab, settle, scene):
    before = tab.viewer.content.depth.disparity
    tab.controls.order.setCurrentIndex(tab.controls.order.findData("reverse"))
    settle()
    assert np.median(np.abs(tab.viewer.content.depth.disparity + before)) < 0.05


def test_the_point_cloud_is_drawn(qtbot, tab, scene):
    if not has_opengl():
        pytest.skip("needs OpenGL")
    tab.viewer.depth_tabs.setCurrentIndex(1)
    qtbot.waitUntil(lambda: 0.1 < (screenshot(tab.viewer.cloud).max(-1) > 20).mean() < 0.9)
    assert tab.viewer.cloud.layout().count() == 1


def test_every_export(tab, settle, scene, tmp_path, monkeypatch):
    tab.controls.upsample.setCurrentIndex(0)
    settle()
    out = tmp_path / "out"
    out.mkdir()
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *a: (str(out / Path(a[2]).name), ""))
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *a: str(out))
    for action in tab.controls.export.menu().actions():
        action.trigger()
        settle()
    maps = {f"scene_{m}.{s}" for m in ("disparity", "confidence") for s in ("pfm", "tif", "png")}
    others = {"scene_cloud.ply", "scene_picture.png", "scene_views", "scene_upsampled"}
    assert {path.name for path in out.iterdir()} == maps | others
    with Image.open(out / "scene_disparity.pfm") as image:
        assert np.array_equal(image, tab.viewer.content.depth.disparity)


def test_a_cancelled_estimate_can_be_started_again(qtbot, tab, settle, tmp_path):
    tab.tasks.ended.connect(tab.tasks.cancel, Qt.ConnectionType.SingleShotConnection)
    tab.open_paths([made.write_views(tmp_path, made.rendered()[0])])
    settle()
    assert tab.viewer.content.depth is None
    assert tab.controls.estimate.isVisible()
    tab.controls.estimate.click()
    settle()
    assert tab.viewer.map.image.image.shape == (64, 80)


def test_after_a_cancel_the_controls_name_what_is_shown(tab, settle, tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", made.rendered()[0])
    tab.open_paths([tmp_path])
    settle()
    shown = tab.viewer.content
    for choice in (tab.controls.method, tab.controls.order, tab.controls.captures):
        choice.setCurrentIndex(1)
        tab.tasks.cancel_button.click()
        assert choice.currentIndex() == 0
    assert tab.viewer.content is shown


def test_a_choice_made_while_opening_is_for_the_new_capture(tab, settle, scene, tmp_path):
    views = made.rendered()[0][1:4, 1:4]
    np.save(tmp_path / "next.npy", views)
    tab.open_paths([tmp_path / "next.npy"])
    tab.controls.method.setCurrentIndex(1)
    tab.controls.order.setCurrentIndex(tab.controls.order.findData("reverse"))
    settle()
    assert np.array_equal(tab.viewer.content.field.views, views[::-1, ::-1])
    assert len(np.unique(tab.viewer.content.depth.disparity)) <= 64  # SPO's labels


def test_a_bad_file_leaves_what_is_shown(tab, settle, scene, tmp_path):
    shown = tab.viewer.content
    (tmp_path / "<b>.lfp").write_bytes(b"\x89LFP\r\n\x1a\n")
    tab.open_paths([tmp_path / "<b>.lfp"])
    settle()
    assert "<b>.lfp: is cut short" in tab.banner.text()
    assert tab.viewer.content is shown


@made.needs_data
def test_processed_files_show_what_they_hold(qtbot, tab, settle):
    tab.open_paths([made.DATA / "lytro" / "containers"])
    settle()
    pane, stack = tab.viewer.picture, tab.viewer.content.processed
    assert "without sensor data" in tab.controls.about.text()
    tab.controls.focus.setValue(0)
    settle()
    assert np.array_equal(pane.image.image, stack.pictures[0])
    assert tab.viewer.map.image.image.shape == (60, 88)
    tab.controls.captures.setCurrentIndex(2)
    settle()
    assert pane.image.image is None
    assert tab.controls.layer.count() == 2
