"""The thread that owns the source, and hands its frames to the recorder and the preview."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from ...acquisition.averaging import Averager
from ...acquisition.recorder import Recorder
from ...acquisition.sources import Capture, Overflow, Source
from ...errors import InputError, describe
from ...microscope.scope import Scope
from ...progress import Cancelled, Progress
from .feed_state import FeedState
from .preview import Preview
from .rate import Rate
from .slot import Opener, Slot

_POLL_S = 0.003
# How long no frame must come before the rate reads 0, and a recording is warned of.
_SILENT_S = 5.0


class Feed:
    """Its methods return at once. What goes wrong on its thread is passed to `tell`."""

    def __init__(self, preview: Preview, tell: Callable[[str], None]) -> None:
        self.state = FeedState()
        self.recorder: Recorder | None = None
        self._preview, self._tell = preview, tell
        self._commands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._slot = Slot()
        self._averager: Averager | None = None
        self._progress, self._rate = Progress(), Rate()
        self._playing = self._stale = self._closed = self.was_opened = False
        self._borrowed = False  # It plays only for a recording or an average.
        self.thread = threading.Thread(target=self._run, name="feed", daemon=True)
        self.thread.start()

    @property
    def recording(self) -> bool:
        return self.recorder is not None and self.recorder.accepting

    def open(self, opener: Opener, camera: Path | None = None) -> None:
        """Switch to the source that `opener` makes. If that fails, the old one stays.

        A `camera`, known by its configuration, stays connected while other sources are shown.
        """
        self.was_opened = True
        self._progress.cancel()
        self._progress = progress = Progress()
        self._unless_recording(lambda: self._open(opener, camera, progress))

    def disconnect(self) -> None:
        """Let go of the camera, for another program."""
        self._unless_recording(self._disconnect)

    def control(self, action: Callable[[Any], object], *, show: bool = True) -> None:
        """Call `action` with the source. Then, if it is paused, `show` a frame."""

        def act() -> None:
            if self._slot.source is not None:
                action(self._slot.source)
                self._stale |= show and not self._playing
                self._play(self._playing)

        self._unless_recording(act)

    def use_scope(self, scope: Scope, then: Callable[[], object]) -> None:
        """A paused camera takes no new frame for it. `then` is called if the source accepts it."""

        def use(source: Source) -> None:
            source.use_scope(scope)
            then()
            last = self.state.capture
            if not source.recordable:
                self._stale = not self._playing
            elif last is not None and last.region == source.region:
                self._deliver(replace(last, scope=source.scope, series=object()), again=True)
            else:
                self.state = replace(self.state, capture=None)
                self._preview.clear()

        self.control(use, show=False)

    def play(self, playing: bool) -> None:
        self._unless_recording(lambda: self._play(playing))

    def snap(self) -> None:
        """Pause, and take one frame."""
        self.play(False)
        self.control(lambda _: None)

    def record(self, folder: Path, name: str, most_frames: int | None = None) -> None:
        def start() -> None:
            source = self._slot.source
            if source is None or not source.recordable:
                raise InputError("only a camera or the simulation can be recorded")
            if self.recorder is not None and not self.recorder.status.finished:
                raise InputError("the last recording is still being written")
            settings = {k: v for k, v in asdict(source.status).items() if not isinstance(v, Path)}
            facts = {"source": source.name, "settings": settings}
            self.recorder = Recorder(folder, name, source.scope, facts, most_frames)
            self._borrow()

        self._unless_recording(start)

    def stop_recording(self) -> None:
        self._commands.put(self._end_recording)

    def average(self, frames: int) -> Future[Capture]:
        """The mean of the next frames, for a calibration. The source plays meanwhile."""
        averager = Averager(frames)

        def start() -> None:
            self._end_averaging("another capture began")
            self._averager = averager
            if self._slot.source is None or not self._slot.source.recordable:
                self._end_averaging("there is no camera to capture from")
            else:
                self._borrow()

        self._commands.put(start)
        return averager.result

    def close(self) -> None:
        """A recording is finished first."""
        self._progress.cancel()
        self._commands.put(lambda: setattr(self, "_closed", True))

    def _unless_recording(self, command: Callable[[], None]) -> None:
        def checked() -> None:
            if self.recording:
                raise InputError("stop the recording first")
            command()

        self._commands.put(checked)

    def _borrow(self) -> None:
        """A paused camera is paused again afterwards, because its light may bleach the specimen."""
        self._borrowed |= not self._playing
        self._guarded(lambda: self._play(True))

    def _run(self) -> None:
        wait_s: float | None = None
        while not self._closed:
            try:
                self._commands.get(timeout=wait_s)()
                wait_s = 0  # Further commands come first, so scrubbing reads only the last frame.
            except Empty:
                wait_s = 0 if self._guarded(self._advance) else _POLL_S if self._playing else None
            except Cancelled:
                wait_s = 0
            except Exception as error:
                wait_s = 0
                self._tell(describe(error))
            if self._borrowed and not self.recording and self._averager is None:
                self._borrowed = False
                self._guarded(lambda: self._play(False))
            self._publish()
        self._guarded(self._end_recording)
        self._guarded(lambda: self._switch(None))
        self._disconnect()

    def _guarded(self, work: Callable[[], bool | None]) -> bool:
        """A failure of the source ends the recording. After an overflow the preview goes on."""
        try:
            return bool(work())
        except Exception as error:
            text, overflow = describe(error), isinstance(error, Overflow)
            if self.recorder is not None and self.recording:
                self.recorder.stop(text)
            elif not overflow:
                self._tell(text)
            self._end_averaging(text)
            with suppress(Exception):
                self._play(False)
            return overflow and self._guarded(lambda: self._play(True))

    def _advance(self) -> bool:
        if self._slot.source is None or not (self._playing or self._stale):
            return False
        stale, self._stale = self._stale and not self._playing, False
        capture = self._slot.source.snap() if stale else self._slot.source.poll()
        if capture is not None:
            self._deliver(capture)
        elif self.state.capture and self.state.frames_per_second:
            silent_s = time.monotonic() - self.state.capture.arrived
            if silent_s > max(_SILENT_S, 5 / self.state.frames_per_second):
                self.state = replace(self.state, frames_per_second=0.0)
                if self.recording:  # It may be waiting for a trigger, so the recording goes on.
                    self._tell(f"The camera has given no frame for {silent_s:.0f} s.")
        return capture is not None

    def _deliver(self, capture: Capture, *, again: bool = False) -> None:
        if not again and self.recorder is not None and self.recording:
            self.recorder.add(capture)
        if not again and self._averager is not None and self._averager.add(capture):
            self._averager = None
        rate = self._rate.tick() if self._playing else 0.0
        self.state = replace(self.state, capture=capture, frames_per_second=rate)
        self._preview.offer(capture, rate)

    def _end_recording(self) -> None:
        """Frames that the camera holds already belong to it."""
        if self.recorder is not None and self._slot.source is not None and self.recording:
            try:
                for _ in range(self._slot.source.waiting):
                    self._guarded(self._advance)
            finally:
                self.recorder.stop()

    def _end_averaging(self, why: str) -> None:
        if self._averager is not None:
            self._averager.fail(why)
            self._averager = None

    def _play(self, playing: bool) -> None:
        source = self._slot.source
        playing = playing and source is not None and source.streams
        if source is None or playing == self._playing:
            return
        self._playing, self._rate = False, Rate()
        self._preview.pause(not playing)
        if playing:
            source.start()
            self._playing = True
        else:
            self._end_averaging("the source was paused")
            source.stop()

    def _open(self, opener: Opener, camera: Path | None, progress: Progress) -> None:
        progress.report()
        self.state = replace(self.state, opening=progress)
        try:
            if camera not in (None, self._slot.configuration):  # Two may share a device.
                self._disconnect()
            source = self._slot.make(opener, camera, progress)
        finally:
            self.state = replace(self.state, opening=None)
        self._switch(source)
        self._publish()
        # A camera waits for the user, because its light may bleach the specimen.
        if not camera:
            self._stale = True
            self._guarded(self._advance)
            self._guarded(lambda: self._play(True))

    def _switch(self, source: Source | None) -> None:
        with suppress(InputError):
            self._play(False)
        self._slot.show(source)
        self.state, self._stale = FeedState(), False
        self._preview.clear()
        self._preview.traces.clear()

    def _disconnect(self) -> None:
        if self._slot.camera is not None and self._slot.camera is self._slot.source:
            self._switch(None)
        self._slot.disconnect()

    def _publish(self) -> None:
        state = replace(self.state, connected=self._slot.configuration)
        if (source := self._slot.source) is not None:
            state = replace(
                state,
                name=source.name,
                status=source.status,
                scope=source.scope,
                playing=self._playing,
                streams=source.streams,
                recordable=source.recordable,
                frames_per_second=state.frames_per_second * self._playing,
            )
        if state != self.state:
            self.state = state
        while source is not None and source.notices:
            self._tell(source.notices.pop(0))
