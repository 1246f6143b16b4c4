"""Frames of the second Fourier simulator whose specimens lie at chosen depths."""

from dataclasses import replace

import numpy as np

from lfcore.calibration.calibrate import calibrate
from tests.support import fourier_reference as reference

RIG = reference.Rig(z_min_um=-32, z_max_um=32, stop=1)
NARROW = -12, 12
OFFSET = 100


def scope_of(rig, measured):
    """A scope for the `NARROW` range, from a white frame, and from a noisy bead stack if asked."""
    rig = replace(rig, z_min_um=NARROW[0], z_max_um=NARROW[1])
    white = reference.exposed(reference.white_frame(rig), 20_000)
    keys, stack = (rig.keys, reference.bead_stack(rig)) if measured else (rig.all_keys, None)
    return calibrate(keys | {"dark_level": OFFSET}, white=white, psf=stack)


def layer(rig, kind, low_um, high_um, seed=0):
    """A (z, y, x) phantom that fills the field, and lies between two of the rig's planes."""
    depths, side = list(rig.depths_um), 2 * round(0.6 * rig.pitch_px) + 1
    part = replace(rig, z_min_um=low_um, z_max_um=high_um)
    volume = np.zeros((len(depths), side, side), np.float32)
    planes = slice(depths.index(low_um), depths.index(high_um) + 1)
    volume[planes] = reference.specimen(part, kind, (side, side), seed)
    return volume


def images_of(rig, volumes):
    """The noise-free frames of such phantoms, which are scaled in place to give a light of 1."""
    images, nearest = 0, rig.nearest_view()
    y, x = np.indices(rig.frame_shape)
    for view, (centre_x, centre_y) in enumerate(rig.centres_px):
        convolution = reference.Convolution(rig, volumes[0].shape, nearest == view)
        passed = (0.5 + rig.stop * rig.pitch_px / 2 - np.hypot(x - centre_x, y - centre_y)).clip(
            0, 1
        )
        images += np.float32(passed) * np.stack([convolution.forward(one) for one in volumes])
    for volume, image in zip(volumes, images, strict=True):
        volume /= image.sum()
        image /= image.sum()
    return images


def against_truth(rig, volume, truth):
    """A `NARROW` volume's light over that of a phantom's same planes, and their correlation.

    Both are taken over the middle of the field, which every view shows at every depth.
    """
    first, last = map(list(rig.depths_um).index, NARROW)
    half = round(0.3 * rig.pitch_px)
    # The phantom has an odd size and the volume an even one, so their voxels lie half way apart.
    truth = truth[first : last + 1]
    truth = (truth[:, 1:, 1:] + truth[:, 1:, :-1] + truth[:, :-1, 1:] + truth[:, :-1, :-1]) / 4
    found, true = (
        one[:, *(slice(size // 2 - half, size // 2 + half) for size in one.shape[1:])]
        for one in (volume, truth)
    )
    return found.sum() / true.sum(), np.corrcoef(found.ravel(), true.ravel())[0, 1]
