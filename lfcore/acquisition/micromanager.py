"""A real camera, through Micro-Manager."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import InputError, concerning
from ..io.frames import Frame
from ..microscope.reframing import placed, reframed
from ..microscope.scope import Scope
from ..microscope.sensor_region import SensorRegion
from .mmcore import explained, new_core
from .sources import Capture, Overflow, Source

BUFFER_MB = 1024

_WITHOUT_END = 2**31 - 1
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


class MicroManagerSource(Source):
    """The default camera of a Micro-Manager configuration."""

    recordable = True

    def __init__(self, configuration: Path, buffer_mb: int = BUFFER_MB) -> None:
        super().__init__(configuration.stem, None)
        self._configuration = configuration
        self._chosen: Scope | None = None
        self._fitted: object = None
        self._running = False
        self._number = self._first_number = 0
        self._born = self._started = time.monotonic()
        with concerning(configuration):
            self.core = new_core(configuration)
            try:
                with explained("cannot be loaded"):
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
            self.core.clearROI()
            self.core.setProperty(self._device, "Binning", self._binnings[binning])
            self._apply_region(wanted)

    def use_scope(self, scope: Scope) -> None:
        self._chosen = placed(scope, self._status.region, self._sensor_shape)
        self._read_settings()

    def start(self) -> None:
        # In continuous mode an overflow drops frames without a sign. This way it ends the sequence.
        with explained(f"{self.name} cannot start"):
            self.core.startSequenceAcquisition(_WITHOUT_END, 0, True)
        self._running, self._started, self._first_number = True, time.monotonic(), self._number

    def stop(self) -> None:
        was_running, self._running = self._running, False
        with explained(f"{self.name} cannot stop"):
            ended = not self.core.isSequenceRunning()
            self.core.stopSequenceAcquisition()
            if was_running and (ended or self.core.isBufferOverflowed()):
                time.sleep(_WINDING_DOWN_S)

    def poll(self) -> Capture | None:
        with explained(f"{self.name} failed"):
            # In this order, so that a frame which comes just before the end is not left behind.
            running = self.core.isSequenceRunning()
            if self.core.getRemainingImageCount():
                pixels, tags = self.core.popNextImageAndMD()
                since_start_s = float(tags["ElapsedTime-ms"]) / 1000
                self._number = self._first_number + int(tags["ImageNumber"])
                return self._capture(pixels, self._started + since_start_s)
            if self.core.isBufferOverflowed():
                raise Overflow(f"{self.name} gave frames faster than they could be taken")
        if not running:
            raise InputError(f"{self.name} stopped giving frames")
        return None

    def snap(self) -> Capture:
        with explained(f"{self.name} cannot take a frame"):
            return self._capture(self.core.snap(), time.monotonic())

    def close(self) -> None:
        with suppress(InputError):
            self.stop()
        # The first applies the configuration's shutdown preset, which may switch lasers off.
        for end in (self.core.reset, self.core.unloadAllDevices):
            with suppress(OSError, RuntimeError, ValueError):
                end()

    def _connect(self, buffer_mb: int) -> None:
        core = self.core
        core.loadSystemConfiguration(self._configuration.absolute())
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
        self._wanted = self._read_region()
        core.clearROI()
        whole = self._read_region()
        self._sensor_shape = whole.height, whole.width
        self._apply_region(self._wanted)
        self._read_settings()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        if was_running := self._running:
            self.stop()
        try:
            with explained(f"{self.name} refuses the setting"):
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

    def _apply_region(self, region: SensorRegion) -> None:
        bins, (height, width) = region.binning, region.frame_shape
        if (region.height, region.width) == self._sensor_shape:
            self.core.clearROI()
        else:  # Rounded inwards, so that it stays within what a scope covers.
            x, y = -(-region.x // bins), -(-region.y // bins)
            width, height = width - bool(region.x % bins), height - bool(region.y % bins)
            self.core.setROI(x, y, width, height)

    def _read_region(self) -> SensorRegion:
        value = self.core.getProperty(self._device, "Binning")
        bins = int(found[0]) if (found := re.match(r"\d+", value)) else 1
        x, y, width, height = (bins * side for side in self.core.getROI())
        return SensorRegion(x, y, width, height, bins)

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
        scope = reframed(self._chosen, self._chosen.region, region)
        scope.layout(region.frame_shape)
        level = scope.optics.saturation_level or self._full_scale
        return replace(scope, optics=replace(scope.optics, saturation_level=level))

    def _capture(self, pixels: Frame, when: float) -> Capture:
        number, self._number = self._number, self._number + 1
        time_s, series = when - self._born, self._series
        return Capture(pixels, self.scope, number, time_s, series, self.region, self._full_scale)
