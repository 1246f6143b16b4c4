"""Fine-tuning in a process of its own, watched from one that has no torch."""

import multiprocessing
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from lfcore.calibration.scope import Scope
from lfcore.common.errors import error_message

from .queue import tuning_folder
from .report import TuningReport, Update, left_out_text

_UNCHANGED = "The model in use and the queue are as they were."


@dataclass(frozen=True)
class TuningStatus:
    """`curve` has an update for each step so far. A run that has ended has a `report`, or has
    `failed`, or else was cancelled. `message` tells the user, at every stage."""

    running: bool = True
    message: str = "Starting"
    share: float | None = None
    curve: tuple[Update, ...] = ()
    report: TuningReport | None = None
    failed: bool = False


class TuningProcess:
    """Starts `finetune` on the scope's queue, with these `settings`. Callers poll `status`.

    It takes half of the cores, and leaves the rest to the preview. It ends if its parent does.
    """

    def __init__(self, scope: Scope, **settings: Any) -> None:
        self.status = TuningStatus()
        self._cancelled = False
        settings["folder"] = tuning_folder(settings.get("folder"))
        context = multiprocessing.get_context("spawn")
        self._pipe, childs_end = context.Pipe()
        self._process = context.Process(target=_work, args=(childs_end,), daemon=True)
        self._process.start()
        childs_end.close()
        self._listener = threading.Thread(target=self._listen, args=(scope, settings), daemon=True)
        self._listener.start()

    @property
    def pid(self) -> int | None:
        return self._process.pid

    def cancel(self) -> None:
        """At once. All that the process writes is whole or absent, so it is simply ended."""
        self._cancelled = True
        self._process.kill()

    def wait(self, timeout_s: float | None = None) -> TuningStatus:
        self._listener.join(timeout_s)
        return self.status

    def _listen(self, scope: Scope, settings: dict[str, Any]) -> None:
        news: Update | TuningReport | str | None = None
        with suppress(EOFError, OSError), self._pipe:
            # Sent from here, because a scope's frames fill the pipe until the child is up.
            self._pipe.send((scope, settings))
            while isinstance(news := self._pipe.recv(), Update):
                curve = self.status.curve + (news,) * bool(news.step)
                self.status = TuningStatus(True, news.message, news.share, curve)
        self._process.join()
        ended = replace(self.status, running=False)
        if isinstance(news, TuningReport):
            message = f"{news.message.removesuffix('.')}{left_out_text(news.left_out)}."
            self.status = replace(ended, message=message, share=1.0, report=news)
        elif self._cancelled:
            self.status = replace(ended, message=f"Fine-tuning was cancelled. {_UNCHANGED}")
        else:
            if not isinstance(news, str):
                news = (
                    f"its process ended with code {self._process.exitcode}, perhaps out of memory"
                )
            message = f"Fine-tuning failed: {news}. {_UNCHANGED}"
            self.status = replace(ended, message=message, failed=True)


def _work(pipe: Any) -> None:
    """Sending to a parent that has gone raises, and so ends the training."""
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
