"""The window's light and dark themes."""

from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

THEMES = "Dark", "Light", "System"

_ROLE = QPalette.ColorRole
# The colours of the window, buttons, fields, text and disabled text.
_COLOURS = {
    "Dark": ("#2b2d31", "#3a3d43", "#1e1f22", "#e3e5e8", "#7d828a"),
    "Light": ("#f0f0f0", "#ececec", "#ffffff", "#1a1a1a", "#9a9a9a"),
}


def apply_theme(name: str) -> None:
    """Give the whole application one of the `THEMES`. Any other name means the system's colours."""
    if name not in _COLOURS:
        QApplication.setPalette(QPalette())
        return
    window, button, field, text, disabled = map(QColor, _COLOURS[name])
    palette = QPalette(button, window)
    palette.setColor(_ROLE.Base, field)
    palette.setColor(_ROLE.AlternateBase, window)
    palette.setColor(_ROLE.Highlight, QColor("#2f74c0"))
    palette.setColor(_ROLE.HighlightedText, QColor("white"))
    palette.setColor(_ROLE.PlaceholderText, disabled)
    palette.setColor(QPalette.ColorGroup.Disabled, _ROLE.Highlight, disabled)
    for role in (_ROLE.Text, _ROLE.WindowText, _ROLE.ButtonText):
        palette.setColor(role, text)
        palette.setColor(QPalette.ColorGroup.Disabled, role, disabled)
    QApplication.setPalette(palette)
