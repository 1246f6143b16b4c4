"""One sub-aperture view, which tilts as the user drags."""

import math
from typing import Any

import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from lfcore.geometry.lenslet.views import SubApertureViews

from ...images import ImageView, auto_levels
from ...stable_layout import ElidedLabel
from ...widgets import column, fill
from ..view_model import ViewModel


class ApertureViewer(QWidget):
    def __init__(self, hub: ViewModel) -> None:
        super().__init__()
        self._view_model, self._box = hub, _Box()
        self._views: SubApertureViews | None = None
        self.view, self.about = ImageView(self._box), ElidedLabel()
        fill(self, column(self.view, self.about, stretch=0), 2)
        hub.watch(self, lambda: (hub.feed.capture, self._box.tilt), self._draw)

    def _draw(self) -> None:
        capture = self._view_model.feed.capture
        if capture is None or (frame := capture.pixels) is None or capture.scope is None:
            self.view.image.clear()
            self.about.setText("This view needs a frame and its scope.")
            return
        views, shape = self._views, (frame.shape[0], frame.shape[1])
        if views is None or (views.scope, views.layout.frame_shape) != (capture.scope, shape):
            self._views = views = SubApertureViews(capture.scope, shape)
            self._box.enableAutoRange()
        # The contrast is the central view's, so that it holds still during a drag.
        levels = auto_levels(views.view(frame, 0, 0))
        self.view.image.setImage(views.view(frame, *self._box.tilt), levels=levels)
        degrees = views.angle_degrees(math.hypot(*self._box.tilt))
        self.about.setText(f"Seen from {degrees:.0f}° off the axis. Drag to tilt.")


class _Box(pg.ViewBox):  # type: ignore[misc]
    """`tilt` is a place in the pupil, within the unit circle."""

    tilt = 0.0, 0.0

    def mouseClickEvent(self, event: Any) -> None:
        if event.double():
            self.tilt = 0.0, 0.0

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        event.accept()
        step = (event.pos() - event.lastPos()) * 3 / min(self.width(), self.height())
        x, y = self.tilt[0] + step.x(), self.tilt[1] + step.y()
        beyond = max(1, math.hypot(x, y))
        self.tilt = x / beyond, y / beyond
