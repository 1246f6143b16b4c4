"""How often something has happened lately."""

import time
from collections import deque

_WINDOW_S = 3.0


class Rate:
    """Over the last few seconds, or the last two events where they are rarer than that."""

    def __init__(self) -> None:
        self._times: deque[float] = deque()

    def tick(self) -> float:
        """Count an event, and give the events per second."""
        times, now = self._times, time.perf_counter()
        times.append(now)
        while len(times) > 2 and now - times[0] > _WINDOW_S:
            times.popleft()
        return (len(times) - 1) / (now - times[0]) if now > times[0] else 0.0
