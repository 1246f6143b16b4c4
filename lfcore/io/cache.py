"""A bounded disk cache of tensors that are slow to compute. Entries are memory-mapped."""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from .atomic import remove, rename_all
from .places import cache_folder

LIMIT_BYTES = 6 * 10**9

_SUFFIX = ".plenoscope-cache"


def cached(key: str, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
    """Return the float32 tensors stored under `key`, or compute and store them.

    A damaged entry is computed again. An entry over a third of the cache's limit is not stored.
    Several processes may share the cache.
    """
    path = cache_folder() / (hashlib.sha256(key.encode()).hexdigest()[:32] + _SUFFIX)
    if (tensors := _read(path)) is not None:
        return tensors
    tensors = [tensor.contiguous() for tensor in compute()]
    # A full or read-only disk costs time at the next start, and nothing else.
    with suppress(OSError, safetensors.SafetensorError):
        if sum(tensor.nbytes for tensor in tensors) <= LIMIT_BYTES // 3:
            _write(path, tensors)
            _drop_least_recently_used()
    return tensors


def stored_bytes() -> int:
    """Return the size of the cache on disk."""
    return sum(stat.st_size for stat in _entries().values())


def _read(path: Path) -> list[Tensor] | None:
    """Return an entry's tensors, or None if it is missing or damaged.

    No reference to a damaged entry is kept, because Windows cannot replace a file that is mapped.
    """
    with suppress(OSError, KeyError, RuntimeError, safetensors.SafetensorError):
        stored = safetensors.torch.load_file(path)
        tensors = [stored[str(i)] for i in range(len(stored) - 1)]
        # A power cut can leave zeros for the values and for their sums alike.
        if stored["checksums"].any() and stored["checksums"].equal(_checksums(tensors)):
            with suppress(OSError):
                os.utime(path)  # Marks it as recently used.
            return tensors
    return None


def _write(path: Path, tensors: list[Tensor]) -> None:
    """Write an entry in a temporary folder, and then move it into place.

    safetensors first writes to a temporary name of its own choice. If the process is killed then,
    the folder's name lets the cache recognise that leftover and drop it later.
    """
    named = {str(i): tensor for i, tensor in enumerate(tensors)}
    (folder := path.with_name(f"{uuid.uuid4().hex}{_SUFFIX}.partial")).mkdir(parents=True)
    try:
        safetensors.torch.save_file(named | {"checksums": _checksums(tensors)}, folder / "entry")
        rename_all([(folder / "entry", path)])
    finally:
        remove(folder)


def _checksums(tensors: list[Tensor]) -> Tensor:
    """Return one int32 for each tensor: the wrapping sum of its values' bit patterns."""
    return torch.stack([tensor.view(torch.int32).sum(dtype=torch.int32) for tensor in tensors])


def _entries() -> dict[Path, os.stat_result]:
    """Return the `stat` of each entry, and of each folder that a killed writer left behind."""
    entries = {}
    for path in cache_folder().glob(f"*{_SUFFIX}*"):
        with suppress(OSError):  # Another process has just renamed or dropped it.
            if not path.is_dir():
                entries[path] = path.stat()
            elif path.suffix == ".partial":
                entries[path] = next(path.iterdir(), path).stat()
    return entries


def _drop_least_recently_used() -> None:
    entries = _entries()
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        total += entries[path].st_size
        if total > LIMIT_BYTES:
            with suppress(OSError):  # On Windows, an entry that is in use stays.
                remove(path, wait=False)
