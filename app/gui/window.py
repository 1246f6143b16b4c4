"""The main window: controls above, the frame and the volume side by side, and a status line."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.resources import files
from pathlib import Path

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QAction, QCloseEvent, QIcon, QKeySequence, QOpenGLContext
from PySide6.QtWidgets import (
    QComboBox,
    QFileDialog,
    QLabel,
    QMainWindow,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from lfcore.acquisition.sources import Source
from lfcore.choices import SPECIMENS
from lfcore.errors import InputError
from lfcore.io.atomic import check_output
from lfcore.io.frames import size_text
from lfcore.workflows.live import LiveSession, LiveState

from . import openers
from .frame_pane import FramePane
from .volume_pane import VolumePane

_METHODS = {"TCD": "tcd", "Richardson-Lucy": "rld", "Refocus": "refocus"}
_NO_OPENGL = (
    "The 3D view needs OpenGL, which this display does not offer.\n"
    "Install or update the graphics driver (on Debian: libgl1-mesa-dri).\n"
    "Reconstruction goes on, and volumes can still be saved."
)


class Window(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.setWindowTitle("Plenoscope")
        self.setWindowIcon(QIcon(str(files("plenoscope_resources") / "icon.svg")))
        self.resize(1200, 680)
        self.session = LiveSession()
        self._shown = LiveState()
        self._calibration = ""
        self._inputs: tuple[Path, ...] = ()
        self._seed = 1
        self._build_panes()
        self._build_controls()
        self._timer = QTimer(self, interval=30)
        self._timer.timeout.connect(self._poll)
        self._timer.start()
        self._simulate("dendrites")

    def open_file(self, frames: Path, calibration: Path) -> None:
        self._inputs = frames, calibration
        self.specimen.setCurrentIndex(-1)
        self._open(partial(openers.open_file, frames, calibration))

    def closeEvent(self, event: QCloseEvent) -> None:
        self._timer.stop()
        self.session.close(timeout_s=0)
        super().closeEvent(event)

    def _build_panes(self) -> None:
        self.frame_pane = FramePane()
        # Without OpenGL, a vispy canvas would turn the whole window black.
        self.volume_pane = VolumePane() if QOpenGLContext().create() else None
        self._frame_title, self._volume_title = _label(), _label()
        splitter = QSplitter(childrenCollapsible=False)
        splitter.addWidget(_stack(self._frame_title, self.frame_pane))
        splitter.addWidget(_stack(self._volume_title, self.volume_pane or _label(_NO_OPENGL)))
        splitter.setSizes([500, 700])
        self.message = _label()
        self.message.setStyleSheet("background: #8c1d18; color: white; padding: 8px")
        self.message.hide()
        self.setCentralWidget(_stack(self.message, splitter))
        self.status = QLabel(textFormat=Qt.TextFormat.PlainText)
        self.statusBar().addWidget(self.status, 1)

    def _build_controls(self) -> None:
        keys = QKeySequence.StandardKey
        self.open_action = QAction("Open frames…", self, shortcut=QKeySequence(keys.Open))
        self.open_action.triggered.connect(self._ask_to_open)
        self.save_action = QAction("Save volume…", self, shortcut=QKeySequence(keys.Save))
        self.save_action.triggered.connect(self._ask_to_save)
        self.pause_action = QAction("Pause", self, checkable=True, shortcut=QKeySequence("Space"))
        self.pause_action.toggled.connect(self.session.pause)
        self.specimen = QComboBox(placeholderText="choose a specimen")
        self.specimen.addItems(SPECIMENS)
        self.specimen.textActivated.connect(self._simulate)
        self.method = QComboBox()
        self.method.addItems(list(_METHODS))
        self.method.currentTextChanged.connect(lambda name: self.session.set_method(_METHODS[name]))

        bar = self.addToolBar("Controls")
        bar.setMovable(False)
        bar.toggleViewAction().setVisible(False)
        bar.setStyleSheet("QToolBar { spacing: 6px; padding: 3px }")
        bar.addActions([self.open_action, self.save_action, self.pause_action])
        for title, box in (("Simulate", self.specimen), ("Method", self.method)):
            bar.addSeparator()
            bar.addWidget(QLabel(title))
            bar.addWidget(box)

    def _simulate(self, specimen: str) -> None:
        self.specimen.setCurrentText(specimen)
        self._open(partial(openers.open_simulation, specimen, self._seed))
        self._seed += 1

    def _open(self, opener: Callable[[], Source]) -> None:
        self.pause_action.setChecked(False)
        self.session.open(opener)
        self._show_error("")
        self._shown = replace(self._shown, source_error="", reconstruction_error="")

    def _ask_to_open(self) -> None:
        kinds = "Frames (*.tif *.tiff *.png *.bmp);;All files (*)"
        frames, _ = QFileDialog.getOpenFileName(self, "Open a frame or a series", "", kinds)
        if not frames:
            return
        calibration, _ = QFileDialog.getOpenFileName(
            self,
            "Choose its scope, its optics (.yaml) or its napari-LF calibration",
            self._calibration or str(Path(frames).parent),
        )
        if calibration:
            self._calibration = calibration
            self.open_file(Path(frames), Path(calibration))

    def _ask_to_save(self) -> None:
        volume = self._shown.volume
        name, _ = QFileDialog.getSaveFileName(
            self, "Save the volume", "volume.ome.tif", "OME-TIFF (*.ome.tif *.tif)"
        )
        if not name or volume is None:
            return
        try:
            # The dialog has asked about replacing the name that was typed, and no other.
            typed = Path(name).suffix.lower() in (".tif", ".tiff")
            path = Path(name if typed else f"{name}.ome.tif")
            check_output(path, self._inputs, overwrite=typed)
            volume.save(path, overwrite=True)
            self._show_error(self._shown.error)
        except InputError as error:
            self._show_error(str(error))

    def _show_error(self, text: str) -> None:
        self.message.setText(text)
        self.message.setVisible(bool(text))

    def _poll(self) -> None:
        state, shown = self.session.state, self._shown
        if state is shown:
            return
        self._shown = state
        if state.frame is not shown.frame:
            self.frame_pane.show_frame(state.frame)
        if state.volume is not shown.volume and self.volume_pane is not None:
            self.volume_pane.show_volume(state.volume)
        if state.error != shown.error:
            self._show_error(state.error)
        self.save_action.setEnabled(state.volume is not None)
        self._frame_title.setText(_frame_title(state))
        self._volume_title.setText(_volume_title(state))
        self.status.setText(_status(state))


def _label(text: str = "") -> QLabel:
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=True, margin=4)
    label.setAlignment(Qt.AlignmentFlag.AlignCenter)
    return label


def _stack(heading: QWidget, body: QWidget) -> QWidget:
    widget = QWidget()
    layout = QVBoxLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(0)
    layout.addWidget(heading)
    layout.addWidget(body, 1)
    return widget


def _frame_title(state: LiveState) -> str:
    if state.frame is None:
        return "Light field"
    return f"Light field: {state.source_name}, {size_text(state.frame.shape)}"


def _volume_title(state: LiveState) -> str:
    if state.volume is None:
        return "Volume"
    return "Volume: {2}×{1}×{0} voxels".format(*state.volume.data.shape)


def _status(state: LiveState) -> str:
    if state.error:
        return "Stopped"
    if state.frame is None:
        return "Starting…"
    if not state.volumes:
        return "Preparing the reconstruction…"
    return (
        f"{state.device.upper()}   ·   {1000 * state.seconds:.0f} ms a volume   ·   "
        f"{state.volumes} reconstructed   ·   {state.skipped} skipped by the preview"
    )
