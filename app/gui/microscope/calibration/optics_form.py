"""The form for a microscope's optics, with the resolution that they give."""

from dataclasses import MISSING, asdict, fields
from importlib.resources import files
from typing import Any

import yaml
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QWidget

from lfcore.calibration.optics_file import optics_from_settings, read_optics
from lfcore.common.errors import InputError
from lfcore.optics.parameters import Optics
from lfcore.optics.resolution import Resolution, f_number_mismatch, field_of_view_um

from ... import dialogs
from ...stable_layout import ElidedLabel
from ...widgets import ComboBox, button, fill, form, row, with_tooltip

# Each row's title, and the key and the tooltip of each of its fields.
_ROWS = {
    "Magnification, NA": {
        "magnification": "From the sample to the lenslets",
        "numerical_aperture": "The objective's numerical aperture",
    },
    "Medium's index": {"medium_index": "1 for air, 1.33 for water, 1.52 for oil"},
    "Emission, nm": {"wavelength_nm": "The wavelength of the light that reaches the camera"},
    "Lenslet pitch, focal length, µm": {
        "lenslet_pitch_um": "From one lenslet's centre to the next",
        "lenslet_focal_length_um": "The lenslets' focal length",
    },
    "Pixel, µm": {"pixel_size_um": "As the lenslets see it, through any binning and relay"},
    "z from, to, step, µm": {
        "z_min_um": "The first plane; 0 is the native focus",
        "z_max_um": "The last plane; positive is away from the objective",
        "z_step_um": "From one plane to the next",
    },
    "Sensor distance, µm; fill": {
        "sensor_distance_um": "From the lenslets to the sensor, if it is not their focal length",
        "lenslet_fill_factor": "A lenslet's clear width over the pitch, if it is not 1",
    },
    "Lenslet shape": {"lenslet_shape": "square or round"},
    "Dark, saturation level": {
        "dark_level": "The camera's offset in counts, for use without a dark frame",
        "saturation_level": "In counts, if it is not the top of the camera's range",
    },
}
_DEFAULTS = {field.name: field.default for field in fields(Optics) if field.default is not MISSING}


class OpticsForm(QWidget):
    """This form takes the optics from a preset, from a file, or as they are typed.

    `optics` is None while the values cannot be used, and `warning` then says why. `figures` tells
    the resolution and the field of view. Those two labels are not in the form's layout, so its
    owner must place them. `changed` is emitted at every edit.
    """

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.optics: Optics | None = None
        self._frame_shape: tuple[int, ...] | None = None
        presets = yaml.safe_load(
            (files("plenoscope_resources") / "optics-presets.yaml").read_bytes()
        )
        self.preset = ComboBox(presets, "A starting point; check each value against your own")
        self.preset.setPlaceholderText("Preset")
        self.preset.setCurrentIndex(-1)
        self.preset.activated.connect(lambda: self.show_values(self.preset.currentData()))
        self.load_button = button("Open…", "Our YAML, or pyolaf's or napari-LF's file", self._load)
        self.fields = {
            key: with_tooltip(QLineEdit(), tip)
            for keys in _ROWS.values()
            for key, tip in keys.items()
        }
        for key, field in self.fields.items():
            field.setPlaceholderText(str(_DEFAULTS[key] or "automatic") if key in _DEFAULTS else "")
            field.setMinimumWidth(44)
            field.textEdited.connect(self._read)
        self.figures, self.warning = ElidedLabel(lines=3), ElidedLabel(lines=3)
        self.warning.setStyleSheet("background: #f9a825; color: black")
        self.warning.setMargin(4)
        rows = ((title, row(*map(self.fields.__getitem__, keys))) for title, keys in _ROWS.items())
        choosing = row(self.preset, self.load_button, stretch=0)
        fill(self, form(choosing, *rows))
        self.show_values({})

    def show_values(self, values: dict[str, Any]) -> None:
        """Fill in the form from an optics file's keys, leaving blank those at their default."""
        # A distance that equals the focal length must follow it when that is changed.
        defaults = _DEFAULTS | {"sensor_distance_um": values.get("lenslet_focal_length_um")}
        for key, field in self.fields.items():
            value = "" if (value := values.get(key)) in (None, defaults.get(key)) else value
            field.setText(f"{value:.10g}" if isinstance(value, float) else str(value))
        self._read()

    def use_frame_shape(self, shape: tuple[int, ...] | None) -> None:
        """Tell the field of view for frames of this (height, width), or leave it out for None."""
        self._frame_shape = shape
        self._describe()

    def _load(self) -> None:
        filters = dialogs.name_filter("Optics", (".yaml", ".yml", ".txt", ".lfc"))
        if path := dialogs.ask_for_file(self, "Open the optics", filters):
            try:
                self.show_values(asdict(read_optics(path)))
                self.preset.setCurrentIndex(-1)
            except InputError as error:
                self._warn(str(error))

    def _read(self) -> None:
        typed = {key: field.text().strip() for key, field in self.fields.items()}
        try:
            self.optics = optics_from_settings({key: text for key, text in typed.items() if text})
            self._describe()
        except InputError as error:
            self.optics = None
            self.figures.setText("Choose a preset, open a file, or type the values.")
            self._warn(str(error) if any(typed.values()) else "")
        self.changed.emit()

    def _describe(self) -> None:
        if (optics := self.optics) is None:
            return
        resolution, shape = Resolution.of(optics), self._frame_shape
        width = "{:.0f} × {:.0f} µm, ".format(*field_of_view_um(optics, shape)) if shape else ""
        self.figures.setText(
            f"Lateral resolution: {resolution.best_um:.2g} µm at best, "
            f"{resolution.native_um:.2g} µm at z = 0, "
            f"{resolution.edge_um:.2g} µm at the far end of z\n"
            f"Axial resolution: {resolution.axial_um:.2g} µm\n"
            f"Field: {width}{optics.depths_um[-1] - optics.z_min_um:g} µm deep, in "
            f"{optics.planes} planes"
        )
        self._warn(f_number_mismatch(optics))

    def _warn(self, text: str) -> None:
        self.warning.setText(text)
        self.warning.setVisible(bool(text))
