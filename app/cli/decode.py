"""Turn a Lytro capture, or any other light field, into a folder of views."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from .captures import INPUT_HELP, add_reading, outcome, reading_of


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("input", type=Path, metavar="CAPTURE", help=INPUT_HELP)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--bits", type=int, choices=(8, 16), help="default: 8, or 16 for dark 16-bit views"
    )
    add_reading(parser)


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    from lfcore.workflows.captures import decode_to_folder

    report = decode_to_folder(
        arguments.input,
        arguments.output,
        bits=arguments.bits,
        overwrite=arguments.overwrite,
        progress=True,
        **reading_of(arguments),
    )
    return outcome(report, "{views[1]} x {views[0]} views of {shape[1]} x {shape[0]} pixels")
