"""The setup of a TCD training: the initial model, its schedule and the source of its samples."""

from dataclasses import replace
from typing import Any

import torch

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import Scope, as_scope
from lfcore.common import choices
from lfcore.common.errors import InputError
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.live import DraftTcd, LiveConfig, LiveTcd
from lfcore.reconstruction.tcd.model_files import (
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
from .loop import Schedule
from .recipe import Recipe
from .run import TrainingSetup
from .tcd_batches import tcd_task

_LIVE = Schedule(
    steps=20_000, learning_rate=1e-3, minibatch_size=1, steps_per_batch=80, pool_size=48
)
_REFINEMENT = replace(_LIVE, steps=2000, learning_rate=3e-4, steps_per_batch=40)
_DRAFT = replace(_LIVE, steps=6000, learning_rate=7e-4, steps_per_batch=100)
_PAPER = Schedule(
    steps=50_000, learning_rate=2e-3, minibatch_size=4, steps_per_batch=100, pool_size=16
)
_FRAMES_PER_BATCH = {"live": 12, "draft": 12, "paper": 64}
# The default sampling steps of the paper's baselines.
_BASELINE_STEPS = {"ddpm": 500, "ddim": 50}
# Without a scope, every batch brings its own operator, and the pool needs this much.
_ANY_SCOPE_POOL_BYTES = 7 * 2**30


def tcd_setup(recipe: Recipe, device: torch.device, *, progress: bool = False) -> TrainingSetup:
    """Return the setup of the TCD model that the recipe asks for.

    With a scope, the model then belongs to it. Without one, it learns from random microscopes.
    """
    scope = as_scope(recipe.scope) if recipe.scope else None
    stacks = StackSpecimens(recipe.stacks) if recipe.stacks else None
    pairs = PairFiles(recipe.pairs, scope.pixels) if recipe.pairs and scope else None
    model, schedule = _initial_model(recipe, scope, pairs)
    model.owner = OpticsFingerprint.of(scope) if scope else None
    source = _sample_source(recipe, model, scope, pairs or stacks, device, progress)
    if scope is None:
        schedule = replace(schedule, pool_bytes=_ANY_SCOPE_POOL_BYTES)
    task = tcd_task(model, source, _FRAMES_PER_BATCH[model.preset], recipe.seed)
    files = [*(pairs.files if pairs else ()), *(stacks.files if stacks else ())]
    optics = model.owner and model.owner.traits
    return TrainingSetup(model.preset, model, task, schedule, save_model, files, optics)


def _initial_model(
    recipe: Recipe, scope: Scope | None, pairs: PairFiles | None
) -> tuple[Tcd, Schedule]:
    """Return the model that training starts from, and the schedule that suits it."""
    if recipe.refine:
        model = load_model_for(recipe.refine, scope)
        recipe.check_refined_preset(model.preset)
        if isinstance(model, PaperTcd):
            return model, replace(
                _PAPER, steps=_REFINEMENT.steps, learning_rate=_REFINEMENT.learning_rate
            )
        return model, _REFINEMENT
    if recipe.preset == "draft":
        if recipe.from_scratch or recipe.sets_architecture:
            raise InputError("the preset draft is cut from the shipped model, and has its shape")
        return DraftTcd.cut_from(load_model(shipped_model())), _DRAFT
    if (
        scope
        and recipe.preset != "paper"
        and not recipe.from_scratch
        and not recipe.sets_architecture
    ):
        return load_model(shipped_model()), _REFINEMENT
    shape = {"width": recipe.width, "steps": recipe.sampling_steps}
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        if scope is None or recipe.preset != "paper":
            return LiveTcd(LiveConfig(**_without_none(shape))), _LIVE
        # As in the paper, a baseline has neither the Injector nor the pruning.
        baseline = _BASELINE_STEPS.get(recipe.sampler or "")
        settings: dict[str, Any] = {
            "steps": baseline,
            "injector": not baseline,
            "pruned": not baseline,
        }
        settings["lenslets"] = pairs and min(pairs.side, PaperConfig.lenslets)
        settings |= {"planes": scope.optics.planes, "pixels": scope.pixels}
        settings["voxels"] = recipe.voxels_per_lenslet or min(scope.pixels, 16)
        shape |= {
            key: getattr(recipe, key) for key in ("lenslets", "sampler", "injector", "pruned")
        }
        return PaperTcd(PaperConfig(**_without_none(settings) | _without_none(shape))), _PAPER


def _sample_source(
    recipe: Recipe,
    model: Tcd,
    scope: Scope | None,
    data: PairFiles | StackSpecimens | None,
    device: torch.device,
    progress: bool,
) -> SampleSource:
    random_specimens = RandomSpecimens(recipe.specimens or choices.SPECIMENS)
    if scope is None:
        coarse = isinstance(model, DraftTcd)
        return SimulatedSamples(
            random_specimens, device, flaws=recipe.flaws, photons=recipe.photons, coarse=coarse
        )
    solved = model.operator_voxels(recipe.voxels_per_lenslet or choices.VOXELS_PER_LENSLET)
    pairs, stacks = (None, data) if isinstance(data, StackSpecimens) else (data, None)
    if isinstance(model, PaperTcd):
        voxels, side = model.config.voxels, model.config.lenslets
    else:
        side = training_side(scope.optics, solved)
        voxels, side = solved, recipe.lenslets or min(side, pairs.side if pairs else side)
    for key, fixed in (("voxels_per_lenslet", voxels), ("lenslets", side)):
        if getattr(recipe, key) not in (None, fixed):
            raise InputError(f"{key} is {getattr(recipe, key)}, but this model takes {fixed}")
    kernel = Kernel.of(scope, solved, progress=progress)
    own = SymmetricOperator(kernel, (side, side), device=device), kernel
    if pairs:
        return PairSamples(pairs, scope, own, voxels, progress=progress)
    return SimulatedSamples(
        stacks or random_specimens, device, own, voxels, recipe.flaws, recipe.photons
    )


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
