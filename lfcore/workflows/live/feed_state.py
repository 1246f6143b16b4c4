"""What the feed tells those who poll it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...acquisition.sources import Capture
from ...microscope.scope import Scope
from ...progress import Progress


@dataclass(frozen=True)
class FeedState:
    """`status` is the source's own. `opening` is there while a source is being opened, and
    `connected` is the configuration of the camera, whether it is on show or not."""

    name: str = ""
    status: Any = None
    scope: Scope | None = None
    capture: Capture | None = None
    playing: bool = False
    streams: bool = False
    recordable: bool = False
    frames_per_second: float = 0.0
    opening: Progress | None = None
    connected: Path | None = None
