"""Simulated lenslet microscopes, with random optics and random flaws.

Only this module and `pairs.py` know how a lenslet grid lays out its frames and volumes.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lfcore.calibration.scope import LensletScope, Scope
from lfcore.common.errors import InputError
from lfcore.common.filters import gaussian_blur
from lfcore.geometry.base import Geometry
from lfcore.geometry.lenslet.geometry import LensletGeometry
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
from lfcore.simulation.noise import add_camera_noise, log_uniform
from lfcore.simulation.specimens import canvas_for

from .samples import Sample, patch_side
from .specimens import SpecimenGrid

# The magnification, numerical aperture and index of the objectives that training draws.
_OBJECTIVES = (
    (10, 0.3, 1.0),
    (10, 0.45, 1.33),
    (16, 0.8, 1.33),
    (20, 0.5, 1.33),
    (20, 0.75, 1.33),
    (25, 1.05, 1.33),
    (40, 0.8, 1.33),
    (40, 0.95, 1.33),
    (60, 1.1, 1.33),
    (63, 1.3, 1.47),
    (100, 1.4, 1.515),
)
# These have other objectives, and so test a model on microscopes that it has never seen.
UNSEEN_OPTICS = (
    Optics(32, 0.7, 1.33, 520, 125, 2800, 125 / 11, -30, 30, 1.5),
    Optics(50, 1.15, 1.35, 590, 110, 2400, 110 / 15, -9, 9, 0.6),
    Optics(14, 0.42, 1.33, 510, 130, 2000, 10, -120, 120, 8),
)
# The voxels across a lenslet of a random microscope, and their odds for a model and for a preview.
_VOXELS = 2, 3, 4, 5, 6
_VOXEL_ODDS, _PREVIEW_VOXEL_ODDS = (0.05, 0.1, 0.62, 0.09, 0.14), (0.4, 0.3, 0.3, 0, 0)
# By this chance, a random microscope with up to so many planes takes specimens with twice as many.
_SPLIT_PLANES_CHANCE, _MAX_PLANES_TO_SPLIT = 0.3, 32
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
class FlawSettings:
    """How far a real microscope departs from its model, with flaws of strength 1.

    Each flaw is random within its bound, which is a share unless it has a unit.
    """

    # The specimen goes on past each end of the depth range, by this share of the planes.
    extra_depth: float = 0.25
    # The numerical aperture falls short by the first share, and varies about that by the second.
    aperture_loss: float = 0.04
    aperture: float = 0.06
    wavelength: float = 0.06
    sensor_distance: float = 0.12
    fill_factor_loss: float = 0.08
    # The spherical aberration, and the loss of transmission at the pupil's edge.
    spherical_waves: float = 1.0
    pupil_edge_loss: float = 0.7
    relay_blur_px: float = 0.9
    # The rms of each of the `_ASYMMETRIC_TERMS`, and the pupil's shift along x and y in its radii.
    asymmetric_waves: float = 0.08
    pupil_shift: float = 0.06
    # The σ of the grid's misplacement in half pixels: at the frame's edge by stretching, and by a
    # shift.
    grid_stretch: float = 0.2
    grid_shift: float = 0.5
    # What is left of the camera's offset, as a share of the frame's mean.
    offset: float = 0.05
    # The chance that a frame is flat-fielded, and the σ of its white frame's errors.
    flat_field_chance: float = 0.6
    white_pixel_error: float = 0.04
    white_lenslet_error: float = 0.02
    # The chance of bad pixels, whatever the strength. Pixels are then dead beyond this many σ of a
    # normal distribution, and saturated above this share of the brightest.
    bad_pixels_chance: float = 0.15
    dead_sigmas: float = 2.5
    saturation: float = 0.8


_FLAWS = FlawSettings()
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
        exposure = photons / light.max()
        frame = add_camera_noise(light * exposure, rng, read_noise)
        frame += flaws * rng.uniform(-_FLAWS.offset, _FLAWS.offset) * light.mean() * exposure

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
        if rng.random() < _FLAWS.bad_pixels_chance:
            alive = normal(frame.shape) < _FLAWS.dead_sigmas
            weight = weight * alive * (light < _FLAWS.saturation * light.max())

        # No method can know how much light the flaws lose, so the truth loses as much.
        caught = white.mean((1, 2)).sum() / self.model_white.sum()
        truth = self.grid.truth_of(specimen)[None] * exposure * caught
        return Sample(frame, PixelWeights.of(self.operator, weight), truth)


class ScopeMicroscopes:
    """A `MicroscopeSource` that gives one scope's own microscope, with new flaws at each call.

    All these microscopes share the forward model `operator`, which the `geometry` builds for square
    frames of `side` view pixels. Their truths have `truth_voxels` across a view pixel, by default
    as many as the geometry has. The flaws are added to any aberrations that the scope has.
    """

    def __init__(self, geometry: Geometry, side: int, truth_voxels: int | None = None) -> None:
        assert isinstance(geometry, LensletGeometry)
        self.operator = geometry.forward_model((side, side))
        self._kernel, self._truth_voxels = geometry.kernel, truth_voxels or geometry.voxels

    def __call__(self, flaws: float, rng: np.random.Generator) -> LensletMicroscope:
        # A user's own PSF stays exact, and gets only the flaws that `observe` adds.
        if not flaws or self._kernel.given is not None:
            return replace(self._flawless, flaws=flaws)
        return self.build(flaws, rng)

    def build(self, flaws: float, rng: np.random.Generator) -> LensletMicroscope:
        """Compute a microscope and its PSF anew, with random flaws of this strength from 0 to 1.

        This is slow. Calling the source itself avoids it where the PSF would be exact, by reusing
        one microscope.
        """
        return _with_flaws(self.operator, self._kernel, flaws, rng, self._truth_voxels)

    @cached_property
    def _flawless(self) -> LensletMicroscope:
        return self.build(0, np.random.default_rng(0))


@dataclass(frozen=True)
class RandomMicroscopes:
    """A `MicroscopeSource` that gives a microscope with other random optics at each call.

    With `for_preview`, they have only 2 to 4 voxels across a lenslet, as the live preview does.
    """

    device: torch.device
    for_preview: bool = False

    def __call__(self, flaws: float, rng: np.random.Generator) -> LensletMicroscope:
        voxels = int(
            rng.choice(_VOXELS, p=_PREVIEW_VOXEL_ODDS if self.for_preview else _VOXEL_ODDS)
        )
        optics = random_optics(rng)
        kernel = Kernel.compute(optics, round(optics.pitch_px), voxels)
        side = patch_side(optics.planes, voxels)
        lenslets = side, side + int(rng.integers(-1, 2))
        operator = lenslet_operator(kernel, lenslets, device=self.device)
        split = optics.planes <= _MAX_PLANES_TO_SPLIT and rng.random() < _SPLIT_PLANES_CHANCE
        return _with_flaws(operator, kernel, flaws, rng, voxels, sheets=2 if split else 1)


def unseen_scopes() -> list[Scope]:
    """Return a scope for rectified frames of each of the `UNSEEN_OPTICS`."""
    return [LensletScope.rectified(optics, round(optics.pitch_px)) for optics in UNSEEN_OPTICS]


def random_optics(rng: np.random.Generator) -> Optics:
    """Draw a common objective, lenslets that roughly match it, a sensor and a range of depths.

    A lenslet has 7 to 27 pixels across. The 11 to 64 planes span 4 to 28 lenslets of parallax, and
    mostly lie around the native focal plane.
    """
    magnification, aperture, index = _OBJECTIVES[rng.integers(len(_OBJECTIVES))]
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
    centred = rng.random() < 0.8 or parallax > 12
    share_below = rng.uniform(0.35, 0.65) if centred else rng.uniform(-0.1, 1.1)
    first = -round(share_below * planes) + (rng.random() if rng.random() < 0.2 else 0)
    z_min_um, z_max_um = first * step_um, (first + planes - 1) * step_um
    return replace(one_plane, z_min_um=z_min_um, z_max_um=z_max_um, z_step_um=step_um)


def _with_flaws(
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
    deeper = round(optical * rng.uniform(0, _FLAWS.extra_depth) * optics.planes)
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
            flawed = replace(_with_more_planes(optics, extra, sheets), wavelength_nm=wavelength_nm)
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


def _with_more_planes(optics: Optics, extra_planes: int, sheets: int) -> Optics:
    """Return the optics with `extra_planes` more at each end, each plane split into `sheets`."""
    beyond_um = (extra_planes + 0.5 - 0.5 / sheets) * optics.z_step_um
    return replace(
        optics,
        z_min_um=optics.z_min_um - beyond_um,
        z_max_um=optics.depths_um[-1] + beyond_um,
        z_step_um=optics.z_step_um / sheets,
    )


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
