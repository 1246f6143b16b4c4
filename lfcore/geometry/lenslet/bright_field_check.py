"""Telling a specimen that casts shadows from one that glows.

Every method takes a voxel to add light. In transmitted light it takes light away from an even
background, so the volume is a glow with holes in it. A frame is therefore read in both ways, as
shadows on a bright background and as lights on a dim one, and the readings are compared.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.operators.lenslet.kernel import Kernel
from lfcore.preprocessing.bad_pixels import dilate

Floats = NDArray[np.float64]

# The pupil is split into this many views across, which keeps a shadow sharp and lowers the noise.
_VIEWS = 3
# Shadows must stand out this many times as far as anything brighter than their background, be this
# deep, and do better by this factor than lights do in the other reading. Fluorescent cells with
# dark walls between them come near.
_LEAST_CONTRAST, _LEAST_DEPTH, _LEAST_LEAD = 3.5, 0.03, 1.5
# A haze that fades towards the frame's edge looks like a shadow there, and only there. So this
# central share of the frame's width and height must hold at least this share of the shadows.
_INNER, _LEAST_WITHIN = 0.8, 0.1
# Illumination varies by less than this factor over a frame.
_MOST_UNEVEN = 3
# Lenslets with under this share of the usual light lie beyond the field stop, or outside a specimen
# that fills most of the frame. They are left out, with a rim of so many lenslets.
_BLACK, _RIM = 0.2, 2
_LEAST_KEPT, _FEWEST_LENSLETS = 0.4, 36
# The background is fitted in so many rounds, to the share of the lenslets that lie nearest it.
_ROUNDS, _BACKGROUND = 8, 0.35


class BrightFieldCheck:
    def __init__(self, kernel: Kernel, lenslets: tuple[int, int], device: torch.device) -> None:
        at = kernel.lit.nonzero()
        part = (at - at.amin(0)) * _VIEWS // (at.amax(0) - at.amin(0) + 1)
        views = torch.nn.functional.one_hot(part[:, 0] * _VIEWS + part[:, 1])
        self._views = views[:, views.any(0)].float().to(device)
        y, x = np.meshgrid(*(np.linspace(-1, 1, count) for count in lenslets), indexing="ij")
        self._shading = np.stack([x**0, x, y, x * x, x * y, y * y], -1)
        self._inner = np.maximum(np.abs(x), np.abs(y)) < _INNER

    def __call__(self, cells: Tensor, weight: Tensor) -> float:
        """Over 1 where a frame, as (rows, columns, P) cells, shows shadows on an even glow."""
        views, measured = self._relative_views(cells, weight)
        if measured.sum() < _FEWEST_LENSLETS:
            return 0.0
        light = views.mean(-1)
        usual, brightest = np.quantile(light[measured], (0.75, 1))
        if not 0 < brightest < _MOST_UNEVEN * usual:
            return 0.0
        kept = measured & ~dilate(measured & (light < _BLACK * usual), _RIM)
        if kept.sum() < max(_LEAST_KEPT * measured.sum(), _FEWEST_LENSLETS):
            return 0.0
        return _shadows(views[kept], self._shading[kept], self._inner[kept])

    def _relative_views(self, cells: Tensor, weight: Tensor) -> tuple[Floats, NDArray[np.bool_]]:
        """(rows, columns, views) in units of each view's mean, and the lenslets that have all."""
        weighted = cells * weight
        pupil = weighted.sum((0, 1)) / weight.sum((0, 1)).clamp(min=1e-6)
        sums = torch.stack([one @ self._views for one in (weighted, pupil * weight, weight)])
        seen, usual, count = sums.cpu().double().numpy()
        measured = ((count > 0.5 * count.max((0, 1))) & (usual > 0)).all(-1)
        return seen / np.where(measured[..., None], usual, np.inf), measured


def _shadows(views: Floats, shading: Floats, inner: NDArray[np.bool_]) -> float:
    """Over 1 where the (lenslets, views) read clearly as shadows, and far worse as lights."""
    light = views.mean(-1)
    bright = _background(shading, light, -1)
    contrast, depth = _standing_out(shade := 1 - views / bright[:, None])
    cubes = shade.clip(0) ** 3
    within = float(cubes[inner].sum() / (cubes.sum() + 1e-30))
    score = min(contrast / _LEAST_CONTRAST, depth / _LEAST_DEPTH, within / _LEAST_WITHIN)
    if score < 0.5:  # The other reading could only lower it.
        return score
    rival, _ = _standing_out(views / _background(shading, light, 1)[:, None] - 1)
    even = _MOST_UNEVEN * bright.min() / bright.max()
    return float(min(score, contrast / max(rival, 1) / _LEAST_LEAD, even))


def _background(shading: Floats, light: Floats, side: int) -> Floats:
    """The smooth surface through the lenslets' light, for a specimen that lies above it (`side` 1)
    or below it (-1)."""
    logarithm, weight = np.log(light), np.ones_like(light)
    for _ in range(_ROUNDS):
        weighted = shading.T * weight
        surface = shading @ np.linalg.lstsq(weighted @ shading, weighted @ logarithm)[0]
        beyond = side * (logarithm - surface)
        scatter = np.quantile(np.abs(beyond), _BACKGROUND) + 1e-6
        weight = 1 / (1 + (beyond.clip(0) / scatter) ** 2)
    return np.asarray(np.exp(surface))


def _standing_out(change: Floats) -> tuple[float, float]:
    """How much further the values reach above 0 than below, and how far above they typically do.

    Cubes let the specimen count for more than the noise, however little of the frame it covers.
    """
    above, below = change.clip(0), (-change).clip(0)
    cubes, other, squares = (one.sum() for one in (above**3, below**3, above**2))
    return float((cubes / (other + 1e-30)) ** (1 / 3)), float(cubes / (squares + 1e-30))
