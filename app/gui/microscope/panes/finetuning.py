"""The panes of fine-tuning: the queue of frames, and the training on them."""

import time
from collections.abc import Callable
from datetime import datetime

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QSize
from PySide6.QtWidgets import QListWidget, QListWidgetItem, QWidget

from lfcore.io.frames.formats import FRAME_SUFFIXES
from lfcore.io.volumes.volume import TIFF_SUFFIXES
from lfcore.training.finetune.entries import QueueEntry
from lfcore.training.finetune.process import TuningProcess, TuningStatus
from lfcore.training.finetune.queue import enqueue

from ... import dialogs
from ...images import to_pixmap
from ...stable_layout import ElidedLabel
from ...tasks import TaskBar
from ...widgets import SpinBox, button, column, fill, row, tooltip_text, with_tooltip
from ..remembered import ModelChoice
from ..view_model import ViewModel

_INVITATION = "Fine-tuning adapts the model to the frames in the queue. It needs two or more."
_THUMBNAIL_PX = 56
# How often the queue is read while its pane is in view, to find what other processes have added.
_REFRESH_S = 1.0
# A longer curve of the loss is thinned to about this many points.
_MAX_CURVE_POINTS = 600


class QueuePane(QWidget):
    """The queue pane shows the frames that wait for fine-tuning, and adds and removes them."""

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model, self._queue_worker = view_model, view_model.session.queue_worker
        self._entries: list[QueueEntry] = []
        self.tasks = TaskBar()
        self.tasks.failed.connect(view_model.problem)
        self.list = with_tooltip(QListWidget(), "Frames of an unfamiliar specimen collect here")
        self.list.setViewMode(QListWidget.ViewMode.IconMode)
        self.list.setMovement(QListWidget.Movement.Static)
        self.list.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.list.setIconSize(QSize(_THUMBNAIL_PX, _THUMBNAIL_PX))
        self.list.setMinimumHeight(40)
        self.add_button = button("Add", "Queue the frame on show", self._add)
        self.files_button = button("Files…", "Queue frames from files", self._add_files)
        self.truth_button = button(
            "Truth…", "Attach the chosen frame's true stack, if you have one", self._attach
        )
        self.remove_button = button("Remove", "Take the chosen frames off the queue", self._remove)
        self._buttons = self.add_button, self.files_button, self.truth_button, self.remove_button
        for one in self._buttons:
            one.setMinimumWidth(56)
        fill(self, column(self.list, row(*self._buttons), stretch=0))
        view_model.watch(self, lambda: view_model.queue.entries, self._draw)
        view_model.watch(self, time.monotonic, self._queue_worker.refresh, _REFRESH_S)
        view_model.watch(self, self._possible, self._enable)

    @property
    def _chosen(self) -> list[QueueEntry]:
        return [self._entries[index.row()] for index in self.list.selectedIndexes()]

    def _possible(self) -> tuple[bool, bool, bool, bool]:
        """Return whether each of Add, Files, Truth and Remove can work now."""
        view_model, chosen = self._view_model, self._chosen
        result = view_model.preview.result
        has_frame = result is not None and result.capture.pixels is not None
        attachable = len(chosen) == 1 and not chosen[0].problem
        return has_frame, view_model.feed.scope is not None, attachable, bool(chosen)

    def _enable(self) -> None:
        for one, possible in zip(self._buttons, self._possible(), strict=True):
            one.setEnabled(possible)

    def _run(self, text: str, work: Callable[[], object], if_nothing: str = "") -> None:
        """Change the queue on a thread. `if_nothing` is the notice if `work` adds nothing."""

        def done(result: object) -> None:
            self._queue_worker.refresh()
            if if_nothing and not result:
                self._view_model.notice.emit(if_nothing)

        if not self.tasks.busy:
            self.tasks.run(text, lambda _: work(), done)

    def _add(self) -> None:
        if (result := self._view_model.preview.result) is not None:
            self._run(
                "Queueing", lambda: self._queue_worker.add(result), "The queue has one like it."
            )

    def _add_files(self) -> None:
        paths = dialogs.ask_for_files(
            self, "Queue frames", dialogs.name_filter("Images", FRAME_SUFFIXES)
        )
        if paths and (scope := self._view_model.feed.scope) is not None:
            nothing = "The queue has frames like these."
            self._run("Queueing", lambda: enqueue(self._queue_worker.queue, scope, paths), nothing)

    def _attach(self) -> None:
        (entry,), kinds = self._chosen, dialogs.name_filter("Stacks", TIFF_SUFFIXES)
        if path := dialogs.ask_for_file(self, "The frame's true stack", kinds):
            self._run(
                f"Reading {path.name}", lambda: self._queue_worker.queue.attach_truth(entry, path)
            )

    def _remove(self) -> None:
        chosen = self._chosen
        self._run("Removing", lambda: list(map(self._queue_worker.queue.remove, chosen)))

    def _draw(self) -> None:
        chosen = {entry.path for entry in self._chosen}
        self.list.clear()
        self._entries = list(self._view_model.queue.entries[::-1])
        for entry in self._entries:
            added = datetime.fromtimestamp(entry.added)
            text = "damaged" if entry.problem else f"{added:%H:%M}" + " ✓" * entry.has_truth
            picture = to_pixmap(np.stack([entry.thumbnail] * 3, -1))
            item = QListWidgetItem(picture, text, self.list)
            how = "Added by hand" if entry.by_hand else "Flagged"
            truth = ", with its true stack" * entry.has_truth
            item.setToolTip(
                tooltip_text(entry.problem or f"{how} on {added:%d %b %Y, %H:%M}{truth}")
            )
            item.setSelected(entry.path in chosen)


