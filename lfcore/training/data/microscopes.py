"""The sources of simulated microscopes, of either geometry: a scope's own, or random ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch

from lfcore.calibration.scope import LensletScope, Scope
from lfcore.geometry.base import Geometry
from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.operators.base import ForwardModel
from lfcore.optics.parameters import BLOCK_PX, Optics

from .fourier_microscopes import (
    FourierMicroscope,
    flawed_fourier_microscope,
    patch_operator,
    random_fourier_microscope,
)
from .lenslet_microscopes import (
    LensletMicroscope,
    flawed_lenslet_microscope,
    random_lenslet_microscope,
)

_Microscope = LensletMicroscope | FourierMicroscope

# These have other objectives than training draws, so no model has seen them.
UNSEEN_OPTICS = (
    Optics(32, 0.7, 1.33, 520, 125, 2800, 125 / 11, -30, 30, 1.5),
    Optics(50, 1.15, 1.35, 590, 110, 2400, 110 / 15, -9, 9, 0.6),
    Optics(14, 0.42, 1.33, 510, 130, 2000, 10, -120, 120, 8),
)
# The voxels across a view pixel of a random microscope, and their odds for a model and a preview.
_VOXELS = 2, 3, 4, 5, 6
_VOXEL_ODDS, _PREVIEW_VOXEL_ODDS = (0.05, 0.1, 0.62, 0.09, 0.14), (0.4, 0.3, 0.3, 0, 0)


class ScopeMicroscopes:
    """A `MicroscopeSource` that gives one scope's own microscope, with new flaws at each call.

    All these microscopes share the forward model `operator`, for square patches of `side` view
    pixels of the `geometry`. Their truths have `truth_voxels` across a view pixel, by default as
    many as the geometry has. The flaws are added to any aberrations that the scope has.
    """

    operator: ForwardModel
    _build: Callable[[float, np.random.Generator, int], _Microscope]

    def __init__(self, geometry: Geometry, side: int, truth_voxels: int | None = None) -> None:
        self._truth_voxels, self._psf_stays = truth_voxels or geometry.voxels, False
        if isinstance(geometry, FourierGeometry):
            self.operator = patch_operator(geometry, (side, side))
            self._build = partial(flawed_fourier_microscope, self.operator, geometry.scope)
        else:
            assert isinstance(geometry, LensletGeometry)
            self.operator = geometry.forward_model((side, side))
            self._build = partial(flawed_lenslet_microscope, self.operator, geometry.kernel)
            # A user's own PSF stays exact, and gets only the flaws that `observe` adds.
            self._psf_stays = geometry.kernel.given is not None

    def __call__(self, flaws: float, rng: np.random.Generator) -> _Microscope:
        if not flaws or self._psf_stays:
            return replace(self._flawless, flaws=flaws)
        return self.build(flaws, rng)

    def build(self, flaws: float, rng: np.random.Generator) -> _Microscope:
        """Compute a microscope and its PSF anew, with random flaws of this strength from 0 to 1.

        This is slow. Calling the source itself avoids it where the PSF would be exact, by reusing
        one microscope.
        """
        return self._build(flaws, rng, self._truth_voxels)

    @cached_property
    def _flawless(self) -> _Microscope:
        return self.build(0, np.random.default_rng(0))


@dataclass(frozen=True)
class RandomMicroscopes:
    """A `MicroscopeSource` that gives a microscope with other random optics at each call.

    With `for_preview`, they have only 2 to 4 voxels across a view pixel, as the live preview does.
    `fourier_share` of them are Fourier microscopes, and the others have a lenslet grid.
    """

    device: torch.device
    for_preview: bool = False
    fourier_share: float = 0

    def __call__(self, flaws: float, rng: np.random.Generator) -> _Microscope:
        odds = _PREVIEW_VOXEL_ODDS if self.for_preview else _VOXEL_ODDS
        voxels = int(rng.choice(_VOXELS, p=odds))
        # A share of 0 draws no number, so that a seed gives the same lenslet grids as ever.
        if self.fourier_share and rng.random() < self.fourier_share:
            return random_fourier_microscope(min(voxels, BLOCK_PX), flaws, rng, self.device)
        return random_lenslet_microscope(voxels, flaws, rng, self.device)


def unseen_scopes() -> list[Scope]:
    """Return a scope for rectified frames of each of the `UNSEEN_OPTICS`."""
    return [LensletScope.rectified(optics, round(optics.pitch_px)) for optics in UNSEEN_OPTICS]
