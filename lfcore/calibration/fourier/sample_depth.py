"""Telling where z = 0 is from a specimen's frame that shows no field stop.

A point in the focal plane sends parallel light to the lenslets, so its images are as far apart as
they are. A specimen at another depth has its repeats closer together or further apart.
"""

import numpy as np

from lfcore.optics.lenslet_pupils import LensletPupils
from lfcore.optics.parameters import FourierOptics
from lfcore.optics.views import Rows, Views

from .arrangement import distances, lenslets_behind, neighbour_distance

# Two views are neighbours up to so many times the usual distance. An array has one pitch if the
# distances between its neighbours scatter by less than this share.
_NEIGHBOURS, _MOST_SCATTER = 1.15, 0.025


def centres_in_focus(repeats_px: Rows, optics: FourierOptics) -> tuple[Rows, str]:
    """Return the views' (V, 2) centres at z = 0 for a specimen's repeats, and a note on its depth.

    The optics' pitch counts as exact if it puts the specimen within their z range. Otherwise it is
    more likely a rough value, and the repeats stay as they are.
    """
    between_px = np.triu(distances(repeats_px, repeats_px), 1)
    furthest_px = _NEIGHBOURS * neighbour_distance(repeats_px)
    pairs = np.argwhere((between_px > 0) & (between_px < furthest_px))
    steps_px = np.diff(repeats_px[pairs], axis=1)[:, 0]
    apart_px = np.hypot(*steps_px.T)
    if apart_px.std() > _MOST_SCATTER * apart_px.mean():
        return repeats_px, "The views are unevenly spaced, so z = 0 is the specimen's mean depth."

    lenslets_um = lenslets_behind(repeats_px, optics.pixel_size_um)
    pupils = LensletPupils.of(optics, Views(repeats_px, (1, 1), lenslets_um=lenslets_um))
    slopes_px = pupils.slopes / optics.sample_pixel_um
    # Neighbouring views move apart by this many pixels for each µm of depth.
    parting_px = ((np.diff(slopes_px[pairs], axis=1)[:, 0] * steps_px).sum(1) / apart_px).mean()
    depth_um = (apart_px.mean() - optics.pitch_px) / parting_px
    if not optics.z_min_um <= depth_um <= optics.z_max_um:
        return repeats_px, (
            f"The typed pitch would put the specimen at z = {depth_um:.3g} µm, beyond the z range. "
            "So the pitch is taken to be rough, and z = 0 is the specimen's mean depth."
        )
    one_percent_um = abs(0.01 * optics.pitch_px / parting_px)
    return repeats_px - depth_um * slopes_px, (
        f"The typed pitch puts the specimen at z = {depth_um:.3g} µm. If it is 1% off, all depths "
        f"are {one_percent_um:.2g} µm off; a white frame would settle that."
    )
