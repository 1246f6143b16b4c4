"""A Fourier microscope's PSF from a stack of one bead, with a page for each depth.

The stack is read twice, a page at a time: binned, to find the bead's images, and then only around
them. Pairs are (x, y), in a frame's pixels.
"""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.common.errors import InputError
from lfcore.common.progress import check_cancelled
from lfcore.io.images import Frame, size_text
from lfcore.optics.parameters import MAX_VIEWS, FourierOptics
from lfcore.optics.views import ViewPsf

from ..sensor import Mask, saturated_pixels, sum_blocks
from .bead_tracks import (
    REACH_WIDTHS,
    Images,
    Rows,
    SeveralBeads,
    Track,
    find_tracks,
    fit_spot,
    sort_tracks,
    spreading,
)
from .psf_denoising import Noise, Rings, denoise, estimate_gain, find_spikes, shifted
from .stack_pages import PageReader, open_pages

# Fewer pages than this cannot tell a track from a cosmic ray.
_LEAST_PAGES = 3
# The images are looked for in pages that are binned to about this many pixels to a side.
_OVERVIEW_PX = 512
# A pixel is hot if its eight neighbours together have less than this share of its light. Even an
# Airy disc that is half a pixel wide gives them more.
_LONE_SHARE = 0.1
# An image's tail is followed for this many of its narrowest widths, which are a third of an Airy
# radius each. Its light is measured within the second number of them.
_TAIL_WIDTHS, _CORE_WIDTHS = 36, 6
# No image is followed further than this from its centre, in pixels.
_MAX_RADIUS_PX = 256
# A plane's patches are cut to this share of its light. The faint rest would only widen the operator.
_KEPT_LIGHT = 0.99
# A page is blank if it has less than this share of the median page's light.
_LEAST_PAGE_LIGHT = 0.05
# A second peak in a view is a bead if it is this high, as a share of the first. Side lobes are lower.
_SECOND_PEAK = 0.2


@dataclass(frozen=True, eq=False)
class BeadStack:
    """What a bead stack shows of a microscope.

    `centres_px` is (V, 2): the (x, y) of the bead's images at z = 0, on frames of `frame_shape`.
    `optics` has the depths as they turned out, and the stack's offset as its `dark_level` if none
    was known. `notes` are sentences for the user.
    """

    psf: ViewPsf
    centres_px: Rows
    frame_shape: tuple[int, int]
    optics: FourierOptics
    notes: list[str]


def measure_psf(
    stack: str | Path | NDArray[Any], optics: FourierOptics, dark: NDArray[np.float32] | None = None
) -> BeadStack:
    """Measure the PSF in a TIFF, HDF5 or .mat file of one bead, or in a (pages, y, x) array.

    The pages are whole frames at the optics' depths, in either order. They may have the camera's
    offset in them or not. `dark` is a frame without light. A stack that would give a wrong PSF, such
    as a saturated one or one of several beads, raises `InputError`.
    """
    name = f"{stack if isinstance(stack, str | Path) else 'the bead stack'}: "
    try:
        if optics.planes < _LEAST_PAGES:
            raise InputError(
                f"z_min_um, z_max_um and z_step_um must give {_LEAST_PAGES} depths or more"
            )
        with ExitStack() as files:
            return _measure(open_pages(stack, optics, files), optics, dark)
    except InputError as error:
        raise InputError(name + str(error).removeprefix(name)) from error


