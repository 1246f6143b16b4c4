"""Learning without a truth: pixels are hidden, and the volume, projected again, predicts them."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..filters import resized
from ..microscope.projector import Projector
from ..reconstruction.coverage import Coverage
from ..reconstruction.instrument import Instrument
from ..reconstruction.live import LiveTcd
from .lessons import LiveLesson
from .samples import Sample

_HIDDEN = 0.1


class BlindLesson(LiveLesson):
    """A hidden pixel's noise cannot be predicted, so only a truer volume lowers the loss."""

    def __init__(
        self, instrument: Instrument, samples: list[Sample], rng: np.random.Generator
    ) -> None:
        self._hidden, shown = [], []
        for sample in samples:
            weight = sample.coverage.weight
            hidden = torch.from_numpy(rng.random(weight.shape) < _HIDDEN).to(weight.device)
            self._hidden.append(weight * hidden)
            shown.append(
                replace(sample, coverage=Coverage.of(instrument.projector, weight * ~hidden))
            )
        super().__init__(instrument, shown, shared=True)

    @property
    def doubt(self) -> float:
        """In the PSF, as these frames show it."""
        return float(np.median([float(picked.doubt) for _, picked in self._starts]))

    def predictions_db(self, volumes: list[Tensor]) -> list[float]:
        """How far below each frame's power the error lies, of a (1, z, y, x) volume for each."""
        projector, scores = self._instrument.projector, []
        grid = [count * projector.voxels for count in projector.lenslets]
        parts = zip(volumes, self._samples, self._starts, self._hidden, strict=True)
        for volume, sample, (start, _), hidden in parts:
            cells = projector.from_zyx(resized(volume, grid), start)
            scores.append(-10 * float(_error(projector, sample, hidden, cells).log10()))
        return scores

    def _loss(self, model: LiveTcd, rng: np.random.Generator) -> Tensor:
        projector, index = self._instrument.projector, int(rng.integers(len(self._samples)))
        sample, start, axes = self._mirrored_at_random(index, rng)
        hidden = self._hidden[index]
        for axis in axes:
            hidden = projector.mirror_frame(hidden, axis)
        instrument, regularisation = self._instrument.jittered(rng), self._starts[index][1]
        _, volume = model(instrument, sample.frame, sample.coverage, start, regularisation)
        own, deconvolved = (_error(projector, sample, hidden, v) for v in (volume, start))
        return (own / deconvolved).log()


def _error(projector: Projector, sample: Sample, hidden: Tensor, volume: Tensor) -> Tensor:
    """As a share of the hidden pixels' power. The outermost lenslets are lit mostly from beyond
    the volume, and do not count."""
    unit = sample.frame.abs().max().clamp(min=1e-30)
    frame, prediction = sample.frame / unit, projector.project(volume) / unit
    gains = sample.coverage.view_gains(frame * sample.coverage.weight, prediction)
    miss, seen = (
        (v.square() * hidden)[1:-1, 1:-1].sum() for v in (frame - gains * prediction, frame)
    )
    return (miss + 1e-10) / (seen + 1e-10)
