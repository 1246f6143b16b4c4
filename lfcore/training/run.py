"""What a recipe comes to, for either kind of model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from .loop import Schedule, TrainingTask


@dataclass(frozen=True)
class TrainingSetup:
    """A run goes on from a checkpoint only if the `files` and the `optics` are the same."""

    preset: str
    model: nn.Module
    course: TrainingTask
    schedule: Schedule
    save: Callable[[Any, Path, Mapping[str, Any]], None]
    files: Sequence[Path]
    optics: object = None
