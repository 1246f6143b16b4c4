"""Cutting a frame into tiles, so that an operator's matrices fit in memory."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

# The cost of a projection is counted in multiply-adds. Reading a matrix from memory costs as much
# as this many more columns, and the copies around a transform as much as this many more lenslets.
_READING_COLUMNS, _COPYING_LENSLETS, _FOLDED_COPYING_LENSLETS = 12, 120, 180
_MOST_TILES_ALONG, _LEAST_STRIDE = 64, 4
# W reaches a little further than A. With this many more lenslets of overlap, its seams vanish.
GUARD_LENSLETS = 2


@dataclass(frozen=True)
class AxisTiles:
    """A periodic axis of `period` lenslets, cut into `count` tiles of `size` lenslets.

    A tile is a middle with a halo on each side. The middles divide the volume between them, and the
    halos catch the light that spreads from a middle (overlap-add). A single tile is the whole
    period and needs no halo.
    """

    period: int
    count: int
    size: int

    @property
    def stride(self) -> int:
        """The lenslets in the middle of a tile, which no other tile's middle holds."""
        return math.ceil(self.period / self.count)

    @property
    def halo(self) -> int:
        """The lenslets on each side of a tile's middle."""
        return (self.size - self.stride) // 2

    @property
    def frequencies(self) -> int:
        """The number of frequencies in a real transform of one tile."""
        return self.size // 2 + 1

    def places(self, lenslets: int, *, overlap: bool) -> tuple[slice, Tensor]:
        """Return the slice of a tile's positions that is used, and the lenslet at each of them.

        The lenslets' indices are (positions, count), with a column for each tile. Only the first
        `lenslets` of the period have values. With `overlap`, the halos are used as well as the
        middles.
        """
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
    """The symmetric operator's tiles of a frame, along y and x.

    `folded` tiles are square, and the frequencies (ky, kx) and (kx, ky) share one matrix.
    """

    y: AxisTiles
    x: AxisTiles
    folded: bool = False

    @classmethod
    def whole(cls, periods: tuple[int, int]) -> Self:
        """Return a single tile that spans both periods."""
        return cls(AxisTiles(periods[0], 1, periods[0]), AxisTiles(periods[1], 1, periods[1]))

    @property
    def count(self) -> int:
        """The number of tiles."""
        return self.y.count * self.x.count

    @property
    def columns(self) -> int:
        """The number of columns that each matrix multiplies for one frame."""
        return self.count * (8 if self.folded else 4)

    @property
    def matrices(self) -> int:
        """The number of matrices that the operator holds."""
        across = self.x.frequencies
        return across * (across + 1) // 2 if self.folded else across * self.y.frequencies

    def nbytes(self, pixels: int, voxels: int) -> int:
        """Return the bytes of the matrices of A, Aᵀ and TCD's two regularised inverses.

        `pixels` and `voxels` count those of one lenslet's cell, over all planes.
        """
        return 8 * self.matrices * pixels * (voxels + pixels)


class Overlap:
    """The copying of a grid of (rows, columns) cells into tiles, and its adjoint.

    `rows` and `columns` are the lenslets at each tile's positions, as `AxisTiles.places` gives
    them. `spread` takes (rows, columns, ...) cells to (positions in y, positions in x, tiles in y,
    tiles in x, ...), with 0 beyond the grid's `shape`, and `collect` adds those up again. Both
    return their result with the trailing axes flattened, and the leading ones too.
    """

    def __init__(
        self, rows: Tensor, columns: Tensor, shape: tuple[int, int], device: torch.device
    ) -> None:
        rows, columns = rows[:, None, :, None], columns[None, :, None, :]
        present = ((rows < shape[0]) & (columns < shape[1])).flatten()
        cells, places = (rows * shape[1] + columns).flatten()[present], present.nonzero()[:, 0]
        counts = shape[0] * shape[1], len(present)
        self.spread = _ScatterSum(cells, places, counts, device)
        self.collect = _ScatterSum(places, cells, counts[::-1], device)


class _ScatterSum:
    """A call adds row `sources[i]` of its input to row `targets[i]` of its output, for every i.

    `counts` are the numbers of rows of the input and of the output.
    """

    def __init__(
        self, sources: Tensor, targets: Tensor, counts: tuple[int, int], device: torch.device
    ) -> None:
        targets, order = targets.sort(stable=True)
        self._rows, self._sources = counts[0], sources[order].to(device)
        self._starts = torch.searchsorted(targets, torch.arange(counts[1])).to(device)

    def __call__(self, data: Tensor) -> Tensor:
        return embedding_bag(self._sources, data.reshape(self._rows, -1), self._starts, mode="sum")


def axis_options(period: int, halo: int) -> Iterator[AxisTiles]:
    """Yield the sensible ways to cut an axis of `period` lenslets into tiles with this `halo`."""
    yield AxisTiles(period, 1, period)
    # Below a stride of one halo, nearly all the work goes to the overlap.
    for count in range(2, min(_MOST_TILES_ALONG, period // max(halo, _LEAST_STRIDE)) + 1):
        yield AxisTiles(period, count, math.ceil(period / count) + 2 * halo)


def choose_tiles(
    periods: tuple[int, int],
    halo: int,
    pixels: int,
    voxels: int,
    memory_bytes: int,
    *,
    may_fold: bool = False,
) -> Tiles:
    """Return the fastest tiles whose matrices fit in `memory_bytes`, or else the smallest ones.

    `periods` are the grid's (rows, columns), and `halo` is the overlap that tiles need on each
    side, all in lenslets. `pixels` and `voxels` count those of one lenslet's cell, over all planes.
    """

    def options() -> Iterator[Tiles]:
        for y, x in itertools.product(*(axis_options(period, halo) for period in periods)):
            yield Tiles(y, x)
            size = max(y.size, x.size)
            if may_fold and all(axis.count > 1 or axis.size == size for axis in (y, x)):
                yield Tiles(replace(y, size=size), replace(x, size=size), folded=True)

    def rank(tiles: Tiles) -> tuple[int, float]:
        y, x = tiles.y, tiles.x
        product = tiles.matrices * pixels * voxels * (tiles.columns + _READING_COLUMNS)
        each = y.size + x.size + (_FOLDED_COPYING_LENSLETS if tiles.folded else _COPYING_LENSLETS)
        transforms = tiles.count * y.size * x.size * (pixels + voxels) * each
        return max(0, tiles.nbytes(pixels, voxels) - memory_bytes), product + transforms

    return min(options(), key=rank)
