"""The viewer of one sub-aperture view, which tilts as the user drags."""

import math
from typing import Any

import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.geometry.fourier.views import LensletViews
from lfcore.geometry.lenslet.views import SubApertureViews

from ...images import ImageView, auto_levels
from ...stable_layout import ElidedLabel
from ...widgets import column, fill
from ..view_model import ViewModel

# A drag across the whole viewer moves the viewpoint by this many radii of the pupil.
_DRAG_RADII = 3


class ApertureViewer(QWidget):
    """This viewer shows the newest frame as it is seen through one point of the pupil.

    A drag moves that point, and a double click puts it back at the centre. Of a Fourier
    microscope, it shows the view of the lenslet that is nearest to the point.
    """

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model, self._box = view_model, _TiltBox()
        self._views: SubApertureViews | LensletViews | None = None
        self._set_up_for: object = None
        self.view, self.about = ImageView(self._box), ElidedLabel()
        fill(self, column(self.view, self.about, stretch=0), 2)
        view_model.watch(self, lambda: (view_model.feed.capture, self._box.tilt), self._draw)

    def _draw(self) -> None:
        capture = self._view_model.feed.capture
        if capture is None or (frame := capture.pixels) is None or capture.scope is None:
            self.view.image.clear()
            self.about.setText("This view needs a frame and its scope.")
            return
        views, shape = self._views, (frame.shape[0], frame.shape[1])
        if views is None or self._set_up_for != (capture.scope, shape):
            self._views = views = _views_of(capture.scope, shape)
            self._set_up_for = capture.scope, shape
            self._box.enableAutoRange()
        # The contrast is the central view's, so that it holds still during a drag.
        levels = auto_levels(views.view(frame, 0, 0))
        self.view.image.setImage(views.view(frame, *self._box.tilt), levels=levels)
        self.about.setText(f"{views.describe(*self._box.tilt)} Drag to tilt.")


def _views_of(scope: Scope, frame_shape: tuple[int, int]) -> SubApertureViews | LensletViews:
    if isinstance(scope, FourierScope):
        return LensletViews(scope)
    assert isinstance(scope, LensletScope)
    return SubApertureViews(scope, frame_shape)


class _TiltBox(pg.ViewBox):  # type: ignore[misc]
    """This box turns drags into `tilt`, the (x, y) of a point in a pupil of radius 1."""

    tilt = 0.0, 0.0

    def mouseClickEvent(self, event: Any) -> None:
        if event.double():
            self.tilt = 0.0, 0.0

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        event.accept()
        step = (event.pos() - event.lastPos()) * _DRAG_RADII / min(self.width(), self.height())
        x, y = self.tilt[0] + step.x(), self.tilt[1] + step.y()
        beyond = max(1, math.hypot(x, y))
        self.tilt = x / beyond, y / beyond
