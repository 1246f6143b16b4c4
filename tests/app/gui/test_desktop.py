"""The window among the desktop's other programs and files."""

import configparser
import shlex
import sys
from pathlib import Path

import pytest
from PySide6.QtGui import QAction, QOpenGLContext, QSurfaceFormat
from PySide6.QtWidgets import QMessageBox

from plenoscope import Scope, diagnostics
from plenoscope.gui import shortcut
from plenoscope.gui.images import has_opengl
from tests.support import reference
from tests.support.microscopes import TINY
from tests.support.time_series import SCOPE, record, series
from tests.support.windows import needs_display

pytestmark = needs_display


def choose(user, text):
    next(action for action in user.window.findChildren(QAction) if action.text() == text).trigger()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has desktop entries")
def test_the_menu_entry_starts_this_installation(user, tmp_path, monkeypatch, frame_and_scope):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (target := tmp_path / 'my "lab" 100%').touch()
    monkeypatch.setattr(shortcut, "program_path", lambda _: target)
    user.open(*frame_and_scope)
    choose(user, "Add to the applications menu")
    file = configparser.RawConfigParser()
    file.read(tmp_path / "applications" / "plenoscope.desktop")
    line = file["Desktop Entry"]["Exec"].replace("\\\\", "\\").replace("%%", "%")
    assert shlex.split(line) == [str(target), "%F"] and Path(file["Desktop Entry"]["Icon"]).exists()


def test_the_window_checks_the_computer(user, monkeypatch, frame_and_scope):
    monkeypatch.setattr(
        diagnostics, "_check_opengl", lambda: diagnostics.Finding(False, "<b>none", "Mend it.")
    )
    user.open(*frame_and_scope)
    choose(user, "Check this computer")
    user.wait(lambda: user.window.findChild(QMessageBox))
    assert "✗ opengl: <b>none\nMend it." in user.window.findChild(QMessageBox).text()


def test_opengl_without_shaders_counts_as_none(qapp, monkeypatch):
    assert has_opengl()
    (old := QSurfaceFormat()).setVersion(1, 1)
    monkeypatch.setattr(QOpenGLContext, "format", lambda _: old)
    assert not has_opengl()


def test_a_dropped_psf_joins_the_scope_in_use(user, tmp_path):
    reference.save_mat_73(psf := tmp_path / "PSFmatrix_M40.mat", reference.psf_variables(TINY))
    record(tmp_path / "a.tif", series(1), SCOPE)
    user.open(psf)
    assert "a PSF joins a scope" in user.window.message.text()
    user.drop(tmp_path / "a.tif")
    user.wait(lambda: user.view_model.feed.name == "a.tif" and user.view_model.feed.scope)
    user.answers.append(tmp_path / "own.scope")
    user.drop(psf)
    user.wait(lambda: user.view_model.feed.scope.psf)
    assert user.window.tabs.currentWidget() is user.tab and Scope.load(tmp_path / "own.scope").psf
