"""Where, and in what precision, the work runs."""

import torch

from .errors import InputError


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_device(name: str | torch.device | None) -> torch.device:
    try:
        return default_device() if name is None else torch.empty(0, device=name).device
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"the device {name} cannot be used: {error}") from error


def network_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes in it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def reduced_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, network_dtype(device) == torch.bfloat16)
