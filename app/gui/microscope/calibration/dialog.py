"""Guided calibration: a microscope's optics and frames, its grid or views, and a refined PSF."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import pyqtgraph as pg
from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent, QStandardItemModel, QTextCursor
from PySide6.QtWidgets import QDialog, QListView, QPlainTextEdit, QTabWidget, QWidget

from lfcore.calibration.scope import FourierScope, Scope
from lfcore.common.errors import InputError
from lfcore.common.preloading import preload_torch
from lfcore.common.progress import Progress, cancel_when
from lfcore.io.images import Frame
from lfcore.optics.parameters import AnyOptics

from ... import dialogs
from ...images import ImageView, auto_levels
from ...stable_layout import ElidedLabel, MessageArea, TaskRow, retain_size, scroll_area
from ...tasks import TaskBar
from ...widgets import Banner, ComboBox, button, column, fill, group_box, row, with_tooltip
from ..sources import SourceController
from ..view_model import ViewModel
from .fits import Entries, Fit, fit_scope, with_refinement
from .frame_picker import FramePicker, StackPicker
from .optics_form import COMPUTED, LENSLET, MEASURED, OpticsForm
from .refinement_page import RefinementPage
from .scope_builder import stored_frames

if TYPE_CHECKING:
    from lfcore.refinement.result import Refinement

_WHITE_KINDS = {
    "It is an evenly bright field (best)": "white",
    "It is an ordinary frame of a specimen": "sample",
    "It is already rectified": "rectified",
}
_WHITE_ADVICE = "Image a fluorescent slide or a dye solution, well below saturation."
_DARK_ADVICE = "Block the light, and keep the exposure. It is optional, and shows the hot pixels."
_PICTURE_TIP = "Zoom in: each cross should lie at the centre of a pupil, or of a view's field"
# The fit begins after a pause this long, and so not at every key that is typed.
_FIT_DELAY_MS = 400
_WARNING_STYLE = "QPlainTextEdit { background: #f9a825; color: black }"


class _Texts(NamedTuple):
    """These texts differ by the kind of microscope.

    They are the titles of the second and the fourth step, the advice on the white frame, and what
    stands for the outcome and the report until there is a fit.
    """

    frames: str
    page: str
    white: str
    outcome: str
    report: str


_VIEWS_REPORT = "Each view is listed here, after anything that had to be assumed."
_TEXTS = {
    LENSLET: _Texts(
        "2. White frame",
        "4. Grid",
        _WHITE_ADVICE,
        "The grid is fitted once the optics and the white frame are there.",
        "A white frame also checks the optics that you typed.",
    ),
    COMPUTED: _Texts(
        "2. White frame",
        "4. Views",
        _WHITE_ADVICE,
        "The views are found once the optics and a white or an ordinary frame are there.",
        _VIEWS_REPORT,
    ),
    MEASURED: _Texts(
        "2. Bead stack and white frame",
        "4. Views",
        "A white frame is optional. It shows the field stop and the vignetting.",
        "The views are found once the optics and the bead stack are there.",
        _VIEWS_REPORT,
    ),
}


class CalibrationDialog(QDialog):
    """This dialog makes a scope of either kind from the optics and some frames, and saves it.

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
        self._base_as_typed: AnyOptics | None = None
        self._last_fit: Fit | None = None
        self._refined: Refinement[Any] | None = None  # The last one that was accepted.
        self._frame: Frame | None = None
        self._picture: Frame | None = None  # What is on show: that frame, or the fit's own.
        self._edited, self._shown_kind = False, ""
        self.in_use, self.optics = ElidedLabel(), OpticsForm()
        self.reset_button = button(
            "Start afresh", "Drop your entries, and show the scope in use", self.start_afresh
        )
        self.stack = StackPicker()
        self.white = FramePicker(view_model, "white frame", _WHITE_ADVICE)
        self.dark = FramePicker(view_model, "dark frame", _DARK_ADVICE)
        self.kind = ComboBox(_WHITE_KINDS, "Only an even field corrects vignetting and dust")
        self.view = with_tooltip(ImageView(), _PICTURE_TIP)
        self._marks = pg.PlotCurveItem(pen="#ff3d3d", connect="pairs")
        self.view.box.addItem(self._marks, ignoreBounds=True)
        self.outcome, self.problem, self.tasks = ElidedLabel(lines=3), Banner(), TaskBar()
        self.tasks.failed.connect(self._show_problem)
        self.pupil = with_tooltip(
            QPlainTextEdit(readOnly=True), "What the frames show, beside what you typed"
        )
        self.pupil.setFixedHeight(7 * self.pupil.fontMetrics().lineSpacing())
        self.refinement, self.pages = RefinementPage(view_model), QTabWidget()
        self.save_button = button("Save and use…", "Write the scope file", self._save)
        self._lay_out()

        self._fit_timer = QTimer(self, singleShot=True, interval=_FIT_DELAY_MS)
        self._fit_timer.timeout.connect(self._fit)
        self.optics.changed.connect(self._follow_kind)
        for signal in (
            self.optics.changed,
            self.stack.changed,
            self.dark.changed,
            self.kind.activated,
        ):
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
        self._frames_box = group_box("", column(self.stack, self.white, self.kind))
        steps = column(
            group_box("1. Microscope and optics", self.optics),
            self._frames_box,
            group_box("3. Dark frame", self.dark),
            QWidget(),
            stretch=3,
        )
        (left := scroll_area(steps)).setFixedWidth(max(430, steps.minimumSizeHint().width() + 24))
        close = button("Close", "Your entries stay while the same scope is in use", self.reject)
        footer = row(TaskRow(QWidget(), [self.tasks]), close, self.save_button, stretch=0)
        body = column(MessageArea(self.view, self.problem), self.outcome, self.pupil, stretch=0)
        fill(grid := QWidget(), body, 6)
        self.pages.addTab(grid, "")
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
        measured = scope if isinstance(scope, FourierScope) and scope.psf else None
        self.optics.show_values(values, measured=measured is not None)
        self.stack.pick(measured)
        self._base_as_typed = self.optics.optics
        white, dark = stored_frames(scope) if scope else (None, None)
        self.kind.setCurrentIndex(0)
        self.white.pick(white)
        self.dark.pick(dark)
        self._refined = None
        self.refinement.clear()
        self._edited = False
        self._follow_scope_in_use()

    def take_bead_stack(self, stack: Path, optics: Path | None = None) -> None:
        """Calibrate a Fourier microscope with this bead stack, and with an optics file if given."""
        if optics is not None:
            self.optics.open(optics, measured=True)
        self.optics.choose(MEASURED)
        self.stack.pick(stack)
        self.pages.setCurrentIndex(0)

    @property
    def _kept(self) -> Scope | None:
        """Return the scope that the entries began as, unless they are now of another geometry."""
        is_same = isinstance(self._base, FourierScope) != (self.optics.kind == LENSLET)
        return self._base if is_same else None

    def _follow_kind(self) -> None:
        """Show the steps of another kind of microscope, with only the stored frames that it has."""
        before, kind = self._shown_kind, self.optics.kind
        if kind == before:
            return
        self._shown_kind, texts = kind, _TEXTS[kind]
        self._frames_box.setTitle(texts.frames)
        self.pages.setTabText(0, texts.page)
        self.pupil.setPlaceholderText(texts.report)
        self.white.advise(texts.white)
        self.white.takes_colour = self.dark.takes_colour = kind != LENSLET
        self.stack.setVisible(kind == MEASURED)
        rectified = self.kind.findData("rectified")
        cast(QListView, self.kind.view()).setRowHidden(rectified, kind != LENSLET)
        cast(QStandardItemModel, self.kind.model()).item(rectified).setEnabled(kind == LENSLET)
        if kind != LENSLET and self.kind.currentIndex() == rectified:
            self.kind.setCurrentIndex(0)
        if LENSLET in (before, kind):
            stored = stored_frames(self._kept) if self._kept else (None, None)
            for picker, frame in zip((self.white, self.dark), stored, strict=True):
                if picker.picked is None or picker.picked.in_scope:
                    picker.pick(frame)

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
        """Show the white frame behind the marks, or else the newest frame of the scope in use."""
        capture = self._view_model.feed.capture
        if self.white.picked is not None:
            self._frame = self.white.picked.pixels
        else:
            seen = capture is not None and self._kept is not None and capture.scope is self._kept
            self._frame = capture.pixels if capture and seen else None
        self._show_picture(self._frame)
        self.optics.use_frame_shape(None if self._frame is None else self._frame.shape)
        self._changed()

    def _show_picture(self, picture: Frame | None) -> None:
        if picture is None:
            self.view.image.clear()
        elif picture is not self._picture:
            self.view.image.setImage(picture, levels=auto_levels(picture))
            self.view.box.enableAutoRange()
        self._picture = picture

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
        self._marks.clear()
        self.problem.hide()
        self.outcome.setText(_TEXTS[self.optics.kind].outcome)
        self._fit_timer.start()

    def _fit(self) -> None:
        optics, white, base, frame = self.optics.optics, self.white.picked, self._kept, self._frame
        stack = self.stack.picked if self.optics.kind == MEASURED else None
        if optics is None or (stack if self.optics.kind == MEASURED else white or base) is None:
            return
        if base is not None and optics == self._base_as_typed:
            optics = base.optics  # The form rounds them.
        entries = Entries(optics, self.kind.currentData(), white, self.dark.picked, stack, base)

        def fit(progress: Progress) -> Fit:
            preload_torch()
            with cancel_when(lambda: progress.cancelled):
                return fit_scope(entries, frame)

        self.tasks.run("Fitting", fit, self._show_fit)

    def _show_fit(self, fit: Fit) -> None:
        """Take a new scope, mark its lenslets or its views on the picture, and describe the fit."""
        self._last_fit = fit
        refined = with_refinement(fit.scope, self._refined.scope) if self._refined else None
        self._set_scope(refined or fit.scope)
        self._show_picture(fit.picture)
        self._marks.setData(*(fit.marks + 0.5).T)
        self.outcome.setText(fit.outcome + ("The PSF is refined." if refined else fit.about_psf))
        self.pupil.setPlainText("\n".join(fit.report))
        if fit.doubts_optics:  # The likely slip comes last.
            self.pupil.setStyleSheet(_WARNING_STYLE)
            self.pupil.moveCursor(QTextCursor.MoveOperation.End)

    def _take_refinement(self, refinement: "Refinement[Any]") -> None:
        """Give a refined PSF to this fit and to later ones, as far as it holds for them."""
        self._refined = refinement
        self._mark_edited()
        if self.scope is not None and self._last_fit is not None:
            self._show_fit(self._last_fit)

    def _save(self) -> None:
        picked = filter(None, (self.white.picked, self.dark.picked, *self.refinement.frames.picked))
        inputs = [one if isinstance(one, Path) else one.path for one in picked]
        inputs += [self.stack.picked] if isinstance(self.stack.picked, Path) else []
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
