"""Micro-Manager's own DemoCamera, and stand-ins for its core with makers' cameras.

The stand-ins behave as on Windows, and as their adapters' sources describe
(github.com/micro-manager/mmCoreAndDevices).
"""

from collections import deque
from pathlib import Path

import mm_test_adapters
import numpy as np

from lfcore.acquisition import micromanager

ADAPTERS = Path(mm_test_adapters.device_adapter_path())
# C's largest long on Windows, which adapters take for live mode.
LONG_MAX = 2**31 - 1


def demo_configuration(folder, side=512, exposure_ms=10, **properties):
    """Write a configuration of the DemoCamera, as Micro-Manager's wizard would."""
    properties = {
        "OnCameraCCDXSize": side,
        "OnCameraCCDYSize": side,
        "PixelType": "16bit",
    } | properties
    lines = [
        "Property,Core,Initialize,0",
        "Device,Camera,DemoCamera,DCam",
        "Property,Core,Initialize,1",
        "Property,Core,Camera,Camera",
        f"Property,Camera,Exposure,{exposure_ms}",
        *(f"Property,Camera,{name},{value}" for name, value in properties.items()),
    ]
    (path := Path(folder, "demo.cfg")).write_text("\n".join(lines) + "\n")
    return path


class PretendCore:
    """A camera whose pixels hold their place on the sensor: 1000 × y + x of each bin's first pixel.

    It takes a frame when the test calls `expose`. As in CoreCallback.cpp, the core numbers the
    frames that reach it, and notes their arrival unless the adapter has given a time.
    """

    adapter = "Plain"

    def __init__(self, side=203, binning=1):
        self.side, self.binning, self.running, self.buffer = side, binning, False, deque()
        self.clearROI()

    def connect(self, monkeypatch, folder):
        (path := folder / "pretend.cfg").touch()
        monkeypatch.setattr(micromanager, "new_core", lambda _: self)
        monkeypatch.setattr(micromanager, "_WINDING_DOWN_S", 0)
        return micromanager.MicroManagerSource(path)

    def expose(self, time_s, late_s=0.0, lost=False):
        """Take a frame at this time, which reaches the core `late_s` later unless it is `lost`."""
        self.exposed += 1
        if self.running and not lost:
            arrival = {"ElapsedTime-ms": str(int(1000 * (time_s + late_s)))}
            tags = arrival | self.tags(time_s) | {"ImageNumber": str(self.arrived)}
            self.buffer.append((self.snap(), tags))
            self.arrived += 1
        self.running &= self.exposed < self.length

    def tags(self, time_s):
        return {}

    def snap(self):
        rows, columns = self.binning * np.indices((self.height, self.width), np.uint32)
        return 1000 * (self.top + rows) + self.left + columns

    def startSequenceAcquisition(self, length, interval_ms, stop_on_overflow):
        self.running, self.length, self.exposed, self.arrived = True, length, 0, 0
        self.buffer.clear()

    def stopSequenceAcquisition(self):
        self.running = False

    def setROI(self, x, y, width, height):
        self.left, self.top = x * self.binning, y * self.binning
        self.width, self.height = width, height

    def getROI(self):
        return [self.left // self.binning, self.top // self.binning, self.width, self.height]

    def clearROI(self):
        self.left = self.top = 0
        self.width = self.height = self.side // self.binning

    def setProperty(self, device, name, value):
        self.binning = int(value[0])

    def __getattr__(self, name):
        answers = {
            "getCameraDevice": lambda: "Camera",
            "getDeviceLibrary": lambda _: self.adapter,
            "getAllowedPropertyValues": lambda *_: ("1x1", "2x2", "3x3", "4x4"),
            "getProperty": lambda *_: f"{self.binning}x{self.binning}",
            "isSequenceRunning": lambda: self.running,
            "getRemainingImageCount": lambda: len(self.buffer),
            "popNextImageAndMD": self.buffer.popleft,
            "isBufferOverflowed": lambda: False,
            "getImageBitDepth": lambda: 32,
        }
        return answers.get(name, lambda *_: 1)


class AndorSdk3(PretendCore):
    """AndorSDK3.cpp and AOIProperty.cpp. The SDK counts the sensor's pixels from 1.

    With `external_start` it takes no frame until `triggered`, except in live mode.
    """

    adapter = "AndorSDK3"
    external_start = triggered = False
    prefix = "Zyla-"  # Newer versions of the adapter leave it out.

    def setROI(self, x, y, width, height):
        self.width, self.height = width, height
        self.left, self.top = (
            min((start + 1) * self.binning - 1, self.side - size * self.binning)
            for start, size in ((x, width), (y, height))
        )

    def getROI(self):
        x, y = ((start + 1) // self.binning - 1 for start in (self.left, self.top))
        return [x, y, self.width, self.height]

    def expose(self, time_s, **fate):
        if self.length == LONG_MAX or self.triggered or not self.external_start:
            super().expose(time_s, **fate)

    def tags(self, time_s):
        return {f"{self.prefix}ElapsedTime-ms": f"{1000 * time_s:g} [{time_s:g} seconds]"}


class Pvcam(PretendCore):
    """PVCAM's frames count from 1, and its time stamps are in units of 100 µs."""

    adapter = "PVCAM"
    has_clock = True

    def tags(self, time_s):
        stamp = round(1e4 * time_s) * self.has_clock
        return {"PVCAM-FrameNr": str(self.exposed), "PVCAM-TimeStampBOF": str(stamp)}
