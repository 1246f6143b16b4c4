"""The menu bar."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QUrl
from PySide6.QtGui import QActionGroup, QDesktopServices, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu

from lfcore.common.errors import InputError

from .. import __version__
from . import shortcut
from .log import log_path
from .microscope.sources import SourceController
from .microscope.tab import MicroscopeTab
from .microscope.view_model import ViewModel
from .preferences import Preferences
from .theme import THEMES, apply_theme
from .widgets import message_box


def build_menus(window: QMainWindow, tab: MicroscopeTab, ask_to_open: Callable[[], None]) -> None:
    """Fill the window's menu bar, mostly with the microscope tab's actions.

    File > Open calls `ask_to_open`, because it belongs to whichever tab is on show.
    """
    actions, bar = tab.commands, window.menuBar()
    file, microscope, view, help_menu = menus = [
        bar.addMenu(title) for title in ("&File", "&Microscope", "&View", "&Help")
    ]
    for menu in menus:
        menu.setToolTipsVisible(True)

    file.addAction("Open…", QKeySequence(QKeySequence.StandardKey.Open), ask_to_open)
    file.addActions([actions.open_folder, actions.follow])
    recent = file.addMenu("Recent")
    recent.aboutToShow.connect(partial(_list_recent, recent, tab.sources))
    file.addSeparator()
    file.addActions(
        [
            actions.save_volume,
            actions.save_frame,
            actions.save_picture,
            actions.save_tour,
            actions.film,
            actions.export,
        ]
    )
    file.addSeparator()
    file.addAction("Quit", QKeySequence("Ctrl+Q"), window.close)

    microscope.addActions([actions.camera, actions.calibrate, actions.choose_scope])
    microscope.addSeparator()
    microscope.addActions([actions.play, actions.snap, actions.record, actions.add_region])

    for index in range((tabs := tab.viewers.tabs).count()):
        show = partial(tabs.setCurrentIndex, index)
        actions.addAction(
            view.addAction(tabs.tabText(index), QKeySequence(f"Ctrl+{index + 1}"), show)
        )
    view.addSeparator()
    view.addMenu("Panes").addActions([dock.toggleViewAction() for dock in tab.docks.values()])
    view.addAction("Reset the layout", tab.reset_layout)
    _add_themes(view.addMenu("Theme"), tab.view_model.preferences)

    help_menu.addAction("Check this computer", partial(_check_computer, window, tab.view_model))
    if shortcut.SUPPORTED:
        help_menu.addAction("Add to the applications menu", partial(_add_shortcut, tab.view_model))
    help_menu.addAction(
        "Open the log", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(log_path()))
    )
    text = f"Plenoscope {__version__}\nLight fields to 3D.\n\nThe log is {log_path()}"
    help_menu.addAction("About Plenoscope", lambda: message_box(window, text).open())


def _check_computer(window: QMainWindow, view_model: ViewModel) -> None:
    """Run the checks of `plenoscope doctor` in the background, and show their findings."""
    from ..diagnostics import Finding, run_checks

    def show(findings: dict[str, Finding]) -> None:
        paragraphs = (
            f"{'✓' if finding.ok else '✗'} {name}: {finding.found}\n{finding.advice}".strip()
            for name, finding in findings.items()
        )
        message_box(window, "\n\n".join(paragraphs)).open()

    view_model.tasks.run("Checking", lambda _: run_checks(), show)


def _add_shortcut(view_model: ViewModel) -> None:
    try:
        view_model.notice.emit(f"Wrote {shortcut.add_shortcut()}")
    except InputError as error:
        view_model.problem.emit(str(error))


def _list_recent(menu: QMenu, sources: SourceController) -> None:
    menu.clear()
    for paths in sources.recent:
        menu.addAction(str(paths[0]).replace("&", "&&"), partial(sources.open_paths, paths))
    if menu.isEmpty():
        menu.addAction("Nothing yet").setEnabled(False)


def _add_themes(menu: QMenu, preferences: Preferences) -> None:
    def choose(name: str) -> None:
        apply_theme(name)
        preferences.set("theme", name)

    group = QActionGroup(menu)
    for name in THEMES:
        action = group.addAction(menu.addAction(name, partial(choose, name)))
        action.setCheckable(True)
        action.setChecked(name == preferences.get("theme", THEMES[0]))
