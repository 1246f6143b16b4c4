"""A fine-tuning from start to end: it reads the queue, trains, and offers a better model."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lfcore.calibration.fingerprint import OpticsFingerprint
from lfcore.calibration.scope import FourierScope, Scope, as_scope
from lfcore.common import choices
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, prefix_errors
from lfcore.geometry.base import Geometry, Measurement, Preprocessor
from lfcore.geometry.selection import geometry_of
from lfcore.io.atomic import atomic_write
from lfcore.io.images import Frame
from lfcore.io.output_checks import check_output
from lfcore.operators.base import ForwardModel
from lfcore.reconstruction.quality.checks import judge
from lfcore.reconstruction.tcd.base import Tcd
from lfcore.reconstruction.tcd.model_files import (
    check_model_name,
    load_model_for,
    save_model,
    shipped_model,
)
from lfcore.simulation.stacks import resample_stack

from ..checkpoint import TrainingRecord
from ..data.measured import TrainingFrame, fit_stack, patch_corners, patch_field, without_crosstalk
from ..data.samples import patch_side
from ..loop import fit
from ..presets import PRESET_TRAINING
from ..recipe import Recipe
from ..run import schedule_for
from .entries import QueueEntry
from .history import ModelHistory
from .queue import TuningQueue, enqueue
from .report import TuningReport, TuningUpdate, left_out_text
from .task import MAX_STANDARD_LOSS_DB, FineTuning

# One frame is learned from and one held out, at the least. Of more, every fourth is held out.
_MIN_FRAMES, _HELD_OUT_EVERY = 2, 4
# The fewest view pixels across a patch.
_MIN_SIDE = 4
# A model that gains less than this on the held-out frames is not worth offering.
_MIN_GAIN_DB = 0.05

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class QueuedFrame:
    """A queue's entry, with its scope and its raw frame read from disk."""

    entry: QueueEntry
    scope: Scope
    frame: Frame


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
    """Adapt `model` to all frames of the scope's microscope in the queue in `folder`.

    `frames` are added to the queue first, each with its true stack if there are `stacks`. A better
    model goes into the history, and a copy of it to `output`. `watch` gets an update after every
    step, and may raise to end the run.
    """
    frames, stacks = _listed(frames), _listed(stacks)
    base, device = Path(model or shipped_model()), choose_device(device)
    recipe = Recipe.of(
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
    geometry = geometry_of(queued[0].scope, choices.VOXELS_PER_LENSLET, device)
    side = _patch_side(queued, tcd, geometry)
    usable = _training_frames(queued, geometry, side, tcd.truth_voxels(geometry.voxels), left_out)
    del queued
    _check_enough(len(usable), queue, scope, left_out)
    for reason in left_out:
        _log.warning("Left out: %s", reason)

    watch(TuningUpdate("Scoring the model as it is"))
    tuning = FineTuning(tcd, geometry, side, *_split(usable), recipe.seed)
    schedule = schedule_for(recipe, PRESET_TRAINING[tcd.preset].fine_tuning)

    def on_step(record: TrainingRecord, loss: float) -> None:
        gain_db = record.validation_db[-1][1] - record.validation_db[0][1]
        watch(TuningUpdate("Fine-tuning", schedule.progress(record), record.steps, loss, gain_db))

    record = fit(tcd, tuning.task, schedule, progress=progress, on_step=on_step)
    scores = dict(record.validation_db)
    gain_db, standard_db = scores[record.kept_step] - scores[0], tuning.standard_change_db(tcd)
    path = None
    if gain_db >= _MIN_GAIN_DB:
        path = ModelHistory(folder).new_path(scope)
        tcd.owner = tcd.owner or OpticsFingerprint.at_any_depths(scope)
        provenance = {"made": time.time(), "base": base.name, "frames": len(usable)}
        provenance |= {"gain_db": gain_db, "standard_db": standard_db}
        save_model(tcd, path, {"fine-tuned": provenance, **asdict(record)})
        if output is not None:
            with atomic_write(Path(output)) as copy:
                shutil.copyfile(path, copy)
        message = (
            f"The new model is {gain_db:.2f} dB better on held-out frames, and standard specimens "
            f"change by {standard_db:+.2f} dB."
        )
    elif max(scores.values()) - scores[0] >= _MIN_GAIN_DB:
        message = (
            f"No new model: it would lose over {MAX_STANDARD_LOSS_DB} dB on standard specimens."
        )
    else:
        message = "No new model: it did not get better on the held-out frames."
    return TuningReport(
        model=path,
        message=message,
        frames=len(usable),
        supervised=tuning.supervised,
        steps=record.steps,
        seconds=record.seconds,
        held_out_db=tuning.scores,
        gain_db=gain_db,
        standard_db=standard_db,
        left_out=left_out,
    )


def read_queued(
    entries: Sequence[QueueEntry], scope: Scope, left_out: list[str]
) -> list[QueuedFrame]:
    """Read the entries that share one PSF, and add a reason to `left_out` for each of the others.

    The PSF, which includes the depths, is that of `scope`. If too few entries have that one, it is
    the one that most entries have.
    """
    scopes: dict[str, Scope] = {}
    found = []
    for entry in entries:
        try:
            if entry.problem:
                raise InputError(entry.problem)
            if entry.scope_file not in scopes:
                own = replace(entry.scope(), name=entry.scope_name)
                # The views may have been refined since the frame was queued.
                if isinstance(own, FourierScope) and _model_key(own) == _model_key(scope):
                    own = replace(own, views=cast(FourierScope, scope).views)
                scopes[entry.scope_file] = own
            found.append(QueuedFrame(entry, scopes[entry.scope_file], entry.frame()))
        except InputError as error:
            left_out.append(str(error))
    psfs = [_model_key(one.scope) for one in found]
    # Counting from the end makes the newest frame decide a tie.
    counts, chosen = Counter(psfs[::-1]), _model_key(scope)
    if counts[chosen] < _MIN_FRAMES and found:
        chosen = counts.most_common(1)[0][0]
    left_out += [
        f"frame {one.entry.name}: has other depths, or another PSF, than those in use"
        for one, psf in zip(found, psfs, strict=True)
        if psf != chosen
    ]
    return [one for one, psf in zip(found, psfs, strict=True) if psf == chosen]


def _model_key(scope: Scope) -> str:
    """Return a text that is the same for scopes whose frames one forward model can serve.

    A lenslet grid is resampled wherever it lies, but a Fourier microscope's model holds the places
    of its views.
    """
    return repr((scope.psf_traits, isinstance(scope, FourierScope) and scope.summary()))


def _patch_side(queued: Sequence[QueuedFrame], model: Tcd, geometry: Geometry) -> int:
    """Return the side, in view pixels, of the square patches that the model learns from.

    A `paper` model fixes it. Otherwise it is `patch_side`, or less if the median frame or the
    `patch_field` has no room for that.
    """
    if fixed := PRESET_TRAINING[model.preset].fixed_side(model):
        return fixed
    usual = int(np.median([min(_view_shape(one, geometry)) for one in queued]))
    side = max(min(usual, patch_side(len(geometry.depths_um), geometry.voxels)), _MIN_SIDE)
    if (field := patch_field(geometry)) is None:
        return side
    for smaller in range(min(side, *field.shape), _MIN_SIDE - 1, -1):
        if len(patch_corners(field, (smaller, smaller))):
            return smaller
    raise InputError(f"the views of {queued[0].scope.name} share too small a field to learn from")


def _view_shape(queued: QueuedFrame, like: Geometry) -> tuple[int, int]:
    """Return the (rows, columns) of a frame's views, by the scope that it was taken with.

    The geometry `like` gives only the voxels and the device.
    """
    geometry = geometry_of(queued.scope, like.voxels, like.device)
    rows, columns = geometry.field_of_view(queued.frame.shape).shape
    return rows, columns


def _training_frames(
    queued: Sequence[QueuedFrame],
    geometry: Geometry,
    side: int,
    truth_voxels: int,
    left_out: list[str],
) -> list[TrainingFrame]:
    """Correct the frames, and return those that are sound and can hold a patch.

    `geometry` is the first frame's. Each frame that fails, and each bad true stack, adds its reason
    to `left_out`.
    """

    @lru_cache(1)
    def preprocessor(scope: Scope, frame_shape: tuple[int, int]) -> Preprocessor:
        if scope is queued[0].scope:
            return geometry.preprocessor(frame_shape)
        return geometry_of(scope, geometry.voxels, geometry.device).preprocessor(frame_shape)

    operator_for, frames = lru_cache(1)(geometry.forward_model), []
    field = patch_field(geometry)
    for one in queued:
        measurement, health = preprocessor(one.scope, one.frame.shape)(one.frame)()
        name, view_shape, truth = f"frame {one.entry.name}", _view_shape(one, geometry), None
        if not (verdict := judge(health)).frame_is_sound:
            left_out.append(f"{name}: {verdict.state.lower()}")
        elif min(view_shape) < side:
            left_out.append(f"{name}: its views are under {side} pixels wide")
        else:
            try:
                if one.entry.has_truth:
                    truth = _truth(one.entry, measurement, operator_for(view_shape), truth_voxels)
            except InputError as error:
                left_out.append(f"the true stack of {name}: {error}")
            alone = without_crosstalk(geometry, partial(operator_for, view_shape), measurement)
            frames.append(TrainingFrame(alone, truth, field))
    return frames


def _truth(
    entry: QueueEntry, measurement: Measurement, operator: ForwardModel, voxels: int
) -> Tensor:
    """Return the entry's true stack in its frame's units, with `voxels` across a view pixel."""
    lateral_shape = [count * voxels for count in operator.sampling.view_shape]
    shape = len(operator.sampling.depths_um), *lateral_shape
    stack = torch.from_numpy(entry.truth()).clamp(min=0)
    stack = stack if stack.shape == shape else resample_stack(stack, shape)
    stack = stack[None].to(measurement.values)
    best = max(fit_stack(operator, measurement, stack), key=lambda one: one.correlation)
    if not best.matches:
        raise InputError("through this scope it does not look like the frame")
    return best.truth(stack, lateral_shape)


def _split(frames: list[TrainingFrame]) -> tuple[list[TrainingFrame], list[TrainingFrame]]:
    """Return the frames to learn from, and the held-out ones.

    If two or more have a truth, those that are held out come from among them.
    """
    known = [frame for frame in frames if frame.truth is not None]
    unknown = [frame for frame in frames if frame.truth is None]
    held_out = (known if len(known) > 1 else unknown)[::-_HELD_OUT_EVERY]
    return [frame for frame in frames if all(frame is not other for other in held_out)], held_out


def _listed(given: Any) -> Any:
    """Return a single path or frame as a list of one, and a sequence as it is."""
    single = isinstance(given, str | Path) or getattr(given, "ndim", 0) == 2
    return [given] if single else given


def _check_enough(count: int, queue: TuningQueue, scope: Scope, left_out: list[str]) -> None:
    if count < _MIN_FRAMES:
        raise InputError(
            f"{queue.folder}: fine-tuning needs two or more different frames from {scope.name}, as "
            f"one is held out, and the queue has {count} that can be used{left_out_text(left_out)}"
        )
