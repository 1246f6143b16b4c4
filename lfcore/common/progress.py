"""How slow work reports how far it is, and learns that it should stop.

Work that is handed a `Progress` does both through `Progress.report`. Inner loops that take no such
argument, such as a solver's iterations, call `check_cancelled`. A caller that may want to stop
them runs them inside `cancel_when`.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_conditions: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("cancel_when", default=())


class Cancelled(Exception):
    """This exception unwinds work that is no longer wanted. It is not an error to report."""


class Progress:
    """A progress is shared between a thread that works and a thread that watches and may cancel.

    `share` is the part that is done, from 0 to 1, or None where the work cannot tell. `text` names
    the present step for the user.
    """

    def __init__(self) -> None:
        self.share: float | None = None
        self.text = ""
        self.cancelled = False

    def report(self, share: float | None = None, text: str = "") -> None:
        """Publish how far the work is, or raise `Cancelled` if the watcher has cancelled it.

        An empty `text` keeps the last one.
        """
        if self.cancelled:
            raise Cancelled
        self.share, self.text = share, text or self.text

    def cancel(self) -> None:
        """Ask the work to stop. It does so at its next `report`."""
        self.cancelled = True


@contextmanager
def cancel_when(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Within the block, make `check_cancelled` raise once `is_cancelled()` is true.

    It holds for the calling thread alone, and not for threads that the block starts. Blocks may be
    nested, and then any of their conditions cancels.
    """
    token = _conditions.set((*_conditions.get(), is_cancelled))
    try:
        yield
    finally:
        _conditions.reset(token)


def check_cancelled() -> None:
    """Raise `Cancelled` if the calling thread's work is no longer wanted.

    Outside `cancel_when` it does nothing. It never waits for a GPU, and is cheap enough for every
    iteration of a solver.
    """
    for is_cancelled in _conditions.get():
        if is_cancelled():
            raise Cancelled
