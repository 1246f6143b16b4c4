"""Light fields of a plane, whose disparity is known exactly."""

import numpy as np
from scipy import ndimage

from plenoscope import LightField


def wall(disparity, grid=(5, 5), side=64):
    """A textured plane, moved by the Fourier shift theorem."""
    texture = ndimage.gaussian_filter(np.random.default_rng(0).random((256, 256, 3)), (1, 1, 0))
    spectrum = np.fft.fft2(0.5 + 2.5 * (texture - 0.5), axes=(0, 1))
    views = np.empty((*grid, side, side, 3), np.uint8)
    for r in range(grid[0]):
        down = -disparity * (r - grid[0] // 2), 0, 0
        rows = np.fft.ifft(ndimage.fourier_shift(spectrum, down), axis=0)[:side]
        for c in range(grid[1]):
            across = 0, -disparity * (c - grid[1] // 2), 0
            moved = np.fft.ifft(ndimage.fourier_shift(rows, across), axis=1).real
            views[r, c] = (255 * moved[:, :side]).clip(0, 255).round()
    return LightField(views)
