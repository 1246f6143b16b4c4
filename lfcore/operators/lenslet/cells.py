"""What the operators of a lenslet grid share, above all the layout of their tensors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from lfcore.common.progress import check_cancelled
from lfcore.io.cache import cached
from lfcore.lenslets.resample import join_cells, split_cells

from ..base import LinearMap, MirrorSymmetry, Sampling, fit_view_gains
from ..products import matmul
from .kernel import Kernel

# Resampling a frame shares noise between pixels that lie closer than this.
RESAMPLING_REACH_PX = 2
_FREQUENCIES_AT_ONCE = 32

_FIRST, _LAST = slice(1), slice(-1, None)
_NEIGHBOURS = (slice(1, None), slice(-1)), (slice(-1), slice(1, None))


class LensletOperator(ABC):
    """A `ForwardModel` for frames of `lenslets` (rows, columns), held cell by cell.

    A cell is what belongs to one lenslet: N×N pixels on the sensor, and S×S voxels in each plane. A
    measurement is (batch, rows, columns, P), for the P `kept` pixels of each cell, which are its
    views. A volume is (batch, *period, planes·S²). It wraps around after `period` lenslets, which
    is wider than the frame by the PSF's radius or more. Pixels outside the frame count as
    unmeasured, never as dark.

    A subclass supplies the projection itself.
    """

    forward: LinearMap
    adjoint: LinearMap
    nbytes: int

    def __init__(
        self,
        kernel: Kernel,
        lenslets: tuple[int, int],
        period: tuple[int, int],
        kept: Tensor,
        device: torch.device | str,
    ) -> None:
        self.optics, self.voxels = kernel.optics, kernel.voxels
        self.lenslets, self.period, self.kept = lenslets, period, kept
        self.device = torch.device(device)
        # The (z, y, x) voxels under one lenslet.
        self.cell = len(kernel.planes), kernel.voxels, kernel.voxels
        cell_voxels = len(kernel.planes) * kernel.voxels**2
        self.unknowns = period[0] * period[1] * cell_voxels
        self.white = (kernel.white[kept] * cell_voxels).to(self.device)
        self._kept_places = kept.flatten().nonzero()[:, 0].to(self.device)
        self.sampling = Sampling(
            views=len(self._kept_places),
            view_shape=lenslets,
            view_pixel_um=self.optics.view_pixel_um,
            voxels=kernel.voxels,
            depths_um=kernel.depths_um,
            z_step_um=self.optics.z_step_um,
            parallax_per_um=kernel.parallax_per_um,
            cutoff_cycles=self.optics.cycles_per_lenslet * kernel.aberrations.pupil_size,
            blur_voxels=kernel.native_blur_voxels,
            correlation_lags=(RESAMPLING_REACH_PX, kernel.pixels),
        )

    @property
    def symmetry(self) -> MirrorSymmetry | None:
        """The operator has no mirror symmetry, unless a subclass gives it one."""
        return None

    @abstractmethod
    def regularised_inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        """Return W = Aᵀ(AAᵀ + λI)⁻¹ for each λ, as `ForwardModel` describes it."""

    def to_zyx(self, volume: Tensor) -> Tensor:
        """Join the cells under the frame into (batch, z, y, x) volumes."""
        rows, columns = self.lenslets
        return join_cells(torch.unflatten(lenslets_first(volume)[:rows, :columns], 3, self.cell))

    def from_zyx(self, inside: Tensor, margin: Tensor | None = None) -> Tensor:
        """Cut (batch, z, y, x) volumes into cells, within a copy of `margin` or within zeros."""
        (rows, columns), cells = self.lenslets, split_cells(inside, self.voxels)
        if margin is None:
            volume = inside.new_zeros(*self.period, *cells.shape[2:])
        else:
            volume = torch.unflatten(lenslets_first(margin), 3, self.cell)
            volume = volume.clone(memory_format=torch.contiguous_format)
        volume[:rows, :columns] = cells
        return batch_first(volume.flatten(3))

    def to_views(self, measurement: Tensor) -> Tensor:
        """Return (batch, P, rows, columns): each kept pixel of the lenslets is one view."""
        return measurement.movedim(3, 1)

    def from_views(self, views: Tensor) -> Tensor:
        """Return (batch, P, rows, columns) views as a (batch, rows, columns, P) measurement."""
        return views.movedim(1, 3).contiguous()

    def to_image(self, measurement: Tensor) -> Tensor:
        """Return rectified (batch, rows·N, columns·N) images, with 0 between the pupils."""
        cells = measurement.new_zeros(*measurement.shape[:3], self.kept.numel())
        cells.scatter_(3, self._kept_places.expand_as(measurement), measurement)
        return join_cells(torch.unflatten(lenslets_first(cells), 3, self.kept.shape))

    def from_image(self, image: Tensor) -> Tensor:
        """Return the measurement in the top left lenslets of rectified (batch, y, x) images."""
        (rows, columns), n = self.lenslets, len(self.kept)
        cells = split_cells(image[:, : rows * n, : columns * n], n)
        return batch_first(cells[..., self.kept].contiguous())

    def view_gains(self, weighted: Tensor, prediction: Tensor, weight: Tensor) -> Tensor:
        """Return (batch, 1, 1, P) gains: each view's measured light over its predicted light."""
        # A real pupil is never filled quite as modelled, and the difference repeats under every
        # lenslet, so it would print the lenslet grid on the volume.
        return fit_view_gains(weighted, prediction * weight, (1, 2))

    def add_laplacian(self, volume: Tensor, rate: Tensor, z_ratio: float, *, onto: Tensor) -> None:
        """Add `rate` times a volume's Laplacian to `onto`, within and between the cells."""
        volume, onto, rate = lenslets_first(volume), lenslets_first(onto), rate.view(-1, 1, 1)
        within = _laplacian_within_cell(self.voxels, z_ratio, volume.device)
        onto.addcmul_(matmul(volume.reshape(-1, len(within)), within).view_as(onto), rate[:, 0])

        source, target = (torch.unflatten(v, 3, self.cell) for v in (volume, onto))
        z_rate = (rate * z_ratio)[..., None]
        # Nothing flows out at the first and last planes, as if they were their own neighbours.
        for own, other in (*_NEIGHBOURS, (_FIRST, _FIRST), (_LAST, _LAST)):
            target[:, :, :, own].addcmul_(source[:, :, :, other], z_rate)
        # Light also crosses the faces between cells, and wraps around the period.
        for lenslet_axis, voxel_axis in ((0, 4), (1, 5)):
            (first_target, first_source), (last_target, last_source) = (
                [v.select(voxel_axis, face).movedim(lenslet_axis, 0) for v in (target, source)]
                for face in (0, -1)
            )
            for later, earlier in (_NEIGHBOURS[0], (_FIRST, _LAST)):
                first_target[later].addcmul_(last_source[earlier], rate)
                last_target[earlier].addcmul_(first_source[later], rate)


