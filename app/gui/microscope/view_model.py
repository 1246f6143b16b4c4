"""The state that the viewers and panes of the microscope tab share, and when they redraw."""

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
from lfcore.live.reconstructors import PreviewSettings
from lfcore.live.session import LiveSession

from ..preferences import Preferences
from ..tasks import TaskBar
from .display import DisplaySettings, VolumeScene, reference_brightness

MAX_REGIONS = 64
# A new region's side, as a share of the field's shorter side.
_NEW_REGION_SHARE = 0.1
_POLL_MS = 25
# A view waits this many times as long as it took to draw, so a slow one cannot hold the window.
_REST_FACTOR = 5

_log = logging.getLogger(__name__)


@dataclass
class _Watch:
    """A watch holds the arguments of `ViewModel.watch`, what it last drew, and its next turn."""

    widget: QWidget | None
    inputs: Callable[[], object]
    draw: Callable[[], None]
    every_s: float
    drawn: object = ...
    due: float = 0.0


class ViewModel(QObject):
    """The view model polls the live `session` on a timer, and redraws the widgets that `watch` it.

    `feed`, `preview`, `queue` and `recording` are the states of the session's parts. They change
    only at a poll, so all widgets see the same ones. `display` says how volumes are drawn, `cursor`
    is where the slices cross, and `frame_view` is the part of the frame on show, in pixels. `tasks`
    runs slow work that has no bar of its own.

    `problem` and `notice` carry messages for the user. An empty problem withdraws the last one.
    `bead_stack_chosen` carries a stack to calibrate with, and its optics file or None.
    """

    problem = Signal(str)
    notice = Signal(str)
    bead_stack_chosen = Signal(object, object)

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self.preferences, self.session = preferences, LiveSession()
        self.feed, self.preview = self.session.feed.state, self.session.preview.state
        self.queue = self.session.queue_worker.state
        self.recording: RecordingStatus | None = None
        self.display = DisplaySettings()
        self.cursor: Point | None = None
        self.frame_view = QRectF()
        self.tasks = TaskBar()
        self.tasks.failed.connect(self.problem)
        self.problem.connect(self._log_problem)
        self._problem_is_from_session = False
        self.notice.connect(lambda text: _log.info("%s", text))
        self._watches: list[_Watch] = []
        self._scene: tuple[object, VolumeScene | None] = None, None
        self._brightest, self._regions_made = 0.0, 0
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self.poll)
        self._timer.start()
        queue_worker = self.session.queue_worker
        self.watch(None, lambda: self.feed.scope, lambda: queue_worker.use_scope(self.feed.scope))
        self.watch(None, lambda: self.preview.result, self._collect)

    @property
    def is_recording(self) -> bool:
        """Return whether a recording is running or still being written."""
        return self.recording is not None and not self.recording.finished

    @property
    def preview_settings(self) -> PreviewSettings:
        """Return the settings of the reconstruction. A change shows here before the next poll."""
        return self.session.preview.settings

    @property
    def regions(self) -> tuple[Region, ...]:
        """Return the regions of interest that are traced."""
        return self.session.preview.traces.regions

    @property
    def unsaved_traces(self) -> bool:
        """Return whether the traces have samples that no export holds."""
        return self.session.preview.traces.has_unexported()

    @property
    def opened(self) -> tuple[Path, ...]:
        """Return the files on show or the camera's configuration. The simulation has none."""
        status = self.feed.status
        if isinstance(status, CameraStatus):
            return (status.configuration.absolute(),)
        return status.paths if isinstance(status, FileStatus) else ()

    @property
    def scene(self) -> VolumeScene | None:
        """Return the volume on show, clipped and scaled for drawing, or None if there is none."""
        result = self.preview.result
        if self._scene[0] != (result, self.display):
            if result is not None and (self.display.automatic or not self._brightest):
                self._brightest = reference_brightness(result.volume, self._brightest)
            scene = (
                VolumeScene.from_volume(
                    result.volume, self.display, self._brightest, result.corner_um
                )
                if result
                else None
            )
            self._scene = (result, self.display), scene
        return self._scene[1]

    def watch(
        self,
        widget: QWidget | None,
        inputs: Callable[[], object],
        draw: Callable[[], None],
        every_s: float = 0.0,
    ) -> None:
        """Call `draw` at each poll at which the value of `inputs()` has changed.

        With a `widget`, neither is called while that is out of view. Draws are at least `every_s`
        apart.
        """
        self._watches.append(_Watch(widget, inputs, draw, every_s))

    def disable_while_recording(self, widget: QWidget) -> None:
        """Grey out a widget whenever a recording is running."""
        self.watch(widget, lambda: self.is_recording, lambda: widget.setDisabled(self.is_recording))

    def change_preview(self, **changes: Any) -> None:
        """Set these fields of the `PreviewSettings`. If none differs, the preview is left alone."""
        preview = self.session.preview
        if (settings := replace(preview.settings, **changes)) != preview.settings:
            preview.change(settings)

    def set_regions(self, regions: list[Region]) -> None:
        """Replace the regions of interest. Those whose key remains keep their traces."""
        self.session.preview.traces.set_regions(regions)

    def add_region(self) -> None:
        """Place a region around the cursor, or else in the volume's middle."""
        if (scene := self.scene) is None:
            self.notice.emit("Regions are placed in a volume, and there is none yet.")
        elif len(self.regions) >= MAX_REGIONS:
            self.problem.emit(f"There can be at most {MAX_REGIONS} regions.")
        else:
            middle = np.clip(self.cursor or scene.centre_um, scene.low_um, scene.high_um)
            half = np.maximum(
                np.ptp(scene.bounds_um, 0)[1:].min() * _NEW_REGION_SHARE / 2, scene.voxel_um
            )
            low, high = (tuple((middle + side * half).tolist()) for side in (-1, 1))
            self.set_regions([*self.regions, self.new_region(low, high)])

    def new_region(self, low_um: Point, high_um: Point, name: str = "") -> Region:
        """Return a region between two (z, y, x) corners, with a new key. It is not placed yet.

        Without a `name`, it gets a number that no other region has.
        """
        key = number = self._regions_made = self._regions_made + 1
        while any(region.name == f"Region {number}" for region in self.regions):
            number += 1
        return Region(key, name or f"Region {number}", low_um, high_um)

    def _collect(self) -> None:
        """Queue the frame on show for fine-tuning, unless it is flagged only in passing."""
        result, steady = self.preview.result, self.preview.steady
        if result is not None and steady is not None and steady.calls_for_fine_tuning:
            self.session.queue_worker.collect(result)

    def _log_problem(self, problem: str) -> None:
        self._problem_is_from_session = False
        if problem:
            _log.warning("%s", problem)

    def stop(self) -> None:
        """Stop polling, cancel the tasks, and ask the session to end without waiting for it."""
        self._timer.stop()
        self._watches.clear()
        self.tasks.cancel()
        self.session.close(timeout_s=0)

    def poll(self, *, at_once: bool = False) -> None:
        """Fetch the session's states and messages, and redraw the widgets whose inputs changed.

        With `at_once`, that includes those whose turn has not come.
        """
        session, before, name = self.session, self.recording, self.feed.name
        messages = [session.messages.popleft() for _ in range(len(session.messages))]
        self.feed, self.preview = session.feed.state, session.preview.state
        self.queue = session.queue_worker.state
        recorder = session.feed.recorder
        self.recording = now = recorder.status if recorder else None
        if self.feed.name != name and self._problem_is_from_session:
            self.problem.emit("")  # What went wrong with another source is past.
        for message in messages:
            self.problem.emit(message)
            self._problem_is_from_session = True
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
                watch.due = start + max(watch.every_s, _REST_FACTOR * (time.perf_counter() - start))


def _in_view(widget: QWidget) -> bool:
    """Return whether a widget can be seen.

    Qt calls a dock behind another's tab visible, but parks it outside the window.
    """
    window = widget.window()
    place = widget.rect().translated(widget.mapTo(window, QPoint()))
    return widget.isVisible() and not window.isMinimized() and place.intersects(window.rect())
