"""Settings that change the whole process, and so belong to its owner and not to the library.

The command and the window make them as they start, and a program of your own may call
`tune_process`. None of them changes a result. The process of a fine-tuning needs only huge pages,
which it inherits through the environment.
"""

import ctypes
import os
import platform
import sys

# glibc's numbers for the options of mallopt(3).
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX = -1, -2, -4
_KEEP_FREED_MEMORY = {
    _M_MMAP_MAX: 0,  # A block with a mapping of its own would be unmapped as soon as it is freed.
    _M_TRIM_THRESHOLD: 2**31 - 1,  # The main heap does not shrink.
    _M_TOP_PAD: 2**26,  # Nor do the heaps of other threads, which hold 64 MiB each.
}


def tune_process() -> None:
    """Set up this process's memory for reconstructing large frames, as the command does.

    Call it once, before torch makes its first tensor. On Linux it asks torch for huge pages, and
    has malloc keep the memory that one frame frees for the next. The process then stays as large
    as it was at its peak, until `release_freed_memory`. On other systems it does nothing.
    """
    use_huge_pages()
    keep_freed_memory()


def use_huge_pages() -> None:
    """Ask torch for Linux's transparent huge pages, unless the environment says otherwise.

    Faulting in a large tensor by pages of 4 kB can take longer than the arithmetic on it. torch
    reads the variable at its first allocation, and child processes inherit it.
    """
    if sys.platform == "linux":
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def keep_freed_memory() -> None:
    """Have glibc's malloc keep freed blocks for reuse, for the rest of the process's life.

    By default it hands each large block back to the system, so work that makes the same large
    tensors again and again must fault them in every time. The price is a higher peak.
    """
    if glibc := _glibc():
        for option, value in _KEEP_FREED_MEMORY.items():
            glibc.mallopt(option, value)


def release_freed_memory() -> None:
    """Give the freed memory that malloc has kept so far back to the system."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


def dask_setup(worker: object) -> None:
    """Tune a Dask worker. Dask calls this in one started with `--preload plenoscope.runtime`."""
    tune_process()


def _glibc() -> ctypes.CDLL | None:
    """Return the process's C library if it is glibc, and otherwise None."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
