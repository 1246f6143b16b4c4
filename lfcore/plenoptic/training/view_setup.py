"""Setting up the training of a model that makes new views."""

import math
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import torch

from lfcore.common.errors import InputError, prefix_errors
from lfcore.training.loop import Schedule
from lfcore.training.recipe import VIEW_SHAPE, Recipe
from lfcore.training.run import TrainingSetup

from ..captures import decode
from ..light_field import without_dark_views
from ..opening import input_files, list_captures
from ..stereo.disparity_range import coarse_disparity
from ..views.models import VIEW_CONFIGS, SlimModel, ViewModel, load_view_model, save_view_model
from .view_batches import EXAMPLES_PER_BATCH, PATCH_PX, SPARE_PX, view_training_task
from .view_examples import ExampleSource, PatchExamples, RenderedExamples, ViewExample

_SLIM = Schedule(11_000, None, 0, rate=3e-3, batch=8, steps_per_batch=20, pool=24)
_REFINEMENT = replace(_SLIM, steps=2000, rate=5e-4)
_EPOCHS = 75
_PAPER = Schedule(None, None, 0, 2e-4, batch=8, steps_per_batch=4, pool=200, optimiser="adam")
_PAPER_BATCHES = {"ddasr-s": 12}
# The most that a rendered scene shifts, from front to back, between the model's input views.
_WIDEST_PX = {"slim": 20, "ddasr": 24, "ddasr-s": 8, "gvn": 8}


def view_setup(plan: Recipe, device: torch.device) -> TrainingSetup:
    model, fresh = _start(plan, device)
    paths = [path for given in plan.light_fields for path in list_captures(given) or [given]]
    taught: ExampleSource = RenderedExamples(_WIDEST_PX[model.preset] / model.factor)
    held_out = taught
    if paths:
        taught, held_out = _split([_read(path, model, device) for path in paths], paths[0])
    schedule = _SLIM if fresh else _REFINEMENT
    if not isinstance(model, SlimModel):
        batch = plan.batch or _PAPER_BATCHES.get(model.preset, _PAPER.batch)
        steps = math.ceil(_EPOCHS * taught.count(model.config.outputs, PATCH_PX) / batch)
        # A user's patches are quickly cut, so each serves once. Rendered ones serve several times.
        reuse = 1 if paths else _PAPER.steps_per_batch * EXAMPLES_PER_BATCH // batch
        schedule = replace(_PAPER, steps=steps, batch=batch, steps_per_batch=max(1, reuse))
    schedule = replace(schedule, optimiser=plan.optimiser or schedule.optimiser)
    course = view_training_task(model, taught, held_out, plan.seed)
    files = [file for path in paths for file in input_files(path) if file.is_file()]
    return TrainingSetup(model.preset, model, course, schedule, save_view_model, files)


def _start(plan: Recipe, device: torch.device) -> tuple[ViewModel, bool]:
    """The model as training finds it, and whether its weights are random."""
    if plan.refine:
        model = load_view_model(plan.refine, device)
        if plan.preset not in (None, model.preset):
            raise InputError(f"{plan.refine}: is of the preset {model.preset}, not {plan.preset}")
        return model, False
    preset = plan.preset or "slim"
    if preset == "slim" and plan.light_fields and not (plan.from_scratch or plan.shapes_a_model):
        return deepcopy(load_view_model(None, device)), False
    shape = {key: getattr(plan, key) for key in plan.given("width", *VIEW_SHAPE)}
    with torch.random.fork_rng([]):
        torch.manual_seed(plan.seed)
        return ViewModel.of(preset, replace(VIEW_CONFIGS[preset], **shape)).to(device), True


def _read(path: Path, model: ViewModel, device: torch.device) -> ViewExample:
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
    """The last tenth is held out, or of a single light field, a strip at its right."""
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
    parts = views[:, :, :, :cut], views[:, :, :, cut:]
    return PatchExamples([ViewExample(parts[0], span)]), PatchExamples(
        [ViewExample(parts[1], span)]
    )
