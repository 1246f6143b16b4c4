"""The state of the live view at a glance: the status bar, and the indicator of the verdict."""

import math

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QStatusBar, QWidget

from lfcore.common.progress import Progress
from lfcore.common.units import format_duration
from lfcore.reconstruction.quality.verdict import all_verdict_states

from ..stable_layout import ElidedLabel, TaskRow
from ..tasks import TaskBar
from ..widgets import fill, plain_label, row, with_tooltip
from .view_model import ViewModel

_TIP = (
    "Latency runs from a frame's arrival to its finished volume. The preview always takes the "
    "newest frame and skips the rest. A recording skips none."
)
# The user is told when more than this share of the recorder's buffer waits for the disk.
_BACKLOG_WARNING = 0.1

_GOOD, _SHORTFALL, _FAULT, _NONE = "#2e7d32", "#a85f00", "#c62828", "#5f6368"
# The score plot spans this factor to either side of the threshold.
_SPAN = 5
_MARGINS_PX = 16


class StatusBar(QStatusBar):
    """The status bar shows the rates and the latency, and the progress of slow work.

    `busy` is the progress bar of the feed and the preview. The bars in `tasks` appear beside it
    while they have work.
    """

    def __init__(self, view_model: ViewModel, *tasks: TaskBar) -> None:
        super().__init__(sizeGripEnabled=False)
        self._view_model = view_model
        self.text, self.busy = with_tooltip(ElidedLabel(), _TIP), TaskBar()
        self.busy.cancel_button.clicked.connect(self._cancel)
        self.addWidget(TaskRow(self.text, [self.busy, view_model.tasks, *tasks]), 1)
        view_model.watch(self, self._summary, lambda: self.text.setText(self._summary()), 0.25)
        view_model.watch(self, self._work, self._show_work)

    def _work(self) -> tuple[str, float | None]:
        opening = self._view_model.feed.opening
        return (opening.text, opening.share) if opening else (self._view_model.preview.busy, None)

    def _show_work(self) -> None:
        progress = self._view_model.feed.opening
        if progress is None and self._view_model.preview.busy:
            (progress := Progress()).report(None, self._view_model.preview.busy)
        self.busy.watch(progress)

    def _cancel(self) -> None:
        """Stop the preview's work. If a source is being opened, the bar has cancelled that."""
        if self._view_model.feed.opening is None:
            self._view_model.session.preview.cancel()

    def _summary(self) -> str:
        view_model = self._view_model
        feed, preview, recording = view_model.feed, view_model.preview, view_model.recording
        parts = [preview.result.device.upper()] if preview.result and preview.result.device else []
        if feed.playing:
            parts += [f"{'Camera' if feed.recordable else 'Files'} {feed.frames_per_second:.1f}/s"]
            if preview.result is not None:
                parts += [
                    f"Volumes {preview.volumes_per_second:.1f}/s",
                    f"Latency {1000 * preview.result.latency_s:.0f} ms",
                    f"{preview.skipped:,} skipped by the preview",
                ]
        elif feed.streams:
            parts += ["Paused"]
        if recording is not None and not recording.finished:
            left = format_duration(recording.seconds_left)
            parts[:0] = [f"Recorded {recording.frames:,}, room for {left}"]
            if recording.backlog > _BACKLOG_WARNING:
                parts[:0] = [f"The disk is behind: buffer {recording.backlog:.0%} full"]
        return "   ·   ".join(parts)


class VerdictIndicator(QWidget):
    """The verdict indicator says in words and colour what the checks have found.

    It is red where the frame is at fault, and amber where only its reconstruction is. Beside that
    `state`, it plots the scores of the last frames.
    """

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model, self._colour = view_model, ""
        self.state, self.plot = plain_label(wrap=False), _ScorePlot()
        self.state.setAlignment(Qt.AlignmentFlag.AlignCenter)
        # As wide as the longest verdict, so that a new one moves nothing.
        widest = max(map(self.state.fontMetrics().horizontalAdvance, all_verdict_states()))
        self.state.setMinimumWidth(widest + _MARGINS_PX)
        with_tooltip(self.plot, "The score of the last frames. Over the line, a frame is flagged.")
        fill(self, row(self.state, self.plot), 2)
        view_model.watch(
            None, lambda: (view_model.preview.steady, view_model.preview.scores), self._draw
        )

    def _draw(self) -> None:
        verdict = self._view_model.preview.steady
        if verdict is None:
            text, colour, tip = "No volume to judge", _NONE, "Tells what the checks have found"
        else:
            text = verdict.state
            colour = _SHORTFALL if verdict.frame_is_sound else _FAULT
            if not verdict.flagged:
                colour = _GOOD if verdict.trusted else _NONE
            score = f"Score {verdict.score:.3g}, threshold {verdict.threshold:.3g}."
            tip = f"{verdict.summary} {score} {verdict.remedy}"
        with_tooltip(self.state, tip).setText(text)
        if colour != self._colour:
            self._colour = colour
            self.state.setStyleSheet(
                f"QLabel {{ background: {colour}; color: white; border-radius: 4px; padding: 2px }}"
            )
        self.plot.scores = self._view_model.preview.scores
        self.plot.update()


class _ScorePlot(QWidget):
    """A score plot draws each score over its threshold on a log scale, newest on the right."""

    scores: tuple[float, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self.setFixedSize(180, 24)

    def paintEvent(self, event: QPaintEvent) -> None:
        width, middle = self.width(), self.height() / 2
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), "black")
            painter.setPen(QPen(QColor("#f9a825"), 1, Qt.PenStyle.DashLine))
            painter.drawLine(QPointF(0, middle), QPointF(width, middle))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QPen(QColor("white"), 1.3))
            heights = (math.log(min(max(s, 1 / _SPAN), _SPAN), _SPAN) for s in self.scores[::-1])
            points = [
                QPointF(width - 2 - 2 * age, middle - (middle - 2) * height)
                for age, height in enumerate(heights)
            ]
            if points:
                painter.drawPolyline(points)
                painter.drawEllipse(points[0], 1, 1)
