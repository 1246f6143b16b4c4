"""Frames of the second simulator whose specimens lie at chosen depths."""

from dataclasses import replace

import numpy as np

from lfcore.calibration.scope import LensletScope
from tests.support import reference
from tests.support.microscopes import TINY, TINY_PIXELS

DEEP = LensletScope.rectified(replace(TINY, z_min_um=-21, z_max_um=21), TINY_PIXELS)
_FIELD, _MARGIN = 20, 3


def layer(kind, low_um, high_um, light, rng, optics=DEEP.optics):
    """A (z, y, x) phantom on the planes of `optics`, with this much light between two of them."""
    n, depths = round(optics.pitch_px), optics.depths_um
    planes = slice(depths.index(low_um), depths.index(high_um) + 1)
    volume = np.zeros((optics.planes, *[(_FIELD + 2 * _MARGIN) * n] * 2), np.float32)
    depth_px = n * optics.z_step_um / optics.view_pixel_um
    volume[planes] = reference.phantom(kind, volume[planes].shape, n, depth_px, rng)
    return volume * light / volume.sum()


def images_of(volumes, optics=DEEP.optics, flaws=reference.FLAWLESS):
    """The noise-free frames of such phantoms, each with 2,000 photons in its brightest pixel."""
    inside = slice(_MARGIN * round(optics.pitch_px), -_MARGIN * round(optics.pitch_px))
    images = reference.project(optics, np.stack([*volumes]), flaws)[:, inside, inside]
    return images * (2000 / images.max((1, 2), keepdims=True))


def agreement(narrow, wide):
    """The light of one volume over another's, and their correlation."""
    return narrow.sum() / wide.sum(), np.corrcoef(narrow.ravel(), wide.ravel())[0, 1]
