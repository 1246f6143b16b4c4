"""The folders in which Plenoscope keeps the user's data and its cache."""

import os
from pathlib import Path

_APP = "plenoscope"


def data_folder() -> Path:
    """Return the folder of the window's settings and log, the fine-tune queue and its models."""
    if chosen := os.environ.get("PLENOSCOPE_DATA"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_data_path(_APP, appauthor=False)


def cache_folder() -> Path:
    """Return the folder of the cached PSFs and operators, which the user may delete at any time.

    This also works without platformdirs, which a compute node may lack. The result is then the
    folder that platformdirs would give on Linux.
    """
    if chosen := os.environ.get("PLENOSCOPE_CACHE"):
        return Path(chosen)
    try:
        import platformdirs
    except ImportError:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", _APP)
    return platformdirs.user_cache_path(_APP, appauthor=False)
