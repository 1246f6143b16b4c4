"""TCD's sampler: the reverse diffusion that every preset runs (the paper's equations 5 to 8).

At time t the paper's noisy volume is y_t = √ᾱ_t·y₀ + √(1−ᾱ_t)·ε, for the clean volume y₀ and unit
noise ε. The state here is y_t/√ᾱ_t: the clean volume plus noise of deviation σ_t = √(1−ᾱ_t)/√ᾱ_t.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from lfcore.common.progress import check_cancelled

# The number of times T of the forward process.
TIMES = 1000

# σ at each time from 0 to T, under DDPM's linear schedule.
_ALPHAS = torch.cat([torch.ones(1), (1 - torch.linspace(1e-4, 0.02, TIMES)).cumprod(0)])
SIGMAS = ((1 - _ALPHAS) / _ALPHAS).sqrt()
_LISTED: list[float] = SIGMAS.tolist()


def reverse_diffusion(
    predict: Callable[[int, int, Tensor], Tensor],
    state: Tensor,
    steps: int,
    noise: Callable[[], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Sample from time T down to 0 in even steps, and return the first and last clean volumes.

    `predict` takes the step's number, its time t and the state, and gives the clean volume ŷ₀ of
    the paper's equation 6. Equations 7 and 8 then give the state at the next time s, which comes to
    ŷ₀ + (σ_s/σ_t)·(state − ŷ₀). With a source of `noise`, the steps are DDPM's (equation 5). ICD
    looks at the first step's volume.
    """
    times = [round(TIMES * left / steps) for left in range(steps, -1, -1)]
    for step, (time, after) in enumerate(pairwise(times)):
        check_cancelled()
        clean = predict(step, time, state)
        if not step:
            first = clean.detach()
        # The noise that `clean` implies is (state − clean)/σ_t.
        kept = _LISTED[after] / _LISTED[time]
        if not after:
            state = clean
        elif noise is None:
            state = clean.lerp(state, kept)
        else:
            spread = _LISTED[after] * (1 - kept**2) ** 0.5
            state = clean.lerp(state, kept**2) + spread * noise()
    return first, state
