"""The setup of a TCD training: the initial model, the source of its samples, and its task."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import LensletScope, Scope, as_scope
from lfcore.common import choices
from lfcore.common.errors import InputError
from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.quality.icd import InterClassDetector
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.live import DraftTcd, LiveConfig, LiveTcd
from lfcore.reconstruction.tcd.model_files import load_model_for, save_model
from lfcore.reconstruction.tcd.paper import PaperConfig, PaperTcd

from .data.microscopes import RandomMicroscopes, ScopeMicroscopes
from .data.pairs import PairFiles, PairSamples
from .data.samples import SampleSource, patch_side
from .data.simulated import SimulatedSamples
from .data.specimens import RandomSpecimens, SpecimenSource
from .data.stacks import StackSpecimens
from .loop import TrainingTask
from .presets import PRESET_TRAINING, shipped_live_model
from .recipe import Recipe
from .run import TrainingSetup
from .tcd_batches import TcdBatch, batch_features

# These seeds keep the random numbers of training and validation apart. Evaluation has 2, and
# fine-tuning 4 and 5.
_TRAINING_STREAM, _VALIDATION_STREAM = 1, 3
# The held-out frames, and the microscopes that they come from if the model is for any.
_VALIDATION_FRAMES, _VALIDATION_MICROSCOPES = 12, 4
# By default, a `paper` model has a voxel to a pixel, up to this many across a lenslet.
_MAX_PAPER_VOXELS = 16
# The default sampling steps of the paper's baselines.
_BASELINE_STEPS = {"ddpm": 500, "ddim": 50}
# Without a scope, every batch brings its own operator, and the pool may take this much.
_ANY_SCOPE_POOL_BYTES = 7 * 2**30
# What only a lenslet grid has, as messages name it.
_PAIRS, _PAPER = "training on VCD-Net's pairs", "the preset paper"


def tcd_setup(recipe: Recipe, device: torch.device, *, progress: bool = False) -> TrainingSetup:
    """Return the setup of the TCD model that the recipe asks for.

    With a scope, the model then belongs to it. Without one, it learns from random microscopes.
    """
    scope = as_scope(recipe.scope) if recipe.scope else None
    stacks = StackSpecimens(recipe.stacks) if recipe.stacks else None
    pairs = PairFiles(recipe.pairs, _with_grid(scope, _PAIRS).pixels) if recipe.pairs else None
    model, is_new = _initial_model(recipe, scope, pairs)
    training = PRESET_TRAINING[model.preset]
    schedule = training.schedule if is_new else training.refinement
    model.owner = OpticsFingerprint.of(scope) if scope else None
    specimens = stacks or RandomSpecimens(recipe.specimens or choices.SPECIMENS)
    source: SampleSource
    if scope is None:
        microscopes = RandomMicroscopes(device, training.for_preview, recipe.fourier_share or 0)
        source = SimulatedSamples(specimens, microscopes, recipe.flaws, recipe.photons)
        schedule = replace(schedule, pool_bytes=_ANY_SCOPE_POOL_BYTES)
    else:
        source = _scope_samples(recipe, model, scope, specimens, pairs, device, progress)
    task = tcd_task(model, source, training.frames_per_batch, recipe.seed)
    files = [*(pairs.files if pairs else ()), *(stacks.files if stacks else ())]
    optics = model.owner and model.owner.traits
    return TrainingSetup(model.preset, model, task, schedule, save_model, files, optics)


def tcd_task(model: Tcd, source: SampleSource, frames_per_batch: int, seed: int) -> TrainingTask:
    """Return the task of learning from the source's samples, with validation on held-out ones.

    At its end, the model's ICD detector is fitted to the latest batches.
    """
    training = PRESET_TRAINING[model.preset]

    def make_batch(stream: int, index: int, frames: int) -> TcdBatch:
        rng = np.random.default_rng((stream, seed, index))
        operator, samples = source.draw(rng, frames, held_out=stream == _VALIDATION_STREAM)
        batch = training.make_batch(model, operator, samples)
        if model.owner is None:  # No other batch has this microscope.
            batch.nbytes += operator.nbytes
        return batch

    @cache
    def held_out() -> list[TcdBatch]:
        count = 1 if model.owner else _VALIDATION_MICROSCOPES
        return [
            make_batch(_VALIDATION_STREAM, i, _VALIDATION_FRAMES // count) for i in range(count)
        ]

    def validate(model: Any) -> float:
        return float(np.mean([db for batch in held_out() for db in batch.validation_db(model)]))

    def fit_detector(model: Tcd, batches: Sequence[TcdBatch]) -> None:
        model.detector = InterClassDetector(batch_features(model, batches))

    return TrainingTask(
        lambda index: make_batch(_TRAINING_STREAM, index, frames_per_batch),
        validate,
        fit_detector,
        min_final_batches=training.icd_batches,
    )


def _initial_model(
    recipe: Recipe, scope: Scope | None, pairs: PairFiles | None
) -> tuple[Tcd, bool]:
    """Return the model that training starts from, and whether it is new to its preset.

    A new model gets the preset's whole schedule. Any other is trained already, and is only refined.
    """
    if recipe.refine:
        model = load_model_for(recipe.refine, scope)
        recipe.check_refined_preset(model.preset)
        return model, False
    untrained = recipe.from_scratch or recipe.sets_architecture
    if recipe.preset == "draft":
        if untrained:
            raise InputError("the preset draft is cut from the shipped model, and has its shape")
        return DraftTcd.cut_from(shipped_live_model()), True
    if scope and recipe.preset != "paper" and not untrained:
        return shipped_live_model(), False
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        if recipe.preset == "paper":
            return PaperTcd(_paper_config(recipe, _with_grid(scope, _PAPER), pairs)), True
        given = _without_none({"width": recipe.width, "steps": recipe.sampling_steps})
        return LiveTcd(LiveConfig(**given)), True


def _with_grid(scope: Scope | None, what: str) -> LensletScope:
    """Return a scope that has a lenslet grid, which `what` needs. Any other raises InputError."""
    if isinstance(scope, LensletScope):
        return scope
    raise InputError(
        f"{what} takes the pixels under each lenslet of a grid, and a Fourier microscope has none; "
        "train the preset live on specimens or stacks, or fine-tune on frames with --stacks"
    )


def _paper_config(recipe: Recipe, scope: LensletScope, pairs: PairFiles | None) -> PaperConfig:
    """Return the size of a new `paper` model: as the recipe gives it, or else to suit the data."""
    baseline_steps = _BASELINE_STEPS.get(recipe.sampler or "")
    defaults = {
        "planes": scope.optics.planes,
        "pixels": scope.pixels,
        "voxels": min(scope.pixels, _MAX_PAPER_VOXELS),
        "lenslets": pairs and min(pairs.side, PaperConfig.lenslets),
        "steps": baseline_steps,
        # As in the paper, a baseline has neither the Injector nor the pruning.
        "injector": not baseline_steps,
        "pruned": not baseline_steps,
    }
    same_names = "lenslets", "width", "sampler", "injector", "pruned"
    given = {key: getattr(recipe, key) for key in same_names}
    given |= {"voxels": recipe.voxels_per_lenslet, "steps": recipe.sampling_steps}
    return PaperConfig(**_without_none(defaults) | _without_none(given))


def _scope_samples(
    recipe: Recipe,
    model: Tcd,
    scope: Scope,
    specimens: SpecimenSource,
    pairs: PairFiles | None,
    device: torch.device,
    progress: bool,
) -> SampleSource:
    """Return the source of a scope's training samples: the `pairs`, or else simulated frames.

    The samples have the side and the voxels that the model takes.
    """
    voxels = model.operator_voxels(recipe.voxels_per_lenslet or choices.VOXELS_PER_LENSLET)
    geometry = geometry_of(scope, voxels, device, progress=progress)
    truth_voxels = model.truth_voxels(voxels := geometry.voxels)
    side = PRESET_TRAINING[model.preset].fixed_side(model)
    if side is None:
        side = patch_side(scope.optics.planes, voxels)
        side = recipe.lenslets or min(side, pairs.side if pairs else side)
    for key, fixed in (("voxels_per_lenslet", truth_voxels), ("lenslets", side)):
        if getattr(recipe, key) not in (None, fixed):
            raise InputError(f"{key} is {getattr(recipe, key)}, but this model takes {fixed}")
    if pairs:
        return PairSamples(
            pairs,
            _with_grid(scope, _PAIRS),
            device,
            side=side,
            voxels=voxels,
            truth_voxels=truth_voxels,
            progress=progress,
        )
    microscopes = ScopeMicroscopes(geometry, side, truth_voxels)
    return SimulatedSamples(specimens, microscopes, recipe.flaws, recipe.photons)


def _without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}
