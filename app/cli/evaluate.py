"""Score a model beside an empty volume and Richardson-Lucy deconvolution."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lfcore import choices

from .options import add_specimens

_KEYS = "specimens", "stacks", "photons", "flaws", "each", "voxels_per_lenslet", "seed", "lpips"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, metavar="M", help="default: the shipped one")
    parser.add_argument("--scope", type=Path, help="default: three that no shipped model has seen")
    parser.add_argument("-o", "--output", type=Path, metavar="FIGURE.png", help="draw a figure too")
    add_specimens(parser)
    parser.add_argument(
        "--photons", type=float, metavar="P", help="in the brightest pixel; default: 2000"
    )
    parser.add_argument(
        "--flaws", type=float, metavar="F", help="how far the PSF is off, from 0 (default) to 1"
    )
    parser.add_argument(
        "--each", type=int, metavar="N", help="specimens of a kind on each microscope; default: 1"
    )
    parser.add_argument(
        "--voxels-per-lenslet", type=int, metavar="S", help=f"default: {choices.VOXELS_PER_LENSLET}"
    )
    parser.add_argument("--seed", type=int)
    parser.add_argument("--lpips", action="store_true", help="add LPIPS; needs the extra `lpips`")


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    from lfcore.workflows.evaluation import evaluate

    given = {key: value for key in _KEYS if (value := getattr(arguments, key)) is not None}
    result = evaluate(
        arguments.model,
        arguments.scope,
        figure=arguments.output,
        overwrite=arguments.overwrite,
        progress=True,
        **given,
    )
    return result.table(), asdict(result)
