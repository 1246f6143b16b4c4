"""The tab's column of settings."""

import math
from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QMenu, QPushButton, QVBoxLayout, QWidget

from lfcore.common.errors import InputError
from lfcore.plenoptic.choices import VIEW_ORDERS

from .. import dialogs
from ..stable_layout import retain_size
from ..widgets import (
    ComboBox,
    Slider,
    button,
    checkbox,
    form,
    group_box,
    plain_label,
    row,
    set_silently,
    with_tooltip,
)
from .content import FocalStackContent, LightFieldContent

# JOINED: The menu of things to export, and asking where they go.


_MAPS = {"PFM": (".pfm",), "float TIFF": (".tif", ".tiff"), "16-bit PNG": (".png",)}
# Each kind's title, and its formats. The views go to a folder.
EXPORT_KINDS: dict[str, tuple[str, dict[str, tuple[str, ...]]]] = {
    "disparity": ("Disparity", _MAPS),
    "depth": ("Depth", _MAPS),
    "confidence": ("Confidence", _MAPS),
    "cloud": ("Point cloud", {"PLY": (".ply",)}),
    "picture": ("This picture", {"PNG": (".png",)}),
    "views": ("The views", {"PNG files": ()}),
    "upsampled": ("The views with the new ones", {"PNG files": ()}),
}


class ExportButton(QPushButton):
    """`chosen` carries a key of `EXPORT_KINDS` and a format's endings."""

    chosen = Signal(str, tuple)

    def __init__(self) -> None:
        super().__init__("Export")
        with_tooltip(self, "Save a map, the point cloud, the picture or all the views")
        self._menu = QMenu(self)
        self.setMenu(self._menu)
        self.offer([])

    def offer(self, kinds: list[str]) -> None:
        self._menu.clear()
        for kind, (title, formats) in EXPORT_KINDS.items():
            for name, suffixes in formats.items() if kind in kinds else ():
                action = self._menu.addAction(f"{title} as {name}…")
                action.triggered.connect(lambda _=False, k=kind, s=suffixes: self.chosen.emit(k, s))
            self._menu.addSeparator()
        self.setEnabled(bool(kinds))


def ask_export_path(
    parent: QWidget, source: Path, kind: str, suffixes: tuple[str, ...]
) -> Path | None:
    """Raises InputError for a place that holds the capture itself."""
    from lfcore.plenoptic.io.view_folders import check_view_folder
    from lfcore.plenoptic.opening import input_files

    inputs = input_files(source)
    title, name = f"Export {EXPORT_KINDS[kind][0].lower()}", f"{source.stem}_{kind}"
    if suffixes:
        return dialogs.ask_where_to_save(parent, title, name + suffixes[0], suffixes, inputs)
    if (folder := dialogs.ask_for_folder(parent, title)) is None:
        return None
    if any(folder.iterdir()):  # Dozens of views should not land among other files.
        folder /= name
    check_view_folder(folder, inputs, overwrite=True)
    try:
        check_view_folder(folder, inputs, overwrite=False)
    except InputError:
        return folder if dialogs.confirm(parent, f"Replace the views in {folder.name}?") else None
    return folder


_STEPS = 1000


