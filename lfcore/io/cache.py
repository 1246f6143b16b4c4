"""A bounded disk cache of arrays that are slow to compute."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from .arrays import ArrayFormat, Arrays

LIMIT_BYTES = 4 * 2**30

_FORMAT = ArrayFormat("cache entry", 1)


def cache_folder() -> Path:
    if chosen := os.environ.get("PLENOSCOPE_CACHE"):
        return Path(chosen)
    variable, default = {
        "win32": ("LOCALAPPDATA", "AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", ".cache"))
    return Path(os.environ.get(variable) or Path.home() / default) / "plenoscope"


def cached(key: str, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays stored under `key`. A missing or damaged entry is computed again."""
    path = cache_folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.plenoscope-cache"
    with suppress(InputError), _FORMAT.open(path) as (arrays, _):
        with suppress(OSError):
            os.utime(path)
        return arrays
    arrays = compute()
    # A full or read-only disk costs time at the next start, and nothing else.
    with suppress(InputError, OSError):
        _FORMAT.write(path, arrays, {}, durable=False)
        _drop_least_recently_used(path)
    return arrays


def _drop_least_recently_used(newest: Path) -> None:
    entries = {path: path.stat() for path in newest.parent.glob(f"*{newest.suffix}")}
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        total += entries[path].st_size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)
