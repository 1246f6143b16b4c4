"""How a frame is cut into tiles for the projection operator."""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class AxisTiles:
    """`count` tiles along a periodic axis of `period` lenslets.

    Tiles overlap by `halo` on each side, and only their middles are kept (overlap-save). A
    single tile is the whole period and needs no halo.
    """

    period: int
    count: int
    halo: int

    @property
    def stride(self) -> int:
        return math.ceil(self.period / self.count)

    @property
    def size(self) -> int:
        return self.stride + 2 * self.halo

    @property
    def frequencies(self) -> int:
        return self.size // 2 + 1

    def sources(self) -> Tensor:
        """(size, count): the lenslet at each place in each tile."""
        starts = torch.arange(self.count) * self.stride - self.halo
        return (torch.arange(self.size)[:, None] + starts) % self.period


Tiles = tuple[AxisTiles, AxisTiles]


def choose_tiles(
    periods: tuple[int, int], halo: int, pixels: int, voxels: int, memory_bytes: int
) -> Tiles:
    """The fastest tiles whose matrices fit in memory, or else the smallest that make sense.

    `pixels` and `voxels` count those of one lenslet's cell, over all planes.
    """

    def options(period: int) -> list[AxisTiles]:
        # Below a stride of one halo, nearly all the work goes to the overlap.
        most = min(64, period // max(halo, 4))
        return [AxisTiles(period, 1, 0), *(AxisTiles(period, n, halo) for n in range(2, most + 1))]

    def rank(tiles: Tiles) -> tuple[int, float]:
        y, x = tiles
        frequencies, count = y.frequencies * x.frequencies, y.count * x.count
        excess = max(0, matrix_bytes(tiles, pixels, voxels) - memory_bytes)
        # In multiply-adds. Reading a matrix from memory costs as much as 8 more columns, and the
        # copies around a transform as much as 150 more lenslets.
        product = frequencies * pixels * voxels * (4 * count + 8)
        transforms = count * y.size * x.size * (pixels + voxels) * (y.size + x.size + 150)
        return excess, product + transforms

    return min(itertools.product(options(periods[0]), options(periods[1])), key=rank)


def matrix_bytes(tiles: Tiles, pixels: int, voxels: int) -> int:
    """The memory of the operator's matrices and of TCD's two regularised inverses."""
    return 4 * tiles[0].frequencies * tiles[1].frequencies * pixels * (voxels + 2 * pixels)
