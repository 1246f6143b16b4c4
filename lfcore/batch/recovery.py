"""What becomes of the volumes that a job finds at its output when it starts.

There are three cases. The journal of this very job is continued. If files were added or mended
since, the volumes that are still valid are copied into a new journal. Volumes that were made by
another release, or from other settings or inputs, are never mixed with new ones: they are copied to
a "kept" file of their own.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.io.atomic import flush_to_disk, marked_path, removed_unless_kept, rename_all
from lfcore.io.volumes.reader import VolumeFile, open_result
from lfcore.io.volumes.volume import Floats, writer_type

from .engine import ChannelVolumes, VolumeBatch, assemble_batch, read_batch
from .job import Job
from .journal import VERSION, Journal, WorkFolder, check_space, scratch_bytes, unfinished_folder
from .outputs import OutputFiles
from .state import JobState, VolumeRecord

# It gets the note on each kept file as soon as that is written, and nothing else.
kept_files_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SavedVolumes:
    """Saved volumes lie in a journal or a finished output. `read` gives one, ZYX, by its index."""

    state: JobState
    read: Callable[[int], Floats]


def open_incomplete_output(output: Path, *, or_complete: bool = False) -> VolumeFile | None:
    """Open a job's finished output if it lacks the frames of bad files, or else return None.

    With `or_complete`, one that lacks nothing is opened too.
    """
    try:
        file = open_result(output)
    except InputError:
        return None
    if file is None:
        return None
    is_jobs = "job" in file.metadata
    if is_jobs and (or_complete or JobState.from_metadata(file.metadata).failed_inputs()):
        return file
    file.close()
    return None


def own_volumes(file: VolumeFile, state: JobState, outputs: OutputFiles) -> SavedVolumes | None:
    """Return a finished output's volumes, or None if another job made it.

    A job that asks for other files beside the output counts as another.
    """
    saved = JobState.from_metadata(file.metadata)
    if file.metadata["job"].get("beside", []) != sorted(outputs.beside) or saved.difference(state):
        return None
    return SavedVolumes(saved, file.read)


def is_current(saved: JobState, state: JobState, job: Job) -> bool:
    """Return whether the job can go on from its own `saved` volumes, just where they lie.

    It can if the release and the files are unchanged, each frame has the same time point as before,
    and no frame that was missing can be read now. A change of `lost_frames` moves the frames of
    unchanged files to other time points.
    """

    def holds(index: int, record: VolumeRecord) -> bool:
        t, channel = divmod(index, job.shape[1])
        is_in_place = record.source == job.origin(t, channel)
        return is_in_place and not (record.missing and job.read(t, channel).frame is not None)

    before, now = ((one.release, one.inputs, one.shape, one.times) for one in (saved, state))
    return before == now and all(itertools.starmap(holds, saved.volumes.items()))


def check_unfinished(unfinished: Sequence[JobState], state: JobState, output: Path) -> None:
    """Raise InputError if the unfinished work is that of another job, which could be finished.

    The work of another release is not refused, as no command of this release could finish it.
    """
    if not any(saved.volumes for saved in unfinished) or unfinished[-1].release != state.release:
        return
    if why := unfinished[-1].difference(state):
        raise InputError(
            f"{output}: was begun with {why}; run that command again to finish it, or pass "
            "--overwrite (overwrite=True) to start afresh, and get its finished volumes in a "
            "file of their own"
        )


def conflict_notes(earlier: Sequence[JobState], state: JobState, output: Path) -> list[str]:
    """Return a note for each reason why `set_aside_conflicts` would move earlier volumes away."""
    reasons = dict.fromkeys(saved.conflict(state) for saved in earlier if saved.reconstructed())
    return [
        f"{output} was begun with {why}, so it will start afresh, and keep the volumes that it had "
        "finished in a file of their own"
        for why in filter(None, reasons)
    ]


def check_room(
    unfinished: Sequence[JobState],
    finished: JobState | None,
    state: JobState,
    job: Job,
    outputs: OutputFiles,
) -> None:
    """Raise InputError if the disk has no room for the job's kept files, and then for the job.

    This is a dry run's forecast of `set_aside_conflicts` and `journal_to_continue`. `unfinished`
    are the states of the journals, and `finished` is that of an output with frames to fill in.
    """
    output = outputs.path
    taken_bytes = -scratch_bytes(output)
    for saved in [finished, *unfinished] if finished else unfinished:
        if saved.conflict(state) and saved.reconstructed():
            path, kept = _plan_kept_file(saved, output)
            if not path.exists():
                taken_bytes += _volume_bytes(kept)
                _check_space_to_keep(path, taken_bytes, output)
            if saved is not finished:  # A journal is deleted once its volumes are kept.
                taken_bytes -= _volume_bytes(saved)
    current = (one for one in unfinished if not one.conflict(state) and is_current(one, state, job))
    done_bytes = next(map(_volume_bytes, current), 0)
    check_space(output, taken_bytes + outputs.bytes_at_work(job.shape) - done_bytes)


def set_aside_conflicts(
    work: WorkFolder, finished: SavedVolumes | None, state: JobState, watcher: Progress
) -> list[str]:
    """Copy the earlier volumes that the job in `state` may not use to kept files by the output.

    Earlier volumes lie in the `finished` output or in the journals of `work`. A journal is deleted
    once it is copied. Return a note for each kept file, which is also logged.
    """
    notes = []

    def set_aside(saved: SavedVolumes) -> None:
        if frames := {index // saved.state.shape[1] for index in saved.state.reconstructed()}:
            path = _write_kept_file(saved, work, watcher)
            notes.append(
                f"{work.output} was begun with {saved.state.conflict(state)}, so it starts afresh. "
                f"The {len(frames):,} frames that it had finished are kept in {path}"
            )
            kept_files_log.warning("%s", notes[-1])

    if finished is not None and finished.state.conflict(state):
        set_aside(finished)
    for journal in [*work.journals]:
        if journal.state.conflict(state):
            set_aside(SavedVolumes(journal.state, journal.volumes.read))
            work.discard(journal)
    return notes


def journal_to_continue(
    work: WorkFolder,
    finished: SavedVolumes | None,
    state: JobState,
    job: Job,
    outputs: OutputFiles,
    batch_size: int,
    watcher: Progress,
) -> Journal:
    """Return the journal that the job goes on with, holding every earlier volume still valid.

    Earlier volumes come from the `finished` output and the journals of `work`. Call
    `set_aside_conflicts` first. Raise InputError if the disk has no room to finish the job.
    """
    work.empty_scratch_folder()
    needed_bytes = outputs.bytes_at_work(job.shape)
    for journal in work.journals:
        if journal.version == VERSION and is_current(journal.state, state, job):
            check_space(outputs.path, needed_bytes - _volume_bytes(journal.state))
            return journal
    check_space(outputs.path, needed_bytes)
    earlier = [finished] if finished is not None and not finished.state.conflict(state) else []
    earlier += [SavedVolumes(one.state, one.volumes.read) for one in work.journals]
    with work.new_journal(state) as journal:
        for batch in _reusable_batches(earlier, job, state.pending_batches(batch_size)):
            watcher.report(0.0, f"Copying finished frames, {batch.times.start / job.shape[0]:.0%}")
            journal.add(batch.times.start * job.shape[1], batch.volumes, batch.records)
    return journal


def _reusable_batches(
    earlier: Sequence[SavedVolumes], job: Job, batches: Iterator[range]
) -> Iterator[VolumeBatch]:
    """Yield, filled with `earlier` volumes, each batch whose readable frames all have one.

    A frame is recognised by its input's stamp and its plane, wherever it now lies in time.
    """
    known = {
        (saved.state.inputs[record.source[0]].stamp, record.source[1]): (saved, index)
        for saved in earlier
        for index, record in saved.state.reconstructed().items()
        if record.source
    }

    def key(origin: tuple[int, int] | None) -> tuple[str, int]:
        return (job.series.inputs[origin[0]].stamp, origin[1]) if origin else ("", -1)

    def load(keys: list[tuple[str, int]]) -> ChannelVolumes:
        places = [known[one] for one in keys]
        volumes = [saved.read(index) for saved, index in places]
        return ChannelVolumes(volumes, [saved.state.volumes[index] for saved, index in places])

    for times in batches if known else ():
        origins = (job.origin(t, channel) for t in times for channel in range(job.shape[1]))
        if any(key(origin) in known for origin in origins):
            frames = read_batch(job, times)  # Only this tells their times, and which are readable.
            keys = [[key(one.origin) for one in row if one.frame is not None] for row in frames]
            if all(one in known for row in keys for one in row):
                yield assemble_batch(job, times, frames, [load(row) for row in keys])


def _plan_kept_file(saved: JobState, output: Path) -> tuple[Path, JobState]:
    """Return the path NAME.kept beside the output for these volumes, and the state of that file.

    The file ends at the last finished time point, and the volumes that were not done are missing in
    it. If the path exists, it holds these very volumes already.
    """
    channels, (start, step) = saved.shape[1], (saved.times.start, saved.times.step)
    frames = max(saved.reconstructed()) // channels + 1
    extent = {"shape": [frames, *saved.shape[1:]], "frames": [start, start + frames * step, step]}
    not_done = VolumeRecord(missing=True)
    records = {index: saved.volumes.get(index, not_done) for index in range(frames * channels)}
    kept = replace(saved, description=saved.description | extent, volumes=records)
    marks = (".kept" if number == 1 else f".kept-{number}" for number in itertools.count(1))
    paths, metadata = (marked_path(output, mark) for mark in marks), _kept_metadata(kept)
    return next(path for path in paths if not path.exists() or _has_metadata(path, metadata)), kept


def _write_kept_file(saved: SavedVolumes, work: WorkFolder, watcher: Progress) -> Path:
    """Copy the volumes, as float32, to the file that `_plan_kept_file` names. Return its path."""
    path, kept = _plan_kept_file(saved.state, work.output)
    if path.exists():  # An earlier process wrote it, and was killed before it deleted the journal.
        return path
    made = work.empty_scratch_folder() / path.name
    _check_space_to_keep(path, _volume_bytes(kept), work.output)
    with removed_unless_kept(made):
        with closing(writer_type(path)(made, kept.shape, "float32")) as writer:
            for index, record in kept.volumes.items():
                watcher.report(None, f"Keeping earlier volumes, {index / len(kept.volumes):.0%}")
                volume = np.full(kept.shape[2:], np.nan) if record.missing else saved.read(index)
                writer.write(index, volume)
            writer.finish(_kept_metadata(kept))
        flush_to_disk(made)
        rename_all([(made, path)])
    return path


def _kept_metadata(kept: JobState) -> dict[str, Any]:
    """Return a kept file's metadata. It has no "job", so that no job fills the file in."""
    return {key: value for key, value in kept.to_metadata().items() if key != "job"}


def _check_space_to_keep(path: Path, needed_bytes: int, output: Path) -> None:
    check_space(path, needed_bytes, f"delete {unfinished_folder(output)} to give up its volumes")


def _volume_bytes(state: JobState) -> int:
    """Return the size, as float32, of the volumes of which a state has records."""
    return 4 * len(state.volumes) * math.prod(state.shape[2:])


def _has_metadata(path: Path, metadata: Mapping[str, Any]) -> bool:
    with suppress(InputError):
        if (file := open_result(path)) is not None:
            with file:
                return file.metadata == metadata
    return False
