"""Random fluorescent specimens. Their sizes scale with the lenslet, so they suit any optics."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lfcore.common.choices import SPECIMENS, UNFAMILIAR_SPECIMENS
from lfcore.common.errors import check_choice
from lfcore.optics.parameters import AnyOptics

from .canvas import Canvas, Points


def _crossing_curves(canvas: Canvas, count: int, length: float, straight_for: float) -> Points:
    """Draw curves whose middles lie in the volume."""
    starts = canvas.places(count)
    curves = canvas.curves(starts, length, straight_for)
    return curves + (starts - curves[:, curves.shape[1] // 2])[:, None]


def _branches(canvas: Canvas, parents: Points, per_parent: int, length: float) -> Points:
    """Draw curves that start at random points of the `parents` curves."""
    points = parents.reshape(-1, 3)
    starts = points[canvas.rng.integers(len(points), size=per_parent * len(parents))]
    return canvas.curves(starts, length, length / 2)


def _tubes(canvas: Canvas, curves: Points, radius: float) -> Tensor:
    """Draw filled tubes of brightness 1 along the curves."""
    density = _peak_one(canvas.dots(curves, 0.7 * radius))
    return ((density - 0.08) / 0.25).clamp(0, 1)


def _peak_one(volume: Tensor) -> Tensor:
    return volume / volume.max().clamp(min=1e-12)


def _mottle(canvas: Canvas, size: float, strength: float) -> Tensor:
    """Draw a random factor around 1 for each voxel, in patches of about this size."""
    return (canvas.noise(size) * strength * canvas.rng.random()).exp()


def _tubulin(canvas: Canvas) -> Tensor:
    curves = _crossing_curves(
        canvas, canvas.count(3, 40), canvas.between(12, 40), canvas.between(4, 40)
    )
    return canvas.dots(curves, canvas.between(0.06, 0.35), variation=0.7)


def _vessels(canvas: Canvas) -> Tensor:
    radius = canvas.between(0.3, 1.1)
    trunks = _crossing_curves(canvas, canvas.count(1, 7), 35, canvas.between(4, 20))
    twigs = _tubes(canvas, _branches(canvas, trunks, 3, 9), 0.5 * radius)
    volume = _tubes(canvas, trunks, radius).maximum(twigs * canvas.rng.uniform(0.4, 1))
    return volume * _mottle(canvas, 2, 0.3)


def _beads(canvas: Canvas) -> Tensor:
    places = canvas.places(canvas.count(4, 250))
    return canvas.dots(places, canvas.between(0.07, 0.5), variation=0.8)


def _cells(canvas: Canvas) -> Tensor:
    radius = canvas.between(0.4, 3.5)
    volume = canvas.bodies(canvas.places(canvas.count(6 / radius, 50 / radius)), radius)
    return volume * _mottle(canvas, canvas.between(0.2, 1), 0.5)


def _mitochondria(canvas: Canvas) -> Tensor:
    curves = _crossing_curves(
        canvas, canvas.count(10, 120), canvas.between(1, 6), canvas.between(1, 5)
    )
    return canvas.dots(curves, canvas.between(0.12, 0.45), variation=0.7)


def _dendrites(canvas: Canvas) -> Tensor:
    radius = canvas.between(0.1, 0.3)
    somata = canvas.places(canvas.count(1, 4))
    trunks = canvas.curves(np.repeat(somata, 4, 0), 16, 10)
    twigs = _branches(canvas, trunks, 3, 6)
    spines = _branches(canvas, twigs, 4, 0.5)[:, -1]
    parts = (
        (canvas.dots(trunks, 1.5 * radius, variation=0.4), 1),
        (canvas.dots(twigs, radius, variation=0.5), 0.7),
        (canvas.dots(spines, radius, variation=0.7), 0.5),
    )
    volume = _peak_one(canvas.bodies(somata, 5 * radius))
    for part, brightness in parts:
        volume = volume.maximum(_peak_one(part) * brightness)
    return volume


def _membranes(canvas: Canvas) -> Tensor:
    radius = canvas.between(1, 10)
    places = canvas.places(canvas.count(6 / radius, 20 / radius))
    volume = canvas.bodies(places, radius, wall=canvas.between(0.05, 0.3))
    return volume * _mottle(canvas, 1.5, 0.3)


def _tissue(canvas: Canvas) -> Tensor:
    field = canvas.noise(canvas.between(0.4, 4)) - canvas.rng.uniform(0, 1.8)
    volume = (field * canvas.between(0.4, 5)).clamp(0, 1)
    return volume * _mottle(canvas, canvas.between(0.2, 0.8), 0.5)


def _nuclei(canvas: Canvas) -> Tensor:
    """Draw crowded, textured bodies with dark or bright inclusions, in a faint glow."""
    radius = canvas.between(1, 5)
    count = canvas.count(12 / radius, 70 / radius)
    volume = canvas.bodies(canvas.places(count), radius)
    inclusions = (canvas.noise(0.4 * radius) - 1).clamp(0, 1) * canvas.rng.uniform(-0.9, 1.5)
    volume *= (1 + inclusions) * _mottle(canvas, canvas.between(0.15, 0.8), 0.6)
    return volume + canvas.between(0.01, 0.4) * canvas.blur(volume, radius)


def _diffuse(canvas: Canvas) -> Tensor:
    """Draw clouds of dye, from patchy to nearly even."""
    return _mottle(canvas, canvas.between(4, 30), 1.2) * _mottle(canvas, canvas.between(1, 4), 0.4)


def _muscle(canvas: Canvas) -> Tensor:
    """Draw parallel fibres, whose Z-discs shine at even intervals."""
    z, y, x = canvas.coordinates()
    angle, period = canvas.rng.uniform(0, np.pi), canvas.between(1.2, 1.6)
    along, across = y * np.sin(angle) + x * np.cos(angle), y * np.cos(angle) - x * np.sin(angle)
    volume, reach = torch.zeros(canvas.shape), float(np.hypot(*canvas.extent[1:]))
    for middle in np.arange(-reach, reach, 4.0):
        radius, depth = canvas.between(1.2, 1.9), canvas.rng.uniform(0.2, 0.8) * canvas.extent[0]
        outside = torch.hypot(across - middle - canvas.rng.normal(0, 0.3), z - depth) - radius
        phase = 2 * np.pi * (along / period + canvas.rng.random())
        discs = (3 * (phase.cos() - 1)).exp() * canvas.rng.uniform(0.6, 1)
        volume = volume.maximum((0.5 - 2 * outside).clamp(0, 1) * discs)
    return volume


def _epithelium(canvas: Canvas) -> Tensor:
    """Draw the junctions of one tilted layer of cells: a thin net, like a honeycomb."""
    from scipy.spatial import KDTree  # It is slow to load, and no other kind needs it.

    z, y, x = canvas.coordinates()
    size = canvas.between(2, 3)
    counts = [int(length / size * 1.2) + 3 for length in canvas.extent[1:]]
    rows, columns = np.indices(counts).reshape(2, -1) - 1
    centres = np.stack([0.87 * rows, columns + rows % 2 / 2], 1)
    centres = size * (centres + canvas.rng.normal(0, 0.13, centres.shape))
    points = np.stack(np.broadcast_arrays(y[0].numpy(), x[0].numpy()), -1)
    distances = torch.from_numpy(KDTree(centres).query(points, 2)[0]).float()
    net = (-0.5 * (distances.diff()[..., 0] / 0.3).square().clamp(max=50)).exp()
    slopes = canvas.rng.uniform(-0.25, 0.25, 2) * canvas.extent[0] / canvas.extent[1:]
    depth = canvas.rng.uniform(0.25, 0.75) * canvas.extent[0]
    depth = depth + slopes[0] * (y - y.mean()) + slopes[1] * (x - x.mean())
    layer = (-0.5 * ((z - depth) / max(0.4, 0.6 * canvas.spacing[0])).square().clamp(max=50)).exp()
    volume: Tensor = net * layer * _mottle(canvas, 4, 0.3)
    return volume


_DRAWERS = (
    *(_tubulin, _vessels, _beads, _cells, _mitochondria),
    *(_dendrites, _membranes, _tissue, _nuclei, _diffuse),
    *(_muscle, _epithelium),
)
_DRAWERS_BY_KIND: dict[str, Callable[[Canvas], Tensor]] = dict(
    zip(SPECIMENS + UNFAMILIAR_SPECIMENS, _DRAWERS, strict=True)
)


def canvas_for(
    optics: AnyOptics, lenslets: tuple[int, int], voxels: int, rng: np.random.Generator
) -> Canvas:
    """Return a canvas with the optics' planes, over (rows, columns) lenslets of `voxels` across."""
    shape = optics.planes, lenslets[0] * voxels, lenslets[1] * voxels
    return Canvas(shape, (optics.z_step_um / optics.view_pixel_um, 1 / voxels, 1 / voxels), rng)


def draw_specimen(kind: str, canvas: Canvas) -> Tensor:
    """Draw a random specimen of this kind, as a ZYX volume whose brightest voxel is 1."""
    check_choice("specimen", kind, _DRAWERS_BY_KIND)
    return _peak_one(_DRAWERS_BY_KIND[kind](canvas)).contiguous()
