"""The forward model for a PSF with no symmetry, by complex FFTs.

A view is each plane convolved with that view's PSF, and sampled once in each lenslet. So the views'
spectra at a frequency k draw on the planes' spectra at the S×S frequencies k + m that alias to it,
for whole m. With x̂ as the row of those values in all planes, and ŷ as the row of the views' values,
ŷ = x̂M for one complex matrix M at each k.

A plane far from the focus passes none of its high frequencies, and no plane passes the highest
diagonal ones. So most rows of M are nearly 0, and the operator leaves them out.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfcore.common.filters import batched_matmul
from lfcore.common.progress import check_cancelled

from ..base import MEMORY_BYTES, LinearMap, check_operator_size
from .cells import LensletOperator, cached_on_cpu, inverse_grams, on_batches
from .kernel import Kernel
from .tiling import GUARD_LENSLETS, AxisTiles, Overlap, axis_options

# The rows that are left out hold this share of the PSF's amplitude.
DROPPED_AMPLITUDE = 0.004
# The rows' strengths are judged from about this many of the views.
_SAMPLED_VIEWS = 20
# The cost of a projection is counted in complex multiply-adds. Reading a matrix from memory costs
# as much as this many more columns, and transforming one value as much as this many multiply-adds.
_READING_COLUMNS, _TRANSFORM_COST = 10, 60

_AxisPair = tuple[AxisTiles, AxisTiles]


class FftOperator(LensletOperator):
    """A forward model that multiplies by one complex matrix at each spatial frequency.

    The frame is cut into tiles, so that the matrices fit in `memory_bytes`. `kept` is the (N, N)
    mask of the measured pixels under a lenslet, by default those that the pupil lights. The weakest
    rows of the matrices, which hold the share `dropped` of their amplitude, are left out.
    """

    def __init__(
        self,
        kernel: Kernel,
        lenslets: tuple[int, int],
        *,
        kept: Tensor | None = None,
        device: torch.device | str = "cpu",
        memory_bytes: int = MEMORY_BYTES,
        dropped: float = DROPPED_AMPLITUDE,
    ) -> None:
        kept, radius = kernel.lit if kept is None else kept, kernel.radius
        period = _fast_length(lenslets[0] + radius), _fast_length(lenslets[1] + radius)
        super().__init__(kernel, lenslets, period, kept, device)
        views, key = self.sampling.views, kernel.cache_key and (kernel.cache_key, kept.tolist())
        cache = partial(cached_on_cpu, self.device)

        (count,) = cache(key and (key, dropped), lambda: [_rows_needed(kernel, kept, dropped)])
        rows = int(count)
        matrix_bytes = 8 * (rows * views + 2 * min(rows, views) ** 2)
        self.tiles = tiles = _choose_tiles(
            period, radius + GUARD_LENSLETS, self.cell, rows, views, memory_bytes // matrix_bytes
        )
        size = tiles[0].size, tiles[1].size
        # These are M, and the Gram matrices of TCD's two regularised inverses.
        self.nbytes = size[0] * (size[1] // 2 + 1) * matrix_bytes
        check_operator_size(self.nbytes)

        self._cache_key = key and (key, rows, size)
        chosen, matrices = cache(
            self._cache_key, lambda: _transfer_matrices(kernel, kept, size, rows, self.device)
        )
        self._matrices = matrices = torch.view_as_complex(matrices)
        self._volume = volume = _VolumeTransform(tiles, self.cell, chosen.long())
        self._frame = frame = _FrameTransform(tiles, lenslets, self.device)
        self.forward = on_batches(
            lambda cells: frame.synthesise(volume.analyse(cells) @ matrices),
            lambda cells: volume.synthesise(_times_adjoint(frame.analyse(cells), matrices)),
        )
        self.adjoint = self.forward.T
        self._inverses: dict[tuple[float, ...], LinearMap] = {}

    def regularised_inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        """Return W = Aᵀ(AAᵀ + λI)⁻¹ for these λ. It is cached on disk if A's matrices are."""
        if lambdas not in self._inverses:
            self._inverses[lambdas] = self._inverse(lambdas)
        return self._inverses[lambdas]

    def _inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        matrices, volume, frame, count = self._matrices, self._volume, self._frame, len(lambdas)
        # W is also (AᵀA + λI)⁻¹Aᵀ, so the smaller of the two Gram matrices is inverted.
        by_rows = matrices.shape[1] < matrices.shape[2]
        (stored,) = cached_on_cpu(
            self.device,
            self._cache_key and (self._cache_key, lambdas),
            lambda: [
                torch.view_as_real(inverse_grams(matrices.mH if by_rows else matrices, lambdas))
            ],
        )
        grams = torch.view_as_complex(stored)

        def for_each_lambda(spectra: Tensor) -> Tensor:
            return _times_adjoint(spectra, grams).view(len(grams), -1, grams.shape[2])

        def over_lambdas(spectra: Tensor) -> Tensor:
            return spectra.reshape(len(grams), -1, count * grams.shape[2]) @ grams

        steps: list[tuple[Callable[[Tensor], Tensor], Callable[[Tensor], Tensor]]] = [
            (for_each_lambda, over_lambdas),
            (lambda y: _times_adjoint(y, matrices), lambda x: x @ matrices),
        ]
        (first, first_adjoint), (second, second_adjoint) = steps[::-1] if by_rows else steps
        return on_batches(
            lambda cells: volume.synthesise(second(first(frame.analyse(cells)))),
            lambda cells: frame.synthesise(first_adjoint(second_adjoint(volume.analyse(cells)))),
        )


