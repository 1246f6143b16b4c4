"""The feed thread's own work: opening, playing and pausing a source, and handing on its frames.

Nothing here is locked. Only the feed's thread calls it, and other threads read `Playback.state`.
"""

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

# A source is silent once it has given no frame for this long, and for this many of its usual
# intervals. Its rate then reads 0, and a recording is warned of.
_SILENT_S, _SILENT_INTERVALS = 5.0, 5

# Makes a source, on the feed's thread. It may take long, and reports its progress meanwhile.
SourceOpener = Callable[[Progress], FrameSource]


@dataclass(frozen=True)
class FeedState:
    """A feed state is a snapshot of the source on show, with its newest frame as `capture`.

    `name`, `status`, `scope`, `streams` and `recordable` are the `FrameSource`'s own, and `status`
    is None while there is no source. `opening` is the progress of a source that is being opened.
    `connected` is the configuration file of the connected camera, whether that is on show or not.
    """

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


class FrameSinks:
    """The frame sinks need every frame, and not only the newest: a recording and an average.

    `recorder` stays after its recording has ended, so that its status can still be read.
    """

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self._averager: FrameAverager | None = None

    @property
    def recording(self) -> bool:
        """Return whether a recording is taking frames."""
        return self.recorder is not None and self.recorder.accepting

    @property
    def in_use(self) -> bool:
        """Return whether a recording or an average is taking frames."""
        return self.recording or self._averager is not None

    def record(
        self, source: FrameSource | None, folder: Path, name: str, max_frames: int | None
    ) -> None:
        """Begin to record the source into `folder`, or raise InputError if that is not possible."""
        if source is None or not source.recordable:
            raise InputError("only a camera or the simulation can be recorded")
        if self.recorder is not None and not self.recorder.status.finished:
            raise InputError("the last recording is still being written")
        settings = {k: v for k, v in asdict(source.status).items() if not isinstance(v, Path)}
        metadata = {"source": source.name, "settings": settings}
        self.recorder = Recorder(folder, name, source.scope, metadata, max_frames)

    def average(self, source: FrameSource | None, averager: FrameAverager) -> bool:
        """Begin an average in place of any earlier one, and return whether it could begin."""
        self.end_averaging("another capture began")
        self._averager = averager
        if source is None or not source.recordable:
            self.end_averaging("there is no camera to capture from")
        return self._averager is not None

    def add(self, capture: CapturedFrame) -> None:
        """Hand a frame to the recording and the average that are under way."""
        if self.recorder is not None and self.recording:
            self.recorder.add(capture)
        if self._averager is not None and self._averager.add(capture):
            self._averager = None

    def end_recording(self, problem: str = "") -> None:
        """Stop the recording. A `problem` tells the user why it ended early."""
        if self.recorder is not None:
            self.recorder.stop(problem)

    def end_averaging(self, problem: str) -> None:
        """Make an unfinished average fail with this message."""
        if self._averager is not None:
            self._averager.fail(problem)
            self._averager = None


