"""Collecting reference cycles on the window's thread, and briefly.

Left to itself, Python collects on whichever thread allocates, where ending a Qt object can crash.
And it walks through all of torch's objects, which stops every thread for a tenth of a second.
"""

import gc
import sys

from PySide6.QtCore import QObject, QTimer

# So many new modules are a library that has loaded, whose objects stay.
_A_LIBRARY = 30


def collect_on_a_timer(parent: QObject) -> None:
    modules = 0

    def collect() -> None:
        nonlocal modules
        if len(sys.modules) > modules + _A_LIBRARY:
            modules = len(sys.modules)
            gc.freeze()
        else:
            gc.collect()

    timer = QTimer(parent, interval=1000)
    timer.timeout.connect(collect)
    timer.start()
