"""Running and pausing the source on show, and handing on its frames."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...acquisition.sources import Capture, Overflow, Source
from ...errors import InputError, describe
from ...microscope.scope import Scope
from ...progress import Progress
from .feed_state import FeedState
from .preview import Preview
from .rate import Rate
from .slot import Opener, Slot
from .taps import Taps

# How long no frame must come before the rate reads 0, and a recording is warned of.
_SILENT_S = 5.0


class Playback:
    """It belongs to the feed's thread. Others only read `state`."""

    def __init__(self, preview: Preview, tell: Callable[[str], None]) -> None:
        self.state, self.slot, self.taps = FeedState(), Slot(), Taps()
        self._preview, self._tell, self._rate = preview, tell, Rate()
        self.playing = self._stale = False
        self._borrowed = False  # It plays only for a recording or an average.

    def open(self, opener: Opener, camera: Path | None, progress: Progress) -> None:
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

    def use_scope(self, source: Source, scope: Scope) -> None:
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
        self.playing, self._rate = False, Rate()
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
            text, overflow = describe(error), isinstance(error, Overflow)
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

    def _show(self, capture: Capture) -> None:
        rate = self._rate.tick() if self.playing else 0.0
        self.state = replace(self.state, capture=capture, frames_per_second=rate)
        self._preview.offer(capture, rate)

    def _switch(self, source: Source | None) -> None:
        with suppress(InputError):
            self.play(False)
        self.slot.show(source)
        self.state, self._stale = FeedState(), False
        self._preview.clear()
        self._preview.traces.clear()
