"""Random scenes for a light-field camera, with their true disparity.

A point at (y, x) with disparity d lies at (y − d·r, x − d·c) in the view at offset (r, c). A `soft`
scene or photograph is one through a lenslet camera, with its blur and its noise. The numbers here
define the distribution that the installed networks learned from.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from lfcore.common.filters import gaussian_blur
from lfcore.simulation.noise import log_uniform

from .materials import random_colour, random_outline, random_texture, smooth_noise

# Surfaces are painted this much finer than the views' pixels, so that edges fall between pixels.
_TEXELS_PER_PX = 2


@dataclass(frozen=True)
class _Surface:
    """A surface is one layer of a scene, as square maps of how the centre view sees it."""

    paint: Tensor  # (4, side, side): light times coverage, and coverage
    disparity: Tensor  # (1, side, side)
    solid: Tensor  # (side, side), true inside its outline
    reflection: Tensor | None  # (1, side, side): light that moves as if it lay at another depth
    reflection_offset: float  # the reflection's disparity less the surface's
    steep: bool  # whether it is slanted so much that rays need more iterations to meet it


@dataclass(frozen=True)
class LayeredScene:
    """A layered scene is a stack of textured surfaces, flat or curved, that may hide each other.

    Its views have this (height, width) `shape`. The surfaces reach `margin` pixels further, so that
    they fill the outer views too.
    """

    shape: tuple[int, int]
    margin: int
    surfaces: list[_Surface]

    @classmethod
    def random(
        cls,
        rng: np.random.Generator,
        shape: tuple[int, int],
        disparities: tuple[float, float] = (-1.5, 1.5),
        reach: float = 4,
        *,
        soft: bool = False,
    ) -> Self:
        """Draw a scene within these disparities, for views up to `reach` steps from the centre.

        A `soft` one is seen through a lenslet camera, which blurs, and more so away from focus.
        """
        low, high = disparities
        margin = math.ceil(reach * max(abs(low), abs(high))) + 2
        side = (max(shape) + 2 * margin) * _TEXELS_PER_PX
        sharpness_px = rng.uniform(0.45, 0.9) if soft else rng.uniform(0.28, 0.5)
        defocus = rng.uniform(0.02, 0.12) * reach if soft else 0
        count = int(rng.integers(2, 8) * max(1, max(shape) / 128) ** 0.8)
        levels = np.sort(rng.uniform(low, high, count))
        if rng.random() < 0.4:  # Objects that stand well clear of their background.
            levels[1:] = high - (high - levels[1:]) * rng.uniform(0.15, 0.5)
            levels[0] = low + 0.3 * (levels[0] - low)
        base, contrast = random_colour(rng), log_uniform(rng, 0.004, 0.4)
        gloss = rng.choice([0.1, 0.5, 0.9])
        surfaces: list[_Surface] = []
        for level in levels:
            if rng.random() < 0.6:  # Otherwise it is a further part of the same object.
                base, contrast = random_colour(rng), log_uniform(rng, 0.004, 0.4)
            scale = _TEXELS_PER_PX * log_uniform(rng, 15, 75) * max(1, max(shape) / 128) ** 0.5
            inside = random_outline(rng, side, scale) if surfaces else torch.full((side, side), 1e3)
            steep = rng.random() < 0.15
            shift_px, shading = _relief(rng, inside, scale, steep)
            disparity = (level + shift_px / reach).clamp(low, high)
            light = base * shading * random_texture(rng, side, contrast)
            cover = (inside + 0.5).clamp(0, 1)[None]
            sigma = _TEXELS_PER_PX * math.hypot(sharpness_px, defocus * level)
            paint = gaussian_blur(torch.cat([light.clamp(max=1.5) * cover, cover]), (sigma, sigma))
            reflection = _reflection(rng, side) * base.mean() if rng.random() < gloss else None
            offset = rng.normal(-0.5, 1) * log_uniform(rng, 3, 25) / reach
            surfaces.append(_Surface(paint, disparity[None], inside > 0, reflection, offset, steep))
        return cls(shape, margin, surfaces)

    def disparity(self) -> Tensor:
        """Return the true (height, width) disparity of the centre view, at its pixels' centres."""
        maps = [s.disparity[0].where(s.solid, -math.inf) for s in self.surfaces]
        nearest = torch.stack(maps).amax(0)[::_TEXELS_PER_PX, ::_TEXELS_PER_PX]
        return nearest[self.margin :, self.margin :][: self.shape[0], : self.shape[1]].clone()

    def render(self, offsets: Tensor) -> Tensor:
        """Render (N, 3, height, width) views in linear light, at (N, 2) offsets (row, column)."""
        side = self.surfaces[0].solid.shape[0]
        unit = 2 * _TEXELS_PER_PX / (side - 1)
        y, x = ((torch.arange(size) + self.margin) * unit - 1 for size in self.shape)
        pixels = torch.stack(torch.meshgrid(x, y, indexing="xy"))
        steps = unit * offsets.flip(1).float()[:, :, None, None]

        def sample(image: Tensor, disparity: Tensor) -> Tensor:
            at = torch.addcmul(pixels, steps, disparity).movedim(1, -1)
            images = image.expand(len(at), -1, -1, -1)
            return grid_sample(images, at, padding_mode="border", align_corners=True)

        light, front = torch.zeros(len(offsets), 3, *self.shape), torch.tensor(-1e3)
        for surface in self.surfaces:
            disparity = sample(surface.disparity, torch.zeros(1, 1, 1, 1))[:1]
            # Where each ray meets the surface, by fixed-point iteration.
            for _ in range(6 if surface.steep else 3):
                disparity = sample(surface.disparity, disparity)
            paint = sample(surface.paint, disparity)
            cover = paint[:, 3:]
            if surface.reflection is not None:
                mirrored = sample(surface.reflection, disparity + surface.reflection_offset)
                paint[:, :3] += cover * mirrored
            visible = (0.5 + 100 * (disparity - front)).clamp(0, 1)
            light += visible * (paint[:, :3] - cover * light)
            front = torch.where(cover > 0.5, disparity.maximum(front), front)
        return light


