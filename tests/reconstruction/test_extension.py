"""A new geometry and a new method, each added as docs/architecture.md says."""

import numpy as np
import pytest
import torch

from lfcore.common import choices
from lfcore.geometry.base import Health
from lfcore.reconstruction import pipeline
from lfcore.reconstruction.method import Solution
from lfcore.reconstruction.quality.checks import Diagnostics, judge
from lfcore.reconstruction.quality.verdict import DARK, SATURATION, UNFAMILIAR
from lfcore.training.metrics import psnr
from plenoscope import Reconstructor, simulate
from tests.support.toy_fourier import ToyGeometry, ToyOperator

pytestmark = pytest.mark.usefixtures("toy_geometry")


@pytest.fixture
def toy_geometry(monkeypatch):
    monkeypatch.setattr(pipeline, "geometry_of", ToyGeometry)


@pytest.fixture(scope="module")
def toy(scope):
    """A noisy frame of the toy microscope, and its true volume."""
    truth = torch.tensor(simulate(scope, specimen="tubulin", lenslets=(10, 12)).truth.data)
    operator = ToyOperator((20, 24))
    light = operator.to_image(operator.forward(operator.from_zyx(truth[None])))[0].clamp(min=0)
    exposure = 2000 / light.max()
    return np.random.default_rng(0).poisson(light * exposure).astype(np.uint16), truth * exposure


def process(scope, frames, method):
    return Reconstructor(scope, frames[0].shape, method=method, voxels_per_lenslet=2).process(
        frames
    )


def test_every_method_serves_a_fourier_microscope(scope, toy):
    frame, truth = toy
    saturated, noise = frame.copy(), np.random.default_rng(1).poisson(100, frame.shape)
    saturated[:30] = 65535
    quality = {}
    for method in choices.METHODS:
        results = process(scope, [frame, saturated, noise], method)
        assert [one.verdict.cause for one in results] == ["", SATURATION, DARK]
        assert results[0].volume.sum() == pytest.approx(float(truth.sum()), rel=0.15)
        assert (results[0].verdict.misfit or 0) < 0.05
        quality[method] = psnr(torch.tensor(results[0].volume), truth)
    assert quality["tcd"] > quality["rld"] > quality["refocus"] + 3


def test_rlds_last_blur_does_not_count_as_a_misfit(scope, toy, monkeypatch):
    (usual,) = process(scope, toy[:1], "rld")
    shared = ToyOperator.to_zyx
    monkeypatch.setattr(ToyOperator, "to_zyx", lambda *given: shared(*given).clone())
    assert process(scope, toy[:1], "rld")[0].verdict.misfit == usual.verdict.misfit


def test_the_checks_that_a_geometry_leaves_out_pass():
    assert not judge(Health()).flagged


class Pseudoinverse:
    """A method that reports a misfit, and no other diagnostic."""

    smoothed_operator, adaptive, replayable, detector = False, False, True, None

    def operator_voxels(self, wanted):
        return wanted

    def prepare(self, operator):
        inverse, poor = operator.regularised_inverse((1e-2,)), Diagnostics(misfit=torch.tensor(0.5))

        def solve(measurements, weights, iterations=None):
            volumes = operator.to_zyx(inverse(measurements * weights.weight))
            return [Solution(volume[None], poor) for volume in volumes]

        return solve


def test_a_new_method_must_be_built_and_is_judged_by_what_it_reports(scope, toy, monkeypatch):
    monkeypatch.setattr(choices, "METHODS", (*choices.METHODS, "pseudoinverse"))
    with pytest.raises(NotImplementedError, match="pseudoinverse"):
        process(scope, toy[:1], "pseudoinverse")
    monkeypatch.setattr(pipeline, "_load_method", lambda *_: (Pseudoinverse(), {}))
    (result,) = process(scope, toy[:1], "pseudoinverse")
    assert result.volume.shape == toy[1].shape and result.verdict.cause == UNFAMILIAR
    assert result.info.provenance["method"] == "pseudoinverse"
