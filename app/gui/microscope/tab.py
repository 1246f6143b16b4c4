"""The microscope tab: the views in the middle, and the panes docked around them."""

import threading
from importlib import import_module
from pathlib import Path
from typing import cast

from PySide6.QtCore import QByteArray, QSize, Qt, QTimer
from PySide6.QtGui import QHideEvent, QPaintEvent, QShowEvent
from PySide6.QtWidgets import QDockWidget, QMainWindow, QTabWidget, QToolButton, QWidget

from lfcore.acquisition.files import FileStatus
from lfcore.acquisition.micromanager import CameraStatus
from lfcore.acquisition.simulation_settings import SimulationSettings
from lfcore.common.preloading import preload_torch

from ..preferences import Preferences
from ..stable_layout import reserved_size, scroll_area
from .actions import MicroscopeActions
from .calibration.dialog import CalibrationDialog
from .movie_maker import MovieMaker
from .panes.camera import CameraPane
from .panes.display import DisplayPane
from .panes.files import FilePane
from .panes.finetuning import QueuePane, TuningPane
from .panes.reconstruction import ReconstructionPane
from .panes.recording import RecordingPane
from .panes.simulation import SimulationPane
from .panes.traces import TracesPane
from .remembered import ModelChoice, RegionMemory
from .saving import Saver
from .sources import SourceController
from .status import StatusBar
from .view_model import ViewModel
from .viewers.aperture import ApertureViewer
from .viewers.frame import FrameViewer
from .viewers.tabs import ViewerTabs

_AREA = Qt.DockWidgetArea
_RED = "QToolButton { background: #c62828; color: white; border-radius: 3px; padding: 3px }"
_RED_PADDING = QSize(4, 2)
_PANE_OF = {CameraStatus: "Camera", SimulationSettings: "Simulation", FileStatus: "Files"}


