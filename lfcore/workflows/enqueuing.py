"""Putting the user's own files and arrays into the fine-tune queue. It needs no torch."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError, concerning
from ..io.frames import Frame, check_frame
from ..io.series import FrameFile
from ..microscope.scope import Scope
from .queue_entries import read_truth
from .tuning_queue import TuningQueue

FRAMES_OF_A_FILE = 32

_log = logging.getLogger(__name__)


def enqueue(
    queue: TuningQueue,
    scope: Scope,
    frames: Sequence[Frame | str | Path],
    stacks: Sequence[str | Path] = (),
) -> int:
    """Add frames by hand, each with its true stack if there are any, and count those taken.

    A long series gives frames at even intervals. Bad input is found before anything is added.
    """
    shapes = []
    for name, frame in _each(frames):
        with concerning(name):
            shapes.append((check_frame(frame).shape[0], frame.shape[1]))
            scope.layout(shapes[-1])
    if stacks and len(stacks) != len(shapes):
        raise InputError(f"there are {len(shapes)} frames, but {len(stacks)} true stacks")
    for stack, shape in zip(stacks, shapes, strict=False):
        read_truth(Path(stack), scope, shape)
    added = 0
    for index, (_, frame) in enumerate(_each(frames)):
        truth = read_truth(Path(stacks[index]), scope, shapes[index]) if stacks else None
        if queue.add(frame, scope, by_hand=True, truth=truth):
            added += 1
        elif stacks:
            _log.warning("Left out: %s, as a frame like its own has a true stack", stacks[index])
    return added


def _each(frames: Sequence[Frame | str | Path]) -> Iterator[tuple[object, Frame]]:
    for given in frames:
        if isinstance(given, str | Path):
            with FrameFile(given) as file:
                count = min(len(file), FRAMES_OF_A_FILE)
                for index in np.linspace(0, len(file) - 1, count).round().astype(int).tolist():
                    yield given, file[index]
        else:
            yield "the given array", np.asarray(given)
