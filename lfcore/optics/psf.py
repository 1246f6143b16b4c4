"""The wave-optics point spread function (PSF) of a light-field microscope (Broxton et al. 2013).

A point's field in the pupil goes to the lenslets, which multiply it by their aperture and phase.
It then travels to the sensor by Fresnel's integral, and each pixel sums the intensity on it.

That model is evaluated here in the Fourier domain, which gives the images of all voxels at once.
Lengths are in lenslets. Let P(θ) be the pupil's field, tₘ the Fourier coefficients of the lenslet
array, and a = λ·gap/pitch². Give both the phase of their propagation, exp(−iπ·a·θ²) and
exp(−iπ·a·m²). A specimen with the lateral frequency q then draws the frequencies q + n on the
sensor, for whole n, with the weights

    Σ_θ P(θ + q)·P*(θ)·exp(−2πi·a·θ·n)  ×  Σₘ tₘ₊ₙ·tₘ*·exp(−2πi·a·m·q)  ×  exp(−2πi·a·q·n)

The two sums are the ambiguity functions of the pupil and of the lenslets. No symmetry is assumed.

A "cell" is the square of the sample that one lenslet covers, and the PSF repeats from cell to cell.
All of it is plain torch. So where an `Aberrations` holds tensors in place of numbers, gradients
reach them.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from lfcore.common.progress import check_cancelled

from .aberrations import IDEAL, Aberrations
from .parameters import Optics
from .pupil import parallax_lenslets_per_um, pupil_field

# The field is kept for this many periods of the objective's cutoff frequency beyond the cone of
# rays, which takes in its first diffraction rings.
_RING_PERIODS = 6
# Frequencies on the sensor are kept up to this many beyond a lenslet's cutoff, and up to this many
# cycles in a pixel. The lenslet array's own are kept up to this many beyond those of its rays.
_EXTRA_SENSOR_CYCLES, _MOST_CYCLES_PER_PIXEL, _EXTRA_LENSLET_CYCLES = 2, 1.5, 8
_APERTURE_SAMPLES_PER_CYCLE = 8
# Even the coarsest voxels keep this many cycles in a lenslet.
_LEAST_VOXEL_CYCLES = 2
# Rays up to this many times the `reach` apart count in full in the pupil's sum.
_FULL_WEIGHT_REACH = 1.25
# The pupil's image alone is quick to compute, so it has this many samples across the pupil.
_VIEW_PUPIL_SAMPLES = 96
# So many products of the pupil's field stay in the processor's cache.
_PRODUCTS_AT_ONCE = 2**17


@dataclass(frozen=True)
class Detail:
    """How finely a PSF is computed."""

    # The least samples across the pupil, and the least period of the sum over it, in units of the
    # distance over which rays interfere.
    pupil_samples: int
    period_reaches: float
    # The specimen's frequencies are kept up to this many cycles in a voxel, and up to this multiple
    # of the frequency at which defocus blurs a view away.
    cycles_per_voxel: float
    defocus_cutoffs: float


# The first is within 2% of the converged PSF, or 6% far from the focus of the highest apertures.
# The second takes about half the time.
FULL, ROUGH = Detail(40, 3.5, 0.8, 2.2), Detail(28, 2.8, 0.65, 1.7)


@dataclass(frozen=True)
class PsfGrid:
    """The discrete frequencies at which one plane's PSF is evaluated.

    The image has a period of so many `lenslets`, so q and θ are multiples of 1/`lenslets`. There
    are `frequencies` values of q to each side of 0, and `orders` values of n. The sum over the
    pupil takes every `stride`-th θ, and has `pupil_steps` of them to each side. Rays interfere on
    the sensor if they meet the lenslets within the distance `reach`.
    """

    lenslets: int
    frequencies: int
    orders: int
    stride: int
    pupil_steps: int
    reach: float

    @classmethod
    def of(
        cls,
        optics: Optics,
        z_um: float,
        pixels: int,
        voxels: int,
        aberrations: Aberrations = IDEAL,
        detail: Detail = FULL,
    ) -> Self:
        """Choose the grid for the plane at this depth."""
        lenslets = 2 * support_radius(optics, z_um, aberrations) + 1
        cutoff = optics.cycles_per_lenslet * aberrations.pupil_size
        orders = math.ceil(
            min(optics.lens_cycles + _EXTRA_SENSOR_CYCLES, _MOST_CYCLES_PER_PIXEL * pixels)
        )
        reach = _propagation(optics, aberrations) * orders
        # The views near the axis are the last that defocus blurs away.
        spread = optics.wavelength_um * abs(z_um) * aberrations.depth_scale / optics.medium_index
        blurred = reach * optics.view_pixel_um**2 / max(spread, 1e-9)
        resolved = max(detail.cycles_per_voxel * voxels, _LEAST_VOXEL_CYCLES)
        highest = min(cutoff, resolved, detail.defocus_cutoffs * blurred)
        spacing = min(cutoff / detail.pupil_samples, 1 / (detail.period_reaches * reach))
        stride = max(1, int(spacing * lenslets))
        steps = _pupil_steps(optics, aberrations, stride / lenslets)
        return cls(lenslets, math.ceil(highest * lenslets), orders, stride, steps, reach)


def support_radius(optics: Optics, z_um: float, aberrations: Aberrations = IDEAL) -> int:
    """Return how many lenslets a voxel at this depth lights, to either side of its own."""
    cone = abs(z_um) * parallax_lenslets_per_um(optics, aberrations)
    rings = max(1.0, _RING_PERIODS / optics.cycles_per_lenslet)
    fill = aberrations.pupil_fill(optics)
    return math.ceil(cone + rings + 0.5 + max(0.0, fill - 1) / 2)


def plane_psf(
    optics: Optics,
    z_um: float,
    pixels: int,
    voxels: int,
    aberrations: Aberrations = IDEAL,
    grid: PsfGrid | None = None,
) -> Tensor:
    """Compute the PSF at one depth: the images of the voxels of one cell.

    With N `pixels` and S `voxels` per lenslet and support radius R, the shape is (S, S, (2R+1)·N,
    (2R+1)·N): the voxel's (y, x) from the cell's first corner, then the sensor. Each image sums to
    the share of the voxel's light that the lenslets pass. A voxel's light falls off linearly from
    its centre, as the weights of linear interpolation do.

    Derivatives need one `grid` for all values of the aberrations. The function calls
    `check_cancelled` between its steps, so that it can be broken off.
    """
    grid = grid or PsfGrid.of(optics, z_um, pixels, voxels, aberrations)
    side, count = grid.lenslets, grid.frequencies
    transfer = _transfer_function(optics, aberrations, z_um, pixels, grid)
    q = torch.arange(-count, count + 1) / side
    to_lenslet = torch.arange(side) - side // 2 - _centres(voxels)[:, None]
    waves = _turn(to_lenslet.flatten()[:, None] * q) * torch.sinc(q / voxels) ** 2 / side
    check_cancelled()
    rows = waves @ transfer.flatten(2)
    # The negative frequencies along y add the complex conjugates of the positive ones.
    down = waves[:, count:] * torch.where(q[count:] > 0, 2, 1)
    images = (down @ rows.flatten(1)).real.view(voxels, side, voxels, side, pixels, pixels)
    images = images.permute(0, 2, 1, 4, 3, 5).reshape(voxels, voxels, side * pixels, -1)
    # Cutting the spectrum off leaves faint ripples below 0, whose removal must add no light.
    positive = images.clamp(min=0)
    return positive * (images.sum((2, 3), keepdim=True) / positive.sum((2, 3), keepdim=True))


def view_rays(
    optics: Optics, aberrations: Aberrations, pixels: int, z_um: float = 0
) -> tuple[Tensor, Tensor]:
    """Return what each of a lenslet's N×N `pixels` sees of a plane near the focus.

    The first result is (N, N): the share of a uniform specimen's light that falls on the pixel,
    which is what a white frame shows. The second is (2, N, N): how far in y and in x, in lenslets,
    the pixel's view of the plane is moved.
    """
    side = math.ceil(_VIEW_PUPIL_SAMPLES / optics.cycles_per_lenslet)
    steps = _pupil_steps(optics, aberrations, 1 / side)
    grid = PsfGrid.of(optics, 0, pixels, 1)
    grid = replace(grid, lenslets=side, frequencies=1, stride=1, pupil_steps=steps)
    transfer = _transfer_function(optics, aberrations, z_um, pixels, grid)
    phases = torch.stack([transfer[1, 1], transfer[0, 2]]).angle()
    return transfer[0, 1].real, phases * (-side / (2 * math.pi))


def _transfer_function(
    optics: Optics, aberrations: Aberrations, z_um: float, pixels: int, grid: PsfGrid
) -> Tensor:
    """Return each pixel's response to each of the specimen's frequencies q.

    The result is (q along y from 0 up, q along x, N, N), for the pixels of the lenslet at 0.
    """
    a, count = _propagation(optics, aberrations), grid.frequencies
    q = torch.arange(-count, count + 1) / grid.lenslets
    n = torch.arange(-grid.orders, grid.orders + 1.0)
    theta = torch.arange(-grid.pupil_steps, grid.pupil_steps + 1) * grid.stride / grid.lenslets
    to_orders = _turn(-a * n[:, None] * theta)
    on_sensor = q[:, None] + n
    blur = (-2 * (math.pi * aberrations.relay_blur_lenslets * on_sensor) ** 2).exp()
    weights = _turn(-a * q[:, None] * n) * torch.sinc(on_sensor / pixels) * blur / pixels
    to_pixels = _turn(on_sensor[:, None] * _centres(pixels)[:, None]) * weights[:, None]

    lenslet, m = _lenslet_coefficients(optics, aberrations)
    lenslet = lenslet * _turn(-a * m**2 / 2)
    to_frequencies = _turn(-a * q[:, None] * m)
    products = _PupilProducts(optics, aberrations, z_um, grid)
    if optics.lenslet_shape == "square":
        # A square lenslet is one profile along y times the same along x, and so is all that follows
        # the pupil.
        ambiguity = to_frequencies @ (_shifted(lenslet, grid.orders) * lenslet.conj()).T
        return products.summed((to_pixels * ambiguity[:, None]) @ to_orders)
    lenslet = lenslet * _turn(-a * m[:, None] ** 2 / 2)
    ambiguities = [
        to_frequencies[count:] @ (row * lenslet.conj()) @ to_frequencies.T
        for row in _shifted(_shifted(lenslet, grid.orders).movedim(0, 2), grid.orders).permute(
            2, 0, 3, 1
        )
    ]
    orders = products.summed(to_orders.expand(len(q), -1, -1))
    orders = orders * torch.stack(ambiguities).permute(2, 3, 0, 1)
    return to_pixels[count:, None] @ orders @ to_pixels.mT


class _PupilProducts:
    """The products P(θ + q)·P*(θ) for a point of unit light, at the frequencies of a `PsfGrid`."""

    def __init__(
        self, optics: Optics, aberrations: Aberrations, z_um: float, grid: PsfGrid
    ) -> None:
        self._grid, half = grid, grid.pupil_steps * grid.stride
        theta = torch.arange(-half, half + 1) / grid.lenslets
        amplitude, waves = pupil_field(
            optics, aberrations, z_um, theta, edge=grid.stride / grid.lenslets
        )
        propagated = -_propagation(optics, aberrations) * (theta[:, None] ** 2 + theta**2) / 2
        self._moved, field = self._pairs(amplitude * _turn(waves + propagated))
        self._still = (
            field.conj().resolve_conj() / amplitude[:: grid.stride, :: grid.stride].square().sum()
        )
        # The slope of the phase is where each ray meets the lenslets.
        self._rays = [
            self._pairs(slope * grid.lenslets) for slope in torch.gradient(waves.detach())
        ]

    def summed(self, matrices: Tensor) -> Tensor:
        """Sum the products over θ, weighted along y and along x by (q, outputs, θ) `matrices`.

        The result is (q along y from 0 up, q along x, outputs, outputs).
        """
        count, parts = self._grid.frequencies, []
        at_once = max(1, _PRODUCTS_AT_ONCE // self._moved[0].numel())
        for first in range(0, count + 1, at_once):
            check_cancelled()
            rows = slice(first, first + at_once)
            products = self._moved[rows] * self._still
            if self._grid.stride > 1:
                products = products * self._coherence(rows)
            parts.append(matrices[count:][rows] @ products.flatten(2))
        columns = torch.cat(parts).view(-1, 2 * count + 1, matrices.shape[2]).transpose(0, 1)
        return torch.unflatten(columns @ matrices.mT, 1, (count + 1, -1)).transpose(0, 1)

    def _coherence(self, rows: slice) -> Tensor:
        """Return weights that fade out the pairs of rays that are too far apart to interfere.

        They add nothing to the true sum, but would alias into one that skips places.
        """
        grid = self._grid
        near = (_FULL_WEIGHT_REACH * grid.reach) ** 2
        far = (grid.lenslets / grid.stride - grid.reach) ** 2
        down, across = (moved[rows] - still for moved, still in self._rays)
        apart = down.square_().addcmul_(across, across)
        return apart.sub_(far).div_(near - far).clamp_(0, 1)

    def _pairs(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return views of a pupil's values at θ + q and at θ, with the axes (qy, θy, qx, θx)."""
        count, stride = self._grid.frequencies, self._grid.stride
        padded, side = pad(values, (count, count, 0, count)), len(values)
        moved = padded.unfold(0, side, 1).unfold(1, side, 1)[..., ::stride, ::stride]
        return moved.transpose(1, 2), values[::stride, None, ::stride]


