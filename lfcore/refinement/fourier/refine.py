"""The steps by which a Fourier microscope's views and depth scale are refined."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from lfcore.analysis.beads import BeadCrop, BeadRow, bead_table
from lfcore.calibration.derived_scopes import with_depths, with_planes
from lfcore.calibration.scope import FourierScope
from lfcore.common.errors import InputError
from lfcore.geometry.base import Measurement
from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.io.images import Frame
from lfcore.optics.aberrations import BOUNDS
from lfcore.optics.parameters import BLOCK_PX
from lfcore.optics.views import Rows
from lfcore.reconstruction.quality.checks import judge
from lfcore.reconstruction.quality.verdict import DARK, LEVELS
from lfcore.reconstruction.rld import RldMethod
from lfcore.reconstruction.weights import PixelWeights

from ..result import TOO_LITTLE, Refinement, Reporter
from ..stage import TOO_FEW_FRAMES, Sweep, follow_stage, with_sweep
from .detail import Detail, Place, correlation, pick_places, rough_gains, rough_shifts
from .fit import Start, fit_views, survey
from .optics import TILT, WAVEFRONT, Otfs, Rays, changed_scope, depth_scale
from .patch import Band, Model, Patch

# The views are compared up to this share of their cutoff, and up to this many cycles a pixel,
# beyond which aliases may lie.
_CUTOFF_SHARE, _HIGHEST_FREQUENCY = 0.75, 0.4
# A patch spans this many cycles of that frequency, within these bounds in pixels, and no more than
# this share of the field.
_PATCH_CYCLES, _PATCH_SIDES_PX, _PATCH_FIELD_SHARE = 24, (24, 160), 0.5
# The fewest and the most places that are used. Every third is hidden from the fit.
_FEWEST_PLACES, _MOST_PLACES, _HIDDEN_EVERY = 3, 33, 3
# A patch compares at most so many views, as its time grows with their cube. More views take more
# patches of each place, but no more than so many.
_VIEWS_A_PATCH, _MOST_PATCHES_A_PLACE = 9, 4
# Frames that leave the views' places less certain than this many pixels have too little structure.
_MOST_SHIFT_ERROR_PX = 0.7
# The specimen's z range leaves out this share of the patches' power at each end.
_LEFT_OUT = 0.02
# What is known of a hidden patch's specimen is updated so many times before it judges a PSF.
_JUDGING_ITERATIONS = 8
# Defocus changes a point's image as well as its place, which puts a sweep off by about this share.
_SWEEP_BIAS = 0.01
# Beads are measured in a crop of up to so many view pixels each way, and so many planes.
_BEAD_VIEW_PIXELS, _BEAD_PLANES = 48, 48
_UNKNOWN_STOP = (
    "the views end at a field stop that the scope lacks, and its edge would mislead the fit. "
    "Calibrate again with a white frame, or with field_diameter_um in the optics."
)


def refine_views(
    scope: FourierScope,
    frames: list[Frame],
    indices: list[int],
    stage_step_um: float | None,
    device: torch.device,
    report: Reporter,
) -> Refinement[FourierScope]:
    """Refine a scope with the frames that have these places in their series, as `refine` does.

    The frames are corrected on the `device`. The fit's matrices are small, and stay on the CPU.
    """
    if scope.psf and scope.optics.planes < 2:
        raise InputError(f"{scope.name}: its PSF has only one plane, and so no parallax to refine")
    report(0, "Aligning the views")
    geometry = FourierGeometry(scope if scope.psf else with_planes(scope, (0, 0)), BLOCK_PX, device)
    preprocess, band = geometry.preprocessor(frames[0].shape[:2]), _band(geometry)
    origins = (geometry.fields.centres - geometry.fields.corners)[:, ::-1]
    measurements: dict[int, Measurement] = {}
    for index, frame in zip(indices, frames, strict=True):
        measurement, health = preprocess(frame)()
        if health.unknown_stop > 1:
            return Refinement.unchanged(scope, _UNKNOWN_STOP)
        if (verdict := judge(health)).cause not in (DARK, LEVELS):
            measurements[index] = measurement
    if not measurements:
        return Refinement.of_fault(scope, verdict)
    details = [Detail.of(one, origins, band.side) for one in measurements.values()]

    result, places = _fitted(scope, details, band, report)
    if stage_step_um is not None and places:
        report(0.85, "Following the stage")
        sweep = _sweep(result.scope, details, [*measurements], stage_step_um)
        result = with_sweep(
            result,
            sweep,
            depth_scale(result.scope),
            lambda sweep: (_stretched(result.scope, sweep.scale), sweep, {}),
        )
    if places:
        report(0.9, "Looking for beads")
        measurement = [*measurements.values()][places[0].frame]
        result = replace(result, beads=_bead_widths(result, measurement, places[0], device))
    return result


def _band(geometry: FourierGeometry) -> Band:
    """Return the size of the patches and their frequencies, to suit the views' resolution."""
    highest = min(_CUTOFF_SHARE * geometry.kernel.cutoff_cycles / BLOCK_PX, _HIGHEST_FREQUENCY)
    side = min(_PATCH_CYCLES / highest, _PATCH_FIELD_SHARE * min(geometry.fields.shape))
    side = 2 * round(float(np.clip(side, *_PATCH_SIDES_PX)) / 2)
    return Band.of(side, max(highest, 8 / side))


