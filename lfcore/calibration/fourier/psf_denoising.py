"""Taking the noise out of one view's images of a bead.

Arrays are (pages, side, side), with the bead's image near the middle of each page. Once its parallax
is taken out, an image is nearly round and changes slowly with depth. So its radial profile is found
first, and smoothed along the radius and z. What the profile leaves is kept where it stands out from
the noise in small blocks of cosines. No pixel is clipped before that, which would add light.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, sparse

Images = NDArray[np.float32]
Mask = NDArray[np.bool_]

# The rings of a profile are this many pixels apart at first, and further out this share of their
# radius, as the light there is faint.
_RING_PX, _RING_GROWTH = 0.6, 0.06
# The cosines span this many pages and pixels.
_BLOCK = 12, 12, 12
# A cosine is dropped below this many deviations of the noise, and kept whole far above it.
_THRESHOLD = 2.8
# A hot pixel or a cosmic ray has this many times the light of its ring, and of its neighbours on its
# own page or the next ones. It also stands this many deviations above them.
_SPIKE_RATIO, _SPIKE_SIGMAS = 3, 6


@dataclass(frozen=True)
class Noise:
    """A pixel with some light has the variance `floor` + `gain`·light."""

    floor: float
    gain: float

    def variance(self, light: Images) -> Images:
        """Return the variance of pixels with this much light."""
        return np.float32(self.floor) + np.float32(self.gain) * light.clip(0)


@dataclass(frozen=True)
class Rings:
    """The radial profiles of square images with a middle pixel, as broken lines through `radii`."""

    side: int

    @cached_property
    def distances(self) -> NDArray[np.float64]:
        """The (side, side) distance of each pixel from the middle."""
        along = np.arange(self.side) - self.side // 2
        return np.hypot(along[:, None], along)

    @cached_property
    def radii(self) -> NDArray[np.float64]:
        """The radius of each ring. No pixel lies between the first two."""
        radii = [0.0, 1.0]
        while radii[-1] < self.side // 2:
            radii.append(radii[-1] + max(_RING_PX, _RING_GROWTH * radii[-1]))
        return np.array(radii)

    @cached_property
    def _tents(self) -> sparse.csr_array:
        """The (pixels, rings) share of each ring in each pixel. The last has the corners too."""
        place = np.interp(self.distances.ravel(), self.radii, np.arange(len(self.radii)))
        inner = place.astype(int).clip(max=len(self.radii) - 2)
        shares, pixels = np.r_[inner + 1 - place, place - inner], np.tile(np.arange(len(place)), 2)
        return sparse.csr_array((shares.astype(np.float32), (pixels, np.r_[inner, inner + 1])))

    def sums(self, images: Images | Mask) -> Images:
        """Return the (pages, rings) light in each ring."""
        return np.asarray(images.reshape(len(images), -1) @ self._tents, np.float32)

    def means(self, images: Images, known: Mask) -> Images:
        """Return the (pages, rings) mean of the `known` pixels in each ring, or 0 for none."""
        return self.sums(images * known) / self.sums(known).clip(1e-3)

    def images(self, profiles: Images) -> Images:
        """Return the round images that have these (pages, rings) profiles."""
        return np.ascontiguousarray((self._tents @ profiles.T).T).reshape(-1, self.side, self.side)


def shifted(images: Images, shifts_px: NDArray[np.float64]) -> Images:
    """Move each image, of an odd side, by its (x, y). White noise stays white, and it can be undone."""
    side = images.shape[-1]
    x, y = (
        np.exp(-2j * np.pi * np.outer(shifts, frequencies)).astype(np.complex64)
        for shifts, frequencies in zip(
            shifts_px.T, (fft.rfftfreq(side), fft.fftfreq(side)), strict=True
        )
    )
    spectra = fft.rfft2(images)
    spectra *= x[:, None]
    spectra *= y[:, :, None]
    return np.asarray(fft.irfft2(spectra, (side, side)))


def estimate_gain(cores: list[Images], floor: float) -> float:
    """Return the variance that a unit of light adds, given centred images and the `floor` of it.

    The second difference along all three axes holds hardly any of the image, and so shows the noise.
    """
    squares, light = [], []
    for core in cores:
        detail, mean = core, core
        for axis in range(3):
            detail = np.diff(detail, 2, axis) / 6**0.5
            mean = np.diff(mean, 2, axis) / 6 + np.delete(mean, [0, -1], axis)
        # Where the light is faint its noise is lost in the floor, and a sharp peak has detail.
        lit = mean > max(3 * floor**0.5, 0.003 * mean.max())
        squares.append(np.square(detail[lit]))
        light.append(mean[lit])
    # The median square of a normal deviate is 0.455.
    gains = (np.concatenate(squares) / 0.455 - floor) / np.concatenate(light)
    return max(float(np.median(gains)), 0) if gains.size else 0


def find_spikes(images: Images, round_part: Images, noise: Noise) -> Mask:
    """Return the mask of hot pixels and cosmic rays, given the images' rings' means."""
    margin = _SPIKE_SIGMAS * np.sqrt(noise.variance(round_part)) + 3 * noise.gain
    spikes = images > _SPIKE_RATIO * round_part + margin
    at = np.argwhere(spikes)
    steps = np.array(list(np.ndindex(3, 3, 3))) - 1
    # Mirroring gives the first and last page their one neighbour twice.
    last = np.array(images.shape) - 1
    around = images[tuple((last - abs(last - abs(at[:, None] + steps))).T)].T.reshape(-1, 3, 9)
    beside, before_and_after = np.delete(around[:, 1], 4, 1).max(1), around[:, ::2].max((1, 2))
    limits = _SPIKE_RATIO * np.minimum(beside, before_and_after)
    spikes[tuple(at.T)] = around[:, 1, 4] > limits
    return spikes


def denoise(images: Images, rings: Rings, noise: Noise, scales: NDArray[np.float64]) -> Images:
    """Return centred images without their noise, each divided by its page's entry of `scales`."""
    scale = scales.astype(np.float32)[:, None]
    everywhere = np.ones((1, rings.side, rings.side), bool)
    areas = rings.sums(everywhere).clip(0.5)
    measured = rings.sums(images) / areas
    nearby = ndimage.gaussian_filter(measured / scale, 0.8, mode="nearest") * scale
    deviations = np.sqrt(noise.variance(nearby) / (1.5 * areas)) / scale
    profiles = shrink(measured / scale / deviations, _BLOCK[:2]) * deviations
    round_part, scale = rings.images(profiles), scale[..., None]
    deviations = np.sqrt(noise.variance(rings.images(nearby))) / scale
    return round_part + deviations * shrink((images / scale - round_part) / deviations, _BLOCK)


def shrink(values: Images, block: tuple[int, ...]) -> Images:
    """Take white noise of variance 1 out of an array, by shrinking the cosines of its blocks.

    The result is the mean over blocks in several places, which hides their edges.
    """
    total = np.zeros_like(values)
    starts = list(itertools.product(*[(0, size // 2) for size in block]))
    inner = tuple(range(1, 2 * values.ndim, 2))
    for start in starts:
        pads = [(a, -(a + n) % size) for a, n, size in zip(start, values.shape, block, strict=True)]
        padded = np.pad(values, pads, "constant")
        split = [
            n
            for whole, size in zip(padded.shape, block, strict=True)
            for n in (whole // size, size)
        ]
        cosines = fft.dctn(padded.reshape(split), axes=inner, norm="ortho")
        power = np.square(np.square(cosines / _THRESHOLD))
        cosines *= 1 - 1 / power.clip(1)
        padded = fft.idctn(cosines, axes=inner, norm="ortho").reshape(padded.shape)
        total += padded[tuple(slice(a, a + n) for a, n in zip(start, values.shape, strict=True))]
    return total / np.float32(len(starts))
