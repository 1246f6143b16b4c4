"""Richardson-Lucy deconvolution, and refocusing, which is its first iteration."""

import torch
from torch import Tensor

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
    plain: bool = False,
    relaxation: float = 1.0,
) -> Tensor:
    """x ← x · Aᵀ(y / Ax) / Aᵀ1 over the measured pixels, from a uniform volume, in cells.

    Unless it is `plain`, it fits a gain to each view, and extrapolates each iterate
    multiplicatively (Nesterov's momentum). `relaxation` is a power on each correction; with
    momentum it must stay below 4/3.
    """
    frame = frame.clamp(min=0) * coverage.weight
    # In units of the mean pixel, the floors below do not depend on the camera's gain.
    level = frame.sum((0, 1, 3), keepdim=True) / coverage.weight[:, :, 0].sum().clamp(min=1)
    frame = frame / level.clamp(min=1e-30)
    floor = 1e-6 * frame.amax((0, 1, 3), keepdim=True) + 1e-6
    normaliser = (coverage.sensitivity + _DAMPING).reciprocal_()

    start = coverage.weight.sum() / coverage.sensitivity.sum().clamp(min=1e-6)
    volume = guess = start.expand(*projector.period, frame.shape[2], normaliser.shape[-1])
    for i in range(iterations):
        prediction = projector.project(guess).clamp_(min=0)
        if not plain:
            prediction *= coverage.view_gains(frame, prediction)
        ratio = torch.div(frame, prediction.add_(floor), out=prediction)
        correction = projector.backproject(ratio).clamp_(min=0).add_(_DAMPING).mul_(normaliser)
        if relaxation != 1 and i > 0:
            _raise(correction, relaxation)
        previous, volume = volume, correction.mul_(guess).clamp_(min=1e-12)
        guess = volume
        if not plain and 0 < i < iterations - 1:
            growth = torch.div(volume, previous, out=previous).clamp_(0.5, 2)
            guess = _raise(growth, i / (i + 2)).mul_(volume)
    return volume * level


def _raise(values: Tensor, power: float) -> Tensor:
    """In place, and faster than `pow_`."""
    return values.log_().mul_(power).exp_()
