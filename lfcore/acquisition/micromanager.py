"""A real camera, through Micro-Manager."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from lfcore.calibration.derived_scopes import locate_on_sensor, with_region
from lfcore.calibration.scope import Scope
from lfcore.calibration.sensor import SensorRegion
from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.images import Frame

from .frame_tags import SequenceClock, tag_value
from .mmcore import camera_errors, load_configuration, new_core
from .sources import BufferOverflow, CapturedFrame, FrameSource

BUFFER_MB = 1024

# A sequence must be given a length. Adapters take C's LONG_MAX, which is 2**31 - 1 on Windows, for
# live mode, in which some send their own triggers and skip frames. This lasts 12 days at 1 kHz.
_SEQUENCE_FRAMES = 2**30
# The source of the adapter for Andor's CCDs warns that their driver fails on a series so long.
_SHORTER_SEQUENCE_FRAMES = {"Andor": 10**6}
# An adapter does not wait for the thread of a sequence that has ended by itself, and crashes if
# it is unloaded meanwhile.
_WINDING_DOWN_S = 0.3


@dataclass(frozen=True)
class CameraStatus:
    """`scope_problem` says why the chosen scope does not serve the present region."""

    configuration: Path
    exposure_ms: float
    region: SensorRegion
    sensor_shape: tuple[int, int]
    binnings: tuple[int, ...]
    scope_problem: str = ""


class MicroManagerSource(FrameSource):
    """The default camera of a Micro-Manager configuration."""

    recordable = True

    def __init__(self, configuration: Path, buffer_mb: int = BUFFER_MB) -> None:
        super().__init__(configuration.stem, None)
        self._configuration = configuration
        self._chosen: Scope | None = None
        self._fitted: object = None
        self._running = False
        self._born = time.monotonic()
        # The number of the next frame, and the time of the latest one.
        self._number, self._time_s = 0, 0.0
        self._timeline: SequenceClock | None = None
        self._received = 0
        with prefix_errors(configuration):
            self.core = new_core(configuration)
            try:
                with camera_errors("cannot be loaded"):
                    self._connect(buffer_mb)
            except InputError:
                self.close()
                raise

    @property
    def status(self) -> CameraStatus:
        return self._status

    @property
    def waiting(self) -> int:
        return self.core.getRemainingImageCount()

    def set_exposure(self, milliseconds: float) -> None:
        with self._changing():
            self.core.setExposure(milliseconds)

    def set_region(self, x: int, y: int, width: int, height: int) -> None:
        """In the sensor's own pixels. The camera may round them."""
        wanted = SensorRegion(x, y, width, height, self._status.region.binning)
        if not self._whole().holds(wanted):
            raise InputError(f"the region of {wanted} reaches beyond the sensor's {self._whole()}")
        with self._changing():
            self._apply_region(wanted)
            self._wanted = wanted

    def set_binning(self, binning: int) -> None:
        if binning not in self._binnings:
            raise InputError(f"{self.name} cannot bin by {binning}")
        wanted = replace(self._wanted, binning=binning)  # Rounding must not add up.
        with self._changing():
            self._apply_binning(binning)
            self._apply_region(wanted)

    def use_scope(self, scope: Scope) -> None:
        scope = replace(scope, region=scope.region and self._as_read_out(scope.region))
        self._chosen = locate_on_sensor(scope, self._status.region, self._sensor_shape)
        self._read_settings()

    def start(self) -> None:
        # In continuous mode an overflow drops frames without a sign. This way it ends the sequence.
        with camera_errors(f"{self.name} cannot start"):
            self.core.startSequenceAcquisition(self._sequence_frames, 0, True)
        self._running, self._started_s = True, self._now_s()
        self._timeline, self._received = None, 0

    def stop(self) -> None:
        was_running, self._running = self._running, False
        with camera_errors(f"{self.name} cannot stop"):
            ended = not self.core.isSequenceRunning()
            self.core.stopSequenceAcquisition()
            if was_running and (ended or self.core.isBufferOverflowed()):
                time.sleep(_WINDING_DOWN_S)

    def poll(self) -> CapturedFrame | None:
        with camera_errors(f"{self.name} failed"):
            # In this order, so that a frame which comes just before the end is not left behind.
            running = self.core.isSequenceRunning()
            if self.core.getRemainingImageCount():
                pixels, tags = self.core.popNextImageAndMD()
                return self._capture_in_sequence(pixels, cast(Mapping[str, str], tags))
            if self.core.isBufferOverflowed():
                raise BufferOverflow(f"{self.name} gave frames faster than they could be taken")
        if not running and self._received >= self._sequence_frames:
            raise BufferOverflow(
                f"{self.name} gives at most {self._sequence_frames:,} frames in a row"
            )
        if not running:
            raise InputError(f"{self.name} stopped giving frames")
        return None

    def snap(self) -> CapturedFrame:
        with camera_errors(f"{self.name} cannot take a frame"):
            return self._capture(self.core.snap(), self._number, self._now_s())

    def close(self) -> None:
        with suppress(InputError):
            self.stop()
        # The first applies the configuration's shutdown preset, which may switch lasers off.
        for end in (self.core.reset, self.core.unloadAllDevices):
            with suppress(OSError, RuntimeError, ValueError):
                end()

    def _connect(self, buffer_mb: int) -> None:
        core = self.core
        load_configuration(core, self._configuration)
        self._device = core.getCameraDevice()
        if not self._device:
            raise InputError("names no default camera; choose one in Micro-Manager's wizard")
        if core.getNumberOfComponents() > 1 or core.getNumberOfCameraChannels() > 1:
            raise InputError("its camera gives colour or several channels; set it to one grey one")
        self.name = f"{self._device} of {self._configuration.name}"
        core.setCircularBufferMemoryFootprint(buffer_mb)
        # Adapters write a binning as 2 or as 2x2.
        self._binnings = {
            int(found[1]): found[0]
            for value in core.getAllowedPropertyValues(self._device, "Binning")
            if (found := re.fullmatch(r"(\d+)(\s*x\s*\1)?", value))
        }
        adapter = core.getDeviceLibrary(self._device)
        self._sequence_frames = _SHORTER_SEQUENCE_FRAMES.get(adapter, _SEQUENCE_FRAMES)
        self._counts_from_one = adapter == "AndorSDK3"

        configured = core.getROI()
        core.clearROI()
        whole, binning = self._read_region(), self._read_binning()
        region = self._region_of(configured, binning)
        if binning > 1 and {1, binning} <= self._binnings.keys():
            # Binned, the camera leaves out the last pixels of a row if they do not fill a bin.
            self._apply_binning(1)
            sensor = replace(self._read_region(), binning=binning)
            self._apply_binning(binning)
        else:
            sensor = whole
        self._sensor_shape = sensor.height, sensor.width
        self._wanted = sensor if region == whole else region
        self._apply_region(self._wanted)
        self._read_settings()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        if was_running := self._running:
            self.stop()
        try:
            with camera_errors(f"{self.name} refuses the setting"):
                try:
                    yield
                    self.core.waitForDevice(self._device)
                finally:
                    self._read_settings()
        finally:
            if was_running:
                self.start()

    def _whole(self) -> SensorRegion:
        return SensorRegion(0, 0, self._sensor_shape[1], self._sensor_shape[0])

    def _apply_binning(self, binning: int) -> None:
        """Set the binning, and read out the whole sensor."""
        self.core.clearROI()
        self.core.setProperty(self._device, "Binning", self._binnings[binning])
        self.core.clearROI()
        self._read_region()  # This shows how the adapter counts, before a region is set.

    def _apply_region(self, region: SensorRegion) -> None:
        """The region is rounded inwards, so that it stays within what a scope covers."""
        if (region.height, region.width) == self._sensor_shape:
            self.core.clearROI()
            return
        bins, offset = region.binning, self._first_bin(region.binning)
        left, top = (-((offset - start) // bins) for start in (region.x, region.y))
        right = (region.x + region.width - offset) // bins
        bottom = (region.y + region.height - offset) // bins
        self.core.setROI(left, top, max(1, right - left), max(1, bottom - top))

    def _read_binning(self) -> int:
        found = re.match(r"\d+", self.core.getProperty(self._device, "Binning"))
        return int(found[0]) if found else 1

    def _read_region(self) -> SensorRegion:
        roi = self.core.getROI()
        self._counts_from_one |= min(roi[0], roi[1]) < 0
        return self._region_of(roi, self._read_binning())

    def _region_of(self, roi: Sequence[int], bins: int) -> SensorRegion:
        """Where on the sensor Micro-Manager's (x, y, width, height) in binned pixels lies."""
        x, y = (max(0, start * bins + self._first_bin(bins)) for start in roi[:2])
        return SensorRegion(x, y, roi[2] * bins, roi[3] * bins, bins)

    def _first_bin(self, bins: int) -> int:
        """The sensor pixel at which a region begins if the adapter is told that it begins at 0.

        Andor's SDK3 counts pixels from 1, and its adapter adds that 1 before it multiplies by the
        binning. For the same reason it says that the whole sensor, binned, begins at -1.
        """
        return bins - 1 if self._counts_from_one else 0

    def _as_read_out(self, stored: SensorRegion) -> SensorRegion:
        """Plenoscope 0.2 stored a binned region without `_first_bin`. Such a region is known by
        lying where this camera cannot have one."""
        bins, offset = stored.binning, self._first_bin(stored.binning)
        whole = stored.frame_shape == replace(self._whole(), binning=bins).frame_shape
        if whole or stored.x % bins or stored.y % bins:
            return stored
        return replace(stored, x=stored.x + offset, y=stored.y + offset)

    def _read_settings(self) -> None:
        self.region = region = self._read_region()
        bits, problem, before = self.core.getImageBitDepth(), "", self._fitted
        self._full_scale = 2**bits - 1 if bits <= 16 else None
        self._series, self._fitted = object(), (self._chosen, region)
        if before == self._fitted:  # The same scope keeps its operator.
            problem = self._status.scope_problem
        else:
            try:
                self.scope = self._scope_for(region)
            except InputError as error:
                self.scope, problem = None, str(error)
        self._status: CameraStatus = CameraStatus(
            self._configuration,
            self.core.getExposure(),
            region,
            self._sensor_shape,
            tuple(sorted(self._binnings)),
            problem,
        )

    def _scope_for(self, region: SensorRegion) -> Scope | None:
        if self._chosen is None or self._chosen.region is None:
            return None
        scope = with_region(self._chosen, self._chosen.region, region)
        scope.layout(region.frame_shape)
        level = scope.optics.saturation_level or self._full_scale
        return replace(scope, optics=replace(scope.optics, saturation_level=level))

    def _now_s(self) -> float:
        """Never before the latest frame, whose time is on a clock that may run a little fast."""
        return max(time.monotonic() - self._born, self._time_s)

    def _capture_in_sequence(self, pixels: Frame, tags: Mapping[str, str]) -> CapturedFrame:
        if int(tags["ImageNumber"]) < self._received:  # The adapter has emptied the full buffer.
            raise BufferOverflow(f"{self.name} gave frames faster than they could be taken")
        self._received += 1
        if self._timeline is None:
            self._timeline = SequenceClock(tags)
            # Some adapters count this time from long before the sequence began.
            waited_s = tag_value(tags, "ElapsedTime-ms") / 1000
            self._first = self._number, min(self._now_s(), self._started_s + waited_s)
        else:
            self._timeline.add(tags)
        number, time_s = self._first
        return self._capture(pixels, number + self._timeline.number, time_s + self._timeline.time_s)

    def _capture(self, pixels: Frame, number: int, time_s: float) -> CapturedFrame:
        self._number, self._time_s, series = number + 1, time_s, self._series
        return CapturedFrame(
            pixels, self.scope, number, time_s, series, self.region, self._full_scale
        )
