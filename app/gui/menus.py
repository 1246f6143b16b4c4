"""The menu bar."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from PySide6.QtCore import QUrl
from PySide6.QtGui import QActionGroup, QDesktopServices, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu

from lfcore.common.errors import InputError

from . import shortcut
from .log import log_path
from .microscope.sources import SourceController
from .microscope.tab import MicroscopeTab
from .microscope.view_model import ViewModel
from .preferences import Preferences
from .theme import THEMES, apply_theme
from .widgets import message_box


def build_menus(window: QMainWindow, tab: MicroscopeTab, ask_to_open: Callable[[], None]) -> None:
    do, bar = tab.commands, window.menuBar()
    file, microscope, view, about = menus = [
        bar.addMenu(title) for title in ("&File", "&Microscope", "&View", "&Help")
    ]
    for menu in menus:
        menu.setToolTipsVisible(True)

    file.addAction("Open…", QKeySequence(QKeySequence.StandardKey.Open), ask_to_open)
    file.addActions([do.open_folder, do.follow])
    recent = file.addMenu("Recent")
    recent.aboutToShow.connect(partial(_list_recent, recent, tab.sources))
    file.addSeparator()
    file.addActions(
        [do.save_volume, do.save_frame, do.save_picture, do.save_tour, do.film, do.export]
    )
    file.addSeparator()
    file.addAction("Quit", QKeySequence("Ctrl+Q"), window.close)

    microscope.addActions([do.camera, do.calibrate, do.choose_scope])
    microscope.addSeparator()
    microscope.addActions([do.play, do.snap, do.record, do.add_region])

    for index in range((tabs := tab.viewers.tabs).count()):
        show = partial(tabs.setCurrentIndex, index)
        do.addAction(view.addAction(tabs.tabText(index), QKeySequence(f"Ctrl+{index + 1}"), show))
    view.addSeparator()
    view.addMenu("Panes").addActions([dock.toggleViewAction() for dock in tab.docks.values()])
    view.addAction("Reset the layout", tab.reset_layout)
    _add_themes(view.addMenu("Theme"), tab.view_model.preferences)

    about.addAction("Check this computer", partial(_check_computer, window, tab.view_model))
    if shortcut.POSSIBLE:
        about.addAction("Add to the applications menu", partial(_add_shortcut, tab.view_model))
    about.addAction(
        "Open the log", lambda: QDesktopServices.openUrl(QUrl.fromLocalFile(log_path()))
    )
    text = f"Plenoscope {version('plenoscope')}\nLight fields to 3D.\n\nThe log is {log_path()}"
    about.addAction("About Plenoscope", lambda: message_box(window, text).open())


def _check_computer(window: QMainWindow, hub: ViewModel) -> None:
    from ..diagnostics import Finding, run_checks

    def show(findings: dict[str, Finding]) -> None:
        paragraphs = (
            f"{'✓' if one.ok else '✗'} {name}: {one.found}\n{one.advice}".strip()
            for name, one in findings.items()
        )
        message_box(window, "\n\n".join(paragraphs)).open()

    hub.tasks.run("Checking", lambda _: run_checks(), show)


def _add_shortcut(hub: ViewModel) -> None:
    try:
        hub.notice.emit(f"Wrote {shortcut.add_shortcut()}")
    except InputError as error:
        hub.problem.emit(str(error))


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
