"""Fit a scope's PSF to frames of beads or of any specimen."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `refine` to its parser."""
    parser.add_argument("frames", type=Path, nargs="+", metavar="FRAME", help="files or folders")
    parser.add_argument("--scope", type=Path, required=True, help="made by `calibrate`")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="NEW_SCOPE")
    parser.add_argument(
        "--stage-step",
        type=float,
        metavar="UM",
        help="the frames are one specimen, moved in z by this much each time; fixes depths",
    )
    parser.add_argument(
        "--figure",
        type=Path,
        metavar="F.png",
        help="default: the new scope's name, with .png added",
    )


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Refine and save the scope, and its figure. Return the text, and the result for `--json`."""
    from lfcore.calibration.scope import check_scope_name
    from lfcore.io.atomic import write_all
    from lfcore.io.figures import check_figure_name, save_figure
    from lfcore.io.frames.listing import list_frame_files
    from lfcore.io.output_checks import check_output
    from lfcore.refinement.figure import refinement_figure
    from lfcore.refinement.refine import refine
    from lfcore.refinement.report import report_lines, report_values

    output = arguments.output
    figure = arguments.figure or output.with_name(f"{output.name}.png")
    check_scope_name(output)
    check_figure_name(figure)
    inputs = [arguments.scope, *list_frame_files(arguments.frames)]
    for path in (output, figure):
        check_output(path, inputs, overwrite=arguments.overwrite)
    found = refine(
        arguments.frames,
        arguments.scope,
        stage_step_um=arguments.stage_step,
        device=arguments.device,
        progress=True,
    )
    write_all(
        partial(found.scope.save, output, overwrite=True),
        partial(save_figure, figure, refinement_figure(found)),
    )
    lines = [*report_lines(found), f"Wrote {output} and {figure}"]
    return "\n".join(lines), {**report_values(found), "figure": str(figure)}
