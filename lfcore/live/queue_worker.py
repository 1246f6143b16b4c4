"""The thread that reads and writes the fine-tune queue and the model history for the live view."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from lfcore.calibration.scope import Scope
from lfcore.common.errors import error_message
from lfcore.training.finetune.entries import QueueEntry
from lfcore.training.finetune.history import ModelHistory, TunedModel
from lfcore.training.finetune.queue import TuningQueue

from .reconstructors import PreviewResult


@dataclass(frozen=True)
class QueueState:
    """A queue state is a snapshot of the queued frames and tuned models of `scope`'s microscope.

    `entries` are oldest first, and `models` newest first. `offered` is a new model that the user
    has yet to take or decline. `chosen` is the model last chosen, or None for the shipped one.
    """

    scope: Scope | None = None
    entries: tuple[QueueEntry, ...] = ()
    models: tuple[TunedModel, ...] = ()
    offered: TunedModel | None = None
    chosen: Path | None = None


class QueueWorker:
    """A queue worker does the disk work of the fine-tune `queue` and the model `history`.

    It has its own `thread`, so that neither the window nor the preview waits for the disk. After
    each command it reads both again, and publishes them as `state`. Each problem is passed to
    `notify` once.
    """

    def __init__(self, notify: Callable[[str], None]) -> None:
        self.state, self.queue, self.history = QueueState(), TuningQueue(), ModelHistory()
        self._notify, self._scope = notify, self.state.scope
        self._flagged: PreviewResult | None = None
        self._reported: set[str] = set()
        self._commands: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="queue", daemon=True)
        self.thread.start()

    def use_scope(self, scope: Scope | None) -> None:
        """Make `state` describe the microscope of this scope."""
        self._commands.put(lambda: setattr(self, "_scope", scope))

    def collect(self, result: PreviewResult) -> None:
        """Queue the result's frame if its verdict calls for fine-tuning.

        If frames come faster than the disk takes them, the newest replaces the one that waits.
        """
        if result.verdict is not None and result.verdict.calls_for_fine_tuning:
            self._flagged = result
            self.refresh()

    def add(self, result: PreviewResult) -> QueueEntry | None:
        """Queue the result's frame whatever its verdict. This waits for the disk.

        Return the new entry, or None if the queue has a frame like it.
        """
        return self._add(result, by_hand=True)

    def choose(self, scope: Scope, model: Path | None) -> None:
        """Remember the model for the scope's microscope. None stands for the shipped one."""
        self._commands.put(lambda: self.history.choose(scope, model))

    def refresh(self) -> None:
        """Have the disk read again, to find what other threads and processes have changed."""
        if self._commands.empty():  # Any command that waits leads to a reading too.
            self._commands.put(lambda: None)

    def close(self) -> None:
        """Ask the thread to end, after the commands that wait."""
        self._commands.put(None)

    def _add(self, result: PreviewResult, *, by_hand: bool) -> QueueEntry | None:
        frame, scope = result.capture.pixels, result.capture.scope
        if frame is None or scope is None:
            return None
        volume = None if result.handling == "reject" else result.volume.data
        return self.queue.add(frame, scope, result.verdict, volume=volume, by_hand=by_hand)

    def _run(self) -> None:
        for command in iter(self._commands.get, None):
            try:
                command()
                flagged, self._flagged = self._flagged, None
                if flagged is not None:
                    self._add(flagged, by_hand=False)
                self._read_state()
            except Exception as error:
                self._report_once(error)

    def _read_state(self) -> None:
        scope, history, state = self._scope, self.history, QueueState()
        if scope is not None:
            entries, models = tuple(self.queue.entries(scope)), tuple(history.models(scope))
            offered, chosen = history.offered(scope), history.chosen(scope)
            state = QueueState(scope, entries, models, offered, chosen)
        for problem in history.problems.values():
            self._report_once(problem)
        if state != self.state:
            self.state = state

    def _report_once(self, error: Exception) -> None:
        if (message := error_message(error)) not in self._reported:
            self._reported.add(message)
            self._notify(message)
