"""The real Fourier basis in which projection is one small real matrix per frequency.

Along one axis, let C and S be the cosine and sine transforms over the lenslet index, and let J
mirror the positions within a cell. Mirroring the lenslet offset, the pixel and the voxel together
leaves the PSF h unchanged. So both u = Cx + JSx and u' = Sx − JCx are carried to the frame's
u and u' by the same real matrix, M = Ch − (Sh)J. In two dimensions one real matrix serves four
columns, which takes a quarter of the memory and half the arithmetic of a complex FFT.
"""

import math

import torch
from torch import Tensor

from .kernel import Kernel
from .tiling import AxisTiles, Tiles

Mirrors = tuple[Tensor, Tensor]


def mirrors(kept: Tensor) -> Mirrors:
    """The permutations that mirror the True entries of a (..., y, x) mask in y and in x."""
    rank = kept.flatten().cumsum(0).view(kept.shape) - 1
    return rank.flip(-2)[kept], rank.flip(-1)[kept]


class Spectrum:
    """The orthogonal transform between a periodic grid of cells and its tiles' spectra."""

    def __init__(self, tiles: Tiles, device: torch.device) -> None:
        self.tiles = y, x = tiles
        self._waves = _waves(y).to(device), _waves(x).to(device)
        self._tiled = y.count * x.count > 1
        sources = y.sources()[:, None, :, None] * x.period + x.sources()[None, :, None, :]
        self._sources = sources.flatten().to(device)
        middles = torch.arange(y.stride * x.stride * y.count * x.count)
        middles = middles.view(y.stride, x.stride, y.count, x.count).permute(2, 0, 3, 1)
        self._middles = middles.reshape(y.count * y.stride, x.count * x.stride).to(device)

    def analyse(self, cells: Tensor, mirror: Mirrors) -> Tensor:
        """(rows, columns, batch, C) to (frequencies, 4·tiles·batch, C). Missing cells are 0."""
        y, x = self.tiles
        rows, columns, _, channels = cells.shape
        if self._tiled:
            if (rows, columns) != (y.period, x.period):
                padding = (0, 0, 0, 0, 0, x.period - columns, 0, y.period - rows)
                cells = torch.nn.functional.pad(cells, padding)
            cells = cells.flatten(0, 1).index_select(0, self._sources)
            rows, columns = y.size, x.size
        data = self._waves[0][:, :rows] @ cells.reshape(rows, -1)
        _pair(data.view(y.frequencies, 2, -1, channels), mirror[0], 1)
        data = _each(self._waves[1][:, :columns], data.view(2 * y.frequencies, columns, -1))
        _pair(data.view(2 * y.frequencies * x.frequencies, 2, -1, channels), mirror[1], 1)
        data = data.view(y.frequencies, 2, x.frequencies, -1).transpose(1, 2)
        return data.reshape(y.frequencies * x.frequencies, -1, channels)

    def synthesise(self, spectra: Tensor, mirror: Mirrors, shape: tuple[int, int]) -> Tensor:
        """The first `shape` cells of what `analyse` was given. Overwrites `spectra`."""
        y, x = self.tiles
        channels = spectra.shape[-1]
        rows, columns = (y.stride, x.stride) if self._tiled else shape
        data = spectra.view(y.frequencies, x.frequencies, 2, -1).transpose(1, 2).contiguous()
        _pair(data.view(2 * y.frequencies * x.frequencies, 2, -1, channels), mirror[1], -1)
        waves = self._waves[1][:, x.halo : x.halo + columns].T
        data = _each(waves, data.view(2 * y.frequencies, 2 * x.frequencies, -1))
        _pair(data.view(y.frequencies, 2, -1, channels), mirror[0], -1)
        data = self._waves[0][:, y.halo : y.halo + rows].T @ data.view(2 * y.frequencies, -1)
        if self._tiled:
            wanted = self._middles[: shape[0], : shape[1]].flatten()
            data = data.view(self._middles.numel(), -1).index_select(0, wanted)
        return data.view(*shape, -1, channels)

    def matrices(self, kernel: Kernel, kept: Tensor) -> Tensor:
        """(frequencies, planes·S², kept pixels): the transposes of the matrices M."""
        y, x = self.tiles
        device = self._sources.device
        n, s = kernel.pixels, kernel.voxels
        half = (s + 1) // 2
        pixels = kept.flatten().nonzero()[:, 0].to(device)
        mirror = [m.to(device) for m in mirrors(kept)]
        shape = y.frequencies, x.frequencies, len(kernel.quarters), s, s, len(pixels)
        result = torch.empty(shape, device=device)
        for depth, quarter in enumerate(kernel.quarters):
            side = quarter.shape[-1] // n
            h = quarter.to(device).view(half, half, side, n, side, n).permute(2, 4, 0, 1, 3, 5)
            h = _permute(h.reshape(side, side, half, half, n * n), pixels)
            offsets = torch.arange(side, device=device) - side // 2
            # Axis by axis, M = Ch − (Sh)J. The kernel holds the first half of the voxels, and a
            # mirrored voxel has the same Ch, and the opposite Sh, on the mirrored pixels.
            for axis in (1, 0):
                tiles = self.tiles[axis]
                phase = _phases(tiles, offsets)
                waves = torch.cat([phase.cos(), phase.sin()])
                both = _each(waves, h.view(side**axis, side, -1))
                cosine, sine = both.view(*h.shape[:axis], -1, *h.shape[axis + 1 :]).chunk(2, axis)
                first = _permute(sine, mirror[axis]).add_(cosine)
                second = _permute(cosine, mirror[axis]).sub_(sine)
                second = second.narrow(axis + 2, 0, s // 2).flip(axis + 2)
                h = torch.cat([first, second], axis + 2)
            result[:, :, depth] = h
        return result.flatten(2, 4).flatten(0, 1)


def _phases(tiles: AxisTiles, positions: Tensor) -> Tensor:
    frequencies = torch.arange(tiles.frequencies, device=positions.device)
    return (frequencies[:, None] * positions % tiles.size) * (2 * math.pi / tiles.size)


def _waves(tiles: AxisTiles) -> Tensor:
    """(2·frequencies, size): cosine and sine rows, scaled so that the transform keeps energy."""
    phase = _phases(tiles, torch.arange(tiles.size))
    unpaired = 2 * torch.arange(tiles.frequencies) % tiles.size == 0
    scale = (torch.where(unpaired, 0.5, 1.0) / tiles.size).sqrt()
    return (torch.stack([phase.cos(), phase.sin()], 1) * scale[:, None, None]).flatten(0, 1)


def _each(matrix: Tensor, stack: Tensor) -> Tensor:
    # `@` would fold the stack into one matrix, by way of a transposed copy.
    return torch.bmm(matrix.contiguous().expand(len(stack), -1, -1), stack)


def _permute(data: Tensor, index: Tensor) -> Tensor:
    return data.gather(-1, index.expand(*data.shape[:-1], -1))


def _pair(data: Tensor, mirror: Tensor, sign: int) -> None:
    """Turn (Cx, Sx) on axis 1 into (u, u') in place, or back with sign −1."""
    mirrored = _permute(data, mirror)
    data[:, 0].add_(mirrored[:, 1], alpha=sign)
    data[:, 1].sub_(mirrored[:, 0], alpha=sign)
