"""The views' optical transfer functions (OTFs) at any depth, as their values are being fitted.

Lengths are in camera pixels, frequencies in cycles a pixel, and pairs are (x, y).
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lfcore.calibration.scope import FourierScope
from lfcore.optics.fourier_psf import computed_psf
from lfcore.optics.views import (
    VIEW_ZERNIKE_ORDERS,
    Rows,
    ViewPsf,
    Views,
    patch_centroids,
    view_slopes,
)

# The columns of a view's row of values: its shift in pixels, its tilt in pixels for each µm, the
# logarithm of its gain, and its wavefront in nm.
SHIFT, TILT, GAIN, WAVEFRONT = slice(0, 2), slice(2, 4), slice(4, 5), slice(5, None)
# An OTF is interpolated between planes whose defocus differs by this many waves at the lenslet's
# rim, unless that would take more than so many of them.
_DEFOCUS_STEP_WAVES, _MOST_PLANES = 0.15, 17
# A derivative by a Zernike term is taken over this many waves.
_DIFFERENCE_WAVES = 0.01


def psf_lines(scope: FourierScope) -> tuple[Rows, Rows]:
    """Return where the PSF itself has each view at z = 0, and its move for a µm of z.

    Both are (V, 2), in µm.
    """
    if scope.psf is None:
        return np.zeros((len(scope.views), 2)), scope.psf_slopes
    # Fine detail moves with the core of a point's image, and not with its faint tails.
    cores = patch_centroids(plane * plane for plane in scope.psf.planes)
    places_um, depths_um = scope.psf.corners_um + scope.psf.pixel_um * cores, scope.optics.depths_um
    slopes = view_slopes(places_um, depths_um)
    return places_um.mean(0) - np.mean(depths_um) * slopes, slopes


@dataclass(frozen=True)
class Rays:
    """In the V views, a point at the depth z appears moved by (V, 2) `shifts` + z·`slopes`."""

    shifts: Rows
    slopes: Rows

    @classmethod
    def of(cls, scope: FourierScope) -> Self:
        """Return the rays of a scope, with its fitted shifts and tilts."""
        (shifts, slopes), pixel_um = psf_lines(scope), scope.optics.sample_pixel_um
        at_focus, further = scope.views.displacements_um([0, 1])
        return cls((shifts + at_focus) / pixel_um, (slopes + further - at_focus) / pixel_um)

    @property
    def pixel_depth_um(self) -> float:
        """The distance along z over which the outermost view moves by one pixel."""
        return 1 / max(float(np.hypot(*self.slopes.T).max()), 1e-6)

    def at(self, depths_um: Rows | float) -> Rows:
        """Return the (..., V, 2) moves of points at these depths."""
        return self.shifts + np.multiply.outer(depths_um, self.slopes)

    def changed(self, change: Rows) -> Self:
        """Return the rays after a (V, values) change."""
        return type(self)(self.shifts + change[:, SHIFT], self.slopes + change[:, TILT])


def changed_scope(scope: FourierScope, change: Rows) -> FourierScope:
    """Return the scope after a (V, values) change. What that leaves as it is stays unset."""
    views, pixel_um = scope.views, scope.optics.sample_pixel_um
    arrays = views.arrays()
    for name, step in (
        ("shifts_um", change[:, SHIFT] * pixel_um),
        ("tilts", change[:, TILT] * pixel_um),
        ("wavefronts_nm", change[:, WAVEFRONT]),
    ):
        if step.any():
            arrays[name] = arrays.get(name, 0) + step
    if change[:, GAIN].any():
        brightness = view_brightness(scope) * np.exp(change[:, GAIN.start])
        arrays["brightness"] = brightness / brightness.mean()
    return replace(scope, views=Views.from_arrays(arrays, views.field_um, views.stop))


def depth_scale(scope: FourierScope) -> float:
    """Return the parallax of a scope's views, over that of its PSF alone."""
    own, tilts = psf_lines(scope)[1], scope.views.arrays().get("tilts", 0)
    return 1 + float((own * tilts).sum() / max(np.square(own).sum(), 1e-30))


def view_brightness(scope: FourierScope) -> Rows:
    """Return the (V,) light of each view, with a mean of 1."""
    if (light := scope.views.brightness) is None:
        light = (scope.psf or computed_psf(scope.optics, scope.views, [0])).brightness
    return np.asarray(light / light.mean())


