"""Small, untrained view models."""

from dataclasses import replace

import torch

from lfcore.plenoptic.views.models import VIEW_CONFIGS, UpsamplingModel


def narrow(preset, **settings):
    """A model of four channels, whose last layer is random and not zero as before training."""
    torch.manual_seed(0)
    model = UpsamplingModel.of(preset, replace(VIEW_CONFIGS[preset], **{"width": 4} | settings))
    torch.nn.init.normal_(model.network.head.weight, std=0.3)
    return model
