"""Learning without a truth: pixels are hidden, and the volume, projected again, predicts them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from lfcore.common.filters import resize_laterally
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.live_step import Conditioning
from lfcore.reconstruction.weights import PixelWeights

from ..data.microscopes import SimulatedMicroscope
from ..data.samples import Sample, rig_canvas
from ..tcd_batches import LiveBatch

_HIDDEN = 0.1


class SelfSupervisedBatch(LiveBatch):
    """A hidden pixel's noise cannot be predicted, so only a truer volume lowers the loss."""

    def __init__(
        self, instrument: Conditioning, samples: list[Sample], rng: np.random.Generator
    ) -> None:
        self._hidden, shown = [], []
        for sample in samples:
            weight = sample.coverage.weight
            hidden = torch.from_numpy(rng.random(weight.shape) < _HIDDEN).to(weight.device)
            self._hidden.append(weight * hidden)
            shown.append(
                replace(sample, coverage=PixelWeights.of(instrument.projector, weight * ~hidden))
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
            cells = projector.from_zyx(resize_laterally(volume, grid), start)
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


def _error(projector: SymmetricOperator, sample: Sample, hidden: Tensor, volume: Tensor) -> Tensor:
    """As a share of the hidden pixels' power. The outermost lenslets are lit mostly from beyond
    the volume, and do not count."""
    unit = sample.frame.abs().max().clamp(min=1e-30)
    frame, prediction = sample.frame / unit, projector.project(volume) / unit
    gains = sample.coverage.view_gains(frame * sample.coverage.weight, prediction)
    miss, seen = (
        (v.square() * hidden)[1:-1, 1:-1].sum() for v in (frame - gains * prediction, frame)
    )
    return (miss + 1e-10) / (seen + 1e-10)


# JOINED: Specimens made of a model's own volumes.
#
# A specimen would be as likely turned, or at another depth, but the microscope would then lose other
# detail of it. So what the model recovers in one place teaches it what to expect in the others.


# The share of the planes by which a volume may move in depth.
_MOST_SHIFT = 0.2


@dataclass(frozen=True)
class PseudoLabels:
    """Each square (1, z, y, x) volume in turn, of the rig's frame size."""

    volumes: Sequence[Tensor]

    def __call__(
        self, rig: SimulatedMicroscope, rng: np.random.Generator, *, held_out: bool
    ) -> Iterator[Tensor]:
        side = rig_canvas(rig, rng).shape[1]
        zoom = rig.real.period[0] / rig.model.lenslets[0]
        for volume in cycle(self.volumes):
            angle = rng.uniform(0, 2 * np.pi)
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            # The frame lies at the start of the real microscope's period, and not in its middle.
            warp = volume.new_tensor(turn @ [[zoom, 0, zoom - 1], [0, zoom, zoom - 1]])
            grid = affine_grid(warp[None], [1, 1, side, side], align_corners=False)
            moved = grid_sample(volume, grid, "bicubic", "reflection", align_corners=False)[0]
            moved = moved.roll(round(rng.uniform(-1, 1) * _MOST_SHIFT * len(moved)), 0).relu_()
            moved = moved.flip(0) if rng.random() < 0.5 else moved
            moved = pad(moved, (0, 0, 0, 0, rig.extra_planes, rig.extra_planes))
            yield torch.nan_to_num(moved / moved.max())
