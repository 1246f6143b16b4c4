"""Loading torch on one thread while the window runs on another."""

import ctypes
import os
import sys
from importlib.util import find_spec
from pathlib import Path


def preload_torch() -> None:
    """Call it before importing torch. An import holds the interpreter's lock while the system
    loads torch's libraries, for a quarter of a second or more, and a call through ctypes does not.
    On Windows torch itself loads them that way."""
    if sys.platform != "linux" or "torch" in sys.modules or not (spec := find_spec("torch")):
        return
    folder, dlopen = Path(spec.origin or "").with_name("lib"), ctypes.CDLL(None).dlopen
    dlopen(os.fsencode(folder / "libtorch_global_deps.so"), os.RTLD_NOW | os.RTLD_GLOBAL)
    dlopen(os.fsencode(folder / "libtorch.so"), os.RTLD_NOW)
