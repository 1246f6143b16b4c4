"""Live reconstruction: a source thread, a one-frame slot and a reconstruction thread."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..acquisition.sources import Source
from ..errors import InputError
from ..io.frames import Frame
from ..io.volumes import Volume

if TYPE_CHECKING:
    from .pipeline import Reconstructor

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveState:
    """The newest of everything. `seconds` is what the volume took, and `skipped` counts the
    frames that a newer one replaced before they were reconstructed."""

    source_name: str = ""
    frame: Frame | None = None
    volume: Volume | None = None
    device: str = ""
    seconds: float = 0.0
    volumes: int = 0
    skipped: int = 0
    source_error: str = ""
    reconstruction_error: str = ""

    @property
    def error(self) -> str:
        return self.source_error or self.reconstruction_error


class LiveSession:
    """Reconstructs the newest frame of a source, over and over. Callers poll `state`.

    Everything slow, loading torch included, happens on the session's own threads. Each change of
    settings raises a generation number, and results of an older generation are discarded.
    """

    def __init__(self) -> None:
        self.state = LiveState()
        self._changed = threading.Condition()
        self._generation = 0
        self._opener: Callable[[], Source] | None = None
        self._source: Source | None = None
        self._method = "tcd"
        self._pending: Frame | None = None
        self._paused = self._closed = False
        self._threads = [
            threading.Thread(target=work, name=work.__name__, daemon=True)
            for work in (self._acquire, self._reconstruct)
        ]
        for thread in self._threads:
            thread.start()

    def open(self, opener: Callable[[], Source]) -> None:
        """Switch to the source that `opener` makes."""
        with self._changed:
            self._opener, self._source, self._pending = opener, None, None
            self._restart(LiveState())

    def set_method(self, method: str) -> None:
        with self._changed:
            self._method, self._pending = method, self.state.frame
            self._restart(replace(self.state, volumes=0, skipped=0, reconstruction_error=""))

    def pause(self, paused: bool) -> None:
        with self._changed:
            self._paused = paused
            self._changed.notify_all()

    def close(self, timeout_s: float | None = None) -> bool:
        """Stop, and say whether the threads ended in time. A set-up cannot be interrupted."""
        with self._changed:
            self._closed = True
            self._restart(self.state)
        for thread in self._threads:
            thread.join(timeout_s)
        return not any(thread.is_alive() for thread in self._threads)

    def _restart(self, state: LiveState) -> None:
        self._generation += 1
        self.state = state
        self._changed.notify_all()

    def _acquire(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(self._superseded)
                opener, self._opener = self._opener, None
                if self._closed or opener is None:
                    return
            try:
                self._play(opener())
            except Exception as error:
                with self._changed:
                    if not self._superseded():
                        self.state = replace(self.state, source_error=_describe(error))

    def _superseded(self) -> bool:
        return self._closed or self._opener is not None

    def _play(self, source: Source) -> None:
        with closing(source.frames()) as frames:
            due = time.monotonic()
            for frame in frames:
                with self._changed:
                    if self._superseded():
                        return
                    skipped = self.state.skipped + (
                        self._pending is not None and self.state.volumes > 0
                    )
                    self.state = replace(
                        self.state, source_name=source.name, frame=frame, skipped=skipped
                    )
                    self._source, self._pending = source, frame
                    self._changed.notify_all()
                    due = max(due + 1 / source.frames_per_second, time.monotonic())
                    self._changed.wait_for(self._superseded, due - time.monotonic())
                    self._changed.wait_for(lambda: self._superseded() or not self._paused)

    def _reconstruct(self) -> None:
        reconstructor: Reconstructor | None = None
        built = failed = -1
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._pending is not None)
                source, frame, self._pending = self._source, self._pending, None
                generation, method = self._generation, self._method
            if self._closed or source is None or frame is None:
                return
            if generation == failed:
                continue
            try:
                if reconstructor is None or generation != built:
                    reconstructor = None  # Frees the old operator before the new one is made.
                    reconstructor, built = _build(source, method), generation
                start = time.perf_counter()
                volume = Volume(reconstructor(frame), reconstructor.info)
                seconds, device = time.perf_counter() - start, reconstructor.device.type
                with self._changed:
                    if generation == self._generation:
                        count = self.state.volumes + 1
                        self.state = replace(
                            self.state, volume=volume, device=device, seconds=seconds, volumes=count
                        )
            except Exception as error:
                failed = generation
                with self._changed:
                    if generation == self._generation:
                        self.state = replace(
                            self.state, volume=None, reconstruction_error=_describe(error)
                        )


def _build(source: Source, method: str) -> "Reconstructor":
    from .pipeline import Reconstructor

    return Reconstructor(source.scope, source.frame_shape, method=method)


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    _log.error("Live reconstruction failed", exc_info=error)
    return f"{type(error).__name__}: {error}"
