"""Train the `live` TCD model on simulated specimens and microscopes."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.safetensors")
    parser.add_argument("--steps", type=int, metavar="N", help="default: as for the shipped model")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--refine", type=Path, metavar="M", help="train this model further")


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    from lfcore.io.atomic import check_output
    from lfcore.reconstruction.models import load_model
    from lfcore.reconstruction.tcd import TcdConfig
    from lfcore.training.loop import REFINEMENT, Recipe, train

    check_output(arguments.output, [arguments.refine], overwrite=arguments.overwrite)
    given = {
        key: value for key in ("steps", "seed") if (value := getattr(arguments, key)) is not None
    }
    recipe = replace(REFINEMENT if arguments.refine else Recipe(), **given)
    start = load_model(arguments.refine) if arguments.refine else TcdConfig()
    error_db = train(arguments.output, recipe, start, progress=True)
    summary = f"Wrote {arguments.output}: {recipe.steps} steps, error {error_db:.2f} dB"
    return summary, {"steps": recipe.steps, "error_db": error_db}
