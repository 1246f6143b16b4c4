"""A Fourier microscope's PSF on the grid of samples that its operator works on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.optics.parameters import FourierOptics
from lfcore.optics.views import ViewPsf, Views, patch_centroids, view_slopes

from .fields import Fields


@dataclass(frozen=True, eq=False)
class ViewKernel:
    """The image of one voxel in each of V views, on samples that are as wide as a voxel.

    Each of the `planes` is (V, height, width). `corners` is (planes, V, 2): the (y, x) of each
    image's first sample in its view's field, less the voxel's own place in the volume. The other
    fields are those of `Sampling`.
    """

    planes: list[Tensor]
    corners: NDArray[np.int_]
    voxels: int
    view_pixel_um: float
    depths_um: Sequence[float]
    z_step_um: float
    parallax_per_um: float
    cutoff_cycles: float

    @classmethod
    def of(
        cls,
        psf: ViewPsf,
        depths_um: Sequence[float],
        optics: FourierOptics,
        views: Views,
        fields: Fields,
        voxels: int,
    ) -> Self:
        """Sample a PSF with planes at `depths_um`, for `voxels` across a view pixel.

        The views get their fitted places and brightness.
        """
        sample_um, pixel_um = optics.view_pixel_um / voxels, optics.sample_pixel_um
        # The PSF is that of the voxel just past the volume's middle, at one voxel to a pixel.
        centres_px = fields.centres - np.divide(fields.shape, 2) - fields.corners
        moves_um = views.displacements_um(depths_um)
        starts = (centres_px * pixel_um + (psf.corners_um + moves_um)[..., ::-1]) / sample_um
        gains = torch.ones(len(views), 1, 1)
        if views.brightness is not None:
            gains[:, 0, 0] = torch.from_numpy(views.brightness / psf.brightness)
        planes, corners = [], []
        for patches, start in zip(psf.planes, starts, strict=True):
            (top, down), (left, across) = (
                _resampling(start[:, axis], patches.shape[1 + axis], psf.pixel_um / sample_um)
                for axis in (0, 1)
            )
            images = (down @ torch.tensor(patches) @ across.mT).clamp_(min=0) * gains
            planes.append(images / images.sum())
            corners.append(np.stack([top, left], 1))
        slopes = view_slopes(psf.centroids_um + moves_um, depths_um)
        return cls(
            planes,
            np.array(corners),
            voxels,
            optics.view_pixel_um,
            depths_um,
            optics.z_step_um,
            max(float(np.hypot(*slopes.T).max()), 1e-3) / optics.view_pixel_um,
            psf.cutoff_per_um * optics.view_pixel_um,
        )

    @property
    def centroids(self) -> NDArray[np.float64]:
        """The (planes, V, 2) centre (y, x) of each image's light, counted as the `corners` are."""
        within = patch_centroids([plane.numpy() for plane in self.planes])
        return np.asarray(self.corners + within[..., ::-1])

    @property
    def reach(self) -> int:
        """The furthest that a voxel's light falls from its own place along y or x, in samples."""
        sizes = np.array([plane.shape[1:] for plane in self.planes])[:, None]
        return int(max(-self.corners.min(), (self.corners + sizes - 1).max(), 0))

    def reach_without(self, share: float) -> int:
        """Return the `reach` of all but this share of each plane's light, along y and along x."""
        furthest = 0
        for images, corners in zip(self.planes, self.corners, strict=True):
            for axis, lines in enumerate((images.sum(2).numpy(), images.sum(1).numpy())):
                distances = np.abs(corners[:, axis, None] + np.arange(lines.shape[1]))
                within = np.bincount(distances.ravel(), lines.ravel()).cumsum()
                furthest = max(furthest, int(np.searchsorted(within, (1 - share) * within[-1])))
        return furthest


def _resampling(
    starts: NDArray[np.float64], count: int, width: float
) -> tuple[NDArray[np.int_], Tensor]:
    """Return each view's first sample, and its (V, samples, count) matrix from a patch's pixels.

    The `count` pixels begin at the (V,) places `starts`, and each is `width` samples wide. A voxel
    and a sample are both boxes, so together they weigh the pixels by a tent. Where they are no
    wider than the pixels, the patch is only interpolated, by Keys' cubic.
    """
    is_cubic, scale = width > 0.99, max(width, 1)
    reach = scale * (2 if is_cubic else 1)
    first = np.floor(starts - reach + 1e-6).astype(int) + 1
    places = torch.from_numpy(starts - first).float()[:, None, None] + width * torch.arange(count)
    samples = torch.arange(math.ceil((count - 1) * width + 2 * reach))
    t = (places - samples[:, None]).abs() / scale
    weights = (1 - t).clamp(min=0)
    if is_cubic:
        near, far = (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2
        weights = near.where(t <= 1, far) * (t < 2)
    return first, weights
