"""Whether the volume can be trusted: in words and colour, and as the score over time."""

import math

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

from lfcore.reconstruction.verdict import every_state

from ..widgets import fill, plain_label, row, with_tip
from .hub import Hub

_GOOD, _UNFAMILIAR, _FAULT, _NONE = "#2e7d32", "#a85f00", "#c62828", "#5f6368"
# The trace spans this factor to either side of the threshold.
_SPAN = 5
_MARGINS = 16


class Indicator(QWidget):
    def __init__(self, hub: Hub) -> None:
        super().__init__()
        self._hub, self._colour = hub, ""
        self.state, self.trace = plain_label(wrap=False), _Trace()
        self.state.setAlignment(Qt.AlignmentFlag.AlignCenter)
        # As wide as the longest verdict, so that a new one moves nothing.
        widest = max(map(self.state.fontMetrics().horizontalAdvance, every_state()))
        self.state.setMinimumWidth(widest + _MARGINS)
        with_tip(self.trace, "The score of the last frames. Over the line, a frame is flagged.")
        fill(self, row(self.state, self.trace), 2)
        hub.watch(None, lambda: (hub.preview.steady, hub.preview.scores), self._draw)

    def _draw(self) -> None:
        verdict = self._hub.preview.steady
        if verdict is None:
            text, colour, tip = "No volume to judge", _NONE, "Tells when not to trust the volume"
        else:
            text = verdict.state
            colour = _UNFAMILIAR if verdict.calls_for_fine_tuning else _FAULT
            if not verdict.flagged:
                colour = _GOOD if verdict.trusted else _NONE
            tip = f"Score {verdict.score:.3g}, threshold {verdict.threshold:.3g}. {verdict.remedy}"
        with_tip(self.state, tip).setText(text)
        if colour != self._colour:
            self._colour = colour
            self.state.setStyleSheet(
                f"QLabel {{ background: {colour}; color: white; border-radius: 4px; padding: 2px }}"
            )
        self.trace.scores = self._hub.preview.scores
        self.trace.update()


class _Trace(QWidget):
    """Scores over their threshold, on a log scale, with the newest on the right."""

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
