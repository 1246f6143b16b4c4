"""The deconvolution that the `live` networks start from, regularised as the data call for.

Left to itself, Richardson-Lucy turns noise and the errors of the PSF into spikes long before it
has separated the depths. A little diffusion in every iteration lets it run on. How much is read
from the frame: from the share of it that stays unexplained, and from the shape of its pupil.

Each frame of a batch has its own regularisation, so its volume does not depend on the others. All
of it is a continuous function of the frame, so noise cannot make a steady series jump.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.operators.lenslet.symmetric import SymmetricOperator

from ..rld import FAINTEST, RichardsonLucy
from ..smoothing import diffuse
from ..weights import PixelWeights

# JOINED: How much work goes into a volume, apart from its networks.


@dataclass(frozen=True)
class SolverBudget:
    """The first estimate ends after a `share` of the iterations that it calls for, and after
    `most_iterations`. The last step takes up to `further_iterations` beyond its one. ICD looks at
    no more than `examined_lenslets` across and down."""

    share: float
    most_iterations: int
    further_iterations: int
    examined_lenslets: int | None


FULL_BUDGET = SolverBudget(1.0, 40, 4, None)
DRAFT_BUDGET = SolverBudget(0.6, 10, 0, 32)


# Diffusion and data come to balance in about this many iterations over the root of the smoothing.
# With a PSF in doubt the last of them gain nothing, and are left out.
_TO_BALANCE, _DOUBTED = 5.3, 1.7
# A step of 2 is the longest that is stable. The drag fades as the iterations go on.
_STEP, _DRAG = 1.8, 1.4
# A frame that is explained no better than this shows noise and no specimen.
_NOISE_ALONE = 0.3
# The smoothing of a frame that is wholly unexplained, the multiple of that which full doubt adds,
# and the most. The shipped networks learned from starts that were made with these.
_SMOOTHING, _DOUBTED_SMOOTHING, _MOST_SMOOTHING = 0.125, 4, 0.25
# How far the pupil departs from the model where the PSF is exact, and on a real microscope.
_EXACT_PUPIL, _REAL_PUPIL = 0.03, 0.13


@dataclass(frozen=True)
class Regularisation:
    """What was picked for a batch. Each tensor has one value for each frame.

    `smoothing` is that of the last iteration, and `doubt` in the PSF runs from 0 to 1. A frame is
    `informed` if it showed a specimen. `iterations` is how many it called for, a part counting
    as one.
    """

    smoothing: Tensor
    doubt: Tensor
    informed: Tensor
    iterations: Tensor


class _HeavyBall(RichardsonLucy):
    """Richardson-Lucy with diffusion, as a force on the logarithm of each voxel.

    Polyak's momentum is stable with steps three times as long as Nesterov's, so it takes half
    the iterations. Its way there is less even, so it is not for stopping early.
    """

    def smoothed_step(self, smoothing: Tensor, share: Tensor) -> None:
        """Any iteration but the first. Each frame takes its `share` of the step, in which each
        voxel also moves by about its `smoothing` towards its neighbours."""
        volume, done = self._volume, self.iterations
        change = self._change(volume)
        if done == 1:
            self._speed = torch.zeros_like(change)
        # The share that makes starts like those that the networks learned from.
        diffuse(self._projector, volume, (smoothing - 0.002).clamp(min=0) / 1.2, onto=change)
        # The change over the mean of before and after is nearly the logarithm, and much faster.
        middle = torch.add(volume, change, alpha=0.5).clamp_(min=FAINTEST / 10)
        inertia = (done - 1) / (done + _DRAG)
        length = _STEP * (1 + inertia) / math.log(2)
        self._speed.mul_(inertia).addcdiv_(change, middle, value=length)
        growth = torch.mul(self._speed.clamp_(-1.5, 0.75), share[:, None], out=change).exp2_()
        self._volume = growth.mul_(volume).clamp_(min=FAINTEST)


@torch.no_grad()
def first_estimate(
    projector: SymmetricOperator,
    frame: Tensor,
    coverage: PixelWeights,
    effort: SolverBudget = FULL_BUDGET,
    iterations: int | None = None,
) -> tuple[Tensor, Regularisation]:
    """The volumes of a batch of frames, in cells, and the regularisation that gave them.

    It is picked on the way, which takes no further iterations. Without a number of `iterations`,
    the device is asked after each whether a frame needs more. With one, it is never asked, and
    those that a frame does not need leave its volume as it is.
    """
    deconvolution = _HeavyBall(projector, frame, coverage)
    deconvolution.step()
    measured = coverage.weight.mean((0, 1))
    smoothing = doubt = frame.new_zeros(frame.shape[2])
    share = misfit = torch.ones_like(doubt)
    called_for = 2 * share
    for done in range(2, min(iterations or effort.most_iterations, effort.most_iterations) + 1):
        doubt = doubt.lerp(_doubt(deconvolution.gains * measured), share)
        misfit = misfit.lerp(deconvolution.misfit, share)
        wanted = (_SMOOTHING * misfit ** (1 / 3) * (1 + _DOUBTED_SMOOTHING * doubt)).clamp(
            max=_MOST_SMOOTHING
        )
        smoothing = smoothing.lerp(wanted, share)
        deconvolution.smoothed_step(smoothing, share)
        # The iteration in which a frame comes to balance is taken in part.
        balanced = effort.share * (_TO_BALANCE - _DOUBTED * doubt) * smoothing.rsqrt()
        share = share.minimum((balanced + 0.5 - done).clamp(min=0))
        called_for += share > 0
        if iterations is None and not share.any():
            break
    called_for.clamp_(max=effort.most_iterations)
    return deconvolution.volume, Regularisation(smoothing, doubt, misfit < _NOISE_ALONE, called_for)


def _doubt(pupils: Tensor) -> Tensor:
    """From (batch, P) gains of the views."""
    departure = pupils.std(1) / pupils.mean(1)
    return ((departure - _EXACT_PUPIL) / (_REAL_PUPIL - _EXACT_PUPIL)).nan_to_num().clamp(0, 1)
