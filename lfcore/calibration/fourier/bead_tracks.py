"""Finding a bead's image in each view, and following it through the pages of a stack.

Each image moves along a nearly straight track. The brightest peak that no track explains starts the
next one, so no arrangement of the views is assumed. Pairs are (x, y), in a frame's pixels. A width
is the σ of the Gaussian that fits an image best.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.common.errors import InputError
from lfcore.common.progress import check_cancelled
from lfcore.optics.parameters import MAX_VIEWS
from lfcore.optics.views import Rows

Images = NDArray[np.float32]

# A peak must stand this many deviations above the noise, and reach this share of the highest.
_PEAK_SIGMAS, _LEAST_PEAK = 6, 0.015
# A peak must keep this share of its height above its surroundings. The rings of an image do not.
_LEAST_PROMINENCE = 0.3
# An image may move this many of its narrowest widths from one page to the next.
_MOST_STEP_WIDTHS = 8
# The next pages must keep this share of a peak's height. A cosmic ray lights one page alone.
_LEAST_KEPT = 0.1
# An image, with the ring that it may be, reaches this many of its widths.
REACH_WIDTHS = 2.5
# Views are at least this many of their narrowest widths apart.
_LEAST_SPACING_WIDTHS = 12
# Two tracks are in one view if their slopes differ by less than the first share of what their
# distance calls for, or by less than the second of the slopes' whole range.
_SAME_SLOPE, _SAME_SLOPE_RANGE = 0.35, 0.03
# A track is no view if its slope is off by this share of that range, or it has less than the second
# share of the brightest one's light.
_STRAY_SLOPE, _LEAST_VIEW_LIGHT = 0.2, 0.02
# A further image is another bead if it has the first share of its view's light in half of the
# views, or the second in any. Fainter ones are specks.
_BEAD_SHARE, _RIVAL_SHARE = 0.1, 0.5
# The views must move this many pixels against each other over the whole stack.
_LEAST_PARALLAX_PX = 1


class SeveralBeads(InputError):
    """A stack shows more than one bead."""

    def __init__(self, count: int | None = None) -> None:
        super().__init__(
            f"shows {count or 'several'} beads in each view, and a PSF needs one alone; dilute the "
            "beads, or close the field stop around one, and record the stack again"
        )


class Spot(NamedTuple):
    """An image's centre and width, and the light of the Gaussian that fits it."""

    centre: Rows
    width: float
    light: float


@dataclass(frozen=True, eq=False)
class Track:
    """The (pages, 2) `places` and (pages,) `widths` of one image, and its `light` near focus."""

    places: Rows
    widths: Rows
    light: float

    @classmethod
    def of(cls, spots: list[Spot], degree: int) -> Self:
        """Fit a polynomial to the spots of all pages, leaving out those that stray from it."""
        centres, widths, light = (np.array(values) for values in zip(*spots, strict=True))
        heights = ndimage.median_filter(light.clip(0) / widths**2, 3, mode="mirror")
        powers = np.vander(np.linspace(-1, 1, len(spots)), degree + 1)
        weights = usual = np.sqrt(heights / max(heights.max(), 1e-30)) * (light > 0) / widths
        for _ in range(4):
            fit = np.linalg.lstsq(powers * weights[:, None], centres * weights[:, None])[0]
            weights = usual / (1 + np.square((centres - powers @ fit) / widths[:, None]).sum(1) * 4)
        widths = ndimage.median_filter(widths, 3, mode="nearest") if len(spots) > 15 else widths
        return cls(powers @ fit, widths, float(np.median(light[np.argsort(heights)[-3:]])))

    @property
    def focus(self) -> int:
        """The page on which the image is narrowest."""
        return int(self.widths.argmin())

    @property
    def slope(self) -> Rows:
        """The mean (x, y) by which it moves from one page to the next."""
        return np.asarray((self.places[-1] - self.places[0]) / (len(self.places) - 1))

    def distances(self, other: "Track") -> Rows:
        """Return the distance to another track on each page."""
        return np.asarray(np.hypot(*(self.places - other.places).T))


