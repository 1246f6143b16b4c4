"""The lenslets' places for frames that are already cut into views, one on each page.

A patch of the specimen at the depth z appears in each view moved by that page's own offset, plus z
times its lenslet's place. So the first principal component of the patches' moves is the lenslets'
arrangement, but for its size and its sign. Patches with several depths or with straight fibres
spoil that estimate, so the views' epipolar lines then correct it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from lfcore.common.errors import InputError
from lfcore.optics.views import Rows

from ..sensor import sum_blocks
from .arrangement import axis_of, neighbour_distance, peak_places, vertex
from .epipolar import DETAIL_PX, ViewPairs
from .field_stops import Image

# Pages are binned to at most this many pixels a side.
_PAGE_PX = 512
# A patch has this share of a page's side, within these limits in pixels. So many are matched.
_PATCH_SHARE, _PATCH_PX, _PATCHES = 1 / 8, (24, 64), 60
# A patch counts if all its views correlate by this much, and it takes so many patches.
_LEAST_MATCH, _LEAST_PATCHES = 0.6, 5
# Parallax shows if the patches' moves spread along one arrangement by this many pixels rms, and by
# so many times their spread along the next.
_LEAST_SPREAD_PX, _OVER_NEXT = 0.1, 2
# Typed lenslets agree with the parallax if none is further off than so many pitches, and their
# directions do if the mean cosine is this large.
_SAME_PLACE, _SAME_DIRECTION = 0.25, 0.9
# Pages were cut exactly if their offsets are within this many pixels rms of those of one depth.
_EXACT_CUT_PX = 0.5


@dataclass(frozen=True, eq=False)
class Parallax:
    """The `pairs` of a specimen's pages, whose pixels are each `bins` of the camera's across.

    `places` is (V, 2): the lenslets in pitches from the axis, of which the sign is a guess. It is
    None if the specimen is too flat to show them.
    """

    pairs: ViewPairs
    bins: int
    places: Rows | None


def measure_parallax(pages: Image) -> Parallax | None:
    """Measure how (V, height, width) pages differ, or return None if they show nothing alike."""
    bins = -(-max(pages.shape[1:]) // _PAGE_PX)
    small = np.array([sum_blocks(page, bins) for page in pages])
    fine, coarse = (ndimage.gaussian_filter(small, (0, sigma, sigma)) for sigma in DETAIL_PX)
    detail = fine - coarse
    whole = np.rint(_shifts(detail[:1], detail)[0]).astype(int)
    detail = np.array([np.roll(d, -move, (1, 0)) for d, move in zip(detail, whole, strict=True)])
    side = min(int(np.clip(_PATCH_SHARE * min(small.shape[1:]), *_PATCH_PX)), *small.shape[1:])
    patches = sliding_window_view(detail, (side, side), (1, 2))
    richness = ndimage.gaussian_filter(detail.mean(0) ** 2, side / 8)
    corners = np.rint(peak_places(richness, 0, side / 3, _PATCHES) - side / 2).astype(int)
    moves = []
    for x, y in corners.clip(0, np.subtract(patches.shape[2:0:-1], 1)):
        found, likeness = _shifts(patches[:1, y, x], patches[:, y, x])
        if likeness.min() >= _LEAST_MATCH:
            moves.append(found - found.mean(0))
    if not moves:
        return None
    offsets = np.median(moves, 0)
    places = _arrangement(np.array(moves) - offsets)
    pairs = ViewPairs(small, offsets + whole - whole.mean(0))
    return Parallax(pairs, bins, None if places is None else _in_pitches(pairs.places(places)))


def _shifts(reference: Image, pictures: Image) -> tuple[Rows, Rows]:
    """Return the (V, 2) move of each picture from the (1, y, x) reference, and its correlation."""
    height, width = pictures.shape[1:]
    taper = np.sqrt(np.outer(np.hanning(height), np.hanning(width)))
    first, others = reference * taper, pictures * taper
    match = fft.fftshift(
        fft.irfft2(fft.rfft2(others) * fft.rfft2(first).conj(), taper.shape), (1, 2)
    )
    match /= (np.linalg.norm(first) * np.linalg.norm(others, axis=(1, 2)))[:, None, None] + 1e-30
    view, near = np.arange(len(match)), np.arange(-1, 2)[:, None]
    y, x = np.unravel_index(match.reshape(len(match), -1).argmax(1), taper.shape)
    across = x - width // 2 + vertex(*match[view, y, (x + near) % width])
    down = y - height // 2 + vertex(*match[view, (y + near) % height, x])
    return np.stack([across, down], 1), match[view, y, x]


def _arrangement(moves: Rows) -> Rows | None:
    """Return the (V, 2) places, in no unit, that (patches, V, 2) moves show, or None."""
    rows = moves.reshape(len(moves), -1)
    kept = np.ones(len(rows), bool)
    # A patch with two depths in it may match at one in some views and at the other in the rest.
    for _ in range(4):
        if kept.sum() < _LEAST_PATCHES:
            return None
        centred = rows - rows[kept].mean(0)
        lengths = np.linalg.norm(centred[kept], axis=1, keepdims=True)
        first = np.linalg.svd(centred[kept] / (lengths + np.median(lengths) + 1e-9), False)[2][0]
        misfit = np.linalg.norm(centred - np.outer(centred @ first, first), axis=1)
        kept = misfit <= 2 * np.median(misfit)
    spreads, axes = np.linalg.svd(rows[kept] - rows[kept].mean(0), False)[1:]
    least = _LEAST_SPREAD_PX * np.sqrt(kept.sum() * moves.shape[1])
    places = axes[0].reshape(-1, 2)
    if spreads[0] < max(least, _OVER_NEXT * spreads[1]) or neighbour_distance(places) < 1e-3:
        return None
    return np.asarray(places)


def _in_pitches(places: Rows) -> Rows:
    """Return (V, 2) places of any size and sign in pitches from the axis."""
    places = (places - axis_of(places)) / neighbour_distance(places)
    # The guess is that the pages were cut in reading order, from the top left.
    order = np.arange(len(places)) - (len(places) - 1) / 2
    return np.asarray(places if order @ places @ (0.3, 1) >= 0 else -places)


def lenslet_places(
    angles_deg: tuple[float | None, ...] | None, parallax: Parallax | None
) -> tuple[Rows, list[str]]:
    """Return the lenslets' (V, 2) places in pitches from the axis, and notes for the user.

    Typed angles give a ring. Where the specimen's `parallax` shows another arrangement in the same
    directions, that is taken, and the angles only settle its sign.
    """
    seen = parallax.places if parallax else None
    if not angles_deg:
        if seen is None:
            raise InputError(
                "no parallax shows where each page's lenslet lies; give lenslet_angles_deg, or a "
                "sample with sharp detail at several depths"
            )
        return seen, [
            "The lenslets' places come from the specimen's parallax, which fits their opposites as "
            "well. So the sign of z is a guess. To settle it, reconstruct a frame with the "
            "specimen moved away from the objective. If its z rose, add lenslet_angles_deg: "
            f"{_angles_text(seen)} to the optics, and if it fell, {_angles_text(-seen)}."
        ]
    around = np.array([np.exp(1j * np.radians(a)) if a is not None else 0 for a in angles_deg])
    directions = np.stack([around.real, around.imag], 1)
    gap = np.sort(abs(around[:, None] - around), 1)[:, 1].min()
    ring = directions / max(gap, 1e-6)
    if parallax is None or seen is None:
        if gap < 1e-3:
            raise InputError(
                "lenslet_angles_deg gives two lenslets one place on the ring; for any other "
                "arrangement, give a sample with sharp detail at several depths"
            )
        return ring, []
    seen = seen * np.sign((seen * directions).sum() or 1)
    differs = np.hypot(*(seen - ring).T).max() > _SAME_PLACE
    if gap >= 1e-3 and not (differs and parallax.pairs.fit_better(seen, ring)):
        return ring, []
    cosines = (seen * directions).sum(1) / np.hypot(*seen.T).clip(1e-9)
    if cosines[around != 0].mean() < _SAME_DIRECTION:
        raise InputError(
            f"lenslet_angles_deg does not fit the specimen's parallax, which shows "
            f"{_angles_text(seen)} or {_angles_text(-seen)}; angles count from x (right) towards y "
            "(down), in the order of the pages"
        )
    return seen, ["The lenslets form no ring, so their places come from the specimen's parallax."]


def page_shifts(parallax: Parallax, places: Rows) -> tuple[Rows, str]:
    """Return the (V, 2) pixels by which the pages are off, and a note on where z = 0 then is."""
    offsets, centred = parallax.bins * parallax.pairs.offsets_px(places), places - places.mean(0)
    rest = offsets - centred * (offsets * centred).sum() / np.square(centred).sum()
    if len(places) > 2 and np.sqrt(np.square(rest).sum(1).mean()) <= _EXACT_CUT_PX:
        return rest, "The pages were cut in register, so z = 0 is the depth at which they agree."
    return offsets, (
        f"The specimen lies up to {np.hypot(*offsets.T).max():.1f} px off its mean place on the "
        "pages. That is taken out, so z = 0 is its mean depth."
    )


def _angles_text(places: Rows) -> str:
    angles = (
        "centre" if abs(place) < _SAME_PLACE else str(round(np.angle(place, deg=True)) % 360)
        for place in places @ (1, 1j)
    )
    return f"[{', '.join(angles)}]"
