"""Fit the lenslet grid and the pupil, and save a scope."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `calibrate` to its parser."""
    parser.add_argument(
        "optics", type=Path, metavar="OPTICS.yaml", help="also pyolaf's or napari-LF's own file"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="SCOPE")
    source = parser.add_mutually_exclusive_group(required=True)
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
        "--psf", type=Path, metavar="F.mat", help="a Prevedel or VCD-Net PSF, for the computed one"
    )


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Calibrate and save the scope. Return the text to print, and the result for `--json`."""
    from lfcore.calibration.calibrate import calibrate
    from lfcore.io.output_checks import check_output
    from lfcore.optics.resolution import f_number_mismatch

    names = "optics", "white", "dark", "sample", "rectified", "imported", "psf"
    given = {name: getattr(arguments, name) for name in names}
    check_output(arguments.output, given.values(), overwrite=arguments.overwrite)
    scope = calibrate(**given)
    grid = scope.summary()
    scope.save(arguments.output, overwrite=True)
    optics = scope.optics
    lines = [f"Wrote {arguments.output}"]
    lines += [f"  {key}: {x:.3f}, {y:.3f}" for key, (x, y) in grid.items()]
    lines += [
        f"  {optics.planes} planes from z = {optics.z_min_um:g} to {optics.depths_um[-1]:g} um"
    ]
    result = {**grid, "error_px": scope.grid_error_px, "planes": optics.planes}
    pupil_size = 1.0
    if scope.white is not None:
        from lfcore.calibration.white_report import white_report  # It loads torch.

        if (report := white_report(scope)) is not None:
            lines += report.lines()
            result |= report.summary()
            pupil_size = report.pupil.fit.aberrations.pupil_size if report.pupil else 1.0
    lines += filter(None, [f_number_mismatch(optics, pupil_size)])
    return "\n".join(lines), result
