"""The setup of a view model's training: the initial model, its schedule and its examples."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from lfcore.common.errors import InputError, prefix_errors
from lfcore.training.loop import Schedule
from lfcore.training.recipe import VIEW_ARCHITECTURE_KEYS, Recipe
from lfcore.training.run import TrainingSetup

from ..captures import decode
from ..light_field import without_dark_views
from ..opening import input_files, list_captures
from ..stereo.disparity_range import coarse_disparity
from ..views.models import (
    VIEW_CONFIGS,
    SlimModel,
    UpsamplingModel,
    load_view_model,
    save_view_model,
)
from .view_batches import EXAMPLES_PER_BATCH, PATCH_PX, SPARE_PX, view_training_task
from .view_examples import ExampleSource, PatchExamples, RenderedExamples, ViewExample

_SLIM = Schedule(
    steps=11_000, learning_rate=3e-3, minibatch_size=8, steps_per_batch=20, pool_size=24
)
_REFINEMENT = replace(_SLIM, steps=2000, learning_rate=5e-4)
# The DDASR paper's settings. Its length is in epochs, so the steps depend on the examples.
_PAPER = Schedule(
    learning_rate=2e-4, minibatch_size=8, steps_per_batch=4, pool_size=200, optimiser="adam"
)
_PAPER_EPOCHS = 75
_PAPER_MINIBATCH_SIZES = {"ddasr-s": 12}
# The most that a rendered scene shifts, from front to back, between the model's input views.
_MAX_SHIFT_PX = {"slim": 20, "ddasr": 24, "ddasr-s": 8, "gvn": 8}


def view_setup(recipe: Recipe, device: torch.device) -> TrainingSetup:
    """Return the setup of the view model that the recipe asks for.

    It learns from the recipe's light fields, or from rendered scenes if there are none.
    """
    model, untrained = _initial_model(recipe, device)
    paths = [path for given in recipe.light_fields for path in list_captures(given) or [given]]
    examples: ExampleSource = RenderedExamples(_MAX_SHIFT_PX[model.preset] / model.factor)
    held_out = examples
    if paths:
        fields = [_read_example(path, model, device) for path in paths]
        examples, held_out = _split(fields, paths[0])
    schedule = _SLIM if untrained else _REFINEMENT
    if not isinstance(model, SlimModel):
        size = recipe.batch or _PAPER_MINIBATCH_SIZES.get(model.preset, _PAPER.minibatch_size)
        steps = math.ceil(_PAPER_EPOCHS * examples.count(model.config.outputs, PATCH_PX) / size)
        # A user's patches are quickly cut, so each serves once. Rendered ones serve several times.
        reuse = 1 if paths else _PAPER.steps_per_batch * EXAMPLES_PER_BATCH // size
        schedule = replace(_PAPER, steps=steps, minibatch_size=size, steps_per_batch=max(1, reuse))
    schedule = replace(schedule, optimiser=recipe.optimiser or schedule.optimiser)
    task = view_training_task(model, examples, held_out, recipe.seed)
    files = [file for path in paths for file in input_files(path) if file.is_file()]
    return TrainingSetup(model.preset, model, task, schedule, save_view_model, files)


def _initial_model(recipe: Recipe, device: torch.device) -> tuple[UpsamplingModel, bool]:
    """Return the model that training starts from, and whether its weights are random."""
    if recipe.refine:
        model = load_view_model(recipe.refine, device)
        recipe.check_refined_preset(model.preset)
        return model, False
    preset = recipe.preset or "slim"
    untrained = recipe.from_scratch or recipe.sets_architecture
    if preset == "slim" and recipe.light_fields and not untrained:
        return deepcopy(load_view_model(None, device)), False
    shape = {key: getattr(recipe, key) for key in recipe.given("width", *VIEW_ARCHITECTURE_KEYS)}
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        return UpsamplingModel.of(preset, replace(VIEW_CONFIGS[preset], **shape)).to(device), True


def _read_example(path: Path, model: UpsamplingModel, device: torch.device) -> ViewExample:
    """Return the central views of a light field, and refuse one that is too small to learn from."""
    field, side = decode(path, device=device), model.config.outputs
    with prefix_errors(path):
        # The paper takes the centre: a lenslet camera's outer views are poor.
        field = without_dark_views(field).central(9 if model.factor == 2 else side)
        if min(field.grid) < side or min(field.shape) < PATCH_PX:
            raise InputError(
                f"has {field.describe()}, but the preset {model.preset} learns from {side}×{side} "
                f"views of {PATCH_PX}×{PATCH_PX} pixels or more"
            )
    span = coarse_disparity(field.views, device).span() if isinstance(model, SlimModel) else (0, 0)
    return ViewExample(field.views.copy(), span)


def _split(fields: list[ViewExample], first: Path) -> tuple[PatchExamples, PatchExamples]:
    """Return the examples to learn from, and the held-out ones.

    The last tenth of the light fields is held out, or of a single one, a strip at its right.
    `first` is the path that an error names if that single one is too narrow.
    """
    if len(fields) > 1:
        cut = len(fields) - math.ceil(len(fields) / 10)
        return PatchExamples(fields[:cut]), PatchExamples(fields[cut:])
    views, span = fields[0].views, fields[0].span
    if (width := views.shape[3]) < 2 * PATCH_PX:
        raise InputError(
            f"{first}: is {width} pixels wide; a single light field needs {2 * PATCH_PX}, so that "
            "a part can be held out"
        )
    cut = width - min(width // 2, PATCH_PX + SPARE_PX)
    left, right = ViewExample(views[:, :, :, :cut], span), ViewExample(views[:, :, :, cut:], span)
    return PatchExamples([left]), PatchExamples([right])
