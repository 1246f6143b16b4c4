"""The frame of a single point of light."""

import numpy as np

from plenoscope import simulate


def point_frame(scope, z_um):
    volume = np.zeros((scope.optics.planes, 84, 84), np.float32)
    volume[scope.optics.depths_um.index(z_um), 41:43, 41:43] = 1000
    return simulate(scope, volume=volume, voxels_per_lenslet=4).frame
