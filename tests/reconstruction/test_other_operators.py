"""The methods on forward models that they were not written for."""

import numpy as np
import pytest
import torch

from lfcore.common.progress import Cancelled, cancel_when
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.geometry.selection import geometry_of
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.reconstruction.rld import REFOCUSING, RldMethod
from lfcore.reconstruction.tcd.model_files import load_model, shipped_model
from lfcore.reconstruction.weights import PixelWeights
from lfcore.training.metrics import psnr
from plenoscope import Reconstructor, reconstruct, simulate
from tests.support.kernels import convolve, lopsided
from tests.support.layouts import Rearranged, turn
from tests.support.microscopes import distance


@pytest.mark.parametrize("name", ["rld", "refocus", "live", "draft"])
@torch.no_grad()
def test_no_method_depends_on_the_layout_of_the_tensors(scope, beads, name):
    method = {"rld": RldMethod(), "refocus": REFOCUSING}.get(name) or load_model(
        shipped_model(name)
    )
    geometry = geometry_of(scope, 4, torch.device("cpu"))
    operator = geometry.forward_model((8, 11), smoothed=method.smoothed_operator)
    images = np.float32([beads.frame, beads.frame[::-1]])
    frames = operator.from_image(torch.from_numpy(images))
    expected, found = (
        method.prepare(one)(batch, PixelWeights.of(one, torch.ones_like(batch[:1])))
        for one, batch in ((operator, frames), (Rearranged(operator), turn(frames)))
    )
    for one, other in zip(found, expected, strict=True):
        assert distance(one.volume, other.volume) < 0.02
        assert abs((one.diagnostics.misfit or 0) - (other.diagnostics.misfit or 0)) < 0.01


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_a_psf_with_no_symmetry_is_reconstructed_through_the_whole_pipeline(
    scope, method, monkeypatch
):
    truth = simulate(scope, specimen="beads", lenslets=(14, 15), seed=5).truth.data
    ideal, true = (kernel := Kernel.of(scope, 4)), lopsided(kernel)
    frame = convolve(true, truth).astype(np.float32)

    def quality(frame):
        volume = Reconstructor(scope, frame.shape, method=method, refuse_wrong_grid=False)(frame)
        return psnr(torch.tensor(volume), torch.tensor(truth))

    usual_db, wrong_psf_db = quality(convolve(ideal, truth).astype(np.float32)), quality(frame)
    monkeypatch.setattr(LensletGeometry, "_kernel_at", lambda *_: true)
    true_psf_db = quality(frame)
    assert true_psf_db > usual_db - 1.5 and true_psf_db > wrong_psf_db + 2


@pytest.mark.parametrize("method", ["tcd", "rld"])
def test_a_cancelled_frame_leaves_the_reconstructor_as_it_was(scope, beads, method):
    reconstructor, checks = Reconstructor(scope, beads.frame.shape, method=method), iter(range(99))
    with pytest.raises(Cancelled), cancel_when(lambda: next(checks) > 5):
        reconstructor(beads.frame)
    expected = reconstruct(beads.frame, scope, method=method).data
    assert np.array_equal(reconstructor(beads.frame), expected)
