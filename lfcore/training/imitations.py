"""Specimens made of a model's own volumes.

A specimen would be as likely turned, or at another depth, but the microscope would then lose other
detail of it. So what the model recovers in one place teaches it what to expect in the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from .instruments import Rig
from .samples import rig_canvas

# The share of the planes by which a volume may move in depth.
_MOST_SHIFT = 0.2


@dataclass(frozen=True)
class Imitations:
    """Each square (1, z, y, x) volume in turn, of the rig's frame size."""

    volumes: Sequence[Tensor]

    def __call__(self, rig: Rig, rng: np.random.Generator, *, held_out: bool) -> Iterator[Tensor]:
        side = rig_canvas(rig, rng).shape[1]
        zoom = rig.real.period[0] / rig.model.lenslets[0]
        for volume in cycle(self.volumes):
            angle = rng.uniform(0, 2 * np.pi)
            turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            # The frame lies at the start of the real microscope's period, and not in its middle.
            warp = volume.new_tensor(turn @ [[zoom, 0, zoom - 1], [0, zoom, zoom - 1]])
            grid = affine_grid(warp[None], [1, 1, side, side], align_corners=False)
            moved = grid_sample(volume, grid, "bicubic", "reflection", align_corners=False)[0]
            moved = moved.roll(round(rng.uniform(-1, 1) * _MOST_SHIFT * len(moved)), 0).relu_()
            moved = moved.flip(0) if rng.random() < 0.5 else moved
            moved = pad(moved, (0, 0, 0, 0, rig.extra_planes, rig.extra_planes))
            yield torch.nan_to_num(moved / moved.max())
