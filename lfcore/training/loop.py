"""The one training loop. It knows nothing of what a model does, or where its lessons come from."""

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

# The pool that a resumed run makes again before its first step.
_LESSONS_REMADE = 8
_LESSONS_AHEAD = 3
_VALIDATIONS = 10
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 40
_CHECKPOINT_SECONDS = 60
_MOST_BAD_STEPS = 20
# A validation set is small, so later weights are preferred unless they score this much lower.
_TOLERANCE_DB = 0.3

_log = logging.getLogger(__name__)


class TrainingBatch(Protocol):
    """Some examples, ready to learn from."""

    @property
    def nbytes(self) -> int: ...

    def loss(self, model: Any, rng: np.random.Generator, batch: int) -> Tensor: ...


@dataclass(frozen=True)
class TrainingTask:
    """`lesson(i)` depends on i alone, in a run that can be resumed. `validate` gives a model's
    score on held-out data, in dB, and only weights that are `allowed` are kept. `finish` gets the
    model with those weights, and the last lessons: `fewest_lessons` at least."""

    make_batch: Callable[[int], TrainingBatch]
    validate: Callable[[Any], float]
    finish: Callable[[Any, Sequence[Any]], None] = lambda model, lessons: None
    allowed: Callable[[Any], bool] = lambda model: True
    fewest_lessons: int = 1


@dataclass(frozen=True)
class Schedule:
    """Training ends after `steps` or `minutes`, whichever comes first.

    A frame costs more to make than a step does, so it is used several times: each step learns
    from one of the last `pool` lessons, or as many as `pool_bytes` hold, and a new one comes every
    `steps_per_lesson`.
    """

    steps: int | None
    minutes: float | None
    seed: int
    rate: float
    batch: int
    steps_per_batch: int
    pool: int
    pool_bytes: int = 2**31
    optimiser: str = "muon"

    @property
    def lessons(self) -> int:
        """The most that training can need."""
        return math.ceil((self.steps or 10**12) / self.steps_per_batch)

    def progress(self, record: TrainingRecord) -> float:
        by_steps = record.steps / (self.steps or math.inf)
        return min(1.0, max(by_steps, record.seconds / 60 / (self.minutes or math.inf)))


def fit(
    model: nn.Module,
    course: TrainingTask,
    schedule: Schedule,
    checkpoint_path: Path | None = None,
    identity: dict[str, Any] | None = None,
    *,
    progress: bool = False,
    on_step: Callable[[TrainingRecord, float], None] = lambda record, loss: None,
) -> TrainingRecord:
    """Train the model, and leave it with the weights that validation prefers.

    If a run of the same `identity` left a checkpoint, it goes on from there. `on_step` gets the
    running mean of the loss.
    """
    device = next(model.parameters()).device
    if device.type == "cuda":  # The lessons lie on the card, and must leave room for a step.
        room = torch.cuda.get_device_properties(device).total_memory // 3
        schedule = replace(schedule, pool_bytes=min(schedule.pool_bytes, room))
    optimiser = Optimiser(model.requires_grad_(), schedule.rate, schedule.optimiser)
    state = Checkpoint(checkpoint_path, identity or {}, model, optimiser)
    state.resume()
    record, bad_steps, loss_now = state.record, 0, math.nan
    if record.steps and progress:
        tqdm.write(f"Going on from step {record.steps}, in {checkpoint_path}", sys.stderr)
    began, saved = time.monotonic() - record.seconds, -math.inf
    layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    done = schedule.progress(record)
    with (
        _helper(device) as helper,
        tqdm(total=1, initial=done, bar_format=layout, smoothing=0, disable=not progress) as bar,
    ):
        pool = _Pool(course, schedule, helper, record.steps)
        if not record.validation_db:
            _validate(state, course)
        while done < 1 and bad_steps < _MOST_BAD_STEPS:
            rng = np.random.default_rng((schedule.seed, record.steps))
            loss = pool.pick(record.steps, rng).loss(model, rng, schedule.batch)
            torch.autograd.backward(loss)
            bad_steps = 0 if optimiser.step(done) else bad_steps + 1
            record.steps, record.seconds = record.steps + 1, time.monotonic() - began
            done = schedule.progress(record)

            since = record.steps - record.validation_db[-1][0]
            due = done >= len(record.validation_db) / _VALIDATIONS
            if due and since >= _FEWEST_STEPS_BETWEEN_VALIDATIONS:
                _validate(state, course)
            if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                _save(state)
                saved = time.monotonic()
            loss_now += 0.02 * (loss.item() - loss_now)
            loss_now = loss_now if math.isfinite(loss_now) else loss.item()
            score = record.validation_db[-1][1]
            status = f"step {record.steps}, loss {loss_now:.3g}, validation {score:.2f} dB"
            bar.set_postfix_str(status, refresh=False)
            bar.update(done - bar.n)
            on_step(record, loss_now)
        if bad_steps == _MOST_BAD_STEPS:
            _give_up(state)
        elif record.validation_db[-1][0] < record.steps:
            _validate(state, course)
        lessons = pool.last(course.fewest_lessons)
    model.requires_grad_(False).load_state_dict(state.kept)
    course.finish(model, lessons)
    return record


