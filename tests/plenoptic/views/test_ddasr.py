"""DDASR against the paper's description."""

from dataclasses import replace

import pytest
import torch

from lfcore.plenoptic.views import ddasr
from lfcore.plenoptic.views.models import VIEW_CONFIGS
from tests.support.view_models import narrow


def weights_of(config):
    with torch.device("meta"):
        return sum(weight.numel() for weight in ddasr.Ddasr(config).parameters())


def test_macro_pixels_hold_each_view_at_one_place():
    views = torch.rand(2, 3, 3, 4, 5, 6)
    image = ddasr.to_macro_pixels(views)
    assert image[:, :, 1::3, 2::3].equal(views[:, 1, 2])
    assert ddasr.to_views(image, 3).equal(views)


def test_the_network_has_the_weights_that_the_text_describes():
    angular = 3 * (2 * 2 + 3 * 3 * 4) + 3
    epipolar, fusion, spatial = 4 + 4, 3, 3 * 3 * 3 + 3
    blocks = 12 * (angular + epipolar + fusion + spatial) * 64**2
    assert blocks < weights_of(VIEW_CONFIGS["ddasr"]) < 1.06 * blocks


def test_each_ablation_is_a_setting():
    def count(**settings):
        return weights_of(replace(VIEW_CONFIGS["ddasr"], **settings))

    assert count(blocks=(3, 3, 3, 3)) == pytest.approx(count(), rel=0.005)
    assert count(angular_kernel=1) < 0.5 * count() < count(attention=False) < count()
    assert count(dense=True) > 1.05 * count()
    model = narrow("ddasr-s", blocks=(2,), attention=False, angular_kernel=1, dense=True)
    model(torch.rand(1, 2, 2, 3, 9, 11), {}).sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_the_papers_network_learns_without_onednn_as_on_a_mac(monkeypatch):
    monkeypatch.setattr("lfcore.common.devices._processor_has_bfloat16", lambda: False)
    views, gradients = torch.linspace(0, 99, 2 * 12 * 32 * 32).sin().view(2, 2, 2, 3, 32, 32), []
    for enabled in (True, False):
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", enabled)
        model = narrow("ddasr-s", blocks=(1,))
        model(views, {}).square().mean().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.parameters()]))
    torch.testing.assert_close(*gradients, atol=1e-3 * float(gradients[0].abs().max()), rtol=0)