class Playback:
    """A playback runs the source on show, and hands its frames to the `sinks` and the preview.

    A camera stays connected while another source is shown, because connecting takes long and
    warms a cooled sensor. Messages for the user are passed to `notify`.
    """

    def __init__(self, preview: PreviewWorker, notify: Callable[[str], None]) -> None:
        self.state, self.sinks, self.playing = FeedState(), FrameSinks(), False
        self._preview, self._notify, self._rate = preview, notify, RateMeter()
        self._source: FrameSource | None = None
        self._camera: FrameSource | None = None
        self._configuration: Path | None = None
        self._needs_snap = False  # The source is paused, and its frame on show is out of date.
        self._plays_for_sinks = False

    def open(self, opener: SourceOpener, camera: Path | None, progress: Progress) -> None:
        """Show the source that `opener` makes, or the connected camera if that is the one named.

        `camera` is the configuration file, if the source is a camera. Files and the simulation
        begin to play. A camera waits for the user, because its light may bleach the specimen.
        """
        progress.report()
        self.state = replace(self.state, opening=progress)
        try:
            source = self._open_source(opener, camera, progress)
        finally:
            self.state = replace(self.state, opening=None)
        self._switch(source)
        self.publish()
        if not camera:
            self._needs_snap = True
            self.advance()
            self._guarded(lambda: self.play(True))

    def disconnect(self) -> None:
        """Close the connected camera. If it is on show, nothing is shown afterwards."""
        if self._camera is not None and self._camera is self._source:
            self._switch(None)
        camera, self._camera, self._configuration = self._camera, None, None
        if camera is not None:
            camera.close()

    def close(self) -> None:
        """End the average and the recording, and close the source and the camera."""
        self.sinks.end_averaging("the camera is closed")
        self._guarded(self.end_recording)
        self._guarded(lambda: self._switch(None))
        self.disconnect()

    def control(self, action: Callable[[Any], object], *, show: bool) -> None:
        """Call `action` with the source. With `show`, a paused source then takes a new frame."""
        if self._source is not None:
            action(self._source)
            self._needs_snap |= show and not self.playing
            self.play(self.playing)  # The action may have left the source with nothing to play.

    def use_scope(self, source: FrameSource, scope: Scope) -> None:
        """Give the source on show another scope, and show its last frame through that."""
        source.use_scope(scope)
        last = self.state.capture
        if not source.recordable:
            # A scope with cut views may turn several pictures into one frame, which ends the play.
            self._needs_snap = not (self.playing and source.streams)
        elif last is not None and last.region == source.region:
            self._show(replace(last, scope=source.scope, series=object()))
        else:
            self.state = replace(self.state, capture=None)
            self._preview.clear()

    def play(self, playing: bool) -> None:
        """Start or stop the source. One that has nothing to play stays paused."""
        source = self._source
        playing = playing and source is not None and source.streams
        if source is None or playing == self.playing:
            return
        self.playing, self._rate = False, RateMeter()
        self._preview.pause(not playing)
        if playing:
            source.start()
            self.playing = True
        else:
            self.sinks.end_averaging("the source was paused")
            source.stop()

    def record(self, folder: Path, name: str, max_frames: int | None) -> None:
        """Begin a recording, and play the source for it."""
        self.sinks.record(self._source, folder, name, max_frames)
        self._play_for_sinks()

    def average(self, averager: FrameAverager) -> None:
        """Begin an average, and play the source for it."""
        if self.sinks.average(self._source, averager):
            self._play_for_sinks()

    def end_recording(self) -> None:
        """Record the frames that wait in the camera's buffer, and then stop the recording."""
        if self._source is not None and self.sinks.recording:
            try:
                for _ in range(self._source.waiting):
                    self.advance()
            finally:
                self.sinks.end_recording()

    def pause_if_sinks_are_done(self) -> None:
        """Pause a source that played only for a recording or an average, once those have ended.

        A camera's light may bleach the specimen.
        """
        if self._plays_for_sinks and not self.sinks.in_use:
            self._plays_for_sinks = False
            self._guarded(lambda: self.play(False))

    def advance(self) -> bool:
        """Hand on the next frame if there is one, and return whether one came."""
        return self._guarded(self._take_frame)

    def publish(self) -> None:
        """Bring `state` up to date with the source, and pass on the source's notices."""
        state = replace(self.state, connected=self._configuration)
        if (source := self._source) is not None:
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
            self._notify(source.notices.pop(0))

    def _open_source(
        self, opener: SourceOpener, camera: Path | None, progress: Progress
    ) -> FrameSource:
        """Return the source without showing it, or raise `Cancelled` if it is no longer wanted."""
        if camera not in (None, self._configuration):  # Two configurations may share a device.
            self.disconnect()
        if self._camera is not None and camera == self._configuration:
            return self._camera
        source = opener(progress)
        if progress.cancelled:
            source.close()
            progress.report()
        if camera is not None:
            self._camera, self._configuration = source, camera
        return source

    def _switch(self, source: FrameSource | None) -> None:
        """Put a source on show. The old one is closed, unless it is the connected camera."""
        with suppress(InputError):
            self.play(False)
        old, self._source = self._source, source
        if old is not None and old is not self._camera:
            old.close()
        self.state, self._needs_snap = FeedState(), False
        self._preview.clear()
        self._preview.traces.clear()

    def _play_for_sinks(self) -> None:
        self._plays_for_sinks |= not self.playing
        self._guarded(lambda: self.play(True))

    def _guarded(self, work: Callable[[], bool | None]) -> bool:
        """Return whether `work` gave True. If the source fails in it, end the sinks and pause.

        After an overflow the source is started again, so that the preview goes on.
        """
        try:
            return bool(work())
        except Exception as error:
            text, overflow = error_message(error), isinstance(error, BufferOverflow)
            if self.sinks.recording:
                self.sinks.end_recording(text)
            elif not overflow:
                self._notify(text)
            self.sinks.end_averaging(text)
            with suppress(Exception):
                self.play(False)
            return overflow and self._guarded(lambda: self.play(True))

    def _take_frame(self) -> bool:
        if (source := self._source) is None or not (self.playing or self._needs_snap):
            return False
        self._needs_snap = False
        capture = source.poll() if self.playing else source.snap()
        if capture is None:
            self._check_for_silence()
            return False
        if source.recordable:
            capture = replace(capture, source=source.name)
        self.sinks.add(capture)
        self._show(capture)
        return True

    def _check_for_silence(self) -> None:
        if self.state.capture and self.state.frames_per_second:
            silent_s = time.monotonic() - self.state.capture.arrived
            if silent_s > max(_SILENT_S, _SILENT_INTERVALS / self.state.frames_per_second):
                self.state = replace(self.state, frames_per_second=0.0)
                if self.sinks.recording:  # The camera may wait for a trigger, so recording goes on.
                    self._notify(f"The camera has given no frame for {silent_s:.0f} s.")

    def _show(self, capture: CapturedFrame) -> None:
        rate = self._rate.tick() if self.playing else 0.0
        self.state = replace(self.state, capture=capture, frames_per_second=rate)
        self._preview.offer(capture, rate)
