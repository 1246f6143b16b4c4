"""Simulated microscopes and frames that several benchmarks time."""

import statistics
import time
from dataclasses import dataclass, replace

import numpy as np

from lfcore.calibration.scope import LensletScope
from plenoscope import Optics, simulate

_SIMULATED = 24


@dataclass(frozen=True)
class Setup:
    """The frame's (height, width) need not be whole lenslets."""

    optics: Optics
    shape: tuple[int, int]

    def __str__(self):
        optics, (height, width) = self.optics, self.shape
        objective = f"{optics.magnification:g}×/{optics.numerical_aperture:g}"
        return f"{width}×{height}, {objective}, {optics.pitch_px:.0f} px, {optics.planes} planes"

    @property
    def scope(self):
        return LensletScope.rectified(self.optics, round(self.optics.pitch_px))

    def with_planes(self, planes):
        """Over the same depths."""
        step = (self.optics.z_max_um - self.optics.z_min_um) / (planes - 1)
        return replace(self, optics=replace(self.optics, z_step_um=step))

    def frames(self, count):
        """Bright and through the exact PSF, which makes TCD iterate longest. A large frame repeats
        a small one."""
        lenslets = [min(_SIMULATED, -(-side // self.scope.pixels)) for side in self.shape]
        light = simulate(self.scope, specimen="tubulin", lenslets=lenslets, photons=60_000).frame
        light = np.pad(light / 30, [(0, side) for side in self.shape], "symmetric")
        light = light[: self.shape[0], : self.shape[1]]
        return np.random.default_rng(0).poisson(light, (count, *self.shape)).astype(np.uint16)


# The size that VCD-Net and the TCD paper work at.
PAPERS = Setup(Optics(40, 0.8, 1.33, 580, 150, 3500, 150 / 11, -30, 30, 1), (176, 176))
# A whole sCMOS sensor.
SENSOR = Setup(Optics(20, 0.5, 1.33, 520, 110.5, 2200, 6.5, -100, 100, 5), (2048, 2048))


def seconds(work, repeats=5):
    """The median, after a first call that is not timed."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
