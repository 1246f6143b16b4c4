"""A simulated microscope with a moving specimen."""

import math
import time
from collections.abc import Generator
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from ..choices import VOXELS_PER_LENSLET
from ..io.frames import Frame
from ..microscope.optics_file import read_optics
from ..microscope.scope import Scope
from ..simulation.camera import SimulatedCamera
from ..simulation.sensor import expose
from ..simulation.specimens import canvas_for, draw_specimen

_LENSLETS = 28, 28
_PHOTONS, _READ_NOISE, _OFFSET = 2000, 1.6, 100


class SimulatedSource:
    """A specimen that turns, drifts and rises through the focus, on a noisy 16-bit camera."""

    def __init__(self, specimen: str, seed: int = 0) -> None:
        optics = read_optics(str(files("plenoscope_resources") / "demo-optics.yaml"))
        pixels = round(optics.pitch_px)
        self.name, self.frames_per_second = f"simulated {specimen}", 10.0
        self.scope = Scope.rectified(optics, pixels)
        self.frame_shape = _LENSLETS[0] * pixels, _LENSLETS[1] * pixels
        self._rng = np.random.default_rng(seed)
        canvas = canvas_for(optics, _LENSLETS, VOXELS_PER_LENSLET, self._rng)
        self._specimen = draw_specimen(specimen, canvas)
        self._camera = SimulatedCamera(self.scope, self.frame_shape, VOXELS_PER_LENSLET)
        self._exposure = _PHOTONS / self._camera.light(self._specimen).max()

    def specimen_at(self, seconds: float) -> Tensor:
        """The true ZYX volume."""
        cosine, sine = math.cos(0.12 * seconds), math.sin(0.12 * seconds)
        x, z = 0.08 * math.sin(0.4 * seconds), 0.15 * math.sin(0.5 * seconds)
        motion = torch.tensor([[[cosine, -sine, 0, x], [sine, cosine, 0, 0], [0, 0, 1, z]]])
        grid = affine_grid(motion, [1, 1, *self._specimen.shape], align_corners=False)
        return grid_sample(self._specimen[None, None], grid, align_corners=False)[0, 0]

    def frames(self) -> Generator[Frame, None, None]:
        start = time.monotonic()
        while True:
            light = self._camera.light(self.specimen_at(time.monotonic() - start)) * self._exposure
            counts = expose(light, self._rng, _READ_NOISE) + _OFFSET
            yield counts.round().numpy().astype(np.uint16)
