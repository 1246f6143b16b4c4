"""A simulated microscope with a moving specimen."""

import math
import time
from dataclasses import replace
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lfcore.calibration.optics_file import read_optics
from lfcore.calibration.scope import Scope
from lfcore.common.choices import VOXELS_PER_LENSLET
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.simulation.camera import SimulatedCamera
from lfcore.simulation.noise import add_camera_noise
from lfcore.simulation.specimens import canvas_for, draw_specimen

from .simulation_settings import EVEN_FIELD, SimulationSettings
from .sources import CapturedFrame, FrameSource, Pacer

_LENSLETS = 28, 28
_READ_NOISE, _OFFSET = 1.6, 100


class SimulatedSource(FrameSource):
    """A specimen that turns, drifts and rises through the focus, on a noisy 16-bit camera."""

    recordable = True

    def __init__(self, settings: SimulationSettings) -> None:
        self._optics = read_optics(str(files("plenoscope_resources") / "demo-optics.yaml"))
        pixels = round(self._optics.pitch_px)
        scope = replace(Scope.rectified(self._optics, pixels), name="the simulation's own scope")
        super().__init__("", scope)
        self._shape = _LENSLETS[0] * pixels, _LENSLETS[1] * pixels
        self._camera = SimulatedCamera(scope, self._shape, VOXELS_PER_LENSLET)
        self._pacer, self._rng = Pacer(), np.random.default_rng(settings.seed)
        self._number, self._moved_s = 0, 0.0
        self._born = self._last = time.monotonic()
        self._settings = settings
        self._draw()

    @property
    def status(self) -> SimulationSettings:
        return self._settings

    def change(self, settings: SimulationSettings) -> None:
        old, self._settings, self._series = self._settings, settings, object()
        if (old.specimen, old.seed) != (settings.specimen, settings.seed):
            self._draw()

    def use_scope(self, scope: Scope) -> None:
        scope.layout(self._shape)
        super().use_scope(scope)

    def start(self) -> None:
        self._last = time.monotonic()

    def poll(self) -> CapturedFrame | None:
        if not self._pacer.due(self._settings.frames_per_second):
            return None
        before, self._last = self._last, time.monotonic()
        if self._settings.drift and self._settings.specimen != EVEN_FIELD:
            self._moved_s += self._settings.drift * (self._last - before)
            self._light = self._camera.light(self.specimen_at(self._moved_s))
        return self.snap()

    def snap(self) -> CapturedFrame:
        time_s, light = time.monotonic() - self._born, self._light * self._settings.photons
        counts = add_camera_noise(light / self._peak, self._rng, _READ_NOISE) + _OFFSET
        pixels = counts.round().clamp(0, 65535).numpy().astype(np.uint16)
        self._number += 1
        return CapturedFrame(pixels, self.scope, self._number - 1, time_s, self._series)

    def specimen_at(self, seconds: float) -> Tensor:
        """The true ZYX volume."""
        cosine, sine = math.cos(0.12 * seconds), math.sin(0.12 * seconds)
        x, z = 0.08 * math.sin(0.4 * seconds), 0.15 * math.sin(0.5 * seconds)
        motion = torch.tensor([[[cosine, -sine, 0, x], [sine, cosine, 0, 0], [0, 0, 1, z]]])
        grid = affine_grid(motion, [1, 1, *self._specimen.shape], align_corners=False)
        return grid_sample(self._specimen[None, None], grid, align_corners=False)[0, 0]

    def _draw(self) -> None:
        kind, rng = self._settings.specimen, np.random.default_rng(self._settings.seed)
        self.name, self._moved_s = f"simulated {kind}", 0.0
        if kind == EVEN_FIELD:
            own = Scope.rectified(self._optics, self._camera.layout.pixels)
            self._light = Kernel.of(own, VOXELS_PER_LENSLET).white.repeat(_LENSLETS)
        else:
            canvas = canvas_for(self._optics, _LENSLETS, VOXELS_PER_LENSLET, rng)
            self._specimen = draw_specimen(kind, canvas)
            self._light = self._camera.light(self._specimen)
        self._peak = self._light.max()
