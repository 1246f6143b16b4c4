"""A queue's frames, corrected and checked, as fine-tuning takes them."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import Scope, as_scope
from lfcore.common import choices
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, prefix_errors
from lfcore.geometry.lenslet.correction import FrameCorrector
from lfcore.io.atomic import atomic_write
from lfcore.io.images import Frame
from lfcore.io.output_checks import check_output
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.quality.checks import judge
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.model_files import (
    check_model_name,
    load_model_for,
    save_model,
    shipped_model,
)
from lfcore.reconstruction.tcd.paper import PaperTcd
from lfcore.simulation.stacks import resample_stack

from ..checkpoint import TrainingRecord
from ..data.measured import LEAST_CORRELATION, TrainingFrame, fit_stack
from ..data.microscopes import training_side
from ..loop import Schedule, fit
from ..recipe import Recipe
from ..run import schedule_for
from .entries import QueueEntry
from .history import ModelHistory
from .queue import TuningQueue, enqueue
from .report import TuningReport, TuningUpdate, left_out_text
from .task import MOST_LOSS_DB, FineTuning

FEWEST_FRAMES, _FEWEST_LENSLETS = 2, 4


@dataclass(frozen=True)
class QueuedFrame:
    entry: QueueEntry
    scope: Scope
    frame: Frame

    @property
    def depths(self) -> str:
        return repr(self.scope.psf_traits)

    @property
    def lenslets(self) -> tuple[int, int]:
        return self.scope.layout((self.frame.shape[0], self.frame.shape[1])).lenslets


def read_queued(
    entries: Sequence[QueueEntry], scope: Scope, left_out: list[str]
) -> list[QueuedFrame]:
    """Those that can be read and have the scope's depths and PSF. Where they are too few to learn
    from, those that have the commonest."""
    scopes: dict[str, Scope] = {}
    found = []
    for entry in entries:
        try:
            if entry.problem:
                raise InputError(entry.problem)
            if entry.scope_file not in scopes:
                scopes[entry.scope_file] = replace(entry.scope(), name=entry.scope_name)
            found.append(QueuedFrame(entry, scopes[entry.scope_file], entry.frame()))
        except InputError as error:
            left_out.append(str(error))
    counts, usual = Counter(one.depths for one in found[::-1]), repr(scope.psf_traits)
    if counts[usual] < FEWEST_FRAMES and found:
        usual = counts.most_common(1)[0][0]
    left_out += [
        f"frame {one.entry.name}: has other depths, or another PSF, than those in use"
        for one in found
        if one.depths != usual
    ]
    return [one for one in found if one.depths == usual]


def fields_of(
    queued: Sequence[QueuedFrame], model: Tcd, device: torch.device, left_out: list[str]
) -> tuple[list[TrainingFrame], Kernel, int]:
    """The frames that are worth learning from, their kernel, and the lenslets across a piece."""
    kernel = Kernel.of(queued[0].scope, choices.VOXELS_PER_LENSLET)
    side = int(np.median([min(one.lenslets) for one in queued]))
    side = max(min(side, training_side(kernel.optics, kernel.voxels)), _FEWEST_LENSLETS)
    side = model.config.lenslets if isinstance(model, PaperTcd) else side

    @lru_cache(1)
    def corrector(scope: Scope, shape: tuple[int, int]) -> FrameCorrector:
        return FrameCorrector(scope, scope.layout(shape), kernel, device)

    @lru_cache(1)
    def projector(lenslets: tuple[int, int]) -> SymmetricOperator:
        return SymmetricOperator(kernel, lenslets, device=device)

    fields = []
    for one in queued:
        measured, health = corrector(one.scope, one.frame.shape).examined(one.frame)
        name, field = f"frame {one.entry.name}", TrainingFrame(*measured)
        if (verdict := judge(health)).flagged:
            left_out.append(f"{name}: {verdict.state.lower()}")
        elif min(one.lenslets) < side:
            left_out.append(f"{name}: has fewer than {side} lenslets across")
        else:
            try:
                if one.entry.has_truth:
                    voxels = model.truth_voxels(kernel.voxels)
                    field = _with_truth(field, one.entry, projector(one.lenslets), voxels)
            except InputError as error:
                left_out.append(f"the true stack of {name}: {error}")
            fields.append(field)
    return fields, kernel, side


def _with_truth(
    field: TrainingFrame, entry: QueueEntry, projector: SymmetricOperator, voxels: int
) -> TrainingFrame:
    grid = [count * voxels for count in projector.lenslets]
    stack, shape = torch.from_numpy(entry.truth()).clamp(min=0), (projector.optics.planes, *grid)
    stack = (stack if stack.shape == shape else resample_stack(stack, shape))[None].to(field.cells)
    fits = fit_stack(projector, field.cells, field.weight, stack)
    fit = max(fits, key=lambda fit: fit.correlation)
    if fit.correlation < LEAST_CORRELATION:
        raise InputError("through this scope it does not look like the frame")
    return replace(field, truth=fit.truth(stack, grid))


# JOINED: Fine-tuning a model on the frames of the queue, with or without their true stacks.


_SCHEDULE = Schedule(
    minutes=5, learning_rate=3e-4, minibatch_size=1, steps_per_batch=30, pool_size=24
)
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
    watch: Callable[[TuningUpdate], object] = lambda _: None,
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

    watch(TuningUpdate("Reading the queue"))
    left_out: list[str] = []
    queued = read_queued(queue.entries(scope), scope, left_out)
    _check_enough(len(queued), queue, scope, left_out)
    if tcd.owner:
        with prefix_errors(base):
            tcd.owner.check(queued[0].scope)
    fields, kernel, side = fields_of(queued, tcd, device, left_out)
    del queued
    _check_enough(len(fields), queue, scope, left_out)
    for reason in left_out:
        _log.warning("Left out: %s", reason)

    watch(TuningUpdate("Scoring the model as it is"))
    own = SymmetricOperator(kernel, (side, side), device=device), kernel
    tuning = FineTuning(tcd, own, *_split(fields), plan.seed)
    schedule = schedule_for(plan, _SCHEDULE)
    if isinstance(tcd, PaperTcd):
        schedule = replace(schedule, minibatch_size=2)

    def on_step(record: TrainingRecord, loss: float) -> None:
        gain = record.validation_db[-1][1] - record.validation_db[0][1]
        watch(TuningUpdate("Fine-tuning", schedule.progress(record), record.steps, loss, gain))

    record = fit(tcd, tuning.course, schedule, progress=progress, on_step=on_step)
    scores = dict(record.validation_db)
    gain, standard = scores[record.kept_step] - scores[0], tuning.standard_change_db(tcd)
    path = None
    if gain >= _LEAST_GAIN_DB:
        path, tcd.owner = (
            ModelHistory(folder).new_path(scope),
            tcd.owner or OpticsFingerprint.at_any_depths(scope),
        )
        facts = {"made": time.time(), "base": base.name, "frames": len(fields)}
        facts |= {"gain_db": gain, "standard_db": standard}
        save_model(tcd, path, {"fine-tuned": facts, **asdict(record)})
        if output is not None:
            with atomic_write(Path(output)) as partial:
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


def _split(fields: list[TrainingFrame]) -> tuple[list[TrainingFrame], list[TrainingFrame]]:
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
