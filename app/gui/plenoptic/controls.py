"""The tab's column of controls, with the export menu and its dialogs."""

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
from .content import Content, LightFieldContent

_MAP_FORMATS = {"PFM": (".pfm",), "float TIFF": (".tif", ".tiff"), "16-bit PNG": (".png",)}
# Each kind of export has a title, and formats with their endings. One with none writes a folder.
EXPORT_KINDS: dict[str, tuple[str, dict[str, tuple[str, ...]]]] = {
    "disparity": ("Disparity", _MAP_FORMATS),
    "depth": ("Depth", _MAP_FORMATS),
    "confidence": ("Confidence", _MAP_FORMATS),
    "cloud": ("Point cloud", {"PLY": (".ply",)}),
    "picture": ("This picture", {"PNG": (".png",)}),
    "views": ("The views", {"PNG files": ()}),
    "upsampled": ("The views with the new ones", {"PNG files": ()}),
}
_FOCUS_STEPS = 1000
_BRIGHTNESS_STEPS_PER_STOP = 10


class LightFieldControls(QWidget):
    """This column holds the tab's controls. The tab and the viewer connect to them and act."""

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
        self.focus = Slider(
            0, _FOCUS_STEPS, _FOCUS_STEPS // 2, "The depth in focus. A click sets it too."
        )
        self.aperture = Slider(0, 100, 50, "From a pinhole to all the views")
        self.brightness = Slider(0, 60, 0, "Brightens what is shown, and not what is exported")
        self.all_in_focus = checkbox(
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
            "Picture": form(*sliders, self.all_in_focus, self.epipolar, self.centre),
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
        self.adapt_to(None)

    @property
    def gain(self) -> float:
        """Return the factor by which the brightness slider brightens the display."""
        return float(2 ** (self.brightness.value() / _BRIGHTNESS_STEPS_PER_STOP))

    @property
    def focus_value(self) -> float:
        """Return the focus slider's position, in the unit of the content's focus."""
        low, high = self._focus_range
        return low + (high - low) * self.focus.value() / _FOCUS_STEPS

    def show_gain(self, gain: float) -> None:
        """Move the brightness slider to this factor, which also changes the display."""
        self.brightness.setValue(round(_BRIGHTNESS_STEPS_PER_STOP * math.log2(gain)))

    def show_focus(self, focus: float) -> None:
        """Move the focus slider to this value, without a signal."""
        low, high = self._focus_range
        set_silently(self.focus, round(_FOCUS_STEPS * (focus - low) / (high - low or 1)))

    def offer_captures(self, paths: list[Path]) -> None:
        """Fill the list of captures and select the first, without a signal."""
        with QSignalBlocker(self.captures):
            self.captures.clear()
            for path in paths:
                self.captures.addItem(path.name, str(path))
            self.captures.setCurrentIndex(0)
        self.captures.setEnabled(bool(paths))

    def adapt_to(self, content: Content | None) -> None:
        """Enable the controls that apply to this content, and list its maps, notes and exports."""
        has_views = isinstance(content, LightFieldContent)
        lens = self.aperture, self.all_in_focus, self.epipolar, self.centre
        for widget in (*lens, self.method, self.upsample):
            widget.setEnabled(has_views)
        for widget in (self.focus, self.brightness):
            widget.setEnabled(content is not None)
        self.estimate.hide()
        shown = self.layer.currentData()
        with QSignalBlocker(self.layer):
            self.layer.clear()
            for name in content.layers if content else ():
                self.layer.addItem(name.capitalize(), name)
            self.layer.setCurrentIndex(max(0, self.layer.findData(shown)))
        self.layer.setEnabled(self.layer.count() > 0)
        if content is not None:
            self._focus_range = content.focus_range
            self.about.setText("\n\n".join(content.describe()))
            has_picture = isinstance(content, LightFieldContent) or content.processed.pictures
            self.export.offer([*content.exporters(), *(["picture"] if has_picture else [])])


class ExportButton(QPushButton):
    """This button opens the export menu. `chosen` carries a key of `EXPORT_KINDS` and endings."""

    chosen = Signal(str, tuple)

    def __init__(self) -> None:
        super().__init__("Export")
        with_tooltip(self, "Save a map, the point cloud, the picture or all the views")
        self._menu = QMenu(self)
        self.setMenu(self._menu)
        self.offer([])

    def offer(self, kinds: list[str]) -> None:
        """Rebuild the menu with an entry for each format of these keys of `EXPORT_KINDS`."""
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
    """Ask the user where to export, and return the file or folder, or None if they cancel.

    Without `suffixes` it is a folder for views. A place that holds the capture at `source` raises
    InputError.
    """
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
