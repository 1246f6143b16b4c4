"""Cutting a bead's images out of a stack, and turning them into the patches of a PSF.

Pairs are (x, y) in a frame's pixels, and widths are those of `Track`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from lfcore.common.errors import InputError
from lfcore.common.progress import check_cancelled
from lfcore.io.images import Frame
from lfcore.optics.views import Rows

from .bead_tracks import REACH_WIDTHS, SeveralBeads, Track, fit_spot
from .psf_denoising import Images, Mask, Noise, Rings, denoise, estimate_noise, find_spikes, shifted
from .stack_overview import StackOverview
from .stack_pages import PageReader

# An image's tail is followed for this many of its narrowest widths, which are a third of an Airy
# radius each. Its light is measured within the second number of them.
_TAIL_WIDTHS, _CORE_WIDTHS = 28, 6
# Stray light is measured from there to this many times as far out.
_FLOOR_RADII = 2.5
# No image is followed further than this from its centre, in pixels.
_MAX_RADIUS_PX = 256
# Patches have at most so many of the narrowest widths of tail, and are cut to this share of the
# light within that. The faint rest would widen the operator, and gain volumes next to nothing.
_KEPT_TAIL_WIDTHS, _KEPT_LIGHT = 16, 0.99
# A page is blank if it has less than this share of the median page's light.
_LEAST_PAGE_LIGHT = 0.05
# A second peak in a view is a bead from this share of the first's height. Side lobes are lower.
# Between the two, the light must fall by the second factor.
_SECOND_PEAK, _PEAK_CONTRAST = 0.2, 1.3
# It is looked for within this many of the narrowest widths. Further off, it has a track of its own.
_SECOND_BEAD_WIDTHS = 16
# A bright spike raises its ring's mean and so hides fainter ones, which further searches find.
_SPIKE_SEARCHES = 3


class BeadImages:
    """The square `images` around each view's track, as (V, pages, side, side) without their floor.

    `corners` is (V, pages, 2), and gives their first pixels. `peak_counts` has, for each page, the
    stored values in the images' bright parts. `specks` are the tracks of other light, and cut views
    each have a picture of `picture_rows`.
    """

    def __init__(
        self,
        read: PageReader,
        overview: StackOverview,
        tracks: list[Track],
        specks: list[Track],
        picture_rows: int | None,
    ) -> None:
        self.tracks, self._specks, self._picture_rows = tracks, specks, picture_rows
        self._overview, (height, width) = overview, overview.frame_shape
        widths = np.array([track.widths for track in tracks])
        narrowest, widest = np.median(widths.min(1)), np.quantile(widths.max(1), 0.75)
        self._places = np.array([track.places for track in tracks])
        apart = np.linalg.norm(self._places.mean(1) - self._places.mean(1)[:, None], axis=2)
        # Light that is nearer to a neighbour goes into that view's patch.
        cell = max(np.sort(apart)[:, 1].min() / 2, (REACH_WIDTHS + 1) * widest)
        wanted = REACH_WIDTHS * widest + _TAIL_WIDTHS * narrowest
        self._radius = math.ceil(min(wanted, cell, _MAX_RADIUS_PX, max(height, width)))
        while fft.next_fast_len(side := 2 * self._radius + 1) != side:
            self._radius += 1
        self._along = np.arange(side)
        self.corners = np.rint(self._places).astype(int) - self._radius
        self.offsets = overview.offsets_away_from(
            np.concatenate([t.places for t in tracks + specks])
        )
        self.images = np.empty((*widths.shape, side, side), np.float32)
        self.peak_counts: list[Frame] = []
        for page, offset in enumerate(self.offsets):
            check_cancelled()
            x, y = self.corners[:, page].T[..., None] + self._along
            pixels = y.clip(0, height - 1)[:, :, None], x.clip(0, width - 1)[:, None]
            counts, images = read(page)[pixels], self.images[:, page]
            images[:] = counts - np.float32(offset)
            if overview.pattern is not None:
                images -= overview.pattern[pixels]
            # A hot pixel may be saturated and do no harm. It has 1/9 of its light around it.
            core = self._core(REACH_WIDTHS * widths[:, page].max() + overview.bins)
            around = ndimage.uniform_filter(images[core], (1, 3, 3))
            self.peak_counts.append(counts[core][around > 0.15 * images[core]])

    def clean(self) -> float:
        """Refine the `tracks`, and rid the images of hot pixels, stray light, bleaching and noise.

        Return the signal-to-noise ratio of a typical image's light. Blank pages, and beads that are
        too close together to have a track each, raise `InputError`.
        """
        views, noise = range(len(self.tracks)), self._noise()
        light, areas = np.array([self._prepare(view, noise) for view in views]).swapaxes(0, 1)
        noise = self._noise()  # Spikes and rough tracks have raised the first estimate.
        scales = light.sum(0) / max(abs(np.median(light.sum(0))), 1e-30)
        if (blank := scales < _LEAST_PAGE_LIGHT).any():
            raise InputError(
                f"page {blank.argmax() + 1} shows no light of the bead; leave out such pages at "
                "the ends, with their depths, or record the stack again"
            )
        self.images /= scales[:, None, None].astype(np.float32)
        denoise(
            self.images, np.array([self._off_centre(view) for view in views]), self._rings(), noise
        )
        for view in views:
            self.images[view] *= ~self._foreign(view)
        if sum(_has_two_peaks(self._centred_core(view)) for view in views) > len(views) / 2:
            raise SeveralBeads
        return float(
            np.median(light / np.sqrt(noise.gain * light.clip(0) + noise.floor * areas.clip(1)))
        )

    def patches(self) -> tuple[list[Images], NDArray[np.int_]]:
        """Return each page's (V, y, x) patches, whose sum is 1, and their (pages, V, 2) corners."""
        along = abs(self._along - self._radius)
        squares = np.maximum(along[:, None], along).ravel()
        widths = np.array([track.widths for track in self.tracks])
        least = REACH_WIDTHS * widths.max(0)
        most = (least + _KEPT_TAIL_WIDTHS * np.median(widths.min(1))).clip(max=self._radius)
        outlines = np.array([np.bincount(squares, page.ravel()) for page in self.images.sum(0)])
        within = (outlines * (np.arange(self._radius + 1) <= most[:, None])).cumsum(1)
        enough = within >= _KEPT_LIGHT * within.max(1, keepdims=True)
        # The tails of one page are too noisy to tell where its light ends.
        radii = ndimage.median_filter(enough.argmax(1), 3).clip(least, most)
        planes = [self.images[:, page][self._core(r)].clip(0) for page, r in enumerate(radii)]
        cuts = self._radius - np.ceil(radii).astype(int)
        return [p / p.sum() for p in planes], self.corners.swapaxes(0, 1) + cuts[:, None, None]

    def _prepare(self, view: int, noise: Noise) -> tuple[Rows, Rows]:
        """Fill in a view's unknown pixels from their rings, level it, and fit its track again.

        Return its light on each page, and the number of pixels that this is summed over.
        """
        check_cancelled()
        images, rings, track = self.images[view], self._rings(), self.tracks[view]
        own = ~self._foreign(view)
        known = own & self._seen(view)
        central, spikes = rings.distances <= 0.75 * self._overview.bins + 0.5, np.zeros_like(known)
        for search in range(_SPIKE_SEARCHES + 1):
            known &= ~spikes
            round_part = rings.images(profiles := rings.means(images, known))
            np.copyto(images, round_part, where=~known)
            if search < _SPIKE_SEARCHES:
                spikes = find_spikes(images, round_part, central, noise)
            if not spikes.any():
                break
        sharp = track.widths <= np.quantile(track.widths, 0.4)
        radii = rings.radii / self._core_radii(view)[sharp].max()
        areas = rings.sums(known[sharp]).sum(0)
        images -= _stray_light(radii, profiles[sharp].mean(0), areas, self._overview.noise)
        spots = []
        for image, corner, place, width in zip(
            images, self.corners[view], track.places, track.widths, strict=True
        ):
            spot = fit_spot(image, place - corner, width, self._overview.noise, 6)
            spots.append(spot._replace(centre=spot.centre + corner))
        # A real track bends a little. A curve through a few pages would stray beyond them.
        lit = sum(spot.light > 0 for spot in spots)
        self.tracks[view] = Track.of(spots, 2 if lit > max(6, 0.8 * len(spots)) else 1)
        inside = own & (rings.distances <= self._core_radii(view)[:, None, None])
        return (images * inside).sum((1, 2), dtype=float), inside.sum((1, 2), dtype=float)

    def _noise(self) -> Noise:
        some = range(0, len(self.tracks), len(self.tracks) // 8 + 1)
        return estimate_noise([self._centred_core(view) for view in some], self._overview.noise**2)

    def _rings(self) -> Rings:
        return Rings(len(self._along), float(np.median([t.widths.min() for t in self.tracks])))

    def _core(self, radius: float) -> tuple[Any, ...]:
        """Return the index of the images' middles, out to `radius`."""
        cut = max(self._radius - math.ceil(radius), 0)
        return ..., *[slice(cut, len(self._along) - cut)] * 2

    def _centred_core(self, view: int) -> Images:
        """Return the bright middle of a view's images, each moved so that its track is central."""
        reach = _SECOND_BEAD_WIDTHS * max(self.tracks[view].widths.min(), self._overview.bins / 2)
        return shifted(self.images[view][self._core(reach)], -self._off_centre(view))

    def _core_radii(self, view: int) -> Rows:
        """Return the radius on each page within which a view's light is measured."""
        widths = self.tracks[view].widths
        return np.asarray(REACH_WIDTHS * widths + _CORE_WIDTHS * widths.min())

    def _off_centre(self, view: int) -> Rows:
        """Return the (pages, 2) place of a view's track, from the middle pixel of its images."""
        return np.asarray(self.tracks[view].places - self.corners[view] - self._radius)

    def _squares(self, view: int, places: Rows) -> Images:
        """Return the squared distance of a view's pixels from a place on each page."""
        x, y = ((self.corners[view] - places).T[..., None] + self._along).astype(np.float32) ** 2
        return np.asarray(y[:, :, None] + x[:, None])

    def _foreign(self, view: int) -> Mask:
        """Return the mask of a view's pixels that are nearer to another view's track."""
        own, foreign = self._places[view], np.zeros(self.images.shape[1:], bool)
        near = np.linalg.norm(self._places - own, axis=2).min(1) < 3 * self._radius
        to_own = self._squares(view, own)
        for other in () if self._picture_rows else self._places[near]:
            if (other != own).any():
                foreign |= self._squares(view, other) < to_own
        return foreign

    def _seen(self, view: int) -> Mask:
        """Return the mask of a view's pixels that lie on its picture, and under no speck."""
        (height, width), track = self._overview.frame_shape, self.tracks[view]
        x, y = self.corners[view].T[..., None] + self._along
        rows = self._picture_rows or height
        on_picture = y // rows == (view if self._picture_rows else 0)
        seen: Mask = on_picture[:, :, None] & (x // width == 0)[:, None]
        for speck in self._specks:
            if track.distances(speck).min() < 2 * self._radius:
                reach = (REACH_WIDTHS * speck.widths + 2 * speck.widths.min())[:, None, None]
                limit = np.minimum(self._squares(view, track.places), reach**2)
                seen &= self._squares(view, speck.places) > limit
        return seen


def _stray_light(radii: Rows, profile: Images, areas: Images, noise: float) -> float:
    """Return the even floor under a sharp image, such as a glowing medium gives within the field.

    It is what the rings around its core have beside a tail that falls as 1/r³, if that stands out
    from both the tail and the `noise`. `radii` count in the core's, and `areas` in pixels.
    """
    around = (areas > 0) & (radii > 1) & (radii < _FLOOR_RADII)
    if around.sum() < 4:
        return 0
    weights = np.sqrt(areas[around])
    estimator = np.linalg.pinv((radii[around, None] / _FLOOR_RADII) ** [0, -3] * weights[:, None])
    floor, tail = estimator @ (profile[around] * weights)
    stands_out = abs(floor) > max(4 * noise * np.linalg.norm(estimator[0]), 2 * tail)
    return float(floor) if stands_out else 0


def _has_two_peaks(images: Images) -> bool:
    """Return whether a view's centred images show two beads. One bead fades steadily outwards."""
    brightest = images.max(0)
    for height in np.geomspace(_SECOND_PEAK, 0.9, 8) * brightest.max():
        labels, _ = ndimage.label(brightest > height / _PEAK_CONTRAST, np.ones((3, 3)))
        if len(np.unique(labels[brightest > height])) > 1:
            return True
    return False
