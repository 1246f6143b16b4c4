"""Guided calibration: optics, a white and a dark frame, the fitted grid, and a scope file."""

from dataclasses import asdict, replace

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QDialog, QWidget

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.io.images import Frame
from lfcore.optics.parameters import Optics

from ... import dialogs
from ...images import ImageView, auto_levels
from ...stable_layout import ElidedLabel, MessageArea, TaskRow, retain_size, scroll_area
from ...tasks import TaskBar
from ...widgets import Banner, ComboBox, button, column, fill, group_box, row, with_tooltip
from ..sources import SourceController
from ..view_model import ViewModel
from .frame_picker import FramePicker
from .optics_form import OpticsForm
from .scope_builder import build_scope, lenslet_centres, stored_frames

_WHITE_KINDS = {
    "It is an evenly bright field (best)": "white",
    "It is an ordinary frame of a specimen": "sample",
    "It is already rectified": "rectified",
}
_WHITE_ADVICE = "Image a fluorescent slide or a dye solution, well below saturation."
_DARK_ADVICE = "Block the light, and keep the exposure. It is optional, and shows the hot pixels."
# A fit is called good if the measured centres lie no further than this from the grid.
_GOOD_FIT_PITCHES = 0.03
# The fit begins after a pause this long, and so not at every key that is typed.
_FIT_DELAY_MS = 400


