"""The `train` of the Python API, which serves microscopes and light-field cameras alike."""

from functools import partial
from pathlib import Path
from typing import Any

import torch

from lfcore.common.devices import choose_device
from lfcore.plenoptic.training.view_setup import view_setup
from lfcore.training.recipe import Recipe
from lfcore.training.run import TrainingReport, run_training
from lfcore.training.tcd_setup import tcd_setup


def train(
    output: str | Path,
    recipe: str | Path | None = None,
    *,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: bool = False,
    **settings: Any,
) -> TrainingReport:
    """Train a TCD model or a view model, and write it to `output`.

    `recipe` is a training file in YAML. `settings` have its keys, and replace its values. A
    checkpoint beside `output` lets the same call go on after a kill.
    """
    parsed = Recipe.of(recipe, settings)
    return run_training(
        view_setup if parsed.is_for_views else partial(tcd_setup, progress=progress),
        parsed,
        Path(output),
        choose_device(device),
        recipe_file=recipe,
        overwrite=overwrite,
        progress=progress,
    )
