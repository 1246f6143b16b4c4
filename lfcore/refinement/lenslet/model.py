"""The forward model with which crops are deconvolved while their PSF is being fitted."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lfcore.calibration.scope import LensletScope
from lfcore.lenslets.resample import join_cells, split_cells
from lfcore.operators.lenslet.cells import LensletOperator, batch_first, lenslets_first
from lfcore.operators.lenslet.fft import DROPPED_AMPLITUDE, FftOperator
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.optics.aberrations import Aberrations
from lfcore.optics.parameters import Optics
from lfcore.optics.psf import ROUGH, PsfGrid, plane_psf
from lfcore.optics.pupil import parallax_lenslets_per_um

VOXELS = 4
# Planes lie at least this far apart, in lenslets of parallax, and are at most so many.
_LEAST_PARALLAX_STEP, _MOST_PLANES = 0.4, 29
# Planes beyond this parallax would take too long, and hold little detail.
_MOST_PARALLAX = 20
# The planes reach past the specimen by up to this share of its depth.
_MARGIN_SHARE = 0.5
# The sum over the pupil has room for one that the fit widens by this many samples to each side.
_SPARE_PUPIL_STEPS = 2


@dataclass(frozen=True)
class CropModel:
    """All but the aberrations that fixes the forward model of crops of (rows, columns) `lenslets`.

    `kept` is the (N, N) mask of the measured pixels under a lenslet. The `optics` give the planes,
    and each keeps one of the `grids`, so that the model changes smoothly with its aberrations.
    """

    optics: Optics
    kept: Tensor
    lenslets: tuple[int, int]
    grids: list[PsfGrid]
    device: torch.device

    @classmethod
    def of(
        cls,
        scope: LensletScope,
        kept: Tensor,
        lenslets: tuple[int, int],
        depths_um: tuple[float, float],
        device: torch.device,
        *,
        fine: bool = False,
    ) -> Self:
        """Return the model of a scope, with planes from the lowest of `depths_um` to the highest.

        A `fine` model has planes that are half as far apart.
        """
        aberrations = scope.aberrations
        lenslet_um = 1 / parallax_lenslets_per_um(scope.optics, aberrations)
        finest, farthest = _LEAST_PARALLAX_STEP * lenslet_um, _MOST_PARALLAX * lenslet_um
        low, high = np.clip(depths_um, -farthest, farthest).tolist()
        # Spare planes take up the smooth light around the specimen's structure.
        spare = max(finest * (_MOST_PLANES - 1) - (high - low), 0)
        margin = 0 if fine else min(spare / 2, _MARGIN_SHARE * (high - low))
        step = max(finest, (high - low) / (_MOST_PLANES - 1)) / (2 if fine else 1)
        low, high = low - margin, high + margin
        first, last = math.floor(low / step + 0.5) * step, math.ceil(high / step - 0.5) * step
        optics = replace(scope.optics, z_min_um=first, z_max_um=max(first, last), z_step_um=step)
        return cls(optics, kept, lenslets, [], device).near(aberrations)

    def near(self, aberrations: Aberrations) -> Self:
        """Return the model with the grids that suit these aberrations, and others near them."""
        optics, pixels = self.optics, len(self.kept)
        grids = (
            PsfGrid.of(optics, z, pixels, VOXELS, aberrations, ROUGH) for z in optics.depths_um
        )
        roomy = [replace(one, pupil_steps=one.pupil_steps + _SPARE_PUPIL_STEPS) for one in grids]
        return replace(self, grids=roomy)

    def kernel(self, aberrations: Aberrations) -> Kernel:
        """Compute the PSF for these aberrations."""
        optics, pixels = self.optics, len(self.kept)
        planes = [
            plane_psf(optics, z_um, pixels, VOXELS, aberrations, grid)
            for z_um, grid in zip(optics.depths_um, self.grids, strict=True)
        ]
        return Kernel(
            optics, pixels, VOXELS, planes, optics.depths_um, aberrations, symmetric=False
        )

    def operator(self, kernel: Kernel, dropped: float = DROPPED_AMPLITUDE) -> LensletOperator:
        """Return the forward model of one of this model's kernels."""
        return FftOperator(
            kernel, self.lenslets, kept=self.kept, device=self.device, dropped=dropped
        )


def as_planes(volumes: Tensor) -> Tensor:
    """Return volumes in the operator's layout as (batch, z, y, x), with their periodic margin."""
    return join_cells(torch.unflatten(lenslets_first(volumes), 3, (-1, VOXELS, VOXELS)))


def as_cells(planes: Tensor) -> Tensor:
    """Return the result of `as_planes` in the operator's layout."""
    return batch_first(split_cells(planes, VOXELS).flatten(3))


def derivative(planes: Tensor, axis: int) -> Tensor:
    """Return the derivative of periodic (batch, z, y, x) volumes along y or x, for each lenslet."""
    length = planes.shape[axis]
    waves = 2j * math.pi * torch.fft.rfftfreq(length, 1 / VOXELS, device=planes.device)
    spectra = torch.fft.rfft(planes.movedim(axis, -1)) * waves
    result: Tensor = torch.fft.irfft(spectra, length).movedim(-1, axis)
    return result
