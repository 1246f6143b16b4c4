"""Measuring the image of the pupil behind each lenslet."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval2d
from numpy.typing import NDArray
from scipy import fft, ndimage

from .grid import Doubles
from .lattice import Image
from .polynomial import fit_polynomial

# A cell is sampled about once a pixel, but within these numbers of samples each way.
_CELL_SAMPLES = 8, 16
# A lenslet shows a pupil if its cell correlates with the template by more than this.
_LEAST_LIKENESS = 0.5
# A blurred pupil looks the same shaded as shifted, so only this share of the shading is taken out.
_SHADING_REMOVED = 0.95
# The gaps between pupils are dark if they have less than this share of a cell's mean level.
_DARK_GAP = 0.4


@dataclass(frozen=True)
class Pupils:
    """A measurement of pupils compares the cells of N lenslets with their mean, the `template`."""

    template: Doubles  # (n, n), the mean cell, by row and column
    offsets_px: Doubles  # (N, 2), from the expected centre to the measured one
    level: Doubles  # (N,), the mean, with any camera offset
    contrast: Doubles  # (N,), the multiple of the template that lies on the level
    likeness: Doubles  # (N,), the correlation with the template
    weights: Doubles  # (N,), proportional to the inverse variance of the offsets

    @property
    def found(self) -> NDArray[np.bool_]:
        """Return the (N,) mask of the lenslets that show a pupil at all."""
        return self.likeness > _LEAST_LIKENESS


@dataclass(frozen=True)
class DiscMatch:
    """A disc match describes the lattice of blurred discs that is most like the mean cell."""

    diameter: float  # in pitches; above 1 the discs overlap
    misfit: float  # the share of the cell's variance that is left unexplained
    corner_misfit: float  # the same for the best discs centred on the cell's corners instead


def measure_pupils(image: Image, centres_px: Doubles, steps_px: Doubles, *, white: bool) -> Pupils:
    """Measure how far each pupil lies from its expected centre, one of the (N, 2) `centres_px`.

    `steps_px` is as in `LensletGrid`. Each cell is matched to a template: the weighted mean of all
    cells, made symmetric about its centre. Pupils of another shape (dust, sharp detail) weigh
    little. A specimen shades a pupil and so moves its centroid, but not its rim. So unless the
    frame is `white`, shading is fitted along with the shift.
    """
    size = int(np.clip(np.hypot(*steps_px[0]), *_CELL_SAMPLES))
    row, column = (np.indices((size, size)).reshape(2, -1) + 0.5) / size - 0.5
    pixels = centres_px.T[..., None] + (steps_px.T @ [column, row])[:, None]
    cells = ndimage.map_coordinates(image, pixels[::-1], np.float64, order=1, mode="nearest")
    level = cells.mean(axis=1, keepdims=True)
    contrast = np.linalg.norm(cells - level, axis=1, keepdims=True) + 1e-9
    cells = (cells - level) / contrast

    weights = np.ones(len(cells))
    for _ in range(3):
        template = weights @ cells
        template = template + template[::-1]
        template /= np.linalg.norm(template) + 1e-9
        likeness = cells @ template
        weights = np.maximum(likeness, 0) ** 2 / (1.002 - likeness**2) + 1e-12

    cell = template.reshape(size, size)
    slopes = np.stack(
        [(np.roll(cell, 1, axis) - np.roll(cell, -1, axis)).ravel() * size / 2 for axis in (1, 0)],
        axis=1,
    )
    if not white:
        shading = ((template - template.min()) * [column, row]).T
        rims = slopes - _SHADING_REMOVED * shading @ np.linalg.pinv(shading) @ slopes
    else:
        # Vignetting tilts each cell by as much as it differs from its neighbours.
        brightness = np.hstack([level, contrast])
        smooth, _ = fit_polynomial(centres_px, brightness, weights, centres_px, range(1, 6))
        x, y = centres_px.T
        gradient = [polyval2d(x, y, polyder(smooth, axis=axis)) for axis in (0, 1)]
        tilts = np.transpose(gradient, (1, 2, 0)) @ steps_px.T @ [column, row]
        cells -= (tilts[0] + tilts[1] * template) / contrast
        rims = slopes
    shifts = cells @ rims @ np.linalg.pinv(slopes.T @ rims) / np.maximum(likeness, 0.1)[:, None]
    return Pupils(cell, shifts @ steps_px, level[:, 0], contrast[:, 0], likeness, weights)


def match_disc(pupils: Pupils, steps_px: Doubles) -> DiscMatch:
    """Find the discs that best explain the mean cell, by comparing their low harmonics."""
    steps = steps_px / np.hypot(*steps_px[0])
    row, column = np.mgrid[-3:4, -3:4].reshape(2, -1)[:, :24]  # one of each opposite pair

    def harmonics(cells: Doubles) -> Doubles:
        to_centre = np.exp(1j * np.pi * (row + column) * (1 - 1 / cells.shape[-1]))
        return np.asarray((fft.fft2(cells)[..., row, column] * to_centre).real)

    size, diameters = 32, np.arange(0.1, 2, 0.02)
    nine_cells = (np.indices((3 * size, 3 * size))[::-1] + 0.5) / size - 1.5
    radius = np.hypot(*np.tensordot(steps.T, nine_cells, 1)).reshape(3, size, 3, size)
    summed = np.clip(np.subtract.outer(diameters / 2, radius) * size + 0.5, 0, 1).sum(axis=(1, 3))
    sharp = harmonics(np.array([summed, summed.clip(max=1)]))  # overlaps add up, or saturate
    cycles = np.hypot(*np.linalg.solve(steps, [column, row]))
    blurs = np.exp(-2 * np.square(np.pi * np.outer(np.arange(0, 0.25, 0.01), cycles)))
    discs = sharp * blurs[:, None, None]
    discs /= np.linalg.norm(discs, axis=-1, keepdims=True) + 1e-9

    seen = harmonics(pupils.template)
    seen /= np.linalg.norm(seen)
    has_gaps = diameters < np.sqrt(2)
    centred = (discs @ seen).max(axis=(0, 1)) * has_gaps
    cornered = (discs @ (seen * (-1.0) ** (row + column))).max(axis=(0, 1))
    # Heavily overlapping discs look like separate ones on the corners, but leave no dark gaps.
    gaps = pupils.level + pupils.contrast * pupils.template.min()
    if pupils.weights @ gaps < _DARK_GAP * pupils.weights @ pupils.level:
        cornered *= has_gaps
    return DiscMatch(diameters[centred.argmax()], 1 - centred.max() ** 2, 1 - cornered.max() ** 2)
