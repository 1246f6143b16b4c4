"""The main window, with its tabs, its messages, dropped files and closing."""

from importlib.resources import files
from pathlib import Path
from typing import Protocol, cast

from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QMainWindow, QTabWidget

from lfcore.plenoptic.io.file_names import looks_like_light_field

from . import dialogs
from .batch.tab import BatchTab
from .menus import build_menus
from .microscope.sources import is_named_psf
from .microscope.status import VerdictIndicator
from .microscope.tab import MicroscopeTab
from .plenoptic.tab import LytroTab
from .preferences import Preferences
from .stable_layout import MessageArea
from .theme import THEMES, apply_theme
from .widgets import Banner, plain_label, row

_NOTICE_MS = 8000


class Tab(Protocol):
    """Each of the window's tabs offers this, so that the window treats them alike."""

    message_area: MessageArea
    """Where the window's messages float while the tab is on show."""

    def open_paths(self, paths: list[Path]) -> None:
        """Open files or folders that were dropped, or named on the command line."""

    def ask_to_open(self) -> None:
        """Show the tab's dialog for File > Open."""

    def unfinished_work(self) -> str:
        """Return sentences on what closing now would interrupt, or an empty string."""

    def shut_down(self) -> None:
        """Stop the tab's work and store what it remembers, without asking the user."""


class Window(QMainWindow):
    """The main window holds the Microscope, Batch and Lytro tabs.

    Two banners float over the tab on show: `message` for problems, which stays until it is closed,
    and `notice` for news, which goes by itself.
    """

    def __init__(self) -> None:
        super().__init__()
        self.setWindowTitle("Plenoscope")
        self.setWindowIcon(QIcon(str(files("plenoscope_resources") / "icon.svg")))
        self.setAcceptDrops(True)
        self.preferences = Preferences()
        apply_theme(self.preferences.get("theme", THEMES[0]))
        self.microscope = MicroscopeTab(self.preferences)
        self.view_model = view_model = self.microscope.view_model
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(self.microscope, "Microscope")
        self.batch, self.lytro = BatchTab(), LytroTab()
        self.tabs.addTab(self.batch, "Batch")
        self.tabs.addTab(self.lytro, "Lytro")
        self.batch.view_requested.connect(lambda path: self._open_in(self.microscope, [path]))
        self.indicator = VerdictIndicator(view_model)
        self._indicator_label = plain_label(wrap=False)
        self._indicator_label.setFixedWidth(
            self._indicator_label.fontMetrics().horizontalAdvance("Microscope:") + 4
        )
        self.tabs.setCornerWidget(row(self._indicator_label, self.indicator))
        self.tabs.currentChanged.connect(self._tab_changed)

        self.message, self.notice = Banner(), Banner("#1f4e79")
        self._notice_timer = QTimer(self, singleShot=True, interval=_NOTICE_MS)
        self._notice_timer.timeout.connect(self.notice.hide)
        view_model.problem.connect(self.message.show_text)
        view_model.notice.connect(self._show_notice)
        self.message.show_text(self.preferences.problem)
        self.setCentralWidget(self.tabs)
        self._tab_changed()
        build_menus(self, self.microscope, lambda: self._current_tab.ask_to_open())
        view_model.watch(None, lambda: view_model.is_recording, self._show_title)

        screen = self.screen().availableGeometry()
        self.resize(min(1500, screen.width() - 16), min(920, screen.height() - 40))
        self.restoreGeometry(QByteArray.fromBase64(self.preferences.get("window", "").encode()))
        self._has_shut_down = False

    @property
    def _all_tabs(self) -> list[Tab]:
        return [cast(Tab, self.tabs.widget(index)) for index in range(self.tabs.count())]

    @property
    def _current_tab(self) -> Tab:
        return self._all_tabs[self.tabs.currentIndex()]

    def open_paths(self, paths: list[Path]) -> None:
        """Open files in the tab on show, unless they plainly belong to another.

        A light-field camera's files go to the Lytro tab, and a PSF to the Microscope tab.
        """
        tab = self.lytro if any(map(looks_like_light_field, paths)) else self._current_tab
        self._open_in(self.microscope if any(map(is_named_psf, paths)) else tab, paths)

    def _open_in(self, tab: Tab, paths: list[Path]) -> None:
        self.tabs.setCurrentIndex(self._all_tabs.index(tab))
        tab.open_paths(paths)

    def workload(self) -> object:
        """Return a value that changes with the microscope's source and the size of its volumes."""
        result = self.view_model.preview.result
        return self.view_model.feed.name, result and result.volume.data.shape

    def shut_down(self) -> None:
        """Stop the work of every tab, and store the window's size. Further calls do nothing."""
        if not self._has_shut_down:
            self._has_shut_down = True
            for tab in self._all_tabs:
                tab.shut_down()
            self.preferences.set("window", self.saveGeometry().toBase64().toStdString())

    def closeEvent(self, event: QCloseEvent) -> None:
        unfinished = (
            "" if self._has_shut_down else " ".join(tab.unfinished_work() for tab in self._all_tabs)
        )
        if unfinished.strip() and not dialogs.confirm(self, f"{unfinished.strip()}\n\nQuit?"):
            event.ignore()
            return
        self.shut_down()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        urls = event.mimeData().urls()
        self.open_paths([Path(url.toLocalFile()) for url in urls if url.isLocalFile()])

    def _tab_changed(self) -> None:
        on_microscope = self._current_tab is self.microscope
        self.microscope.commands.setEnabled(on_microscope)
        self._indicator_label.setText("" if on_microscope else "Microscope:")
        self._current_tab.message_area.host(self.message, self.notice)

    def _show_notice(self, text: str) -> None:
        self.notice.show_text(text)
        self._notice_timer.start()

    def _show_title(self) -> None:
        self.setWindowTitle(
            "● Recording - Plenoscope" if self.view_model.is_recording else "Plenoscope"
        )
