"""Random microscopes, each with the flaws that its calibration does not know of."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from lfcore.common.errors import InputError
from lfcore.operators.lenslet.kernel import Kernel, checked_radius
from lfcore.operators.lenslet.symmetric import SymmetricOperator
from lfcore.operators.lenslet.tiling import Tiles
from lfcore.optics.parameters import Optics
from lfcore.optics.psf import Aberration
from lfcore.simulation.noise import log_uniform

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
_VOXELS_PER_SAMPLE = 110_000
_MOST_COUPLINGS = 1_000_000
_MOST_BYTES = 6 * 2**30


@dataclass(frozen=True)
class SimulatedMicroscope:
    """A microscope as it is, which makes the frames, and as modelled, which reconstructs them.

    The real one is wider than the frame, may go `extra_planes` deeper at each end, and may
    sample the specimen more finely. The truth has `voxels` to a lenslet. `flaws` runs from 0, for
    none, to 1.
    """

    real: SymmetricOperator
    real_white: torch.Tensor
    model: SymmetricOperator
    model_kernel: Kernel
    voxels: int
    extra_planes: int
    flaws: float

    @classmethod
    def build(
        cls,
        model: SymmetricOperator,
        kernel: Kernel,
        flaws: float,
        rng: np.random.Generator,
        *,
        voxels: int | None = None,
        sheets: int = 1,
    ) -> Self:
        """A real microscope for this model of one. Its specimens have `sheets` to each plane."""

        optics, voxels, given = kernel.optics, voxels or kernel.voxels, kernel.given
        affordable = (2 * voxels * kernel.pixels) ** 2 * optics.planes * sheets < _MOST_COUPLINGS
        finer = 2 * voxels if voxels <= 4 or (voxels <= 6 and affordable) else voxels
        wider = model.lenslets[0] + 3, model.lenslets[1] + 3
        extra = round(flaws * rng.uniform(0, 0.25) * optics.planes)
        errors = (flaws * rng.uniform(-1, 1, 6)).tolist()

        # Where the modelled microscope is near the limits, the real one gives up what it must.
        true, beyond, fine = optics, 0, voxels
        for option in ((extra, finer), (0, finer), (0, voxels)):
            with suppress(InputError):
                flawed = optics if given else _flawed(optics, flaws, errors, option[0], sheets)
                if _fits(flawed, kernel.pixels, option[1], wider):
                    true, beyond, fine = flawed, 0 if given else option[0], option[1]
                    break
        if given is None:
            aberration = Aberration(errors[4], 1 - 0.7 * abs(errors[5]))
            real = Kernel.compute(true, kernel.pixels, fine, aberration)
        else:
            real = Kernel.from_given(given, optics, kernel.pixels, fine)
        every_pixel = torch.ones_like(real.lit)
        projector = SymmetricOperator(
            real,
            wider,
            kept=every_pixel,
            device=model.device,
            memory_bytes=_MOST_BYTES,
            packed=False,
        )
        return cls(projector, real.white.to(model.device), model, kernel, voxels, beyond, flaws)

    def with_flaws(self, flaws: float, rng: np.random.Generator) -> Self:
        """Another real microscope for the same model, from this one that has no flaws."""
        if not flaws or self.model_kernel.given is not None:
            return replace(self, flaws=flaws)
        return self.build(self.model, self.model_kernel, flaws, rng, voxels=self.voxels)

    @classmethod
    def random(
        cls, flaws: float, rng: np.random.Generator, device: torch.device, *, coarse: bool = False
    ) -> Self:
        """A `coarse` one mostly has the few voxels of a preview."""
        odds = (0.4, 0.3, 0.3, 0, 0) if coarse else (0.05, 0.1, 0.62, 0.09, 0.14)
        voxels = int(rng.choice([2, 3, 4, 5, 6], p=odds))
        optics = random_optics(rng)
        kernel = Kernel.compute(optics, round(optics.pitch_px), voxels)
        side = training_side(optics, voxels)
        model = SymmetricOperator(kernel, (side, side + int(rng.integers(-1, 2))), device=device)
        sheets = 2 if optics.planes <= 32 and rng.random() < 0.3 else 1
        return cls.build(model, kernel, flaws, rng, sheets=sheets)


def _flawed(optics: Optics, flaws: float, errors: list[float], extra: int, sheets: int) -> Optics:
    """`errors` are random, and within ±`flaws`."""
    beyond = (extra + 0.5 - 0.5 / sheets) * optics.z_step_um
    return replace(
        optics,
        numerical_aperture=min(
            optics.numerical_aperture * (1 - 0.04 * flaws + 0.06 * errors[0]),
            (optics.numerical_aperture + optics.medium_index) / 2,
        ),
        wavelength_nm=optics.wavelength_nm * (1 + 0.06 * errors[1]),
        sensor_distance_um=optics.sensor_gap_um * (1 + 0.12 * errors[2]),
        lenslet_fill_factor=optics.lenslet_fill_factor - 0.08 * abs(errors[3]),
        z_min_um=optics.z_min_um - beyond,
        z_max_um=optics.depths_um[-1] + beyond,
        z_step_um=optics.z_step_um / sheets,
    )


def _fits(optics: Optics, pixels: int, voxels: int, lenslets: tuple[int, int]) -> bool:
    """Whether the operator is of a size to build again and again. A PSF past its limits raises."""
    radius = checked_radius(optics, pixels, voxels)
    tiles = Tiles.whole((lenslets[0] + radius, lenslets[1] + radius))
    return tiles.nbytes(pixels**2, optics.planes * voxels**2) <= _MOST_BYTES


def training_side(optics: Optics, voxels: int) -> int:
    """The lenslets across a frame whose volume the `live` networks learn from in one step."""
    return round(min(26, max(10, math.sqrt(_VOXELS_PER_SAMPLE / optics.planes) / voxels)))


def random_flaws(rng: np.random.Generator) -> float:
    return 0.0 if rng.random() < 0.4 else rng.random()


def random_optics(rng: np.random.Generator) -> Optics:
    magnification, aperture, index = _OBJECTIVES[rng.integers(len(_OBJECTIVES))]
    pitch = rng.uniform(90, 160)
    # Beyond about 11 cycles to a lenslet, more only makes the PSF slower to compute.
    pitch = min(pitch, 11 * 0.55 * magnification / (2 * aperture))
    focal_length = rng.uniform(0.7, 1.12) * pitch * magnification / (2 * aperture)
    pixels = round(7 * (27.4 / 7) ** rng.beta(1.3, 2.0))
    flat = Optics(
        magnification,
        aperture,
        index,
        rng.uniform(480, 680),
        pitch,
        focal_length,
        pitch / pixels,
        0,
        0,
        1,
        lenslet_shape="round" if rng.random() < 0.15 else "square",
    )
    planes = round(log_uniform(rng, 11, min(64, 12_000 / pixels**2)))
    parallax = min(log_uniform(rng, 4, 28), 1.4 * planes)
    step = parallax / planes / flat.parallax_lenslets_per_um
    below = (
        rng.uniform(0.35, 0.65) if rng.random() < 0.8 or parallax > 12 else rng.uniform(-0.1, 1.1)
    )
    first = -round(below * planes) + (rng.random() if rng.random() < 0.2 else 0)
    return replace(
        flat, z_min_um=first * step, z_max_um=(first + planes - 1) * step, z_step_um=step
    )
