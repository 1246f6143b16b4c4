"""What a scope's white frame shows, set against its typed optics."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lfcore.common.errors import InputError
from lfcore.optics.aberrations import is_as_typed, is_usual
from lfcore.optics.parameters import Optics

from .pupil_shapes import PupilShape, RegionShape, shapes_by_region
from .scope import LensletScope, Scope, as_scope
from .slips import PITCH_AS_TYPED, Candidate, candidates
from .white_fit import LEAST_PIXELS, MOST_MISFIT, CellFit, WhiteCells, fit_cell

# A region's pupil is told of if its ellipticity, or its width, is this far from the usual one's.
_NOTABLE_CHANGE = 0.05
# It takes this score to call a value wrong, because one weak hint often holds by chance.
_CLEAR_SCORE = 2


@dataclass(frozen=True)
class MeasuredPupil:
    """The pupil of a white frame: the `fit` of the model, its `shape`, and that of each region.

    `blur_px` is the σ of the optics' own blur, without that of resampling. `candidates` are the
    typed values that could each explain its width, the likeliest first.
    """

    fit: CellFit
    blur_px: float
    shape: PupilShape
    regions: list[RegionShape]
    candidates: list[Candidate]


@dataclass(frozen=True)
class WhiteReport:
    """The measured pitch and `pupil` of a white frame, beside the typed `optics`.

    If the pupil could not be measured it is None, and `problem` says why.
    """

    optics: Optics
    pitch_px: float
    pupil: MeasuredPupil | None
    problem: str = ""

    @property
    def doubts_optics(self) -> bool:
        """Whether a typed value that shapes the PSF is probably wrong."""
        if self.pupil is None:
            return False
        # Relays give magnifications of any value, so an unusual one is no sign of a slip.
        scores = [c.score for c in self.pupil.candidates if c.key != "magnification"]
        return not is_usual(self.pupil.fit.aberrations) or max(scores, default=0) >= _CLEAR_SCORE

    @property
    def likely_slip(self) -> Candidate | None:
        """The typed value that is most probably wrong, or None if the hints single none out."""
        if self.pupil is None or not self.doubts_optics or not self.pupil.candidates:
            return None
        first, *others = self.pupil.candidates
        leads = all(first.score > other.score for other in others)
        return first if leads and first.score >= _CLEAR_SCORE else None

    def lines(self) -> list[str]:
        """Return the report as sentences, with one subject on each line."""
        if self.pupil is None:
            return [self._pitch_line(), f"The pupil was not measured, because {self.problem}."]
        pupil, fitted = self.pupil, self.pupil.fit.aberrations
        return [
            self._pitch_line(),
            f"Pupil: {self.optics.pupil_fill * fitted.pupil_size:.3f} lenslets wide, and "
            f"{self.optics.pupil_fill:.3f} as typed ({fitted.pupil_size - 1:+.1%}). Its rim is "
            f"{fitted.edge_transmission:.0%} as bright as an ideal one's, and is blurred by "
            f"{pupil.blur_px:.1f} px.",
            f"Shape: {_in_words(pupil.shape)}. {_field_in_words(pupil)}".strip(),
            *self._finding_lines(pupil),
        ]

    def summary(self) -> dict[str, Any]:
        """Return the report as plain values, as `calibrate --json` prints them."""
        slip, pupil = self.likely_slip, self.pupil
        return {
            "pitch_px": {"measured": self.pitch_px, "typed": self.optics.pitch_px},
            "pupil": pupil and self._pupil_summary(pupil),
            "doubts_optics": self.doubts_optics,
            "likely_slip": slip and slip.key,
            "candidates": [
                {"key": c.key, "typed": c.typed, "needed": c.needed, "hints": list(c.hints)}
                for c in (pupil.candidates if pupil else [])
            ],
        }

    def _pupil_summary(self, pupil: MeasuredPupil) -> dict[str, Any]:
        fitted, typed = pupil.fit.aberrations, self.optics.pupil_fill
        return {
            **asdict(pupil.shape),
            "width_lenslets": typed * fitted.pupil_size,
            "typed_width_lenslets": typed,
            "size": fitted.pupil_size,
            "edge_transmission": fitted.edge_transmission,
            "blur_px": pupil.blur_px,
            "misfit": pupil.fit.misfit,
            "typed_misfit": pupil.fit.typed_misfit,
            "regions": [{"place": r.place, **asdict(r.shape)} for r in pupil.regions],
        }

    def _pitch_line(self) -> str:
        ratio, slip = self.pitch_px / self.optics.pitch_px, self.likely_slip
        line = (
            f"Pitch: {self.pitch_px:.3f} px, and {self.optics.pitch_px:.3f} as typed "
            f"({ratio - 1:+.1%})."
        )
        if abs(ratio - 1) <= PITCH_AS_TYPED or (slip and slip.key == "lenslet_pitch_um"):
            return line
        return (
            f"{line} If a relay makes pixel_size_um {self.optics.pixel_size_um / ratio:.3g}, that "
            f"does no harm; otherwise lenslet_pitch_um must be "
            f"{self.optics.lenslet_pitch_um * ratio:.4g}."
        )

    def _finding_lines(self, pupil: MeasuredPupil) -> list[str]:
        if is_as_typed(pupil.fit.aberrations):
            return ["The pupil's width agrees with the typed optics."]
        slip = self.likely_slip
        others = ", or ".join(_needed_in_words(c) for c in pupil.candidates if c is not slip)
        if not self.doubts_optics:
            return [
                "A slightly small pupil with a dim rim is usual for a real objective, and no sign "
                f"of a slip. The width alone would also fit {others}."
            ]
        if slip is None:
            found = "A typed value is probably wrong, but the frame cannot tell which. It would "
            found += f"fit {others}."
        else:
            found = f"The likely slip is {slip.key}. The frame fits {_needed_in_words(slip)}: "
            found += "; ".join(slip.hints) + "."
            found += f" The width alone would also fit {others}." if others else ""
        return [
            found,
            "Check these values, and calibrate again. A fitted pupil makes up for a wrong "
            "numerical_aperture, but any other slip gives volumes a wrong scale.",
        ]


def white_report(scope: Scope | str | Path) -> WhiteReport | None:
    """Measure a scope's white frame against its typed optics, or return None if it has none."""
    if not isinstance(scope := as_scope(scope), LensletScope):
        raise InputError(f"{scope.name} is of a Fourier microscope; see views_report")
    if scope.white is None:
        return None
    optics, pitch_px, white = scope.optics, scope.grid.pitch_px, WhiteCells.of(scope)
    if white is None:
        return WhiteReport(optics, pitch_px, None, "the white frame shows no pupils")
    if scope.pixels < LEAST_PIXELS:
        return WhiteReport(optics, pitch_px, None, f"lenslets are under {LEAST_PIXELS} px wide")
    if (cell := white.pupil()) is None:
        return WhiteReport(optics, pitch_px, None, "the white frame is saturated")
    fit = fit_cell(optics, cell)
    if fit.misfit > MOST_MISFIT:
        problem = (
            "its image is like no disc that these optics could give; check numerical_aperture, "
            "magnification and lenslet_focal_length_um, and that the field was evenly bright"
        )
        return WhiteReport(optics, pitch_px, None, problem)
    size, resampling_px = fit.aberrations.pupil_size, white.resampling_blur_px
    blur_px = fit.aberrations.relay_blur_lenslets * pitch_px
    suspects = []
    if not is_as_typed(fit.aberrations):
        suspects = candidates(optics, size, pitch_px, cell, resampling_px / pitch_px)
    pupil = MeasuredPupil(
        fit=fit,
        blur_px=math.sqrt(max(blur_px**2 - resampling_px**2, 0)),
        shape=PupilShape.of(cell, optics.pupil_fill * size),
        regions=shapes_by_region(white, optics.pupil_fill * size),
        candidates=suspects,
    )
    return WhiteReport(optics, pitch_px, pupil)


