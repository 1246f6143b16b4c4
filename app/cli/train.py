"""Train the `live` TCD model on simulated specimens and microscopes."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.safetensors")
    parser.add_argument("--steps", type=int, metavar="N", help="default: as for the shipped model")
    parser.add_argument("--seed", type=int, default=0)


def run(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    from lfcore.io.atomic import check_output
    from lfcore.reconstruction.tcd import TcdConfig
    from lfcore.training.loop import Recipe, train

    check_output(arguments.output, (), overwrite=arguments.overwrite)
    recipe = Recipe(Recipe.steps if arguments.steps is None else arguments.steps, arguments.seed)
    error_db = train(arguments.output, recipe, TcdConfig(), progress=True)
    summary = f"Wrote {arguments.output}: {recipe.steps} steps, error {error_db:.2f} dB"
    return summary, {"steps": recipe.steps, "error_db": error_db}
