"""Refining a scope: fitting its PSF to frames, and keeping the fit if it predicts them better."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.analysis.beads import BeadCrop, BeadRow, bead_table
from lfcore.calibration.scope import Scope, as_scope
from lfcore.calibration.white_fit import MOST_MISFIT, fit_cell
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, check_range
from lfcore.geometry.base import Health, Measurement
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.io.images import Frame
from lfcore.optics.aberrations import Aberrations
from lfcore.optics.psf import view_rays
from lfcore.reconstruction.depth_survey import specimen_depths
from lfcore.reconstruction.quality.checks import judge
from lfcore.reconstruction.quality.verdict import CALIBRATION, DARK, LEVELS
from lfcore.reconstruction.rld import RldMethod
from lfcore.reconstruction.weights import PixelWeights

from .crops import cut, noise_of, pick_crops
from .fit import fit_wavefront
from .frames import Excerpt, FrameSource
from .model import VOXELS, CropModel
from .result import Refinement
from .stage import Sweep, measure_sweep
from .validation import HeldOut, is_better

Reporter = Callable[[float, str], None]

_STAGE_STEPS_UM = 0.01, 1000
# Frames that leave the coma less certain than this, in nm, have too little structure.
_MOST_COMA_ERROR_NM = 15
# Of more views than this, every other is used. The optics then draw little detail between them.
_MOST_VIEWS = 140
# A depth scale is changed if the sweep misses it by this many standard errors.
_STANDARD_ERRORS = 2
_KEPT = "The scope is unchanged: "
_TOO_LITTLE = (
    f"{_KEPT}the frames show too little structure to fit a PSF to. Use a specimen with fine, "
    "bright detail at several depths, such as beads in a gel."
)


def refine(
    frames: Sequence[FrameSource] | FrameSource,
    scope: Scope | str | Path,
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
    excerpt = Excerpt.of(frames, scope)
    if stage_step_um and len(excerpt.frames) < 2:
        raise InputError("a stage sweep needs two or more frames, and there is only one")
    with ExitStack() as stack, torch.no_grad():
        report = progress if callable(progress) else _bar(stack, shown=progress)
        return _Run(scope, excerpt, choose_device(device), report).refine(stage_step_um)


class _Run:
    """One refinement of the scope `before`, on an excerpt of the frames.

    It starts from that scope with the pupil that the excerpt shows.
    """

    def __init__(
        self, before: Scope, excerpt: Excerpt, device: torch.device, report: Reporter
    ) -> None:
        self._before, self._excerpt, self._device, self._report = before, excerpt, device, report
        report(0, "Measuring the pupil")
        self._start, self._errors = self._with_pupil(before.aberrations)
        self._scope = scope = replace(excerpt.scope, aberrations=self._start)
        # Preprocessing needs only the image of the pupil, which one plane gives.
        in_focus = replace(scope, optics=replace(scope.optics, z_min_um=0, z_max_um=0))
        geometry = LensletGeometry(in_focus, VOXELS, device)
        height, width = excerpt.frames[0].shape
        self._correct, self._kept = geometry.preprocessor((height, width)), geometry.kernel.lit
        self._used = torch.ones(int(self._kept.sum()), dtype=torch.bool)
        if len(self._used) > _MOST_VIEWS:
            places = torch.arange(len(self._kept))
            checkers = (places[:, None] + places) % 2 == 0
            self._kept, self._used = self._kept & checkers, checkers[self._kept]

    def refine(self, stage_step_um: float | None) -> Refinement:
        before = self._before
        if problem := self._measure():
            return Refinement(before, before, False, problem)
        if not (crops := pick_crops(self._measurements, self._kept)):
            return Refinement(before, before, False, _TOO_LITTLE)
        self._report(0.05, "Finding the specimen's depths")
        if not (depths_um := specimen_depths(self._scope, self._frames, device=self._device)):
            return Refinement(before, before, False, _TOO_LITTLE)
        batch = cut(self._measurements, crops)
        lenslets = batch.values.shape[1], batch.values.shape[2]
        model = CropModel.of(self._scope, self._kept, lenslets, depths_um, self._device)

        held_out = HeldOut.of(batch)
        fit = fit_wavefront(
            model,
            held_out.shown,
            self._start,
            lambda share: self._report(0.15 + 0.6 * share, "Fitting the wavefront"),
        )
        if max(fit.errors["coma_x_nm"], fit.errors["coma_y_nm"]) > _MOST_COMA_ERROR_NM:
            return Refinement(before, before, False, _TOO_LITTLE, depths_um=depths_um)
        fitted, errors = fit.aberrations, self._errors | fit.errors
        if fitted.relay_blur_lenslets != self._start.relay_blur_lenslets:
            errors.pop("relay_blur_lenslets", None)

        self._report(0.75, "Predicting hidden pixels")
        old = self._misses(model, batch, before.aberrations)
        new = old if fitted == before.aberrations else self._misses(model, batch, fitted)
        if accepted := is_better(new, than=old):
            message = "The new PSF predicts the hidden pixels better, and the scope now has it."
        else:
            fitted = before.aberrations
            message = f"{_KEPT}no other PSF predicts the hidden pixels clearly better."
        noise = {
            index: noise_of(
                self._frames[index], self._measurements[index], lambda one: self._examine(one)[0]
            )
            for index in {crop.frame for crop in crops}
        }
        floor = held_out.powers(
            torch.cat([cut([noise[c.frame]], [c._replace(frame=0)]).values for c in crops])
        )
        error_before, error_after, noise_floor = (
            float(one.sum().sqrt()) for one in (old, new, floor)
        )
        result = Refinement(
            replace(before, aberrations=fitted),
            before,
            accepted,
            message,
            errors,
            error_before,
            error_after,
            # Where the optics are sharper than the pixels, some of the specimen passes for noise.
            min(noise_floor, error_before, error_after),
            depths_um=depths_um,
        )
        if stage_step_um is not None:
            self._report(0.82, "Following the stage")
            result = self._with_depth_scale(result, model, stage_step_um)
        if _bead_table(model, fit.volumes):
            self._report(0.9, "Measuring the beads")
            result = replace(result, beads=self._beads(batch, depths_um, result.scope.aberrations))
        return result

    def _with_depth_scale(self, result: Refinement, model: CropModel, step_um: float) -> Refinement:
        """Return a refinement with the depth scale that the frames show as a stage sweep."""
        found = result.scope.aberrations
        if isinstance(sweep := self._sweep(model, found, step_um), str):
            return replace(
                result, message=f"{result.message} The depth scale was not measured: {sweep}."
            )
        errors = {**result.uncertainties, "depth_scale": found.depth_scale * sweep.error}
        if abs((scale := sweep.scale) - 1) < _STANDARD_ERRORS * sweep.error:
            message = f"{result.message} The stage confirms the depth scale."
            return replace(
                result, message=message, uncertainties=errors, stage_depths_um=sweep.depths_um
            )
        # A sensor that is further off widens the pupil's image and makes depths seem smaller. As
        # far as both are seen, that is taken to be the cause.
        if (further := sorted([1, found.pupil_size, 1 / scale])[1]) != 1:
            moved = found.scaled(sensor_distance=further, pupil_size=1 / further)
            if isinstance(again := self._sweep(model, moved, step_um), Sweep):
                found, sweep = moved, again
                errors["sensor_distance"] = moved.sensor_distance * sweep.error
        found = found.scaled(depth_scale=sweep.scale, spherical_nm_per_um=sweep.scale)
        news = (
            f"The stage shows that depths were {scale:.3g} times the true ones; they are now right."
        )
        low, high = model.optics.z_min_um, model.optics.z_max_um
        return replace(
            result,
            scope=replace(result.scope, aberrations=found),
            accepted=True,
            message=f"{result.message} {news}" if result.accepted else news,
            uncertainties=errors,
            depths_um=(low / scale, high / scale),
            stage_depths_um=tuple(z / sweep.scale for z in sweep.depths_um),
        )

    def _with_pupil(self, known: Aberrations) -> tuple[Aberrations, dict[str, float]]:
        """Return these aberrations with the pupil that the excerpt shows, and its errors."""
        fit = fit_cell(self._before.optics, self._excerpt.pupil, known, centre=True)
        return (known, {}) if fit.misfit > MOST_MISFIT else (fit.aberrations, fit.errors)

    def _examine(self, frame: Frame) -> tuple[Measurement, Health]:
        """Correct a frame, and return the views that are used, and its health."""
        (values, weight), health = self._correct(frame)()
        return Measurement(values[..., self._used], weight[..., self._used]), health

    def _measure(self) -> str:
        """Correct the frames, and keep those that are fit for use. If none is, return why."""
        # Without a white frame, a pupil that is off its place is what the fit is for.
        unfit = (DARK, LEVELS) if self._scope.white is None else (DARK, LEVELS, CALIBRATION)
        self._frames, self._measurements, self._indices, problem = [], [], [], ""
        for index, frame in zip(self._excerpt.indices, self._excerpt.frames, strict=True):
            measurement, health = self._examine(frame)
            health.check_grid()
            if (verdict := judge(health)).cause in unfit:
                problem = f'{_KEPT}the frames\' verdict is "{verdict.state}". {verdict.remedy}'
            else:
                self._frames.append(frame)
                self._measurements.append(measurement)
                self._indices.append(index)
        return "" if self._frames else problem

    def _as_corrected_for(self, crops: Measurement, aberrations: Aberrations) -> Measurement:
        """Return the crops as a scope with these aberrations would have corrected them.

        The flat field makes the white frame look as the scope's own PSF has it.
        """
        if self._scope.white is None:
            return crops
        own, start = (
            view_rays(self._scope.optics, one, len(self._kept))[0][self._kept]
            for one in (aberrations, self._start)
        )
        return Measurement(crops.values * (own / start).to(self._device), crops.weight)

    def _model_for(self, aberrations: Aberrations, model: CropModel) -> CropModel:
        return CropModel.at_planes(
            model.optics, aberrations, model.kept, model.lenslets, model.device
        )

    def _misses(self, model: CropModel, crops: Measurement, aberrations: Aberrations) -> Tensor:
        model = self._model_for(aberrations, model)
        held_out = HeldOut.of(self._as_corrected_for(crops, aberrations))
        return held_out.misses(model.operator(model.kernel(aberrations)))

    def _beads(
        self, crops: Measurement, depths_um: tuple[float, float], fitted: Aberrations
    ) -> tuple[BeadRow, ...]:
        """Measure the crops' beads as `rld` shows them, with the `fitted` PSF and with the old."""
        lenslets = crops.values.shape[1], crops.values.shape[2]
        fine = CropModel.of(self._scope, self._kept, lenslets, depths_um, self._device, fine=True)

        def volumes(aberrations: Aberrations) -> Tensor:
            model = self._model_for(aberrations, fine)
            operator = model.operator(model.kernel(aberrations).smoothed())
            values, weight = self._as_corrected_for(crops, aberrations)
            solved = RldMethod().prepare(operator)(values, PixelWeights.of(operator, weight))
            return torch.cat([solution.volume for solution in solved])

        old = self._before.aberrations
        return _bead_table(fine, volumes(fitted), None if fitted == old else volumes(old))

    def _sweep(self, model: CropModel, aberrations: Aberrations, step_um: float) -> Sweep | str:
        """Follow the best crop of the middle frame through the others."""
        middle = len(self._measurements) // 2
        if not middle or not (best := pick_crops([self._measurements[middle]], self._kept)):
            return "too few of the frames show the specimen"
        crops = cut(
            self._measurements, [best[0]._replace(frame=i) for i in range(len(self._frames))]
        )
        stage_um = [index * step_um for index in self._indices]
        return measure_sweep(self._model_for(aberrations, model), aberrations, crops, stage_um)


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
    return bead_table(crops, lenslet_um=optics.sample_pitch_um)


def _bar(stack: ExitStack, *, shown: bool) -> Reporter:
    """Return a reporter that draws a progress bar until the `stack` is closed."""
    bar = stack.enter_context(
        tqdm(total=100, bar_format="{l_bar}{bar}| {elapsed}", delay=2, disable=not shown)
    )

    def report(share: float, step: str) -> None:
        bar.set_description(step, refresh=False)
        bar.update(round(100 * share) - bar.n)

    return report
