"""Starting Micro-Manager's core, and its errors."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..io.places import data_folder

if TYPE_CHECKING:
    from pymmcore_plus import CMMCorePlus


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:  # What Micro-Manager's errors become.
        raise InputError(f"{what}: {' '.join(str(error).split())}") from error


def new_core(configuration: Path) -> "CMMCorePlus":
    if not configuration.is_file():
        raise InputError("no such Micro-Manager configuration")
    os.environ.setdefault("PYMM_LOG_FILE", str(data_folder() / "camera.log"))
    os.environ.setdefault("PYMM_SIGNALS_BACKEND", "psygnal")  # This is not Qt's thread.
    root = logging.getLogger()
    level = root.level
    try:
        from pymmcore_plus import CMMCorePlus, find_micromanager
    except ImportError as error:
        raise InputError(
            'cameras need pymmcore-plus: run `pip install ".[camera]"` in Plenoscope\'s folder'
        ) from error
    finally:
        root.setLevel(level)  # The import sets it to DEBUG.
    # A configuration often lies in Micro-Manager's own folder, beside its adapters.
    folders = configuration.absolute().parent, find_micromanager()
    found = [str(f) for f in folders if f and any(Path(f).glob("*mmgr_dal_*"))]
    if not found:
        raise InputError(
            "Micro-Manager's device adapters were not found; install Micro-Manager, or name its "
            "folder in the environment variable MICROMANAGER_PATH"
        )
    core = CMMCorePlus(adapter_paths=found)
    # Its events are not used, and one that comes while Python ends aborts the process.
    super(CMMCorePlus, core).registerCallback(None)
    return core
