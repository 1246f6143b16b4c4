"""The regions as rectangles on a sheet, which the user drags and resizes."""

from dataclasses import replace
from functools import partial
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import QRectF, QSignalBlocker

from .hub import Hub
from .look import region_colour
from .sheet import Panel


class RegionBoxes:
    def __init__(self, hub: Hub, box: Any) -> None:
        self._hub, self._box = hub, box
        self._panels: list[Panel] = []
        self.rectangles: dict[tuple[int, int], Any] = {}

    def show(self, panels: list[Panel]) -> None:
        self._panels = panels
        wanted = {(r.key, index): r for r in self._hub.regions for index in range(len(panels))}
        for key in self.rectangles.keys() - wanted.keys():
            self._box.removeItem(self.rectangles.pop(key))
        for key, region in wanted.items():
            if key not in self.rectangles:
                pen = pg.mkPen(region_colour(region), width=1.5)
                made = self.rectangles[key] = pg.RectROI((0, 0), (1, 1), pen=pen, rotatable=False)
                made.sigRegionChangeFinished.connect(partial(self._moved, *key))
                self._box.addItem(made, ignoreBounds=True)
            if not (rectangle := self.rectangles[key]).isMoving:
                place = panels[key[1]].rectangle(region.low_um, region.high_um)
                with QSignalBlocker(rectangle):
                    rectangle.setPos(place.topLeft())
                    rectangle.setSize((place.width(), place.height()))

    def _moved(self, key: int, index: int, rectangle: Any) -> None:
        panel = self._panels[index]
        place = QRectF(*rectangle.pos(), *rectangle.size()).normalized()
        self._hub.set_regions(
            [
                replace(
                    region,
                    low_um=panel.moved(region.low_um, place.topLeft()),
                    high_um=panel.moved(region.high_um, place.bottomRight()),
                )
                if region.key == key
                else region
                for region in self._hub.regions
            ]
        )
