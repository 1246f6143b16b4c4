"""A job: the frames that it reads, their scopes, and its volumes' shape. It needs no torch."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict

import numpy as np

from lfcore.calibration.derived_scopes import (
    Planes,
    planes_of,
    with_planes,
    with_region,
    with_wavelength,
)
from lfcore.calibration.optics_file import optics_from_settings
from lfcore.calibration.scope import FourierScope, Scope, as_scope, recorded_scope
from lfcore.calibration.sensor import SensorRegion
from lfcore.common import choices
from lfcore.common.errors import InputError, check_count, check_range, prefix_errors
from lfcore.io.frames.inputs import FrameInput, Inputs, scan_inputs
from lfcore.io.frames.linked_files import ABSENT
from lfcore.io.frames.series import FrameSeries, SeriesFrame
from lfcore.io.frames.stack import InputOptions
from lfcore.io.images import Channel, size_text
from lfcore.io.volumes.metadata import SeriesShape
from lfcore.io.volumes.volume import VolumeInfo, check_volume_size, file_metadata

from .state import InputRecord, JobState

if TYPE_CHECKING:
    import torch

# The stored settings that follow from the choice of planes.
_Z_KEYS = "z", "volume shape"
# The limits that the optics set to a wavelength.
_WAVELENGTH_RANGE_NM = 200, 2000

_log = logging.getLogger(__name__)


class ReconstructorOptions(TypedDict, total=False):
    """The options that a job passes on to each channel's `Reconstructor`."""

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
    """A job's options: the reconstructor's, the planes, the frames to read, and the cluster.

    docs/batch.md explains them.
    """

    z: Sequence[float] | Literal["auto"] | None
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
    """A job is a series of frames with the options for reconstructing it, all checked at once.

    `shape` is the TCZYX shape of its volumes. `times` are the time points of the `series` that were
    chosen, and `scopes` has a scope for each of the chosen `channels`. `files` are all that were
    given, even those of other stage positions. `lost` gives the problem of each input that is
    missing or does not open. The job keeps files open, and is a context manager.

    With `z_auto`, its planes are still to be found from its frames. It has those of its scope until
    `use_planes` is called.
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
        self._input_options = InputOptions(
            axes and axes.upper(),
            options.get("dataset"),
            options.get("position"),
            len(wavelengths_nm),
            options.get("in_order", False),
            options.get("lost_frames"),
            given.cut_views if given else None,
            given.frame_shape if given else None,
            given is not None and given.takes_colour,
        )
        scanned = scan_inputs(inputs, self._input_options)
        self.files = [one.path for one in scanned if one.path]
        self.series = series = FrameSeries(scanned, self._input_options)
        for note in series.timeline.notes:
            _log.warning("%s", note)
        self.times = _chosen_times(len(series), options.get("frames"))
        readable = [one for one in series.inputs if not one.problem]
        self.scope = _chosen_scope(readable, given)
        with prefix_errors(readable[0]):
            self.scope.view_shape(series.shape)
        whole = SensorRegion(0, 0, *series.shape[::-1])
        self._region = _chosen_region(whole, options.get("region"))
        self.frame_shape = self._region.frame_shape
        cropped = with_region(self.scope, whole, self._region)
        if (kept := _views_shown(cropped)) < (views := _views_shown(self.scope)):
            _log.warning("The region keeps %d of the %d views, so z is less sharp", kept, views)
        self._input_channels, self.channels = _chosen_channels(
            series.channels, options.get("channels"), wavelengths_nm, cropped
        )
        self.lost = self._lost_inputs()
        self._own_scopes = [with_wavelength(cropped, one.wavelength_nm) for one in self.channels]

        voxels = options.get("voxels_per_lenslet", choices.VOXELS_PER_LENSLET)
        check_count("voxels per lenslet", voxels, 1, choices.MAX_VOXELS_PER_LENSLET)
        rows, columns = cropped.view_shape(self.frame_shape)
        self._plane_shape = rows * voxels, columns * voxels
        z = options.get("z")
        if isinstance(z, str) and z != "auto":
            raise InputError(f"z is {z!r}, but must be (min, max), (min, max, step) or 'auto'")
        self.z_auto = isinstance(z, str)
        self.use_planes(None if isinstance(z, str) else z)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.series.close()

    def use_planes(self, z: Sequence[float] | None) -> None:
        """Set `scopes` and `shape` for (min, max) or (min, max, step) in µm, or the scope's own.

        `z_um` is then the z of the first and the last plane, and the step.
        """
        self.scopes = [with_planes(scope, z) for scope in self._own_scopes]
        self.z_um: Planes = planes_of(self.scopes[0])
        self._chosen_z_um = None if z is None else list(self.z_um)
        volume = self.scopes[0].optics.planes, *self._plane_shape
        check_volume_size(volume, "; use fewer planes or voxels per lenslet")
        self.shape: SeriesShape = (len(self.times), len(self.channels), *volume)

    def automatic_planes_of(self, saved: JobState) -> Planes | None:
        """Return the planes that an earlier run found, if it had this job's scope and frames."""
        if not saved.description.get("z_auto"):
            return None
        own = {key: value for key, value in self._stored_settings().items() if key not in _Z_KEYS}
        now = replace(saved, settings=saved.settings | own, inputs=self._input_records())
        return None if saved.difference(now) else tuple(saved.settings["z"])

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The shape as users get it: ZYX, TZYX or TCZYX. A TYX array keeps its T, however short."""
        array = self.series.inputs[0].array
        if self.shape[1] > 1:
            return self.shape
        frame_ndim = 3 if self.series.timeline.pictures.shape[2] > 1 else 2
        is_series = self.shape[0] > 1 or (array is not None and array.ndim > frame_ndim)
        return self.shape[:1] * is_series + self.shape[2:]

    def volume_info(self, engine_info: VolumeInfo) -> VolumeInfo:
        """Return the engine's info on the volumes, with the scope and what the job chose."""
        times, region = self.times, self._region
        provenance = {
            **engine_info.provenance,
            "scope": self.scope.provenance(),
            "frames": [times.start, times.stop, times.step],
            "region": [region.x, region.y, region.width, region.height],
        }
        if self._chosen_z_um is not None:
            provenance |= {"z_um": self._chosen_z_um, "z_auto": self.z_auto}
        return replace(engine_info, provenance=provenance, channels=tuple(self.channels))

    def initial_state(self, engine_info: VolumeInfo, dtype: str) -> JobState:
        """Return the job's state before any volume is done, for an output of this `dtype`."""
        return JobState(
            description=file_metadata(self.shape, self.volume_info(engine_info)),
            settings={**self._stored_settings(), **engine_info.provenance, "dtype": dtype},
            inputs=self._input_records(),
        )

    def origin(self, t: int, channel: int) -> tuple[int, int] | None:
        """Return the index of a frame's input and its plane there, or None if there is none."""
        index, plane = self.series.timeline.table[self.times[t], self._input_channels[channel]]
        return None if index == ABSENT else (int(index), int(plane))

    def read(self, t: int, channel: int) -> SeriesFrame:
        """Read the frame of the output's time point `t` and channel, cropped to the region."""
        found = self.series.read(self.times[t], self._input_channels[channel])
        if interval_s := self.options.get("frame_interval_s"):
            found = found._replace(time_s=round(self.times[t] * interval_s, 9))
        if found.frame is None:
            return found
        x, y, (height, width) = self._region.x, self._region.y, self.frame_shape
        return found._replace(frame=found.frame[y : y + height, x : x + width])

    def first_readable(self) -> int:
        """Return the first time point whose first channel can be read, or raise InputError."""
        problems = [*self.lost.values()]
        for t in range(self.shape[0]):
            if (found := self.read(t, 0)).frame is not None:
                return t
            problems += [found.problem] if found.problem and not problems else []
        raise InputError(problems[0] if problems else "the chosen time points hold no frames")

    def _input_records(self) -> tuple[InputRecord, ...]:
        return tuple(
            InputRecord(one.path.name if one.path else "", one.stamp, one in self.lost)
            for one in self.series.inputs
        )

    def _stored_settings(self) -> dict[str, Any]:
        """Return, as JSON values, the scope's checksum and the options that choose the frames.

        With the inputs and the method's settings, they determine the volumes.
        """
        frames = self.options.get("frames") or slice(None)
        # A scope must have the same checksum from Python as from its file, where 40 is 40.0.
        optics = optics_from_settings(asdict(self.scope.optics))
        return {
            "scope": zlib.crc32(replace(self.scope, optics=optics).encode()),
            "frames": str((frames.start or 0, frames.stop, frames.step or 1)),
            "region": str(self._region),
            "channels": self._input_channels,
            "wavelengths": [channel.wavelength_nm for channel in self.channels],
            "z": self._chosen_z_um,
            "volume shape": list(self.shape[2:]),
            "axes": self._input_options.axes,
            "dataset": self._input_options.dataset,
            "position": self.options.get("position"),
            "in order": self._input_options.in_order or None,
            "frame interval": self.options.get("frame_interval_s"),
        }

    def _lost_inputs(self) -> dict[FrameInput, str]:
        """Return the problem of each bad input, or nothing if no chosen frame needs any of them."""
        timeline = self.series.timeline
        chosen = timeline.table[:, self._input_channels][self.times, :, 0]
        is_part = chosen.size < timeline.table[..., 0].size
        is_whole = ABSENT not in chosen and ABSENT not in timeline.steps[self.times]
        if is_part and is_whole and ABSENT in timeline.table:
            return {}
        return {one: one.problem for one in timeline.inputs if one.problem}


