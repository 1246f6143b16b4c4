"""The verdict on a frame and its volume, in figures and in words."""

from collections import Counter, deque
from dataclasses import asdict, dataclass
from typing import Self

# The causes for which a frame can be flagged.
UNFAMILIAR, CALIBRATION, SATURATION, DARK = "unfamiliar", "calibration", "saturation", "dark"
LEVELS, BRIGHT_FIELD, RANGE, PSF = "levels", "bright-field", "range", "psf"
# With these causes the frame itself is sound, and only its reconstruction falls short.
_OF_A_SOUND_FRAME = "", RANGE, PSF, UNFAMILIAR

# A debouncer weighs at least this many verdicts, and follows a cause that has this share of them.
_MIN_RECENT_VERDICTS, _MAJORITY = 3, 0.75

# The state and the remedy of each cause.
_STATES_AND_REMEDIES = {
    "": ("No fault found", ""),
    UNFAMILIAR: (
        "Unfamiliar specimen",
        "The model has seen nothing like it. Compare with RLD, and fine-tune on these frames.",
    ),
    RANGE: (
        "Reaches past the z range",
        "That part of the specimen is missing from the volume. Choose a wider range, or have one "
        "found with --z auto (in the window, Fit z to the frame). A measured PSF goes no further "
        "than its bead stack.",
    ),
    PSF: (
        "The PSF does not fit",
        "Check the typed optics, then fit the PSF to such frames with plenoscope refine (in the "
        "window, Calibrate and then Refine).",
    ),
    CALIBRATION: (
        "Calibration does not fit",
        "The lenslets have drifted, the frame was flipped or turned, or the objective is not the "
        "scope's. Check the objective, the typed optics and how the frames are saved, and "
        "calibrate again.",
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
    """The outcome of the checks on one frame and its volume.

    A frame is `flagged` exactly when its `score` is over the `threshold`; it then has a `cause`.
    `distance` is ICD's Mahalanobis distance. It is the score too, unless a physical check fails
    by more. Without a detector (rld, refocus, or a model that has none) it is None, and the score
    is the worst physical check against a threshold of 1. `misfit` is the share of the frame that
    the volume leaves unexplained beyond its noise, where the method tells. `handling` is what
    became of the volume: "keep", "rld" (RLD's took its place) or "reject" (it is empty).

    `finding` gives the measured figure behind the cause in words, such as "the pupils have moved
    by 1.3 px". Without a cause it gives the misfit, if there is one. `beyond_share` is the share of
    the frame's light that comes from beyond the z range. Where the check on the pupils fails,
    `pupil_shift_px` is how far they have moved, and `pupil_growth` the share by which they are
    wider than the scope's. Earlier releases stored none of these four.
    """

    score: float
    threshold: float
    flagged: bool
    cause: str = ""
    distance: float | None = None
    misfit: float | None = None
    handling: str = "keep"
    finding: str = ""
    beyond_share: float | None = None
    pupil_shift_px: float | None = None
    pupil_growth: float | None = None

    @property
    def state(self) -> str:
        """A short label for the user, such as "No fault found" or "Saturated"."""
        return _STATES_AND_REMEDIES[self.cause][0]

    @property
    def summary(self) -> str:
        """The `state` and the `finding` as a sentence."""
        return f"{self.state} ({self.finding})." if self.finding else f"{self.state}."

    @property
    def remedy(self) -> str:
        """Advice on what the user can do about the cause, or "" if there is none."""
        return _STATES_AND_REMEDIES[self.cause][1]

    @property
    def trusted(self) -> bool:
        """Whether all checks were made and none failed. It does not say that the volume is true."""
        return not self.flagged

    @property
    def frame_is_sound(self) -> bool:
        """Whether the raw frame can be used, if need be with other planes, PSF or model."""
        return self.cause in _OF_A_SOUND_FRAME

    @property
    def calls_for_fine_tuning(self) -> bool:
        """Whether the frame is sound but its specimen unfamiliar, so that fine-tuning can help.

        An unfamiliar specimen has another cause if it also reaches past the range, for example.
        """
        far = self.distance is not None and self.distance > self.threshold
        return self.cause == UNFAMILIAR or (self.frame_is_sound and far)


class PreviewVerdict(Verdict):
    """The verdict on a volume at reduced detail, which can find a fault but not rule one out.

    Binned pixels hide a drift of the lenslets, and coarse voxels an unfamiliar specimen.
    """

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        """Return the same verdict, marked as a preview's."""
        return cls(**asdict(verdict))

    @property
    def state(self) -> str:
        """A short label for the user, such as "Preview: not fully checked"."""
        found = super().state if self.flagged else "not fully checked"
        return f"Preview: {found[0].lower()}{found[1:]}"

    @property
    def remedy(self) -> str:
        """The advice for the cause, followed by how to get a full verdict."""
        return f"{super().remedy} Pause for the verdict at full detail.".lstrip()

    @property
    def trusted(self) -> bool:
        """A preview is never trusted, because it is not fully checked."""
        return False


def all_verdict_states() -> list[str]:
    """Return every label that a verdict's `state` can be, so that a widget can fit the longest."""
    kinds = Verdict, PreviewVerdict
    return [
        kind(0, 1, bool(cause), cause).state for kind in kinds for cause in _STATES_AND_REMEDIES
    ]


class VerdictDebouncer:
    """A filter that steadies a stream of verdicts, so that an indicator does not blink.

    What is shown changes when another cause has had three quarters of the last `window_s`
    seconds' verdicts, or of the last three where frames are slow. Flagged verdicts that disagree
    on the cause still count together against those that found no fault.
    """

    def __init__(self, window_s: float = 2.0) -> None:
        self._window_s = window_s
        self._recent: deque[tuple[float, Verdict]] = deque()
        self.shown: Verdict | None = None

    def add(self, verdict: Verdict, time_s: float) -> Verdict:
        """Take the next verdict, and return the one to show: the newest with the prevailing cause.

        `time_s` may come from any clock that runs forwards.
        """
        recent = self._recent
        recent.append((time_s, verdict))
        while len(recent) > _MIN_RECENT_VERDICTS and recent[0][0] < time_s - self._window_s:
            recent.popleft()
        cause = (self.shown or verdict).cause
        counts, enough = Counter(one.cause for _, one in recent), _MAJORITY * len(recent)
        commonest, count = counts.most_common(1)[0]
        if count >= enough or not counts[cause]:
            cause = commonest
        elif not cause and len(recent) - counts[""] >= enough:
            cause = (counts - Counter({"": len(recent)})).most_common(1)[0][0]
        self.shown = next(one for _, one in reversed(recent) if one.cause == cause)
        return self.shown
