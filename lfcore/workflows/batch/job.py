"""What a job reads, through which scopes, and the shape of what it makes. It needs no torch."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from ... import choices
from ...errors import InputError, check_count, check_range, concerning
from ...io.inputs import Inputs, survey
from ...io.result_facts import Shape
from ...io.series import Series, Taken
from ...io.stacks import Selection
from ...io.volumes import check_volume_size
from ...microscope.optics_file import optics_from
from ...microscope.reframing import reframed
from ...microscope.scope import Scope, as_scope
from ...microscope.sensor_region import SensorRegion
from ...microscope.wavelength import at_wavelength
from .choosing import chosen_channels, chosen_region, chosen_times, scope_for

if TYPE_CHECKING:
    import torch

_log = logging.getLogger(__name__)


class Settings(TypedDict, total=False):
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


class Options(Settings, total=False):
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

    `files` are all that were given, among them those of other stage positions.
    """

    def __init__(self, inputs: Inputs, scope: Scope | str | Path | None, options: Options) -> None:
        if unknown := options.keys() - Options.__annotations__:
            raise TypeError(f"there is no option {unknown.pop()!r}")
        self.options = options
        self.settings: dict[str, Any] = {
            key: value for key, value in options.items() if key in Settings.__annotations__
        }
        if (interval_s := options.get("frame_interval_s")) is not None:
            check_range("the frame interval", interval_s, 1e-9, 1e9, " seconds")
        given = None if scope is None else as_scope(scope)
        wavelengths_nm, axes = options.get("wavelengths_nm") or (), options.get("axes")
        self._selection = Selection(
            axes and axes.upper(),
            options.get("dataset"),
            options.get("position"),
            len(wavelengths_nm),
            options.get("in_order", False),
            options.get("lost_frames"),
        )
        sources = survey(inputs, self._selection)
        self.files = [source.path for source in sources if source.path]
        self.series = series = Series(sources, self._selection)
        for note in series.timeline.notes:
            _log.warning("%s", note)
        self.times = chosen_times(len(series), options.get("frames"))
        readable = [source for source in series.sources if not source.problem]
        self.scope = scope_for(readable, given)
        with concerning(readable[0]):
            self.scope.layout(series.shape)
        whole = SensorRegion(0, 0, *series.shape[::-1])
        self._region = chosen_region(whole, options.get("region"))
        self.frame_shape, cut = self._region.frame_shape, reframed(self.scope, whole, self._region)
        self._columns, self.channels = chosen_channels(
            series.channels, options.get("channels"), wavelengths_nm, cut
        )
        self.scopes = [at_wavelength(cut, channel.wavelength_nm) for channel in self.channels]

        voxels = options.get("voxels_per_lenslet", choices.VOXELS_PER_LENSLET)
        check_count("voxels per lenslet", voxels, 1, choices.MAX_VOXELS_PER_LENSLET)
        rows, columns = cut.layout(self.frame_shape).lenslets
        volume = cut.optics.planes, rows * voxels, columns * voxels
        check_volume_size(volume, "; use fewer planes or voxels per lenslet")
        self.shape: Shape = (len(self.times), len(self.channels), *volume)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.series.close()

    @property
    def identity(self) -> dict[str, Any]:
        """All that shapes the volumes, but for the files and the method, as JSON holds it."""
        frames = self.options.get("frames") or slice(None)
        optics = optics_from(asdict(self.scope.optics))  # As a file gives them: 40 is 40.0.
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

    def read(self, t: int, channel: int) -> Taken:
        taken = self.series.read(self.times[t], self._columns[channel])
        if interval_s := self.options.get("frame_interval_s"):
            taken = taken._replace(time_s=round(self.times[t] * interval_s, 9))
        if taken.frame is None:
            return taken
        x, y, (height, width) = self._region.x, self._region.y, self.frame_shape
        return taken._replace(frame=taken.frame[y : y + height, x : x + width])

    def first_readable(self) -> int:
        problems = [source.problem for source in self.series.sources if source.problem]
        for t in range(self.shape[0]):
            if (taken := self.read(t, 0)).frame is not None:
                return t
            problems += [taken.problem] if taken.problem and not problems else []
        raise InputError(problems[0] if problems else "the chosen time points hold no frames")
