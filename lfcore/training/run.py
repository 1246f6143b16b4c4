"""A training from its recipe to its model file, for any kind of model."""

import os
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lfcore.calibration.scope import Scope
from lfcore.common.gpu_memory import explaining_full_gpu
from lfcore.io.atomic import remove, work_path
from lfcore.io.output_checks import check_output
from lfcore.reconstruction.tcd.model_files import check_model_name

from .loop import Schedule, TrainingTask, fit
from .recipe import Recipe


@dataclass(frozen=True)
class TrainingSetup:
    """A model that is ready to train, with its task and its default schedule.

    `save(model, path, metadata)` writes the model's file. `files` are those that the task reads,
    and `optics` describes the microscope in values that JSON can hold. A run goes on from a
    checkpoint only if `files` and `optics` are unchanged.
    """

    preset: str
    model: nn.Module
    task: TrainingTask
    schedule: Schedule
    save: Callable[[Any, Path, Mapping[str, Any]], None]
    files: Sequence[Path]
    optics: object = None


@dataclass(frozen=True)
class TrainingReport:
    """The outcome of a training. Its fields are the keys of `plenoscope train --json`.

    `validation_db` holds (step, PSNR on held-out data) for each validation. The weights that were
    written are those of `kept_step`.
    """

    preset: str
    parameters: int
    steps: int
    seconds: float
    validation_db: list[tuple[int, float]]
    kept_step: int


@explaining_full_gpu("give the training file a smaller batch or width")
def run_training(
    make_setup: Callable[[Recipe, torch.device], TrainingSetup],
    recipe: Recipe,
    output: Path,
    device: torch.device,
    *,
    recipe_file: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> TrainingReport:
    """Train the model that `make_setup` makes of the recipe, and write it to `output`.

    The output is checked before any work, and may be none of the inputs. A checkpoint lies beside
    it until the model is saved.
    """
    check_model_name(output)
    check_output(output, [recipe_file, *recipe.files], overwrite=overwrite)
    setup = make_setup(recipe, device)
    model, schedule = setup.model.to(device), schedule_for(recipe, setup.schedule)
    checkpoint, identity = work_path(output, ".checkpoint"), _run_identity(recipe, setup)
    record = fit(model, setup.task, schedule, checkpoint, identity, progress=progress)
    given = {key: _as_json(getattr(recipe, key)) for key in recipe.given(*vars(recipe))}
    setup.save(model, output, {"recipe": given, **asdict(record)})
    with suppress(PermissionError):  # The model is saved, whoever may have this file open.
        remove(checkpoint)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return TrainingReport(setup.preset, parameters, **asdict(record))


def schedule_for(recipe: Recipe, default: Schedule) -> Schedule:
    """Return the `default` schedule with the recipe's seed, rate, minibatch size and length.

    A recipe that gives either `steps` or `minutes` replaces both of the default's limits.
    """
    schedule = replace(
        default,
        seed=recipe.seed,
        learning_rate=recipe.learning_rate or default.learning_rate,
        minibatch_size=recipe.batch or default.minibatch_size,
    )
    if recipe.steps or recipe.minutes:
        return replace(schedule, steps=recipe.steps, minutes=recipe.minutes)
    return schedule


def _run_identity(recipe: Recipe, setup: TrainingSetup) -> dict[str, Any]:
    """Return what a checkpoint must share with this run. The keys appear in its refusal."""
    # The length may change, so that a run can be ended early or drawn out.
    settings = {
        k: v for k, v in recipe.applicable_settings.items() if k not in ("steps", "minutes")
    }
    files = [(path.name, path.stat().st_size) for path in (*setup.files, recipe.refine) if path]
    return {key: _as_json(value) for key, value in settings.items()} | {
        "the checksum of the files' names and sizes": zlib.crc32(os.fsencode(repr(files))),
        "the optics": setup.optics,
    }


def _as_json(value: Any) -> Any:
    """Return a recipe's setting as the JSON value that a model's file or a checkpoint holds.

    A path keeps only its last name, so that a shared model does not reveal the user's folders.
    """
    if isinstance(value, tuple):
        return [_as_json(part) for part in value]
    return value.name if isinstance(value, Path | Scope) else value