class _FrameTransform:
    """The transform from a frame's cells to the spectra of its tiles, and its adjoint.

    Cells are (rows, columns, batch, P), and spectra are (frequencies, tiles·batch, P). It is an
    orthonormal `rfft2` over the lenslets. With the channels innermost, products with the waves take
    a fraction of the FFT's time.
    """

    def __init__(self, tiles: _AxisPair, lenslets: tuple[int, int], device: torch.device) -> None:
        self._lenslets, self._overlap, (y, x) = lenslets, None, tiles
        self._used = lenslets
        if y.count * x.count > 1:
            # A tile begins with its middle, and the halo before that wraps around to its end.
            rows, columns = (
                axis.places(axis.period, overlap=True)[1].roll(-axis.halo, 0) for axis in tiles
            )
            self._overlap, self._used = Overlap(rows, columns, lenslets, device), (y.size, x.size)
        down, across = (
            torch.fft.fft(torch.eye(axis.size, device=device), norm="ortho")[:, :used]
            for axis, used in zip(tiles, self._used, strict=True)
        )
        across = across[: x.frequencies]
        # On the way back, each frequency along x stands for its negative too, unless it is its own.
        copies = torch.where(2 * torch.arange(x.frequencies, device=device) % x.size == 0, 1, 2)
        self._down, self._up = down.contiguous(), down.mH.resolve_conj().contiguous()
        self._across = torch.cat([across.real, across.imag])
        self._back = (self._across.T * copies.repeat(2)).contiguous()

    def analyse(self, cells: Tensor) -> Tensor:
        views = cells.shape[3]
        cells = self._overlap.spread(cells) if self._overlap else cells
        rows = torch.complex(
            *batched_matmul(self._across, cells.reshape(*self._used, -1)).chunk(2, 1)
        )
        spectra: Tensor = self._down @ rows.flatten(1)
        return spectra.view(len(self._down) * rows.shape[1], -1, views)

    def synthesise(self, spectra: Tensor) -> Tensor:
        views = spectra.shape[2]
        rows = (self._up @ spectra.reshape(len(self._down), -1)).view(
            self._used[0], -1, spectra[0].numel()
        )
        cells = batched_matmul(self._back, torch.cat([rows.real, rows.imag], 1))
        cells = self._overlap.collect(cells) if self._overlap else cells
        return cells.view(*self._lenslets, -1, views)


