"""Breaking off a set-up or a reconstruction that nobody waits for any more."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from lfcore.common.progress import Cancelled


class Interruptible(TorchFunctionMode):
    """Within it, this thread's next call of torch raises `Cancelled` once `unwanted` says so."""

    def __init__(self, unwanted: Callable[[], bool]) -> None:
        self._unwanted = unwanted

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # Switches such as that for gradients must go through, or they would not be put back.
        if not func.__name__.startswith("_set") and self._unwanted():
            raise Cancelled
        return func(*args, **(kwargs or {}))
