"""The fast forward model, for a PSF that is mirror-symmetric in y and in x."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from lfcore.common.progress import check_cancelled
from lfcore.io.cache import cached

from ..base import MEMORY_BYTES, LinearMap, MirrorSymmetry, check_operator_size
from ..products import BatchedProduct, fastest_product
from .cells import LensletOperator, batch_first, lenslets_first
from .kernel import Kernel
from .spectrum import ParityBasis, RealFourierTransform, mirror_permutations, transfer_matrices
from .tiling import choose_tiles

# W reaches a little further than A. With this many more lenslets of overlap, its seams vanish.
_GUARD_LENSLETS = 2
# A square period can be folded, which is worth a margin that widens the short side by this factor.
_MOST_SQUARING = 1.2
_FREQUENCIES_AT_ONCE = 32


class SymmetricOperator(LensletOperator):
    """A forward model that multiplies by one real matrix at each spatial frequency.

    `spectrum.py` explains the basis. The frame is cut into tiles, so that the matrices fit in
    `memory_bytes`. `kept` is the (N, N) mask of the measured pixels under a lenslet, by default
    those that the pupil lights. With `packed`, the matrices are rearranged for fast products, which
    takes longer to set up.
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
        if not kernel.symmetric:
            raise ValueError("a kernel without mirror symmetry needs the FftOperator")
        kept, radius = kernel.lit if kept is None else kept, kernel.radius
        may_fold = packed and kernel.given is None and kept.equal(kept.T)
        square = may_fold and max(lenslets) + radius <= _MOST_SQUARING * (min(lenslets) + radius)
        rows, columns = (max(lenslets),) * 2 if square else lenslets
        super().__init__(kernel, lenslets, (rows + radius, columns + radius), kept, device)
        all_voxels = torch.ones(self.cell, dtype=torch.bool)
        self._voxel_mirrors = mirror_permutations(all_voxels.to(device))
        self._pixel_mirrors = mirror_permutations(kept.to(device))

        pixels = ParityBasis.of(kept).padded()
        counts = pixels.vectors.shape[1], all_voxels.numel()
        self.tiles = tiles = choose_tiles(
            self.period, radius + _GUARD_LENSLETS, *counts, memory_bytes, may_fold=may_fold
        )
        self.nbytes = tiles.nbytes(*counts)
        check_operator_size(self.nbytes)
        self._cache_key = None
        # A GPU computes the matrices faster than it could load them.
        if kernel.cache_key and self.device == torch.device("cpu"):
            tiling = tiles.y.size, tiles.x.size, tiles.folded
            self._cache_key = (kernel.cache_key, kept.tolist(), *tiling)
        transposes = _cached(
            self._cache_key, lambda: transfer_matrices(kernel, kept, pixels, tiles, self.device)
        )
        voxels = ParityBasis.of(all_voxels[0], self.cell[0]).to(self.device)
        volume = RealFourierTransform(tiles, voxels, self.period, overlap=False)
        frame = RealFourierTransform(tiles, pixels.to(self.device), lenslets, overlap=True)
        product = partial(fastest_product, columns=tiles.columns) if packed else BatchedProduct
        check_cancelled()
        forth = product(transposes)
        check_cancelled()
        back = product(transposes.mT)
        self._parts = volume, frame, forth, back
        # The maps must not refer to the operator, or its memory would wait for the collector.
        self.forward = _on_batches(
            lambda cells: frame.synthesise(forth(volume.analyse(cells))),
            lambda cells: volume.synthesise(back(frame.analyse(cells))),
        )
        self.adjoint = self.forward.T
        self._inverses: dict[tuple[float, ...], LinearMap] = {}

    def regularised_inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        """Return W = Aᵀ(AAᵀ + λI)⁻¹ for these λ. It is cached on disk if A's matrices are."""
        if lambdas not in self._inverses:
            key, forth = self._cache_key and (self._cache_key, lambdas), self._parts[2]
            grams = _cached(key, lambda: _inverse_grams(forth.matrices, lambdas))
            self._inverses[lambdas] = _inverse(*self._parts, grams)
        return self._inverses[lambdas]

    @property
    def symmetry(self) -> MirrorSymmetry:
        """The operator mirrors its own measurements and volumes."""
        return self

    def mirror_measurement(self, measurement: Tensor, axis: int) -> Tensor:
        """Mirror the lenslets, and the pixels under each, in y (axis 0) or in x (axis 1)."""
        return measurement.flip(1 + axis)[..., self._pixel_mirrors[axis]]

    def mirror_volume(self, volume: Tensor, axis: int) -> Tensor:
        """Mirror a volume about the frame's middle, in y (axis 0) or in x (axis 1)."""
        mirrored = volume.flip(1 + axis).roll(self.lenslets[axis], 1 + axis)
        return mirrored[..., self._voxel_mirrors[axis]]


