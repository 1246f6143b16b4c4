"""vispy's volume, with colour by depth and a shaded iso-surface."""

from typing import ClassVar

from vispy import scene
from vispy.visuals import VolumeVisual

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
