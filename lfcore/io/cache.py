"""A bounded disk cache of tensors that are slow to compute. Entries are mapped, not copied."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..errors import InputError
from .atomic import whole_or_absent

LIMIT_BYTES = 6 * 2**30

_SUFFIX = ".plenoscope-cache"


def cache_folder() -> Path:
    if chosen := os.environ.get("PLENOSCOPE_CACHE"):
        return Path(chosen)
    variable, default = {
        "win32": ("LOCALAPPDATA", "AppData/Local"),
        "darwin": ("XDG_CACHE_HOME", "Library/Caches"),
    }.get(sys.platform, ("XDG_CACHE_HOME", ".cache"))
    return Path(os.environ.get(variable) or Path.home() / default) / "plenoscope"


def cached(key: str, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
    """The float32 tensors stored under `key`. A missing or damaged entry is computed again."""
    path = cache_folder() / (hashlib.sha256(key.encode()).hexdigest()[:32] + _SUFFIX)
    with suppress(OSError, KeyError, RuntimeError, safetensors.SafetensorError):
        stored = safetensors.torch.load_file(path)
        tensors = [stored[str(i)] for i in range(len(stored) - 1)]
        if stored["checksums"].equal(_checksums(tensors)):
            with suppress(OSError):
                os.utime(path)
            return tensors
    tensors = [tensor.contiguous() for tensor in compute()]
    # A full or read-only disk costs time at the next start, and nothing else.
    with suppress(InputError, OSError, safetensors.SafetensorError):
        if sum(tensor.nbytes for tensor in tensors) <= LIMIT_BYTES // 3:
            named = {str(i): tensor for i, tensor in enumerate(tensors)}
            with whole_or_absent(path, durable=False) as partial:
                safetensors.torch.save_file(named | {"checksums": _checksums(tensors)}, partial)
            _drop_least_recently_used(path.parent)
    return tensors


def _checksums(tensors: list[Tensor]) -> Tensor:
    return torch.stack([tensor.view(torch.int32).sum(dtype=torch.int32) for tensor in tensors])


def _drop_least_recently_used(folder: Path) -> None:
    # The pattern also takes in what a killed writer left behind.
    entries = {path: path.stat() for path in folder.glob(f"*{_SUFFIX}*")}
    total = 0
    for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
        total += entries[path].st_size
        if total > LIMIT_BYTES:
            with suppress(OSError):
                path.unlink()
