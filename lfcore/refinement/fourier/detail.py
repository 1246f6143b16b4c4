"""The fine detail in each view of a frame: where the views agree on it, and how far they are off.

Lengths are in camera pixels, and pairs are (x, y).
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import fft, ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from lfcore.common.filters import gaussian_blur
from lfcore.common.progress import check_cancelled
from lfcore.geometry.base import Measurement
from lfcore.optics.views import Rows

from .optics import Rays

# What is smoother than a Gaussian of this share of a patch's side is taken off each view.
_BACKGROUND_SHARE = 1 / 16
# A view fades out over a few times this many pixels before the edge of what it measures.
_FADE_PX = 2.5
# Views are found up to this many pixels from where the scope has them, each by so many others.
_MOST_OFFSET_PX, _NEIGHBOURS = 20, 6
# Pairs of views that disagree with the rest by more than this many pixels count less.
_OUTLIER_PX, _REWEIGHTINGS = 0.5, 20
# Places are scored in this many bins and blocks across a patch, at no more than so many depths.
_BINS, _BLOCKS, _MOST_DEPTHS = 32, 8, 96
# A place shows a specimen if the views share this much of their detail's power there. It is worth
# its time if it has the second share of the best place's score.
_LEAST_COHERENCE, _LEAST_SCORE_SHARE = 0.08, 0.02
# A place is used if all the views measure this share of a window on it.
_LEAST_SEEN_SHARE = 0.75
# Places lie at least this share of a patch's side apart, so that their windows hardly overlap.
_SPACING = 0.4


@dataclass(frozen=True)
class Detail:
    """One frame's (V, y, x) `pictures` less their smooth `background`, on the CPU.

    `trust` has their shape, and fades from 1 to 0 towards what a view does not measure. `origins`
    is (V, 2): where each picture has the centre of its view. Patches of it have `side` pixels.
    """

    pictures: Tensor
    background: Tensor
    trust: Tensor
    origins: Rows
    side: int

    @classmethod
    def of(cls, measurement: Measurement, origins: Rows, side: int) -> Self:
        """Return the detail of a measurement that has a sample for each camera pixel."""
        values, weight = (one[0].cpu() for one in measurement)
        light, share = (
            gaussian_blur(one, [side * _BACKGROUND_SHARE] * 2) for one in (values * weight, weight)
        )
        # A lone bad pixel takes the background's value, and leaves the view trusted.
        measured = (_blurred(weight, 1) > 0.75).float()
        trust = (2 * _blurred(measured, _FADE_PX) - 1).clamp_(min=0)
        background = light / share.clamp(min=1e-6)
        return cls((values - background) * weight, background, trust.square(), origins, side)

    def kept_share(self, waves: Tensor) -> Tensor:
        """Return the (F,) share of the amplitude that it has kept of (F, 2) frequencies."""
        sigma = self.side * _BACKGROUND_SHARE
        return 1 - (-2 * (math.pi * sigma) ** 2 * waves.square().sum(1)).exp()

    def cut(self, views: Sequence[int], corners: Rows) -> tuple[Tensor, Tensor]:
        """Return the `pictures` and the `trust` of these views in squares at (V, 2) corners."""
        shape = self.side, self.side
        pictures, trust = ([one[view] for view in views] for one in (self.pictures, self.trust))
        return _cut(pictures, corners, shape), _cut(trust, corners, shape)

    def light(self, moves: Rows) -> Rows:
        """Return each view's (V,) light in the field that all measure, after (V, 2) `moves`."""
        corners = self.origins - self.origins[0] + moves
        light, trust = (_cut(one, corners, one.shape[1:]) for one in (self.background, self.trust))
        return (light * trust.amin(0)).sum((1, 2)).double().numpy()

    def spectra(self) -> Tensor:
        """Return each view's spectrum for `correlation`, with its finest noise taken off."""
        pictures = gaussian_blur(self.pictures * self.trust, [1, 1])
        pictures /= pictures.square().sum((1, 2), keepdim=True).sqrt().clamp(min=1e-30)
        size = [2 * fft.next_fast_len((n + self.side) // 2 + 1) for n in pictures.shape[1:]]
        return torch.asarray(torch.fft.rfft2(pictures, size))


class Place(NamedTuple):
    """A place in the volume of the `frame` with this index, from the volume's centre."""

    frame: int
    centre: Rows
    depth_um: float


def correlation(moved: Tensor, still: Tensor, moves: Rows) -> Rows:
    """Return how well one of the `Detail.spectra` is another, after each of (..., 2) moves."""
    lags = torch.fft.irfft2(moved * still.conj()).numpy()
    places = np.moveaxis(moves[..., ::-1], -1, 0)
    return np.asarray(ndimage.map_coordinates(lags, places, mode="grid-wrap"), float)


def rough_shifts(details: Sequence[Detail], rays: Rays, range_um: tuple[float, float]) -> Rows:
    """Return the (V, 2) distance of each view from its `rays`, to within about a pixel.

    Depth moves a point along the line between two views' lenslets, and never across it. So for any
    specimen, the two views correlate along one line, whose distance from its place is measured.
    """
    origins, count = details[0].origins + rays.shifts, len(rays.shifts)
    distances = np.linalg.norm(rays.slopes[:, None] - rays.slopes, axis=2)
    nearest = distances.argsort(1)[:, 1 : _NEIGHBOURS + 1]
    pairs = sorted({(min(u, v), max(u, v)) for u in range(count) for v in nearest[u]})
    pairs = [(u, v) for u, v in pairs if distances[u, v] > 0]
    offsets = np.arange(-_MOST_OFFSET_PX, _MOST_OFFSET_PX + 0.1, 0.25)
    scores, equations = np.zeros((len(pairs), len(offsets))), np.zeros((len(pairs), count, 2))
    for detail in details:
        spectra = detail.spectra()
        for row, (u, v) in enumerate(pairs):
            check_cancelled()
            along = (rays.slopes[u] - rays.slopes[v]) / distances[u, v]
            equations[row, u] = across = np.array([-along[1], along[0]])
            equations[row, v] = -across
            low, high = np.multiply(range_um, distances[u, v])
            line = np.arange(low - _MOST_OFFSET_PX, high + _MOST_OFFSET_PX)[:, None, None] * along
            moves = origins[u] - origins[v] + line + offsets[:, None] * across
            scores[row] += (correlation(spectra[u], spectra[v], moves).clip(0) ** 3).sum(0)
    # The least shifts that fit have no part that is common to all views, or that is one along z.
    matrix, found = equations.reshape(len(pairs), 2 * count), offsets[scores.argmax(1)]
    weights = np.ones(len(pairs))
    for _ in range(_REWEIGHTINGS):
        shifts = np.linalg.lstsq(matrix * weights[:, None], found * weights, rcond=0.02)[0]
        weights = np.hypot(1, (matrix @ shifts - found) / _OUTLIER_PX) ** -0.5
    return np.asarray(shifts.reshape(count, 2))


def rough_gains(
    details: Sequence[Detail], rays: Rays, range_um: tuple[float, float]
) -> tuple[Rows, float] | None:
    """Return the (V,) logarithm of each view's light less their mean, and its rms error.

    The error comes from light that parallax moves over the field's edge, for a specimen in the
    (lowest, highest) z. The result is None if a view has no light.
    """
    light = np.sum([[one.light(rays.at(z_um)) for z_um in range_um] for one in details], 0)
    if light.min() <= 0:
        return None
    logs = np.log(light) - np.log(light).mean(1, keepdims=True)
    return logs.mean(0), float(np.std(logs[1] - logs[0])) / 4


def pick_places(
    details: Sequence[Detail], rays: Rays, range_um: tuple[float, float], most: int
) -> list[Place]:
    """Return the places where the views share the most detail, best first, each with its depth.

    Noise and an even glow give none.
    """
    side = details[0].side
    bins = max(side // _BINS, 1)
    block = max(side // (_BLOCKS * bins), 1)
    count = math.ceil((range_um[1] - range_um[0]) / (bins * rays.pixel_depth_um)) + 1
    depths_um = np.linspace(*range_um, min(count, _MOST_DEPTHS))
    best = [
        torch.stack([*_shared_detail(one, rays.at(depths_um), bins, block)]).max(0)
        for one in details
    ]
    scores, spacing = np.stack([one.values.numpy() for one in best]), bins * block
    rows, columns = np.indices(scores.shape[1:])
    least, places = _LEAST_SCORE_SHARE * scores.max(), list[Place]()
    while len(places) < most and scores.max() > least:
        frame, row, column = map(int, np.unravel_index(scores.argmax(), scores.shape))
        centre = (np.array([column, row]) + 0.5) * spacing - details[0].origins[0]
        places.append(Place(frame, centre, depths_um[best[frame].indices[row, column]]))
        scores[frame, np.hypot(rows - row, columns - column) * spacing < _SPACING * side] = 0
    return places


def _shared_detail(detail: Detail, moves: Rows, bins: int, block: int) -> Iterator[Tensor]:
    """Yield a map of the detail that the views share, for each of the (depths, V, 2) moves."""
    pictures = avg_pool2d(detail.pictures * detail.trust, bins)
    trust, shape = avg_pool2d(detail.trust, bins), pictures.shape[1:]
    for corners in (detail.origins - detail.origins[0] + moves) / bins:
        check_cancelled()
        moved, trusted = _cut(pictures, corners, shape), _cut(trust, corners, shape)
        own = moved.square().sum(0)
        maps = torch.stack([(moved.sum(0).square() - own) / (len(moved) - 1), own, trusted.amin(0)])
        shared, power, seen = _blurred(avg_pool2d(maps, block), _BLOCKS / 6)
        # Photon noise grows with the light, so a brighter place is better by less than its power.
        is_used = (shared > _LEAST_COHERENCE * power) & (seen > _LEAST_SEEN_SHARE)
        yield (shared / power.sqrt() * seen).where(is_used, 0)


def _blurred(pictures: Tensor, sigma: float) -> Tensor:
    """Blur (n, y, x) pictures that have zeros around them."""
    margin = math.ceil(3 * sigma)
    return gaussian_blur(pad(pictures, [margin] * 4), [sigma] * 2)[
        :, margin:-margin, margin:-margin
    ]


def _cut(pictures: Iterable[Tensor], corners: Rows, shape: Sequence[int]) -> Tensor:
    """Return the (y, x) `shape` of each picture from the pixel nearest its corner, or 0 off it."""
    parts = torch.zeros(len(corners), *shape)
    for picture, corner, part in zip(pictures, np.rint(corners).astype(int), parts, strict=True):
        left, top = corner.tolist()
        inside = picture[max(top, 0) :, max(left, 0) :]
        target = part[max(-top, 0) :, max(-left, 0) :]
        height, width = map(min, inside.shape, target.shape)
        target[:height, :width] = inside[:height, :width]
    return parts
