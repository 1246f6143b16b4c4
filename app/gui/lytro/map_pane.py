"""A map of disparity, depth or confidence, with its colour bar."""

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QRectF

from ..images import colour_table
from ..widgets import with_tip
from .picture_pane import PointedView


class MapPane(PointedView):
    def __init__(self) -> None:
        super().__init__()
        with_tip(self, "Point to read a value, click to focus there. Wheel: zoom. Drag: pan.")
        self.bar = pg.ColorBarItem(interactive=False, colorMapMenu=False, width=14, pen="w")
        self.bar.axis.enableAutoSIPrefix(False)
        self.bar.axis.setTextPen("#d0d0d0")
        self.bar.axis.setWidth(56)
        layout = pg.GraphicsLayout()
        self.setCentralItem(layout)
        layout.addItem(self.box)
        layout.addItem(self.bar)
        self.bar.hide()

    def clear(self) -> None:
        self.shape = 0, 0
        self.image.clear()
        self.bar.hide()
        self.box.enableAutoRange()

    def show_map(
        self,
        values: NDArray[np.float32],
        levels: tuple[float, float],
        title: str,
        colours: str,
        shape: tuple[int, int],
        *,
        reverse: bool = False,
    ) -> None:
        """The map is stretched over `shape`, which is the picture's."""
        table = colour_table(colours)[:: -1 if reverse else 1]
        self.shape = shape
        self.image.setImage(values, levels=levels, lut=table)
        self.image.setRect(QRectF(0, 0, shape[1], shape[0]))
        self.bar.setColorMap(pg.ColorMap(None, table))
        self.bar.setLevels(levels)
        self.bar.axis.setLabel(title, color="#d0d0d0")
        self.bar.show()
