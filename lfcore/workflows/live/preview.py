"""The thread that reconstructs the newest frame, over and over."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ...acquisition.sources import Capture
from ...errors import InputError, describe
from ...io.volumes import Volume
from ...microscope.depth_range import with_depths
from ...progress import Cancelled, Progress
from ...reconstruction.verdict import Steadier, Verdict
from .detail import AutomaticDetail, Detail
from .loading import preload_torch
from .rate import Rate
from .settings import PreviewSettings
from .traces import Traces

if TYPE_CHECKING:
    from .stations import Station, Stations

# How long no frame must come before full detail is made: when paused, and when playing.
_PAUSED_S, _IDLE_S = 0.25, 2.0
_RETRY_S = 5.0
_HISTORY = 100
_PREPARING, _REFINING = "Preparing the reconstruction", "Computing full detail"


@dataclass(frozen=True, eq=False)
class Shown:
    """A volume and the frame that it came from. `detail` is None where it is the full one.
    `latency_s` runs from the frame's arrival to the finished volume."""

    volume: Volume
    capture: Capture
    verdict: Verdict | None
    detail: Detail | None = None
    latency_s: float = 0.0


@dataclass(frozen=True)
class PreviewState:
    """`busy` names slow work under way. `skipped` counts the frames that a newer one replaced.
    `steady` is the verdict to show, and `scores` the last ones, over their threshold."""

    shown: Shown | None = None
    busy: str = ""
    problem: str = ""
    device: str = ""
    volumes: int = 0
    volumes_per_second: float = 0.0
    skipped: int = 0
    steady: Verdict | None = None
    scores: tuple[float, ...] = ()


