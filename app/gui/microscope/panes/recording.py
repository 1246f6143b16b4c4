"""The pane of the recorder."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from PySide6.QtCore import QStandardPaths
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QLineEdit, QWidget

from lfcore.acquisition.recorder import free_bytes
from lfcore.common.units import format_bytes, format_duration

from ... import dialogs
from ...stable_layout import ElidedLabel, action_button
from ...widgets import SpinBox, button, fill, form, row, with_tooltip
from ..view_model import ViewModel


class RecordingPane(QWidget):
    """The recording pane sets where a recording goes and when it ends, and shows how it is going.

    It starts and stops the recording when the `record` action is triggered.
    """

    def __init__(self, view_model: ViewModel, record: QAction) -> None:
        super().__init__()
        self._view_model = view_model
        documents = QStandardPaths.writableLocation(
            QStandardPaths.StandardLocation.DocumentsLocation
        )
        folder = view_model.preferences.get("recordings", str(Path(documents, "Plenoscope")))
        self.folder = with_tooltip(QLineEdit(folder), "Where recordings go. It is made if need be.")
        self.name = with_tooltip(QLineEdit("recording"), "The date and time are added to it.")
        self.frames = SpinBox(0, 10**9, "End the recording after this many frames", "frames")
        self.frames.setSpecialValueText("when I stop it")
        self.disk, self.progress = ElidedLabel(), ElidedLabel(lines=2)
        browse = button("…", "Choose the folder", self._browse)
        browse.setFixedWidth(28)
        self._settings = form(
            ("Folder", row(self.folder, browse)), ("Name", self.name), ("End", self.frames)
        )
        fill(self, form(self._settings, action_button(record), self.disk, self.progress), 6)
        self._free_bytes: int | None = None
        self._asking = threading.Thread()
        record.triggered.connect(self._toggle)
        view_model.watch(
            self,
            lambda: (view_model.recording, self._free_bytes, view_model.feed.capture),
            self._draw,
            0.25,
        )
        view_model.watch(self, time.monotonic, self._measure_free_space, 1.0)

    @property
    def _folder(self) -> Path:
        return dialogs.typed_path(self.folder.text())

    def _toggle(self, wanted: bool) -> None:
        feed = self._view_model.session.feed
        if wanted:
            self._view_model.preferences.set("recordings", str(self._folder))
            feed.record(self._folder, self.name.text(), int(self.frames.value()) or None)
        else:
            feed.stop_recording()

    def _browse(self) -> None:
        if folder := dialogs.ask_for_folder(self, "Where recordings go"):
            self.folder.setText(str(folder))

    def _measure_free_space(self) -> None:
        """Ask the disk on a thread, because a network share may take long to answer."""

        def ask(folder: Path) -> None:
            free = None
            with suppress(OSError, StopIteration, ValueError):
                free = free_bytes(folder)
            self._free_bytes = free

        if not self._asking.is_alive():
            self._asking = threading.Thread(target=ask, args=[self._folder], daemon=True)
            self._asking.start()

    def _draw(self) -> None:
        self._settings.setDisabled(self._view_model.is_recording)
        self.disk.setText(self._free_space_text())
        if (status := self._view_model.recording) is not None:
            sizes = f"{status.frames:,} frames, {format_duration(status.seconds)}"
            self.progress.setText(f"{status.path.name}\n{sizes}, {format_bytes(status.nbytes)}")

    def _free_space_text(self) -> str:
        """Return how much room the disk has, and how long that lasts at the camera's rate."""
        feed, free = self._view_model.feed, self._free_bytes
        if free is None:
            return ""
        text = f"{format_bytes(free)} free"
        if feed.recordable and feed.capture and feed.capture.pixels is not None:
            rate = feed.frames_per_second * feed.capture.pixels.nbytes
            text += f": {format_duration(free / rate)} at {format_bytes(rate)}/s" if rate else ""
        return text
