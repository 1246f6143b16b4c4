"""The orthogonal viewer: XY, XZ and YZ as slices through the cursor, or as maximum projections.

The three panels lie on one sheet, whose unit is a micrometre, so they zoom and pan together. Points
in the volume are (z, y, x) in µm.
"""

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

# The gap between the panels, as a share of the volume's width.
_PANEL_GAP = 0.07


@dataclass(frozen=True)
class SlicePanel:
    """A panel maps two axes of the volume to its part of the sheet.

    `across` and `down` are those axes, with 0, 1 and 2 for z, y and x. A point's place on the sheet
    is its two coordinates plus `offset`.
    """

    name: str
    across: int
    down: int
    offset: tuple[float, float]

    @classmethod
    def layout(cls, bounds: tuple[Point, Point]) -> list[Self]:
        """Return the panels XY, XZ and YZ for a volume with these two corners.

        XZ lies below XY and shares its x. YZ lies to the right of XY and shares its y.
        """
        (z, top, left), (_, bottom, right) = bounds
        gap = _PANEL_GAP * max(bottom - top, right - left)
        return [
            cls("XY", 2, 1, (0, 0)),
            cls("XZ", 2, 0, (0, bottom + gap - z)),
            cls("YZ", 0, 1, (right + gap - z, 0)),
        ]

    @property
    def through(self) -> int:
        """Return the axis along which the panel looks."""
        return 3 - self.across - self.down

    def place(self, point: Point) -> QPointF:
        """Return where a point of the volume lies on the sheet."""
        return QPointF(point[self.across] + self.offset[0], point[self.down] + self.offset[1])

    def rectangle(self, low: Point, high: Point) -> QRectF:
        """Return the part of the sheet that shows the box with these two corners."""
        return QRectF(self.place(low), self.place(high))

    def move(self, point: Point, to: QPointF) -> Point:
        """Return the point, moved within the panel's plane to a place on the sheet."""
        moved = list(point)
        moved[self.across], moved[self.down] = to.x() - self.offset[0], to.y() - self.offset[1]
        return moved[0], moved[1], moved[2]


class SliceViewer(ImageView):
    """This viewer shows three slices of the volume, or with `projecting`, its three projections.

    A click or a drag moves the cursor, and a double click places a region. The wheel zooms, and a
    drag with the right or the middle button pans.
    """

    def __init__(self, view_model: ViewModel, *, projecting: bool) -> None:
        super().__init__(_PointerBox(self._point_at))
        self._view_model, self._projecting = view_model, projecting
        self.images = [self.image, self.add_image(), self.add_image()]
        self.panels: list[SlicePanel] = []
        self._names = [pg.TextItem(color="#c8d0dc", anchor=(0, 0.9)) for _ in self.images]
        self._crosshair = pg.PlotCurveItem(pen=pg.mkPen("#ffffff60"), connect="pairs")
        for item in (*self._names, self._crosshair):
            self.box.addItem(item, ignoreBounds=True)
        self._scale_bar = pg.ScaleBar(1, width=3, brush="w", offset=(-20, -20))
        self._scale_bar.setParentItem(self.box)
        self.box.sigRangeChanged.connect(self._size_scale_bar)
        self.regions = RegionBoxes(view_model, self.box)
        # Projections do not depend on the cursor, so they are drawn once for each scene.
        self._projected: VolumeScene | None = None
        view_model.watch(self, lambda: (view_model.scene, view_model.cursor), self._draw)
        view_model.watch(
            self, lambda: (view_model.regions, self.panels), lambda: self.regions.show(self.panels)
        )

    def _cursor(self, scene: VolumeScene) -> Point:
        """Return the cursor, snapped to the centre of the nearest voxel that is drawn."""
        index = scene.voxel_index(self._view_model.cursor or scene.centre_um)
        z, y, x = (scene.low_um + scene.voxel_um * np.add(index, 0.5)).tolist()
        return z, y, x

    def _draw(self) -> None:
        scene = self._view_model.scene
        self.panels = [] if scene is None else SlicePanel.layout(scene.bounds_um)
        self._scale_bar.setVisible(scene is not None and scene.display.scale_bar)
        for item in (*self._names, self._crosshair):
            item.setVisible(scene is not None and scene.display.axes)
        if scene is None:
            for image in self.images:
                image.clear()
            self.box.enableAutoRange()
            return
        cursor, lines = self._cursor(scene), []
        for panel, image, name in zip(self.panels, self.images, self._names, strict=True):
            place = panel.rectangle(tuple(scene.low_um), tuple(scene.high_um))
            if self._projected is not scene:
                image.setImage(self._picture(scene, panel, cursor), levels=None, autoLevels=False)
                image.setRect(place)
            where = f"  {'zyx'[panel.through]} = {cursor[panel.through]:.1f} µm"
            name.setText(panel.name + ("" if self._projecting else where))
            name.setPos(place.topLeft())
            x, y = panel.place(cursor).x(), panel.place(cursor).y()
            lines += [(place.left(), y), (place.right(), y), (x, place.top()), (x, place.bottom())]
        self._crosshair.setData(*np.transpose(lines))
        self._projected = scene if self._projecting else None

    def _picture(self, scene: VolumeScene, panel: SlicePanel, cursor: Point) -> RgbArray:
        """Return a panel's slice or projection as (down, across, 3) RGB."""
        data, axis = scene.data, panel.through
        at = scene.voxel_index(cursor)[axis]
        values = data.max(axis) if self._projecting else np.moveaxis(data, axis, 0)[at]
        planes = np.arange(len(data), dtype=np.float32)[:, None]
        if axis == 0:
            planes = np.full(values.shape, at, np.float32)
            if self._projecting and scene.display.by_depth:
                for index, plane in enumerate(data):  # Far quicker than argmax down this axis.
                    planes[plane == values] = index
        picture = scene.to_rgb(values, planes)
        return picture.swapaxes(0, 1) if panel.across == 0 else picture

    def _point_at(self, place: QPointF, double: bool) -> bool:
        """Move the cursor to a place on the sheet, and return whether a panel lies there."""
        if (scene := self._view_model.scene) is None:
            return False
        for panel in self.panels:
            if panel.rectangle(tuple(scene.low_um), tuple(scene.high_um)).contains(place):
                point = list(panel.move(self._cursor(scene), place))
                if self._projecting:  # What was clicked on is the brightest voxel behind it.
                    ray: list[Any] = [*scene.voxel_index((point[0], point[1], point[2]))]
                    ray[axis := panel.through] = slice(None)
                    behind = scene.data[tuple(ray)].argmax() + 0.5
                    point[axis] = float(scene.low_um[axis] + scene.voxel_um[axis] * behind)
                self._view_model.cursor = point[0], point[1], point[2]
                if double:
                    self._view_model.add_region()
                return True
        return False

    def _size_scale_bar(self) -> None:
        self._scale_bar.size = scale_bar_length_um(self.box.viewRect().width() / 6)
        self._scale_bar.text.setText(f"{self._scale_bar.size:g} µm", color="w")
        self._scale_bar.updateBar()


