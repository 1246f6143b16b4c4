"""The state of a job: its settings, its inputs, and the volumes that it has finished."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from itertools import groupby
from typing import Any, Self

from lfcore.io.frames.inputs import path_digest_of
from lfcore.io.volumes.metadata import SeriesShape

# The keys of a volume file's metadata that are no part of `JobState.description`.
_NOT_DESCRIPTION = "job", "inputs", "volumes", "scale"


@dataclass(frozen=True)
class InputRecord:
    """An input file or array, as a job remembers it.

    `name` leaves out the folder, so that a shared result reveals no paths. `stamp` changes whenever
    the input changes or moves. An `unreadable` input is missing or does not open.
    """

    name: str
    stamp: str
    unreadable: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the record as an entry of the metadata's `inputs`."""
        flag = {"unreadable": True} if self.unreadable else {}
        return {"name": self.name, "stamp": self.stamp} | flag


@dataclass(frozen=True, slots=True)
class VolumeRecord:
    """A record holds what is known of one volume besides its voxels.

    `masked_share` is the share of the frame's pixels that were left out. It includes
    `padding_share`, the share that was zero padding. `icd` has the fields of the `Verdict`, and
    `peak` is the largest voxel. `source` is the index of the frame's input, and its plane there. A
    volume is `missing` if its frame could not be read.
    """

    masked_share: float = 0.0
    padding_share: float = 0.0
    icd: dict[str, Any] | None = None
    peak: float = 0.0
    missing: bool = False
    source: tuple[int, int] | None = None
    time_s: float | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Read an entry of the metadata's `volumes`, as any release wrote it."""
        values = {one.name: stored[one.name] for one in fields(cls) if one.name in stored}
        values["source"] = stored["source"] and tuple(stored["source"])
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """Return the record as an entry of the metadata's `volumes`."""
        origin = {"source": self.source and list(self.source), "time_s": self.time_s}
        if self.missing:
            return {"peak": self.peak, "missing": True, **origin}
        shares = {"masked_share": self.masked_share, "padding_share": self.padding_share}
        return {**shares, "icd": self.icd, "peak": self.peak, **origin}

    @property
    def saturated_share(self) -> float:
        """The share of the frame's pixels that were saturated or not a number."""
        return self.masked_share - self.padding_share


@dataclass(frozen=True)
class JobState:
    """A job's state says what it makes, from what, and how far it has come.

    `description` is the part of the output's metadata that gives its shape, voxel size and
    provenance. `settings` and `inputs` together determine the voxels. `volumes` gains a record for
    each volume that is done, under the index t·C + c for time point t and channel c of C.
    """

    description: dict[str, Any]
    settings: dict[str, Any]
    inputs: tuple[InputRecord, ...]
    volumes: dict[int, VolumeRecord] = field(default_factory=dict)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        """Read the state from the metadata of a job's output, finished or not."""
        return cls(
            {key: value for key, value in metadata.items() if key not in _NOT_DESCRIPTION},
            metadata["job"]["settings"],
            tuple(InputRecord(**one) for one in metadata["inputs"]),
            dict(enumerate(map(VolumeRecord.from_json, metadata["volumes"]))),
        )

    def to_metadata(self) -> dict[str, Any]:
        """Return the state as an output's metadata. Its volumes must have no gaps between them."""
        return self.description | {
            "job": {"settings": self.settings},
            "inputs": [one.to_json() for one in self.inputs],
            "volumes": [self.volumes[index].to_json() for index in range(len(self.volumes))],
        }

    @property
    def shape(self) -> SeriesShape:
        """The TCZYX shape of the output."""
        return tuple(self.description["shape"])

    @property
    def times(self) -> range:
        """The time points of the input series that the job reconstructs."""
        return range(*self.description["frames"])

    @property
    def release(self) -> str:
        """The version of Plenoscope that runs the job, or ran it."""
        return str(self.settings.get("plenoscope"))

    @property
    def frames_done(self) -> int:
        """The number of time points that are done, with those whose frames were missing."""
        return len(self.volumes) // self.shape[1]

    def reconstructed(self) -> dict[int, VolumeRecord]:
        """Return the records of the volumes that are done and not missing, by their index."""
        return {index: record for index, record in self.volumes.items() if not record.missing}

    def pending_batches(self, batch_size: int) -> Iterator[range]:
        """Yield the time points still to do, in consecutive ranges of at most `batch_size`."""
        frames, channels = self.shape[:2]
        for is_done, times in groupby(range(frames), lambda t: t * channels in self.volumes):
            if not is_done:
                gap = list(times)
                yield from split_times(range(gap[0], gap[-1] + 1), batch_size)

    def failed_inputs(self) -> set[int]:
        """Return the indices of the inputs that did not open, or have frames that were missing."""
        unreadable = {index for index, one in enumerate(self.inputs) if one.unreadable}
        records = self.volumes.values()
        return unreadable | {one.source[0] for one in records if one.missing and one.source}

    def difference(self, new: "JobState") -> str:
        """Return words for the settings or input that make `new` another job, or "" if none do.

        It is the same job if files were added, or bad ones mended, or if a file that gave no volume
        has gone. The release is not compared.
        """
        before, now = self.settings, new.settings
        keys = [key for key in before | now if before.get(key) != now.get(key)]
        if keys := [key for key in keys if key != "plenoscope"]:
            return f"other settings ({', '.join(keys)})"
        stamps, failed = {one.stamp for one in new.inputs}, self.failed_inputs()
        paths = set(map(path_digest_of, stamps))
        used = {record.source[0] for record in self.reconstructed().values() if record.source}
        for index, one in enumerate(self.inputs):
            may_differ = index not in used or path_digest_of(one.stamp) in paths
            if one.stamp not in stamps and not (index in failed and may_differ):
                return f"other inputs ({one.name} is not among these, or has changed)"
        return ""

    def conflict(self, new: "JobState") -> str:
        """Return words for why the job `new` may not use this state's volumes, or "" if it may.

        They name this state's release if that is another one, and else are those of `difference`.
        """
        return f"Plenoscope {self.release}" if self.release != new.release else self.difference(new)


def split_times(times: range, batch_size: int) -> Iterator[range]:
    """Cut time points into consecutive batches of at most `batch_size`.

    All processes cut them alike, so they compute equal volumes.
    """
    return (times[start : start + batch_size] for start in range(0, len(times), batch_size))
