"""One job of the Batch tab."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any


class State(Enum):
    WAITING = "Waiting"
    RUNNING = "Running"
    PAUSED = "Paused"
    DONE = "Done"
    INCOMPLETE = "Done, without some files"
    FAILED = "Failed"
    CANCELLED = "Cancelled"


@dataclass(eq=False)
class Job:
    """`arguments` are the command's. `estimate` is the result of its dry run. `share` is None
    until the job has begun its frames. `notes` are what went wrong.

    A job that another window is running is `elsewhere`. Its state in this window is paused, which
    is what it becomes if that window ends.
    """

    arguments: list[str]
    output: Path
    state: State = State.WAITING
    estimate: dict[str, Any] | None = None
    share: float | None = None
    text: str = ""
    notes: str = ""
    elsewhere: bool = False

    @property
    def inputs(self) -> list[str]:
        return self.arguments[: self.arguments.index("-o")]
