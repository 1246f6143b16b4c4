"""Running a scenario in the real window, as the `plenoscope` command opens it.

The trial of an installation uses this too, so it imports nothing of the tests or of pytest.
"""

import math
import os
import time
import traceback

from PySide6.QtCore import QTimer

from plenoscope.cli import main
from plenoscope.gui import dialogs
from plenoscope.gui.window import Window


def run_scenario(scenario, *, poll_ms, timeout_s=math.inf):
    """Open the window, run `scenario(window)` to its end, and return the command's exit status.

    The scenario is a generator that yields what to wait for: seconds, or a condition. Any error,
    and any problem that the window shows, ends the process with status 1.
    """
    show, too_late = Window.show, _after(timeout_s)

    def advance(window, steps, ready):
        try:
            assert not window.message.isVisible(), window.message.text()
            assert not window.view_model.preview.problem, window.view_model.preview.problem
            assert not too_late(), "it took too long"
            if ready():
                step = next(steps)
                ready = step if callable(step) else _after(step)
        except StopIteration:
            dialogs.confirm = lambda *_: True  # The window asks before it drops its traces.
            window.close()
        except Exception:
            traceback.print_exc()
            os._exit(1)
        else:
            QTimer.singleShot(poll_ms, lambda: advance(window, steps, ready))

    def show_and_drive(window):
        show(window)
        advance(window, scenario(window), lambda: True)

    Window.show = show_and_drive
    return main([])


def _after(seconds):
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end
