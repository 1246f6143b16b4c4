"""The 3D viewer, which draws the volume to scale with vispy's ray caster."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from PySide6.QtWidgets import QWidget
from vispy import scene as vispy
from vispy.color import Colormap
from vispy.visuals import VolumeVisual
from vispy.visuals.transforms import STTransform

from lfcore.analysis.regions import Region
from lfcore.io.volumes.volume import Floats

from ...widgets import fill
from ..display import DisplaySettings, VolumeScene, region_colour, scale_bar_length_um

# The widest 3D texture that every OpenGL of this century holds.
_MOST_VOXELS_ACROSS = 2048
# The ends of a unit cube's twelve edges, as (24, 3).
_CORNER_PAIRS = itertools.combinations(itertools.product((0, 1), repeat=3), 2)
_EDGES = np.reshape(
    [pair for pair in _CORNER_PAIRS if np.abs(np.subtract(*pair)).sum() == 1], (-1, 3)
)
# The camera's first direction, in degrees, from which x and y lie much as they do in the frame.
_ELEVATION, _AZIMUTH = 40, 205
# The camera is fitted anew when the bounds move by this share of the volume's size. A change of
# detail moves them by a plane or so, and must leave the camera alone.
_REFIT_SHARE = 0.15
_LONGEST_SCALE_BAR_PX = 120

# Each of vispy's rendering methods is a set of GLSL snippets for its ray caster.
_VISPY_METHODS = VolumeVisual._rendering_methods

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


class _RayCasterVisual(VolumeVisual):  # type: ignore[misc]
    """This visual is vispy's volume, with a shaded iso-surface and with colour by depth.

    Each method also exists with " by depth" after its name. That takes its brightness from the
    colour map's alpha, which must therefore rise from 0 to 1.
    """

    _rendering_methods: ClassVar = {
        name + suffix: snippets | {"after_loop": snippets["after_loop"] + ending}
        for name, snippets in (
            ("mip", _VISPY_METHODS["mip"]),
            ("attenuated_mip", _VISPY_METHODS["attenuated_mip"]),
            ("iso", _SURFACE),
        )
        for suffix, ending in (("", _OPAQUE), (" by depth", _BY_DEPTH))
    }


_RayCaster = vispy.visuals.create_visual_node(_RayCasterVisual)


class VolumeViewer(QWidget):
    """This viewer draws a volume in 3D, with its box, its regions and a scale bar.

    Seen from the front, x and y lie as they do in the frame. A drag turns the volume, the wheel
    zooms, and a double click resets the camera.
    """

    def __init__(self) -> None:
        super().__init__()
        # Without a `dpi`, vispy runs X11's programs to find it, and warns where there are none.
        self.canvas = canvas = vispy.SceneCanvas(app="pyside6", bgcolor="black", dpi=96)
        self._view = view = canvas.central_widget.add_view()
        view.camera = self.camera = vispy.TurntableCamera(
            up="-z", elevation=_ELEVATION, azimuth=_AZIMUTH, fov=0
        )
        self._volume = _RayCaster(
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
        self._display: DisplaySettings | None = None
        self._bounds: Floats = np.zeros((2, 3), np.float32)
        self._axes_drawn_for: object = None
        view.scene.transform.changed.connect(self._place_scale_bar)
        canvas.events.resize.connect(self._place_scale_bar)
        canvas.events.mouse_double_click.connect(self.reset)
        fill(self, canvas.native)

    def show_scene(self, scene: VolumeScene | None, regions: Sequence[Region] = ()) -> None:
        """Draw a scene with the outlines of these regions, or nothing for None."""
        for visual in self._visuals:
            visual.visible = scene is not None
        if scene is None:
            return
        self._apply(scene.display)
        step = -(-max(scene.data.shape) // _MOST_VOXELS_ACROSS)
        data, voxel = scene.data[:, ::step, ::step], scene.voxel_um[::-1] * (step, step, 1)
        self._volume.set_data(np.ascontiguousarray(data), clim=scene.levels)
        self._volume.threshold = np.interp(scene.display.surface, (0, 1), scene.levels)
        self._volume.transform = STTransform(scale=voxel, translate=scene.low_um[::-1] + voxel / 2)
        self._draw_axes(scene)
        self._regions.visible = bool(regions)
        if regions:
            edges = np.concatenate([_edges(region.low_um, region.high_um) for region in regions])
            colours = [region_colour(region) for region in regions for _ in _EDGES]
            self._regions.set_data(pos=edges, color=colours)
        if (
            np.abs(scene.bounds_um - self._bounds).max()
            > _REFIT_SHARE * np.ptp(scene.bounds_um, 0).max()
        ):
            self._bounds = np.array(scene.bounds_um)
            self._fit_camera()
        self._place_scale_bar()
        self.canvas.update()

    def reset(self, *_: object) -> None:
        """Turn the camera back to its first direction, and fit the whole volume into view."""
        self.camera.elevation, self.camera.azimuth = _ELEVATION, _AZIMUTH
        self._fit_camera()

    def _fit_camera(self) -> None:
        self.camera.set_range(*self._bounds.T[::-1].tolist())
        self.camera.scale_factor = 0.95 * float(np.linalg.norm(np.ptp(self._bounds, 0))) or 1

    def _apply(self, display: DisplaySettings) -> None:
        self._box.visible = self._labels.visible = display.axes
        self._bar.visible = self._bar_label.visible = display.scale_bar
        old, self._display = self._display, display
        if old is None or (old.colours, old.by_depth) != (display.colours, display.by_depth):
            self._volume.cmap = Colormap(np.c_[display.colour_map / 255, np.linspace(0, 1, 256)])
        if (method := display.rendering + " by depth" * display.by_depth) != self._volume.method:
            self._volume.method = method
        self._volume.gamma = display.gamma

    def _draw_axes(self, scene: VolumeScene) -> None:
        low, high = scene.low_um, scene.high_um
        if (place := (low.tolist(), high.tolist())) == self._axes_drawn_for:
            return
        self._axes_drawn_for, gap = place, 0.1 * (high - low).max()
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

    def _place_scale_bar(self, *_: object) -> None:
        """Size the scale bar for the zoom. With no perspective, it holds at every depth."""
        width, height = self.canvas.size
        px_per_um = max(1, min(width, height)) / self.camera.scale_factor
        length = scale_bar_length_um(_LONGEST_SCALE_BAR_PX / px_per_um)
        right, left = width - 20, width - 20 - length * px_per_um
        self._bar.set_data(pos=np.array([(left, height - 14), (right, height - 14)]))
        self._bar_label.pos = (left + right) / 2, height - 28
        if self._bar_label.text != (text := f"{length:g} µm"):
            self._bar_label.text = text


def _edges(low: ArrayLike, high: ArrayLike) -> Floats:
    """Return the (x, y, z) ends of a box's edges as (24, 3), from its two (z, y, x) corners."""
    return np.asarray((low + _EDGES * np.subtract(high, low))[:, ::-1], np.float32)
