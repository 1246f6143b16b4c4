"""Fitting a square lenslet grid to a white frame, or to a frame of a specimen."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.common.errors import InputError

from .grid import Doubles, LensletGrid
from .lattice import Image, even_contrast, find_steps, trace_grid
from .polynomial import MAX_DEGREE, fit_polynomial
from .pupils import Pupils, match_disc, measure_pupils

PITCH_TOLERANCE = 1.25  # the factor by which the stated pitch may be off
_MIN_LENSLETS = 14  # what a crop five pitches wide holds whole when it is rotated
_MAX_LENSLETS = 3000  # more would cost time and no longer improve the fit

# The grid is refined for at most this many rounds, until no centre moves by this many pitches.
_MOST_ROUNDS, _SETTLED = 10, 0.002
# The evidence that distortion needs, as `fit_polynomial` takes it. A specimen bends the centres
# too, so it has to show distortion more clearly than a white frame.
_WHITE_EVIDENCE, _SPECIMEN_EVIDENCE = 3, 6
# The cosine between the two steps may be this far from a square's 0, or from a hexagon's 0.5.
_COSINE_TOLERANCE = 0.1

# In pitches: beyond this uncertainty of the grid, or this scatter of the centres, there is none.
_NO_GRID_UNCERTAINTY, _NO_GRID_SCATTER = 0.1, 0.15
# In pitches: the most uncertainty with which a grid is accepted.
_MOST_UNCERTAINTY = 0.04
# Discs may leave this share of a cell's variance unexplained, and must fit this many times better
# on the cell's centre than on its corners.
_MOST_MISFIT, _CENTRE_OVER_CORNERS = 0.25, 1.5

# A specimen's grid has stricter limits: its uncertainty and scatter in pitches, and its misfit.
_SPECIMEN_UNCERTAINTY, _SPECIMEN_SCATTER, _SPECIMEN_MISFIT = 0.01, 0.05, 0.05
# It must also show two of three signs. Its pupils are full, with this diameter in pitches.
_FULL_DIAMETER = 0.8
# They are even: this share of them has at least that share of the median contrast.
_EVEN_SHARE, _EVEN_CONTRAST = 0.9, 0.6
# They are many.
_MANY_PUPILS = 64

# In a white frame, a lenslet is lit above this share of the brightest one's level.
_LIT_LEVEL = 0.25
# A ridge stands out by this share of that level, and by this many times the median excess.
_RIDGE_LEVEL, _RIDGE_MEDIANS = 0.2, 6
# At most this share of the lit lenslets may lie on ridges.
_MOST_RIDGES = 0.02

_NO_GRID = (
    "No lenslet grid can be found in this frame. Use a well-exposed white frame: "
    "an evenly bright field, taken through the lenslet array."
)


@dataclass(frozen=True)
class GridFit:
    """A grid fit holds the fitted grid, whose lenslet (0, 0) is nearest to the frame's centre."""

    grid: LensletGrid
    error_px: float  # rms distance of the measured centres from the grid, weighted as in the fit


def fit_grid(image: NDArray[np.float32], pitch_px: float, *, white: bool) -> GridFit:
    """Fit a square grid to a (height, width) frame, which may hold a camera offset.

    `pitch_px` is the pitch that the optics imply. `white` says that the field was evenly bright.
    Raise InputError rather than return a grid that the frame does not clearly show.
    """
    if not np.isfinite(image).all():
        raise InputError("The frame holds NaN or infinite values. Use the camera's own frame.")
    if min(image.shape) < 4 * pitch_px:
        raise InputError(
            f"The frame is only {min(image.shape) / pitch_px:.1f} lenslets across at the "
            f"{pitch_px:.1f} px that the optics imply. Use a frame of at least 5×5 lenslets, "
            "or check the lenslet pitch and the pixel size."
        )
    image = _despike_and_smooth(image, pitch_px)
    pattern = even_contrast(image, pitch_px)
    steps_px = find_steps(pattern, reach_px=max(3 * pitch_px, 64))
    if steps_px is None:
        raise InputError(_NO_GRID)
    rough = trace_grid(pattern, steps_px, MAX_DEGREE if white else 1)
    fit, pupils, uncertainty = _refine(image, rough, white=white)
    _check_lattice(fit.grid.steps_px, pitch_px)
    _check_pupils(fit, pupils, uncertainty, white=white)
    if white:
        _check_evenly_lit(image, fit.grid.pitch_px)
    return fit


