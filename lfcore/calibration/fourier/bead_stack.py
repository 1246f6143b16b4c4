"""A Fourier microscope's PSF from a stack of one bead, with a page for each depth.

The stack is read twice, a page at a time: binned, to find the bead's images, and then only around
them. Pairs are (x, y), in a frame's pixels.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError
from lfcore.io.images import Frame
from lfcore.optics.parameters import MAX_VIEWS, MIN_VIEWS, FourierOptics
from lfcore.optics.views import Rows, ViewPsf

from ..sensor import saturated_pixels
from .bead_images import BeadImages
from .bead_tracks import SeveralBeads, Track, find_tracks, sort_tracks, spreading
from .stack_overview import StackOverview
from .stack_pages import PageReader, open_pages

# Fewer pages than this cannot tell a track from a cosmic ray.
_LEAST_PAGES = 3
# Users are told of a stack in which a typical image's light is less than this many times its noise.
_LEAST_SIGNAL_TO_NOISE = 20
# They are told if the bead is sharpest further from z = 0 than this share of the stack's depth.
_MOST_OFF_FOCUS = 0.3
# Programs scale a stack so that its peak has one of these values.
_SCALED_PEAKS = 255, 65535
# Clipped values less a dark frame lie within so many times the noise. It takes more than so many.
_DARK_NOISES, _FEWEST_SCATTERED = 6, 6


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
    offset in them or not. `dark` is a frame without light. A stack that would give a wrong PSF,
    such as a saturated one or one of several beads, raises `InputError`.
    """
    name = f"{Path(stack) if isinstance(stack, str | Path) else 'the given array'}: "
    try:
        if optics.planes < _LEAST_PAGES:
            raise InputError(
                f"z_min_um, z_max_um and z_step_um must give {_LEAST_PAGES} depths or more, one "
                "for each page of the bead stack"
            )
        with ExitStack() as files:
            notes = list[str]()
            return _measure(open_pages(stack, optics, files, notes), optics, dark, notes)
    except InputError as error:
        # The readers' own errors have the name already.
        raise InputError(name + str(error).removeprefix(name)) from error


def _measure(
    read: PageReader, optics: FourierOptics, dark: NDArray[np.float32] | None, notes: list[str]
) -> BeadStack:
    overview = StackOverview.of(read, optics.planes, dark)
    overview.check_order()
    picture_rows = optics.cut_views and overview.frame_shape[0] // optics.cut_views
    found = find_tracks(overview.pages, overview.noise / overview.bins, overview.bins)
    tracks, specks = sort_tracks(found, picture_rows)
    _check_view_count(len(tracks), optics)
    if specks:
        x, y = specks[0].places[specks[0].focus]
        notes.append(
            "The stack shows light that is not the bead's, which is left out. The brightest of it "
            f"is near the pixel ({x:.0f}, {y:.0f})."
        )
    images = BeadImages(read, overview, tracks, specks, picture_rows)
    offset = float(np.median(images.offsets))
    peak = _unsaturated_peak(images.peak_counts, offset, overview.noise, optics.saturation_level)
    if images.clean() < _LEAST_SIGNAL_TO_NOISE:
        notes.append("The bead stack is dim. One with more light would give sharper volumes.")
    if dark is None and optics.dark_level is None:
        optics = _with_dark_level(optics, offset, overview.noise, peak, notes)

    optics, order = _with_true_depths(optics, images.tracks, notes)
    depths_um, pixel_um = optics.depths_um, optics.sample_pixel_um
    # A curve is not to be trusted beyond its pages.
    degree = 2 if depths_um[0] <= 0 <= depths_um[-1] else 1
    centres_px = np.array(
        [np.polyfit(depths_um, t.places[order], degree)[-1] for t in images.tracks]
    )
    planes, corners_px = images.patches()
    psf = ViewPsf(pixel_um, planes[order], (corners_px[order] - centres_px) * pixel_um)
    return BeadStack(psf, centres_px, overview.frame_shape, optics, notes)


