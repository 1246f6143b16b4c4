"""The `Geometry` of a microscope with a square lenslet grid in its image plane."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from lfcore.calibration.scope import LensletScope
from lfcore.operators.base import MEMORY_BYTES
from lfcore.operators.lenslet.cells import LensletOperator
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.selection import lenslet_operator

from ..base import Preprocessor
from .correction import FrameCorrector
from .other_depths import LensletOtherDepths


class LensletGeometry:
    """The `Geometry` of a lenslet grid, for volumes with `voxels` across each lenslet.

    Each lenslet is one pixel of the views, and each lit pixel under it belongs to one view. With
    `progress`, a PSF that is slow to compute shows a progress bar.
    """

    def __init__(
        self, scope: LensletScope, voxels: int, device: torch.device, *, progress: bool = False
    ) -> None:
        self.scope, self.voxels, self.device = scope, voxels, device
        self.depths_um: Sequence[float] = scope.optics.depths_um
        self._progress, self._layout = progress, lru_cache(1)(scope.layout)

    @cached_property
    def kernel(self) -> Kernel:
        """The scope's PSF on the geometry's own grid of voxels."""
        return self._kernel_at(self.voxels)

    @property
    def other_depths(self) -> LensletOtherDepths | None:
        """The optics at any depth. That PSF is computed, even if the scope's own is from a file.

        It is None if such a file has planes further out than a computed PSF may lie.
        """
        other = LensletOtherDepths(self.kernel, self.device)
        return other if max(map(abs, self.depths_um)) <= other.farthest_um else None

    def voxel_size_um(self, voxels: int) -> tuple[float, float, float]:
        """Return the (z, y, x) size of a voxel, with this many of them across a lenslet."""
        return self.scope.optics.voxel_size_um(voxels)

    def field_of_view(self, frame_shape: tuple[int, int]) -> Tensor:
        """Return the (rows, columns) mask of the lenslets that lie on a frame of this size."""
        return torch.from_numpy(self._layout(frame_shape).on_frame)

    def preprocessor(self, frame_shape: tuple[int, int]) -> Preprocessor:
        """Set up a `FrameCorrector` for raw frames of this (height, width)."""
        return FrameCorrector(self.scope, self._layout(frame_shape), self.kernel, self.device).send

    def forward_model(
        self,
        view_shape: tuple[int, int],
        *,
        voxels: int | None = None,
        smoothed: bool = False,
        memory_bytes: int = MEMORY_BYTES,
    ) -> LensletOperator:
        """Build the forward model for frames or patches of (rows, columns) lenslets."""
        kernel = self._kernel_at(voxels) if voxels and voxels != self.voxels else self.kernel
        kernel = kernel.smoothed() if smoothed else kernel
        # A pixel at the pupil's edge can be lit at one number of voxels, and not at another.
        kept = self.kernel.lit
        return lenslet_operator(
            kernel, view_shape, kept=kept, device=self.device, memory_bytes=memory_bytes
        )

    def _kernel_at(self, voxels: int) -> Kernel:
        return Kernel.of(self.scope, voxels, progress=self._progress)
