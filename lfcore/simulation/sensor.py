"""The noise of a camera."""

import numpy as np
import torch
from torch import Tensor


def expose(light: Tensor, rng: np.random.Generator, read_noise: float = 0.0) -> Tensor:
    """Counts for an expected number of photons per pixel: shot noise, then read noise."""
    counts = rng.poisson(light.clamp(min=0).cpu().numpy()).astype(np.float32)
    if read_noise:
        counts += read_noise * rng.standard_normal(counts.shape, dtype=np.float32)
    return torch.from_numpy(counts).to(light.device)
