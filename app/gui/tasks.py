"""Slow work off the window's thread, with its progress and a way to cancel it."""

import threading
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QHBoxLayout, QProgressBar, QPushButton, QWidget

from lfcore.common.errors import error_message
from lfcore.common.progress import Progress

from .stable_layout import ElidedLabel

_POLL_MS = 30
_BAR_STEPS = 1000


class TaskBar(QWidget):
    """A task bar runs one task at a time on a thread, and shows its progress and a Cancel button.

    It is hidden while there is no task, and a new task cancels the old one. The signal `failed`
    carries a message for the user. `ended` comes after every task, however it ends.
    """

    failed = Signal(str)
    ended = Signal()

    def __init__(self) -> None:
        super().__init__()
        self._task: _Task | None = None
        self._watched: Progress | None = None
        self._text, self._bar = ElidedLabel(), QProgressBar(textVisible=False)
        self._bar.setFixedSize(70, 12)
        self._text.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.cancel_button = QPushButton("Cancel")
        self.cancel_button.clicked.connect(self.cancel)
        self._row = layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        for widget in (self._text, self._bar, self.cancel_button):
            layout.addWidget(widget, int(widget is self._text))
        self._timer = QTimer(self, interval=_POLL_MS)
        self._timer.timeout.connect(self._poll)
        self.hide()

    @property
    def busy(self) -> bool:
        """A task bar is busy from `run` until that task has ended or been cancelled."""
        return self._task is not None

    def add(self, widget: QWidget) -> None:
        """Put a further control before the button that cancels."""
        self._row.insertWidget(2, widget)

    def run(
        self,
        text: str,
        work: Callable[[Progress], Any],
        done: Callable[[Any], object] | None = None,
    ) -> None:
        """Call `work(progress)` on a thread, and then `done(result)` on the window's thread.

        The bar shows `text` until the work reports another.
        """
        self.cancel()
        self._task = _Task(work, done)
        self._task.progress.text = text
        self._task.start()
        self._timer.start()
        self._show_progress(self._task.progress)
        self.show()

    def watch(self, progress: Progress | None) -> None:
        """Show the progress of work that runs elsewhere, or hide the bar for None."""
        self._watched = progress
        self.setVisible(progress is not None)
        if progress is not None:
            self._show_progress(progress)

    def cancel(self) -> None:
        """Ask the work to stop when it next reports progress, and drop its result in any case."""
        if self._watched is not None:
            self._watched.cancel()
        if self._task is not None:
            self._task.progress.cancel()
            self._end()
            self.ended.emit()

    def _end(self) -> None:
        self._task = None
        self._timer.stop()
        self.hide()

    def _show_progress(self, progress: Progress) -> None:
        self._text.setText(progress.text)
        self._bar.setMaximum(0 if progress.share is None else _BAR_STEPS)
        self._bar.setValue(round(_BAR_STEPS * (progress.share or 0)))

    def _poll(self) -> None:
        if (task := self._task) is None:
            return
        if task.is_alive():
            self._show_progress(task.progress)
            return
        self._end()
        if task.error:
            self.failed.emit(task.error)
        elif task.done is not None:
            task.done(task.result)
        self.ended.emit()


def is_any_task_running() -> bool:
    """Return whether some task's thread is still at work, even though it was cancelled."""
    return any(isinstance(thread, _Task) for thread in threading.enumerate())


class _Task(threading.Thread):
    """This thread runs one piece of work, and keeps its `result` or the message of its `error`."""

    def __init__(
        self, work: Callable[[Progress], Any], done: Callable[[Any], object] | None
    ) -> None:
        super().__init__(name="task", daemon=True)
        self.work, self.done, self.progress = work, done, Progress()
        self.result: Any = None
        self.error = ""

    def run(self) -> None:
        try:
            self.result = self.work(self.progress)
        except Exception as error:
            if not self.progress.cancelled:
                self.error = error_message(error)
