"""The three threads of the live view, started and stopped together."""

from collections import deque

from .feed import Feed
from .preview import PreviewWorker
from .queue_worker import QueueWorker

_MAX_MESSAGES = 20


class LiveSession:
    """A live session runs a source's `feed`, its `preview` and the fine-tune `queue_worker`.

    Each has its own thread and publishes a frozen `state`. Callers poll those, and take the
    problems to tell the user from `messages`, so they never wait for a thread.
    """

    def __init__(self) -> None:
        self.messages: deque[str] = deque(maxlen=_MAX_MESSAGES)
        self.preview = PreviewWorker()
        self.queue_worker = QueueWorker(self.messages.append)
        self.feed = Feed(self.preview, self.messages.append)

    def close(self, timeout_s: float | None = None) -> bool:
        """Stop the threads, wait up to `timeout_s` for each, and return whether all have ended."""
        parts = self.feed, self.preview, self.queue_worker
        for part in parts:
            part.close()
        for part in parts:
            part.thread.join(timeout_s)
        return not any(part.thread.is_alive() for part in parts)

    def finish_recording(self) -> None:
        """Stop a recording, and wait until every frame that it has taken is on the disk."""
        if (recorder := self.feed.recorder) is not None:
            recorder.stop()
            recorder.wait()