def _measure(read: PageReader, optics: FourierOptics, dark: Images | None) -> BeadStack:
    overview = _Overview.of(read, optics.planes, dark)
    shape, notes = overview.frame_shape, list[str]()
    picture_rows = optics.cut_views and shape[0] // optics.cut_views
    found = find_tracks(overview.pages.copy(), overview.noise / overview.bins, overview.bins)
    tracks, specks = sort_tracks(found, picture_rows)
    _check_view_count(len(tracks), optics)
    if specks:
        x, y = specks[0].places[specks[0].focus]
        notes.append(
            f"The stack shows {len(specks)} more spot{'s' * (len(specks) > 1)} than the bead's "
            f"images, the brightest near ({x:.0f}, {y:.0f}). They are left out."
        )
    offsets = overview.offsets_away_from(found)
    views = _cut_views(read, tracks, specks, overview, offsets, picture_rows, optics)
    _clean(views, overview.noise)
    _check_one_peak(views)

    tracks = [view.track for view in views]
    planes, corners_px = _patches(views)
    optics, backwards = _depths(tracks, optics, notes)
    order = slice(None, None, -1 if backwards else 1)
    centres_px = np.array([_place_at_zero(t.places[order], optics.depths_um) for t in tracks])
    pixel_um = optics.sample_pixel_um
    psf = ViewPsf(pixel_um, planes[order], (corners_px[order] - centres_px) * pixel_um)
    if dark is None and optics.dark_level is None:
        if overview.has_camera_offset:
            optics = replace(optics, dark_level=round(float(np.median(offsets)), 2))
        else:
            notes.append(
                "The stack has been cleaned or scaled, so it does not show the camera's offset. If "
                "your frames have one, give a dark frame or dark_level."
            )
    return BeadStack(psf, centres_px, shape, optics, notes)


def _check_view_count(count: int, optics: FourierOptics) -> None:
    if optics.cut_views not in (None, count):
        raise InputError(f"shows the bead in {count} of the {optics.cut_views} cut_views")
    if count > MAX_VIEWS:
        raise InputError(f"shows {count} images of a bead, and the limit is {MAX_VIEWS} views")
    if count < 2:
        raise SeveralBeads


