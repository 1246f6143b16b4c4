"""Smoothing along ridges, and smoothing by the mismatch that is left."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from lfcore.geometry.selection import geometry_of
from lfcore.optics.aberrations import Aberrations
from lfcore.reconstruction.smoothing import smooth_ridges
from lfcore.reconstruction.tcd.first_estimate import first_estimate
from lfcore.reconstruction.weights import PixelWeights
from plenoscope import Reconstructor, simulate


def operator_of(scope, side):
    return geometry_of(scope, 4, torch.device("cpu")).forward_model((side, side))


@pytest.mark.parametrize("degrees", [0, 30, 90, 135])
def test_a_beaded_fibre_becomes_even_and_stays_thin_and_a_bead_stays_round(scope, degrees):
    sampling = replace(operator_of(scope, 4).sampling, blur_voxels={0: 1.6})
    y, x = np.indices((48, 48)) - 24
    angle = np.radians(degrees)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    fibre, bead = np.exp(-(across**2) / 2), np.exp(-(x**2 + y**2) / 3)
    beaded = fibre * (1 + 0.4 * np.cos(np.pi * along / 2))
    evened, same = smooth_ridges(torch.tensor(np.float32([beaded, bead]))[:, None], sampling)[:, 0]
    middle = np.s_[8:-8, 8:-8]
    before, after = (np.linalg.norm((one - fibre)[middle]) for one in (beaded, evened.numpy()))
    assert after < 0.4 * before
    assert np.linalg.norm(same.numpy() - bead) < 0.03 * np.linalg.norm(bead)


def test_the_mismatch_is_what_the_psf_lacks_and_not_its_distance_from_the_ideal(scope):
    flawed = replace(scope, aberrations=Aberrations(coma_x_nm=40, astigmatism_45_nm=25))
    frame = simulate(flawed, specimen="vessels", lenslets=(14, 14), seed=2).frame

    def mismatch(scope):
        operator = operator_of(scope, 14)
        cells = operator.from_image(torch.tensor(np.float32(frame))[None])
        weights = PixelWeights.of(operator, torch.ones_like(cells))
        return float(first_estimate(operator, cells, weights)[1].psf_mismatch)

    assert mismatch(flawed) < 0.1 and mismatch(scope) > 0.4
    findings = [
        Reconstructor(one, frame.shape).process([frame])[0].verdict.finding
        for one in (flawed, scope)
    ]
    assert ["refining should help" in finding for finding in findings] == [False, True]
