"""Moving frames to the device and volumes back, while it computes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class DeviceTransfer:
    """A device transfer copies arrays between the host and a device without waiting for them.

    Each method starts a copy, and gives a function that waits for its result.
    With a GPU the copies go through pinned memory, on a stream of their own.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]

    def send(self, array: NDArray[Any]) -> Callable[[], Tensor]:
        """Start an array on its way to the device, in its own type. It arrives as float32."""
        if (stream := self._stream) is None:
            return lambda: torch.from_numpy(array.astype(np.float32, order="C")).to(self._device)
        dtype = torch.from_numpy(np.empty(0, array.dtype.newbyteorder("="))).dtype
        pinned = torch.empty(array.shape, dtype=dtype, pin_memory=True)
        pinned.numpy()[...] = array
        with torch.cuda.stream(stream):
            sent = pinned.to(self._device, non_blocking=True)
        arrived = stream.record_event()

        def take() -> Tensor:
            working = torch.cuda.current_stream(self._device)
            working.wait_event(arrived)
            sent.record_stream(working)
            return sent.to(torch.float32, copy=True)

        return take

    def fetch(self, tensor: Tensor) -> Callable[[], NDArray[Any]]:
        """Start a tensor on its way back to the host, where it arrives as an array."""
        if (stream := self._stream) is None:
            return tensor.cpu().numpy
        pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
        stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(stream):
            pinned.copy_(tensor, non_blocking=True)
        tensor.record_stream(stream)
        arrived = stream.record_event()

        def take() -> NDArray[Any]:
            arrived.synchronize()
            return pinned.numpy().copy()  # Callers may keep any number, and these are page-locked.

        return take
