"""The source that simulates a microscope with a moving specimen."""

import math
import time
from dataclasses import replace
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lfcore.calibration.optics_file import read_optics
from lfcore.calibration.scope import LensletScope, Scope
from lfcore.common.choices import VOXELS_PER_LENSLET
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.simulation.camera import LensletCamera
from lfcore.simulation.noise import add_camera_noise
from lfcore.simulation.specimens import canvas_for, draw_specimen

from .simulation_settings import EVEN_FIELD, SimulationSettings
from .sources import CapturedFrame, FrameSource, Pacer

# The rows and columns of lenslets in a frame.
_LENSLETS = 28, 28
# The camera is a typical sCMOS one, with one count for each photon.
_READ_NOISE, _OFFSET, _FULL_SCALE = 1.6, 100, 2**16 - 1
# The specimen turns about z, and sways in x and z. A sway is a share of half the volume's size.
_TURN_RAD_PER_S = 0.12
_SWAY_X, _SWAY_X_RAD_PER_S = 0.08, 0.4
_SWAY_Z, _SWAY_Z_RAD_PER_S = 0.15, 0.5


class SimulatedSource(FrameSource):
    """This source shows a specimen that turns, drifts and rises through the focus.

    Its microscope has the demo optics and a noisy 16-bit camera.
    """

    recordable = True

    def __init__(self, settings: SimulationSettings) -> None:
        self._optics = read_optics(str(files("plenoscope_resources") / "demo-optics.yaml"))
        pixels = round(self._optics.pitch_px)
        scope = replace(
            LensletScope.rectified(self._optics, pixels), name="the simulation's own scope"
        )
        super().__init__("", scope)
        self._shape = _LENSLETS[0] * pixels, _LENSLETS[1] * pixels
        self._camera = LensletCamera(scope, self._shape, VOXELS_PER_LENSLET)
        self._pacer, self._rng = Pacer(), np.random.default_rng(settings.seed)
        self._number, self._moved_s = 0, 0.0
        self._opened_s = self._last_frame_s = time.monotonic()
        self._settings = settings
        self._draw_specimen()

    @property
    def status(self) -> SimulationSettings:
        """Return the simulation's present settings."""
        return self._settings

    def change(self, settings: SimulationSettings) -> None:
        """Apply new settings. A new specimen is drawn only if its kind or its seed has changed."""
        old, self._settings = self._settings, settings
        self._begin_series()
        if (old.specimen, old.seed) != (settings.specimen, settings.seed):
            self._draw_specimen()

    def use_scope(self, scope: Scope) -> None:
        """Give the frames this scope. The simulated optics stay as they are."""
        scope.view_shape(self._shape)
        super().use_scope(scope)

    def start(self) -> None:
        """Let the specimen move on from where it stopped."""
        self._last_frame_s = time.monotonic()

    def poll(self) -> CapturedFrame | None:
        """Move the specimen and take a frame, if one is due at the chosen rate."""
        if not self._pacer.due(self._settings.frames_per_second):
            return None
        before_s, self._last_frame_s = self._last_frame_s, time.monotonic()
        if self._settings.drift and self._settings.specimen != EVEN_FIELD:
            self._moved_s += self._settings.drift * (self._last_frame_s - before_s)
            self._light = self._camera.light(self.specimen_at(self._moved_s))
        return self.snap()

    def snap(self) -> CapturedFrame:
        """Take a frame of the specimen where it is now, with new noise."""
        time_s, light = time.monotonic() - self._opened_s, self._light * self._settings.photons
        counts = add_camera_noise(light / self._peak, self._rng, _READ_NOISE) + _OFFSET
        pixels = counts.round().clamp(0, _FULL_SCALE).numpy().astype(np.uint16)
        self._number += 1
        return CapturedFrame(pixels, self.scope, self._number - 1, time_s, self._series)

    def specimen_at(self, seconds: float) -> Tensor:
        """Return the true ZYX volume after this many seconds of motion at the usual speed."""
        cosine, sine = math.cos(_TURN_RAD_PER_S * seconds), math.sin(_TURN_RAD_PER_S * seconds)
        x = _SWAY_X * math.sin(_SWAY_X_RAD_PER_S * seconds)
        z = _SWAY_Z * math.sin(_SWAY_Z_RAD_PER_S * seconds)
        motion = torch.tensor([[[cosine, -sine, 0, x], [sine, cosine, 0, 0], [0, 0, 1, z]]])
        grid = affine_grid(motion, [1, 1, *self._specimen.shape], align_corners=False)
        return grid_sample(self._specimen[None, None], grid, align_corners=False)[0, 0]

    def _draw_specimen(self) -> None:
        """Draw the specimen that the settings ask for, and compute its light on the sensor."""
        kind, rng = self._settings.specimen, np.random.default_rng(self._settings.seed)
        self.name, self._moved_s = f"simulated {kind}", 0.0
        if kind == EVEN_FIELD:
            own = LensletScope.rectified(self._optics, self._camera.layout.pixels)
            self._light = Kernel.of(own, VOXELS_PER_LENSLET).white.repeat(_LENSLETS)
        else:
            canvas = canvas_for(self._optics, _LENSLETS, VOXELS_PER_LENSLET, rng)
            self._specimen = draw_specimen(kind, canvas)
            self._light = self._camera.light(self._specimen)
        self._peak = self._light.max()
