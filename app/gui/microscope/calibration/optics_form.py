"""The form for a microscope's kind and its optics, with the resolution that they give."""

from dataclasses import MISSING, asdict, fields
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import yaml
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from lfcore.calibration.optics_file import optics_from_settings, read_optics
from lfcore.common.errors import InputError
from lfcore.optics.parameters import AnyOptics, FourierOptics, Optics
from lfcore.optics.resolution import Resolution, f_number_mismatch, field_of_view_um

from ... import dialogs
from ...stable_layout import ElidedLabel
from ...widgets import ComboBox, button, column, fill, form, row, set_silently, with_tooltip

# The kinds of microscope. A Fourier one has a measured or a computed PSF.
LENSLET, MEASURED, COMPUTED = "lenslet", "measured", "computed"
_KINDS = {
    "Lenslets in the image plane": LENSLET,
    "Fourier, from a bead stack": MEASURED,
    "Fourier, from its optics": COMPUTED,
}
_KIND_TIP = (
    "Lenslets in the image plane give a frame of many small pupils. A Fourier microscope (FLFM, "
    "XLFM) has them in the pupil plane, and gives a few whole pictures."
)

# Each row's title, and the key and the tooltip of each of its fields.
_Rows = dict[str, dict[str, str]]
_NA = {"numerical_aperture": "The objective's numerical aperture"}
_MEDIUM: _Rows = {"Medium's index": {"medium_index": "1 for air, 1.33 for water, 1.52 for oil"}}
_EMISSION: _Rows = {
    "Emission, nm": {"wavelength_nm": "The wavelength of the light that reaches the camera"}
}
_LENSLETS: _Rows = {
    "Lenslet pitch, focal length, µm": {
        "lenslet_pitch_um": "From one lenslet's centre to the next",
        "lenslet_focal_length_um": "The lenslets' focal length",
    }
}
_DEPTHS: _Rows = {
    "z from, to, step, µm": {
        "z_min_um": "The first plane; 0 is the native focus",
        "z_max_um": "The last plane; positive is away from the objective",
        "z_step_um": "From one plane to the next",
    }
}
_SHAPE = {"lenslet_shape": "square or round"}
_CAMERA = {
    "dark_level": "The camera's offset in counts, for use without a dark frame",
    "saturation_level": "In counts, if it is not the top of the camera's range",
}
_LEVELS: _Rows = {"Dark, saturation level": _CAMERA}
_LENSLET_ROWS: _Rows = {
    "Magnification, NA": {"magnification": "From the sample to the lenslets", **_NA},
    **_MEDIUM,
    **_EMISSION,
    **_LENSLETS,
    "Pixel, µm": {"pixel_size_um": "As the lenslets see it, through any binning and relay"},
    **_DEPTHS,
    "Sensor distance, µm; fill": {
        "sensor_distance_um": "From the lenslets to the sensor, if it is not their focal length",
        "lenslet_fill_factor": "A lenslet's clear width over the pitch, if it is not 1",
    },
    "Lenslet shape": _SHAPE,
    **_LEVELS,
}
# A measured PSF needs neither these rows nor the angles, and shows only those that are filled in.
_COMPUTED_ROWS: _Rows = {
    "NA": _NA,
    **_MEDIUM,
    **_EMISSION,
    **_LENSLETS,
    "Lenslet width, µm; shape": {
        "lenslet_diameter_um": "A lenslet's clear width, if it is not the pitch",
        **_SHAPE,
    },
}
_ANGLES: _Rows = {
    "Cut views' angles, °": {
        "lenslet_angles_deg": "The direction of each cut view's lenslet from the axis, with "
        "spaces between them, or centre for one on the axis"
    }
}
_FOURIER_ROWS: _Rows = {
    "Magnification": {"magnification": "From the sample to the sensor; not the objective's own"},
    "Pixel, µm": {"pixel_size_um": "The camera's pixel, after any binning"},
    **_DEPTHS,
    **_COMPUTED_ROWS,
    "Field stop, µm": {"field_diameter_um": "The diameter of each view's field, in the sample"},
    "Cut views": {"cut_views": "If each page of a file is one view: how many make a frame"},
    **_ANGLES,
    **_LEVELS,
}
# What the optional keys that have no default mean when they are blank.
_BLANKS = {"cut_views": "none", "lenslet_diameter_um": "the pitch"} | dict.fromkeys(
    ("sensor_distance_um", "field_diameter_um", "lenslet_angles_deg", *_CAMERA), "automatic"
)


