"""The random draws that simulations share: a camera's noise, and log-uniform numbers."""

import numpy as np
import torch
from torch import Tensor


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """Draw a number between two positive bounds, so that its logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def add_camera_noise(light: Tensor, rng: np.random.Generator, read_noise: float = 0.0) -> Tensor:
    """Draw the counts of pixels that expect `light` photons each.

    They have Poisson shot noise, and Gaussian noise whose σ is `read_noise` counts.
    """
    counts = rng.poisson(light.clamp(min=0).cpu().numpy()).astype(np.float32)
    if read_noise:
        counts += read_noise * rng.standard_normal(counts.shape, dtype=np.float32)
    return torch.from_numpy(counts).to(light.device)
