"""The source that simulates a microscope with a moving specimen."""

import math
import time
from dataclasses import replace
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from lfcore.calibration.optics_file import read_optics
from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.common.choices import VOXELS_PER_LENSLET
from lfcore.geometry.fourier.geometry import FourierGeometry
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.optics.parameters import BLOCK_PX, FourierOptics, Optics
from lfcore.optics.views import Views
from lfcore.simulation.camera import camera_for
from lfcore.simulation.noise import add_camera_noise
from lfcore.simulation.specimens import canvas_for, draw_specimen

from .simulation_settings import EVEN_FIELD, FOURIER, LENSLET, SimulationSettings
from .sources import CapturedFrame, FrameSource, Pacer

_OPTICS_FILES = {LENSLET: "demo-optics.yaml", FOURIER: "demo-fourier-optics.yaml"}
# The rows and columns of lenslets in a frame, where they lie in the image plane.
_LENSLETS = 28, 28
# The Fourier microscope's frames hold a lenslet and its six neighbours, a little askew.
_FOURIER_FRAME_SHAPE, _FOURIER_TURN_RAD = (328, 352), 0.03
# The camera is a typical sCMOS one, with one count for each photon.
_READ_NOISE, _OFFSET, _FULL_SCALE = 1.6, 100, 2**16 - 1
# The specimen turns about z, and sways in x and z. A sway is a share of half the volume's size.
_TURN_RAD_PER_S = 0.12
_SWAY_X, _SWAY_X_RAD_PER_S = 0.08, 0.4
_SWAY_Z, _SWAY_Z_RAD_PER_S = 0.15, 0.5


class _Microscope(NamedTuple):
    """A simulated microscope has a true `scope`, and an `even_field` as (height, width) light."""

    scope: Scope
    even_field: Tensor


class SimulatedSource(FrameSource):
    """This source shows a specimen that turns, drifts and rises through the focus.

    Its microscope has the demo optics of either geometry, and a noisy 16-bit camera.
    """

    recordable = True

    def __init__(self, settings: SimulationSettings) -> None:
        super().__init__("", None)
        self._pacer, self._rng = Pacer(), np.random.default_rng(settings.seed)
        self._number, self._moved_s = 0, 0.0
        self._opened_s = self._last_frame_s = time.monotonic()
        self._settings = settings
        self._build_microscope()

    @property
    def status(self) -> SimulationSettings:
        """Return the simulation's present settings."""
        return self._settings

    def change(self, settings: SimulationSettings) -> None:
        """Apply new settings. A new specimen is drawn only if its kind or its seed has changed.

        Another microscope brings its own scope, and a specimen that fits its field.
        """
        old, self._settings = self._settings, settings
        self._begin_series()
        if old.microscope != settings.microscope:
            self._build_microscope()
        elif (old.specimen, old.seed) != (settings.specimen, settings.seed):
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

    def _build_microscope(self) -> None:
        """Set up the microscope that the settings ask for, with a specimen under it."""
        file = files("plenoscope_resources") / _OPTICS_FILES[self._settings.microscope]
        optics = read_optics(str(file))
        self._microscope = scope, even_field = (
            _fourier_microscope(optics)
            if isinstance(optics, FourierOptics)
            else _lenslet_microscope(optics)
        )
        self.scope = replace(scope, name="the simulation's own scope")
        self._shape = even_field.shape[0], even_field.shape[1]
        self._camera = camera_for(scope, self._shape, VOXELS_PER_LENSLET)
        self._draw_specimen()

    def _draw_specimen(self) -> None:
        """Draw the specimen that the settings ask for, and compute its light on the sensor."""
        kind, rng = self._settings.specimen, np.random.default_rng(self._settings.seed)
        self.name, self._moved_s = f"simulated {kind}", 0.0
        scope, self._light = self._microscope
        if kind != EVEN_FIELD:
            view_shape = scope.view_shape(self._shape)
            canvas = canvas_for(scope.optics, view_shape, VOXELS_PER_LENSLET, rng)
            self._specimen = draw_specimen(kind, canvas)
            self._light = self._camera.light(self._specimen)
        self._peak = self._light.max()


def _lenslet_microscope(optics: Optics) -> _Microscope:
    scope = LensletScope.rectified(optics, round(optics.pitch_px))
    return _Microscope(scope, Kernel.of(scope, VOXELS_PER_LENSLET).white.repeat(_LENSLETS))


def _fourier_microscope(optics: FourierOptics) -> _Microscope:
    assert optics.lenslet_pitch_um and optics.field_diameter_um
    ring = optics.lenslet_pitch_um * np.exp(1j * (_FOURIER_TURN_RAD + np.arange(6) * np.pi / 3))
    lenslets_um = np.array([(0, 0), *zip(ring.real, ring.imag, strict=True)])
    centres_px = lenslets_um / optics.pixel_size_um + np.divide(_FOURIER_FRAME_SHAPE[::-1], 2)
    views = Views(centres_px, (optics.field_diameter_um,) * 2, "round", lenslets_um)
    # A thin slide is in focus, and fills each view's field with that view's share of the light.
    in_focus = replace(optics, z_min_um=0, z_max_um=0)
    scope = FourierScope(in_focus, views, frame_shape=_FOURIER_FRAME_SHAPE)
    geometry = FourierGeometry(scope, BLOCK_PX, torch.device("cpu"))
    shares = geometry.kernel.planes[0].sum((1, 2), keepdim=True)
    pictures = shares.expand(-1, *(side + 2 * BLOCK_PX for side in geometry.fields.shape))
    return _Microscope(replace(scope, optics=optics), geometry.fields.to_frame(pictures, BLOCK_PX))
