"""Specimens for a simulated microscope: the grid that they lie on, and random ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool3d

from lfcore.common.errors import InputError
from lfcore.simulation.canvas import Canvas
from lfcore.simulation.noise import log_uniform
from lfcore.simulation.specimens import draw_specimen

# A specimen is in view if the volume holds these shares of its peak and of its mean brightness.
_MIN_PEAK_SHARE, _MIN_MEAN_SHARE = 0.1, 0.3
_MAX_ATTEMPTS = 200
# The chance of each variation of a random specimen. Only one without a haze may be cut off at the
# frame's edge.
_STRETCHED, _MIXED, _PATCHY, _THIN, _HAZY, _CUT_OFF = 0.5, 0.15, 0.15, 0.2, 0.25, 0.3


@dataclass(frozen=True)
class SpecimenGrid:
    """The voxels on which a simulated microscope takes its specimens. All triples are (z, y, x).

    The grid reaches past the volume that is reconstructed, as a real specimen does. That volume
    begins at the grid's first row and column, after `extra_planes`, and spans `volume_shape` of the
    grid's voxels. The grid may also be finer: `binning` of its voxels make one of the truth's.

    `spacing` is a voxel's size in view pixels, and `voxel_size_um` its size in the specimen.
    `native_voxel_um` is the voxel that a stack is taken to have if its file gives none: one step
    between planes deep, and as wide as a sensor pixel is in the specimen.
    """

    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    voxel_size_um: tuple[float, float, float]
    native_voxel_um: tuple[float, float, float]
    extra_planes: int
    volume_shape: tuple[int, int, int]
    binning: tuple[int, int, int]

    def canvas(self, rng: np.random.Generator) -> Canvas:
        """Return a canvas that draws on the whole grid."""
        return Canvas(self.shape, self.spacing, rng)

    def truth_of(self, specimen: Tensor) -> Tensor:
        """Return the light that a ZYX specimen puts into each voxel of the reconstructed volume."""
        planes, rows, columns = self.volume_shape
        inside = specimen[None, self.extra_planes : self.extra_planes + planes, :rows, :columns]
        return avg_pool3d(inside, self.binning, divisor_override=1)[0]

    def first_in_view(self, specimens: Iterator[Tensor]) -> Tensor:
        """Return the first specimen of which enough lies in the volume to learn from."""
        for specimen in islice(specimens, _MAX_ATTEMPTS):
            truth = self.truth_of(specimen)
            if (
                truth.max() > _MIN_PEAK_SHARE * specimen.max()
                and truth.mean() > _MIN_MEAN_SHARE * specimen.mean()
            ):
                return specimen
        raise InputError(f"{_MAX_ATTEMPTS} specimens in a row left the field of view nearly empty")


class SpecimenSource(Protocol):
    """A source gives the specimens that a simulated microscope looks at."""

    def __call__(
        self, grid: SpecimenGrid, rng: np.random.Generator, *, held_out: bool
    ) -> Iterator[Tensor]:
        """Yield ZYX volumes on the grid without end: those for validation, if `held_out`."""


@dataclass(frozen=True)
class RandomSpecimens:
    """A `SpecimenSource` that draws these `kinds` of specimen, and varies them at random.

    A specimen may be stretched in depth, mixed with a second kind, confined to patches or to some
    depths, put in a haze, or cut off at the frame's edge.
    """

    kinds: Sequence[str]

    def __call__(
        self, grid: SpecimenGrid, rng: np.random.Generator, *, held_out: bool
    ) -> Iterator[Tensor]:
        while True:
            yield self._draw(grid, rng)

    def _draw(self, grid: SpecimenGrid, rng: np.random.Generator) -> Tensor:
        canvas = grid.canvas(rng)
        if rng.random() < _STRETCHED:
            z, y, x = canvas.spacing
            canvas = replace(canvas, spacing=(z * log_uniform(rng, 0.3, 2), y, x))
        specimen = draw_specimen(rng.choice(self.kinds), canvas)
        if rng.random() < _MIXED:
            specimen += log_uniform(rng, 0.1, 1) * draw_specimen(rng.choice(self.kinds), canvas)
        if rng.random() < _PATCHY:
            specimen *= _patch_mask(canvas)
        if rng.random() < _THIN:
            specimen *= _slab_mask(canvas)
        if rng.random() < _HAZY:
            haze = (rng.uniform(0, 0.5) * canvas.noise(canvas.between(8, 40))).exp()
            specimen += log_uniform(rng, 0.1, 30) * specimen.mean() * haze
        elif rng.random() < _CUT_OFF:
            _, rows, columns = grid.volume_shape
            specimen[:, rows:] = specimen[:, :, columns:] = 0
        return specimen


def plain_specimens(kind: str, grid: SpecimenGrid, rng: np.random.Generator) -> Iterator[Tensor]:
    """Yield random ZYX specimens of one kind without end, with none of training's variations."""
    while True:
        yield draw_specimen(kind, grid.canvas(rng))


def _slab_mask(canvas: Canvas) -> Tensor:
    """Return a (z, 1, 1) mask of a random range of depths, with soft faces."""
    depth = torch.linspace(0, 1, canvas.shape[0])[:, None, None]
    outside = (depth - canvas.rng.uniform(0.3, 0.7)).abs() - canvas.rng.uniform(0.1, 0.45)
    return (0.5 - outside * canvas.between(6, 60)).clamp(0, 1)


def _patch_mask(canvas: Canvas) -> Tensor:
    """Return a ZYX mask of random soft-edged regions, which leaves parts of the volume empty."""
    return (canvas.noise(canvas.between(4, 12)) * canvas.between(1, 6)).clamp(0, 1)
