"""The interface between the live view and every source of frames."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lfcore.calibration.scope import Scope
from lfcore.calibration.sensor import SensorRegion
from lfcore.common.errors import InputError
from lfcore.io.images import Frame
from lfcore.io.volumes.volume import Volume


@dataclass(frozen=True, eq=False)
class CapturedFrame:
    """A captured frame is what a source delivers: YX pixels, with all that is known about them.

    A source of finished volumes delivers a `volume` and its stored `verdict`, and no `pixels`.
    """

    pixels: Frame | None
    # The scope that fits the frame, if there is one.
    scope: Scope | None
    # It rises by one from frame to frame, unless some were lost.
    number: int
    # The time on the source's own clock, if it has one.
    time_s: float | None
    # A token that is the same object for all frames that were taken with the same settings.
    series: object
    # The part of a camera's sensor that was read out, and the highest value that it can give.
    region: SensorRegion | None = None
    full_scale: int | None = None
    volume: Volume | None = None
    verdict: Mapping[str, Any] | None = None
    # When the frame was delivered, in the seconds of `time.monotonic`.
    arrived: float = field(default_factory=time.monotonic)
    # The file that holds the frame, and the name of its channel there.
    path: Path | None = None
    channel: str = ""
    # It is set only where the files hold several stage positions.
    stage_position: int | None = None
    # The name of the camera or the simulation.
    source: str = ""

    @property
    def saturation_level(self) -> float | None:
        """Return the value at which pixels clip: the scope's, or else the camera's."""
        return (self.scope.optics.saturation_level if self.scope else None) or self.full_scale


class BufferOverflow(InputError):
    """A source has lost frames and stopped, but can be started again."""


class FrameSource(ABC):
    """A frame source is a camera, a set of files or the simulation. It belongs to one thread.

    While it is stopped, `snap` gives single frames. Between `start` and `stop`, `poll` gives a
    stream of them. `notices` are messages for the user, which the owner takes out of the list.
    """

    # Whether its frames are new ones, which can be recorded or averaged.
    recordable = False
    # The part of the sensor that a camera reads out.
    region: SensorRegion | None = None

    def __init__(self, name: str, scope: Scope | None) -> None:
        self.name, self.scope = name, scope
        self.notices: list[str] = []
        self._series = object()

    @property
    @abstractmethod
    def status(self) -> Any:
        """Return the source's settings, as a frozen dataclass that other threads may read."""

    @property
    def streams(self) -> bool:
        """Return whether the source has a stream of frames to play. A single frame is none."""
        return True

    @property
    def waiting(self) -> int:
        """Return the number of frames that have been taken, and that `poll` has yet to deliver."""
        return 0

    @abstractmethod
    def poll(self) -> CapturedFrame | None:
        """Return the next frame of the stream, or None at once if it is not there yet."""

    @abstractmethod
    def snap(self) -> CapturedFrame | None:
        """Return the frame to show now, while the source is stopped, or None if it has none."""

    def use_scope(self, scope: Scope) -> None:
        """Use this scope from now on. If it does not fit, raise InputError and keep the old one."""
        self.scope = scope

    def start(self) -> None:  # noqa: B027
        """Start the stream of frames."""

    def stop(self) -> None:  # noqa: B027
        """Stop the stream of frames. It can be started again."""

    def close(self) -> None:  # noqa: B027
        """Release the camera or the files for good."""

    def _begin_series(self) -> None:
        """Mark the coming frames as not comparable with the earlier ones."""
        self._series = object()


class Pacer:
    """A pacer keeps a source without a clock of its own to a rate. It never hurries to catch up."""

    def __init__(self) -> None:
        self._next_s = 0.0

    def due(self, frames_per_second: float) -> bool:
        """Return whether it is time for a frame, and if so, schedule the one after it."""
        now_s, period_s = time.monotonic(), 1 / frames_per_second
        if self._next_s - period_s <= now_s < self._next_s:
            return False
        is_on_time = 0 <= now_s - self._next_s < period_s
        self._next_s = (self._next_s if is_on_time else now_s) + period_s
        return True