@dataclass(frozen=True)
class Otfs:
    """The OTFs of a scope's views at F frequencies, without the moves that its `Rays` give.

    `values` is (planes, F, V, 1 + terms): the OTF in each of the planes at `depths_um`, and then
    any derivatives by the wavefront's terms.
    """

    depths_um: Rows
    values: Tensor

    @classmethod
    def of(
        cls, scope: FourierScope, waves: Tensor, range_um: tuple[float, float], terms: int = 0
    ) -> Self:
        """Return the OTFs at the (F, 2) frequencies `waves`, with so many derivatives.

        A computed PSF gets planes over the (lowest, highest) z of `range_um`.
        """
        optics, views = scope.optics, scope.views
        depths_um, psfs = np.array(optics.depths_um), [scope.psf] if scope.psf else []
        step_nm = _DIFFERENCE_WAVES * (optics.wavelength_nm or 0)
        if not psfs:
            pupils = scope.pupils
            defocus = pupils.radius**2 / (2 * pupils.index * pupils.wavelength_um)
            count = math.ceil((range_um[1] - range_um[0]) * defocus / _DEFOCUS_STEP_WAVES) + 1
            depths_um = np.linspace(*range_um, min(count, _MOST_PLANES))
            steps = np.eye(1 + terms, len(VIEW_ZERNIKE_ORDERS), -1) * step_nm
            psfs = [computed_psf(optics, _bent(views, one), depths_um.tolist()) for one in steps]
        shifts, slopes = psf_lines(scope)
        centres_um = shifts + np.multiply.outer(depths_um, slopes)
        per_um = waves / optics.sample_pixel_um
        values = torch.stack([_spectra(psf, centres_um, per_um) for psf in psfs], 3)
        values[..., 1:] = (values[..., 1:] - values[..., :1]) / (step_nm or 1)
        gains = torch.tensor(view_brightness(scope) / psfs[0].brightness).float()
        return cls(depths_um, values * gains[:, None])

    def with_derivatives_of(self, other: Self) -> Self:
        """Return these OTFs with the derivatives of others, which have the same planes."""
        return replace(self, values=torch.cat([self.values[..., :1], other.values[..., 1:]], 3))

    def at(self, depths_um: Rows, frequencies: int, views: Tensor, columns: int | None) -> Tensor:
        """Return the `values` of these views at any depths, for the first frequencies and columns.

        Beyond the planes, they stay as in the last one.
        """
        shares = [np.interp(depths_um, self.depths_um, one) for one in np.eye(len(self.depths_um))]
        table = torch.view_as_real(self.values[:, :frequencies, views, :columns])
        mixed = torch.tensordot(torch.tensor(np.transpose(shares)).float(), table, 1)
        return torch.view_as_complex(mixed)


def phase_ramps(moves: Tensor, waves: Tensor) -> Tensor:
    """Return the (planes, F, V) spectra of (planes, V, 2) `moves`, at (F, 2) frequencies."""
    phases = -2 * math.pi * waves @ moves.float().mT
    return torch.complex(phases.cos(), phases.sin())


def _bent(views: Views, step_nm: Rows) -> Views:
    """Return the views with these Zernike terms added to each one's wavefront."""
    own = views.arrays().get("wavefronts_nm", np.zeros((len(views), 1)))
    return replace(views, wavefronts_nm=own + step_nm)


def _spectra(psf: ViewPsf, centres_um: Rows, per_um: Tensor) -> Tensor:
    """Return a PSF's (planes, F, V) spectra about (planes, V, 2) places, in cycles a µm."""
    (along_x, columns), (along_y, rows) = (one.unique(return_inverse=True) for one in per_um.T)
    spectra = []
    for plane in psf.planes:
        down, across = (
            (-2j * math.pi * psf.pixel_um * along[:, None] * torch.arange(count)).exp()
            for along, count in zip((along_y, along_x), plane.shape[1:], strict=True)
        )
        spectra.append((down @ (torch.tensor(plane) + 0j) @ across.T)[:, rows, columns].T)
    return torch.stack(spectra) * phase_ramps(torch.tensor(psf.corners_um - centres_um), per_um)
