"""Where Plenoscope keeps what it stores for the user."""

import os
from pathlib import Path

import platformdirs


def data_folder() -> Path:
    """The window's settings and log, the fine-tune queue and its models."""
    chosen = os.environ.get("PLENOSCOPE_DATA")
    return Path(chosen) if chosen else platformdirs.user_data_path("plenoscope", appauthor=False)