class Preview:
    """Callers poll `state`. Everything slow, loading torch included, happens on its own thread.

    Each change of source or settings raises a generation number, and work for an older one is
    broken off.
    """

    def __init__(self) -> None:
        self.state, self.settings, self.traces = PreviewState(), PreviewSettings(), Traces()
        self._changed = threading.Condition()
        self._generation, self._frames_per_second = 0, 0.0
        self._pending: Capture | None = None
        self._newest: Capture | None = None
        self._left_coarse: Shown | None = None
        self._requests: list[tuple[Capture, PreviewSettings, Progress, Future[Volume]]] = []
        self._paused, self._closed = True, False
        self._rate, self._steadier = Rate(), Steadier()
        self._stations: tuple[object, Stations, AutomaticDetail] | None = None
        self._failure: tuple[object, float] = None, 0.0
        self.thread = threading.Thread(target=self._run, name="preview", daemon=True)
        self.thread.start()

    def offer(self, capture: Capture, frames_per_second: float = 0.0) -> None:
        with self._changed:
            if self._pending is not None and self.state.volumes and not self._paused:
                self.state = replace(self.state, skipped=self.state.skipped + 1)
            self._pending = self._newest = capture
            self._frames_per_second = frames_per_second
            self._changed.notify_all()

    def change(self, settings: PreviewSettings) -> None:
        with self._changed:
            self.settings, self._pending = settings, self._newest
            self._restart(replace(self.state, busy="", problem="", volumes=0, skipped=0))

    def break_off(self) -> None:
        """Do without full detail for the frame on show, or else switch the preview off."""
        with self._changed:
            if self.state.busy == _REFINING:
                self._left_coarse = self.state.shown
                self._restart(replace(self.state, busy=""))
            else:
                self.change(replace(self.settings, method=None))

    def clear(self) -> None:
        """For a new source."""
        with self._changed:
            self._pending = self._newest = None
            self.traces.clear()
            self._restart(PreviewState())

    def pause(self, paused: bool) -> None:
        with self._changed:
            self._paused, self._rate = paused, Rate()
            self.state = replace(self.state, volumes_per_second=0.0)
            self._changed.notify_all()

    def in_full(self, shown: Shown, settings: PreviewSettings, progress: Progress) -> Volume:
        """The same frame at full detail. It waits for it, so call it from a thread of its own."""
        if shown.detail is None:
            return shown.volume
        result: Future[Volume] = Future()
        with self._changed:
            self._requests.append((shown.capture, settings, progress, result))
            self._changed.notify_all()
        return result.result()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._restart(self.state)

    def _restart(self, state: PreviewState) -> None:
        self._generation += 1
        self.state, self._rate, self._steadier = state, Rate(), Steadier()
        self._changed.notify_all()

    def _update(self, generation: int, **changes: object) -> None:
        with self._changed:
            if generation == self._generation:
                self.state = replace(self.state, **changes)  # type: ignore[arg-type]

    def _run(self) -> None:
        while not self._closed:
            self._step()
        self._stations = None

    def _step(self) -> None:
        with self._changed:
            capture, refining = self._next()
            generation, settings = self._generation, self.settings
            request = self._requests.pop(0) if self._requests else None
            if request is None:
                self._pending = None
        if request is not None:
            self._answer(*request, generation)
            return
        if capture is None:
            return
        attempt = generation, capture.scope
        if attempt == self._failure[0] and time.monotonic() < self._failure[1]:
            return
        try:
            self._show(capture, settings, generation, refining=refining)
        except Cancelled:
            self._update(generation, busy="")
        except Exception as error:
            self._failure = attempt, time.monotonic() + _RETRY_S
            self._update(generation, shown=None, steady=None, busy="", problem=describe(error))

    def _next(self) -> tuple[Capture | None, bool]:
        """Wait for a new frame, or else for the time to show the last one in full."""
        since = time.monotonic()
        while not (self._closed or self._requests or self._pending):
            shown, wait_s = self.state.shown, None
            if shown is not None and shown.detail is not None and shown is not self._left_coarse:
                wait_s = since + (_PAUSED_S if self._paused else _IDLE_S) - time.monotonic()
                if wait_s <= 0:
                    return shown.capture, True
            self._changed.wait(wait_s)
        return None if self._closed else self._pending, False

    def _answer(
        self,
        capture: Capture,
        settings: PreviewSettings,
        progress: Progress,
        result: Future[Volume],
        generation: int,
    ) -> None:
        def unwanted() -> bool:
            return progress.cancelled or self._closed

        try:
            if settings.method is None:
                raise InputError("reconstruction is switched off")
            station = self._station(capture, settings, settings.full, generation, unwanted)
            made = station.run(capture, unwanted, series_s=0)
            result.set_result(Volume(made.volume, made.info))
        except Exception as error:
            result.set_exception(error)
        self._update(generation, busy="")

    def _show(
        self, capture: Capture, settings: PreviewSettings, generation: int, *, refining: bool
    ) -> None:
        def unwanted() -> bool:
            return generation != self._generation or (refining and self._pending is not None)

        if capture.volume is not None:
            verdict = Verdict(**capture.verdict) if capture.verdict else None
            self._publish(Shown(capture.volume, capture, verdict), capture.series, generation)
            return
        if capture.scope is None or settings.method is None:
            self._stations = None
            self._update(generation, shown=None, steady=None, problem="")
            return
        automatic = self._stations_for(capture, settings)[1]
        detail = settings.full if refining else automatic.level
        if refining:
            self._update(generation, busy=_REFINING)
        try:
            station = self._station(capture, settings, detail, generation, unwanted)
        except InputError:
            if not automatic.give_way():
                raise
            return self._show(capture, settings, generation, refining=refining)
        if refining:
            result = station.run(capture, unwanted, series_s=0)
        elif self.traces.regions:  # Another detail or regularisation would shift the traces.
            result = station.run(capture, unwanted, series_s=math.inf)
        else:
            result = station.run(capture, unwanted)
            rate = min(settings.volumes_per_second, self._frames_per_second or math.inf)
            automatic.note(station.seconds, 1 / rate)
        volume, lowered = Volume(result.volume, result.info), detail != settings.full
        latency_s = time.monotonic() - capture.arrived
        shown = Shown(volume, capture, result.verdict, detail if lowered else None, latency_s)
        self._publish(shown, None if refining else station.series, generation)
        self._update(generation, device=station.reconstructor.device.type)

    def _publish(self, shown: Shown, series: object, generation: int) -> None:
        """Without a `series`, it is a frame that was shown before, and is not counted again."""
        capture, verdict = shown.capture, shown.verdict
        handling = verdict.handling if verdict else "keep"
        if series and handling != "reject" and generation == self._generation:
            self.traces.add(shown.volume, capture.number, capture.time_s, (series, handling))
        with self._changed:
            if generation != self._generation:
                return
            state = replace(self.state, shown=shown, steady=verdict, busy="", problem="")
            if series and verdict is not None:
                steady = self._steadier.add(verdict, time.monotonic())
                scores = *state.scores[1 - _HISTORY :], verdict.score / verdict.threshold
                state = replace(state, steady=verdict if self._paused else steady, scores=scores)
            if series:
                rate = 0.0 if self._paused else self._rate.tick()
                state = replace(state, volumes=state.volumes + 1, volumes_per_second=rate)
            self.state = state

    def _stations_for(
        self, capture: Capture, settings: PreviewSettings
    ) -> tuple["Stations", AutomaticDetail]:
        assert capture.scope is not None and capture.pixels is not None
        shape = capture.pixels.shape
        key = capture.scope, shape, settings.method, settings.depths_um, settings.voxels
        if self._stations is None or self._stations[0] != key:
            self._stations = None
            self._update(self._generation, busy=_PREPARING)
            preload_torch()
            from .stations import Stations

            planes = with_depths(capture.scope, settings.depths_um).optics.planes
            pixels, fixed = capture.scope.pixels, settings.voxels is not None
            self._stations = (
                key,
                Stations(),
                AutomaticDetail(settings.full, planes, pixels, fixed=fixed),
            )
        return self._stations[1:]

    def _station(
        self,
        capture: Capture,
        settings: PreviewSettings,
        detail: Detail,
        generation: int,
        unwanted: Callable[[], bool],
    ) -> "Station":
        stations, _ = self._stations_for(capture, settings)
        if detail not in stations and not self.state.busy:
            self._update(generation, busy=_PREPARING)
        return stations.get(capture, settings, detail, unwanted)
