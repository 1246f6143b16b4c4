"""Running a job: to memory, to its files from wherever it last stopped, or as a dry run."""

import logging
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.io.atomic import writing
from lfcore.io.folders import is_zarr
from lfcore.io.frames.inputs import Inputs
from lfcore.io.frames.series import InputChanged
from lfcore.io.volumes.volume import Volume

from . import recovery
from .automatic_planes import earlier_states, find_planes
from .engine import Engine, LocalEngine, VolumeBatch, reconstruct_batches
from .job import Job, JobOptions
from .journal import Journal, WorkFolder, check_space, unfinished_folder, unfinished_states
from .outputs import OutputFiles, write_outputs
from .report import NO_VERDICT, JobEstimate, JobReport, ProgressMeter, failures, job_report
from .state import JobState, split_times

# A dry run whose single frame takes longer than this does not go on to time a whole batch.
_SLOW_FRAME_S = 3.0

_log = logging.getLogger(__name__)


def reconstruct(
    inputs: Inputs, scope: Scope | str | Path | None = None, **options: Unpack[JobOptions]
) -> Volume:
    """Reconstruct frames in memory: one frame to a ZYX volume, and a series to TZYX or TCZYX.

    `inputs` is a YX or TYX array, or files, folders and patterns that make one series. A
    recording needs no `scope`. Any file that cannot be read is an InputError.
    """
    with Job(inputs, scope, options) as job:
        _raise_first([*job.lost.values()])
        job.first_readable()
        if job.z_auto:
            find_planes(job)
        with _open_engine(job) as engine:
            data = np.empty(job.result_shape, np.float32)
            volumes, verdicts = data.reshape(-1, *job.shape[2:]), []
            batches = split_times(range(job.shape[0]), engine.batch_size)
            with (
                closing(ProgressMeter(job, 0, Progress())) as meter,
                closing(reconstruct_batches(job, engine, batches)) as stream,
            ):
                for batch in stream:
                    _raise_first(batch.problems)
                    start = batch.times.start * job.shape[1]
                    np.stack(batch.volumes, out=volumes[start : start + len(batch.volumes)])
                    verdicts += [NO_VERDICT if one.missing else one.icd for one in batch.records]
                    meter.add(batch)
    info = job.volume_info(engine.info)
    return Volume(data, replace(info, provenance={**info.provenance, "icd": verdicts}))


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
    """Reconstruct frames to an OME-TIFF or OME-Zarr, with few of them in memory at a time.

    `inputs` and `scope` are as for `reconstruct`. The same call resumes a job that was interrupted.
    It passes over files that cannot be read, and lists them in the report's `failed`.
    """
    if output is None:
        raise TypeError("reconstruct_to_file() needs an output")
    start_s, outputs = time.perf_counter(), OutputFiles(Path(output), dtype, projections, movie)
    watcher = watcher or Progress()
    with _checked_job(inputs, scope, outputs, overwrite, options, watcher) as job:
        for problem in job.lost.values():
            _log.warning("Going on without %s", problem)
        return _run(job, outputs, overwrite, watcher, start_s)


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
    with _checked_job(inputs, scope, outputs, overwrite, options, Progress()) as job:
        size, at_work = outputs.nbytes(job.shape), outputs.bytes_at_work(job.shape)
        if not unfinished_folder(outputs.path).exists():  # The engine is slow to set up.
            check_space(outputs.path, at_work)
        with _open_engine(job) as engine:
            state = job.initial_state(engine.info, dtype)
            notes = job.series.timeline.notes + _check_earlier_work(job, state, outputs, overwrite)
            seconds = _estimated_seconds(job, engine)
        failed = failures(job, state)
    return JobEstimate(
        job.shape[0], job.result_shape, size, at_work, seconds, failed, notes, job.z_um
    )


@contextmanager
def _checked_job(
    inputs: Inputs,
    scope: Scope | str | Path | None,
    outputs: OutputFiles,
    overwrite: bool,
    options: JobOptions,
    watcher: Progress,
) -> Iterator[Job]:
    """Open a job, make the checks of its files that need no engine, and settle its planes."""
    with Job(inputs, scope, options) as job:
        used: list[object] = [scope, options.get("model"), *job.files]
        outputs.check_writable(overwrite or _may_be_own(outputs.path), used)
        for store in filter(is_zarr, job.files):
            if outputs.path.resolve().is_relative_to(store.resolve()):
                raise InputError(f"{outputs.path}: lies in the input {store}; put it elsewhere")
        job.first_readable()
        if job.z_auto:
            watcher.report(None, "Finding the range of z")
            find_planes(job, earlier_states(outputs.path, overwrite))
        yield job


@contextmanager
def _open_engine(job: Job) -> Iterator[Engine]:
    if (address := job.options.get("scheduler")) is None:
        yield LocalEngine(job.scopes, job.frame_shape, job.settings)
    else:
        from .cluster import connect  # It needs Dask, which is optional.

        with connect(address, job) as engine:
            yield engine


