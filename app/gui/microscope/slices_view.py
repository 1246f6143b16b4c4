"""XY, XZ and YZ: slices through the cursor, or maximum projections."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, Qt

from lfcore.workflows.live.traces import Point

from ..images import Bytes, ImageView
from .hub import Hub
from .look import Scene, round_length
from .region_boxes import RegionBoxes
from .sheet import Panel


class SlicesView(ImageView):
    """A click or a drag moves the cursor, and a double click places a region. The wheel zooms,
    and a drag with the right or the middle button pans."""

    def __init__(self, hub: Hub, *, projecting: bool) -> None:
        super().__init__(_Box(self._point_at))
        self._hub, self._projecting = hub, projecting
        self.images = [self.image, self.add_image(), self.add_image()]
        self.panels: list[Panel] = []
        self._names = [pg.TextItem(color="#c8d0dc", anchor=(0, 0.9)) for _ in self.images]
        self._cross = pg.PlotCurveItem(pen=pg.mkPen("#ffffff60"), connect="pairs")
        for item in (*self._names, self._cross):
            self.box.addItem(item, ignoreBounds=True)
        self._bar = pg.ScaleBar(1, width=3, brush="w", offset=(-20, -20))
        self._bar.setParentItem(self.box)
        self.box.sigRangeChanged.connect(self._size_bar)
        self.regions = RegionBoxes(hub, self.box)
        self._projected: Scene | None = None
        hub.watch(self, lambda: (hub.scene, hub.cursor), self._draw)
        hub.watch(self, lambda: (hub.regions, self.panels), lambda: self.regions.show(self.panels))

    def _cursor(self, scene: Scene) -> Point:
        """At the centre of a voxel that is drawn."""
        index = scene.index(self._hub.cursor or tuple((scene.low + scene.high) / 2))
        z, y, x = (scene.low + scene.voxel * np.add(index, 0.5)).tolist()
        return z, y, x

    def _draw(self) -> None:
        scene = self._hub.scene
        self.panels = [] if scene is None else Panel.three(scene.bounds)
        self._bar.setVisible(scene is not None and scene.look.scale_bar)
        for item in (*self._names, self._cross):
            item.setVisible(scene is not None and scene.look.axes)
        if scene is None:
            for image in self.images:
                image.clear()
            self.box.enableAutoRange()
            return
        cursor, lines = self._cursor(scene), []
        for panel, image, name in zip(self.panels, self.images, self._names, strict=True):
            place = panel.rectangle(tuple(scene.low), tuple(scene.high))
            if self._projected is not scene:
                image.setImage(self._picture(scene, panel, cursor), levels=None, autoLevels=False)
                image.setRect(place)
            where = f"  {'zyx'[panel.through]} = {cursor[panel.through]:.1f} µm"
            name.setText(panel.name + ("" if self._projecting else where))
            name.setPos(place.topLeft())
            x, y = panel.place(cursor).x(), panel.place(cursor).y()
            lines += [(place.left(), y), (place.right(), y), (x, place.top()), (x, place.bottom())]
        self._cross.setData(*np.transpose(lines))
        self._projected = scene if self._projecting else None

    def _picture(self, scene: Scene, panel: Panel, cursor: Point) -> Bytes:
        data, axis = scene.data, panel.through
        at = scene.index(cursor)[axis]
        light = data.max(axis) if self._projecting else np.moveaxis(data, axis, 0)[at]
        planes = np.arange(len(data), dtype=np.float32)[:, None]
        if axis == 0:
            planes = np.full(light.shape, at, np.float32)
            if self._projecting and scene.look.by_depth:
                for index, plane in enumerate(data):  # Far quicker than argmax down this axis.
                    planes[plane == light] = index
        picture = scene.coloured(light, planes)
        return picture.swapaxes(0, 1) if panel.across == 0 else picture

    def _point_at(self, place: QPointF, double: bool) -> bool:
        if (scene := self._hub.scene) is None:
            return False
        for panel in self.panels:
            if panel.rectangle(tuple(scene.low), tuple(scene.high)).contains(place):
                point = list(panel.moved(self._cursor(scene), place))
                if self._projecting:  # What was clicked on is the brightest voxel behind it.
                    ray: list[Any] = [*scene.index((point[0], point[1], point[2]))]
                    ray[axis := panel.through] = slice(None)
                    behind = scene.data[tuple(ray)].argmax() + 0.5
                    point[axis] = float(scene.low[axis] + scene.voxel[axis] * behind)
                self._hub.cursor = point[0], point[1], point[2]
                if double:
                    self._hub.add_region()
                return True
        return False

    def _size_bar(self) -> None:
        self._bar.size = round_length(self.box.viewRect().width() / 6)
        self._bar.text.setText(f"{self._bar.size:g} µm", color="w")
        self._bar.updateBar()


class _Box(pg.ViewBox):  # type: ignore[misc]
    def __init__(self, point_at: Callable[[QPointF, bool], bool]) -> None:
        super().__init__(defaultPadding=0.06)
        self._point_at = point_at

    def mouseClickEvent(self, event: Any) -> None:
        if self._point_at(self.mapToView(event.pos()), event.double()):
            event.accept()

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        event.accept()
        if event.button() == Qt.MouseButton.LeftButton:
            self._point_at(self.mapToView(event.pos()), False)
        else:
            self.translateBy(self.mapToView(event.lastPos()) - self.mapToView(event.pos()))