def despike(image: Image) -> Image:
    """Return the image without hot pixels, by clipping each pixel to its brightest neighbour."""
    padded = np.pad(image, 1, mode="reflect")
    vertical = np.maximum(padded[:-2, 1:-1], padded[2:, 1:-1])
    horizontal = np.maximum(padded[1:-1, :-2], padded[1:-1, 2:])
    return np.minimum(image, np.maximum(vertical, horizontal))


def _despike_and_smooth(image: Image, pitch_px: float) -> Image:
    """Return the image without hot pixels, and smooth enough to be sampled between pixels.

    The result is scaled to at most 1.
    """
    image = despike(image)
    image = image / (np.abs(image).max() or 1)
    return np.asarray(ndimage.gaussian_filter(image, max(0.7, pitch_px / 25), truncate=3))


def _refine(image: Image, grid: LensletGrid, *, white: bool) -> tuple[GridFit, Pupils, float]:
    """Measure the pupils' centres and fit the grid to them in turn, until the grid stops moving.

    Return the fit, the last measurement of the pupils, and the grid's uncertainty in pitches.
    """
    pitch_px = grid.pitch_px
    lenslets = _whole_lenslets(grid, image.shape)
    if len(lenslets) < _MIN_LENSLETS:
        raise InputError(_NO_GRID)
    middle_px = (np.array(image.shape[::-1]) - 1) / 2
    near = np.mgrid[-2:3, -2:3].reshape(2, -1).T
    degree = 1
    for turn in range(_MOST_ROUNDS):
        expected_px = grid.to_pixels(*lenslets.T)
        pupils = measure_pupils(image, expected_px, grid.steps_px, white=white)
        found = pupils.found
        if found.sum() < _MIN_LENSLETS:
            raise InputError(_NO_GRID)
        lenslets -= near[np.hypot(*(grid.to_pixels(*near.T) - middle_px).T).argmin()]
        centres_px, weights = (expected_px + pupils.offsets_px)[found], pupils.weights[found]
        coefficients, error_px = fit_polynomial(
            lenslets[found],
            centres_px,
            weights,
            probes=lenslets,
            degrees=range(degree, MAX_DEGREE + 1),
            evidence=_WHITE_EVIDENCE if white else _SPECIMEN_EVIDENCE,
        )
        if turn >= 2:  # a borderline degree would otherwise come and go for ever
            degree = len(coefficients) - 1
        grid = LensletGrid(coefficients)
        moved_px = np.abs(grid.to_pixels(*lenslets.T) - expected_px).max()
        if moved_px < _SETTLED * pitch_px:
            break
    misfit = np.square(grid.to_pixels(*lenslets[found].T) - centres_px).sum(axis=1)
    fit = GridFit(grid, float(np.sqrt(np.average(misfit, weights=weights))))
    uncertainty = max(error_px, moved_px) / pitch_px
    if uncertainty > _NO_GRID_UNCERTAINTY or fit.error_px > _NO_GRID_SCATTER * pitch_px:
        raise InputError(_NO_GRID)
    return fit, pupils, uncertainty


def _whole_lenslets(grid: LensletGrid, shape: tuple[int, ...]) -> Doubles:
    """Return the (N, 2) coordinates (column, row) of the whole lenslets in a frame.

    Of more than `_MAX_LENSLETS`, a repeatable random sample is taken.
    """
    steps_px, size = grid.steps_px, np.array(shape[::-1])
    columns, rows = np.ceil(0.55 * size @ np.abs(np.linalg.inv(steps_px))) + 1
    lenslets = np.mgrid[-columns : columns + 1, -rows : rows + 1].reshape(2, -1).T
    room = size / 2 - 0.45 * np.abs(steps_px).sum(axis=0)
    inside = (np.abs(grid.to_pixels(*lenslets.T) - (size - 1) / 2) <= room).all(axis=1)
    return np.random.default_rng(0).permutation(lenslets[inside])[:_MAX_LENSLETS]


