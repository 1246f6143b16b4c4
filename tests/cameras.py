"""Micro-Manager's own DemoCamera."""

import time
from pathlib import Path

import mm_test_adapters

ADAPTERS = Path(mm_test_adapters.device_adapter_path())


def demo_configuration(folder, side=512, exposure_ms=10, **properties):
    """A configuration as Micro-Manager's wizard writes one."""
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


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.005)
    return result
