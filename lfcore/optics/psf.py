"""The wave-optics point spread function (Broxton et al. 2013).

A point's field in the image plane is the Debye integral. The lenslets multiply it by their
aperture and phase, it propagates to the sensor, and each pixel sums the intensity on it.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from .parameters import Optics


@dataclass(frozen=True)
class Aberration:
    """Departures from an ideal objective that keep it round."""

    spherical_waves: float = 0.0
    edge_transmission: float = 1.0


NO_ABERRATION = Aberration()


def support_radius(optics: Optics, z_um: float) -> int:
    """Lenslets, either side of its own, that a voxel at this depth lights."""
    spill = max(0.0, optics.pupil_fill - 1) / 2
    return math.ceil(_field_radius(optics, z_um) + 0.5 + spill)


def _field_radius(optics: Optics, z_um: float) -> float:
    """The cone of rays and its first diffraction rings, in lenslets."""
    return abs(z_um) * optics.parallax_lenslets_per_um + max(1.0, 6 / optics.cycles_per_lenslet)


def plane_psf(
    optics: Optics, z_um: float, pixels: int, voxels: int, aberration: Aberration = NO_ABERRATION
) -> Tensor:
    """The images of the voxels in one quarter of a lenslet's cell, at one depth.

    With N `pixels` and S `voxels` per lenslet and support radius R, the shape is
    (⌈S/2⌉, ⌈S/2⌉, (2R+1)·N, (2R+1)·N): the voxel's (y, x) from the cell's first corner, then
    the sensor. The other voxels' images are mirror images. Each sums to the share of the
    voxel's light that the lenslets pass. A voxel is a tent, as in linear interpolation.
    """
    # The image is band-limited in the point's position, and the more so the further out of
    # focus, so a few points per cell integrate it. That matters most where the image is widest.
    cycles = optics.cycles_per_lenslet / max(1, abs(z_um) * optics.parallax_lenslets_per_um / 4)
    points = voxels * math.ceil(max(cycles, 3) / voxels)
    images = _point_images(optics, z_um, pixels, points, aberration)
    for axis in (0, 1):
        images = _sum_under(tent_weights(points, voxels), images, axis, pixels)
    return images


def tent_weights(points: int, voxels: int) -> Tensor:
    """(⌈S/2⌉, 3·points): the weight of evenly spread points in each voxel of half a cell."""
    centres = torch.arange((voxels + 1) // 2)[:, None] + 0.5
    positions = (torch.arange(-points, 2 * points) + 0.5) * voxels / points
    weights = (max(1, voxels / points) - (positions - centres).abs()).clamp(min=0)
    return weights / weights.sum(1, keepdim=True)


def mix_quarter_images(quarter: Tensor, weights: Tensor, pixels: int) -> Tensor:
    """New images for a quarter of a cell, as weighted sums of the present ones and their mirror
    images. Each row of `weights` spans three cells, so the support grows by a lenslet."""
    images, mirrored = pad(quarter, [pixels] * 4), weights.shape[1] // 3 // 2
    for axis in (0, 1):
        whole = torch.cat([images, images.narrow(axis, 0, mirrored).flip(axis, axis + 2)], axis)
        images = _sum_under(weights, whole, axis, pixels)
    return images.contiguous()


def _point_images(
    optics: Optics, z_um: float, pixels: int, points: int, aberration: Aberration
) -> Tensor:
    """(points, points, width, width) images of points spread evenly over the central cell."""
    lenslets = 2 * support_radius(optics, z_um) + 1
    pitch, wavelength = optics.lenslet_pitch_um, optics.wavelength_um
    oversampling = math.ceil(1.4 * (optics.cycles_per_lenslet + optics.lens_cycles) / pixels)
    samples = pixels * oversampling
    x = (torch.arange(lenslets * samples) + 0.5) / samples - lenslets / 2
    # An FFT is several times faster where its size has only small prime factors.
    size = samples * next(n for n in itertools.count(lenslets) if 210**8 % n == 0)

    array = _lenslet(optics, samples).repeat(lenslets, lenslets)
    frequency = torch.fft.fftfreq(size, pitch / samples)
    transfer = torch.exp(-1j * math.pi * wavelength * optics.sensor_gap_um * frequency**2)
    transfer = transfer[:, None] * transfer
    step = 1 / (64 * optics.cycles_per_lenslet)
    profile = _debye_profile(optics, z_um, step, aberration)

    width = lenslets * pixels
    images = torch.empty(points, points, width, width)
    offsets = (torch.arange(points) + 0.5) / points - 0.5
    # The square cell has 8-fold symmetry.
    for i, j in itertools.combinations_with_replacement(range((points + 1) // 2), 2):
        radius = torch.hypot((x[:, None] - offsets[i]) / step, (x - offsets[j]) / step)
        field = profile.take(radius.add_(0.5).clamp_(max=len(profile) - 1).long())
        energy = torch.view_as_real(field).square().sum()
        field = torch.fft.ifft2(torch.fft.fft2(field.mul_(array), (size, size)).mul_(transfer))
        power = torch.view_as_real(field)[: len(x), : len(x)].square()
        power = power.view(width, oversampling, -1).sum(1).view(width, width, -1)
        image = power @ (torch.ones(2 * oversampling) / energy)
        for (a, b), turned in (((i, j), image), ((j, i), image.T)):
            images[a, b] = turned
            images[-1 - a, b] = turned.flip(0)
            images[a, -1 - b] = turned.flip(1)
            images[-1 - a, -1 - b] = turned.flip(0, 1)
    return images


def _debye_profile(optics: Optics, z_um: float, step: float, aberration: Aberration) -> Tensor:
    """The field at radii 0, step, 2·step… lenslets from the point's image, ending in a zero."""
    reach = _field_radius(optics, z_um)
    # Bessel functions are slow, so every fourth radius is computed and the rest interpolated.
    radius = torch.arange(math.ceil(reach / (4 * step)) + 1) * 4 * step
    # Midpoint rule over the pupil, with several nodes to each turn of the phase.
    nodes = 64 + math.ceil(6 * reach * optics.cycles_per_lenslet)
    pupil = (torch.arange(nodes) + 0.5) / nodes
    cosine = (1 - (pupil * optics.numerical_aperture / optics.medium_index) ** 2).sqrt()
    waves = z_um * optics.medium_index / optics.wavelength_um * (cosine - 1)
    waves += aberration.spherical_waves * (pupil**4 - pupil**2)
    amplitude = pupil * cosine.rsqrt() * aberration.edge_transmission ** (pupil**2 / 2)
    weights = torch.view_as_real(torch.polar(amplitude, 2 * math.pi * waves))
    scaled = math.pi * optics.cycles_per_lenslet * pupil
    coarse = torch.special.bessel_j0(radius[:, None] * scaled) @ weights
    fine = interpolate(coarse.T[None], 4 * len(radius) - 3, mode="linear", align_corners=True)
    profile = torch.complex(*fine[0])
    profile[-1] = 0
    return profile


def _lenslet(optics: Optics, samples: int) -> Tensor:
    """The complex transmittance of one lenslet."""
    x = (torch.arange(samples) + 0.5) / samples - 0.5
    radius = torch.hypot(x[:, None], x)
    edge = radius if optics.lenslet_shape == "round" else torch.maximum(x.abs()[:, None], x.abs())
    # Samples that the rim cuts pass their share of the light.
    open_area = ((optics.lenslet_fill_factor / 2 - edge) * samples + 0.5).clamp(0, 1)
    return torch.polar(open_area.sqrt(), -math.pi * optics.lens_cycles * radius**2)


def _sum_under(weights: Tensor, images: Tensor, axis: int, pixels: int) -> Tensor:
    """Weighted sums, along one axis, of the images of the positions in a cell.

    Each row of `weights` spans three cells. A neighbouring cell's images are the same ones,
    moved along by a lenslet.
    """
    total = torch.zeros(())
    for cell, part in zip((-1, 0, 1), weights.chunk(3, 1), strict=True):
        if part.any():
            summed = torch.tensordot(part, images, ([1], [axis])).movedim(0, axis)
            total = total + summed.roll(cell * pixels, axis + 2)
    return total
