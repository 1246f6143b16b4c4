"""Drawing random shapes into a volume."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.common.filters import gaussian_blur

from .noise import log_uniform

Points = NDArray[np.float64]


@dataclass(frozen=True)
class Canvas:
    """A ZYX grid of voxels, with a random generator, on which specimens are drawn.

    Lengths are in lenslets, as is the voxels' `spacing`. Points are (..., 3) arrays of (z, y, x)
    from the grid's corner. Each drawing method returns a new volume of the grid's `shape`.
    """

    shape: tuple[int, int, int]
    spacing: tuple[float, float, float]
    rng: np.random.Generator

    @property
    def extent(self) -> Points:
        """The (z, y, x) size of the whole grid, in lenslets."""
        return np.multiply(self.shape, self.spacing, dtype=np.float64)

    def coordinates(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the z, y and x of the voxels' centres, in shapes that broadcast to the grid."""
        axes = zip(self.shape, self.spacing, strict=True)
        z, y, x = ((torch.arange(count) + 0.5) * step for count, step in axes)
        return z[:, None, None], y[None, :, None], x[None, None, :]

    def between(self, low: float, high: float) -> float:
        """Draw a log-uniform number between two positive bounds."""
        return log_uniform(self.rng, low, high)

    def count(self, low: float, high: float) -> int:
        """Draw a number of objects, given bounds on how many there are per 20×20 lenslets."""
        return max(1, round(self.between(low, high) * float(self.extent[1:].prod()) / 400))

    def places(self, count: int) -> Points:
        """Draw (count, 3) points, spread uniformly over the grid."""
        return self.rng.random((count, 3)) * self.extent

    def directions(self, *shape: int) -> Points:
        """Draw (*shape, 3) unit vectors, spread uniformly over the sphere."""
        return _unit(self.rng.normal(size=(*shape, 3)))

    def curves(self, starts: Points, length: float, straight_for: float) -> Points:
        """Draw a random path of this `length` from each of the `starts`, as (curves, steps, 3).

        A path keeps its heading for a length of about `straight_for`.
        """
        step = 0.6 * self.spacing[1]
        steps = max(2, round(length / step))
        flatness = min(1.0, self.between(1, 4) * float(self.extent[0]) / length)
        turns = torch.from_numpy(self.rng.normal(size=(len(starts), 3, steps)).astype(np.float32))
        turns = gaussian_blur(turns, [0.3 * straight_for / step]).mT * (step / straight_for) ** 0.5
        headings = self.directions(len(starts), 1) + turns.cumsum(1).numpy()
        return np.asarray(starts[:, None] + step * _unit(headings * (flatness, 1, 1)).cumsum(1))

    def dots(self, points: Points, radius: float, *, variation: float = 0.0) -> Tensor:
        """Draw a Gaussian spot with a σ of `radius` at each point.

        Each group of points on the first axis is dimmed by a random share, up to `variation`.
        """
        light = 1 - variation * self.rng.random(len(points))
        weights = torch.from_numpy(np.repeat(light, points[0].size // 3)).float()
        at = torch.from_numpy(points.reshape(-1, 3) / self.spacing + 0.5).float()
        padded = torch.tensor(self.shape) + 2
        inside = ((at >= 0) & (at < padded - 1)).all(1)
        at, weights = at[inside], weights[inside]
        strides = torch.stack([padded[1] * padded[2], padded[2], torch.tensor(1)])
        volume = torch.zeros(padded.tolist())
        for corner in torch.cartesian_prod(*[torch.arange(2)] * 3):
            voxel = at.long() + corner
            share = (1 - (at - voxel).abs()).prod(1)
            volume.view(-1).index_add_(0, (voxel * strides).sum(1), weights * share)
        return self.blur(volume[1:-1, 1:-1, 1:-1], radius)

    def bodies(self, centres: Points, radius: float, *, wall: float | None = None) -> Tensor:
        """Draw ellipsoids of varied size and brightness, hollow if a `wall` thickness is given."""
        volume = torch.zeros(self.shape)
        for centre in centres:
            radii = radius * self.between(0.7, 1.4) * self.rng.uniform(0.8, 1.2, 3)
            reach = radii + 2 * np.array(self.spacing) + 3 * (wall or 0)
            low = np.clip((centre - reach) / self.spacing, 0, self.shape).astype(int)
            high = np.minimum((centre + reach) / self.spacing + 1, self.shape).astype(int)
            axes = [
                ((torch.arange(low[i], high[i]) + 0.5) * self.spacing[i] - centre[i]) / radii[i]
                for i in range(3)
            ]
            z, y, x = axes[0][:, None, None], axes[1][:, None], axes[2]
            distance = (z**2 + y**2 + x**2).sqrt().clamp(min=1e-3)
            # The surface is as soft as a voxel is deep along its normal.
            soft = 0.4 * ((z / distance * self.spacing[0]) ** 2 + self.spacing[1] ** 2).sqrt()
            outside = (distance - 1) * float(radii.mean())
            if wall is None:
                body = (0.5 - 0.3 * outside / soft).clamp(0, 1)
            else:
                width = (soft**2 + wall**2).sqrt()
                body = (-0.5 * (outside / width).square().clamp(max=50)).exp() / width
            box = tuple(map(slice, low, high))
            volume[box] = torch.maximum(volume[box], body * self.rng.uniform(0.3, 1))
        return volume

    def noise(self, size: float) -> Tensor:
        """Draw a smooth random field of mean 0 and variance 1, with features of about this size."""
        coarse = np.minimum(np.ceil(2 * self.extent / size).astype(int) + 1, self.shape)
        field = torch.from_numpy(self.rng.standard_normal(tuple(coarse), dtype=np.float32))
        field = gaussian_blur(field, (0.8 * size * coarse / self.extent).tolist())
        field = torch.nn.functional.interpolate(field[None, None], self.shape, mode="trilinear")
        return (field[0, 0] - field.mean()) / field.std(correction=0).clamp(min=1e-6)

    def blur(self, volume: Tensor, radius: float) -> Tensor:
        """Blur a volume with a Gaussian whose σ is `radius` along every axis."""
        return gaussian_blur(volume, [radius / step for step in self.spacing])


def _unit(vectors: Points) -> Points:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
