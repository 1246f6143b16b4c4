"""vispy's volume, with colour by depth and a shaded iso-surface."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtWidgets import QWidget
from vispy import scene
from vispy import scene as vispy
from vispy.color import Colormap
from vispy.visuals import VolumeVisual
from vispy.visuals.transforms import STTransform

from lfcore.analysis.regions import Region
from lfcore.io.volumes.volume import Floats

from ...widgets import fill
from ..display import DisplaySettings, VolumeScene, region_colour, scale_bar_length_um

_OWN = VolumeVisual._rendering_methods

# vispy's iso-surface is shaded for values from 0 to 1, and ours are counts. This one is lit from
# the eye, and like the others it leaves its brightness in the alpha channel.
_SURFACE = {
    "before_loop": "vec3 hit = vec3(-1.0); float before = 0.0;",
    "in_loop": """
        if (val > u_threshold) {
            hit = loc - step * (val - u_threshold) / (val - before);
            iter = nsteps;
        }
        before = val;
    """,
    "after_loop": """
        if (hit == vec3(-1.0)) discard;
        vec3 d = 1.0 / u_shape;
        vec3 slope = vec3(
            $get_data(hit + vec3(d.x, 0, 0)).r - $get_data(hit - vec3(d.x, 0, 0)).r,
            $get_data(hit + vec3(0, d.y, 0)).r - $get_data(hit - vec3(0, d.y, 0)).r,
            $get_data(hit + vec3(0, 0, d.z)).r - $get_data(hit - vec3(0, 0, d.z)).r
        ) / u_threshold;
        float lit = 0.25 + 0.75 * abs(dot(slope, view_ray)) / (length(slope) + 1e-9);
        frag_depth_point = hit * u_shape;
        gl_FragColor = vec4($cmap(0.8).rgb * lit, lit);
    """,
}
_OPAQUE = "gl_FragColor.a = 1.0;"
_BY_DEPTH = "gl_FragColor = vec4($cmap(frag_depth_point.z / u_shape.z).rgb * gl_FragColor.a, 1.0);"


class RayCasterVisual(VolumeVisual):  # type: ignore[misc]
    """Its colour map's alpha must rise from 0 to 1. Each method has a twin "… by depth"."""

    _rendering_methods: ClassVar = {
        name + twin: snippets | {"after_loop": snippets["after_loop"] + ending}
        for name, snippets in (
            ("mip", _OWN["mip"]),
            ("attenuated_mip", _OWN["attenuated_mip"]),
            ("iso", _SURFACE),
        )
        for twin, ending in (("", _OPAQUE), (" by depth", _BY_DEPTH))
    }


RayCaster = scene.visuals.create_visual_node(RayCasterVisual)


# JOINED: The volume in 3D, to scale.


# The widest 3D texture that every OpenGL of this century holds.
_MOST_VOXELS_ACROSS = 2048
_CORNERS = itertools.combinations(itertools.product((0, 1), repeat=3), 2)
_EDGES = np.reshape([pair for pair in _CORNERS if np.abs(np.subtract(*pair)).sum() == 1], (-1, 3))


