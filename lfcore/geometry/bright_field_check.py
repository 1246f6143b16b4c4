"""Telling a specimen that casts shadows from one that glows.

Every method assumes that a voxel adds light. In transmitted light, a voxel takes light away from an
even background, so the volume would be a glow with holes in it. The check reads a frame in both
ways, as shadows on a bright background and as lights on a dim one, and compares the readings.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lfcore.preprocessing.bad_pixels import dilate

_Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class BrightFieldCheckSettings:
    """The tuned constants of the check for transmitted light."""

    # Shadows must stand out this many times as far as anything brighter than their background, be
    # this deep, and do better by this factor than lights do in the other reading. Fluorescent cells
    # with dark walls between them come near.
    min_contrast: float = 3.5
    min_depth: float = 0.03
    min_lead: float = 1.5
    # A haze that fades towards the frame's edge looks like a shadow there, and only there. So this
    # central share of the frame's width and height must hold at least this share of the shadows.
    inner_share: float = 0.8
    min_inner_shadows: float = 0.1
    # Illumination varies by less than this factor over a frame.
    max_unevenness: float = 3
    # The usual light is this quantile of the cells' light.
    usual_quantile: float = 0.75
    # Cells with under this share of the usual light lie beyond the field stop, or outside a
    # specimen that fills most of the frame. They are left out, with a rim around them.
    black_share: float = 0.2
    rim_cells: int = 2
    # A cell is measured if each of its views has this share of its full weight.
    min_view_weight: float = 0.5
    # A background can be fitted if this share of the measured cells is left, and so many.
    min_kept_share: float = 0.4
    min_cells: int = 36
    # It is fitted in so many rounds, to the share of the cells that lie nearest to it.
    background_rounds: int = 8
    background_share: float = 0.35
    # Below this score the frame is not read as lights too, which could only lower the score.
    min_score_to_compare: float = 0.5


_SETTINGS = BrightFieldCheckSettings()


class BrightFieldCheck:
    """A check that frames show emitted light, and not shadows.

    It looks at a grid of cells of this (rows, columns) `shape`, such as lenslets, in P views. The
    (P, parts) matrix `merged` adds those views up into a few coarse parts of the pupil.
    """

    def __init__(self, merged: Tensor, shape: Sequence[int], device: torch.device) -> None:
        self._views = merged.to(device)
        y, x = np.meshgrid(*(np.linspace(-1, 1, count) for count in shape), indexing="ij")
        self._shading = np.stack([x**0, x, y, x * x, x * y, y * y], -1)
        self._inner = np.maximum(np.abs(x), np.abs(y)) < _SETTINGS.inner_share

    def __call__(self, cells: Tensor, weight: Tensor) -> float:
        """Return a score that is over 1 if a frame shows shadows on an even glow.

        `cells` and their `weight` are (rows, columns, P).
        """
        views, measured = self._relative_views(cells, weight)
        if measured.sum() < _SETTINGS.min_cells:
            return 0.0
        light = views.mean(-1)
        usual, brightest = np.quantile(light[measured], (_SETTINGS.usual_quantile, 1))
        if not 0 < brightest < _SETTINGS.max_unevenness * usual:
            return 0.0
        black = measured & (light < _SETTINGS.black_share * usual)
        kept = measured & ~dilate(black, _SETTINGS.rim_cells)
        if kept.sum() < max(_SETTINGS.min_kept_share * measured.sum(), _SETTINGS.min_cells):
            return 0.0
        return _shadow_score(views[kept], self._shading[kept], self._inner[kept])

    def _relative_views(self, cells: Tensor, weight: Tensor) -> tuple[_Doubles, NDArray[np.bool_]]:
        """Return the (rows, columns, views) light, and a mask of the cells that are measured.

        The views here are coarse parts of the pupil, and each is divided by its mean over the
        frame.
        """
        weighted = cells * weight
        pupil = weighted.sum((0, 1)) / weight.sum((0, 1)).clamp(min=1e-6)
        sums = torch.stack([one @ self._views for one in (weighted, pupil * weight, weight)])
        seen, usual, count = sums.cpu().double().numpy()
        has_weight = count > _SETTINGS.min_view_weight * count.max((0, 1))
        measured = (has_weight & (usual > 0)).all(-1)
        return seen / np.where(measured[..., None], usual, np.inf), measured


def _shadow_score(views: _Doubles, shading: _Doubles, inner: NDArray[np.bool_]) -> float:
    """Return a score that is over 1 if `views` read clearly as shadows, and far worse as lights.

    `views` is (cells, views), `shading` holds the (cells, terms) polynomials of a smooth
    background, and `inner` masks the cells that lie away from the frame's edge.
    """
    light = views.mean(-1)
    bright = _fit_background(shading, light, -1)
    contrast, depth = _contrast_and_depth(shade := 1 - views / bright[:, None])
    cubes = shade.clip(0) ** 3
    within = float(cubes[inner].sum() / (cubes.sum() + 1e-30))
    score = min(
        contrast / _SETTINGS.min_contrast,
        depth / _SETTINGS.min_depth,
        within / _SETTINGS.min_inner_shadows,
    )
    if score < _SETTINGS.min_score_to_compare:
        return score
    rival, _ = _contrast_and_depth(views / _fit_background(shading, light, 1)[:, None] - 1)
    even = _SETTINGS.max_unevenness * bright.min() / bright.max()
    return float(min(score, contrast / max(rival, 1) / _SETTINGS.min_lead, even))


def _fit_background(shading: _Doubles, light: _Doubles, side: int) -> _Doubles:
    """Fit a smooth background to the cells' light, from the (cells, terms) of `shading`.

    The fit discounts a specimen that lies above the background (`side` 1) or below it (-1).
    """
    logarithm, weight = np.log(light), np.ones_like(light)
    for _ in range(_SETTINGS.background_rounds):
        weighted = shading.T * weight
        surface = shading @ np.linalg.lstsq(weighted @ shading, weighted @ logarithm)[0]
        beyond = side * (logarithm - surface)
        scatter = np.quantile(np.abs(beyond), _SETTINGS.background_share) + 1e-6
        weight = 1 / (1 + (beyond.clip(0) / scatter) ** 2)
    return np.asarray(np.exp(surface))


def _contrast_and_depth(change: _Doubles) -> tuple[float, float]:
    """Return the contrast and the depth of a specimen's relative `change` from its background.

    The contrast is how many times further the values reach above 0 than below, and the depth is the
    typical size of those above. Both come from sums of cubes, in which the specimen counts for more
    than the noise, however little of the frame it covers.
    """
    above, below = change.clip(0), (-change).clip(0)
    cubes, other, squares = (one.sum() for one in (above**3, below**3, above**2))
    return float((cubes / (other + 1e-30)) ** (1 / 3)), float(cubes / (squares + 1e-30))
