"""Richardson-Lucy deconvolution (RLD), and refocusing, which is its first iteration."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from lfcore.common import choices
from lfcore.common.progress import check_cancelled
from lfcore.operators.base import ITEM_AXES, ForwardModel, cached_pieces, item_sums

from .method import Iterations, Solution, Solve
from .quality.checks import Diagnostics
from .quality.misfit import Misfit
from .smoothing import smooth_planes, smooth_ridges
from .weights import PixelWeights

# No voxel falls below this, in units of the mean pixel, as a voxel of 0 could never grow again.
FAINTEST = 1e-12
# What is added to a prediction before dividing by it, as a share of the brightest pixel.
_PREDICTION_FLOOR = 1e-6
# Momentum takes a voxel's last change as a factor, within these bounds.
_GROWTH_BOUNDS = 0.5, 2
# The planes near the native one are blurred, so even with an exact PSF, up to 0.45 of a frame of
# beads in those planes stays unexplained. Only more than this is blamed on the PSF.
_MISFIT_LIMIT = 0.5


class RichardsonLucy:
    """The iteration x ← x · Aᵀ(y / Ax) / Aᵀ1, for volumes x of a batch of measurements y.

    A is the `operator`, and pixels count by their `weights`. It starts from the volume `start`, or
    from a uniform one. Unless it is `plain`, it fits a gain to each view, and extrapolates each
    iterate by Nesterov's momentum. Iterating over it yields the volume after each step.
    Measurements and volumes are in the operator's layout.
    """

    def __init__(
        self,
        operator: ForwardModel,
        measurements: Tensor,
        weights: PixelWeights,
        *,
        plain: bool = False,
        start: Tensor | None = None,
    ) -> None:
        self._operator, self._weights, self._plain = operator, weights, plain
        weighted = measurements.clamp(min=0).mul_(weights.weight)
        # In units of the mean pixel, the floors do not depend on the camera's gain.
        self._level = item_sums(weighted) / weights.total_weight.clamp(min=1)
        unit = self._level.where(self._level > 0, 1).clamp(min=1e-30)
        self._measured = self._residual = weighted.div_(unit)
        self._floor = _PREDICTION_FLOOR * (weighted.amax(ITEM_AXES, keepdim=True) + 1)
        self._even: Tensor | None = None
        if start is None:
            self._even = even = weights.total_weight / weights.total_sensitivity.clamp(min=1e-6)
            volume = even.expand(len(weighted), *weights.sensitivity.shape[1:])
        else:
            volume = (start / unit).clamp_(min=FAINTEST)
        self._volume = self._previous = volume
        self.view_gains = torch.ones_like(unit)
        self.iterations = 0

    def __iter__(self) -> Iterator[Tensor]:
        while True:
            self.step()
            yield self.volume

    @property
    def volume(self) -> Tensor:
        """The present iterate, in the units of the measurements."""
        return self._volume * self._level

    def after(self, iterations: int) -> Tensor:
        """Make so many more iterations, and return the volume."""
        for _ in range(iterations):
            self.step()
        return self.volume

    @property
    def misfit(self) -> Tensor:
        """The (batch,) share of each measurement's power that the last step found unexplained."""
        return (_power(self._residual) / self._measured_power).nan_to_num(1, 1)

    @cached_property
    def _measured_power(self) -> Tensor:
        return _power(self._measured)

    def step(self) -> None:
        """Make one iteration."""
        guess, done = self._volume, self.iterations
        if not self._plain and done > 1:
            guess = self._previous  # The iterate before the last is overwritten.
            for now, before in cached_pieces(self._volume, guess):
                growth = torch.div(now, before, out=before).clamp_(*_GROWTH_BOUNDS)
                growth.mul_(now).lerp_(now, 2 / (done + 1))
        self._previous, self._volume = self._volume, self._backprojected_error(guess)
        for error, old, normaliser in cached_pieces(self._volume, guess, self._weights.normaliser):
            torch.addcmul(old, error.mul_(normaliser), old, out=error).clamp_(min=FAINTEST)

    def _backprojected_error(self, guess: Tensor) -> Tensor:
        """Return Aᵀ(y / Ax − 1) for the volume x, with the weights, and count an iteration."""
        check_cancelled()
        operator, weight = self._operator, self._weights.weight
        if self._even is not None and not self.iterations:
            prediction = (self._even * operator.white).expand_as(self._measured).clone()
        else:
            prediction = operator.forward(guess).clamp_(min=0)
        if not self._plain:
            self.view_gains = operator.view_gains(self._measured, prediction, weight)
            prediction *= self.view_gains
        self._residual = torch.addcmul(self._measured, prediction, weight, value=-1)
        error = torch.div(self._residual, prediction.add_(self._floor), out=prediction)
        self.iterations += 1
        return operator.adjoint(error)


def _power(measurements: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(measurements, dim=3)
    return norms.square_().sum((1, 2))


@dataclass(frozen=True)
class RldMethod:
    """The `Method` that makes a fixed number of Richardson-Lucy iterations, with momentum."""

    iterations: int = choices.RLD_ITERATIONS

    smoothed_operator = True
    adaptive = False
    replayable = True
    detector = None

    def operator_voxels(self, wanted: int) -> int:
        """Return the wanted voxels across a view pixel, up to `MAX_SOLVED_VOXELS_PER_LENSLET`."""
        return min(wanted, choices.MAX_SOLVED_VOXELS_PER_LENSLET)

    def prepare(self, operator: ForwardModel) -> Solve:
        """Return the solver for a smoothed forward model. RLD has nothing to set up."""
        return partial(self._solve, operator)

    def _solve(
        self,
        operator: ForwardModel,
        measurements: Tensor,
        weights: PixelWeights,
        _: Iterations | None = None,
    ) -> list[Solution]:
        solved = RichardsonLucy(operator, measurements, weights).after(self.iterations)
        diagnostics = [Diagnostics()] * len(solved)
        if self.iterations >= choices.RLD_ITERATIONS:  # Fewer are not meant to explain the frame.
            misfit = Misfit(operator, measurements, weights, operator.forward(solved))
            diagnostics = [
                Diagnostics(None, share, broad, residual=residual, misfit_limit=_MISFIT_LIMIT)
                for share, broad, residual in zip(
                    misfit.shares(), misfit.broad_shares(), misfit.maps(), strict=True
                )
            ]
        # This comes last, as it may blur `solved` itself.
        volumes = smooth_planes(operator.to_zyx(solved), operator.sampling)
        if self.iterations > 1:  # Refocusing stays linear.
            volumes = smooth_ridges(volumes, operator.sampling)
        return list(map(Solution, volumes[:, None], diagnostics))


# One iteration from an even volume is the backprojection, which refocuses at every depth.
REFOCUSING = RldMethod(iterations=1)
