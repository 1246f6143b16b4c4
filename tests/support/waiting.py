"""Waiting for another thread or process."""

import time


def wait_for(condition, seconds=120):
    """Call `condition` until it gives a true value, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.005)
    return result
