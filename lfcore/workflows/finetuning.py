"""Fine-tuning a model on the frames of the queue, with or without their true stacks."""

import logging
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from ..devices import choose_device
from ..errors import InputError, concerning
from ..io.atomic import check_output, whole_or_absent
from ..io.frames import Frame
from ..microscope.owner import Owner
from ..microscope.projector import Projector
from ..microscope.scope import Scope, as_scope
from ..reconstruction.models import check_model_name, load_model_for, save_model, shipped_model
from ..reconstruction.paper import PaperTcd
from ..training.checkpoint import Record
from ..training.loop import Schedule, fit
from ..training.recipe import Recipe
from ..training.truths import Field
from ..training.tuning import MOST_LOSS_DB, Tuning
from .enqueuing import enqueue
from .model_history import ModelHistory
from .queued_fields import FEWEST_FRAMES, fields_of, read_queued
from .tuning_process import TuningReport, Update, left_out_text
from .tuning_queue import TuningQueue

_SCHEDULE = Schedule(None, 5, 0, rate=3e-4, batch=1, steps_per_lesson=30, pool=24)
_LEAST_GAIN_DB = 0.05

_log = logging.getLogger(__name__)


def finetune(
    scope: Scope | str | Path,
    frames: Sequence[Frame | str | Path] = (),
    *,
    stacks: Sequence[str | Path] = (),
    model: str | Path | None = None,
    output: str | Path | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    folder: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = False,
    watch: Callable[[Update], object] = lambda _: None,
) -> TuningReport:
    """Add `frames` to the queue in `folder`, each with its true stack if there are `stacks`, and
    adapt `model` to all of the queue's frames from the scope's microscope.

    A better model goes into the history, and a copy of it to `output`. `watch` gets an update
    after every step, and may raise to end the run.
    """
    frames, stacks = _listed(frames), _listed(stacks)
    base, device = Path(model or shipped_model()), choose_device(device)
    plan = Recipe.of(
        None, {"minutes": minutes, "steps": steps, "learning_rate": learning_rate, "seed": seed}
    )
    if output is not None:
        check_model_name(Path(output))
        check_output(Path(output), [scope, base, *frames, *stacks], overwrite=overwrite)
    scope = as_scope(scope)
    tcd, queue = load_model_for(base, scope).to(device), TuningQueue(folder)
    enqueue(queue, scope, frames, stacks)

    watch(Update("Reading the queue"))
    left_out: list[str] = []
    queued = read_queued(queue.entries(scope), scope, left_out)
    _check_enough(len(queued), queue, scope, left_out)
    if tcd.owner:
        with concerning(base):
            tcd.owner.check(queued[0].scope)
    fields, kernel, side = fields_of(queued, tcd, device, left_out)
    del queued
    _check_enough(len(fields), queue, scope, left_out)
    for reason in left_out:
        _log.warning("Left out: %s", reason)

    watch(Update("Scoring the model as it is"))
    own = Projector(kernel, (side, side), device=device), kernel
    tuning = Tuning(tcd, own, *_split(fields), plan.seed)
    schedule = replace(_SCHEDULE, seed=plan.seed, rate=plan.learning_rate or _SCHEDULE.rate)
    if plan.steps or plan.minutes:
        schedule = replace(schedule, steps=plan.steps, minutes=plan.minutes)
    if isinstance(tcd, PaperTcd):
        schedule = replace(schedule, batch=2)

    def on_step(record: Record, loss: float) -> None:
        gain = record.validation_db[-1][1] - record.validation_db[0][1]
        watch(Update("Fine-tuning", schedule.progress(record), record.steps, loss, gain))

    record = fit(tcd, tuning.course, schedule, progress=progress, on_step=on_step)
    scores = dict(record.validation_db)
    gain, standard = scores[record.kept_step] - scores[0], tuning.standard_change_db(tcd)
    path = None
    if gain >= _LEAST_GAIN_DB:
        path, tcd.owner = (
            ModelHistory(folder).new_path(scope),
            tcd.owner or Owner.at_any_depths(scope),
        )
        facts = {"made": time.time(), "base": base.name, "frames": len(fields)}
        facts |= {"gain_db": gain, "standard_db": standard}
        save_model(tcd, path, {"fine-tuned": facts, **asdict(record)})
        if output is not None:
            with whole_or_absent(Path(output)) as partial:
                shutil.copyfile(path, partial)
        message = (
            f"The new model is {gain:.2f} dB better on held-out frames, and standard specimens "
            f"change by {standard:+.2f} dB."
        )
    elif max(scores.values()) - scores[0] >= _LEAST_GAIN_DB:
        message = f"No new model: it would lose over {MOST_LOSS_DB} dB on standard specimens."
    else:
        message = "No new model: it did not get better on the held-out frames."
    outcome = record.steps, record.seconds, tuning.scores, gain, standard
    return TuningReport(path, message, len(fields), tuning.supervised, *outcome, left_out)


def _listed(given: Any) -> Any:
    single = isinstance(given, str | Path) or getattr(given, "ndim", 0) == 2
    return [given] if single else given


def _split(fields: list[Field]) -> tuple[list[Field], list[Field]]:
    """Every fourth is held out: of those with a truth, if that leaves one to learn from."""
    known = [field for field in fields if field.truth is not None]
    unknown = [field for field in fields if field.truth is None]
    held_out = (known if len(known) > 1 else unknown)[::-4]
    return [field for field in fields if all(field is not other for other in held_out)], held_out


def _check_enough(count: int, queue: TuningQueue, scope: Scope, left_out: list[str]) -> None:
    if count < FEWEST_FRAMES:
        raise InputError(
            f"{queue.folder}: fine-tuning needs two or more different frames from {scope.name}, as "
            f"one is held out, and the queue has {count} that can be used{left_out_text(left_out)}"
        )