def _on_batches(
    apply: Callable[[Tensor], Tensor], apply_adjoint: Callable[[Tensor], Tensor]
) -> LinearMap:
    """Wrap two functions of (rows, columns, batch, C) as a map of batch-first tensors."""

    def call(function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        return batch_first(function(lenslets_first(batch)))

    return LinearMap(partial(call, apply), partial(call, apply_adjoint))


def _inverse_grams(transposes: Tensor, lambdas: tuple[float, ...]) -> Tensor:
    """Return (AAᵀ + λI)⁻¹ as (frequencies, λs·K, K), from Aᵀ as (frequencies, voxels, K).

    K counts the basis vectors of a cell's pixels. Each λ is a share of AAᵀ's largest eigenvalue.
    """
    largest = torch.linalg.eigvalsh(transposes[0].T @ transposes[0])[-1]
    frequencies, _, size = transposes.shape
    ridge = largest * torch.eye(size, device=transposes.device)
    inverses: Tensor = ridge.new_empty(frequencies, len(lambdas), size, size)
    parts = (torch.split(one, _FREQUENCIES_AT_ONCE) for one in (transposes, inverses))
    for part, out in zip(*parts, strict=True):
        check_cancelled()
        gram = part.mT @ part
        for i, share in enumerate(lambdas):
            out[:, i] = torch.cholesky_inverse(torch.linalg.cholesky(gram + share * ridge)).mT
    return inverses.flatten(1, 2)


def _inverse(
    volume: RealFourierTransform,
    frame: RealFourierTransform,
    forth: BatchedProduct,
    back: BatchedProduct,
    inverse_grams: Tensor,
) -> LinearMap:
    """Return the map W = Aᵀ(AAᵀ + λI)⁻¹ for all the λ of the `inverse_grams` at once.

    `volume` and `frame` are the two sides' transforms. `forth` multiplies spectra by A, and `back`
    by Aᵀ. All the λ share one pass over those matrices.
    """
    frequencies, outputs, size = inverse_grams.shape
    weigh, count = fastest_product(inverse_grams.mT, frame.tiles.columns), outputs // size
    weigh_back = cache(lambda: BatchedProduct(weigh.matrices.mT))

    def apply(cells: Tensor) -> Tensor:
        spectra = weigh(frame.analyse(cells)).view(-1, 4, frequencies, count, size)
        return volume.synthesise(back(spectra.movedim(3, 1).flatten(0, 2)))

    def apply_adjoint(cells: Tensor) -> Tensor:
        spectra = torch.unflatten(forth(volume.analyse(cells)), 0, (-1, count, 4))
        return frame.synthesise(weigh_back()(spectra.movedim(1, 3).flatten(3).flatten(0, 1)))

    return _on_batches(apply, apply_adjoint)


def _cached(key: object, compute: Callable[[], Tensor]) -> Tensor:
    return cached(repr(key), lambda: [compute()])[0] if key else compute()
