from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class TuningReport:
    """`model` is the new one in the history, or None if none is offered.

    `held_out_db` has (seconds, score) from the start on: the PSNR against true stacks if
    `supervised`, and else how well hidden pixels are predicted. The kept weights gain `gain_db` in
    it, and `standard_db` of PSNR on standard specimens. `left_out` names what was of no use.
    """

    model: Path | None
    message: str
    frames: int
    supervised: bool
    steps: int
    seconds: float
    held_out_db: list[tuple[float, float]]
    gain_db: float
    standard_db: float
    left_out: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Update:
    """`share` is of the training, and `gain_db` is the newest on the held-out frames."""

    message: str
    share: float | None = None
    step: int = 0
    loss: float = 0.0
    gain_db: float = 0.0


def left_out_text(reasons: list[str]) -> str:
    """For the end of a message."""
    some = "; ".join(reasons[:3]) + "; and more" * (len(reasons) > 3)
    return f" (left out: {some})" if reasons else ""
