"""Fit the lenslet grid, or find a Fourier microscope's views, and save a scope."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfcore.calibration.scope import LensletScope


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `calibrate` to its parser."""
    parser.add_argument(
        "optics", type=Path, metavar="OPTICS.yaml", help="also pyolaf's or napari-LF's own file"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="SCOPE")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--white", type=Path, metavar="F", help="a frame of an evenly bright field")
    source.add_argument("--sample", type=Path, metavar="F", help="an ordinary frame")
    source.add_argument(
        "--rectified", type=int, metavar="N", help="frames have exactly NxN pixels per lenslet"
    )
    source.add_argument(
        "--import",
        dest="imported",
        type=Path,
        metavar="F",
        help="an LFDisplay grid, or napari-LF's .lfc or metadata.txt",
    )
    parser.add_argument("--dark", type=Path, metavar="F", help="a frame without light")
    parser.add_argument(
        "--psf",
        type=Path,
        metavar="F",
        help="a Fourier microscope's bead stack, or a Prevedel or VCD-Net PSF (.mat)",
    )


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Calibrate and save the scope. Return the text to print, and the result for `--json`."""
    from lfcore.calibration.calibrate import calibrate_with_notes
    from lfcore.calibration.fourier.report import views_report
    from lfcore.calibration.scope import LensletScope
    from lfcore.io.output_checks import check_output

    names = "optics", "white", "dark", "sample", "rectified", "imported", "psf"
    given = {name: getattr(arguments, name) for name in names}
    check_output(arguments.output, given.values(), overwrite=arguments.overwrite)
    scope, notes = calibrate_with_notes(**given)
    optics = scope.optics
    planes = f"  {optics.planes} planes from z = {optics.z_min_um:g} to {optics.depths_um[-1]:g} um"
    if isinstance(scope, LensletScope):
        lines, result = _lenslet_report(scope, planes)
    else:
        report = views_report(scope)
        lines, result = [planes, *report.lines(), *notes], {**report.summary(), "notes": notes}
    scope.save(arguments.output, overwrite=True)
    return "\n".join([f"Wrote {arguments.output}", *lines]), result | {"planes": optics.planes}


def _lenslet_report(scope: "LensletScope", planes: str) -> tuple[list[str], dict[str, Any]]:
    """Return the lines and the values that describe a grid, its `planes` and its white frame."""
    from lfcore.optics.resolution import f_number_mismatch

    grid = scope.summary()
    lines = [*(f"  {key}: {x:.3f}, {y:.3f}" for key, (x, y) in grid.items()), planes]
    result = {**grid, "error_px": scope.grid_error_px}
    pupil_size = 1.0
    if scope.white is not None:
        from lfcore.calibration.white_report import white_report  # It loads torch.

        if (report := white_report(scope)) is not None:
            lines += report.lines()
            result |= report.summary()
            pupil_size = report.pupil.fit.aberrations.pupil_size if report.pupil else 1.0
    lines += filter(None, [f_number_mismatch(scope.optics, pupil_size)])
    return lines, result
