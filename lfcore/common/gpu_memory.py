"""Running out of a GPU's memory: recognising it, explaining it, and retrying with smaller parts.

This module does not import torch, because the command loads it before any work.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from .errors import InputError

_T = TypeVar("_T")


def is_gpu_full(error: BaseException) -> bool:
    """Return whether an error means that the GPU has run out of memory.

    torch has a class for its own allocator's refusal, but CUDA, cuBLAS, cuDNN and cuFFT report
    theirs only in the message of a RuntimeError. So the class's name and the message are searched.
    """
    text = f"{type(error).__name__} {error}"
    found = re.search(r"OutOfMemoryError|out of memory|ALLOC(ATION)?_FAILED", text)
    return isinstance(error, RuntimeError) and bool(found)


@contextmanager
def explaining_full_gpu(remedy: str = "") -> Iterator[None]:
    """Turn an out-of-memory error of the GPU into an InputError that says what to do.

    `remedy` is a further piece of advice that suits the work at hand, as a clause of the message.
    """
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
    """Return `work(size)`, and try again with half the size whenever the GPU runs out of memory.

    The size is that of the tiles or batches into which `work` cuts its job. It never goes below
    `least`. If that does not fit either, the GPU's error is raised.
    """
    while True:
        try:
            return work(size)
        except RuntimeError as error:
            if size <= least or not is_gpu_full(error):
                raise
        # The retry lies outside the handler, where the traceback no longer holds any tensors.
        size = max(least, size // 2)