def _lenslet_coefficients(optics: Optics, aberrations: Aberrations) -> tuple[Tensor, Tensor]:
    """Return the Fourier coefficients tₘ of the lenslet array's aperture and phase, and the m.

    Those of round lenslets are (y, x). Those of square ones are given along one axis.
    """
    highest = math.ceil(optics.lens_cycles / 2) + _EXTRA_LENSLET_CYCLES
    m, samples = torch.arange(-highest, highest + 1.0), _APERTURE_SAMPLES_PER_CYCLE * highest
    s, square = _centres(samples), optics.lenslet_shape == "square"
    radius = s.abs() if square else torch.hypot(s[:, None], s)
    # Samples that the rim cuts pass their share of the field.
    rim = optics.lenslet_fill_factor * aberrations.lenslet_fill / 2
    aperture = ((rim - radius) * samples + 0.5).clamp(0, 1)
    field = aperture * _turn(-optics.lens_cycles * radius**2 / 2)
    transform = _turn(-m[:, None] * s) / samples
    coefficients = transform @ field if square else transform @ field @ transform.T
    # The light that the rim scatters beyond the highest m is shared among the others.
    return coefficients * aperture.mean().sqrt() / torch.linalg.vector_norm(coefficients), m


def _shifted(coefficients: Tensor, orders: int) -> Tensor:
    """Return tₘ₊ₙ as (..., n, m), for coefficients (..., m) and n from −`orders` to `orders`."""
    return pad(coefficients, (orders, orders)).unfold(-1, coefficients.shape[-1], 1)


def _pupil_steps(optics: Optics, aberrations: Aberrations, spacing: float) -> int:
    """Return how many steps of this `spacing` in θ reach from the centre past the pupil's rim."""
    decentre = max(abs(aberrations.pupil_y), abs(aberrations.pupil_x))
    rim = optics.cycles_per_lenslet / 2 * aberrations.pupil_size * (1 + decentre)
    return math.ceil(rim / spacing + 0.5)


def _propagation(optics: Optics, aberrations: Aberrations) -> float:
    """Return a = λ·gap/pitch²: how far a ray moves behind the lenslets for each unit of θ."""
    gap_um = optics.sensor_gap_um * aberrations.sensor_distance
    return optics.wavelength_um * gap_um / optics.lenslet_pitch_um**2


def _centres(count: int) -> Tensor:
    """Return the centres of `count` equal parts of a lenslet, from the lenslet's own centre."""
    return (torch.arange(count) + 0.5) / count - 0.5


def _turn(waves: Tensor) -> Tensor:
    """Return exp(2πi·waves)."""
    angle = 2 * math.pi * waves
    return torch.complex(angle.cos(), angle.sin())
