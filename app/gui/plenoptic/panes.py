"""The photograph, with an epipolar image below it and one beside it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from lfcore.plenoptic.light_field import LightField, to_uint8

from ..images import ImageView, RgbArray, colour_table, has_opengl
from ..widgets import column, fill, plain_label, row, with_tooltip

if TYPE_CHECKING:
    from lfcore.plenoptic.depth.depth_map import DepthMap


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


class PickableImageView(ImageView):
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


class PicturePane(PickableImageView):
    def __init__(self) -> None:
        super().__init__(_Box())
        with_tooltip(
            self, "Click to focus, drag to move the viewpoint. Wheel: zoom. Right drag: pan."
        )
        self.dragged = self.box.dragged
        self.strips = self.add_image(), self.add_image()
        self._cross = pg.PlotCurveItem(pen=pg.mkPen(255, 255, 255, 90), connect="pairs")
        self.box.addItem(self._cross)
        self._white = 255.0

    def show_picture(self, picture: RgbArray | None) -> None:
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

    def show_epipolar(self, images: tuple[RgbArray, ...] | None, y: int = 0, x: int = 0) -> None:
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


# JOINED: A map of disparity, depth or confidence, with its colour bar.


class MapPane(PickableImageView):
    def __init__(self) -> None:
        super().__init__()
        with_tooltip(self, "Point to read a value, click to focus there. Wheel: zoom. Drag: pan.")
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


# JOINED: Which views are new, and what they did for the depth.


_THUMBNAIL_PX = 128
_THUMBNAIL_GAP = 0.12  # of a thumbnail
_ORANGE = 255, 150, 30


class ViewGridPane(QWidget):
    """All views in small. `chosen` carries one of them at full size, and its caption."""

    chosen = Signal(object, str)

    def __init__(self) -> None:
        super().__init__()
        self.view = with_tooltip(
            PickableImageView(), "Click a view to see it at full size. Wheel: zoom."
        )
        self.frames = pg.PlotCurveItem(pen=pg.mkPen(_ORANGE, width=2), connect="finite")
        self.view.box.addItem(self.frames)
        self.caption = plain_label()
        fill(self, column(self.caption, self.view, stretch=1))
        self.view.picked.connect(self._choose)
        self._dense: LightField | None = None
        self._pitch, self._white = (1, 1), 255.0

    def show_views(self, dense: LightField | None) -> None:
        """Every other view of `dense`, each way, is a measured one."""
        self._dense = dense
        if dense is None:
            return
        step = -(-max(dense.shape) // _THUMBNAIL_PX)
        small = to_uint8(dense.views[:, :, ::step, ::step])
        rows, columns, height, width = small.shape[:4]
        gap = round(_THUMBNAIL_GAP * max(height, width))
        spaced = np.pad(small, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)))
        self._pitch = height + gap, width + gap
        self.view.shape = rows * self._pitch[0], columns * self._pitch[1]
        mosaic = spaced.swapaxes(1, 2).reshape(*self.view.shape, 3)
        self.view.image.setImage(mosaic, levels=(0, self._white))
        new = np.array([place for place in np.ndindex(dense.grid) if _is_new(*place)])
        outline = [(0, 0), (0, width), (height, width), (height, 0), (0, 0), (np.nan, np.nan)]
        y, x = (new[:, None] * self._pitch + outline).reshape(-1, 2).T
        self.frames.setData(x, y)
        self.view.box.enableAutoRange()
        self.caption.setText(
            f"The {len(new)} views in orange frames are new. "
            f"The other {rows * columns - len(new)} were measured."
        )

    def set_gain(self, gain: float) -> None:
        self._white = 255 / gain
        self.view.image.setLevels((0, self._white))

    def _choose(self, y: int, x: int) -> None:
        if self._dense is not None:
            place = y // self._pitch[0], x // self._pitch[1]
            kind = "new" if _is_new(*place) else "measured"
            caption = f"The view in row {place[0]}, column {place[1]}: {kind}"
            self.chosen.emit(to_uint8(self._dense.views[place]), caption)


class ComparisonPane(QWidget):
    """Two maps in the same colours, which zoom and pan together."""

    def __init__(self) -> None:
        super().__init__()
        self.maps = MapPane(), MapPane()
        self.titles = plain_label("Without new views"), plain_label()
        self.maps[1].box.setXLink(self.maps[0].box)
        self.maps[1].box.setYLink(self.maps[0].box)
        halves = [column(*pair, stretch=1) for pair in zip(self.titles, self.maps, strict=True)]
        fill(self, row(*halves))
        for pane in self.maps:
            with_tooltip(pane, "Point to read both values. Wheel: zoom. Drag: pan.")

    def show_depth(self, depth: "DepthMap | None") -> None:
        if depth is None or depth.upsampling is None:
            for pane in self.maps:
                pane.clear()
            return
        levels, (height, width) = depth.levels(), depth.disparity.shape
        for pane, values in zip(
            self.maps, (depth.upsampling.without, depth.disparity), strict=True
        ):
            pane.show_map(values, levels, "Disparity, px", "inferno", (height, width))
        self.titles[1].setText(f"With new views, which changed {depth.changed:.2%} of the pixels")


def _is_new(row: int, column: int) -> bool:
    return bool(row % 2 or column % 2)


# JOINED: The scene as coloured points in 3D.


_MOST_POINTS = 400_000


class CloudPane(QWidget):
    """Makes its canvas when it is first seen, since that takes a while."""

    def __init__(self) -> None:
        super().__init__()
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._view: Any = None
        self._markers: Any = None
        self._cloud: tuple[NDArray[np.float32], RgbArray] | None = None
        self._gain, self._filled = 1.0, False

    def show_cloud(
        self, cloud: tuple[NDArray[np.float32], RgbArray] | None, gain: float = 1
    ) -> None:
        """(N, 3) points, with y up and z towards the camera, and their colours."""
        self._cloud, self._gain = cloud, gain
        if self.isVisible():
            self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        if not self._filled:
            self._filled = True  # A window's first canvas makes Qt show the window again.
            self._layout.addWidget(self._canvas() if has_opengl() else self._apology())
        self._draw()

    def _apology(self) -> QWidget:
        label = plain_label("The 3D view needs OpenGL, which is missing. Export a PLY instead.")
        label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        return label

    def _canvas(self) -> QWidget:
        from vispy import scene

        canvas = scene.SceneCanvas(app="pyside6", bgcolor="black")
        self._view = canvas.central_widget.add_view()
        self._view.camera = scene.TurntableCamera(fov=30)
        self._markers = scene.Markers(scaling="scene", antialias=0, parent=self._view.scene)
        self._markers.set_gl_state("opaque", depth_test=True, cull_face=False)
        widget: QWidget = canvas.native
        return with_tooltip(widget, "Drag to turn, and use the wheel to zoom. Shift and drag: pan.")

    def _draw(self) -> None:
        if self._markers is None:
            return
        self._markers.visible = self._cloud is not None and len(self._cloud[0]) > 0
        if self._cloud is None or not self._markers.visible:
            return
        stride = 1 + len(self._cloud[0]) // _MOST_POINTS
        points, colours = (part[::stride] for part in self._cloud)
        points = points[:, [0, 2, 1]] * np.array([1, -1, 1], np.float32)  # vispy has z up.
        low, high = np.percentile(points[::7], (1, 99), axis=0)
        extent = float(np.linalg.norm(high - low)) or 1
        points = (points - ((low + high) / 2).astype(np.float32)) / extent
        width, _, height = (high - low) / extent
        self._markers.set_data(
            points,
            face_color=(colours * np.float32(self._gain / 255)).clip(0, 1),
            edge_width=0,
            size=1.8 * np.sqrt(width * height / len(points)) + 1e-4,
            symbol="square",
        )
        camera = self._view.camera
        camera.set_range(*((-0.5, 0.5),) * 3)
        camera.center, camera.scale_factor, camera.azimuth, camera.elevation = (
            (0, 0, 0),
            0.9,
            20,
            10,
        )
