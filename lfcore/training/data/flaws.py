"""What simulated microscopes of any geometry share: objectives, planes and the camera's flaws."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from lfcore.optics.parameters import FourierOptics, Optics
from lfcore.simulation.noise import add_camera_noise

_Optics = TypeVar("_Optics", Optics, FourierOptics)

# The magnification, numerical aperture and index of the objectives that training draws.
OBJECTIVES = (
    (10, 0.3, 1.0),
    (10, 0.45, 1.33),
    (16, 0.8, 1.33),
    (20, 0.5, 1.33),
    (20, 0.75, 1.33),
    (25, 1.05, 1.33),
    (40, 0.8, 1.33),
    (40, 0.95, 1.33),
    (60, 1.1, 1.33),
    (63, 1.3, 1.47),
    (100, 1.4, 1.515),
)
# By this chance, a random microscope with up to so many planes takes specimens with twice as many.
_SPLIT_PLANES_CHANCE, _MAX_PLANES_TO_SPLIT = 0.3, 32


@dataclass(frozen=True)
class FlawSettings:
    """How far a real microscope departs from its model, with flaws of strength 1.

    Each flaw is random within its bound, which is a share unless it has a unit. Each geometry adds
    its own to these.
    """

    # The specimen goes on past each end of the depth range, by this share of the planes.
    extra_depth: float = 0.25
    wavelength: float = 0.06
    relay_blur_px: float = 0.9
    # What is left of the camera's offset, as a share of the frame's mean.
    offset: float = 0.05
    # The chance of bad pixels, whatever the strength. Pixels are then dead beyond this many σ of a
    # normal distribution, and saturated above this share of the brightest.
    bad_pixels_chance: float = 0.15
    dead_sigmas: float = 2.5
    saturation: float = 0.8

    def extra_planes(self, planes: int, flaws: float, rng: np.random.Generator) -> int:
        """Draw the number of planes by which the specimen goes on past each end of `planes`."""
        return round(flaws * rng.uniform(0, self.extra_depth) * planes)

    def exposed(
        self,
        light: Tensor,
        photons: float,
        read_noise: float,
        flaws: float,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        """Return the noisy counts of pixels with this `light`, and the photons to a unit of it."""
        exposure = photons / light.max()
        frame = add_camera_noise(light * exposure, rng, read_noise)
        frame += flaws * rng.uniform(-self.offset, self.offset) * light.mean() * exposure
        return frame, exposure

    def sound_pixels(self, light: Tensor, rng: np.random.Generator) -> Tensor:
        """Draw the mask of the pixels with this `light` that are neither dead nor saturated."""
        if rng.random() >= self.bad_pixels_chance:
            return torch.ones_like(light, dtype=torch.bool)
        alive = light.new_tensor(rng.standard_normal(light.shape)) < self.dead_sigmas
        return alive & (light < self.saturation * light.max())


def with_random_planes(
    optics: _Optics, planes: int, step_um: float, rng: np.random.Generator, *, centred: bool
) -> _Optics:
    """Return the optics with planes that mostly, or if `centred` always, lie around z = 0."""
    centred = rng.random() < 0.8 or centred
    share_below = rng.uniform(0.35, 0.65) if centred else rng.uniform(-0.1, 1.1)
    first = -round(share_below * planes) + (rng.random() if rng.random() < 0.2 else 0)
    z_min_um, z_max_um = first * step_um, (first + planes - 1) * step_um
    return replace(optics, z_min_um=z_min_um, z_max_um=z_max_um, z_step_um=step_um)


def random_sheets(planes: int, rng: np.random.Generator) -> int:
    """Draw how many planes a random microscope's specimens have to each of its own `planes`."""
    return 2 if planes <= _MAX_PLANES_TO_SPLIT and rng.random() < _SPLIT_PLANES_CHANCE else 1


def with_more_planes(optics: _Optics, extra_planes: int, sheets: int) -> _Optics:
    """Return the optics with `extra_planes` more at each end, each plane split into `sheets`."""
    beyond_um = (extra_planes + 0.5 - 0.5 / sheets) * optics.z_step_um
    return replace(
        optics,
        z_min_um=optics.z_min_um - beyond_um,
        z_max_um=optics.depths_um[-1] + beyond_um,
        z_step_um=optics.z_step_um / sheets,
    )
