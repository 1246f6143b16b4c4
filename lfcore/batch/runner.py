"""Reconstructing frames from files or arrays. See docs/batch.md."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.io.folders import is_zarr
from lfcore.io.frames.inputs import Inputs
from lfcore.io.volumes.volume import Volume

from .job import Job, JobOptions
from .journal import check_space, unfinished_folder
from .outputs import OutputFiles
from .report import NO_VERDICT, JobEstimate, JobReport, ProgressMeter, failures, shown_shape
from .resuming import check_earlier_work, check_free, engine_for, input_facts, may_go_on, run_job
from .stream import batches

# A frame that takes longer than this is timing enough.
_SLOW_FRAME_S = 3.0

_log = logging.getLogger(__name__)


def reconstruct(
    inputs: Inputs, scope: Scope | str | Path | None = None, **options: Unpack[JobOptions]
) -> Volume:
    """The ZYX volume of one frame, or the TZYX or TCZYX volumes of a series, in memory.

    `inputs` is a YX or TYX array, or files, folders and patterns that make one series. A
    recording needs no `scope`. Any file that cannot be read is an InputError.
    """
    with Job(inputs, scope, options) as job:
        _refuse([*job.lost.values()])
        job.first_readable()
        with engine_for(job) as engine:
            data, done = np.empty(shown_shape(job), np.float32), 0
            volumes, verdicts = data.reshape(-1, *job.shape[2:]), []
            with (
                closing(ProgressMeter(job, 0, Progress())) as meter,
                closing(batches(job, engine)) as made,
            ):
                for batch in made:
                    _refuse(batch.problems)
                    np.stack(batch.volumes, out=volumes[done : (done := done + len(batch.volumes))])
                    verdicts += [record.get("icd", NO_VERDICT) for record in batch.records]
                    meter.add(batch)
    made_by = {**engine.info.provenance, **job.provenance, "icd": verdicts}
    return Volume(data, replace(engine.info, provenance=made_by, channels=(*job.channels,)))


def reconstruct_to_file(
    inputs: Inputs,
    scope: Scope | str | Path | None = None,
    output: str | Path | None = None,
    *,
    overwrite: bool = False,
    dtype: str = "float32",
    projections: bool = False,
    movie: bool = False,
    watcher: Progress | None = None,
    **options: Unpack[JobOptions],
) -> JobReport:
    """Like `reconstruct`, but to OME-TIFF or OME-Zarr, with few frames in memory at a time.

    The same call goes on with a job that was broken off. It passes over files that cannot be
    read, and lists them in the report's `failed`.
    """
    if output is None:
        raise TypeError("reconstruct_to_file() needs an output")
    begun, outputs = time.perf_counter(), OutputFiles(Path(output), dtype, projections, movie)
    with _checked(inputs, scope, outputs, overwrite, options) as job:
        for problem in job.lost.values():
            _log.warning("Going on without %s", problem)
        return run_job(job, outputs, overwrite, watcher or Progress(), begun)


def estimate(
    inputs: Inputs,
    scope: Scope | str | Path | None,
    output: str | Path,
    *,
    overwrite: bool = False,
    dtype: str = "float32",
    projections: bool = False,
    movie: bool = False,
    **options: Unpack[JobOptions],
) -> JobEstimate:
    """Check a job of `reconstruct_to_file`, and time one batch of it. Nothing is written."""
    outputs = OutputFiles(Path(output), dtype, projections, movie)
    with _checked(inputs, scope, outputs, overwrite, options) as job:
        size, at_work = outputs.nbytes(job.shape), outputs.bytes_at_work(job.shape)
        if not unfinished_folder(outputs.path).exists():
            check_space(outputs.path, at_work)
        frame = job.read(job.first_readable(), 0).frame
        assert frame is not None
        with engine_for(job) as engine:
            if not overwrite:
                check_earlier_work(job, engine, outputs)
            # The first frame also warms up the libraries.
            for count in (1, min(engine.batch_size, job.shape[0])):
                start = time.perf_counter()
                engine.submit(0, [frame] * count, first=True)()
                if (seconds := (time.perf_counter() - start) / count) > _SLOW_FRAME_S:
                    break
            seconds *= job.shape[0] * job.shape[1] / max(engine.depth // 2, 1)
        failed = failures(job, {"inputs": input_facts(job)})
    notes = job.series.timeline.notes
    return JobEstimate(job.shape[0], shown_shape(job), size, at_work, seconds, failed, notes)


@contextmanager
def _checked(
    inputs: Inputs,
    scope: Scope | str | Path | None,
    outputs: OutputFiles,
    overwrite: bool,
    options: JobOptions,
) -> Iterator[Job]:
    with Job(inputs, scope, options) as job:
        used: list[object] = [scope, options.get("model"), *job.files]
        check_free(outputs, overwrite or may_go_on(outputs.path), used)
        for store in filter(is_zarr, job.files):
            if outputs.path.resolve().is_relative_to(store.resolve()):
                raise InputError(f"{outputs.path}: lies in the input {store}; put it elsewhere")
        job.first_readable()
        yield job


def _refuse(problems: list[str]) -> None:
    if problems:
        raise InputError(problems[0])