class RegionBoxes:
    """Region boxes show each region in each panel, as a rectangle to drag and resize.

    `rectangles` has pyqtgraph's ROIs, by the region's key and the panel's index.
    """

    def __init__(self, view_model: ViewModel, box: Any) -> None:
        self._view_model, self._box = view_model, box
        self._panels: list[SlicePanel] = []
        self.rectangles: dict[tuple[int, int], Any] = {}

    def show(self, panels: list[SlicePanel]) -> None:
        """Make the rectangles match the view model's regions, except one that is being dragged."""
        self._panels = panels
        wanted = {
            (region.key, index): region
            for region in self._view_model.regions
            for index in range(len(panels))
        }
        for key in self.rectangles.keys() - wanted.keys():
            self._box.removeItem(self.rectangles.pop(key))
        for key, region in wanted.items():
            if key not in self.rectangles:
                pen = pg.mkPen(region_colour(region), width=1.5)
                box = self.rectangles[key] = pg.RectROI((0, 0), (1, 1), pen=pen, rotatable=False)
                box.sigRegionChangeFinished.connect(partial(self._store_dragged, *key))
                self._box.addItem(box, ignoreBounds=True)
            if not (rectangle := self.rectangles[key]).isMoving:
                place = panels[key[1]].rectangle(region.low_um, region.high_um)
                with QSignalBlocker(rectangle):
                    rectangle.setPos(place.topLeft())
                    rectangle.setSize((place.width(), place.height()))

    def _store_dragged(self, key: int, index: int, rectangle: Any) -> None:
        """Give a region the extent that its rectangle in the panel `index` now has."""
        panel = self._panels[index]
        place = QRectF(*rectangle.pos(), *rectangle.size()).normalized()
        self._view_model.set_regions(
            [
                replace(
                    region,
                    low_um=panel.move(region.low_um, place.topLeft()),
                    high_um=panel.move(region.high_um, place.bottomRight()),
                )
                if region.key == key
                else region
                for region in self._view_model.regions
            ]
        )


class _PointerBox(pg.ViewBox):  # type: ignore[misc]
    """This box passes clicks and left drags to `point_at(place, is_double_click)`."""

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