def _run(
    job: Job, outputs: OutputFiles, overwrite: bool, watcher: Progress, start_s: float
) -> JobReport:
    """Run a job to its files. Its set-up began at `start_s`, by `time.perf_counter`."""
    output = outputs.path
    with WorkFolder(output) as work, ExitStack() as resources:
        with writing(output):
            work.recover()
        file = None
        if work.published or not overwrite:
            file = recovery.open_incomplete_output(output, or_complete=work.published)
        if file is not None:
            resources.enter_context(file)
        else:  # The engine is slow to set up, so these checks come before it.
            outputs.check_writable(overwrite)
            if not work.journals:
                check_space(output, outputs.bytes_at_work(job.shape))
        engine = resources.enter_context(_open_engine(job))
        state, finished = job.initial_state(engine.info, outputs.dtype), None
        if file is not None:
            if (finished := recovery.own_volumes(file, state, outputs)) is None:
                file.close()  # Windows would take it for a file that is in use.
                outputs.check_writable(overwrite)
            elif recovery.is_current(finished.state, state, job):
                setup_s, scale = time.perf_counter() - start_s, file.metadata.get("scale")
                return job_report(job, outputs, finished.state, scale, setup_s, 0.0, job.shape[0])

        if not overwrite:
            recovery.check_unfinished([one.state for one in work.journals], state, output)
        with writing(output):
            notes = recovery.set_aside_conflicts(work, finished, state, watcher)
            journal = recovery.journal_to_continue(
                work, finished, state, job, outputs, engine.batch_size, watcher
            )
        resumed, ready_s = journal.state.frames_done, time.perf_counter()
        with _telling_how_to_resume(journal, work):
            _fill_journal(journal, job, engine, output, watcher)
            with writing(output):
                made, scale = write_outputs(journal, outputs, work.empty_scratch_folder(), watcher)
                resources.close()
                # Another program may have made an output meanwhile.
                outputs.check_writable(overwrite or finished is not None)
                work.publish(made)
    times_s = ready_s - start_s, time.perf_counter() - ready_s
    return job_report(job, outputs, journal.state, scale, *times_s, resumed, notes)


def _fill_journal(
    journal: Journal, job: Job, engine: Engine, output: Path, watcher: Progress
) -> None:
    """Reconstruct the frames that the journal lacks. A thread writes each batch meanwhile."""

    def write(batch: VolumeBatch) -> None:
        with writing(output):
            journal.add(batch.times.start * job.shape[1], batch.volumes, batch.records)

    written: Future[None] | None = None
    pending = journal.state.pending_batches(engine.batch_size)
    with (
        ThreadPoolExecutor(1, "writer") as writer,
        closing(ProgressMeter(job, journal.state.frames_done, watcher)) as meter,
        closing(reconstruct_batches(job, engine, pending)) as stream,
    ):
        for batch in stream:
            if written is not None:
                written.result()
            written = writer.submit(write, batch)
            meter.add(batch)
        if written is not None:
            written.result()


@contextmanager
def _telling_how_to_resume(journal: Journal, work: WorkFolder) -> Iterator[None]:
    """If the block fails or is interrupted, log what is done and that the job can be resumed."""
    try:
        yield
    except BaseException as error:
        if (done := journal.state.frames_done) and not isinstance(error, InputChanged):
            words = "%s holds %d of %d frames; the same command goes on from there"
            _log.warning(words, work.folder, done, journal.state.shape[0])
        raise


def _may_be_own(output: Path) -> bool:
    """Return whether an existing output may be this job's own, with frames still to fill in."""
    if unfinished_folder(output).is_dir():
        return True
    if (file := recovery.open_incomplete_output(output)) is not None:
        file.close()
    return file is not None


def _check_earlier_work(
    job: Job, state: JobState, outputs: OutputFiles, overwrite: bool
) -> list[str]:
    """Refuse what `_run` would refuse, and return notes on the volumes that it would set aside."""
    unfinished, finished = unfinished_states(outputs.path), None
    if not overwrite:
        if (file := recovery.open_incomplete_output(outputs.path)) is not None:
            with file:
                own = recovery.own_volumes(file, state, outputs)
            finished = own.state if own else None
        if finished is None:
            outputs.check_writable(overwrite=False)
        recovery.check_unfinished(unfinished, state, outputs.path)
    recovery.check_room(unfinished, finished, state, job, outputs)
    earlier = [*unfinished, finished] if finished else unfinished
    return recovery.conflict_notes(earlier, state, outputs.path)


def _estimated_seconds(job: Job, engine: Engine) -> float:
    """Return how long the whole job would take, from the time of one batch."""
    frame = job.read(job.first_readable(), 0).frame
    assert frame is not None
    for count in (1, min(engine.batch_size, job.shape[0])):  # The first warms up the libraries.
        start_s = time.perf_counter()
        engine.submit(0, [frame] * count, first=True)()
        if (frame_s := (time.perf_counter() - start_s) / count) > _SLOW_FRAME_S:
            break
    workers = max(engine.queue_depth // 2, 1)
    return frame_s * job.shape[0] * job.shape[1] / workers


def _raise_first(problems: list[str]) -> None:
    if problems:
        raise InputError(problems[0])
