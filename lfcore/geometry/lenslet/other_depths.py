"""The `OtherDepths` of a lenslet grid: its optics outside the planes that a scope solves for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from lfcore.common.filters import overlap_matrix
from lfcore.io.cache import cached
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.selection import lenslet_operator
from lfcore.optics.given_psf import MAX_PSF_RADIUS_LENSLETS
from lfcore.optics.psf import ROUGH, support_radius, view_rays

from ..base import WideModel
from .depth_spectrum import EpipolarSpectrum, EpipolarViews

# With one voxel across a lenslet, the aliasing of the views passes for light from far away.
_WIDE_VOXELS = 2
# The row of epipolar views is so high and so long, in diameters of the pupil's image. The rim is
# left out, because it mixes with the neighbouring pupils. More views add time, and little else.
_ROW_HEIGHT, _ROW_LENGTH, _MOST_VIEWS = 0.34, 0.82, 7


@dataclass(frozen=True)
class LensletOtherDepths:
    """The optics of a scope's `own` kernel at any depth, for measurements of its lit pixels."""

    own: Kernel
    device: torch.device

    @property
    def parallax_per_um(self) -> float:
        """The distance in lenslets that the steepest ray moves for each µm of defocus."""
        return self.own.parallax_per_um

    @property
    def farthest_um(self) -> float:
        """The greatest defocus at which the PSF stays within `MAX_PSF_RADIUS_LENSLETS`."""
        in_focus = support_radius(self.own.optics, 0, self.own.aberrations)
        return (MAX_PSF_RADIUS_LENSLETS - in_focus) / self.parallax_per_um

    def spectrum(self, view_shape: tuple[int, int], faces: Sequence[float]) -> EpipolarSpectrum:
        """Return the depth spectrum for (rows, columns) lenslets, with slabs between `faces`."""
        return EpipolarSpectrum(self._epipolar_views(), view_shape, faces)

    def _epipolar_views(self) -> EpipolarViews:
        """Merge the pixels along the middle of each lenslet into a row and a column of views."""
        own, aberrations = self.own, self.own.aberrations.symmetric_part()
        fill = aberrations.pupil_fill(own.optics)
        # The two or three pixels at the centre are always taken, however small the pupil is.
        off_centre = ((torch.arange(own.pixels) - (own.pixels - 1) / 2).abs() - 1e-3).clamp(min=0)
        radius = min(fill, 1) * own.pixels / 2
        high = off_centre < max(_ROW_HEIGHT * radius, 0.5)
        long = off_centre < max(_ROW_LENGTH * radius, 1)
        merging = torch.zeros(min(int(long.sum()), _MOST_VIEWS), own.pixels)
        merging[:, long] = overlap_matrix(int(long.sum()), len(merging))
        row = high[:, None] * merging[:, None]

        def shifts(z_um: float) -> Tensor:
            white, moved = view_rays(own.optics, aberrations, own.pixels, z_um)
            return (row * white * moved[1]).sum((1, 2)) / (row * white).sum((1, 2))

        in_focus = shifts(0)
        weights = torch.cat([row, row.mT])[:, own.lit].T.contiguous().to(self.device)
        return EpipolarViews(
            merge=lambda cells: torch.stack((cells[0] @ weights).chunk(2, 2)),
            white=own.white[own.lit].view(1, 1, 1, -1).to(self.device),
            shifts=in_focus,
            slopes=shifts(1 / self.parallax_per_um) - in_focus,
        )

    def wide_model(
        self, depths_um: Sequence[float], view_shape: tuple[int, int], memory_bytes: int
    ) -> WideModel:
        """Build a rough model for (rows, columns) lenslets. It is cached on disk."""
        own = self.own
        key = repr((own.cache_key, ROUGH, _WIDE_VOXELS, list(depths_um)))
        grid = own.optics, own.pixels, _WIDE_VOXELS
        compute = partial(Kernel.compute, *grid, own.aberrations, depths_um=depths_um, detail=ROUGH)
        planes = cached(key, lambda: compute().planes)
        kernel = Kernel(
            *grid, planes, depths_um, own.aberrations, key, symmetric=own.aberrations.symmetric
        )
        # A PSF from a file may light pixels that have no mirror image.
        kernel = kernel if own.symmetric else kernel.unfolded()
        operator = lenslet_operator(
            kernel, view_shape, kept=own.lit, device=self.device, memory_bytes=memory_bytes
        )
        plane_index = torch.arange(len(depths_um)).repeat_interleave(_WIDE_VOXELS**2)
        return WideModel(operator, plane_index.to(self.device))