def _check_lattice(steps_px: Doubles, pitch_px: float) -> None:
    """Refuse a lattice that is not the square one which the optics describe."""
    right, down = np.hypot(*steps_px.T)
    cosine = abs(steps_px[0] @ steps_px[1]) / (right * down)
    equal_sides = 1 / PITCH_TOLERANCE < right / down < PITCH_TOLERANCE
    if equal_sides and abs(cosine - 0.5) < _COSINE_TOLERANCE:
        raise InputError(
            f"The lenslet grid is hexagonal, with a pitch of {right:.1f} px. "
            "Only square lenslet arrays can be calibrated."
        )
    if not equal_sides or cosine > _COSINE_TOLERANCE:
        raise InputError(_NO_GRID)
    found_px = (right + down) / 2
    if not 1 / PITCH_TOLERANCE < pitch_px / found_px < PITCH_TOLERANCE:
        raise InputError(
            f"The frame shows a grid with a pitch of {found_px:.1f} px, but the optics imply "
            f"{pitch_px:.1f} px. Check the lenslet pitch and the pixel size, "
            "including any binning or relay lens."
        )


def _check_evenly_lit(image: Image, pitch_px: float) -> None:
    """Raise InputError if a supposed white frame shows a specimen.

    The sign is narrow features that are brighter than their surroundings, here called ridges. Dust
    and vignetting only darken.
    """
    size = round(pitch_px)
    # Averaging over a pitch, twice, leaves no trace of the lenslets.
    level = ndimage.uniform_filter(ndimage.uniform_filter(image, size), size)
    level = level[size:-size:size, size:-size:size]
    lit = level > _LIT_LEVEL * level.max()
    excess = ndimage.white_tophat(level, 3)
    ridges = excess > max(_RIDGE_LEVEL * level.max(), _RIDGE_MEDIANS * np.median(excess))
    if ridges.sum() > max(1, _MOST_RIDGES * lit.sum()):
        raise InputError(
            "This is not an evenly bright field, so it cannot serve as a white frame. "
            "If it shows a specimen, give it as the sample."
        )


def _check_pupils(fit: GridFit, pupils: Pupils, uncertainty: float, *, white: bool) -> None:
    """Refuse a grid that may lie on something other than the pupils' centres."""
    steps_px = fit.grid.steps_px
    disc = match_disc(pupils, steps_px)
    if not white:
        # A defocused point or blob lights part of each pupil, and that part moves from lenslet to
        # lenslet: a perfect lattice with the wrong pitch. Each of these signs speaks against it.
        full = disc.diameter >= _FULL_DIAMETER
        clear = pupils.contrast > _EVEN_CONTRAST * np.median(pupils.contrast)
        even = np.mean(pupils.found & clear) > _EVEN_SHARE
        many = pupils.found.sum() >= _MANY_PUPILS
        scattered = fit.error_px > _SPECIMEN_SCATTER * np.hypot(*steps_px[0])
        signs = int(full) + int(even) + int(many)
        if (
            signs < 2
            or scattered
            or uncertainty > _SPECIMEN_UNCERTAINTY
            or disc.misfit > _SPECIMEN_MISFIT
        ):
            raise InputError(
                "The specimen does not light enough lenslets evenly to fix their grid. "
                "Use a white frame, or a frame with more background light."
            )
    if uncertainty > _MOST_UNCERTAINTY:
        raise InputError(
            "Too few lenslets are clearly lit to fix the grid across the frame. "
            "Use a brighter white frame, or crop it to the lit part."
        )
    if disc.misfit > min(_MOST_MISFIT, disc.corner_misfit / _CENTRE_OVER_CORNERS):
        raise InputError(
            "The lenslets do not show separate discs, so their centres cannot be told from their "
            "corners. Subtract a dark frame, and check that the objective's aperture does not "
            "overfill the lenslets and that the camera is focused on their focal plane."
        )
