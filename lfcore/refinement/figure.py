"""The figure of a refinement: the wavefront, the fitted values, the error and the beads' widths."""

import textwrap
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from lfcore.analysis.beads import BeadRow
from lfcore.calibration.scope import FourierScope, LensletScope
from lfcore.io.figures import Axes, Sheet, round_ticks
from lfcore.optics.pupil import wavefront_nm, zernike
from lfcore.optics.views import VIEW_ZERNIKE_ORDERS

from .report import (
    WAVES,
    FittedValue,
    finding_lines,
    fitted_values,
    value_table,
    view_values,
    wavefront_rms_waves,
)
from .result import Refinement

# A panel draws itself on a sheet, from a left and a top edge on.
_Panel = Callable[[Sheet, float, float], None]

# In pixels: the margin, a line of text, and a panel. The panels stand `_COLUMNS` abreast.
_MARGIN, _LINE, _WIDTH, _HEIGHT, _COLUMNS = 28, 22, 460, 390, 3
# The heading's lines are broken at this many letters.
_LETTERS = 170
# These colours can be told apart with any kind of colour blindness.
_BLUE, _ORANGE, _GREEN, _GREY = "#0072b2", "#d55e00", "#009e73", "#a0a0a0"
# The wavefront's colours, from its lowest value through zero to its highest.
_DIVERGING = (5, 48, 97), (67, 147, 195), (247, 247, 247), (214, 96, 77), (103, 0, 31)
# The wavefront's scales reach at least this far, so that a flat one looks flat.
_MIN_MAP_WAVES, _MIN_TERM_WAVES = 0.1, 0.02
# The side of a map in pixels, and the places across a wavefront's picture.
_MAP, _PUPIL_PLACES = 290, 201


