"""Noticing a frame whose lenslets are not where its scope has them, or not as wide.

Every emitter sends the same light in all directions. So whatever the specimen, the sum of a
frame's lenslets is the pupil's image, which a drifted grid moves and another objective resizes.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lfcore.common.filters import hann_taper
from lfcore.lenslets.grid import LensletLayout
from lfcore.lenslets.resample import Resampler
from lfcore.operators.lenslet.kernel import Kernel


@dataclass(frozen=True)
class GridCheckSettings:
    """The tuned constants of the check on the pupils' position and width."""

    # A pupil may move this far, and its width may change by this share, before a frame is flagged.
    max_shift_px: float = 0.9
    max_resizing: float = 0.1
    # Without a white frame, the width is the PSF's. It is measured if it seems off by the first
    # share, and may be off by the second, which a typed value that is a tenth off clearly exceeds.
    # Real pupils are up to 18% narrower than typed. Beyond the third, the objective is another one.
    measured_resizing: float = 0.05
    max_psf_resizing: float = 0.07
    other_objective_resizing: float = 0.23
    # Sparse beads leave a speckle that no disc explains. Shading seldom looks like another width,
    # so a width that is not the PSF's need only beat the others by this ratio.
    max_psf_residual_ratio: float = 0.9
    # A specimen also shades the pupil. So one beyond those limits is believed only if it leaves
    # under this share of the residual of the best one within them, and of the whole variance.
    max_residual_ratio: float = 0.7
    max_residual: float = 0.2
    # The optics give the pupil's width only roughly. So the true one is sought among so many
    # candidates, from exp(−range) to exp(range) times the nominal width.
    width_range: float = 0.4
    width_candidates: int = 33
    # The shifts that are tried along each axis: two within the limit, and from the first beyond it
    # ever further apart, up to a little over half a lenslet, where the grid repeats.
    near_shifts_px: tuple[float, ...] = (0.35, 0.7)
    first_far_shift_px: float = 1.05
    far_shift_growth: float = 1.3
    max_shift_lenslets: float = 0.55
    # The widths that are tried: so many to each side of the true one, exp(step) times apart.
    resizing_steps: int = 30
    resizing_step: float = 0.03
    # A disc is measured by a search around the best candidate. Its steps start at these sizes, and
    # are halved in each round.
    search_step_px: float = 0.4
    search_step_width: float = 0.03
    search_rounds: int = 4
    # The edge of a fitted disc is blurred by these two widths, added in quadrature.
    edge_blur_px: float = 0.3
    edge_blur_lenslets: float = 0.02
    # A grid is called wrong only where pupils overlap so little that there are gaps to compare;
    max_spill: float = 0.5
    # where so many lenslets take part that the specimen's own structure averages out;
    min_lenslets: int = 30
    # where this share of the pattern repeats from one lenslet to the next;
    min_repeating_share: float = 0.5
    # and where the scope's gaps get this share of the light that its pupils get.
    min_gap_light: float = 0.8


_SETTINGS = GridCheckSettings()


class GridMismatch(NamedTuple):
    """How far a frame's pupils are from the scope's.

    `pupil_error` is their shift or change of width as a multiple of its limit, so over 1 fails.
    `aperture_error` is the same for the narrower limit on a width that only the PSF gives.
    `shift_px` is that shift, and `growth` the share by which they are wider; both are rough unless
    a check fails. `wrong_grid` says that the lenslets are clearly somewhere else altogether.
    """

    pupil_error: float
    aperture_error: float
    shift_px: float
    growth: float
    wrong_grid: bool


