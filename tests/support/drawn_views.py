"""Frames of a Fourier microscope drawn by rays alone, which is fast for any number of views.

Places are (V, 2) arrays of (x, y) in pitches from the axis.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from .fourier_reference import exposed


def hexagonal(rings):
    """The places of a hexagonal array with so many rings around its centre."""
    steps = [(i, j) for i in range(-rings, rings + 1) for j in range(-rings, rings + 1)]
    return np.array([(i + j / 2, j * 0.75**0.5) for i, j in steps if abs(i + j) <= rings])


def rectangular(columns, rows):
    """The places of a square array."""
    return np.argwhere(np.ones((columns, rows))) - (np.array([columns, rows]) - 1) / 2


def ring(count, radius):
    """The places of a ring, from x towards y."""
    angles = 2 * np.pi * np.arange(count) / count
    return radius * np.stack([np.cos(angles), np.sin(angles)], 1)


@dataclass(frozen=True)
class Drawing:
    """A microscope whose `stop` is `field` pitches wide, on a frame with a `margin` of pitches."""

    places: np.ndarray
    pitch_px: float = 60
    stop: str = "round"
    field: float = 0.95
    turn: float = 0.03
    margin: float = 0.15
    off_centre_px: tuple = (0.3, -0.4)
    brightness: tuple | None = None

    @property
    def keys(self):
        """Optics in which the outermost lenslet lies at a numerical aperture of 0.5."""
        pitch_um = 6.5 * self.pitch_px
        return {
            "geometry": "fourier",
            "magnification": 10,
            "pixel_size_um": 6.5,
            "numerical_aperture": 0.9,
            "medium_index": 1.33,
            "wavelength_nm": 525,
            "lenslet_pitch_um": pitch_um,
            "lenslet_focal_length_um": 20 * pitch_um * np.hypot(*self.places.T).max(),
            "z_min_um": -4,
            "z_max_um": 4,
            "z_step_um": 2,
        }

    @property
    def shape(self):
        spans = 2 * abs(self._turned).max(0) + self.field + 2 * self.margin
        return tuple((spans[::-1] * self.pitch_px).astype(int))

    @property
    def centres_px(self):
        middle = (np.array(self.shape[::-1]) - 1) / 2
        return self._turned * self.pitch_px + middle + self.off_centre_px

    @property
    def _turned(self):
        cos, sin = np.cos(self.turn), np.sin(self.turn)
        return self.places @ [[cos, sin], [-sin, cos]]

    def white(self, vignetting=0.3):
        """A uint16 frame with an offset of 100, whose fields lose `vignetting` at their rim."""
        return exposed(
            self._frame(lambda view, x, y, reach: 1 - vignetting * reach.clip(0, 1) ** 2)
        )

    def sample(self, spots=60, parallax=0.04, haze=0, width=0.8, at=(0, 0), photons=500, seed=0):
        """A uint16 frame of spots over `width` pitches, at depths whose mean is 0.

        They move by up to `parallax` pitches in the outermost view.
        """
        rng = np.random.default_rng(seed)
        points = (rng.uniform(-width / 2, width / 2, (spots, 2)) + at) * self.pitch_px
        depths = np.linspace(-1, 1, spots) * parallax * self.pitch_px
        slopes = -self._turned / np.hypot(*self.places.T).max()

        def picture(view, x, y, reach):
            moved = points + depths[:, None] * slopes[view]
            across = np.exp(-((x - moved[:, :1]) ** 2) / 4)
            return np.exp(-((y - moved[:, 1]) ** 2) / 4) @ across + haze

        return exposed(self._frame(picture), photons)

    def pages(self, offsets_px=0, **specimen):
        """(V, side, side): the sample's views, each cut so that it appears `offsets_px` further."""
        frame, side = self.sample(**specimen), int(0.7 * self.pitch_px)
        corners = self.centres_px - offsets_px - (side - 1) / 2
        places = np.indices((side, side))[:, None] + corners.T[::-1, :, None, None]
        return ndimage.map_coordinates(frame, places, order=3)

    def _frame(self, picture):
        frame, radius = np.zeros(self.shape), self.field * self.pitch_px / 2
        for view, centre in enumerate(self.centres_px):
            x, y = (np.arange(side) - at for side, at in zip(self.shape[::-1], centre, strict=True))
            box = np.ix_(abs(y) < 1.3 * radius, abs(x) < 1.3 * radius)
            x, y = x[box[1]], y[box[0]]
            turned = (x + 1j * y) * np.exp(-1j * self.turn)
            square = np.maximum(abs(turned.real), abs(turned.imag))
            reach = abs(turned) if self.stop == "round" else square
            light = self.brightness[view] if self.brightness else 1
            passed = (radius + 0.5 - reach).clip(0, 1)
            frame[box] += light * passed * picture(view, x, y, reach / radius)
        return frame