def fit_spot(image: Images, centre: Rows, width: float, noise: float, rounds: int = 3) -> Spot:
    """Fit a Gaussian to the light near `centre` by adaptive moments, starting from `width`.

    Where the light does not stand out from a pixel's `noise`, the spot has none, and is as given.
    """
    spot = Spot(centre, width, 0)
    for _ in range(rounds):
        low = np.floor(centre - 3.5 * width).clip(0).astype(int)
        high = np.ceil(centre + 3.5 * width + 1).clip(0).astype(int)
        crop = image[low[1] : high[1], low[0] : high[0]]
        x, y = (
            np.arange(n) + start for n, start in zip(crop.shape[::-1], low - centre, strict=True)
        )
        across, down = (np.exp(-0.5 * (at / width) ** 2) * [at**0, at, at**2] for at in (x, y))
        moments = down @ crop @ across.T
        if not (light := moments[0, 0]) > 4 * noise * math.sqrt(math.pi) * width:
            break
        step = np.array([moments[0, 1], moments[1, 0]]) / light
        spread = (moments[0, 2] + moments[2, 0]) / light - step @ step
        # The window halves both the offset and the variance of a Gaussian of its own width.
        centre = centre + (1.7 * step).clip(-width, width)
        width = max(min(math.sqrt(max(spread, 0)), 1.4 * width), 0.7 * width, 0.5)
        spot = Spot(centre, width, 2 * light)
    return spot


