"""Reconstructing frames from files or arrays."""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import torch
from tqdm import tqdm

from ..errors import InputError, concerning
from ..io.atomic import check_output
from ..io.frames import Frame, FrameFile, size_text
from ..io.volumes import Floats, Volume, check_tiff_name, write_volumes
from ..microscope.scope import Scope, as_scope
from .pipeline import Reconstructor

Inputs = Frame | str | Path | Sequence[str | Path] | Sequence[Frame]

# The share of saturated pixels beyond which a volume has holes worth telling of.
_OVEREXPOSED = 0.05

_log = logging.getLogger(__name__)


class Options(TypedDict, total=False):
    """The settings of `Reconstructor`."""

    method: str
    iterations: int | None
    voxels_per_lenslet: int
    model: str | Path | None
    device: str | torch.device | None
    memory_bytes: int
    progress: bool


@dataclass(frozen=True)
class Report:
    frames: int
    shape: tuple[int, ...]
    voxel_size_um: tuple[float, float, float]
    setup_seconds: float
    seconds_per_frame: float
    overexposed_frames: list[int]


def reconstruct(inputs: Inputs, scope: Scope | str | Path, **options: Unpack[Options]) -> Volume:
    """The ZYX volume of one frame, or the TZYX volumes of a series, in memory.

    `inputs` is a YX or TYX array, a file, or several files that make one series in that order.
    """
    job = _Job(inputs, scope, options)
    data = np.empty((job.frames, *job.reconstructor.volume_shape), np.float32)
    for index, volume in enumerate(job):
        data[index] = volume
    return Volume(data.reshape(job.shape), job.reconstructor.info)


def reconstruct_to_file(
    inputs: Inputs,
    scope: Scope | str | Path,
    output: str | Path,
    *,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Report:
    """Like `reconstruct`, but to OME-TIFF, with one frame in memory at a time."""
    output = Path(output)
    check_tiff_name(output)
    check_output(output, [*_paths(inputs), scope, options.get("model")], overwrite=overwrite)
    start = time.perf_counter()
    job = _Job(inputs, scope, options)
    ready, info = time.perf_counter(), job.reconstructor.info
    write_volumes(output, job, job.shape, info)
    seconds = (time.perf_counter() - ready) / job.frames
    return Report(
        job.frames, job.shape, info.voxel_size_um, ready - start, seconds, job.overexposed
    )


class _Job:
    """Checks every input before any slow work, then yields the volumes in order."""

    def __init__(self, inputs: Inputs, scope: Scope | str | Path, options: Options) -> None:
        scope = as_scope(scope)
        self.overexposed: list[int] = []
        self._paths, self._progress = _paths(inputs), options.get("progress", False)
        self._array: Sequence[Frame] | Frame = []
        shapes: list[tuple[int, int]] = []
        is_series = False
        if not self._paths:
            array = _as_array(inputs)
            is_series = array.ndim == 3
            self._array = array if is_series else [array]
            shapes.append((array.shape[-2], array.shape[-1]))
        self.frames = len(self._array)
        for path in self._paths:
            with FrameFile(path) as file, concerning(path):
                shapes.append(file.shape)
                self.frames += len(file)
                if file.shape != shapes[0]:
                    raise InputError(
                        f"has {size_text(file.shape)}, but {self._paths[0]} has "
                        f"{size_text(shapes[0])}; frames of one series must have one size"
                    )
                if len(shapes) == 1:
                    scope.layout(file.shape)
        if not self.frames:
            raise InputError("there are no frames to reconstruct")
        self.reconstructor = Reconstructor(scope, shapes[0], **options)
        is_series |= self.frames > 1
        self.shape = (self.frames,) * is_series + self.reconstructor.volume_shape

    def __iter__(self) -> Iterator[Floats]:
        hidden = not self._progress
        frames = tqdm(self._frames(), total=self.frames, unit="frame", delay=1, disable=hidden)
        for index, (name, frame) in enumerate(frames):
            with concerning(name):
                volume = self.reconstructor(frame)
            if self.reconstructor.masked_share > _OVEREXPOSED:
                if not self.overexposed:
                    _log.warning(
                        "%s: %.0f%% of frame %d is saturated or not a number, and is left out",
                        *(name, 100 * self.reconstructor.masked_share, index),
                    )
                self.overexposed.append(index)
            yield volume

    def _frames(self) -> Iterator[tuple[object, Frame]]:
        yield from (("the given array", frame) for frame in self._array)
        for path in self._paths:
            with FrameFile(path) as file:
                yield from ((path, frame) for frame in file)


def _paths(inputs: Inputs) -> list[Path]:
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = [Path(path) for path in given if isinstance(path, str | Path)]
    if 0 < len(paths) < len(given):
        raise InputError("give either files or arrays, not both")
    return paths


def _as_array(inputs: Inputs) -> Frame:
    try:
        array = np.asarray(inputs)
    except ValueError as error:
        raise InputError("frames of one series must have one size") from error
    if array.ndim not in (2, 3):
        raise InputError(f"frames must be a YX or TYX array, not of shape {array.shape}")
    return array
