"""Estimate the disparity of a light field's centre view."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import Any

from lfcore.plenoptic.choices import DEPTH_FORMATS, DISPARITY_METHODS

from .light_fields import INPUT_HELP, add_read_options, add_view_model, capture_options, summarise


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `plenoscope depth`."""
    parser.add_argument("input", type=Path, metavar="INPUT", help=INPUT_HELP)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT.pfm",
        help="or .tif, .png or .ply; for several captures, a folder",
    )
    parser.add_argument(
        "--method", choices=DISPARITY_METHODS, default="learned", help="default: %(default)s"
    )
    parser.add_argument(
        "--upsample",
        action=BooleanOptionalAction,
        help="make new views first, of the central 5×5; default: for inputs of up to 5×5",
    )
    add_view_model(parser)
    parser.add_argument(
        "--range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the disparities to search, in pixels; default: found",
    )
    parser.add_argument(
        "--metric", action="store_true", help="write depth, where the input carries its geometry"
    )
    parser.add_argument("--confidence", action="store_true", help="write OUT_confidence too")
    parser.add_argument("--format", choices=DEPTH_FORMATS, help="for a folder; default: pfm")
    add_read_options(parser)


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Run `plenoscope depth`, and return its summary and its `--json` keys."""
    from lfcore.plenoptic.capture_files import depth_to_file

    report = depth_to_file(
        arguments.input,
        arguments.output,
        arguments.method,
        arguments.range and tuple(arguments.range),
        upsample=arguments.upsample,
        model=arguments.model,
        metric=arguments.metric,
        confidence=arguments.confidence,
        format=arguments.format,
        overwrite=arguments.overwrite,
        progress=True,
        **capture_options(arguments),
    )
    return summarise(
        report,
        "{shape[1]} x {shape[0]} pixels, disparity {disparity_px[0]:.2f} to {disparity_px[1]:.2f}, "
        "in {disparity_seconds:.1f} s",
    )
