"""Starting and ending the desktop app."""

import gc
import logging
import os
import signal
import sys

from .libraries import check_desktop
from .log import catch_errors, start_log


def open_window() -> int:
    check_desktop()
    start_log()
    gc.disable()  # See garbage.py.
    from PySide6.QtWidgets import QApplication

    from .garbage import collect_on_a_timer
    from .window import Window

    # A paint calls into Python many times, and waits this long each time for a busy thread.
    sys.setswitchinterval(0.0005)
    application = QApplication(sys.argv[:1])
    application.setApplicationName("Plenoscope")
    application.setStyle("Fusion")
    for request in (signal.SIGINT, signal.SIGTERM):
        signal.signal(request, lambda *_: application.exit())
    window = Window()
    session = window.hub.session
    catch_errors(session.messages.append)
    collect_on_a_timer(window)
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
