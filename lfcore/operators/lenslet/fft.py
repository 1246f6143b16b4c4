"""The plain forward model, by complex FFTs over the lenslet grid, for a PSF with no symmetry."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lfcore.common.progress import check_cancelled

from ..base import LinearMap, check_operator_size
from .cells import LensletOperator, batch_first, lenslets_first
from .kernel import Kernel

_LENSLET_AXES = 1, 2
_Spectral = Callable[[Tensor], Tensor]


class FftOperator(LensletOperator):
    """A forward model that multiplies by one complex matrix M at each spatial frequency.

    With x̂ and ŷ as rows of the volume's and the measurement's Fourier transforms over the
    lenslets, ŷ = x̂M. It transforms the whole frame at once, so its memory grows with the frame.
    `kept` is the (N, N) mask of the measured pixels under a lenslet, by default those that the
    pupil lights.
    """

    def __init__(
        self,
        kernel: Kernel,
        lenslets: tuple[int, int],
        *,
        kept: Tensor | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        period = lenslets[0] + kernel.radius, lenslets[1] + kernel.radius
        super().__init__(kernel, lenslets, period, kernel.lit if kept is None else kept, device)
        frequencies, views = period[0] * (period[1] // 2 + 1), self.sampling.views
        # M, and the Gram matrices of TCD's two regularised inverses.
        self.nbytes = 8 * frequencies * views * (math.prod(self.cell) + 2 * views)
        check_operator_size(self.nbytes)
        self._matrices = matrices = self._transfer_matrices(kernel.unfolded())
        self.forward = _filter_bank(lambda x: x @ matrices, lambda y: y @ matrices.mH, self)
        self.adjoint = self.forward.T
        self._inverses: dict[tuple[float, ...], LinearMap] = {}

    def regularised_inverse(self, lambdas: tuple[float, ...]) -> LinearMap:
        """Return W = Aᵀ(AAᵀ + λI)⁻¹ for these λ, which is computed at the first call and kept."""
        if lambdas not in self._inverses:
            matrices = self._matrices
            gram = matrices.mH @ matrices
            # The PSF is nowhere negative, so the largest eigenvalue is at the frequency 0.
            largest = torch.linalg.eigvalsh(gram[0, 0])[-1]
            ridge = largest * torch.eye(gram.shape[-1], device=self.device)
            grams = torch.cat([torch.linalg.inv(gram + share * ridge) for share in lambdas], -1)
            rows, columns, views, _ = gram.shape

            def apply(y: Tensor) -> Tensor:
                return (y @ grams).view(rows, columns, -1, views) @ matrices.mH

            def apply_adjoint(x: Tensor) -> Tensor:
                return (x @ matrices).view(rows, columns, -1, len(lambdas) * views) @ grams.mH

            self._inverses[lambdas] = _filter_bank(apply_adjoint, apply, self).T
        return self._inverses[lambdas]

    def _transfer_matrices(self, kernel: Kernel) -> Tensor:
        """Return M as (frequencies in y, frequencies in x, planes·S², P)."""
        (height, width), n = self.period, kernel.pixels
        shape = height, width // 2 + 1, len(kernel.planes), kernel.voxels**2, self.sampling.views
        matrices = torch.empty(shape, dtype=torch.complex64, device=self.device)
        for depth, images in enumerate(kernel.planes):
            check_cancelled()
            side = images.shape[-1] // n
            taps = images.reshape(-1, side, n, side, n).permute(1, 3, 0, 2, 4)[..., self.kept]
            # Each lenslet's offset from the voxel's own takes its place on the periodic grid.
            offsets = torch.arange(side) - side // 2
            grid = taps.new_zeros(height, width, *taps.shape[2:])
            grid.index_put_((offsets[:, None] % height, offsets % width), taps, accumulate=True)
            matrices[:, :, depth] = torch.fft.rfft2(grid.to(self.device), dim=(0, 1))
        return matrices.flatten(2, 3)


def _filter_bank(to_frame: _Spectral, to_volume: _Spectral, grid: LensletOperator) -> LinearMap:
    """Return a linear map from volumes to measurements that works on their Fourier transforms.

    `to_frame` applies the map to spectra, and `to_volume` applies its adjoint. The spectra are
    (frequencies in y, frequencies in x, batch, channels), over the period of the operator `grid`.
    """
    period, (rows, columns) = grid.period, grid.lenslets

    def filtered(multiply: _Spectral, batch: Tensor) -> Tensor:
        spectra = lenslets_first(torch.fft.rfft2(batch, period, _LENSLET_AXES))
        result: Tensor = torch.fft.irfft2(batch_first(multiply(spectra)), period, _LENSLET_AXES)
        return result

    return LinearMap(
        lambda volume: filtered(to_frame, volume)[:, :rows, :columns].contiguous(),
        lambda measurement: filtered(to_volume, measurement).contiguous(),
    )
