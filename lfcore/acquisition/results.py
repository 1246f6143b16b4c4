"""Playing the finished volumes of a batch."""

from pathlib import Path

from ..errors import InputError
from ..io.results import VolumeFile
from ..microscope.scope import Scope
from .files import FileStatus, Player
from .sources import Capture


class ResultSource(Player):
    def __init__(self, path: Path, volumes: VolumeFile) -> None:
        super().__init__([path], None)
        self._volumes = volumes

    def __len__(self) -> int:
        return len(self._volumes)

    @property
    def status(self) -> FileStatus:
        place = self._paths, len(self), self.position, self.frames_per_second
        return FileStatus(*place, False, True, self._volumes.channel_names, self._volumes.channel)

    def choose_channel(self, channel: int) -> None:
        self._volumes.channel, self._series = channel, object()

    def use_scope(self, scope: Scope) -> None:
        raise InputError(f"{self.name}: holds finished volumes, which need no scope")

    def snap(self) -> Capture:
        at, volumes = self.position, self._volumes
        time_s, verdict = volumes.time_s(at), volumes.verdict(at)
        series = None if volumes.missing(at) else self._series  # A lost frame is no dip in a trace.
        volume = volumes[at]
        name = volume.info.channels[0].name if volume.info.channels else ""
        return Capture(
            None,
            None,
            at,
            time_s,
            series,
            volume=volume,
            verdict=verdict,
            path=volumes.path,
            channel=name,
        )

    def close(self) -> None:
        self._volumes.close()
