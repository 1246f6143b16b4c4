"""A source, its recorder and its preview, put together."""

from collections import deque

from .feed import Feed
from .preview import PreviewWorker
from .queue_worker import QueueWorker


class LiveSession:
    """Callers poll `messages` and the `state` of each part, and never wait for a thread."""

    def __init__(self) -> None:
        self.messages: deque[str] = deque(maxlen=20)
        self.preview = PreviewWorker()
        self.queue_worker = QueueWorker(self.messages.append)
        self.feed = Feed(self.preview, self.messages.append)

    def close(self, timeout_s: float | None = None) -> bool:
        """Stop, and say whether the threads ended in time."""
        self.feed.close()
        self.preview.close()
        self.queue_worker.close()
        threads = self.feed.thread, self.preview.thread, self.queue_worker.thread
        for thread in threads:
            thread.join(timeout_s)
        return not any(thread.is_alive() for thread in threads)

    def finish_recording(self) -> None:
        """Wait until every frame that a recording has taken is on the disk."""
        if (recorder := self.feed.recorder) is not None:
            recorder.stop()
            recorder.wait()
