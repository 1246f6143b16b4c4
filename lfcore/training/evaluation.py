"""Scoring reconstructions against simulated truth."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..microscope.native_plane import smooth_native_planes, smoothed_kernel
from ..microscope.optics import Optics
from ..microscope.projector import Projector
from ..reconstruction.coverage import Coverage
from ..reconstruction.rld import deconvolve
from ..reconstruction.tcd import Instrument, Tcd
from ..simulation.specimens import KINDS, draw_specimen
from .instruments import Rig
from .samples import Sample, observe, rig_canvas, shows

# Keeps these random numbers apart from the training's.
_STREAM = 2


def psnr(volume: Tensor, truth: Tensor) -> float:
    """In dB of the truth's brightest voxel. The volume is not rescaled to fit."""
    return float(10 * torch.log10(truth.max() ** 2 / (volume - truth).square().mean()))


def score(
    model: Tcd, optics: Optics, *, each: int, photons: float, flaws: float, seed: int
) -> Iterator[tuple[str, dict[str, float]]]:
    """The PSNR of each method on `each` new specimens of every kind, over 20×20 lenslets.

    The specimens cross the frame's edge, and are projected on a finer grid than is solved for.
    """
    rng = np.random.default_rng((_STREAM, seed))
    rig = Rig.build(optics, 4, (20, 20), flaws, rng, next(model.parameters()).device)
    instrument = Instrument(rig.model, model.config)
    smoothed = Projector(
        smoothed_kernel(rig.model_kernel), (20, 20), kept=rig.model.kept, device=rig.model.device
    )
    for kind in KINDS:
        for _ in range(each):
            while not shows(rig, specimen := draw_specimen(kind, rig_canvas(rig, rng))):
                pass
            yield (
                kind,
                _score_methods(
                    model, instrument, smoothed, observe(rig, specimen, photons, 0, rng)
                ),
            )


@torch.no_grad()
def _score_methods(
    model: Tcd, instrument: Instrument, smoothed: Projector, sample: Sample
) -> dict[str, float]:
    projector = instrument.projector

    frame, coverage = sample.frame, sample.coverage

    def rld(iterations: int) -> Tensor:
        cells = deconvolve(smoothed, frame, Coverage.of(smoothed, coverage.weight), iterations)
        return smooth_native_planes(smoothed.to_zyx(cells), smoothed.optics, smoothed.voxels)

    volumes = {
        "empty": torch.zeros_like(sample.truth),
        "plain RLD, 8": projector.to_zyx(deconvolve(projector, frame, coverage, 8, plain=True)),
        "rld, 16": rld(16),
        "rld, 48": rld(48),
        "tcd": model.reconstruct(instrument, frame, coverage),
    }
    return {name: psnr(volume, sample.truth) for name, volume in volumes.items()}