class CalibrationDialog(QDialog):
    """This dialog makes a scope from the optics, a white frame and a dark frame, and saves it.

    It begins with the scope in use, and fits anew whenever an entry changes. `scope` is the result,
    or None while the entries give none. The main window stays usable meanwhile.
    """

    def __init__(self, view_model: ViewModel, sources: SourceController, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Calibrate")
        self.resize(1040, min(760, self.screen().availableGeometry().height() - 50))
        self._view_model, self._sources = view_model, sources
        self.scope: Scope | None = None
        self._base: Scope | None = None  # The scope that the entries began as.
        self._base_as_typed: Optics | None = None
        self._frame: Frame | None = None
        self._edited = False
        self.in_use, self.optics = ElidedLabel(), OpticsForm()
        self.reset_button = button(
            "Start afresh", "Drop your entries, and show the scope in use", self.start_afresh
        )
        self.white = FramePicker(view_model, "white frame", _WHITE_ADVICE)
        self.dark = FramePicker(view_model, "dark frame", _DARK_ADVICE)
        self.kind = ComboBox(_WHITE_KINDS, "Only an even field corrects vignetting and dust")
        self.view = with_tooltip(ImageView(), "Zoom in: each cross should lie at a pupil's centre")
        self._crosses = pg.PlotCurveItem(pen="#ff3d3d", connect="pairs")
        self.view.box.addItem(self._crosses, ignoreBounds=True)
        self.outcome, self.problem, self.tasks = ElidedLabel(lines=3), Banner(), TaskBar()
        self.tasks.failed.connect(self.problem.show_text)
        self.save_button = button("Save and use…", "Write the scope file", self._save)
        steps = column(
            group_box("1. Optics", self.optics),
            group_box("2. White frame", column(self.white, self.kind)),
            group_box("3. Dark frame", self.dark),
            QWidget(),
            stretch=3,
        )
        (left := scroll_area(steps)).setFixedWidth(max(430, steps.minimumSizeHint().width() + 24))
        close = button("Close", "Your entries stay while the same scope is in use", self.reject)
        footer = row(TaskRow(QWidget(), [self.tasks]), close, self.save_button, stretch=0)
        grid = group_box(
            "4. Grid", column(MessageArea(self.view, self.problem), self.outcome, stretch=0)
        )
        right = column(
            self.optics.figures, retain_size(self.optics.warning), grid, footer, stretch=2
        )
        heading = row(self.in_use, self.reset_button, stretch=0)
        fill(self, column(heading, row(left, right, stretch=1), stretch=1), 8)

        self._fit_timer = QTimer(self, singleShot=True, interval=_FIT_DELAY_MS)
        self._fit_timer.timeout.connect(self._fit)
        for signal in (self.optics.changed, self.dark.changed, self.kind.activated):
            signal.connect(self._changed)
        self.white.changed.connect(self._show_frame)
        view_model.watch(
            self, lambda: (view_model.feed.scope, self._edited), self._follow_scope_in_use
        )
        self.start_afresh()

    def showEvent(self, event: QShowEvent) -> None:
        in_use = self._view_model.feed.scope
        if not event.spontaneous() and (in_use is not self._base or not self._edited):
            self.start_afresh()
        super().showEvent(event)

    def start_afresh(self) -> None:
        """Show the scope in use. Without one, the form has the last optics that were saved."""
        self._base = scope = self._view_model.feed.scope
        self._view_model.preferences.sync()
        values = asdict(scope.optics) if scope else self._view_model.preferences.get("optics", {})
        self.optics.preset.setCurrentIndex(-1)
        self.optics.show_values(values)
        self._base_as_typed = self.optics.optics
        white, dark = stored_frames(scope) if scope else (None, None)
        self.kind.setCurrentIndex(0)
        self.white.pick(white)
        self.dark.pick(dark)
        self._edited = False
        self._follow_scope_in_use()

    def _follow_scope_in_use(self) -> None:
        """Show a new scope in use in place of the old one, unless the user has edited that."""
        scope = self._view_model.feed.scope
        if scope is not self._base and not self._edited:
            self.start_afresh()
            return
        text = f"In use: {scope.name}." if scope else "No scope is in use."
        if self._edited:
            text += " What you have entered takes effect once it is saved."
        elif scope is None and self.optics.optics is not None:
            text += " These are the optics that you saved last."
        self.in_use.setText(text)
        self.reset_button.setEnabled(self._edited)

    def _show_frame(self) -> None:
        """Show the white frame behind the grid, or else the newest frame of the scope in use."""
        capture = self._view_model.feed.capture
        if self.white.picked is not None:
            self._frame = self.white.picked.pixels
        else:
            seen = capture is not None and self._base is not None and capture.scope is self._base
            self._frame = capture.pixels if capture and seen else None
        if self._frame is None:
            self.view.image.clear()
        else:
            self.view.image.setImage(self._frame, levels=auto_levels(self._frame))
            self.view.box.enableAutoRange()
        self.optics.use_frame_shape(None if self._frame is None else self._frame.shape)
        self._changed()

    def _changed(self, *_: object) -> None:
        self.tasks.cancel()
        self.scope, self._edited = None, True
        self.save_button.setEnabled(False)
        self.kind.setEnabled(self.white.picked is None or not self.white.picked.in_scope)
        self._crosses.clear()
        self.problem.hide()
        self.outcome.setText("The grid is fitted once the optics and the white frame are there.")
        self._fit_timer.start()

    def _fit(self) -> None:
        optics, white, dark = self.optics.optics, self.white.picked, self.dark.picked
        kind, base, frame = self.kind.currentData(), self._base, self._frame
        if optics is None or (white is None and base is None):
            return
        if base is not None and optics == self._base_as_typed:
            optics = base.optics  # The form rounds them.

        def fit(_: Progress) -> tuple[Scope, Frame]:
            scope = build_scope(optics, kind, white, dark, base)
            return scope, np.empty((0, 2)) if frame is None else lenslet_centres(scope, frame.shape)

        self.tasks.run("Fitting", fit, self._show_fit)

    def _show_fit(self, found: tuple[Scope, Frame]) -> None:
        """Take a new scope, draw a cross at each of its lenslets' centres, and describe the fit."""
        self.scope, centres = scope, _ = found
        pitch = scope.grid.pitch_px
        arms = 0.2 * pitch * np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
        self._crosses.setData(*(centres[:, None] + 0.5 + arms).reshape(-1, 2).T)
        right = scope.grid.steps_px[0]
        count = f"{len(centres):,}" if len(centres) else "The"
        text = (
            f"{count} lenslets lie {pitch:.3f} px apart, turned by "
            f"{np.degrees(np.arctan2(right[1], right[0])):.2f}°. "
        )
        if (error := scope.grid_error_px) is not None:
            rough = "rough; an even, brighter field would give a better one"
            text += f"The measured centres lie {error:.2f} px from the grid: "
            text += f"the fit is {'good' if error <= _GOOD_FIT_PITCHES * pitch else rough}. "
        if scope.psf is not None:
            text += "The PSF is from a file."
        elif self._base is not None and self._base.psf is not None:
            text += f"The PSF is computed, because that of {self._base.name} is for other optics."
        self.outcome.setText(text)
        self.save_button.setEnabled(True)

    def _save(self) -> None:
        inputs = [picker.picked.path for picker in (self.white, self.dark) if picker.picked]
        scope = self.scope
        try:
            path = dialogs.ask_where_to_save(self, "Save the scope", "my.scope", [".scope"], inputs)
        except InputError as error:
            self.problem.show_text(str(error))
            return
        if scope is None or path is None:
            return

        def saved(_: object) -> None:
            self._view_model.preferences.set("optics", asdict(scope.optics))
            self._view_model.notice.emit(f"Saved {path}")
            self._edited = False
            self._sources.use_scope(replace(scope, name=path.name), path)
            self.accept()

        self.tasks.run("Saving", lambda _: scope.save(path, overwrite=True), saved)
