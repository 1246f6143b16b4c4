"""Keeping the memory that one frame has freed for the next, and running out of a GPU's."""

import ctypes
import platform
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .errors import InputError

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -2, -3, -4
# The padding keeps the heaps of threads other than the first.
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1, _M_TOP_PAD: 2**26}
# Where glibc's own settings end up, once a process has freed a large block.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26, _M_TOP_PAD: 2**17}

_owners: set[int] = set()
_T = TypeVar("_T")


def reuse_freed_memory(owner: object) -> None:
    """glibc hands every large block back to the system, and faulting it in again can take as long
    as the arithmetic. This has the process keep them, for as long as any `owner` lives."""
    if platform.libc_ver()[0] == "glibc":
        _owners.add(id(owner))
        _set(_KEEPING)
        weakref.finalize(owner, _release, id(owner))


@contextmanager
def reusing_memory() -> Iterator[None]:
    """The same for the length of a call."""
    owner: set[None] = set()
    reuse_freed_memory(owner)
    try:
        yield
    finally:
        del owner  # An error's traceback would keep it alive.


def is_gpu_full(error: BaseException) -> bool:
    """torch has a class for its own allocator's refusal, but CUDA, cuBLAS, cuDNN and cuFFT tell of
    theirs only in words. The class is known by its name, so that asking does not load torch."""
    text = f"{type(error).__name__} {error}"
    found = re.search(r"OutOfMemoryError|out of memory|ALLOC(ATION)?_FAILED", text)
    return isinstance(error, RuntimeError) and bool(found)


@contextmanager
def explaining_full_gpu(remedy: str = "") -> Iterator[None]:
    """Turn a GPU that has run out of memory into a message, with any further `remedy` in it."""
    try:
        yield
    except RuntimeError as error:
        if not is_gpu_full(error):
            raise
        further = f"{remedy}, " if remedy else ""
        raise InputError(
            "the GPU has too little free memory; close other programs that use it, "
            f'{further}or work on the processor with --device cpu (device="cpu")'
        ) from error


def shrinking_to_fit(work: Callable[[int], _T], size: int, least: int) -> _T:
    """Do work in parts of this `size`. While the GPU runs out of memory, do it again in parts of
    half the size, down to the `least`."""
    while True:
        try:
            return work(size)
        except RuntimeError as error:
            if size <= least or not is_gpu_full(error):
                raise
        # Only out here has the error let go of the tensors that were in use.
        size = max(least, size // 2)


def _release(owner: int) -> None:
    _owners.discard(owner)
    if not _owners:
        _set(_USUAL)
    ctypes.CDLL(None).malloc_trim(0)


def _set(options: dict[int, int]) -> None:
    for option, value in options.items():
        ctypes.CDLL(None).mallopt(option, value)