class _Sheet(QWidget):
    """A sheet has the `rows` of one class of optics, with their `fields` by key."""

    def __init__(self, optics: type[AnyOptics], rows: _Rows) -> None:
        super().__init__()
        self._rows = rows
        self._defaults = {f.name: f.default for f in fields(optics) if f.default is not MISSING}
        self.fields = {
            key: with_tooltip(QLineEdit(), tip)
            for keys in rows.values()
            for key, tip in keys.items()
        }
        for key, field in self.fields.items():
            field.setMinimumWidth(44)
            field.setPlaceholderText(str(self._defaults.get(key) or _BLANKS.get(key, "")))
        body = form(*((title, row(*map(self.fields.__getitem__, rows[title]))) for title in rows))
        self._layout = cast(QFormLayout, body.layout())
        fill(self, body)

    @property
    def typed(self) -> dict[str, str]:
        """Return the text of each field that is not blank, by its key."""
        return {key: text for key, field in self.fields.items() if (text := field.text().strip())}

    def show_values(self, values: dict[str, Any]) -> None:
        """Fill in the fields from an optics file's keys, leaving blank those at their default."""
        # A distance that equals the focal length must follow it when that is changed.
        defaults = self._defaults | {"sensor_distance_um": values.get("lenslet_focal_length_um")}
        for key, field in self.fields.items():
            value = values.get(key)
            field.setText("" if value in (None, defaults.get(key)) else _as_text(value))

    def hide_blank(self, rows: _Rows) -> None:
        """Show every row, but for those among `rows` in which nothing is typed."""
        for index, (title, keys) in enumerate(self._rows.items()):
            self._layout.setRowVisible(index, title not in rows or bool(self.typed.keys() & keys))