def _needed_in_words(candidate: Candidate) -> str:
    digits = 4 if candidate.needed >= 1000 else 3
    needed = float(f"{candidate.needed:.{digits}g}")
    return f"{candidate.key} = {needed:g} (typed {candidate.typed:g})"


def _in_words(shape: PupilShape) -> str:
    return (
        f"{shape.ellipticity:.0%} out of round, {math.hypot(*shape.centre):.0%} of its radius off "
        f"the grid, and {math.hypot(*shape.tilt):.0%} brighter at one side than in the middle"
    )


def _field_in_words(pupil: MeasuredPupil) -> str:
    """Return a sentence on the region whose pupil is least like the usual one."""

    def width(region: RegionShape) -> float:
        return region.shape.width_lenslets / pupil.shape.width_lenslets

    def change(region: RegionShape) -> float:
        return max(abs(region.shape.ellipticity - pupil.shape.ellipticity), abs(width(region) - 1))

    if not pupil.regions:
        return ""
    oddest = max(pupil.regions, key=change)
    if change(oddest) < _NOTABLE_CHANGE:
        return "It is much the same over the field."
    return (
        f"It changes most at the field's {oddest.name}, where it is "
        f"{oddest.shape.ellipticity:.0%} out of round and {width(oddest):.0%} as wide; the flat "
        "field corrects for that."
    )
