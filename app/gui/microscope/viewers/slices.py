"""Where XY, XZ and YZ lie on one sheet, on which a unit is a micrometre."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QPointF, QRectF, QSignalBlocker, Qt

from lfcore.analysis.regions import Point

from ...images import ImageView, RgbArray
from ..display import VolumeScene, region_colour, scale_bar_length_um
from ..view_model import ViewModel


@dataclass(frozen=True)
class SlicePanel:
    """It shows two of the axes (z, y, x) = (0, 1, 2), and its place is theirs plus `offset`."""

    name: str
    across: int
    down: int
    offset: tuple[float, float]

    @classmethod
    def three(cls, bounds: tuple[Point, Point]) -> list[Self]:
        """XZ lies below XY and shares its x. YZ lies to its right and shares its y."""
        (z, top, left), (_, bottom, right) = bounds
        gap = 0.07 * max(bottom - top, right - left)
        return [
            cls("XY", 2, 1, (0, 0)),
            cls("XZ", 2, 0, (0, bottom + gap - z)),
            cls("YZ", 0, 1, (right + gap - z, 0)),
        ]

    @property
    def through(self) -> int:
        return 3 - self.across - self.down

    def place(self, point: Point) -> QPointF:
        return QPointF(point[self.across] + self.offset[0], point[self.down] + self.offset[1])

    def rectangle(self, low: Point, high: Point) -> QRectF:
        return QRectF(self.place(low), self.place(high))

    def moved(self, point: Point, to: QPointF) -> Point:
        """The point, with this panel's two axes taken from a place on the sheet."""
        moved = list(point)
        moved[self.across], moved[self.down] = to.x() - self.offset[0], to.y() - self.offset[1]
        return moved[0], moved[1], moved[2]


# JOINED: The regions as rectangles on a sheet, which the user drags and resizes.


class RegionBoxes:
    def __init__(self, hub: ViewModel, box: Any) -> None:
        self._view_model, self._box = hub, box
        self._panels: list[SlicePanel] = []
        self.rectangles: dict[tuple[int, int], Any] = {}

    def show(self, panels: list[SlicePanel]) -> None:
        self._panels = panels
        wanted = {
            (r.key, index): r for r in self._view_model.regions for index in range(len(panels))
        }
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
        self._view_model.set_regions(
            [
                replace(
                    region,
                    low_um=panel.moved(region.low_um, place.topLeft()),
                    high_um=panel.moved(region.high_um, place.bottomRight()),
                )
                if region.key == key
                else region
                for region in self._view_model.regions
            ]
        )


# JOINED: XY, XZ and YZ: slices through the cursor, or maximum projections.


class SliceViewer(ImageView):
    """A click or a drag moves the cursor, and a double click places a region. The wheel zooms,
    and a drag with the right or the middle button pans."""

    def __init__(self, hub: ViewModel, *, projecting: bool) -> None:
        super().__init__(_Box(self._point_at))
        self._view_model, self._projecting = hub, projecting
        self.images = [self.image, self.add_image(), self.add_image()]
        self.panels: list[SlicePanel] = []
        self._names = [pg.TextItem(color="#c8d0dc", anchor=(0, 0.9)) for _ in self.images]
        self._cross = pg.PlotCurveItem(pen=pg.mkPen("#ffffff60"), connect="pairs")
        for item in (*self._names, self._cross):
            self.box.addItem(item, ignoreBounds=True)
        self._bar = pg.ScaleBar(1, width=3, brush="w", offset=(-20, -20))
        self._bar.setParentItem(self.box)
        self.box.sigRangeChanged.connect(self._size_bar)
        self.regions = RegionBoxes(hub, self.box)
        self._projected: VolumeScene | None = None
        hub.watch(self, lambda: (hub.scene, hub.cursor), self._draw)
        hub.watch(self, lambda: (hub.regions, self.panels), lambda: self.regions.show(self.panels))

    def _cursor(self, scene: VolumeScene) -> Point:
        """At the centre of a voxel that is drawn."""
        index = scene.index(self._view_model.cursor or tuple((scene.low + scene.high) / 2))
        z, y, x = (scene.low + scene.voxel * np.add(index, 0.5)).tolist()
        return z, y, x

    def _draw(self) -> None:
        scene = self._view_model.scene
        self.panels = [] if scene is None else SlicePanel.three(scene.bounds)
        self._bar.setVisible(scene is not None and scene.display.scale_bar)
        for item in (*self._names, self._cross):
            item.setVisible(scene is not None and scene.display.axes)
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

    def _picture(self, scene: VolumeScene, panel: SlicePanel, cursor: Point) -> RgbArray:
        data, axis = scene.data, panel.through
        at = scene.index(cursor)[axis]
        light = data.max(axis) if self._projecting else np.moveaxis(data, axis, 0)[at]
        planes = np.arange(len(data), dtype=np.float32)[:, None]
        if axis == 0:
            planes = np.full(light.shape, at, np.float32)
            if self._projecting and scene.display.by_depth:
                for index, plane in enumerate(data):  # Far quicker than argmax down this axis.
                    planes[plane == light] = index
        picture = scene.coloured(light, planes)
        return picture.swapaxes(0, 1) if panel.across == 0 else picture

    def _point_at(self, place: QPointF, double: bool) -> bool:
        if (scene := self._view_model.scene) is None:
            return False
        for panel in self.panels:
            if panel.rectangle(tuple(scene.low), tuple(scene.high)).contains(place):
                point = list(panel.moved(self._cursor(scene), place))
                if self._projecting:  # What was clicked on is the brightest voxel behind it.
                    ray: list[Any] = [*scene.index((point[0], point[1], point[2]))]
                    ray[axis := panel.through] = slice(None)
                    behind = scene.data[tuple(ray)].argmax() + 0.5
                    point[axis] = float(scene.low[axis] + scene.voxel[axis] * behind)
                self._view_model.cursor = point[0], point[1], point[2]
                if double:
                    self._view_model.add_region()
                return True
        return False

    def _size_bar(self) -> None:
        self._bar.size = scale_bar_length_um(self.box.viewRect().width() / 6)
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
