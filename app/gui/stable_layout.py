"""Widgets that show changing things without moving any control.

A control that moves between the aim and the click makes the click miss, or hit its neighbour. So no
size in the window depends on a text that changes, and no message takes room of its own.
"""

from bisect import bisect_left
from collections.abc import Sequence

from PySide6.QtCore import QEvent, QObject, QRect, QSize, Qt
from PySide6.QtGui import QAction, QHelpEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import (
    QFrame,
    QLabel,
    QScrollArea,
    QSizePolicy,
    QStyle,
    QStyleOptionToolButton,
    QToolButton,
    QToolTip,
    QWidget,
)

from .widgets import fill, row, tooltip_text

_LAYOUT_CHANGES = QEvent.Type.ShowToParent, QEvent.Type.HideToParent, QEvent.Type.LayoutRequest


class ElidedLabel(QLabel):
    """An elided label shows plain text in a fixed number of `lines`, whatever its length.

    Text that does not fit ends in "…", and the tooltip then has all of it.
    """

    def __init__(self, text: str = "", lines: int = 1) -> None:
        super().__init__(text, textFormat=Qt.TextFormat.PlainText)
        self._lines = lines
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        if lines > 1:
            self.setAlignment(Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignTop)

    def sizeHint(self) -> QSize:
        return QSize(40, self._lines * self.fontMetrics().lineSpacing() + 2 * self.margin() + 1)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()

    def shown_text(self) -> str:
        """Return the text as it is drawn, cut short with "…" if it does not fit."""
        text, room = self.text(), self._text_rect

        def too_long(text: str) -> bool:
            needed = self.fontMetrics().boundingRect(room, self._flags, text)
            return needed.width() > room.width() or needed.height() > room.height()

        if not too_long(text):
            return text
        length = bisect_left(range(len(text)), True, key=lambda end: too_long(f"{text[:end]}…"))
        return f"{text[: max(length - 1, 0)]}…"

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            text, role = self.shown_text(), self.foregroundRole()
            self.style().drawItemText(
                painter, self._text_rect, self._flags, self.palette(), self.isEnabled(), text, role
            )

    def event(self, event: QEvent) -> bool:
        """Show the whole text as the tooltip where the label has shortened it."""
        if event.type() == QEvent.Type.ToolTip and self.shown_text() != self.text():
            assert isinstance(event, QHelpEvent)
            QToolTip.showText(event.globalPos(), tooltip_text(self.text()), self)
            return True
        return super().event(event)

    @property
    def _text_rect(self) -> QRect:
        margin = self.margin()
        return self.contentsRect().adjusted(margin, margin, -margin, -margin)

    @property
    def _flags(self) -> int:
        wrapping = Qt.TextFlag.TextWordWrap if self._lines > 1 else Qt.TextFlag.TextSingleLine
        return int(self.alignment().value | wrapping.value)


class MessageArea(QWidget):
    """A message area shows a `body`, such as a picture, with messages floating over it.

    The messages are stacked at its lower edge, or at its upper edge with `top`.
    """

    def __init__(self, body: QWidget, *messages: QWidget, top: bool = False) -> None:
        super().__init__()
        fill(self, body)
        self._top = top
        self._messages: list[QWidget] = []
        self.host(*messages)

    def host(self, *messages: QWidget) -> None:
        """Show these messages here, and no longer in the area that had them."""
        for message in messages:
            hidden = message.isHidden()
            message.setParent(self)
            if message not in self._messages:
                self._messages.append(message)
                message.installEventFilter(self)
            message.setHidden(hidden)
        self._place()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in _LAYOUT_CHANGES:
            self._place()
        return False

    def event(self, event: QEvent) -> bool:
        """Place the messages again when the area or one of them changes its size."""
        if event.type() in (QEvent.Type.Resize, QEvent.Type.LayoutRequest):
            self._place()
        return super().event(event)

    def _place(self) -> None:
        width, taken = self.width(), 0
        for message in self._messages:
            if message.parent() is self and not message.isHidden():
                height = min(message.heightForWidth(width), self.height() - taken)
                y = taken if self._top else self.height() - taken - height
                message.setGeometry(0, y, width, height)
                message.raise_()
                taken += height


class TaskRow(QWidget):
    """A task row shows a line of text, and to its right the task bars that are visible.

    A bar takes the first free slot from the right, and keeps it until it is hidden. So a click on
    one task's Cancel never lands on another's.
    """

    _SLOT_WIDTH = 340

    def __init__(self, text: QWidget, bars: Sequence[QWidget]) -> None:
        super().__init__()
        self._text = text
        self._slots: list[QObject | None] = [None] * len(bars)
        text.setParent(self)
        for bar in bars:
            bar.setParent(self)
            bar.hide()
            bar.installEventFilter(self)
        self.setFixedHeight(max(widget.sizeHint().height() for widget in (text, *bars)))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShowToParent and watched not in self._slots:
            self._slots[self._slots.index(None)] = watched
            self._place()
        elif event.type() == QEvent.Type.HideToParent and watched in self._slots:
            self._slots[self._slots.index(watched)] = None
            self._place()
        return False

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._place()

    def _place(self) -> None:
        left, width = self.width(), max(self._SLOT_WIDTH, self.width() // 4)
        for slot, bar in enumerate(self._slots, 1):
            if isinstance(bar, QWidget):
                left = self.width() - slot * width
                bar.setGeometry(left, 0, width, self.height())
        self._text.setGeometry(0, 0, max(left, 0), self.height())


class _StableButton(QToolButton):
    def sizeHint(self) -> QSize:
        return reserved_size(self)

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()


def reserve_texts(action: QAction, *texts: str) -> None:
    """Declare every text that an action will have, so that its buttons leave room for each."""
    action.setProperty("texts", list(texts))


def reserved_size(button: QToolButton) -> QSize:
    """Return the size that a button needs for the widest text reserved for its action."""
    action, metrics = button.defaultAction(), button.fontMetrics()
    texts = action.property("texts") or [action.iconText()]
    width = max(map(metrics.horizontalAdvance, texts)) + 2 * metrics.horizontalAdvance(" ")
    (option := QStyleOptionToolButton()).initFrom(button)
    contents = QStyle.ContentsType.CT_ToolButton
    return button.style().sizeFromContents(contents, option, QSize(width, metrics.height()), button)


def action_button(action: QAction) -> QToolButton:
    """Return a button that shares an action's text, state and tooltip, and keeps its size."""
    button = _StableButton()
    button.setDefaultAction(action)
    button.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return button


def retain_size(widget: QWidget) -> QWidget:
    """Wrap a widget in a holder that keeps its size while the widget is hidden."""
    policy = widget.sizePolicy()
    policy.setRetainSizeWhenHidden(True)
    widget.setSizePolicy(policy)
    return row(widget)


class _StableScrollArea(QScrollArea):
    """This area leaves room for its scroll bar, which would narrow every control on appearing."""

    def resizeEvent(self, event: QResizeEvent) -> None:
        if (body := self.widget()) is not None:
            room = self.contentsRect().width() - self.verticalScrollBar().sizeHint().width()
            body.setMaximumWidth(max(room, body.minimumSizeHint().width()))
        super().resizeEvent(event)


def scroll_area(body: QWidget) -> QScrollArea:
    """Wrap a widget in a frameless scroll area, so that a small screen hides none of it."""
    area = _StableScrollArea(widgetResizable=True)
    area.setFrameShape(QFrame.Shape.NoFrame)
    area.setWidget(body)
    return area