def refinement_figure(refinement: Refinement[Any]) -> Image.Image:
    """Return the report as one RGB picture, with a panel for each thing that was measured."""
    scope, values = refinement.scope, fitted_values(refinement)
    panels: list[tuple[str, _Panel]] = []
    title = f"Wavefront: {wavefront_rms_waves(scope):.3f} {WAVES}"
    if isinstance(scope, FourierScope):
        if values:
            panels.append(("Each view's shift and brightness", partial(_views, scope)))
        if scope.views.wavefronts_nm is not None:
            panels.append((title, partial(_lenslets_wavefronts, scope)))
    elif terms := [one for one in values if one.unit == WAVES]:
        panels.append((title, partial(_wavefront, scope)))
        panels.append(("Zernike terms, with standard errors", partial(_terms, terms)))
        values = [one for one in values if one.unit != WAVES]
    if values:
        panels.append(("Optics", partial(_table, value_table(values))))
    if refinement.error_before is not None:
        panels.append(("Error on held-out pixels", partial(_errors, refinement)))
    if beads := refinement.beads:
        medians = f"(medians; {sum(row.count for row in beads)} beads)"
        panels.append((f"Lateral width {medians}", partial(_widths, beads, "xy")))
        panels.append((f"Axial width {medians}", partial(_widths, beads, "z")))

    paragraphs = refinement.message, _typed_optics(scope), *finding_lines(refinement)
    lines = [line for text in paragraphs for line in textwrap.wrap(text, _LETTERS)]
    top = 2 * _MARGIN + (len(lines) + 2) * _LINE
    sheet = Sheet(2 * _MARGIN + _COLUMNS * _WIDTH, top + -(-len(panels) // _COLUMNS) * _HEIGHT)
    sheet.text((_MARGIN, _MARGIN), f"Refinement of {refinement.before.name}", size=22, bold=True)
    for index, line in enumerate(lines):
        sheet.text((_MARGIN, _MARGIN + (index + 1.6) * _LINE), line)
    for index, (title, draw) in enumerate(panels):
        x, y = _MARGIN + index % _COLUMNS * _WIDTH, top + index // _COLUMNS * _HEIGHT
        sheet.text((x, y), title, size=17, bold=True)
        draw(sheet, x, y + _LINE)
    return sheet.image()


def _typed_optics(scope: LensletScope | FourierScope) -> str:
    optics = scope.optics
    if scope.psf is not None:
        return f"Typed optics: {optics.magnification:g}x, with a measured PSF."
    return (
        f"Typed optics: {optics.magnification:g}x/{optics.numerical_aperture:g}, index "
        f"{optics.medium_index:g}, {optics.wavelength_nm:g} nm; lenslets of "
        f"{optics.lenslet_pitch_um:g} µm, with f = {optics.lenslet_focal_length_um:g} µm."
    )


def _view_discs(scope: FourierScope) -> tuple[np.ndarray, float]:
    """Return the (V, 2) centres and the radius of a disc for each view, within −1 and 1."""
    places = scope.views.centres_px if scope.psf else scope.views.lenslets_um
    assert places is not None
    radius = np.sort(np.linalg.norm(places[:, None] - places, axis=2))[:, 1].max() / 2.1
    reach = max(np.ptp(places, axis=0).max() / 2 + radius, 1e-30)
    return (places - (places.max(0) + places.min(0)) / 2) / reach, radius / reach


def _map_axes(sheet: Sheet, left: float, top: float, centres: np.ndarray, radius: float) -> Axes:
    """Draw circles around (V, 2) centres, on axes that run from −1 to 1 as on the sensor."""
    axes = Axes(sheet, (left, top + 5, left + _MAP, top + 5 + _MAP), (-1, 1), (1, -1))
    rim = radius * np.exp(2j * np.pi * np.linspace(0, 1, 121))
    for x, y in centres:
        sheet.line([axes.at(x + one.real, y + one.imag) for one in rim])
    sheet.text((left + _MAP / 2, top + 317), "x to the right, y down, as on the sensor", "mt")
    return axes


def _views(scope: FourierScope, sheet: Sheet, left: float, top: float) -> None:
    """Draw each view as a circle, with a line for its shift, and its brightness as a number."""
    (centres, radius), values = _view_discs(scope), view_values(scope)
    axes = _map_axes(sheet, left, top, centres, radius)
    longest = max(float(np.hypot(*values["shift_px"].T).max()), 1)
    ends, size = (
        centres + values["shift_px"] * radius / longest,
        max(min(round(50 * radius), 14), 6),
    )
    for (x, y), end, brightness in zip(centres, ends, values["brightness"], strict=True):
        sheet.line([axes.at(x, y), axes.at(*end)], _BLUE, 2)
        sheet.dot(axes.at(*end), _BLUE)
        away = radius / 2 * (1 if end[1] <= y else -1)
        sheet.text(axes.at(x, y + away), f"{brightness:.2f}", "mm", size=size)
    sheet.text((left + _MAP + 10, top + 25), f"Radius: {longest:.1f} px")


def _lenslets_wavefronts(scope: FourierScope, sheet: Sheet, left: float, top: float) -> None:
    along = torch.linspace(-1, 1, _PUPIL_PLACES)
    terms = [zernike(n, m, along + 1j * along[:, None]) for n, m in VIEW_ZERNIKE_ORDERS.values()]
    waves = np.tensordot(view_values(scope)["wavefront_waves"], torch.stack(terms).numpy(), 1)
    _wavefront_map(waves, *_view_discs(scope), sheet, left, top)


def _wavefront(scope: LensletScope, sheet: Sheet, left: float, top: float) -> None:
    """Draw the pupil as the sensor shows it under a lenslet."""
    along = torch.linspace(-1, 1, _PUPIL_PLACES)
    path_nm = wavefront_nm(scope.aberrations, along[:, None], along).numpy()
    _wavefront_map(
        path_nm[None] / scope.optics.wavelength_nm, np.zeros((1, 2)), 1, sheet, left, top
    )


def _wavefront_map(
    waves: np.ndarray, centres: np.ndarray, radius: float, sheet: Sheet, left: float, top: float
) -> None:
    """Draw (V, places, places) wavefronts in their discs, beside the scale of their colours."""
    along = np.linspace(-1, 1, _PUPIL_PLACES)
    inside = np.hypot(along[:, None], along) <= 1
    reach = max(float(np.abs(waves[:, inside]).max()), _MIN_MAP_WAVES)
    axes = _map_axes(sheet, left, top, centres, radius)
    for wavefront, centre in zip(waves, centres, strict=True):
        pupil = _coloured(wavefront / reach)
        pupil.putalpha(Image.fromarray(inside))
        sheet.picture((*axes.at(*centre - radius), *axes.at(*centre + radius)), pupil)

    scale = Axes(sheet, (left + 320, top + 25, left + 338, top + 290), (0, 1), (-reach, reach))
    sheet.picture(scale.box, _coloured(np.linspace(1, -1, 101)[:, None]))
    sheet.text((left + 320, top + 13), "waves", "ls")
    for value in round_ticks(-reach, reach):
        sheet.line([scale.at(1, value), scale.at(1.25, value)])
        sheet.text(scale.at(1.5, value), f"{value:g}", size=14)


def _coloured(values: np.ndarray) -> Image.Image:
    """Return the RGBA picture of values from −1 to 1."""
    stops = np.linspace(-1, 1, len(_DIVERGING))
    channels = [np.interp(values, stops, channel) for channel in np.transpose(_DIVERGING)]
    return Image.fromarray(np.stack(channels, -1).astype(np.uint8)).convert("RGBA")


def _terms(terms: Sequence[FittedValue], sheet: Sheet, left: float, top: float) -> None:
    reach = 1.1 * max(_MIN_TERM_WAVES, *(abs(one.value) + (one.uncertainty or 0) for one in terms))
    box = left + 195, top, left + _WIDTH - 35, top + 285
    axes = Axes(sheet, box, (-reach, reach), (len(terms) - 0.5, -0.5))
    axes.x_axis(WAVES)
    for row, term in enumerate(terms):
        x, y = axes.at(term.value, row)
        sheet.text((box[0] - 8, y), term.label, "rm", size=14)
        sheet.bar((axes.at(0, row)[0], y - 7), (x, y + 7), _BLUE)
        if term.uncertainty is not None:
            ends = [axes.at(term.value + side * term.uncertainty, row)[0] for side in (-1, 1)]
            sheet.line([(end, y) for end in ends], width=1.4)
            for end in ends:
                sheet.line([(end, y - 4), (end, y + 4)], width=1.4)
    sheet.line([axes.at(0, end) for end in axes.y])


def _table(rows: Sequence[Sequence[str]], sheet: Sheet, left: float, top: float) -> None:
    right = left + _WIDTH - 5
    edges = [right - 180, right - 120, right][1 - len(rows[0]) :]
    for index, (label, *cells) in enumerate(rows):
        y = top + 12 + 26 * index
        sheet.text((left, y), label, size=14)
        for edge, cell in zip(edges, cells, strict=True):
            sheet.text((edge, y), cell, "rm", size=14)
    sheet.line([(left, top + 25), (right, top + 25)])


def _errors(refinement: Refinement[Any], sheet: Sheet, left: float, top: float) -> None:
    accepted = refinement.accepted
    bars = [
        (label, 100 * share, colour)
        for label, share, colour in (
            ("Old PSF" if accepted else "Old PSF (kept)", refinement.error_before, _GREY),
            ("Fitted PSF", refinement.error_after, _BLUE),
            ("Noise floor", refinement.noise_floor, _ORANGE),
        )
        if share is not None
    ]
    highest = 1.15 * max(1, *(percent for _, percent, _ in bars))
    axes = Axes(sheet, _plot_box(left, top), (-0.5, len(bars) - 0.5), (0, highest))
    axes.y_axis("% of the amplitude")
    for column, (label, percent, colour) in enumerate(bars):
        (x, y), floor = axes.at(column, percent), axes.box[3]
        sheet.bar((x - 35, y), (x + 35, floor - 1), colour)
        sheet.text((x, y - 7), f"{percent:.1f}%", "ms")
        sheet.text((x, floor + 10), label, "mt")


def _widths(beads: Sequence[BeadRow], names: str, sheet: Sheet, left: float, top: float) -> None:
    """Plot the FWHM along the axes of these `names` against depth, with the earlier one hollow."""
    curves = []
    for name in names:
        axis, colour = "zyx".index(name), {"x": _BLUE, "y": _ORANGE, "z": _GREEN}[name]
        if earlier := [row.before_um[axis] for row in beads if row.before_um]:
            curves.append((f"{name}, old PSF", earlier, colour, True))
        curves.append((name, [row.fwhm_um[axis] for row in beads], colour, False))
    low, high = beads[0].range_um[0], beads[-1].range_um[1]
    spare, widest = 0.05 * max(high - low, 10), max(max(curve[1]) for curve in curves)
    axes = Axes(sheet, _plot_box(left, top), (low - spare, high + spare), (0, 1.3 * widest))
    axes.y_axis("FWHM (µm)")
    axes.x_axis("Depth z (µm)")
    x, y = axes.box[0] + 15, axes.box[1] + 12
    for label, widths, colour, hollow in curves:
        places = [axes.at(row.depth_um, width) for row, width in zip(beads, widths, strict=True)]
        sheet.line(places, _GREY if hollow else colour, 1 if hollow else 2)
        for place in (*places, (x, y)):
            sheet.dot(place, colour, hollow=hollow)
        sheet.text((x + 10, y), label, size=14)
        x += 35 + 6.5 * len(label)


def _plot_box(left: float, top: float) -> tuple[float, float, float, float]:
    return left + 36, top + 25, left + _WIDTH - 35, top + 285
