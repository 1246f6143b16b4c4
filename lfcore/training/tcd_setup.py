"""Training a model, for any microscope, for one scope, or to make new views."""

import os
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import Scope, as_scope
from lfcore.common import choices
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError
from lfcore.common.gpu_memory import explaining_full_gpu
from lfcore.io.atomic import remove, work_path
from lfcore.io.output_checks import check_output
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.plenoptic.training.view_setup import view_setup
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.live import DraftTcd, LiveConfig, LiveTcd
from lfcore.reconstruction.tcd.model_files import (
    check_model_name,
    load_model,
    load_model_for,
    save_model,
    shipped_model,
)
from lfcore.reconstruction.tcd.paper import PaperConfig, PaperTcd

from .data.microscopes import training_side
from .data.pairs import PairFiles, PairSamples
from .data.simulated import RandomSpecimens, SampleSource, SimulatedSamples
from .data.stacks import StackSpecimens
from .loop import Schedule, fit
from .recipe import Recipe
from .run import TrainingSetup
from .tcd_batches import tcd_task

_LIVE = Schedule(20_000, None, 0, rate=1e-3, batch=1, steps_per_batch=80, pool=48)
_REFINEMENT = replace(_LIVE, steps=2000, rate=3e-4, steps_per_batch=40)
_DRAFT = replace(_LIVE, steps=6000, rate=7e-4, steps_per_batch=100)
_PAPER = Schedule(50_000, None, 0, rate=2e-3, batch=4, steps_per_batch=100, pool=16)
_FRAMES_PER_LESSON = {"live": 12, "draft": 12, "paper": 64}
_BASELINE_STEPS = {"ddpm": 500, "ddim": 50}


@dataclass(frozen=True)
class TrainingReport:
    """`validation_db` holds (step, PSNR on held-out frames). The weights are of `kept_step`."""

    preset: str
    parameters: int
    steps: int
    seconds: float
    validation_db: list[tuple[int, float]]
    kept_step: int


@explaining_full_gpu("give the training file a smaller batch or width")
def train(
    output: str | Path,
    recipe: str | Path | None = None,
    *,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = False,
    **settings: Any,
) -> TrainingReport:
    """Train a model as a YAML `recipe` says. `settings` have its keys, and replace its values.

    A checkpoint beside `output` lets the same call go on after a kill.
    """
    output, plan, device = Path(output), Recipe.of(recipe, settings), choose_device(device)
    check_model_name(output)
    check_output(output, [recipe, *plan.files], overwrite=overwrite)
    task = view_setup(plan, device) if plan.is_for_views else tcd_setup(plan, device, progress)
    given = {"seed": plan.seed, "rate": plan.learning_rate, "batch": plan.batch}
    model, schedule = task.model, replace(task.schedule, **_chosen(given))
    if plan.steps or plan.minutes:
        schedule = replace(schedule, steps=plan.steps, minutes=plan.minutes)
    # The file keeps names, and no folders: they would tell of the user to whoever gets the model.
    told = {key: _plain(getattr(plan, key)) for key in plan.given(*vars(plan))}
    # The length may change, so that a run can be ended early or drawn out.
    identity = {k: _plain(v) for k, v in plan.own_settings.items() if k not in ("steps", "minutes")}
    listing = repr(
        [(path.name, path.stat().st_size) for path in (*task.files, plan.refine) if path]
    )
    identity["the checksum of the files' names and sizes"] = zlib.crc32(os.fsencode(listing))
    identity["the optics"] = task.optics
    checkpoint = work_path(output, ".checkpoint")
    record = fit(model.to(device), task.course, schedule, checkpoint, identity, progress=progress)
    task.save(model, output, {"recipe": told, **asdict(record)})
    with suppress(PermissionError):  # The model is saved, whoever may have this file open.
        remove(checkpoint)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return TrainingReport(
        task.preset,
        parameters,
        record.steps,
        record.seconds,
        record.validation_db,
        record.kept_step,
    )


