"""The deconvolution that the `live` networks start from, regularised as the data call for.

Left to itself, Richardson-Lucy turns noise and the errors of the PSF into spikes long before it has
separated the depths. A little diffusion in every iteration lets it run on. The strength of that
smoothing is read from the frame: from the share of it that stays unexplained, and from how far its
views still differ from the PSF's, in their places and in their brightness.

Each frame of a batch has its own regularisation, so its volume does not depend on the others. The
regularisation is a continuous function of the frame, so noise cannot make a steady series jump.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.operators.base import ForwardModel, cached_pieces, per_item

from ..rld import FAINTEST, RichardsonLucy
from ..smoothing import diffuse
from ..weights import PixelWeights


@dataclass(frozen=True)
class SolverBudget:
    """How much work goes into a volume, apart from its networks."""

    # The first estimate makes this share of the iterations that a frame needs, up to
    # `most_iterations`.
    share: float
    most_iterations: int
    # The last correction makes one iteration, and up to this many more for a mismatched PSF.
    further_iterations: int
    # Where the views are not interleaved, it makes this many. They hold finer detail than the
    # networks were trained to keep.
    resolved_iterations: int
    # ICD looks at no more than this many view pixels across and down.
    examined_pixels: int | None


FULL_BUDGET = SolverBudget(1.0, 40, 4, 12, None)
DRAFT_BUDGET = SolverBudget(0.6, 10, 0, 1, 32)


@dataclass(frozen=True)
class FirstEstimateSettings:
    """The first estimate's tuned values, with which the shipped networks' inputs were made."""

    # Diffusion and data come to balance after balance / √smoothing iterations. With a mismatched
    # PSF the last of them gain nothing, so `balance` is lowered by up to `mismatch_balance`.
    balance: float = 5.3
    mismatch_balance: float = 1.7
    # A step of 2 is the longest that is stable. The drag fades as the iterations go on.
    step: float = 1.8
    drag: float = 1.4
    # The bounds of a voxel's change in one iteration, as a power of 2.
    speed_bounds: tuple[float, float] = (-1.5, 0.75)
    # A frame that is explained no better than this shows noise and no specimen.
    noise_misfit: float = 0.3
    # A frame gets smoothing · misfit^misfit_power · (1 + mismatch_smoothing · PSF mismatch), up to
    # `most_smoothing`.
    smoothing: float = 0.125
    misfit_power: float = 1 / 3
    mismatch_smoothing: float = 4
    most_smoothing: float = 0.25
    # The share of a voxel's light that diffuses is the smoothing less the offset, over the scale.
    diffusion_offset: float = 0.002
    diffusion_scale: float = 1.2
    # Views that are not interleaved resolve more, and get only this share of that.
    resolved_diffusion: float = 0.6
    # A wrong wavefront moves each view. These rms shifts, in view pixels, count as no mismatch and
    # as a whole one. They are read in this iteration. Any earlier, and the views of a lone bead are
    # still off because its depth is. A frame that needs fewer is well smoothed anyway.
    view_shifts: tuple[float, float] = (0.02, 0.065)
    shifts_iteration: int = 13
    # A wrong pupil scatters the views' gains. The gains make up for most of that, so even the
    # second of these scatters counts only as `pupil_mismatch`.
    gain_scatters: tuple[float, float] = (0.03, 0.2)
    pupil_mismatch: float = 0.5


SETTINGS = FirstEstimateSettings()


@dataclass(frozen=True)
class Regularisation:
    """How the first estimate regularised each frame of a batch, as (batch,) tensors.

    `smoothing` is the strength of the diffusion in the last iteration. `psf_mismatch` tells how
    wrong the PSF seems, from 0 for an exact one to 1. A frame is `informed` if it showed a
    specimen, and not only noise. `iterations` is how many it needed, rounded up. `view_shifts` is
    how far its views lay from their prediction, in view pixels, or 0 if it ended too soon to tell.
    """

    smoothing: Tensor
    psf_mismatch: Tensor
    informed: Tensor
    iterations: Tensor
    view_shifts: Tensor


class _HeavyBall(RichardsonLucy):
    """Richardson-Lucy with diffusion, sped up by Polyak's heavy-ball momentum.

    The momentum acts on the logarithm of each voxel. It is stable with steps three times as long as
    Nesterov's, so it takes half the iterations. But it converges less evenly, so it must not be
    stopped early.
    """

    def view_shifts(self) -> Tensor:
        """Return the (batch,) rms distance of the views from their last prediction, in view pixels.

        Each view's residual is fitted by its slopes. The shift is multiplied by that of a nearby
        view, and not by itself, so that noise averages to 0.
        """
        residual, measured, weight = map(
            self._operator.to_views, (self._residual, self._measured, self._weights.weight)
        )
        prediction, moved, power = (
            measured - residual,
            residual.new_zeros(()),
            residual.new_zeros(()),
        )
        for axis in (2, 3):
            inner = residual.shape[axis] - 2
            (ahead, behind), (before, after) = (
                (one.narrow(axis, 2, inner), one.narrow(axis, 0, inner))
                for one in (prediction, weight)
            )
            # The prediction is weighted, and a step in the weights is no slope of the specimen.
            slopes = (ahead * after).sub_(behind * before).div_(2)
            steepness = slopes.square().sum((2, 3))
            along = slopes.mul_(residual.narrow(axis, 1, inner)).sum((2, 3))
            along /= steepness.sqrt().clamp(min=1e-15)
            lag = self._operator.sampling.correlation_lags[0]
            moved = moved + (along[:, lag:] * along[:, :-lag]).sum(1)
            power = power + steepness.sum(1)
        return (moved / power.clamp(min=1e-30)).clamp(min=0).sqrt()

    def smoothed_step(self, smoothing: Tensor, share: Tensor) -> None:
        """Make one iteration with diffusion and momentum. The first must have been a `step`.

        Each voxel also moves by about its frame's (batch,) `smoothing` towards its neighbours. Each
        frame takes its (batch,) `share` of the whole move, so a share of 0 leaves its volume as it
        is.
        """
        volume, done = self._volume, self.iterations
        change = self._backprojected_error(volume)
        for error, old, normaliser in cached_pieces(change, volume, self._weights.normaliser):
            error.mul_(normaliser).mul_(old)
        if done == 1:
            self._speed = torch.zeros_like(change)
        diffused = (smoothing - SETTINGS.diffusion_offset).clamp(min=0) / SETTINGS.diffusion_scale
        if not self._operator.sampling.interleaved:
            diffused *= SETTINGS.resolved_diffusion
        diffuse(self._operator, volume, diffused, onto=change)
        inertia = (done - 1) / (done + SETTINGS.drag)
        length, share = SETTINGS.step * (1 + inertia) / math.log(2), per_item(share)
        for step, old, speed in cached_pieces(change, volume, self._speed):
            # The step over the mean of before and after is nearly the logarithm, and much faster.
            middle = torch.add(old, step, alpha=0.5).clamp_(min=FAINTEST / 10)
            speed.mul_(inertia).addcdiv_(step, middle, value=length).clamp_(*SETTINGS.speed_bounds)
            torch.mul(speed, share, out=step).exp2_().mul_(old).clamp_(min=FAINTEST)
        self._volume = change


@torch.no_grad()
def first_estimate(
    operator: ForwardModel,
    measurements: Tensor,
    weights: PixelWeights,
    budget: SolverBudget = FULL_BUDGET,
    iterations: int | None = None,
) -> tuple[Tensor, Regularisation]:
    """Deconvolve a batch, and return its volumes in the operator's layout, and `Regularisation`.

    The regularisation is chosen along the way. Without `iterations`, the loop ends once no frame
    needs more, which it reads back from the device each time. With `iterations`, it makes that
    many, within the `budget`, and reads nothing back. Iterations that a frame does not need leave
    its volume as it is.
    """
    deconvolution = _HeavyBall(operator, measurements, weights)
    deconvolution.step()
    measured_share = operator.to_views(weights.weight).mean((2, 3))
    if not operator.sampling.interleaved:
        measured_share = torch.ones_like(measured_share)
    smoothing = mismatch = by_shifts = shifts = measurements.new_zeros(len(measurements))
    share = misfit = torch.ones_like(mismatch)
    called_for = 2 * share
    for done in range(2, min(iterations or budget.most_iterations, budget.most_iterations) + 1):
        gains = operator.to_views(deconvolution.view_gains.expand_as(measurements))[:, :, 0, 0]
        if done == SETTINGS.shifts_iteration:
            shifts = deconvolution.view_shifts() * (share > 0)
            by_shifts = _ramp(shifts, SETTINGS.view_shifts)
        mismatch = mismatch.lerp(_psf_mismatch(gains * measured_share, by_shifts), share)
        misfit = misfit.lerp(deconvolution.misfit, share)
        wanted = SETTINGS.smoothing * misfit**SETTINGS.misfit_power
        wanted *= 1 + SETTINGS.mismatch_smoothing * mismatch
        smoothing = smoothing.lerp(wanted.clamp(max=SETTINGS.most_smoothing), share)
        deconvolution.smoothed_step(smoothing, share)
        # The iteration in which a frame comes to balance is taken in part.
        balance = budget.share * (SETTINGS.balance - SETTINGS.mismatch_balance * mismatch)
        share = share.minimum((balance * smoothing.rsqrt() + 0.5 - done).clamp(min=0))
        called_for += share > 0
        if iterations is None and not share.any():
            break
    called_for.clamp_(max=budget.most_iterations)
    informed = misfit < SETTINGS.noise_misfit
    return deconvolution.volume, Regularisation(smoothing, mismatch, informed, called_for, shifts)


def _psf_mismatch(pupils: Tensor, by_shifts: Tensor) -> Tensor:
    """Return how wrong the PSF seems, from 0 to 1, given the mismatch that the views' shifts show.

    `pupils` is (batch, views): each view's fitted gain, times the mean weight of its pixels. It is
    even where the PSF has the microscope's own pupil, however far from the ideal that is.
    """
    by_pupil = _ramp(pupils.std(1) / pupils.mean(1), SETTINGS.gain_scatters)
    return torch.hypot(by_shifts, SETTINGS.pupil_mismatch * by_pupil).clamp(max=1)


def _ramp(values: Tensor, ends: tuple[float, float]) -> Tensor:
    """Return 0 up to the first of the `ends`, 1 from the second, and a straight line between."""
    return ((values - ends[0]) / (ends[1] - ends[0])).nan_to_num().clamp(0, 1)
