"""Taking the noise out of the images of a bead.

Images are square, with an odd side. Once its parallax is taken out, an image is nearly round,
changes slowly with depth, and is much like those of the other views. So each is split into angular
harmonics, and their radial profiles are Wiener-filtered along the radius, z and the views together.
What the harmonics leave is kept where it stands out from the noise. Nothing is clipped at 0 here,
which would turn noise into light.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, sparse

from lfcore.common.progress import check_cancelled

Images = NDArray[np.float32]
Mask = NDArray[np.bool_]

# The values below gave the least error on simulated stacks of 300 to 50,000 photons at the peak.
# The rings of a profile are this many of the sharpest image's widths apart, and further out this
# share of their radius, as the light there is faint.
_RING_WIDTHS, _RING_GROWTH = 0.7, 0.08
# The highest harmonic. Each begins at this many pixels times its order, where pixels can show it.
_HIGHEST_ORDER, _FIRST_RADIUS_PX = 6, 0.3
# The filter's polynomials span this many pages and rings.
_SPANS = 24, 4
# The first guess keeps the terms whose squares are this many times the noise's. The second number
# is for complex terms, whose noise is less often large.
_REAL_THRESHOLD, _COMPLEX_THRESHOLD = 9, 5.8
# The noise is that of profiles that are blurred by this many pages and rings.
_NOISE_BLUR = 2, 0.8
# What the harmonics leave counts from this many times the noise's variance, in 3×3×3 pixels.
_REST_THRESHOLD = 2.5
# A hot pixel or a cosmic ray has this many times the light of its ring, and of its neighbours on
# its own page or the next ones. It also stands this many deviations above its ring.
_SPIKE_RATIO, _SPIKE_SIGMAS = 3, 6
# At an image's centre it must have this ratio. An Airy disc of one pixel has less.
_CENTRAL_SPIKE_RATIO = 10
# These (z, y, x) filters show the noise. The first suits coarse steps in z, and the second images
# that are finer than the pixels. Either needs so many bright pixels.
_NOISE_FILTERS = ([1, -2, 1],) * 3, ([1, -4, 6, -4, 1], [1, 2, 1], [1, 2, 1])
_LEAST_NOISE_PIXELS = 50


@dataclass(frozen=True)
class Noise:
    """A pixel with some light has the variance `floor` + `gain`·light."""

    floor: float
    gain: float

    def deviation(self, light: NDArray[Any]) -> Images:
        """Return the standard deviation of pixels with this much light."""
        return np.asarray(np.sqrt(self.floor + self.gain * light.clip(0)), np.float32)


@dataclass(frozen=True)
class Rings:
    """The rings around the middle pixel of images with this `side`, whose finest `width` is a σ."""

    side: int
    width: float

    @cached_property
    def distances(self) -> NDArray[np.float64]:
        """The (side, side) distance of each pixel from the middle."""
        along = np.arange(self.side) - self.side // 2
        return np.hypot(along[:, None], along)

    @cached_property
    def radii(self) -> NDArray[np.float64]:
        """The radius of each ring. The second is 1 or more, as no pixel lies nearer."""
        step = _RING_WIDTHS * max(self.width, 1)
        radii = [0, max(step, 1)]
        while radii[-1] < self.side // 2:
            radii.append(radii[-1] + max(step, _RING_GROWTH * radii[-1]))
        return np.array(radii)

    def sums(self, images: Images | Mask) -> Images:
        """Return the (pages, rings) light in each ring of (pages, side, side) images."""
        return np.asarray(images.reshape(len(images), -1) @ self._tents, np.float32)

    def means(self, images: Images, known: Mask) -> Images:
        """Return the (pages, rings) mean of the `known` pixels in each ring, or 0 for none."""
        return np.asarray(self.sums(images * known) / self.sums(known).clip(1e-3))

    def images(self, profiles: Images) -> Images:
        """Return the round images that have these (pages, rings) profiles."""
        return np.ascontiguousarray((self._tents @ profiles.T).T).reshape(-1, self.side, self.side)

    def harmonic(self, order: int) -> sparse.csr_array:
        """Return the (pixels, terms) cubic splines of the radius, times the cosine of order·angle.

        Above the order 0, the same splines follow with the sine.
        """
        distances, count = self.distances.ravel(), len(self.radii)
        pixels = np.flatnonzero(
            (distances >= _FIRST_RADIUS_PX * order) & (distances <= self.radii[-1])
        )
        nodes = self._places[pixels, None].astype(int) + np.arange(-1, 3)
        t = abs(self._places[pixels, None] - nodes)
        splines = ((2 - t).clip(0) ** 3 - 4 * (1 - t).clip(0) ** 3) / 6
        at = np.repeat(pixels, 4), abs(nodes).clip(max=count - 1).ravel()
        angles = order * np.arctan2(*np.subtract(np.divmod(pixels, self.side), self.side // 2))
        parts = [
            sparse.coo_array(
                ((splines * wave(angles)[:, None]).ravel(), at), (distances.size, count)
            )
            for wave in ((np.cos, np.sin) if order else (np.cos,))
        ]
        return sparse.hstack(parts, "csr", np.float32)

    @cached_property
    def _places(self) -> NDArray[np.float64]:
        """Each pixel's distance from the middle, counted in rings. The last has the corners too."""
        return np.interp(self.distances.ravel(), self.radii, np.arange(len(self.radii)))

    @cached_property
    def _tents(self) -> sparse.csr_array:
        """The (pixels, rings) share of each ring in each pixel."""
        inner = self._places.astype(int).clip(max=len(self.radii) - 2)
        shares = np.r_[inner + 1 - self._places, self._places - inner].astype(np.float32)
        return sparse.csr_array(
            (shares, (np.tile(np.arange(len(inner)), 2), np.r_[inner, inner + 1]))
        )


