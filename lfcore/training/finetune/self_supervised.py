"""The two ways to learn from frames whose volumes are unknown: hidden pixels, and pseudo-labels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from lfcore.common.filters import resize_laterally
from lfcore.operators.base import ForwardModel
from lfcore.reconstruction.tcd.live import LiveTcd
from lfcore.reconstruction.tcd.live_step import Conditioning
from lfcore.reconstruction.weights import PixelWeights

from ..data.samples import Sample
from ..data.specimens import SpecimenGrid
from ..tcd_batches import LiveBatch, random_mirrors

# The share of a frame's pixels that the model does not get to see.
_HIDDEN_SHARE = 0.1
# Where squares are hidden, they have this many view pixels to a side, which is wider than a point.
_HIDDEN_SQUARE = 2
# The share of the planes by which a pseudo-label may move in depth.
_MAX_DEPTH_SHIFT = 0.2


class SelfSupervisedBatch(LiveBatch):
    """A `TrainingBatch` that hides some pixels of each frame, for the model's volume to predict.

    A sample's loss is log(e(x) / e(x₀)), where e is the squared error of a volume's projection on
    the hidden pixels, x is the model's volume and x₀ the first estimate. A hidden pixel's noise
    cannot be predicted, so only a truer volume lowers the loss.
    """

    def __init__(
        self, conditioning: Conditioning, samples: list[Sample], rng: np.random.Generator
    ) -> None:
        self._hidden_weights, masked = [], []
        for sample in samples:
            weight = sample.weights.weight
            hidden = _random_hidden(conditioning.operator, weight, rng)
            self._hidden_weights.append(weight * hidden)
            shown = PixelWeights.of(conditioning.operator, weight * ~hidden)
            masked.append(replace(sample, weights=shown))
        super().__init__(conditioning, masked)

    @property
    def psf_mismatch(self) -> float:
        """The median of the frames' PSF mismatch, from 0 for an exact PSF to 1."""
        return float(np.median([float(used.psf_mismatch) for _, used in self._estimates]))

    def prediction_db(self, volumes: Iterable[Tensor]) -> list[float]:
        """Return how well each sample's (1, z, y, x) volume predicts the sample's hidden pixels.

        A score is the power of those pixels over that of their error, in dB.
        """
        operator, scores = self.operator, []
        parts = zip(volumes, self.samples, self._estimates, self._hidden_weights, strict=True)
        for volume, sample, (start, _), hidden in parts:
            inside = resize_laterally(volume, operator.sampling.volume_shape[1:])
            error = _hidden_error(operator, sample, hidden, operator.from_zyx(inside, start))
            scores.append(-10 * float(error.log10()))
        return scores

    def _sample_loss(self, model: LiveTcd, index: int, rng: np.random.Generator) -> Tensor:
        mirrors, hidden = random_mirrors(self.operator, rng), self._hidden_weights[index]
        for symmetry, axis in mirrors:
            hidden = symmetry.mirror_measurement(hidden, axis)
        sample, start, volume = self._predict(model, index, mirrors, rng)
        own, initial = (_hidden_error(self.operator, sample, hidden, v) for v in (volume, start))
        return (own / initial).log()


def pseudo_labels(
    volumes: Iterable[Tensor], grid: SpecimenGrid, rng: np.random.Generator
) -> Iterator[Tensor]:
    """Turn each of a model's own square (1, z, y, x) `volumes` into a ZYX specimen on the grid.

    Each is rotated, moved in depth and perhaps reversed in z, at random. Such a specimen is as
    likely as the real one, but the microscope loses other detail of it. So simulated frames of it
    teach the model, from what it recovers in one place, what to expect in the others.
    """
    side = grid.shape[1]
    zoom = side / grid.volume_shape[1]
    for volume in volumes:
        angle = rng.uniform(0, 2 * np.pi)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        # The frame lies in the grid's first corner, and not in its middle.
        warp = volume.new_tensor(turn @ [[zoom, 0, zoom - 1], [0, zoom, zoom - 1]])
        places = affine_grid(warp[None], [1, 1, side, side], align_corners=False)
        moved = grid_sample(volume, places, "bicubic", "reflection", align_corners=False)[0]
        moved = moved.roll(round(rng.uniform(-1, 1) * _MAX_DEPTH_SHIFT * len(moved)), 0).relu_()
        moved = moved.flip(0) if rng.random() < 0.5 else moved
        moved = pad(moved, (0, 0, 0, 0, grid.extra_planes, grid.extra_planes))
        yield torch.nan_to_num(moved / moved.max())


def _random_hidden(operator: ForwardModel, weight: Tensor, rng: np.random.Generator) -> Tensor:
    """Draw the mask of the pixels to hide, in the shape of a measurement's `weight`.

    Behind a lenslet grid, each pixel is a ray of its own. Where a view's pixels lie side by side,
    one that is hidden could be read from its neighbours, whatever the depth. So squares are hidden
    there, which only the other views can fill in, and only from the right depth.
    """
    sampling = operator.sampling
    if sampling.interleaved:
        return torch.from_numpy(rng.random(weight.shape) < _HIDDEN_SHARE).to(weight.device)
    side, (batch, views, height, width) = _HIDDEN_SQUARE * sampling.voxels, weight.shape
    squares = rng.random((batch, views, height // side + 2, width // side + 2))
    hidden = squares < np.quantile(squares, _HIDDEN_SHARE)
    top, left = rng.integers(side, size=2)
    hidden = hidden.repeat(side, 2).repeat(side, 3)[..., top : top + height, left : left + width]
    return torch.from_numpy(hidden).to(weight.device)


def _hidden_error(operator: ForwardModel, sample: Sample, hidden: Tensor, volume: Tensor) -> Tensor:
    """Return the squared error of a volume's projection on the `hidden` pixels, over their power.

    The outermost pixels of each view are lit mostly from beyond the volume, and do not count.
    """
    unit, weight = sample.measurement.abs().max().clamp(min=1e-30), sample.weights.weight
    measured, prediction = sample.measurement / unit, operator.forward(volume) / unit
    residual = measured - operator.view_gains(measured * weight, prediction, weight) * prediction
    error, power = (
        operator.to_views(v.square() * hidden)[..., 1:-1, 1:-1].sum() for v in (residual, measured)
    )
    return (error + 1e-10) / (power + 1e-10)
