"""How slow work tells whoever waits for it how far it is, and learns that it should stop."""


class Cancelled(Exception):
    """Unwinds work that is no longer wanted."""


class Progress:
    """Shared between the thread that works and the one that watches. `share` runs from 0 to 1,
    and is None where the work cannot tell."""

    def __init__(self) -> None:
        self.share: float | None = None
        self.text = ""
        self.cancelled = False

    def report(self, share: float | None = None, text: str = "") -> None:
        """Raises `Cancelled` once the watcher has cancelled."""
        if self.cancelled:
            raise Cancelled
        self.share, self.text = share, text or self.text

    def cancel(self) -> None:
        self.cancelled = True
