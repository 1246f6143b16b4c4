"""Train a TCD model for microscopes, or a model that makes a camera's new views."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lfcore.common import choices

from .options import add_specimens

# The options that go to `train` under their own names.
_DATA_KEYS = "specimens", "stacks", "pairs", "light_fields"
_KEYS = "scope", "preset", *_DATA_KEYS, "refine", "minutes", "steps", "seed", "device"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the options of `plenoscope train` to its parser."""
    parser.add_argument(
        "recipe",
        type=Path,
        nargs="?",
        metavar="TRAINING.yaml",
        help="holds these settings and more; an option replaces its value",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.safetensors")
    parser.add_argument("--scope", type=Path, help="default: any microscope, as the shipped model")
    parser.add_argument(
        "--preset",
        choices=(*choices.PRESETS, *choices.VIEW_PRESETS),
        help="the last four make new views; default: live, or with --light-fields, slim",
    )
    data = parser.add_mutually_exclusive_group()
    add_specimens(data)
    data.add_argument(
        "--pairs", type=Path, metavar="DIR", help="holds frames in LF/ and their stacks in WF/"
    )
    data.add_argument(
        "--light-fields",
        type=Path,
        nargs="+",
        metavar="LF",
        help="dense light fields, or folders of them, from which to learn new views",
    )
    parser.add_argument("--refine", type=Path, metavar="M", help="train this model further")
    parser.add_argument("--minutes", type=float, metavar="T", help="the time budget")
    parser.add_argument("--steps", type=int, metavar="N", help="default: the preset's")
    parser.add_argument("--seed", type=int)


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    """Train a model, and return the text to print and the values of `--json`."""
    from ..training import train

    settings = {key: getattr(arguments, key) for key in _KEYS}
    report = train(
        arguments.output, arguments.recipe, overwrite=arguments.overwrite, progress=True, **settings
    )
    scores = dict(report.validation_db)
    summary = f"Wrote {arguments.output} after {report.steps} steps. "
    if report.kept_step:
        summary += f"Held-out PSNR went from {scores[0]:.2f} to {scores[report.kept_step]:.2f} dB"
    else:
        summary += f"Held-out PSNR did not rise from {scores[0]:.2f} dB, so it is as it began"
    return summary, asdict(report)
