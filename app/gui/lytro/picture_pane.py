"""The photograph, with an epipolar image below it and one beside it."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QRectF, Qt, Signal

from ..images import Bytes, ImageView
from ..widgets import with_tip

# An epipolar image's thickness and its distance from the picture, in the picture's longer sides.
_STRIP, _GAP = 0.09, 0.012


class _Box(pg.ViewBox):  # type: ignore[misc]
    """The left button drags the viewpoint, and so panning is left to the others."""

    dragged = Signal(float, float)

    def mouseDragEvent(self, event: Any, axis: Any = None) -> None:
        event.accept()
        if event.button() == Qt.MouseButton.LeftButton:
            step = (event.pos() - event.lastPos()) / min(self.width(), self.height())
            self.dragged.emit(step.y(), step.x())
        else:
            self.translateBy(self.mapToView(event.lastPos()) - self.mapToView(event.pos()))


class PointedView(ImageView):
    """`pointed` and `picked` carry the (y, x) of a pixel of the image, in `shape`'s own grid.
    `pointed` carries (−1, −1) when the pointer is elsewhere."""

    pointed = Signal(int, int)
    picked = Signal(int, int)

    def __init__(self, box: Any = None) -> None:
        super().__init__(box)
        self.shape = 0, 0
        self.scene().sigMouseMoved.connect(lambda at: self.pointed.emit(*self._pixel(at)))
        self.scene().sigMouseClicked.connect(self._pick)

    def leaveEvent(self, event: Any) -> None:
        self.pointed.emit(-1, -1)
        super().leaveEvent(event)

    def _pixel(self, position: Any) -> tuple[int, int]:
        point = self.box.mapSceneToView(position)
        inside = 0 <= point.y() < self.shape[0] and 0 <= point.x() < self.shape[1]
        return (int(point.y()), int(point.x())) if inside else (-1, -1)

    def _pick(self, event: Any) -> None:
        y, x = self._pixel(event.scenePos())
        if y >= 0 and event.button() == Qt.MouseButton.LeftButton:
            self.picked.emit(y, x)


class PicturePane(PointedView):
    def __init__(self) -> None:
        super().__init__(_Box())
        with_tip(self, "Click to focus, drag to move the viewpoint. Wheel: zoom. Right drag: pan.")
        self.dragged = self.box.dragged
        self.strips = self.add_image(), self.add_image()
        self._cross = pg.PlotCurveItem(pen=pg.mkPen(255, 255, 255, 90), connect="pairs")
        self.box.addItem(self._cross)
        self._white = 255.0

    def show_picture(self, picture: Bytes | None) -> None:
        if picture is None:
            self.shape = 0, 0
            self.image.clear()
            self.show_epipolar(None)
            self.box.enableAutoRange()
            return
        self.shape = picture.shape[0], picture.shape[1]
        self.image.setImage(picture, levels=(0, self._white))

    def set_gain(self, gain: float) -> None:
        self._white = 255 / gain
        for item in (self.image, *self.strips):
            item.setLevels((0, self._white))

    def show_epipolar(self, images: tuple[Bytes, ...] | None, y: int = 0, x: int = 0) -> None:
        """The images through this pixel, with lines that show where they cut the picture."""
        for item in (*self.strips, self._cross):
            item.setVisible(images is not None)
        if images is None:
            return
        height, width = len(images[1]), images[0].shape[1]
        strip, gap = (share * max(height, width) for share in (_STRIP, _GAP))
        places = QRectF(0, height + gap, width, strip), QRectF(width + gap, 0, strip, height)
        for item, image, place in zip(self.strips, images, places, strict=True):
            item.setImage(image, levels=(0, self._white), autoDownsample=False)
            item.setRect(place)
        across, down = [0, width, x + 0.5, x + 0.5], [y + 0.5, y + 0.5, 0, height]
        self._cross.setData(np.array(across), np.array(down))
