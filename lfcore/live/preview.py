"""How often something has happened lately."""

import os
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from lfcore.acquisition.sources import CapturedFrame
from lfcore.analysis.traces import TraceStore
from lfcore.common.errors import error_message
from lfcore.common.progress import Cancelled, Progress
from lfcore.reconstruction.quality.verdict import Verdict, VerdictDebouncer

from .reconstructors import (
    PREPARING,
    REFINING,
    PreviewRequest,
    PreviewResult,
    PreviewSettings,
    PreviewState,
    ReconstructorCache,
)

_WINDOW_S = 3.0


class RateMeter:
    """Over the last few seconds, or the last two events where they are rarer than that."""

    def __init__(self) -> None:
        self._times: deque[float] = deque()

    def tick(self) -> float:
        """Count an event, and give the events per second."""
        times, now = self._times, time.perf_counter()
        times.append(now)
        while len(times) > 2 and now - times[0] > _WINDOW_S:
            times.popleft()
        return (len(times) - 1) / (now - times[0]) if now > times[0] else 0.0


# JOINED: The thread that reconstructs the newest frame, over and over.


# How long no frame must come before full detail is made: when paused, and when playing.
_PAUSED_S, _IDLE_S = 0.25, 2.0
_RETRY_S, _POLL_S = 5.0, 0.05
_HISTORY = 100


class PreviewWorker:
    """Callers poll `state`. Everything slow, loading torch included, happens on its own thread.

    Each change of source or settings raises a generation number, and work for an older one is
    broken off.
    """

    def __init__(self) -> None:
        self.state, self.settings, self.traces = PreviewState(), PreviewSettings(), TraceStore()
        self._changed = threading.Condition()
        self._generation, self._frames_per_second = 0, 0.0
        self._pending: CapturedFrame | None = None
        self._newest: CapturedFrame | None = None
        self._left_coarse: PreviewResult | None = None
        self._requests: list[tuple[PreviewRequest, Future[PreviewResult]]] = []
        self._paused, self._closed = True, False
        self._rate, self._steadier = RateMeter(), VerdictDebouncer()
        self._maker = ReconstructorCache()
        self._failure: tuple[object, float] = None, 0.0
        self.thread = threading.Thread(target=self._run, name="preview", daemon=True)
        self.thread.start()

    def offer(self, capture: CapturedFrame, frames_per_second: float = 0.0) -> None:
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
            if self.state.busy == REFINING:
                self._left_coarse = self.state.result
                self._restart(replace(self.state, busy=""))
            else:
                self.change(replace(self.settings, method=None))

    def clear(self) -> None:
        """Forget the frame on show."""
        with self._changed:
            self._pending = self._newest = None
            self._restart(PreviewState())

    def pause(self, paused: bool) -> None:
        with self._changed:
            self._paused, self._rate = paused, RateMeter()
            self.state = replace(self.state, volumes_per_second=0.0)
            self._changed.notify_all()

    def in_full(
        self, shown: PreviewResult, settings: PreviewSettings, progress: Progress
    ) -> PreviewResult:
        """The same frame at full detail. It waits for it, so call it from a thread of its own.

        Raises `Cancelled` once `progress` is cancelled or the preview is closed.
        """
        if shown.detail is None:
            return shown
        order = PreviewRequest(shown.capture, settings, lambda: progress.cancelled or self._closed)
        result: Future[PreviewResult] = Future()
        with self._changed:
            self._requests.append((order, result))
            self._changed.notify_all()
        while not result.done():
            if order.unwanted():
                result.cancel()
                raise Cancelled("the volume is no longer wanted, or the preview is closed")
            wait([result], _POLL_S)
        return result.result()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._restart(self.state)

    def _restart(self, state: PreviewState) -> None:
        self._generation += 1
        self.state, self._rate, self._steadier = state, RateMeter(), VerdictDebouncer()
        self._changed.notify_all()

    def _update(self, generation: int, **changes: object) -> None:
        with self._changed:
            if generation == self._generation:
                self.state = replace(self.state, **changes)  # type: ignore[arg-type]

    def _run(self) -> None:
        if sys.platform == "linux":  # Where a thread has its own priority, which torch's inherit.
            os.nice(5)  # The recorder and the window come first.
        while not self._closed:
            self._step()
        self._maker = ReconstructorCache()

    def _step(self) -> None:
        with self._changed:
            capture, refining = self._next()
            generation, settings = self._generation, self.settings
            request = self._requests.pop(0) if self._requests else None
            if request is None:
                self._pending = None
        if request is not None:
            self._answer(*request)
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
            self._update(
                generation, result=None, steady=None, busy="", problem=error_message(error)
            )

    def _next(self) -> tuple[CapturedFrame | None, bool]:
        """Wait for a new frame, or else for the time to show the last one in full."""
        since = time.monotonic()
        while not (self._closed or self._requests or self._pending):
            shown, wait_s = self.state.result, None
            if shown is not None and shown.detail is not None and shown is not self._left_coarse:
                wait_s = since + (_PAUSED_S if self._paused else _IDLE_S) - time.monotonic()
                if wait_s <= 0:
                    return shown.capture, True
            self._changed.wait(wait_s)
        return None if self._closed else self._pending, False

    def _answer(self, order: PreviewRequest, result: Future[PreviewResult]) -> None:
        if order.unwanted() or not result.set_running_or_notify_cancel():
            return
        try:
            result.set_result(self._maker.full(order))
        except Exception as error:
            result.set_exception(error)

    def _show(
        self, capture: CapturedFrame, settings: PreviewSettings, generation: int, *, refining: bool
    ) -> None:
        def unwanted() -> bool:
            return generation != self._generation or (refining and self._pending is not None)

        if capture.volume is not None:
            verdict = Verdict(**capture.verdict) if capture.verdict else None
            self._count(PreviewResult(capture.volume, capture, verdict, capture.series), generation)
        elif capture.scope is None or settings.method is None:
            self._maker = ReconstructorCache()
            self._update(generation, result=None, steady=None, problem="")
        elif refining:  # It was counted and traced when it first showed.
            self._update(generation, busy=REFINING)
            shown = self._maker.full(PreviewRequest(capture, settings, unwanted))
            self._update(generation, result=shown, steady=shown.verdict, busy="")
        else:
            preparing = partial(self._update, generation, busy=PREPARING)
            order, steady = (
                PreviewRequest(capture, settings, unwanted, preparing),
                bool(self.traces.regions),
            )
            self._count(
                self._maker.quick(order, self._frames_per_second, steady=steady), generation
            )

    def _count(self, shown: PreviewResult, generation: int) -> None:
        if shown.series and shown.handling != "reject":
            self.traces.add(shown, lambda: generation == self._generation)
        with self._changed:
            state, steady, scores = self.state, shown.verdict, self.state.scores
            if shown.verdict is not None and generation == self._generation:
                steadied = self._steadier.add(shown.verdict, time.monotonic())
                steady = shown.verdict if self._paused else steadied
                scores = *scores[1 - _HISTORY :], shown.verdict.score / shown.verdict.threshold
            if generation == self._generation:
                rate = 0.0 if self._paused else self._rate.tick()
                count = state.volumes + 1
                self.state = PreviewState(shown, "", "", count, rate, state.skipped, steady, scores)
