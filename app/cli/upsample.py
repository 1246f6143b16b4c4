"""Add views between the views of a light field."""

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from .light_fields import add_view_folder, add_view_model, write_views


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `plenoscope upsample`."""
    add_view_folder(parser, "VIEWS", "as many as the input has")
    add_view_model(parser)


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Run `plenoscope upsample`, and return its summary and its `--json` keys."""
    from lfcore.plenoptic.capture_files import upsample_to_folder

    return write_views(partial(upsample_to_folder, model=arguments.model), arguments)