def photograph(
    light: Tensor,
    rng: np.random.Generator,
    noise: float,
    *,
    soft: bool = False,
    offsets: Tensor | None = None,
    flicker: float = 0.05,
) -> Tensor:
    """Turn (N, 3, height, width) linear light into noisy 8-bit views, as floats from 0 to 1.

    `noise` is about the standard deviation at mid grey. A lenslet camera's `soft` views differ in
    brightness, with a relative standard deviation of up to `flicker`, and demosaicing blurs their
    noise. Given the views' (N, 2) `offsets`, neighbouring views share noise, as they do in a
    decoded Lytro capture.
    """
    grain = torch.from_numpy(rng.standard_normal(light.shape, dtype=np.float32))
    grain = torch.lerp(grain, grain[:, :1], rng.random())
    if soft:
        grain = 1.7 * gaussian_blur(grain, (rng.uniform(0.4, 0.8),) * 2)
        gains = rng.normal(1, log_uniform(rng, 0.002, flicker), (len(light), 1, 1, 1))
        light = light * torch.from_numpy(gains).float()
    if offsets is not None:
        grain = _shared_grain(rng, offsets, light.shape) + rng.uniform(0, 0.4) * grain
    values = light.clamp(min=1e-5) ** (1 / 2.2)
    # A renderer's noise grows with the light, and a sensor's shows most in the shadows.
    values += noise * grain * (2 * values + 0.1) ** rng.uniform(-0.4, 1)
    return values.clamp_(0, 1).mul_(255).round_().div_(255)


