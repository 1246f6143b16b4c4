"""Frames beside their measured stacks: whether they belong together, and pieces of both."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur, hann_taper, resize_laterally
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.reconstruction.weights import PixelWeights

from .samples import Sample

# A stack whose projection is less like its frame than this shows something else.
LEAST_CORRELATION = 0.4


@dataclass(frozen=True)
class StackFit:
    """The frame shows `scale` × (stack − `offset`), perhaps `reversed` in z, to a `correlation`."""

    correlation: float
    offset: float
    scale: float
    reversed: bool

    def truth(self, stack: Tensor, grid: list[int]) -> Tensor:
        """A (1, z, y, x) stack as its frame's light, on this lateral grid."""
        stack = (stack.flip(1) if self.reversed else stack) - self.offset
        return self.scale * resize_laterally(stack.relu_(), grid)


def fit_stack(
    projector: SymmetricOperator, cells: Tensor, weight: Tensor, stack: Tensor
) -> list[StackFit]:
    """With the (1, z, y, x) stack as it is, and reversed in z. The projector is the frame's."""
    grid = [count * projector.voxels for count in cells.shape[:2]]
    volumes = resize_laterally(torch.cat([stack, stack.flip(1), torch.ones_like(stack)]), grid)
    images = torch.cat([cells, projector.project(projector.from_zyx(volumes))], 2) * weight
    # In the middle, least light comes from outside the stack.
    window = torch.outer(*(hann_taper(n) for n in cells.shape[:2]))
    views = gaussian_blur(images.permute(2, 3, 0, 1), (0.7, 0.7)).cpu().double()
    seen, *ways, even = views * window.sqrt()
    fits: list[StackFit] = []
    for way in ways:
        design = torch.stack([way, -even], -1).view(-1, 2)
        gain, level = np.linalg.lstsq(design.numpy(), seen.flatten().numpy())[0]
        offset = float(np.clip(level / max(gain, 1e-30), 0, float(stack.median())))
        both = torch.stack([seen, way - offset * even])
        scale = both[0].sum() / both[1].sum()
        # The pupil's shape is common to all frames, so it is left out.
        means = both.sum((2, 3), keepdim=True) / window.sqrt().sum()
        correlation = (both - means * window.sqrt()).flatten(1).corrcoef()[0, 1].nan_to_num()
        fits.append(StackFit(float(correlation * (scale > 0)), offset, float(scale), bool(fits)))
    return fits


@dataclass(frozen=True)
class TrainingFrame:
    """A whole frame in cells, with its weights, and its (1, z, y, x) `truth` if that is known."""

    cells: Tensor
    weight: Tensor
    truth: Tensor | None = None

    def piece(self, projector: SymmetricOperator, rng: np.random.Generator) -> Sample:
        """Of the projector's size. Where the truth is not known, the sample's has no voxels."""
        cells, truth = self.cells, self.truth
        # The piece holds a lenslet that is picked by the light in it, so it is never empty.
        if truth is None:
            light = (cells * self.weight).sum((2, 3)).clamp(min=1e-10).double().square()
        else:
            light = resize_laterally(truth.sum(1, keepdim=True), cells.shape[:2]).double()
        chances = (light / light.sum()).flatten().cpu().numpy()
        lit = divmod(int(rng.choice(len(chances), p=chances)), cells.shape[1])
        box = []
        for at, side, size in zip(lit, projector.lenslets, cells.shape, strict=False):
            first = int(np.clip(at - rng.integers(side), 0, size - side))
            box.append(slice(first, first + side))
        truth = cells.new_zeros(1, 0, 0, 0) if truth is None else truth
        voxels = truth.shape[2] // len(cells)
        inside = [slice(s.start * voxels, s.stop * voxels) for s in box]
        coverage = PixelWeights.of(projector, self.weight[*box].contiguous())
        return Sample(cells[*box].contiguous(), coverage, truth[:, :, *inside].contiguous())
