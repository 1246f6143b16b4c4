"""A refinement in the user's terms and units, as text and as JSON values.

The text keeps to the characters that the code pages of Windows consoles have.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from lfcore.analysis.beads import BeadRow
from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.optics.aberrations import IDEAL, NAMES, ZERNIKE_ORDERS
from lfcore.optics.views import VIEW_ZERNIKE_ORDERS, Rows, Views

from .fourier.optics import depth_scale, psf_lines, view_brightness
from .result import Refinement

WAVES = "waves rms"
# A value is shown down to its uncertainty's first digit, with at most this many decimals.
_MAX_DECIMALS = 4
# For each fitted array of `Views`: its key in `view_values`, and the label and unit of its rms.
_VIEW_SUMMARIES = {
    "shifts_um": ("shift_px", "Views' shifts", "px rms"),
    "tilts": ("parallax_change", "Parallax errors", "rms share"),
    "brightness": ("brightness", "Brightness spread", "rms share"),
    "wavefronts_nm": ("wavefront_waves", "Lenslets' wavefronts", WAVES),
}
# A depth scale that is this close to 1 has not been measured.
_SAME_SCALE = 1e-3


@dataclass(frozen=True)
class FittedValue:
    """One of the `Aberrations` or a summary of the `Views`, with the `key` and `unit` users see.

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


def fitted_values(refinement: Refinement[Any]) -> list[FittedValue]:
    """Return the values that were just fitted, and any that the scope has from an earlier fit."""
    errors = refinement.uncertainties if refinement.accepted else {}
    if isinstance(refinement.scope, FourierScope):
        return _view_summaries(refinement, errors)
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


def wavefront_rms_waves(scope: Scope) -> float:
    """Return the rms error of the scope's wavefront at the native plane, or of its lenslets'."""
    if isinstance(scope, FourierScope):
        return _rms_length(view_values(scope)["wavefront_waves"])
    assert isinstance(scope, LensletScope)
    return scope.aberrations.wavefront_rms_nm / scope.optics.wavelength_nm


def view_values(scope: FourierScope) -> dict[str, Rows]:
    """Return the fitted values of a Fourier microscope, with a row for each view.

    `shift_px` is (x, y), and so is `parallax_change`, as a share of the outermost view's parallax.
    `brightness` has a mean of 1. `wavefront_waves` has the rms of each Zernike term.
    """
    views, optics = scope.views, scope.optics
    at_focus, further = views.displacements_um([0, 1])
    outermost = max(float(np.hypot(*psf_lines(scope)[1].T).max()), 1e-30)
    flat = np.zeros((len(views), len(VIEW_ZERNIKE_ORDERS)))
    return {
        "shift_px": at_focus / optics.sample_pixel_um,
        "parallax_change": (further - at_focus) / outermost,
        "brightness": view_brightness(scope),
        "wavefront_waves": views.arrays().get("wavefronts_nm", flat) / (optics.wavelength_nm or 1),
    }


def report_values(refinement: Refinement[Any]) -> dict[str, Any]:
    """Return the report as JSON values. Errors are shares, and None stands for "not measured"."""
    views = {}
    if isinstance(scope := refinement.scope, FourierScope):
        views["views"] = {key: one.tolist() for key, one in view_values(scope).items()}
    return {
        "accepted": refinement.accepted,
        "message": refinement.message,
        "values": {
            one.key: {key: value for key, value in asdict(one).items() if key != "key"}
            for one in fitted_values(refinement)
        },
        **views,
        "wavefront_rms_waves": wavefront_rms_waves(scope),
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


def report_lines(refinement: Refinement[Any]) -> list[str]:
    """Return the report as lines of text, whose tables need a font of fixed width."""
    lines = [refinement.message, *finding_lines(refinement)]
    if values := fitted_values(refinement):
        lines += ["", *_aligned(value_table(values))]
    if values and isinstance(refinement.scope, FourierScope):
        lines += ["", *_aligned(_view_table(refinement.scope))]
    if refinement.beads:
        lines += ["", "Median FWHM of isolated beads in µm, their own size included:"]
        lines += _aligned(_bead_table(refinement.beads))
    return lines


def finding_lines(refinement: Refinement[Any]) -> list[str]:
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
        nanometres = waves * refinement.scope.optics.wavelength_nm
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


def _view_summaries(
    refinement: Refinement[FourierScope], errors: Mapping[str, float]
) -> list[FittedValue]:
    """Return the rms over the views of each array that is fitted, and then the depth scale."""
    scope, scopes = refinement.scope, (refinement.before, refinement.scope)
    views = scope.views
    typed = replace(
        scope, views=Views(views.centres_px, views.field_um, views.stop, views.lenslets_um)
    )
    rows = [view_values(one) for one in (typed, *scopes)]
    outermost = float(np.hypot(*psf_lines(scope)[1].T).max())
    units = scope.optics.sample_pixel_um, outermost, 1, scope.optics.wavelength_nm or 1
    values = []
    for (name, (key, label, unit)), size in zip(_VIEW_SUMMARIES.items(), units, strict=True):
        if name in errors or name in scope.views.arrays():
            ideal, before, after = (_rms_length(row[key] - (name == "brightness")) for row in rows)
            error = errors[name] * rows[0][key][0].size ** 0.5 / size if name in errors else None
            values.append(FittedValue(f"rms_{key}", label, unit, ideal, before, after, error))
    before, after = map(depth_scale, scopes)
    if (error := errors.get("depth_scale")) or abs(after - 1) > _SAME_SCALE:
        values.append(FittedValue("depth_scale", "Depth scale", "", 1, before, after, error))
    return values


def _view_table(scope: FourierScope) -> list[list[str]]:
    rows = [["View at (x, y)", "Shift x (px)", "y", "Parallax x", "y", "Brightness", WAVES]]
    columns = scope.views.centres_px, *view_values(scope).values()
    for centre, shift, parallax, brightness, terms in zip(*columns, strict=True):
        cells = [*(f"{px:z.2f}" for px in shift), *(f"{share:z.1%}" for share in parallax)]
        cells += [f"{brightness:.2f}", f"{np.linalg.norm(terms):.3f}"]
        rows.append(["{:z.0f}, {:z.0f}".format(*centre), *cells])
    return rows if scope.psf is None else [row[:-1] for row in rows]


def _rms_length(rows: Rows) -> float:
    return math.sqrt(np.square(rows).sum() / len(rows))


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
