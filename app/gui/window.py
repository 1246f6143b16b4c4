"""The main window: its tabs, its messages, drops and closing."""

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
    message_area: MessageArea
    """Where the window's messages float while the tab is on show."""

    def open_paths(self, paths: list[Path]) -> None: ...

    def ask_to_open(self) -> None: ...

    def unfinished_work(self) -> str:
        """A sentence if closing now would interrupt something, and else ""."""

    def shut_down(self) -> None: ...


class Window(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setWindowTitle("Plenoscope")
        self.setWindowIcon(QIcon(str(files("plenoscope_resources") / "icon.svg")))
        self.setAcceptDrops(True)
        self.preferences = Preferences()
        apply_theme(self.preferences.get("theme", THEMES[0]))
        self.microscope = MicroscopeTab(self.preferences)
        self.view_model = hub = self.microscope.view_model
        self.tabs = QTabWidget(documentMode=True)
        self.tabs.addTab(self.microscope, "Microscope")
        self.batch, self.lytro = BatchTab(), LytroTab()
        self.tabs.addTab(self.batch, "Batch")
        self.tabs.addTab(self.lytro, "Lytro")
        self.batch.view_requested.connect(lambda path: self._open_in(self.microscope, [path]))
        self.indicator = VerdictIndicator(hub)
        self._whose = plain_label(wrap=False)
        self._whose.setFixedWidth(self._whose.fontMetrics().horizontalAdvance("Microscope:") + 4)
        self.tabs.setCornerWidget(row(self._whose, self.indicator))
        self.tabs.currentChanged.connect(self._tab_changed)

        self.message, self.notice = Banner(), Banner("#1f4e79")
        self._fading = QTimer(self, singleShot=True, interval=_NOTICE_MS)
        self._fading.timeout.connect(self.notice.hide)
        hub.problem.connect(self.message.show_text)
        hub.notice.connect(self._notify)
        self.message.show_text(self.preferences.problem)
        self.setCentralWidget(self.tabs)
        self._tab_changed()
        build_menus(self, self.microscope, lambda: self._current.ask_to_open())
        hub.watch(None, lambda: hub.is_recording, self._show_title)

        room = self.screen().availableGeometry()
        self.resize(min(1500, room.width() - 16), min(920, room.height() - 40))
        self.restoreGeometry(QByteArray.fromBase64(self.preferences.get("window", "").encode()))
        self._shut = False

    @property
    def _all(self) -> list[Tab]:
        return [cast(Tab, self.tabs.widget(index)) for index in range(self.tabs.count())]

    @property
    def _current(self) -> Tab:
        return self._all[self.tabs.currentIndex()]

    def open_paths(self, paths: list[Path]) -> None:
        """In the tab on show, unless they are plainly a light-field camera's, or a PSF."""
        tab = self.lytro if any(map(looks_like_light_field, paths)) else self._current
        self._open_in(self.microscope if any(map(is_named_psf, paths)) else tab, paths)

    def _open_in(self, tab: Tab, paths: list[Path]) -> None:
        self.tabs.setCurrentIndex(self._all.index(tab))
        tab.open_paths(paths)

    def workload(self) -> object:
        """Return a value that changes with the microscope's source and the size of its volumes."""
        result = self.view_model.preview.result
        return self.view_model.feed.name, result and result.volume.data.shape

    def shut_down(self) -> None:
        if not self._shut:
            self._shut = True
            for tab in self._all:
                tab.shut_down()
            self.preferences.set("window", self.saveGeometry().toBase64().toStdString())

    def closeEvent(self, event: QCloseEvent) -> None:
        unfinished = "" if self._shut else " ".join(tab.unfinished_work() for tab in self._all)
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
        own = self._current is self.microscope
        self.microscope.commands.setEnabled(own)
        self._whose.setText("" if own else "Microscope:")
        self._current.message_area.host(self.message, self.notice)

    def _notify(self, text: str) -> None:
        self.notice.show_text(text)
        self._fading.start()

    def _show_title(self) -> None:
        self.setWindowTitle(
            "● Recording - Plenoscope" if self.view_model.is_recording else "Plenoscope"
        )
