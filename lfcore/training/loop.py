"""The one training loop. It knows nothing of what a model does, or where its examples come from.

Examples are made in batches, on a second thread. Making one costs more than a step does, so a pool
keeps the latest batches, and each step learns from a minibatch out of one of them.
"""

import logging
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from lfcore.common.devices import take_cores
from lfcore.common.errors import InputError
from lfcore.io.atomic import KeptElsewhere, remove

from .checkpoint import Checkpoint, TrainingRecord
from .optimiser import Optimiser

# A checkpoint holds no batches, so a resumed run makes this many again before its first step.
_BATCHES_REMADE = 8
# This many batches are ordered from the batch thread before they are due.
_BATCHES_AHEAD = 3
# Validations are spread evenly over a run, but a short one must not consist of them.
_VALIDATIONS, _MIN_STEPS_BETWEEN_VALIDATIONS = 10, 40
# A validation set is small, so later weights are preferred unless they score this much lower.
_TOLERANCE_DB = 0.3
# The time between checkpoints.
_CHECKPOINT_SECONDS = 60
# A run has diverged once this many steps in a row have gradients that are not finite.
_MAX_BAD_STEPS = 20
# The weight of the newest step in the running mean of the loss that users see.
_LOSS_SMOOTHING = 0.02

_log = logging.getLogger(__name__)


class TrainingBatch(Protocol):
    """Examples that were made together, and the loss by which a model learns from them."""

    @property
    def nbytes(self) -> int:
        """The memory that the batch holds while it is in the pool."""

    def loss(self, model: Any, rng: np.random.Generator, minibatch_size: int, /) -> Tensor:
        """Return the model's scalar loss on `minibatch_size` examples, which `rng` picks."""


