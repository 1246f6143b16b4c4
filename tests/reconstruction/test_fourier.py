"""Every method on the second simulator's Fourier microscope, calibrated from its bead stack."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from lfcore.common import choices
from lfcore.reconstruction.rld import RldMethod
from lfcore.reconstruction.weights import PixelWeights
from lfcore.training.metrics import psnr
from plenoscope import Reconstructor, calibrate
from tests.support import fourier_reference as reference
from tests.support.pretend_gpu import CARD, PretendGpu

RIG, SIDE = reference.Rig(z_step_um=3, transmission=(1, 0.8, 1, 0.6, 1, 0.9, 1)), 71


@pytest.fixture(scope="module")
def measured():
    return calibrate(RIG.keys, psf=reference.bead_stack(RIG))


@pytest.fixture(scope="module")
def scene():
    """A noisy frame, and its true volume."""
    specimen = reference.specimen(RIG, "filaments", (SIDE, SIDE), seed=11)
    light = reference.frame(RIG, specimen)
    return reference.exposed(light, 500), torch.tensor(specimen * 500 / light.max())


def middle(volume):
    inside = slice(first := volume.shape[1] // 2 - SIDE // 2, first + SIDE)
    return torch.tensor(volume[:, inside, inside])


def test_every_method_keeps_the_light_and_tcd_beats_the_labs_deconvolution(measured, scene):
    frame, truth = scene
    quality = {}
    for method in choices.METHODS:
        (result,) = Reconstructor(measured, frame.shape, method=method).process([frame])
        assert result.verdict.trusted and (result.verdict.misfit or 0) < 0.06
        assert result.info.voxel_size_um == pytest.approx((3, RIG.voxel_um, RIG.voxel_um))
        assert result.volume.sum() == pytest.approx(float(truth.sum()), rel=0.1)
        quality[method] = psnr(middle(result.volume), truth)
    iterates = islice(reference.richardson_lucy(RIG, frame - 100.0, truth.shape), 0, 150, 10)
    assert quality["tcd"] > max(psnr(torch.tensor(one), truth) for one in iterates) + 1
    assert quality["tcd"] > quality["rld"] > quality["refocus"] + 2


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_a_volume_is_in_proportion_to_its_own_frame_alone(measured, scene, method):
    frame = scene[0].astype(np.float32)
    reconstructor = Reconstructor(measured, frame.shape, method=method, voxels_per_lenslet=2)
    level, alone = np.float32(measured.optics.dark_level), reconstructor(frame)
    results = reconstructor.process([frame[::-1, ::-1], 2 * frame - level, frame])
    for result, factor in zip(results[1:], (2, 1), strict=True):
        assert np.linalg.norm(result.volume / factor - alone) < 0.005 * np.linalg.norm(alone)


@pytest.mark.parametrize("voxels", [1, 3, 6])
def test_other_voxels_hold_the_same_light(measured, scene, voxels):
    frame, truth = scene
    volume = Reconstructor(measured, frame.shape, method="rld", voxels_per_lenslet=voxels)(frame)
    assert volume.shape[1] == voxels * measured.view_shape(frame.shape)[0]
    assert volume.sum() == pytest.approx(float(truth.sum()), rel=0.1)


def test_rlds_last_blur_does_not_count_as_a_misfit(measured, scene):
    """This operator's `to_zyx` shares its volume's memory, which the blur writes to."""
    reconstructor = Reconstructor(measured, RIG.frame_shape, method="rld", voxels_per_lenslet=2)
    operator, ((values, weight), _) = reconstructor.operator, reconstructor._preprocess(scene[0])()
    misfits = []
    for blur in ({}, {4: 2.0}):
        operator.sampling = replace(operator.sampling, blur_voxels=blur)
        (solution,) = RldMethod().prepare(operator)(values, PixelWeights.of(operator, weight))
        misfits.append(solution.diagnostics.misfit)
    assert misfits[0] == misfits[1]


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_the_work_stays_on_the_device(measured, scene, method, monkeypatch):
    frame, options = scene[0], {"method": method, "voxels_per_lenslet": 2}
    scope = measured
    if method == "rld":
        views = replace(scope.views, stop="round")
        scope = replace(scope, views=views, white=1000 * reference.white_frame(RIG))
    expected = Reconstructor(scope, frame.shape, device="cpu", **options)(frame)
    monkeypatch.setattr(torch.__future__, "_overwrite_module_params_on_conversion", True)
    with PretendGpu() as card:
        reconstructor = Reconstructor(scope, frame.shape, device=CARD, **options)
        assert np.linalg.norm(reconstructor(frame) - expected) < 0.02 * np.linalg.norm(expected)
        # A CUDA graph records the projections, so nothing may cross to the host in them.
        operator, ((values, _), _) = reconstructor.operator, reconstructor._preprocess(frame)()
        inverse = operator.regularised_inverse((0.01,))
        card.crossings.clear()
        assert card.holds(operator.forward(inverse(values) + operator.adjoint(values)))
        assert not card.crossings
