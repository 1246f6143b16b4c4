"""A flawed Fourier microscope of the second simulator, and the scopes that a user has for it."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from lfcore.calibration.scope import FourierScope
from lfcore.optics.parameters import FourierOptics
from lfcore.optics.views import ViewPsf, Views
from lfcore.refinement.fourier.optics import Rays
from lfcore.training.metrics import psnr
from plenoscope import reconstruct
from tests.support import fourier_reference as reference

FLAWS = {
    "misplaced_px": 2,
    "aberration_waves": 0.1,
    "transmission": (1, 0.7, 0.9, 0.6, 1, 0.8, 0.75),
}
# A specimen's voxels, and the part of them that is scored, which lies inside a round field stop.
SHAPE, INSIDE = (100, 100), (..., slice(16, -16), slice(16, -16))


def visible(moves, slopes):
    """(V, 2) moves less their parts that only shift a volume sideways or along z."""
    moves, slopes = (one - one.mean(0) for one in (moves, slopes))
    return moves - slopes * (moves * slopes).sum() / (slopes**2).sum()


def typed_scope(rig):
    """The scope of a rig's design, which knows nothing of its flaws."""
    design = replace(rig, misplaced_px=0)
    field_um = (rig.stop or 1) * rig.pitch_px * rig.voxel_um
    stop = "round" if rig.stop else "none"
    views = Views(design.centres_px, (field_um, field_um), stop, design.lenslets_um)
    optics = FourierOptics(**rig.all_keys, dark_level=100)
    return FourierScope(optics, views, frame_shape=rig.frame_shape)


def true_scope(rig):
    """The scope that has the rig's own noiseless PSF, as if it had been measured."""
    scope, radius = typed_scope(rig), round(0.42 * rig.pitch_px)
    corners = np.rint(rig.centres_px).astype(int) - radius
    side = 2 * radius + 1
    planes = np.stack(
        [reference.psf_stack(rig)[:, y : y + side, x : x + side] for x, y in corners], 1
    )
    planes = (planes / planes.sum((1, 2, 3), keepdims=True)).astype(np.float32)
    corners_um = np.tile((corners - scope.views.centres_px) * rig.voxel_um, (len(planes), 1, 1))
    return replace(scope, psf=ViewPsf(rig.voxel_um, list(planes), corners_um))


def exposures(rig, kinds, first_seed=0):
    """Frames with 2,000 photons at the peak, and their true volumes."""
    frames, truths = [], []
    for seed, kind in enumerate(kinds, first_seed):
        volume = reference.specimen(rig, kind, SHAPE, seed)
        light = reference.frame(rig, volume)
        frames.append(reference.exposed(light, seed=seed))
        truths.append(volume * 2000 / light.max())
    return np.array(frames), np.array(truths)


def mean_psnr(scope, true, frames, truths, method):
    """The mean PSNR of a scope's volumes, against truths that are moved as no frame can tell.

    The views' common errors move and shear a volume. They are found by the `true` scope's rays.
    """
    volumes = reconstruct(frames, scope, method=method).data
    own, real_rays, depths_um = Rays.of(scope), Rays.of(true), np.array(scope.optics.depths_um)
    # Only the lateral part is taken off, so an error in depth still counts.
    common = (real_rays.at(depths_um) - own.at(depths_um)).mean(1)[:, ::-1]
    scores = []
    for volume, truth in zip(volumes, truths, strict=True):
        moved = [ndimage.shift(plane, move) for plane, move in zip(truth, common, strict=True)]
        scores.append(psnr(torch.tensor(volume[INSIDE]), torch.tensor(np.array(moved)[INSIDE])))
    return float(np.mean(scores))