def _chosen_scope(inputs: list[FrameInput], given: Scope | None) -> Scope:
    """Return the given scope, or else the one that all the inputs were recorded with."""
    first = next((one for one in inputs if one.scope_checksum is not None), inputs[0])
    other = next((one for one in inputs if one.scope_checksum != first.scope_checksum), None)
    if given is not None:
        if len({one.scope_checksum for one in inputs} - {None}) > 1:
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


def _chosen_times(count: int, frames: slice | None) -> range:
    if frames is not None and frames.step is not None:
        check_count("the step between frames", frames.step, 1, 10**9)
    if not (times := range(count)[frames or slice(None)]):
        raise InputError(f"the range of frames is empty: the inputs hold frames 0 to {count - 1}")
    return times


def _chosen_region(whole: SensorRegion, given: Sequence[int] | None) -> SensorRegion:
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


def _views_shown(scope: Scope) -> int:
    """Return how many of a Fourier scope's views have their centre on its frames, or else 0."""
    if not isinstance(scope, FourierScope):
        return 0
    centres_px = scope.views.centres_px
    return int(((centres_px >= 0) & (centres_px < scope.frame_shape[::-1])).all(1).sum())


def _chosen_channels(
    found: list[Channel], chosen: Sequence[int] | None, given_nm: Sequence[float], scope: Scope
) -> tuple[list[int], list[Channel]]:
    """Return the indices of the chosen channels in the input, and each one's name and wavelength.

    The wavelengths are `given_nm`, or else those in the files. Files with a single channel get the
    scope's wavelength, whatever they say. A measured PSF of no stated wavelength serves them all.
    """
    for index in chosen or ():
        check_count("the channel", index, 0, len(found) - 1)
    indices = [int(index) for index in chosen or range(len(found))]
    if given_nm and len(given_nm) not in (len(indices), len(found)):
        raise InputError(
            f"there are {len(given_nm)} wavelengths for {len(indices)} channels; if the files do "
            "not tell their channels, name their axes with --axes (axes=), such as TCYX"
        )
    if scope.optics.wavelength_nm is None and len(indices) > 1:
        _log.warning(
            "The one PSF of %s is used for all %d channels. If they lie apart in the volumes, "
            "calibrate a scope for each, and choose it with --channels",
            scope.name,
            len(indices),
        )
    if given_nm:
        chosen_nm = given_nm if len(given_nm) == len(indices) else [given_nm[i] for i in indices]
    else:
        chosen_nm = [(found[i].wavelength_nm or 0) * (len(found) > 1) for i in indices]
        if len(indices) > 1 and not all(chosen_nm) and scope.optics.wavelength_nm:
            raise InputError(
                f"the frames have {len(found)} channels, and do not tell their wavelengths; give "
                "them with --wavelengths (wavelengths_nm=), or choose one with --channels"
            )
        chosen_nm = [nm or scope.optics.wavelength_nm or 0 for nm in chosen_nm]
    # A scope with a measured PSF need not know its wavelength, and then checks none that is given.
    for nm in given_nm if scope.optics.wavelength_nm is None else ():
        check_range("wavelength_nm", nm, *_WAVELENGTH_RANGE_NM, " nanometres")
    channels = [
        Channel(found[i].name, float(nm) if nm or given_nm else None)
        for i, nm in zip(indices, chosen_nm, strict=True)
    ]
    return indices, channels
