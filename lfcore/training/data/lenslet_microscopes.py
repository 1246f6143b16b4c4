"""Simulated lenslet microscopes, with random optics and random flaws.

In training, only this module and `pairs.py` know the layout of a lenslet grid.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lfcore.common.errors import InputError
from lfcore.common.filters import gaussian_blur
from lfcore.lenslets.resample import split_cells
from lfcore.operators.lenslet.cells import LensletOperator, batch_first
from lfcore.operators.lenslet.kernel import Kernel, checked_radius
from lfcore.operators.lenslet.selection import lenslet_operator
from lfcore.operators.lenslet.tiling import Tiles
from lfcore.optics.aberrations import ZERNIKE_ORDERS, Aberrations
from lfcore.optics.given_psf import GivenPsf
from lfcore.optics.parameters import Optics
from lfcore.preprocessing.flat_field import flat_field_gains
from lfcore.reconstruction.weights import PixelWeights
from lfcore.simulation.noise import log_uniform
from lfcore.simulation.specimens import canvas_for

from .flaws import OBJECTIVES, FlawSettings, random_sheets, with_more_planes, with_random_planes
from .samples import Sample, patch_side
from .specimens import SpecimenGrid

# The flawed operator's frames are this many lenslets wider than the model's, so that the specimen
# goes on past the model's frame and lights its edge.
_MARGIN_LENSLETS = 3
# Specimens have twice the truth's voxels across a lenslet if the truth has up to the first number.
# That holds up to the second number if a lenslet's voxels times its pixels stay below the third.
_ALWAYS_FINER, _MAX_FINER, _MAX_COUPLINGS = 4, 6, 1_000_000
# The operator that makes frames is built again and again, and may take this much.
_MAX_OPERATOR_BYTES = 6 * 2**30
# Without symmetry, an operator takes up to about this many times the memory.
_ASYMMETRIC_BYTES_FACTOR = 2


@dataclass(frozen=True)
class LensletFlaws(FlawSettings):
    """The flaws that only a microscope with a lenslet grid has."""

    # The numerical aperture falls short by the first share, and varies about that by the second.
    aperture_loss: float = 0.04
    aperture: float = 0.06
    sensor_distance: float = 0.12
    fill_factor_loss: float = 0.08
    # The spherical aberration, and the loss of transmission at the pupil's edge.
    spherical_waves: float = 1.0
    pupil_edge_loss: float = 0.7
    # The rms of each of the `_ASYMMETRIC_TERMS`, and the pupil's shift along x and y in its radii.
    asymmetric_waves: float = 0.08
    pupil_shift: float = 0.06
    # The σ of the grid's misplacement in half pixels: at the frame's edge by stretching, and by a
    # shift.
    grid_stretch: float = 0.2
    grid_shift: float = 0.5
    # The chance that a frame is flat-fielded, and the σ of its white frame's errors.
    flat_field_chance: float = 0.6
    white_pixel_error: float = 0.04
    white_lenslet_error: float = 0.02


_FLAWS = LensletFlaws()
# The Zernike terms of astigmatism, coma and trefoil.
_ASYMMETRIC_TERMS = [name for name, (n, _) in ZERNIKE_ORDERS.items() if n <= 3]


@dataclass(frozen=True)
class LensletMicroscope:
    """A `SimulatedMicroscope` with a lenslet grid, of N×N pixels to a lenslet.

    `true_operator` makes the frames, with the flawed PSF and on all pixels of the sensor, and
    `true_white` is its (N, N) image of a uniform specimen. `operator` is the model without flaws,
    and `model_white` its (P,) image of that specimen on the P lit pixels. `flaws` is the strength
    of the flaws, from 0 to 1.
    """

    operator: LensletOperator
    model_white: Tensor
    true_operator: LensletOperator
    true_white: Tensor
    grid: SpecimenGrid
    flaws: float

    def observe(
        self, specimen: Tensor, photons: float, read_noise: float, rng: np.random.Generator
    ) -> Sample:
        """Return a noisy frame of a ZYX specimen on its `grid`, with the truth."""
        true, flaws = self.true_operator, self.flaws
        specimen = specimen.to(true.device)
        volume = batch_first(split_cells(specimen[None], true.voxels).flatten(3))
        images = true.to_image(true.forward(volume))[0], self.true_white.repeat(true.lenslets)
        misregistered = _misregistered(torch.stack(images), flaws, rng)
        light, white = self.operator.from_image(misregistered).chunk(2)
        frame, exposure = _FLAWS.exposed(light, photons, read_noise, flaws, rng)

        def normal(shape: tuple[int, ...]) -> Tensor:
            return frame.new_tensor(rng.standard_normal(shape))

        weight = torch.ones_like(frame)
        if flaws and rng.random() < _FLAWS.flat_field_chance:
            by_pixel = flaws * rng.uniform(0, _FLAWS.white_pixel_error) * normal(frame.shape)
            by_lenslet = (
                flaws * rng.uniform(0, _FLAWS.white_lenslet_error) * normal(frame.shape[:3])
            )
            measured = white * (1 + by_pixel) * (1 + by_lenslet[..., None])
            gain, weight = flat_field_gains(measured, self.model_white)
            frame = frame * gain
        weight = weight * _FLAWS.sound_pixels(light, rng)

        # No method can know how much light the flaws lose, so the truth loses as much.
        caught = white.mean((1, 2)).sum() / self.model_white.sum()
        truth = self.grid.truth_of(specimen)[None] * exposure * caught
        return Sample(frame, PixelWeights.of(self.operator, weight), truth)


def random_lenslet_microscope(
    voxels: int, flaws: float, rng: np.random.Generator, device: torch.device
) -> LensletMicroscope:
    """Return a microscope with `random_optics`, and with `voxels` across a lenslet."""
    optics = random_optics(rng)
    kernel = Kernel.compute(optics, round(optics.pitch_px), voxels)
    side = patch_side(optics.planes, voxels)
    operator = lenslet_operator(kernel, (side, side + int(rng.integers(-1, 2))), device=device)
    sheets = random_sheets(optics.planes, rng)
    return flawed_lenslet_microscope(operator, kernel, flaws, rng, voxels, sheets)


def random_optics(rng: np.random.Generator) -> Optics:
    """Draw a common objective, lenslets that roughly match it, a sensor and a range of depths.

    A lenslet has 7 to 27 pixels across. The 11 to 64 planes span 4 to 28 lenslets of parallax, and
    mostly lie around the native focal plane.
    """
    magnification, aperture, index = OBJECTIVES[rng.integers(len(OBJECTIVES))]
    pitch_um = rng.uniform(90, 160)
    # Beyond about 11 cycles to a lenslet, more only makes the PSF slower to compute.
    pitch_um = min(pitch_um, 11 * 0.55 * magnification / (2 * aperture))
    focal_length_um = rng.uniform(0.7, 1.12) * pitch_um * magnification / (2 * aperture)
    pixels = round(7 * (27.4 / 7) ** rng.beta(1.3, 2.0))
    one_plane = Optics(
        magnification=magnification,
        numerical_aperture=aperture,
        medium_index=index,
        wavelength_nm=rng.uniform(480, 680),
        lenslet_pitch_um=pitch_um,
        lenslet_focal_length_um=focal_length_um,
        pixel_size_um=pitch_um / pixels,
        z_min_um=0,
        z_max_um=0,
        z_step_um=1,
        lenslet_shape="round" if rng.random() < 0.15 else "square",
    )
    planes = round(log_uniform(rng, 11, min(64, 12_000 / pixels**2)))
    parallax = min(log_uniform(rng, 4, 28), 1.4 * planes)
    step_um = parallax / planes / one_plane.parallax_lenslets_per_um
    return with_random_planes(one_plane, planes, step_um, rng, centred=parallax > 12)


def flawed_lenslet_microscope(
    operator: LensletOperator,
    kernel: Kernel,
    flaws: float,
    rng: np.random.Generator,
    truth_voxels: int,
    sheets: int = 1,
) -> LensletMicroscope:
    """Return a microscope that departs at random from the `operator` and its `kernel`.

    `flaws` is the strength, from 0 to 1. The microscope's specimens have `sheets` planes to each
    plane of the operator, and if memory allows, twice the `truth_voxels` across a lenslet.
    """
    optics, pixels, given = kernel.optics, kernel.pixels, kernel.given
    affordable = (2 * truth_voxels * pixels) ** 2 * optics.planes * sheets < _MAX_COUPLINGS
    finer = 2 if truth_voxels <= (_MAX_FINER if affordable else _ALWAYS_FINER) else 1
    lenslets = operator.lenslets[0] + _MARGIN_LENSLETS, operator.lenslets[1] + _MARGIN_LENSLETS
    # A user's own PSF stays exact, and has no planes beyond its own.
    optical = 0 if given else flaws
    deeper = _FLAWS.extra_planes(optics.planes, optical, rng)
    wavelength_nm, symmetric = _symmetric_flaws(kernel, optical, rng)
    # With a generator of their own, the number of these flaws has no effect on later draws.
    lopsided = _asymmetric_flaws(symmetric, optics, optical, *rng.spawn(1))

    # Where the model is near the limits, the asymmetric flaws go first, then the extra planes, then
    # the finer voxels, and last the other flaws of the optics.
    true_optics, aberrations, extra_planes, voxels = optics, kernel.aberrations, 0, truth_voxels
    for tried, extra, factor in (
        (lopsided, deeper, finer),
        (symmetric, deeper, finer),
        (symmetric, 0, finer),
        (symmetric, 0, 1),
    ):
        with suppress(InputError):
            flawed = replace(with_more_planes(optics, extra, sheets), wavelength_nm=wavelength_nm)
            if _is_affordable(flawed, tried, given, pixels, factor * truth_voxels, lenslets):
                true_optics, aberrations, extra_planes = flawed, tried, extra
                voxels = factor * truth_voxels
                break
    if given is None:
        true_kernel = Kernel.compute(true_optics, pixels, voxels, aberrations)
    else:
        true_kernel = Kernel.from_given(given, optics, pixels, voxels)
    true_operator = lenslet_operator(
        true_kernel,
        lenslets,
        kept=torch.ones_like(true_kernel.lit),
        device=operator.device,
        memory_bytes=_MAX_OPERATOR_BYTES,
        # Without symmetry, packing halves the time and the memory. Frames change by under 0.1%.
        packed=not true_kernel.symmetric,
    )

    canvas = canvas_for(true_optics, true_operator.period, voxels, rng)
    sheets = round(optics.z_step_um / true_optics.z_step_um)  # It is 1 if no option fitted.
    rows, columns = operator.lenslets
    grid = SpecimenGrid(
        shape=canvas.shape,
        spacing=canvas.spacing,
        voxel_size_um=true_optics.voxel_size_um(voxels),
        native_voxel_um=optics.voxel_size_um(pixels),
        extra_planes=sheets * extra_planes,
        volume_shape=(sheets * optics.planes, rows * voxels, columns * voxels),
        binning=(sheets, voxels // truth_voxels, voxels // truth_voxels),
    )
    model_white = kernel.white[operator.kept].to(operator.device)
    true_white = true_kernel.white.to(operator.device)
    return LensletMicroscope(operator, model_white, true_operator, true_white, grid, flaws)


def _symmetric_flaws(
    kernel: Kernel, flaws: float, rng: np.random.Generator
) -> tuple[float, Aberrations]:
    """Return a wrong wavelength in nm, and the kernel's aberrations with symmetric flaws added."""
    own, typed_nm = kernel.aberrations, kernel.optics.wavelength_nm
    aperture, wavelength, distance, fill, spherical, edge = (flaws * rng.uniform(-1, 1, 6)).tolist()
    aperture_share = 1 - _FLAWS.aperture_loss * flaws + _FLAWS.aperture * aperture
    flawed = replace(
        own,
        pupil_size=own.pupil_size * aperture_share,
        sensor_distance=own.sensor_distance * (1 + _FLAWS.sensor_distance * distance),
        lenslet_fill=own.lenslet_fill * (1 - _FLAWS.fill_factor_loss * abs(fill)),
        spherical_nm=own.spherical_nm + _FLAWS.spherical_waves * spherical * typed_nm / 180**0.5,
        edge_transmission=own.edge_transmission * (1 - _FLAWS.pupil_edge_loss * abs(edge)),
    )
    return typed_nm * (1 + _FLAWS.wavelength * wavelength), flawed


