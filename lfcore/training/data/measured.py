"""Measured frames: patches of them to learn from, and the fit of a true stack to its frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from lfcore.common.filters import gaussian_blur, hann_taper, resize_laterally
from lfcore.geometry.base import Geometry, Measurement
from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.operators.base import ForwardModel
from lfcore.operators.fourier.operator import FourierOperator
from lfcore.reconstruction.tcd.first_estimate import DRAFT_BUDGET, first_estimate
from lfcore.reconstruction.weights import PixelWeights
from lfcore.simulation.camera import common_field

from .samples import Sample

# A stack whose projection correlates less than this with its frame shows something else.
_MIN_CORRELATION = 0.4
# Views are blurred by this σ, in view pixels, before they are compared.
_FIT_BLUR_PX = 0.7


@dataclass(frozen=True)
class TrainingFrame:
    """A whole corrected frame, and its (1, z, y, x) `truth` in the same units if that is known.

    Patches keep within the (rows, columns) mask `field` of its view pixels, if it has one.
    """

    measurement: Measurement
    truth: Tensor | None = None
    field: Tensor | None = None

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
        sides, corners = operator.sampling.view_shape, None
        if self.field is not None:
            corners, covered = patch_corners(self.field, sides), np.zeros(view_shape)
            for top, left in corners:
                covered[top : top + sides[0], left : left + sides[1]] = 1
            light = (light + 1e-30) * light.new_tensor(covered)
        chances = (light / light.sum()).flatten().cpu().numpy()
        picked = np.array(divmod(int(rng.choice(len(chances), p=chances)), view_shape[1]))
        if corners is None:
            corner = picked - [rng.integers(side) for side in sides]
            corner = corner.clip(0, np.subtract(view_shape, sides))
        else:
            corner = rng.choice(corners[((corners <= picked) & (picked < corners + sides)).all(1)])
        box = [
            slice(first, first + side) for first, side in zip(corner.tolist(), sides, strict=True)
        ]
        truth = views.new_zeros(1, 0, 0, 0) if self.truth is None else self.truth
        voxels = truth.shape[2] // view_shape[0]
        truth = truth[:, :, *(slice(s.start * voxels, s.stop * voxels) for s in box)]
        values, weight = (operator.from_views(one[:, :, *box]) for one in (views, weight))
        return Sample(values, PixelWeights.of(operator, weight), truth.contiguous())


def patch_corners(field: Tensor, shape: tuple[int, int]) -> NDArray[np.int64]:
    """Return the (n, 2) first row and column of each patch of this shape that lies in the mask."""
    outside = (~field)[None].float()
    for window in ((shape[0], 1), (1, shape[1])):
        outside = max_pool2d(outside, window, 1)
    return (outside[0] == 0).nonzero().cpu().numpy()


def patch_field(geometry: Geometry) -> Tensor | None:
    """Return the (rows, columns) mask in which patches must lie, or None if they may lie anywhere.

    The corners of a Fourier microscope's volume are seen by few views, or by none.
    """
    if isinstance(geometry, FourierGeometry):
        return common_field(geometry.fields).to(geometry.device)
    return None


def without_crosstalk(
    geometry: Geometry, operator: Callable[[], ForwardModel], measurement: Measurement
) -> Measurement:
    """Return a whole frame's measurement less the light that its views cast on each other.

    That light comes from elsewhere in the field, so no patch's model can explain it. It is read
    from a short deconvolution with the whole frame's `operator`, which is built only if needed.
    """
    if not isinstance(geometry, FourierGeometry):
        return measurement
    if not geometry.fields.overlaps(geometry.voxels, geometry.kernel.reach):
        return measurement
    whole, (values, weight) = cast(FourierOperator, operator()), measurement
    volume, _ = first_estimate(whole, values, PixelWeights.of(whole, weight), DRAFT_BUDGET)
    own = pad(whole.pictures(volume), [-whole.margin] * 4)
    return Measurement(values - (whole.forward(volume) - own) * (weight > 0), weight)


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
    images = torch.cat([measurement.values, projected, torch.ones_like(measurement.values)])
    views = operator.to_views(images * measurement.weight)
    views = gaussian_blur(views, (_FIT_BLUR_PX, _FIT_BLUR_PX)).cpu().double()
    # The middle counts most, as least light comes there from outside the stack.
    window = torch.outer(*(hann_taper(n) for n in sampling.view_shape)).sqrt()
    seen, upright, upside_down, even, measured = views * window
    fits = []
    for is_reversed, predicted in ((False, upright), (True, upside_down)):
        design = torch.stack([predicted, -even], -1).view(-1, 2)
        gain, level = np.linalg.lstsq(design.numpy(), seen.flatten().numpy())[0]
        offset = float(np.clip(level / max(gain, 1e-30), 0, float(stack.median())))
        both = torch.stack([seen, predicted - offset * even])
        scale = both[0].sum() / both[1].sum()
        # Each view's mean shows the shapes of the pupil and of the field, which all frames share,
        # so it is left out.
        means = both.sum((2, 3), keepdim=True) / measured.sum((1, 2), keepdim=True).clamp(min=1e-30)
        correlation = (both - means * measured).flatten(1).corrcoef()[0, 1].nan_to_num()
        fits.append(StackFit(float(correlation * (scale > 0)), offset, float(scale), is_reversed))
    return fits