class LightFieldControls(QWidget):
    open_file, open_folder, open_calibration, recentre = Signal(), Signal(), Signal(), Signal()

    def __init__(self) -> None:
        super().__init__()
        self.captures = ComboBox({}, "The captures that were opened together")
        orders = {name.replace("-", " ").capitalize(): name for name in VIEW_ORDERS}
        self.order = ComboBox(
            {"Automatic": None} | orders,
            "How the stored views are rearranged. Reverse swaps near and far, unless the notes "
            "below name another order for that.",
        )
        self.about = plain_label()
        self.about.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.focus = Slider(0, _STEPS, _STEPS // 2, "The depth in focus. A click sets it too.")
        self.aperture = Slider(0, 100, 50, "From a pinhole to all the views")
        self.brightness = Slider(0, 60, 0, "Brightens what is shown, and not what is exported")
        self.all_sharp = checkbox(
            "All in focus", "Everything sharp, and with less noise than one view"
        )
        self.epipolar = checkbox(
            "Epipolar images", "Slices through the last click. A line's slope is its depth.", True
        )
        self.centre = button(
            "Centre the viewpoint", "Look from the centre view", self.recentre.emit
        )
        self.method = ComboBox(
            {"Learned": "learned", "SPO": "spo"},
            "Learned is fast and the more accurate. SPO is the spinning parallelogram operator.",
        )
        self.upsample = ComboBox(
            {"Up to 5×5 views": None, "Always": True, "Never": False},
            "When to make new views between the measured ones, and revise the depth by them. Of a "
            "larger grid, such as a Lytro capture's, the central 5×5 are used.",
        )
        self.layer = ComboBox({}, "Which map to show")
        self.estimate = button("Estimate depth", "Start the estimate again", lambda: None)
        self.export = ExportButton()
        self._focus_range = 0.0, 1.0

        opening = row(
            button("Open…", "A Lytro file, an ESLF image or an array file", self.open_file.emit),
            button("Folder…", "A folder of views, or of captures", self.open_folder.emit),
        )
        calibration = button(
            "Calibration…",
            "The camera's caldata-*.tar or data.C.0. Raw captures also decode without it.",
            self.open_calibration.emit,
        )
        sliders = (
            ("Focus", self.focus),
            ("Aperture", self.aperture),
            ("Brightness", self.brightness),
        )
        depth = ("Method", self.method), ("New views", self.upsample), ("Show", self.layer)
        groups = {
            "Capture": form(opening, calibration, self.captures, ("View order", self.order)),
            "Picture": form(*sliders, self.all_sharp, self.epipolar, self.centre),
            "Depth": form(*depth, retain_size(self.estimate)),
        }
        layout = QVBoxLayout(self)
        for title, body in groups.items():
            layout.addWidget(group_box(title, body))
        layout.addWidget(self.export)
        layout.addWidget(self.about)
        layout.addStretch()
        self.captures.setPlaceholderText("Captures")
        self.captures.setEnabled(False)
        self.adapt(None)

    @property
    def gain(self) -> float:
        return float(2 ** (self.brightness.value() / 10))

    @property
    def focus_value(self) -> float:
        low, high = self._focus_range
        return low + (high - low) * self.focus.value() / _STEPS

    def show_gain(self, gain: float) -> None:
        self.brightness.setValue(round(10 * math.log2(gain)))

    def show_focus(self, focus: float) -> None:
        low, high = self._focus_range
        set_silently(self.focus, round(_STEPS * (focus - low) / (high - low or 1)))

    def offer_captures(self, paths: list[Path]) -> None:
        with QSignalBlocker(self.captures):
            self.captures.clear()
            for path in paths:
                self.captures.addItem(path.name, str(path))
            self.captures.setCurrentIndex(0)
        self.captures.setEnabled(bool(paths))

    def adapt(self, subject: LightFieldContent | FocalStackContent | None) -> None:
        """Offer what this subject can do."""
        has_views = isinstance(subject, LightFieldContent)
        lens = self.aperture, self.all_sharp, self.epipolar, self.centre
        for widget in (*lens, self.method, self.upsample):
            widget.setEnabled(has_views)
        for widget in (self.focus, self.brightness):
            widget.setEnabled(subject is not None)
        self.estimate.hide()
        shown = self.layer.currentData()
        with QSignalBlocker(self.layer):
            self.layer.clear()
            for name in subject.layers if subject else ():
                self.layer.addItem(name.capitalize(), name)
            self.layer.setCurrentIndex(max(0, self.layer.findData(shown)))
        self.layer.setEnabled(self.layer.count() > 0)
        if subject is not None:
            self._focus_range = subject.focus_range
            self.about.setText("\n\n".join(subject.describe()))
            has_picture = isinstance(subject, LightFieldContent) or subject.processed.pictures
            self.export.offer([*subject.exports(), *(["picture"] if has_picture else [])])
