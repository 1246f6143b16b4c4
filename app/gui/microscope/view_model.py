"""What the panes of the microscope tab share: the session, its newest state, and the look."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import QObject, QPoint, QRectF, QTimer, Signal
from PySide6.QtWidgets import QWidget

from lfcore.acquisition.files import FileStatus
from lfcore.acquisition.micromanager import CameraStatus
from lfcore.acquisition.recorder import RecordingStatus
from lfcore.analysis.regions import Point, Region
from lfcore.live.session import LiveSession

from ..preferences import Preferences
from ..tasks import TaskBar
from .display import DisplaySettings, VolumeScene, brightest_light

MAX_REGIONS = 64

_log = logging.getLogger(__name__)


@dataclass
class _Watch:
    widget: QWidget | None
    inputs: Callable[[], object]
    draw: Callable[[], None]
    every_s: float
    drawn: object = ...
    due: float = 0.0


class ViewModel(QObject):
    """It polls the session. `feed`, `preview`, `kept` and `recording` change only at a poll.

    `cursor` is where the slices cross, and `frame_view` the part of the frame on show.
    """

    problem = Signal(str)
    notice = Signal(str)

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self.preferences, self.session = preferences, LiveSession()
        self.feed, self.preview = self.session.feed.state, self.session.preview.state
        self.kept = self.session.queue_worker.state
        self.recording: RecordingStatus | None = None
        self.display = DisplaySettings()
        self.cursor: Point | None = None
        self.frame_view = QRectF()
        self.tasks = TaskBar()
        self.tasks.failed.connect(self.problem)
        self.problem.connect(self._note)
        self._from_session = False
        self.notice.connect(lambda text: _log.info("%s", text))
        self._watches: list[_Watch] = []
        self._scene: tuple[object, VolumeScene | None] = None, None
        self._brightest, self._regions_made = 0.0, 0
        self._timer = QTimer(self, interval=25)
        self._timer.timeout.connect(self.poll)
        self._timer.start()
        keeper = self.session.queue_worker
        self.watch(None, lambda: self.feed.scope, lambda: keeper.use_scope(self.feed.scope))
        self.watch(None, lambda: self.preview.result, self._collect)

    @property
    def is_recording(self) -> bool:
        return self.recording is not None and not self.recording.finished

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.session.preview.traces.regions

    @property
    def unsaved_traces(self) -> bool:
        return self.session.preview.traces.unexported()

    @property
    def opened(self) -> tuple[Path, ...]:
        """The files on show, or the camera's configuration."""
        status = self.feed.status
        if isinstance(status, CameraStatus):
            return (status.configuration.absolute(),)
        return status.paths if isinstance(status, FileStatus) else ()

    @property
    def scene(self) -> VolumeScene | None:
        shown = self.preview.result
        if self._scene[0] != (shown, self.display):
            if shown is not None and (self.display.automatic or not self._brightest):
                self._brightest = brightest_light(shown.volume, self._brightest)
            scene = (
                VolumeScene.of(shown.volume, self.display, self._brightest, shown.corner_um)
                if shown
                else None
            )
            self._scene = (shown, self.display), scene
        return self._scene[1]

    def watch(
        self,
        widget: QWidget | None,
        inputs: Callable[[], object],
        draw: Callable[[], None],
        every_s: float = 0.0,
    ) -> None:
        """Call `draw` when `inputs` has changed and the widget, if one is given, is in view."""
        self._watches.append(_Watch(widget, inputs, draw, every_s))

    def change_preview(self, **changes: Any) -> None:
        preview = self.session.preview
        if (settings := replace(preview.settings, **changes)) != preview.settings:
            preview.change(settings)

    def set_regions(self, regions: list[Region]) -> None:
        self.session.preview.traces.set_regions(regions)

    def add_region(self) -> None:
        """A box of a tenth of the field, around the cursor."""
        if (scene := self.scene) is None:
            self.notice.emit("Regions are placed in a volume, and there is none yet.")
        elif len(self.regions) >= MAX_REGIONS:
            self.problem.emit(f"There can be at most {MAX_REGIONS} regions.")
        else:
            middle = np.array(self.cursor or (scene.low + scene.high) / 2).clip(
                scene.low, scene.high
            )
            half = np.maximum(np.ptp(scene.bounds, 0)[1:].min() / 20, scene.voxel)
            low, high = (tuple((middle + side * half).tolist()) for side in (-1, 1))
            self.set_regions([*self.regions, self.new_region(low, high)])

    def new_region(self, low_um: Point, high_um: Point, name: str = "") -> Region:
        """With a key of its own. Without a `name`, it gets a number that no other region has."""
        key = number = self._regions_made = self._regions_made + 1
        while any(region.name == f"Region {number}" for region in self.regions):
            number += 1
        return Region(key, name or f"Region {number}", low_um, high_um)

    def _collect(self) -> None:
        """A frame that is flagged only in passing is not queued."""
        shown, steady = self.preview.result, self.preview.steady
        if shown is not None and steady is not None and steady.calls_for_fine_tuning:
            self.session.queue_worker.collect(shown)

    def _note(self, problem: str) -> None:
        self._from_session = False
        if problem:
            _log.warning("%s", problem)

    def stop(self) -> None:
        self._timer.stop()
        self._watches.clear()
        self.tasks.cancel()
        self.session.close(timeout_s=0)

    def poll(self, *, at_once: bool = False) -> None:
        """`at_once` also draws the views whose turn has not come."""
        session, before, name = self.session, self.recording, self.feed.name
        messages = [session.messages.popleft() for _ in range(len(session.messages))]
        self.feed, self.preview = session.feed.state, session.preview.state
        self.kept = session.queue_worker.state
        recorder = session.feed.recorder
        self.recording = now = recorder.status if recorder else None
        if self.feed.name != name and self._from_session:
            self.problem.emit("")  # What went wrong with another source is past.
        for message in messages:
            self.problem.emit(message)
            self._from_session = True
        if now is not None and now.finished and now is not before:
            (self.problem if now.problem else self.notice).emit(now.summary)
        for watch in self._watches:
            start = time.perf_counter()
            early = start < watch.due and not at_once
            if early or (watch.widget and not _in_view(watch.widget)):
                continue
            if (inputs := watch.inputs()) != watch.drawn:
                watch.drawn = inputs
                watch.draw()
                # A view that is slow to draw is drawn less often.
                watch.due = start + max(watch.every_s, 5 * (time.perf_counter() - start))


def _in_view(widget: QWidget) -> bool:
    """A dock behind another's tab counts as visible, but is parked outside the window."""
    window = widget.window()
    place = widget.rect().translated(widget.mapTo(window, QPoint()))
    return widget.isVisible() and not window.isMinimized() and place.intersects(window.rect())
