"""All that differs between the presets of TCD in training and in fine-tuning, in one table."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

from lfcore.operators.base import ForwardModel
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model

from .data.samples import Sample
from .loop import Schedule
from .tcd_batches import LiveBatch, PaperBatch, TcdBatch


@dataclass(frozen=True)
class PresetTraining:
    """How the models of one preset learn."""

    # Turns a model, a forward model and its samples into a batch, which has the preset's loss.
    make_batch: Callable[[Any, ForwardModel, list[Sample]], TcdBatch]
    frames_per_batch: int
    # The fewest batches that ICD is fitted to at the end.
    icd_batches: int
    # The schedules for a new model, for one that is trained further, and for fine-tuning.
    schedule: Schedule
    refinement: Schedule
    fine_tuning: Schedule
    # Returns the view pixels across a frame that a model's networks take, or None for any number.
    fixed_side: Callable[[Any], int | None] = lambda model: None
    # Whether it reconstructs a frame that lacks some pixels, and so can learn to predict them.
    can_hide_pixels: bool = True
    # Whether it meets mostly the few voxels of a preview.
    for_preview: bool = False


_LIVE_SCHEDULE = Schedule(
    steps=20_000, learning_rate=1e-3, minibatch_size=1, steps_per_batch=80, pool_size=48
)
_PAPER_SCHEDULE = Schedule(
    steps=50_000, learning_rate=2e-3, minibatch_size=4, steps_per_batch=100, pool_size=16
)
_LIVE = PresetTraining(
    make_batch=lambda model, operator, samples: LiveBatch(model.conditioning(operator), samples),
    frames_per_batch=12,
    icd_batches=4,
    schedule=_LIVE_SCHEDULE,
    refinement=replace(_LIVE_SCHEDULE, steps=2000, learning_rate=3e-4, steps_per_batch=40),
    fine_tuning=Schedule(
        minutes=5, learning_rate=3e-4, minibatch_size=1, steps_per_batch=30, pool_size=24
    ),
)
# The key is a model's `preset`.
PRESET_TRAINING = {
    "live": _LIVE,
    "draft": replace(
        _LIVE,
        schedule=replace(_LIVE_SCHEDULE, steps=6000, learning_rate=7e-4, steps_per_batch=100),
        for_preview=True,
    ),
    "paper": PresetTraining(
        make_batch=lambda model, operator, samples: PaperBatch(operator, samples),
        frames_per_batch=64,
        icd_batches=2,
        schedule=_PAPER_SCHEDULE,
        refinement=replace(_PAPER_SCHEDULE, steps=2000, learning_rate=3e-4),
        fine_tuning=replace(_LIVE.fine_tuning, minibatch_size=2),
        fixed_side=lambda model: model.config.lenslets,
        can_hide_pixels=False,
    ),
}


def shipped_live_model() -> LiveTcd:
    """Load the installed `live` model onto the CPU."""
    return cast(LiveTcd, load_model(shipped_model(LiveTcd.preset)))
