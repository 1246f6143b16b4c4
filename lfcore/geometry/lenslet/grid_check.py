"""Noticing a frame whose lenslets are not where its scope has them, or not as wide.

Every emitter sends the same light in all directions. So whatever the specimen, the sum of a
frame's lenslets is the pupil's image, which a drifted grid moves and another objective resizes.
"""

import math

import numpy as np
import torch
from torch import Tensor

from lfcore.common.filters import hann_taper
from lfcore.lenslets.grid import LensletLayout
from lfcore.lenslets.resample import Resampler
from lfcore.operators.lenslet.kernel import Kernel

# How far a pupil may move, and the share by which its width may change.
MOST_SHIFT_PX, MOST_RESIZING = 0.9, 0.1
# A pupil that is off must leave this share of the residual of any that is not, and of the whole.
_BETTER_FIT, _GOOD_FIT = 0.7, 0.2


class GridCheck:
    """Compares frames with the `white` frame, or without one with the modelled pupil.

    Frames have 0 on their bad pixels, and no large offset.
    """

    def __init__(
        self, layout: LensletLayout, kernel: Kernel, white: Tensor | None, device: torch.device
    ) -> None:
        self._kernel, n = kernel, layout.pixels
        self._resample = Resampler.of(layout, torch.ones_like(kernel.lit, device=device))
        self._on_frame = torch.from_numpy(layout.on_frame).to(device)
        # Light that the frame's edge cuts off then shades the pupil smoothly.
        self._window = (
            torch.outer(*(hann_taper(count, device) for count in layout.lenslets)).sqrt()
            * self._on_frame
        )
        pupil = kernel.white.flatten() if white is None else self._sum(self._resample(white))
        widths = kernel.optics.pupil_fill * n * torch.linspace(-0.4, 0.4, 33).exp()
        centred = torch.nn.functional.pad(widths[:, None], (2, 0))
        width = widths[_residuals(_bases(centred, n), pupil).argmin()]

        steps = [0.35, 0.7, *(1.05 * 1.3**i for i in range(20) if 1.05 * 1.3**i < 0.55 * n)]
        along = torch.tensor([0, *steps, *(-step for step in steps)])
        shifts, resizings = torch.cartesian_prod(along, along), torch.arange(-30, 31) * 0.03
        moved = torch.cat([shifts, width.expand(len(shifts), 1)], 1)
        resized = torch.nn.functional.pad(width * resizings.exp()[:, None], (2, 0))
        self._bases = _bases(torch.cat([moved, resized]), n)
        self._errors = torch.cat(
            [shifts.norm(dim=1) / MOST_SHIFT_PX, resizings.abs() / math.log1p(MOST_RESIZING)]
        )

    def __call__(self, image: Tensor) -> tuple[float, bool]:
        """The pupil's error, where over 1 is too much, and whether the grid is clearly wrong."""
        cells = self._resample(image)
        residuals = _residuals(self._bases, self._sum(cells))
        allowed = residuals.masked_fill(self._errors > 1, math.inf)
        clear = residuals.min() < min(_BETTER_FIT * float(allowed.min()), _GOOD_FIT)
        error = float(self._errors[(residuals if clear else allowed).argmin()])
        return error, self._elsewhere(cells)

    def _sum(self, cells: Tensor) -> Tensor:
        return (self._window.flatten() @ cells.flatten(0, 1)).cpu()

    def _elsewhere(self, cells: Tensor) -> bool:
        """Whether the frame clearly shows lenslets, and as much light in the scope's gaps as in
        its pupils. A sparse or dark frame, or a grid that is only slightly off, does not."""
        kernel, cells = self._kernel, cells[1:-1, 1:-1] * self._on_frame[1:-1, 1:-1, None]
        pattern = cells.sub_(cells.mean(-1, keepdim=True))
        power = pattern.square().sum(-1)
        repeats = min((pattern[1:] * pattern[:-1]).sum(), (pattern[:, 1:] * pattern[:, :-1]).sum())
        # Enough lenslets must take part that the specimen's own structure averages out.
        many = power.sum() ** 2 > 30 * power.square().sum()
        if kernel.spill > 0.5 or not many or repeats < 0.5 * power.sum():
            return False
        light = pattern.sub_(pattern.amin(-1, keepdim=True)).flatten(0, 1)
        light = (power.sqrt().flatten() @ light).cpu()
        return bool(light[kernel.gaps.flatten()].mean() > 0.8 * light[kernel.lit.flatten()].mean())


def _bases(discs: Tensor, n: int) -> Tensor:
    """(discs, 5, N²): for a lattice of discs at each (y, x, width) in pixels, orthonormal images
    that span it with any shading and blur, and have no mean."""
    at = torch.arange(n) - (n - 1) / 2 + n * torch.arange(-1, 2)[:, None]
    y = (at - discs[:, 0, None, None])[:, :, None, :, None]
    x = (at - discs[:, 1, None, None])[:, None, :, None, :]
    radius = torch.hypot(y, x)
    inside = ((discs[:, 2].view(-1, 1, 1, 1, 1) / 2 - radius) / np.hypot(0.3, 0.02 * n)).clamp_(
        -20, 20
    )
    disc = inside.sigmoid()
    parts = disc, disc * y, disc * x, disc * radius**2, disc * (1 - disc) * inside
    images = torch.stack([part.sum((1, 2)).flatten(1) for part in parts], -1)
    basis: Tensor = torch.linalg.qr(images - images.mean(1, keepdim=True)).Q
    return basis.mT.contiguous()


def _residuals(bases: Tensor, pupil: Tensor) -> Tensor:
    """The share of the pupil's variance that each lattice of discs leaves unexplained."""
    pupil = torch.nn.functional.normalize(pupil - pupil.mean(), dim=0, eps=1e-30)
    return 1 - (bases @ pupil).square().sum(1)
