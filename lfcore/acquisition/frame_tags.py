"""A frame's number and time, from the tags that Micro-Manager hands over with it.

Micro-Manager's core numbers the frames that reach it, and notes when they did. That hides a frame
that was lost on the way, and its times wander with the computer's load. So the camera's own counter
and clock are used wherever its adapter passes them on.
"""

import math
import re
from collections.abc import Mapping

# These patterns match whole names of tags. Some adapters put the camera's name before a tag's.
_COUNTERS = r"(PVCAM|PVCAM-FMD|PICAM)-FrameNr|FrameCounter|CpxFrameId|(.+-)?ImageNumber"
# The seconds in each clock's unit. The best clocks, which run nearest to the sensor, come first.
_CLOCKS = {
    r"PVCAM-FMD-TimestampBofPs": 1e-12,
    r"PVCAM-FMD-TimestampBofNs": 1e-9,
    r"PVCAM-TimeStampBOF": 1e-4,
    r"PVCAM-TimeStamp": 1e-4,
    r"(.+-)?ElapsedTime-ms\(HW\)": 1e-3,
    r".+-ElapsedTime-ms": 1e-3,
    r"ElapsedTime-ms": 1e-3,
}
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[-+]?\d+)?")
# Andor's SDK3 adapter writes a time as "12345.7 [12.3457 seconds]", with only this many digits.
_ANDOR_DIGITS = 6


class SequenceClock:
    """This clock numbers and times the frames of one sequence, given its first frame's `tags`.

    `number` and `time_s` are those of the latest frame, and both are 0 for the first. `number`
    rises by more than one where frames were lost.
    """

    def __init__(self, tags: Mapping[str, str]) -> None:
        self.number, self.time_s = 0, 0.0
        names = list(tags)
        self._counters = [name for name in names if re.fullmatch(_COUNTERS, name)]
        self._clocks = {
            name: unit_s
            for pattern, unit_s in _CLOCKS.items()
            for name in names
            if re.fullmatch(pattern, name)
        }
        self._latest = {name: tag_value(tags, name) for name in (*self._counters, *self._clocks)}

    def add(self, tags: Mapping[str, str]) -> None:
        """Advance `number` and `time_s` to the next frame, which has these tags.

        A counter or a clock may stand still because the camera lacks it, or go back because it has
        wrapped around. It is then passed over for this frame.
        """
        before, self._latest = self._latest, {name: tag_value(tags, name) for name in self._latest}
        counted = [self._latest[name] - before[name] for name in self._counters]
        frames = int(max([1, *(count for count in counted if count > 0)]))
        self.time_s += self._interval_s(tags, before, frames)
        self.number += frames

    def _interval_s(
        self, tags: Mapping[str, str], before: Mapping[str, float], frames: int
    ) -> float:
        """Return the time since the frame `before`, on the best clock that has gone forward."""
        for name, unit_s in self._clocks.items():
            now = self._latest[name]
            if self.number and now > 0 and str(tags[name]).endswith("seconds]"):
                expected = before[name] + frames * self.time_s / self.number / unit_s
                self._latest[name] = now = _unrounded(now, expected)
            if now > before[name]:
                return (now - before[name]) * unit_s
        return 0.0


def _unrounded(written: float, expected: float) -> float:
    """Return the time nearest to the `expected` one that Andor's adapter would round to `written`.

    After 17 minutes its last digit stands for 10 ms, which may be longer than a frame lasts.
    """
    slack = 10.0 ** (math.floor(math.log10(written)) + 1 - _ANDOR_DIGITS) / 2
    return min(max(expected, written - slack), written + slack)


def tag_value(tags: Mapping[str, str], name: str) -> float:
    """Return the number that a tag's value begins with, or NaN if there is none."""
    found = _NUMBER.match(str(tags.get(name, "")))
    return float(found[0]) if found else math.nan
