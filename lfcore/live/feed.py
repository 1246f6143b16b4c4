"""The thread that owns the source, and the commands that other threads give it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from lfcore.acquisition.averaging import FrameAverager
from lfcore.acquisition.recorder import Recorder
from lfcore.acquisition.sources import CapturedFrame, FrameSource
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, error_message
from lfcore.common.progress import Cancelled, Progress

from .playback import FeedState, Playback, SourceOpener
from .preview import PreviewWorker

_POLL_S = 0.003


class Feed:
    """Its methods return at once. What goes wrong on its thread is passed to `tell`."""

    def __init__(self, preview: PreviewWorker, tell: Callable[[str], None]) -> None:
        self._playback, self._tell = Playback(preview, tell), tell
        self._commands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._progress = Progress()
        self._closed = self._closing = self.was_opened = False
        self._closing_lock = threading.Lock()
        self.thread = threading.Thread(target=self._run, name="feed", daemon=True)
        self.thread.start()

    @property
    def state(self) -> FeedState:
        return self._playback.state

    @property
    def recorder(self) -> Recorder | None:
        return self._playback.taps.recorder

    def open(self, opener: SourceOpener, camera: Path | None = None) -> None:
        """Switch to the source that `opener` makes. If that fails, the old one stays.

        A `camera`, known by its configuration, stays connected while other sources are shown.
        """
        self.was_opened = True
        self._progress.cancel()
        self._progress = progress = Progress()
        self._unless_recording(lambda: self._playback.open(opener, camera, progress))

    def disconnect(self) -> None:
        """Let go of the camera, for another program."""
        self._unless_recording(self._playback.disconnect)

    def control(self, action: Callable[[Any], object], *, show: bool = True) -> None:
        """Call `action` with the source. Then, if it is paused, `show` a frame."""
        self._unless_recording(lambda: self._playback.control(action, show=show))

    def use_scope(self, scope: Scope, then: Callable[[], object]) -> None:
        """A paused camera takes no new frame for it. `then` is called if the source accepts it."""

        def use(source: FrameSource) -> None:
            self._playback.use_scope(source, scope)
            then()

        self.control(use, show=False)

    def play(self, playing: bool) -> None:
        self._unless_recording(lambda: self._playback.play(playing))

    def snap(self) -> None:
        """Pause, and take one frame."""
        self.play(False)
        self.control(lambda _: None)

    def record(self, folder: Path, name: str, most_frames: int | None = None) -> None:
        def start() -> None:
            self._playback.taps.record(self._playback.slot.source, folder, name, most_frames)
            self._playback.borrow()

        self._unless_recording(start)

    def stop_recording(self) -> None:
        self._commands.put(self._playback.end_recording)

    def average(self, frames: int) -> Future[CapturedFrame]:
        """The mean of the next frames, for a calibration. The source plays meanwhile.

        The result is an InputError if the feed is closed before the frames have come.
        """
        averager = FrameAverager(frames)

        def start() -> None:
            if self._playback.taps.average(self._playback.slot.source, averager):
                self._playback.borrow()

        with self._closing_lock:  # A command that came after the last one would never be run.
            if self._closing:
                averager.fail("the camera is closed")
            else:
                self._commands.put(start)
        return averager.result

    def close(self) -> None:
        """A recording is finished first."""
        self._progress.cancel()
        with self._closing_lock:
            self._closing = True
            self._commands.put(lambda: setattr(self, "_closed", True))

    def _unless_recording(self, command: Callable[[], None]) -> None:
        def checked() -> None:
            if self._playback.taps.recording:
                raise InputError("stop the recording first")
            command()

        self._commands.put(checked)

    def _run(self) -> None:
        playback = self._playback
        wait_s: float | None = None
        while not self._closed:
            try:
                self._commands.get(timeout=wait_s)()
                wait_s = 0  # Further commands come first, so scrubbing reads only the last frame.
            except Empty:
                wait_s = 0 if playback.advance() else _POLL_S if playback.playing else None
            except Cancelled:
                wait_s = 0
            except Exception as error:
                wait_s = 0
                self._tell(error_message(error))
            playback.give_back()
            playback.publish()
        playback.close()
