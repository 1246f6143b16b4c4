"""The scene as coloured points in 3D."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from ..images import Bytes, has_opengl
from ..widgets import plain_label, with_tip

_MOST_POINTS = 400_000


class CloudPane(QWidget):
    """Makes its canvas when it is first seen, since that takes a while."""

    def __init__(self) -> None:
        super().__init__()
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._view: Any = None
        self._markers: Any = None
        self._cloud: tuple[NDArray[np.float32], Bytes] | None = None
        self._gain, self._filled = 1.0, False

    def show_cloud(self, cloud: tuple[NDArray[np.float32], Bytes] | None, gain: float = 1) -> None:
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
        return with_tip(widget, "Drag to turn, and use the wheel to zoom. Shift and drag: pan.")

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
