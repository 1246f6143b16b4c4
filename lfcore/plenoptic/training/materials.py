"""Random outlines and textures for the surfaces of a scene, on a square canvas.

Lengths are in texels, which are the canvas' pixels, and textures are in linear light. The numbers
here define the distribution that the installed networks learned from.
"""

import math

import numpy as np
import torch
from torch import Tensor

from lfcore.simulation.noise import log_uniform


def smooth_noise(rng: np.random.Generator, side: int, size: float, count: int = 1) -> Tensor:
    """Return (count, side, side) smooth noise of about unit spread, with features of this size."""
    cells = math.ceil(side / size) + 3
    noise = torch.from_numpy(rng.standard_normal((count, cells, cells), dtype=np.float32))
    distance = torch.arange(side)[:, None] / size + 1 - torch.arange(cells)
    bumps = (1 - (distance / 1.7).square()).relu() ** 3
    return bumps @ noise @ bumps.T


def random_outline(rng: np.random.Generator, side: int, scale: float) -> Tensor:
    """Return the (side, side) signed distance into a random shape whose size is about `scale`.

    It is positive inside. The shape is a blob, islands, a box, wires or a mesh.
    """
    along, across = _random_axes(rng, side)
    kind = rng.choice(["blob", "islands", "box", "wires", "mesh"], p=[0.4, 0.17, 0.2, 0.17, 0.06])
    if kind == "box":
        length, width = scale * rng.uniform(0.2, 1.5), scale * log_uniform(rng, 0.04, 0.8)
        return torch.minimum(length - along.abs(), width - across.abs())
    if kind == "wires":
        across = across + rng.uniform(0, 0.15) * scale * smooth_noise(rng, side, scale)[0]
        bars = _bars(across, scale * log_uniform(rng, 0.4, 5), log_uniform(rng, 1, 6))
        return torch.minimum(bars, scale * rng.uniform(0.5, 3) - along.abs())
    if kind == "mesh":
        period = log_uniform(rng, 16, 60)
        width = period * rng.uniform(0.06, 0.25)
        bars = torch.maximum(_bars(along, period, width), _bars(across, period, width))
        return torch.minimum(bars, scale * rng.uniform(0.4, 1) - along.abs().maximum(across.abs()))
    if kind == "islands":
        field = smooth_noise(rng, side, scale * log_uniform(rng, 0.25, 1))[0] - rng.uniform(0.3, 1)
    else:
        field = 1 - torch.hypot(along, across * log_uniform(rng, 1, 2.5)) / scale
        field += (
            rng.uniform(0, 0.25) * smooth_noise(rng, side, scale * log_uniform(rng, 0.15, 1))[0]
        )
    slope = torch.hypot(*torch.gradient(field))
    return field / (slope + 0.2 * slope.mean())


def random_colour(rng: np.random.Generator) -> Tensor:
    """Return a (3, 1, 1) RGB colour, which is more often dull than vivid."""
    tint = np.exp(log_uniform(rng, 0.03, 1) * rng.standard_normal(3))
    return torch.tensor(log_uniform(rng, 0.02, 0.9) * tint / tint.max()).float()[:, None, None]


def random_texture(rng: np.random.Generator, side: int, contrast: float) -> Tensor:
    """Return (3, side, side) factors around 1: grain at several scales, and at times a pattern.

    `contrast` is about the spread of the fine grain's logarithm.
    """
    sizes = np.array([2, 4, 9, 24, 64]) * rng.uniform(1, 1.5)
    weights = sizes ** rng.uniform(-0.3, 0.9) * rng.uniform(0.3, 1, len(sizes))
    weights *= contrast / np.linalg.norm(weights[:3])
    weights = weights.clip(max=0.5)
    grain = sum(w * smooth_noise(rng, side, float(s)) for w, s in zip(weights, sizes, strict=True))
    tint = torch.from_numpy(1 + 0.25 * rng.standard_normal((3, 1, 1), dtype=np.float32))
    logarithm: Tensor = tint * grain
    if rng.random() < 0.3:
        logarithm += 0.5 * min(contrast, 0.4) * smooth_noise(rng, side, log_uniform(rng, 3, 30), 3)
    if rng.random() < 0.3:  # Specks of dirt on an otherwise plain surface.
        specks = smooth_noise(rng, side, log_uniform(rng, 2.5, 9))[0] - rng.uniform(0.8, 2)
        logarithm -= log_uniform(rng, 0.03, 0.6) * specks.relu()
    for _ in range(rng.choice(3, p=[0.55, 0.3, 0.15])):
        if rng.random() < 0.3:
            along, across = _random_axes(rng, side)
            period = log_uniform(rng, 7, 70)
            inside = _bars(along, period, period * rng.uniform(0.05, 0.25))
            if rng.random() < 0.4:
                inside = inside.maximum(_bars(across, period, period * rng.uniform(0.05, 0.25)))
        else:
            inside = random_outline(rng, side, log_uniform(rng, 25, 120))
        # Soft ones pass for shadows, and sharp ones for paint.
        mask = (0.5 + inside / rng.choice([1, 1, 1, 4, 16])).clamp(0, 1)
        change = rng.normal(0, 0.8) + rng.normal(0, log_uniform(rng, 0.03, 0.7), (3, 1, 1))
        logarithm += mask * torch.from_numpy(change).float()
    return logarithm.exp()


def _random_axes(rng: np.random.Generator, side: int) -> tuple[Tensor, Tensor]:
    """Return two (side, side) maps of perpendicular coordinates, about a random point.

    The axes are turned at random, or are nearly upright, as the edges of built things are.
    """
    angle = rng.uniform(0, math.pi)
    if rng.random() < 0.25:
        angle = rng.integers(2) * math.pi / 2 + rng.normal(0, 0.03)
    y, x = (torch.arange(side) - side * rng.uniform(0.1, 0.9) for _ in range(2))
    cosine, sine = math.cos(angle), math.sin(angle)
    return x * cosine + y[:, None] * sine, y[:, None] * cosine - x * sine


def _bars(position: Tensor, period: float, half_width: float) -> Tensor:
    """Return the signed distance into bars that repeat along a coordinate."""
    return half_width - ((position + period / 2) % period - period / 2).abs()
