"""The calibration's last step, in which the PSF is fitted to frames of beads or of any specimen."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QFontDatabase
from PySide6.QtWidgets import QDialog, QPlainTextEdit, QWidget

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.common.preloading import preload_torch
from lfcore.common.progress import Progress, cancel_when

from ...images import ImageView, RgbArray
from ...stable_layout import ElidedLabel, MessageArea, TaskRow
from ...tasks import TaskBar
from ...widgets import Banner, SpinBox, button, column, fill, plain_label, row, with_tooltip
from ..view_model import ViewModel
from .fits import can_refine, with_refinement
from .frame_picker import FrameCollector
from .scope_builder import PickedFrame

if TYPE_CHECKING:
    from lfcore.refinement.result import Refinement

_ADVICE = (
    "Add a few frames of beads, or of any specimen with fine detail. The PSF is fitted to them, "
    "and changes only if it then explains them better."
)
_FIGURE_TIP = "The wheel zooms, and a double click shows it all"
_STEP_TIP = (
    "If the frames are one specimen, moved in z by the same distance from each to the next, give "
    "that distance. It fixes the scale of the depths."
)


class _Outcome(NamedTuple):
    """A refinement, with its report as `text` and its figure as (height, width, 3) RGB."""

    refinement: "Refinement[Any]"
    text: str
    figure: RgbArray


class RefinementPage(QWidget):
    """This page refines the scope that `use_scope` gave it, and shows the report and its figure.

    `accepted` carries each `Refinement` whose PSF is better than the one before. `busy_changed` is
    emitted when `tasks` has begun or ended one.
    """

    accepted = Signal(object)
    busy_changed = Signal()

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._scope: Scope | None = None
        self._last: Refinement[Any] | None = None
        self.frames = FrameCollector(view_model, _ADVICE)
        self.stage_step = SpinBox(0, 1000, _STEP_TIP, "µm", 2)
        self.stage_step.setSpecialValueText("none")
        self.refine_button = button("Refine", "It takes up to a minute", self._refine)
        self.status, self.problem, self.tasks = ElidedLabel(), Banner(), TaskBar()
        self.figure = with_tooltip(ImageView(), _FIGURE_TIP)
        self.report = with_tooltip(QPlainTextEdit(readOnly=True), "What the refinement found")
        self.report.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.enlarge_button = button("Enlarge", "Show the figure in its own window", self._enlarge)
        step_title = plain_label("Stage step", wrap=False)
        controls = row(step_title, self.stage_step, self.refine_button, self.enlarge_button)
        body = column(
            self.frames,
            controls,
            TaskRow(self.status, [self.tasks]),
            MessageArea(self.figure, self.problem),
            self.report,
            stretch=3,
        )
        self.report.setFixedHeight(10 * self.report.fontMetrics().lineSpacing())
        fill(self, body, 6)
        self.tasks.failed.connect(self.problem.show_text)
        self.tasks.ended.connect(self.busy_changed)
        for signal in (self.frames.changed, self.busy_changed):
            signal.connect(self._draw)
        self._draw()

    def use_scope(self, scope: Scope | None) -> None:
        """Take the scope that the dialog's entries give now, or None while they give none."""
        self._scope = scope
        self._draw()

    def clear(self) -> None:
        """Cancel any refinement, and drop the frames and the last report."""
        self.tasks.cancel()
        self._forget()
        self.stage_step.setValue(0)
        self.frames.pick(None)

    def _forget(self) -> None:
        self._last = None
        self.figure.image.clear()
        self.report.clear()
        self.problem.hide()

    def _refine(self) -> None:
        scope, frames, step_um = self._scope, self.frames.picked, self.stage_step.value() or None
        assert scope is not None
        self._forget()
        self.tasks.run("Refining", lambda bar: _refined(scope, frames, step_um, bar), self._show)
        self.busy_changed.emit()

    def _show(self, outcome: _Outcome) -> None:
        self._last = outcome.refinement
        self.report.setPlainText(outcome.text)
        self.figure.image.setImage(outcome.figure, levels=(0, 255))
        self.figure.box.enableAutoRange()
        if outcome.refinement.accepted:
            self.accepted.emit(outcome.refinement)

    def _enlarge(self) -> None:
        picture, window = self.figure.image.image, QDialog(self)
        window.setWindowTitle("Refinement")
        window.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        fill(window, view := with_tooltip(ImageView(), _FIGURE_TIP))
        view.image.setImage(picture, levels=(0, 255))
        size = QSize(picture.shape[1], picture.shape[0])
        window.resize(size.boundedTo(self.screen().availableSize() * 0.9))
        window.show()

    def _draw(self) -> None:
        scope, last = self._scope, self._last
        if self.tasks.busy:
            text = ""
        elif scope is None:
            text = "The PSF can be refined once the other steps are done."
        elif not can_refine(scope):
            text = "A PSF from a file cannot be refined."
        elif last is None:
            text = "This step is optional."
        elif not last.accepted:
            text = "The PSF stays as it was."
        elif with_refinement(scope, last.scope):
            text = "✓ The refined PSF takes effect once the scope is saved."
        else:
            text = "This PSF is for other optics or frames, and is not used."
        self.status.setText(text)
        self.enlarge_button.setEnabled(last is not None)
        is_ready = scope is not None and can_refine(scope) and bool(self.frames.picked)
        self.refine_button.setEnabled(is_ready and not self.tasks.busy)


def _refined(
    scope: Scope, picked: Sequence[PickedFrame | Path], step_um: float | None, progress: Progress
) -> _Outcome:
    """Refine a scope, and make the report and the figure. This runs on a task's thread."""
    regions = {one.region for one in picked if isinstance(one, PickedFrame)} | {scope.region}
    if len(regions - {None}) > 1:
        raise InputError("the frames and the scope are not all from the same region of the sensor")
    preload_torch()
    from lfcore.refinement.figure import refinement_figure
    from lfcore.refinement.refine import refine
    from lfcore.refinement.report import report_lines

    frames = [one.pixels if isinstance(one, PickedFrame) else one for one in picked]
    with cancel_when(lambda: progress.cancelled):
        refinement = refine(frames, scope, stage_step_um=step_um, progress=progress.report)
    figure = np.asarray(refinement_figure(refinement).convert("RGB"))
    return _Outcome(refinement, "\n".join(report_lines(refinement)), figure)
