"""Frames of a lenslet array with known centres, rendered by ray optics."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage


@dataclass(frozen=True)
class Array:
    """A lenslet array in front of a sensor."""

    shape: tuple[int, int] = (400, 440)
    pitch_px: float = 15.3
    aspect: float = 1.0  # the pitch down over the pitch to the right
    rotation_deg: float = 0.7
    offset: tuple[float, float] = (0.31, -0.22)  # lenslet coordinates of the frame's centre
    distortion: float = 0.0  # radial, as a share of the distance to the frame's corner
    fill: float = 0.95  # the pupil's diameter in pitches
    blur_px: float = 0.6
    hexagonal: bool = False

    @property
    def steps_px(self):
        right = self.pitch_px * np.exp(1j * np.radians(self.rotation_deg))
        down = right * self.aspect * np.exp(1j * np.pi / (3 if self.hexagonal else 2))
        return np.array([[right.real, right.imag], [down.real, down.imag]])

    def to_lenslets(self, pixels):
        """The (..., 2) lenslet coordinates of (..., 2) pixel positions."""
        centre = (np.array(self.shape[::-1]) - 1) / 2
        pixels = pixels - centre
        radius2 = np.square(pixels).sum(axis=-1, keepdims=True) / (centre @ centre)
        return pixels * (1 + self.distortion * radius2) @ np.linalg.inv(self.steps_px) + self.offset

    def render(self, radiance=lambda lenslet_px, ray: 1.0):
        """A frame that is about 1 in the pupils, times the radiance of each ray.

        `radiance` takes the (..., 2) position of the lenslet from the frame's centre, and the
        (..., 2) position of the pixel in that lenslet's pupil, whose radius is 1.
        """
        lenslets = self.to_lenslets(np.indices(self.shape)[::-1].transpose(1, 2, 0))
        radius_px = self.fill * self.pitch_px / 2
        frame = np.zeros(self.shape)
        for corner in np.ndindex(2, 2):
            lenslet = np.floor(lenslets) + corner
            ray = (lenslets - lenslet) @ self.steps_px / radius_px
            inside = np.clip((1 - np.hypot(ray[..., 0], ray[..., 1])) * radius_px + 0.5, 0, 1)
            frame += inside * radiance(lenslet @ self.steps_px, ray)
        return ndimage.gaussian_filter(frame, self.blur_px, mode="nearest")

    def radius(self):
        """Each pixel's distance from the frame's centre, which is 1 at the nearest edge."""
        y, x = np.indices(self.shape)
        return np.hypot(y - self.shape[0] / 2, x - self.shape[1] / 2) / (min(self.shape) / 2)


def blobs(centres_px, sizes_px, defocus_px, background):
    """The radiance of Gaussian blobs, each displaced by its defocus at the pupil's rim."""

    def radiance(lenslet_px, ray):
        total = background
        for centre, size, defocus in zip(centres_px, sizes_px, defocus_px, strict=True):
            apart = (lenslet_px + defocus * ray - centre) / size
            total = total + np.exp(-(apart[..., 0] ** 2 + apart[..., 1] ** 2) / 2)
        return total

    return radiance


def expose(frame, photons=2000, seed=0):
    """The frame with shot noise, read noise and a camera offset."""
    rng = np.random.default_rng(seed)
    return (rng.poisson(photons * frame) + rng.normal(100, 2, frame.shape)).astype(np.float32)
