"""Choosing the device, the precision and the number of cores that torch computes with."""

import logging
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from .errors import InputError

_log = logging.getLogger(__name__)

# This share of a card's free memory, up to so many bytes, is left for the driver and the desktop.
_SPARE_SHARE, _MOST_SPARE_BYTES = 0.1, 2**30

_changing_cores = threading.Lock()


@cache
def default_device() -> torch.device:
    """Return a CUDA card that this build of torch can compute on, or else the CPU."""
    if torch.cuda.is_available():
        try:
            return _checked_and_capped(torch.device("cuda"))
        except RuntimeError as error:
            _log.warning("The GPU cannot be used; see `plenoscope doctor`. %s", error)
    return torch.device("cpu")


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the device called `name`, or the default one for None, ready for new work.

    On a card, this caps torch's memory at what is free now. A device that cannot be used raises
    InputError.
    """
    try:
        if name is None:
            _cap_memory(default_device())
            return default_device()
        return _checked_and_capped(torch.empty(0, device=name).device)
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = re.split(r"\n|\. ", str(error))[0]  # Some of torch's messages fill a screen.
        raise InputError(
            f"the device {name or default_device()} cannot be used: {cause.rstrip('.')}. "
            "The device cpu always can, and `plenoscope doctor` tells of a GPU"
        ) from error


def _checked_and_capped(device: torch.device) -> torch.device:
    """Return the device with its memory capped, or raise RuntimeError if it cannot compute."""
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
        share = min(share, _host_memory_share(device.index or 0))
        torch.cuda.set_per_process_memory_fraction(share, device.index)


@cache
def _host_memory_share(index: int) -> float:
    """Return the cap, as a share of the card, that the calling program had set before ours."""
    started = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return torch.cuda.get_per_process_memory_fraction(index) if started else 1.0


def has_onednn(device: torch.device) -> bool:
    """Return whether work on this device goes to oneDNN, the CPU library that a Mac lacks."""
    onednn = torch.backends.mkldnn
    return device.type == "cpu" and onednn.is_available() and bool(onednn.enabled)  # type: ignore[no-untyped-call]


def network_dtype(device: torch.device) -> torch.dtype:
    """Return the networks' dtype: bfloat16 where the hardware computes in it, and else float32.

    Emulated bfloat16 is slower than float32.
    """
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = has_onednn(device) and _processor_has_bfloat16()
    return torch.bfloat16 if native else torch.float32


def reduced_precision(device: torch.device) -> torch.autocast:
    """Return a context in which networks compute in `network_dtype(device)`."""
    return torch.autocast(device.type, torch.bfloat16, network_dtype(device) == torch.bfloat16)


@cache
def _processor_has_bfloat16() -> bool:
    # oneDNN, which does the computing, can be held to an older instruction set.
    held = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith(("AVX2", "SSE"))
    return not held and torch.cpu._is_avx512_bf16_supported()


def take_cores(count: int) -> None:
    """Limit torch to `count` cores in the calling thread, and leave every other thread as it is.

    `torch.set_num_threads` alone would also change the count that later threads begin with.

    A thread that does light work beside the reconstruction should take one core. In a process with
    two teams of OpenMP threads, each sleeps between operations, and small frames take twice as long
    as with one.
    """
    with _changing_cores, ThreadPoolExecutor(1) as new_thread:
        # A thread adopts the process's default at its first call, and then has a count of its own.
        torch.get_num_threads()
        default = new_thread.submit(torch.get_num_threads).result()
        torch.set_num_threads(count)
        new_thread.submit(torch.set_num_threads, default).result()
