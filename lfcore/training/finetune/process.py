"""Fine-tuning in a process of its own, watched from one that has no torch."""

import multiprocessing
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from lfcore.calibration.scope import Scope
from lfcore.common.errors import error_message

from .queue import tuning_folder
from .report import TuningReport, TuningUpdate, left_out_text

_UNCHANGED = "The model in use and the queue are as they were."


@dataclass(frozen=True)
class TuningStatus:
    """The state of a `TuningProcess`, as the window shows it.

    `message` is for the user, at every stage. `share` is how much of the training is done, and
    `curve` has an update for each step so far. A run that is no longer `running` has a `report`,
    or has `failed`, or else was cancelled.
    """

    running: bool = True
    message: str = "Starting"
    share: float | None = None
    curve: tuple[TuningUpdate, ...] = ()
    report: TuningReport | None = None
    failed: bool = False


class TuningProcess:
    """A child process runs `finetune` on the scope's queue, with these keyword `settings`.

    It starts at once, and callers poll `status`. It takes half of the cores, and leaves the rest to
    the preview. It ends if its parent does.
    """

    def __init__(self, scope: Scope, **settings: Any) -> None:
        self.status = TuningStatus()
        self._cancelled = False
        settings["folder"] = tuning_folder(settings.get("folder"))
        context = multiprocessing.get_context("spawn")
        self._pipe, child_pipe = context.Pipe()
        self._process = context.Process(target=_run_in_child, args=(child_pipe,), daemon=True)
        self._process.start()
        child_pipe.close()
        self._listener = threading.Thread(target=self._listen, args=(scope, settings), daemon=True)
        self._listener.start()

    @property
    def pid(self) -> int | None:
        """The operating system's id of the child process."""
        return self._process.pid

    def cancel(self) -> None:
        """Kill the process. That is safe, as it writes every file atomically."""
        self._cancelled = True
        self._process.kill()

    def wait(self, timeout_s: float | None = None) -> TuningStatus:
        """Wait until the run ends or the time is up, and return the status then."""
        self._listener.join(timeout_s)
        return self.status

    def _listen(self, scope: Scope, settings: dict[str, Any]) -> None:
        """Turn the child's updates into `status`, until it sends a report or an error, or dies."""
        received: TuningUpdate | TuningReport | str | None = None
        with suppress(EOFError, OSError), self._pipe:
            # Sent from here, because a scope's frames fill the pipe until the child is up.
            self._pipe.send((scope, settings))
            while isinstance(received := self._pipe.recv(), TuningUpdate):
                curve = self.status.curve + (received,) * bool(received.step)
                self.status = TuningStatus(True, received.message, received.share, curve)
        self._process.join()
        ended = replace(self.status, running=False)
        if isinstance(received, TuningReport):
            message = f"{received.message.removesuffix('.')}{left_out_text(received.left_out)}."
            self.status = replace(ended, message=message, share=1.0, report=received)
        elif self._cancelled:
            self.status = replace(ended, message=f"Fine-tuning was cancelled. {_UNCHANGED}")
        else:
            if not isinstance(received, str):
                received = (
                    f"its process ended with code {self._process.exitcode}, perhaps out of memory"
                )
            message = f"Fine-tuning failed: {received}. {_UNCHANGED}"
            self.status = replace(ended, message=message, failed=True)


def _run_in_child(pipe: Any) -> None:
    """Fine-tune as the parent asks, and send it the updates, then the report or an error's text.

    Sending to a parent that has gone raises, and so ends the training.
    """
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        scope, settings = pipe.recv()
        import torch
        from tqdm import tqdm

        from .run import finetune

        tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leave behind.
        torch.set_num_threads(max(1, torch.get_num_threads() // 2))
        try:
            pipe.send(finetune(scope, watch=pipe.send, **settings))
        except ConnectionError:
            raise
        except Exception as error:
            pipe.send(error_message(error))
