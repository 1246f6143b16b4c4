"""Small Fourier scopes with a computed PSF, for tests that need no independent truth."""

from dataclasses import replace

import numpy as np

from lfcore.calibration.scope import FourierScope
from lfcore.optics.parameters import FourierOptics
from lfcore.optics.views import Views

# Seven lenslets nearly fill the pupil. Their pitch is 96 pixels.
SEVEN = FourierOptics(
    magnification=12,
    pixel_size_um=6.5,
    z_min_um=-12,
    z_max_um=12,
    z_step_um=2,
    numerical_aperture=0.8,
    medium_index=1.33,
    wavelength_nm=525,
    lenslet_pitch_um=624,
    lenslet_focal_length_um=16_000,
    dark_level=100,
)


def hexagon(turn=0.05):
    """The (7, 2) places of a lenslet and its six neighbours, in pitches."""
    angles = turn + np.arange(6) * np.pi / 3
    return np.concatenate([[(0, 0)], np.stack([np.cos(angles), np.sin(angles)], 1)])


def fourier_scope(optics=SEVEN, places=None, stop="round", field=1.0, frame_shape=None, **changes):
    """A scope with lenslets at `places`, and a field that is `field` pitches wide."""
    optics = replace(optics, **changes)
    places = hexagon() if places is None else np.asarray(places, float)
    pitch_px = optics.lenslet_pitch_um / optics.pixel_size_um
    width, height = (np.ptp(places, axis=0) + field + 0.25) * pitch_px
    frame_shape = frame_shape or (round(height), round(width))
    centres_px = places * pitch_px + np.array(frame_shape[::-1]) / 2 + (0.3, -0.4)
    field_um = field * optics.lenslet_pitch_um / optics.magnification
    views = Views(centres_px, (field_um, field_um), stop, places * optics.lenslet_pitch_um)
    return FourierScope(optics, views, frame_shape=frame_shape)
