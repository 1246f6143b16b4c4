"""What a fine-tuning tells of its progress and its outcome. It needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path

_MAX_REASONS_SHOWN = 3


@dataclass(frozen=True)
class TuningUpdate:
    """The progress of a fine-tuning, at the start of a stage or after a step.

    `message` names the stage. `share` is how much of the training is done, and None before it
    begins. `loss` is a running mean, and `gain_db` the latest gain on the held-out frames.
    """

    message: str
    share: float | None = None
    step: int = 0
    loss: float = 0.0
    gain_db: float = 0.0


@dataclass(frozen=True)
class TuningReport:
    """The outcome of a fine-tuning. Its fields are the keys of `plenoscope finetune --json`.

    `model` is the new file in the history, or None if the run gave no better model. `held_out_db`
    holds (seconds, score) for each validation. The score is the PSNR against true stacks if
    `supervised`, and otherwise how well hidden pixels are predicted. The kept weights gain
    `gain_db` in that score, and `standard_db` of PSNR on standard specimens. `left_out` names each
    frame or stack that could not be used, with the reason.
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


def left_out_text(reasons: list[str]) -> str:
    """Return the first few reasons in brackets, for the end of a message, or nothing."""
    shown = "; ".join(reasons[:_MAX_REASONS_SHOWN])
    more = "; and more" if len(reasons) > _MAX_REASONS_SHOWN else ""
    return f" (left out: {shown}{more})" if reasons else ""
