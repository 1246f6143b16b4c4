"""The raw frame."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtWidgets import QVBoxLayout, QWidget

from lfcore.io.frames import Frame


class FramePane(QWidget):
    """Shows frames with row 0 at the top. The wheel zooms and a drag pans."""

    def __init__(self) -> None:
        super().__init__()
        self._image = pg.ImageItem(axisOrder="row-major", autoDownsample=True)
        self._box = pg.ViewBox(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0.02)
        self._box.addItem(self._image)
        view = pg.GraphicsView(background="k")
        view.setCentralItem(self._box)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(view)

    def show_frame(self, frame: Frame | None) -> None:
        if frame is None:
            self._image.clear()
            self._box.enableAutoRange()
            return
        # A prime stride, so that the sample does not lock on to the lenslets.
        sample = np.nan_to_num(frame.ravel()[:: 1 if frame.size < 200_000 else 67], posinf=0)
        low, high = np.percentile(sample, (0.5, 99.95))
        self._image.setImage(frame, levels=(low, high if high > low else low + 1))
