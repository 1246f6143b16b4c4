"""Where, and in what precision, the work runs."""

import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from .errors import InputError

_log = logging.getLogger(__name__)

# What is left free on a card, for the driver's own needs and for the desktop.
_SPARE_SHARE, _MOST_SPARE_BYTES = 0.1, 2**30


@cache
def default_device() -> torch.device:
    """A CUDA card that this build of torch can compute on, or else the processor."""
    if torch.cuda.is_available():
        try:
            return _prepared(torch.device("cuda"))
        except RuntimeError as error:
            _log.warning("The GPU cannot be used; see `plenoscope doctor`. %s", error)
    return torch.device("cpu")


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device of this name, or the default one, ready for a new piece of work."""
    try:
        if name is None:
            _cap_memory(default_device())
            return default_device()
        return _prepared(torch.empty(0, device=name).device)
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = re.split(r"\n|\. ", str(error))[0]  # Some of torch's messages fill a screen.
        raise InputError(
            f"the device {name or default_device()} cannot be used: {cause.rstrip('.')}. "
            "The device cpu always can, and `plenoscope doctor` tells of a GPU"
        ) from error


def _prepared(device: torch.device) -> torch.device:
    """Raises RuntimeError if torch cannot compute on it."""
    torch.ones(1, device=device).add_(1).item()
    _cap_memory(device)
    return device


def _cap_memory(device: torch.device) -> None:
    """Keep torch within the memory that the card has free now.

    When a card is full, NVIDIA's driver for Windows and WSL goes on in the computer's own memory,
    many times slower. With a cap torch raises OutOfMemoryError, so the work is cut smaller instead.
    """
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device.index)
        usable = free + torch.cuda.memory_reserved(device.index)
        share = (usable - min(_SPARE_SHARE * usable, _MOST_SPARE_BYTES)) / total
        share = min(share, _share_set_by_the_program(device.index or 0))
        torch.cuda.set_per_process_memory_fraction(share, device.index)


@cache
def _share_set_by_the_program(index: int) -> float:
    """A cap that a program using Plenoscope had set already is never raised."""
    started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return torch.cuda.get_per_process_memory_fraction(index) if started else 1.0


def has_onednn(device: torch.device) -> bool:
    """Whether the work goes to oneDNN, the library for processors that a Mac's torch lacks."""
    onednn = torch.backends.mkldnn
    return device.type == "cpu" and onednn.is_available() and bool(onednn.enabled)  # type: ignore[no-untyped-call]


def network_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = has_onednn(device) and _processor_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def reduced_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, network_dtype(device) == torch.bfloat16)


@cache
def _processor_has_bfloat16() -> bool:
    # oneDNN, which does the computing, can be held to an older instruction set.
    held = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(("AVX2", "SSE"))
    return not held and torch.cpu._is_avx512_bf16_supported()


def work_alone() -> None:
    """Have this thread's torch use no other thread from now on. Once a process has two teams of
    OpenMP threads, each sleeps between operations, and small frames take twice as long."""
    cores = torch.get_num_threads()
    torch.set_num_threads(1)
    # That also set the count for threads to come, which only another thread can put back.
    with ThreadPoolExecutor(1) as other:
        other.submit(torch.set_num_threads, cores)


def take_cores(count: int) -> None:
    # torch sets a thread up at its first call, and after that the count is the thread's own.
    torch.get_num_threads()
    torch.set_num_threads(count)
