"""The real Fourier basis in which projection is one small real matrix per frequency.

Along one axis, let C and S be the cosine and sine transforms over the lenslet index, and let J
mirror the positions within a cell. Mirroring the lenslet offset, the pixel and the voxel together
leaves the PSF h unchanged. So both u = Cx + JSx and u' = Sx − JCx are carried to the frame's
u and u' by the same real matrix, M = Ch − (Sh)J. In two dimensions one real matrix serves four
columns, which takes a quarter of the memory and half the arithmetic of a complex FFT. In a
`ParityBasis`, J is a change of signs. If the PSF is also its own transpose, the matrix of a
frequency serves the transposed frequency too, as four more columns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfcore.common.filters import batched_matmul
from lfcore.common.progress import check_cancelled

from ..products import matmul
from .kernel import Kernel
from .tiling import AxisTiles, Overlap, Tiles

# oneDNN works on this many channels at a time.
_CHANNEL_BLOCK = 16
# Up to this many channels, a product reorders them faster than indexing does.
_FEW_CHANNELS = 96


def mirror_permutations(kept: Tensor) -> tuple[Tensor, Tensor]:
    """Return the permutations that mirror the True entries of a (..., y, x) mask in y and in x."""
    ranks = _ranks(kept)
    return ranks.flip(-2)[kept], ranks.flip(-1)[kept]


def _ranks(kept: Tensor) -> Tensor:
    """Number the True entries of a mask in order, from 0."""
    return kept.flatten().cumsum(0).view(kept.shape) - 1


@dataclass(frozen=True)
class ParityBasis:
    """A basis of a cell's pixels or voxels, in which each vector is even or odd in y, and in x.

    The orthonormal basis `vectors` are the columns of a matrix. A cell with several planes uses the
    same ones in each. `signs` is (2, planes·vectors): the ±1 by which mirroring in y, and in x,
    multiplies each vector. `transposition` is the permutation of the vectors that swapping y and x
    makes, which is valid only for a mask that is its own transpose.
    """

    vectors: Tensor
    signs: Tensor
    transposition: Tensor

    @classmethod
    def of(cls, kept: Tensor, planes: int = 1) -> Self:
        """Return the basis for the True entries of a mirror-symmetric (y, x) mask."""
        side = len(kept)
        identity, signs = torch.eye(side), torch.ones(side)
        signs[(side + 1) // 2 :] = -1
        line = identity + identity.flip(0) * signs
        line /= line.norm(dim=0)
        inside = kept.flatten()
        signs = torch.cartesian_prod(signs, signs).view(-1, 2)[inside].T
        vectors = torch.kron(line, line)[inside][:, inside]
        return cls(vectors, signs.repeat(1, planes), _ranks(kept).T[kept])

    def padded(self) -> Self:
        """Return the basis with vectors of zeros added, up to a number that is fast to work on."""
        count = self.vectors.shape[1]
        more = 0, -count % _CHANNEL_BLOCK
        order = torch.cat([self.transposition, torch.arange(count, count + more[1])])
        return type(self)(pad(self.vectors, more), pad(self.signs, more, value=1), order)

    def to(self, device: torch.device) -> Self:
        """Return the basis on another device."""
        parts = self.vectors, self.signs, self.transposition
        return type(self)(*(part.to(device) for part in parts))

    def enter(self, cells: Tensor) -> Tensor:
        """Return the coefficients in this basis of the values on the last axis."""
        return _in_each_plane(cells, self.vectors)

    def leave(self, cells: Tensor) -> Tensor:
        """Return the values that the coefficients on the last axis stand for."""
        return _in_each_plane(cells, self.vectors.T)

    def transposed(self, cells: Tensor) -> Tensor:
        """Return the coefficients that the cells have once y and x are swapped."""
        order = self.transposition
        if len(order) <= _FEW_CHANNELS:
            return _in_each_plane(cells, self._transposition_matrix)
        rows = cells.reshape(-1, len(order))
        return rows.gather(1, order.expand_as(rows)).view(cells.shape)

    @cached_property
    def _transposition_matrix(self) -> Tensor:
        order = self.transposition
        return torch.eye(len(order), device=order.device)[order]


def _in_each_plane(cells: Tensor, matrix: Tensor) -> Tensor:
    return matmul(cells.reshape(-1, len(matrix)), matrix).view(*cells.shape[:-1], -1)


class RealFourierTransform:
    """The transform from a periodic grid of cells to the spectra of its `tiles`, and its adjoint.

    It takes and returns only the grid's first `shape` (rows, columns) of cells, and the others
    count as 0. With `overlap`, a tile's halo holds the neighbouring cells. Without, the halo is 0.
    """

    def __init__(
        self, tiles: Tiles, basis: ParityBasis, shape: tuple[int, int], *, overlap: bool
    ) -> None:
        self.tiles, self._basis, self._shape = tiles, basis, shape
        device = basis.vectors.device
        self._waves, sources = [], []
        for axis, count in zip((tiles.y, tiles.x), shape, strict=True):
            inside, lenslets = axis.places(count, overlap=overlap)
            self._waves.append(_waves(axis)[:, inside].contiguous().to(device))
            sources.append(lenslets)
        if tiles.count > 1:
            self._overlap = Overlap(sources[0], sources[1], shape, device)
        if tiles.folded:
            self._halves = _halves(tiles.x.frequencies).to(device)

    def analyse(self, cells: Tensor) -> Tensor:
        """Transform (rows, columns, batch, C) cells to (tiles.columns·batch, matrices, vectors).

        C counts the pixels or voxels of a cell, and `vectors` their coefficients in the basis.
        """
        (down, across), signs = self._waves, self._basis.signs
        data, channels = self._basis.enter(cells), signs.shape[1]
        if self.tiles.count > 1:
            data = self._overlap.spread(data)
        data = _along(down, data.view(down.shape[1], across.shape[1], -1, channels))
        # Pairing also moves the next axis to the front, so that each transform is one product.
        data = _paired(torch.unflatten(data, 0, (2, -1)), signs[0], 1, (2, 0, 1, 3, 4))
        data = _along(across, data)
        data = _paired(torch.unflatten(data, 0, (2, -1)), signs[1], 1, (4, 2, 0, 3, 1, 5))
        data = data.view(-1, self.tiles.y.frequencies * self.tiles.x.frequencies, channels)
        return self._folded(data) if self.tiles.folded else data

    def synthesise(self, spectra: Tensor) -> Tensor:
        """Transform spectra back to (rows, columns, batch, C) cells: the adjoint of `analyse`."""
        y, x, (down, across), signs = self.tiles.y, self.tiles.x, self._waves, self._basis.signs
        data, channels = self._unfolded(spectra) if self.tiles.folded else spectra, signs.shape[1]
        data = data.view(-1, 2, 2, y.frequencies, x.frequencies, channels)
        data = _paired(data.permute(2, 4, 1, 3, 0, 5), signs[1], -1, range(6))
        data = _along(across.T, data.flatten(0, 1))
        data = _paired(data.movedim(0, 2), signs[0], -1, range(5))
        data = _along(down.T, data.flatten(0, 1))
        if self.tiles.count > 1:
            data = self._overlap.collect(data)
        return self._basis.leave(data.view(*self._shape, -1, channels))

    def _folded(self, spectra: Tensor) -> Tensor:
        folded = spectra.new_empty(2, len(spectra), self.tiles.matrices, spectra.shape[2])
        for half, out in zip(self._halves, folded, strict=True):
            torch.index_select(spectra, 1, half, out=out)
        folded[1] = self._basis.transposed(folded[1])
        return folded.flatten(0, 1)

    def _unfolded(self, folded: Tensor) -> Tensor:
        own, transposed = folded.chunk(2)
        spectra = folded.new_empty(len(own), self.tiles.x.frequencies**2, folded.shape[2])
        spectra.index_copy_(1, self._halves[1], self._basis.transposed(transposed))
        return spectra.index_copy_(1, self._halves[0], own)


def transfer_matrices(
    kernel: Kernel, kept: Tensor, pixels: ParityBasis, tiles: Tiles, device: torch.device
) -> Tensor:
    """Return the kernel's matrix M at each frequency, as (matrices, planes·S², vectors).

    These are transposes: rows are a cell's S×S voxels in each plane, and columns are the vectors of
    `pixels`, which is the basis of the `kept` pixels.
    """
    y, x, n, s = tiles.y, tiles.x, kernel.pixels, kernel.voxels
    pixels, size = pixels.to(device), pixels.vectors.shape[1]
    voxels = ParityBasis.of(torch.ones(s, s, dtype=torch.bool)).to(device)
    from_all = pixels.vectors.new_zeros(n * n, size)
    from_all[kept.flatten().to(device)] = pixels.vectors
    result = from_all.new_empty(tiles.matrices, len(kernel.planes), s * s * size)
    # A mirrored voxel has the mirrored image, so a quarter of the voxels gives them all. Each of
    # them stands for its images too, and the rest is in the signs.
    own = torch.arange(s).minimum(torch.arange(s).flip(0))
    copies = torch.where(2 * own + 1 == s, 1, 2).to(device)
    weights = voxels.vectors.view(s, s, s, s)[own[:, None], own, torch.arange(s)[:, None], range(s)]
    weights = weights * copies[:, None] * copies
    for depth, quarter in enumerate(kernel.planes):
        check_cancelled()
        side = quarter.shape[-1] // n
        h = quarter.to(device).view(-1, side, n, side, n).permute(1, 3, 0, 2, 4)
        h = matmul(h.reshape(-1, n * n), from_all).view(side, side, *quarter.shape[:2], -1)
        h = (h[:, :, own[:, None], own] * weights[..., None]).flatten(2)
        offsets = torch.arange(side, device=device) - side // 2
        for axis in (1, 0):
            check_cancelled()
            even = voxels.signs[axis, :, None] * pixels.signs[axis] > 0
            phase = _phases((y, x)[axis], offsets)
            stack = h.view(side**axis, side, -1)
            cosine, sine = (
                batched_matmul(wave, stack).view(-1, *even.shape)
                for wave in (phase.cos(), phase.sin())
            )
            h = torch.where(even, cosine, sine.mul_(pixels.signs[axis]))
        h = h.view(y.frequencies * x.frequencies, -1)
        result[:, depth] = (
            h.index_select(0, _halves(x.frequencies)[0].to(device)) if tiles.folded else h
        )
    return result.view(tiles.matrices, -1, size)


def _halves(frequencies: int) -> Tensor:
    """Return the (2, matrices) flat indices of the pairs of frequencies that share a matrix.

    On a square of `frequencies` along each axis, the first row has each (ky, kx) with ky ≤ kx, and
    the second its transpose (kx, ky).
    """
    pairs = torch.triu_indices(frequencies, frequencies)
    return pairs * frequencies + pairs.flip(0)


def _phases(tiles: AxisTiles, positions: Tensor) -> Tensor:
    frequencies = torch.arange(tiles.frequencies, device=positions.device)
    return (frequencies[:, None] * positions % tiles.size) * (2 * math.pi / tiles.size)


def _waves(tiles: AxisTiles) -> Tensor:
    """Return (2·frequencies, size) cosine rows and then sine rows, scaled to keep energy."""
    phase = _phases(tiles, torch.arange(tiles.size))
    unpaired = 2 * torch.arange(tiles.frequencies) % tiles.size == 0
    scale = (torch.where(unpaired, 0.5, 1.0) / tiles.size).sqrt()[:, None]
    return torch.cat([phase.cos() * scale, phase.sin() * scale])


def _along(waves: Tensor, data: Tensor) -> Tensor:
    """Multiply the first axis of `data` by the matrix of `waves`."""
    return matmul(waves, data.flatten(1)).view(-1, *data.shape[1:])


def _paired(data: Tensor, signs: Tensor, direction: int, order: Sequence[int]) -> Tensor:
    """Turn (Cx, Sx) on the first axis into (u, u'), or back if the `direction` is −1.

    The module's docstring defines these terms, and `signs` is the diagonal of J. The result has its
    axes in a new `order`.
    """
    result = data.new_empty([data.shape[axis] for axis in order])
    out = result.movedim([*range(data.ndim)], [*order])
    torch.addcmul(data[0], data[1], signs, value=direction, out=out[0])
    torch.addcmul(data[1], data[0], signs, value=-direction, out=out[1])
    return result
