"""What the live view asks of a source of frames."""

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
    """One frame, with the scope that fits it, if there is one.

    `number` rises by one from frame to frame unless some were lost. `time_s` is on the source's
    own clock, where it has one, and `arrived` on `time.monotonic`. Frames of one `series` were
    taken with the same settings. A source of finished volumes gives `volume`, and no `pixels`.
    `path` is the file that holds the frame, and `channel` its channel's name. It has a
    `stage_position` where the files hold several. `source` names the camera or the simulation.
    """

    pixels: Frame | None
    scope: Scope | None
    number: int
    time_s: float | None
    series: object
    region: SensorRegion | None = None
    full_scale: int | None = None
    volume: Volume | None = None
    verdict: Mapping[str, Any] | None = None
    arrived: float = field(default_factory=time.monotonic)
    path: Path | None = None
    channel: str = ""
    stage_position: int | None = None
    source: str = ""

    @property
    def saturation_level(self) -> float | None:
        return (self.scope.optics.saturation_level if self.scope else None) or self.full_scale


class BufferOverflow(InputError):
    """The source lost frames and has stopped, but can be started again."""


class FrameSource(ABC):
    """It belongs to one thread. `notices` are messages for the user that wait to be collected."""

    recordable = False
    region: SensorRegion | None = None

    def __init__(self, name: str, scope: Scope | None) -> None:
        self.name, self.scope = name, scope
        self.notices: list[str] = []
        self._series = object()

    @property
    @abstractmethod
    def status(self) -> Any:
        """Its settings, as a frozen dataclass."""

    @property
    def streams(self) -> bool:
        """False where there is nothing to play, as for a single frame."""
        return True

    @property
    def waiting(self) -> int:
        """The frames that it has taken, and that `poll` has yet to give."""
        return 0

    @abstractmethod
    def poll(self) -> CapturedFrame | None:
        """Between `start` and `stop`: the next frame if it is there. It does not wait."""

    @abstractmethod
    def snap(self) -> CapturedFrame | None:
        """While stopped: the frame to show now."""

    def use_scope(self, scope: Scope) -> None:
        """Raises InputError, and keeps the old scope, if this one does not fit."""
        self.scope = scope

    def start(self) -> None:  # noqa: B027
        pass

    def stop(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass


class Pacer:
    """Keeps a source that has no clock of its own to a rate. It never hurries to catch up."""

    def __init__(self) -> None:
        self._next = 0.0

    def due(self, per_second: float) -> bool:
        now, period = time.monotonic(), 1 / per_second
        if self._next - period <= now < self._next:
            return False
        self._next = self._next + period if 0 <= now - self._next < period else now + period
        return True
