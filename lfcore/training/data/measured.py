"""Measured frames: patches of them to learn from, and the fit of a true stack to its frame."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur, hann_taper, resize_laterally
from lfcore.geometry.base import Measurement
from lfcore.operators.base import ForwardModel
from lfcore.reconstruction.weights import PixelWeights

from .samples import Sample

# A stack whose projection correlates less than this with its frame shows something else.
_MIN_CORRELATION = 0.4
# Views are blurred by this σ, in view pixels, before they are compared.
_FIT_BLUR_PX = 0.7


@dataclass(frozen=True)
class TrainingFrame:
    """A whole corrected frame, and its (1, z, y, x) `truth` in the same units if that is known."""

    measurement: Measurement
    truth: Tensor | None = None

    def random_patch(self, operator: ForwardModel, rng: np.random.Generator) -> Sample:
        """Cut a random sample out of the frame, of the size that the `operator` takes.

        The patch is laid around a view pixel, and the brighter ones are likelier, so it is never
        empty.
        """
        views, weight = map(operator.to_views, self.measurement)
        view_shape = views.shape[2:]
        if self.truth is None:
            light = (views * weight).sum((0, 1)).clamp(min=1e-10).double().square()
        else:
            light = resize_laterally(self.truth.sum(1, keepdim=True), view_shape).double()
        chances = (light / light.sum()).flatten().cpu().numpy()
        picked = divmod(int(rng.choice(len(chances), p=chances)), view_shape[1])
        box = []
        for at, side, size in zip(picked, operator.sampling.view_shape, view_shape, strict=True):
            first = int(np.clip(at - rng.integers(side), 0, size - side))
            box.append(slice(first, first + side))
        truth = views.new_zeros(1, 0, 0, 0) if self.truth is None else self.truth
        voxels = truth.shape[2] // view_shape[0]
        truth = truth[:, :, *(slice(s.start * voxels, s.stop * voxels) for s in box)]
        values, weight = (operator.from_views(one[:, :, *box]) for one in (views, weight))
        return Sample(values, PixelWeights.of(operator, weight), truth.contiguous())


@dataclass(frozen=True)
class StackFit:
    """How a measured stack turns into its frame's light: as `scale` × (stack − `offset`).

    The stack may also be `reversed` in z. Its projection has this `correlation` with the frame.
    """

    correlation: float
    offset: float
    scale: float
    reversed: bool

    @property
    def matches(self) -> bool:
        """Whether the stack shows the same specimen as the frame."""
        return self.correlation >= _MIN_CORRELATION

    def truth(self, stack: Tensor, lateral_shape: list[int]) -> Tensor:
        """Return the (1, z, y, x) stack in its frame's units, resampled to this (y, x) shape."""
        stack = (stack.flip(1) if self.reversed else stack) - self.offset
        return self.scale * resize_laterally(stack.relu_(), lateral_shape)


def fit_stack(operator: ForwardModel, measurement: Measurement, stack: Tensor) -> list[StackFit]:
    """Fit a (1, z, y, x) stack to its frame by least squares, with the whole frame's `operator`.

    Return two fits: of the stack as it is, and reversed in z.
    """
    sampling = operator.sampling
    volumes = torch.cat([stack, stack.flip(1), torch.ones_like(stack)])
    projected = operator.forward(
        operator.from_zyx(resize_laterally(volumes, sampling.volume_shape[1:]))
    )
    views = operator.to_views(torch.cat([measurement.values, projected]) * measurement.weight)
    views = gaussian_blur(views, (_FIT_BLUR_PX, _FIT_BLUR_PX)).cpu().double()
    # The middle counts most, as least light comes there from outside the stack.
    window = torch.outer(*(hann_taper(n) for n in sampling.view_shape)).sqrt()
    seen, upright, upside_down, even = views * window
    fits = []
    for is_reversed, predicted in ((False, upright), (True, upside_down)):
        design = torch.stack([predicted, -even], -1).view(-1, 2)
        gain, level = np.linalg.lstsq(design.numpy(), seen.flatten().numpy())[0]
        offset = float(np.clip(level / max(gain, 1e-30), 0, float(stack.median())))
        both = torch.stack([seen, predicted - offset * even])
        scale = both[0].sum() / both[1].sum()
        # Each view's mean shows the pupil's shape, which all frames share, so it is left out.
        means = both.sum((2, 3), keepdim=True) / window.sum()
        correlation = (both - means * window).flatten(1).corrcoef()[0, 1].nan_to_num()
        fits.append(StackFit(float(correlation * (scale > 0)), offset, float(scale), is_reversed))
    return fits
