"""Freeing the window's memory: collecting reference cycles, and handing freed blocks back."""

import gc
import sys
import threading
import time
from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer

from ..runtime import release_freed_memory

_INTERVAL_MS = 1000
# This many new modules mean that a library has loaded, whose objects will never be garbage.
_MODULES_IN_A_LIBRARY = 30
# An interval in which the process computes for less than this is an idle one.
_IDLE_CPU_S = 0.2
# Memory is kept through a pause shorter than this, such as the one between two snaps.
_IDLE_INTERVALS = 10


class GarbageCollector(QObject):
    """This collector takes the place of Python's automatic one, and runs on the window's thread.

    Python collects on whichever thread allocates, where destroying a Qt object can crash. It also
    walks through all of torch's objects, which stops every thread for a tenth of a second. So the
    window disables it, and this one leaves the objects of libraries out.

    The window's process keeps freed memory for the next frame. The collector gives that back to
    the system when the value of `workload()` changes, as it does when a source is closed, and when
    the process has gone idle.
    """

    def __init__(self, parent: QObject, workload: Callable[[], object]) -> None:
        super().__init__(parent)
        self._workload, self._last_workload = workload, workload()
        self._frozen_modules = 0
        self._cpu_s, self._idle_intervals = time.process_time(), 0
        timer = QTimer(self, interval=_INTERVAL_MS)
        timer.timeout.connect(self._collect_cycles)
        timer.timeout.connect(self._release_memory)
        timer.start()

    def _collect_cycles(self) -> None:
        if len(sys.modules) > self._frozen_modules + _MODULES_IN_A_LIBRARY:
            self._frozen_modules = len(sys.modules)
            gc.freeze()
        else:
            gc.collect()

    def _release_memory(self) -> None:
        workload, cpu_s = self._workload(), time.process_time()
        self._idle_intervals = self._idle_intervals + 1 if cpu_s - self._cpu_s < _IDLE_CPU_S else 0
        if workload != self._last_workload or self._idle_intervals == _IDLE_INTERVALS:
            # Handing back gigabytes takes long enough to stall the window.
            threading.Thread(target=release_freed_memory, name="release", daemon=True).start()
        self._last_workload, self._cpu_s = workload, cpu_s
