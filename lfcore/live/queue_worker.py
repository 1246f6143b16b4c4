"""The thread that keeps the fine-tune queue and the model history for the live view."""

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
    """What there is for the microscope of `scope`."""

    scope: Scope | None = None
    entries: tuple[QueueEntry, ...] = ()
    models: tuple[TunedModel, ...] = ()
    offered: TunedModel | None = None
    chosen: Path | None = None


class QueueWorker:
    """Callers poll `state`, so that neither the window nor the preview waits for the disk.

    It looks at the disk after each command. `refresh` finds what other processes have changed.
    """

    def __init__(self, tell: Callable[[str], None]) -> None:
        self.state, self.queue, self.history = QueueState(), TuningQueue(), ModelHistory()
        self._tell, self._scope = tell, self.state.scope
        self._flagged: PreviewResult | None = None
        self._told: set[str] = set()
        self._commands: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="keeper", daemon=True)
        self.thread.start()

    def use_scope(self, scope: Scope | None) -> None:
        self._commands.put(lambda: setattr(self, "_scope", scope))

    def collect(self, shown: PreviewResult) -> None:
        """Queue the frame if its verdict calls for that. Of those that wait, the newest counts."""
        if shown.verdict is not None and shown.verdict.calls_for_fine_tuning:
            self._flagged = shown
            self.refresh()

    def add(self, shown: PreviewResult) -> QueueEntry | None:
        """By hand, on the caller's thread. None for a near-duplicate."""
        return self._add(shown, by_hand=True)

    def choose(self, scope: Scope, model: Path | None) -> None:
        self._commands.put(lambda: self.history.choose(scope, model))

    def refresh(self) -> None:
        if self._commands.empty():  # Frames may come faster than the disk takes them.
            self._commands.put(lambda: None)

    def close(self) -> None:
        self._commands.put(None)

    def _add(self, shown: PreviewResult, *, by_hand: bool) -> QueueEntry | None:
        frame, scope, verdict = shown.capture.pixels, shown.capture.scope, shown.verdict
        if frame is None or scope is None:
            return None
        volume = None if verdict and verdict.handling == "reject" else shown.volume.data
        return self.queue.add(frame, scope, verdict, volume=volume, by_hand=by_hand)

    def _run(self) -> None:
        for command in iter(self._commands.get, None):
            try:
                command()
                flagged, self._flagged = self._flagged, None
                if flagged is not None:
                    self._add(flagged, by_hand=False)
                self._look()
            except Exception as error:
                self._complain(error)

    def _complain(self, error: Exception) -> None:
        """Once, and not at each look."""
        if (complaint := error_message(error)) not in self._told:
            self._told.add(complaint)
            self._tell(complaint)

    def _look(self) -> None:
        scope, history, state = self._scope, self.history, QueueState()
        if scope is not None:
            entries, models = tuple(self.queue.entries(scope)), tuple(history.models(scope))
            state = QueueState(
                scope, entries, models, history.offered(scope), history.chosen(scope)
            )
        for problem in history.problems.values():
            self._complain(problem)
        if state != self.state:
            self.state = state