def shifted(images: Images, shifts_px: NDArray[np.float64]) -> Images:
    """Move each image by its (x, y). White noise stays white, and the move can be undone."""
    side, spectra = images.shape[-1], fft.rfft2(images)
    x, y = -2j * np.pi * shifts_px.T[..., None, None]
    spectra *= np.exp(x * fft.rfftfreq(side)).astype(np.complex64)
    spectra *= np.exp(y * fft.fftfreq(side)[:, None]).astype(np.complex64)
    return np.asarray(fft.irfft2(spectra, (side, side)))


def estimate_noise(views: list[Images], floor: float) -> Noise:
    """Return the noise of views' centred images, given the variance of a pixel without light.

    Each of the `_NOISE_FILTERS` leaves little but noise, and all else only raises the gain.
    """
    medians = []
    for filters in _NOISE_FILTERS:
        gains = []
        for images in views:
            detail = mean = images
            for axis, taps in enumerate(filters):
                weights = np.divide(taps, np.linalg.norm(taps))
                detail = ndimage.correlate1d(detail, weights, axis)
                mean = ndimage.correlate1d(mean, weights**2, axis)
            # The noise of faint light is lost in the floor.
            lit = mean > max(3 * floor**0.5, 0.003 * mean.max())
            lit[: len(filters[0]) // 2] = lit[-(len(filters[0]) // 2) :] = False
            # The median square of a normal deviate is 0.455.
            gains += ((np.square(detail[lit]) / 0.455 - floor) / mean[lit]).tolist()
        medians += [float(np.median(gains))] if len(gains) >= _LEAST_NOISE_PIXELS else []
    return Noise(floor, max(min(medians, default=0), 0))


def find_spikes(images: Images, round_part: Images, central: Mask, noise: Noise) -> Mask:
    """Return the mask of the hot pixels and cosmic rays in a view's images, given their rings.

    `central` masks the pixels on which an image's peak may lie.
    """
    # Where there is little read noise, a few photons together are no spike.
    margin = _SPIKE_SIGMAS * noise.deviation(round_part) + 3 * noise.gain
    spikes: Mask = images > _SPIKE_RATIO * round_part + margin
    at, last = np.argwhere(spikes), np.array(images.shape) - 1
    # Mirroring gives the first and the last page their one neighbour twice.
    neighbours = last - abs(last - abs(at[:, None] + list(np.ndindex(3, 3, 3)) - 1))
    around = images[tuple(neighbours.T)].T.reshape(-1, 3, 9)
    beside, before_and_after = np.delete(around[:, 1], 4, 1).max(1), around[:, ::2].max((1, 2))
    ratios = np.where(central[at[:, 1], at[:, 2]], _CENTRAL_SPIKE_RATIO, _SPIKE_RATIO)
    spikes[tuple(at.T)] = around[:, 1, 4] > ratios * np.minimum(beside, before_and_after)
    return spikes


def denoise(images: Images, off_centre: NDArray[np.float64], rings: Rings, noise: Noise) -> None:
    """Take the noise out of (V, pages, side, side) images, in place.

    `off_centre` is (V, pages, 2): the (x, y) of each image's centre from its middle pixel. That and
    the images' light must change smoothly from page to page.
    """
    harmonics = [rings.harmonic(order) for order in range(_HIGHEST_ORDER + 1)]
    splines, everywhere = sparse.hstack(harmonics, "csr"), np.ones((1, *images.shape[2:]), bool)
    measured, deviations = np.empty((*images.shape[:2], splines.shape[1]), np.float32), []
    for view, shifts, sums in zip(images, off_centre, measured, strict=True):
        check_cancelled()
        centred = shifted(view, -shifts)
        light = ndimage.gaussian_filter(
            rings.means(centred, everywhere), _NOISE_BLUR, mode="nearest"
        )
        deviations.append(noise.deviation(light))
        sums[:] = (centred / rings.images(deviations[-1])).reshape(len(view), -1) @ splines
    products, weights = (splines.T @ splines).toarray(), np.zeros_like(measured)
    ends = np.cumsum([0, *(harmonic.shape[1] for harmonic in harmonics)])
    for order, part in enumerate(map(slice, ends, ends[1:])):
        check_cancelled()
        # This makes the splines orthonormal, so that their noise is white, and keeps them local.
        strengths, vectors = np.linalg.eigh(products[part, part])
        unmix = vectors * (strengths > 0.01) / np.sqrt(strengths.clip(0.01)) @ vectors.T
        # Near the middle the pixels cannot tell all orders apart, and the lower ones go first.
        terms = (measured[..., part] - weights @ products[:, part]) @ unmix
        if order:
            cosines, sines = np.split(terms / 2**0.5, 2, 2)
            waves = 2**0.5 * _wiener(cosines + 1j * sines, _COMPLEX_THRESHOLD)
            weights[..., part] = np.concatenate([waves.real, waves.imag], 2) @ unmix
        else:
            weights[..., part] = _wiener(terms, _REAL_THRESHOLD) @ unmix
    for view, shifts, own, deviation in zip(images, off_centre, weights, deviations, strict=True):
        check_cancelled()
        smooth = shifted((splines @ own.T).T.reshape(view.shape) * rings.images(deviation), shifts)
        # The rest is judged on the camera's own pixels, as a move is not true to aliased detail.
        view -= smooth
        excess = ndimage.uniform_filter(np.square(view / noise.deviation(smooth)), 3)
        view *= 1 - _REST_THRESHOLD / excess.clip(_REST_THRESHOLD)
        view += smooth


def _wiener(values: NDArray[Any], threshold: float) -> NDArray[Any]:
    """Take white noise of variance 1 out of (V, pages, rings) values.

    A first guess gives the principal components of the views, and the power of every term.
    """
    (along_z, from_z), (along_r, from_r) = map(_local_polynomials, values.shape[1:], _SPANS)
    terms = along_z @ values @ along_r.T
    guess = from_z @ (terms * (abs(terms) ** 2 > threshold)) @ from_r.T
    rows = guess.reshape(len(guess), -1)
    components = np.linalg.eigh(rows @ rows.conj().T)[1]
    power = abs(along_z @ np.tensordot(components.conj().T, guess, 1) @ along_r.T) ** 2
    terms = np.tensordot(components.conj().T, terms, 1) * (power / (power + 1))
    return np.tensordot(components, from_z @ terms @ from_r.T, 1)


def _local_polynomials(count: int, span: int) -> tuple[Images, Images]:
    """Return the matrices from `count` values to polynomials over each `span` of them, and back.

    A span's polynomials are orthonormal. The spans overlap by two thirds, and are blended.
    """
    span = min(span, count)
    places = (np.arange(span) + 0.5) / span
    polynomials = np.linalg.qr(np.polynomial.legendre.legvander(2 * places - 1, span - 1))[0].T
    starts = np.linspace(0, count - span, 1 + math.ceil(3 * (count - span) / span)).round()
    windows = np.array([np.eye(span, count, int(start)) for start in starts])
    tapers = np.sin(np.pi * places)[None] @ windows
    there = polynomials @ windows
    back = there * tapers / tapers.sum(0)
    return there.reshape(-1, count).astype(np.float32), back.reshape(-1, count).T.astype(np.float32)
