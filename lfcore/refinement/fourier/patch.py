"""The likelihood of one patch of the views, with its volume eliminated in closed form.

A volume that is fitted to a few views absorbs most of their errors. So none is fitted. The specimen
is taken for random texture, with a power a(z) at each depth and s(k) at each frequency. The views'
spectra y at the frequency k are then Gaussian, with the V×V covariance

    Σ = s(k) · Σ_z a(z) · h(k, z) h(k, z)ᴴ + noise,

where h holds the views' OTFs. s is free, so a blur that all the views share tells nothing.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from lfcore.common.progress import check_cancelled
from lfcore.optics.views import Rows

from .detail import Detail, Place
from .optics import Otfs, Rays, phase_ramps

# Frequencies of fewer cycles across a patch than this are left out, as its window blurs them.
_LEAST_CYCLES = 2.5
# The specimen's spectrum is free in each of so many rings and sectors.
_RINGS, SECTORS = 6, 6
# A patch's depths are first sought in so many planes, and then spread over so many.
_SURVEYED_PLANES, _PLANES = 56, 28
# At least this share of each view's power is its own, which no other view predicts.
_LEAST_OWN_SHARE = 3e-4
# No power changes by more than this factor in one iteration.
_MOST_FACTOR = 4


@dataclass(frozen=True)
class Band:
    """The (F, 2) frequencies `waves` at which patches of `side` pixels are compared.

    They ascend. `sectors` and `cells` have the number of each one's sector, and of its ring and
    sector together.
    """

    side: int
    waves: Tensor
    sectors: Tensor
    cells: Tensor

    @classmethod
    def of(cls, side: int, highest: float) -> Self:
        """Return every other frequency of a half plane, as a window makes neighbours alike."""
        most = math.floor(highest * side)
        cycles = torch.cartesian_prod(torch.arange(most + 1), torch.arange(-most, most + 1))
        (x, y), radii = cycles.T, cycles.float().norm(dim=1)
        used = (radii > _LEAST_CYCLES) & (radii <= most) & ((x + y) % 2 == 0) & ((x > 0) | (y > 0))
        radii, order = radii[used].sort()
        x, y = (cycles := cycles[used][order]).T
        rings = (_RINGS * ((radii - _LEAST_CYCLES) / most).sqrt()).long()
        sectors = (torch.atan2(y, x) / math.pi * SECTORS).round().long() % SECTORS
        return cls(side, cycles / side, sectors, rings * SECTORS + sectors)

    def lower(self, share: float) -> Self:
        """Return the band up to this share of its highest frequency."""
        radii = self.waves.norm(dim=1)
        kept = slice(int((radii <= share * radii[-1]).sum()))
        return type(self)(self.side, self.waves[kept], self.sectors[kept], self.cells[kept])


class Model(NamedTuple):
    """The views' optics, at the frequencies of a `band`."""

    band: Band
    rays: Rays
    otfs: Otfs


