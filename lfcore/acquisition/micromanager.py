"""The source that takes frames from a real camera, through Micro-Manager."""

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

# The size of the core's ring buffer, in which frames wait to be polled.
_BUFFER_MB = 1024

# A sequence must be given a length. Adapters take C's LONG_MAX, which is 2**31 - 1 on Windows, for
# live mode, in which some send their own triggers and skip frames. This lasts 12 days at 1 kHz.
_SEQUENCE_FRAMES = 2**30
# The source of the adapter for Andor's CCDs warns that their driver fails on a series so long.
_SHORTER_SEQUENCE_FRAMES = {"Andor": 10**6}
# An adapter does not wait for the thread of a sequence that has ended by itself, and crashes if
# it is unloaded meanwhile.
_WINDING_DOWN_S = 0.3
# Deeper pixels than these are no plain counts, so they have no known level of saturation.
_MAX_COUNT_BITS = 16


@dataclass(frozen=True)
class CameraStatus:
    """These are a camera's present settings, as it reports them."""

    configuration: Path
    exposure_ms: float
    region: SensorRegion
    # The (height, width) of the whole sensor in unbinned pixels, and the binnings that it offers.
    sensor_shape: tuple[int, int]
    binnings: tuple[int, ...]
    # Why the chosen scope does not serve the present region, if it does not.
    scope_problem: str = ""


