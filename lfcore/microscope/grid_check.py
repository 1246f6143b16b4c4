"""Noticing a frame whose lenslets are not where its scope has them."""

import torch

from ..errors import InputError
from ..lenslets.layout import Layout
from ..lenslets.resample import Resampler
from .kernel import Kernel


def check_lenslets(image: torch.Tensor, layout: Layout, kernel: Kernel) -> None:
    """Refuse a frame that clearly shows lenslets, and as much light in the scope's gaps as in its
    pupils. A sparse or dark frame, or a grid that is only slightly off, passes."""
    cells = Resampler.of(layout, torch.ones_like(kernel.lit))(image)
    cells = cells[1:-1, 1:-1] * torch.from_numpy(layout.on_frame[1:-1, 1:-1, None])
    pattern = (cells - cells.mean(-1, keepdim=True)).nan_to_num()
    pattern /= pattern.abs().max().clamp(min=1e-30)
    power = pattern.square().sum(-1)
    repeats = min((pattern[1:] * pattern[:-1]).sum(), (pattern[:, 1:] * pattern[:, :-1]).sum())
    # Enough lenslets must take part that the specimen's own structure averages out.
    many = power.sum() ** 2 > 30 * power.square().sum()
    if kernel.spill > 0.5 or not many or repeats < 0.5 * power.sum():
        return
    light = ((pattern - pattern.amin(-1, keepdim=True)) * power.sqrt()[..., None]).sum((0, 1))
    if light[kernel.gaps.flatten()].mean() > 0.8 * light[kernel.lit.flatten()].mean():
        raise InputError(
            "the frame's lenslets are not where the scope has them; calibrate again, from a "
            "white frame that was taken with the same sensor region"
        )