def _check_view_count(count: int, optics: FourierOptics) -> None:
    if optics.cut_views not in (None, count):
        raise InputError(f"shows the bead in {count} of the {optics.cut_views} cut_views")
    if count > MAX_VIEWS:
        raise InputError(f"shows {count} images of a bead, and the limit is {MAX_VIEWS} views")
    if count < MIN_VIEWS:
        raise SeveralBeads


def _unsaturated_peak(pages: list[Frame], offset: float, noise: float, level: float | None) -> Any:
    """Return the highest of the bright values on each page, or refuse them if they are clipped.

    They are if they reach the saturation `level`, or pile up at their highest. A stack that was
    scaled to its type's top has that value about once, or once on every page.
    """
    counts = np.concatenate(pages)
    top = counts.max(initial=0)
    band = max(0.1 * (top - offset), 0 if counts.dtype.kind == "f" else 2.0)
    in_band = np.count_nonzero(counts >= top - band)
    at_top = np.array([np.count_nonzero(page == top) for page in pages])
    piled_up = at_top.sum() > max(2, in_band / 3)
    scaled_by_page = at_top.all() and np.median(at_top) <= 2
    # Taking off a dark frame scatters the clipped values by its noise.
    if not piled_up and band > 0:
        scatter = _DARK_NOISES * noise
        at_top = np.array([np.count_nonzero(page >= top - scatter) for page in pages])
        piled_up = at_top.sum() > max(_FEWEST_SCATTERED, in_band * (1 / 3 + 2 * scatter / band))
    # A computed stack has no noise, and the symmetry of its views piles values up on one page.
    is_computed = noise < 0.1 or not saturated_pixels(counts, None).any()
    clipped = piled_up and not scaled_by_page and not (is_computed and (at_top > 0).sum() == 1)
    if clipped or top >= (level or np.inf):
        raise InputError(
            f"is saturated: the bead's images are cut off at {top:g} counts on "
            f"{np.count_nonzero(at_top)} of its pages, which would blunt the PSF; record it again "
            "with less light or a shorter exposure"
        )
    return top


def _with_dark_level(
    optics: FourierOptics, offset: float, noise: float, peak: Any, notes: list[str]
) -> FourierOptics:
    """Return the optics with the stack's `offset`, unless that seems not to be the camera's."""
    if offset < max(3 * noise, 1) or peak in _SCALED_PEAKS:
        notes.append(
            "The stack seems to have been cleaned or scaled, so it does not show the camera's "
            "offset. If your frames have one, give a dark frame or dark_level."
        )
        return optics
    if peak.dtype == np.uint8:
        notes.append(
            f"The camera's offset is taken to be the 8-bit stack's, {offset:.1f}. If your frames "
            "have more bits, give a dark frame or dark_level."
        )
    return replace(optics, dark_level=round(offset, 2))


def _with_true_depths(
    optics: FourierOptics, tracks: list[Track], notes: list[str]
) -> tuple[FourierOptics, slice]:
    """Return the optics with the stack's true depths, and the order in which its pages have them.

    A point that is further from the objective moves the views towards the axis. If the pages do
    the opposite, either they run from z_max down or the typed z has the other sign. The reading
    that puts the sharpest page nearer to z = 0 is taken.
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
    first, last = optics.depths_um[0], optics.depths_um[-1]
    from_first = float(np.mean([track.focus for track in tracks])) * optics.z_step_um
    sharpest = first + from_first
    if outwards > 0:
        sharpest = last - from_first
        if abs(first + from_first) < abs(sharpest) - optics.z_step_um:
            optics = replace(optics, z_min_um=0 - last, z_max_um=0 - first)
            sharpest = -first - from_first
        notes.append(
            "The stack's pages run towards the objective, and z counts away from it. So the first "
            f"page is taken as z = {optics.depths_um[-1]:g} µm, and the last as "
            f"{optics.z_min_um:g} µm."
        )
    if abs(sharpest) > max(_MOST_OFF_FOCUS * (last - first), optics.z_step_um):
        notes.append(
            f"The bead is sharpest at z = {sharpest:.3g} µm. If that is the focal plane, which "
            "usually counts as 0, shift z_min_um and z_max_um."
        )
    return optics, slice(None, None, -1 if outwards > 0 else 1)
