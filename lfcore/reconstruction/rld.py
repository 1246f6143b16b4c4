"""Richardson-Lucy deconvolution, and refocusing, which is its first iteration."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .. import choices
from ..microscope.native_plane import smooth_native_planes
from ..microscope.projector import Projector
from .coverage import Coverage
from .diffusion import diffuse
from .misfit import misfits
from .solution import Method, Solution

# Voxels that send the sensor less than this share of their light change slowly, not wildly.
_DAMPING = 0.01


class Deconvolution:
    """x ← x · Aᵀ(y / Ax) / Aᵀ1 over the measured pixels, in cells, from `start` or an even volume.

    Unless it is `plain`, it fits a gain to each view, and extrapolates each iterate
    multiplicatively (Nesterov's momentum). `relaxation` is a power on each correction; with
    momentum it must stay below 4/3. Iterating over it yields the volume after each step.
    """

    def __init__(
        self,
        projector: Projector,
        frame: Tensor,
        coverage: Coverage,
        *,
        plain: bool = False,
        relaxation: float = 1.0,
        start: Tensor | None = None,
    ) -> None:
        self._projector, self._coverage = projector, coverage
        self._plain, self._relaxation = plain, relaxation
        frame = frame.clamp(min=0) * coverage.weight
        # In units of the mean pixel, the floors below do not depend on the camera's gain.
        measured = per_frame(coverage.weight)
        self._level = per_frame(frame) / measured.clamp(min=1)
        self._frame = self._prediction = frame / self._level.clamp(min=1e-30)
        self._floor = 1e-6 * self._frame.amax((0, 1, 3), keepdim=True) + 1e-6
        self._normaliser = (coverage.sensitivity + _DAMPING).reciprocal_()
        if start is None:
            even = measured / per_frame(coverage.sensitivity).clamp(min=1e-6)
            start = even.expand(*projector.period, frame.shape[2], self._normaliser.shape[-1])
        else:
            start = (start / self._level.clamp(min=1e-30)).clamp_(min=1e-12)
        self._volume = self._previous = start
        self.gains = torch.ones_like(frame[0, 0])
        self.iterations = 0

    def __iter__(self) -> Iterator[Tensor]:
        while True:
            self.step()
            yield self.volume

    @property
    def volume(self) -> Tensor:
        return self._volume * self._level

    @property
    def misfit(self) -> float:
        """The share of the frame's power that the last step found unexplained."""
        miss = self._frame - self._prediction * self._coverage.weight
        return float((miss.square_().sum() / self._frame.square().sum()).nan_to_num(1, 1))

    def step(self, smoothing: float = 0.0) -> None:
        """With `smoothing`, each voxel also moves by about this share towards its neighbours."""
        projector, guess, done = self._projector, self._volume, self.iterations
        if not self._plain and done > 1:
            growth = torch.div(guess, self._previous, out=self._previous).clamp_(0.5, 2)
            guess = _raise(growth, (done - 1) / (done + 1)).mul_(guess)
        self._prediction = prediction = projector.project(guess).clamp_(min=0)
        if not self._plain:
            self.gains = self._coverage.view_gains(self._frame, prediction)
            prediction *= self.gains
        correction = projector.backproject(self._frame / prediction.add_(self._floor))
        correction.clamp_(min=0).add_(_DAMPING).mul_(self._normaliser)
        if self._relaxation != 1 and done:
            _raise(correction, self._relaxation)
        volume = correction.mul_(guess)
        if smoothing and done:
            diffuse(projector, guess, smoothing, onto=volume)
        self._previous, self._volume = self._volume, volume.clamp_(min=1e-12)
        self.iterations += 1


def deconvolve(
    projector: Projector, frame: Tensor, coverage: Coverage, iterations: int, *, plain: bool = False
) -> Tensor:
    deconvolution = Deconvolution(projector, frame, coverage, plain=plain)
    for _ in range(iterations):
        deconvolution.step()
    return deconvolution.volume


def rld_method(projector: Projector, iterations: int) -> Method:
    """RLD as users get it. The projector is that of the `smoothed_kernel`."""

    def solve(frames: Tensor, coverage: Coverage, _: object) -> list[Solution]:
        cells = deconvolve(projector, frames, coverage, iterations)
        volumes = smooth_native_planes(projector.to_zyx(cells), projector.optics, projector.voxels)
        if iterations < choices.RLD_ITERATIONS:  # It is not meant to explain the frame.
            return [Solution(volume[None]) for volume in volumes]
        shares = misfits(projector, frames, coverage, cells)
        return [Solution(v[None], None, s, s) for v, s in zip(volumes, shares, strict=True)]

    return solve


def per_frame(cells: Tensor) -> Tensor:
    """(1, 1, batch, 1): the sum of each frame or volume of a batch in cells."""
    return cells.sum((0, 1, 3), keepdim=True)


def _raise(values: Tensor, power: float) -> Tensor:
    """In place, and faster than `pow_`."""
    return values.log_().mul_(power).exp_()
