"""Making bead slides familiar to a TCD model's detector, without changing its weights.

The beads of training are blurred and lie at all depths. Those of a slide are points, often few and
in one layer, so their volumes are emptier and thinner than any that the detector has met, although
the model reconstructs them well. Run `python -m lfcore.training.bead_slides MODEL` after training a
model that is to serve every microscope.
"""

from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from lfcore.common.errors import InputError
from lfcore.io.model_files import TCD_FORMAT
from lfcore.reconstruction.quality.icd import InterClassDetector
from lfcore.reconstruction.tcd.model_files import load_model_for, save_model

from .data.microscopes import RandomMicroscopes
from .data.simulated import SimulatedSamples
from .data.specimens import SpecimenGrid
from .presets import PRESET_TRAINING
from .tcd_batches import TcdBatch, batch_features
from .tcd_setup import tcd_task

# Frames that show no specimen are left out. These leave two to four for each of ICD's features.
_MICROSCOPES, _FRAMES_PER_MICROSCOPE = 16, 8
# The beads on 20×20 lenslets, and their σ in lenslets.
_COUNTS, _RADII = (1, 150), (0.02, 0.25)
# The chance that the beads lie in one layer, and that it is level and lies on one of the planes. A
# tilted layer rises by up to this many lenslets for each lenslet across.
_LAYER, _LEVEL, _MAX_SLOPE = 0.6, 0.5, 0.05
# The brightness of beads differs by up to this share.
_VARIATION = 0.5


def bead_slides(
    grid: SpecimenGrid, rng: np.random.Generator, *, held_out: bool
) -> Iterator[Tensor]:
    """Yield ZYX volumes of beads, in one layer or at all depths. This is a `SpecimenSource`."""
    canvas = grid.canvas(rng)
    while True:
        places = canvas.places(canvas.count(*_COUNTS))
        if rng.random() < _LAYER:
            depth = (rng.integers(canvas.shape[0]) + 0.5) * canvas.spacing[0]
            slopes = rng.uniform(-_MAX_SLOPE, _MAX_SLOPE, 2) * (rng.random() > _LEVEL)
            places[:, 0] = depth + places[:, 1:] @ slopes
        yield canvas.dots(places, canvas.between(*_RADII), variation=_VARIATION)


def add_bead_slides(path: Path, microscopes: int = _MICROSCOPES, fourier_share: float = 0) -> None:
    """Fit the bead slides of the model file's detector anew, through so many random microscopes."""
    model = load_model_for(path, None)
    if model.detector is None:
        raise InputError(f"{path}: has no detector to add bead slides to")
    with TCD_FORMAT.open(path, ()) as (_, settings):
        training = settings["training"]
    any_microscope = RandomMicroscopes(
        torch.device("cpu"), PRESET_TRAINING[model.preset].for_preview, fourier_share
    )
    task = tcd_task(
        model, SimulatedSamples(bead_slides, any_microscope), _FRAMES_PER_MICROSCOPE, seed=0
    )
    batches = map(task.make_batch, tqdm(range(microscopes), unit="microscope", disable=None))
    slides = InterClassDetector(batch_features(model, cast(Iterator[TcdBatch], batches)))
    model.detector = replace(model.detector, bead_slides=slides)
    save_model(model, path, training)


if __name__ == "__main__":
    parser = ArgumentParser(description="Make bead slides familiar to a model's detector.")
    parser.add_argument("model", type=Path, help="a model file, which is rewritten")
    parser.add_argument("--fourier-share", type=float, default=0, help="as in its training")
    arguments = parser.parse_args()
    add_bead_slides(arguments.model, fourier_share=arguments.fourier_share)