def _fitted(
    scope: FourierScope, details: Sequence[Detail], band: Band, report: Reporter
) -> tuple[Refinement[FourierScope], list[Place]]:
    """Fit the views and judge them. Return that with the places that were used, if any."""
    rays, optics = Rays.of(scope), scope.optics
    spare_um = band.side / 3 * rays.pixel_depth_um
    range_um = optics.z_min_um - spare_um, optics.z_max_um + spare_um
    shifts = rough_shifts(details, rays, range_um)
    rays = replace(rays, shifts=rays.shifts + shifts)
    report(0.1, "Finding the specimen's depths")
    if len(places := pick_places(details, rays, range_um, _MOST_PLACES)) < _FEWEST_PLACES:
        return Refinement.unchanged(scope, TOO_LITTLE), []
    shown, hidden, rng = list[Patch](), list[Patch](), np.random.default_rng(0)
    for number, place in enumerate(places):
        count = math.ceil(len(scope.views) / _VIEWS_A_PATCH)
        groups = np.array_split(rng.permutation(len(scope.views)), count)
        (hidden if number % _HIDDEN_EVERY == 1 else shown).extend(
            Patch(details[place.frame], place, group.tolist(), band, rays)
            for group in groups[:_MOST_PATCHES_A_PLACE]
        )
    depths_um = [place.depth_um for place in places]
    range_um = min(depths_um) - spare_um, max(depths_um) + spare_um
    model = Model(band, rays, Otfs.of(scope, band.waves, range_um))
    survey(shown, model)

    range_um = _depths_um(shown)
    fit = fit_views(
        scope,
        shown,
        band,
        range_um,
        Start(shifts, rough_gains(details, rays, range_um)),
        lambda share: report(0.2 + 0.55 * share, "Fitting the views"),
    )
    if fit.place_error_px > _MOST_SHIFT_ERROR_PX:
        return Refinement.unchanged(scope, TOO_LITTLE), []

    report(0.75, "Predicting hidden views")
    (old, _), (new, noise) = (_misses(one, hidden, band, range_um) for one in (scope, fit.scope))
    result = Refinement.judged(scope, fit.scope, fit.errors, old, new, noise)
    return replace(result, depths_um=_depths_um(shown)), places


def _depths_um(patches: Sequence[Patch]) -> tuple[float, float]:
    """Return the lowest and the highest z at which the patches have their specimen."""
    depths_um = np.concatenate([patch.depths_um for patch in patches])
    order = depths_um.argsort()
    below = np.concatenate([patch.shares for patch in patches])[order].cumsum()
    low, high = np.interp([_LEFT_OUT, 1 - _LEFT_OUT], below / below[-1], depths_um[order])
    return float(low), float(high)


