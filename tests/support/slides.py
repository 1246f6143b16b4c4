"""Slides of point-like beads for the independent simulator, and a camera to record them."""

import numpy as np

_CLEAR_EDGE_PX = 15


def bead_slide(shape, count, rng, plane=None):
    """A (z, y, x) volume of beads of one voxel each, in one `plane` or else at any depth."""
    volume = np.zeros(shape, np.float32)
    z = rng.integers(shape[0], size=count) if plane is None else plane
    y, x = (rng.integers(_CLEAR_EDGE_PX, side - _CLEAR_EDGE_PX, count) for side in shape[1:])
    volume[z, y, x] = rng.uniform(0.7, 1, count)
    return volume


def expose(light, photons=2000):
    """A frame with shot noise, read noise and an offset, and `photons` in its brightest pixel."""
    rng = np.random.default_rng(0)
    # A mean of exactly 0 draws no number, so a processor's round-off would change all later noise.
    counts = rng.poisson((light * photons / light.max()).round(3)) + rng.normal(100, 2, light.shape)
    return counts.astype(np.float32)
