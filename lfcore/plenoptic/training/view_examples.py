"""Small dense light fields for a view model to learn from: rendered, or cut from a user's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from lfcore.simulation.noise import log_uniform

from ..light_field import Span, ViewArray
from .scenes import LayeredScene, photograph

# The DDASR paper cuts about this many patches from its light fields.
_PAPER_PATCHES = 73_000
# An epoch of a user's light fields counts one patch for each step of this size.
_STRIDE_PX = 32


@dataclass(frozen=True)
class ViewExample:
    """An example is a dense grid of views, with its range of disparities in pixels per step."""

    views: ViewArray
    span: Span


class ExampleSource(Protocol):
    """An example source gives the random examples that a view model is trained or validated on."""

    def draw(self, rng: np.random.Generator, side: int, pixels: int) -> ViewExample:
        """Return an example of at most `side`×`side` views of at most `pixels`×`pixels`."""

    def count(self, side: int, pixels: int) -> int:
        """Return how many examples of this size make an epoch."""


@dataclass(frozen=True)
class RenderedExamples:
    """This source renders a new scene for each example, three in ten through a lenslet camera.

    `widest_px` is the largest width of a scene's range of disparities, in pixels per step between
    the rendered views.
    """

    widest_px: float

    def draw(self, rng: np.random.Generator, side: int, pixels: int) -> ViewExample:
        """Render `side`×`side` 8-bit views of `pixels`×`pixels`."""
        soft = rng.random() < 0.3
        depth = self.widest_px * (
            log_uniform(rng, 0.03, 0.3) if soft else log_uniform(rng, 0.08, 1)
        )
        low = -depth * rng.uniform(*((-0.2, 1.2) if soft else (0.2, 0.8)))
        reach = max(side // 2, int(rng.choice([2, 4, 4, 6])))
        scene = LayeredScene.random(rng, (pixels, pixels), (low, low + depth), reach, soft=soft)
        offsets = torch.cartesian_prod(*[torch.arange(side) - side // 2] * 2).float()
        if soft:  # A lenslet camera's views are not quite in place, and darken towards the rim.
            astray = rng.normal(0, log_uniform(rng, 0.005, 0.05), offsets.shape)
            light = scene.render(offsets + torch.from_numpy(astray).float())
            rim = (offsets - torch.from_numpy(rng.uniform(-3, 3, 2)).float()).square().sum(1)
            light *= (-log_uniform(rng, 0.0002, 0.008) * rim).exp()[:, None, None, None]
        else:
            light = scene.render(offsets)
        grainy = soft or rng.random() < 0.1
        noise = log_uniform(rng, 0.002, 0.03) if grainy else log_uniform(rng, 0.0005, 0.008)
        # A renderer that starts each view from the same seed repeats some of its noise, too.
        sharing = rng.random() < (0.85 if soft else 0.25)
        shared = offsets * rng.choice([0.5, 1, 1] if soft else [1, 3]) if sharing else None
        values = photograph(
            light, rng, noise * (0.6 if sharing else 1), soft=soft, offsets=shared, flicker=0.006
        )
        views = (
            values.mul_(255).round_().byte().movedim(1, -1).reshape(side, side, pixels, pixels, 3)
        )
        return ViewExample(views.contiguous().numpy(), (low, low + depth))

    def count(self, side: int, pixels: int) -> int:
        """Return the size of the DDASR paper's training set, as rendered scenes never run out."""
        return _PAPER_PATCHES


@dataclass(frozen=True)
class PatchExamples:
    """This source cuts its examples from the user's light fields."""

    fields: Sequence[ViewExample]

    def draw(self, rng: np.random.Generator, side: int, pixels: int) -> ViewExample:
        """Cut a patch from anywhere in one of the fields, and mirror and transpose it at random."""
        field = self.fields[int(rng.integers(len(self.fields)))]
        shape = field.views.shape[:4]
        # Blocks lie where BTAS will put them, if every other view is its input.
        side = min(side, (min(shape[:2]) - 1) // 2 * 2 + 1)
        pixels = min(pixels, *shape[2:])
        starts = [2 * rng.integers((n - side) // 2 + 1) for n in shape[:2]]
        starts += [rng.integers(n - pixels + 1) for n in shape[2:]]
        sizes = side, side, pixels, pixels
        views = field.views[tuple(slice(at, at + n) for at, n in zip(starts, sizes, strict=True))]
        # The grid turns with the pictures, so disparity stays what it was.
        for axes in ((0, 2), (1, 3)):
            views = np.flip(views, axes) if rng.random() < 0.5 else views
        views = views.transpose(1, 0, 3, 2, 4) if rng.random() < 0.5 else views
        return ViewExample(np.ascontiguousarray(views), field.span)

    def count(self, side: int, pixels: int) -> int:
        """Return how many patches the fields hold, at strides of 32 pixels and two views."""
        total = 0
        for field in self.fields:
            spare = np.maximum(0, np.subtract(field.views.shape[:4], (side, side, pixels, pixels)))
            total += int(np.prod(spare // (2, 2, _STRIDE_PX, _STRIDE_PX) + 1))
        return total
