"""Finding the lattice that a frame repeats on, to within a fraction of a lenslet."""

import numpy as np
from numpy.polynomial.polynomial import polyval2d
from numpy.typing import NDArray
from scipy import fft, ndimage

from .grid import Doubles, LensletGrid
from .polynomial import fit_polynomial

Image = NDArray[np.float32]

# The shortest shift that may be a step of the lattice.
_MIN_PITCH_PX = 3.5
# Halfway to a lattice's peak, the autocorrelation dips by at least this share of the peak's height.
# Stripes and a sensor's column pattern make ridges, which do not.
_LEAST_DIP = 0.3
# The shortest shift is chosen among the peaks with at least this share of the highest one's height.
_STRONG_PEAK = 0.8
# The cosine between the lattice's two steps is below this.
_MOST_COSINE = 0.8
# Phases are first unwrapped at this many nodes around the clearest one, and then within a radius
# that grows by this factor in each round.
_SEED_NODES, _GROWTH = 48, 1.5


def even_contrast(image: Image, pitch_px: float) -> Image:
    """Return the image with zero local mean and unit local spread, so that no part dominates."""
    size = 2 * round(pitch_px) + 1
    detail = image - ndimage.uniform_filter(image, size)
    spread = ndimage.uniform_filter(np.abs(detail), size)
    return np.asarray(np.clip(detail / (spread + 0.02 * spread.mean() + 1e-12), -3, 3))


def find_steps(pattern: Image, reach_px: float) -> Doubles | None:
    """Return the two shortest shifts that map the pattern onto itself, or None if there are none.

    They are the rows (dx, dy) of a (2, 2) array, first to the right and then down, and are sought
    within `reach_px`. The autocorrelation, unlike the spectrum, has no harmonics to mistake for the
    lattice.
    """
    reach = int(min(reach_px, min(pattern.shape) / 3))
    shape = [fft.next_fast_len(size + reach, real=True) for size in pattern.shape]
    lags = np.arange(-reach, reach + 1)
    power = np.abs(fft.rfft2(pattern, shape)) ** 2
    overlap = np.outer(*(size - np.abs(lags) for size in pattern.shape))
    correlation = fft.irfft2(power, shape)[np.ix_(lags, lags)] / overlap

    # Peaks are located between whole pixels, or a pitch of 5.5 px would repeat best at 11.
    is_peak = correlation == ndimage.maximum_filter(correlation, 3)
    is_peak[[0, -1]] = is_peak[:, [0, -1]] = False
    nearby = np.mgrid[-0.6:0.6:13j, -0.6:0.6:13j].reshape(2, 1, -1)
    around = np.array(np.nonzero(is_peak))[..., None] + nearby
    heights = ndimage.map_coordinates(correlation, around, mode="nearest")
    peaks = around[:, np.arange(len(heights)), heights.argmax(axis=1)] - reach
    height = heights.max(axis=1)
    dip = height - ndimage.map_coordinates(correlation, peaks / 2 + reach, mode="nearest")
    shifts, length = peaks[::-1].T, np.hypot(*peaks)
    candidate = (length >= _MIN_PITCH_PX) & (height > 0) & (dip > _LEAST_DIP * height)

    steps = []
    for _ in range(2):
        if not candidate.any():
            return None
        strong = candidate & (height >= _STRONG_PEAK * height[candidate].max())
        steps.append(shifts[np.where(strong, length, np.inf).argmin()])
        candidate &= np.abs(shifts @ steps[-1]) < _MOST_COSINE * length * np.hypot(*steps[-1])
    right, down = sorted(steps, key=lambda step: abs(step[1]) / np.hypot(*step))
    return np.array([np.copysign(1, right[0]) * right, np.copysign(1, down[1]) * down])


def trace_grid(pattern: Image, steps_px: Doubles, max_degree: int) -> LensletGrid:
    """Return a rough grid of at most `max_degree`, from the phases of the lattice's two waves.

    `pattern` is from `even_contrast`, and `steps_px` as from `find_steps`. The phases of the two
    fundamental waves are the fractional parts of (column, row). They are unwrapped outwards from
    the clearest part, so distortion may add up to several lenslets. Lenslet (0, 0) is near the
    centre.
    """
    pitch_px = np.sqrt(abs(np.linalg.det(steps_px)))
    centre = (np.array(pattern.shape[::-1]) - 1) / 2
    measured = [_local_wave(pattern, wave, pitch_px) for wave in np.linalg.inv(steps_px).T]
    nodes = measured[0][0]
    frequencies = np.array([frequency for _, frequency, _ in measured]).T
    waves = np.array([wave for _, _, wave in measured]).T
    phases = np.angle(waves) / (2 * np.pi)
    weights = np.abs(waves).prod(axis=1) + 1e-12

    degrees = range(1, max_degree + 1)
    seed = (weights * np.exp(-np.square(nodes / centre).sum(axis=1))).argmax()
    distance = np.hypot(*(nodes - nodes[seed]).T)
    expected = np.broadcast_to(phases[seed], phases.shape)
    radius = np.sort(distance)[min(_SEED_NODES, len(nodes) - 1)]
    while radius < 3 * distance.max():
        phases -= np.round(phases - expected)
        inside, ahead = distance <= radius, distance <= _GROWTH * radius
        drift, _ = fit_polynomial(
            nodes[inside], phases[inside], weights[inside], nodes[ahead], degrees
        )
        expected = polyval2d(nodes[:, 0], nodes[:, 1], drift).T
        radius *= _GROWTH
    lenslets = nodes @ frequencies + phases - np.round(drift[0, 0])
    coefficients, _ = fit_polynomial(lenslets, nodes + centre, weights, lenslets, degrees)
    return LensletGrid(coefficients)


def _local_wave(
    pattern: Image, frequency: Doubles, pitch_px: float
) -> tuple[Doubles, Doubles, NDArray[np.complex128]]:
    """Demodulate the strongest wave near a frequency (x, y), in cycles per pixel.

    The wave is measured at the N nodes of a coarse mesh. Return their (N, 2) positions in pixels
    from the centre, the wave's refined frequency, and its (N,) complex amplitudes at the nodes.
    """
    axes, kernels = [], []
    for size, cycles in zip(pattern.shape[::-1], frequency, strict=True):
        pixels = np.arange(size) - (size - 1) / 2
        count = int(np.clip(size / pitch_px / 2, 6, 48))
        axis = np.linspace(pixels[0] + pitch_px, pixels[-1] - pitch_px, count)
        offsets = (pixels[:, None] - axis) / max(0.7 * pitch_px, (axis[1] - axis[0]) / 2)
        window = np.exp(-(offsets**2) / 2, where=np.abs(offsets) < 5, out=np.zeros_like(offsets))
        kernels.append((window * np.exp(-2j * np.pi * cycles * pixels)[:, None]).astype("c8"))
        axes.append(axis)
    wave = kernels[1].T @ (pattern @ kernels[0].view(np.float32)).view(np.complex64)

    spectrum = np.abs(fft.fft2(wave, (256, 256)))
    peak = np.unravel_index(spectrum.argmax(), spectrum.shape)[::-1]
    excess = fft.fftfreq(256)[list(peak)] / [axis[1] - axis[0] for axis in axes]
    nodes = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    return nodes, frequency + excess, wave.ravel() * np.exp(-2j * np.pi * nodes @ excess)
