"""Richardson-Lucy deconvolution, and refocusing, which is its first iteration."""

from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from lfcore.common import choices
from lfcore.operators.lenslet.kernel import smooth_native_planes
from lfcore.operators.lenslet.symmetric import SymmetricOperator

from .method import Method, Solution
from .quality.checks import misfits
from .weights import PixelWeights, per_frame

FAINTEST = 1e-12


class RichardsonLucy:
    """x ← x · Aᵀ(y / Ax) / Aᵀ1 over the measured pixels, in cells, from `start` or an even volume.

    Unless it is `plain`, it fits a gain to each view, and extrapolates each iterate (Nesterov's
    momentum). Iterating over it yields the volume after each step.
    """

    def __init__(
        self,
        projector: SymmetricOperator,
        frame: Tensor,
        coverage: PixelWeights,
        *,
        plain: bool = False,
        start: Tensor | None = None,
    ) -> None:
        self._projector, self._coverage, self._plain = projector, coverage, plain
        frame = frame.clamp(min=0).mul_(coverage.weight)
        # In units of the mean pixel, the floors do not depend on the camera's gain.
        self._level = per_frame(frame) / coverage.measured.clamp(min=1)
        unit = self._level.where(self._level > 0, 1).clamp(min=1e-30)
        self._frame = self._miss = frame.div_(unit)
        self._floor = 1e-6 * self._frame.amax((0, 1, 3), keepdim=True) + 1e-6
        self._even: Tensor | None = None
        if start is None:
            self._even = even = coverage.measured / coverage.seen.clamp(min=1e-6)
            volume = even.expand(*projector.period, frame.shape[2], coverage.sensitivity.shape[3])
        else:
            volume = (start / unit).clamp_(min=FAINTEST)
        self._volume = self._previous = volume
        self.gains = torch.ones_like(frame[0, 0])
        self.iterations = 0

    def __iter__(self) -> Iterator[Tensor]:
        while True:
            self.step()
            yield self.volume

    @property
    def volume(self) -> Tensor:
        return self._volume * self._level

    def after(self, iterations: int) -> Tensor:
        for _ in range(iterations):
            self.step()
        return self.volume

    @property
    def misfit(self) -> Tensor:
        """(batch,): the share of each frame's power that the last step found unexplained."""
        return (_power(self._miss) / self._frame_power).nan_to_num(1, 1)

    @cached_property
    def _frame_power(self) -> Tensor:
        return _power(self._frame)

    def step(self) -> None:
        guess, done = self._volume, self.iterations
        if not self._plain and done > 1:
            growth = torch.div(guess, self._previous, out=self._previous).clamp_(0.5, 2)
            guess = growth.mul_(guess).lerp_(guess, 2 / (done + 1))
        self._previous = self._volume
        self._volume = self._change(guess).add_(guess).clamp_(min=FAINTEST)

    def _change(self, guess: Tensor) -> Tensor:
        """What a plain iteration would add to a volume. It counts as the iteration."""
        coverage = self._coverage
        if self._even is not None and not self.iterations:
            prediction = (self._even * self._projector.white).expand_as(self._frame).clone()
        else:
            prediction = self._projector.project(guess).clamp_(min=0)
        if not self._plain:
            self.gains = coverage.view_gains(self._frame, prediction)
            prediction *= self.gains
        self._miss = torch.addcmul(self._frame, prediction, coverage.weight, value=-1)
        error = torch.div(self._miss, prediction.add_(self._floor), out=prediction)
        self.iterations += 1
        return self._projector.backproject(error).mul_(coverage.normaliser).mul_(guess)


def _power(frames: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(frames, dim=3)
    return norms.square_().sum((0, 1))


def rld_method(projector: SymmetricOperator, iterations: int) -> Method:
    """RLD as users get it. The projector is that of the `smoothed_kernel`."""

    def solve(frames: Tensor, coverage: PixelWeights, _: object) -> list[Solution]:
        cells = RichardsonLucy(projector, frames, coverage).after(iterations)
        volumes = smooth_native_planes(projector.to_zyx(cells), projector.optics, projector.voxels)
        if iterations < choices.RLD_ITERATIONS:  # It is not meant to explain the frame.
            return [Solution(volume[None]) for volume in volumes]
        shares = misfits(projector, frames, coverage, cells)
        return [Solution(v[None], None, s, s) for v, s in zip(volumes, shares, strict=True)]

    return solve
