"""The tab's panes: the picture, a map, the grid of views, two maps compared, and the 3D cloud."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from lfcore.plenoptic.light_field import FloatMap, LightField, to_uint8

from ..images import ImageView, RgbArray, colour_table, has_opengl
from ..widgets import column, fill, plain_label, row, with_tooltip

if TYPE_CHECKING:
    from lfcore.plenoptic.depth.depth_map import DepthMap


# An epipolar image's thickness and its distance from the picture, in the picture's longer sides.
_EPIPOLAR_THICKNESS, _EPIPOLAR_GAP = 0.09, 0.012
# A thumbnail's longer side, and the gap between thumbnails as a fraction of it.
_THUMBNAIL_PX, _THUMBNAIL_GAP = 128, 0.12
_NEW_VIEW_COLOUR = 255, 150, 30
_LABEL_COLOUR = "#d0d0d0"
# A larger point cloud is thinned to about this size, so that it turns smoothly.
_MAX_POINTS = 400_000


class _ViewpointBox(pg.ViewBox):  # type: ignore[misc]
    """In this view box the left button drags the viewpoint, and the other buttons pan.

    `dragged` carries the (down, across) step, as a fraction of the box's shorter side.
    """

    dragged = Signal(float, float)

    def mouseDragEvent(self, event: Any, axis: Any = None) -> None:
        event.accept()
        if event.button() == Qt.MouseButton.LeftButton:
            step = (event.pos() - event.lastPos()) / min(self.width(), self.height())
            self.dragged.emit(step.y(), step.x())
        else:
            self.translateBy(self.mapToView(event.lastPos()) - self.mapToView(event.pos()))


class PickableImageView(ImageView):
    """This image view tells which pixel the user points at or clicks.

    `pointed` and `picked` carry a (y, x) within `shape`, which is the (height, width) that the
    image covers. `pointed` carries (−1, −1) when the pointer is elsewhere.
    """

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
    """This pane shows the photograph, with an epipolar image below it and one beside it."""

    def __init__(self) -> None:
        super().__init__(_ViewpointBox())
        with_tooltip(
            self, "Click to focus, drag to move the viewpoint. Wheel: zoom. Right drag: pan."
        )
        self.dragged = self.box.dragged
        self.epipolar_images = self.add_image(), self.add_image()
        self._crosshair = pg.PlotCurveItem(pen=pg.mkPen(255, 255, 255, 90), connect="pairs")
        self.box.addItem(self._crosshair)
        self._white = 255.0

    def show_picture(self, picture: RgbArray | None) -> None:
        """Show a (height, width, 3) picture, or with None, clear the pane and reset its zoom."""
        if picture is None:
            self.shape = 0, 0
            self.image.clear()
            self.show_epipolar(None)
            self.box.enableAutoRange()
            return
        self.shape = picture.shape[0], picture.shape[1]
        self.image.setImage(picture, levels=(0, self._white))

    def set_gain(self, gain: float) -> None:
        """Brighten the picture and the epipolar images by this factor."""
        self._white = 255 / gain
        for item in (self.image, *self.epipolar_images):
            item.setLevels((0, self._white))

    def show_epipolar(self, images: tuple[RgbArray, ...] | None, y: int = 0, x: int = 0) -> None:
        """Show the epipolar images through pixel (y, x) and a crosshair, or with None, neither."""
        for item in (*self.epipolar_images, self._crosshair):
            item.setVisible(images is not None)
        if images is None:
            return
        height, width = len(images[1]), images[0].shape[1]
        strip, gap = (share * max(height, width) for share in (_EPIPOLAR_THICKNESS, _EPIPOLAR_GAP))
        places = QRectF(0, height + gap, width, strip), QRectF(width + gap, 0, strip, height)
        for item, image, place in zip(self.epipolar_images, images, places, strict=True):
            item.setImage(image, levels=(0, self._white), autoDownsample=False)
            item.setRect(place)
        across, down = [0, width, x + 0.5, x + 0.5], [y + 0.5, y + 0.5, 0, height]
        self._crosshair.setData(np.array(across), np.array(down))


class MapPane(PickableImageView):
    """This pane shows a map of disparity, depth or confidence, with its colour bar."""

    def __init__(self) -> None:
        super().__init__()
        with_tooltip(self, "Point to read a value, click to focus there. Wheel: zoom. Drag: pan.")
        self.bar = pg.ColorBarItem(interactive=False, colorMapMenu=False, width=14, pen="w")
        self.bar.axis.enableAutoSIPrefix(False)
        self.bar.axis.setTextPen(_LABEL_COLOUR)
        self.bar.axis.setWidth(56)
        layout = pg.GraphicsLayout()
        self.setCentralItem(layout)
        layout.addItem(self.box)
        layout.addItem(self.bar)
        self.bar.hide()

    def clear(self) -> None:
        """Remove the map and its colour bar, and reset the zoom."""
        self.shape = 0, 0
        self.image.clear()
        self.bar.hide()
        self.box.enableAutoRange()

    def show_map(
        self,
        values: FloatMap,
        levels: tuple[float, float],
        title: str,
        colours: str,
        shape: tuple[int, int],
        *,
        reverse: bool = False,
    ) -> None:
        """Show a map in the colour table `colours`, from the low to the high one of `levels`.

        The map is stretched over `shape`, which is the picture's (height, width).
        """
        table = colour_table(colours)[:: -1 if reverse else 1]
        self.shape = shape
        self.image.setImage(values, levels=levels, lut=table)
        self.image.setRect(QRectF(0, 0, shape[1], shape[0]))
        self.bar.setColorMap(pg.ColorMap(None, table))
        self.bar.setLevels(levels)
        self.bar.axis.setLabel(title, color=_LABEL_COLOUR)
        self.bar.show()


class ViewGridPane(QWidget):
    """This pane shows all views as thumbnails, with a frame around each new one.

    When one is clicked, `chosen` carries it at full size, and its caption.
    """

    chosen = Signal(object, str)

    def __init__(self) -> None:
        super().__init__()
        self.view = with_tooltip(
            PickableImageView(), "Click a view to see it at full size. Wheel: zoom."
        )
        self.frames = pg.PlotCurveItem(pen=pg.mkPen(_NEW_VIEW_COLOUR, width=2), connect="finite")
        self.view.box.addItem(self.frames)
        self.caption = plain_label()
        fill(self, column(self.caption, self.view, stretch=1))
        self.view.picked.connect(self._choose)
        self._upsampled: LightField | None = None
        self._cell_px, self._white = (1, 1), 255.0

    def show_views(self, upsampled: LightField | None) -> None:
        """Show a light field whose measured views lie in the even rows and columns."""
        self._upsampled = upsampled
        if upsampled is None:
            return
        step = -(-max(upsampled.shape) // _THUMBNAIL_PX)
        small = to_uint8(upsampled.views[:, :, ::step, ::step])
        rows, columns, height, width = small.shape[:4]
        gap = round(_THUMBNAIL_GAP * max(height, width))
        spaced = np.pad(small, ((0, 0), (0, 0), (0, gap), (0, gap), (0, 0)))
        self._cell_px = height + gap, width + gap
        self.view.shape = rows * self._cell_px[0], columns * self._cell_px[1]
        mosaic = spaced.swapaxes(1, 2).reshape(*self.view.shape, 3)
        self.view.image.setImage(mosaic, levels=(0, self._white))
        new = np.array([place for place in np.ndindex(upsampled.grid) if _is_new(*place)])
        outline = [(0, 0), (0, width), (height, width), (height, 0), (0, 0), (np.nan, np.nan)]
        y, x = (new[:, None] * self._cell_px + outline).reshape(-1, 2).T
        self.frames.setData(x, y)
        self.view.box.enableAutoRange()
        self.caption.setText(
            f"The {len(new)} views in orange frames are new. "
            f"The other {rows * columns - len(new)} were measured."
        )

    def set_gain(self, gain: float) -> None:
        """Brighten the thumbnails by this factor."""
        self._white = 255 / gain
        self.view.image.setLevels((0, self._white))

    def _choose(self, y: int, x: int) -> None:
        if self._upsampled is not None:
            place = y // self._cell_px[0], x // self._cell_px[1]
            kind = "new" if _is_new(*place) else "measured"
            caption = f"The view in row {place[0]}, column {place[1]}: {kind}"
            self.chosen.emit(to_uint8(self._upsampled.views[place]), caption)


class ComparisonPane(QWidget):
    """This pane shows the disparity without and with new views, in maps that move together."""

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
        """Show both maps in the same colours, or clear them if no new views were made."""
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


class CloudPane(QWidget):
    """This pane shows the scene as coloured points in 3D.

    Its OpenGL canvas is slow to make, so that waits until the pane is first shown.
    """

    def __init__(self) -> None:
        super().__init__()
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._view: Any = None
        self._markers: Any = None
        self._cloud: tuple[NDArray[np.float32], RgbArray] | None = None
        self._gain, self._has_canvas = 1.0, False

    def show_cloud(
        self, cloud: tuple[NDArray[np.float32], RgbArray] | None, gain: float = 1
    ) -> None:
        """Show (N, 3) points and their (N, 3) colours, brightened by `gain`, or with None, nothing.

        The points have y up and z towards the camera.
        """
        self._cloud, self._gain = cloud, gain
        if self.isVisible():
            self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        if not self._has_canvas:
            self._has_canvas = True  # A window's first canvas makes Qt show the window again.
            self._layout.addWidget(self._make_canvas() if has_opengl() else self._no_opengl_label())
        self._draw()

    def _no_opengl_label(self) -> QWidget:
        label = plain_label("The 3D view needs OpenGL, which is missing. Export a PLY instead.")
        label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        return label

    def _make_canvas(self) -> QWidget:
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
        stride = 1 + len(self._cloud[0]) // _MAX_POINTS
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
        camera.center, camera.scale_factor = (0, 0, 0), 0.9
        camera.azimuth, camera.elevation = 20, 10


def _is_new(row: int, column: int) -> bool:
    return bool(row % 2 or column % 2)
