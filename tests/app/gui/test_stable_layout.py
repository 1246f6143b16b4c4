"""Whatever the window has to say or show, no control moves or is covered."""

import threading

import numpy as np
import pytest
import tifffile
from PySide6.QtCore import QPoint, QRect
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QGraphicsView,
    QLineEdit,
    QSlider,
    QTabBar,
)

from plenoscope.gui.stable_layout import ElidedLabel
from plenoscope.gui.widgets import Banner
from tests.support.cameras import demo_configuration
from tests.support.windows import needs_display

pytestmark = needs_display

LONG = "A message that goes on for much longer than the window is wide. " * 6
PRESSED = QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QSlider, QTabBar
POINTED_AT = QGraphicsView, QAbstractItemView


class Places:
    """Remembers where each control of a window was first seen."""

    def __init__(self, window):
        self.window, self.first = window, {}
        self.check()
        assert len(self.first) > 15

    def check(self):
        for _ in range(5):  # A change of size goes up through the layouts one event at a time.
            QApplication.processEvents()
        banners = [one for one in self.window.findChildren(Banner) if one.isVisible()]
        for kind in (*PRESSED, *POINTED_AT):
            for control in self.window.findChildren(kind):
                if control.visibleRegion().isEmpty() or control.window() is not self.window:
                    continue
                if any(banner.isAncestorOf(control) for banner in banners):
                    continue
                place, name = self._of(control), control.toolTip() or control
                assert self.first.setdefault(control, place) == place, name
                if kind in PRESSED:
                    assert not any(place.intersects(self._of(one)) for one in banners), name

    def _of(self, widget):
        return QRect(widget.mapTo(self.window, QPoint()), widget.size())


@pytest.fixture
def ended():
    """Tasks wait for it."""
    yield (event := threading.Event())
    event.set()


def test_messages_and_tasks_in_every_tab(user, frame_and_scope, ended):
    tab, window = user.open(*frame_and_scope), user.window
    user.wait_for_full_detail()
    lytro, batch = window.lytro, window.batch
    for index, bars, banners in (
        (0, [tab.movie_maker.tasks, tab.saving.tasks, user.view_model.tasks], []),
        (1, [], [batch.banner]),
        (2, [lytro.tasks, lytro.exports], [lytro.banner]),
    ):
        window.tabs.setCurrentIndex(index)
        window.message.hide()
        window.notice.hide()
        places = Places(window)
        for tell in (
            user.view_model.problem.emit,
            user.view_model.notice.emit,
            *(b.show_text for b in banners),
        ):
            tell(LONG)
            places.check()
        for banner in (window.message, window.notice, *banners):
            assert (
                banner.visibleRegion().boundingRect().height() > 2 * banner.fontMetrics().height()
            )
        for bar in bars:
            bar.run(LONG, lambda _: ended.wait())
            places.check()
        for bar in reversed(bars):
            bar.cancel()
            places.check()
    window.tabs.setCurrentIndex(1)
    places = Places(window)
    batch.open_paths([frame_and_scope[0].with_name(f"{LONG[:200]}.tif")])
    places.check()
    window.tabs.setCurrentIndex(2)
    places = Places(window)
    lytro.controls.offer_captures(list(frame_and_scope))
    lytro.controls.estimate.show()
    for label in (lytro.controls.about, lytro.viewer.readout):
        label.setText(LONG)
    places.check()
    assert (window.width(), window.height()) == (1366, 700)


def test_the_lytro_tabs_stay_when_two_maps_take_the_whole_width(user, frame_and_scope):
    user.open(frame_and_scope[0])
    user.window.tabs.setCurrentIndex(2)
    viewer = user.window.lytro.viewer
    viewer._pages.setCurrentIndex(1)
    places, bar = Places(user.window), viewer.depth_tabs.tabBar()
    viewer.depth_tabs.setCurrentWidget(viewer.comparison)
    assert not viewer.picture.isVisible() and Places(user.window).first[bar] == places.first[bar]


def test_playing_files_with_a_flagged_frame_and_long_names(user, frame_and_scope, scope, beads):
    frame, _ = frame_and_scope
    tab = user.open(frame)
    tab.viewers.tabs.setCurrentIndex(tab.viewers.tabs.count() - 1)
    user.wait(lambda: "needs a calibration" in tab.viewers.hint.text())
    places = Places(user.window)
    long = frame.with_name("a name with many words " * 6)
    bright = np.minimum(beads.frame * 30.0, 4095).astype(np.uint16)
    tifffile.imwrite(f"{long}.tif", np.stack([bright] * 12))
    scope.save(f"{long}.scope")
    user.drop(f"{long}.tif", f"{long}.scope")
    for step, done in (
        (lambda: None, lambda: tab.viewers.mark.isVisible() and user.view_model.feed.playing),
        (tab.commands.add_region.trigger, lambda: user.view_model.unsaved_traces),
        (tab.commands.play.trigger, lambda: not user.view_model.feed.playing),
        (lambda: user.choose(tab.preview.method, "Off"), tab.viewers.hint.isVisible),
    ):
        step()
        user.wait(done)
        places.check()


def test_a_camera_going_live_and_recording(user, tmp_path):
    tab = user.open(demo_configuration(tmp_path, 128))
    user.wait(tab.commands.record.isEnabled)
    tab.recording.folder.setText(str(tmp_path))
    for name in ("Recording", "Fine-tuning"):
        tab.docks[name].raise_()
    places, view_model = Places(user.window), user.view_model
    for step, done in (
        (tab.commands.play.trigger, lambda: view_model.feed.playing and view_model.feed.capture),
        (tab.commands.record.trigger, lambda: view_model.is_recording),
        (tab.commands.record.trigger, lambda: not view_model.is_recording),
        (tab.camera.disconnect_button.click, lambda: view_model.feed.status is None),
        (lambda: tab.tuning.about.setText(LONG), lambda: True),
    ):
        step()
        user.wait(done)
        places.check()


def test_the_calibration_dialog_as_it_is_filled_in(user, frame_and_scope, tmp_path):
    tab = user.open(frame_and_scope[0])
    user.wait(lambda: user.view_model.feed.capture)
    tab.commands.calibrate.trigger()
    with user.bot.waitExposed(dialog := tab.calibration):
        places = Places(dialog)
    for step, done in (
        (lambda: user.choose(dialog.optics.preset, "60×/1.2 water, f/25 lenslets"), lambda: True),
        (lambda: dialog.dark.open(tmp_path / LONG[:200]), lambda: not dialog.dark.tasks.busy),
        (dialog.white.take_button.click, dialog.problem.isVisible),
        (
            lambda: dialog.optics.show_values({"magnification": "x"}),
            dialog.optics.warning.isVisible,
        ),
    ):
        step()
        places.check()
        user.wait(done)
        places.check()


def test_text_that_does_not_fit_is_cut_with_a_mark(qtbot):
    qtbot.addWidget(label := ElidedLabel("short", lines=2))
    label.resize(200, label.sizeHint().height())
    assert label.shown_text() == "short"
    label.setText(LONG)
    assert label.shown_text().endswith("…") and LONG.startswith(label.shown_text()[:-1])
    assert label.fontMetrics().horizontalAdvance(label.shown_text()) > 200
