"""The PSF arranged as a convolution kernel over the lenslet grid."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.common.filters import gaussian_blur, overlap_matrix
from lfcore.io.cache import cached
from lfcore.optics.given_psf import MAX_PSF_BYTES, MAX_PSF_RADIUS_LENSLETS, GivenPsf
from lfcore.optics.parameters import Optics
from lfcore.optics.psf import (
    NO_ABERRATION,
    Aberration,
    mix_quarter_images,
    plane_psf,
    support_radius,
    tent_weights,
)

# Raise this with any change to the values of the PSF or the operator, to leave cached ones behind.
_REVISION = 4


@dataclass(frozen=True)
class Kernel:
    """The PSF of every plane, as `plane_psf` gives it."""

    optics: Optics
    pixels: int
    voxels: int
    quarters: list[Tensor]
    cache_key: str | None = None
    given: GivenPsf | None = None

    @classmethod
    def compute(
        cls,
        optics: Optics,
        pixels: int,
        voxels: int,
        aberration: Aberration = NO_ABERRATION,
        *,
        progress: bool = False,
    ) -> Self:
        checked_radius(optics, pixels, voxels)
        depths = tqdm(optics.depths_um, "PSF", unit="plane", delay=2, disable=not progress)
        quarters = [plane_psf(optics, z, pixels, voxels, aberration) for z in depths]
        return cls(optics, pixels, voxels, quarters)

    @classmethod
    def from_given(cls, given: GivenPsf, optics: Optics, pixels: int, voxels: int) -> Self:
        n, quarters = given.pixels, []
        for plane in given.planes:
            images = mix_quarter_images(torch.tensor(plane), tent_weights(n, voxels), n)
            if n != pixels:
                rebin = torch.kron(torch.eye(images.shape[-1] // n), overlap_matrix(n, pixels))
                images = rebin @ images @ rebin.T
            quarters.append(images)
        return cls(optics, pixels, voxels, quarters, given=given)

    @classmethod
    def of(cls, scope: Scope, voxels: int, *, progress: bool = False) -> Self:
        """The scope's own. It is kept on disk, as are the operators made from it."""
        optics, pixels, given = scope.optics, scope.pixels, scope.psf
        key = repr((_REVISION, scope.psf_traits, voxels))

        def compute() -> list[Tensor]:
            if given is None:
                return cls.compute(optics, pixels, voxels, progress=progress).quarters
            return cls.from_given(given, optics, pixels, voxels).quarters

        return cls(optics, pixels, voxels, cached(key, compute), key, given)

    @property
    def radius(self) -> int:
        """The widest support, in lenslets either side of a voxel's own."""
        return max(int(plane.shape[-1]) for plane in self.quarters) // self.pixels // 2

    @cached_property
    def white(self) -> Tensor:
        """(N, N): the share of a uniform specimen's light on each pixel under a lenslet."""
        n = self.pixels
        copies = torch.full([(self.voxels + 1) // 2], 2.0)
        copies[self.voxels // 2 :] = 1
        total = torch.zeros(n, n)
        for plane in self.quarters:
            image = torch.outer(copies, copies).flatten() @ plane.flatten(0, 1).flatten(1)
            side = plane.shape[-1] // n
            total += image.view(side, n, side, n).sum((0, 2))
        total += total.flip(0)
        return (total + total.flip(1)) / (4 * len(self.quarters) * self.voxels**2)

    @cached_property
    def lit(self) -> Tensor:
        """(N, N) bool: the pixels inside the pupil's image. The rest lie between lenslets."""
        return self.white >= 0.3 * self.white.max()

    @cached_property
    def gaps(self) -> Tensor:
        """(N, N) bool: the darkest pixels, usually in the corners between the pupils."""
        return self.white <= self.white.min() + 0.02 * self.white.max()

    @property
    def spill(self) -> float:
        """The light in the gaps over that in the pupil, for a uniform specimen."""
        return float(self.white[self.gaps].mean() / self.white[self.lit].mean())


def checked_radius(optics: Optics, pixels: int, voxels: int) -> int:
    """The radius that the computed PSF would have. One past the limits is refused."""
    radii = [support_radius(optics, z) for z in optics.depths_um]
    size = sum(4 * ((2 * r + 1) * pixels * ((voxels + 1) // 2)) ** 2 for r in radii)
    if max(radii) > MAX_PSF_RADIUS_LENSLETS or size > MAX_PSF_BYTES:
        raise InputError(
            f"for z from {optics.z_min_um:g} to {optics.z_max_um:g} µm the PSF would reach "
            f"{max(radii)} lenslets and take {size / 2**30:.1f} GB; the limits are {MAX_PSF_RADIUS_LENSLETS} "
            f"lenslets and {MAX_PSF_BYTES / 2**30:g} GB. Narrow z_min_um and z_max_um, or use fewer "
            "planes or voxels per lenslet"
        )
    return max(radii)


# JOINED:
# The limit on detail near the native plane, where a lenslet cannot resolve within its width.
#
# Solving for finer detail there prints the lenslet grid on the volume. So deconvolution solves for
# x = Bc, with a blur B that fades as the views' parallax fills the gaps. B is folded into the
# kernel, so it costs nothing in an iteration, and it is applied to c once at the end.


def smoothed_kernel(kernel: Kernel) -> Kernel:
    """The kernel of AB."""
    n, s = kernel.pixels, kernel.voxels
    quarters = list(kernel.quarters)
    for plane, sigma in native_widths(kernel.optics, s).items():
        # The blur reaches one lenslet further, and no more.
        offsets = torch.arange(-2 * s, 2 * s + 1)
        gaussian = (-0.5 * (offsets / sigma).square().clamp(max=25)).exp() * (offsets.abs() <= s)
        table = gaussian / gaussian.sum()
        weights = table[2 * s + torch.arange(-s, 2 * s) - torch.arange((s + 1) // 2)[:, None]]
        quarters[plane] = mix_quarter_images(quarters[plane], weights, n)
    return replace(
        kernel, quarters=quarters, cache_key=kernel.cache_key and f"B {kernel.cache_key}"
    )


def smooth_native_planes(volume: Tensor, optics: Optics, voxels: int) -> Tensor:
    """Apply B to a (..., z, y, x) volume, in place."""
    for plane, sigma in native_widths(optics, voxels).items():
        volume[..., plane, :, :] = gaussian_blur(volume[..., plane, :, :], (sigma, sigma))
    return volume


def native_widths(optics: Optics, voxels: int) -> dict[int, float]:
    """The σ in voxels of each plane that has one worth applying."""
    sigmas = (
        0.4 * voxels * math.exp(-abs(z) * optics.parallax_lenslets_per_um / 3)
        for z in optics.depths_um
    )
    return {plane: sigma for plane, sigma in enumerate(sigmas) if sigma > 0.4}
