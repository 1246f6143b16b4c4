"""The one training loop. It knows nothing of what a model does, or where its lessons come from."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from ..errors import InputError
from .checkpoint import Checkpoint, Record
from .optimiser import Optimiser

_POOL_BYTES = 7 * 2**30
# The pool that a resumed run makes again before its first step.
_LESSONS_REMADE = 8
_LESSONS_AHEAD = 3
_VALIDATIONS = 10
_CHECKPOINT_SECONDS = 30
# A validation set is small, so later weights are preferred unless they score this much lower.
_TOLERANCE_DB = 0.3

_log = logging.getLogger(__name__)


class Lesson(Protocol):
    """Some examples, ready to learn from."""

    @property
    def nbytes(self) -> int: ...

    def loss(self, model: Any, rng: np.random.Generator, batch: int) -> Tensor: ...


@dataclass(frozen=True)
class Course:
    """`lesson(i)` depends on i alone. `validate` gives a model's score on held-out data, in dB."""

    lesson: Callable[[int], Lesson]
    validate: Callable[[Any], float]


@dataclass(frozen=True)
class Schedule:
    """Training ends after `steps` or `minutes`, whichever comes first.

    A frame costs more to make than a step does, so it is used several times: each step learns
    from one of the last `pool` lessons, and a new one comes every `steps_per_lesson`.
    """

    steps: int | None
    minutes: float | None
    seed: int
    rate: float
    batch: int
    steps_per_lesson: int
    pool: int

    @property
    def lessons(self) -> int:
        """The most that training can need."""
        return math.ceil((self.steps or 10**12) / self.steps_per_lesson)

    def progress(self, record: Record) -> float:
        by_steps = record.steps / (self.steps or math.inf)
        return min(1.0, max(by_steps, record.seconds / 60 / (self.minutes or math.inf)))


def fit(
    model: nn.Module,
    course: Course,
    schedule: Schedule,
    checkpoint_path: Path,
    identity: dict[str, Any],
    *,
    progress: bool = False,
) -> Record:
    """Train the model, and leave it with the weights that validation prefers.

    If a run of the same `identity` left a checkpoint, it goes on from there.
    """
    optimiser = Optimiser(model.requires_grad_(), schedule.rate)
    state = Checkpoint(checkpoint_path, identity, model, optimiser)
    state.resume()
    record, saved = state.record, -math.inf
    began = time.monotonic() - record.seconds
    pool: deque[Lesson] = deque(maxlen=schedule.pool)
    layout = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    with (
        _helper(next(model.parameters()).device) as helper,
        tqdm(
            total=1, initial=schedule.progress(record), bar_format=layout, disable=not progress
        ) as bar,
    ):
        asked = max(0, record.lessons - min(schedule.pool - 1, _LESSONS_REMADE))
        coming: deque[Future[Lesson]] = deque()
        if not record.validation_db:
            _validate(state, course)
        while schedule.progress(record) < 1 or not record.steps:
            for index in range(asked, min(record.lessons + 1 + _LESSONS_AHEAD, schedule.lessons)):
                coming.append(helper.submit(course.lesson, index))
                asked = index + 1
            while asked - len(coming) <= record.lessons:
                pool.append(coming.popleft().result())
            while len(pool) > 1 and sum(lesson.nbytes for lesson in pool) > _POOL_BYTES:
                pool.popleft()

            rng, losses = np.random.default_rng((schedule.seed, record.lessons)), []
            for _ in range(schedule.steps_per_lesson):
                loss = pool[rng.integers(len(pool))].loss(model, rng, schedule.batch)
                torch.autograd.backward(loss)
                if optimiser.step(schedule.progress(record)):
                    losses.append(loss.item())
                record.steps, record.seconds = record.steps + 1, time.monotonic() - began
                bar.update(schedule.progress(record) - bar.n)
                if schedule.progress(record) == 1:
                    break
            if not losses:
                _give_up(state)
                break
            record.lessons += 1

            if schedule.progress(record) >= min(1, len(record.validation_db) / _VALIDATIONS):
                _validate(state, course)
            bar.set_postfix_str(
                f"step {record.steps}, loss {np.mean(losses):.3g}, "
                f"validation {record.validation_db[-1][1]:.2f} dB",
                refresh=False,
            )
            if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                state.save()
                saved = time.monotonic()
    model.requires_grad_(False).load_state_dict(state.kept)
    return record


def _give_up(state: Checkpoint) -> None:
    """A run that has diverged would only do so again, so it ends with what it had gained."""
    message = f"the training diverged by step {state.record.steps}; try a lower learning_rate"
    if not state.record.kept_step:
        state.path.unlink(missing_ok=True)
        raise InputError(message)
    _log.warning("%s. The weights of step %d are kept", message, state.record.kept_step)


def _validate(state: Checkpoint, course: Course) -> None:
    with torch.no_grad():
        score = float(np.nan_to_num(course.validate(state.model), nan=-999, neginf=-999))
    record = state.record
    record.validation_db.append((record.steps, score))
    # The weights that training began with give way only to better ones.
    best, initial = max(db for _, db in record.validation_db), record.validation_db[0][1]
    if score >= max(best - _TOLERANCE_DB, initial):
        state.kept = {name: value.clone() for name, value in state.model.state_dict().items()}
        record.kept_step = record.steps


@contextmanager
def _helper(device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """A thread that makes the next lesson meanwhile, on its own share of the cores."""
    cores = torch.get_num_threads()
    own = max(1, cores // 3) if device.type == "cpu" else cores

    def take_cores() -> None:
        # torch sets a thread up at its first call, and after that the count is the thread's own.
        torch.get_num_threads()
        torch.set_num_threads(own)

    helper = ThreadPoolExecutor(1, initializer=take_cores)
    torch.set_num_threads(max(1, cores - own) if device.type == "cpu" else cores)
    try:
        yield helper
    finally:
        helper.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)
