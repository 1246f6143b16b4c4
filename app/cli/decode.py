"""Turn a Lytro capture, or any other light field, into a folder of views."""

from argparse import ArgumentParser, Namespace
from typing import Any

from .light_fields import add_view_folder, write_views


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `plenoscope decode`."""
    add_view_folder(parser, "CAPTURE", "8, or 16 for dark 16-bit views")


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Run `plenoscope decode`, and return its summary and its `--json` keys."""
    from lfcore.plenoptic.capture_files import decode_to_folder

    return write_views(decode_to_folder, arguments)