class GridCheck:
    """A check that a frame's pupils lie where the scope has them, and are as wide.

    It fits shifted and resized discs to a frame's mean pupil. The right centre and width are
    those in the `white` frame, or without one in the PSF, with its aberrations. Frames are (height,
    width), with 0 on their bad pixels and no large offset. `white_growth` is the share by which the
    white frame's pupil is wider than the PSF's.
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
        pupil = (
            kernel.white.flatten() if white is None else self._summed_pupil(self._resample(white))
        )
        self._is_modelled = white is None
        self._disc = _own_disc(pupil, kernel)
        modelled = self._disc if white is None else _own_disc(kernel.white.flatten(), kernel)
        self.white_growth = float(self._disc[2] / modelled[2]) - 1
        self._candidates = _candidate_discs(self._disc, n)
        self._bases = _disc_bases(self._candidates, n)
        shifts_px, growths = _changes(self._candidates, self._disc)
        limit = _SETTINGS.measured_resizing if self._is_modelled else _SETTINGS.max_resizing
        self._errors = torch.maximum(
            shifts_px / _SETTINGS.max_shift_px, growths.log1p().abs() / math.log1p(limit)
        )

    def __call__(self, image: Tensor) -> GridMismatch:
        """Measure how far a frame's pupils are from the scope's."""
        cells = self._resample(image)
        pupil = self._summed_pupil(cells)
        residuals = _residuals(self._bases, pupil)
        allowed = residuals.masked_fill(self._errors > 1, math.inf)
        best = residuals.argmin()
        of_psf = self._is_modelled and self._candidates[best, 2] != self._disc[2]
        ratio = _SETTINGS.max_psf_residual_ratio if of_psf else _SETTINGS.max_residual_ratio
        if not residuals[best] < min(ratio * float(allowed.min()), _SETTINGS.max_residual):
            best = allowed.argmin()
        disc, error = self._candidates[best], float(self._errors[best])
        if error > 1:
            disc = _best_disc_near(disc, pupil, self._kernel.pixels)
        shift_px, growth = map(float, _changes(disc, self._disc))
        aperture_error = 0.0
        if error > 1 and of_psf:
            aperture_error, error = (
                abs(math.log1p(growth)) / math.log1p(limit)
                for limit in (_SETTINGS.max_psf_resizing, _SETTINGS.other_objective_resizing)
            )
        return GridMismatch(error, aperture_error, shift_px, growth, self._is_wrong_grid(cells))

    def _summed_pupil(self, cells: Tensor) -> Tensor:
        """Return the sum of the N×N images under all lenslets, as (N²,) from (rows, columns, N²).

        Lenslets count less towards the frame's edge.
        """
        return (self._window.flatten() @ cells.flatten(0, 1)).cpu()

    def _is_wrong_grid(self, cells: Tensor) -> bool:
        """Return whether a frame shows lenslets, yet as much light in the gaps as in the pupils.

        A sparse or dark frame does not, and neither does a grid that is only slightly off.
        """
        kernel, cells = self._kernel, cells[1:-1, 1:-1] * self._on_frame[1:-1, 1:-1, None]
        pattern = cells.sub_(cells.mean(-1, keepdim=True))
        power = pattern.square().sum(-1)
        repeats = min((pattern[1:] * pattern[:-1]).sum(), (pattern[:, 1:] * pattern[:, :-1]).sum())
        if (
            kernel.spill > _SETTINGS.max_spill
            or not power.sum() ** 2 > _SETTINGS.min_lenslets * power.square().sum()
            or repeats < _SETTINGS.min_repeating_share * power.sum()
        ):
            return False
        light = pattern.sub_(pattern.amin(-1, keepdim=True)).flatten(0, 1)
        light = (power.sqrt().flatten() @ light).cpu()
        in_gaps, in_pupils = light[kernel.gaps.flatten()].mean(), light[kernel.lit.flatten()].mean()
        return bool(in_gaps > _SETTINGS.min_gap_light * in_pupils)


def _own_disc(pupil: Tensor, kernel: Kernel) -> Tensor:
    """Return the (y, x, width) in pixels of the disc that best fits a scope's (N²,) `pupil`."""
    n, fitted, reach = kernel.pixels, kernel.aberrations, _SETTINGS.width_range
    nominal_px = fitted.pupil_fill(kernel.optics) * n
    centre = torch.tensor([fitted.pupil_y, fitted.pupil_x]) * nominal_px / 2
    widths = nominal_px * torch.linspace(-reach, reach, _SETTINGS.width_candidates).exp()
    discs = _discs(centre[None], widths)
    return _best_disc_near(discs[_residuals(_disc_bases(discs, n), pupil).argmin()], pupil, n)