class VolumeViewer(QWidget):
    """Seen from the front, x and y lie as in the frame. A drag turns it and the wheel zooms."""

    def __init__(self) -> None:
        super().__init__()
        # Without a `dpi`, vispy runs X11's programs to find it, and warns where there are none.
        self.canvas = canvas = vispy.SceneCanvas(app="pyside6", bgcolor="black", dpi=96)
        self._view = view = canvas.central_widget.add_view()
        view.camera = self.camera = vispy.TurntableCamera(up="-z", elevation=40, azimuth=205, fov=0)
        self._volume = RayCaster(
            np.zeros((2, 2, 2), np.float32),
            clim=(0, 1),
            attenuation=0.25,
            texture_format="auto",
            parent=view.scene,
        )
        self._box = vispy.Line(color="#78808c", connect="segments", parent=view.scene)
        self._regions = vispy.Line(connect="segments", width=1.5, parent=view.scene)
        self._labels = vispy.Text(color="#c8d0dc", font_size=9, parent=view.scene)
        self._bar = vispy.Line(color="white", width=3, parent=canvas.scene)
        self._bar_label = vispy.Text(color="white", font_size=9, parent=canvas.scene)
        bar = self._bar, self._bar_label
        self._visuals = self._volume, self._box, self._regions, self._labels, *bar
        for order, visual in enumerate(self._visuals):
            visual.order, visual.visible = order, False
            visual.set_gl_state("translucent", depth_test=False)
        self._look: DisplaySettings | None = None
        self._bounds: Floats = np.zeros((2, 3), np.float32)
        self._labelled: object = None
        view.scene.transform.changed.connect(self._place_bar)
        canvas.events.resize.connect(self._place_bar)
        canvas.events.mouse_double_click.connect(self.reset)
        fill(self, canvas.native)

    def show_scene(self, scene: VolumeScene | None, regions: Sequence[Region] = ()) -> None:
        for visual in self._visuals:
            visual.visible = scene is not None
        if scene is None:
            return
        self._use(scene.display)
        step = -(-max(scene.data.shape) // _MOST_VOXELS_ACROSS)
        data, voxel = scene.data[:, ::step, ::step], scene.voxel[::-1] * (step, step, 1)
        self._volume.set_data(np.ascontiguousarray(data), clim=scene.levels)
        self._volume.threshold = np.interp(scene.display.surface, (0, 1), scene.levels)
        self._volume.transform = STTransform(scale=voxel, translate=scene.low[::-1] + voxel / 2)
        self._label(scene)
        self._regions.visible = bool(regions)
        if regions:
            edges = np.concatenate([_edges(region.low_um, region.high_um) for region in regions])
            colours = [region_colour(region) for region in regions for _ in _EDGES]
            self._regions.set_data(pos=edges, color=colours)
        # A change of detail moves the bounds by a plane or so, and must leave the camera alone.
        if np.abs(scene.bounds - self._bounds).max() > 0.15 * np.ptp(scene.bounds, 0).max():
            self._bounds = np.array(scene.bounds)
            self._fit()
        self._place_bar()
        self.canvas.update()

    def reset(self, *_: object) -> None:
        self.camera.elevation, self.camera.azimuth = 40, 205
        self._fit()

    def _fit(self) -> None:
        self.camera.set_range(*self._bounds.T[::-1].tolist())
        self.camera.scale_factor = 0.95 * float(np.linalg.norm(np.ptp(self._bounds, 0))) or 1

    def _use(self, look: DisplaySettings) -> None:
        self._box.visible = self._labels.visible = look.axes
        self._bar.visible = self._bar_label.visible = look.scale_bar
        old, self._look = self._look, look
        if old is None or (old.colours, old.by_depth) != (look.colours, look.by_depth):
            self._volume.cmap = Colormap(np.c_[look.table / 255, np.linspace(0, 1, 256)])
        if (method := look.rendering + " by depth" * look.by_depth) != self._volume.method:
            self._volume.method = method
        self._volume.gamma = look.gamma

    def _label(self, scene: VolumeScene) -> None:
        low, high = scene.low, scene.high
        if (place := (low.tolist(), high.tolist())) == self._labelled:
            return
        self._labelled, gap = place, 0.1 * (high - low).max()
        self._box.set_data(pos=_edges(low, high))
        (_, height, width), (first, last) = high - low, scene.depths_um
        (z0, _, x0), (_, y, x), (z1, y1, x1) = low, (low + high) / 2, high
        self._labels.text = [
            f"x  {width:.0f} µm",
            f"y  {height:.0f} µm",
            f"z  {first:g} µm",
            f"z  {last:g} µm",
        ]
        self._labels.pos = [
            (x, y1 + gap, z1),
            (x1 + 1.6 * gap, y, z1),
            (x0 - 1.4 * gap, y1 + 0.65 * gap, z0),
            (x0 - 1.4 * gap, y1 + 0.65 * gap, max(z1, z0 + 0.8 * gap)),
        ]

    def _place_bar(self, *_: object) -> None:
        """There is no perspective, so one bar holds at every depth."""
        width, height = self.canvas.size
        per_um = max(1, min(width, height)) / self.camera.scale_factor
        length = scale_bar_length_um(120 / per_um)
        right, left = width - 20, width - 20 - length * per_um
        self._bar.set_data(pos=np.array([(left, height - 14), (right, height - 14)]))
        self._bar_label.pos = (left + right) / 2, height - 28
        if self._bar_label.text != (text := f"{length:g} µm"):
            self._bar_label.text = text


def _edges(low: ArrayLike, high: ArrayLike) -> Floats:
    """The (x, y, z) ends of a box's edges, from its (z, y, x) corners."""
    return np.asarray((low + _EDGES * np.subtract(high, low))[:, ::-1], np.float32)
