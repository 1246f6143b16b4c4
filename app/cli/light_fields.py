"""The options and the output that the commands for light-field cameras share."""

import sys
from argparse import ArgumentParser, Namespace, _ActionsContainer
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfcore.plenoptic.choices import VIEW_ORDERS

if TYPE_CHECKING:
    from lfcore.plenoptic.capture_files import CaptureReport
    from lfcore.plenoptic.captures import CaptureOptions

INPUT_HELP = (
    "a Lytro capture, an ESLF image, a folder of views, a .h5, .mat or .npy file, or a folder of "
    "any of those"
)


def add_read_options(parser: _ActionsContainer) -> None:
    """Add the options that say how to read a light field."""
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="the camera's caldata-*.tar or data.C.0, or their folder; default: any beside the "
        "capture, or else none",
    )
    parser.add_argument(
        "--views", type=int, metavar="N", help="the central N×N; default: all that are well lit"
    )
    parser.add_argument(
        "--order",
        choices=VIEW_ORDERS,
        metavar="ORDER",
        help="how to rearrange the views: %(choices)s; default: found from the pictures",
    )
    parser.add_argument(
        "--interleaved", type=int, metavar="N", help="an ESLF image holds N×N views; default: found"
    )


def add_view_model(parser: _ActionsContainer) -> None:
    """Add `--model`, which names the model that makes new views."""
    parser.add_argument(
        "--model", type=Path, metavar="M", help="makes the new views; default: the shipped one"
    )


def add_view_folder(parser: ArgumentParser, source: str, bits: str) -> None:
    """Add the arguments of a command that writes a folder of views.

    `source` is the input's name in the help, and `bits` describes the default bit depth.
    """
    parser.add_argument("input", type=Path, metavar=source, help=INPUT_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--bits", type=int, choices=(8, 16), help=f"default: {bits}")
    add_read_options(parser)


def write_views(
    write: Callable[..., "CaptureReport"], arguments: Namespace
) -> tuple[str, dict[str, Any]]:
    """Call `write` with the arguments of `add_view_folder`, and summarise its report."""
    report = write(
        arguments.input,
        arguments.output,
        bits=arguments.bits,
        overwrite=arguments.overwrite,
        progress=True,
        **capture_options(arguments),
    )
    return summarise(report, "{views[1]} x {views[0]} views of {shape[1]} x {shape[0]} pixels")


def read_options(arguments: Namespace) -> "CaptureOptions":
    """Return the options of `add_read_options`, as keyword arguments for the library."""
    return {
        "calibration": arguments.calibration,
        "views": arguments.views,
        "order": arguments.order,
        "interleaved": arguments.interleaved,
    }


def capture_options(arguments: Namespace) -> "CaptureOptions":
    """Return the options of `add_read_options` and the device, as keyword arguments."""
    return {**read_options(arguments), "device": arguments.device}


def summarise(report: "CaptureReport", line: str) -> tuple[str, dict[str, Any]]:
    """Print a report's notes and failures to stderr, and return its text and its `--json` keys.

    `line` is a format string that is filled from each capture's summary. A single capture's keys
    are repeated at the top level.
    """
    for summary in report.captures:
        for note in summary["notes"]:
            print(f"{summary['input']}: {note}", file=sys.stderr)
    for failure in report.failed:
        print(f"plenoscope: {failure['error']}", file=sys.stderr)
    lines = [f"Wrote {summary['output']}: {line.format(**summary)}" for summary in report.captures]
    if report.failed:
        total = len(report.failed) + len(report.captures)
        lines.append(f"{len(report.failed)} of {total} captures failed")
    single = report.captures[0] if len(lines) == 1 and report.captures else {}
    own = {key: value for key, value in single.items() if key != "output"}
    return "\n".join(lines), own | vars(report)