def tcd_setup(plan: Recipe, device: torch.device, progress: bool) -> TrainingSetup:
    scope = as_scope(plan.scope) if plan.scope else None
    stacks = StackSpecimens(plan.stacks) if plan.stacks else None
    pairs = PairFiles(plan.pairs, scope.pixels) if plan.pairs and scope else None
    model, schedule = _start(plan, scope, pairs)
    model.owner = OpticsFingerprint.of(scope) if scope else None
    source = _source(plan, model, scope, pairs or stacks, device, progress)
    if scope is None:  # Every lesson brings its own operator.
        schedule = replace(schedule, pool_bytes=7 * 2**30)
    course = tcd_task(model, source, _FRAMES_PER_LESSON[model.preset], plan.seed)
    files = [*(pairs.files if pairs else ()), *(stacks.files if stacks else ())]
    optics = model.owner and model.owner.traits
    return TrainingSetup(model.preset, model, course, schedule, save_model, files, optics)


def _start(plan: Recipe, scope: Scope | None, pairs: PairFiles | None) -> tuple[Tcd, Schedule]:
    """The model as training finds it, and the schedule that suits it."""
    if plan.refine:
        model = load_model_for(plan.refine, scope)
        if plan.preset not in (None, model.preset):
            raise InputError(f"{plan.refine}: is of the preset {model.preset}, not {plan.preset}")
        if isinstance(model, PaperTcd):
            return model, replace(_PAPER, steps=_REFINEMENT.steps, rate=_REFINEMENT.rate)
        return model, _REFINEMENT
    if plan.preset == "draft":
        if plan.from_scratch or plan.shapes_a_model:
            raise InputError("the preset draft is cut from the shipped model, and has its shape")
        return DraftTcd.cut_from(load_model(shipped_model())), _DRAFT
    if scope and plan.preset != "paper" and not plan.from_scratch and not plan.shapes_a_model:
        return load_model(shipped_model()), _REFINEMENT
    shape = {"width": plan.width, "steps": plan.sampling_steps}
    with torch.random.fork_rng([]):
        torch.manual_seed(plan.seed)
        if scope is None or plan.preset != "paper":
            return LiveTcd(LiveConfig(**_chosen(shape))), _LIVE
        # As in the paper, a baseline has neither the Injector nor the pruning.
        baseline = _BASELINE_STEPS.get(plan.sampler or "")
        settings: dict[str, Any] = {
            "steps": baseline,
            "injector": not baseline,
            "pruned": not baseline,
        }
        settings["lenslets"] = pairs and min(pairs.side, PaperConfig.lenslets)
        settings |= {"planes": scope.optics.planes, "pixels": scope.pixels}
        settings["voxels"] = plan.voxels_per_lenslet or min(scope.pixels, 16)
        shape |= {key: getattr(plan, key) for key in ("lenslets", "sampler", "injector", "pruned")}
        return PaperTcd(PaperConfig(**_chosen(settings) | _chosen(shape))), _PAPER


def _source(
    plan: Recipe,
    model: Tcd,
    scope: Scope | None,
    data: PairFiles | StackSpecimens | None,
    device: torch.device,
    progress: bool,
) -> SampleSource:
    made_up = RandomSpecimens(plan.specimens or choices.SPECIMENS)
    if scope is None:
        coarse = isinstance(model, DraftTcd)
        return SimulatedSamples(
            made_up, device, flaws=plan.flaws, photons=plan.photons, coarse=coarse
        )
    solved = model.operator_voxels(plan.voxels_per_lenslet or choices.VOXELS_PER_LENSLET)
    pairs, stacks = (None, data) if isinstance(data, StackSpecimens) else (data, None)
    if isinstance(model, PaperTcd):
        voxels, side = model.config.voxels, model.config.lenslets
    else:
        side = training_side(scope.optics, solved)
        voxels, side = solved, plan.lenslets or min(side, pairs.side if pairs else side)
    for key, fixed in (("voxels_per_lenslet", voxels), ("lenslets", side)):
        if getattr(plan, key) not in (None, fixed):
            raise InputError(f"{key} is {getattr(plan, key)}, but this model takes {fixed}")
    kernel = Kernel.of(scope, solved, progress=progress)
    own = SymmetricOperator(kernel, (side, side), device=device), kernel
    if pairs:
        return PairSamples(pairs, scope, own, voxels, progress=progress)
    return SimulatedSamples(stacks or made_up, device, own, voxels, plan.flaws, plan.photons)


def _chosen(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def _plain(value: Any) -> Any:
    """A setting as JSON holds it, with names for its files."""
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    return value.name if isinstance(value, Path | Scope) else value
