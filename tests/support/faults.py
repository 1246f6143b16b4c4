"""Frames from a microscope in good order, and with each fault that the physical check names."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import ndimage

from lfcore.calibration.scope import LensletScope
from lfcore.simulation.camera import LensletCamera
from lfcore.simulation.specimens import canvas_for, draw_specimen

OFFSET, FULL_SCALE = 100, 4095
# Magnification and numerical aperture.
OBJECTIVES = (10, 0.3), (20, 0.5), (20, 0.75), (40, 0.6), (40, 0.95), (60, 1.0), (100, 1.3)


class FaultyMicroscope:
    """A simulated microscope that records sound frames, or frames with one fault.

    Its 12-bit camera has an offset and read noise, and its specimens cross the frame's edge.
    """

    def __init__(self, optics, side=16, seed=0):
        self.scope = LensletScope.rectified(optics, round(optics.pitch_px))
        self.shape = (side * self.scope.pixels,) * 2
        self.rng, self._wider = np.random.default_rng(seed), side + 4
        self._camera = cache(
            lambda optics: LensletCamera(
                LensletScope.rectified(optics, self.scope.pixels),
                (self._wider * self.scope.pixels,) * 2,
                4,
            )
        )

    def light(self, kind, optics=None, shift_px=0):
        """Return a specimen's light on the sensor, without noise, and 1 in the brightest pixel."""
        optics, edge = optics or self.scope.optics, 2 * self.scope.pixels
        while True:
            specimen = draw_specimen(kind, canvas_for(optics, (self._wider,) * 2, 4, self.rng))
            if specimen[:, 8:-8, 8:-8].mean() > 0.3 * specimen.mean():
                break
        light, angle = self._camera(optics).light(specimen).numpy(), self.rng.uniform(0, 2 * np.pi)
        light = ndimage.shift(light, shift_px * np.array([np.sin(angle), np.cos(angle)]), order=1)
        return light[edge:-edge, edge:-edge] / light[edge:-edge, edge:-edge].max()

    def expose(self, photons):
        counts = self.rng.poisson(photons) + self.rng.normal(OFFSET, 2, self.shape)
        return counts.round().clip(0, FULL_SCALE).astype(np.uint16)

    def sound(self, kind, **faults):
        return self.expose(self.light(kind, **faults) * 100 * 30 ** self.rng.random())

    def shifted(self, kind):
        """Return a frame that is 1.5 pixels off the grid, or else up to half a lenslet off."""
        further = self.rng.uniform(1.5, self.scope.pixels / 2)
        return self.sound(kind, shift_px=self.rng.choice([1.5, further]))

    def through(self, kind, objective):
        """Return a frame through another objective, of a specimen with the same parallax."""
        own = self.scope.optics
        other = replace(own, magnification=objective[0], numerical_aperture=objective[1])
        depths = {key: getattr(own, key) for key in ("z_min_um", "z_max_um", "z_step_um")}
        scale = own.parallax_lenslets_per_um / other.parallax_lenslets_per_um
        return self.sound(kind, optics=replace(other, **{k: z * scale for k, z in depths.items()}))

    def saturated(self, kind):
        """Return a frame that was exposed 5 to 50 times too long."""
        return self.expose(self.light(kind) * FULL_SCALE * 5 * 10 ** self.rng.random())

    def dark(self, kind):
        """Return a frame with no light, or else with up to a photon in the brightest pixel."""
        return self.expose(self.light(kind) * self.rng.choice([0, self.rng.random()]))
