"""Averaging a source's next frames, as for a white or a dark frame."""

from concurrent.futures import Future
from dataclasses import replace

import numpy as np

from lfcore.calibration.sensor import MOST_SATURATED_IN_WHITE, saturated_pixels
from lfcore.common.errors import InputError
from lfcore.io.images import Frame

from .sources import CapturedFrame


class FrameAverager:
    """An averager sums a number of `frames`, and then sets their float32 mean as its `result`.

    It starts again when a setting of the source changes. Whoever waits for the result may cancel
    it.
    """

    def __init__(self, frames: int) -> None:
        self.result: Future[CapturedFrame] = Future()
        self._wanted, self._count = frames, 0
        self._series: object = None
        self._total: Frame = np.zeros(())

    def add(self, capture: CapturedFrame) -> bool:
        """Add a frame, and return whether the averager is done. A saturated frame makes it fail."""
        assert capture.pixels is not None
        level = capture.saturation_level
        if (share := saturated_pixels(capture.pixels, level).mean()) > MOST_SATURATED_IN_WHITE:
            self.fail(f"{share:.0%} of the pixels are saturated; shorten the exposure")
            return True
        if capture.series is not self._series:  # A setting has changed.
            self._series, self._count = capture.series, 0
            self._total = np.zeros(capture.pixels.shape, np.float32)
        self._total += capture.pixels
        self._count += 1
        if self._count == self._wanted and self.result.set_running_or_notify_cancel():
            self.result.set_result(replace(capture, pixels=self._total / self._count))
        return self.result.done()

    def fail(self, reason: str) -> None:
        """End the averaging with an InputError that gives this reason, unless it was cancelled."""
        if self.result.set_running_or_notify_cancel():
            self.result.set_exception(InputError(reason))