class TuningPane(QWidget):
    """The tuning pane starts fine-tuning, plots its loss, and offers the new model.

    The `queue` widget is shown beside it. `process` is the present or last training.
    """

    def __init__(self, view_model: ViewModel, models: ModelChoice, queue: QWidget) -> None:
        super().__init__()
        self._view_model, self._models = view_model, models
        self.process: TuningProcess | None = None
        self.about = ElidedLabel(lines=2)
        self.minutes = SpinBox(0.1, 1440, "How long it may train", "min", 1)
        self.minutes.setValue(5)
        self.start_button = button("Fine-tune", "The preview goes on meanwhile", self._start)
        self.cancel_button = button("Cancel", "The model and the queue stay", self.cancel)
        self.use_button = button("Use it", "Swap it in. The old one stays listed.", self._use)
        self.decline_button = button("Not now", "It stays listed under Model", models.remember)
        self.plot = pg.PlotWidget(background="k", enableMenu=False)
        with_tooltip(self.plot, "The training loss, step by step").setMinimumSize(80, 30)
        self.plot.hideAxis("bottom")
        self.plot.hideButtons()
        self._curve = self.plot.plot(pen="#4dd0e1")
        buttons = self.start_button, self.cancel_button, self.use_button, self.decline_button
        for one in buttons:
            one.setMinimumWidth(one.fontMetrics().horizontalAdvance(one.text()) + 12)
        side = column(self.about, self.plot, row(self.minutes, *buttons), stretch=1)
        fill(self, body := row(queue, side), 4)
        for index in (0, 1):
            body.layout().setStretch(index, 1)  # type: ignore[union-attr]
        view_model.watch(self, lambda: (self._status, view_model.queue), self._draw, 0.2)
        view_model.watch(None, lambda: self.running, self._ended)

    @property
    def running(self) -> bool:
        """Return whether a fine-tuning that this pane started is under way."""
        return self._status is not None and self._status.running

    @property
    def _status(self) -> TuningStatus | None:
        return self.process.status if self.process else None

    def cancel(self) -> None:
        """Stop the fine-tuning, if one is under way. The model and the queue stay as they are."""
        if self.process is not None and self.running:
            self.process.cancel()

    def _start(self) -> None:
        if (scope := self._view_model.feed.scope) is not None:
            model = self._view_model.preview_settings.model
            self.process = TuningProcess(scope, model=model, minutes=self.minutes.value())

    def _ended(self) -> None:
        if (status := self._status) is not None and not status.running:
            self._view_model.session.queue_worker.refresh()
            signal = self._view_model.problem if status.failed else self._view_model.notice
            signal.emit(status.message)

    def _use(self) -> None:
        if offered := self._view_model.queue.offered:
            self._models.use(offered.path)

    def _draw(self) -> None:
        status, queue = self._status, self._view_model.queue
        offered = None if self.running else queue.offered
        idle = not self.running and offered is None
        self.minutes.setEnabled(idle)
        self.start_button.setEnabled(idle and len(queue.entries) > 1)
        self.cancel_button.setEnabled(self.running)
        for answer in (self.use_button, self.decline_button):
            answer.setEnabled(offered is not None)
        curve = status.curve[:: len(status.curve) // _MAX_CURVE_POINTS + 1] if status else ()
        self._curve.setData([update.step for update in curve], [update.loss for update in curve])
        self.plot.showAxis("left", bool(curve))
        text = status.message if status else _INVITATION
        if offered is not None:
            text = f"A new model is {offered.gain_db:.2f} dB better on held-out frames."
        elif status and status.running and status.curve:
            text += (
                f", {status.share or 0:.0%}: {status.curve[-1].gain_db:+.2f} dB on held-out frames"
            )
        self.about.setText(text)
