"""Guided calibration: optics, a white and a dark frame, the fitted grid, and a refined PSF."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent, QTextCursor
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QTabWidget, QWidget

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.common.preloading import preload_torch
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
from .refinement_page import RefinementPage
from .scope_builder import build_scope, lenslet_centres, shares_aberrations, stored_frames

if TYPE_CHECKING:
    from lfcore.calibration.white_report import WhiteReport
    from lfcore.refinement.result import Refinement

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
_WARNING_STYLE = "QPlainTextEdit { background: #f9a825; color: black }"


class _Fit(NamedTuple):
    """A fitted scope, its lenslets' (n, 2) `centres`, and the report on its white frame."""

    scope: Scope
    centres: Frame
    report: "WhiteReport | None"


class CalibrationDialog(QDialog):
    """This dialog makes a scope from the optics, a white frame and a dark frame, and saves it.

    It begins with the scope in use, and fits anew whenever an entry changes. `scope` is the result,
    or None while the entries give none. As a last step, its PSF can be refined. The main window
    stays usable meanwhile.
    """

    def __init__(self, view_model: ViewModel, sources: SourceController, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Calibrate")
        self.resize(1040, min(760, self.screen().availableGeometry().height() - 50))
        self._view_model, self._sources = view_model, sources
        self.scope: Scope | None = None
        self._base: Scope | None = None  # The scope that the entries began as.
        self._base_as_typed: Optics | None = None
        self._last_fit: _Fit | None = None
        self._refined: Refinement | None = None  # The last one that was accepted.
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
        self.tasks.failed.connect(self._show_problem)
        self.pupil = with_tooltip(
            QPlainTextEdit(readOnly=True), "What the white frame shows, beside what you typed"
        )
        self.pupil.setPlaceholderText("A white frame also checks the optics that you typed.")
        self.pupil.setFixedHeight(7 * self.pupil.fontMetrics().lineSpacing())
        self.refinement, self.pages = RefinementPage(view_model), QTabWidget()
        self.save_button = button("Save and use…", "Write the scope file", self._save)
        self._lay_out()

        self._fit_timer = QTimer(self, singleShot=True, interval=_FIT_DELAY_MS)
        self._fit_timer.timeout.connect(self._fit)
        for signal in (self.optics.changed, self.dark.changed, self.kind.activated):
            signal.connect(self._changed)
        self.white.changed.connect(self._show_frame)
        self.refinement.frames.changed.connect(self._mark_edited)
        self.refinement.busy_changed.connect(self._enable_saving)
        self.refinement.accepted.connect(self._take_refinement)
        view_model.watch(
            self, lambda: (view_model.feed.scope, self._edited), self._follow_scope_in_use
        )
        self.start_afresh()

    @property
    def has_unsaved_refinement(self) -> bool:
        """Return whether a refinement is running, or has been accepted and is not saved yet."""
        return self.refinement.tasks.busy or (self._refined is not None and self._edited)

    def _lay_out(self) -> None:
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
        body = column(MessageArea(self.view, self.problem), self.outcome, self.pupil, stretch=0)
        fill(grid := QWidget(), body, 6)
        self.pages.addTab(grid, "4. Grid")
        self.pages.addTab(self.refinement, "5. Refine the PSF")
        right = column(
            self.optics.figures, retain_size(self.optics.warning), self.pages, footer, stretch=2
        )
        heading = row(self.in_use, self.reset_button, stretch=0)
        fill(self, column(heading, row(left, right, stretch=1), stretch=1), 8)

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
        self._refined = None
        self.refinement.clear()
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

    def _show_problem(self, text: str) -> None:
        self.pages.setCurrentIndex(0)
        self.problem.show_text(text)

    def _mark_edited(self) -> None:
        self._edited = True

    def _set_scope(self, scope: Scope | None) -> None:
        self.scope = scope
        self.refinement.use_scope(scope)
        self._enable_saving()

    def _enable_saving(self) -> None:
        self.save_button.setEnabled(self.scope is not None and not self.refinement.tasks.busy)

    def _changed(self, *_: object) -> None:
        self.tasks.cancel()
        self._mark_edited()
        self._set_scope(None)
        self.pupil.clear()
        self.pupil.setStyleSheet("")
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

        def fit(_: Progress) -> _Fit:
            preload_torch()
            from lfcore.calibration.white_report import white_report

            scope = build_scope(optics, kind, white, dark, base)
            centres = np.empty((0, 2)) if frame is None else lenslet_centres(scope, frame.shape)
            return _Fit(scope, centres, white_report(scope))

        self.tasks.run("Fitting", fit, self._show_fit)

    def _show_fit(self, fit: _Fit) -> None:
        """Take a new scope, draw a cross at each of its lenslets' centres, and describe the fit."""
        self._last_fit, scope, about_psf = fit, fit.scope, _describe_psf(fit.scope, self._base)
        if self._refined is not None and shares_aberrations(scope, self._refined.scope):
            refined = self._refined.scope
            scope = replace(scope, grid=refined.grid, aberrations=refined.aberrations)
            about_psf = "The PSF is refined."
        self._set_scope(scope)
        arms = 0.2 * fit.scope.grid.pitch_px * np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
        self._crosses.setData(*(fit.centres[:, None] + 0.5 + arms).reshape(-1, 2).T)
        self.outcome.setText(_describe_grid(fit) + about_psf)
        if fit.report is not None:
            self.pupil.setPlainText("\n".join(fit.report.lines()))
            if fit.report.doubts_optics:  # The likely slip comes last.
                self.pupil.setStyleSheet(_WARNING_STYLE)
                self.pupil.moveCursor(QTextCursor.MoveOperation.End)

    def _take_refinement(self, refinement: "Refinement") -> None:
        """Give a refined PSF to this fit and to later ones, as far as it holds for them."""
        self._refined = refinement
        self._mark_edited()
        if self.scope is not None and self._last_fit is not None:
            self._show_fit(self._last_fit)

    def _save(self) -> None:
        picked = filter(None, (self.white.picked, self.dark.picked, *self.refinement.frames.picked))
        inputs = [one if isinstance(one, Path) else one.path for one in picked]
        scope = self.scope
        try:
            path = dialogs.ask_where_to_save(self, "Save the scope", "my.scope", [".scope"], inputs)
        except InputError as error:
            self._show_problem(str(error))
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


def _describe_grid(fit: _Fit) -> str:
    pitch, right = fit.scope.grid.pitch_px, fit.scope.grid.steps_px[0]
    count = f"{len(fit.centres):,}" if len(fit.centres) else "The"
    text = (
        f"{count} lenslets lie {pitch:.3f} px apart, turned by "
        f"{np.degrees(np.arctan2(right[1], right[0])):.2f}°. "
    )
    is_doubted = fit.report is not None and fit.report.doubts_optics
    if (error := fit.scope.grid_error_px) is not None:
        text += f"The measured centres lie {error:.2f} px from the grid"
        if error > _GOOD_FIT_PITCHES * pitch:
            text += ": the fit is rough; an even, brighter field would give a better one. "
        else:
            text += ". " if is_doubted else ": the fit is good. "
    return text + "The pupils do not fit the optics that you typed. " * is_doubted


def _describe_psf(scope: Scope, base: Scope | None) -> str:
    """Return a sentence on what has become of the PSF of the scope `base`, or "" for none."""
    if scope.psf is not None:
        return "The PSF is from a file."
    if base is not None and base.psf is not None:
        return f"The PSF is computed, because that of {base.name} is for other optics."
    if base is None or not base.aberrations.wavefront_rms_nm:  # A white frame shows no wavefront.
        return ""
    if scope.aberrations == base.aberrations:
        return f"The refined PSF of {base.name} is kept."
    return f"The refined PSF of {base.name} is dropped: it is for other optics or another grid."
