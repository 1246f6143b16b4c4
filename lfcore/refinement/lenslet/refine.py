"""The steps by which a lenslet microscope's pupil, wavefront and depth scale are refined."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from lfcore.analysis.beads import BeadCrop, BeadRow, bead_table
from lfcore.calibration.derived_scopes import with_grid_on_pixels
from lfcore.calibration.scope import LensletScope
from lfcore.common.errors import InputError
from lfcore.io.images import Frame
from lfcore.optics.aberrations import Aberrations
from lfcore.reconstruction.depth_survey import specimen_depths
from lfcore.reconstruction.rld import RldMethod
from lfcore.reconstruction.weights import PixelWeights

from ..result import TOO_LITTLE, Refinement, Reporter
from .crops import Crop, pick_crops
from .excerpt import Excerpt
from .fit import WavefrontFit, fit_wavefront
from .model import VOXELS, CropModel
from .observations import Observations
from .stage import with_depth_scale
from .validation import HeldOut, block_powers

# Frames that leave the coma less certain than this, in nm, have too little structure.
_MOST_COMA_ERROR_NM = 15
# A real pupil is seldom further off the axis than this share of its radius.
_MOST_USUAL_DECENTRE = 0.07


def refine_lenslets(
    scope: LensletScope,
    frames: list[Frame],
    indices: list[int],
    stage_step_um: float | None,
    device: torch.device,
    report: Reporter,
) -> Refinement[LensletScope]:
    """Refine a scope with the frames that have these places in their series, as `refine` does."""
    if scope.psf is not None:
        raise InputError(
            f"{scope.name}: its PSF is from a file, and only a computed one can be refined; "
            "calibrate again without --psf"
        )
    excerpt = Excerpt.of(frames, indices, _start_for(scope))
    report(0, "Measuring the pupil")
    return _refine(scope, Observations(excerpt, device), stage_step_um, report)


def _start_for(scope: LensletScope) -> LensletScope:
    """Return the scope that the fit starts from, with its grid on the pixels if it can be.

    Where the pupils lie a little off the pixels, the frames were most likely rectified to their
    lenslets, and the pupil is decentred. Where they lie far off, so do the lenslets and the axis.
    """
    moved, own = with_grid_on_pixels(scope), scope.aberrations
    offset = math.hypot(
        moved.aberrations.axis_x - own.axis_x, moved.aberrations.axis_y - own.axis_y
    )
    return moved if offset > _MOST_USUAL_DECENTRE else replace(moved, aberrations=own)


def _refine(
    before: LensletScope, seen: Observations, stage_step_um: float | None, report: Reporter
) -> Refinement[LensletScope]:
    if seen.fault and not seen.frames:
        return Refinement.of_fault(before, seen.fault)
    report(0.05, "Finding the specimen's depths")
    crops = pick_crops(seen.measurements, seen.kept)
    if not crops or not (depths_um := specimen_depths(seen.scope, seen.frames, device=seen.device)):
        return Refinement.unchanged(before, TOO_LITTLE)

    model = CropModel.of(seen.scope, seen.kept, crops[0].lenslets, depths_um, seen.device)
    fit = fit_wavefront(
        model,
        HeldOut.of(seen.batch(crops)).shown,
        seen.scope.aberrations,
        lambda share: report(0.15 + 0.6 * share, "Fitting the wavefront"),
    )
    if max(fit.errors["coma_x_nm"], fit.errors["coma_y_nm"]) > _MOST_COMA_ERROR_NM:
        return replace(Refinement.unchanged(before, TOO_LITTLE), depths_um=depths_um)

    report(0.75, "Predicting hidden pixels")
    result = replace(_judged(before, fit, seen, crops, model), depths_um=depths_um)
    if stage_step_um is not None:
        report(0.82, "Following the stage")
        result = with_depth_scale(result, seen, model, stage_step_um)
    if _bead_table(model, fit.volumes):
        report(0.9, "Measuring the beads")
        result = replace(result, beads=_bead_widths(result, seen, crops))
    return result


def _judged(
    before: LensletScope,
    fit: WavefrontFit,
    seen: Observations,
    crops: Sequence[Crop],
    model: CropModel,
) -> Refinement[LensletScope]:
    """Return a refinement that has the fitted PSF if that predicts hidden pixels better."""

    @cache
    def misses(aberrations: Aberrations) -> Tensor:
        own = model.near(aberrations)
        return HeldOut.of(seen.batch(crops, aberrations)).misses(
            own.operator(own.kernel(aberrations))
        )

    on_pixels = with_grid_on_pixels(before)
    old, new = misses(on_pixels.aberrations), misses(fit.aberrations)
    noise = HeldOut.of(seen.batch(crops)).powers(seen.noise(crops))
    errors = seen.pupil_errors | fit.errors
    if fit.aberrations.relay_blur_lenslets != seen.scope.aberrations.relay_blur_lenslets:
        errors.pop("relay_blur_lenslets", None)  # The frames have only bounded it.
    fitted = replace(on_pixels, aberrations=fit.aberrations)
    return Refinement.judged(before, fitted, errors, *map(block_powers, (old, new, noise)))


def _bead_widths(
    result: Refinement[LensletScope], seen: Observations, crops: Sequence[Crop]
) -> tuple[BeadRow, ...]:
    """Measure the crops' beads as `rld` shows them, with the new PSF and with the old."""
    assert result.depths_um
    new, old = (with_grid_on_pixels(one).aberrations for one in (result.scope, result.before))
    scope = replace(seen.scope, aberrations=new)
    model = CropModel.of(
        scope, seen.kept, crops[0].lenslets, result.depths_um, seen.device, fine=True
    )

    def volumes(aberrations: Aberrations) -> Tensor:
        own, (values, weight) = model.near(aberrations), seen.batch(crops, aberrations)
        operator = own.operator(own.kernel(aberrations).smoothed())
        solved = RldMethod().prepare(operator)(values, PixelWeights.of(operator, weight))
        return torch.cat([solution.volume for solution in solved])

    return _bead_table(model, volumes(new), None if new == old else volumes(old))


def _bead_table(
    model: CropModel, volumes: Tensor, before: Tensor | None = None
) -> tuple[BeadRow, ...]:
    """Measure the beads in a model's (batch, z, y, x) volumes. Other specimens give no rows."""
    optics = model.optics
    earlier = [None] * len(volumes) if before is None else before.cpu().numpy()
    crops = [
        BeadCrop(volume, optics.voxel_size_um(VOXELS), optics.z_min_um, before=old)
        for volume, old in zip(volumes.cpu().numpy(), earlier, strict=True)
    ]
    return bead_table(crops, lenslet_um=optics.view_pixel_um)
