"""The microscope tab: the viewers in the middle, and the panes docked around them."""

import threading
from collections.abc import Mapping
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
from .sources import SourceController, find_bead_stack
from .status import StatusBar
from .view_model import ViewModel
from .viewers.aperture import ApertureViewer
from .viewers.frame import FrameViewer
from .viewers.residual import ResidualViewer
from .viewers.tabs import ViewerTabs

_AREA = Qt.DockWidgetArea
_RECORDING_STYLE = (
    "QToolButton { background: #c62828; color: white; border-radius: 3px; padding: 3px }"
)
_RECORDING_PADDING = QSize(4, 2)
_PANE_OF = {CameraStatus: "Camera", SimulationSettings: "Simulation", FileStatus: "Files"}


class MicroscopeTab(QMainWindow):
    """The microscope tab shows a camera, files or the simulation as live volumes.

    It builds the view model, the actions, the viewers and the panes, and connects them. If nothing
    has been opened by its first paint, it starts the simulation.
    """

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self.setWindowFlags(Qt.WindowType.Widget)
        self.view_model = view_model = ViewModel(preferences)
        models = ModelChoice(view_model)
        self.sources = sources = SourceController(view_model, models, self)
        self._region_memory, self.viewers = RegionMemory(view_model), ViewerTabs(view_model)
        self.message_area = self.viewers.message_area
        self.saving = Saver(view_model, sources, self.viewers)
        self.movie_maker = MovieMaker(view_model, self.saving, self.viewers)
        self.commands = actions = MicroscopeActions(
            self, view_model, sources, self.saving, self.movie_maker
        )
        self.calibration: CalibrationDialog | None = None
        actions.calibrate.triggered.connect(self._calibrate)
        view_model.bead_stack_chosen.connect(self._calibrate_with_stack)
        self.camera = CameraPane(view_model, sources, actions.play, actions.snap)
        self.simulation = SimulationPane(view_model, sources)
        self.files = FilePane(view_model, sources, actions.play)
        self.preview = ReconstructionPane(
            view_model, models, actions.choose_scope, actions.calibrate
        )
        self.recording = RecordingPane(view_model, actions.record)
        self.frame, self.aperture = FrameViewer(view_model), ApertureViewer(view_model)
        self.residual = ResidualViewer(view_model)
        self.display, self.traces = DisplayPane(view_model), TracesPane(view_model, actions.export)
        self.queue = QueuePane(view_model)
        self.tuning = TuningPane(view_model, models, self.queue)
        self.status = StatusBar(
            view_model, self.saving.tasks, self.movie_maker.tasks, self.queue.tasks
        )
        self.setCentralWidget(self.viewers)
        self.setStatusBar(self.status)
        self._build_toolbar()
        self.docks: dict[str, QDockWidget] = {}
        self._build_docks()
        self._usual_layout: QByteArray | None = None
        self._resume = self._painted = False
        view_model.watch(None, lambda: type(view_model.feed.status), self._follow_the_source)

    def open_paths(self, paths: list[Path]) -> None:
        """Open files that were dropped on the window or named on the command line."""
        if found := find_bead_stack(paths, self.view_model.feed.scope):
            self._calibrate_with_stack(*found)
        else:
            self.sources.open_paths(paths)

    def ask_to_open(self) -> None:
        """Ask the user for files, and open them."""
        self.commands.open.trigger()

    def unfinished_work(self) -> str:
        """Return sentences on what closing now would end or lose, or an empty string."""
        work = {
            "A recording is running. The frames so far will be kept.": self.view_model.is_recording,
            "A file is still being saved, and would be lost.": self.saving.tasks.busy,
            "A movie is not finished, and would be lost.": self.movie_maker.tasks.busy,
            "The traces have not been exported.": self.view_model.unsaved_traces,
            "Fine-tuning is running, and would be cancelled.": self.tuning.running,
            "A refinement of the PSF is not saved, and would be lost.": self.calibration
            and self.calibration.has_unsaved_refinement,
        }
        return " ".join(sentence for sentence, under_way in work.items() if under_way)

    def shut_down(self) -> None:
        """Store the regions and the layout, cancel all work, and ask the session to end."""
        self._region_memory.sync()
        self.view_model.preferences.set("docks", self.saveState().toBase64().toStdString())
        self.saving.tasks.cancel()
        self.movie_maker.tasks.cancel()
        self.tuning.cancel()
        if self.calibration is not None:
            self.calibration.refinement.tasks.cancel()
        self.view_model.stop()

    def reset_layout(self) -> None:
        """Put the docks back where they are at a first start."""
        self.restoreState(self._usual_layout or QByteArray())
        self._raise_source_pane()

    def hideEvent(self, event: QHideEvent) -> None:
        """Pause the simulation or a file that loops, which would only slow other work."""
        feed = self.view_model.feed
        live = isinstance(feed.status, CameraStatus) or getattr(feed.status, "following", False)
        self._resume = feed.playing and not (live or feed.opening or self.view_model.is_recording)
        if self._resume:
            self.view_model.session.feed.play(False)

    def showEvent(self, event: QShowEvent) -> None:
        """Restore the stored layout the first time, and resume what `hideEvent` paused."""
        if self._usual_layout is None:  # Docks take sizes only once the window has its own.
            names = "Camera", "Reconstruction", "Frame", "Display", "Traces"
            docks = [self.docks[name] for name in names]
            self.resizeDocks(docks[:4], [300] * 4, Qt.Orientation.Horizontal)
            self.resizeDocks(docks, [285, 265, 310, 240, 165], Qt.Orientation.Vertical)
            self._usual_layout = self.saveState()
            stored = self.view_model.preferences.get("docks", "")
            self.restoreState(QByteArray.fromBase64(stored.encode()))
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

    def _calibrate(self) -> CalibrationDialog:
        if self.calibration is None:
            self.calibration = CalibrationDialog(self.view_model, self.sources, self)
        self.calibration.show()
        self.calibration.raise_()
        return self.calibration

    def _calibrate_with_stack(self, stack: Path, optics: Path | None) -> None:
        if self.view_model.is_recording:
            self.view_model.problem.emit("Stop the recording before you calibrate.")
        else:
            self._calibrate().take_bead_stack(stack, optics)

    def _follow_the_source(self) -> None:
        """Raise the pane of a new camera or file.

        The simulation takes seconds to start, and by then the user may be in another pane.
        """
        if not isinstance(self.view_model.feed.status, SimulationSettings):
            self._raise_source_pane()

    def _raise_source_pane(self) -> None:
        if name := _PANE_OF.get(type(self.view_model.feed.status)):
            self.docks[name].raise_()

    def _build_toolbar(self) -> None:
        actions, bar = self.commands, self.addToolBar("Controls")
        bar.setObjectName("Controls")
        bar.setMovable(False)
        bar.toggleViewAction().setVisible(False)
        for group in (
            [actions.open, actions.calibrate],
            [actions.play, actions.snap, actions.record],
            [actions.save_volume, actions.save_picture],
        ):
            bar.addActions(group)
            bar.addSeparator()
        for action in (actions.play, actions.record):  # Their texts change.
            button = cast(QToolButton, bar.widgetForAction(action))
            button.setFixedSize(reserved_size(button) + _RECORDING_PADDING)
        view_model, record = self.view_model, bar.widgetForAction(actions.record)
        view_model.watch(
            None,
            lambda: view_model.is_recording,
            lambda: record.setStyleSheet(_RECORDING_STYLE * view_model.is_recording),
        )

    def _build_docks(self) -> None:
        left, right = _AREA.LeftDockWidgetArea, _AREA.RightDockWidgetArea
        self.setTabPosition(_AREA.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        self.setCorner(Qt.Corner.BottomLeftCorner, left)
        self.setCorner(Qt.Corner.BottomRightCorner, right)
        source = {"Camera": self.camera, "Simulation": self.simulation, "Files": self.files}
        self._dock(left, source)
        self._dock(left, {"Reconstruction": self.preview, "Recording": self.recording})
        pictures = {"Frame": self.frame, "Sub-aperture": self.aperture, "Residual": self.residual}
        self._dock(right, pictures, scrolls=False)
        self._dock(right, {"Display": self.display})
        self._dock(
            _AREA.BottomDockWidgetArea,
            {"Traces": self.traces, "Fine-tuning": self.tuning},
            scrolls=False,
        )

    def _dock(
        self, area: Qt.DockWidgetArea, panes: Mapping[str, QWidget], scrolls: bool = True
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
    """Import OpenGL early. vispy would at the first volume, and hold the window for 0.5 s."""
    preload_torch()  # Else it would wait for torch's libraries with the interpreter locked.
    import_module("OpenGL.GL")
