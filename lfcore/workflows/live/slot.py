"""The source on show, and a camera that stays connected behind it."""

from collections.abc import Callable
from pathlib import Path

from ...acquisition.sources import Source
from ...progress import Progress

Opener = Callable[[Progress], Source]


class Slot:
    """A camera is known by its configuration. Connecting takes long, and warms a cooled one."""

    def __init__(self) -> None:
        self.source: Source | None = None
        self.camera: Source | None = None
        self.configuration: Path | None = None

    def make(self, opener: Opener, configuration: Path | None, progress: Progress) -> Source:
        """It is not on show yet. Raises `Cancelled` if it is no longer wanted."""
        if self.camera is not None and configuration == self.configuration:
            return self.camera
        source = opener(progress)
        if progress.cancelled:
            source.close()
            progress.report()
        if configuration is not None:
            self.camera, self.configuration = source, configuration
        return source

    def show(self, source: Source | None) -> None:
        old, self.source = self.source, source
        if old is not None and old is not self.camera:
            old.close()

    def disconnect(self) -> None:
        camera, self.camera, self.configuration = self.camera, None, None
        if camera is not None:
            camera.close()
