"""Measures of how a Fourier microscope's views are arranged. Places are (V, 2) arrays of (x, y)."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from lfcore.optics.views import Rows

# The smallest circle around the places is found in so many steps, to about 0.1% of its radius.
_CIRCLE_STEPS = 2000


def distances(places: Rows, others: Rows) -> Rows:
    """Return the (V, W) distance from each of the `places` to each of the `others`."""
    return np.asarray(np.linalg.norm(places[:, None] - others, axis=2))


def neighbour_distance(places: Rows, percentile: float = 50) -> float:
    """Return the median, or another percentile, of the distances to the nearest neighbour."""
    return float(np.percentile(np.sort(distances(places, places), 1)[:, 1], percentile))


def axis_of(places: Rows) -> Rows:
    """Return the centre of the smallest circle around the places, by Bădoiu and Clarkson's steps.

    The pupil is round, so this is the optical axis. Unlike their mean, it stays so if views are
    missing.
    """
    centre = places.mean(0)
    for step in range(2, _CIRCLE_STEPS):
        centre += (places[np.square(places - centre).sum(1).argmax()] - centre) / step
    return np.asarray(centre)


def lenslets_behind(centres_px: Rows, pixel_size_um: float) -> Rows:
    """Return the places of the lenslets that make views at these centres, in µm from the axis."""
    return (centres_px - axis_of(centres_px)) * pixel_size_um


def peak_places(scores: NDArray[np.floating], least: float, apart: float, most: int) -> Rows:
    """Return the (x, y) of the highest local maxima of a (height, width) map, the highest first.

    There are at `most` so many. Each is above `least`, and at least `apart` from any higher one.
    A parabola places it between the pixels.
    """
    is_peak = (scores == ndimage.maximum_filter(scores, 3)) & (scores > least)
    left = np.argwhere(is_peak)[np.argsort(-scores[is_peak], kind="stable")]
    padded = np.pad(scores, 1, mode="reflect")
    found: list[Rows] = []
    while len(left) and len(found) < most:
        y, x = left[0]
        lines = np.array([padded[y + 1, x : x + 3], padded[y : y + 3, x + 1]])
        found.append(np.add((x, y), vertex(*lines.T)))
        left = left[np.hypot(*(left - left[0]).T) >= max(apart, 1)]
    return np.reshape(found, (-1, 2))


def vertex(before: Rows, top: Rows, after: Rows) -> Rows:
    """Return how far past a maximum `top` the parabola through it and its neighbours peaks."""
    return np.asarray((after - before) / (2 * np.maximum(2 * top - before - after, 1e-30)))


def pictures_at(image: NDArray[np.floating], centres: Rows, radius: int) -> Rows:
    """Return the (V, side, side) squares around the pixels nearest to these places.

    Beyond the image they are 0.
    """
    x, y = np.rint(centres.T).astype(int)[..., None] + np.arange(-radius, radius + 1)
    rows, columns = y.clip(0, len(image) - 1), x.clip(0, image.shape[1] - 1)
    inside = (rows == y)[:, :, None] & (columns == x)[:, None]
    return np.asarray(image[rows[:, :, None], columns[:, None]] * inside, float)


def correlate(image: NDArray[np.floating], template: NDArray[np.floating]) -> Rows:
    """Return the sum of the image times a square template of odd size, centred on each pixel.

    scipy.signal has this too, but takes a second to load.
    """
    reach = len(template) // 2
    size = [fft.next_fast_len(max(side, reach + 1) + reach, True) for side in image.shape]
    full = fft.irfft2(fft.rfft2(image, size) * fft.rfft2(template[::-1, ::-1], size), size)
    return np.asarray(full[reach : reach + image.shape[0], reach : reach + image.shape[1]])
