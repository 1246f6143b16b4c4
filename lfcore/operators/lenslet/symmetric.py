"""The fast forward model, for a PSF that is mirror-symmetric in y and in x."""

from functools import cache, partial

import torch
from torch import Tensor

from lfcore.common.progress import check_cancelled

from ..base import MEMORY_BYTES, LinearMap, MirrorSymmetry, check_operator_size
from ..products import BatchedProduct, fastest_product
from .cells import LensletOperator, cached_on_cpu, inverse_grams, on_batches
from .kernel import Kernel
from .spectrum import ParityBasis, RealFourierTransform, mirror_permutations, transfer_matrices
from .tiling import GUARD_LENSLETS, choose_tiles

# A square period can be folded, which is worth a margin that widens the short side by this factor.
_MOST_SQUARING = 1.2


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
            self.period, radius + GUARD_LENSLETS, *counts, memory_bytes, may_fold=may_fold
        )
        self.nbytes = tiles.nbytes(*counts)
        check_operator_size(self.nbytes)
        tiling = tiles.y.size, tiles.x.size, tiles.folded
        self._cache_key = kernel.cache_key and (kernel.cache_key, kept.tolist(), *tiling)
        (transposes,) = cached_on_cpu(
            self.device,
            self._cache_key,
            lambda: [transfer_matrices(kernel, kept, pixels, tiles, self.device)],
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
        self.forward = on_batches(
            lambda cells: frame.synthesise(forth(volume.analyse(cells))),
            lambda cells: volume.synthesise(back(frame.analyse(cells))),
        )
        self.adjoint = self.forward.T
        self._inverses: dict[tuple[float, ...], LinearMap] = {}

    def regularised_inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        """Return W = Aᵀ(AAᵀ + λI)⁻¹ for these λ. It is cached on disk if A's matrices are."""
        if lambdas not in self._inverses:
            key, forth = self._cache_key and (self._cache_key, lambdas), self._parts[2]
            (grams,) = cached_on_cpu(
                self.device, key, lambda: [inverse_grams(forth.matrices, lambdas)]
            )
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


def _inverse(
    volume: RealFourierTransform,
    frame: RealFourierTransform,
    forth: BatchedProduct,
    back: BatchedProduct,
    grams: Tensor,
) -> LinearMap:
    """Return the map W = Aᵀ(AAᵀ + λI)⁻¹ for all the λ of the inverse `grams` at once.

    `volume` and `frame` are the two sides' transforms. `forth` multiplies spectra by A, and `back`
    by Aᵀ. All the λ share one pass over those matrices.
    """
    frequencies, outputs, size = grams.shape
    weigh, count = fastest_product(grams.mT, frame.tiles.columns), outputs // size
    weigh_back = cache(lambda: BatchedProduct(weigh.matrices.mT))

    def apply(cells: Tensor) -> Tensor:
        spectra = weigh(frame.analyse(cells)).view(-1, 4, frequencies, count, size)
        return volume.synthesise(back(spectra.movedim(3, 1).flatten(0, 2)))

    def apply_adjoint(cells: Tensor) -> Tensor:
        spectra = torch.unflatten(forth(volume.analyse(cells)), 0, (-1, count, 4))
        return frame.synthesise(weigh_back()(spectra.movedim(1, 3).flatten(3).flatten(0, 1)))

    return on_batches(apply, apply_adjoint)
