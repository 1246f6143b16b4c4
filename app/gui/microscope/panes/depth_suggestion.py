"""The button that suggests a range of z from the frame on show, and applies it."""

from concurrent.futures import Future

from PySide6.QtWidgets import QPushButton, QSizePolicy

from lfcore.acquisition.sources import CapturedFrame
from lfcore.live.preview import DepthRange
from lfcore.live.reconstructors import PreviewResult

from ...widgets import with_tooltip
from ..view_model import ViewModel

_TIP = (
    "Set the preview's planes to the depths at which the frame on show has light. The range of a "
    "paused frame is found beforehand, and shown here."
)


class DepthSuggestion(QPushButton):
    """This button sets the preview's range of z to that of the light in the frame on show.

    A frame that rests on show is surveyed once the preview has nothing else to do, and the button
    then names its range. Any other frame is surveyed at the click.
    """

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model = view_model
        self._survey: tuple[CapturedFrame, Future[DepthRange]] | None = None
        with_tooltip(self, _TIP).clicked.connect(self._apply)
        # The width must not follow the text.
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        view_model.watch(self, self._resting_result, self._survey_when_idle)
        view_model.watch(self, lambda: (self._frame() is None, self.range_um), self._draw)
        self._draw()

    @property
    def range_um(self) -> DepthRange | None:
        """Return the first and last plane that suit the frame on show, if they are known yet."""
        if self._survey is None or self._survey[0] is not self._frame():
            return None
        answer = self._survey[1]
        is_found = answer.done() and not answer.cancelled() and answer.exception() is None
        return answer.result() if is_found else None

    def _frame(self) -> CapturedFrame | None:
        """Return the frame on show, or None unless it has pixels and a scope."""
        capture = self._view_model.feed.capture
        return capture if capture and capture.scope and capture.pixels is not None else None

    def _resting_result(self) -> PreviewResult | None:
        result = self._view_model.preview.result
        is_final = result is not None and result.detail is None and result.capture is self._frame()
        return result if is_final and not self._view_model.feed.playing else None

    def _survey_when_idle(self) -> None:
        if (result := self._resting_result()) is not None and self.range_um is None:
            preview = self._view_model.session.preview
            self._survey = result.capture, preview.suggest_depths_when_idle(result.capture)

    def _apply(self) -> None:
        view_model, capture = self._view_model, self._frame()
        if (known := self.range_um) is not None:
            view_model.change_preview(depths_um=known)
        elif capture is not None:

            def use(range_um: DepthRange) -> None:
                if view_model.feed.scope is capture.scope:
                    view_model.change_preview(depths_um=range_um)

            preview = view_model.session.preview
            view_model.tasks.run(
                "Finding the range of z", lambda bar: preview.suggest_depths(capture, bar), use
            )

    def _draw(self) -> None:
        found = " ({:g} to {:g} µm)".format(*self.range_um) if self.range_um else ""
        self.setText(f"Fit z to the frame{found}")
        self.setEnabled(self._frame() is not None)
