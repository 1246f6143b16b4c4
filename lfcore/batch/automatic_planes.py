"""Finding the one range of depths for a whole job, which `--z auto` asks for."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lfcore.calibration.derived_scopes import planes_covering
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError
from lfcore.io.images import Frame

from .job import Job
from .journal import unfinished_folder, unfinished_states
from .recovery import open_incomplete_output
from .state import JobState

# A specimen may drift or grow, so this many time points are looked at, from the first to the last.
_TIME_POINTS = 4


def find_planes(job: Job, earlier: Sequence[JobState] = ()) -> None:
    """Give a job with `z_auto` the planes that span the light of a few frames in every channel.

    If one of the `earlier` states is this job's own, its planes are taken. Files that were added or
    mended since, or another device, could give others, and its volumes would then be of no use.
    """
    if planes := next(filter(None, map(job.automatic_planes_of, earlier)), None):
        job.use_planes(planes)
        return
    frames = [list(_spread_frames(job, channel)) for channel in range(job.shape[1])]
    survey = partial(_lit_depths, job.scopes, frames, job.options.get("device"))
    if (address := job.options.get("scheduler")) is None:
        range_um = survey()
    else:
        from .cluster import run_on_a_worker  # It needs Dask, which is optional.

        range_um = run_on_a_worker(address, survey)
    job.use_planes(planes_covering(job.scope, range_um))


def earlier_states(output: Path, overwrite: bool) -> list[JobState]:
    """Return the states of the work at an output that a job might go on from, the newest first."""
    states = unfinished_states(output)[::-1]
    # While the folder is there, the output may be one that a killed job had just moved into place.
    may_continue = not overwrite or unfinished_folder(output).is_dir()
    if may_continue and (file := open_incomplete_output(output, or_complete=True)) is not None:
        with file:
            states.append(JobState.from_metadata(file.metadata))
    return states


def _spread_frames(job: Job, channel: int) -> Iterator[Frame]:
    """Yield a few of a channel's frames, spread over the job. The next stands in for a bad one."""
    count = job.shape[0]
    starts = sorted({(count - 1) * i // (_TIME_POINTS - 1) for i in range(_TIME_POINTS)})
    for start, stop in zip(starts, [*starts[1:], count], strict=True):
        read = (job.read(t, channel).frame for t in range(start, stop))
        if (frame := next((one for one in read if one is not None), None)) is not None:
            yield frame


def _lit_depths(
    scopes: Sequence[Scope], frames: Sequence[Sequence[Frame]], device: Any
) -> tuple[float, float]:
    """Return the lowest and highest z with light, given each channel's scope and YX frames."""
    # This loads torch, which a cluster's client can spare.
    from lfcore.reconstruction.depth_survey import specimen_depths

    # Each frame is surveyed alone, so that the range holds all of each, and not most of their sum.
    found = (
        specimen_depths(scope, [frame], device=device)
        for scope, own in zip(scopes, frames, strict=True)
        for frame in own
    )
    if not (ranges := [one for one in found if one is not None]):
        raise InputError(
            "the frames are too dark or too featureless for z auto to find a range in; give one "
            "with --z MIN MAX (z=)"
        )
    return min(low for low, _ in ranges), max(high for _, high in ranges)
