"""Turning a job's frames into volumes, one batch of time points after another."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from lfcore.calibration.scope import Scope
from lfcore.common.errors import prefix_errors
from lfcore.io.frames.series import SeriesFrame
from lfcore.io.images import Frame
from lfcore.io.volumes.volume import Floats, VolumeInfo

from .job import Job
from .state import VolumeRecord

# How many batches are read before they are needed.
_READ_AHEAD = 2

# The frames of a batch, by channel and then by time point.
BatchFrames = list[list[SeriesFrame]]


class ChannelVolumes(NamedTuple):
    """The ZYX volumes of some frames of one channel, and a record for each."""

    volumes: list[Floats]
    records: list[VolumeRecord]


class VolumeBatch(NamedTuple):
    """The ZYX volumes and records of consecutive time points, with the channel varying fastest.

    A frame that could not be read has a volume of NaN, and `problems` tells why.
    """

    times: range
    volumes: list[Floats]
    records: list[VolumeRecord]
    problems: list[str]


class Engine(Protocol):
    """An engine reconstructs up to `batch_size` frames at a time, into volumes with this `info`."""

    info: VolumeInfo
    batch_size: int

    @property
    def queue_depth(self) -> int:
        """The number of batches that must be under way to keep the engine busy."""

    def submit(
        self, channel: int, frames: list[Frame], first: bool
    ) -> Callable[[], ChannelVolumes]:
        """Queue the YX frames of one channel, and return a function that waits for their volumes.

        `first` marks the job's first batch, which raises InputError if its lenslets are not where
        the scope has them. Such frames in later batches are only flagged, so that a job can get
        past them.
        """


class LocalEngine:
    """The local engine reconstructs in this process, with a `Reconstructor` for each channel."""

    queue_depth = 1

    def __init__(
        self, scopes: Sequence[Scope], frame_shape: tuple[int, int], settings: Mapping[str, Any]
    ) -> None:
        # This loads torch, which a cluster's client can spare.
        from lfcore.reconstruction.pipeline import Reconstructor

        self._channels = [Reconstructor(scope, frame_shape, **settings) for scope in scopes]
        self.info = self._channels[0].info
        self.batch_size = min(channel.batch_size for channel in self._channels)

    def submit(
        self, channel: int, frames: list[Frame], first: bool
    ) -> Callable[[], ChannelVolumes]:
        """Return a function that reconstructs the frames when it is called."""
        return lambda: self.process(channel, frames, first)

    def process(self, channel: int, frames: list[Frame], first: bool) -> ChannelVolumes:
        """Reconstruct the YX frames of one channel. `first` is as in `Engine.submit`.

        The volumes depend on the arguments alone, so any process can do any batch.
        """
        self._channels[channel].refuse_wrong_grid = first
        results = self._channels[channel].process(frames)
        records = [
            VolumeRecord(
                masked_share=round(result.masked_share, 6),
                padding_share=round(result.padding_share, 6),
                icd=asdict(result.verdict),
                peak=float(result.volume.max()),
            )
            for result in results
        ]
        return ChannelVolumes([result.volume for result in results], records)


def reconstruct_batches(
    job: Job, engine: Engine, batches: Iterable[range]
) -> Generator[VolumeBatch]:
    """Yield the volumes of these ranges of time points in order, while a thread reads ahead.

    Raise `InputChanged` if a file has been written to meanwhile.
    """
    waiting: deque[tuple[range, BatchFrames, list[Callable[[], ChannelVolumes]]]] = deque()

    def submit(channel: int, row: list[SeriesFrame], first: bool) -> Callable[[], ChannelVolumes]:
        if readable := [one.frame for one in row if one.frame is not None]:
            return engine.submit(channel, readable, first)
        return lambda: ChannelVolumes([], [])

    def collect() -> VolumeBatch:
        times, frames, waits = waiting.popleft()
        origin = next((one.origin for row in frames for one in row if one.origin), (0, 0))
        with prefix_errors(job.series.inputs[origin[0]]):
            results = [wait() for wait in waits]
        return assemble_batch(job, times, frames, results)

    with closing(_read_ahead(job, batches)) as reads:
        for times, frames in reads:
            waits = [submit(channel, row, times.start == 0) for channel, row in enumerate(frames)]
            waiting.append((times, frames, waits))
            while len(waiting) >= engine.queue_depth:
                yield collect()
    job.series.check_unchanged()
    while waiting:
        yield collect()


def read_batch(job: Job, times: range) -> BatchFrames:
    """Read the frames of these time points, by channel and then by time point."""
    channels = range(job.shape[1])
    in_file_order = [[job.read(t, channel) for channel in channels] for t in times]
    return [[point[channel] for point in in_file_order] for channel in channels]


def assemble_batch(
    job: Job, times: range, frames: BatchFrames, results: Sequence[ChannelVolumes]
) -> VolumeBatch:
    """Return one batch from each channel's `results` for the `frames` at these time points.

    The results have a volume for each readable frame, and the other frames get volumes of NaN. Each
    record gets the source and the time of its frame.
    """
    remaining = [zip(result.volumes, result.records, strict=True) for result in results]
    batch = VolumeBatch(times, [], [], [])
    for time_point in zip(*frames, strict=True):
        for one, channel in zip(time_point, remaining, strict=True):
            if one.frame is None:
                volume = np.full(job.shape[2:], np.nan, np.float32)
                record = VolumeRecord(missing=True)
                batch.problems.extend([one.problem] if one.problem else [])
            else:
                volume, record = next(channel)
            batch.volumes.append(np.ascontiguousarray(volume))
            batch.records.append(replace(record, source=one.origin, time_s=one.time_s))
    return batch


def _read_ahead(job: Job, batches: Iterable[range]) -> Generator[tuple[range, BatchFrames]]:
    def read(times: range) -> tuple[range, BatchFrames]:
        return times, read_batch(job, times)

    ahead: deque[Future[tuple[range, BatchFrames]]] = deque()
    with ThreadPoolExecutor(1, "reader") as reader:
        for times in batches:
            ahead.append(reader.submit(read, times))
            if len(ahead) > _READ_AHEAD:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
