"""Refining a scope: fitting its PSF to frames, and keeping the fit if it predicts them better."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.analysis.beads import BeadCrop, BeadRow, bead_table
from lfcore.calibration.derived_scopes import with_grid_on_pixels
from lfcore.calibration.scope import LensletScope, as_scope
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, check_range
from lfcore.optics.aberrations import Aberrations
from lfcore.reconstruction.depth_survey import specimen_depths
from lfcore.reconstruction.rld import RldMethod
from lfcore.reconstruction.weights import PixelWeights

from .crops import Crop, pick_crops
from .fit import WavefrontFit, fit_wavefront
from .frames import Excerpt, FrameSource
from .model import VOXELS, CropModel
from .observations import Observations
from .result import Refinement
from .stage import with_depth_scale
from .validation import HeldOut, is_better

Reporter = Callable[[float, str], None]

_STAGE_STEPS_UM = 0.01, 1000
# Frames that leave the coma less certain than this, in nm, have too little structure.
_MOST_COMA_ERROR_NM = 15
# A real pupil is seldom further off the axis than this share of its radius.
_MOST_USUAL_DECENTRE = 0.07
_UNCHANGED = "The scope is unchanged: "
_TOO_LITTLE = (
    f"{_UNCHANGED}the frames show too little structure to fit a PSF to. Use a specimen with fine, "
    "bright detail at several depths, such as beads in a gel."
)


def refine(
    frames: Sequence[FrameSource] | FrameSource,
    scope: LensletScope | str | Path,
    *,
    stage_step_um: float | None = None,
    device: str | torch.device | None = None,
    progress: bool | Reporter = False,
) -> Refinement:
    """Fit a scope's PSF to frames of beads or of any specimen, and return what was found.

    `frames` are files, folders or arrays. With `stage_step_um`, they are one specimen that was
    moved in z by that much from each frame to the next, in either direction, which fixes the depth
    scale. The result's `scope` keeps the old PSF unless the new one predicts hidden pixels better.

    `progress` shows a bar, or is a function that is told the share that is done and the step.
    """
    scope = as_scope(scope)
    if scope.psf is not None:
        raise InputError(
            f"{scope.name}: its PSF is from a file, and only a computed one can be refined; "
            "calibrate again without --psf"
        )
    if stage_step_um is not None:
        check_range("the stage step", abs(stage_step_um), *_STAGE_STEPS_UM, " micrometres")
    excerpt = Excerpt.of(frames, _start_for(scope))
    if stage_step_um and len(excerpt.frames) < 2:
        raise InputError("a stage sweep needs two or more frames, and there is only one")
    layout = "{l_bar}{bar}| {elapsed}"
    with (
        tqdm(
            total=100, bar_format=layout, delay=2, leave=False, disable=progress is not True
        ) as bar,
        torch.no_grad(),
    ):

        def show(share: float, step: str) -> None:
            bar.set_description(step, refresh=False)
            bar.update(round(100 * share) - bar.n)

        report = progress if callable(progress) else show
        report(0, "Measuring the pupil")
        return _refine(scope, Observations(excerpt, choose_device(device)), stage_step_um, report)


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
) -> Refinement:
    if seen.fault and not seen.frames:
        problem = f'{_UNCHANGED}the frames\' verdict is "{seen.fault.state}". {seen.fault.remedy}'
        return Refinement(before, before, False, problem)
    report(0.05, "Finding the specimen's depths")
    crops = pick_crops(seen.measurements, seen.kept)
    if not crops or not (depths_um := specimen_depths(seen.scope, seen.frames, device=seen.device)):
        return Refinement(before, before, False, _TOO_LITTLE)

    model = CropModel.of(seen.scope, seen.kept, crops[0].lenslets, depths_um, seen.device)
    fit = fit_wavefront(
        model,
        HeldOut.of(seen.batch(crops)).shown,
        seen.scope.aberrations,
        lambda share: report(0.15 + 0.6 * share, "Fitting the wavefront"),
    )
    if max(fit.errors["coma_x_nm"], fit.errors["coma_y_nm"]) > _MOST_COMA_ERROR_NM:
        return Refinement(before, before, False, _TOO_LITTLE, depths_um=depths_um)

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
) -> Refinement:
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
    error_before, error_after, floor = (float(one.sum().sqrt()) for one in (old, new, noise))
    if accepted := is_better(new, than=old):
        message = "The new PSF predicts the hidden pixels better, and the scope now has it."
    else:
        message = f"{_UNCHANGED}no other PSF predicts the hidden pixels clearly better."
    errors = seen.pupil_errors | fit.errors
    if fit.aberrations.relay_blur_lenslets != seen.scope.aberrations.relay_blur_lenslets:
        errors.pop("relay_blur_lenslets", None)  # The frames have only bounded it.
    return Refinement(
        replace(on_pixels, aberrations=fit.aberrations) if accepted else before,
        before,
        accepted,
        message,
        errors,
        error_before,
        error_after,
        # Where the optics are sharper than the pixels, some of the specimen passes for noise.
        min(floor, error_before, error_after),
    )


def _bead_widths(
    result: Refinement, seen: Observations, crops: Sequence[Crop]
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
