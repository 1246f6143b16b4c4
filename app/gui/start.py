"""Starting and ending the desktop app.

Qt is imported inside the functions, so that a missing system library is named before Qt fails.
"""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lfcore.common.errors import InputError

from .. import runtime
from ..system_libraries import check_desktop
from .log import catch_errors, start_log

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication

# A paint calls into Python many times, and each call waits this long for a busy thread to yield.
_SWITCH_INTERVAL_S = 0.0005
# How long the worker threads get to end after the window has closed.
_CLOSING_TIMEOUT_S = 3
# OpenGL's numbers for the strings that name the renderer and the version.
_GL_RENDERER, _GL_VERSION = 0x1F01, 0x1F02


def main() -> int | str:
    """Run `plenoscope-window FILE...`, and return an exit status or a message for `sys.exit`.

    Unlike `plenoscope`, this program has no console on Windows.
    """
    try:
        return open_window([Path(name) for name in sys.argv[1:]])
    except InputError as error:
        return f"plenoscope: {error}"


def open_window(paths: Sequence[Path] = ()) -> int:
    """Show the window with these files open, and return the exit status once it has closed.

    This takes over the process: its log, signals, garbage collection and memory settings. It raises
    InputError if there is no display, or if a system library is missing.
    """
    check_desktop()
    start_log()
    runtime.tune_process()
    gc.disable()  # The GarbageCollector takes over.
    from .garbage import GarbageCollector
    from .tasks import is_any_task_running
    from .window import Window

    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    application = _make_application()
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: application.exit())
    window = Window()
    session = window.view_model.session
    catch_errors(session.messages.append)
    GarbageCollector(window, window.workload)
    if paths:
        window.open_paths(list(paths))
    window.show()
    status = application.exec()
    window.shut_down()
    ended = session.close(timeout_s=_CLOSING_TIMEOUT_S)
    session.finish_recording()
    if not ended or is_any_task_running():
        # Python's own shutdown would crash a thread that is still inside torch.
        logging.shutdown()
        os._exit(status)
    return status


def probe_opengl() -> tuple[str, bool]:
    """Return the name of the OpenGL that the window would get, and whether the 3D view can use it.

    The name is empty where there is none. Qt or the driver may abort the process instead.
    """
    from PySide6.QtGui import QOffscreenSurface, QOpenGLContext

    from .images import has_opengl

    _application = _make_application()
    context, surface = QOpenGLContext(), QOffscreenSurface()
    surface.create()
    if not (context.create() and context.makeCurrent(surface)):
        return "", False
    renderer, version = map(context.functions().glGetString, (_GL_RENDERER, _GL_VERSION))
    return f"OpenGL {version} on {renderer}", has_opengl()


def _make_application() -> "QApplication":
    from PySide6.QtCore import Qt
    from PySide6.QtWidgets import QApplication

    # Else Qt on Windows may fall back to its own software OpenGL, while vispy calls the system's.
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_UseDesktopOpenGL)
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Plenoscope")
    application.setStyle("Fusion")
    return application
