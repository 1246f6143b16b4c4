"""Simulated Fourier microscopes, with random optics and random flaws.

They show patches of the field, so no view's light falls on another.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from lfcore.calibration.scope import FourierScope
from lfcore.common.errors import InputError
from lfcore.common.filters import gaussian_blur, resize_laterally
from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.operators.base import MAX_MEMORY_BYTES
from lfcore.operators.fourier.operator import FourierOperator
from lfcore.optics.lenslet_pupils import LensletPupils
from lfcore.optics.parameters import BLOCK_PX, FourierOptics
from lfcore.optics.views import VIEW_ZERNIKE_ORDERS, Rows, Views
from lfcore.reconstruction.weights import PixelWeights
from lfcore.simulation.noise import log_uniform
from lfcore.simulation.specimens import canvas_for

from .flaws import OBJECTIVES, FlawSettings, random_sheets, with_more_planes, with_random_planes
from .samples import Sample, patch_side
from .specimens import SpecimenGrid

# Most labs have one of these numbers of views. By this chance it is any within these bounds.
_USUAL_VIEWS, _ANY_VIEWS_CHANCE, _VIEW_BOUNDS = (3, 3, 4, 7, 7, 7, 9, 19), 0.4, (3, 29)
# The finest detail that a lenslet passes, in cycles a pixel. Beyond 0.5 the camera aliases it.
_CUTOFF_BOUNDS = 0.2, 0.6
# The planes' parallax spans this many view pixels, and up to this many from one plane to the next.
_PARALLAX_BOUNDS, _MAX_PLANE_PARALLAX = (3, 28), 0.7
# A step's time grows with the views times the planes, and with the pixels by which defocus spreads
# a point from one end of the planes to the other.
_MAX_VIEW_PLANES, _MAX_SPREAD_PX = 800, 60
# The chance that the model knows of lenslets that differ in brightness, and, as those of an XLFM
# do, in focus. They differ by this σ of the logarithm, and by up to these waves rms.
_UNEQUAL_CHANCE, _BRIGHTNESS_SIGMA, _FOCUS_WAVES = 0.3, 0.25, 0.15
# Only ratios matter to the views, so all random microscopes have these pixels and lenslets, in µm.
_PIXEL_UM, _PITCH_UM = 6.5, 2000
# The flawed operator's patches are this many view pixels wider than the model's, so that the
# specimen goes on past the model's patch and lights its edge.
_MARGIN_VIEW_PIXELS = 3


@dataclass(frozen=True)
class FourierFlaws(FlawSettings):
    """The flaws that only a Fourier microscope has. Each is a σ among its views."""

    # A view's place, and its parallax as a share of the outermost view's.
    shift_px: float = 0.6
    parallax: float = 0.03
    # The logarithm of its brightness, and its change from the middle of the patch to the edge.
    brightness: float = 0.15
    vignetting: float = 0.04
    # Each of the `VIEW_ZERNIKE_ORDERS`, in waves rms over its lenslet.
    waves: float = 0.03
    # The chance that the field and the specimen end within the patch, whatever the strength. Each
    # view ends at another place, by this many view pixels.
    edge_chance: float = 0.2
    edge_view_pixels: float = 1
    # The edge lies this far from the patch's middle, in its sides.
    edge_sides: float = 0.45


_FLAWS = FourierFlaws()


@dataclass(frozen=True)
class FourierMicroscope:
    """A `SimulatedMicroscope` with its lenslets in the pupil plane.

    `true_operator` makes the frames, with the flawed PSF and a voxel to a camera pixel. `operator`
    is the model without flaws. `flaws` is the strength of the flaws, from 0 to 1.
    """

    operator: FourierOperator
    true_operator: FourierOperator
    grid: SpecimenGrid
    flaws: float

    def observe(
        self, specimen: Tensor, photons: float, read_noise: float, rng: np.random.Generator
    ) -> Sample:
        """Return a noisy frame of a ZYX specimen on its `grid`, with the truth."""
        true, sampling, flaws = self.true_operator, self.operator.sampling, self.flaws
        height, width = (BLOCK_PX * count for count in sampling.view_shape)
        period = [BLOCK_PX * round(length) for length in self.grid.canvas(rng).extent[1:]]
        specimen, edge = specimen.to(true.device), _random_edge(period, height, rng).to(true.device)
        specimen = specimen * (interpolate(edge[None, None], specimen.shape[1:])[0] < 0)
        volume = resize_laterally(specimen[None], period).roll((true.margin,) * 2, (2, 3))
        sigma = flaws * rng.uniform(0, _FLAWS.relay_blur_px)
        light = gaussian_blur(true.forward(volume), (sigma, sigma))[..., :height, :width]
        light = light.clamp(min=0) * _uneven_gains(light, flaws, rng)
        frame, exposure = _FLAWS.exposed(light, photons, read_noise, flaws, rng)

        ends_px = rng.normal(0, _FLAWS.edge_view_pixels * BLOCK_PX, (light.shape[1], 1, 1))
        in_field = edge[:height, :width] < light.new_tensor(ends_px)
        kept = (_FLAWS.sound_pixels(light, rng) & in_field).float()
        shape = sampling.volume_shape[1:]
        weight = (resize_laterally(kept, shape) * shape[0] * shape[1] / (height * width)).clamp(
            0, 1
        )
        frame = resize_laterally(frame * kept, shape) / weight.clamp(min=1e-6)
        truth = self.grid.truth_of(specimen)[None] * exposure
        return Sample(frame, PixelWeights.of(self.operator, weight), truth)


def patch_operator(
    geometry: FourierGeometry, view_shape: tuple[int, int], memory_bytes: int = MAX_MEMORY_BYTES
) -> FourierOperator:
    """Return the forward model of a patch of (rows, columns), even one as large as the field."""
    return FourierOperator(
        geometry.kernel, view_shape, device=geometry.device, memory_bytes=memory_bytes
    )


def random_fourier_microscope(
    voxels: int, flaws: float, rng: np.random.Generator, device: torch.device
) -> FourierMicroscope:
    """Return the microscope of a `random_scope`, with `voxels` across a view pixel."""
    scope = random_scope(rng)
    side, sheets = patch_side(scope.optics.planes, voxels), random_sheets(scope.optics.planes, rng)
    operator = patch_operator(FourierGeometry(scope, voxels, device), (side, side))
    return flawed_fourier_microscope(operator, scope, flaws, rng, voxels, sheets)


def random_scope(rng: np.random.Generator) -> FourierScope:
    """Draw a common objective, 3 to 29 lenslets that share out its pupil, and a range of depths."""
    _, aperture, index = OBJECTIVES[rng.integers(len(OBJECTIVES))]
    places, wavelength_nm = _random_places(rng), rng.uniform(480, 680)
    # The pitch in units of numerical aperture. The objective may clip the outermost lenslets.
    pitch = rng.uniform(0.75, 1.12) * aperture / (np.hypot(*places.T).max() + 0.5)
    fill = 1 if rng.random() < 0.5 else rng.uniform(0.7, 1)
    pixel_um = log_uniform(rng, *_CUTOFF_BOUNDS) * wavelength_nm / 1000 / (fill * pitch)
    optics = FourierOptics(
        magnification=_PIXEL_UM / pixel_um,
        pixel_size_um=_PIXEL_UM,
        z_min_um=0,
        z_max_um=0,
        z_step_um=1,
        numerical_aperture=aperture,
        medium_index=index,
        wavelength_nm=wavelength_nm,
        lenslet_pitch_um=_PITCH_UM,
        lenslet_focal_length_um=_PITCH_UM * _PIXEL_UM / pixel_um / pitch,
        lenslet_diameter_um=fill * _PITCH_UM,
        lenslet_shape="square" if rng.random() < 0.15 else "round",
    )
    pitch_px, count = _PITCH_UM / _PIXEL_UM, len(places)
    centres_px = (places - places.min(0) + rng.uniform(0.5, 1, 2)) * pitch_px
    views = Views(centres_px, (pitch_px * pixel_um,) * 2, "round", places * _PITCH_UM)
    if rng.random() < _UNEQUAL_CHANCE:
        views = replace(views, brightness=np.exp(rng.normal(0, _BRIGHTNESS_SIGMA, count)))
    if rng.random() < _UNEQUAL_CHANCE:
        wavefronts_nm = np.zeros((count, len(VIEW_ZERNIKE_ORDERS)))
        wavefronts_nm[:, 0] = rng.uniform(-1, 1, count) * _FOCUS_WAVES * wavelength_nm
        views = replace(views, wavefronts_nm=wavefronts_nm)

    pupils = LensletPupils.of(optics, views)
    planes = round(log_uniform(rng, 11, min(64, _MAX_VIEW_PLANES / count)))
    parallax = min(log_uniform(rng, *_PARALLAX_BOUNDS), _MAX_PLANE_PARALLAX * planes)
    steepest = float(np.hypot(*pupils.slopes.T).max())
    span_px = min(BLOCK_PX * parallax / steepest, _MAX_SPREAD_PX / pupils.spread)
    step_um = span_px * pixel_um / planes
    optics = with_random_planes(optics, planes, step_um, rng, centred=True)
    width, height = np.ceil(centres_px.max(0) + pitch_px / 2).astype(int).tolist()
    return FourierScope(optics, views, frame_shape=(height, width))


def flawed_fourier_microscope(
    operator: FourierOperator,
    scope: FourierScope,
    flaws: float,
    rng: np.random.Generator,
    truth_voxels: int,
    sheets: int = 1,
) -> FourierMicroscope:
    """Return a microscope that departs at random from the `scope`, and from its patch `operator`.

    `flaws` is the strength, from 0 to 1. The microscope's specimens have `sheets` planes to each of
    the scope's. A measured PSF keeps its own planes and wavefronts, and only its views move.
    """
    optics, (rows, columns) = scope.optics, operator.sampling.view_shape
    true_scope, extra_planes = replace(scope, views=_moved_views(scope, flaws, rng)), 0
    wider = rows + _MARGIN_VIEW_PIXELS, columns + _MARGIN_VIEW_PIXELS

    def operator_of(one: FourierScope) -> FourierOperator:
        return patch_operator(FourierGeometry(one, BLOCK_PX, operator.device), wider)

    true_operator = None
    if scope.psf is None:
        deeper = _FLAWS.extra_planes(optics.planes, flaws, rng)
        with suppress(InputError):  # The scope may be at the limits of its planes or its PSF.
            flawed = _aberrated(true_scope, flaws, rng)
            flawed = replace(flawed, optics=with_more_planes(flawed.optics, deeper, sheets))
            true_operator, true_scope, extra_planes = operator_of(flawed), flawed, deeper
    true_operator = true_operator or operator_of(true_scope)

    sheets = round(optics.z_step_um / true_scope.optics.z_step_um)
    finer = -(-BLOCK_PX // truth_voxels)
    voxels, empty = (
        finer * truth_voxels,
        torch.zeros(1, 0, *true_operator.sampling.volume_shape[1:]),
    )
    height, width = true_operator.from_zyx(empty).shape[2:]
    canvas = canvas_for(true_scope.optics, (height // BLOCK_PX, width // BLOCK_PX), voxels, rng)
    grid = SpecimenGrid(
        shape=canvas.shape,
        spacing=canvas.spacing,
        voxel_size_um=true_scope.optics.voxel_size_um(voxels),
        native_voxel_um=optics.voxel_size_um(BLOCK_PX),
        extra_planes=sheets * extra_planes,
        volume_shape=(sheets * optics.planes, rows * voxels, columns * voxels),
        binning=(sheets, finer, finer),
    )
    return FourierMicroscope(operator, true_operator, grid, flaws)


def _random_places(rng: np.random.Generator) -> Rows:
    """Draw the (V, 2) places of lenslets around the axis, in pitches, on a grid or on a ring."""
    count = int(rng.choice(_USUAL_VIEWS))
    if rng.random() < _ANY_VIEWS_CHANCE:
        count = round(log_uniform(rng, *_VIEW_BOUNDS))
    if count < 9 and rng.random() < 0.15:
        places = np.exp(2j * np.pi * np.arange(count) / count) / (2 * np.sin(np.pi / count))
    else:
        is_square = round(count**0.5) ** 2 == count or rng.random() < 0.15
        step = 1j if is_square else np.exp(1j * np.pi / 3)
        grid = (np.arange(-5, 6) + step * np.arange(-5, 6)[:, None]).ravel()
        # The axis passes through a lenslet or between them, whichever makes the tighter cluster.
        clusters = [grid - axis for axis in (0, (1 + step) / (2 if is_square else 3))]
        nearest = [one[np.argsort(np.abs(one), kind="stable")[:count]] for one in clusters]
        places = min(nearest, key=lambda one: float(np.abs(one).max()))
    places = (places + complex(*rng.normal(0, 0.04, 2))) * np.exp(2j * np.pi * rng.random())
    return np.stack([places.real, places.imag], 1)


def _moved_views(scope: FourierScope, flaws: float, rng: np.random.Generator) -> Views:
    """Return the scope's views with random errors in their places and in their parallax.

    What would only move, shear or stretch the volume is left out, as no frame could show it.
    """
    views, optics, slopes = scope.views, scope.optics, scope.psf_slopes
    alike = np.stack([np.tile([1, 0], len(views)), np.tile([0, 1], len(views)), slopes.ravel()], 1)
    errors = rng.standard_normal((slopes.size, 2))
    shifts, tilts = (errors - alike @ np.linalg.lstsq(alike, errors)[0]).T.reshape(2, -1, 2)
    shifts_um = flaws * _FLAWS.shift_px * optics.sample_pixel_um * shifts
    tilts = flaws * _FLAWS.parallax * np.hypot(*slopes.T).max() * tilts
    return replace(
        views, shifts_um=_plus(views.shifts_um, shifts_um), tilts=_plus(views.tilts, tilts)
    )


def _aberrated(scope: FourierScope, flaws: float, rng: np.random.Generator) -> FourierScope:
    """Return a scope whose PSF is computed, with a wrong wavelength and random wavefronts."""
    views, typed_nm = scope.views, scope.optics.wavelength_nm or 0
    errors_nm = rng.normal(
        0, flaws * _FLAWS.waves * typed_nm, (len(views), len(VIEW_ZERNIKE_ORDERS))
    )
    wavelength_nm = typed_nm * (1 + flaws * _FLAWS.wavelength * rng.uniform(-1, 1))
    return replace(
        scope,
        optics=replace(scope.optics, wavelength_nm=wavelength_nm),
        views=replace(views, wavefronts_nm=_plus(views.wavefronts_nm, errors_nm)),
    )


def _plus(fitted: Rows | None, errors: Rows) -> Rows:
    return errors if fitted is None else fitted + errors


def _uneven_gains(light: Tensor, flaws: float, rng: np.random.Generator) -> Tensor:
    """Draw a brightness and a slope for each of the (1, V, y, x) views, which keep their sum."""
    _, views, height, width = light.shape
    level, down, across = light.new_tensor(flaws * rng.standard_normal((3, views, 1, 1)))
    y, x = (torch.linspace(-1, 1, count, device=light.device) for count in (height, width))
    gains = (_FLAWS.brightness * level + _FLAWS.vignetting * (down * y[:, None] + across * x)).exp()
    shares = light.abs().sum((0, 2, 3)).clamp(min=1e-30)[:, None, None]
    return torch.div(gains, (gains * shares / shares.sum()).sum(0))


def _random_edge(period: list[int], side: int, rng: np.random.Generator) -> Tensor:
    """Draw how far each pixel of a periodic (y, x) grid lies beyond the edge of the field.

    The edge cuts off a corner of the patch of this `side` at the grid's start, or is far away.
    """
    if rng.random() >= _FLAWS.edge_chance:
        return torch.full(period, -torch.inf)
    angle = rng.uniform(0, 2 * np.pi)
    y, x = ((torch.arange(count) + (count - side) // 2) % count - count / 2 for count in period)
    along: Tensor = float(np.sin(angle)) * y[:, None] + float(np.cos(angle)) * x
    return along.sub_(_FLAWS.edge_sides * side)
