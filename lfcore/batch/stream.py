"""A job's volumes in order, with the next frames read while the last are reconstructed."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from lfcore.common.errors import prefix_errors
from lfcore.io.frames.series import SeriesFrame
from lfcore.io.volumes.volume import Floats

from .earlier import Earlier
from .engine import ChannelVolumes, Engine
from .job import Job

_READ_AHEAD = 2


class VolumeBatch(NamedTuple):
    """Volumes and their records, with C fastest.

    A frame that could not be read has a volume of NaN. `problems` tells why.
    """

    volumes: list[Floats]
    records: list[dict[str, Any]]
    problems: list[str]


def batches(
    job: Job, engine: Engine, start: int = 0, earlier: Earlier | None = None
) -> Generator[VolumeBatch]:
    """Yields the job's batches from time point `start` on.

    Batches are cut by their time points alone, so they give the same volumes whenever and
    wherever they are done.
    """
    waiting: deque[tuple[list[list[SeriesFrame]], list[Callable[[], ChannelVolumes]]]] = deque()

    def submit(channel: int, taken: list[SeriesFrame], first: bool) -> Callable[[], ChannelVolumes]:
        there = [one for one in taken if one.frame is not None]
        known = earlier.outcome(there) if earlier else None
        if known or not there:
            outcome = known or ChannelVolumes([], [])
            return lambda: outcome
        frames = [one.frame for one in there if one.frame is not None]
        return engine.submit(channel, frames, first)

    def collect() -> VolumeBatch:
        taken, waits = waiting.popleft()
        origin = next((one.origin for row in taken for one in row if one.origin), (0, 0))
        with prefix_errors(job.series.inputs[origin[0]]):
            outcomes = [wait() for wait in waits]
        return _joined(taken, outcomes, job.shape[2:])

    with closing(_read(job, start, engine.batch_size)) as chunks:
        for index, taken in enumerate(chunks):
            first = start == index == 0
            waiting.append((taken, [submit(*channel, first) for channel in enumerate(taken)]))
            while len(waiting) >= engine.depth:
                yield collect()
    job.series.check_unchanged()
    while waiting:
        yield collect()


def _read(job: Job, start: int, size: int) -> Generator[list[list[SeriesFrame]]]:
    """For each batch, the frames of each channel."""

    def read(first: int) -> list[list[SeriesFrame]]:
        times, channels = range(job.shape[0])[first : first + size], range(job.shape[1])
        rows = [[job.read(t, channel) for channel in channels] for t in times]
        return [[row[channel] for row in rows] for channel in channels]

    ahead: deque[Future[list[list[SeriesFrame]]]] = deque()
    with ThreadPoolExecutor(1, "reader") as reader:
        for first in range(start, job.shape[0], size):
            ahead.append(reader.submit(read, first))
            if len(ahead) > _READ_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _joined(
    taken: list[list[SeriesFrame]], outcomes: list[ChannelVolumes], shape: tuple[int, ...]
) -> VolumeBatch:
    made = [zip(outcome.volumes, outcome.records, strict=True) for outcome in outcomes]
    batch = VolumeBatch([], [], [])
    for row in zip(*taken, strict=True):
        for one, results in zip(row, made, strict=True):
            if one.frame is None:
                volume, record = np.full(shape, np.nan, np.float32), {"peak": 0.0, "missing": True}
                batch.problems.extend([one.problem] if one.problem else [])
            else:
                volume, record = next(results)
            source = one.origin and list(one.origin)
            batch.volumes.append(np.ascontiguousarray(volume))
            batch.records.append(record | {"source": source, "time_s": one.time_s})
    return batch