def _misses(
    scope: FourierScope, hidden: Sequence[Patch], band: Band, range_um: tuple[float, float]
) -> tuple[Rows, Rows]:
    """Return the `Patch.misses` of a scope on all the hidden patches, which each count alike."""
    model = Model(band, Rays.of(scope), Otfs.of(scope, band.waves, range_um))
    survey(patches := [patch.copy() for patch in hidden], model)
    for patch in patches:
        patch.learn(model, _JUDGING_ITERATIONS)
    missed, noise = np.concatenate([patch.misses(model) for patch in patches], 2) / len(patches)
    return missed, noise


def _sweep(
    scope: FourierScope, details: Sequence[Detail], indices: Sequence[int], stage_step_um: float
) -> Sweep | str:
    """Follow the specimen through the frames. A step in z moves each view as a whole."""
    if len(details) < 2:
        return TOO_FEW_FRAMES
    rays, middle = Rays.of(scope), details[len(details) // 2].spectra()
    travel_um = abs(stage_step_um) * (indices[-1] - indices[0])
    most = min(BOUNDS["depth_scale"][1] * travel_um / rays.pixel_depth_um + 2, middle.shape[1] / 2)
    moves = np.arange(-math.ceil(most), most, 0.5)
    by_view = np.multiply.outer(moves * rays.pixel_depth_um, rays.slopes).swapaxes(0, 1)
    # A view through the middle of the pupil does not move, and so tells nothing.
    weights = np.square(rays.slopes).sum(1) + 1e-30
    correlations = [
        np.average([*map(correlation, detail.spectra(), middle, by_view)], 0, weights)
        for detail in details
    ]
    sweep = follow_stage(
        moves, np.transpose(correlations), rays.pixel_depth_um, indices, stage_step_um
    )
    if isinstance(sweep, Sweep):
        return replace(sweep, error=math.hypot(sweep.error, _SWEEP_BIAS))
    return sweep


def _stretched(scope: FourierScope, scale: float) -> FourierScope:
    """Return the scope with `scale` times its parallax."""
    change = np.zeros((len(scope.views), WAVEFRONT.start))
    change[:, TILT] = (scale - 1) * Rays.of(scope).slopes
    return changed_scope(scope, change)


def _bead_widths(
    result: Refinement[FourierScope], measurement: Measurement, place: Place, device: torch.device
) -> tuple[BeadRow, ...]:
    """Measure any beads around a place as `rld` shows them, with the new PSF and with the old."""
    stride = math.ceil(result.scope.optics.planes / _BEAD_PLANES)
    new, old = (
        FourierGeometry(with_depths(scope, None, stride), BLOCK_PX, device)
        for scope in (result.scope, result.before)
    )
    shape = np.array(new.fields.shape)
    sides = np.minimum(shape, BLOCK_PX * _BEAD_VIEW_PIXELS)
    top, left = np.rint(place.centre[::-1] + (shape - sides) / 2).clip(0, shape - sides).astype(int)
    values, weight = (one[..., top : top + sides[0], left : left + sides[1]] for one in measurement)
    rows, columns = (sides // BLOCK_PX).tolist()

    def volume(geometry: FourierGeometry) -> np.ndarray:
        operator = geometry.forward_model((rows, columns))
        (solution,) = RldMethod().prepare(operator)(values, PixelWeights.of(operator, weight))
        return solution.volume[0].cpu().numpy()

    # A bead's image is as wide as a view resolves, which plays the part of a lenslet's width.
    optics = new.scope.optics
    resolved_um = optics.view_pixel_um * max(1 / new.kernel.cutoff_cycles, 1)
    crop = BeadCrop(volume(new), optics.voxel_size_um(BLOCK_PX), optics.z_min_um)
    if (table := bead_table([crop], resolved_um)) and result.accepted:
        return bead_table([replace(crop, before=volume(old))], resolved_um)
    return table
