"""How a frame is cut into tiles for the projection operator."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag


@dataclass(frozen=True)
class AxisTiles:
    """`count` tiles of `size` along a periodic axis of `period` lenslets.

    The volume is cut into the tiles' middles, which light the frame as far as the tiles reach
    (overlap-add). A single tile is the whole period and needs no halo.
    """

    period: int
    count: int
    size: int

    @property
    def stride(self) -> int:
        return math.ceil(self.period / self.count)

    @property
    def halo(self) -> int:
        return (self.size - self.stride) // 2

    @property
    def frequencies(self) -> int:
        return self.size // 2 + 1

    def places(self, lenslets: int, *, overlap: bool) -> tuple[slice, Tensor]:
        """The places in a tile that can hold one of the first `lenslets`, with or without its halo,
        and (places, count): the lenslet at each of them in each tile."""
        whole = (
            torch.arange(self.size)[:, None] + torch.arange(self.count) * self.stride - self.halo
        )
        if self.count == 1:
            return slice(lenslets), whole[:lenslets]
        if overlap:
            return slice(None), whole % self.period
        middle = slice(self.halo, self.halo + self.stride)
        return middle, whole[middle]


@dataclass(frozen=True)
class Tiles:
    """`folded` tiles are square, and one matrix serves a frequency and its transpose."""

    y: AxisTiles
    x: AxisTiles
    folded: bool = False

    @classmethod
    def whole(cls, periods: tuple[int, int]) -> Self:
        return cls(AxisTiles(periods[0], 1, periods[0]), AxisTiles(periods[1], 1, periods[1]))

    @property
    def count(self) -> int:
        return self.y.count * self.x.count

    @property
    def columns(self) -> int:
        """The spectra of one frame."""
        return self.count * (8 if self.folded else 4)

    @property
    def matrices(self) -> int:
        across = self.x.frequencies
        return across * (across + 1) // 2 if self.folded else across * self.y.frequencies

    def nbytes(self, pixels: int, voxels: int) -> int:
        """Of the operator's matrices, both ways, and of TCD's two regularised inverses."""
        return 8 * self.matrices * pixels * (voxels + pixels)


class ScatterSum:
    """Adds each of the rows `sources` to its row of `targets`. `counts` are the rows of both."""

    def __init__(
        self, sources: Tensor, targets: Tensor, counts: tuple[int, int], device: torch.device
    ) -> None:
        targets, order = targets.sort(stable=True)
        self._rows, self._sources = counts[0], sources[order].to(device)
        self._starts = torch.searchsorted(targets, torch.arange(counts[1])).to(device)

    def __call__(self, data: Tensor) -> Tensor:
        return embedding_bag(self._sources, data.view(self._rows, -1), self._starts, mode="sum")


def choose_tiles(
    periods: tuple[int, int],
    halo: int,
    pixels: int,
    voxels: int,
    memory_bytes: int,
    *,
    may_fold: bool = False,
) -> Tiles:
    """The fastest tiles whose matrices fit in memory, or else the smallest that make sense.

    `pixels` and `voxels` count those of one lenslet's cell, over all planes.
    """

    def along(period: int) -> Iterator[AxisTiles]:
        yield AxisTiles(period, 1, period)
        # Below a stride of one halo, nearly all the work goes to the overlap.
        for count in range(2, min(64, period // max(halo, 4)) + 1):
            yield AxisTiles(period, count, math.ceil(period / count) + 2 * halo)

    def options() -> Iterator[Tiles]:
        for y, x in itertools.product(along(periods[0]), along(periods[1])):
            yield Tiles(y, x)
            size = max(y.size, x.size)
            if may_fold and all(axis.count > 1 or axis.size == size for axis in (y, x)):
                yield Tiles(replace(y, size=size), replace(x, size=size), folded=True)

    def rank(tiles: Tiles) -> tuple[int, float]:
        y, x = tiles.y, tiles.x
        # In multiply-adds. Reading a matrix from memory costs as much as 12 more columns, and the
        # copies around a transform as much as 120 more lenslets, or 180 with folding.
        product = tiles.matrices * pixels * voxels * (tiles.columns + 12)
        each = y.size + x.size + (180 if tiles.folded else 120)
        transforms = tiles.count * y.size * x.size * (pixels + voxels) * each
        return max(0, tiles.nbytes(pixels, voxels) - memory_bytes), product + transforms

    return min(options(), key=rank)
