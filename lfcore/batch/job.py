"""What a job reads, through which scopes, and the shape of what it makes. It needs no torch."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

import numpy as np

from lfcore.calibration.derived_scopes import with_region, with_wavelength
from lfcore.calibration.optics_file import optics_from_settings
from lfcore.calibration.scope import Scope, as_scope, recorded_scope
from lfcore.calibration.sensor import SensorRegion
from lfcore.common import choices
from lfcore.common.errors import InputError, check_count, check_range, prefix_errors
from lfcore.io.frames.inputs import FrameInput, Inputs, scan_inputs
from lfcore.io.frames.linked_files import ABSENT
from lfcore.io.frames.series import FrameSeries, SeriesFrame
from lfcore.io.frames.stack import InputOptions
from lfcore.io.images import Channel, size_text
from lfcore.io.volumes.metadata import SeriesShape
from lfcore.io.volumes.volume import check_volume_size

if TYPE_CHECKING:
    import torch

# JOINED: The scope, frames, region and channels of a job, from what the user and the files say.


_log = logging.getLogger(__name__)


def scope_for(sources: list[FrameInput], given: Scope | None) -> Scope:
    first = next((source for source in sources if source.scope_checksum is not None), sources[0])
    other = next((one for one in sources if one.scope_checksum != first.scope_checksum), None)
    if given is not None:
        if len({source.scope_checksum for source in sources} - {None}) > 1:
            _log.warning("The recordings carry different scopes; %s is used for all", given.name)
        return given
    if other is not None and other.scope_checksum is not None:
        raise InputError(
            f"{other}: was recorded with another scope than {first}; reconstruct them apart, or "
            "give one scope for all with --scope (scope=)"
        )
    if other is None and first.path and (scope := recorded_scope(first.path)):
        return scope
    raise InputError(f"{other or first}: carries no scope; give one with --scope (scope=)")


def chosen_times(count: int, frames: slice | None) -> range:
    if frames is not None and frames.step is not None:
        check_count("the step between frames", frames.step, 1, 10**9)
    if not (times := range(count)[frames or slice(None)]):
        raise InputError(f"the range of frames is empty: the inputs hold frames 0 to {count - 1}")
    return times


def chosen_region(whole: SensorRegion, given: Sequence[int] | None) -> SensorRegion:
    if given is None:
        return whole
    if len(given) != 4:
        raise InputError("a region is four numbers: x, y, width and height")
    region = SensorRegion(*np.asarray(given).tolist())
    if not whole.holds(region):
        raise InputError(
            f"the region of {region} reaches beyond the frames' {size_text(whole.frame_shape)}"
        )
    return region


def chosen_channels(
    found: list[Channel], chosen: Sequence[int] | None, given_nm: Sequence[float], scope: Scope
) -> tuple[list[int], list[Channel]]:
    """A file's wavelength counts only among several channels. A lone one is the scope's."""
    for column in chosen or ():
        check_count("the channel", column, 0, len(found) - 1)
    columns = [int(column) for column in chosen or range(len(found))]
    if given_nm and len(given_nm) not in (len(columns), len(found)):
        raise InputError(
            f"there are {len(given_nm)} wavelengths for {len(columns)} channels; if the files do "
            "not tell their channels, name their axes with --axes (axes=), such as TCYX"
        )
    if given_nm:
        told = given_nm if len(given_nm) == len(columns) else [given_nm[i] for i in columns]
    else:
        told = [(found[i].wavelength_nm or 0) * (len(found) > 1) for i in columns]
        if len(columns) > 1 and not all(told):
            raise InputError(
                f"the frames have {len(found)} channels, and do not tell their wavelengths; give "
                "them with --wavelengths (wavelengths_nm=), or choose one with --channels"
            )
        told = [nm or scope.optics.wavelength_nm for nm in told]
    return columns, [Channel(found[i].name, float(nm)) for i, nm in zip(columns, told, strict=True)]


class ReconstructorOptions(TypedDict, total=False):
    """Those of `Reconstructor`."""

    method: str
    iterations: int | None
    voxels_per_lenslet: int
    model: str | Path | None
    flagged: str
    percentile: float | None
    device: "str | torch.device | None"
    memory_bytes: int
    progress: bool


class JobOptions(ReconstructorOptions, total=False):
    """With what to read, and where to work. See docs/batch.md."""

    frames: slice | None
    region: Sequence[int] | None
    channels: Sequence[int] | None
    wavelengths_nm: Sequence[float] | None
    axes: str | None
    dataset: str | None
    position: int | None
    in_order: bool
    lost_frames: int | None
    frame_interval_s: float | None
    scheduler: str | None


class Job:
    """Checks every input before any slow work. `scopes` has one for each of the `channels`.

    `files` are all that were given, among them those of other stage positions. `lost` holds the
    sources that are missing or do not open, unless the chosen frames can do without them.
    """

    def __init__(
        self, inputs: Inputs, scope: Scope | str | Path | None, options: JobOptions
    ) -> None:
        if unknown := options.keys() - JobOptions.__annotations__:
            raise TypeError(f"there is no option {unknown.pop()!r}")
        self.options = options
        self.settings: dict[str, Any] = {
            key: value
            for key, value in options.items()
            if key in ReconstructorOptions.__annotations__
        }
        if (interval_s := options.get("frame_interval_s")) is not None:
            check_range("the frame interval", interval_s, 1e-9, 1e9, " seconds")
        given = None if scope is None else as_scope(scope)
        wavelengths_nm, axes = options.get("wavelengths_nm") or (), options.get("axes")
        self._selection = InputOptions(
            axes and axes.upper(),
            options.get("dataset"),
            options.get("position"),
            len(wavelengths_nm),
            options.get("in_order", False),
            options.get("lost_frames"),
        )
        sources = scan_inputs(inputs, self._selection)
        self.files = [source.path for source in sources if source.path]
        self.series = series = FrameSeries(sources, self._selection)
        for note in series.timeline.notes:
            _log.warning("%s", note)
        self.times = chosen_times(len(series), options.get("frames"))
        readable = [source for source in series.inputs if not source.problem]
        self.scope = scope_for(readable, given)
        with prefix_errors(readable[0]):
            self.scope.layout(series.shape)
        whole = SensorRegion(0, 0, *series.shape[::-1])
        self._region = chosen_region(whole, options.get("region"))
        self.frame_shape, cut = (
            self._region.frame_shape,
            with_region(self.scope, whole, self._region),
        )
        self._columns, self.channels = chosen_channels(
            series.channels, options.get("channels"), wavelengths_nm, cut
        )
        self.lost = self._lost_sources()
        self.scopes = [with_wavelength(cut, channel.wavelength_nm) for channel in self.channels]

        voxels = options.get("voxels_per_lenslet", choices.VOXELS_PER_LENSLET)
        check_count("voxels per lenslet", voxels, 1, choices.MAX_VOXELS_PER_LENSLET)
        rows, columns = cut.layout(self.frame_shape).lenslets
        volume = cut.optics.planes, rows * voxels, columns * voxels
        check_volume_size(volume, "; use fewer planes or voxels per lenslet")
        self.shape: SeriesShape = (len(self.times), len(self.channels), *volume)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.series.close()

    @property
    def identity(self) -> dict[str, Any]:
        """All that shapes the volumes, but for the files and the method, as JSON holds it."""
        frames = self.options.get("frames") or slice(None)
        optics = optics_from_settings(
            asdict(self.scope.optics)
        )  # As a file gives them: 40 is 40.0.
        return {
            "scope": zlib.crc32(replace(self.scope, optics=optics).encode()),
            "frames": str((frames.start or 0, frames.stop, frames.step or 1)),
            "region": str(self._region),
            "channels": self._columns,
            "wavelengths": [channel.wavelength_nm for channel in self.channels],
            "volume shape": list(self.shape[2:]),
            "axes": self._selection.axes,
            "dataset": self._selection.dataset,
            "position": self.options.get("position"),
            "in order": self._selection.in_order or None,
            "frame interval": self.options.get("frame_interval_s"),
        }

    @property
    def provenance(self) -> dict[str, Any]:
        scope, times, region = self.scope, self.times, self._region
        return {
            "scope": scope.provenance(),
            "frames": [times.start, times.stop, times.step],
            "region": [region.x, region.y, region.width, region.height],
        }

    def read(self, t: int, channel: int) -> SeriesFrame:
        taken = self.series.read(self.times[t], self._columns[channel])
        if interval_s := self.options.get("frame_interval_s"):
            taken = taken._replace(time_s=round(self.times[t] * interval_s, 9))
        if taken.frame is None:
            return taken
        x, y, (height, width) = self._region.x, self._region.y, self.frame_shape
        return taken._replace(frame=taken.frame[y : y + height, x : x + width])

    def _lost_sources(self) -> dict[FrameInput, str]:
        timeline = self.series.timeline
        chosen = timeline.table[:, self._columns][self.times, :, 0]
        is_part = chosen.size < timeline.table[..., 0].size
        is_whole = ABSENT not in chosen and ABSENT not in timeline.steps[self.times]
        if is_part and is_whole and ABSENT in timeline.table:
            return {}
        return {source: source.problem for source in timeline.inputs if source.problem}

    def first_readable(self) -> int:
        problems = [*self.lost.values()]
        for t in range(self.shape[0]):
            if (taken := self.read(t, 0)).frame is not None:
                return t
            problems += [taken.problem] if taken.problem and not problems else []
        raise InputError(problems[0] if problems else "the chosen time points hold no frames")
