"""Measuring the image of the pupil behind each lenslet."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval2d
from numpy.typing import NDArray
from scipy import fft, ndimage

from .grid import Floats
from .lattice import Image
from .polynomial import fit_polynomial


@dataclass(frozen=True)
class Pupils:
    """How each of N lenslets compares with the typical one."""

    template: Floats  # (n, n), the typical lattice cell, by row and column
    offsets_px: Floats  # (N, 2), from the expected centre to the measured one
    level: Floats  # (N,), the mean, with any camera offset
    contrast: Floats  # (N,), the multiple of the template that lies on the level
    likeness: Floats  # (N,), the correlation with the template
    weights: Floats  # (N,), proportional to the inverse variance of the offsets

    @property
    def found(self) -> NDArray[np.bool_]:
        """Which lenslets show a pupil at all."""
        return self.likeness > 0.5


@dataclass(frozen=True)
class DiscMatch:
    """The lattice of blurred discs that is most like a cell."""

    diameter: float  # in pitches; above 1 the discs overlap
    misfit: float  # the share of the cell's variance that is left unexplained
    corner_misfit: float  # the same for the best discs centred on the cell's corners instead


def measure_pupils(image: Image, centres_px: Floats, steps_px: Floats, *, white: bool) -> Pupils:
    """Match the cell around each of the (N, 2) expected centres to their symmetric mean.

    Pupils of another shape (dust, sharp detail) weigh little. A specimen shades a pupil and so
    moves its centroid, but not its rim: unless `white`, shading is fitted along with the shift.
    """
    size = int(np.clip(np.hypot(*steps_px[0]), 8, 16))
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
        # A blurred pupil looks the same shaded as shifted, so a little of the shading stays in.
        rims = slopes - 0.95 * shading @ np.linalg.pinv(shading) @ slopes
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


def match_disc(pupils: Pupils, steps_px: Floats) -> DiscMatch:
    """Compare the low harmonics of the typical cell with those of discs."""
    steps = steps_px / np.hypot(*steps_px[0])
    row, column = np.mgrid[-3:4, -3:4].reshape(2, -1)[:, :24]  # one of each opposite pair

    def harmonics(cells: Floats) -> Floats:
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
    if pupils.weights @ gaps < 0.4 * pupils.weights @ pupils.level:
        cornered *= has_gaps
    return DiscMatch(diameters[centred.argmax()], 1 - centred.max() ** 2, 1 - cornered.max() ** 2)
