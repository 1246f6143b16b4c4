"""Controls and layout helpers that all tabs share. Every control takes a tooltip, `tip`."""

import html
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QFormLayout,
    QFrame,
    QGroupBox,
    QHBoxLayout,
    QLabel,
    QMessageBox,
    QPushButton,
    QSizePolicy,
    QSlider,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

_W = TypeVar("_W", bound=QWidget)


def plain_label(text: str = "", *, wrap: bool = True) -> QLabel:
    """Return a label that shows its text as it is, whatever markup a file name in it holds."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    if wrap:  # A long name must not widen the window.
        label.setMinimumWidth(40)
    return label


def message_box(parent: QWidget, text: str) -> QMessageBox:
    """Return a message box of plain, selectable text, which deletes itself when it is closed."""
    box = QMessageBox(parent, text=text, textFormat=Qt.TextFormat.PlainText)
    box.setWindowTitle("Plenoscope")
    box.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    box.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    return box


def tooltip_text(text: str) -> str:
    """Escape a text, so that a tooltip shows it as it is and wraps its lines."""
    return f"<qt>{html.escape(text)}</qt>"


def with_tooltip(widget: _W, tip: str) -> _W:
    """Give a widget a tooltip of plain text, and return the widget."""
    widget.setToolTip(tooltip_text(tip))
    return widget


def button(text: str, tip: str, clicked: Callable[[], object]) -> QPushButton:
    """Return a push button that calls `clicked()`, and that a dialog's Enter key does not press."""
    widget = with_tooltip(QPushButton(text, autoDefault=False), tip)
    widget.clicked.connect(lambda: clicked())
    return widget


def checkbox(text: str, tip: str, checked: bool = False) -> QCheckBox:
    """Return a checkbox with a tooltip."""
    widget = with_tooltip(QCheckBox(text), tip)
    widget.setChecked(checked)
    return widget


class _WheelNeedsFocus:
    """Scrolling a pane must not change the settings that pass under the pointer."""

    def wheelEvent(self: Any, event: QWheelEvent) -> None:
        if self.hasFocus():
            super().wheelEvent(event)  # type: ignore[misc]
        else:
            event.ignore()


class ComboBox(_WheelNeedsFocus, QComboBox):
    """A combo box lists the keys of `options`. Its `currentData()` is the chosen key's value."""

    def __init__(self, options: Mapping[str, Any], tip: str) -> None:
        super().__init__()
        with_tooltip(self, tip).setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(5)
        for text, value in options.items():
            self.addItem(text, value)


class SpinBox(_WheelNeedsFocus, QDoubleSpinBox):
    """A spin box holds a number from `low` to `high`, which changes only when typing ends."""

    def __init__(self, low: float, high: float, tip: str, unit: str = "", decimals: int = 0):
        super().__init__()
        self.setKeyboardTracking(False)
        with_tooltip(self, tip).setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setDecimals(decimals)
        self.setRange(low, high)
        self.setSuffix(unit and f" {unit}")
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.setMinimumWidth(64)


class Slider(_WheelNeedsFocus, QSlider):
    """A slider lies horizontally, and holds a whole number from `low` to `high`."""

    def __init__(self, low: int, high: int, value: int, tip: str) -> None:
        super().__init__(Qt.Orientation.Horizontal)
        with_tooltip(self, tip).setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setRange(low, high)
        self.setValue(value)
        self.setMinimumWidth(40)


def set_silently(widget: "ComboBox | SpinBox | Slider | QCheckBox", value: Any) -> None:
    """Set a control's value without emitting its signals.

    A combo box is left blank if none of its options has that value.
    """
    with QSignalBlocker(widget):
        if isinstance(widget, ComboBox):
            values = [widget.itemData(index) for index in range(widget.count())]
            widget.setCurrentIndex(values.index(value) if value in values else -1)
        elif isinstance(widget, QCheckBox):
            widget.setChecked(value)
        else:
            widget.setValue(value)


def row(*widgets: QWidget, stretch: int | None = None) -> QWidget:
    """Return the widgets side by side. The one at the index `stretch` takes the spare room."""
    return _box(QHBoxLayout(), widgets, stretch)


def column(*widgets: QWidget, stretch: int | None = None) -> QWidget:
    """Return the widgets one above another. The one at the index `stretch` takes the spare room."""
    return _box(QVBoxLayout(), widgets, stretch)


def form(*rows: tuple[str, QWidget] | QWidget) -> QWidget:
    """Return a form, in which a (title, widget) is a labelled row and a widget spans the width."""
    widget = QWidget()
    layout = QFormLayout(widget)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for entry in rows:
        layout.addRow(*entry) if isinstance(entry, tuple) else layout.addRow(entry)
    return widget


def fill(parent: QWidget, body: QWidget, margin: int = 0) -> None:
    """Make `body` the whole content of `parent`, within a margin of so many pixels."""
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(margin, margin, margin, margin)
    layout.addWidget(body)


def group_box(title: str, body: QWidget) -> QGroupBox:
    """Return `body` in a frame with a title."""
    fill(widget := QGroupBox(title), body, 6)
    return widget


class Banner(QFrame):
    """A banner shows a message until the user closes it or `show_text` replaces it.

    It belongs in a `MessageArea`, where it takes no room from the controls.
    """

    def __init__(self, colour: str = "#8c1d18") -> None:
        super().__init__()
        self.setStyleSheet(f"background: {colour}; color: white")
        self._label = plain_label()
        self._label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        close = with_tooltip(QToolButton(autoRaise=True), "Dismiss")
        close.setText("×")
        close.clicked.connect(self.hide)
        fill(self, row(self._label, close, stretch=0), 6)
        self.hide()

    def text(self) -> str:
        """Return the last message, even if the banner has been closed since."""
        return self._label.text()

    def show_text(self, text: str) -> None:
        """Show a message, or hide the banner if it is empty."""
        self._label.setText(text)
        self.setVisible(bool(text))


def _box(layout: QBoxLayout, widgets: tuple[QWidget, ...], stretch: int | None) -> QWidget:
    holder = QWidget()
    holder.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, int(index == stretch))
    return holder
