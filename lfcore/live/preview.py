"""The thread that reconstructs the newest frame, over and over."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from lfcore.acquisition.sources import CapturedFrame
from lfcore.analysis.traces import TraceStore
from lfcore.calibration.derived_scopes import planes_covering
from lfcore.common.errors import InputError, error_message
from lfcore.common.preloading import preload_torch
from lfcore.common.progress import Cancelled, Progress, cancel_when
from lfcore.reconstruction.quality.verdict import Verdict, VerdictDebouncer

from .reconstructors import PreviewRequest, PreviewResult, PreviewSettings, ReconstructorCache

# The z of the first and of the last plane, in µm.
DepthRange = tuple[float, float]
_T = TypeVar("_T")

_PREPARING, _REFINING = "Preparing the reconstruction", "Computing full detail"

# Full detail is computed once no frame has come for this long: while paused, where the wait lets
# the user scrub, and while playing, where the source is slow or waits for a trigger.
_REFINE_PAUSED_S, _REFINE_PLAYING_S = 0.25, 2.0
# After a failure, frames with the same settings and scope are passed over for this long.
_RETRY_S = 5.0
# How often a caller who waits for the worker checks that it still wants it.
_POLL_S = 0.05
# How many of the last frames' scores are kept for the verdict's plot.
_MAX_SCORES = 100
_RATE_WINDOW_S = 3.0
# The preview yields the processor to the recorder and the window.
_NICENESS = 5


@dataclass(frozen=True)
class PreviewState:
    """A preview state is a snapshot of the preview, with the volume on show as `result`.

    `busy` names slow work that is under way, and `problem` says why there is no volume. `volumes`
    counts those made with the present source and settings, and `skipped` the frames that a newer
    one replaced. `steady` is the verdict to show, debounced so that it does not blink. `scores`
    are the last frames' scores divided by their threshold, oldest first.
    """

    result: PreviewResult | None = None
    busy: str = ""
    problem: str = ""
    volumes: int = 0
    volumes_per_second: float = 0.0
    skipped: int = 0
    steady: Verdict | None = None
    scores: tuple[float, ...] = ()


class RateMeter:
    """A rate meter averages over the last few seconds, or the last two events if they are rarer."""

    def __init__(self) -> None:
        self._times: deque[float] = deque()

    def tick(self) -> float:
        """Count an event, and return the events per second."""
        times, now = self._times, time.perf_counter()
        times.append(now)
        while len(times) > 2 and now - times[0] > _RATE_WINDOW_S:
            times.popleft()
        return (len(times) - 1) / (now - times[0]) if now > times[0] else 0.0


@dataclass(frozen=True)
class _Errand:
    """An errand is `work` that another thread has asked of the worker, and its future `answer`."""

    work: Callable[[], Any]
    is_cancelled: Callable[[], bool]
    answer: Future[Any]

    def run(self) -> None:
        if self.is_cancelled():
            self.answer.cancel()
        elif self.answer.set_running_or_notify_cancel():
            try:
                with cancel_when(self.is_cancelled):
                    self.answer.set_result(self.work())
            except Exception as error:
                self.answer.set_exception(error)


class PreviewWorker:
    """A preview worker reconstructs the newest frame on its own `thread`, and samples its `traces`.

    Any thread may call its methods, and poll `state` and `settings`. Everything slow, loading torch
    included, happens on the worker's thread. Each change of source or settings raises a generation
    number. Work for an older generation stops at its next `check_cancelled`, and is never shown.
    """

    def __init__(self) -> None:
        self.state, self.settings, self.traces = PreviewState(), PreviewSettings(), TraceStore()
        self._changed = threading.Condition()
        self._generation, self._frames_per_second = 0, 0.0
        self._newest: CapturedFrame | None = None
        self._pending: CapturedFrame | None = None  # The newest frame, until work on it begins.
        self._left_coarse: PreviewResult | None = None  # The user cancelled its full detail.
        self._errands: list[_Errand] = []
        self._paused, self._closed = True, False
        self._rate, self._debouncer = RateMeter(), VerdictDebouncer()
        self._reconstructors = ReconstructorCache()
        self._failed_attempt: object = None
        self._retry_at = 0.0
        self.thread = threading.Thread(target=self._run, name="preview", daemon=True)
        self.thread.start()

    def offer(self, capture: CapturedFrame, frames_per_second: float = 0.0) -> None:
        """Make this the next frame to reconstruct, in place of one that still waits.

        `frames_per_second` is the source's rate, or 0 where that is not known.
        """
        with self._changed:
            if self._pending is not None and self.state.volumes and not self._paused:
                self.state = replace(self.state, skipped=self.state.skipped + 1)
            self._pending = self._newest = capture
            self._frames_per_second = frames_per_second
            self._changed.notify_all()

    def change(self, settings: PreviewSettings) -> None:
        """Cancel the work under way, and reconstruct the newest frame with these settings."""
        with self._changed:
            self.settings, self._pending = settings, self._newest
            self._restart(replace(self.state, busy="", problem="", volumes=0, skipped=0))

    def cancel(self) -> None:
        """Stop the slow work that `state.busy` names.

        If that is full detail, the coarse volume stays on show. Otherwise the preview is switched
        off, because the next frame would only begin the same set-up again.
        """
        with self._changed:
            if self.state.busy == _REFINING:
                self._left_coarse = self.state.result
                self._restart(replace(self.state, busy=""))
            else:
                self.change(replace(self.settings, method=None))

    def clear(self) -> None:
        """Forget the frame and the volume on show, and cancel the work on them."""
        with self._changed:
            self._pending = self._newest = None
            self._restart(PreviewState())

    def pause(self, paused: bool) -> None:
        """Note whether the source is paused. If so, full detail comes sooner."""
        with self._changed:
            self._paused, self._rate = paused, RateMeter()
            self.state = replace(self.state, volumes_per_second=0.0)
            self._changed.notify_all()

    def full_detail(
        self, result: PreviewResult, settings: PreviewSettings, progress: Progress
    ) -> PreviewResult:
        """Return the frame of `result`, reconstructed at full detail with `settings`.

        It waits for the worker, so call it from a thread of its own. It raises `Cancelled` once
        `progress` is cancelled or the preview is closed.
        """
        if result.detail is None:
            return result
        request = PreviewRequest(
            result.capture, settings, lambda: progress.cancelled or self._closed
        )
        return self._wait_for(
            lambda: self._reconstructors.at_full_detail(request), request.is_cancelled
        )

    def suggest_depths(self, capture: CapturedFrame, progress: Progress) -> DepthRange:
        """Return the z of the first and the last plane that span a frame's light.

        It waits for the worker, and can be cancelled, as `full_detail` does.
        """
        return self._wait_for(
            partial(_suggested_depths, capture), lambda: progress.cancelled or self._closed
        )

    def suggest_depths_when_idle(self, capture: CapturedFrame) -> Future[DepthRange]:
        """Return the future result of `suggest_depths`. Any other work breaks the search off."""

        def is_cancelled() -> bool:
            return (
                self._closed or self._newest is not capture or bool(self._pending or self._errands)
            )

        return self._submit(partial(_suggested_depths, capture), is_cancelled)

    def close(self) -> None:
        """Cancel the work under way, and ask the thread to end."""
        with self._changed:
            self._closed = True
            self._restart(self.state)

    def _submit(self, work: Callable[[], _T], is_cancelled: Callable[[], bool]) -> Future[_T]:
        """Have the worker's thread call `work` before its next frame, unless it is cancelled."""
        answer: Future[_T] = Future()
        with self._changed:
            self._errands.append(_Errand(work, is_cancelled, answer))
            self._changed.notify_all()
        return answer

    def _wait_for(self, work: Callable[[], _T], is_cancelled: Callable[[], bool]) -> _T:
        """Return what `work` gives on the worker's thread, or raise `Cancelled`."""
        answer = self._submit(work, is_cancelled)
        while not answer.done() or answer.cancelled():
            if is_cancelled():
                answer.cancel()
                raise Cancelled("the result is no longer wanted, or the preview is closed")
            wait([answer], _POLL_S)
        return answer.result()

    def _restart(self, state: PreviewState) -> None:
        """Begin a new generation with this state. The caller holds the lock."""
        self._generation += 1
        self.state, self._rate, self._debouncer = state, RateMeter(), VerdictDebouncer()
        self._changed.notify_all()

    def _update(self, generation: int, **changes: object) -> None:
        """Change fields of `state`, unless a newer generation has begun."""
        with self._changed:
            if generation == self._generation:
                self.state = replace(self.state, **changes)  # type: ignore[arg-type]

    def _run(self) -> None:
        if sys.platform == "linux":  # There a thread has its own priority, which torch's inherit.
            os.nice(_NICENESS)
        while not self._closed:
            self._step()
        self._reconstructors = ReconstructorCache()  # This frees the operators.

    def _step(self) -> None:
        """Wait for work, and do it. An errand comes before the newest frame."""
        with self._changed:
            capture, refining = self._wait_for_frame()
            generation, settings = self._generation, self.settings
            errand = self._errands.pop(0) if self._errands else None
            if errand is None:
                self._pending = None
        if errand is not None:
            errand.run()
            return
        if capture is None:
            return
        attempt = generation, capture.scope
        if attempt == self._failed_attempt and time.monotonic() < self._retry_at:
            return
        try:
            self._reconstruct(capture, settings, generation, refining=refining)
        except Cancelled:
            self._update(generation, busy="")
        except Exception as error:
            self._failed_attempt, self._retry_at = attempt, time.monotonic() + _RETRY_S
            problem = error_message(error)
            self._update(generation, result=None, steady=None, busy="", problem=problem)

    def _wait_for_frame(self) -> tuple[CapturedFrame | None, bool]:
        """Return the frame to work on, and whether it is the one on show, due for full detail.

        The frame may be None after an errand or `close`. The caller holds the lock.
        """
        since = time.monotonic()
        while not (self._closed or self._errands or self._pending):
            result, wait_s = self.state.result, None
            if result is not None and result.detail is not None and result is not self._left_coarse:
                delay_s = _REFINE_PAUSED_S if self._paused else _REFINE_PLAYING_S
                if (wait_s := since + delay_s - time.monotonic()) <= 0:
                    return result.capture, True
            self._changed.wait(wait_s)
        return None if self._closed else self._pending, False

    def _reconstruct(
        self, capture: CapturedFrame, settings: PreviewSettings, generation: int, *, refining: bool
    ) -> None:
        """Put a frame's volume on show. When `refining` to full detail, a new frame cancels it."""

        def is_cancelled() -> bool:
            return generation != self._generation or (refining and self._pending is not None)

        if capture.volume is not None:  # The source plays finished volumes.
            verdict = Verdict(**capture.verdict) if capture.verdict else None
            result = PreviewResult(capture.volume, capture, verdict, capture.series)
            self._publish(result, generation)
        elif capture.scope is None or settings.method is None:
            self._reconstructors = ReconstructorCache()
            self._update(generation, result=None, steady=None, problem="")
        elif refining:  # The frame was counted and traced when it first showed.
            self._update(generation, busy=_REFINING)
            request = PreviewRequest(capture, settings, is_cancelled)
            result = self._reconstructors.at_full_detail(request)
            self._update(generation, result=result, steady=result.verdict, busy="")
        else:
            before_set_up = partial(self._update, generation, busy=_PREPARING)
            result = self._reconstructors.at_preview_detail(
                PreviewRequest(capture, settings, is_cancelled, before_set_up),
                self._frames_per_second,
                hold_detail=bool(self.traces.regions),
            )
            self._publish(result, generation)

    def _publish(self, result: PreviewResult, generation: int) -> None:
        """Trace, count and show a new frame's volume, unless a newer generation has begun."""
        if result.series and result.handling != "reject":
            self.traces.add(result.to_time_point(), lambda: generation == self._generation)
        with self._changed:
            if generation != self._generation:
                return
            state, steady, scores = self.state, result.verdict, self.state.scores
            if (verdict := result.verdict) is not None:
                debounced = self._debouncer.add(verdict, time.monotonic())
                steady = verdict if self._paused else debounced
                scores = *scores[1 - _MAX_SCORES :], verdict.score / verdict.threshold
            self.state = PreviewState(
                result,
                volumes=state.volumes + 1,
                volumes_per_second=0.0 if self._paused else self._rate.tick(),
                skipped=state.skipped,
                steady=steady,
                scores=scores,
            )


def _suggested_depths(capture: CapturedFrame) -> DepthRange:
    preload_torch()
    from lfcore.reconstruction.depth_survey import specimen_depths

    assert capture.scope is not None and capture.pixels is not None
    if (range_um := specimen_depths(capture.scope, [capture.pixels])) is None:
        raise InputError("This frame is too dark or too featureless to find a range of z in.")
    return planes_covering(capture.scope, range_um)[:2]
