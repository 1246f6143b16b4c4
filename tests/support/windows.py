"""Driving the real window, and judging it by the pixels that it draws."""

import os
import sys

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QFileDialog, QMessageBox

from plenoscope.gui.images import screenshot
from plenoscope.gui.window import Window

needs_display = pytest.mark.skipif(
    sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("CI")),
    reason="no display; install xvfb and run the tests through the launcher",
)


class User:
    """A user opens windows, answers their dialogs from `answers`, and notes their `questions`."""

    def __init__(self, qtbot, monkeypatch):
        self.bot, self.windows, self.answers = qtbot, [], []
        for dialog in ("getOpenFileName", "getSaveFileName"):
            monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(self.answers.pop(0)), ""))
        monkeypatch.setattr(
            QFileDialog, "getOpenFileNames", lambda *_: ([str(self.answers.pop(0))], "")
        )
        self.questions, self.agrees = [], False
        monkeypatch.setattr(QMessageBox, "exec", lambda box: self._answer(box))

    def _answer(self, box):
        self.questions.append(box.text())
        return box.StandardButton.Yes if self.agrees else box.StandardButton.No

    def open(self, *paths, method="Refocus"):
        """Open a window on these files, or else on the simulation, and return its first tab."""
        self.windows.append(window := Window())
        self.window, self.tab, self.view_model = window, window.microscope, window.view_model
        self.choose(self.tab.preview.method, method)
        if paths:
            self.drop(*paths)
        window.resize(1366, 700)
        with self.bot.waitExposed(window):
            window.show()
        return self.tab

    def close_all(self):
        for window in self.windows:
            window.shut_down()
            window.close()
            assert window.view_model.session.close(60)
            window.deleteLater()

    def drop(self, *paths):
        data = QMimeData()
        data.setUrls([QUrl.fromLocalFile(path) for path in paths])
        modifiers = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
        self.window.dropEvent(QDropEvent(QPointF(9, 9), Qt.DropAction.CopyAction, data, *modifiers))

    def choose(self, choice, text):
        choice.setCurrentIndex(index := choice.findText(text))
        assert index >= 0
        choice.activated.emit(index)

    def drag(self, view, start, end):
        viewport, left = view.viewport(), Qt.MouseButton.LeftButton
        self.bot.mousePress(viewport, left, pos=start)
        for share in (0.3, 0.6, 1):
            self.bot.wait(20)
            self.bot.mouseMove(viewport, start + (end - start) * share)
        self.bot.mouseRelease(viewport, left, pos=end)

    def wait(self, condition):
        self.bot.waitUntil(lambda: bool(condition()), timeout=240_000)
        self.view_model.poll(at_once=True)

    def wait_for_full_detail(self):
        self.wait(
            lambda: self.view_model.preview.result and self.view_model.preview.result.detail is None
        )

    def save(self, action, path):
        self.answers.append(path)
        action.trigger()
        self.wait(lambda: not (self.tab.saving.tasks.busy or self.tab.movie_maker.tasks.busy))


def pixels(widget):
    return screenshot(widget).astype(int)


def glowing(widget):
    """Return a mask of the colour map's warm pixels, as against the black, the box and the text."""
    red, green, blue = np.moveaxis(pixels(widget), -1, 0)
    return (red > 100) & (red > np.minimum(green, blue) + 40)
