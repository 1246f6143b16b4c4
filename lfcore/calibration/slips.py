"""Which typed value may be wrong, when a white frame shows a pupil of another width.

The width is in proportion to NA·gap/(M·pitch), so a change in any one of these explains it. Only
hints tell them apart: the measured pitch, the shape of the rim where the optics are clean, and
whether a value is one that makers sell.
"""

from dataclasses import dataclass, replace

import numpy as np

from lfcore.common.errors import InputError
from lfcore.lenslets.grid import Doubles
from lfcore.optics.aberrations import IDEAL
from lfcore.optics.parameters import Optics

from .white_fit import misfit_at_best_size

# A relay moves the pitch on the sensor by up to this share without anyone having typed wrongly.
PITCH_AS_TYPED = 0.03
# The rim is a hint only if some candidate explains the cell to this rms share of its contrast, with
# no flaw in the optics. It speaks against those that miss by this many times as much.
_CLEAN_MISFIT, _WORSE_MISFIT = 0.025, 1.4
# What each hint adds to a candidate's score. A value that makers sell adds 1.
_RIM_SCORE, _PITCH_SCORE = 3, 6

# A typed value, and a measured one, count as one that makers sell if they are within these shares.
_TYPED_MATCH, _MEASURED_MATCH = 0.002, 0.012
_APERTURES = (
    *(0.1, 0.13, 0.16, 0.2, 0.25, 0.28, 0.3, 0.35, 0.4, 0.42, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7),
    *(0.75, 0.8, 0.85, 0.9, 0.95, 1, 1.05, 1.1, 1.15, 1.2, 1.25, 1.27, 1.3, 1.35, 1.4, 1.42),
    *(1.45, 1.46, 1.49),
)
_MAGNIFICATIONS = 2, 4, 5, 10, 16, 20, 25, 32, 40, 50, 60, 63, 100
# Makers design their objectives for tube lenses of these focal lengths, and users mix them.
_TUBE_LENSES_MM = 165, 180, 200
_LENSLET_F_NUMBERS = 8, 10, 12, 14, 15, 20, 21, 25, 28, 30, 40
_FOCAL_LENGTH_STEP_UM = 500


@dataclass(frozen=True)
class Candidate:
    """A key of the optics whose `typed` value would explain the width if it were `needed`.

    `score` sums the hints that speak for it, and `hints` gives them in words.
    """

    key: str
    typed: float
    needed: float
    score: int
    hints: tuple[str, ...]


def candidates(
    optics: Optics, size: float, pitch_px: float, cell: Doubles, blur_lenslets: float
) -> list[Candidate]:
    """Return the typed values that could each explain a pupil's `size`, the likeliest first.

    `pitch_px` is the measured pitch, and `cell` the (N, N) mean cell, which resampling has blurred
    by `blur_lenslets`. Values that no microscope could have are left out.
    """
    needed = {
        "numerical_aperture": optics.numerical_aperture * size,
        "lenslet_focal_length_um": optics.lenslet_focal_length_um * size,
        "magnification": optics.magnification / size,
        "sensor_distance_um": optics.sensor_gap_um * size,
    }
    if optics.sensor_distance_um is not None:
        del needed["lenslet_focal_length_um"]  # It does not set the width then.
    pitch = pitch_px / optics.pitch_px
    if abs(pitch - 1) > PITCH_AS_TYPED and abs(size * pitch - 1) < abs(size - 1) / 2:
        needed["lenslet_pitch_um"] = optics.lenslet_pitch_um * pitch
    flawless, misfits = replace(IDEAL, relay_blur_lenslets=blur_lenslets), {}
    for key, value in needed.items():
        try:
            mended = replace(optics, **{key: value})  # type: ignore[arg-type]
        except InputError:
            continue
        misfits[key] = misfit_at_best_size(mended, flawless, cell)
    best = min(misfits.values(), default=np.inf)
    suited = [key for key, misfit in misfits.items() if misfit <= _WORSE_MISFIT * best]
    rim_tells = best < _CLEAN_MISFIT and len(suited) < len(misfits)

    found = []
    for key in misfits:
        typed = getattr(optics, key) or optics.sensor_gap_um
        sold = _sold_values(optics, key)
        hints = {
            "the measured pitch agrees": _PITCH_SCORE * (key == "lenslet_pitch_um"),
            "the rim's shape agrees": _RIM_SCORE * (rim_tells and key in suited),
            "that is a common value": int(_is_among(needed[key], sold, _MEASURED_MATCH)),
            "the typed one is unusual": int(
                bool(sold) and not _is_among(typed, sold, _TYPED_MATCH)
            ),
        }
        reasons = tuple(hint for hint, score in hints.items() if score)
        found.append(Candidate(key, typed, needed[key], sum(hints.values()), reasons))
    return sorted(found, key=lambda candidate: -candidate.score)


def _sold_values(optics: Optics, key: str) -> list[float]:
    """Return the values of a key that makers commonly sell, or none where there is no such list."""
    if key == "numerical_aperture":
        return [*_APERTURES]
    if key == "magnification":
        ratios = {used / meant for used in _TUBE_LENSES_MM for meant in _TUBE_LENSES_MM}
        return [engraved * ratio for engraved in _MAGNIFICATIONS for ratio in ratios]
    if key == "lenslet_focal_length_um":
        matched = [number * optics.lenslet_pitch_um for number in _LENSLET_F_NUMBERS]
        return [*matched, *range(_FOCAL_LENGTH_STEP_UM, 20_000, _FOCAL_LENGTH_STEP_UM)]
    return []


def _is_among(value: float, values: list[float], share: float) -> bool:
    return any(abs(value / other - 1) <= share for other in values)
