"""The log file, and errors that nothing else catches."""

import faulthandler
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from logging.handlers import RotatingFileHandler
from pathlib import Path

from lfcore.common.errors import error_message
from lfcore.io.places import data_folder

from .. import __version__

_LOG_BYTES, _OLD_LOGS_KEPT = 2**21, 2


def log_path() -> Path:
    """Return the path of the window's log, in the data folder."""
    return data_folder() / "plenoscope.log"


def start_log() -> None:
    """Send this process's logging and warnings to the log, and its crashes to `crash.log`."""
    with suppress(OSError):  # The window works without it.
        log_path().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(
            log_path(), "a", _LOG_BYTES, _OLD_LOGS_KEPT, "utf-8", errors="backslashreplace"
        )
        logging.basicConfig(
            format="%(asctime)s %(levelname)s %(threadName)s: %(message)s", handlers=[handler]
        )
        # A crash in a camera's or a graphics driver leaves no other trace.
        crashes = log_path().with_name("crash.log").open("a", 1, "utf-8", "backslashreplace")
        faulthandler.enable(crashes)
        # Nor does a failed start on Windows, where a program without a console has no streams.
        sys.stdout, sys.stderr = sys.stdout or crashes, sys.stderr or crashes
    logging.captureWarnings(True)
    for name in ("plenoscope", "lfcore"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger(__name__).info("Plenoscope %s on %s", __version__, sys.platform)


def catch_errors(show_message: Callable[[str], None]) -> None:
    """Log each uncaught exception of any thread, and pass its message to `show_message`.

    `show_message` is called on the thread that failed.
    """
    sys.excepthook = lambda _, error, __: show_message(error_message(error))
    threading.excepthook = lambda failure: show_message(
        error_message(failure.exc_value or Exception())
    )
