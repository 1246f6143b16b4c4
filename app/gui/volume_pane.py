"""The volume in 3D, to scale."""

import itertools

import numpy as np
from PySide6.QtWidgets import QVBoxLayout, QWidget
from vispy import scene
from vispy.color import Colormap
from vispy.visuals.transforms import STTransform

from lfcore.io.volumes import Volume

_COLOURS = ["#000000", "#400a68", "#942667", "#dd5139", "#fca60a", "#fcffb0"]


class VolumePane(QWidget):
    """A maximum projection from any angle, in a box that is labelled in micrometres.

    Seen from the front, x and y lie as in the frame. A drag turns it and the wheel zooms.
    """

    def __init__(self) -> None:
        super().__init__()
        self._canvas = scene.SceneCanvas(app="pyside6", bgcolor="black")
        self._view = self._canvas.central_widget.add_view()
        self._view.camera = scene.TurntableCamera(up="-z", elevation=40, azimuth=205, fov=0)
        self._volume = scene.Volume(
            np.zeros((2, 2, 2), np.float32),
            clim=(0, 1),
            cmap=Colormap(_COLOURS),
            gamma=0.8,
            texture_format="auto",
            parent=self._view.scene,
        )
        self._box = scene.Line(color="#78808c", connect="segments", parent=self._view.scene)
        self._labels = scene.Text(color="#c8d0dc", font_size=9, parent=self._view.scene)
        for order, visual in enumerate((self._volume, self._box, self._labels)):
            visual.order, visual.visible = order, False
            visual.set_gl_state("translucent", depth_test=False)
        self._geometry: object = None
        self._top = 0.0
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self._canvas.native)

    def show_volume(self, volume: Volume | None) -> None:
        self._volume.visible = self._box.visible = self._labels.visible = volume is not None
        if volume is None:
            self._top = 0.0
            return
        # The brightest few voxels saturate. Following them slowly keeps the picture steady.
        top = float(np.percentile(volume.data.max(0), 99.8)) or float(volume.data.max()) or 1.0
        self._top = 0.7 * self._top + 0.3 * top if 0.7 < self._top / top < 1.4 else top
        self._volume.set_data(volume.data, clim=(0, self._top))
        geometry = volume.data.shape, volume.info.voxel_size_um, volume.info.z_min_um
        if geometry != self._geometry:
            self._geometry = geometry
            self._place(volume)
        self._canvas.update()

    def _place(self, volume: Volume) -> None:
        voxel = np.array(volume.info.voxel_size_um[::-1])
        size = voxel * volume.data.shape[::-1]
        self._volume.transform = STTransform(scale=voxel, translate=voxel / 2)
        corners = itertools.combinations(itertools.product((0, 1), repeat=3), 2)
        edges = [pair for pair in corners if np.abs(np.subtract(*pair)).sum() == 1]
        self._box.set_data(pos=np.reshape(edges, (-1, 3)) * size)
        first = volume.info.z_min_um
        last = first + size[2] - voxel[2]
        gap = 0.1 * size.max()
        self._labels.text = [
            f"x  {size[0]:.0f} µm",
            f"y  {size[1]:.0f} µm",
            f"z  {first:g} µm",
            f"z  {last:g} µm",
        ]
        self._labels.pos = [
            (size[0] / 2, size[1] + gap, size[2]),
            (-gap, size[1] / 2, size[2]),
            (size[0] + gap, size[1], 0),
            (size[0] + gap, size[1], size[2] + gap / 3),
        ]
        self._view.camera.set_range(*((0, side) for side in size))
        self._view.camera.scale_factor = 1.15 * float(np.linalg.norm(size))
