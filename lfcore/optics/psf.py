"""The wave-optics point spread function (PSF) of a light-field microscope (Broxton et al. 2013).

`plane_psf` computes it for one depth z, in three steps. A point's field in the image plane is the
scalar Debye integral over the pupil radius u, where sin θ = u·NA/n and r is the distance from the
point's image, in the sample's scale:

    U(r) = ∫₀¹ exp(2πi·n·z·(cos θ − 1)/λ) · J₀(2π·NA·r·u/λ) · u/√(cos θ) du

Each lenslet multiplies the field by its aperture A and the phase of its focal length f, at the
distance s from its centre:

    T(s) = A(s) · exp(−iπ·s²/(λ·f))

Fresnel propagation over the gap d, at the spatial frequencies k, gives the intensity on the sensor,
which each pixel sums over its area:

    h = |F⁻¹[F[U·T] · exp(−iπ·λ·d·k²)]|²

A "cell" is the square of the sample that one lenslet covers. The PSF repeats from cell to cell, and
is mirror-symmetric, so only a quarter of one cell is stored.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from lfcore.common.progress import check_cancelled

from .parameters import Optics

# The field is kept for this many periods of the objective's cutoff frequency beyond the cone of
# rays, which takes in its first diffraction rings.
_RING_PERIODS = 6
# Once the cone of rays is wider than this many lenslets, fewer points in a cell are imaged, in
# proportion, but never fewer than so many across.
_SHARP_RADIUS_LENSLETS, _MIN_POINTS = 4, 3
# The field behind the lenslets is sampled this many times for each cycle of its bandwidth.
_SAMPLES_PER_CYCLE = 1.4
# The radial profile is read at the nearest entry, so it needs this many entries for each cycle.
_PROFILE_STEPS_PER_CYCLE = 64
# The Bessel functions of this many radii take a fraction of a second, even in the widest PSF.
_RADII_BETWEEN_CHECKS = 1024


@dataclass(frozen=True)
class Aberration:
    """An objective's departures from the ideal that keep its rotational symmetry.

    At the pupil radius u, the phase gains `spherical_waves`·(u⁴ − u²) waves, and the intensity is
    multiplied by `edge_transmission`^(u²).
    """

    spherical_waves: float = 0.0
    edge_transmission: float = 1.0


NO_ABERRATION = Aberration()


def support_radius(optics: Optics, z_um: float) -> int:
    """Return how many lenslets a voxel at this depth lights, to either side of its own."""
    spill = max(0.0, optics.pupil_fill - 1) / 2
    return math.ceil(_field_radius(optics, z_um) + 0.5 + spill)


def plane_psf(
    optics: Optics, z_um: float, pixels: int, voxels: int, aberration: Aberration = NO_ABERRATION
) -> Tensor:
    """Compute the PSF at one depth: the images of the voxels in one quarter of a cell.

    With N `pixels` and S `voxels` per lenslet and support radius R, the shape is (⌈S/2⌉, ⌈S/2⌉,
    (2R+1)·N, (2R+1)·N): the voxel's (y, x) from the cell's first corner, then the sensor. The other
    voxels' images are mirror images. Each sums to the share of the voxel's light that the lenslets
    pass. A voxel's light falls off linearly from its centre, as the weights of linear interpolation
    do.

    It calls `check_cancelled` between its steps, so that it can be broken off.
    """
    # The image is band-limited in the point's position, and the more so the further out of
    # focus, so a few points per cell integrate it. That matters most where the image is widest.
    cone_lenslets = abs(z_um) * optics.parallax_lenslets_per_um
    cycles = optics.cycles_per_lenslet / max(1, cone_lenslets / _SHARP_RADIUS_LENSLETS)
    points = voxels * math.ceil(max(cycles, _MIN_POINTS) / voxels)
    images = _point_images(optics, z_um, pixels, points, aberration)
    for axis in (0, 1):
        images = mix_images_along(tent_weights(points, voxels), images, axis, pixels)
    return images


def tent_weights(points: int, voxels: int) -> Tensor:
    """Return the (⌈S/2⌉, 3·points) weights that turn a cell's even `points` into S `voxels`.

    Each row has the triangular weights of one voxel in the first half of a cell, and sums to 1. The
    columns are the points of three cells in a row, with the voxel's own cell in the middle.
    """
    centres = torch.arange((voxels + 1) // 2)[:, None] + 0.5
    positions = (torch.arange(-points, 2 * points) + 0.5) * voxels / points
    weights = (max(1, voxels / points) - (positions - centres).abs()).clamp(min=0)
    return weights / weights.sum(1, keepdim=True)


def mix_quarter_images(quarter: Tensor, weights: Tensor, pixels: int) -> Tensor:
    """Return weighted sums of a plane's images, such as those of blurred or coarser voxels.

    `quarter` and the result are laid out as `plane_psf` returns them. `weights` has a row for
    each new position in half a cell, as from `tent_weights`, and applies along y and along x. Its
    rows span three cells, so the support grows by a lenslet to each side.
    """
    images, mirrored = pad(quarter, [pixels] * 4), weights.shape[1] // 3 // 2
    for axis in (0, 1):
        whole = torch.cat([images, images.narrow(axis, 0, mirrored).flip(axis, axis + 2)], axis)
        images = mix_images_along(weights, whole, axis, pixels)
    return images.contiguous()


def _field_radius(optics: Optics, z_um: float) -> float:
    """Return the radius, in lenslets, of the cone of rays and its first diffraction rings."""
    rings = max(1.0, _RING_PERIODS / optics.cycles_per_lenslet)
    return abs(z_um) * optics.parallax_lenslets_per_um + rings


def _point_images(
    optics: Optics, z_um: float, pixels: int, points: int, aberration: Aberration
) -> Tensor:
    """Return the (points, points, width, width) images of points spread over the central cell."""
    lenslets = 2 * support_radius(optics, z_um) + 1
    pitch_um, wavelength_um = optics.lenslet_pitch_um, optics.wavelength_um
    bandwidth = optics.cycles_per_lenslet + optics.lens_cycles
    oversampling = math.ceil(_SAMPLES_PER_CYCLE * bandwidth / pixels)
    samples = pixels * oversampling
    x = (torch.arange(lenslets * samples) + 0.5) / samples - lenslets / 2
    # An FFT is several times faster where its size has only small prime factors.
    size = samples * next(n for n in itertools.count(lenslets) if 210**8 % n == 0)

    lenslet_array = _lenslet_transmittance(optics, samples).repeat(lenslets, lenslets)
    frequency = torch.fft.fftfreq(size, pitch_um / samples)
    transfer = torch.exp(-1j * math.pi * wavelength_um * optics.sensor_gap_um * frequency**2)
    transfer = transfer[:, None] * transfer
    step = 1 / (_PROFILE_STEPS_PER_CYCLE * optics.cycles_per_lenslet)
    profile = _debye_integral(optics, z_um, step, aberration)

    width = lenslets * pixels
    images = torch.empty(points, points, width, width)
    offsets = (torch.arange(points) + 0.5) / points - 0.5
    # The square cell has 8-fold symmetry.
    for i, j in itertools.combinations_with_replacement(range((points + 1) // 2), 2):
        check_cancelled()
        radius = torch.hypot((x[:, None] - offsets[i]) / step, (x - offsets[j]) / step)
        field = profile.take(radius.add_(0.5).clamp_(max=len(profile) - 1).long())
        energy = torch.view_as_real(field).square().sum()
        check_cancelled()
        field = torch.fft.fft2(field.mul_(lenslet_array), (size, size))
        check_cancelled()
        field = torch.fft.ifft2(field.mul_(transfer))
        check_cancelled()
        power = torch.view_as_real(field)[: len(x), : len(x)].square()
        power = power.view(width, oversampling, -1).sum(1).view(width, width, -1)
        image = power @ (torch.ones(2 * oversampling) / energy)
        for (a, b), turned in (((i, j), image), ((j, i), image.T)):
            images[a, b] = turned
            images[-1 - a, b] = turned.flip(0)
            images[a, -1 - b] = turned.flip(1)
            images[-1 - a, -1 - b] = turned.flip(0, 1)
    return images


def _debye_integral(optics: Optics, z_um: float, step: float, aberration: Aberration) -> Tensor:
    """Return the field U at radii of 0, step, 2·step… lenslets, ending in a zero."""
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
    bessel = radius[:, None] * scaled
    for rows in torch.split(bessel, _RADII_BETWEEN_CHECKS):
        check_cancelled()
        torch.special.bessel_j0(rows, out=rows)
    coarse = bessel @ weights
    fine = interpolate(coarse.T[None], 4 * len(radius) - 3, mode="linear", align_corners=True)
    profile = torch.complex(*fine[0])
    profile[-1] = 0
    return profile


def _lenslet_transmittance(optics: Optics, samples: int) -> Tensor:
    """Return the (samples, samples) complex transmittance T of one lenslet."""
    x = (torch.arange(samples) + 0.5) / samples - 0.5
    radius = torch.hypot(x[:, None], x)
    edge = radius if optics.lenslet_shape == "round" else torch.maximum(x.abs()[:, None], x.abs())
    # Samples that the rim cuts pass their share of the light.
    open_area = ((optics.lenslet_fill_factor / 2 - edge) * samples + 0.5).clamp(0, 1)
    return torch.polar(open_area.sqrt(), -math.pi * optics.lens_cycles * radius**2)


def mix_images_along(weights: Tensor, images: Tensor, axis: int, pixels: int) -> Tensor:
    """Return weighted sums of the (y, x, height, width) `images` of a cell's points.

    The sums run over the points' y (`axis` 0) or x (`axis` 1), one for each row of `weights`. A row
    spans three cells. A neighbouring cell's images are the same ones, moved by one lenslet of
    `pixels`.
    """
    total = torch.zeros(())
    for cell, part in zip((-1, 0, 1), weights.chunk(3, 1), strict=True):
        if part.any():
            check_cancelled()
            summed = torch.tensordot(part, images, ([1], [axis])).movedim(0, axis)
            total = total + summed.roll(cell * pixels, axis + 2)
    return total
