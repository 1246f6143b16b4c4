"""The PSF arranged as a convolution kernel over the lenslet grid.

A lenslet's cell has N×N pixels on the sensor, and S×S voxels in each plane of the volume. Moving a
voxel by a whole lenslet moves its image by one, so the images of one cell's voxels give them all.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.common.errors import InputError
from lfcore.common.filters import overlap_matrix
from lfcore.common.progress import check_cancelled
from lfcore.io.cache import cached
from lfcore.optics.aberrations import IDEAL, Aberrations
from lfcore.optics.cell_images import mix_images, symmetric_quarter, tent_weights
from lfcore.optics.given_psf import MAX_PSF_BYTES, MAX_PSF_RADIUS_LENSLETS, GivenPsf
from lfcore.optics.parameters import Optics
from lfcore.optics.psf import FULL, Detail, PsfGrid, plane_psf, support_radius
from lfcore.optics.pupil import parallax_lenslets_per_um

# Raise this with any change to the values of the PSF or the operator, to leave cached ones behind.
_REVISION = 5
# A pixel lies in the pupil's image if a uniform specimen gives it this share of the brightest
# pixel's light, and in a gap if it is within this share of the darkest.
_LIT_SHARE, _GAP_SHARE = 0.3, 0.02
# The σ of the blur at the native plane, the parallax over which it falls to 1/e, and the least σ
# that is worth applying.
_NATIVE_BLUR_LENSLETS, _NATIVE_FADE_LENSLETS, _LEAST_BLUR_VOXELS = 0.4, 3, 0.4


class PsfSource(Protocol):
    """What a kernel is computed from. A `Scope` is one."""

    @property
    def optics(self) -> Optics:
        """The microscope's optics, with the planes to reconstruct."""

    @property
    def pixels(self) -> int:
        """The number N of pixels across a lenslet in a rectified frame."""

    @property
    def aberrations(self) -> Aberrations:
        """The microscope's fitted departures from its optics."""

    @property
    def psf(self) -> GivenPsf | None:
        """The user's own PSF, or None if it is to be computed."""

    @property
    def psf_traits(self) -> Mapping[str, Any]:
        """The typed values that determine the PSF. With the aberrations, they key its cache."""