@dataclass(frozen=True, eq=False)
class _Overview:
    """A stack's `pages`, with the mean of each `bins`² pixels, less `dark` and the rough `offsets`.

    `dark` is the camera's pattern about its mean, if the stack has it. `noise` is the deviation of a
    frame's pixel without light.
    """

    frame_shape: tuple[int, int]
    pages: Images
    bins: int
    dark: Images | None
    offsets: Rows
    noise: float
    has_camera_offset: bool

    @classmethod
    def of(cls, read: PageReader, count: int, dark: Images | None) -> Self:
        height, width = (first := read(0)).shape
        if dark is not None and dark.shape != first.shape:
            raise InputError(
                f"has frames of {size_text(first.shape)}, and the dark frame {size_text(dark.shape)}"
            )
        # A stack that has been cleaned or scaled no longer has the dark frame in it.
        if dark is not None and abs(_floor(first)[0] / max(_floor(dark)[0], 1e-6) - 1) < 0.5:
            dark = dark - np.float32(_floor(dark)[0])
        else:
            dark = None
        bins = max(round(math.sqrt(first.size) / _OVERVIEW_PX), 1)
        bins = min(bins, height, width)
        pages, floors, tops = np.empty((count, height // bins, width // bins), np.float32), [], []
        for index in range(count):
            check_cancelled()
            page = read(index).astype(np.float32)
            tops.append(float(page.max()))
            if not np.isfinite(tops[-1] + page.min()):
                raise InputError(f"page {index + 1} holds NaN or infinite values")
            if dark is not None:
                page -= dark
            offset, noise = _floor(page)
            page -= offset
            _remove_lone_pixels(page, noise)
            pages[index] = sum_blocks(page, bins) / bins**2
            floors.append((offset, noise))
        offset, noise = np.median(floors, 0)
        is_scaled = (
            max(tops) <= 1 + 1e-3
            or max(tops) in (255, 65535)
            and pages.max() * bins**2 > 0.2 * max(tops)
        )
        has_offset = bool(offset > 3 * noise and offset >= 1 and not is_scaled)
        # Arithmetic has noise too, and a stack that was thresholded shows none.
        noise = max(noise, 1e-5 * pages.max(), 1e-30)
        return cls((height, width), pages, bins, dark, np.array(floors)[:, 0], noise, has_offset)

    def offsets_away_from(self, tracks: list[Track]) -> Rows:
        """Return each page's offset, from the third of the frame that is furthest from the light."""
        clear = np.ones(self.pages.shape[1:], bool)
        x, y = (np.concatenate([track.places for track in tracks]) // self.bins).astype(int).T
        clear[y.clip(0, clear.shape[0] - 1), x.clip(0, clear.shape[1] - 1)] = False
        distances = ndimage.distance_transform_edt(clear)
        far = distances >= np.quantile(distances, 2 / 3)
        return self.offsets + [_floor(page[far])[0] for page in self.pages]


def _floor(values: Frame) -> tuple[float, float]:
    """Return the mean and the deviation of the values that have no light, which must be most."""
    sample = values.ravel()[:: max(values.size // 60_000, 1) | 1].astype(float)
    middle, high = np.quantile(sample, (0.5, 0.9))
    # Whole counts with little noise may be the same at both.
    step = 1.0 if high == middle != 0 and middle % 1 == 0 else high - middle
    kept = sample[abs(sample - middle) <= 4 * step]
    return float(kept.mean()), float(kept.std())


def _remove_lone_pixels(page: Images, noise: float) -> None:
    """Give each hot pixel of a page without its offset the mean of its neighbours."""
    y, x = np.divmod(
        np.flatnonzero(page > max(6 * noise, 1e-3 * page.max() * (noise == 0))), page.shape[1]
    )
    rows, columns = (
        (at[:, None] + [-1, 0, 1]).clip(0, size - 1)
        for at, size in zip((y, x), page.shape, strict=True)
    )
    own = (rows == y[:, None])[:, :, None] & (columns == x[:, None])[:, None]
    around = (page[rows[:, :, None], columns[:, None]] * ~own).sum((1, 2))
    lone = around < _LONE_SHARE * page[y, x] + 6 * noise
    page[y[lone], x[lone]] = around[lone] / 8


@dataclass(eq=False)
class _View:
    """The (pages, side, side) `images` around one view's track, whose first pixels are `corners`.

    `counts` are as they were stored, and `images` have no offset.
    """

    track: Track
    corners: NDArray[np.int_]
    images: Images
    # The pixels that show this bead alone, and those that are nearer to another view.
    known: Mask
    foreign: Mask

    @property
    def off_centre(self) -> Rows:
        """The (pages, 2) place of the track, from the middle pixel."""
        return self.track.places - self.corners - self.images.shape[1] // 2

    @property
    def core_radii(self) -> Rows:
        """The radius on each page within which its light is measured."""
        return REACH_WIDTHS * self.track.widths + _CORE_WIDTHS * self.track.widths.min()


def _cut_views(
    read: PageReader,
    tracks: list[Track],
    specks: list[Track],
    overview: _Overview,
    offsets: Rows,
    picture_rows: int | None,
    optics: FourierOptics,
) -> list[_View]:
    """Read the pixels around each track, and refuse them if they are saturated."""
    height, width = overview.frame_shape
    widths = np.array([track.widths for track in tracks])
    narrowest, widest = np.median(widths.min(1)), np.median(widths.max(1))
    spacing = min(a.distances(b).min() for a in tracks for b in tracks if a is not b)
    wanted = min(REACH_WIDTHS * widest + _TAIL_WIDTHS * narrowest, max(spacing / 2, 3.5 * widest))
    radius = min(math.ceil(wanted), _MAX_RADIUS_PX, max(height, width))
    along = np.arange(2 * radius + 1)
    corners = np.rint([track.places for track in tracks]).astype(int) - radius
    images = np.empty((*corners.shape[:2], len(along), len(along)), np.float32)
    peaks = []
    for index, offset in enumerate(offsets):
        check_cancelled()
        page = read(index)
        x, y = (
            (corners[:, index, axis, None] + along).clip(0, size - 1)
            for axis, size in enumerate((width, height))
        )
        counts = page[y[:, :, None], x[:, None]]
        images[:, index] = counts - np.float32(offset)
        if overview.dark is not None:
            images[:, index] -= overview.dark[y[:, :, None], x[:, None]]
        # A hot pixel may be saturated and do no harm. The pixels beside it are dark.
        reach = min(math.ceil(REACH_WIDTHS * widths[:, index].max()) + overview.bins, radius)
        core = np.s_[:, radius - reach : radius + reach + 1, radius - reach : radius + reach + 1]
        light = images[:, index][core]
        peaks.append(counts[core][ndimage.uniform_filter(light, (1, 3, 3)) > 0.15 * light.clip(0)])
    _check_saturation(peaks, float(np.median(offsets)), overview, optics)

    views = []
    for track, corner, own in zip(tracks, corners, images, strict=True):
        x, y = (corner[:, axis, None] + along for axis in (0, 1))
        top = picture_rows * (track.places[track.focus, 1] // picture_rows) if picture_rows else 0
        rows, columns = (y >= top) & (y < top + (picture_rows or height)), (x >= 0) & (x < width)
        known, foreign = rows[:, :, None] & columns[:, None], np.zeros(own.shape, bool)

        def squares(other: Track, x: Any = x, y: Any = y) -> Images:
            across, down = (
                np.float32(at - other.places[:, [i]]) ** 2 for i, at in enumerate((x, y))
            )
            return np.asarray(down[:, :, None] + across[:, None])

        to_own = squares(track)
        for other in () if picture_rows else tracks:
            if other is not track and track.distances(other).min() < 3 * radius:
                foreign |= squares(other) < to_own
        for speck in specks:
            if track.distances(speck).min() < 2 * radius:
                reach_px = REACH_WIDTHS * speck.widths + 2 * speck.widths.min()
                known &= squares(speck) > np.minimum(to_own, reach_px[:, None, None] ** 2)
        views.append(_View(track, corner, own, known & ~foreign, foreign))
    return views


def _check_saturation(
    peaks: list[Frame], offset: float, overview: _Overview, optics: FourierOptics
) -> None:
    """Refuse a stack whose images are clipped, given the counts in them on each page.

    They pile up at one value then. A stack that was scaled to its type's top has that value once, or
    once on every page.
    """
    counts = np.concatenate(peaks)
    top = counts.max(initial=0)
    at_top = np.array([np.count_nonzero(page == top) for page in peaks])
    below = top - max(0.1 * (top - offset), 2 * (counts.dtype.kind != "f"))
    piled_up = at_top.sum() > max(2, np.count_nonzero((counts >= below) & (counts < top)) / 2)
    is_full_scale = saturated_pixels(counts, None).any() and overview.noise > 0.1
    scaled_by_page = at_top.all() and np.median(at_top) <= 2
    is_clipped = piled_up and not scaled_by_page and (np.count_nonzero(at_top) > 1 or is_full_scale)
    if is_clipped or top >= (optics.saturation_level or np.inf):
        raise InputError(
            f"is saturated: the bead's images are cut off at {top:g} counts on "
            f"{np.count_nonzero(at_top)} of its pages, which would blunt the PSF; record it again "
            "with less light or a shorter exposure"
        )


def _clean(views: list[_View], read_noise: float) -> None:
    """Refine each view's track, and make its images centred and free of noise.

    They lose their floor of stray light, their hot pixels, and the bleaching from page to page.
    """
    rings = Rings(views[0].images.shape[1])
    radius = rings.side // 2
    reach = min(math.ceil(max(view.core_radii.max() for view in views)), radius)
    core = np.s_[:, radius - reach : radius + reach + 1, radius - reach : radius + reach + 1]
    cores = [shifted(view.images[core], -view.off_centre) for view in views[:: len(views) // 8 + 1]]
    noise = Noise(read_noise**2, estimate_gain(cores, read_noise**2))
    light = []
    for view in views:
        check_cancelled()
        view.known &= ~find_spikes(
            view.images, rings.images(rings.means(view.images, view.known)), noise
        )
        profiles = rings.means(view.images, view.known)
        np.copyto(view.images, rings.images(profiles), where=~view.known)
        view.images -= _stray_light(view, rings, profiles, read_noise)
        spots = [
            fit_spot(image, radius + start, width, read_noise, 6)
            for image, start, width in zip(
                view.images, view.off_centre, view.track.widths, strict=True
            )
        ]
        spots = [
            s._replace(centre=s.centre + at) for s, at in zip(spots, view.corners, strict=True)
        ]
        view.track = Track.of(spots, 2 if len(spots) > 6 else 1)
        inside = (rings.distances <= view.core_radii[:, None, None]) & ~view.foreign
        light.append((view.images * inside).sum((1, 2), dtype=float))
    scales = np.sum(light, 0)
    if (blank := scales < _LEAST_PAGE_LIGHT * abs(np.median(scales))).any():
        raise InputError(
            f"page {blank.argmax() + 1} shows no light of the bead; leave out such pages at the "
            "ends, with their depths, or record the stack again"
        )
    for view in views:
        check_cancelled()
        off_centre = view.off_centre
        view.images[:] = denoise(shifted(view.images, -off_centre), rings, noise, scales)


def _stray_light(view: _View, rings: Rings, profiles: Images, noise: float) -> float:
    """Return the even floor under a view, such as a glowing medium gives within the field stop.

    It is what remains far out on the sharpest pages, beside a tail that falls as 1/r³.
    """
    sharp = view.track.widths <= np.quantile(view.track.widths, 0.4)
    outer = rings.radii > max(rings.side / 5, view.core_radii[sharp].max())
    if outer.sum() < 4:
        return 0
    weights = np.sqrt(rings.sums(view.known[sharp]).sum(0)[outer])
    terms = (rings.radii[outer, None] / rings.side) ** [0, -3] * weights[:, None]
    inverse = np.linalg.pinv(terms)[0]
    floor, error = (
        inverse @ (profiles[sharp].mean(0)[outer] * weights),
        noise * np.linalg.norm(inverse),
    )
    return float(floor * (abs(floor) > 3 * error))


def _check_one_peak(views: list[_View]) -> None:
    """Refuse centred images of beads that are too close together to have a track each."""
    doubled = 0
    for view in views:
        brightest = view.images.max(0)
        brightest /= max(brightest.max(), 1e-30)
        for level in np.geomspace(_SECOND_PEAK / 1.3, 0.7, 8):
            labels, _ = ndimage.label(brightest > level, np.ones((3, 3)))
            if len(np.unique(labels[brightest > 1.3 * level])) > 1:
                doubled += 1
                break
    if doubled > len(views) / 2:
        raise SeveralBeads


def _patches(views: list[_View]) -> tuple[list[Images], NDArray[np.int_]]:
    """Return each page's (V, side, side) patches on the camera's pixels, and their first pixels."""
    side = views[0].images.shape[1]
    along = abs(np.arange(side) - side // 2)
    squares = np.maximum(along[:, None], along)
    for view in views:
        view.images[:] = shifted(view.images, view.off_centre) * ~view.foreign
    planes, corners = [], []
    for page in range(len(views[0].images)):
        images = np.array([view.images[page] for view in views])
        within = np.bincount(squares.ravel(), images.sum(0).ravel()).cumsum()
        cut = side // 2 - int(np.argmax(within >= _KEPT_LIGHT * within[-1]))
        patches = images[:, cut : side - cut, cut : side - cut].clip(0)
        planes.append(patches / patches.sum())
        corners.append([view.corners[page] + cut for view in views])
    return planes, np.array(corners)


def _depths(
    tracks: list[Track], optics: FourierOptics, notes: list[str]
) -> tuple[FourierOptics, bool]:
    """Return the optics with the stack's true depths, and whether its pages run against them.

    A point that is further from the objective moves the views towards the axis.
    """
    outwards = spreading(tracks)
    if optics.cut_views:
        angles = optics.lenslet_angles_deg or [None] * len(tracks)
        ways = [0 if angle is None else np.exp(1j * np.radians(angle)) for angle in angles]
        slopes = np.array([complex(*track.slope) for track in tracks])
        if not (outwards := np.vdot(ways, slopes - slopes.mean()).real):
            notes.append(
                "Cut views do not show which way z runs, so the pages are taken to go away from "
                "the objective. Give lenslet_angles_deg to have that checked."
            )
    if outwards <= 0:
        return optics, False
    first, last = optics.depths_um[0], optics.depths_um[-1]
    sharpest = np.mean([track.focus for track in tracks]) * optics.z_step_um
    # The bead is sharpest near z = 0. Either the pages or the sign of z are the other way round.
    is_mirrored = abs(first + sharpest) < abs(last - sharpest) - 1e-6
    if is_mirrored:
        optics = replace(optics, z_min_um=0 - last, z_max_um=0 - first)
    notes.append(
        "The stack's pages run towards the objective, and z counts away from it. So the first page "
        f"is taken as z = {optics.depths_um[-1]:g} µm and the last as {optics.z_min_um:g} µm"
        + (", which puts the sharpest nearest to 0." if is_mirrored and first != -last else ".")
    )
    return optics, True


def _place_at_zero(places: Rows, depths_um: list[float]) -> Rows:
    """Return a track's place at z = 0, along a straight line if that is beyond its pages."""
    degree = 2 if depths_um[0] <= 0 <= depths_um[-1] else 1
    return np.asarray(np.polynomial.polynomial.polyfit(depths_um, places, degree)[0])