def _best_disc_near(disc: Tensor, pupil: Tensor, n: int) -> Tensor:
    """Return the (y, x, width) near `disc` that best fits a flattened `n`×`n` `pupil` image."""
    steps = torch.tensor([0.0, -1, 1])
    for _ in range(_SETTINGS.search_rounds):
        centres = disc[:2] + torch.cartesian_prod(steps, steps) * _SETTINGS.search_step_px
        discs = _discs(centres, disc[2] * (steps * _SETTINGS.search_step_width).exp())
        disc, steps = discs[_residuals(_disc_bases(discs, n), pupil).argmin()], steps / 2
    return disc


def _candidate_discs(disc: Tensor, n: int) -> Tensor:
    """Return (discs, 3) shifted and resized copies of a (y, x, width), for lenslets of `n` px."""
    far = (_SETTINGS.first_far_shift_px * _SETTINGS.far_shift_growth**i for i in itertools.count())
    farthest_px = _SETTINGS.max_shift_lenslets * n
    steps = [*_SETTINGS.near_shifts_px, *itertools.takewhile(lambda px: px < farthest_px, far)]
    along = torch.tensor([0, *steps, *(-step for step in steps)])
    shifts = torch.cartesian_prod(along, along)
    count = _SETTINGS.resizing_steps
    resizings = torch.arange(-count, count + 1) * _SETTINGS.resizing_step
    shifted = _discs(disc[:2] + shifts, disc[2:])
    return torch.cat([shifted, _discs(disc[None, :2], disc[2] * resizings.exp())])


def _discs(centres_px: Tensor, widths_px: Tensor) -> Tensor:
    """Return (discs, 3) rows of (y, x, width), for each of the (y, x) centres with each width."""
    centres = centres_px.repeat_interleave(len(widths_px), 0)
    return torch.cat([centres, widths_px.repeat(len(centres_px))[:, None]], 1)


def _changes(discs: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """Return how many pixels (..., 3) `discs` lie from `own`, and by what share they are wider."""
    return (discs[..., :2] - own[:2]).norm(dim=-1), discs[..., 2] / own[2] - 1


def _disc_bases(discs: Tensor, n: int) -> Tensor:
    """Return (discs, 5, n²) orthonormal images for `discs`, given as (y, x, width) in pixels.

    A disc's five images have no mean. Their sums can match the `n`×`n` pixels under one lenslet
    where every pupil is that disc, with smooth shading and with a sharper or softer edge.
    """
    at = torch.arange(n) - (n - 1) / 2 + n * torch.arange(-1, 2)[:, None]
    y = (at - discs[:, 0, None, None])[:, :, None, :, None]
    x = (at - discs[:, 1, None, None])[:, None, :, None, :]
    radius = torch.hypot(y, x)
    edge_px = np.hypot(_SETTINGS.edge_blur_px, _SETTINGS.edge_blur_lenslets * n)
    inside = ((discs[:, 2].view(-1, 1, 1, 1, 1) / 2 - radius) / edge_px).clamp_(-20, 20)
    disc = inside.sigmoid()
    parts = disc, disc * y, disc * x, disc * radius**2, disc * (1 - disc) * inside
    images = torch.stack([part.sum((1, 2)).flatten(1) for part in parts], -1)
    basis: Tensor = torch.linalg.qr(images - images.mean(1, keepdim=True)).Q
    return basis.mT.contiguous()


def _residuals(bases: Tensor, pupil: Tensor) -> Tensor:
    """Return the share of the pupil's variance that each basis leaves unexplained."""
    pupil = torch.nn.functional.normalize(pupil - pupil.mean(), dim=0, eps=1e-30)
    return 1 - (bases @ pupil).square().sum(1)
