"""The frames that a calibrated microscope would record of a volume."""

import torch
from torch import Tensor

from lfcore.calibration.scope import Scope
from lfcore.lenslets.resample import Resampler, to_sensor
from lfcore.operators.lenslet.kernel import Kernel
from lfcore.operators.lenslet.selection import lenslet_operator
from lfcore.preprocessing.flat_field import relative_response
from lfcore.preprocessing.white_noise import denoised_white


class SimulatedCamera:
    """A simulated camera projects ZYX volumes onto a scope's grid, with its vignetting and dust."""

    def __init__(
        self, scope: Scope, frame_shape: tuple[int, int], voxels: int, *, progress: bool = False
    ) -> None:
        self.layout = scope.layout(frame_shape)
        kernel = Kernel.of(scope, voxels, progress=progress)
        every_pixel = torch.ones_like(kernel.lit)
        self._operator = lenslet_operator(
            kernel, self.layout.lenslets, kept=every_pixel, packed=False
        )
        self._response = torch.ones(())
        if scope.white is not None:
            resample = Resampler.of(self.layout, every_pixel)
            white = resample(torch.tensor(scope.white))
            white = denoised_white(white, white != 0, resample.noise_share(frame_shape))
            model = kernel.white.flatten().clamp(min=0.01 * float(kernel.white.max()))
            self._response = relative_response(white, model).clamp(min=0)

    def light(self, volume: Tensor) -> Tensor:
        """Return the (height, width) light that a ZYX volume casts, in the volume's own units."""
        cells = self._operator.forward(self._operator.from_zyx(volume[None])) * self._response
        return to_sensor(self.layout, self._operator.to_image(cells)[0]).clamp_(min=0)
