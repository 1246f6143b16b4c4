"""What the feed tells those who poll it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from lfcore.acquisition.averaging import FrameAverager
from lfcore.acquisition.recorder import Recorder
from lfcore.acquisition.sources import BufferOverflow, CapturedFrame, FrameSource
from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, error_message
from lfcore.common.progress import Progress

from .preview import PreviewWorker, RateMeter


@dataclass(frozen=True)
class FeedState:
    """`status` is the source's own. `opening` is there while a source is being opened, and
    `connected` is the configuration of the camera, whether it is on show or not."""

    name: str = ""
    status: Any = None
    scope: Scope | None = None
    capture: CapturedFrame | None = None
    playing: bool = False
    streams: bool = False
    recordable: bool = False
    frames_per_second: float = 0.0
    opening: Progress | None = None
    connected: Path | None = None


# JOINED: The source on show, and a camera that stays connected behind it.


SourceOpener = Callable[[Progress], FrameSource]


class SourceSlot:
    """A camera is known by its configuration. Connecting takes long, and warms a cooled one."""

    def __init__(self) -> None:
        self.source: FrameSource | None = None
        self.camera: FrameSource | None = None
        self.configuration: Path | None = None

    def make(
        self, opener: SourceOpener, configuration: Path | None, progress: Progress
    ) -> FrameSource:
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

    def show(self, source: FrameSource | None) -> None:
        old, self.source = self.source, source
        if old is not None and old is not self.camera:
            old.close()

    def disconnect(self) -> None:
        camera, self.camera, self.configuration = self.camera, None, None
        if camera is not None:
            camera.close()


# JOINED:
# What needs every frame of a source, and not only the newest: a recording, and an average.


class FrameSinks:
    """`recorder` stays when its recording has ended, for its status."""

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self._averager: FrameAverager | None = None

    @property
    def recording(self) -> bool:
        return self.recorder is not None and self.recorder.accepting

    @property
    def in_use(self) -> bool:
        return self.recording or self._averager is not None

    def record(self, source: FrameSource | None, folder: Path, name: str, most: int | None) -> None:
        if source is None or not source.recordable:
            raise InputError("only a camera or the simulation can be recorded")
        if self.recorder is not None and not self.recorder.status.finished:
            raise InputError("the last recording is still being written")
        settings = {k: v for k, v in asdict(source.status).items() if not isinstance(v, Path)}
        facts = {"source": source.name, "settings": settings}
        self.recorder = Recorder(folder, name, source.scope, facts, most)

    def average(self, source: FrameSource | None, averager: FrameAverager) -> bool:
        """Whether it has begun."""
        self.end_averaging("another capture began")
        self._averager = averager
        if source is None or not source.recordable:
            self.end_averaging("there is no camera to capture from")
        return self._averager is not None

    def add(self, capture: CapturedFrame) -> None:
        if self.recorder is not None and self.recording:
            self.recorder.add(capture)
        if self._averager is not None and self._averager.add(capture):
            self._averager = None

    def end_recording(self, problem: str = "") -> None:
        if self.recorder is not None:
            self.recorder.stop(problem)

    def end_averaging(self, why: str) -> None:
        if self._averager is not None:
            self._averager.fail(why)
            self._averager = None


# JOINED: Running and pausing the source on show, and handing on its frames.


# How long no frame must come before the rate reads 0, and a recording is warned of.
_SILENT_S = 5.0


class Playback:
    """It belongs to the feed's thread. Others only read `state`."""

    def __init__(self, preview: PreviewWorker, tell: Callable[[str], None]) -> None:
        self.state, self.slot, self.taps = FeedState(), SourceSlot(), FrameSinks()
        self._preview, self._tell, self._rate = preview, tell, RateMeter()
        self.playing = self._stale = False
        self._borrowed = False  # It plays only for a recording or an average.

    def open(self, opener: SourceOpener, camera: Path | None, progress: Progress) -> None:
        progress.report()
        self.state = replace(self.state, opening=progress)
        try:
            if camera not in (None, self.slot.configuration):  # Two may share a device.
                self.disconnect()
            source = self.slot.make(opener, camera, progress)
        finally:
            self.state = replace(self.state, opening=None)
        self._switch(source)
        self.publish()
        # A camera waits for the user, because its light may bleach the specimen.
        if not camera:
            self._stale = True
            self.advance()
            self._guarded(lambda: self.play(True))

    def disconnect(self) -> None:
        if self.slot.camera is not None and self.slot.camera is self.slot.source:
            self._switch(None)
        self.slot.disconnect()

    def close(self) -> None:
        self.taps.end_averaging("the camera is closed")
        self._guarded(self.end_recording)
        self._guarded(lambda: self._switch(None))
        self.disconnect()

    def control(self, action: Callable[[Any], object], *, show: bool) -> None:
        if self.slot.source is not None:
            action(self.slot.source)
            self._stale |= show and not self.playing
            self.play(self.playing)

    def use_scope(self, source: FrameSource, scope: Scope) -> None:
        source.use_scope(scope)
        last = self.state.capture
        if not source.recordable:
            self._stale = not self.playing
        elif last is not None and last.region == source.region:
            self._show(replace(last, scope=source.scope, series=object()))
        else:
            self.state = replace(self.state, capture=None)
            self._preview.clear()

    def play(self, playing: bool) -> None:
        source = self.slot.source
        playing = playing and source is not None and source.streams
        if source is None or playing == self.playing:
            return
        self.playing, self._rate = False, RateMeter()
        self._preview.pause(not playing)
        if playing:
            source.start()
            self.playing = True
        else:
            self.taps.end_averaging("the source was paused")
            source.stop()

    def borrow(self) -> None:
        """A paused camera is paused again afterwards, because its light may bleach the specimen."""
        self._borrowed |= not self.playing
        self._guarded(lambda: self.play(True))

    def give_back(self) -> None:
        if self._borrowed and not self.taps.in_use:
            self._borrowed = False
            self._guarded(lambda: self.play(False))

    def advance(self) -> bool:
        """Whether there may be more to do at once."""
        return self._guarded(self._take_frame)

    def end_recording(self) -> None:
        """Frames that the camera holds already belong to it."""
        if self.slot.source is not None and self.taps.recording:
            try:
                for _ in range(self.slot.source.waiting):
                    self.advance()
            finally:
                self.taps.end_recording()

    def publish(self) -> None:
        state = replace(self.state, connected=self.slot.configuration)
        if (source := self.slot.source) is not None:
            state = replace(
                state,
                name=source.name,
                status=source.status,
                scope=source.scope,
                playing=self.playing,
                streams=source.streams,
                recordable=source.recordable,
                frames_per_second=state.frames_per_second * self.playing,
            )
        if state != self.state:
            self.state = state
        while source is not None and source.notices:
            self._tell(source.notices.pop(0))

    def _guarded(self, work: Callable[[], bool | None]) -> bool:
        """A failure of the source ends the recording. After an overflow the preview goes on."""
        try:
            return bool(work())
        except Exception as error:
            text, overflow = error_message(error), isinstance(error, BufferOverflow)
            if self.taps.recording:
                self.taps.end_recording(text)
            elif not overflow:
                self._tell(text)
            self.taps.end_averaging(text)
            with suppress(Exception):
                self.play(False)
            return overflow and self._guarded(lambda: self.play(True))

    def _take_frame(self) -> bool:
        if self.slot.source is None or not (self.playing or self._stale):
            return False
        stale, self._stale = self._stale and not self.playing, False
        capture = self.slot.source.snap() if stale else self.slot.source.poll()
        if capture is not None:
            if self.slot.source.recordable:
                capture = replace(capture, source=self.slot.source.name)
            self.taps.add(capture)
            self._show(capture)
        elif self.state.capture and self.state.frames_per_second:
            silent_s = time.monotonic() - self.state.capture.arrived
            if silent_s > max(_SILENT_S, 5 / self.state.frames_per_second):
                self.state = replace(self.state, frames_per_second=0.0)
                if self.taps.recording:  # It may be waiting for a trigger, so it goes on.
                    self._tell(f"The camera has given no frame for {silent_s:.0f} s.")
        return capture is not None

    def _show(self, capture: CapturedFrame) -> None:
        rate = self._rate.tick() if self.playing else 0.0
        self.state = replace(self.state, capture=capture, frames_per_second=rate)
        self._preview.offer(capture, rate)

    def _switch(self, source: FrameSource | None) -> None:
        with suppress(InputError):
            self.play(False)
        self.slot.show(source)
        self.state, self._stale = FeedState(), False
        self._preview.clear()
        self._preview.traces.clear()