class OpticsForm(QWidget):
    """This form asks for the kind of `microscope`, and takes its optics.

    Those come from a preset, from a file, or as they are typed. `optics` is None while the values
    cannot be used, and `warning` then says why. `figures` tells the resolution and the field of
    view. Those two labels are not in the form's layout, so its owner must place them. `changed` is
    emitted at every edit.
    """

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.optics: AnyOptics | None = None
        self._frame_shape: tuple[int, ...] | None = None
        self.microscope = ComboBox(_KINDS, _KIND_TIP)
        self.microscope.activated.connect(lambda: self.choose(self.kind))
        presets = yaml.safe_load(
            (files("plenoscope_resources") / "optics-presets.yaml").read_bytes()
        )
        self.preset = ComboBox(presets, "A starting point; check each value against your own")
        self.preset.setPlaceholderText("Preset")
        self.preset.setCurrentIndex(-1)
        self.preset.activated.connect(lambda: self.show_values(self.preset.currentData()))
        self.load_button = button("Open…", "Our YAML, or pyolaf's or napari-LF's file", self._load)
        self._lenslet = _Sheet(Optics, _LENSLET_ROWS)
        self._fourier = _Sheet(FourierOptics, _FOURIER_ROWS)
        for field in (*self._lenslet.fields.values(), *self._fourier.fields.values()):
            field.textEdited.connect(self._read)
        self.figures, self.warning = ElidedLabel(lines=3), ElidedLabel(lines=3)
        self.warning.setStyleSheet("background: #f9a825; color: black")
        self.warning.setMargin(4)
        choosing = row(self.microscope, self.load_button, stretch=0)
        fill(self, column(choosing, self.preset, self._lenslet, self._fourier))
        self.show_values({})

    @property
    def kind(self) -> str:
        """Return the kind of microscope that is chosen: `LENSLET`, `MEASURED` or `COMPUTED`."""
        return str(self.microscope.currentData())

    @property
    def fields(self) -> dict[str, QLineEdit]:
        """Return the fields of the chosen kind, by their keys."""
        return self._sheet.fields

    @property
    def _sheet(self) -> _Sheet:
        return self._lenslet if self.kind == LENSLET else self._fourier

    def show_values(self, values: dict[str, Any], *, measured: bool = False) -> None:
        """Fill in the form from an optics file's keys, and choose their kind of microscope.

        A Fourier microscope's PSF is computed, unless it is `measured` or no lenslets are given.
        """
        kind = MEASURED if measured or not values.get("lenslet_focal_length_um") else COMPUTED
        is_fourier = values.get("geometry") == "fourier"
        (self._fourier if is_fourier else self._lenslet).show_values(values)
        self.choose(kind if is_fourier else LENSLET)

    def choose(self, kind: str) -> None:
        """Show the fields of this kind of microscope, with what they last held."""
        set_silently(self.microscope, kind)
        for lenslets_only in (self.preset, self._lenslet):
            lenslets_only.setVisible(kind == LENSLET)
        self._fourier.setVisible(kind != LENSLET)
        self._fourier.hide_blank(_COMPUTED_ROWS | _ANGLES if kind == MEASURED else {})
        self._read()

    def use_frame_shape(self, shape: tuple[int, ...] | None) -> None:
        """Tell the field of view for frames of this (height, width), or leave it out for None."""
        self._frame_shape = shape
        self._describe()

    def open(self, path: Path, *, measured: bool = False) -> None:
        """Show the optics of a file as `show_values` does, or a warning if it cannot be read."""
        try:
            self.show_values(asdict(read_optics(path)), measured=measured)
            self.preset.setCurrentIndex(-1)
        except InputError as error:
            self._warn(str(error))

    def _load(self) -> None:
        filters = dialogs.name_filter("Optics", (".yaml", ".yml", ".txt", ".lfc"))
        if path := dialogs.ask_for_file(self, "Open the optics", filters):
            self.open(path, measured=self.kind == MEASURED)

    def _read(self) -> None:
        typed, geometry = self._sheet.typed, "lenslet" if self.kind == LENSLET else "fourier"
        try:
            self.optics = optics_from_settings(typed | {"geometry": geometry})
            if self.kind == COMPUTED:
                cast(FourierOptics, self.optics).check_computable()
            self._describe()
        except InputError as error:
            self.optics = None
            start = "Choose a preset, open" if self.kind == LENSLET else "Open"
            self.figures.setText(f"{start} a file, or type the values.")
            self._warn(str(error) if typed else "")
        self.changed.emit()

    def _describe(self) -> None:
        if (optics := self.optics) is None:
            return
        depth = f"{optics.depths_um[-1] - optics.z_min_um:g} µm deep, in {optics.planes} planes"
        if isinstance(optics, FourierOptics):
            pixel = f"{optics.sample_pixel_um:.3g} µm in the sample"
            self.figures.setText(f"Pixel: {pixel}\nField: {depth}")
            self._warn("")
            return
        resolution, shape = Resolution.of(optics), self._frame_shape
        width = "{:.0f} × {:.0f} µm, ".format(*field_of_view_um(optics, shape)) if shape else ""
        self.figures.setText(
            f"Lateral resolution: {resolution.best_um:.2g} µm at best, "
            f"{resolution.native_um:.2g} µm at z = 0, "
            f"{resolution.edge_um:.2g} µm at the far end of z\n"
            f"Axial resolution: {resolution.axial_um:.2g} µm\n"
            f"Field: {width}{depth}"
        )
        self._warn(f_number_mismatch(optics))

    def _warn(self, text: str) -> None:
        self.warning.setText(text)
        self.warning.setVisible(bool(text))


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple):
        return " ".join("centre" if one is None else _as_text(one) for one in value)
    return f"{value:.10g}" if isinstance(value, float) else str(value)
