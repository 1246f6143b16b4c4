"""A refinement in the user's terms and units, as text and as JSON values.

The text keeps to the characters that the code pages of Windows consoles have.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from lfcore.analysis.beads import BeadRow
from lfcore.calibration.scope import LensletScope
from lfcore.optics.aberrations import IDEAL, NAMES, ZERNIKE_ORDERS

from .result import Refinement

WAVES = "waves rms"
# A value is shown down to its uncertainty's first digit, with at most this many decimals.
_MAX_DECIMALS = 4


@dataclass(frozen=True)
class FittedValue:
    """One of the `Aberrations`, under the `key` and in the `unit` that users see.

    `typed` is that of the ideal microscope, and `before` that of the scope that was refined.
    `uncertainty` is the standard error, or None if this refinement did not fit the value.
    """

    key: str
    label: str
    unit: str
    typed: float
    before: float
    value: float
    uncertainty: float | None

    def texts(self) -> tuple[str, str, str]:
        """Return the typed value, the earlier one, and the new one with its uncertainty."""
        error = self.uncertainty
        step = error or max(abs(self.value) / 300, 1e-3)
        decimals = min(max(-math.floor(math.log10(step)), 0), _MAX_DECIMALS)
        typed, before, value = (f"{v:z.{decimals}f}" for v in (self.typed, self.before, self.value))
        if error is not None:
            value += f" ± {max(error, 10**-decimals):.{decimals}f}"
        return typed, before, value


def fitted_values(refinement: Refinement) -> list[FittedValue]:
    """Return the values that were just fitted, and any that the scope has from an earlier fit."""
    errors = refinement.uncertainties if refinement.accepted else {}
    values = []
    for name in NAMES:
        typed, before, value = (
            getattr(one, name)
            for one in (IDEAL, refinement.before.aberrations, refinement.scope.aberrations)
        )
        if name in errors or not typed == before == value:
            key, label, unit, factor = _in_users_terms(name, refinement.scope)
            error = factor * errors.get(name, math.nan)
            typed, before, value = (float(factor * one) for one in (typed, before, value))
            known = float(error) if math.isfinite(error) else None
            values.append(FittedValue(key, label, unit, typed, before, value, known))
    return values


def wavefront_rms_waves(scope: LensletScope) -> float:
    """Return the rms error of the scope's wavefront at the native plane."""
    return scope.aberrations.wavefront_rms_nm / scope.optics.wavelength_nm


def report_values(refinement: Refinement) -> dict[str, Any]:
    """Return the report as JSON values. Errors are shares, and None stands for "not measured"."""
    return {
        "accepted": refinement.accepted,
        "message": refinement.message,
        "values": {
            one.key: {key: value for key, value in asdict(one).items() if key != "key"}
            for one in fitted_values(refinement)
        },
        "wavefront_rms_waves": wavefront_rms_waves(refinement.scope),
        "error_before": refinement.error_before,
        "error_after": refinement.error_after,
        "noise_floor": refinement.noise_floor,
        "depths_um": refinement.depths_um and list(refinement.depths_um),
        "stage_depths_um": list(refinement.stage_depths_um),
        "stage_frames": list(refinement.stage_frames),
        "beads": [
            {
                "depth_um": row.depth_um,
                "range_um": list(row.range_um),
                "count": row.count,
                "fwhm_um": dict(zip("zyx", row.fwhm_um, strict=True)),
                "fwhm_before_um": row.before_um and dict(zip("zyx", row.before_um, strict=True)),
            }
            for row in refinement.beads
        ],
    }


def report_lines(refinement: Refinement) -> list[str]:
    """Return the report as lines of text, whose tables need a font of fixed width."""
    lines = [refinement.message, *finding_lines(refinement)]
    if values := fitted_values(refinement):
        lines += ["", *_aligned(value_table(values))]
    if refinement.beads:
        lines += ["", "Median FWHM of isolated beads in µm, their own size included:"]
        lines += _aligned(_bead_table(refinement.beads))
    return lines


