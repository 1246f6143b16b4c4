"""Starting and ending the desktop app."""

import os
import signal
import sys

from .libraries import check_desktop


def open_window() -> int:
    check_desktop()
    from PySide6.QtWidgets import QApplication

    from .window import Window

    application = QApplication(sys.argv[:1])
    application.setApplicationName("Plenoscope")
    signal.signal(signal.SIGINT, lambda *_: application.quit())
    window = Window()
    window.show()
    status = application.exec()
    if not window.session.close(timeout_s=1):
        # Python's own shutdown would crash a thread that is still inside torch.
        os._exit(status)
    return status
