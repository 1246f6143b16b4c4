"""Finding a Fourier microscope's views on an ordinary frame, as the repeats of its specimen.

A patch of the frame is correlated with the whole of it. The mean of its matches, centred on their
common light, is the next template. Parallax spoils fine detail, so coarser detail is tried in turn.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from lfcore.optics.parameters import MAX_VIEWS, MIN_VIEWS
from lfcore.optics.views import Rows

from ..sensor import Mask, sum_blocks
from .arrangement import axis_of, correlate, distances, neighbour_distance, peak_places, pictures_at
from .field_stops import WHOLE_SHARE, FieldStops, Image

# The σ of the finest detail that is matched, in pitches, in the order in which they are tried. The
# coarsest detail is so many times as wide.
_DETAILS, _BAND = (1 / 80, 1 / 40, 1 / 20), 4
# So many of the frame's richest patches are tried as the first template, for so many rounds each.
_SEEDS, _ROUNDS = 4, 4
# A match correlates by this much at least, and by this share of what the better matches reach.
_LEAST_MATCH, _SHARE_OF_BETTER = 0.35, 0.65
# One that is lower by this much than those before it is clearly worse.
_CLEAR_GAP = 0.08
# It has this share of the template's contrast, and lies this share of the usual distance from any
# better match.
_LEAST_GAIN, _LEAST_APART = 0.2, 0.75
# The views' median correlation with the mean of the others must be this high, and they must hold
# this share of the frame's light. No coarser detail is tried once the product of both is good.
_LEAST_LIKENESS, _LEAST_COVERED, _GOOD_MERIT = 0.55, 0.6, 0.75
# Partial views lower that share, and parallax the correlation. If neither is this high, the views
# are more likely wrong.
_ONE_CONVINCING = 0.85
# A view is partial if more than this share of the specimen's light falls where the view has under
# that share of what it should. Parallax does some of that, so it must also miss so many times more
# than the median view.
_MOST_MISSING, _MISSING_LEVEL, _OVER_USUAL = 0.05, 0.25, 3
# A partial view is also so many times as far from the frame's centre as any whole one.
_SAME_RING = 1.25
# The pattern of views is taken to be centred on the frame if its fields then hold this share of the
# light that they hold at best.
_CENTRED_LIGHT = 0.85


@dataclass(frozen=True, eq=False)
class Repeats:
    """The (V, 2) `centres_px` as (x, y), at which the views show one place in the specimen.

    That place is the frame's centre as the axis sees it if the pattern is `centred`, and else the
    middle of the light. `likeness` is the views' median correlation with the mean of the others,
    `covered` is their share of the frame's light, and `partial` counts the repeats left out.
    """

    centres_px: Rows
    likeness: float
    covered: float
    partial: int
    centred: bool

    @property
    def merit(self) -> float:
        """About the share of the frame that these repeats explain."""
        return self.covered * self.likeness


def find_repeats(image: Image, pitch_px: float) -> Repeats | None:
    """Return the whole views of a (height, width) frame, or None if it does not repeat.

    It must have no hot pixels. The views are expected about `pitch_px` apart, and may be arranged
    in any way.
    """
    best = None
    for detail in _DETAILS:
        bins = max(1, int(detail * pitch_px))
        if min(image.shape) < 4 * bins:
            break
        search = _Search(image, bins, pitch_px, detail)
        if (found := search.best()) and (best is None or found.merit > best.merit):
            # Finer detail places the same views more exactly, if it matches well.
            if (
                best
                and best.likeness >= _GOOD_MERIT
                and len(best.centres_px) == len(found.centres_px)
            ):
                break
            best = replace(found, centres_px=(found.centres_px + 0.5) * bins - 0.5)
        if best and best.merit >= _GOOD_MERIT:
            break
    if best is None or best.likeness < _LEAST_LIKENESS:
        return None
    return best if max(best.likeness, best.covered) >= _ONE_CONVINCING else None


class _Search:
    """The search for repeats of one size of `detail`, on a frame that is binned by `bins`."""

    def __init__(self, image: Image, bins: int, pitch_px: float, detail: float) -> None:
        small, pitch = sum_blocks(image, bins), pitch_px / bins
        self._middle = np.divide(image.shape[::-1], 2 * bins) - 0.5
        sigma = max(detail * pitch, 1)
        light = ndimage.gaussian_filter(small.astype(float), sigma)
        self._light = (light - np.percentile(light, 5)).clip(0)
        # The root keeps a few bright spots from deciding alone, and the floor keeps noise small.
        root = np.sqrt(self._light + np.percentile(self._light, 99) / 10)
        self._detail = root - ndimage.gaussian_filter(root, _BAND * sigma)
        self._pitch, self._radius = pitch, math.ceil(pitch / 2)
        y, x = np.ogrid[-self._radius : self._radius + 1, -self._radius : self._radius + 1]
        self._dome = (1 - (x**2 + y**2) / (pitch / 2) ** 2).clip(0)
        self._window = (3 * self._dome).clip(max=1)
        self._held_light = correlate(self._light, self._dome)
        energy = correlate(self._detail**2, self._window)
        self._energy = energy.clip(max(1e-4 * energy.max(), 1e-30))

    def best(self) -> Repeats | None:
        """Return the repeats that the best of the seeds leads to."""
        richness = correlate(self._detail**2, self._dome)
        seeds = peak_places(richness, 0, self._pitch / 2, _SEEDS)
        found = filter(None, (self._grow(seed[None]) for seed in seeds))
        return max(found, key=lambda one: one.merit, default=None)

    def _grow(self, places: Rows) -> Repeats | None:
        for round_ in range(_ROUNDS):
            matches = self._matches(places, strict=round_ >= _ROUNDS - 2)
            if len(matches) < MIN_VIEWS:
                return None
            places = matches[self._are_whole(matches)] if round_ else matches
            if len(places) < MIN_VIEWS:
                return None
            to_light = self._to_light(places)
            if round_ < _ROUNDS - 1:
                places = places + to_light
        if neighbour_distance(places, 0) < _LEAST_APART * self._usual_distance(places):
            return None
        to_centre = self._middle - axis_of(places)
        held = [
            (self._common(places + to) * (self._dome > 0)).sum() for to in (to_centre, to_light)
        ]
        centred = bool(held[0] >= _CENTRED_LIGHT * held[1])
        centres = places + (to_centre if centred else to_light)
        fields = FieldStops("square", np.full(2, self._pitch), centres).covered(self._light.shape)
        # Squaring leaves out the background's noise.
        covered = float(np.square(self._light[fields]).sum() / np.square(self._light).sum())
        if covered < _LEAST_COVERED:
            return None
        partial = len(matches) - len(places)
        return Repeats(centres, self._likeness(places), covered, partial, centred)

    def _matches(self, places: Rows, *, strict: bool) -> Rows:
        """Return where the frame is like the mean of its patches at these places.

        The first templates may straddle two views, which the outer views match only in part. So
        only a `strict` round drops the matches that are clearly worse.
        """
        template = pictures_at(self._detail, places, self._radius).mean(0)
        energy = max((template**2 * self._window).sum(), 1e-30)
        product = correlate(self._detail, template * self._window)
        likeness = product / np.sqrt(self._energy * energy)
        likeness[product < _LEAST_GAIN * energy] = 0
        peaks = peak_places(likeness, _LEAST_MATCH, self._pitch / 3, 2 * MAX_VIEWS)
        if len(peaks) < MIN_VIEWS:
            return peaks
        scores = pictures_at(likeness, peaks, 0).ravel()
        # A seed matches itself perfectly, so the best match sets no standard.
        least = max(_SHARE_OF_BETTER * scores[1], _LEAST_MATCH)
        # Parts of a simple specimen match each other too, but clearly less well than views do.
        crowded = np.tril(distances(peaks, peaks) < _LEAST_APART * self._pitch, -1).any(1)
        if strict and (first := crowded.argmax()) >= MIN_VIEWS:
            gaps = -np.diff(scores[1 : first + 1])
            if gaps.max() >= _CLEAR_GAP:
                least = max(least, scores[gaps.argmax() + 2] + _CLEAR_GAP / 2)
        apart = _LEAST_APART * self._usual_distance(peaks[scores >= least])
        return peak_places(likeness, least, apart, 2 * MAX_VIEWS)

    def _usual_distance(self, places: Rows) -> float:
        """Return the distance between neighbours, which a few false matches do not shorten."""
        return min(neighbour_distance(places, 75), self._pitch)

    def _common(self, places: Rows) -> Rows:
        return np.asarray(np.median(pictures_at(self._light, places, self._radius), 0))

    def _are_whole(self, places: Rows) -> Mask:
        """Return the mask of the places around which the frame shows all of the common light."""
        blur = 0, self._pitch / 30, self._pitch / 30
        pictures = ndimage.gaussian_filter(pictures_at(self._light, places, self._radius), blur)
        common = np.median(pictures, 0)
        weights = common * self._window
        gains = (pictures * weights).sum((1, 2), keepdims=True) / max(
            (common * weights).sum(), 1e-30
        )
        missing = ((pictures < _MISSING_LEVEL * gains * common) * weights).sum((1, 2))
        most = max(_MOST_MISSING * weights.sum(), _OVER_USUAL * np.median(missing))
        # A rim cuts off only the outermost views. Others seem to miss the light of a neighbour.
        whole, outwards = missing <= most, np.hypot(*(places - self._middle).T)
        whole |= outwards <= _SAME_RING * outwards[whole].max()
        on_frame = (pictures_at(np.ones_like(self._light), places, self._radius) * weights).sum(
            (1, 2)
        )
        return np.asarray(whole & (on_frame >= WHOLE_SHARE * weights.sum()))

    def _to_light(self, places: Rows) -> Rows:
        """Return the (x, y) move of all the places that centres them on their common light."""
        reach = 2 * self._radius
        held = pictures_at(self._held_light, places, reach).sum(0)
        return np.asarray(np.argwhere(held == held.max())[0, ::-1] - reach, float)

    def _likeness(self, places: Rows) -> float:
        views = pictures_at(self._detail, places, self._radius) * np.sqrt(self._window)
        others = views.sum(0) - views
        norms = np.linalg.norm(views, axis=(1, 2)) * np.linalg.norm(others, axis=(1, 2))
        return float(np.median((views * others).sum((1, 2)) / norms.clip(1e-30)))
