"""The deconvolution that the `live` networks start from, regularised as the data call for.

Left to itself, Richardson-Lucy turns noise and the errors of the PSF into spikes long before it
has separated the depths. A little diffusion in every iteration lets it run on. How much is read
from the frame: from the share of it that stays unexplained, and from the shape of its pupil.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..microscope.projector import Projector
from .coverage import Coverage
from .rld import Deconvolution

_RELAXATION = 1.2
_MOST_ITERATIONS = 72
# A frame that is explained no better than this shows noise and no specimen.
_NOISE_ALONE = 0.3


@dataclass(frozen=True)
class Regularisation:
    """The `smoothing` of each iteration, and the `doubt` in the PSF, from 0 to 1.

    It is `informed` if the frame that it was read from showed a specimen.
    """

    smoothing: tuple[float, ...]
    doubt: float
    informed: bool


@torch.no_grad()
def first_estimate(
    projector: Projector, frame: Tensor, coverage: Coverage, chosen: Regularisation | None = None
) -> tuple[Tensor, Regularisation]:
    """The volume of one frame, in cells, and the regularisation that gave it.

    Unless one is `chosen`, it is picked on the way, which takes no further iterations.
    """
    deconvolution = Deconvolution(projector, frame, coverage, relaxation=_RELAXATION)
    if chosen is not None:
        for share in chosen.smoothing:
            deconvolution.step(share)
        return deconvolution.volume, chosen

    smoothing, doubt, measured = [0.0], 0.0, coverage.weight.mean((0, 1))
    deconvolution.step()
    # With momentum, diffusion and data come to balance in some 8/√share iterations.
    while len(smoothing) < _MOST_ITERATIONS and len(smoothing) ** 2 * smoothing[-1] < 64:
        # The pupil departs from the model by under 3% where the PSF is exact, and by 10% or
        # more on a real microscope.
        pupil = deconvolution.gains * measured
        doubt = float(((pupil.std() / pupil.mean() - 0.03) / 0.1).nan_to_num().clamp(0, 1))
        smoothing.append(min(0.25, 0.125 * deconvolution.misfit ** (1 / 3) * (1 + 4 * doubt)))
        deconvolution.step(smoothing[-1])
    informed = deconvolution.misfit < _NOISE_ALONE
    return deconvolution.volume, Regularisation(tuple(smoothing), doubt, informed)
