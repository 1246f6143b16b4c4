"""Whether a frame's views lie where the scope has them, whatever the depths of its specimen.

Depth moves a point's images in two views apart along one line only, which joins their lenslets. So
the cross-correlation of the two views is a ridge along that line. If the lenslets have drifted or
turned, or the frame was flipped, the ridge lies to one side of it.
"""

import math
from itertools import combinations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from lfcore.common.filters import gaussian_blur, hann_taper
from lfcore.operators.fourier.kernel import ViewKernel
from lfcore.optics.parameters import BLOCK_PX

# The brightest square of up to this many samples is compared, in up to this many pairs of views.
_SIDE, _MOST_PAIRS = 192, 24
# Lengths are in widths of a point's image, which is one cycle at the optics' cutoff. Only detail
# between these two σ is compared, and the ridge is looked for this far to each side.
_FINEST, _COARSEST, _SEARCHED = 0.35, 1.2, 6
# The line is followed a little further than the z range goes, in this many steps.
_FURTHER, _STEPS = 1.5, 48
# The views are out of line if this share of their correlation is lost by it.
_LOST_SHARE = 0.1
# A ridge counts only as far as it stands this many σ above the correlation that chance gives.
_CHANCE_SIGMAS = 3


class AlignmentCheck:
    """A check of the views in measurements with the samples of this `kernel`."""

    def __init__(
        self, kernel: ViewKernel, view_shape: tuple[int, int], device: torch.device
    ) -> None:
        self._sample_px = BLOCK_PX / kernel.voxels
        self._width = width = max(kernel.voxels / kernel.cutoff_cycles, 1.5)
        self._side = side = min(_SIDE, kernel.voxels * min(view_shape))
        self._taper = torch.outer(*[hann_taper(side, device).sqrt()] * 2)
        pairs = np.array(list(combinations(range(kernel.corners.shape[1]), 2)))
        pairs = pairs[np.linspace(0, len(pairs) - 1, min(len(pairs), _MOST_PAIRS)).astype(int)]
        self._pairs = torch.from_numpy(pairs.T).to(device)
        # Where each pair's ridge begins and ends, and the direction across it, as (pairs, 2).
        first, last = (at[pairs[:, 0]] - at[pairs[:, 1]] for at in kernel.centroids[[0, -1]])
        length = np.hypot(*(last - first).T)[:, None]
        across = (last - first)[:, ::-1] * (1, -1) / length.clip(1e-6)
        along = np.linspace(-_FURTHER / 2, _FURTHER / 2, _STEPS)[:, None]
        line = (first + last)[:, None] / 2 + along * (last - first)[:, None]
        reach = math.ceil(2 * min(_SEARCHED * width, side / 4))
        self._aside = torch.arange(-reach, reach + 1, device=device) / 2
        places = line[:, None] + self._aside.cpu().numpy()[:, None, None] * across[:, None, None]
        # The correlations are centred on the sample side // 2, and `grid_sample` takes (x, y).
        grid = (2 * (places[..., ::-1] + side // 2) + 1) / side - 1
        self._grid = torch.from_numpy(grid).float().to(device)

    def __call__(self, pictures: Tensor, weight: Tensor) -> tuple[float, float]:
        """Return a score that is over 1 if the views are out of line, and their distance in pixels.

        The `pictures` and their `weight` are (V, y, x).
        """
        pictures = pictures / (pictures * weight).abs().amax().clamp(min=1e-30)
        box = self._brightest_square((pictures * weight).sum(0))
        pictures, weight = pictures[:, *box], weight[:, *box]
        # Each blur is a mean over the measured pixels, so that the field's edge is no detail.
        both = torch.stack([pictures * weight, weight])
        blurred = (
            gaussian_blur(both, (share * self._width,) * 2) for share in (_FINEST, _COARSEST)
        )
        fine, coarse = (light / seen.clamp(min=1e-3) for light, seen in blurred)
        spectra = torch.fft.rfft2((fine - coarse) * weight * self._taper)[self._pairs]
        # A view has only chance in common with one that is turned over, as it is without the conj.
        products = torch.stack([spectra[0] * spectra[1].conj(), spectra[0] * spectra[1]], 1)
        products = torch.fft.fftshift(torch.fft.irfft2(products, weight.shape[1:]), (2, 3))
        ridges, chance = grid_sample(products, self._grid, align_corners=False).mean(3).unbind(1)
        chance = _CHANCE_SIGMAS * chance.square().mean().sqrt()
        best, at = ridges.max(1)
        lost = (best - ridges[:, len(self._aside) // 2].maximum(chance)).clamp(min=0)
        found = [lost.sum() / best.maximum(chance).sum(), lost @ self._aside[at].abs() / lost.sum()]
        share, distance = torch.stack(found).nan_to_num().tolist()
        return share / _LOST_SHARE, distance * self._sample_px

    def _brightest_square(self, light: Tensor) -> tuple[slice, slice]:
        """Return the square of a (y, x) image that has the most light in its rows and columns."""
        taper = hann_taper(self._side, light.device)
        top, left = (
            int((light.square().sum(axis).unfold(0, self._side, 1) @ taper).argmax())
            for axis in (1, 0)
        )
        return slice(top, top + self._side), slice(left, left + self._side)
