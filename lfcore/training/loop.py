"""The training loop: end to end, on the logarithm of the final volume's squared error."""

import math
from collections import deque
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from ..devices import default_device
from ..errors import InputError, check_range
from ..filters import blur
from ..reconstruction.models import load_model, read_training, save_model
from ..reconstruction.tcd import Instrument, Tcd, TcdConfig
from .lessons import Lesson, Lessons
from .optimiser import Optimiser


@dataclass(frozen=True)
class Recipe:
    """Each step learns from one frame of the last `pool` lessons.

    A frame costs as much to make as a step does, so it is used a few times.
    """

    steps: int = 10_000
    seed: int = 0
    rate: float = 2e-3
    frames_per_lesson: int = 40
    steps_per_lesson: int = 90
    pool: int = 24

    def __post_init__(self) -> None:
        check_range("steps", self.steps, 1, 10**8)
        check_range("seed", self.seed, 0, 2**63)


# A model leans towards the microscopes that it saw last, so it ends on many, at a low rate.
REFINEMENT = Recipe(3400, seed=1, rate=8e-4, frames_per_lesson=16, steps_per_lesson=36, pool=64)


def train(output: Path, recipe: Recipe, start: TcdConfig | Tcd, *, progress: bool = False) -> float:
    """Train a new `live` model, or a given one further.

    Returns the last lesson's mean error, in dB of the truth's power.
    A checkpoint beside `output` lets the same call go on after a kill.
    """
    device = default_device()
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    model, done = _resume(checkpoint, recipe, start)
    config = model.config
    model.to(device).requires_grad_()
    optimiser = Optimiser(model, recipe.rate)
    indices = range(
        done // recipe.steps_per_lesson, math.ceil(recipe.steps / recipe.steps_per_lesson)
    )
    lessons = Lessons(config, recipe.frames_per_lesson, recipe.seed, device)
    # On a CPU, a second process makes the next lesson meanwhile.
    loader = DataLoader(lessons, None, sampler=indices, num_workers=int(device.type == "cpu"))
    pool: deque[tuple[Instrument, Lesson]] = deque(maxlen=recipe.pool)
    error_db = math.nan
    with tqdm(total=recipe.steps, initial=done, unit="step", disable=not progress) as bar:
        for newest in loader:
            pool.append((Instrument(newest.projector, config), newest))
            rng = np.random.default_rng((recipe.seed, done))
            losses = []
            for _ in range(min(recipe.steps_per_lesson, recipe.steps - done)):
                instrument, lesson = pool[rng.integers(len(pool))]
                sample, estimate = lesson.pick(int(rng.integers(recipe.frames_per_lesson)))
                volume = model(instrument.jittered(rng), sample.frame, sample.coverage, estimate)
                error = _log_error(volume, sample.truth)
                # Sums over depth and a lenslet hold the volume to the specimen's light, which
                # the squared error alone would let shrink wherever a position is uncertain.
                light = (blur(v.sum(1), (2, 2)) for v in (volume, sample.truth))
                torch.autograd.backward(error + 0.1 * _log_error(*light))
                optimiser.step(done / recipe.steps)
                losses.append(error.item())
                done += 1
            error_db = 10 * float(np.mean(losses)) / math.log(10)
            bar.set_postfix_str(f"error {error_db:.2f} dB", refresh=False)
            bar.update(len(losses))
            path = checkpoint if done < recipe.steps else output
            save_model(model, path, {"recipe": asdict(recipe), "done": done})
    checkpoint.unlink(missing_ok=True)
    return error_db


def _log_error(volume: Tensor, truth: Tensor) -> Tensor:
    """In the logarithm every frame counts alike, however hard. The floor is −30 dB."""
    return ((volume - truth).square().sum() / truth.square().sum() + 1e-3).log()


def _resume(checkpoint: Path, recipe: Recipe, start: TcdConfig | Tcd) -> tuple[Tcd, int]:
    torch.manual_seed(recipe.seed)
    first = start if isinstance(start, Tcd) else Tcd(start)
    if not checkpoint.exists():
        return first, 0
    model, training = load_model(checkpoint), read_training(checkpoint)
    if model.config != first.config or training.get("recipe") != asdict(recipe):
        raise InputError(
            f"{checkpoint}: is of a run with other settings; delete it, or choose another output"
        )
    return model, int(training["done"])
