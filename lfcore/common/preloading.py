"""Loading torch on one thread while the window runs on another."""

import ctypes
import os
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

# A second thread would wait for the system's loader with the interpreter locked.
_one_at_a_time = threading.Lock()


def preload_torch() -> None:
    """Load torch's shared libraries without stalling other threads. Call it before importing torch.

    An import holds the interpreter's lock while the system loads them, for a quarter of a second
    or more, and a call through ctypes does not. On Windows torch itself loads them that way.
    """
    if sys.platform == "linux":
        with _one_at_a_time:
            if "torch" not in sys.modules and (spec := find_spec("torch")):
                folder, dlopen = Path(spec.origin or "").with_name("lib"), ctypes.CDLL(None).dlopen
                for name, reach in (("libtorch_global_deps", os.RTLD_GLOBAL), ("libtorch", 0)):
                    dlopen(os.fsencode(folder / f"{name}.so"), os.RTLD_NOW | reach)
