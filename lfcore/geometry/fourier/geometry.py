"""The `Geometry` of a Fourier microscope, whose lenslets each give one view of the whole field."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from lfcore.calibration.scope import FourierScope
from lfcore.operators.base import MEMORY_BYTES
from lfcore.operators.fourier.fields import Fields
from lfcore.operators.fourier.kernel import ViewKernel
from lfcore.operators.fourier.operator import FourierOperator
from lfcore.optics.fourier_psf import computed_psf
from lfcore.optics.parameters import BLOCK_PX
from lfcore.optics.views import ViewPsf

from ..base import Preprocessor
from .correction import ViewCorrector
from .other_depths import FourierOtherDepths


class FourierGeometry:
    """The `Geometry` of lenslets in the pupil plane, with `voxels` across a view pixel.

    A view pixel is a block of `BLOCK_PX` camera pixels to a side. The views are binned to the
    volume's own voxels, and nothing finer than a camera pixel is solved for.
    """

    def __init__(self, scope: FourierScope, voxels: int, device: torch.device) -> None:
        self.scope, self.voxels, self.device = scope, min(voxels, BLOCK_PX), device
        self.depths_um: Sequence[float] = scope.optics.depths_um
        shape = scope.frame_shape
        self.fields = Fields.of(
            scope.views, scope.optics.sample_pixel_um, shape, scope.view_shape(shape)
        )

    @cached_property
    def psf(self) -> ViewPsf:
        """The scope's measured PSF, or else the one that its optics give."""
        return self.scope.psf or computed_psf(self.scope.optics, self.scope.views, self.depths_um)

    @cached_property
    def kernel(self) -> ViewKernel:
        """The PSF on the geometry's own grid of voxels."""
        scope = self.scope
        return ViewKernel.of(
            self.psf, self.depths_um, scope.optics, scope.views, self.fields, self.voxels
        )

    @cached_property
    def measured(self) -> Tensor:
        """The (V, height, width) mask of the pixels that each view measures.

        The optics blur the edge of a field stop, so it leaves out a rim as wide as a point's image.
        """
        if self.scope.optics.cut_views and self.fields.stop == "square":
            return self.fields.owned
        rim_px = BLOCK_PX / self.kernel.cutoff_cycles
        return replace(self.fields, half_size=(self.fields.half_size - rim_px).clip(1)).owned

    @property
    def other_depths(self) -> FourierOtherDepths | None:
        """The optics at any depth, or None if a measured PSF has too few planes to go on from."""
        return FourierOtherDepths.of(self.scope, self.psf, self.fields, self.voxels, self.device)

    def voxel_size_um(self, voxels: int) -> tuple[float, float, float]:
        """Return the (z, y, x) size of a voxel, with this many of them across a view pixel."""
        return self.scope.optics.voxel_size_um(voxels)

    def field_of_view(self, frame_shape: tuple[int, int]) -> Tensor:
        """Return the (rows, columns) mask of the view pixels that are mostly measured."""
        rows, columns = self.scope.view_shape(frame_shape)
        blocks = self.measured.any(0).view(rows, BLOCK_PX, columns, BLOCK_PX)
        return blocks.sum((1, 3)) >= BLOCK_PX**2 / 2

    def preprocessor(self, frame_shape: tuple[int, int]) -> Preprocessor:
        """Set up a `ViewCorrector` for raw frames of this (height, width)."""
        self.scope.view_shape(frame_shape)
        return ViewCorrector(self.scope, self.fields, self.measured, self.kernel, self.device).send

    def forward_model(
        self,
        view_shape: tuple[int, int],
        *,
        voxels: int | None = None,
        smoothed: bool = False,
        memory_bytes: int = MEMORY_BYTES,
    ) -> FourierOperator:
        """Build the forward model for whole views, or for patches, which have no neighbours.

        It always has the geometry's own voxels, and no plane needs smoothing.
        """
        fields = self.fields if view_shape == self.fields.view_shape else None
        return FourierOperator(
            self.kernel, view_shape, fields, device=self.device, memory_bytes=memory_bytes
        )