def find_tracks(pages: Images, noise: float, bins: int) -> list[Track]:
    """Return the tracks in a (pages, y, x) stack without its offset.

    Each of its pixels is the mean of `bins`² of a frame's, and has this much `noise`.
    """
    peaks = np.array([ndimage.uniform_filter(page, 2).max() for page in pages])
    bright = pages[np.argsort(peaks)[-min(3, len(pages) // 2)]]
    top = np.unravel_index(ndimage.uniform_filter(bright, 3).argmax(), bright.shape)
    blur = max(0.8 * fit_spot(bright, np.array(top[::-1], float), 1.5, noise, 10).width, 0.8)
    pages = ndimage.gaussian_filter(pages, (0, blur, blur), truncate=3)
    seeds = _peaks(pages, blur, noise / (2 * math.sqrt(math.pi) * blur))
    tracks: list[Track] = []
    while len(seeds):
        check_cancelled()
        seed, seeds = seeds[0], seeds[1:]
        if (track := _follow(pages, seed, 1.6 * blur, noise)) is None:
            continue
        on = seeds[:, 2].astype(int)
        near = np.hypot(*(seeds[:, :2] - track.places[on]).T) < REACH_WIDTHS * track.widths[on]
        seeds = seeds[~near | (seeds[:, 3] > track.light / track.widths[on] ** 2)]
        if all(track.distances(t)[t.focus] > REACH_WIDTHS * t.widths[t.focus] for t in tracks):
            tracks.append(track)
        if len(tracks) > 3 * MAX_VIEWS:
            raise SeveralBeads
    return [
        Track(
            (track.places + 0.5) * bins - 0.5,
            np.sqrt((track.widths**2 - blur**2).clip(0.1)) * bins,
            track.light * bins**2,
        )
        for track in tracks
    ]


def _peaks(pages: Images, blur: float, noise: float) -> Rows:
    """Return the (x, y, page, height) of each peak of a smoothed stack, from the highest down."""
    highest = np.sort(pages.max((1, 2)))[-min(3, len(pages) // 2)]
    least, found = max(_PEAK_SIGMAS * noise, _LEAST_PEAK * highest), []
    for index, page in enumerate(pages):
        is_peak = (page > least) & (page == ndimage.maximum_filter(page, 2 * round(2 * blur) + 1))
        above = page - ndimage.uniform_filter(page, 2 * round(6 * blur) + 1)
        y, x = np.nonzero(is_peak & (above > np.maximum(_LEAST_PROMINENCE * page, least)))
        found.append(np.stack([x, y, np.full_like(x, index), page[y, x]], 1))
    peaks = np.concatenate(found)
    return np.asarray(peaks[np.argsort(-peaks[:, 3], kind="stable")], float)


def _follow(pages: Images, seed: Rows, width: float, noise: float) -> Track | None:
    """Follow a peak outwards through all pages. Return None if the next ones do not show it."""
    start, height = int(seed[2]), seed[3]
    order = sorted(range(len(pages)), key=lambda page: abs(page - start))
    reach = round(_MOST_STEP_WIDTHS * width)
    slopes = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    kept = np.min(
        [
            ndimage.map_coordinates(
                pages[i], (seed[:2, None] + (i - start) * slopes)[::-1], order=0
            )
            for i in order[1:3]
        ],
        0,
    )
    if kept.max() < max(_LEAST_KEPT * height, 0.5 * _PEAK_SIGMAS * noise / (2.2 * width)):
        return None
    # These are the normal equations of the line so far. The first slope counts for little.
    normal, right = (
        np.diag([1e-3, 0.01]),
        np.array([1e-3 * seed[:2], 0.01 * slopes[:, kept.argmax()]]),
    )
    spots = {start: fit_spot(pages[start], seed[:2], width, noise, 10)}
    for page in order:
        row, last = np.array([1, page - start]), spots[page - int(np.sign(page - start))]
        expected = row @ np.linalg.solve(normal, right)
        spot = last if page == start else fit_spot(pages[page], expected, last.width, noise)
        share = spot.light / (2 * math.pi * spot.width**2) / height
        # Far more light than the seed has is that of a neighbour, or of a cosmic ray.
        if page != start and (share > 3 or spot.light > 4 * spots[start].light > 0):
            spot, share = Spot(expected, last.width, 0), 0
        spots[page] = spot
        normal += share**2 * np.outer(row, row)
        right += share**2 * np.outer(row, spot.centre)
    track = Track.of([spots[page] for page in range(len(pages))], 1)
    return track if track.light > 0 else None


def sort_tracks(tracks: list[Track], picture_rows: int | None) -> tuple[list[Track], list[Track]]:
    """Return the tracks of the bead's views, and those of specks. Refuse any but a lone bead.

    Cut views each have a picture of `picture_rows`, and come in their order.
    """
    if not tracks:
        raise InputError(
            "shows no bead above its noise; check that it is the bead stack, and bright enough"
        )
    tracks = sorted(tracks, key=lambda track: -track.light)
    light = np.array([track.light for track in tracks])
    bright = light >= _LEAST_VIEW_LIGHT * light[0]
    slopes = np.array([track.slope for track in tracks])
    differences = np.linalg.norm(slopes[:, None] - slopes, axis=2)
    slope_range = differences[bright][:, bright].max()
    if bright.sum() < 2:
        raise InputError(
            "shows a single image of the bead, and a Fourier microscope gives one in each view; "
            "give whole frames, or set cut_views if each view has a page of its own"
        )
    if slope_range * (len(tracks[0].places) - 1) < _LEAST_PARALLAX_PX:
        raise InputError(
            "the bead's images do not move against each other from page to page, so the pages are "
            "no depths of a Fourier microscope; check that the stage moved in z"
        )
    places = np.array([track.places.mean(0) for track in tracks])
    if picture_rows:
        pictures = places[:, 1] // picture_rows
        same = pictures[:, None] == pictures
    else:
        rate = spreading(tracks)
        distances = np.linalg.norm(places[:, None] - places, axis=2)
        same = differences < np.maximum(
            _SAME_SLOPE * abs(rate) * distances, _SAME_SLOPE_RANGE * slope_range
        )
        same |= distances < _LEAST_SPACING_WIDTHS * np.median([t.widths.min() for t in tracks])
        # The views of one bead all spread from one point.
        origins = slopes - rate * places
        off = np.linalg.norm(origins - np.median(origins[bright], 0), axis=1)
        strays = off > _STRAY_SLOPE * slope_range
    shares: dict[int, list[float]] = {}
    for index in range(len(tracks)):
        if (view := next((view for view in shares if same[view, index]), None)) is not None:
            shares[view].append(light[index] / light[view])
        elif bright[index]:
            shares[index] = []
    beads = [1 + sum(share > _BEAD_SHARE for share in own) for own in shares.values()]
    if np.median(beads) > 1:
        raise SeveralBeads(math.ceil(np.median(beads)))
    if any(share > _RIVAL_SHARE for own in shares.values() for share in own):
        raise SeveralBeads
    kept = [index for index in shares if picture_rows or not strays[index]]
    kept.sort(key=lambda index: places[index, 1])
    return [tracks[i] for i in kept], [t for i, t in enumerate(tracks) if i not in kept]


def spreading(tracks: list[Track]) -> float:
    """Return the share by which the distances between the images grow from one page to the next.

    It is a median over all pairs, in which the brighter and more distant ones count for more.
    """
    places = np.array([track.places.mean(0) for track in tracks])
    slopes, light = np.array([t.slope for t in tracks]), np.array([t.light for t in tracks])
    first, second = np.triu_indices(len(tracks), 1)
    apart = places[first] - places[second]
    squares = np.square(apart).sum(1).clip(1e-6)
    rates = (apart * (slopes[first] - slopes[second])).sum(1) / squares
    weights = np.minimum(light[first], light[second]) * np.sqrt(squares)
    order = rates.argsort()
    return float(rates[order][np.searchsorted(weights[order].cumsum(), weights.sum() / 2)])
