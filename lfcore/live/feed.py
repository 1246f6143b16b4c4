"""The thread that owns the source of frames, and the commands that other threads give it."""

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

# How long to wait for a command before a playing source is asked for a frame again.
_POLL_S = 0.003


class Feed:
    """A feed takes frames from a source on its own `thread`, for the recorder and the preview.

    Any thread may call its methods. Each queues a command and returns at once, and what goes wrong
    later is passed to `notify` as a message for the user. During a recording, commands that would
    change the source are refused. `was_opened` says whether a source has ever been asked for.
    """

    def __init__(self, preview: PreviewWorker, notify: Callable[[str], None]) -> None:
        self._playback, self._notify = Playback(preview, notify), notify
        self._commands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._opening = Progress()
        self._closed = self._closing = self.was_opened = False
        self._closing_lock = threading.Lock()
        self.thread = threading.Thread(target=self._run, name="feed", daemon=True)
        self.thread.start()

    @property
    def state(self) -> FeedState:
        """Return the newest snapshot of the source and its frame."""
        return self._playback.state

    @property
    def recorder(self) -> Recorder | None:
        """Return the recorder of the present or last recording, if there has been one."""
        return self._playback.sinks.recorder

    def open(self, opener: SourceOpener, camera: Path | None = None) -> None:
        """Switch to the source that `opener` makes. If that fails, the old one stays.

        For a camera, `camera` is its configuration file. It then stays connected while other
        sources are shown. An earlier opening that is still under way is cancelled.
        """
        self.was_opened = True
        self._opening.cancel()
        self._opening = progress = Progress()
        self._unless_recording(lambda: self._playback.open(opener, camera, progress))

    def disconnect(self) -> None:
        """Close the connected camera, so that another program can use it."""
        self._unless_recording(self._playback.disconnect)

    def control(self, action: Callable[[Any], object], *, show: bool = True) -> None:
        """Call `action` with the source. With `show`, a paused source then takes a new frame."""
        self._unless_recording(lambda: self._playback.control(action, show=show))

    def use_scope(self, scope: Scope, then: Callable[[], object]) -> None:
        """Give the source another scope, and call `then` on the feed's thread if it accepts it.

        A paused camera takes no new frame for this: its last one is reconstructed again.
        """

        def use(source: FrameSource) -> None:
            self._playback.use_scope(source, scope)
            then()

        self.control(use, show=False)

    def play(self, playing: bool) -> None:
        """Run or pause the source."""
        self._unless_recording(lambda: self._playback.play(playing))

    def snap(self) -> None:
        """Pause the source, and take one frame."""
        self.play(False)
        self.control(lambda _: None)

    def record(self, folder: Path, name: str, max_frames: int | None = None) -> None:
        """Record every frame into `folder`, until `stop_recording` or `max_frames`.

        A paused source plays for as long as the recording lasts.
        """
        self._unless_recording(lambda: self._playback.record(folder, name, max_frames))

    def stop_recording(self) -> None:
        """End the recording, after the frames that the camera has taken already."""
        self._commands.put(self._playback.end_recording)

    def average(self, frames: int) -> Future[CapturedFrame]:
        """Return the future mean of the next `frames` frames, for a calibration.

        A paused source plays meanwhile. The future fails with InputError if the source is paused
        or the feed is closed before the frames have come.
        """
        averager = FrameAverager(frames)
        with self._closing_lock:  # A command that came after the last one would never be run.
            if self._closing:
                averager.fail("the camera is closed")
            else:
                self._commands.put(lambda: self._playback.average(averager))
        return averager.result

    def close(self) -> None:
        """Ask the thread to end. It first ends a recording, and closes source and camera."""
        self._opening.cancel()
        with self._closing_lock:
            self._closing = True
            self._commands.put(lambda: setattr(self, "_closed", True))

    def _unless_recording(self, command: Callable[[], None]) -> None:
        """Queue a command that is refused if a recording is running when its turn comes."""

        def checked() -> None:
            if self._playback.sinks.recording:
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
                self._notify(error_message(error))
            playback.pause_if_sinks_are_done()
            playback.publish()
        playback.close()
