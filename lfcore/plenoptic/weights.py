"""The file that holds the disparity network's weights."""

from collections.abc import Mapping
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .network import DisparityNetwork

if TYPE_CHECKING:
    from ..io.arrays import ArrayFormat


@lru_cache(maxsize=2)
def shipped_network(device: torch.device) -> DisparityNetwork:
    return load_network(Path(str(files("plenoscope_resources") / "disparity.safetensors"))).to(
        device
    )


def save_network(network: DisparityNetwork, path: Path, training: Mapping[str, Any]) -> None:
    arrays = {name: value.half().cpu().numpy() for name, value in network.state_dict().items()}
    _format().write(path, arrays, {"training": training})


def load_network(path: Path) -> DisparityNetwork:
    network = DisparityNetwork()
    with _format().open(path) as (arrays, _):
        network.load_state_dict({name: torch.from_numpy(value) for name, value in arrays.items()})
    return network.requires_grad_(False)


def _format() -> "ArrayFormat":
    from ..io.arrays import ArrayFormat  # Decoding and refocusing do without safetensors.

    return ArrayFormat("disparity model", 1)
