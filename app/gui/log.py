"""The log file, and errors that nothing else catches."""

import faulthandler
import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from logging.handlers import RotatingFileHandler
from pathlib import Path

from lfcore.common.errors import error_message
from lfcore.io.places import data_folder


def log_path() -> Path:
    return data_folder() / "plenoscope.log"


def start_log() -> None:
    with suppress(OSError):  # The window works without it.
        log_path().parent.mkdir(parents=True, exist_ok=True)
        handler = RotatingFileHandler(log_path(), "a", 2**21, 2, "utf-8", errors="backslashreplace")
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
    logging.getLogger(__name__).info("Plenoscope %s on %s", version("plenoscope"), sys.platform)


def catch_errors(tell: Callable[[str], None]) -> None:
    """`tell` may be called from any thread."""
    sys.excepthook = lambda _, error, __: tell(error_message(error))
    threading.excepthook = lambda failure: tell(error_message(failure.exc_value or Exception()))
