"""The projection operator A, its adjoint, and its regularised inverse W."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..io.cache import cached
from ..lenslets.cells import join_cells, split_cells
from .kernel import Kernel
from .spectrum import Spectrum, mirrors
from .tiling import choose_tiles, matrix_bytes

MEMORY_BYTES = 2**30
MAX_MEMORY_BYTES = 12 * 2**30

# W reaches a little further than A. With this many more lenslets of overlap, its seams vanish.
_GUARD = 2

Linear = Callable[[Tensor], Tensor]


class Projector:
    """Projects volumes to frames of `lenslets` (rows, columns).

    Both are held lenslet by lenslet, as cells. A frame is (rows, columns, batch, P), for the P
    `kept` pixels under each lenslet. A volume is (*period, batch, planes·S²). It is periodic,
    and wider than the frame by the PSF's radius: that margin holds the specimen outside the
    frame, which lights the frame's edge. Pixels outside the frame are unmeasured, never dark.
    """

    def __init__(
        self,
        kernel: Kernel,
        lenslets: tuple[int, int],
        *,
        kept: Tensor | None = None,
        device: torch.device | str = "cpu",
        memory_bytes: int = MEMORY_BYTES,
    ) -> None:
        self.optics, self.voxels, self.lenslets = kernel.optics, kernel.voxels, lenslets
        self.device = torch.device(device)
        self.kept = kernel.lit if kept is None else kept
        self.period = lenslets[0] + kernel.radius, lenslets[1] + kernel.radius
        self.cell = len(kernel.quarters), kernel.voxels, kernel.voxels
        all_voxels = torch.ones(self.cell, dtype=torch.bool)
        self._voxel_mirrors = mirrors(all_voxels.to(device))
        self._pixel_mirrors = mirrors(self.kept.to(device))

        counts = int(self.kept.sum()), all_voxels.numel()
        self.tiles = choose_tiles(self.period, kernel.radius + _GUARD, *counts, memory_bytes)
        if (size := matrix_bytes(self.tiles, *counts)) > MAX_MEMORY_BYTES:
            raise InputError(
                f"the projection operator would take {size / 2**30:.0f} GB, and the limit is "
                f"{MAX_MEMORY_BYTES // 2**30} GB: use fewer planes or voxels per lenslet, or a "
                "narrower z range"
            )
        self._spectrum = Spectrum(self.tiles, self.device)
        # A GPU computes the matrices faster than it could load them.
        self._key = kernel.cache_key if self.device.type == "cpu" else None
        self._transposes = self._stored("A", lambda: self._spectrum.matrices(kernel, self.kept))
        self._weights: dict[tuple[float, ...], Tensor] = {}

    @property
    def nbytes(self) -> int:
        _, voxels, pixels = self._transposes.shape
        return matrix_bytes(self.tiles, pixels, voxels)

    def project(self, volume: Tensor) -> Tensor:
        """A x."""
        return _apply(self._project, self._backproject, volume)

    def backproject(self, frame: Tensor) -> Tensor:
        """Aᵀ y."""
        return _apply(self._backproject, self._project, frame)

    def inverses(self, regularisations: tuple[float, ...]) -> Linear:
        """W = Aᵀ(AAᵀ + λI)⁻¹ for several λ, each a share of the largest eigenvalue of AAᵀ.

        They share one pass over the matrices. Each frame's results lie together in the batch.
        """
        if regularisations not in self._weights:
            compute = partial(self._inverse_grams, regularisations)
            self._weights[regularisations] = self._stored(f"W {regularisations}", compute)
        weights = self._weights[regularisations]
        return lambda frame: _apply(
            lambda y: self._backproject(y, weights), lambda x: self._project(x, weights), frame
        )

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
        pixels = frame.new_zeros(*frame.shape[:3], *self.kept.shape)
        pixels[..., self.kept] = frame
        return join_cells(pixels)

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

    def _stored(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        if self._key is None:
            return compute()
        sizes = [tiles.size for tiles in self.tiles]
        return cached(repr((self._key, name, sizes, self.kept.tolist())), lambda: [compute()])[0]

    def _inverse_grams(self, regularisations: tuple[float, ...]) -> Tensor:
        """(frequencies, P, λs·P)."""
        largest = torch.linalg.eigvalsh(self._transposes[0].T @ self._transposes[0])[-1]
        frequencies, _, pixels = self._transposes.shape
        identity = torch.eye(pixels, device=self.device)
        weights = identity.new_empty(frequencies, pixels, len(regularisations), pixels)
        for part, out in zip(
            torch.split(self._transposes, 32), torch.split(weights, 32), strict=True
        ):
            gram = part.mT @ part
            for i, share in enumerate(regularisations):
                factor = torch.linalg.cholesky(gram + share * largest * identity)
                out[:, :, i] = torch.cholesky_inverse(factor).mT
        return weights.flatten(2)

    def _project(self, volume: Tensor, weights: Tensor | None = None) -> Tensor:
        spectra = self._spectrum.analyse(volume, self._voxel_mirrors) @ self._transposes
        if weights is not None:
            spectra = spectra.view(len(spectra), -1, weights.shape[2]) @ weights.mT
        return self._spectrum.synthesise(spectra, self._pixel_mirrors, self.lenslets)

    def _backproject(self, frame: Tensor, weights: Tensor | None = None) -> Tensor:
        spectra = self._spectrum.analyse(frame, self._pixel_mirrors)
        if weights is not None:
            spectra = (spectra @ weights).view(len(spectra), -1, weights.shape[1])
        spectra = spectra @ self._transposes.mT
        return self._spectrum.synthesise(spectra, self._voxel_mirrors, self.period)


class _WithAdjoint(torch.autograd.Function):
    """A linear map's gradient is its adjoint, so training need keep none of its intermediates."""

    @staticmethod
    def forward(ctx: Any, operator: Linear, adjoint: Linear, data: Tensor) -> Tensor:
        ctx.adjoint = adjoint
        return operator(data).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        return None, None, ctx.adjoint(gradients[0])


_apply: Callable[[Linear, Linear, Tensor], Tensor] = _WithAdjoint.apply
