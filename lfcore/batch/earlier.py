"""What earlier runs of a job have made, and whether it still holds."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from lfcore.io.frames.inputs import path_digest_of
from lfcore.io.frames.series import SeriesFrame
from lfcore.io.volumes.volume import Floats

from .engine import ChannelVolumes
from .job import Job


class Made(Protocol):
    """An unfinished run, or a finished output."""

    metadata: dict[str, Any]

    def read(self, index: int) -> Floats: ...


class Earlier:
    """Finds volumes by the frames that they came from, wherever those now lie in time."""

    def __init__(self, job: Job, runs: Sequence[Made]) -> None:
        self._stamps = [source.stamp for source in job.series.inputs]
        self._known: dict[tuple[str, int], tuple[Made, int]] = {}
        for run in runs:
            for index, record in enumerate(run.metadata["volumes"]):
                if not record.get("missing"):
                    source, plane = record["source"]
                    self._known[run.metadata["inputs"][source]["stamp"], plane] = run, index

    def outcome(self, taken: list[SeriesFrame]) -> ChannelVolumes | None:
        """The volumes of these frames, or None unless all of them were made before."""
        outcome = ChannelVolumes([], [])
        keys = [(self._stamps[one.origin[0]], one.origin[1]) for one in taken if one.origin]
        if not all(key in self._known for key in keys):
            return None
        for run, index in map(self._known.__getitem__, keys):
            outcome.volumes.append(run.read(index))
            outcome.records.append(run.metadata["volumes"][index])
        return outcome


def failed_inputs(facts: Mapping[str, Any]) -> set[int]:
    """Those that could not be opened, or have frames that could not be read."""
    closed = {index for index, one in enumerate(facts.get("inputs", ())) if one.get("unreadable")}
    missing = (one["source"] for one in facts.get("volumes", ()) if one.get("missing"))
    return closed | {source[0] for source in missing if source}


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """Why a new job is not the old one, or "". Files may have been added, and bad ones mended.
    Only one that gave no volume may have gone."""
    before, now = old["job"]["settings"], new["job"]["settings"]
    keys = [key for key in before | now if before.get(key) != now.get(key) and key != "plenoscope"]
    if keys:
        return f"other settings ({', '.join(keys)})"
    stamps, failed = {one["stamp"] for one in new["inputs"]}, failed_inputs(old)
    places = set(map(path_digest_of, stamps))
    fruitful = {record["source"][0] for record in old["volumes"] if not record.get("missing")}
    for index, one in enumerate(old["inputs"]):
        mended = index in failed and (
            index not in fruitful or path_digest_of(one["stamp"]) in places
        )
        if not mended and one["stamp"] not in stamps:
            return f"other inputs ({one['name']} is not among these, or has changed)"
    return ""


def version_of(facts: Mapping[str, Any]) -> str:
    """The version of Plenoscope that ran a job. The volumes of two versions are never mixed."""
    return str(facts["job"]["settings"].get("plenoscope"))


def is_current(old: Mapping[str, Any], new: Mapping[str, Any], job: Job) -> bool:
    """Whether the version and the files are the same, and no missing frame can be read now."""
    if version_of(old) != version_of(new):
        return False
    missing = (i for i, record in enumerate(old["volumes"]) if record.get("missing"))
    return all(old[key] == new[key] for key in ("inputs", "shape")) and all(
        job.read(*divmod(index, job.shape[1])).frame is None for index in missing
    )
