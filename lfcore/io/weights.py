"""Giving a network the weights that a model file holds."""

from collections.abc import Mapping
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from lfcore.common.errors import InputError


def fill_weights(model: nn.Module, arrays: Mapping[str, NDArray[Any]]) -> None:
    """The model may be on the meta device. Each weight keeps its layout in memory."""
    wanted = model.state_dict()
    if any(arrays[name].shape != like.shape for name, like in wanted.items()):
        raise InputError("is damaged: its weights do not fit its settings")
    weights = {
        name: torch.empty_strided(like.shape, like.stride()).copy_(torch.from_numpy(arrays[name]))
        for name, like in wanted.items()
    }
    model.load_state_dict(weights, assign=True)
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise InputError("holds weights that are not numbers")
