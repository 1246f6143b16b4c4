"""Replaying GPU work as a CUDA graph, which spares it thousands of launches from Python."""

import logging
import threading
import weakref
from collections.abc import Callable
from contextvars import Context
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_T = TypeVar("_T")
_log = logging.getLogger(__name__)
# A recording begins by waiting for the whole card, which would break one that is under way.
_recording = threading.Lock()


class GraphReplay(Generic[_T]):
    """A graph replay runs GPU work, and records it as a CUDA graph once it comes twice in a row.

    The work must copy nothing between the host and the device, so no `.item()` or `.cpu()`. The
    result of a replay is overwritten by the next.
    """

    def __init__(self) -> None:
        self._key: object = None
        self._graph: _Graph[_T] | None = None
        self._refused = False

    @property
    def recorded(self) -> bool:
        """Return whether the last work ran as a graph."""
        return self._graph is not None

    def __call__(self, key: object, work: Callable[..., _T], *inputs: Tensor) -> _T:
        """Return `work(*inputs)`. The `key` stands for all else that the work depends on."""
        key = key, torch.is_inference_mode_enabled(), *(one.shape for one in inputs)
        repeated, self._key = key == self._key, key
        if not repeated:
            self._graph = None
        elif self._graph is None and not self._refused:
            try:
                # In a context of its own, the recording cannot be cancelled half way.
                with _recording:
                    self._graph = Context().run(_Graph, work, inputs)
            except RuntimeError as error:  # There may be no room for the graph's own memory.
                self._refused = True
                _log.info("Going on without a CUDA graph: %s", error)
        return work(*inputs) if self._graph is None else self._graph(inputs)


class _Graph(Generic[_T]):
    """A graph is one recording of the work, with the tensors from which it reads its inputs."""

    def __init__(self, work: Callable[..., _T], inputs: tuple[Tensor, ...]) -> None:
        self._inputs, self._graph = [one.clone() for one in inputs], torch.cuda.CUDAGraph()
        self._device = inputs[0].device
        with torch.cuda.device(self._device):
            # Streams come from pools by priority, so this is never a `DeviceTransfer`'s.
            stream = torch.cuda.Stream(priority=-1)  # type: ignore[no-untyped-call]
            stream.wait_stream(working := torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                with _Operands() as operands:
                    work(*self._inputs)
                # A graph knows only addresses, so no cache may drop what it reads.
                self._constants = list(operands.alive.values())
                with torch.cuda.graph(
                    self._graph, stream=stream, capture_error_mode="thread_local"
                ):
                    self._result = work(*self._inputs)
            working.wait_stream(stream)

    def __call__(self, inputs: tuple[Tensor, ...]) -> _T:
        for own, given in zip(self._inputs, inputs, strict=True):
            own.copy_(given)
        with torch.cuda.device(self._device):
            self._graph.replay()
        return self._result


class _Operands(TorchFunctionMode):
    """This mode collects in `alive` the tensors that torch is given and that still exist."""

    def __init__(self) -> None:
        self.alive: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.alive.update({id(one): one for one in args if isinstance(one, Tensor)})
        return func(*args, **(kwargs or {}))