class _Pool:
    """The lessons in use. The `helper` makes the next few meanwhile."""

    def __init__(
        self, course: TrainingTask, schedule: Schedule, helper: ThreadPoolExecutor, step: int
    ) -> None:
        self._course, self._schedule, self._helper = course, schedule, helper
        self._lessons: deque[TrainingBatch] = deque(maxlen=schedule.pool)
        self._coming: deque[Future[TrainingBatch]] = deque()
        self._asked = max(0, step // schedule.steps_per_batch - _LESSONS_REMADE)

    def pick(self, step: int, rng: np.random.Generator) -> TrainingBatch:
        schedule, lessons = self._schedule, self._lessons
        newest = step // schedule.steps_per_batch
        while self._asked < min(newest + 1 + _LESSONS_AHEAD, schedule.lessons):
            self._coming.append(self._helper.submit(self._course.make_batch, self._asked))
            self._asked += 1
        while self._asked - len(self._coming) <= newest:
            lessons.append(self._coming.popleft().result())
            while len(lessons) > 1 and sum(one.nbytes for one in lessons) > schedule.pool_bytes:
                lessons.popleft()
        return lessons[rng.integers(len(lessons))]

    def last(self, fewest: int) -> list[TrainingBatch]:
        """Those in use, and after a short run the next ones, which may have been made already."""
        lacking = max(0, fewest - len(self._lessons))
        coming = [future.result() for future in list(self._coming)[:lacking]]
        further = map(
            self._course.make_batch, range(self._asked, self._asked + lacking - len(coming))
        )
        return [*self._lessons, *coming, *further]


def _save(state: Checkpoint) -> None:
    """A checkpoint that a backup program has open is no reason to end the training."""
    try:
        state.save()
    except KeptElsewhere as error:
        _log.warning("%s cannot be replaced now, and keeps an earlier step", state.path)
        with suppress(OSError):
            remove(error.kept)


def _give_up(state: Checkpoint) -> None:
    """A run that has diverged would only do so again, so it ends with what it had gained."""
    message = f"the training diverged by step {state.record.steps}; try a lower learning_rate"
    if not state.record.kept_step:
        if state.path:
            remove(state.path)
        raise InputError(message)
    _log.warning("%s. The weights of step %d are kept", message, state.record.kept_step)


def _validate(state: Checkpoint, course: TrainingTask) -> None:
    with torch.no_grad():
        score = float(np.nan_to_num(course.validate(state.model), nan=-999, neginf=-999))
    record = state.record
    record.validation_db.append((record.steps, score))
    # The weights that training began with give way only to better ones.
    best, initial = max(db for _, db in record.validation_db), record.validation_db[0][1]
    if score >= max(best - _TOLERANCE_DB, initial) and (
        not record.steps or course.allowed(state.model)
    ):
        state.kept = {name: value.clone() for name, value in state.model.state_dict().items()}
        record.kept_step = record.steps


@contextmanager
def _helper(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """A thread that makes the next lesson meanwhile, on its own share of the cores."""
    cores = torch.get_num_threads()
    own = max(1, cores // 3) if device.type == "cpu" else cores
    helper = ThreadPoolExecutor(1, initializer=take_cores, initargs=(own,))
    torch.set_num_threads(max(1, cores - own) if device.type == "cpu" else cores)
    try:
        yield helper
    finally:
        helper.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
