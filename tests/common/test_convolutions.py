"""A small volume's convolution, which takes another way than torch's own."""

import pytest
import torch

from lfcore.common.convolutions import Conv3d


@pytest.mark.parametrize("rows", [16, 17])
def test_a_small_volume_gets_the_same_values_and_gradients(rows):
    torch.manual_seed(0)
    layer, volume = Conv3d(8, 6, 3, padding=1), torch.randn(1, 8, 5, rows, 20, requires_grad=True)
    own, plain = layer(volume), torch.nn.Conv3d.forward(layer, volume)
    torch.testing.assert_close(own, plain)
    found, expected = (
        torch.autograd.grad(one.square().mean(), [volume, layer.weight]) for one in (own, plain)
    )
    torch.testing.assert_close(found, expected)