def render_light_field(
    seed: int,
    grid: tuple[int, int] = (9, 9),
    shape: tuple[int, int] = (128, 128),
    disparities: tuple[float, float] = (-1.5, 1.5),
    noise: float = 0.003,
    *,
    soft: bool = False,
) -> tuple[Tensor, Tensor]:
    """Render a random scene, and return its views and the centre view's true disparity.

    The views are (rows, columns, height, width, 3) in 8 bits, and the disparity is (height, width).
    """
    rng = np.random.default_rng(seed)
    scene = LayeredScene.random(rng, shape, disparities, max(grid) // 2, soft=soft)
    offsets = torch.cartesian_prod(*(torch.arange(count) - count // 2 for count in grid))
    light = torch.cat([scene.render(row) for row in offsets.view(*grid, 2)])
    values = photograph(light, rng, noise, soft=soft, offsets=offsets if soft else None)
    views = (255 * values).round().byte()
    return views.movedim(1, -1).reshape(*grid, *shape, 3).contiguous(), scene.disparity()


def _shared_grain(rng: np.random.Generator, offsets: Tensor, shape: torch.Size) -> Tensor:
    """Return noise of this (N, 3, height, width) `shape`, correlated between views at `offsets`.

    Neighbouring views are read from neighbouring sensor pixels, and all views through the same
    lenslets. Both give noise that looks like a texture in the plane of focus.
    """
    grain = torch.from_numpy(rng.standard_normal((len(offsets) + 1, *shape[1:]), dtype=np.float32))
    grey, hue = grain.mean(1, keepdim=True), grain - grain.mean(1, keepdim=True)
    apart = (offsets[:, None] - offsets).square().sum(-1).float()
    spread = rng.uniform(0.5, 1.3)

    def mixed(noise: Tensor, steps: float) -> Tensor:
        weights = (-apart / (2 * steps**2)).clamp(min=-20).exp()
        weights /= weights.square().sum(1, keepdim=True).sqrt()
        return (weights @ noise[1:].flatten(1)).view_as(noise[1:])

    shared = 1.5 * mixed(grey, spread) + rng.uniform(0.2, 1.5) * mixed(hue, 1.4 * spread)
    # Rows of lenslets alternate, and beat against the sensor's rows.
    rows = grain[0, :, :, :1] * rng.uniform(0, 0.5)
    fixed = log_uniform(rng, 0.1, 1.2) * (1.7 * grey[0] + rng.uniform(0, 0.6) * hue[0] + rows)
    return gaussian_blur(shared + fixed, (0, rng.uniform(0.2, 0.6)))


def _relief(
    rng: np.random.Generator, inside: Tensor, scale: float, steep: bool
) -> tuple[Tensor, Tensor]:
    """Draw the shape of a slanted, and often curved, surface with the outline `inside`.

    Return two (side, side) maps: the surface's shift in the outermost view, in pixels, and the
    factor by which a lamp shades it.
    """
    side = len(inside)
    position = (torch.arange(side) - side / 2) / _TEXELS_PER_PX
    slant = rng.normal(0, log_uniform(rng, 0.003, 0.07) * min(1, 300 / side), 2)
    if steep:  # A floor, or a wall seen from the side.
        slant[rng.choice([0, 0, 1])] = rng.choice([1, 1, -1]) * rng.uniform(0.06, 0.28)
    bumps = torch.zeros(side, side)
    if rng.random() < 0.6:
        for size in (log_uniform(rng, 40, 160), log_uniform(rng, 10, 40)):
            bumps += (
                size
                / _TEXELS_PER_PX
                * log_uniform(rng, 0.005, 0.06)
                * smooth_noise(rng, side, size)[0]
            )
        # A round body turns away at its outline.
        radius = scale * log_uniform(rng, 0.1, 0.7)
        rim = (1 - inside / radius).clamp(0, 1)[None]
        rim = avg_pool2d(rim, 5, 1, 2, count_include_pad=False)[0]
        bumps -= radius / _TEXELS_PER_PX * rng.uniform(0, 0.12) * (1 - (1.02 - rim**2).sqrt())
    down, across = torch.gradient(bumps)
    lamp = rng.normal(0, log_uniform(rng, 5, 40), 2)
    shading = 1 + 0.75 * torch.tanh(lamp[0] * down + lamp[1] * across)
    return bumps + slant[0] * position[:, None] + slant[1] * position, shading


def _reflection(rng: np.random.Generator, side: int) -> Tensor:
    """Return the (1, side, side) light of a broad sheen, or of highlights."""
    lights = smooth_noise(rng, side, log_uniform(rng, 16, 260))
    strength = log_uniform(rng, 0.05, 1.2)
    return strength * (lights.sigmoid() if rng.random() < 0.7 else (lights - 0.7).relu().square())
