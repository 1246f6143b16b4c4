"""Running a job to its files, from wherever an earlier run of it stopped."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.io.atomic import writing
from lfcore.io.frames.series import InputChanged
from lfcore.io.output_checks import check_output
from lfcore.io.volumes.reader import VolumeFile, open_result
from lfcore.io.volumes.volume import file_metadata

from .earlier import Earlier, Made, difference, failed_inputs, is_current, version_of
from .engine import Engine, LocalEngine
from .job import Job
from .journal import Run, Unfinished, begun_facts, check_space, unfinished_folder
from .outputs import OutputFiles, finish
from .report import JobReport, ProgressMeter, report_of
from .stream import batches


@contextmanager
def engine_for(job: Job) -> Iterator[Engine]:
    if (address := job.options.get("scheduler")) is None:
        yield LocalEngine(job.scopes, job.frame_shape, job.settings)
    else:
        from .cluster import connected

        with connected(address, job) as engine:
            yield engine


_log = logging.getLogger(__name__)


def run_job(
    job: Job, outputs: OutputFiles, overwrite: bool, watcher: Progress, begun: float
) -> JobReport:
    """`begun` is when the set-up began, by `time.perf_counter`."""
    with Unfinished(outputs.path) as work, ExitStack() as files:
        with writing(outputs.path):
            work.take_up()
        finished = _to_complete(outputs.path, work.published, overwrite)
        if finished is not None:
            files.enter_context(finished)
        else:
            check_free(outputs, overwrite)
        if not work.runs and finished is None:
            check_space(outputs.path, outputs.bytes_at_work(job.shape))
        engine = files.enter_context(engine_for(job))
        facts, ready = _facts(job, engine, outputs), time.perf_counter()
        earlier: list[Made] = []
        may_replace = overwrite
        if finished is not None and not _is_own(finished, facts, outputs):
            finished.close()  # Windows would take it for a file that is in use.
            check_free(outputs, overwrite)
        elif finished is not None:
            if is_current(finished.metadata, facts, job):
                return report_of(job, outputs, finished.metadata, ready - begun, 0.0, job.shape[0])
            earlier, may_replace = [finished], True

        with writing(outputs.path):
            run = _run_for(work, job, facts, outputs, overwrite)
        earlier += work.runs[:-1]
        if others := {version_of(made.metadata) for made in earlier} - {version_of(facts)}:
            words = "%s was begun with Plenoscope %s, so its volumes are made again by this one"
            _log.warning(words, outputs.path, min(others))
            earlier = [made for made in earlier if version_of(made.metadata) not in others]
        resumed = len(run.metadata["volumes"]) // job.shape[1]
        try:
            _fill(run, job, engine, Earlier(job, earlier), outputs.path, watcher)
            with writing(outputs.path):
                made, facts = finish(run, outputs, work.empty_folder(), watcher)
                files.close()
                check_free(outputs, may_replace)  # Another program may have made one meanwhile.
                work.publish(made)
        except BaseException as error:
            done = len(run.metadata["volumes"]) // job.shape[1]
            if done and not isinstance(error, InputChanged):
                words = "%s holds %d of %d frames; the same command goes on from there"
                _log.warning(words, work.folder, done, job.shape[0])
            raise
    return report_of(job, outputs, facts, ready - begun, time.perf_counter() - ready, resumed)


def check_free(outputs: OutputFiles, overwrite: bool, inputs: list[object] | None = None) -> None:
    for path in (outputs.path, *outputs.beside.values()):
        folder = path.suffix.lower() == ".zarr"
        check_output(path, inputs or (), overwrite=overwrite, folder=folder)


def check_earlier_work(job: Job, engine: Engine, outputs: OutputFiles) -> None:
    """Refuse what a run without `overwrite` would refuse, and change nothing."""
    facts = _facts(job, engine, outputs)
    with _to_complete(outputs.path, published=False, overwrite=False) or nullcontext() as finished:
        if finished is None or not _is_own(finished, facts, outputs):
            check_free(outputs, overwrite=False)
    begun = begun_facts(outputs.path)
    if begun and begun["volumes"] and (why := difference(begun, facts)):
        raise _begun_otherwise(outputs.path, why)


def may_go_on(output: Path) -> bool:
    """Whether an output that exists may be this job's own, with frames still to fill in."""
    if unfinished_folder(output).is_dir():
        return True
    if (finished := _to_complete(output, published=False, overwrite=False)) is not None:
        finished.close()
    return finished is not None


def _to_complete(output: Path, published: bool, overwrite: bool) -> VolumeFile | None:
    """The output, if it has just got its name, or if it lacks the frames of bad files."""
    try:
        finished = open_result(output) if published or not overwrite else None
    except InputError:
        return None
    if finished is not None and not (
        "job" in finished.metadata and (published or failed_inputs(finished.metadata))
    ):
        finished.close()
        return None
    return finished


def _is_own(finished: VolumeFile, facts: Mapping[str, Any], outputs: OutputFiles) -> bool:
    """Whether this same job made the output, and the files beside it."""
    beside = finished.metadata["job"].get("beside", [])
    return beside == sorted(outputs.beside) and not difference(finished.metadata, facts)


def _begun_otherwise(output: Path, why: str) -> InputError:
    return InputError(
        f"{output}: was begun with {why}; run that command again to finish it, or "
        "pass --overwrite (overwrite=True) to start afresh"
    )


def input_facts(job: Job) -> list[dict[str, Any]]:
    """They hold no folders, which are nobody else's business."""
    return [
        {"name": source.path.name if source.path else "", "stamp": source.stamp}
        | ({"unreadable": True} if source in job.lost else {})
        for source in job.series.inputs
    ]


def _facts(job: Job, engine: Engine, outputs: OutputFiles) -> dict[str, Any]:
    made_by = engine.info.provenance
    info = replace(engine.info, provenance={**made_by, **job.provenance}, channels=(*job.channels,))
    settings = {**job.identity, **made_by, "dtype": outputs.dtype}
    return file_metadata(job.shape, info) | {
        "job": {"settings": settings},
        "inputs": input_facts(job),
        "volumes": [],
    }


def _run_for(
    work: Unfinished, job: Job, facts: Mapping[str, Any], outputs: OutputFiles, overwrite: bool
) -> Run:
    """The last run if it can go on. Else a new one, which can draw on those before it."""
    if work.runs and (why := difference(work.runs[-1].metadata, facts)):
        if not overwrite and any(run.metadata["volumes"] for run in work.runs):
            raise _begun_otherwise(outputs.path, why)
        work.clear()
    last = work.runs[-1] if work.runs and is_current(work.runs[-1].metadata, facts, job) else None
    done = len(last.metadata["volumes"]) if last else 0
    work.empty_folder()
    check_space(
        outputs.path, outputs.bytes_at_work(job.shape) - 4 * done * math.prod(job.shape[2:])
    )
    return last or work.begin(facts)


def _fill(
    run: Run, job: Job, engine: Engine, earlier: Earlier, output: Path, watcher: Progress
) -> None:
    """Each batch is written while the next is reconstructed."""
    start = len(run.metadata["volumes"]) // job.shape[1]
    written: Future[None] | None = None
    with (
        ThreadPoolExecutor(1, "writer") as writer,
        closing(ProgressMeter(job, start, watcher)) as meter,
        closing(batches(job, engine, start, earlier)) as stream,
    ):

        def write(*batch: Any) -> None:
            with writing(output):
                run.add(*batch)

        for batch in stream:
            if written is not None:
                written.result()
            written = writer.submit(write, batch.volumes, batch.records)
            meter.add(batch)
        if written is not None:
            written.result()
