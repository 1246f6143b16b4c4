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

_KINDS = {
    "It is an evenly bright field (best)": "white",
    "It is an ordinary frame of a specimen": "sample",
    "It is already rectified": "rectified",
}
_WHITE = "Image a fluorescent slide or a dye solution, well below saturation."
_DARK = "Block the light, and keep the exposure. It is optional, and shows the hot pixels."
# The scatter of the centres, in pitches, up to which a fit is called good.
_GOOD_FIT = 0.03


class CalibrationDialog(QDialog):
    """It begins with the scope in use, and makes the scope anew whenever an entry changes.

    The main window stays usable meanwhile.
    """

    def __init__(self, hub: ViewModel, sources: SourceController, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Calibrate")
        self.resize(1040, min(760, self.screen().availableGeometry().height() - 50))
        self._view_model, self._sources = hub, sources
        self.scope: Scope | None = None
        self._start: Scope | None = None
        self._start_as_typed: Optics | None = None
        self._frame: Frame | None = None
        self._edited = False
        self.in_use, self.optics = ElidedLabel(), OpticsForm({})
        self.reset_button = button(
            "Start afresh", "Drop your entries, and show the scope in use", self.start_afresh
        )
        self.white = FramePicker(hub, "white frame", _WHITE)
        self.dark = FramePicker(hub, "dark frame", _DARK)
        self.kind = ComboBox(_KINDS, "Only an even field corrects vignetting and dust")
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
        ending = row(TaskRow(QWidget(), [self.tasks]), close, self.save_button, stretch=0)
        grid = group_box(
            "4. Grid", column(MessageArea(self.view, self.problem), self.outcome, stretch=0)
        )
        right = column(
            self.optics.figures, retain_size(self.optics.warning), grid, ending, stretch=2
        )
        heading = row(self.in_use, self.reset_button, stretch=0)
        fill(self, column(heading, row(left, right, stretch=1), stretch=1), 8)

        self._soon = QTimer(self, singleShot=True, interval=400)
        self._soon.timeout.connect(self._fit)
        for signal in (self.optics.changed, self.dark.changed, self.kind.activated):
            signal.connect(self._changed)
        self.white.changed.connect(self._show_frame)
        hub.watch(self, lambda: (hub.feed.scope, self._edited), self._follow)
        self.start_afresh()

    def showEvent(self, event: QShowEvent) -> None:
        in_use = self._view_model.feed.scope
        if not event.spontaneous() and (in_use is not self._start or not self._edited):
            self.start_afresh()
        super().showEvent(event)

    def start_afresh(self) -> None:
        """Show the scope in use. Without one, the form has the last optics that were saved."""
        self._start = scope = self._view_model.feed.scope
        self._view_model.preferences.sync()
        values = asdict(scope.optics) if scope else self._view_model.preferences.get("optics", {})
        self.optics.preset.setCurrentIndex(-1)
        self.optics.show_values(values)
        self._start_as_typed = self.optics.optics
        white, dark = stored_frames(scope) if scope else (None, None)
        self.kind.setCurrentIndex(0)
        self.white.pick(white)
        self.dark.pick(dark)
        self._edited = False
        self._follow()

    def _follow(self) -> None:
        """Another scope in use takes the place of the one on show, unless that has been edited."""
        scope = self._view_model.feed.scope
        if scope is not self._start and not self._edited:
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
        """The grid is drawn on the white frame, or else on the frame that is seen through it."""
        capture = self._view_model.feed.capture
        if self.white.picked is not None:
            self._frame = self.white.picked.pixels
        else:
            seen = capture is not None and self._start is not None and capture.scope is self._start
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
        self._soon.start()

    def _fit(self) -> None:
        optics, white, dark = self.optics.optics, self.white.picked, self.dark.picked
        kind, start, frame = self.kind.currentData(), self._start, self._frame
        if optics is None or (white is None and start is None):
            return
        if start is not None and optics == self._start_as_typed:
            optics = start.optics  # The form rounds them.

        def fit(_: Progress) -> tuple[Scope, Frame]:
            scope = build_scope(optics, kind, white, dark, start)
            return scope, np.empty((0, 2)) if frame is None else lenslet_centres(scope, frame.shape)

        self.tasks.run("Fitting", fit, self._fitted)

    def _fitted(self, found: tuple[Scope, Frame]) -> None:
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
            text += f"the fit is {'good' if error <= _GOOD_FIT * pitch else rough}. "
        if scope.psf is not None:
            text += "The PSF is from a file."
        elif self._start is not None and self._start.psf is not None:
            text += f"The PSF is computed, because that of {self._start.name} is for other optics."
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
