"""Starting and ending the desktop app."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from lfcore.common.errors import InputError

from ..system_libraries import check_desktop
from .log import catch_errors, start_log

if TYPE_CHECKING:
    from PySide6.QtWidgets import QApplication


def main() -> int | str:
    """`plenoscope-window FILE...`, which has no console on Windows."""
    try:
        return open_window([Path(name) for name in sys.argv[1:]])
    except InputError as error:
        return f"plenoscope: {error}"


def make_application() -> "QApplication":
    from PySide6.QtCore import Qt
    from PySide6.QtWidgets import QApplication

    # Else Qt on Windows may fall back to its own software OpenGL, while vispy calls the system's.
    QApplication.setAttribute(Qt.ApplicationAttribute.AA_UseDesktopOpenGL)
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Plenoscope")
    application.setStyle("Fusion")
    return application


def open_window(paths: Sequence[Path] = ()) -> int:
    check_desktop()
    start_log()
    gc.disable()  # See garbage.py.
    from .garbage import collect_on_a_timer
    from .window import Window

    # A paint calls into Python many times, and waits this long each time for a busy thread.
    sys.setswitchinterval(0.0005)
    application = make_application()
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: application.exit())
    window = Window()
    session = window.view_model.session
    catch_errors(session.messages.append)
    collect_on_a_timer(window)
    if paths:
        window.open_paths(list(paths))
    window.show()
    status = application.exec()
    window.shut_down()
    ended = session.close(timeout_s=3)
    session.finish_recording()
    if not ended:
        # Python's own shutdown would crash a thread that is still inside torch.
        logging.shutdown()
        os._exit(status)
    return status