def lenslets_first(batch: Tensor) -> Tensor:
    """View (batch, rows, columns, C) as (rows, columns, batch, C).

    The fast operator's tensors lie in memory in this order, so that each of its transforms over
    the lenslets is one matrix product for the whole batch. Element-wise arithmetic keeps the order.
    """
    return batch.movedim(0, 2)


def batch_first(cells: Tensor) -> Tensor:
    """View (rows, columns, batch, C) as (batch, rows, columns, C)."""
    return cells.movedim(2, 0)


def on_batches(
    apply: Callable[[Tensor], Tensor], apply_adjoint: Callable[[Tensor], Tensor]
) -> LinearMap:
    """Wrap two functions of (rows, columns, batch, C) as a map of batch-first tensors."""

    def call(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        return batch_first(function(lenslets_first(batch)))

    return LinearMap(partial(call, apply), partial(call, apply_adjoint))


def inverse_grams(transposes: Tensor, lambdas: tuple[float, ...]) -> Tensor:
    """Return (AAᵀ + λI)⁻¹ as (frequencies, λs·K, K), from Aᵀ as (frequencies, voxels, K).

    The matrices may be complex. Each λ is a share of AAᵀ's largest eigenvalue, which is at the
    first frequency, 0, because the PSF is nowhere negative.
    """
    largest = torch.linalg.eigvalsh(transposes[0].mH @ transposes[0])[-1]
    frequencies, _, size = transposes.shape
    ridge = largest * torch.eye(size, device=transposes.device)
    inverses: Tensor = transposes.new_empty(frequencies, len(lambdas), size, size)
    parts = (torch.split(one, _FREQUENCIES_AT_ONCE) for one in (transposes, inverses))
    for part, out in zip(*parts, strict=True):
        check_cancelled()
        gram = part.mH @ part
        for i, share in enumerate(lambdas):
            out[:, i] = torch.cholesky_inverse(torch.linalg.cholesky(gram + share * ridge)).mH
    return inverses.flatten(1, 2)


def cached_on_cpu(
    device: torch.device, key: object, compute: Callable[[], list[Tensor]]
) -> list[Tensor]:
    """Return an operator's tensors from the disk cache, if they have a `key`, or compute them.

    A GPU computes them faster than it could load them, so it does without the cache.
    """
    return cached(repr(key), compute) if key and device == torch.device("cpu") else compute()


@cache
def _laplacian_within_cell(side: int, z_ratio: float, device: torch.device) -> Tensor:
    """Return the (side², side²) Laplacian of the voxels of one plane under one lenslet.

    It has each voxel's whole outflow, but no inflow from other lenslets' voxels or other planes.
    """
    identity, at = torch.eye(side, device=device), torch.arange(side, device=device)
    line = ((at[:, None] - at).abs() == 1).float() - (2 + z_ratio) * identity
    return torch.kron(line, identity) + torch.kron(identity, line)
