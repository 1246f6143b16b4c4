"""The projection operator A of a microscope, for frames of one size."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from lfcore.common.errors import InputError
from lfcore.io.cache import cached
from lfcore.lenslets.resample import join_cells, split_cells

from ..base import LinearMap
from ..products import BatchedProduct, fastest_product
from .kernel import Kernel
from .spectrum import ParityBasis, RealFourierTransform, matrices, mirrors
from .tiling import choose_tiles

# JOINED: The regularised inverse W = Aᵀ(AAᵀ + λI)⁻¹ of the projection operator.


def inverse_grams(transposes: Tensor, shares: tuple[float, ...]) -> Tensor:
    """(frequencies, λs·K, K) from (frequencies, voxels, K), with each λ as a share of the largest
    eigenvalue of AAᵀ."""
    largest = torch.linalg.eigvalsh(transposes[0].T @ transposes[0])[-1]
    frequencies, _, size = transposes.shape
    ridge = largest * torch.eye(size, device=transposes.device)
    weights: Tensor = ridge.new_empty(frequencies, len(shares), size, size)
    for part, out in zip(torch.split(transposes, 32), torch.split(weights, 32), strict=True):
        gram = part.mT @ part
        for i, share in enumerate(shares):
            out[:, i] = torch.cholesky_inverse(torch.linalg.cholesky(gram + share * ridge)).mT
    return weights.flatten(1, 2)


def inverse(
    volume: RealFourierTransform,
    frame: RealFourierTransform,
    forth: BatchedProduct,
    back: BatchedProduct,
    weights: Tensor,
) -> LinearMap:
    """For all the λ of the `inverse_grams`, in one pass over the matrices. Each frame's results lie
    together in the batch."""
    frequencies, outputs, size = weights.shape
    weigh, count = fastest_product(weights.mT, frame.tiles.columns), outputs // size
    weigh_back = cache(lambda: BatchedProduct(weigh.matrices.mT))

    def forward(cells: Tensor) -> Tensor:
        spectra = weigh(frame.analyse(cells)).view(-1, 4, frequencies, count, size)
        return volume.synthesise(back(spectra.movedim(3, 1).flatten(0, 2)))

    def adjoint(cells: Tensor) -> Tensor:
        spectra = torch.unflatten(forth(volume.analyse(cells)), 0, (-1, count, 4))
        return frame.synthesise(weigh_back()(spectra.movedim(1, 3).flatten(3).flatten(0, 1)))

    return LinearMap(forward, adjoint)


MEMORY_BYTES = 3 * 2**29
MAX_MEMORY_BYTES = 24 * 2**30

# W reaches a little further than A. With this many more lenslets of overlap, its seams vanish.
_GUARD = 2


class SymmetricOperator:
    """Projects volumes to frames of `lenslets` (rows, columns).

    Both are held lenslet by lenslet, as cells. A frame is (rows, columns, batch, P), for the P
    `kept` pixels under each lenslet. A volume is (*period, batch, planes·S²). It is periodic,
    and wider than the frame by the PSF's radius or more: that margin holds the specimen outside the
    frame, which lights the frame's edge. Pixels outside the frame are unmeasured, never dark.

    `project` is A, and `backproject` is Aᵀ. One that is not `packed` is quicker to set up, and
    slower to use.
    """

    def __init__(
        self,
        kernel: Kernel,
        lenslets: tuple[int, int],
        *,
        kept: Tensor | None = None,
        device: torch.device | str = "cpu",
        memory_bytes: int = MEMORY_BYTES,
        packed: bool = True,
    ) -> None:
        self.optics, self.voxels, self.lenslets = kernel.optics, kernel.voxels, lenslets
        self.device = torch.device(device)
        self.kept = kernel.lit if kept is None else kept
        may_fold = packed and kernel.given is None and self.kept.equal(self.kept.T)
        # A margin that makes the period square is worth a little more width, for the folding.
        square = may_fold and max(lenslets) + kernel.radius <= 1.2 * (min(lenslets) + kernel.radius)
        rows, columns = (max(lenslets),) * 2 if square else lenslets
        self.period = rows + kernel.radius, columns + kernel.radius
        self.cell = len(kernel.quarters), kernel.voxels, kernel.voxels
        all_voxels = torch.ones(self.cell, dtype=torch.bool)
        self._voxel_mirrors = mirrors(all_voxels.to(device))
        self._pixel_mirrors = mirrors(self.kept.to(device))
        self._places = self.kept.flatten().nonzero()[:, 0].to(device)

        pixels = ParityBasis.of(self.kept).padded()
        counts = pixels.vectors.shape[1], all_voxels.numel()
        self.tiles = choose_tiles(
            self.period, kernel.radius + _GUARD, *counts, memory_bytes, may_fold=may_fold
        )
        self.nbytes = self.tiles.nbytes(*counts)
        if self.nbytes > MAX_MEMORY_BYTES:
            raise InputError(
                f"the projection operator would take {self.nbytes / 2**30:.0f} GB, and the limit "
                f"is {MAX_MEMORY_BYTES // 2**30} GB: use fewer planes or voxels per lenslet, or a "
                "narrower z range"
            )
        # A GPU computes the matrices faster than it could load them.
        stored = self.device == torch.device("cpu") and kernel.cache_key
        self._key = stored and (
            stored,
            self.kept.tolist(),
            self.tiles.y.size,
            self.tiles.x.size,
            self.tiles.folded,
        )
        (transposes,) = _stored(
            self._key, lambda: [matrices(kernel, self.kept, pixels, self.tiles, self.device)]
        )
        voxels = ParityBasis.of(all_voxels[0], self.cell[0]).to(self.device)
        volume = RealFourierTransform(self.tiles, voxels, self.period, overlap=False)
        frame = RealFourierTransform(self.tiles, pixels.to(self.device), lenslets, overlap=True)
        product = partial(fastest_product, columns=self.tiles.columns) if packed else BatchedProduct
        self._parts = volume, frame, product(transposes), product(transposes.mT)
        self.project = LinearMap.between(*self._parts)
        self.backproject = self.project.T
        # (P,): the projection of a volume of ones.
        self.white = (kernel.white[self.kept] * all_voxels.numel()).to(self.device)
        self._inverses: dict[tuple[float, ...], LinearMap] = {}

    def inverses(self, shares: tuple[float, ...]) -> LinearMap:
        """W for several λ, each a share of the largest eigenvalue of AAᵀ."""
        if shares not in self._inverses:
            key, forth = self._key and (self._key, shares), self._parts[2]
            (weights,) = _stored(key, lambda: [inverse_grams(forth.matrices, shares)])
            self._inverses[shares] = inverse(*self._parts, weights)
        return self._inverses[shares]

    def to_zyx(self, volume: Tensor) -> Tensor:
        """The part of a volume under the frame, as (batch, planes, height, width)."""
        rows, columns = self.lenslets
        return join_cells(volume[:rows, :columns].view(rows, columns, -1, *self.cell))

    def from_zyx(self, inside: Tensor, margin: Tensor | None = None) -> Tensor:
        """The inverse of `to_zyx`. Outside the frame, the volume is `margin`, or else empty."""
        (rows, columns), cells = self.lenslets, split_cells(inside, self.voxels)
        shape = (*self.period, *cells.shape[2:])
        volume = inside.new_zeros(shape) if margin is None else margin.reshape(shape).clone()
        volume[:rows, :columns] = cells
        return volume.flatten(3)

    def to_image(self, frame: Tensor) -> Tensor:
        """A frame as (batch, rows·N, columns·N), with 0 on the pixels that are not kept."""
        return join_cells(torch.unflatten(self.all_pixels(frame), 3, self.kept.shape))

    def all_pixels(self, frame: Tensor) -> Tensor:
        """A frame in cells of N² pixels, with 0 on those that are not kept."""
        places = self._places.expand_as(frame)
        return frame.new_zeros(*frame.shape[:3], self.kept.numel()).scatter_(3, places, frame)

    def from_image(self, image: Tensor) -> Tensor:
        """The kept pixels of the first lenslets of a (batch, height, width) rectified image."""
        (rows, columns), n = self.lenslets, len(self.kept)
        return split_cells(image[:, : rows * n, : columns * n], n)[..., self.kept].contiguous()

    def mirror_frame(self, frame: Tensor, axis: int) -> Tensor:
        """A frame in cells, mirrored in y (axis 0) or in x (axis 1)."""
        return frame.flip(axis)[..., self._pixel_mirrors[axis]]

    def mirror_volume(self, volume: Tensor, axis: int) -> Tensor:
        """The volume in cells that the mirrored frame shows."""
        return volume.flip(axis).roll(self.lenslets[axis], axis)[..., self._voxel_mirrors[axis]]


def _stored(key: object, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
    return cached(repr(key), compute) if key else compute()