class _VolumeTransform:
    """The transform from a volume's cells to the `chosen` rows of its spectra, and its adjoint.

    Cells are (*period, batch, planes·S²), and spectra are (frequencies, tiles·batch, rows).
    `chosen` is (frequencies, rows), and counts through the planes and their S×S aliases.
    """

    def __init__(self, tiles: _AxisPair, cell: tuple[int, int, int], chosen: Tensor) -> None:
        self._tiles, self._cell, (planes, s, _) = tiles, cell, cell
        aliases = _Aliases.of((tiles[0].size, tiles[1].size), s, chosen.device)
        self._fine, alias = aliases.fine_shape, chosen % s**2
        in_plane = self._fine[0] * (self._fine[1] // 2 + 1)
        self._sources = (chosen // s**2 * in_plane + aliases.places.gather(1, alias)).flatten()
        mirrored = aliases.mirrored.gather(1, alias).flatten()
        self._conjugating = torch.stack([torch.ones_like(mirrored), 1 - 2 * mirrored], 1).float()
        # The way back reads each place from one row, or from a zero after the last row.
        own = ~aliases.repeated.gather(1, alias).flatten()
        self._targets = chosen.new_full([planes * in_plane], chosen.numel())
        self._targets[self._sources[own]] = own.nonzero()[:, 0]
        self._frequencies = len(chosen)

    def analyse(self, cells: Tensor) -> Tensor:
        (y, x), (planes, s, _) = self._tiles, self._cell
        if y.count * x.count > 1:
            cells = pad(cells, (0, 0, 0, 0, 0, -x.period % x.stride, 0, -y.period % y.stride))
        cells = cells.reshape(y.count, y.stride, x.count, x.stride, -1, planes, s, s)
        images = cells.permute(0, 2, 4, 5, 1, 6, 3, 7).reshape(
            -1, planes, y.stride * s, x.stride * s
        )
        spectra = torch.fft.rfft2(images, self._fine, norm="ortho").flatten(1)
        rows: Tensor = spectra.gather(1, self._sources.expand(len(spectra), -1))
        torch.view_as_real(rows).mul_(self._conjugating)
        return rows.view(len(rows), self._frequencies, -1).transpose(0, 1)

    def synthesise(self, spectra: Tensor) -> Tensor:
        (y, x), (planes, s, _) = self._tiles, self._cell
        rows = pad(spectra.transpose(0, 1).flatten(1), (0, 1))
        torch.view_as_real(rows)[:, :-1].mul_(self._conjugating)
        whole = rows.gather(1, self._targets.expand(len(rows), -1))
        images = torch.fft.irfft2(
            whole.view(len(rows), planes, self._fine[0], -1), self._fine, norm="ortho"
        )
        images = images.view(y.count, x.count, -1, planes, y.size, s, x.size, s)
        cells: Tensor = images[:, :, :, :, : y.stride, :, : x.stride].permute(
            0, 4, 1, 6, 2, 3, 5, 7
        )
        cells = cells.reshape(y.count * y.stride, x.count * x.stride, -1, planes * s * s)
        return cells[: y.period, : x.period].contiguous()


@dataclass(frozen=True)
class _Aliases:
    """Where the S×S aliases of each of a tile's frequencies lie in the spectrum of one plane.

    That spectrum is the `rfft2` of an image of `fine_shape` voxels, and `places` are flat indices
    in it. It holds only half of the frequencies, so a `mirrored` alias is the complex conjugate of
    its place. A `repeated` one is mirrored to a place that another alias has too. All three are
    (frequencies, S²).
    """

    fine_shape: tuple[int, int]
    places: Tensor
    mirrored: Tensor
    repeated: Tensor

    @classmethod
    def of(cls, size: tuple[int, int], voxels: int, device: torch.device) -> "_Aliases":
        height, width = size[0] * voxels, size[1] * voxels
        counts = size[0], size[1] // 2 + 1, voxels, voxels
        ky, kx, my, mx = torch.meshgrid(
            *(torch.arange(count, device=device) for count in counts), indexing="ij"
        )
        qy, qx = ky + my * size[0], kx + mx * size[1]
        mirrored = qx > width // 2
        places = qy.where(~mirrored, -qy % height) * (width // 2 + 1) + qx.minimum(width - qx)
        parts = places, mirrored.long(), mirrored & (2 * kx % size[1] == 0)
        return cls((height, width), *(part.reshape(-1, voxels**2) for part in parts))


def _times_adjoint(spectra: Tensor, matrices: Tensor) -> Tensor:
    """Return `spectra @ matrices.mH`, without the copy of the matrices that this would make."""
    return (spectra.conj_physical() @ matrices.mT).conj_physical_()


def _plane_spectra(
    kernel: Kernel, kept: Tensor, fine_shape: tuple[int, int], device: torch.device
) -> Iterator[Tensor]:
    """Yield the (P, places) spectra of each plane's PSF, for the P `kept` views."""
    n, s = kernel.pixels, kernel.voxels
    for images in kernel.unfolded().planes:
        check_cancelled()
        side = images.shape[-1] // n
        # A tap lies at its lenslet's offset from the voxel, on the grid of voxels.
        taps = images.reshape(s, s, side, n, side, n).permute(3, 5, 2, 0, 4, 1)[kept]
        taps = taps.to(device).flip(2, 4).reshape(-1, side * s, side * s) / s
        offsets = torch.arange(side * s, device=device) - side // 2 * s - (s - 1)
        for axis, length in zip((2, 1), fine_shape[::-1], strict=True):
            wrapped = taps.new_zeros(*taps.shape[:axis], length, *taps.shape[axis + 1 :])
            taps = wrapped.index_add_(axis, offsets % length, taps)
        yield torch.fft.rfft2(taps).flatten(1)


def _row_powers(kernel: Kernel, kept: Tensor, aliases: _Aliases) -> Tensor:
    """Return the (frequencies, planes·S²) power of each row of M, in a sample of the views."""
    order = kept.flatten().nonzero()[:, 0]
    # The golden ratio spreads the sample evenly, however many views a row of the pupil has.
    picked = (torch.arange(_SAMPLED_VIEWS) * (5**0.5 - 1) / 2 % 1 * len(order)).long()
    sample = torch.zeros(kept.numel(), dtype=torch.bool).index_fill_(0, order[picked], True)
    spectra = _plane_spectra(
        kernel, sample.view_as(kept), aliases.fine_shape, aliases.places.device
    )
    powers = (torch.view_as_real(one).square_().sum(0).sum(1) for one in spectra)
    return torch.cat([power[aliases.places] for power in powers], 1)


def _rows_needed(kernel: Kernel, kept: Tensor, dropped: float) -> Tensor:
    """Return how many rows each matrix must keep, to lose only the share `dropped` of amplitude."""
    if not dropped:
        return torch.tensor([float(len(kernel.planes) * kernel.voxels**2)])
    aliases = _Aliases.of((8, 8), kernel.voxels, torch.device("cpu"))
    by_rank = _row_powers(kernel, kept, aliases).sort(1).values.sum(0)
    return (by_rank.cumsum(0) > dropped**2 * by_rank.sum()).sum(0, keepdim=True).float()


def _transfer_matrices(
    kernel: Kernel, kept: Tensor, size: tuple[int, int], rows: int, device: torch.device
) -> list[Tensor]:
    """Return the indices of each M's strongest `rows`, and those rows, for tiles of this `size`.

    They are (frequencies, rows) and (frequencies, rows, P, 2), both as floats for the cache.
    """
    aliases, in_plane = _Aliases.of(size, kernel.voxels, device), kernel.voxels**2
    powers = _row_powers(kernel, kept, aliases)
    strongest, chosen = pad(powers, (0, 1), value=-1).topk(rows + 1)
    # A row and its complex conjugate are equally strong, and must be kept or left out together.
    clear = strongest[:, :-1] > 1.0001 * strongest[:, -1:]
    chosen = chosen[:, :-1]
    places, mirrored = (
        one.gather(1, chosen % in_plane) for one in (aliases.places, aliases.mirrored)
    )
    planes = (chosen // in_plane).where(clear, -1).flatten()
    matrices = torch.zeros(chosen.numel(), int(kept.sum()), dtype=torch.complex64, device=device)
    for plane, spectra in enumerate(_plane_spectra(kernel, kept, aliases.fine_shape, device)):
        here = (planes == plane).nonzero()[:, 0]
        values = spectra.gather(1, places.flatten()[here].expand(len(spectra), -1))
        values.imag.mul_(1 - 2 * mirrored.flatten()[here])
        matrices.index_copy_(0, here, values.T.contiguous())
    return [chosen.float(), torch.view_as_real(matrices.view(*chosen.shape, -1))]


def _choose_tiles(
    period: tuple[int, int],
    halo: int,
    cell: tuple[int, int, int],
    rows: int,
    views: int,
    most_matrices: int,
) -> _AxisPair:
    """Return the fastest tiles that need at most so many matrices, or else the smallest ones."""

    def rank(tiles: _AxisPair) -> tuple[int, float]:
        y, x = tiles
        matrices, count = y.size * (x.size // 2 + 1), y.count * x.count
        product = matrices * rows * views * (count + _READING_COLUMNS)
        transforms = count * y.size * x.size * (math.prod(cell) + views) * _TRANSFORM_COST
        return max(0, matrices - most_matrices), product + transforms

    along_y, along_x = (
        [
            replace(axis, size=_fast_length(axis.size))
            for axis in axis_options(length, halo)
            if (axis.count - 1) * axis.stride < length
        ]
        for length in period
    )
    return min(itertools.product(along_y, along_x), key=rank)


def _fast_length(least: int) -> int:
    """Return the first length from `least` on that has only small prime factors, for a fast FFT."""
    return next(
        length for length in itertools.count(least) if (2 * 3 * 5 * 7 * 11) ** 16 % length == 0
    )
