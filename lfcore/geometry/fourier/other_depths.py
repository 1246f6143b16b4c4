"""The `OtherDepths` of a Fourier microscope: its optics outside the planes that it solves for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from lfcore.calibration.scope import FourierScope
from lfcore.common.filters import gaussian_blur
from lfcore.operators.fourier.fields import Fields
from lfcore.operators.fourier.kernel import ViewKernel
from lfcore.operators.fourier.operator import FourierOperator
from lfcore.optics.fourier_psf import MAX_PATCH_RADIUS_PX, computed_psf
from lfcore.optics.parameters import BLOCK_PX
from lfcore.optics.views import Rows, ViewPsf

from ..base import WideModel
from .depth_spectrum import ViewRays, ViewSpectrum, binned

# A measured PSF must move the views by this many pixels from end to end, to tell how they go on.
_LEAST_PARALLAX_PX = 1
# Defocus blurs a view into a disc, which counts as a Gaussian whose σ is this share of its width.
# That is a little too sharp, which a smoother specimen makes up for. Too blurred would fit nothing.
_BLUR_SHARE = 0.22
# A short stack hardly shows its blur grow. Its lenslets are taken to fill this share of their pitch
# at least.
_LEAST_FILL = 0.3
# The blur of a measured PSF's further planes is followed to so many σ.
_BLUR_SIGMAS = 3
# Far light is smooth, so the wide model has one voxel across a view pixel. Two take four times as
# long, and split the light little better.
_WIDE_VOXELS = 1


@dataclass(frozen=True, eq=False)
class FourierOtherDepths:
    """The optics of a scope at any depth, for measurements with `voxels` across a view pixel.

    `psf` is that of the scope's own planes. `slopes` is (V, 2): the (x, y) µm by which each view
    moves for a µm of z, without the fitted tilts.
    """

    scope: FourierScope
    psf: ViewPsf
    fields: Fields
    voxels: int
    device: torch.device
    slopes: Rows

    @classmethod
    def of(
        cls, scope: FourierScope, psf: ViewPsf, fields: Fields, voxels: int, device: torch.device
    ) -> Self | None:
        """Return them, or None if a measured PSF spans too little depth to show any parallax."""
        optics, slopes = scope.optics, scope.psf_slopes
        moved_um = np.ptp(slopes, axis=0).max() * np.ptp(optics.depths_um)
        if scope.psf and moved_um < _LEAST_PARALLAX_PX * optics.sample_pixel_um:
            return None
        return cls(scope, psf, fields, voxels, device, slopes)

    @cached_property
    def parallax_per_um(self) -> float:
        """The view pixels by which the outermost view moves for each µm of defocus."""
        return float(np.hypot(*self._tilted.T).max()) / self.scope.optics.view_pixel_um

    @cached_property
    def farthest_um(self) -> float:
        """The greatest defocus at which a point's image stays within `MAX_PATCH_RADIUS_PX`."""
        optics = self.scope.optics
        largest_um = (MAX_PATCH_RADIUS_PX - 1) * optics.sample_pixel_um
        if self.scope.psf is not None:
            return max(largest_um / (_BLUR_SIGMAS * self._blur), *map(abs, optics.depths_um))
        return (largest_um - self.scope.pupils.tail_um) / self.scope.pupils.spread

    def spectrum(self, view_shape: tuple[int, int], faces: Sequence[float]) -> ViewSpectrum:
        """Return the depth spectrum of the scope's whole views, with slabs between `faces`."""
        optics, views, fields = self.scope.optics, self.scope.views, self.fields
        depths_um, outermost = optics.depths_um, self.parallax_per_um * optics.view_pixel_um
        places_um = self.psf.centroids_um + views.displacements_um(depths_um)
        shifts_um = places_um.mean(0) - np.mean(depths_um) * self._tilted
        centres = (fields.centres - fields.corners) / BLOCK_PX
        shifts = centres + shifts_um[:, ::-1] / optics.view_pixel_um
        brightness = self.psf.brightness if views.brightness is None else views.brightness
        rays = ViewRays(
            torch.tensor(shifts - shifts.mean(0)).float(),
            torch.tensor(self._tilted[:, ::-1] / outermost).float(),
            torch.tensor(self._focus_um * self.parallax_per_um).float(),
            torch.full((len(views),), self._blur / outermost),
            torch.tensor(brightness / brightness.max()).float(),
        )
        field = fields.owned.view(-1, view_shape[0], BLOCK_PX, view_shape[1], BLOCK_PX).all((2, 4))
        return ViewSpectrum(rays, field, faces, self.voxels, self.device)

    def wide_model(
        self, depths_um: Sequence[float], view_shape: tuple[int, int], memory_bytes: int
    ) -> WideModel:
        """Build a model of the scope's whole views, which are binned to its coarse voxels."""
        optics, views = self.scope.optics, self.scope.views
        if self.scope.psf is None:
            psf = computed_psf(optics, views, depths_um)
        else:
            psf = self._carried_on(depths_um)
        kernel = ViewKernel.of(psf, depths_um, optics, views, self.fields, _WIDE_VOXELS)
        operator = FourierOperator(
            kernel, view_shape, self.fields, device=self.device, memory_bytes=memory_bytes
        )
        plane_index = torch.arange(len(depths_um), device=self.device)[:, None, None]
        shape, whole = (
            [per * count for count in view_shape] for per in (_WIDE_VOXELS, self.voxels)
        )
        return WideModel(
            operator, plane_index, partial(binned, shape=shape), partial(_unbinned, shape=whole)
        )

    @property
    def _tilted(self) -> Rows:
        """The `slopes` with the fitted tilts."""
        tilts = self.scope.views.tilts
        return self.slopes if tilts is None else self.slopes + tilts

    @cached_property
    def _blur(self) -> float:
        """The µm by which the σ of a point's image grows for each µm of defocus."""
        optics = self.scope.optics
        # Where lenslets touch, so do their discs.
        apart = np.linalg.norm(self.slopes[:, None] - self.slopes, axis=2)
        widest = max(float(np.median(np.sort(apart)[:, 1])), 1e-6)
        if self.scope.psf is None:
            width = 2 * self.scope.pupils.spread
        else:
            grown = np.ptp(self.psf.areas_um2, axis=0)
            defocus_um = np.abs(np.subtract.outer(optics.depths_um, self._focus_um)).max(0)
            width = max(np.median(np.sqrt(4 / np.pi * grown) / defocus_um), _LEAST_FILL * widest)
        return _BLUR_SHARE * min(float(width), widest)

    @cached_property
    def _focus_um(self) -> Rows:
        """The (V,) depth at which each view is sharpest, which differs among an XLFM's lenslets."""
        if self.scope.psf is None:
            return np.zeros(len(self.slopes))
        return np.asarray(np.take(self.scope.optics.depths_um, self.psf.areas_um2.argmin(0)), float)

    def _carried_on(self, depths_um: Sequence[float]) -> ViewPsf:
        """Return the measured PSF at any depths: its nearest plane, moved on and blurred more."""
        psf, own_um = self.psf, np.array(self.scope.optics.depths_um)
        planes, corners_um = [], []
        for z_um in depths_um:
            nearest = int(np.abs(own_um - z_um).argmin())
            growth = (z_um - self._focus_um) ** 2 - (own_um[nearest] - self._focus_um) ** 2
            sigmas = (self._blur / psf.pixel_um * np.sqrt(growth.clip(0))).tolist()
            margin = math.ceil(_BLUR_SIGMAS * max(sigmas))
            patches = pad(torch.tensor(psf.planes[nearest]), [margin] * 4)
            blurred = [gaussian_blur(one, (s, s)) for one, s in zip(patches, sigmas, strict=True)]
            planes.append(torch.stack(blurred).numpy())
            moved_um = (z_um - own_um[nearest]) * self.slopes - margin * psf.pixel_um
            corners_um.append(psf.corners_um[nearest] + moved_um)
        return ViewPsf(psf.pixel_um, planes, np.array(corners_um))


def _unbinned(values: Tensor, weight: Tensor, shape: Sequence[int]) -> Tensor:
    """Interpolate the measured samples of binned views, to (y, x) samples in each."""
    total, seen = (
        interpolate(one, tuple(shape), mode="bilinear") for one in (values * weight, weight)
    )
    return torch.div(total, seen.clamp_(min=1e-6))