def finding_lines(refinement: Refinement) -> list[str]:
    """Return a line each for the error, the wavefront and the depths, as far as they are known."""
    lines = []
    if refinement.error_before is not None:
        line = f"Error on held-out pixels: {refinement.error_before:.1%} with the old PSF"
        if refinement.error_after is not None:
            line += f", {refinement.error_after:.1%} with the fitted one"
        if refinement.noise_floor is not None:
            line += f"; noise alone gives up to {refinement.noise_floor:.1%}"
        lines.append(line + ".")
    if waves := wavefront_rms_waves(refinement.scope):
        nanometres = refinement.scope.aberrations.wavefront_rms_nm
        lines.append(f"Wavefront error: {waves:.3f} {WAVES} ({nanometres:.0f} nm).")
    if refinement.depths_um:
        (low, high), optics = refinement.depths_um, refinement.scope.optics
        lines.append(
            f"The frames have light from z = {low:z.4g} to {high:z.4g} µm; the scope's planes run "
            f"from {optics.z_min_um:g} to {optics.z_max_um:g} µm."
        )
    if refinement.stage_depths_um:
        frames = ", ".join(map(str, refinement.stage_frames))
        depths = ", ".join(f"{depth:z.2f}" for depth in refinement.stage_depths_um)
        lines.append(f"In the frames {frames}, the specimen has moved by {depths} µm.")
    return lines


def value_table(values: Sequence[FittedValue]) -> list[list[str]]:
    """Return a heading and a row for each value. The earlier values are left out if as typed."""
    rows = [["", "Typed", "Before", "Fitted"]]
    rows += [[one.label + (one.unit and f" ({one.unit})"), *one.texts()] for one in values]
    if all(one.before == one.typed for one in values):
        return [[label, typed, value] for label, typed, _, value in rows]
    return rows


def _bead_table(beads: Sequence[BeadRow]) -> list[list[str]]:
    earlier = [f"{axis} before" for axis in "xyz" if beads[0].before_um]
    rows = [["Depth (µm)", "Beads", "x", "y", "z", *earlier]]
    for row in beads:
        widths = [*row.fwhm_um[::-1], *(row.before_um or ())[::-1]]
        span = "{:z.1f} to {:z.1f}".format(*row.range_um)
        rows.append([span, str(row.count), *(f"{width:.2f}" for width in widths)])
    return rows


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a table's lines, with the first column flush left and the others flush right."""
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["   ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]


def _in_users_terms(name: str, scope: LensletScope) -> tuple[str, str, str, float]:
    """Return the key, label and unit of a field of `Aberrations`, and the factor to that unit."""
    optics, waves = scope.optics, 1 / scope.optics.wavelength_nm
    if name in ZERNIKE_ORDERS:
        term = name.removesuffix("_nm")
        label = term.replace("_", " ").replace("second", "secondary").capitalize()
        return f"{term}_waves", label + "°" * label[-1].isdigit(), WAVES, waves
    if name in ("pupil_x", "pupil_y", "axis_x", "axis_y"):
        what = "Pupil's centre" if name.startswith("pupil") else "Optical axis"
        return name, f"{what}, {name[-1]}", "pupil radii", 1
    return {
        "spherical_nm_per_um": (
            "spherical_waves_per_um",
            "Spherical with depth",
            "waves/µm",
            waves,
        ),
        "pupil_size": ("numerical_aperture", "Effective NA", "", optics.numerical_aperture),
        "edge_transmission": (name, "Light at the pupil's edge", "centre = 1", 1),
        "sensor_distance": ("sensor_distance_um", "Sensor distance", "µm", optics.sensor_gap_um),
        "lenslet_fill": (
            "lenslet_fill_factor",
            "Lenslet fill factor",
            "",
            optics.lenslet_fill_factor,
        ),
        "relay_blur_lenslets": ("relay_blur_px", "Relay blur", "sigma, px", scope.grid.pitch_px),
        "depth_scale": (name, "Depth scale", "", 1),
    }[name]
