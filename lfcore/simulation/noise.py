"""Random numbers that span several orders of magnitude."""

import numpy as np
import torch
from torch import Tensor


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


# JOINED: The noise of a camera.


def add_camera_noise(light: Tensor, rng: np.random.Generator, read_noise: float = 0.0) -> Tensor:
    """Counts for an expected number of photons per pixel: shot noise, then read noise."""
    counts = rng.poisson(light.clamp(min=0).cpu().numpy()).astype(np.float32)
    if read_noise:
        counts += read_noise * rng.standard_normal(counts.shape, dtype=np.float32)
    return torch.from_numpy(counts).to(light.device)
