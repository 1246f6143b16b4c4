"""Finding the images of the field stop on a Fourier microscope's frame, by their rims.

Light rises inwards across each rim, whether the fields touch, overlap or are saturated. The rims'
directions give the stop's shape, and the distance between opposite rims its size. Its outline is
then matched to a binned frame, and fitted to the frame itself.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.common.errors import InputError
from lfcore.optics.parameters import MAX_VIEWS, MIN_VIEWS
from lfcore.optics.views import Rows

from ..sensor import Mask, sum_blocks
from .arrangement import correlate, peak_places, vertex

Image = NDArray[np.float32]

# The search runs on a frame that is binned to at most a square of this side. No field is
# narrower than so many of them.
_SEARCH_PX, LEAST_FIELD_PX = 700, 16
# An edge counts in full from so many times the median slope, which is noise, and from this share
# of the steepest ones, which leaves out the specks of an image without noise.
_EDGE_NOISES, _EDGE_SHARE = 2.0, 0.05
# So many places on the edges are asked for the opposite rim.
_CHORDS = 3000
# The stop is square if the mean of exp(4i·direction) over the edges is this large. A disc gives 0.
_SQUARENESS = 0.5
# A field must show this share of its rim. Two sides of a square also fit between two fields.
_LEAST_RIM = {"round": 0.35, "square": 0.6}
# A field is lit where it has this share of the median field's light.
_LIT_LEVEL = 0.2
# A view is whole if this share of its field is lit and on the frame.
WHOLE_SHARE = 0.8
# The rim is fitted at so many places, and one that is this many pixels off counts half.
_RIM_PLACES, _RIM_SCATTER_PX = 240, 0.7
# Half of an exact rim is within this many pixels of the outline, and as many again for each pixel
# of binning. In simulated specimens, stops had up to 0.5 pixels and other outlines over 1.1.
_EXACT_PX = 0.35
# Squares that touch fill a rectangle, whose sides are within this many pitches of whole numbers.
_TILING_SLACK = 0.2
# That rectangle's edges are blurred over no more than this many pixels.
_BLUR_PX = 6
# It stands out by so many times the noise of a pixel.
_LEAST_CONTRAST = 4
# Light between the fields that would fill this share of one is a further view, which must show
# that share of its rim.
_HIDDEN_SHARE, _LEAST_HIDDEN_RIM = 0.15, 0.1


@dataclass(frozen=True, eq=False)
class FieldStops:
    """The images of a round or square stop, with (V, 2) `centres_px` as (x, y).

    `size_px` is its (width, height), and `turn` its angle from x towards y in radians. `partial`
    counts the fields that were left out because they are cut off or dim. It `is_exact` if every rim
    follows the outline as closely as a stop's does, and a specimen's does not.
    """

    shape: str
    size_px: Rows
    centres_px: Rows
    turn: float = 0
    partial: int = 0
    is_exact: bool = False

    def covered(self, frame_shape: tuple[int, ...], scale: float = 1) -> Mask:
        """Return the mask of a frame's pixels that lie in any field, enlarged by `scale`."""
        mask, reach = np.zeros(frame_shape, bool), scale * self.size_px.max()
        for x, y in self.centres_px:
            box = tuple(
                slice(*np.clip([middle - reach, middle + reach + 1], 0, side).astype(int))
                for middle, side in zip((y, x), frame_shape, strict=True)
            )
            rows, columns = np.ogrid[box]
            mask[box] |= self.depth_px(columns - x + 1j * (rows - y), scale) >= 0
        return mask

    def depth_px(self, offsets: NDArray[np.complex128], scale: float = 1) -> Rows:
        """Return how far inside the rim these x + iy offsets from a field's centre lie."""
        turned, (width, height) = offsets * np.exp(-1j * self.turn), scale * self.size_px
        if self.shape == "round":
            return np.asarray(width / 2 - abs(turned))
        return np.asarray(np.minimum(width / 2 - abs(turned.real), height / 2 - abs(turned.imag)))

    def rim(self) -> tuple[NDArray[np.complex128], NDArray[np.complex128]]:
        """Return places along the rim and their outward normals, as x + iy from the centre."""
        if self.shape == "round":
            normals = np.exp(2j * np.pi * np.arange(_RIM_PLACES) / _RIM_PLACES)
            return normals * self.size_px[0] / 2, normals
        normals = np.repeat([1, 1j, -1, -1j], _RIM_PLACES // 4)
        unit = normals * (1 + 1j * np.tile(np.linspace(-0.85, 0.85, _RIM_PLACES // 4), 4))
        places = (unit.real * self.size_px[0] + 1j * unit.imag * self.size_px[1]) / 2
        return places * np.exp(1j * self.turn), normals * np.exp(1j * self.turn)

    def unbinned(self, bins: int) -> Self:
        """Return the fields of a binned frame in the pixels of the frame itself."""
        centres_px = (self.centres_px + 0.5) * bins - 0.5
        return replace(self, size_px=self.size_px * bins, centres_px=centres_px)


def find_stops(
    image: Image, pitch_px: float, sizes: tuple[float, float] = (0, math.inf)
) -> FieldStops | None:
    """Return the whole fields of a (height, width) frame, or None if it shows fewer than two.

    It may hold a camera offset, but no hot pixels. `pitch_px` is the expected distance between
    views, which parts squares that touch. The stop's width is looked for between the two `sizes`,
    in pitches.
    """
    bins = math.ceil(math.sqrt(image.size) / _SEARCH_PX)
    if min(image.shape) < LEAST_FIELD_PX * bins:
        return None
    small = sum_blocks(image, bins)
    small = ndimage.gaussian_filter(small - np.percentile(small, 1), 1)
    least, most = np.clip(np.multiply(sizes, pitch_px / bins), LEAST_FIELD_PX, max(small.shape))
    if (stop := _measure_stop(edges := _edges(small), np.arange(least, most + 1))) is None:
        return None
    found = _keep_whole(_match_outline(edges, stop, small), small)
    if stop.shape == "square":
        tiles = _tile(image, stop.turn, pitch_px)
        if tiles is not None and len(tiles.centres_px) > len(found.centres_px):
            return tiles
    if len(found.centres_px) < MIN_VIEWS:
        return None
    return _fit_rims(image, found.unbinned(bins), bins)


def _edges(small: Image) -> NDArray[np.complex128]:
    """Return the direction x + iy in which light rises, of length 1 on edges and 0 off them."""
    down, across = np.gradient(small.astype(float))
    slope = np.hypot(across, down)
    # Vignetting has a slope as well, but one that is no steeper than its surroundings'.
    sharp = slope - ndimage.gaussian_filter(slope, 4)
    full = max(_EDGE_NOISES * np.median(slope), _EDGE_SHARE * np.percentile(slope, 99.5), 1e-30)
    weight = np.clip(2 * sharp / full - 1, 0, 1)
    return np.asarray((across + 1j * down) / slope.clip(1e-30) * weight)


def _measure_stop(edges: NDArray[np.complex128], lengths: Rows) -> FieldStops | None:
    """Return the stop's shape and its size among the `lengths`, with no centres yet.

    The result is None if no edges face each other.
    """
    y, x = np.nonzero(abs(edges) > 0.9)
    if not len(x):
        return None
    picked = np.random.default_rng(0).permutation(len(x))[:_CHORDS]
    starts, inward = x[picked] + 1j * y[picked], edges[y[picked], x[picked]]
    ends = starts[:, None] + np.exp(1j * np.angle(inward))[:, None] * lengths
    opposite = ndimage.map_coordinates(edges, [ends.imag, ends.real], order=0)
    facing = (-opposite * inward.conj()[:, None]).real.clip(0) ** 8

    def chord(asked: Mask) -> float:
        votes = ndimage.gaussian_filter1d(facing[asked].sum(0), 1.5)
        return float(lengths[votes.argmax()])

    if not facing.any():
        return None
    fourfold = np.average(inward**4, weights=facing.max(1))
    if abs(fourfold) < _SQUARENESS:
        return FieldStops("round", np.full(2, chord(np.ones(len(starts), bool))), np.zeros((0, 2)))
    turn = float(np.angle(fourfold)) / 4
    sideways = ((inward * np.exp(-1j * turn)) ** 2).real > 0
    size = np.array([chord(sideways), chord(~sideways)])
    return FieldStops("square", size, np.zeros((0, 2)), turn)


def _match_outline(edges: NDArray[np.complex128], stop: FieldStops, small: Image) -> FieldStops:
    """Return the stop with a centre wherever enough of its outline lies on edges.

    Less is enough for a field amid others, whose light they leave unexplained.
    """
    reach = math.ceil(stop.size_px.max() * 0.75)
    y, x = np.ogrid[-reach : reach + 1, -reach : reach + 1]
    down, across = np.array(np.gradient(np.clip(stop.depth_px(x + 1j * y) / 2 + 0.5, 0, 1)))
    shown = correlate(edges.real, across) + correlate(edges.imag, down)
    shown /= np.hypot(across, down).sum()
    least = max(_LEAST_RIM[stop.shape], 0.45 * shown.max())
    centres = peak_places(shown, least, stop.size_px.min() / 3, 2 * MAX_VIEWS)
    covered = replace(stop, centres_px=centres).covered(small.shape, 1.05)
    if stop.shape == "round" and covered.any():
        lit = small > _LIT_LEVEL * np.median(small[covered])
        holes = ndimage.label(ndimage.binary_fill_holes(covered) & ~covered & lit)[0]
        large = np.bincount(holes.ravel()) > _HIDDEN_SHARE * stop.size_px.prod()
        for hole in np.flatnonzero(large[1:]) + 1:
            more = peak_places(
                shown * (holes == hole), _LEAST_HIDDEN_RIM, stop.size_px[0] / 2, MAX_VIEWS
            )
            if not len(more):
                raise InputError(
                    "there is light between the fields that were found, so the rim of a view is "
                    "hidden; expose the frame for less time, or close the field stop a little"
                )
            centres = np.concatenate([centres, more])
    return replace(stop, centres_px=centres)


def _keep_whole(found: FieldStops, small: Image) -> FieldStops:
    """Leave out the fields that are cut off or dim."""
    if not len(found.centres_px):
        return found
    inside = (found.rim()[0][::4, None] * np.sqrt(np.linspace(0.01, 0.9, 12))).ravel()
    at = (found.centres_px @ (1, 1j))[:, None] + inside
    light = ndimage.map_coordinates(small, [at.imag, at.real], order=1)
    whole = (light > _LIT_LEVEL * np.median(light)).mean(1) >= WHOLE_SHARE
    return replace(found, centres_px=found.centres_px[whole], partial=int((~whole).sum()))


def _tile(image: Image, turn: float, pitch_px: float) -> FieldStops | None:
    """Return the squares that fill the lit part of a frame, or None if its size fits no number."""
    smooth = ndimage.uniform_filter(image, 3)
    floor, top = np.percentile(smooth, (1, 95))
    lit = ndimage.binary_opening(smooth > floor + _LIT_LEVEL * (top - floor), iterations=2)
    y, x = np.nonzero(lit)
    if not len(x) or top - floor < _LEAST_CONTRAST * (image - smooth).std():
        return None
    turned = (x + 1j * y) * np.exp(-1j * turn)
    low, high = np.transpose(
        [_extent(along, smooth[y, x] - floor) for along in (turned.real, turned.imag)]
    )
    sides = high - low
    counts = np.rint(sides / pitch_px).clip(1)
    if abs(sides / pitch_px - counts).max() > _TILING_SLACK or counts.prod() > 2 * MAX_VIEWS:
        return None
    cells = (np.argwhere(np.ones(counts.astype(int))) + 0.5) * sides / counts + low
    centres = cells @ (1, 1j) * np.exp(1j * turn)
    tiles = FieldStops("square", sides / counts, np.stack([centres.real, centres.imag], 1), turn)
    tiles = _keep_whole(tiles, lit.astype(np.float32))
    return tiles if len(tiles.centres_px) >= MIN_VIEWS else None


def _extent(places: Rows, light: Image) -> tuple[float, float]:
    """Return the ends of a bright rectangle, from its pixels' places along one side.

    Each end is that of a sharp edge which would hold as much light as the blurred one does.
    """
    ends = []
    for sign in (-1, 1):
        inner = (sign * places).max() - _BLUR_PX
        beyond = [light @ (sign * places - start + 0.5).clip(0, 1) for start in (inner, inner - 2)]
        ends.append(sign * (inner + 2 * beyond[0] / max(beyond[1] - beyond[0], 1e-30)))
    return ends[0], ends[1]


def _fit_rims(image: Image, found: FieldStops, bins: int) -> FieldStops:
    """Return the fields with their centres and their one size fitted to the steepest slopes."""
    across = np.arange(-2.0 * bins - 3, 2.0 * bins + 3.1, 0.5)
    for fits_size in (True, True, False):
        places, normals = found.rim()
        at = (found.centres_px @ (1, 1j))[:, None, None] + (places + across[:, None] * normals).T
        profiles = ndimage.map_coordinates(image, [at.imag, at.real], float, 1, "nearest")
        profiles = ndimage.uniform_filter1d(profiles, 3, axis=1, mode="wrap")
        falls = -ndimage.gaussian_filter1d(profiles, 1.5 + bins / 2, order=1, mode="nearest")
        steepest = falls[..., 1:-1].argmax(2)[..., None] + np.arange(3)
        before, top, after = np.moveaxis(np.take_along_axis(falls, steepest, 2), 2, 0)
        misses = across[steepest[..., 1]] + vertex(before, top, after).clip(-1, 1) / 2
        weights = (top / np.percentile(top, 75, 1, keepdims=True).clip(1e-30)).clip(0, 1) ** 2
        sideways = ((normals * np.exp(-1j * found.turn)) ** 2).real > 0
        sides = [np.ones(len(normals))] if found.shape == "round" else [sideways, ~sideways]
        terms = np.stack([normals.real, normals.imag, *(sides if fits_size else [])], 1)
        steps = np.array([_robust_fit(terms, *one) for one in zip(misses, weights, strict=True)])
        growth = 2 * np.median(steps[:, 2:], 0) if fits_size else 0
        centres_px = found.centres_px + steps[:, :2]
        found = replace(found, centres_px=centres_px, size_px=found.size_px + growth)
    left = abs(misses - steps @ terms.T)
    scatters = np.quantile(left, 0.5, 1, weights=weights + 1e-9, method="inverted_cdf")
    return replace(found, is_exact=bool(scatters.max() <= _EXACT_PX * (bins + 1)))


def _robust_fit(terms: Rows, values: Rows, weights: Rows) -> Rows:
    """Return the coefficients of the (n, k) `terms` that fit the values, with Cauchy's weights."""
    fitted = np.zeros(terms.shape[1])
    for scatter in _RIM_SCATTER_PX * np.array([4, 2, 1, 1, 1]):
        root = np.sqrt(weights / (1 + ((values - terms @ fitted) / scatter) ** 2))
        fitted = np.linalg.lstsq(terms * root[:, None], values * root)[0]
    return fitted
