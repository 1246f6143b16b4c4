"""Richardson-Lucy deconvolution, and refocusing, which is its first iteration."""

import math

import torch
from torch import Tensor

from ..filters import blur
from ..lenslets.cells import join_cells, split_cells
from ..microscope.projector import Projector
from .coverage import Coverage

# Voxels that send the sensor less than this share of their light change slowly, not wildly.
_DAMPING = 0.01


def deconvolve(
    projector: Projector,
    frame: Tensor,
    coverage: Coverage,
    iterations: int,
    *,
    momentum: bool = True,
    balance_views: bool = True,
    smooth_native: bool = True,
) -> Tensor:
    """x ← x · Aᵀ(y / Ax) / Aᵀ1 over the measured pixels, from a uniform volume.

    Frame and volume are in cells. `momentum` extrapolates each iterate multiplicatively
    (Nesterov). The other two keep the lenslet grid out of the volume: `balance_views` fits a
    gain to each view, and `smooth_native` smooths each correction near the native plane, where a
    lenslet cannot resolve within its own width. With all three off, this is the textbook method.
    """
    smooth = _NativePlaneFilter(projector) if smooth_native else lambda volume: volume
    frame = frame.clamp(min=0) * coverage.weight
    # In units of the mean pixel, the floors below do not depend on the camera's gain.
    level = frame.sum((0, 1, 3), keepdim=True) / coverage.weight[:, :, 0].sum().clamp(min=1)
    frame = frame / level.clamp(min=1e-30)
    floor = 1e-6 * frame.amax((0, 1, 3), keepdim=True) + 1e-6
    normaliser = smooth(coverage.sensitivity + _DAMPING).reciprocal_()

    start = coverage.weight.sum() / coverage.sensitivity.sum().clamp(min=1e-6)
    volume = guess = start.expand(*projector.period, frame.shape[2], normaliser.shape[-1])
    for i in range(iterations):
        prediction = projector.project(guess).clamp_(min=0)
        if balance_views:
            prediction *= coverage.view_gains(frame, prediction)
        ratio = torch.div(frame, prediction.add_(floor), out=prediction)
        correction = projector.backproject(ratio).clamp_(min=0).add_(_DAMPING)
        previous, volume = volume, smooth(correction).mul_(normaliser).mul_(guess).clamp_(min=1e-12)
        guess = volume
        if momentum and 0 < i < iterations - 1:
            growth = torch.div(volume, previous).clamp_(0.5, 2)
            guess = growth.log_().mul_(i / (i + 2)).exp_().mul_(volume)
    return volume * level


class _NativePlaneFilter:
    """Blurs each plane to the detail that its parallax can resolve, in place."""

    def __init__(self, projector: Projector) -> None:
        optics, self._cell = projector.optics, projector.cell
        # Half a lenslet at the native plane, fading as the views' parallax fills the gaps.
        widths = (
            0.5 * projector.voxels * math.exp(-abs(z) * optics.spread_per_um / 1.5)
            for z in optics.depths_um
        )
        self._sigmas = {plane: width for plane, width in enumerate(widths) if width > 0.4}

    def __call__(self, volume: Tensor) -> Tensor:
        planes = torch.unflatten(volume, -1, self._cell)
        for plane, sigma in self._sigmas.items():
            cells = planes[:, :, :, plane]
            cells.copy_(split_cells(blur(join_cells(cells), (sigma, sigma)), self._cell[1]))
        return volume