class MicroManagerSource(FrameSource):
    """This source drives the default camera of a Micro-Manager configuration file.

    The scope follows the camera's region and binning. A setting may be changed while frames stream,
    and the stream then starts again. Micro-Manager's errors become InputErrors.
    """

    recordable = True

    def __init__(self, configuration: Path, buffer_mb: int = _BUFFER_MB) -> None:
        super().__init__(configuration.stem, None)
        self._configuration = configuration
        self._chosen_scope: Scope | None = None
        # The chosen scope and the region for which `scope` was last derived.
        self._scope_key: object = None
        self._running = False
        self._opened_s = time.monotonic()
        # The number of the next frame, and the time of the latest one.
        self._next_number, self._latest_time_s = 0, 0.0
        self._clock: SequenceClock | None = None
        self._received = 0  # The frames of the present sequence.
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
        """Return the camera's settings as they were last read."""
        return self._status

    @property
    def waiting(self) -> int:
        """Return the number of frames in the core's buffer."""
        return self.core.getRemainingImageCount()

    def set_exposure(self, milliseconds: float) -> None:
        """Set the exposure time. The camera may round it."""
        with self._changing_settings():
            self.core.setExposure(milliseconds)

    def set_region(self, x: int, y: int, width: int, height: int) -> None:
        """Read out only this region, given in unbinned sensor pixels. The camera may round it."""
        wanted = SensorRegion(x, y, width, height, self._status.region.binning)
        if not self._whole_sensor().holds(wanted):
            raise InputError(
                f"the region of {wanted} reaches beyond the sensor's {self._whole_sensor()}"
            )
        with self._changing_settings():
            self._apply_region(wanted)
            self._wanted_region = wanted

    def set_binning(self, binning: int) -> None:
        """Set one of the `status.binnings`, and keep the same region of the sensor."""
        if binning not in self._binnings:
            raise InputError(f"{self.name} cannot bin by {binning}")
        wanted = replace(self._wanted_region, binning=binning)  # Rounding must not add up.
        with self._changing_settings():
            self._apply_binning(binning)
            self._apply_region(wanted)

    def use_scope(self, scope: Scope) -> None:
        """Find where the scope lies on the sensor, and derive one for the present region."""
        scope = replace(scope, region=scope.region and self._corrected_region(scope.region))
        self._chosen_scope = locate_on_sensor(scope, self._status.region, self._sensor_shape)
        self._read_settings()

    def start(self) -> None:
        """Start a sequence acquisition into the core's buffer."""
        # In continuous mode an overflow drops frames without a sign. This way it ends the sequence.
        with camera_errors(f"{self.name} cannot start"):
            self.core.startSequenceAcquisition(self._sequence_frames, 0, True)
        self._running, self._started_s = True, self._now_s()
        self._clock, self._received = None, 0

    def stop(self) -> None:
        """Stop the sequence acquisition."""
        was_running, self._running = self._running, False
        with camera_errors(f"{self.name} cannot stop"):
            ended = not self.core.isSequenceRunning()
            self.core.stopSequenceAcquisition()
            if was_running and (ended or self.core.isBufferOverflowed()):
                time.sleep(_WINDING_DOWN_S)

    def poll(self) -> CapturedFrame | None:
        """Return the oldest frame in the buffer, or None if it is empty.

        Once the frames that were kept are taken, an overflow or the end of the sequence raises
        BufferOverflow. A camera that has stopped for another reason raises InputError.
        """
        with camera_errors(f"{self.name} failed"):
            # In this order, so that a frame which comes just before the end is not left behind.
            running = self.core.isSequenceRunning()
            if self.core.getRemainingImageCount():
                pixels, tags = self.core.popNextImageAndMD()
                return self._capture_in_sequence(pixels, cast(Mapping[str, str], tags))
            if self.core.isBufferOverflowed():
                raise self._overflow()
        if not running and self._received >= self._sequence_frames:
            raise BufferOverflow(
                f"{self.name} gives at most {self._sequence_frames:,} frames in a row"
            )
        if not running:
            raise InputError(f"{self.name} stopped giving frames")
        return None

    def snap(self) -> CapturedFrame:
        """Expose a single frame, and wait for it."""
        with camera_errors(f"{self.name} cannot take a frame"):
            return self._capture(self.core.snap(), self._next_number, self._now_s())

    def close(self) -> None:
        """Stop the camera and unload all devices, ignoring their errors."""
        with suppress(InputError):
            self.stop()
        # The first applies the configuration's shutdown preset, which may switch lasers off.
        for end in (self.core.reset, self.core.unloadAllDevices):
            with suppress(OSError, RuntimeError, ValueError):
                end()

    def _connect(self, buffer_mb: int) -> None:
        """Load the configuration, and learn what its camera can do."""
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
        self._measure_sensor()
        self._read_settings()

    def _measure_sensor(self) -> None:
        """Find the size of the whole sensor, and then go back to the configuration's region."""
        core = self.core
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
        self._wanted_region = sensor if region == whole else region
        self._apply_region(self._wanted_region)

    @contextmanager
    def _changing_settings(self) -> Iterator[None]:
        """Pause the stream while the block changes a setting, and then read the settings back."""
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

    def _whole_sensor(self) -> SensorRegion:
        return SensorRegion(0, 0, self._sensor_shape[1], self._sensor_shape[0])

    def _apply_binning(self, binning: int) -> None:
        """Set the binning, and read out the whole sensor."""
        self.core.clearROI()
        self.core.setProperty(self._device, "Binning", self._binnings[binning])
        self.core.clearROI()
        self._read_region()  # This shows how the adapter counts, before a region is set.

    def _apply_region(self, region: SensorRegion) -> None:
        """Set the region, rounded inwards to whole bins so that a scope still covers it."""
        if (region.height, region.width) == self._sensor_shape:
            self.core.clearROI()
            return
        bins, offset = region.binning, self._bin_offset(region.binning)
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
        """Return the sensor region for Micro-Manager's (x, y, width, height) in binned pixels."""
        x, y = (max(0, start * bins + self._bin_offset(bins)) for start in roi[:2])
        return SensorRegion(x, y, roi[2] * bins, roi[3] * bins, bins)

    def _bin_offset(self, bins: int) -> int:
        """Return the sensor pixel at which a region begins when the adapter is asked for 0.

        Andor's SDK3 counts pixels from 1, and its adapter adds that 1 before it multiplies by the
        binning. For the same reason it says that the whole sensor, binned, begins at -1.
        """
        return bins - 1 if self._counts_from_one else 0

    def _corrected_region(self, stored: SensorRegion) -> SensorRegion:
        """Return where the camera really read out the region that a scope file has stored.

        Plenoscope 0.2 stored a binned region without `_bin_offset`. Such a region is known by lying
        where this camera cannot have one.
        """
        bins, offset = stored.binning, self._bin_offset(stored.binning)
        whole = stored.frame_shape == replace(self._whole_sensor(), binning=bins).frame_shape
        if whole or stored.x % bins or stored.y % bins:
            return stored
        return replace(stored, x=stored.x + offset, y=stored.y + offset)

    def _read_settings(self) -> None:
        """Read the camera's settings into `status`, and derive the scope for its region."""
        self.region = region = self._read_region()
        bits, problem, before = self.core.getImageBitDepth(), "", self._scope_key
        self._full_scale = 2**bits - 1 if bits <= _MAX_COUNT_BITS else None
        self._scope_key = self._chosen_scope, region
        self._begin_series()
        if before == self._scope_key:  # The same scope keeps its operator.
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
        """Return the chosen scope as it serves this region, or raise InputError if it cannot."""
        if self._chosen_scope is None or self._chosen_scope.region is None:
            return None
        scope = with_region(self._chosen_scope, self._chosen_scope.region, region)
        scope.view_shape(region.frame_shape)
        level = scope.optics.saturation_level or self._full_scale
        return replace(scope, optics=replace(scope.optics, saturation_level=level))

    def _now_s(self) -> float:
        """Return the time since the camera was opened, but never one before the latest frame's.

        The camera's clock may run a little fast.
        """
        return max(time.monotonic() - self._opened_s, self._latest_time_s)

    def _overflow(self) -> BufferOverflow:
        return BufferOverflow(f"{self.name} gave frames faster than they could be taken")

    def _capture_in_sequence(self, pixels: Frame, tags: Mapping[str, str]) -> CapturedFrame:
        """Give a frame of the stream its number and time, which go on from earlier sequences."""
        if int(tags["ImageNumber"]) < self._received:  # The adapter has emptied the full buffer.
            raise self._overflow()
        self._received += 1
        if self._clock is None:
            self._clock = SequenceClock(tags)
            # Some adapters count this time from long before the sequence began.
            waited_s = tag_value(tags, "ElapsedTime-ms") / 1000
            self._first_number = self._next_number
            self._first_time_s = min(self._now_s(), self._started_s + waited_s)
        else:
            self._clock.add(tags)
        number = self._first_number + self._clock.number
        return self._capture(pixels, number, self._first_time_s + self._clock.time_s)

    def _capture(self, pixels: Frame, number: int, time_s: float) -> CapturedFrame:
        self._next_number, self._latest_time_s = number + 1, time_s
        return CapturedFrame(
            pixels, self.scope, number, time_s, self._series, self.region, self._full_scale
        )
