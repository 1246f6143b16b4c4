"""Random microscopes, each with the flaws that its calibration does not know of."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from ..microscope.kernel import Kernel
from ..microscope.optics import Optics
from ..microscope.projector import Projector
from ..microscope.psf import Aberration
from ..simulation.chance import log_uniform

# Magnification, numerical aperture and index of common objectives.
_OBJECTIVES = (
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
_VOXELS_PER_SAMPLE = 120_000


@dataclass(frozen=True)
class Rig:
    """A microscope as it is, which makes the frames, and as modelled, which reconstructs them.

    The real one is wider than the frame, may go `extra_planes` deeper at each end, and may
    sample the specimen more finely. `flaws` runs from 0, for none, to 1.
    """

    real: Projector
    real_white: torch.Tensor
    model: Projector
    model_kernel: Kernel
    extra_planes: int
    flaws: float

    @classmethod
    def build(
        cls,
        optics: Optics,
        voxels: int,
        lenslets: tuple[int, int],
        flaws: float,
        rng: np.random.Generator,
        device: torch.device,
    ) -> Self:
        def error(spread: float) -> float:
            return flaws * spread * rng.uniform(-1, 1)

        pixels = round(optics.pitch_px)
        extra = round(flaws * rng.uniform(0, 0.25) * optics.planes)
        true_optics = replace(
            optics,
            numerical_aperture=optics.numerical_aperture * (1 - 0.04 * flaws + error(0.06)),
            wavelength_nm=optics.wavelength_nm * (1 + error(0.06)),
            sensor_distance_um=optics.sensor_gap_um * (1 + error(0.12)),
            lenslet_fill_factor=optics.lenslet_fill_factor - abs(error(0.08)),
            z_min_um=optics.z_min_um - extra * optics.z_step_um,
            z_max_um=optics.z_max_um + extra * optics.z_step_um,
        )
        aberration = Aberration(error(1.0), 1 - abs(error(0.7)))
        real = Kernel.compute(
            true_optics, pixels, 2 * voxels if voxels <= 4 else voxels, aberration
        )
        model = Kernel.compute(optics, pixels, voxels)
        wider = lenslets[0] + 3, lenslets[1] + 3
        every_pixel = torch.ones_like(real.lit)
        return cls(
            Projector(real, wider, kept=every_pixel, device=device, memory_bytes=2**32),
            real.white.to(device),
            Projector(model, lenslets, device=device),
            model,
            extra,
            flaws,
        )

    @classmethod
    def random(cls, rng: np.random.Generator, device: torch.device) -> Self:
        voxels = int(rng.choice([2, 3, 4, 5, 6], p=[0.08, 0.14, 0.58, 0.12, 0.08]))
        optics = random_optics(rng)
        side = min(26, max(10, math.sqrt(_VOXELS_PER_SAMPLE / optics.planes) / voxels))
        lenslets = round(side + rng.uniform(-1, 1)), round(side + rng.uniform(-1, 1))
        flaws = 0.0 if rng.random() < 0.4 else rng.uniform(0.2, 1)
        return cls.build(optics, voxels, lenslets, flaws, rng, device)


def random_optics(rng: np.random.Generator) -> Optics:
    magnification, aperture, index = _OBJECTIVES[rng.integers(len(_OBJECTIVES))]
    pitch = rng.uniform(90, 160)
    # Beyond about 11 cycles to a lenslet, more only makes the PSF slower to compute.
    pitch = min(pitch, 11 * 0.55 * magnification / (2 * aperture))
    focal_length = rng.uniform(0.7, 1.12) * pitch * magnification / (2 * aperture)
    flat = Optics(
        magnification,
        aperture,
        index,
        rng.uniform(480, 680),
        pitch,
        focal_length,
        pitch / round(log_uniform(rng, 7, 19)),
        0,
        0,
        1,
        lenslet_shape="round" if rng.random() < 0.15 else "square",
    )
    planes = round(log_uniform(rng, 11, 64))
    parallax = min(log_uniform(rng, 4, 28), 1.4 * planes)
    step = parallax / planes / flat.spread_per_um
    below = (
        rng.uniform(0.35, 0.65) if rng.random() < 0.8 or parallax > 12 else rng.uniform(-0.1, 1.1)
    )
    first = -round(below * planes) + (rng.random() if rng.random() < 0.2 else 0)
    return replace(
        flat, z_min_um=first * step, z_max_um=(first + planes - 1) * step, z_step_um=step
    )