@dataclass(frozen=True)
class Kernel:
    """The image on the sensor of each voxel in one lenslet's cell, with N `pixels` and S `voxels`.

    Each of the `planes` is (S, S, W, W): a voxel's place in the cell, and its image, which spans an
    odd number of lenslets. A `symmetric` kernel holds only the first ⌈S/2⌉×⌈S/2⌉ places, as the
    others' images are their mirror images. The planes lie at `depths_um`. `given` is the user's own
    PSF, if it was made from one.
    """

    optics: Optics
    pixels: int
    voxels: int
    planes: list[Tensor]
    depths_um: Sequence[float]
    aberrations: Aberrations = IDEAL
    cache_key: str | None = None
    given: GivenPsf | None = None
    symmetric: bool = True

    @classmethod
    def compute(
        cls,
        optics: Optics,
        pixels: int,
        voxels: int,
        aberrations: Aberrations = IDEAL,
        *,
        depths_um: Sequence[float] | None = None,
        detail: Detail = FULL,
        progress: bool = False,
    ) -> Self:
        """Compute the kernel by wave optics, at the optics' own depths or at `depths_um`."""
        depths_um, symmetric = depths_um or optics.depths_um, aberrations.symmetric
        checked_radius(optics, pixels, voxels, aberrations, depths_um)
        planes = []
        for z_um in tqdm(depths_um, "PSF", unit="plane", delay=2, disable=not progress):
            grid = PsfGrid.of(optics, z_um, pixels, voxels, aberrations, detail)
            images = plane_psf(optics, z_um, pixels, voxels, aberrations, grid)
            if symmetric:
                # The sums over the pupil leave a trace of asymmetry, which is averaged away.
                images = symmetric_quarter(images)
                images = (images + images.permute(1, 0, 3, 2)) / 2
            planes.append(images)
        return cls(optics, pixels, voxels, planes, depths_um, aberrations, symmetric=symmetric)

    @classmethod
    def from_given(cls, given: GivenPsf, optics: Optics, pixels: int, voxels: int) -> Self:
        """Resample a user's own PSF to these numbers of pixels and voxels across a lenslet."""
        n, places, planes = given.pixels, _stored_places(voxels, given.symmetric), []
        size = _nbytes([plane.shape[-1] // n // 2 + 1 for plane in given.planes], pixels, places)
        if size > MAX_PSF_BYTES:
            raise InputError(
                f"at {voxels} voxels per lenslet the PSF would take {size / 2**30:.1f} GB, and the "
                f"limit is {MAX_PSF_BYTES / 2**30:g} GB; use fewer planes or voxels per lenslet"
            )
        for plane in given.planes:
            check_cancelled()
            images = mix_images(torch.tensor(plane), tent_weights(n, voxels)[:places], n)
            if n != pixels:
                rebin = torch.kron(torch.eye(images.shape[-1] // n), overlap_matrix(n, pixels))
                images = rebin @ images @ rebin.T
            planes.append(images)
        return cls(
            optics, pixels, voxels, planes, optics.depths_um, given=given, symmetric=given.symmetric
        )

    @classmethod
    def of(cls, scope: PsfSource, voxels: int, *, progress: bool = False) -> Self:
        """Return a scope's own kernel. It is cached on disk, as are the operators made from it."""
        optics, pixels, given = scope.optics, scope.pixels, scope.psf
        aberrations = scope.aberrations
        key = repr((_REVISION, scope.psf_traits, aberrations, voxels))

        def compute() -> list[Tensor]:
            if given is None:
                return cls.compute(optics, pixels, voxels, aberrations, progress=progress).planes
            return cls.from_given(given, optics, pixels, voxels).planes

        planes, symmetric = cached(key, compute), (given or aberrations).symmetric
        return cls(
            optics, pixels, voxels, planes, optics.depths_um, aberrations, key, given, symmetric
        )

    def unfolded(self) -> Self:
        """Return the same kernel with the images of all S×S voxels, and not only of a quarter."""
        if not self.symmetric:
            return self
        planes = self.planes
        for axis in (0, 1):
            mirrored = (p.narrow(axis, 0, self.voxels // 2).flip(axis, axis + 2) for p in planes)
            planes = [torch.cat(halves, axis) for halves in zip(planes, mirrored, strict=True)]
        return replace(self, planes=planes, cache_key=None, symmetric=False)

    def smoothed(self) -> Self:
        """Return the kernel of AB: a blur B of the planes, followed by the projection A.

        B has the widths of `native_blur_voxels`. Near the native plane a lenslet cannot resolve
        within its own width, and solving for finer detail prints the lenslet grid on the volume. So
        deconvolution solves for c in x = Bc. With B in the kernel it costs nothing in an iteration,
        and is applied to c once at the end.
        """
        n, s, planes = self.pixels, self.voxels, list(self.planes)
        for plane, sigma in self.native_blur_voxels.items():
            # The blur reaches one lenslet further, and no more.
            offsets = torch.arange(-2 * s, 2 * s + 1)
            gaussian = (-0.5 * (offsets / sigma).square().clamp(max=25)).exp()
            gaussian *= offsets.abs() <= s
            places = torch.arange(len(planes[plane]))[:, None]
            weights = (gaussian / gaussian.sum())[2 * s + torch.arange(-s, 2 * s) - places]
            planes[plane] = mix_images(planes[plane], weights, n)
        return replace(self, planes=planes, cache_key=self.cache_key and f"B {self.cache_key}")

    @property
    def native_blur_voxels(self) -> dict[int, float]:
        """The σ of the blur that removes detail too fine to resolve, by the index of the plane.

        It is widest at the native plane, z = 0, and planes that need no blur are left out.
        """
        sigmas = {}
        for plane, z_um in enumerate(self.depths_um):
            fade = math.exp(-abs(z_um) * self.parallax_per_um / _NATIVE_FADE_LENSLETS)
            if (sigma := _NATIVE_BLUR_LENSLETS * self.voxels * fade) > _LEAST_BLUR_VOXELS:
                sigmas[plane] = sigma
        return sigmas

    @property
    def parallax_per_um(self) -> float:
        """The distance in lenslets that the steepest ray moves for each µm of defocus."""
        return parallax_lenslets_per_um(self.optics, self.aberrations)

    @property
    def radius(self) -> int:
        """How many lenslets the widest image reaches to either side of its voxel's own lenslet."""
        return max(int(plane.shape[-1]) for plane in self.planes) // self.pixels // 2

    @cached_property
    def white(self) -> Tensor:
        """The (N, N) share of a uniform specimen's light that falls on each pixel of a cell."""
        n = self.pixels
        # In a symmetric kernel, each place off the cell's middle stands for its mirror image too.
        copies = torch.ones(len(self.planes[0]))
        copies[: self.voxels - len(copies)] = 2
        total = torch.zeros(n, n)
        for plane in self.planes:
            image = torch.outer(copies, copies).flatten() @ plane.flatten(0, 1).flatten(1)
            side = plane.shape[-1] // n
            total += image.view(side, n, side, n).sum((0, 2))
        for axis in (0, 1) if self.symmetric else ():
            total = (total + total.flip(axis)) / 2
        return total / (len(self.planes) * self.voxels**2)

    @cached_property
    def lit(self) -> Tensor:
        """An (N, N) mask of the pixels inside the pupil's image. The rest lie between lenslets."""
        return self.white >= _LIT_SHARE * self.white.max()

    @cached_property
    def gaps(self) -> Tensor:
        """An (N, N) mask of the darkest pixels, usually in the corners between the pupils."""
        return self.white <= self.white.min() + _GAP_SHARE * self.white.max()

    @property
    def spill(self) -> float:
        """The mean light of the `gaps` over that of the `lit` pixels, for a uniform specimen."""
        return float(self.white[self.gaps].mean() / self.white[self.lit].mean())


def checked_radius(
    optics: Optics,
    pixels: int,
    voxels: int,
    aberrations: Aberrations = IDEAL,
    depths_um: Sequence[float] | None = None,
) -> int:
    """Return the radius in lenslets that the computed PSF would have, or refuse one too large."""
    depths_um = depths_um or optics.depths_um
    radii = [support_radius(optics, z, aberrations) for z in depths_um]
    size = _nbytes(radii, pixels, _stored_places(voxels, aberrations.symmetric))
    if max(radii) > MAX_PSF_RADIUS_LENSLETS or size > MAX_PSF_BYTES:
        raise InputError(
            f"for z from {depths_um[0]:g} to {depths_um[-1]:g} µm the PSF would reach "
            f"{max(radii)} lenslets and take {size / 2**30:.1f} GB; the limits are "
            f"{MAX_PSF_RADIUS_LENSLETS} lenslets and {MAX_PSF_BYTES / 2**30:g} GB. Narrow the "
            "z range (z_min_um and z_max_um, or --z), or use fewer planes or voxels per lenslet"
        )
    return max(radii)


def _stored_places(voxels: int, symmetric: bool) -> int:
    """Return how many of the `voxels` across a cell have their images in a kernel."""
    return (voxels + 1) // 2 if symmetric else voxels


def _nbytes(radii: Sequence[int], pixels: int, places: int) -> int:
    """Return the size of a kernel whose planes reach these numbers of lenslets to either side."""
    return sum(4 * ((2 * radius + 1) * pixels * places) ** 2 for radius in radii)