class Patch:
    """A window on these `views` of a `place`, and what has been learnt of its specimen.

    `profile` is the specimen's power at each of the `depths_um`, and then the power that each view
    has for itself. `shares` says how much of what the views have in common comes from each depth.
    """

    def __init__(
        self, detail: Detail, place: Place, views: Sequence[int], band: Band, rays: Rays
    ) -> None:
        self._detail, self._band, self._centre = detail, band, place.centre
        self.views = torch.tensor(views)
        reach_um = detail.side / 2.5 * rays.pixel_depth_um
        self.depths_um = place.depth_um + np.linspace(-reach_um, reach_um, _SURVEYED_PLANES)
        self.profile = torch.full((_SURVEYED_PLANES + 1,), 1 / _SURVEYED_PLANES)
        self.shares = self.profile[:-1].numpy()
        self._cut(rays, place.depth_um)
        power = self._spectra.abs().square()
        self._noise = power[-len(power) // 8 :].mean(0) / 2
        # A specimen's power falls about as the square of the frequency.
        self._texture = band.waves.square().sum(1).reciprocal()
        self._texture *= power.mean() / self._texture.mean()

    def copy(self) -> Self:
        """Return a patch that learns apart from this one."""
        return copy(self)

    def focus(self) -> None:
        """Spread the planes over the depths that have power."""
        depths_um, power = self.depths_um, self.profile[:-1].double().numpy()
        density = power / np.gradient(depths_um)
        roots = np.sqrt(density[1:] + density[:-1]) * np.diff(depths_um)
        below = np.concatenate([[0], roots.cumsum() / roots.sum()])
        self.depths_um = np.interp((np.arange(_PLANES) + 0.5) / _PLANES, below, depths_um)
        spread = np.interp(self.depths_um, depths_um, density) * np.gradient(self.depths_um)
        spread *= power.sum() / spread.sum()
        self.profile = torch.tensor([*spread, self.profile[-1]]).float()
        shares = np.interp(self.depths_um, depths_um, self.shares / power) * spread
        self.shares = shares / shares.sum()

    def centre(self, rays: Rays) -> None:
        """Cut the window anew, so that it shows each view the same part of the specimen."""
        self._cut(rays, float(self.depths_um @ self.shares))

    def learn(self, model: Model, iterations: int) -> None:
        """Make the specimen's powers and the noise likelier, by multiplicative updates."""
        planes = self._planes(*self._transfers(model, 1))
        flat, count = torch.view_as_real(planes).flatten(1), len(model.band.waves)
        for _ in range(iterations):
            check_cancelled()
            signal, inverse, whitened = self._solved(planes)
            # Each power grows by what the data ask of it, over what the model expects them to.
            both = torch.stack([whitened[:, :, None] * whitened[:, None].conj(), inverse])
            parts = torch.view_as_real(both)
            by_plane = (parts * self._texture[:count, None, None, None]).flatten(1) @ flat.T
            by_wave = (parts * torch.view_as_real(signal)).sum((2, 3, 4))
            by_cell = torch.zeros(2, _RINGS * SECTORS).index_add_(1, model.band.cells, by_wave)
            profile = self.profile * _factors(by_plane) ** 1.5
            self.profile = (profile / profile.sum()).clamp_(min=1e-7)
            self._texture = self._texture * _factors(by_cell).clamp(min=0.5)[self._band.cells]
            self._noise = self._noise * _factors(both.diagonal(0, 2, 3).real.sum(1))
        shared = planes[:-1, ::8].triu(1).abs().sum((2, 3)) @ self._texture[:count:8] + 1e-20
        shared *= self.profile[:-1]
        self.shares = (shared / shared.sum()).numpy()

    def equations(self, model: Model) -> tuple[Rows, Rows]:
        """Return the likelihood's curvature and slopes, by the values of the patch's views.

        The first is (V·values, V·values), and is the average information of Gilmour, Thompson and
        Cullis. The second is (`SECTORS`, V·values), from each sector of the band apart.
        """
        otfs, overlaps = self._transfers(model, None)
        _, inverse, whitened = self._solved(self._planes(otfs, overlaps))
        waves, own = model.band.waves, otfs[..., :1]
        by_shift = own * (-2j * math.pi * waves[:, None])
        by_tilt = by_shift * torch.tensor(self.depths_um).float()[:, None, None, None]
        derivatives = torch.cat([by_shift, by_tilt, otfs], 3)
        # A value of the view v changes only the row v of Σ and its column. This is that row.
        others = own.mT.conj() * (overlaps * self.profile[:-1, None, None])[:, None]
        rows = torch.einsum("zfvj,zfvu->fvju", derivatives, others)
        rows *= self._texture[: len(waves), None, None, None]
        pulled = (rows * whitened[:, None, None]).sum(3)
        slopes = whitened.conj()[..., None] * pulled - (rows * inverse.mT[:, :, None]).sum(3)
        moved = rows.conj() * whitened[..., None, None]
        moved.diagonal(0, 1, 3).add_(pulled.mT)
        moved = moved.flatten(1, 2).mT
        curvature = (moved.flatten(0, 1).mH @ (inverse @ moved).flatten(0, 1)).real
        by_sector = torch.zeros(SECTORS, len(curvature))
        by_sector.index_add_(0, model.band.sectors, 2 * slopes.real.flatten(1))
        return curvature.double().numpy(), by_sector.double().numpy()

    def misses(self, model: Model) -> tuple[Rows, Rows]:
        """Predict each view from the others, and return the power of the errors and of the noise.

        Both are (`SECTORS`, V), and sum to a share of the power of the views' own slopes.
        """
        _, inverse, whitened = self._solved(self._planes(*self._transfers(model, 1)))
        errors = (whitened / inverse.diagonal(0, 1, 2)).abs().square()
        weights = model.band.waves.square().sum(1, keepdim=True)
        weights = weights / (weights * self._spectra.abs().square()).sum()
        missed, noise = (
            torch.zeros(SECTORS, len(self.views)).index_add_(0, model.band.sectors, one * weights)
            for one in (errors, self._noise)
        )
        return missed.double().numpy(), noise.double().numpy()

    def _cut(self, rays: Rays, depth_um: float) -> None:
        """Cut the window out of each view where that shows this depth, and transform it."""
        detail, views, side = self._detail, self.views.tolist(), self._band.side
        origins = detail.origins[views] + self._centre - (side - 1) / 2
        corners = np.rint(origins + rays.at(depth_um)[views])
        self._offsets = corners - origins
        pictures, trust = detail.cut(views, corners)
        along = (2 * torch.arange(side) + 1) / side - 1
        window = (torch.hypot(along[:, None], along).clamp(max=1) * math.pi / 2).cos().square()
        window *= trust.amin(0)
        slopes = sum(window.diff(dim=axis).square().sum() for axis in (0, 1))
        self._steepness = float(slopes / (4 * window.square().sum() + 1e-30))
        x, y = (self._band.waves * side).round().long().T
        spectra = torch.fft.rfft2(pictures * window)[:, y, x].T
        spectra = spectra / detail.kept_share(self._band.waves)[:, None]
        if not hasattr(self, "_unit"):
            self._unit = float(spectra.abs().square().mean().sqrt()) or 1
        self._spectra = spectra / self._unit

    def _transfers(self, model: Model, columns: int | None) -> tuple[Tensor, Tensor]:
        """Return the first `columns` of the (planes, F, V, 1 + terms) OTFs within the window.

        The window shows a plane's parts a little differently to each view, unless that is the plane
        on which it is centred. So the (planes, V, V) overlaps of the views' windows come as well.
        """
        waves = model.band.waves
        moves = torch.tensor(model.rays.at(self.depths_um)[:, self.views] - self._offsets).float()
        values = model.otfs.at(self.depths_um, len(waves), self.views, columns)
        apart = (moves[:, :, None] - moves[:, None]).square().sum(3)
        overlaps = (-self._steepness * apart).clamp(min=-20).exp()
        return values * phase_ramps(moves, waves)[..., None], overlaps

    def _planes(self, otfs: Tensor, overlaps: Tensor) -> Tensor:
        """Return the (planes + 1, F, V, V) covariance that each power of the `profile` gives."""
        own = otfs[..., 0]
        planes = own.new_empty(len(own) + 1, *own.shape[1:], own.shape[2])
        torch.mul(own[..., None], own.conj_physical()[:, :, None], out=planes[:-1])
        planes[:-1] *= overlaps[:, None]
        shares = self.profile[:-1] / self.profile[:-1].sum()
        planes[-1] = torch.tensordot(shares, own.abs().square(), 1).diag_embed()
        return planes

    def _solved(self, planes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the (F, V, V) covariance of the signal, Σ⁻¹, and the (F, V) product Σ⁻¹y."""
        count = planes.shape[1]
        signal = torch.view_as_complex(torch.tensordot(self.profile, torch.view_as_real(planes), 1))
        signal *= self._texture[:count, None, None]
        floor = _LEAST_OWN_SHARE * signal.diagonal(0, 1, 2).real + self._noise + 1e-9
        inverse = torch.linalg.inv(signal + floor.diag_embed()).contiguous()
        return signal, inverse, (inverse * self._spectra[:count, None]).sum(2)


def _factors(sums: Tensor) -> Tensor:
    """Return the first of two rows over the second, within `_MOST_FACTOR` of 1."""
    return (sums[0] / sums[1]).nan_to_num(1).clamp(1 / _MOST_FACTOR, _MOST_FACTOR)
