"""Fine-tuning on the queue: starting it, watching the loss, and taking the new model."""

import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from lfcore.workflows.tuning_process import TuningProcess, TuningStatus

from ..steady import SteadyLabel
from ..widgets import Number, button, column, fill, row, with_tip
from .hub import Hub
from .models import Models

_INVITATION = "Fine-tuning adapts the model to the frames in the queue. It needs two or more."
_MOST_POINTS = 600


class TuningPane(QWidget):
    """`queue` is shown beside it."""

    def __init__(self, hub: Hub, models: Models, queue: QWidget) -> None:
        super().__init__()
        self._hub, self._models = hub, models
        self.process: TuningProcess | None = None
        self.about = SteadyLabel(lines=2)
        self.minutes = Number(0.1, 1440, "How long it may train", "min", 1)
        self.minutes.setValue(5)
        self.start_button = button("Fine-tune", "The preview goes on meanwhile", self._start)
        self.cancel_button = button("Cancel", "The model and the queue stay", self.cancel)
        self.use_button = button("Use it", "Swap it in. The old one stays listed.", self._use)
        self.decline_button = button("Not now", "It stays listed under Model", models.keep)
        self.plot = pg.PlotWidget(background="k", enableMenu=False)
        with_tip(self.plot, "The training loss, step by step").setMinimumSize(80, 30)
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
        if (scope := self._hub.feed.scope) is not None:
            model = self._hub.session.preview.settings.model
            self.process = TuningProcess(scope, model=model, minutes=self.minutes.value())

    def _ended(self) -> None:
        if (status := self._status) is not None and not status.running:
            self._hub.session.keeper.refresh()
            (self._hub.problem if status.failed else self._hub.notice).emit(status.message)

    def _use(self) -> None:
        if offered := self._hub.kept.offered:
            self._models.use(offered.path)

    def _draw(self) -> None:
        status, kept = self._status, self._hub.kept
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
