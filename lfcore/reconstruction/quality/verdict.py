"""Whether a frame's volume can be trusted, in figures and in words. It needs no torch."""

from collections import Counter, deque
from dataclasses import asdict, dataclass
from typing import Self

UNFAMILIAR, CALIBRATION, SATURATION, DARK = "unfamiliar", "calibration", "saturation", "dark"
LEVELS, BRIGHT_FIELD = "levels", "bright-field"

# The state and the remedy of each cause.
_WORDS = {
    "": ("Trusted", ""),
    UNFAMILIAR: (
        "Unfamiliar specimen",
        "The model has seen nothing like it. Compare with RLD, and fine-tune on these frames.",
    ),
    CALIBRATION: (
        "Calibration does not fit",
        "The lenslets have drifted, the frame was flipped or turned, or the objective is not the "
        "scope's. Check the objective and how the frames are saved, and calibrate again.",
    ),
    SATURATION: ("Saturated", "Shorten the exposure, or lower the illumination or the gain."),
    DARK: (
        "Too little light",
        "Check the shutter and the light path, or raise the exposure or the illumination.",
    ),
    LEVELS: (
        "Levels were changed",
        "The frame is inverted, its dim pixels were cut off, or it is not at the scope's dark "
        "level. Use the camera's raw frames, and a dark frame that has the same settings.",
    ),
    BRIGHT_FIELD: (
        "Looks like bright field",
        "The specimen is darker than its background, as in transmitted light. Only a specimen "
        "that gives off light can be reconstructed. If this one does, as tissue with dark vessels "
        "does, the volume stands.",
    ),
}


@dataclass(frozen=True)
class Verdict:
    """A frame is `flagged` exactly when its `score` is over the `threshold`; it then has a `cause`.

    `distance` is ICD's Mahalanobis distance. It is the score too, unless a physical check fails
    by more. Without a detector (rld, refocus, or a model that has none) it is None, and the score
    is the worst physical check against a threshold of 1. `misfit` is the share of the frame that
    the volume leaves unexplained beyond its noise, where the method tells. `handling` is what
    became of the volume: "keep", "rld" (RLD's took its place) or "reject" (it is empty).
    """

    score: float
    threshold: float
    flagged: bool
    cause: str = ""
    distance: float | None = None
    misfit: float | None = None
    handling: str = "keep"

    @property
    def state(self) -> str:
        return _WORDS[self.cause][0]

    @property
    def remedy(self) -> str:
        return _WORDS[self.cause][1]

    @property
    def trusted(self) -> bool:
        return not self.flagged

    @property
    def calls_for_fine_tuning(self) -> bool:
        return self.cause == UNFAMILIAR


class PreviewVerdict(Verdict):
    """That of a volume at reduced detail. Binned pixels hide a drift of the lenslets, and coarse
    voxels an unfamiliar specimen, so it can find a fault and cannot rule one out."""

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        return cls(**asdict(verdict))

    @property
    def state(self) -> str:
        found = super().state if self.flagged else "not fully checked"
        return f"Preview: {found[0].lower()}{found[1:]}"

    @property
    def remedy(self) -> str:
        return f"{super().remedy} Pause for the verdict at full detail.".lstrip()

    @property
    def trusted(self) -> bool:
        return False


def all_verdict_states() -> list[str]:
    kinds = Verdict, PreviewVerdict
    return [kind(0, 1, bool(cause), cause).state for kind in kinds for cause in _WORDS]


class VerdictDebouncer:
    """Steadies a stream of verdicts, so that an indicator does not blink.

    What is shown changes when another cause has had three quarters of the last `window_s`
    seconds' verdicts, or of the last three where frames are slow. Flagged verdicts that disagree
    on the cause still count together against "trusted".
    """

    def __init__(self, window_s: float = 2.0) -> None:
        self._window_s = window_s
        self._recent: deque[tuple[float, Verdict]] = deque()
        self.shown: Verdict | None = None

    def add(self, verdict: Verdict, time_s: float) -> Verdict:
        """The verdict to show: the newest one of the cause that holds. `time_s` is any clock."""
        recent = self._recent
        recent.append((time_s, verdict))
        while len(recent) > 3 and recent[0][0] < time_s - self._window_s:
            recent.popleft()
        cause = (self.shown or verdict).cause
        counts, enough = Counter(one.cause for _, one in recent), 0.75 * len(recent)
        commonest, count = counts.most_common(1)[0]
        if count >= enough or not counts[cause]:
            cause = commonest
        elif not cause and len(recent) - counts[""] >= enough:
            cause = (counts - Counter({"": len(recent)})).most_common(1)[0][0]
        self.shown = next(one for _, one in reversed(recent) if one.cause == cause)
        return self.shown
