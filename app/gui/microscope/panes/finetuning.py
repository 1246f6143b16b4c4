"""The fine-tune queue: its frames as thumbnails, and adding and removing them."""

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

_THUMBNAIL = 56


class QueuePane(QWidget):
    def __init__(self, hub: ViewModel) -> None:
        super().__init__()
        self._view_model, self._keeper = hub, hub.session.queue_worker
        self._entries: list[QueueEntry] = []
        self.tasks = TaskBar()
        self.tasks.failed.connect(hub.problem)
        self.list = with_tooltip(QListWidget(), "Frames of an unfamiliar specimen collect here")
        self.list.setViewMode(QListWidget.ViewMode.IconMode)
        self.list.setMovement(QListWidget.Movement.Static)
        self.list.setResizeMode(QListWidget.ResizeMode.Adjust)
        self.list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        self.list.setIconSize(QSize(_THUMBNAIL, _THUMBNAIL))
        self.list.setMinimumHeight(40)
        self.add_button = button("Add", "Queue the frame on show", self._add)
        self.files_button = button("Files…", "Queue frames from files", self._add_files)
        self.truth_button = button(
            "Truth…", "Attach the chosen frame's true stack, if you have one", self._attach
        )
        self.remove_button = button("Remove", "Take the chosen frames off the queue", self._remove)
        buttons = self.add_button, self.files_button, self.truth_button, self.remove_button
        for one in buttons:
            one.setMinimumWidth(56)
        fill(self, column(self.list, row(*buttons), stretch=0))
        hub.watch(self, lambda: hub.kept.entries, self._draw)
        hub.watch(self, time.monotonic, self._keeper.refresh, 1.0)
        hub.watch(self, self._possible, self._enable)

    @property
    def _chosen(self) -> list[QueueEntry]:
        return [self._entries[index.row()] for index in self.list.selectedIndexes()]

    def _possible(self) -> tuple[bool, bool, bool, bool]:
        hub, chosen = self._view_model, self._chosen
        shown = hub.preview.result is not None and hub.preview.result.capture.pixels is not None
        attachable = len(chosen) == 1 and not chosen[0].problem
        return shown, hub.feed.scope is not None, attachable, bool(chosen)

    def _enable(self) -> None:
        buttons = self.add_button, self.files_button, self.truth_button, self.remove_button
        for one, possible in zip(buttons, self._possible(), strict=True):
            one.setEnabled(possible)

    def _run(self, text: str, work: Callable[[], object], if_nothing: str = "") -> None:
        def done(result: object) -> None:
            self._keeper.refresh()
            if if_nothing and not result:
                self._view_model.notice.emit(if_nothing)

        if not self.tasks.busy:
            self.tasks.run(text, lambda _: work(), done)

    def _add(self) -> None:
        if (shown := self._view_model.preview.result) is not None:
            self._run("Queueing", lambda: self._keeper.add(shown), "The queue has one like it.")

    def _add_files(self) -> None:
        paths = dialogs.ask_for_files(
            self, "Queue frames", dialogs.name_filter("Images", FRAME_SUFFIXES)
        )
        if paths and (scope := self._view_model.feed.scope) is not None:
            nothing = "The queue has frames like these."
            self._run("Queueing", lambda: enqueue(self._keeper.queue, scope, paths), nothing)

    def _attach(self) -> None:
        (entry,), kinds = self._chosen, dialogs.name_filter("Stacks", TIFF_SUFFIXES)
        if path := dialogs.ask_for_file(self, "The frame's true stack", kinds):
            self._run(f"Reading {path.name}", lambda: self._keeper.queue.attach_truth(entry, path))

    def _remove(self) -> None:
        chosen = self._chosen
        self._run("Removing", lambda: list(map(self._keeper.queue.remove, chosen)))

    def _draw(self) -> None:
        chosen = {entry.path for entry in self._chosen}
        self.list.clear()
        self._entries = list(self._view_model.kept.entries[::-1])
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


# JOINED: Fine-tuning on the queue: starting it, watching the loss, and taking the new model.


_INVITATION = "Fine-tuning adapts the model to the frames in the queue. It needs two or more."
_MOST_POINTS = 600


class TuningPane(QWidget):
    """`queue` is shown beside it."""

    def __init__(self, hub: ViewModel, models: ModelChoice, queue: QWidget) -> None:
        super().__init__()
        self._view_model, self._models = hub, models
        self.process: TuningProcess | None = None
        self.about = ElidedLabel(lines=2)
        self.minutes = SpinBox(0.1, 1440, "How long it may train", "min", 1)
        self.minutes.setValue(5)
        self.start_button = button("Fine-tune", "The preview goes on meanwhile", self._start)
        self.cancel_button = button("Cancel", "The model and the queue stay", self.cancel)
        self.use_button = button("Use it", "Swap it in. The old one stays listed.", self._use)
        self.decline_button = button("Not now", "It stays listed under Model", models.keep)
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
        hub.watch(self, lambda: (self._status, hub.kept), self._draw, 0.2)
        hub.watch(None, lambda: self.running, self._ended)

    @property
    def running(self) -> bool:
        return self._status is not None and self._status.running

    @property
    def _status(self) -> TuningStatus | None:
        return self.process.status if self.process else None

    def cancel(self) -> None:
        if self.process is not None and self.running:
            self.process.cancel()

    def _start(self) -> None:
        if (scope := self._view_model.feed.scope) is not None:
            model = self._view_model.session.preview.settings.model
            self.process = TuningProcess(scope, model=model, minutes=self.minutes.value())

    def _ended(self) -> None:
        if (status := self._status) is not None and not status.running:
            self._view_model.session.queue_worker.refresh()
            (self._view_model.problem if status.failed else self._view_model.notice).emit(
                status.message
            )

    def _use(self) -> None:
        if offered := self._view_model.kept.offered:
            self._models.use(offered.path)

    def _draw(self) -> None:
        status, kept = self._status, self._view_model.kept
        offered = None if self.running else kept.offered
        idle = not self.running and offered is None
        self.minutes.setEnabled(idle)
        self.start_button.setEnabled(idle and len(kept.entries) > 1)
        self.cancel_button.setEnabled(self.running)
        for answer in (self.use_button, self.decline_button):
            answer.setEnabled(offered is not None)
        curve = status.curve[:: len(status.curve) // _MOST_POINTS + 1] if status else ()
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