class MicroscopeTab(QMainWindow):
    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self.view_model = hub = ViewModel(preferences)
        models = ModelChoice(hub)
        self.sources = sources = SourceController(hub, models, self)
        self._region_memory, self.viewers = RegionMemory(hub), ViewerTabs(hub)
        self.message_area = self.viewers.message_area
        self.saving = Saver(hub, sources, self.viewers)
        self.movie_maker = MovieMaker(hub, self.saving, self.viewers)
        self.commands = do = MicroscopeActions(self, hub, sources, self.saving, self.movie_maker)
        self.calibration: CalibrationDialog | None = None
        do.calibrate.triggered.connect(self._calibrate)
        self.camera = CameraPane(hub, sources, do.play, do.snap)
        self.simulation = SimulationPane(hub, sources)
        self.files = FilePane(hub, sources, do.play)
        self.preview = ReconstructionPane(hub, models, do.choose_scope, do.calibrate)
        self.recording = RecordingPane(hub, do.record)
        self.frame, self.aperture = FrameViewer(hub), ApertureViewer(hub)
        self.display, self.traces = DisplayPane(hub), TracesPane(hub, do.export)
        self.queue = QueuePane(hub)
        self.tuning = TuningPane(hub, models, self.queue)
        self.status = StatusBar(hub, self.saving.tasks, self.movie_maker.tasks, self.queue.tasks)
        self.setCentralWidget(self.viewers)
        self.setStatusBar(self.status)
        self._build_toolbar()
        self.docks: dict[str, QDockWidget] = {}
        self._build_docks()
        self._usual_layout: QByteArray | None = None
        self._resume = self._painted = False
        hub.watch(None, lambda: type(hub.feed.status), self._follow_the_source)

    def open_paths(self, paths: list[Path]) -> None:
        self.sources.open_paths(paths)

    def ask_to_open(self) -> None:
        self.commands.open.trigger()

    def unfinished_work(self) -> str:
        work = {
            "A recording is running. The frames so far will be kept.": self.view_model.is_recording,
            "A file is still being saved, and would be lost.": self.saving.tasks.busy,
            "A movie is not finished, and would be lost.": self.movie_maker.tasks.busy,
            "The traces have not been exported.": self.view_model.unsaved_traces,
            "Fine-tuning is running, and would be cancelled.": self.tuning.running,
        }
        return " ".join(sentence for sentence, under_way in work.items() if under_way)

    def shut_down(self) -> None:
        self._region_memory.keep()
        self.view_model.preferences.set("docks", self.saveState().toBase64().toStdString())
        self.saving.tasks.cancel()
        self.movie_maker.tasks.cancel()
        self.tuning.cancel()
        self.view_model.stop()

    def reset_layout(self) -> None:
        self.restoreState(self._usual_layout or QByteArray())
        self._raise_source_pane()

    def hideEvent(self, event: QHideEvent) -> None:
        """Out of sight, the simulation and a file that loops would only slow other work."""
        feed = self.view_model.feed
        live = isinstance(feed.status, CameraStatus) or getattr(feed.status, "following", False)
        self._resume = feed.playing and not (live or feed.opening or self.view_model.is_recording)
        if self._resume:
            self.view_model.session.feed.play(False)

    def showEvent(self, event: QShowEvent) -> None:
        if self._usual_layout is None:  # Docks take sizes only once the window has its own.
            names = "Camera", "Reconstruction", "Frame", "Display", "Traces"
            docks = [self.docks[name] for name in names]
            self.resizeDocks(docks[:4], [300] * 4, Qt.Orientation.Horizontal)
            self.resizeDocks(docks, [285, 265, 310, 240, 165], Qt.Orientation.Vertical)
            self._usual_layout = self.saveState()
            self.restoreState(
                QByteArray.fromBase64(self.view_model.preferences.get("docks", "").encode())
            )
        if self._resume and not isinstance(self.view_model.feed.status, CameraStatus):
            self.view_model.session.feed.play(True)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self._painted:  # Loading torch any sooner would hold up the window's first paint.
            self._painted = True
            QTimer.singleShot(50, self, self._begin)

    def _begin(self) -> None:
        if self.viewers.volume is not None:
            threading.Thread(target=_load_opengl, daemon=True).start()
        if not self.view_model.session.feed.was_opened:
            self.docks["Simulation"].raise_()
            self.simulation.simulate()

    def _calibrate(self) -> None:
        self.calibration = self.calibration or CalibrationDialog(
            self.view_model, self.sources, self
        )
        self.calibration.show()
        self.calibration.raise_()

    def _follow_the_source(self) -> None:
        """The simulation takes seconds to start, and by then the user may be in another pane."""
        if not isinstance(self.view_model.feed.status, SimulationSettings):
            self._raise_source_pane()

    def _raise_source_pane(self) -> None:
        if name := _PANE_OF.get(type(self.view_model.feed.status)):
            self.docks[name].raise_()

    def _build_toolbar(self) -> None:
        do, bar = self.commands, self.addToolBar("Controls")
        bar.setObjectName("Controls")
        bar.setMovable(False)
        bar.toggleViewAction().setVisible(False)
        for group in (
            [do.open, do.calibrate],
            [do.play, do.snap, do.record],
            [do.save_volume, do.save_picture],
        ):
            bar.addActions(group)
            bar.addSeparator()
        for action in (do.play, do.record):  # Their texts change.
            button = cast(QToolButton, bar.widgetForAction(action))
            button.setFixedSize(reserved_size(button) + _RED_PADDING)
        hub, record = self.view_model, bar.widgetForAction(do.record)
        hub.watch(
            None, lambda: hub.is_recording, lambda: record.setStyleSheet(_RED * hub.is_recording)
        )

    def _build_docks(self) -> None:
        left, right = _AREA.LeftDockWidgetArea, _AREA.RightDockWidgetArea
        self.setTabPosition(_AREA.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        self.setCorner(Qt.Corner.BottomLeftCorner, left)
        self.setCorner(Qt.Corner.BottomRightCorner, right)
        source = {"Camera": self.camera, "Simulation": self.simulation, "Files": self.files}
        self._dock(left, source)
        self._dock(left, {"Reconstruction": self.preview, "Recording": self.recording})
        self._dock(right, {"Frame": self.frame, "Sub-aperture": self.aperture}, scrolls=False)
        self._dock(right, {"Display": self.display})
        self._dock(
            _AREA.BottomDockWidgetArea,
            {"Traces": self.traces, "Fine-tuning": self.tuning},
            scrolls=False,
        )

    def _dock(
        self, area: Qt.DockWidgetArea, panes: dict[str, QWidget], scrolls: bool = True
    ) -> None:
        """Dock panes as tabs of one another."""
        docks = [QDockWidget(name, self) for name in panes]
        for dock, (name, pane) in zip(docks, panes.items(), strict=True):
            dock.setObjectName(name)
            dock.setWidget(scroll_area(pane) if scrolls else pane)
            self.addDockWidget(area, self.docks.setdefault(name, dock))
            if dock is not docks[0]:
                self.tabifyDockWidget(docks[0], dock)
        docks[0].raise_()


def _load_opengl() -> None:
    """vispy would import it with the first volume, and hold the window for half a second."""
    preload_torch()  # Else it would wait for torch's libraries with the interpreter locked.
    import_module("OpenGL.GL")