@dataclass(frozen=True)
class TrainingTask:
    """What a model learns from, and how it is scored.

    - `make_batch(i)` returns batch i. A run can be resumed only if that depends on i alone.
    - `validate(model)` returns a score on held-out data, in dB. Higher is better.
    - `may_keep(model)` is asked after a good score, and can veto those weights.
    - `finish(model, batches)` gets the model with the kept weights, and the latest batches, of
      which there are `min_final_batches` at least.
    """

    make_batch: Callable[[int], TrainingBatch]
    validate: Callable[[Any], float]
    finish: Callable[[Any, Sequence[Any]], None] = lambda model, batches: None
    may_keep: Callable[[Any], bool] = lambda model: True
    min_final_batches: int = 1


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long and how fast a model trains, and how often it sees an example.

    Training ends after `steps` or `minutes`, whichever comes first. Each step learns from
    `minibatch_size` examples of one batch in a pool. A new batch joins the pool every
    `steps_per_batch`. The pool keeps the latest `pool_size` batches, or as many as `pool_bytes`
    hold. `learning_rate` is the highest rate that the `optimiser` reaches.
    """

    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    learning_rate: float
    minibatch_size: int
    steps_per_batch: int
    pool_size: int
    pool_bytes: int = 2**31
    optimiser: str = "muon"

    @property
    def max_batches(self) -> float:
        """The number of batches that the run needs, which is infinite without `steps`."""
        return math.ceil(self.steps / self.steps_per_batch) if self.steps else math.inf

    def progress(self, record: TrainingRecord) -> float:
        """Return the share of the run that is done, from 0 to 1."""
        by_steps = record.steps / (self.steps or math.inf)
        return min(1.0, max(by_steps, record.seconds / 60 / (self.minutes or math.inf)))


def fit(
    model: nn.Module,
    task: TrainingTask,
    schedule: Schedule,
    checkpoint_path: Path | None = None,
    identity: dict[str, Any] | None = None,
    *,
    progress: bool = False,
    on_step: Callable[[TrainingRecord, float], None] = lambda record, loss: None,
) -> TrainingRecord:
    """Train the model in place, and leave it with the weights that validation prefers.

    `identity` holds the settings that make this run what it is. Training goes on from a checkpoint
    with the same ones, and refuses any other. `on_step` is called after each step, with the record
    so far and the running mean of the loss.
    """
    device = next(model.parameters()).device
    if device.type == "cuda":  # The batches lie on the card, and must leave room for a step.
        room = torch.cuda.get_device_properties(device).total_memory // 3
        schedule = replace(schedule, pool_bytes=min(schedule.pool_bytes, room))
    optimiser = Optimiser(model.requires_grad_(), schedule.learning_rate, schedule.optimiser)
    state = Checkpoint(checkpoint_path, identity or {}, model, optimiser)
    state.resume()
    record, bad_steps, mean_loss = state.record, 0, math.nan
    if record.steps and progress:
        tqdm.write(f"Going on from step {record.steps}, in {checkpoint_path}", sys.stderr)
    began, saved = time.monotonic() - record.seconds, -math.inf
    layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    done = schedule.progress(record)
    with (
        _batch_thread(device) as executor,
        tqdm(total=1, initial=done, bar_format=layout, smoothing=0, disable=not progress) as bar,
    ):
        pool = _BatchPool(task, schedule, executor, record.steps)
        if not record.validation_db:
            _validate(state, task)
        while done < 1 and bad_steps < _MAX_BAD_STEPS:
            rng = np.random.default_rng((schedule.seed, record.steps))
            loss = pool.pick(record.steps, rng).loss(model, rng, schedule.minibatch_size)
            torch.autograd.backward(loss)
            bad_steps = 0 if optimiser.step(done) else bad_steps + 1
            record.steps, record.seconds = record.steps + 1, time.monotonic() - began
            done = schedule.progress(record)

            since = record.steps - record.validation_db[-1][0]
            due = done >= len(record.validation_db) / _VALIDATIONS
            if due and since >= _MIN_STEPS_BETWEEN_VALIDATIONS:
                _validate(state, task)
            if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                _save(state)
                saved = time.monotonic()
            mean_loss += _LOSS_SMOOTHING * (loss.item() - mean_loss)
            mean_loss = mean_loss if math.isfinite(mean_loss) else loss.item()
            score = record.validation_db[-1][1]
            status = f"step {record.steps}, loss {mean_loss:.3g}, validation {score:.2f} dB"
            bar.set_postfix_str(status, refresh=False)
            bar.update(done - bar.n)
            on_step(record, mean_loss)
        if bad_steps == _MAX_BAD_STEPS:
            _report_divergence(state)
        elif record.validation_db[-1][0] < record.steps:
            _validate(state, task)
        batches = pool.final_batches(task.min_final_batches)
    model.requires_grad_(False).load_state_dict(state.kept)
    task.finish(model, batches)
    return record


class _BatchPool:
    """The pool holds the batches in use, while the `executor` makes the next few."""

    def __init__(
        self, task: TrainingTask, schedule: Schedule, executor: ThreadPoolExecutor, step: int
    ) -> None:
        self._task, self._schedule, self._executor = task, schedule, executor
        self._batches: deque[TrainingBatch] = deque(maxlen=schedule.pool_size)
        self._pending: deque[Future[TrainingBatch]] = deque()
        self._next_index = max(0, step // schedule.steps_per_batch - _BATCHES_REMADE)

    def pick(self, step: int, rng: np.random.Generator) -> TrainingBatch:
        """Wait for the batches that are due by this step, and return one of the pool at random."""
        schedule, batches = self._schedule, self._batches
        newest = step // schedule.steps_per_batch
        while self._next_index < min(newest + 1 + _BATCHES_AHEAD, schedule.max_batches):
            self._pending.append(self._executor.submit(self._task.make_batch, self._next_index))
            self._next_index += 1
        while self._next_index - len(self._pending) <= newest:
            batches.append(self._pending.popleft().result())
            while len(batches) > 1 and sum(one.nbytes for one in batches) > schedule.pool_bytes:
                batches.popleft()
        return batches[rng.integers(len(batches))]

    def final_batches(self, min_count: int) -> list[TrainingBatch]:
        """Return the batches in the pool, with further ones if it has fewer than `min_count`."""
        lacking = max(0, min_count - len(self._batches))
        pending = [future.result() for future in list(self._pending)[:lacking]]
        further = range(self._next_index, self._next_index + lacking - len(pending))
        return [*self._batches, *pending, *map(self._task.make_batch, further)]


def _validate(state: Checkpoint, task: TrainingTask) -> None:
    """Record the model's score, and keep its weights if it is near the best and not vetoed."""
    with torch.no_grad():
        score = float(np.nan_to_num(task.validate(state.model), nan=-999, neginf=-999))
    record = state.record
    record.validation_db.append((record.steps, score))
    # No tolerance applies to the initial weights: a run never ends worse than it began.
    best, initial = max(db for _, db in record.validation_db), record.validation_db[0][1]
    if score >= max(best - _TOLERANCE_DB, initial) and (
        not record.steps or task.may_keep(state.model)
    ):
        state.kept = {name: value.clone() for name, value in state.model.state_dict().items()}
        record.kept_step = record.steps


def _save(state: Checkpoint) -> None:
    """Write the checkpoint. If a backup program has the old one open, warn and go on."""
    try:
        state.save()
    except KeptElsewhere as error:
        _log.warning("%s cannot be replaced now, and keeps an earlier step", state.path)
        with suppress(OSError):
            remove(error.kept)


def _report_divergence(state: Checkpoint) -> None:
    """Warn that the run ends with earlier weights, or raise if it had gained nothing.

    In the second case the checkpoint is removed, as a resumed run would only diverge again.
    """
    message = f"the training diverged by step {state.record.steps}; try a lower learning_rate"
    if not state.record.kept_step:
        if state.path:
            remove(state.path)
        raise InputError(message)
    _log.warning("%s. The weights of step %d are kept", message, state.record.kept_step)


@contextmanager
def _batch_thread(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """Yield the executor that makes batches. On a CPU, it takes a third of the caller's cores."""
    cores = torch.get_num_threads()
    own = max(1, cores // 3) if device.type == "cpu" else cores
    executor = ThreadPoolExecutor(1, initializer=take_cores, initargs=(own,))
    take_cores(max(1, cores - own) if device.type == "cpu" else cores)
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)
        take_cores(cores)
