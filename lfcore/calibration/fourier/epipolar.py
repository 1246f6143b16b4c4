"""Placing a Fourier microscope's views and lenslets on a specimen of any thickness.

Depth moves a point's images in two views apart only along the line that joins their lenslets, which
is the epipolar line. So the two views' cross-correlation is a ridge along that line, whatever the
depths are. The ridge's direction is that from one lenslet to the other, and its distance from the
line is an error of the views' places. Pairs are (x, y), or x + iy.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from lfcore.optics.views import Rows

from .arrangement import distances, vertex

# The σ of the finest and of the coarsest detail that is matched, in pixels.
DETAIL_PX = 1.2, 6
# Each view is compared with so many of its nearest neighbours.
_NEIGHBOURS = 8
# A ridge is followed this share of a picture's side each way, but for no more than so many pixels.
# It is looked for as far to each side.
_REACH, _MOST_REACH_PX = 1 / 4, 48
# It is looked for in so many directions.
_DIRECTIONS = 45
# A pair counts half if it is this many pixels, or radians, off the others' consensus.
_SCATTER_PX, _SCATTER_RAD = 0.5, 0.07
# Places fit clearly better than others if their ridges' mean correlation is higher by this much.
_BETTER = 0.008
# What the pairs tell less surely than this share of the surest thing is left as it was.
_LEAST_SURE = 0.05


class ViewPairs:
    """The pairs of (V, y, x) `pictures`, on which a specimen lies at about these `offsets_px`.

    `places` are the lenslets' (V, 2) places, which may be in any unit.
    """

    def __init__(self, pictures: NDArray[np.floating], offsets_px: Rows) -> None:
        self._shape = height, width = pictures.shape[1:]
        fine, coarse = (ndimage.gaussian_filter(pictures, (0, sigma, sigma)) for sigma in DETAIL_PX)
        taper = np.sqrt(np.outer(np.hanning(height), np.hanning(width)))
        self._spectra = fft.rfft2(((fine - coarse) * taper).astype(np.float32))
        self._own = fft.irfft2(abs(self._spectra) ** 2, self._shape)
        reach = int(np.clip(_REACH * min(height, width), 2, _MOST_REACH_PX))
        self._offsets_px, self._steps = offsets_px, np.arange(-reach, reach + 1)

    def offsets_px(self, places: Rows) -> Rows:
        """Return the (V, 2) offsets that put each ridge on its line.

        No frame shows a shift that all views share, or one that only changes the depth, so those
        parts of the first estimate stay.
        """
        pairs, ways = _neighbours(places)
        moves = _consensus(pairs, 1j * ways, self._ridges_between(places)[0], _SCATTER_PX)
        return np.asarray(self._offsets_px + moves)

    def places(self, rough: Rows) -> Rows:
        """Return the places that the ridges' directions give, or else the `rough` ones.

        Those stay unless the others fit clearly better, as a short ridge has no sure direction.
        """
        pairs, _ = _neighbours(rough)
        angles, ways = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS, []
        for pair in pairs:
            likeness = self._ridges(pair, np.exp(1j * angles))[1]
            top = likeness.argmax()
            past = vertex(*likeness.take([top - 1, top, top + 1], mode="wrap"))
            ways.append(np.exp(1j * (angles[top] + past * angles[1])))
        places, across = rough - rough.mean(0), 1j * np.array(ways)
        for _ in range(3):
            apart = np.diff(places[pairs] @ (1, 1j))[:, 0]
            normals = across / abs(apart).clip(1e-6)
            misses = -(normals.conj() * apart).real
            places = places + _consensus(pairs, normals, misses, _SCATTER_RAD, places)
        return places if self.fit_better(places, rough) else rough

    def fit_better(self, places: Rows, others: Rows) -> bool:
        """Return whether the ridges follow these places clearly better than the `others`."""
        own, theirs = (self._ridges_between(one)[1].mean() for one in (places, others))
        return bool(own > theirs + _BETTER)

    def _ridges_between(self, places: Rows) -> Rows:
        """Return the `_ridges` of all neighbours, along the lines that join these places."""
        pairs, ways = _neighbours(places)
        return np.hstack(
            [self._ridges(one, way[None]) for one, way in zip(pairs, ways, strict=True)]
        )

    def _ridges(self, pair: NDArray[np.int_], ways: NDArray[np.complex128]) -> tuple[Rows, Rows]:
        """Return how far aside two views' best ridge in each direction is, and its correlation."""
        first, second = pair
        match = fft.irfft2(self._spectra[second] * self._spectra[first].conj(), self._shape)
        start = complex(*(self._offsets_px[second] - self._offsets_px[first]))
        steps, lines = self._steps, ways[:, None] * self._steps
        ridges = _line_sums(match, start + lines[:, None] + 1j * lines[..., None])
        tops = ridges[:, 1:-1].argmax(1)
        misses = steps[tops + 1] + vertex(*(ridges[range(len(ways)), tops + i] for i in range(3)))
        peaks = _line_sums(match, start + lines + 1j * (ways * misses)[:, None])
        powers = _line_sums(self._own[first], lines) * _line_sums(self._own[second], lines)
        return misses.clip(steps[0], steps[-1]), peaks / np.sqrt(powers.clip(1e-30))


def _neighbours(places: Rows) -> tuple[NDArray[np.int_], NDArray[np.complex128]]:
    """Return the (N, 2) indices of neighbours, and the unit step from the first to the second."""
    nearest = distances(places, places).argsort(1)[:, 1 : _NEIGHBOURS + 1]
    pairs = np.unique([sorted((i, j)) for i, row in enumerate(nearest) for j in row], axis=0)
    return pairs, np.exp(1j * np.angle(np.diff(places[pairs] @ (1, 1j))[:, 0]))


def _line_sums(correlation: Rows, lines: NDArray[np.complex128]) -> Rows:
    """Return a periodic correlation's tapered sums over the last axis of these places."""
    values = ndimage.map_coordinates(
        correlation, [lines.imag, lines.real], float, order=1, mode="grid-wrap"
    )
    return np.asarray(values @ np.hanning(lines.shape[-1]))


def _consensus(
    pairs: NDArray[np.int_],
    normals: NDArray[np.complex128],
    misses: Rows,
    scatter: float,
    held: Rows | None = None,
) -> Rows:
    """Return the least (V, 2) moves that part most pairs by their `misses`, along their `normals`.

    The moves have no part in common with the (V, 2) pattern that is `held`.
    """
    parted = np.eye(pairs.max() + 1)[pairs[:, 1]] - np.eye(pairs.max() + 1)[pairs[:, 0]]
    terms = np.stack([parted * normals.real[:, None], parted * normals.imag[:, None]], 2)
    if held is not None:
        terms -= np.multiply.outer((terms * held).sum((1, 2)), held) / np.square(held).sum()
    rows, weights = terms.reshape(len(pairs), -1), np.ones(len(pairs))
    for width in scatter * np.array([16, 8, 4, 2, 1, 1, 1]):
        moves = np.linalg.lstsq(rows * weights[:, None], misses * weights, _LEAST_SURE)[0]
        weights = 1 / np.hypot(1, (misses - rows @ moves) / width)
    return np.asarray(moves.reshape(-1, 2))