def _asymmetric_flaws(
    own: Aberrations, optics: Optics, flaws: float, rng: np.random.Generator
) -> Aberrations:
    """Return the aberrations with random astigmatism, coma, trefoil and a shifted pupil added.

    The objective's axis stays where it is, so each pixel still sees the angle that the model gives
    it. Moving the axis would shear the volume, which no method could know from a frame.
    """
    bounds = dict.fromkeys(_ASYMMETRIC_TERMS, _FLAWS.asymmetric_waves * optics.wavelength_nm)
    bounds |= dict.fromkeys(("pupil_x", "pupil_y"), _FLAWS.pupil_shift)
    errors = {name: flaws * rng.uniform(-bound, bound) for name, bound in bounds.items()}
    return replace(own, **{name: getattr(own, name) + error for name, error in errors.items()})


def _is_affordable(
    optics: Optics,
    aberrations: Aberrations,
    given: GivenPsf | None,
    pixels: int,
    voxels: int,
    lenslets: tuple[int, int],
) -> bool:
    """Return whether these optics' operator stays within `_MAX_OPERATOR_BYTES`.

    Raise `InputError` if the PSF itself would be too large.
    """
    radius = checked_radius(optics, pixels, voxels, aberrations)
    tiles = Tiles.whole((lenslets[0] + radius, lenslets[1] + radius))
    factor = 1 if (given or aberrations).symmetric else _ASYMMETRIC_BYTES_FACTOR
    return factor * tiles.nbytes(pixels**2, optics.planes * voxels**2) <= _MAX_OPERATOR_BYTES


def _misregistered(images: Tensor, flaws: float, rng: np.random.Generator) -> Tensor:
    """Return (count, height, width) images after a random blur and a slight random affine warp.

    These stand for a soft relay lens and a misplaced lenslet grid, in proportion to `flaws`.
    """
    if not flaws:
        return images
    height, width = images.shape[1:]
    sigma = flaws * rng.uniform(0, _FLAWS.relay_blur_px)
    spread = _FLAWS.grid_stretch, _FLAWS.grid_stretch, _FLAWS.grid_shift
    warp = np.eye(2, 3) + flaws * rng.normal(size=(2, 3)) * spread / width
    grid = affine_grid(images.new_tensor(warp)[None], [1, 1, height, width], align_corners=False)
    images = gaussian_blur(images, (sigma, sigma))[None]
    return grid_sample(images, grid, padding_mode="border", align_corners=False)[0]
